#!/usr/bin/env bash
# Runs the audit log's tests against a real ClickHouse.
source "$(dirname "$0")/../lib.sh"

# It has its own environment because it is large, and needs none of the packages that it asks for.
version=26.9.0
engine=$TOOLS/clickhouse-$version
if [[ ! -f $engine/.installed ]]; then
  echo "Installing ClickHouse"
  python3 -m venv "$engine"
  "$engine/bin/pip" install --quiet --disable-pip-version-check --no-deps "chdb-core==$version"
  touch "$engine/.installed"
fi

port=$(free_port)
start clickhouse "$engine/bin/python" clickhouse_server.py --dir "$SCRATCH/clickhouse" --port "$port" --password test
wait_for ClickHouse python3 -c "import socket; socket.create_connection(('127.0.0.1', $port))"

export TOOLWEIR_TEST_CLICKHOUSE=http://gateway:test@127.0.0.1:$port
export TOOLWEIR_TEST_CLICKHOUSE_SERVER="$engine/bin/python:$INTEROP/clickhouse_server.py"
cd "$ROOT"
cargo test --workspace -- --ignored clickhouse
