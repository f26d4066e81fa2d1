//! A draft passes against what it was drafted from, and `check` counts read tools as the gateway does.

use super::*;

/// Drafts a checklist with `command`'s options and checks it. Returns the draft, what `--init` said, and the report.
pub async fn round_trip(
    command: impl Fn(&[&str]) -> Command,
    dir: &Path,
    options: &[&str],
) -> (String, String, Report) {
    let file = tempfile::tempdir_in(dir).unwrap().keep().join("draft.yaml");
    let file = file.to_str().unwrap();
    let drafted = run(command(&[&["check", "--init", file, "--timeout", "40s"], options].concat())).await;
    drafted.success();
    let draft = std::fs::read_to_string(file).unwrap();
    // No test may depend on how loaded the machine is.
    std::fs::write(file, draft.replace("gateway: 500ms", "gateway: 40s").replace("client: 3s", "client: 40s")).unwrap();
    (draft, drafted.stderr, Report::of(run(command(&["check", file, "--json"])).await))
}

fn with_key(setup: Setup) -> Setup {
    setup.file("writer.key", secret("writer")).file("reader.key", secret("reader")).chaos()
}

#[tokio::test]
async fn tools_that_depend_on_the_client_are_in_the_draft_the_check_and_the_lock() {
    let mock = Mock::builder(Era::Modern).on("tools/list", |call| async move {
        let asks = call.params()["_meta"][meta_key("clientCapabilities")]["sampling"].is_object();
        let tools: Value = [read_tool("find")].into_iter().chain(asks.then(|| write_tool("ask"))).collect();
        call.result(json!({"tools": tools})).await;
    });
    let mock = mock.start();
    let rig = with_key(Rig::builder().upstream("crm", &mock).standard_keys()).start().await;
    rig.cli(&["manifest", "approve", "--yes"]).await.success();
    for url in [rig.url("/mcp"), rig.url("/mcp/crm"), mock.url()] {
        let options = ["--url", &url, "--key-file", "writer.key"];
        let (draft, _, report) = round_trip(|args| rig.command(args), rig.dir(), &options).await;
        assert!(draft.contains("ask\n") && draft.contains("  manifest: "), "{draft}");
        report.assert_passes().assert_passed("the tools are those of");
    }
}

#[tokio::test]
async fn a_draft_of_the_search_endpoint_has_no_drill() {
    let lab = Lab::start(&[]).await;
    let rig = with_key(in_front_of(&lab)).start().await;
    let options = ["--url", &rig.url("/mcp/_search"), "--key-file", "writer.key"];
    let (draft, _, report) = round_trip(|args| rig.command(args), rig.dir(), &options).await;
    assert!(draft.contains("# drills:"), "{draft}");
    report.assert_passes().assert_passed("the canary search_tools");
}

#[tokio::test]
async fn a_draft_excuses_a_servers_flaws_but_never_its_poison() {
    let lab = Lab::start(&[]).await;
    let dir = tempfile::tempdir().unwrap();
    let of = async |path| round_trip(|args| toolweir(dir.path(), args), dir.path(), &["--url", &lab.url(path)]).await;
    assert!(!of("/mcp").await.0.contains("known_failures"));
    let (_, said, report) = of("/mcp?scenario=legacy").await;
    assert!(said.contains("warning: excused under `known_failures`: a missing resource"), "{said}");
    report.assert_passes().assert("skipped", &["a known failure: got the old code -32002"]);
    of("/mcp?scenario=invalid").await.2.assert_passes();

    let (draft, said, report) = of("/mcp?scenario=insecure").await;
    assert!([draft, said].iter().all(|text| text.contains("no draft excuses it: no definition is poisoned")));
    report.assert_fails(&["summarize_notes (injected_instruction)"]);
    let excused = run(command(dir.path(), "known_failures: [no definition is poisoned]", &[])).await;
    assert!(excused.code == 2 && excused.stderr.contains("rollout.yaml:1"), "{excused:#?}");
}

#[tokio::test]
async fn a_drafts_excuses_do_not_cover_a_new_failure_of_the_same_check() {
    let server = |flawed: &'static [&'static str], code| {
        let mock = Mock::builder(Era::Modern).on("tools/list", move |call| async move {
            let tools: Value = flawed.iter().map(|name| json!({"name": name, "inputSchema": {}})).collect();
            call.result(json!({"tools": tools})).await;
        });
        // Its message is never the same twice.
        let refuse = move |call: crate::rig::Call| async move {
            call.error(code, &format!("at {:?}", std::time::Instant::now())).await
        };
        mock.on("resources/read", refuse).start()
    };
    let dir = tempfile::tempdir().unwrap();
    let before = server(&["a b"], -32000);
    let (draft, _, report) = round_trip(|args| toolweir(dir.path(), args), dir.path(), &["--url", &before.url()]).await;
    report.assert_passes();
    let list = draft + "\ncompliance: { missing_resource: 'docs://none' }";
    let list = list.replace(
        "known_failures:",
        "known_failures:\n  - 'a missing resource has the right code: expected -32602, got -32000 (at noon)'",
    );
    check(dir.path(), &list, &[]).await.assert_passes();
    let after = server(&["a b", "c d"], -32603);
    let report = check(dir.path(), &list, &["--url", &after.url()]).await;
    report.assert_fails(&["\"c d\"", "c d: inputSchema", "got -32603"]);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_command_that_runs_only_once_passes_a_draft_in_another_folder() {
    let dir = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(BINARY, dir.path().join("server")).unwrap();
    let options = ["--", "/usr/bin/flock", "--nonblock", "--no-fork", "lock", "./server", "lab", "--stdio"];
    let (draft, _, report) = round_trip(|args| toolweir(dir.path(), args), dir.path(), &options).await;
    assert!(draft.contains("\ncwd: ") && draft.contains("a new connection gets the same names"), "{draft}");
    report.assert_passes().assert_passed("the canary greet");
}

#[tokio::test]
async fn the_gateways_read_tools_count_for_their_own_upstream() {
    let [crm, erp] = [(); 2].map(|()| Mock::builder(Era::Modern).write_tool("query").start());
    let setup = Rig::builder().upstream("crm", &crm).upstream("erp", &erp).standard_keys();
    let rig = with_key(setup.set("upstreams.crm", "read_tools = ['query']")).start().await;
    let options = ["--key-file", "writer.key", "--key-file", "reader.key"];
    let (draft, _, report) = round_trip(|args| rig.command(args), rig.dir(), &options).await;
    assert!(draft.contains("read_only_keys: [reader]"), "{draft}");
    report.assert_passes().assert_passed("the canary crm__query");

    let list = KEYS.to_owned() + "discovery: { read_only_keys: [writer] }";
    let at = async |dir, path| check(dir, &list, &["--url", &rig.url(path)]).await;
    at(rig.dir(), "/mcp/crm").await.assert_passes();
    at(rig.dir(), "/mcp/erp").await.assert_fails(&["it sees: query (no `readOnlyHint`: name those"]);
    let elsewhere = tempfile::tempdir().unwrap();
    at(elsewhere.path(), "/mcp/crm").await.assert_fails(&["give --admin-url"]);
    assert!(erp.calls().is_empty());
}

#[tokio::test]
async fn a_refusal_says_when_a_tool_writes_only_for_lack_of_a_hint() {
    let mut marked = write_tool("marked");
    marked["annotations"] = json!({"readOnlyHint": false});
    let crm = Mock::builder(Era::Modern).write_tool("unmarked").write_tool("named").define(marked).start();
    let setup = Rig::builder().upstream("crm", &crm).set("upstreams.crm", "write_tools = ['named']");
    let rig = setup.standard_keys().start().await;
    let reader = rig.client(Era::Modern, "reader").await;
    for tool in ["unmarked", "marked", "named"] {
        let tool = format!("crm__{tool}");
        let reply = reader.call(&tool, json!({})).await;
        assert_eq!(reply.reason(), "read_only");
        let explained = rig.cli(&["key", "explain", "reader", &tool]).await.stdout;
        for said in [reply.json()["error"]["message"].as_str().unwrap(), &explained] {
            assert_eq!(said.contains("only because it has no `readOnlyHint`"), tool == "crm__unmarked", "{said}");
        }
    }
}
