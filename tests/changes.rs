//! A change's row has each setting before and after, and no secret.

use std::fs;

use crate::{admin_api::VIEWER_TOKEN, console::Browser, people::assert_nowhere, rig::*};

fn crm() -> Mock {
    Mock::builder(Era::Modern).tool("find").write_tool("delete").start()
}

/// A row's changes, as `setting: [before, after]`.
fn changes(row: &Value) -> Value {
    let arguments: Value = serde_json::from_str(row["arguments"].as_str().unwrap()).unwrap();
    let changes = arguments["changes"].as_array().unwrap().iter();
    changes.map(|it| (it["setting"].as_str().unwrap(), json!([it["before"], it["after"]]))).collect()
}

async fn stop(rig: &Rig) {
    rig.signal(Signal::TERM);
    assert!(rig.exited().await.success());
}

async fn set_secret(rig: &Rig, name: &str, value: &str) {
    let path = rig.dir().join("value");
    fs::write(&path, value).unwrap();
    let mut command = rig.command(&["secret", "set", name]);
    command.stdin(fs::File::open(path).unwrap());
    assert!(command.output().unwrap().status.success());
}

#[tokio::test]
async fn a_change_through_the_api_and_one_in_the_file_have_their_values() {
    let crm = crm();
    let rig = Rig::builder().upstream("crm", &crm).grant("sales", "upstreams = ['crm']\naccess = 'read'").start().await;
    let patch = json!({"access": "write", "when": "args.id < 5"});
    rig.admin("PATCH", "/api/v1/grants/sales").json(&patch).await.expect_status(200);
    let row = rig.audit_row("method=grants/update").await;
    assert_eq!(row["detail"], "changed grant sales: access, when");
    let expected = json!({"grants.sales.access": ["read", "write"], "grants.sales.when": [null, "args.id < 5"]});
    assert_eq!(changes(&row), expected);
    let id = row["id"].as_str().unwrap();
    let shown = rig.cli(&["audit", "show", id]).await.success().to_owned();
    assert!(shown.contains(r#"grants.sales.access: "read" → "write""#), "{shown}");

    rig.write_config(&(rig.config_text() + "\n[limits]\ncalls = 77\n"));
    let row = rig.audit_row("method=config/reload").await;
    assert_eq!((&row["detail"], changes(&row)), (&json!("added [limits]"), json!({"limits.calls": [null, 77]})));
    assert_eq!(rig.audit("kind=admin").await.len(), 2);
}

#[tokio::test]
async fn secrets_are_hidden_wherever_they_stand_and_their_changes_are_still_told() {
    let crm = crm();
    let rig = Rig::builder().upstream("crm", &crm).file("token", "file-one-hush").start().await;
    let settings = |setup: Setup, word: &str| {
        let web = format!(
            "enabled = false\nurl = 'https://web.test/mcp?token={word}-hush'\nheaders.X-Team = 'sales'\n\
             headers.Authorization = 'Bearer {word}-hush'\nheaders.X-File = {{ file = 'token' }}\n\
             headers.X-Else = {{ env = 'UNSET_HERE', default = '{word}-hush' }}"
        );
        let child = format!(
            "enabled = false\ncommand = 'server'\nargs = ['--port', '80', '--api-key', '{word}-hush', \
             'postgres://me:{word}-hush@db/x']\nenv = {{ LEVEL = 'debug', PASSWORD = '{word}-hush' }}"
        );
        let setup = setup.set("upstreams.web", &web).set("upstreams.child", &child);
        let store = format!("key = '{word}-hush-and-long-enough'\nprevious_keys = ['{word}-hush-and-even-longer']");
        setup.set("admin", &format!("viewer_token = '{word}-hush-and-long-enough'")).set("store", &store)
    };
    rig.reconfigure(|setup| settings(setup, "one"));
    let added = changes(&rig.audit_row("method=config/reload").await);
    for (setting, after) in [
        ("upstreams.web.url", json!("https://web.test[redacted]")),
        ("upstreams.web.headers.X-Team", json!("sales")),
        ("upstreams.web.headers.Authorization", json!("Bearer [redacted]")),
        ("upstreams.web.headers.X-File.file", json!("token")),
        ("upstreams.child.args", json!(["--port", "80", "--api-key", "[redacted]", "[redacted]"])),
        ("upstreams.child.env.LEVEL", json!("debug")),
        ("store.key", json!("[redacted]")),
    ] {
        assert_eq!(added[setting], json!([null, after]), "{setting} in {added}");
    }

    rig.reconfigure(|setup| settings(setup, "two"));
    let row = rig.audit_rows("method=config/reload", 2).await.remove(0);
    assert_eq!(row["arguments"].as_str().unwrap().matches(r#""secret_changed":true"#).count(), 8, "{row}");
    fs::write(rig.dir().join("token"), "file-two-hush").unwrap();
    let row = rig.audit_rows("method=config/reload", 3).await.remove(0);
    assert_eq!(changes(&row), json!({"upstreams.web.headers.X-File.file": ["token", "token"]}));
    assert_nowhere(&rig, &["hush"]).await;

    // No setting names this one.
    for (count, value, detail) in [(4, "one-hush", "added secret spare"), (5, "two-hush", "changed secret spare")] {
        set_secret(&rig, "spare", value).await;
        assert_eq!(rig.audit_rows("method=config/reload", count).await[0]["detail"], detail);
    }
    assert!(!json!(rig.audit("").await).to_string().contains("hush"));
}

#[tokio::test]
async fn what_was_edited_while_the_gateway_was_stopped_is_recorded_once() {
    let crm = crm();
    let mut rig = Rig::builder().upstream("crm", &crm).standard_keys().start().await;
    rig.upstream_becomes("ready").await;
    stop(&rig).await;
    rig.cli(&["grant", "update", "read-all", "--set", "access=write"]).await.success();
    rig.cli(&["key", "revoke", "writer"]).await.success();
    rig.cli(&["manifest", "approve", "--yes"]).await.success();
    set_secret(&rig, "spare", "hush").await;
    rig.restart().await;

    let row = rig.audit_row("method=config/reload").await;
    let summary = "revoked key writer, added secret spare, changed grant read-all, changed key writer";
    assert_eq!(row["detail"], format!("while the gateway was stopped: {summary}"));
    assert_eq!(changes(&row)["grants.read-all.access"][1], "write");
    let lock = changes(&rig.audit_row("method=manifest/reload").await);
    assert!(lock["lock.crm.find"][0].is_null() && lock["lock.crm.find"][1].is_string(), "{lock}");

    rig.restart().await;
    stop(&rig).await;
    fs::remove_file(rig.dir().join("toolweir.lock")).unwrap();
    fs::remove_file(rig.dir().join(".toolweir/recorded-settings.json")).unwrap();
    rig.restart().await;
    let rows = rig.audit_rows("kind=admin", 4).await;
    assert_eq!(changes(&rows[0])["lock.crm.find"], json!([lock["lock.crm.find"][1], null]));
    assert!(rows[1]["detail"].as_str().unwrap().starts_with("no earlier settings are on record"), "{}", rows[1]);
    assert_eq!((&changes(&rows[1])["grants.read-all.access"], rows.len()), (&json!([null, "write"]), 4));
}

#[tokio::test]
async fn a_change_too_large_for_one_row_loses_no_setting() {
    let rig = Rig::builder().upstream("crm", &crm()).standard_keys().start().await;
    let key = |n: usize| format!("[keys.k{n}]\nhash = 'sha256:{n:064x}'\ngrants = ['read-all']\n");
    rig.write_config(&(rig.config_text() + &(0..2000).map(key).collect::<String>()));
    let rows = rig.audit_rows("method=config/reload", 2).await;
    assert!(rows[0]["detail"].as_str().unwrap().starts_with("part 2 of 2: added key k0"), "{}", rows[0]["detail"]);
    assert_eq!(rows.iter().map(|row| changes(row).as_object().unwrap().len()).sum::<usize>(), 4000);
}

#[tokio::test]
async fn a_viewer_finds_no_upstream_setting_and_no_key_hash_in_a_change() {
    let crm = crm();
    let setup = Rig::builder().upstream("crm", &crm).standard_keys();
    let rig = setup.set("admin", &format!("viewer_token = '{VIEWER_TOKEN}'")).start().await;
    let as_viewer = async |path: &str| {
        let request = rig.admin("GET", &format!("/api/v1/audit{path}"));
        request.header("authorization", &format!("Bearer {VIEWER_TOKEN}")).await.expect_status(200).json()
    };
    let cursor = as_viewer("/tail").await["next"].as_str().unwrap().to_owned();
    let web = "enabled = false\nurl = 'https://inner.test/mcp'";
    rig.reconfigure(|setup| setup.set("upstreams.web", web).key("bot", &["read-all"]));
    let row = rig.audit_row("arguments=*inner.test*").await;
    assert!(changes(&row)["keys.bot.hash"][1].as_str().unwrap().starts_with("sha256:"));
    let id = row["id"].as_str().unwrap();

    let shown = changes(&as_viewer(&format!("/{id}")).await);
    assert_eq!(shown["upstreams.web.url"], json!([null, "[hidden from viewers]"]));
    assert_eq!(shown["keys.bot.grants"], json!([null, ["read-all"]]));
    let browser = Browser::sign_in(&rig, VIEWER_TOKEN).await;
    for answer in [
        as_viewer("").await.to_string(),
        as_viewer(&format!("/tail?cursor={cursor}")).await.to_string(),
        as_viewer(&format!("/export?id={id}")).await.to_string(),
        browser.page(&format!("/logs/{id}")).await,
        browser.page("/logs/export?format=csv").await,
    ] {
        assert!(answer.contains("upstreams.web.url"), "{answer}");
        assert!(!answer.contains("inner.test") && !answer.contains("sha256:"), "{answer}");
    }
    for guess in ["arguments=*inner*", "arguments=*inner*&kind=admin", "arguments=*inner*&kind=*"] {
        assert_eq!(as_viewer(&format!("?{guess}")).await["items"], json!([]), "{guess}");
        assert_eq!(as_viewer(&format!("/stats?{guess}")).await["total"]["count"], 0, "{guess}");
        assert!(!browser.page(&format!("/logs?{guess}")).await.contains(id), "{guess}");
    }
}
