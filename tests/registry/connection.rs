//! The connection test.

use super::*;

async fn test(rig: &Rig, name: &str, unsaved: Value) -> Value {
    api(rig, &format!("POST upstreams/{name}/test"), unsaved).await.expect_status(200).json()
}

#[tokio::test]
async fn a_saved_or_unsaved_entry_is_tested_with_its_own_settings() {
    for (era, name) in [(Era::Modern, "modern"), (Era::Legacy, "legacy")] {
        let web = Mock::builder(era).tool("find").start();
        let child = Mock::builder(era).transport(Transport::Stdio).write_tool("delete").start();
        let setup = Rig::builder().upstream("child", &child).set("upstreams.child", "enabled = false\nenv.A.env = 'B'");
        let rig = setup.env("B", "given").start().await;
        let before = rig.config_text();

        let unsaved = test(&rig, "web", json!({"url": web.url(), "headers": bearer("web", "token")})).await;
        assert_eq!(json!([unsaved["ok"], unsaved["stage"], unsaved["era"]]), json!([true, "tools", name]), "{unsaved}");
        assert_eq!((&unsaved["tools"][0]["name"], &unsaved["protocol"]), (&json!("find"), &json!(era.revision())));
        assert!(unsaved["timings"].as_object().unwrap().values().all(Value::is_number), "{unsaved}");
        assert_eq!(web.seen("tools/list")[0].header("authorization"), Some("Bearer token"));
        assert!(rig.config_text() == before && !rig.dir().join(".toolweir/secrets.json").exists());
        let row = rig.audit_row("method=upstreams/test").await;
        assert_eq!(json!([row["kind"], row["actor"], row["upstream"]]), json!(["admin", "admin", "web"]));
        assert!(row["detail"].as_str().unwrap().contains("headers") && !row.to_string().contains("token"), "{row}");

        assert_eq!(test(&rig, "child", Value::Null).await["tools"][0]["read_only"], false);
        assert!(rig.cli(&["upstream", "test", "child"]).await.success().contains("delete"));
        let children = child.children();
        assert!(children.len() >= 2 && children.iter().all(|child| child.env["A"] == "given" && !child.exists()));
    }
}

#[tokio::test]
async fn a_failure_names_its_stage_and_cause() {
    let down = crm();
    let rig = Rig::builder().set("upstreams.gone", "command = './gone'\nenabled = false").start().await;
    down.stop().await;
    let locked = Mock::builder(Era::Modern).on("*", |call| async move { call.head(401, &[]).await }).start();
    let listless = Mock::builder(Era::Legacy).tool("find");
    let listless = listless.on("tools/list", |call| async move { call.error(-32603, "no database").await }).start();
    let token = json!({"TOKEN": {"secret": "t", "value": "hunter2-token"}});
    let shell = |script| json!({"command": "sh", "args": ["-c", script], "env": token, "start_timeout": "1s"});
    let cases = [
        (json!({"url": down.url()}), "connect", "could not be reached", json!([])),
        (Value::Null, "connect", "cannot start", json!([])),
        (json!({"url": locked.url()}), "initialize", "401", json!([])),
        (json!({"url": listless.url()}), "tools", "no database", json!([])),
        (shell("echo bad $TOKEN >&2; exit 3"), "initialize", "bad [hidden]", json!(["bad [hidden]"])),
        (shell("echo $$ >> pids; echo stuck >&2; exec sleep 600"), "initialize", "within 1s", json!(["stuck"])),
    ];
    for (entry, stage, cause, stderr) in cases {
        let report = test(&rig, "gone", entry).await;
        assert_eq!(json!([report["ok"], report["stage"], report["stderr"]]), json!([false, stage, stderr]), "{report}");
        assert!(report["cause"].as_str().unwrap().contains(cause), "{report}");
    }
    for pid in std::fs::read_to_string(rig.dir().join("pids")).unwrap().lines() {
        let pid = rustix::process::Pid::from_raw(pid.parse().unwrap()).unwrap();
        assert!(rustix::process::test_kill_process(pid).is_err(), "{pid:?} was left behind");
    }
    let output = rig.cli(&["upstream", "test", "gone"]).await;
    assert!(
        output.code == 1 && output.stdout.contains("FAILED") && output.stdout.contains("cannot start"),
        "{output:?}"
    );
    refuses(&rig, "POST upstreams/nothing/test", Value::Null, 404, "nothing").await;
}
