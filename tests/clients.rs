//! Import, client files and the bridge.

use std::{fs, os::unix::fs::PermissionsExt, process::Stdio};

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::rig::*;

const MARKER: &str = "hunter2marker";

#[tokio::test]
async fn every_format_imports_to_a_valid_file_and_tokens_stay_in_the_store() {
    let samples = [
        (
            ".mcp.json",
            "\u{feff}{\"mcpServers\": {\r\n// c\r\n\"a\": {\"url\": \"http://127.0.0.1:1/${V:-v1}/mcp\", \"headers\": {\"Authorization\": \"Bearer @\"},},}}",
        ),
        (
            ".claude.json",
            r#"{"projects": {"/": {"mcpServers": {"a": {"type": "sse", "url": "http://127.0.0.1:1/?api_key=@"}}}}}"#,
        ),
        (
            "claude_desktop_config.json",
            r#"{"mcpServers": {"a": {"command": "x", "args": ["--token", "@", "postgres://u:@@h/db"]}}}"#,
        ),
        (".cursor/mcp.json", r#"{"mcpServers": {"a": {"command": "x --api-key=@ ${workspaceFolder}/docs"}}}"#),
        (
            ".vscode/mcp.json",
            r#"{"servers": {"a": {"command": "x", "env": {"DB_PASS": "@"}}, "b": {"command": "x", "env": {"T": "${input:t}"}}}}"#,
        ),
        (".codex/config.toml", "[mcp_servers.a]\nurl = 'http://127.0.0.1:1'\nhttp_headers = { X-Key = '@' }"),
        (
            "opencode.json",
            r#"{"mcp": {"a": {"type": "local", "command": ["x", "{env:HOME}/x"], "environment": {"TOKEN": "@"}}}}"#,
        ),
        (
            ".gemini/settings.json",
            r#"{"mcpServers": {"a": {"httpUrl": "http://127.0.0.1:1/$HOME", "headers": {"X-Auth": "${T:-@}"}}}}"#,
        ),
    ];
    for (name, text) in samples {
        let home = tempfile::tempdir().unwrap();
        let dir = home.path();
        let file = home.path().join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(&file, text.replace("@@", "@\0").replace('@', MARKER).replace('\0', "@")).unwrap();
        let init = run(toolweir(dir, &["init", "--import", name])).await;
        let config = fs::read_to_string(init.success().trim()).unwrap();
        assert!(init.stderr.contains("added     a"), "{name}: {init:#?}");
        run(toolweir(dir, &["validate"])).await.success();
        let direct = run(toolweir(dir, &["client", "claude-code", "--direct"])).await;
        assert!(direct.success().contains("${"), "{name}: {direct:#?}");
        assert!(!format!("{init:?}{config}{direct:?}").contains(MARKER), "{name}: {init:#?}{config}{direct:#?}");
        assert!(fs::read_to_string(dir.join(".config/toolweir/.toolweir/secrets.json")).unwrap().contains(MARKER));
    }
}

#[tokio::test]
async fn a_newcomer_goes_from_a_client_file_to_a_call() {
    let home = tempfile::tempdir().unwrap();
    let file = home.path().join(".mcp.json");
    let config = home.path().join("gateway/toolweir.toml");
    let lab = json!({"command": env!("CARGO_BIN_EXE_toolweir"), "args": ["lab", "--stdio"], "env": {"TOKEN": "marker"}, "timeout": "90000"});
    fs::write(&file, json!({"mcpServers": {"lab": lab}}).to_string()).unwrap();
    let command = |args: &[&str]| toolweir(home.path(), &[&["-c", "gateway/toolweir.toml"], args].concat());
    run(command(&["init", "--import", ".mcp.json"])).await.success();
    let text = fs::read_to_string(&config).unwrap();
    assert!(!text.contains("marker") && text.contains("timeout = \"90s\""), "{text}");
    fs::write(&config, text.replace(":8800", ":0") + "\n[admin]\nlisten = '127.0.0.1:0'\n").unwrap();
    let gateway = Process::spawn(command(&["serve"]));
    let url = gateway.origin_after("MCP endpoint:").await + "/mcp";
    gateway.wait_for_log("an upstream is ready").await;

    let key = "gateway/.toolweir/agent.key";
    run(command(&["client", "claude-code", "--url", &url, "--key-file", key, "--write"])).await.success();
    let entry = fs::read_to_string(&file).unwrap().parse::<Value>().unwrap()["mcpServers"]["toolweir"].take();
    let bridge = [&entry["command"]].into_iter().chain(entry["args"].as_array().unwrap());
    let bridge: Vec<_> = bridge.map(|word| word.as_str().unwrap()).collect();
    let call = async |tool| run(command(&[&["tools", "call", tool, "--"], &bridge[..]].concat())).await;
    call("lab__list_items").await.success();
    let refused = call("lab__delete_record").await;
    assert!(refused.code != 0 && refused.stderr.contains("may only read"), "{refused:?}");
}

#[tokio::test]
async fn each_entry_stands_alone() {
    let servers = json!({"mcpServers": {
        "bad": {"url": "ftp://x"}, "files": {"command": "x", "args": ["."]}, "gw": {"url": "http://localhost:8800/mcp"},
        "kept": {"command": "new"}, "my server": {"command": "x"}, "off": {"command": "x", "disabled": true},
        "toolweir": {"command": "x"}, "unset": {"url": "${NOWHERE}"},
    }});
    let rig = Rig::builder().set("server", "listen = '127.0.0.1:8800'").set("upstreams.kept", "command = 'old'");
    let rig = rig.file(".mcp.json", servers.to_string()).stopped();
    let output = rig.cli(&["upstream", "import", ".mcp.json", "--json"]).await;
    let items = output.json()["items"].take();
    let outcomes: Vec<_> = items.as_array().unwrap().iter().map(|item| item["outcome"].as_str().unwrap()).collect();
    assert_eq!(outcomes, ["failed", "disabled", "skipped", "skipped", "added", "disabled", "added", "disabled"]);
    assert_eq!(
        (output.code, &items[4]["upstream"], &items[6]["upstream"]),
        (1, &json!("my-server"), &json!("toolweir-2"))
    );
    assert!(rig.config_text().contains("'old'"));
    rig.cli(&["upstream", "import", ".mcp.json", "--only", "kept", "--overwrite"]).await.success();
    assert!(rig.config_text().contains("\"new\""));
    rig.cli(&["validate"]).await.success();
}

#[tokio::test]
async fn writing_keeps_the_rest_of_the_file() {
    let json = "{\r\n  // mine\r\n  \"servers\": {\"other\": {}}\r\n}\r\n";
    for (client, old) in [("vscode", json), ("codex", "# mine\r\n[mcp_servers.other]\r\ncommand = 'x'\r\n")] {
        let rig = Rig::builder().env("TOOLWEIR_KEY", MARKER).file("own", old).stopped();
        let file = rig.dir().join("own");
        fs::set_permissions(&file, fs::Permissions::from_mode(0o640)).unwrap();
        rig.cli(&["client", client, "--write", "--file", "own", "--bridge"]).await.success();
        rig.cli(&["client", client, "--write", "--file", "own", "--url", "http://127.0.0.1:1/mcp"]).await.success();
        let new = fs::read_to_string(&file).unwrap();
        assert!(["mine\r\n", "other", "TOOLWEIR_KEY", ":1/mcp"].iter().all(|kept| new.contains(kept)), "{new}");
        assert!(!new.contains("bridge") && !new.contains(MARKER), "{new}");
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o640);
    }
}

#[tokio::test]
async fn the_bridge_passes_its_self_test() {
    let home = tempfile::tempdir().unwrap();
    assert!(run(toolweir(home.path(), &["bridge", "--self-test"])).await.success().contains("-32700"));
}

#[tokio::test]
async fn the_bridge_mirrors_cancels_and_renews() {
    for era in Era::BOTH {
        let schema = json!({"type": "object", "properties": {"at": {"type": "string", "x-mcp-header": "At"}}});
        let mock = Mock::builder(era).define(json!({"name": "find", "inputSchema": schema})).tool("hang");
        let mock = mock.on_call("hang", async |call| call.closed().await).start();
        let home = tempfile::tempdir().unwrap();
        let mut command = tokio::process::Command::from(toolweir(home.path(), &["bridge", "--url", &mock.url()]));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let mut input = child.stdin.take().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut send = async |id: Option<u32>, method: &str, mut params: Value| {
            if era == Era::Modern {
                params["_meta"] = json!({meta_key("protocolVersion"): era.revision()});
            }
            let id = id.map(|id| format!(r#""id":{id},"#)).unwrap_or_default();
            let line = format!("{{\"jsonrpc\":\"2.0\",{id}\"method\":\"{method}\",\"params\":{params}}}\r\n");
            input.write_all(line.as_bytes()).await.unwrap();
        };
        let mut answered = async |id: u32| {
            let reply: Value = within("a reply", lines.next_line()).await.unwrap().unwrap().parse().unwrap();
            assert!(reply["id"] == id && reply["result"].is_object(), "{reply}");
        };
        if era == Era::Legacy {
            send(Some(0), "initialize", json!({"protocolVersion": era.revision()})).await;
            send(None, "notifications/initialized", json!({})).await;
            answered(0).await;
        }
        send(Some(1), "tools/call", json!({"name": "hang"})).await;
        mock.wait_for("tools/call", 1).await;
        send(Some(2), "tools/list", json!({})).await;
        answered(2).await;
        send(None, "notifications/cancelled", json!({"requestId": 1})).await;
        if era == Era::Legacy {
            mock.wait_for("notifications/cancelled", 1).await;
            mock.forget_sessions();
        }
        send(Some(3), "tools/call", json!({"name": "find", "arguments": {"at": "Oslo"}})).await;
        drop(input);
        answered(3).await;
        assert!(within("the exit", child.wait()).await.unwrap().success());
        match era {
            Era::Modern => assert_eq!(mock.calls()[1].header("mcp-param-at"), Some("Oslo")),
            Era::Legacy => assert_eq!(mock.seen("initialize").len(), 2),
        }
    }
}
