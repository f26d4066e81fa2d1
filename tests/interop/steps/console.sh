#!/usr/bin/env bash
# The console in headless Chromium. CHROMIUM=PATH names a browser that is not on the PATH.
source "$(dirname "$0")/../lib.sh"

find_chromium() {
  command -v "${CHROMIUM:-chromium}" || command -v chromium-browser || command -v google-chrome
}

find_chromium >/dev/null || install_debian chromium:chromium
CHROMIUM=$(find_chromium)
export CHROMIUM

node --test --test-reporter=spec --test-timeout=600000 'console/*.test.ts'
