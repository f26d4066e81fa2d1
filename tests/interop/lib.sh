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
export PATH=$TOOLS/venv/bin:$TOOLS/node/bin:$TOOLS/node_modules/.bin:$PATH:/usr/sbin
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

# as_root COMMAND...: runs it with this environment, through sudo if need be.
as_root() {
  if ((EUID == 0)); then env "$@"; else sudo --preserve-env env PATH="$PATH" "$@"; fi
}

# install_debian COMMAND:PACKAGE...: installs the packages whose commands are missing.
install_debian() {
  local pair missing=()
  for pair; do command -v "${pair%:*}" >/dev/null || missing+=("${pair#*:}"); done
  ((${#missing[@]} > 0)) || return 0
  command -v apt-get >/dev/null || fail "install ${missing[*]}"
  echo "Installing ${missing[*]}"
  as_root apt-get update -qq
  as_root DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "${missing[@]}" >"$SCRATCH/apt.log"
}

find_chromium() {
  command -v "${CHROMIUM:-chromium}" || command -v chromium-browser || command -v google-chrome
}

# install_chromium: sets $CHROMIUM, and installs the browser if there is none.
install_chromium() {
  find_chromium >/dev/null || install_debian chromium:chromium
  CHROMIUM=$(find_chromium)
  export CHROMIUM
}

# install_npm FOLDER: installs the packages that FOLDER/package-lock.json pins into $TOOLS/FOLDER.
install_npm() {
  local prefix=$TOOLS/$1
  cmp -s "$1/package-lock.json" "$prefix/node_modules/.installed" && return
  echo "Installing the npm packages of $1"
  mkdir -p "$prefix"
  cp "$1/package.json" "$1/package-lock.json" .npmrc "$prefix"
  (cd "$prefix" && npm ci --loglevel=error)
  cp "$1/package-lock.json" "$prefix/node_modules/.installed"
}

# install_conda NAME PACKAGE=VERSION...: installs them from conda-forge into $TOOLS/NAME, and puts them on the PATH.
install_conda() {
  local prefix=$TOOLS/$1
  shift
  if [[ ! -f $prefix/.installed || $(<"$prefix/.installed") != "$*" ]]; then
    command -v micromamba >/dev/null || fail "install micromamba, to have $* installed here"
    echo "Installing $*"
    micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$@"
    echo "$*" >"$prefix/.installed"
  fi
  PATH=$prefix/bin:$PATH
}

# install_postgres: puts PostgreSQL's server programs on the PATH. Debian keeps them off it.
install_postgres() {
  local folder
  command -v initdb >/dev/null || compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || install_debian initdb:postgresql
  for folder in /usr/lib/postgresql/*/bin; do PATH=$PATH:$folder; done
}

# install_gitea: puts Gitea on the PATH, for support/gitea.ts.
install_gitea() {
  install_conda gitea gitea=1.25.5
}

# install_clickhouse: sets $CLICKHOUSE_PYTHON, which can run clickhouse_server.py.
# It has its own environment because it is large, and needs none of the packages that it asks for.
install_clickhouse() {
  local version=26.9.0
  local engine=$TOOLS/clickhouse-$version
  if [[ ! -f $engine/.installed ]]; then
    echo "Installing ClickHouse"
    python3 -m venv "$engine"
    "$engine/bin/pip" install --quiet --disable-pip-version-check --no-deps "chdb-core==$version"
    touch "$engine/.installed"
  fi
  export CLICKHOUSE_PYTHON=$engine/bin/python
}

# start_clickhouse: starts an empty one, whose password is `test`, and sets $CLICKHOUSE_ADDRESS.
start_clickhouse() {
  local port
  install_clickhouse
  port=$(free_port)
  [[ $port =~ ^[0-9]+$ ]] || fail "no free port for ClickHouse"
  start clickhouse "$CLICKHOUSE_PYTHON" clickhouse_server.py --dir "$SCRATCH/clickhouse" --port "$port" --password test
  wait_for ClickHouse python3 -c "import socket; socket.create_connection(('127.0.0.1', $port))"
  export CLICKHOUSE_ADDRESS=127.0.0.1:$port
}

# runs_demo BINARY: checks that it gives the whole tour, from outside the checkout and with an empty environment.
runs_demo() {
  local tour
  tour=$(cd / && timeout 120 env -i "$1" demo --once)
  [[ $tour == *"Hello, Ada!"*"That was the tour."* ]] || fail "$1 did not give the tour: $tour"
  echo "$1 gave the tour"
}

stop_started() {
  local pid
  for pid in ${started[@]+"${started[@]}"}; do
    kill "$pid" 2>/dev/null || continue
    wait "$pid" || true
  done
}
trap stop_started EXIT
