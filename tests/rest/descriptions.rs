//! From a description to tools, and what happens when it changes.

use std::sync::atomic::Ordering::Relaxed;

use super::*;

#[tokio::test]
async fn schemas_are_of_2020_12_and_what_is_left_out_is_named() {
    let (_api, rig, client) = start(NOTES).await;
    let schema = tool(&client, "createNote").await["inputSchema"].take();
    assert_eq!(schema["required"], json!(["text"]));
    assert_eq!(schema["properties"]["stars"], json!({"type": ["number", "null"], "exclusiveMinimum": 0}));
    assert_eq!(schema["$defs"]["Note"]["properties"]["parent"], json!({"$ref": "#/$defs/Note"}));
    let reason = "upload (POST /uploads) is not served: it is served by another host, `uploads.example.com`";
    assert_eq!(rig.upstream().await["rejected"], json!([reason]));
    rig.wait_for_log(reason).await;

    rig.reconfigure(|setup| setup.set("upstreams.api", "operations = ['list*', 'tag:admin']"));
    until("fewer tools", async || client.tool_names().await == ["exportNotes", "getSecrets", "listNotes"]).await;
    assert_eq!(client.call("getNote", json!({"id": "7"})).await.reason(), "unknown_name");
    rig.reconfigure(|setup| setup.set("upstreams.api", "operations = ['lits*']"));
    rig.wait_for_log("`operations` matches nothing").await;
}

#[tokio::test]
async fn names_are_legal_and_clashing_arguments_are_told_apart() {
    let id = |place| json!({"name": "id", "in": place, "schema": {"type": "string"}});
    let body = json!({"content": {"application/json": {"schema": {"properties": {"id": {}}}}}});
    let parameters = json!([id("path"), id("query"), {"name": "$top", "in": "query"}]);
    let (api, _rig, client) = start(&openapi(json!({
        "/a/{id}": {"get": {}, "put": {"operationId": "a/put", "parameters": parameters, "requestBody": body}},
        "/b?fixed=1#second": {"head": {"operationId": "long".repeat(20)}},
    })))
    .await;
    let names = client.tool_names().await;
    assert!(names[..2] == ["a_put", "get_a_by_id"] && names[2].len() == 64, "{names:?}");
    client.call("a_put", json!({"id": "1", "query_id": "2", "body_id": 3, "top": 4})).await.result();
    let seen = api.only();
    assert_eq!((&*seen.line, &*seen.body), ("PUT /v2/a/1?id=2&%24top=4", &br#"{"id":3}"#[..]));
    client.call(&names[2], json!({})).await.result();
    assert_eq!(api.only().line, "HEAD /v2/b?fixed=1");
}

#[tokio::test]
async fn a_base_path_that_requests_would_miss_is_named() {
    let at = |url: &str| json!({"get": {"servers": [{"url": url}]}});
    let paths = json!({"/same": at("https://api.example/v1/"), "/other": at("/v2")});
    let description = json!({"openapi": "3.1.0", "servers": [{"url": "/v1"}], "paths": paths}).to_string();
    let api = Api::start().await;
    let other = "get_other (GET /other) is not served: it is served under another base path, `/v2`";
    let root = "the description's base path /v1: requests go to `/` unless you add it to `url`";
    for (end, left_out) in [("", json!([other])), ("/", json!([root, other]))] {
        let rig = described(&api, &description).upstream_url("api", &format!("{}{end}", api.url)).stopped();
        assert_eq!(rig.cli(&["upstream", "test", "api", "--json"]).await.json()["left_out"], left_out);
    }
}

#[tokio::test]
async fn an_optional_list_of_files_is_sent_as_files() {
    let files =
        json!({"anyOf": [{"type": "array", "items": {"type": "string", "format": "binary"}}, {"type": "null"}]});
    let body = json!({"content": {"multipart/form-data": {"schema": {"properties": {"files": files}}}}});
    let (api, _rig, client) = start(&openapi(json!({"/up": {"post": {"requestBody": body}}}))).await;
    client.call("post_up", json!({"files": ["aGk="], "files_filename": ["a.txt"]})).await.result();
    let sent = String::from_utf8(api.only().body.into()).unwrap();
    assert!(sent.contains(r#"filename="a.txt""#) && sent.contains("\r\n\r\nhi\r\n"), "{sent}");
}

#[tokio::test]
async fn swagger_2_works_as_windows_saves_it() {
    let swagger =
        "swagger: '2.0'\nbasePath: /api/v1\npaths:\n  /pets:\n    post:\n      operationId: add\n      parameters:
        - {name: ids, in: query, type: array, items: {type: integer}}
        - {name: pet, in: body, schema: {$ref: '#/definitions/Pet'}}
    put:\n      operationId: rename\n      parameters: [{name: name, in: formData, type: string}]
definitions: {Pet: {properties: {name: {type: string}}}}"
            .replace('\n', "\r\n");
    let marked = format!("\u{feff}{swagger}");
    for saved in [marked.encode_utf16().flat_map(u16::to_le_bytes).collect(), marked.into_bytes()] {
        let api = Api::start().await;
        let rig = described(&api, "").file("api.yaml", saved).upstream_url("api", &api.url).start().await;
        let client = writer(&rig).await;
        client.call("add", json!({"ids": [1, 2], "name": "Rex"})).await.result();
        client.call("rename", json!({"name": "a&b"})).await.result();
        let seen: Vec<_> = api.take().iter().map(|it| format!("{} {}", it.line, it.body.escape_ascii())).collect();
        assert_eq!(seen, [r#"POST /api/v1/pets?ids=1,2 {\"name\":\"Rex\"}"#, "PUT /api/v1/pets name=a%26b"]);
    }
}

#[tokio::test]
async fn a_changed_description_is_followed_and_passes_through_the_lock() {
    let with = |place: &str, more: bool| {
        let get = json!({"operationId": "find", "parameters": [{"name": "q", "in": place}]});
        let new = if more { json!({"get": {"operationId": "new"}}) } else { json!({}) };
        openapi(json!({"/find": {"get": get}, "/same": {"get": {"operationId": "same"}}, "/new": new}))
    };
    for query in [None, Some(""), Some("?etag")] {
        let api = Api::start().await;
        let location = query.map_or("api.yaml".into(), |query| api.describe("") + query);
        let settings = format!("openapi = '{location}'\nhealth_interval = '200ms'");
        let mut rig = described(&api, "").set("upstreams.api", &settings).stopped();
        let file = rig.dir().join("api.yaml");
        let publish = |text: &str| {
            api.describe(text);
            std::fs::write(&file, text).unwrap();
        };
        publish(&with("query", false));
        rig.cli(&["manifest", "approve", "--yes"]).await.success();
        rig.restart().await;
        let client = writer(&rig).await;
        let mut stream = client.listen(&[]).await;
        assert_eq!(client.tool_names().await, ["find", "same"]);
        until("a 304", async || api.was_spared.load(Relaxed) == (query == Some("?etag"))).await;

        // The argument's schema is the same, but it would go elsewhere.
        publish(&with("header", true));
        stream.next_of("notifications/tools/list_changed").await;
        assert_eq!(client.tool_names().await, ["same"]);
        assert_eq!(client.call("find", json!({"q": 1})).await.reason(), "not_approved");
        rig.cli(&["manifest", "approve", "--yes"]).await.success();
        until("approval", async || client.tool_names().await == ["find", "new", "same"]).await;

        publish("{");
        rig.wait_for_log("the last good OpenAPI description stays in force").await;
        assert!(rig.upstream().await["cause"].to_string().contains("not JSON"));
        client.call("find", json!({"q": 1})).await.result();
        assert_eq!(api.only().header("q"), Some("1"));
    }
}

#[tokio::test]
async fn a_description_that_comes_late_is_taken_up() {
    let api = Api::start().await;
    let rig = described(&api, "").set("upstreams.api", "openapi = 'late.yaml'").start().await;
    assert!(rig.upstream_becomes("unreachable").await["cause"].to_string().contains("late.yaml"));
    std::fs::write(rig.dir().join("late.yaml"), NOTES).unwrap();
    let client = rig.client(Era::Modern, "reader").await;
    until("the tools", async || client.tools().await.len() == 5).await;
}
