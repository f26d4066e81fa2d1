#!/usr/bin/env bash
# The gateway between the official SDK's clients and published servers.
source "$(dirname "$0")/../lib.sh"

node --test --test-reporter=spec --test-concurrency=1 --test-timeout=600000 'real-servers/*.test.ts'
