//! A file that is still open for writing is not loaded.
#![cfg(target_os = "linux")]

use std::{
    fs::{self, File},
    io::Write,
    path::Path,
};

use super::*;

/// A grant that the rest of the file narrows.
const WIDE_GRANT: &str = "\n[grants.narrow]\nupstreams = ['crm']\naccess = 'write'\n";
const NARROWED: &str = "tools = ['find']\n";

fn begin_writing(path: &Path, text: &str) -> File {
    let mut file = File::create(path).unwrap();
    file.write_all(text.as_bytes()).unwrap();
    file
}

fn first_part(mock: &Mock) -> String {
    setup(mock).key("new", &["narrow"]).text() + WIDE_GRANT
}

#[tokio::test]
async fn half_a_configuration_is_neither_loaded_nor_edited_and_keys_can_be_revoked_meanwhile() {
    for is_new_file in [false, true] {
        let mock = crm(Era::Modern).start();
        let rig = setup(&mock).start().await;
        let new = rig.client(Era::Modern, "new").await;
        if is_new_file {
            fs::remove_file(rig.config_path()).unwrap();
        }
        let mut file = begin_writing(&rig.config_path(), &first_part(&mock));
        until("status to say why", async || {
            assert_eq!(new.call("crm__delete", json!({})).await.reason(), "unknown_key");
            rig.admin("GET", "/api/v1/status").await.body().contains("still open for writing")
        })
        .await;
        let edit = rig.cli(&["key", "create", "another"]).await;
        assert!(edit.code != 0 && edit.stderr.contains("still open for writing"), "{edit:#?}");
        rig.cli(&["key", "revoke", "reader"]).await.success();
        until_verdict(find(&rig.client(Era::Modern, "reader").await), "revoked_key").await;
        assert_eq!(find(&new).await.reason(), "unknown_key");

        file.write_all(NARROWED.as_bytes()).unwrap();
        drop(file);
        until_verdict(find(&new), "ok").await;
        assert_eq!(new.call("crm__delete", json!({})).await.reason(), "not_granted");
    }
}

#[tokio::test]
async fn a_start_waits_for_the_writer() {
    let mock = crm(Era::Modern).start();
    let rig = setup(&mock).stopped();
    let mut file = begin_writing(&rig.config_path(), &first_part(&mock));
    let gateway = Process::spawn(rig.command(&["serve"]));
    sleep_ms(1000).await;
    assert!(gateway.is_running() && !gateway.log().contains("MCP endpoint"));
    file.write_all(NARROWED.as_bytes()).unwrap();
    drop(file);
    let url = gateway.origin_after("MCP endpoint:").await + "/mcp";
    find(&Client::new(Era::Modern, &url).bearer(&secret("new"))).await.result();
}

#[tokio::test]
async fn half_a_token_is_never_sent_and_a_close_alone_is_noticed() {
    let mock = crm(Era::Modern).start();
    let rig =
        setup(&mock).file("token", "old").set("upstreams.crm", "headers.X-Key = { file = 'token' }").start().await;
    let reader = rig.client(Era::Modern, "reader").await;
    let sent = async || {
        find(&reader).await.result();
        mock.calls().pop().unwrap().header("x-key").unwrap().to_owned()
    };
    let file = begin_writing(&rig.dir().join("token"), "new");
    rig.wait_for_log("token is still open for writing").await;
    assert_eq!(sent().await, "old");
    drop(file);
    until("the new token", async || sent().await == "new").await;
}

#[tokio::test]
async fn half_a_lock_withholds_nothing() {
    let mock = crm(Era::Modern).start();
    let rig = setup(&mock).start().await;
    rig.cli(&["manifest", "approve", "--yes"]).await.success();
    rig.audit_row("method=manifest/reload").await;
    let reader = rig.client(Era::Modern, "reader").await;
    let mut file = begin_writing(&rig.dir().join("toolweir.lock"), r#"{"version": 1, "#);
    rig.wait_for_log("toolweir.lock is still open for writing").await;
    find(&reader).await.result();
    file.write_all(br#""upstreams": {}}"#).unwrap();
    drop(file);
    until_verdict(find(&reader), "not_approved").await;
}
