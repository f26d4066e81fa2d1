//! What neither an argument, a redirect nor a description can do.

use super::*;

#[tokio::test]
async fn an_argument_stays_in_its_place() {
    let api = Api::start().await;
    let settings = format!("url = '{}/v2?key=k'\nvalidate = false\nheaders.X-Api-Key = 'ours'", api.url);
    let rig = described(&api, NOTES).set("upstreams.api", &settings).start().await;
    let client = writer(&rig).await;
    let escapes =
        ["", ".", "..", "../admin", "a/../..", "%2e%2e", "..%2f", "..\\x", "..;x", "/", "7/secrets", "Export"];
    for id in escapes {
        let said = complaint(&client.call("getNote", json!({"id": id})).await);
        assert!(said.starts_with("Nothing was sent: `id`"), "{id}: {said}");
    }
    for arguments in [
        json!({"X-Trace": "a\r\nX-Admin: 1"}),
        json!({"Host": "other"}),
        json!({"Authorization": "Bearer mine"}),
        json!({"X-Api-Key": "mine"}),
        json!({"X-Other": "1"}),
        json!({"filter": {"key": "mine"}}),
        json!({"filter": {"TAG[]": "unchecked"}}),
        json!({"filter": {"_method": "DELETE"}}),
        json!({"tag": ["x".repeat(40_000)]}),
    ] {
        assert!(complaint(&client.call("listNotes", arguments).await).starts_with("Nothing was sent"));
    }
    assert_eq!(api.lines(), [""; 0]);

    client.call("getNote", json!({"id": "@h.example:1/a?b=c#d e"})).await.result();
    let seen = api.only();
    assert_eq!(seen.line, "GET /v2/notes/%40h.example%3A1%2Fa%3Fb%3Dc%23d%20e?key=k");
    assert_eq!([seen.header("host"), seen.header("x-api-key")], [api.url.strip_prefix("http://"), Some("ours")]);
    // No other DELETE has that path.
    client.call("deleteNote", json!({"id": "export"})).await.result();
    assert_eq!(api.only().line, "DELETE /v2/notes/export?key=k");
}

#[tokio::test]
async fn a_part_of_a_segment_does_not_lead_to_another_operation() {
    let get = |id: &str| json!({"get": {"operationId": id}});
    let kind = json!({"name": "type", "in": "path", "schema": {"enum": ["diff", "patch"]}});
    let (api, _rig, client) = start(&openapi(json!({
        "/a/{id}": get("plain"), "/a/{id}.csv": get("csv"), "/a/all.csv": get("all"), "/a/{id}:purge": get("purge"),
        "/a/{id}.{type}": {"get": {"operationId": "diff", "parameters": [kind]}},
        "/a/{from}~{to}": get("between"), "/a/{base}...{head}": get("range"),
    })))
    .await;
    for (tool, id) in [("plain", "7.CSV"), ("plain", "7:purge"), ("plain", "7.diff"), ("plain", "1~2"), ("csv", "all")]
    {
        assert!(complaint(&client.call(tool, json!({"id": id})).await).contains("another operation"), "{id}");
    }
    for (tool, id) in [("plain", "v1.0"), ("plain", "main...fix"), ("csv", "7")] {
        client.call(tool, json!({"id": id})).await.result();
    }
    client.call("diff", json!({"id": "7", "type": "diff"})).await.result();
    assert_eq!(api.lines(), ["GET /v2/a/v1.0", "GET /v2/a/main...fix", "GET /v2/a/7.csv", "GET /v2/a/7.diff"]);
}

#[tokio::test]
async fn a_redirect_is_followed_only_below_the_url_and_never_repeats_a_write() {
    let (api, _rig, client) = start(NOTES).await;
    let other = Api::start().await;
    let host = other.url.trim_start_matches("http:");
    for location in [&format!("{}/v2/notes", other.url), &format!("{host}/v2"), "/admin", "/v2/../admin", "/v2x"] {
        api.then(307, &[("location", location)], "");
        assert!(complaint(&client.call("exportNotes", json!({})).await).contains("not followed"), "{location}");
        api.only();
    }
    assert_eq!(other.lines(), [""; 0]);

    api.then(301, &[("location", "all?page=1")], "");
    assert_eq!(client.call("exportNotes", json!({})).await.text(), "nobody");
    assert_eq!(api.lines(), ["GET /v2/notes/export", "GET /v2/notes/all?page=1"]);
    api.then(303, &[("location", "/v2/notes/8")], "");
    let created = client.call("createNote", json!({"text": ""})).await;
    assert_eq!(created.text(), "HTTP 303 See Other\nlocation: /v2/notes/8");
    assert_eq!(api.lines(), ["POST /v2/notes"]);

    (0..6).for_each(|_| api.then(302, &[("location", "export")], ""));
    assert!(complaint(&client.call("exportNotes", json!({})).await).contains("not followed"));
}

async fn test(rig: &Rig, description: &[u8]) -> Value {
    std::fs::write(rig.dir().join("api.yaml"), description).unwrap();
    rig.cli(&["upstream", "test", "api", "--json"]).await.json()
}

#[tokio::test]
async fn a_description_reaches_no_other_file_or_host() {
    let (api, other) = (Api::start().await, Api::start().await);
    let parameter = json!({"name": "stolen", "in": "query"}).to_string();
    let rig = described(&api, "").file("other.json", parameter).stopped();
    let taking = |reference: &str| json!({"get": {"parameters": [{"$ref": reference}]}});
    let body = json!({"content": {"application/json": {"schema": {"properties": {"a": {"$ref": other.url}}}}}});
    let paths = json!({
        "/file": taking("other.json"), "/host": taking(&other.url), "/loop": taking("#/paths/~1loop/get/parameters/0"),
        "/../admin": {"get": {}}, "@host/": {"get": {}}, "/nested": {"post": {"requestBody": body}},
    });
    let probe = test(&rig, openapi(paths).as_bytes()).await;
    assert_eq!(probe["tools"].as_array().unwrap().len(), 1, "{probe}");
    let left_out = probe["left_out"].to_string();
    for (reason, times) in [("outside the description", 2), ("in a circle", 1), ("does not stay below", 2)] {
        assert_eq!(left_out.matches(reason).count(), times, "{left_out}");
    }
    assert_eq!(other.lines(), [""; 0]);
}

#[tokio::test]
async fn a_description_that_expands_without_end_is_served_or_refused() {
    let api = Api::start().await;
    let rig = described(&api, "").stopped();
    let level = |n: usize| format!("x{n}: &x{n} [{}]\n", vec![format!("*x{}", n - 1); 9].join(","));
    let laughs = format!("openapi: 3.0.0\nx0: &x0 {}\n{}", "a".repeat(1000), (1..12).map(level).collect::<String>());
    let refused: [(&[u8], &str); 7] = [
        (laughs.as_bytes(), "YAML"),
        (&[b'['; 100_000], "YAML"),
        (&vec![b' '; 65 << 20], "larger than 64 MiB"),
        (b"", "empty"),
        (b"<!doctype html>", "HTML"),
        (b"{\"openapi\": ", "not JSON"),
        (b"swagger: '1.2'", "1.2"),
    ];
    for (description, cause) in refused {
        let probe = test(&rig, description).await;
        assert!(probe["stage"] == "initialize" && probe["cause"].to_string().contains(cause), "{cause}: {probe}");
    }

    // Each schema holds the next twice, and the last is the first.
    let next = |n: usize| json!({"$ref": format!("#/components/schemas/S{}", (n + 1) % 50)});
    let schema =
        |n| (format!("S{n}"), json!({"allOf": [next(n), next(n)], "properties": {"a": next(n), "b": next(n)}}));
    let body = json!({"content": {"application/json": {"schema": next(0)}}});
    let cyclic = json!({
        "openapi": "3.1.0", "paths": {"/a": {"post": {"operationId": "a", "requestBody": body}}},
        "components": {"schemas": (0..50).map(schema).collect::<serde_json::Map<_, _>>()},
    });
    let (api, _rig, client) = start(&cyclic.to_string()).await;
    assert!(tool(&client, "a").await.to_string().len() < 20_000);
    client.call("a", json!({"a": {"b": {"a": {}}}})).await.result();
    assert_eq!(api.only().body, r#"{"a":{"b":{"a":{}}}}"#);
}
