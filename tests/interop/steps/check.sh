#!/usr/bin/env bash
# `toolweir check` runs the same behaviour tests against server-everything directly and through the gateway.
source "$(dirname "$0")/../lib.sh"

server=$TOOLS/node_modules/.bin/mcp-server-everything
"$TOOLWEIR" check everything.yaml everything.mcpr --html "$SCRATCH/direct.html" -- "$server" stdio

cat >"$SCRATCH/toolweir.toml" <<EOF
[server]
listen = "127.0.0.1:0"

[admin]
listen = "127.0.0.1:0"

[upstreams.everything]
command = "$server"
args = ["stdio"]

[grants.all]
upstreams = ["*"]
access = "write"
EOF
gateway=("$TOOLWEIR" -c "$SCRATCH/toolweir.toml")
"${gateway[@]}" key create checker --grant all >"$SCRATCH/key" 2>/dev/null
start gateway "${gateway[@]}" serve
wait_for "the gateway" "${gateway[@]}" status

url=$(grep -Eo -m1 'http://127.0.0.1:[0-9]+/mcp' "$SCRATCH/gateway.log")
"${gateway[@]}" check everything.yaml everything.mcpr --html "$SCRATCH/gateway.html" --url "$url/everything" --key-file "$SCRATCH/key"
