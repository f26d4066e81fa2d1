//! Keys, grants, conditions, rates and schemas, as a caller meets them.

use super::*;

#[tokio::test]
async fn only_a_key_in_force_is_let_in() {
    let mock = crm(Era::Modern).start();
    let rig = setup(&mock).key("old", &["read-all"]).set("keys.old", "expires = 2020-01-01").key("gone", &["read-all"]);
    let rig = rig.start().await;
    rig.cli(&["key", "revoke", "gone"]).await.success();
    let nobody = Client::new(Era::Modern, &rig.url("/mcp"));
    let key = secret("reader");
    until_verdict(find(&nobody.clone().bearer(&secret("gone"))), "revoked_key").await;
    for (header, value, reason, named) in [
        ("x-other", key.clone(), "missing_key", Value::Null),
        ("authorization", format!("Bearer {key}x"), "unknown_key", Value::Null),
        ("authorization", format!("Basic {key}"), "unknown_key", Value::Null),
        ("x-agent-key", secret("old"), "expired_key", json!("old")),
        ("x-agent-key", secret("gone"), "revoked_key", json!("gone")),
    ] {
        let reply = find(&nobody).header(header, &value).await;
        assert_eq!((reply.status, reply.at("/error/code"), reply.reason()), (401, json!(401), reason.into()));
        assert!(reply.header("www-authenticate").unwrap().starts_with("Bearer"));
        let expected = json!({"decision": "deny", "outcome": "refused", "reason": reason, "key": named});
        assert_has(&row_of(&rig, &reply).await, expected);
    }
    for (header, value) in [("authorization", format!("bearer {key}")), ("x-agent-key", key)] {
        assert_eq!(find(&nobody).header(header, &value).await.text(), "{}");
    }

    rig.reconfigure(|setup| setup.set("anonymous", "grants = ['read-all']"));
    until_verdict(find(&nobody), "ok").await;
    assert_eq!(nobody.call("crm__delete", json!({})).await.reason(), "read_only");
    assert_eq!(find(&nobody.bearer("wrong")).await.reason(), "unknown_key");
}

#[tokio::test]
async fn grants_add_up_and_each_narrows_only_itself() {
    let mock = crm(Era::Legacy).tool("get_a").tool("get_b").tool("get_secret").write_tool("get_rid").start();
    let rig = setup(&mock)
        .grant("get", "upstreams = ['crm']\ntools = ['get_*']\nexcept = ['get_secret', 'get_b']")
        .grant("b", "upstreams = ['c*']\ntools = ['get_b']")
        .grant("own", "upstreams = ['crm']\ntools = ['delete']\naccess = 'write'\nwhen = 'args.owner == actor'")
        .key("bot", &["get", "b", "own"]);
    let rig = rig.start().await;
    let mut allowed = 0;
    for (era, path, prefix) in [(Era::Modern, "/mcp", "crm__"), (Era::Legacy, "/mcp/crm", "")] {
        let client = rig.client_at(path, era, "bot").await;
        assert_eq!(client.tool_names().await[..3], ["delete", "get_a", "get_b"].map(|tool| format!("{prefix}{tool}")));
        for (tool, arguments, expected, grant) in [
            ("get_a", "{}", "ok", ""),
            ("get_b", "{}", "ok", ""),
            ("delete", r#"{"owner":"bot@example.com"}"#, "ok", ""),
            ("get_secret", "{}", "not_granted", "get"),
            ("get_rid", "{}", "read_only", "get"),
            ("delete", r#"{"owner":"other"}"#, "condition_failed", "own"),
            ("delete", "{}", "condition_failed", "own"),
            ("delete", r#"{"owner":"bot@example.com","Owner":"other"}"#, "ambiguous_arguments", "own"),
        ] {
            let reply = client.call(&format!("{prefix}{tool}"), json!("ARGS")).replace("\"ARGS\"", arguments).await;
            assert_eq!(verdict(&reply), expected, "{tool} with {arguments}");
            allowed += usize::from(expected == "ok");
            if expected != "ok" {
                let (status, code) = if expected == "ambiguous_arguments" { (400, -32600) } else { (200, 403) };
                assert_eq!((reply.status, reply.at("/error/code")), (status, json!(code)));
                let row =
                    json!({"decision": "deny", "reason": expected, "grant": grant, "tool": tool, "upstream": "crm"});
                assert_has(&row_of(&rig, &reply).await, row);
            }
        }
    }
    assert_eq!(mock.calls().len(), allowed);
}

#[tokio::test]
async fn a_denial_does_not_show_whether_the_name_exists() {
    let full = crm(Era::Modern).tool("secret").tool("hidden").start();
    let bare = crm(Era::Modern).start();
    let mut answers = Vec::new();
    for setup in [setup(&full).upstream("hr", &full), setup(&bare)] {
        let setup = setup.set("upstreams.crm", "aliases.hidden = 'h'");
        let setup = setup.grant("most", "upstreams = ['crm']\nexcept = ['secret', 'hidden']").key("bot", &["most"]);
        let rig = setup.start().await;
        let mut seen = Vec::new();
        let calls = ["crm__secret", "crm__hidden", "crm__h", "hr__find", "secret"].map(|tool| ("/mcp", tool));
        for (path, tool) in calls.into_iter().chain([("/mcp/crm", "secret"), ("/mcp/hr", "find")]) {
            let reply = rig.client_at(path, Era::Modern, "bot").await.call(tool, json!({})).await;
            assert_eq!(reply.reason(), "not_granted", "{tool} on {path}");
            let body = reply.body().replace(reply.at("/error/data/audit_id").as_str().unwrap(), "");
            seen.push((reply.status, reply.headers.keys().cloned().collect::<Vec<_>>(), body));
        }
        answers.push(seen);
    }
    assert_eq!(answers[0], answers[1]);
}

#[tokio::test]
async fn a_rate_limit_counts_one_keys_calls_and_outlasts_a_reload() {
    let mock = crm(Era::Modern).start();
    let rig = setup(&mock).set("keys.reader", "rate_limit = '2/h'").start().await;
    let client = rig.client(Era::Legacy, "reader").await;
    for _ in 0..2 {
        assert_eq!((client.tools().await.len(), find(&client).await.text()), (2, "{}".into()));
    }
    let reply = find(&client).await;
    assert_eq!(
        (reply.status, reply.at("/error/code"), reply.at("/error/data/retryable")),
        (200, json!(429), json!(true))
    );
    let wait_ms = reply.at("/error/data/retry_after_ms").as_u64().unwrap();
    assert_eq!(reply.header("retry-after"), Some(&*wait_ms.div_ceil(1000).to_string()));
    assert_has(&row_of(&rig, &reply).await, json!({"decision": "deny", "reason": "rate_limited", "grant": "read-all"}));

    rig.reconfigure(|setup| setup.key("new", &["read-all"]));
    until_verdict(find(&rig.client(Era::Modern, "new").await), "ok").await;
    assert_eq!((&*find(&client).await.reason(), client.tools().await.len()), ("rate_limited", 2));
}

#[tokio::test]
async fn arguments_are_checked_against_the_schema_unless_told_not_to() {
    let mut tool = read_tool("find");
    tool["inputSchema"] = json!({"type": "object", "required": ["repo"], "properties": {"limit": {"type": "integer"}}});
    let mock = Mock::builder(Era::Modern).define(tool).start();
    let rig = setup(&mock).upstream("lax", &mock).set("upstreams.lax", "validate = false").start().await;
    for era in Era::BOTH {
        let reply = rig.client(era, "reader").await.call("crm__find", json!({"limit": "ten"})).await;
        assert_eq!(reply.result()["isError"], true);
        assert!(reply.text().contains("`repo`") && reply.text().contains("`limit`"), "{reply:?}");
    }
    assert!(mock.calls().is_empty());
    assert_has(&rig.audit_rows("tool=find", 2).await[0], json!({"outcome": "invalid", "reason": "invalid_arguments"}));
    assert_eq!(rig.client(Era::Modern, "reader").await.call("lax__find", json!({})).await.text(), "{}");
}
