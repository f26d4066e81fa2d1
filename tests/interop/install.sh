#!/usr/bin/env bash
# Installs the pinned tools into target/interop, skipping what is already there.
source "$(dirname "$0")/lib.sh"

# Node runs TypeScript by itself from 22.18 on.
node_is_recent() {
  node -e 'process.exit(process.features.typescript ? 0 : 1)' 2>/dev/null
}

install_node() {
  node_is_recent && return
  command -v micromamba >/dev/null || fail "install Node 22.18 or newer, or micromamba to have it installed here"
  echo "Installing Node"
  micromamba create --quiet --yes --prefix "$TOOLS/node" --override-channels --channel conda-forge nodejs=22.22
  hash -r
}

install_npm_packages() {
  # Node looks for packages beside the files that import them.
  ln -sfn ../../target/interop/node_modules node_modules
  cmp -s package-lock.json "$TOOLS/node_modules/.installed" && return
  echo "Installing npm packages"
  cp package.json package-lock.json .npmrc "$TOOLS"
  (cd "$TOOLS" && npm ci --loglevel=error)
  cp package-lock.json "$TOOLS/node_modules/.installed"
}

# install_python_packages ENVIRONMENT REQUIREMENTS
install_python_packages() {
  local venv=$TOOLS/$1
  cmp -s "$2" "$venv/.installed" && return
  echo "Installing the Python packages of $2"
  [[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
  "$venv/bin/pip" install --quiet --disable-pip-version-check --requirement "$2"
  cp "$2" "$venv/.installed"
}

mkdir -p "$TOOLS"
install_node
install_npm_packages
install_python_packages venv requirements.txt
install_python_packages venv-mcp1 requirements-mcp1.txt
