#!/usr/bin/env bash
# The console in headless Chromium. CHROMIUM=PATH names a browser that is not on the PATH.
# ONLY selects tests by a pattern in their names. SCREENSHOTS=1 leaves pictures of every page in the scratch folder.
source "$(dirname "$0")/../lib.sh"

install_debian nginx:nginx-light openssl:openssl
install_conda valkey valkey-server=9.1.0
install_chromium
install_npm console
start_clickhouse

node --test --test-reporter=spec --test-timeout=1200000 --test-concurrency=2 --test-name-pattern="${ONLY:-.}" \
  'console/*.test.ts'
