#!/usr/bin/env bash
# The store's own suite on a real PostgreSQL, and the binary against one that wants TLS and a password.
source "$(dirname "$0")/../lib.sh"

install_debian openssl:openssl
install_postgres

node --test --test-reporter=spec --test-timeout=1800000 --test-name-pattern="${ONLY:-.}" 'store/*.test.ts'
