//! What an earlier release has stored still opens.
//!
//! `0.1.0/` was written by that release, and must never be edited or written again. Its secrets are made up. The release
//! stored a secret, signed in to `crm`, approved `find` and `save` of both upstreams, and revoked the key `leaked`. Then
//! `wiki` gained the tool `purge`. One run opened the session in `session-id` and stored calls 1 to 3 in `audit.db`. A
//! second was killed with call 4 only in its journal, and call 5 still running.

use std::{fs, path::Path};

use crate::{evidence::assert_intact, rig::*};

/// Where the upstreams were when the folder was written.
const OLD_ORIGIN: &str = "http://127.0.0.1:42759";

/// A copy of the folder, with the upstreams' URLs changed to the test's own.
fn copy_of_release(crm: &str, wiki: &str) -> Rig {
    let rig = Rig::builder().stopped();
    copy_files(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/upgrade/0.1.0"), rig.dir());
    for name in ["toolweir.toml", "data/login-crm.json"] {
        let text = read(&rig, name).replace(&format!("{OLD_ORIGIN}/wiki"), wiki);
        let text = text.replace(&format!("{OLD_ORIGIN}/crm"), crm).replace(OLD_ORIGIN, crm);
        fs::write(rig.dir().join(name), text).unwrap();
    }
    rig
}

/// An upstream with the very definitions that the lock has.
fn approved_tools() -> MockBuilder {
    let find = json!({"name": "find", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": true}});
    Mock::builder(Era::Legacy).define(find).define(json!({"name": "save", "inputSchema": {"type": "object"}}))
}

fn read(rig: &Rig, name: &str) -> String {
    fs::read_to_string(rig.dir().join(name)).unwrap()
}

/// Asks the admin API with the token that the release generated.
async fn admin(rig: &Rig, token: &str, path: &str) -> Value {
    let request = Request::get(&rig.admin_url(path)).header("authorization", &format!("Bearer {}", token.trim()));
    request.await.expect_status(200).json()
}

#[tokio::test]
async fn the_folder_of_0_1_0_opens_whole() {
    let crm = approved_tools().start();
    let wiki = approved_tools().write_tool("purge").start();
    let mut rig = copy_of_release(&crm.url(), &wiki.url());
    let token = read(&rig, "data/admin-token");
    let stored_before = crate::evidence::rows_without_checkpoints(&rig, &[]).await;
    assert!(stored_before.as_u64() >= Some(3));
    rig.restart().await;

    let mut client = Client::new(Era::Legacy, &rig.url("/mcp")).bearer(&secret("writer"));
    client.session = Some(read(&rig, "session-id").trim().into());
    // With the arguments of call 1, byte for byte.
    client.call("crm__find", json!({"n": 1})).id(6).replace(r#""n":1"#, r#""n": 1"#).await.result();
    client.call("wiki__save", json!({})).id(7).await.result();
    assert_eq!(crm.calls()[0].header("authorization"), Some("Bearer example-access-token"));
    assert_eq!(wiki.calls()[0].header("authorization"), Some("Bearer example-wiki-token"));
    assert_eq!(client.call("wiki__purge", json!({})).id(8).await.reason(), "not_approved");
    let leaked = rig.client(Era::Modern, "leaked").await;
    assert_eq!(leaked.call("crm__find", json!({})).id(9).await.reason(), "revoked_key");

    let rows = eventually("the old rows and the new", async || {
        let page = admin(&rig, &token, "/api/v1/audit?method=tools/call").await;
        page["items"].as_array().filter(|rows| rows.len() >= 9).cloned()
    });
    let mut rows = rows.await;
    rows.sort_by_key(|row| row["request_id"].to_string());
    let outcomes: Vec<_> = rows.iter().map(|row| row["outcome"].as_str().unwrap()).collect();
    assert_eq!(outcomes, ["ok", "ok", "refused", "ok", "unknown", "ok", "ok", "refused", "refused"]);
    assert!(rows[1]["arguments"].to_string().contains("home"), "{}", rows[1]);
    assert!(rows[0]["args_digest"].is_string() && rows[0]["args_digest"] == rows[5]["args_digest"], "{rows:#?}");
    let audit = &admin(&rig, &token, "/api/v1/status").await["audit"];
    assert_eq!([&audit["damaged"], &audit["incidents"], &audit["store_error"]], [&json!(0), &json!(0), &Value::Null]);

    let report = assert_intact(&rig).await;
    assert!(report["not_covered"] == stored_before && report["verified"].as_u64() >= Some(6), "{report}");
    // A row that is slipped in among the old ones does not pass for one of them.
    rig.kill();
    crate::evidence::sqlite(&rig, "INSERT INTO records (seq, micros) SELECT -1, micros FROM records WHERE seq = 0");
    assert_eq!(rig.cli(&["audit", "verify"]).await.code, 1);

    // The sign-in has moved into the store, and its tokens are nowhere in the clear.
    assert!(!rig.dir().join("data/login-crm.json").exists());
    for file in files_under(rig.dir()) {
        assert!(!String::from_utf8_lossy(&fs::read(&file).unwrap()).contains("example-refresh-token"), "{file:?}");
    }
    rig.restart().await;
    rig.client(Era::Modern, "writer").await.call("crm__find", json!({})).await.result();
    assert_eq!(crm.calls()[1].header("authorization"), Some("Bearer example-access-token"));
}

#[tokio::test]
async fn the_catalogs_of_0_1_0_stand_in_for_upstreams_that_are_down() {
    let down = Mock::builder(Era::Legacy).on("*", |call| async move { call.error(-32603, "down").await }).start();
    let mut rig = copy_of_release(&down.url(), &down.url());
    rig.restart().await;
    let tools = rig.client(Era::Modern, "writer").await.tool_names().await;
    assert_eq!(tools, ["crm__find", "crm__save", "list_toolsets", "wiki__find", "wiki__save"]);
}

#[tokio::test]
async fn a_command_reads_the_audit_log_of_0_1_0_with_no_gateway() {
    let unused = Mock::builder(Era::Legacy).start();
    let rig = copy_of_release(&unused.url(), &unused.url());
    let output = rig.cli(&["audit", "query", "--method", "tools/call", "--format", "jsonl"]).await;
    assert_eq!(output.success().lines().count(), 5, "{output:#?}");
}
