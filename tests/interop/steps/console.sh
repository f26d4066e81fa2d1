#!/usr/bin/env bash
# The console in headless Chromium. CHROMIUM=PATH names a browser that is not on the PATH.
source "$(dirname "$0")/../lib.sh"

find_chromium() {
  command -v "${CHROMIUM:-chromium}" || command -v chromium-browser || command -v google-chrome
}

if ! find_chromium >/dev/null; then
  command -v apt-get >/dev/null || fail "install Chromium, or set CHROMIUM to it"
  echo "Installing Chromium"
  as_root=(env DEBIAN_FRONTEND=noninteractive)
  ((EUID == 0)) || as_root=(sudo "${as_root[@]}")
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" apt-get install -qq --yes --no-install-recommends chromium >"$SCRATCH/apt.log"
fi
CHROMIUM=$(find_chromium)
export CHROMIUM

node --test --test-reporter=spec --test-timeout=600000 'console/*.test.ts'
