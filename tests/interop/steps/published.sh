#!/usr/bin/env bash
# Published servers give the official TypeScript and Python clients the same through the gateway as directly.
# ONLY selects servers by a pattern in their names. Needs Linux, with `unshare` and `ip`.
self=$(realpath "$0")
source "$(dirname "$0")/../lib.sh"

# After the install there is only a loopback of our own, and whatever a server leaves running ends with the step.
if [[ ${1:-} != offline ]]; then
  published/install.sh
  exec unshare --map-root-user --net --pid --fork --kill-child --mount-proc bash "$self" offline
fi
ip link set lo up

# npx finds the servers in a folder above the project, and uvx among its tools. Both take their settings from HOME,
# since a child gets few other variables.
export HOME=$SCRATCH/home PATH=$INTEROP/published/bin:$PATH
unset "${!XDG_@}" "${!UV_@}" "${!npm_config_@}"
mkdir -p "$HOME/.config/uv" "$HOME/.local/share/uv"
printf '%s\n' offline=true update-notifier=false >"$HOME/.npmrc"
echo 'offline = true' >"$HOME/.config/uv/uv.toml"
ln -s "$TOOLS/published/uv-tools" "$HOME/.local/share/uv/tools"

node --test --test-reporter=spec --test-timeout=1800000 published/differential.test.ts
