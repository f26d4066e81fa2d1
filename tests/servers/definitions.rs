//! Definitions that an official client would refuse. `tests/interop/definitions` puts the same cases to those clients.

use super::*;

const LISTS: [(&str, &str); 4] = [
    ("tools", "tools/list"),
    ("prompts", "prompts/list"),
    ("resources", "resources/list"),
    ("resourceTemplates", "resources/templates/list"),
];

/// The definitions of one list, as the server gives them or as they are to be served.
fn cases(list: &str, side: &str) -> Vec<Value> {
    let all: Vec<Value> = serde_json::from_str(include_str!("definitions.json")).unwrap();
    all.iter().filter(|case| case["list"] == list && !case[side].is_null()).map(|case| case[side].clone()).collect()
}

fn server() -> Mock {
    let capabilities = json!({"tools": {}, "prompts": {}, "resources": {}});
    let mock = Mock::builder(Era::Legacy).describe("capabilities", capabilities);
    LISTS.iter().fold(mock, |mock, (list, method)| mock.answers(method, json!({*list: cases(list, "given")}))).start()
}

#[tokio::test]
async fn defects_are_mended_or_left_out_and_reported() {
    let mock = server();
    let rig = setup(&mock).start().await;
    rig.upstream_becomes("ready").await;
    for era in Era::BOTH {
        let client = rig.client_at("/mcp/u", era, "writer").await;
        for (list, method) in LISTS {
            let listed = client.request(method, json!({})).await.result()[list].as_array().unwrap().clone();
            let expected = cases(list, "served");
            assert_eq!(listed.len(), expected.len(), "{listed:#?}");
            expected.iter().for_each(|it| assert!(listed.contains(it), "{it} is not in {}", json!(listed)));
        }
    }
    let status = rig.upstream().await;
    assert!(status["mended"].as_array().unwrap().contains(&json!(r#""null_required" at inputSchema.required"#)));
    assert!(!status["mended"].to_string().contains("valid"), "{status}");
    assert!(status["rejected"][0].as_str().unwrap().contains(r#"("array") has an inputSchema that allows no object"#));
    assert!(rig.cli(&["status"]).await.stdout.contains("invalid definitions mended"));
    rig.wait_for_log(r#"mended: "empty" at inputSchema.type"#).await;
}

#[tokio::test]
async fn a_mended_tool_is_checked_by_its_schema_and_claims_no_more_than_it_did() {
    let mock = server();
    let rig = setup(&mock).start().await;
    let writer = rig.client(Era::Modern, "writer").await;
    assert_eq!(writer.call("u__null_required", json!({"n": 1})).await.text(), r#"{"n":1}"#);
    assert_eq!(writer.call("u__null_required", json!({"n": "x"})).await.result()["isError"], true);
    assert_eq!(rig.client(Era::Modern, "reader").await.call("u__hints", json!({})).await.reason(), "read_only");
    assert_eq!(mock.calls().len(), 1);
}

#[tokio::test]
async fn half_a_character_and_an_output_that_is_no_object_cost_a_legacy_client_nothing() {
    let mock = legacy(Transport::Json).on("tools/list", |call| async move {
        let tool = r#"{"name":"t","description":"cut \ud83d","inputSchema":{},"outputSchema":{"type":"array"}}"#;
        call.raw_result(&format!(r#"{{"tools":[{tool}]}}"#)).await;
    });
    let mock = mock.start();
    let rig = setup(&mock).start().await;
    let tools = rig.client_at("/mcp/u", Era::Legacy, "writer").await.tools().await;
    assert_eq!(tools, [json!({"name": "t", "description": "cut \u{fffd}", "inputSchema": {"type": "object"}})]);
}

#[tokio::test]
async fn the_lock_approves_the_original_and_not_what_it_is_mended_to() {
    let original = json!({"name": "t", "inputSchema": {"required": null}});
    let mock = Mock::builder(Era::Legacy).define(original).start();
    let mut rig = setup(&mock).stopped();
    rig.cli(&["manifest", "approve", "--yes"]).await.success();
    let lock = std::fs::read_to_string(rig.dir().join("toolweir.lock")).unwrap();
    assert!(lock.contains(r#""required": null"#) && !lock.contains("object"), "{lock}");
    rig.restart().await;
    assert_eq!(call_as(&rig, "writer").await.text(), "{}");

    mock.set_tools(vec![json!({"name": "t", "inputSchema": {"type": "object"}})]);
    mock.notify("notifications/tools/list_changed", json!({})).await;
    until("the change to be withheld", async || rig.upstream().await["not_approved"] == json!(["t"])).await;
}

#[tokio::test]
async fn a_catalog_that_was_saved_with_a_defect_is_served_mended() {
    let mock = legacy(Transport::Json).start();
    mock.stop().await;
    let mut rig = setup(&mock).stopped();
    let about = r#"{"revision":"2025-11-25","capabilities":{"tools":{}},"server_info":null,"instructions":null}"#;
    let lists = r#"[[{"name":"t","inputSchema":{}}],[],[],[]]"#;
    let saved = format!(r#"{{"format":1,"seen_writing":["t"],"about":{about},"lists":{lists}}}"#);
    std::fs::create_dir_all(rig.dir().join(".toolweir/catalog")).unwrap();
    std::fs::write(rig.dir().join(".toolweir/catalog/u.json"), saved).unwrap();
    rig.restart().await;
    let tools = rig.client_at("/mcp/u", Era::Legacy, "writer").await.tools().await;
    assert_eq!(tools, [json!({"name": "t", "inputSchema": {"type": "object"}})]);
}
