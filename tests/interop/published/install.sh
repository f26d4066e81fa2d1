#!/usr/bin/env bash
# Installs the pinned servers into target/interop/published, skipping what is already there.
source "$(dirname "$0")/../lib.sh"

install_npm published

# Each server gets an environment of its own, as under uvx, with the versions that its file pins.
export UV_TOOL_DIR=$TOOLS/published/uv-tools UV_TOOL_BIN_DIR=$TOOLS/published/uv-bin UV_CACHE_DIR=$TOOLS/published/uv-cache
for pins in published/pypi/*.txt; do
  installed=$TOOLS/published/$(basename "$pins")
  cmp -s "$pins" "$installed" && continue
  echo "Installing the servers in $pins"
  # The servers stand before the first blank line.
  while IFS= read -r server; do
    uv tool install --quiet --force --no-python-downloads --constraints "$pins" "$server"
  done < <(sed '/^#/d; /^$/,$d' "$pins")
  cp "$pins" "$installed"
done
