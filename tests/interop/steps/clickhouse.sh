#!/usr/bin/env bash
# Runs the audit log's tests against a real ClickHouse.
source "$(dirname "$0")/../lib.sh"

install_clickhouse
port=$(free_port)
start clickhouse "$CLICKHOUSE_PYTHON" clickhouse_server.py --dir "$SCRATCH/clickhouse" --port "$port" --password test
wait_for ClickHouse python3 -c "import socket; socket.create_connection(('127.0.0.1', $port))"

export TOOLWEIR_TEST_CLICKHOUSE=http://gateway:test@127.0.0.1:$port
export TOOLWEIR_TEST_CLICKHOUSE_SERVER="$CLICKHOUSE_PYTHON:$INTEROP/clickhouse_server.py"
cd "$ROOT"
cargo test --workspace -- --ignored clickhouse
