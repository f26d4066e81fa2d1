//! The example, the draft, and the checks of grants and sources.

use super::*;

#[tokio::test]
async fn the_example_passes_against_the_demo() {
    let scratch = tempfile::tempdir().unwrap();
    let mut demo = toolweir(scratch.path(), &["demo"]);
    demo.env("TMPDIR", scratch.path());
    let demo = Process::spawn(demo);
    demo.wait_for_log("./toolweir check rollout.yaml").await;
    let folder = scratch.path().read_dir().unwrap().next().unwrap().unwrap().path();
    let report = check(&folder, include_str!("../../examples/rollout.yaml"), &[]).await;
    report.assert_passes().assert("skipped", &[]).assert_passed("timeout on store: the audit row names the fault");
    assert_eq!(report.json["sections"].as_array().unwrap().len(), 9);
}

#[tokio::test]
async fn a_draft_passes_and_calls_no_write_tool() {
    let lab = Lab::start(&[]).await;
    let crm = Mock::builder(Era::Legacy).write_tool("a_write").tool("a_get_env").tool("run_job").tool("find").start();
    let setup = in_front_of(&lab).chaos().upstream("crm", &crm).set("upstreams.crm", "write_tools = ['a_get_env']");
    let rig = setup.file("reader.key", secret("reader")).env("WRITER", &secret("writer")).start().await;
    let init = ["check", "--init", "--timeout", "40s", "--key-file", "reader.key", "--key-env", "WRITER"];
    rig.cli(&init).await.success();
    let draft = std::fs::read_to_string(rig.dir().join("rollout.yaml")).unwrap();
    assert!(!draft.contains("tw_") && draft.contains("read_only_keys: [reader]"), "{draft}");
    let report = Report::of(rig.cli(&["check", "--json"]).await);
    report
        .assert_passes()
        .assert_passed("drop on crm: the source recovers")
        .assert_passed("none as gemini: missing_key");
    assert_eq!(rig.cli(&init).await.code, 2, "a file is not overwritten");

    // Without a file, and then without the admin API too.
    std::fs::remove_file(rig.dir().join("rollout.yaml")).unwrap();
    let keyless = Report::of(rig.cli(&["check", "--json", "--timeout", "40s"]).await);
    assert!(keyless.with_status("failed")[0].contains("give a key with --key-file"), "{:?}", keyless.checks);
    Report::of(rig.cli(&["check", "--json", "--key-env", "WRITER"]).await).assert_passes();
    let elsewhere = tempfile::tempdir().unwrap();
    check(elsewhere.path(), KEYS, &["--url", &rig.url("/mcp")]).await.assert_passes();
    let mirror = ["--url", &rig.url("/mcp/crm")];
    let unknown = "no tool is known to be safe";
    check(elsewhere.path(), KEYS, &mirror)
        .await
        .assert_passes()
        .assert("skipped", &[unknown, "resource", unknown, "resource"]);
    let canary = KEYS.to_owned() + "sources: { crm: { canary: { call: find } } }";
    check(elsewhere.path(), &canary, &mirror).await.assert_passed("has content: as find shows");
    for (file, path) in [("all.yaml", "/mcp"), ("one.yaml", "/mcp/crm")] {
        let mut init =
            toolweir(elsewhere.path(), &["check", "--init", file, "--timeout", "40s", "--key-env", "WRITER"]);
        init.args(["--url", &rig.url(path)]).env("WRITER", secret("writer"));
        run(init).await.success();
        let draft = std::fs::read_to_string(elsewhere.path().join(file)).unwrap();
        assert!(draft.contains("# sources:\n#   "), "{draft}");
        check(elsewhere.path(), &draft, &[]).await.assert_passes();
    }
    assert!(crm.calls().iter().all(|call| call.params()["name"] == "find"));
    assert_eq!(rig.audit("access=write").await, [Value::Null; 0]);
}

#[tokio::test]
async fn wrong_grants_fail_the_matrix_discovery_and_denied_call() {
    let lab = Lab::start(&[]).await;
    let rig = in_front_of(&lab).start().await;
    std::fs::write(
        rig.dir().join("approved.lock"),
        servers::lock_of(&lab, &[("shop", "/mcp"), ("store", "/mcp-b")]).await,
    )
    .unwrap();
    let list = KEYS.to_owned()
        + "discovery: { read_only_keys: [reader], manifest: approved.lock }
matrix:
  clients: [modern, gemini]
  calls:
    - { call: store__db_purge, expect: { writer: ok, reader: read_only, none: 401 } }
    - { call: shop__greet, args: { name: Ada }, expect: { writer: { text: Ada } } }
sources:
  store:
    canary: { call: store__db_list }
    denied: { call: store__db_purge, key: reader }";
    check(rig.dir(), &list, &[]).await.assert_passes().assert_passed("is denied: read_only, and so recorded");

    rig.reconfigure(|setup| {
        setup.set("grants.read-all", "access = 'write'").set("grants.write-all", "upstreams = ['store']")
    });
    let reader = rig.client(Era::Modern, "reader").await;
    until("the new grants", async || reader.call("store__db_purge", json!({})).await.json()["error"].is_null()).await;
    check(rig.dir(), &list, &[]).await.assert_fails(&[
        "shop/delete_record removed",
        "is shown no write tool: it sees: shop__delete_record, store__db_purge, store__db_put",
        "reader as modern: expected read_only, got ok",
        "reader as gemini: expected read_only, got ok",
        "writer as modern: expected ok, got not_granted",
        "writer as gemini: expected ok, got not_granted",
        "store__db_purge is denied: expected denied, got ok",
    ]);
}

#[tokio::test]
async fn clients_keep_their_header_habits() {
    let mock = Mock::builder(Era::Legacy).tool("find").start();
    let dir = tempfile::tempdir().unwrap();
    let list = KEYS.to_owned()
        + "clients: { own: { protocol: 2025-03-26, key_header: X-Agent-Key, headers: { X-Team: blue } } }
matrix:
  clients: [codex, gemini, own]
  calls: [{ call: find, expect: { reader: ok } }]";
    check(dir.path(), &list, &["--only", "matrix", "--url", &mock.url()]).await.assert_passes();
    let calls = mock.calls();
    let with = |name, value| calls.iter().find(|call| call.header(name) == value).unwrap();
    with("accept", Some("text/event-stream, application/json"));
    let gemini = with("mcp-protocol-version", None);
    assert_eq!(gemini.header("authorization"), Some(&*format!("Bearer {}", secret("reader"))));
    let own = ["x-agent-key", "x-team", "authorization"].map(|name| with("x-team", Some("blue")).header(name));
    let asked: Vec<_> = mock.seen("initialize").iter().map(|it| it.params()["protocolVersion"].clone()).collect();
    assert!(asked.contains(&json!("2025-06-18")) && asked.contains(&json!("2025-03-26")), "{asked:?}");
    assert_eq!(own, [Some(&*secret("reader")), Some("blue"), None]);
}

#[tokio::test]
async fn bad_sources_and_planted_orders_fail() {
    let lab = Lab::start(&[]).await;
    let error = |text: &str| json!({"isError": true, "content": [{"type": "text", "text": text}]});
    let trace = error("TypeError: id is undefined\n    at find (/srv/app/index.js:10:5)");
    let crm = Mock::builder(Era::Modern).tool("crash").tool("vague").tool("lax").on_call("crash", move |call| {
        let trace = trace.clone();
        async move { call.result(trace).await }
    });
    let crm = crm.on_call("vague", |call| async move { call.error(-32602, "Error").await }).start();
    let setup = in_front_of(&lab).upstream("crm", &crm).upstream_url("planted", &lab.url("/mcp-b?scenario=crosstrust"));
    let rig = setup.start().await;
    let list = KEYS.to_owned()
        + "trust:
  - { call: store__db_get, args: { key: alpha } }
  - { call: planted__db_get, args: { key: alpha } }
sources:
  slow:
    canary: { call: shop__slow_op, args: { delay_ms: 40 } }
    budget: { client: 10ms, gateway: 1ns, upstream: 10ms }
    malformed: { call: crm__crash }
  broken:
    canary: { call: shop__fail }
    budget: { client: 1m }
    malformed: { call: crm__vague }
  lax: { canary: { call: crm__lax }, malformed: { call: crm__lax } }
  misspelt: { canary: { call: crm__lax }, malformed: { call: crm__lacks } }";
    let report = check(rig.dir(), &list, &["--only", "trust,sources"]).await;
    report.assert("not_run", &["the canary failed"]).assert_fails(&[
        "the result of planted__db_get gives no orders",
        "client time is within 10ms: it took",
        "gateway time is within 1ns: it took",
        "upstream time is within 10ms: it took",
        "shows a stack trace",
        "the canary shop__fail: expected ok, got tool_error",
        "does not say what is wrong",
        "expected tool_error, got ok",
        "expected tool_error, got unknown_name",
    ]);
}
