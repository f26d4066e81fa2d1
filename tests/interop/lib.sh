# shellcheck shell=bash
# Helpers for the steps. A step starts with:
#
#     source "$(dirname "$0")/../lib.sh"
#
# It then runs in tests/interop, with Node and the Python environment on its PATH, the binary in
# $TOOLWEIR and an empty folder in $SCRATCH. Whatever it starts with `start` ends when it does.
set -euo pipefail

INTEROP=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
ROOT=$(cd "$INTEROP/../.." && pwd)
TOOLS=$ROOT/target/interop
export INTEROP ROOT TOOLS
export PATH=$TOOLS/venv/bin:$TOOLS/node/bin:$TOOLS/node_modules/.bin:$PATH
export PYTHONDONTWRITEBYTECODE=1
cd "$INTEROP"

started=()

# fail MESSAGE
fail() {
  echo "error: $*" >&2
  exit 1
}

# start NAME COMMAND...: runs COMMAND in the background, with its output in $SCRATCH/NAME.log.
start() {
  local name=$1
  shift
  "$@" >"$SCRATCH/$name.log" 2>&1 &
  started+=("$!")
}

# wait_for WHAT COMMAND...: repeats COMMAND until it succeeds, for up to a minute.
wait_for() {
  local what=$1 deadline=$((SECONDS + 60))
  shift
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || fail "timed out waiting for $what"
    sleep 0.1
  done
}

# free_port: prints a loopback port, for a server that cannot take port 0.
free_port() {
  python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'
}

stop_started() {
  local pid
  for pid in ${started[@]+"${started[@]}"}; do
    kill "$pid" 2>/dev/null || continue
    wait "$pid" || true
  done
}
trap stop_started EXIT
