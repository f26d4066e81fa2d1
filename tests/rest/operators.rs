//! Adding and testing a REST API: by command, admin API and console.

use super::*;
use crate::{console::Browser, registry::api as admin};

#[tokio::test]
async fn the_labs_api_is_added_by_its_description_alone() {
    let mut rig = Rig::builder().standard_keys().stopped();
    let lab = Process::spawn(rig.command(&["lab", "--listen", "127.0.0.1:0"]));
    let description = format!("{}/rest/openapi.yaml", lab.origin_after("lab servers:").await);
    rig.cli(&["upstream", "add", "api", "--openapi", &description, "--operation", "*Invoice"]).await.success();
    assert!(rig.cli(&["upstream", "list"]).await.success().contains(" rest "));
    assert!(rig.cli(&["upstream", "test", "api"]).await.success().contains("createInvoice, getInvoice, deleteInvoice"));
    rig.restart().await;
    let client = writer(&rig).await;
    assert!(client.call("getInvoice", json!({"id": 2})).await.text().contains("Grace"));
    assert!(complaint(&client.call("deleteInvoice", json!({"id": 9})).await).starts_with("HTTP 404"));
    assert!(client.call("createInvoice", json!({"customer": "Bo", "cents": 5})).await.text().contains(r#""id":4"#));
}

#[tokio::test]
async fn no_credential_goes_where_only_a_description_says() {
    let api = Api::start().await;
    let rig = Rig::builder().file("notes.yaml", NOTES).file("bare.json", openapi(json!({}))).stopped();
    let add = async |options: &[&str]| rig.cli(&[&["upstream", "add", "notes", "--openapi"], options].concat()).await;
    assert!(add(&["notes.yaml", "-H", "X-Api-Key: k"]).await.stderr.contains("add it with --url"));
    assert!(add(&["bare.json"]).await.stderr.contains("names no server"));
    assert!(add(&["absent.yaml"]).await.stderr.contains("absent.yaml"));
    add(&["notes.yaml", "-H", "X-Api-Key: k", "--url", &api.url]).await.success();
    let tested = rig.cli(&["upstream", "test", "notes"]).await;
    assert!(
        tested.success().contains("upload (POST /uploads) is not served: it is served by another host"),
        "{tested:?}"
    );
}

#[tokio::test]
async fn import_takes_a_description() {
    let list = json!({"mcpServers": {"openapi": {"command": "true"}}}).to_string();
    let rig = Rig::builder().file("notes.yaml", NOTES).file("mcp.json", list).stopped();
    let import = async |options: &[&str]| {
        rig.cli(&[&["upstream", "import", "--json"], options].concat()).await.json()["items"][0]["outcome"].take()
    };
    assert_eq!(import(&["notes.yaml", "--dry-run"]).await, "added");
    assert_eq!(import(&["notes.yaml"]).await, "added");
    assert_eq!(import(&["notes.yaml"]).await, "skipped");
    assert_eq!(import(&["notes.yaml", "--overwrite"]).await, "replaced");
    assert!(rig.config_text().contains(r#"url = "https://notes.example.com/v1""#), "{}", rig.config_text());
    import(&["mcp.json"]).await;
    assert!(rig.config_text().contains("[upstreams.openapi]"));
}

#[tokio::test]
async fn mistakes_in_the_settings_are_named() {
    let api = Api::start().await;
    for (setup, said) in [
        (described(&api, NOTES).remove("upstreams.api.url"), "needs a `url`"),
        (described(&api, NOTES).set("upstreams.api", "protocol = '2025-11-25'"), "only for an MCP server"),
        (described(&api, NOTES).set("upstreams.api", "operations = 'a, b'"), "several patterns"),
        (described(&api, NOTES).set("upstreams.api", "max_result = 9").remove("upstreams.api.openapi"), "`openapi`"),
    ] {
        let output = setup.stopped().cli(&["validate"]).await;
        assert!(output.code != 0 && format!("{output:?}").contains(said), "{said}: {output:#?}");
    }
}

#[tokio::test]
async fn the_wizard_tests_and_saves_one() {
    let api = Api::start().await;
    let rig = Rig::builder().standard_keys().start().await;
    let browser = Browser::sign_in(&rig, ADMIN_TOKEN).await;
    let description = api.describe(NOTES);
    let form = [("name", "api"), ("kind", "rest"), ("url", &api.url), ("openapi", &description), ("token", "marker-t")];
    let tested = browser.submit("/new/source", &[&form[..], &[("action", "test")]].concat()).await;
    assert!(["lists 6 tools", "Left out: upload"].iter().all(|it| tested.body().contains(it)), "{}", tested.body());
    browser.change("/new/source", &[&form[..], &[("operations", "export*"), ("action", "save")]].concat()).await;
    writer(&rig).await.call("exportNotes", json!({})).await.result();
    assert_eq!(api.only().header("authorization"), Some("Bearer marker-t"));
    let edit = browser.page("/sources/api/edit").await;
    assert!(edit.contains(&description) && edit.contains("export*"), "{edit}");
}

#[tokio::test]
async fn without_allow_exec_no_file_is_read_and_no_secret_gets_another_description() {
    let api = Api::start().await;
    let setup = described(&api, NOTES).set("admin", "allow_exec = false");
    let rig = setup.set("upstreams.api", "headers.Authorization = 'Bearer marker-Zq3xV8mK'").start().await;
    let description = api.describe(NOTES);
    let new = |openapi: &str| json!({"name": "new", "url": api.url, "openapi": openapi});
    admin(&rig, "POST upstreams", new("api.yaml")).await.expect_status(403);
    admin(&rig, "POST upstreams/new/test", new("toolweir.toml")).await.expect_status(403);
    admin(&rig, "PATCH upstreams/api", json!({"openapi": description})).await.expect_status(403);
    admin(&rig, "PATCH upstreams/api", json!({"operations": ["get*"]})).await.expect_status(200);
    admin(&rig, "POST upstreams", new(&description)).await.expect_status(201);
}
