#!/usr/bin/env bash
# Published servers raise no high finding, and show no drift from a lock of their own tools.
source "$(dirname "$0")/../lib.sh"

mkdir "$SCRATCH/files"
cd "$SCRATCH"
cat >toolweir.toml <<'TOML'
[upstreams]
everything = { command = "mcp-server-everything", args = ["stdio"] }
filesystem = { command = "mcp-server-filesystem", args = ["files"] }
time = { command = "mcp-server-time" }
TOML

"$TOOLWEIR" manifest scan --fail-on high
"$TOOLWEIR" manifest approve --yes >approve.log
for tool in get-sum read_text_file convert_time; do
  grep -q "\"$tool\": {" toolweir.lock || fail "the lock lacks $tool"
done
"$TOOLWEIR" manifest diff
