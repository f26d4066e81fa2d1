#!/usr/bin/env bash
# Three replicas with a real Valkey, PostgreSQL, nginx and ClickHouse. ONLY selects tests by a pattern in their names.
source "$(dirname "$0")/../lib.sh"

install_debian nginx:nginx-light openssl:openssl
install_conda valkey valkey-server=9.1.0
install_postgres
install_chromium
start_clickhouse

CLICKHOUSE=http://$CLICKHOUSE_ADDRESS node --test --test-reporter=spec --test-timeout=600000 --test-concurrency=1 \
  --test-name-pattern="${ONLY:-.}" 'cluster/*.test.ts'
