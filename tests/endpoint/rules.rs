//! Grants that hold against an agent's guesses and an operator's slips.

use super::*;

fn tool(name: &str, arguments: &[&str]) -> Value {
    let properties: Value = arguments.iter().map(|name| (*name, json!({"type": "string"}))).collect();
    json!({"name": name, "inputSchema": {"type": "object", "properties": properties}})
}

fn files() -> Mock {
    Mock::builder(Era::Modern)
        .define(tool("write_file", &["path", "content"]))
        .define(tool("move_file", &["source", "destination"]))
        .define(json!({"name": "get-env", "inputSchema": {"type": "object"}}))
        .describe("capabilities", json!({"tools": {"listChanged": true}, "prompts": {}}))
        .answers(
            "prompts/list",
            json!({"prompts": [{"name": "review", "arguments": [{"name": "path"}]}, {"name": "all"}]}),
        )
        .answers("prompts/get", json!({"messages": []}))
        .start()
}

/// The upstream `fs`, and the key `bot` with one write grant, `dev`, that has these further settings.
fn with_grant(mock: &Mock, settings: &str) -> Setup {
    let grant = format!("upstreams = ['fs']\naccess = 'write'\n{settings}");
    Rig::builder().upstream("fs", mock).grant("dev", &grant).key("bot", &["dev"])
}

/// An error's message, without the id of its row.
fn message(reply: &Reply) -> String {
    reply.at("/error/message").as_str().unwrap().split(" Audit id: ").next().unwrap().into()
}

/// Calls a tool as `bot`, and asserts that `key explain` gives the same answer.
async fn call_and_explain(rig: &Rig, tool: &str, arguments: Value) -> Reply {
    let text = arguments.to_string();
    let reply = rig.client(Era::Modern, "bot").await.call(tool, arguments).await;
    let explain = async || {
        let output = rig.cli(&["key", "explain", "bot", tool, "--args", &text, "--json"]).await;
        Some(serde_json::from_str::<Value>(&output.stdout).unwrap()).filter(|it| it["listed"] == true)
    };
    let explained = eventually("the saved catalog", explain).await;
    assert_eq!(explained["reason"].as_str().unwrap_or("ok"), verdict(&reply), "{tool} with {text}");
    for said in ["detail", "message"].iter().filter_map(|part| explained[part].as_str()) {
        assert!(message(&reply).contains(said), "{said} in {reply:?}");
    }
    reply
}

#[tokio::test]
async fn a_path_cannot_climb_out_of_its_folder() {
    for condition in [r#"args.path.startsWith("/srv/dev/")"#, r#"args.path.within("/srv/dev")"#] {
        let mock = files();
        let rig = with_grant(&mock, &format!("when = '{condition}'")).start().await;
        let write = async |path| call_and_explain(&rig, "fs__write_file", json!({"path": path})).await;
        assert_eq!(verdict(&write("/srv/dev/a..b").await), "ok");
        assert_eq!(verdict(&write("/srv/develop/x").await), "condition_failed");
        for path in ["/srv/dev/../hr/x", "/srv/dev/%2e%2e%2fhr/x", r"/srv/dev/..\hr\x"] {
            assert!(message(&write(path).await).contains("has a `..` segment"), "{path}");
        }
        let escaped = rig.client(Era::Legacy, "bot").await.call("fs__write_file", json!({"path": "/srv/dev/UP/hr"}));
        assert_eq!(escaped.replace("UP", r"\u002e\u002e").await.reason(), "condition_failed");
        assert_eq!(mock.calls().len(), 1);
    }
}

#[tokio::test]
async fn an_argument_that_the_tool_does_not_take_meets_no_condition() {
    for validate in [true, false] {
        let mock = files();
        let setup = with_grant(&mock, r#"when = 'args.path.within("/srv/dev")'"#);
        let rig = setup.set("upstreams.fs", &format!("validate = {validate}")).start().await;
        for (tool, arguments) in [
            ("fs__move_file", json!({"source": "/srv/dev/a", "destination": "/srv/hr/a"})),
            ("fs__move_file", json!({"source": "/srv/dev/a", "destination": "/srv/hr/a", "path": "/srv/dev/a"})),
            ("fs__get-env", json!({"path": "/srv/dev/a"})),
        ] {
            let reply = call_and_explain(&rig, tool, arguments).await;
            assert_eq!(reply.reason(), "condition_failed");
            assert!(message(&reply).contains("no arguments can") && !message(&reply).contains("path"), "{reply:?}");
        }
        assert!(message(&call_and_explain(&rig, "fs__write_file", json!({})).await).contains("`path` is missing"));
        assert!(mock.calls().is_empty());

        let client = rig.client(Era::Modern, "bot").await;
        let get = |name| client.request("prompts/get", json!({"name": name, "arguments": {"path": "/srv/dev/a"}}));
        until_verdict(get("fs__review"), "ok").await;
        assert_eq!(get("fs__all").await.reason(), "condition_failed");
    }
}

#[tokio::test]
async fn an_excluded_folder_is_reached_by_no_other_spelling_or_tool() {
    let mock = files();
    let rig = with_grant(&mock, r#"when = '!has(args.path) || !args.path.startsWith("/srv/hr")'"#).start().await;
    for (tool, arguments, expected) in [
        ("fs__write_file", json!({"path": "/srv//dev/x"}), "ok"),
        ("fs__get-env", json!({}), "ok"),
        ("fs__write_file", json!({"path": "/srv//hr/x"}), "condition_failed"),
        ("fs__write_file", json!({"path": "/srv/./hr"}), "condition_failed"),
        ("fs__move_file", json!({"source": "/srv/hr/x", "destination": "/srv/dev/x"}), "condition_failed"),
    ] {
        assert_eq!(verdict(&call_and_explain(&rig, tool, arguments).await), expected);
    }
    assert!(rig.cli(&["validate"]).await.stderr.contains("refuses the tools that take no `args.path`: `move_file`;"));
}

#[tokio::test]
async fn except_holds_for_another_spelling_and_a_list_in_one_string_is_a_mistake() {
    let mock = files();
    let rig = with_grant(&mock, "except = ['get_env', 'Move.*']").start().await;
    for tool in ["fs__get-env", "fs__move_file"] {
        assert_eq!(call_and_explain(&rig, tool, json!({})).await.reason(), "not_granted");
    }
    assert_eq!(rig.client(Era::Modern, "bot").await.tool_names().await, ["fs__write_file", "list_toolsets"]);

    let output = with_grant(&mock, "except = 'db_purge, db_put'").stopped().cli(&["validate"]).await;
    assert!(output.code == 2 && output.stderr.contains("several patterns in one string"), "{}", output.stderr);
}

#[tokio::test]
async fn validate_and_status_report_names_that_fit_no_tool() {
    let mock = files();
    let rig = with_grant(&mock, "except = ['mvoe_file']\nwhen = 'args.pth == \"a\"'").start().await;
    let expected = [
        "`grants.dev.except` has `mvoe_file`, which matches no known tool or prompt; did you mean `move_file`?",
        "`grants.dev.when` reads `args.pth`, which no tool or prompt of this grant takes; did you mean `path`?",
    ];
    let has_all = |text: &str| expected.iter().all(|warning| text.contains(&format!("warning: {warning}")));
    until("status to warn", async || has_all(rig.cli(&["status"]).await.success())).await;
    until("validate to warn", async || has_all(&rig.cli(&["validate"]).await.stderr)).await;
    assert_eq!(rig.cli(&["validate", "--json"]).await.json()["warnings"][0]["message"], expected[0]);

    let unmatched = async || rig.admin("GET", "/api/v1/status").await.json()["unmatched"].clone();
    rig.cli(&["grant", "update", "dev", "--except", "move_file"]).await.success();
    until("the edit to count", async || unmatched().await == json!([expected[1]])).await;
    mock.set_tools(vec![tool("move_file", &[]), tool("stat", &["pth"])]);
    mock.notify("notifications/tools/list_changed", json!({})).await;
    until("the new tool to count", async || unmatched().await == json!([])).await;
}

#[tokio::test]
async fn a_grants_message_tells_a_refused_agent_what_it_may_do() {
    let mock = files();
    let rig = with_grant(&mock, "tools = ['write_file']\nwhen = 'args.path.within(\"/srv/dev\")'").start().await;
    let client = rig.client(Era::Legacy, "bot").await;
    let says = async |text: &str| message(&client.call("fs__write_file", json!({"path": "/a"})).await).ends_with(text);
    rig.cli(&["grant", "update", "dev", "--message", "Write under /srv/dev."]).await.success();
    until("the message", async || says("operator says: Write under /srv/dev.").await).await;
    let withheld = message(&call_and_explain(&rig, "fs__move_file", json!({})).await);
    assert!(withheld.ends_with("Write under /srv/dev."), "{withheld}");
    assert_eq!(message(&client.call("fs__nothing", json!({})).await).replace("nothing", "move_file"), withheld);

    let patch = |message: Value| rig.admin("PATCH", "/api/v1/grants/dev").json(&json!({"message": message}));
    assert_eq!(patch(json!("Ask Ada.")).await.json()["message"], "Ask Ada.");
    assert!(says("Ask Ada.").await);
    patch(Value::Null).await.expect_status(200);
    assert!(says("Do not retry with the same arguments.").await);
}

/// The most memory that the gateway has held, in MiB.
#[cfg(target_os = "linux")]
fn peak_memory(rig: &Rig) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", rig.pid())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() >> 10
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_conditions_memory_is_bounded() {
    let mock = files();
    for (condition, path, content) in [
        (r#"args.path.split("/")[0] == "acme""#, "/".repeat(15 << 20), String::new()),
        (r#"args.path.replace("a", args.content) != """#, "a".repeat(20_000), "b".repeat(20_000)),
        (r#"args.path.split("").map(c, args.content).size() > 0"#, "a".repeat(20_000), "\n".repeat(20_000)),
    ] {
        let rig = with_grant(&mock, &format!("when = '{condition}'")).start().await;
        let client = rig.client(Era::Modern, "bot").await;
        let before = peak_memory(&rig);
        let reply = client.call("fs__write_file", json!({"path": path, "content": content})).await;
        assert!(message(&reply).contains("too large for the condition"), "{reply:?}");
        let after = peak_memory(&rig);
        println!("{condition}: {before} MiB before, {after} MiB at the peak");
        assert!(after < before + 100, "{condition} took the gateway from {before} to {after} MiB");
    }
    assert!(mock.calls().is_empty());
}
