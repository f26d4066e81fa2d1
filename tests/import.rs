//! What an import makes of the settings that real client files hold.

use std::fs;

use crate::rig::*;

/// The result of an import into an empty configuration.
struct Import {
    rig: Rig,
    report: Value,
}

impl Import {
    /// Imports the first of `files`. The rig's folder is the user's home, and `work` is their project.
    async fn of(setup: Setup, files: &[(&str, &str)]) -> Self {
        let rig = setup.stopped();
        for (name, text) in files {
            let path = rig.dir().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text.replace("WORK", &rig.dir().join("work").to_string_lossy())).unwrap();
        }
        let output = rig.cli(&["upstream", "import", files[0].0, "--json"]).await;
        output.success();
        rig.cli(&["validate"]).await.success();
        Self { report: output.json()["items"].take(), rig }
    }

    /// Imports a file whose one server, `a`, is `entry`.
    async fn one(file: &str, entry: Value) -> Self {
        let section = if file.contains(".vscode") { "servers" } else { "mcpServers" };
        let text = json!({section: {"a": entry}}).to_string();
        Self::of(Rig::builder().env("KNOWN", "value").env("api-key", "value"), &[(file, &text)]).await
    }

    fn outcomes(&self) -> Vec<&str> {
        self.report.as_array().unwrap().iter().map(|item| item["outcome"].as_str().unwrap()).collect()
    }

    /// The upstream `a` as the configuration has it.
    fn written(&self) -> Value {
        let document: toml_edit::DocumentMut = self.rig.config_text().parse().unwrap();
        to_json(&document["upstreams"]["a"].clone().into_value().unwrap())
    }
}

fn to_json(value: &toml_edit::Value) -> Value {
    match value {
        toml_edit::Value::Array(items) => items.iter().map(to_json).collect(),
        toml_edit::Value::InlineTable(members) => members.iter().map(|(key, value)| (key, to_json(value))).collect(),
        other => other.as_str().map_or_else(|| other.to_string().trim().parse().unwrap(), Value::from),
    }
}

#[tokio::test]
async fn ordinary_text_stays_in_the_file_and_is_shown() {
    let hex = "0123456789abcdef".repeat(4);
    let args = json!([
        "-y",
        "@modelcontextprotocol/server-filesystem",
        "@executeautomation/playwright-mcp-server@1.0.12",
        "npm:mcp-neo4j-cypher-server@2",
        "/Users/JohnSmith/Documents/QuarterlyReports",
        "--local-timezone=America/Los_Angeles",
        "git+https://example.com/modelcontextprotocol/servers@v1.2",
        format!("git+ssh://git@example.com/org/servers@{}", &hex[..40]),
        format!("example.com/tools/server:1.2@sha256:{hex}"),
        "https://example.com/@scope/package",
        "--auth-type",
        "oauth",
        "--no-auth",
        "serve",
        "--token-file",
        "token.txt",
    ]);
    let env = json!({
        "TZ": "Australia/Melbourne", "MODEL": "claude-3-5-sonnet-20241022", "MAX_TOKENS": "4096", "USE_AUTH": "1",
        "REQUIRE_API_KEY": "false", "GOOGLE_APPLICATION_CREDENTIALS": "/etc/google/ServiceAccount.json",
    });
    let import = Import::one("work/.mcp.json", json!({"command": "npx", "args": args, "env": env})).await;
    assert_eq!(import.written()["args"], args);
    assert_eq!(import.written()["env"], env);
    let shown = import.rig.cli(&["upstream", "show", "a"]).await;
    assert!(shown.success().contains("@modelcontextprotocol/server-filesystem"), "{shown:?}");
    assert!(!shown.stdout.contains('…'), "{shown:?}");
}

#[tokio::test]
async fn a_project_keeps_the_path_by_which_it_was_opened() {
    let import = Import::one("work/.mcp.json", json!({"command": "x", "args": ["${workspaceFolder}"]})).await;
    let link = import.rig.dir().join("link");
    std::os::unix::fs::symlink("work", &link).unwrap();
    import.rig.cli(&["upstream", "import", "--overwrite", &link.join(".mcp.json").to_string_lossy()]).await.success();
    assert_eq!(import.written()["args"], json!([link]));
}

#[tokio::test]
async fn credentials_are_found_without_a_telling_name() {
    let args = [
        "qzkvxwjdhfgbnmtrplcsy",
        "550e8400-e29b-41d4-a716-446655440000",
        "sk-ant-api03-Zx81kQ0vPb7mW2nRt5Yc",
        "AKIAIOSFODNNABCDEFGH",
        "postgres://me:pass/word@db/shop",
        "https://me:hunter@example.com/@scope/package",
        "https://hunter@example.com/repository",
        "git+https://oauth2:hunter@example.com/org/servers@v1",
        "0123456789abcdef0123456789abcdef01234567",
    ];
    let env = json!({"LOGIN": "Summer2024", "TOKEN_FILE": "Zx81kQ0vPb7m", "DB_PASSWORD": "/correct/horse"});
    let written = Import::one("work/.mcp.json", json!({"command": "x", "args": args, "env": env})).await.written();
    let values = written["args"].as_array().unwrap().iter().chain(written["env"].as_object().unwrap().values());
    assert_eq!(values.filter(|value| value["secret"].is_string()).count(), args.len() + 3, "{written:#}");
}

#[tokio::test]
async fn each_clients_oauth_settings_are_carried_over() {
    let id = "1601185624273.8899143856786";
    let cases = [
        (
            "work/.mcp.json",
            json!({"oauth": {"clientId": id, "callbackPort": 3118, "scopes": "read write",
                "authServerMetadataUrl": "https://id.example/.well-known/oauth-authorization-server/acme"}}),
            json!({"client_id": id, "scopes": ["read", "write"], "issuer": "https://id.example/acme",
                "redirect_uri": "http://localhost:3118/callback"}),
        ),
        (
            "work/.cursor/mcp.json",
            json!({"auth": {"CLIENT_ID": "${env:KNOWN}", "scopes": ["read"]}}),
            json!({"client_id": {"env": "KNOWN"}, "scopes": ["read"], "redirect_uri": "http://localhost:8787/callback"}),
        ),
        (
            "work/.vscode/mcp.json",
            json!({"oauth": {"clientId": id}}),
            json!({"client_id": id, "redirect_uri": "http://127.0.0.1:33418/"}),
        ),
        (
            "work/opencode.json",
            json!({"oauth": {"client_id": id, "scope": "read"}}),
            json!({"client_id": id, "scopes": ["read"], "redirect_uri": "http://127.0.0.1:19876/mcp/oauth/callback"}),
        ),
        (
            "work/.gemini/settings.json",
            json!({"oauth": {"enabled": true, "clientId": id, "clientSecret": "hush", "issuer": "https://id.example",
                "redirectUri": "http://localhost:7777/back"}}),
            json!({"client_id": id, "client_secret": {"secret": "a-client-secret"}, "flow": "authorization_code",
                "issuer": "https://id.example", "redirect_uri": "http://localhost:7777/back"}),
        ),
        ("work/.mcp.json", json!({"oauth": {"callbackPort": 0}}), Value::Null),
        ("work/opencode.json", json!({"oauth": false}), Value::Null),
        ("work/opencode.json", json!({"oauth": {}}), Value::Null),
        ("work/.mcp.json", json!({"oauth": {"clientId": id}, "headers": {"Authorization": "Bearer x"}}), Value::Null),
    ];
    for (file, mut entry, expected) in cases {
        entry["url"] = "https://mcp.example/mcp".into();
        let import = Import::one(file, entry).await;
        assert_eq!(import.written()["oauth"], expected, "{file}");
        assert_eq!(import.outcomes(), ["added"], "{file}");
    }

    let codex = "[mcp_servers.a]\nurl = 'https://mcp.example/mcp'\nscopes = ['read']\noauth_resource = 'urn:a'\n\
        oauth = { client_id = 'id', callback_port = 5555 }";
    let import = Import::of(Rig::builder(), &[("work/.codex/config.toml", codex)]).await;
    let redirect_uri = "http://127.0.0.1:5555/callback/sbdHoh2_jPSJ";
    let expected = json!({"client_id": "id", "scopes": ["read"], "resource": "urn:a", "redirect_uri": redirect_uri});
    assert_eq!(import.written()["oauth"], expected);

    // The first is what Codex 0.177.4 was seen to send.
    for (url, more, redirect_uri) in [
        ("http://127.0.0.1:9100/mcp", "", "http://127.0.0.1:5555/callback/f_KOALGLBly0"),
        ("https://MCP.example:443/mcp", "", redirect_uri),
        ("https://mcp.example/mcp", ", callback_url = 'http://127.0.0.1/back'", "http://127.0.0.1:5555/back"),
    ] {
        let codex =
            format!("[mcp_servers.a]\nurl = '{url}'\noauth = {{ client_id = 'id', callback_port = 5555{more} }}");
        let import = Import::of(Rig::builder(), &[("work/.codex/config.toml", &codex)]).await;
        assert_eq!(import.written()["oauth"]["redirect_uri"], redirect_uri);
    }
}

#[tokio::test]
async fn a_client_secret_waits_for_its_issuer() {
    let entry = json!({"url": "https://mcp.example/mcp", "oauth": {"clientId": "id", "clientSecret": "hush", "audiences": ["x"]}});
    let import = Import::one("work/opencode.json", entry).await;
    let notes = import.report[0]["notes"].to_string();
    assert_eq!(import.outcomes(), ["disabled"]);
    assert!(notes.contains("needs an `issuer`") && notes.contains("`oauth.audiences`"), "{notes}");
    assert!(!import.rig.config_text().contains("hush"));
    import.rig.write_config(&import.rig.config_text().replace("enabled = false", ""));
    assert_ne!(import.rig.cli(&["validate"]).await.code, 0);
}

#[tokio::test]
async fn what_the_client_had_off_stays_off() {
    // Each file has `docs`, which is on, and `gh`, which is off.
    let list = |section: &str, gh: &str, rest: &str| {
        format!(r#"{{"{section}": {{"docs": {{"command": "x"}}, "gh": {{"command": "x"{gh}}}}}{rest}}}"#)
    };
    let plain = list("mcpServers", "", "");
    let gemini = "work/.gemini/settings.json";
    let claude = "work/.mcp.json";
    let opencode = "work/opencode.json";
    let switch = r#"{"gh": {"enabled": false}, "docs": {"enabled": true}}"#;
    let codex =
        "[mcp_servers.docs]\ncommand = 'x'\ndisabled_tools = []\n[mcp_servers.gh]\ncommand = 'x'\nenabled_tools = []";
    let cases = [
        (gemini, list("mcpServers", r#", "includeTools": []"#, ""), None),
        (gemini, list("mcpServers", "", r#", "mcp": {"excluded": ["GH"]}"#), None),
        (gemini, list("mcpServers", "", r#", "tools": {"docs": false, "exclude": ["mcp_gh_push"]}"#), None),
        (gemini, plain.clone(), Some((".gemini/mcp-server-enablement.json", switch))),
        (gemini, plain.clone(), Some((".gemini/settings.json", r#"{"mcp": {"allowed": ["docs"]}}"#))),
        (claude, list("mcpServers", r#", "tools": ["search"]"#, ""), None),
        (claude, plain.clone(), Some(("work/.claude/settings.local.json", r#"{"disabledMcpjsonServers": ["gh"]}"#))),
        (claude, plain.clone(), Some((".claude/settings.json", r#"{"permissions": {"deny": ["Bash", "mcp__gh"]}}"#))),
        (
            claude,
            plain.clone(),
            Some(("work/.claude/settings.json", r#"{"permissions": {"deny": ["mcp__gh__push"]}}"#)),
        ),
        (
            claude,
            plain.clone(),
            Some((
                ".claude.json",
                r#"{"projects": {"WORK": {"disabledMcpServers": ["gh"]}, "/": {"disabledMcpServers": ["docs"]}}}"#,
            )),
        ),
        (opencode, list("mcp", "", r#", "tools": {"gh*": false, "bash": false}"#), None),
        (opencode, list("mcp", "", r#", "permission": {"gh_*": "allow", "*": "deny", "docs_*": "ask"}"#), None),
        (
            opencode,
            list("mcp", "", r#", "permissions": [{"action": "gh_push", "resource": "*", "effect": "deny"}]"#),
            None,
        ),
        (
            opencode,
            list("mcp", "", r#", "tools": {"docs*": true}"#),
            Some((".config/opencode/opencode.json", r#"{"tools": {"*": false}}"#)),
        ),
        ("work/.codex/config.toml", codex.into(), None),
    ];
    for (name, text, other) in cases {
        let files: Vec<_> = [(name, &*text)].into_iter().chain(other).collect();
        let import = Import::of(Rig::builder(), &files).await;
        assert_eq!(import.outcomes(), ["added", "disabled"], "{files:?}: {}", import.report);
    }

    let unreadable = Import::of(Rig::builder(), &[(claude, &plain), (".claude/settings.json", "{{")]).await;
    assert_eq!(unreadable.outcomes(), ["disabled", "disabled"]);

    let home = tempfile::tempdir().unwrap();
    fs::create_dir(home.path().join(".gemini")).unwrap();
    fs::write(home.path().join(".gemini/mcp-server-enablement.json"), switch).unwrap();
    let setup = Rig::builder().env("GEMINI_CLI_HOME", home.path().to_str().unwrap());
    let moved = Import::of(setup, &[(gemini, &plain)]).await;
    assert_eq!(moved.outcomes(), ["added", "disabled"]);
    moved
        .rig
        .cli(&["client", "gemini", "--scope", "user", "--write", "--url", "http://127.0.0.1:1/mcp"])
        .await
        .success();
    assert!(home.path().join(".gemini/settings.json").is_file());
}

#[tokio::test]
async fn a_reference_is_expanded_whichever_clients_syntax_it_has() {
    let known = json!({"env": "KNOWN"});
    for (file, text, expected) in [
        ("work/claude_desktop_config.json", "${KNOWN}", known.clone()),
        ("work/opencode.json", "${env:KNOWN}", known.clone()),
        ("work/.mcp.json", "{env:KNOWN}", known.clone()),
        ("work/.mcp.json", "$KNOWN", known.clone()),
        ("work/.mcp.json", "%KNOWN%", known.clone()),
        ("work/.mcp.json", "${KNOWN:?set it}", known.clone()),
        ("work/.mcp.json", "${UNSET:=x}", json!({"env": "UNSET", "default": "x"})),
        ("work/.cursor/mcp.json", "${env:api-key}", json!({"env": "api-key"})),
        ("work/.mcp.json", "a$KNOWN 5$ ${1} %20%AB%20 {x}", json!("a$KNOWN 5$ ${1} %20%AB%20 {x}")),
    ] {
        let import = Import::one(file, json!({"command": "x", "args": [text]})).await;
        assert_eq!(import.written()["args"][0], expected, "{text}");
        assert_eq!(import.outcomes(), ["added"], "{text}");
    }
}

#[tokio::test]
async fn a_reference_that_cannot_be_resolved_disables_its_entry() {
    for (entry, reason) in [
        (json!({"command": "x", "env": {"A": "${user_config.folder}"}}), "`${user_config.folder}`"),
        (json!({"command": "x", "args": ["${config:python.path}"]}), "`${config:python.path}`"),
        (json!({"command": "x", "args": ["${A:-${B}}"]}), "one of its references"),
        (json!({"command": "x", "args": ["$UNSET/data"]}), "UNSET"),
        (json!({"command": "x", "args": ["postgres://me:$UNSET@db/shop"]}), "UNSET"),
        (json!({"command": "x", "env": {"OWN": "x", "B": "${OWN}/y"}}), "OWN"),
        (json!({"url": "https://mcp.example", "headers": {"X-Key": "${{ secrets.KEY }}"}}), "secrets.KEY"),
        (json!({"command": "${UNSET}/bin/x"}), "UNSET"),
        (json!({"command": "x", "cwd": "${command:pickFolder}"}), "`cwd`"),
    ] {
        let import = Import::one("work/.mcp.json", entry.clone()).await;
        assert_eq!(import.outcomes(), ["disabled"], "{entry}");
        assert!(import.report[0]["notes"].to_string().contains(reason), "{}", import.report);
    }
}

#[tokio::test]
async fn a_reference_that_the_child_fills_in_is_left_to_it() {
    let remote = json!({"command": "npx", "args": ["mcp-remote", "${REGION}"], "env": {"REGION": "north"}});
    let import = Import::one("work/claude_desktop_config.json", remote.clone()).await;
    assert_eq!(import.written()["args"], remote["args"]);

    let script = json!({"command": "/bin/sh", "args": ["-c", "for f in *; do x $KNOWN ${f} ${f%.txt}; done"]});
    let import = Import::one("work/.mcp.json", script.clone()).await;
    assert_eq!(import.written()["args"], script["args"]);
    assert_eq!(import.written()["env"], json!({"KNOWN": {"inherit": true}}));
}

#[tokio::test]
async fn the_default_of_an_input_is_expanded_too() {
    let fragment = r#""inputs": [{"id": "db", "default": "${workspaceFolder}/db"}, {"id": "b", "default": "${input:b}"}],
        "servers": {"a": {"command": "x", "args": ["${input:db}"]}, "b": {"command": "x", "args": ["${input:b}"]}},"#;
    let import = Import::of(Rig::builder(), &[("work/.vscode/mcp.json", fragment)]).await;
    let project = import.rig.dir().join("work").canonicalize().unwrap();
    assert_eq!(import.written()["args"][0], json!(project.join("db")));
    assert_eq!(import.outcomes(), ["added", "disabled"]);
}
