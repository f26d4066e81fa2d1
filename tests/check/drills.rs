//! Drills, and that their faults never outlive them.

use super::*;

const SOURCES: &str = "sources:
  shop: { canary: { call: shop__greet, args: { name: Ada } } }
  store: { canary: { call: store__db_list } }
";

#[tokio::test]
async fn every_kind_of_fault_has_its_usual_outcome() {
    let lab = Lab::start(&[]).await;
    let rig = in_front_of(&lab).chaos().start().await;
    let kinds =
        "rate_limit drop status revoke tool_error lose_reply cut_stream corrupt forget_session hide_tool".split(' ');
    let kinds = kinds.chain([
        "{ kind: latency, delay: 20ms }",
        "{ kind: slow_stream, delay: 1ms }",
        "{ kind: status, status: 429 }",
    ]);
    let drills: String = kinds.map(|fault| format!("\n  - {{ source: shop, fault: {fault} }}")).collect();
    let report = check(rig.dir(), &format!("{KEYS}{SOURCES}drills:{drills}"), &["--only", "drills"]).await;
    assert_eq!(report.assert_passes().with_status("passed").len(), 1 + 13 * 5);
    assert_eq!(rig.faults().await.len(), 0);
}

#[tokio::test]
async fn each_part_of_a_drill_can_fail() {
    let lab = Lab::start(&[]).await;
    // It answers the baseline, and never recovers.
    let frail = Mock::builder(Era::Modern).tool("find").start();
    let calls = std::sync::atomic::AtomicUsize::new(0);
    frail.on("tools/call", move |call| {
        let is_first = calls.fetch_add(1, std::sync::atomic::Ordering::Relaxed) == 0;
        async move { if is_first { call.text("found").await } else { call.error(-32603, "out of order").await } }
    });
    let rig = in_front_of(&lab).chaos().upstream("frail", &frail).start().await;
    let drills = "drills:
  - { source: shop, fault: drop, expect: upstream_timeout }
  - { source: shop, fault: timeout, within: 200ms }";
    check(rig.dir(), &format!("{KEYS}{SOURCES}{drills}"), &["--only", "drills"])
        .await
        .assert_fails(&["expected upstream_timeout, got upstream_unreachable", "no answer within 200ms"])
        .assert("not_run", &["the caller sees what it should", "the audit row"]);

    let drills = "  frail: { canary: { call: frail__find } }\ndrills: [{ source: frail, fault: drop }, { source: shop, fault: drop }]";
    let report = check(rig.dir(), &format!("{KEYS}{SOURCES}{drills}"), &["--only", "drills"]).await;
    report.assert_fails(&["drop on frail: the source recovers", "drop on shop: other sources keep working: frail"]);

    // Someone else's `hide_tool` has the first chance, so the row names that fault and not the drill's.
    let list = "sources: { shop: { canary: { call: shop__greet, expect: unknown_name } } }
drills: [{ source: shop, fault: drop, expect: unknown_name }]";
    rig.add_fault(json!({"kind": "hide_tool", "tool": "greet"})).await;
    let report = check(rig.dir(), &format!("{KEYS}{list}"), &["--only", "drills"]).await;
    report.assert_fails(&["the audit row names the fault: the row's fault is hide_tool"]);
    assert_eq!(rig.faults().await.len(), 1, "only the drills' own faults are removed");
}

#[tokio::test]
async fn a_drill_that_cannot_run_does_not_pass() {
    let lab = Lab::start(&[]).await;
    let calm = in_front_of(&lab).start().await;
    let elsewhere = tempfile::tempdir().unwrap();
    let open = in_front_of(&lab).chaos().set("anonymous", "grants = ['read-all']").start().await;
    let drill = format!("{SOURCES}drills: [{{ source: shop, fault: drop }}]");
    for (dir, rig, keys, why) in [
        (calm.dir(), &calm, KEYS, "chaos mode is off"),
        (elsewhere.path(), &open, KEYS, "needs the gateway's admin API"),
        (open.dir(), &open, "", "would strike every caller"),
    ] {
        let list = format!("{keys}{drill}");
        let url = rig.url("/mcp");
        let report = check(dir, &list, &["--only", "drills", "--url", &url]).await;
        assert_eq!(report.assert("not_run", &[why; 5]).assert("failed", &[]).code, 1);
        let allowed = check(dir, &list, &["--only", "drills", "--url", &url, "--allow-not-run"]).await;
        assert_eq!(allowed.assert("not_run", &[why; 5]).code, 0);
    }
    let args = ["--json", "--only", "drills", "--url", &open.url("/mcp"), "--admin-url", &open.admin_url("")];
    let mut remote = command(elsewhere.path(), &format!("{KEYS}{drill}"), &args);
    remote.env("TOOLWEIR_ADMIN_TOKEN", ADMIN_TOKEN);
    Report::of(run(remote).await).assert_passes();
}

#[tokio::test]
async fn a_fault_strikes_one_key_and_a_signal_removes_it() {
    let lab = Lab::start(&[]).await;
    let rig = in_front_of(&lab).chaos().start().await;
    let list = format!(
        "{KEYS}{SOURCES}drills: [{{ source: shop, fault: timeout, within: 55s }}, {{ source: store, fault: drop }}]"
    );
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let checking = Process::spawn(command(rig.dir(), &list, &["--only", "drills", "--junit", "report.xml"]));
        let fault = eventually("the fault", async || rig.faults().await.pop()).await;
        assert_eq!([&fault["key"], &fault["upstream"], &fault["ttl"]], ["writer", "shop", "1m"]);
        let bystander = rig.client(Era::Modern, "reader").await;
        assert_eq!(bystander.call("shop__greet", json!({"name": "Bo"})).await.text(), "Hello, Bo!");
        checking.signal(signal);
        assert_eq!(checking.exited().await.code(), Some(130));
        assert_eq!(rig.faults().await.len(), 0);
        checking.wait_for_log("not run  drop on store: the run was interrupted").await;
        assert!(std::fs::read_to_string(rig.dir().join("report.xml")).unwrap().contains("<error type=\"not_run\""));
    }
}
