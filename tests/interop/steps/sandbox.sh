#!/usr/bin/env bash
# Package runners, SQLite, Playwright and the reference file server as confined children.
source "$(dirname "$0")/../lib.sh"

install_chromium

node --test --test-reporter=spec --test-concurrency=1 --test-timeout=600000 'sandbox/*.test.ts'
