#!/usr/bin/env bash
# Runs only when named, since it compiles for minutes.
# Builds the last commit with no cmake, as users do: from git without and with the lock, and from Docker's context.
# RELEASE=1 makes release builds.
source "$(dirname "$0")/../lib.sh"

export CMAKE=false CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$ROOT/target/install}
profile=(--debug)
[[ -z ${RELEASE:-} ]] || profile=(--profile release)

# installs NAME ARGUMENT...
installs() {
  cargo install "${profile[@]}" --root "$SCRATCH/$1" "${@:2}"
  runs_demo "$SCRATCH/$1/bin/toolweir"
}

from_git=(--git "file://$ROOT" --rev "$(git rev-parse HEAD)" toolweir)
installs git-locked --locked "${from_git[@]}"
installs git "${from_git[@]}"

# Outside the checkout, or cargo would find its workspace.
context=$(mktemp -d)
trap 'rm -rf "$context"' EXIT
deploy/copy-context "$context"
installs context --locked --path "$context/cli"
