#!/usr/bin/env bash
# The console in headless Chromium. CHROMIUM=PATH names a browser that is not on the PATH.
source "$(dirname "$0")/../lib.sh"

install_chromium

node --test --test-reporter=spec --test-timeout=600000 'console/*.test.ts'
