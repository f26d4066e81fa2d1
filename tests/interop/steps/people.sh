#!/usr/bin/env bash
# People sign in with the official clients and Chromium, through Gitea and oidc-provider, on one gateway and on three.
# ONLY selects tests by a pattern in their names.
source "$(dirname "$0")/../lib.sh"

install_debian nginx:nginx-light openssl:openssl
install_conda valkey valkey-server=9.1.0
install_chromium
install_gitea
install_postgres

node --test --test-reporter=spec --test-timeout=900000 --test-concurrency=2 --test-name-pattern="${ONLY:-.}" \
  'people/*.test.ts'
