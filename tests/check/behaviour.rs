//! Scripted conversations.

use super::*;

#[tokio::test]
async fn the_example_passes_in_both_eras_directly_and_through_a_gateway() {
    let lab = Lab::start(&[]).await;
    let setup =
        Rig::builder().upstream_url("live", &lab.url("/mcp-live")).set("upstreams.live", "forward_roots = true");
    let rig = setup.standard_keys().start().await;
    let example = include_str!("../../examples/rollout-behaviour.yaml").replace("[toolweir,", &format!("[{BINARY:?},"));
    for client in ["modern", "legacy"] {
        let list = example.replace("    steps:", &format!("    client: {client}\n    steps:"));
        check(rig.dir(), &list, &["--only", "behaviour"]).await.assert_passes().assert_passed("call ask_user");
        check(rig.dir(), &list, &["--only", "behaviour", "--url", &lab.url("/mcp-live")]).await.assert_passes();
    }
    // A gateway's list fits one page.
    let through = ["--only", "behaviour", "--url", &rig.url("/mcp/live"), "--key-env", "WRITER"];
    check(rig.dir(), &example, &through).await.assert_fails(&["expected $.pages to be at least 2, got 1"]);
}

#[tokio::test]
async fn each_kind_of_step_can_fail() {
    let lab = Lab::start(&[]).await;
    let dir = tempfile::tempdir().unwrap();
    let cases = [
        (
            "{ call: run_task, args: { delay_ms: 1 }, expect: { progress: 1 } }",
            "at least 1 progress notifications, got 0",
        ),
        ("{ call: emit_logs, cancel_after: 30s }", "expected cancelled, got ok"),
        ("{ call: emit_logs, expect: { text: Silence } }", "expected the text \"Silence\""),
        ("{ call: emit_logs, as_task: true }", "without making a task"),
        ("{ call: run_task, args: { delay_ms: 9000 }, within: 100ms }", "no answer within 100ms"),
        ("{ call: ask_model }", "expected ok"),
        ("{ read: 'live://nothing' }", "expected ok"),
        ("{ list: tools, expect: { json: { $.tools: { count: 2 } } } }", "to count 2, not 6"),
        ("{ subscribe: 'live://nothing' }", "subscribe to live://nothing"),
        (
            "{ log_level: error }, { call: emit_logs }, { wait: message, within: 100ms, expect: { json: { $.level: info } } }",
            "wait for",
        ),
        ("{ subscribe: 'live://counter' }, { call: increment }, { quiet: resources/updated, within: 30s }", "one came"),
        (
            "{ call: run_task, args: { delay_ms: 9000 }, as_task: true }, { task: cancel }, { task: wait, expect: { json: { $.status: completed } } }",
            "got \"cancelled\"",
        ),
    ];
    for client in ["modern", "legacy"] {
        let tests = cases.map(|(steps, _)| format!("\n  - {{ name: t, client: {client}, steps: [{steps}] }}")).concat();
        let report =
            check(dir.path(), &format!("behaviour:{tests}"), &["--only", "behaviour", "--url", &lab.url("/mcp-live")])
                .await;
        report.assert_fails(&cases.map(|(_, failure)| failure));
    }
}

#[tokio::test]
async fn cancellations_and_list_changes_cross_the_wire() {
    let dir = tempfile::tempdir().unwrap();
    let mock = Mock::builder(Era::Legacy).tool("hang").on_call("hang", |call| async move { call.closed().await });
    let mock = mock.on_call("grow", |call| async move {
        call.notify("notifications/tools/list_changed", json!({})).await;
        call.text("grown").await;
    });
    let mock = mock.start();
    let list = "behaviour: [{ name: t, steps: [{ call: hang, cancel_after: 500ms }, { call: grow }, { wait: tools/list_changed }] }]";
    check(dir.path(), list, &["--only", "behaviour", "--url", &mock.url()]).await.assert_passes();
    assert_eq!(mock.seen("notifications/cancelled").len(), 1);
}

#[tokio::test]
async fn clean_up_runs_after_a_failure_and_after_a_signal() {
    let dir = tempfile::tempdir().unwrap();
    let mock = Mock::builder(Era::Modern).on_call("hang", |call| async move { call.closed().await });
    let mock = mock.on_call("make", |call| async move { call.result(json!({"content": [], "id": 7})).await });
    let mock = mock.write_tool("remove").write_tool("never").start();
    let list = |within| {
        format!(
            "url: {}\nbehaviour:
  - name: t
    steps: [{{ call: make, save: {{ id: $.id }} }}, {{ call: hang, within: {within} }}, {{ call: never }}]
    cleanup: [{{ call: remove, args: {{ id: '${{id}}', path: 'items/${{id}}' }} }}]",
            mock.url()
        )
    };
    let calls = |name| mock.calls().into_iter().filter(|call| call.params()["name"] == name).collect::<Vec<_>>();
    let report = check(dir.path(), &list("500ms"), &["--only", "behaviour"]).await;
    report
        .assert_fails(&["2. call hang"])
        .assert("not_run", &["3. call never: step 2 failed"])
        .assert_passed("4. clean-up");
    assert_eq!(*calls("remove")[0].arguments(), json!({"id": 7, "path": "items/7"}));

    let hung = calls("hang").len();
    let checking = Process::spawn(command(dir.path(), &list("10m"), &["--only", "behaviour"]));
    until("the call", async || calls("hang").len() > hung).await;
    checking.signal(Signal::TERM);
    assert_eq!(checking.exited().await.code(), Some(130));
    assert_eq!((calls("remove").len(), calls("never").len()), (2, 0));
}
