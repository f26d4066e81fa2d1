#!/usr/bin/env bash
# Four agent clients connect with the files that `toolweir client` writes, over HTTP and through the bridge, and show
# a failure when their key is wrong. None logs in or calls a model. Needs Linux, with `unshare` and `ip`.
self=$(realpath "$0")
source "$(dirname "$0")/../lib.sh"

agents=$TOOLS/clients
install_npm clients

# From here on there is only a loopback of our own, and whatever a client leaves running ends with the step.
[[ ${1:-} == offline ]] || exec unshare --map-root-user --net --pid --fork --kill-child --mount-proc bash "$self" offline
ip link set lo up

gateway=("$TOOLWEIR" -c "$SCRATCH/toolweir.toml")
"${gateway[@]}" init >/dev/null 2>&1
good_key=$("${gateway[@]}" key create agent --grant read 2>/dev/null)
start gateway "${gateway[@]}" serve
wait_for "the gateway" grep -q "MCP endpoint" "$SCRATCH/gateway.log"

cpu=$(node -p process.arch)
quiet=(
  DO_NOT_TRACK=1 NO_COLOR=1 npm_config_offline=true AWS_EC2_METADATA_DISABLED=true METADATA_SERVER_DETECTION=none
  CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1 DISABLE_{AUTOUPDATER,ERROR_REPORTING,TELEMETRY}"=1"
  OPENCODE_DISABLE_{AUTOUPDATE,DEFAULT_PLUGINS,FREE_MODELS,LSP_DOWNLOAD,MODELS_FETCH}"=1" GEMINI_TELEMETRY_ENABLED=false
)

# as_user COMMAND...: runs it with nothing but the scratch $home and $key.
as_user() {
  env -i HOME="$home" TMPDIR="$home" PATH="$PATH" TOOLWEIR_KEY="$key" "${quiet[@]}" timeout --kill-after 5 120 "$@"
}

status_claude-code() {
  mkdir -p "$home/.claude"
  echo '{"enabledMcpjsonServers": ["toolweir"]}' >"$home/.claude/settings.json"
  as_user "$agents/node_modules/@anthropic-ai/claude-code-linux-$cpu/claude" mcp list
}

# Only its app server connects without a login. It stops at the end of its input, which waits for the answer.
status_codex() {
  local off=(--config={analytics.enabled,check_for_update_on_startup,features.apps,features.plugins,feedback.enabled}"=false")
  {
    echo '{"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "interop", "version": "0"}}}'
    wait_for "Codex to start" grep -q '"id":1' "$home/log"
    printf '%s\n' '{"method": "initialized"}' '{"id": 2, "method": "mcpServerStatus/list", "params": {}}'
    wait_for "Codex's servers" grep -q '"id":2' "$home/log"
  } | as_user "$agents/node_modules/.bin/codex" app-server "${off[@]}"
}

status_opencode() {
  as_user "$agents/node_modules/opencode-linux-$cpu/bin/opencode" mcp list
}

status_gemini() {
  mkdir -p "$home/.gemini"
  printf '{"%s": "TRUST_FOLDER"}' "$PWD" >"$home/.gemini/trustedFolders.json"
  echo '{"general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false},
    "privacy": {"usageStatisticsEnabled": false}}' >"$home/.gemini/settings.json"
  as_user "$agents/node_modules/.bin/gemini" mcp list
}

# expect CLIENT http|bridge good|wrong PATTERN
expect() (
  home=$SCRATCH/$1-$2-$3 key=$good_key options=(--write)
  [[ $3 == good ]] || key=tw_wrong
  [[ $2 == http ]] || options+=(--bridge)
  mkdir -p "$home/project"
  cd "$home/project"
  as_user "${gateway[@]}" client "$1" "${options[@]}" 2>/dev/null
  "status_$1" >"$home/log" 2>&1 </dev/null || true
  grep -Eq "$4" "$home/log" || fail "$1 over $2 with a $3 key: see $home/log"
  echo "ok: $1 over $2 with a $3 key"
)

# try CLIENT CONNECTED REFUSED
try() {
  for link in http bridge; do
    expect "$1" "$link" good "$2"
    expect "$1" "$link" wrong "$3"
  done
}

try claude-code 'toolweir: .* Connected$' 'toolweir: .*Failed'
try codex 'list_toolsets' '"toolsError":"MCP startup failed'
try opencode 'toolweir .*connected' 'toolweir .*(failed|needs auth)'
try gemini 'toolweir: .* Connected' 'toolweir: .*Disconnected'
