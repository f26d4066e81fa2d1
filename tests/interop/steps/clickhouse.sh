#!/usr/bin/env bash
# Runs the audit log's tests against a real ClickHouse.
source "$(dirname "$0")/../lib.sh"

start_clickhouse

export TOOLWEIR_TEST_CLICKHOUSE=http://gateway:test@$CLICKHOUSE_ADDRESS
export TOOLWEIR_TEST_CLICKHOUSE_SERVER="$CLICKHOUSE_PYTHON:$INTEROP/clickhouse_server.py"
cd "$ROOT"
cargo test --workspace -- --ignored clickhouse
