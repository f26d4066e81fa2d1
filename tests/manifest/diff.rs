//! `manifest diff` on saved replies.

use super::*;

async fn diff(old: &str, new: &str) -> Output {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("old"), old).unwrap();
    fs::write(dir.path().join("new"), new).unwrap();
    run(toolweir(dir.path(), &["manifest", "diff", "old", "new", "--json"])).await
}

#[tokio::test]
async fn a_reply_is_read_however_it_was_saved() {
    let a = read_tool("a");
    let b = r#"{"inputSchema":{},"name":"b"}"#;
    let result = format!(r#"{{"tools":[{a},{b}]}}"#);
    let reply = format!(r#"{{"jsonrpc":"2.0","id":1,"result":{result}}}"#);
    let events = format!("id: 1\ndata:\n\nevent: message\ndata: {reply}");
    for same in [
        format!("\u{feff}[\r\n{{\"name\": \"\\u0062\", \"inputSchema\": {{}}}},\r\n{a}]"),
        format!("{{\"tools\":[{a}],\"nextCursor\":\"2\"}}\n{{\"tools\":[{b}]}}"),
        format!("HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n{}", events.replace('\n', "\r\n")),
        format!(r#"{{"version":1,"upstreams":{{"crm":{{"a":{a},"b":{b}}}}}}}"#),
        events,
        reply,
    ] {
        diff(&result, &same).await.success();
    }
    for (bad, cause) in [
        ("", "no `tools/list` result"),
        ("{\"tools\": [", "not valid JSON"),
        (r#"{"tools":[],"nextCursor":"2"}"#, "part of the list"),
        (r#"{"error":{"message":"No key"}}"#, "No key"),
        ("[7]", "tool 1"),
        (&format!(r#"[{{"name":"a","x":{}{}}}]"#, "[".repeat(120), "]".repeat(120)), "nested"),
    ] {
        let output = diff(&result, bad).await;
        assert!(output.code == 2 && output.stderr.contains(cause), "{output:#?}");
    }
}

#[tokio::test]
async fn each_change_is_graded() {
    let input = |schema: Value| json!({"inputSchema": {"properties": {"a": schema}}});
    let output = |schema: Value| json!({"outputSchema": schema});
    let tree = |kind: &str| {
        let node = json!({"properties": {"next": {"$ref": "#/$defs/node"}, "id": {"type": kind}}});
        json!({"inputSchema": {"properties": {"a": {"$ref": "#/$defs/node"}}, "$defs": {"node": node}}})
    };
    let referred = json!({"inputSchema": {"properties": {"a": {"$ref": "#/$defs/a"}}, "$defs": {"a": {"enum": [1]}}}});
    let text = json!({"type": "string"});
    let none = json!({"type": "null"});
    let cases = [
        (input(json!({})), input(json!({"required": ["b"]})), "breaking inputSchema.a.b argument now required"),
        (input(json!({"required": ["b"]})), input(json!({})), "compatible inputSchema.a.b argument no longer required"),
        (
            input(json!({"items": {"enum": [1, 2]}})),
            input(json!({"items": {"enum": [2]}})),
            "breaking inputSchema.a[] enum value removed",
        ),
        (input(json!({"enum": [1]})), input(json!({"enum": [2, 1]})), "compatible inputSchema.a enum value added"),
        (
            input(json!({"type": "integer"})),
            input(json!({"type": ["number", "null"]})),
            "compatible inputSchema.a type changed",
        ),
        (input(json!({"maximum": 9})), input(json!({"maximum": 5})), "breaking inputSchema.a maximum changed"),
        (
            input(json!({})),
            input(json!({"additionalProperties": false})),
            "breaking inputSchema.a additionalProperties added",
        ),
        (
            input(json!({"anyOf": [none, text]})),
            input(json!({"anyOf": [text]})),
            "breaking inputSchema.a anyOf branch removed",
        ),
        (input(text.clone()), input(json!({"anyOf": [text, none]})), "compatible inputSchema.a anyOf branch added"),
        (input(json!({})), input(json!({"description": "x"})), "review inputSchema.a description added"),
        (input(json!({})), json!({"inputSchema": {}}), "breaking inputSchema.a argument removed"),
        (tree("string"), tree("integer"), "breaking inputSchema.a.id type changed"),
        (input(json!({"enum": [1, 2]})), referred, "breaking inputSchema.a enum value removed"),
        (output(json!({"required": ["a"]})), output(json!({})), "breaking outputSchema.a field no longer required"),
        (output(json!({"enum": [1]})), output(json!({"enum": [1, 2]})), "breaking outputSchema enum value added"),
        (output(json!({})), output(json!({"properties": {"a": {}}})), "compatible outputSchema.a field added"),
        (output(json!({})), json!({}), "breaking  outputSchema removed"),
        (read_tool(""), write_tool(""), "breaking annotations read tool became a write tool"),
        (json!({}), json!({"_meta": {"a": 1}}), "review  _meta added"),
        (json!({}), Value::Null, "breaking  tool removed"),
        (Value::Null, json!({}), "review  tool added"),
    ];
    let list = |pick: fn(&(Value, Value, &str)) -> Value| {
        let tools = cases.iter().map(pick).enumerate().filter(|(_, tool)| !tool.is_null()).map(|(index, mut tool)| {
            tool["name"] = format!("t{index:02}").into();
            tool
        });
        Value::from_iter(tools).to_string()
    };
    let output = diff(&list(|case| case.0.clone()), &list(|case| case.1.clone())).await;
    assert_eq!(output.code, 1);
    let first = |change: &Value| {
        assert_eq!(change["grade"], change["details"][0]["grade"]);
        ["grade", "path", "what"].map(|member| change["details"][0][member].as_str().unwrap()).join(" ")
    };
    assert_eq!(
        Vec::from_iter(output.json()["changes"].as_array().unwrap().iter().map(first)),
        cases.map(|case| case.2)
    );
}
