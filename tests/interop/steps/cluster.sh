#!/usr/bin/env bash
# Three replicas with a real Valkey, nginx and ClickHouse. ONLY selects tests by a pattern in their names.
source "$(dirname "$0")/../lib.sh"

install_debian nginx:nginx-light openssl:openssl
install_conda valkey valkey-server=9.1.0
install_clickhouse

port=$(free_port)
start clickhouse "$CLICKHOUSE_PYTHON" clickhouse_server.py --dir "$SCRATCH/clickhouse" --port "$port" --password test
wait_for ClickHouse python3 -c "import socket; socket.create_connection(('127.0.0.1', $port))"

CLICKHOUSE=http://127.0.0.1:$port node --test --test-reporter=spec --test-timeout=600000 --test-concurrency=1 \
  --test-name-pattern="${ONLY:-.}" 'cluster/*.test.ts'
