# A stdio server whose one tool, `run`, runs a script. The script and its output travel in base64.
while read -r line; do
  case $line in *'"id":'*) ;; *) continue ;; esac
  id=${line#*'"id":'}
  id=${id%%[,\}]*}
  case $line in
    *'"initialize"'*)
      answer='"result":{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"shell","version":"1"}}' ;;
    *'"tools/list"'*) answer='"result":{"tools":[{"name":"run","inputSchema":{"type":"object"}}]}' ;;
    *'"ping"'*) answer='"result":{}' ;;
    *'"tools/call"'*)
      script=${line#*'"script":"'}
      script=$(echo "${script%%\"*}" | base64 -d)
      output=$({ SERVER=$$ bash -ec "$script" </dev/null 2>&1; echo "exit $?"; } | base64 -w0)
      answer='"result":{"content":[{"type":"text","text":"'$output'"}]}' ;;
    *) answer='"error":{"code":-32601,"message":"no such method"}' ;;
  esac
  echo '{"jsonrpc":"2.0","id":'"$id,$answer}"
done
