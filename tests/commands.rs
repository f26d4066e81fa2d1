//! `toolweir status`, `fault`, `key explain` and `tools`, and the log of `serve`.

use crate::admin_api::{VIEWER_TOKEN, crm};
use crate::rig::*;

/// Runs a command whose arguments hold no spaces, and checks its exit code and what it says.
async fn check(rig: &Rig, words: &str, code: i32, expected: &[&str]) -> Output {
    let output = rig.cli(&words.split(' ').collect::<Vec<_>>()).await;
    let said = |text: &&str| output.stdout.contains(text) || output.stderr.contains(text);
    assert!(output.code == code && expected.iter().all(said), "{words}: {output:#?}");
    output
}

#[tokio::test]
async fn status_and_fault_find_the_running_gateway() {
    let (_crm, setup) = crm();
    let rig = setup.remove("admin.token").file("viewer", format!("\u{feff}{VIEWER_TOKEN}\r\n")).start().await;
    check(&rig, "status", 0, &["is ready", &rig.url("/mcp"), "crm", "0 live faults"]).await;
    let added = check(&rig, "fault add latency --upstream crm --delay 5ms --count 3", 0, &["3 hits or 10m"]).await;
    let id = added.stdout.trim();
    rig.client(Era::Modern, "reader").await.call("crm__find", json!({})).await.result();
    check(&rig, "fault list", 0, &[id, "1/3", "delay=5ms"]).await;
    assert_eq!(check(&rig, "fault list --json", 0, &[]).await.json()["items"][0]["hits"], 1);
    check(&rig, "fault add drop --probability NaN", 2, &["from 0 to 1"]).await;
    check(&rig, "fault remove .", 1, &["No live fault"]).await;

    let remote = format!("--admin-url {} --token-file viewer", rig.admin_url(""));
    assert_eq!(check(&rig, &format!("status --json {remote}"), 0, &[]).await.json()["faults"], 1);
    check(&rig, &format!("fault clear {remote}"), 2, &["viewer token"]).await;
    check(&rig, &format!("status --admin-url {} --token-file viewer", rig.url("")), 2, &["admin.listen"]).await;
    check(&rig, &format!("fault remove {id}"), 0, &[]).await;
    check(&rig, &format!("fault remove {id}"), 1, &[]).await;

    let idle = ["no upstream matches `crn`", "no key matches `raeder`", "Did you mean `reader`?"];
    check(&rig, "fault add rate-limit --upstream crn --key raeder", 0, &idle).await;
    assert!(!added.stderr.contains("warning"));
    rig.write_config(&format!("{}\n[typo]\n", rig.config_text()));
    rig.wait_for_log("not reloaded").await;
    until("the mistake to show", async || rig.cli(&["status"]).await.success().contains("not in force")).await;
    check(&rig, "fault clear", 0, &["Removed 1 fault."]).await;

    rig.kill();
    check(&rig, "status", 1, &["no gateway is running"]).await;
    check(&rig, "fault list", 2, &["no gateway is running"]).await;
}

#[tokio::test]
async fn status_says_when_upstreams_are_not_ready() {
    let (crm, _) = crm();
    let silent = "command = 'sleep'\nargs = ['600']\nstart_timeout = '10m'";
    let rig = Rig::builder().set("upstreams.slow", silent).start().await;
    until("the end of the startup wait", async || rig.cli(&["ready"]).await.code == 0).await;
    // The exit code is that of `ready`, since the gateway takes traffic.
    let output = check(&rig, "status", 0, &["is running, but every upstream is still connecting"]).await;
    assert!(!output.stdout.contains("is ready"));
    assert_eq!(check(&rig, "status --json", 0, &[]).await.json()["ready"], true);
    let says = async |text: &str| until(text, async || rig.cli(&["status"]).await.stdout.contains(text)).await;
    rig.reconfigure(|setup| setup.set("upstreams.gone", "command = '/no/such/server'"));
    says("is running, but can reach no upstream: 1 upstream connecting, 1 upstream unreachable").await;
    rig.reconfigure(|setup| setup.remove("upstreams.gone").upstream("crm", &crm));
    says("is ready, with 1 upstream connecting").await;

    // Such an upstream is not reached until someone has connected an account, which must not look like starting.
    let company = crate::people::Company::start(|it| it.set("upstreams.crm", "oauth = { per_caller = true }")).await;
    until("readiness", async || !company.rig.cli(&["status"]).await.stdout.contains("still connecting")).await;
}

#[tokio::test]
async fn key_explain_allows_what_a_broken_schema_cannot_judge() {
    let tool = |name, kind| {
        let schema = json!({"type": "object", "properties": {"n": {"type": kind}}});
        json!({"name": name, "inputSchema": schema, "annotations": {"readOnlyHint": true}})
    };
    let mock = Mock::builder(Era::Modern).define(tool("sound", "string")).define(tool("broken", "text")).start();
    let rig = Rig::builder().upstream("crm", &mock).standard_keys().start().await;
    until("the catalog", async || rig.cli(&["key", "explain", "reader", "crm__sound"]).await.code == 0).await;
    check(&rig, r#"key explain reader crm__sound --args {"n":1}"#, 1, &["must be a string"]).await;
    check(&rig, r#"key explain reader crm__broken --args {"n":1}"#, 0, &["Allowed"]).await;
    rig.client(Era::Modern, "reader").await.call("crm__broken", json!({"n": 1})).await.result();
    assert_eq!(mock.calls().len(), 1);
}

#[tokio::test]
async fn key_explain_goes_grant_by_grant() {
    let (_crm, setup) = crm();
    let small = "upstreams = ['crm']\naccess = 'write'\nwhen = 'args.n < 10'";
    let mut rig = setup.grant("small", small).key("careful", &["read-all", "small"]).stopped();
    check(&rig, "key explain reader crm__find", 1, &["never listed its tools"]).await;
    rig.restart().await;
    until("the catalog", async || rig.cli(&["key", "explain", "reader", "crm__find"]).await.code == 0).await;
    rig.kill();
    rig.cli(&["key", "revoke", "writer"]).await.success();
    for (words, code, expected) in [
        ("reader find", 0, &["Allowed: reader may call find on crm, a read tool"][..]),
        ("reader crm__delete", 1, &["Denied", "read_only", "read-all  gives read access"]),
        ("reader crm__nothing", 1, &["unknown_name"]),
        (r#"careful crm__delete --args {"n":1}"#, 0, &["gives read access", "small     allows it"]),
        (r#"careful crm__delete --args {"n":11} --json"#, 1, &[r#""reason": "condition_failed""#]),
        ("careful crm__delete", 1, &["--args"]),
        ("writer crm__find", 1, &["revoked_key"]),
        ("raeder crm__find", 2, &["did you mean `reader`"]),
        ("reader crm__find --args [1]", 2, &["JSON object"]),
    ] {
        check(&rig, &format!("key explain {words}"), code, expected).await;
    }
}

#[tokio::test]
async fn tools_lists_and_calls_through_the_gateway() {
    const EXACT: &str = r#"{"z":1e400, "content":[],"big":12345678901234567890123}"#;
    let (crm, setup) = crm();
    let rig = setup.file("reader.key", secret("reader")).start().await;
    let listed = check(&rig, "tools list --key-file reader.key", 0, &["crm__find"]).await;
    assert!(!listed.stdout.contains("crm__delete"));
    check(&rig, "tools list", 1, &["missing_key", "TOOLWEIR_KEY"]).await;
    check(&rig, "tools call crm__delete --key-file reader.key", 1, &["read_only", "toolweir audit show"]).await;
    let refused = check(&rig, "tools call crm__delete --key-file reader.key --json", 1, &[]).await;
    assert_eq!(refused.json()["error"]["code"], 403);

    let mut call =
        rig.command(&["tools", "call", "crm__delete", "--args", "{\"n\":\n1.50}", "--protocol", "2025-11-25"]);
    call.env("TOOLWEIR_KEY", secret("writer"));
    run(call).await.success();
    assert_eq!(crm.calls()[0].member(&["params", "arguments", "n"]), Some("1.50"));

    crm.on("tools/call", async |call| call.raw_result(EXACT).await);
    let exact = check(&rig, &format!("tools call find --json --url {}", crm.url()), 0, &[]).await;
    assert_eq!(exact.stdout.trim_end(), EXACT);
}

#[tokio::test]
async fn tools_talks_to_a_command() {
    let rig = Rig::builder().file("args.json", "\u{feff}{\"name\": \"\\u001b[2J\"}\r\n").stopped();
    let lab = async |words: &str| {
        let mut command = rig.command(&words.split(' ').collect::<Vec<_>>());
        command.args(["--", env!("CARGO_BIN_EXE_toolweir"), "lab", "--stdio"]);
        run(command).await
    };
    assert!(lab("tools list").await.success().contains("city,units?"));
    assert_eq!(lab("tools call greet --args @args.json").await.success(), "Hello, \\u001b[2J!\n");
    let slow = lab(r#"tools call slow_op --args {"delay_ms":40}"#).await;
    assert!(slow.success().starts_with("Finished") && slow.stderr.contains("progress: 1/4"), "{slow:?}");
    let failed = lab("tools call fail").await;
    assert_eq!((failed.code, failed.stdout.as_str()), (1, "Failed on request.\n"));
    check(&rig, "tools list -- ./no-such-server", 1, &["no-such-server"]).await;
}

#[tokio::test]
async fn log_entries_cannot_be_forged_and_hold_no_key() {
    for format in ["text", "json"] {
        let noisy = r#"command = 'sh'
            args = ['-c', 'printf "one\rforged\033[2J\302\233 end\n" >&2']"#;
        let (_crm, setup) = crm();
        let setup = setup.set("upstreams.noisy", noisy).set("log", &format!("format = '{format}'\nlevel = 'trace'"));
        let rig = setup.start().await;
        rig.client(Era::Legacy, "reader").await.call("crm__find", json!({})).await.result();
        rig.admin("GET", "/api/v1/status").await.expect_status(200);
        rig.wait_for_log("forged").await;
        rig.write_config("[server]\n\"a\\nforged\" = 1");
        rig.wait_for_log("not reloaded").await;
        let log = rig.log();
        assert!(!log.contains(&secret("reader")) && !log.contains(ADMIN_TOKEN));
        for line in log.split_terminator('\n') {
            let is_whole = match format {
                "json" => line.parse::<Value>().is_ok_and(|entry| entry["level"].is_string()),
                _ => line.starts_with("20") || line.starts_with("    | "),
            };
            assert!(is_whole && !line.contains(char::is_control), "{line:?}");
        }
    }
}
