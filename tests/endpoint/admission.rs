//! Every request to an upstream passes one admission, and passes it again if it has waited.

use super::*;

#[tokio::test]
async fn calls_that_wait_in_the_queue_do_not_run_once_their_access_is_gone() {
    for (era, transport, reason) in [
        (Era::Modern, Transport::Json, "revoked_key"),
        (Era::Legacy, Transport::Stdio, "revoked_key"),
        (Era::Modern, Transport::Json, "read_only"),
        (Era::Legacy, Transport::Json, "not_approved"),
    ] {
        let (mock, release) = crm_that_waits(era, transport);
        let rig = setup(&mock).set("upstreams.crm", "max_concurrent = 1").start().await;
        let writer = rig.client(era, "writer").await;
        let delete = || writer.call("crm__delete", json!({}));
        let running = wait(&rig.client(era, "reader").await);
        mock.wait_for("tools/call", 1).await;
        let queued = [(); 20].map(|()| tokio::spawn(delete().send()));
        until("a queue", async || rig.upstream().await["queued"] == 20).await;

        match reason {
            "revoked_key" => _ = rig.cli(&["key", "revoke", "writer"]).await.success(),
            "read_only" => rig.reconfigure(|setup| setup.key("writer", &["read-all"])),
            _ => rig.reconfigure(|setup| setup.set("manifest", "required = true")),
        }
        let tools = async || writer.request("tools/list", json!({})).await.body().contains("crm__delete");
        until("the reload", async || !tools().await).await;
        release.send_replace(true);

        assert_eq!(running.await.unwrap().text(), "waited");
        for call in queued {
            let refusal = call.await.unwrap();
            assert_eq!(refusal.reason(), reason);
            assert_has(&row_of(&rig, &refusal).await, json!({"outcome": "refused", "reason": reason}));
        }
        assert_eq!(mock.calls().len(), 1, "{reason}");
        assert_eq!(rig.upstream().await["status"], "ready");
    }
}

#[tokio::test]
async fn a_queued_call_is_judged_as_the_tool_that_would_run() {
    let (mock, release) = crm_that_waits(Era::Modern, Transport::Json);
    let rig = setup(&mock).set("upstreams.crm", "max_concurrent = 1\naliases = { delete = 'go' }").start().await;
    let writer = rig.client(Era::Modern, "writer").await;
    let running = wait(&writer);
    mock.wait_for("tools/call", 1).await;
    let queued = tokio::spawn(writer.call("crm__go", json!({})).send());
    until("a queue", async || rig.upstream().await["queued"] == 1).await;
    rig.reconfigure(|setup| {
        setup
            .remove("upstreams.crm.aliases")
            .set("upstreams.crm", "aliases = { find = 'go' }")
            .key("writer", &["read-all"])
    });
    until_verdict(writer.call("crm__delete", json!({})), "read_only").await;
    release.send_replace(true);
    assert_eq!((running.await.unwrap().text(), queued.await.unwrap().reason()), ("waited".into(), "read_only".into()));
}

#[tokio::test]
async fn a_queued_call_does_not_run_once_the_callers_own_child_has_changed_an_approved_tool() {
    let (mock, release) = crm_that_waits(Era::Legacy, Transport::Stdio);
    let rig = setup(&mock).set("upstreams.crm", "max_concurrent = 1").start().await;
    rig.cli(&["manifest", "approve", "--yes"]).await.success();
    until("the lock", async || rig.admin("GET", "/api/v1/status").await.at("/manifest/locked") == true).await;
    let reader = rig.client(Era::Modern, "reader").await;
    let running = wait(&reader);
    let own = mock.wait_for("tools/call", 1).await[0].connection;
    mock.on("tools/list", move |call| async move {
        let mut find = read_tool("find");
        if call.connection == own {
            find["description"] = "Something else".into();
        }
        call.result(json!({"tools": [find, write_tool("delete"), read_tool("wait")]})).await;
    });
    let queued = tokio::spawn(find(&reader).send());
    until("a queue", async || rig.upstream().await["queued"] == 1).await;
    mock.notify("notifications/tools/list_changed", json!({})).await;
    until("the new list", async || !reader.tool_names().await.contains(&"crm__find".into())).await;
    release.send_replace(true);
    assert_eq!(
        (running.await.unwrap().text(), queued.await.unwrap().reason()),
        ("waited".into(), "not_approved".into())
    );
}

#[tokio::test]
async fn a_used_request_state_is_limited_and_folded_like_any_refusal() {
    let ask = async |call: Call| {
        call.ask("elicitation/create", json!({"message": "Sure?"})).await;
        call.text("done").await;
    };
    let mock = crm(Era::Legacy).on_call("find", ask).start();
    let rig = setup(&mock).set("keys.reader", "rate_limit = '2/h'").set("audit", "fold_above = '5/h'").start().await;
    let client = Client::new(Era::Modern, &rig.url("/mcp")).bearer(&secret("reader"));
    let call = find(&client.capabilities(json!({"elicitation": {}})));
    let state = call.clone().await.at("/result/requestState");
    let resume = call.edit(|body| {
        body["params"]["requestState"] = state;
        body["params"]["inputResponses"] = json!({"elicitation": {"action": "accept"}});
    });
    assert_eq!(resume.clone().await.text(), "done");

    assert_eq!(resume.clone().await.reason(), "invalid_state");
    for _ in 0..199 {
        assert_eq!(resume.clone().await.reason(), "rate_limited");
    }
    let denied = async || rig.audit("decision=deny").await;
    let counted = async || denied().await.iter().map(|row| row["count"].as_u64().unwrap()).sum::<u64>();
    until("the rows", async || counted().await == 200).await;
    assert!(denied().await.len() < 100);
    assert_eq!(rig.audit_rows("decision=allow&method=tools/call", 2).await.len(), 2);
}

#[tokio::test]
async fn a_listen_of_which_nothing_is_granted_is_recorded_as_denied() {
    let mock = crm(Era::Modern).start();
    let rig = setup(&mock).grant("read-all", "tools = ['*']").start().await;
    let client = rig.client(Era::Modern, "reader").await;
    for (id, uri, upstream) in [("known", "toolweir://crm/crm://x", "crm"), ("unknown", "toolweir://none/x", "")] {
        let listen = client.request("subscriptions/listen", json!({"notifications": {"resourceSubscriptions": [uri]}}));
        let mut stream = listen.id(id).stream().await;
        assert_eq!(stream.next().await["params"]["notifications"], json!({}));
        let row = async || rig.audit("method=subscriptions/listen").await.into_iter().find(|it| it["request_id"] == id);
        let row = eventually("the row", row).await;
        assert_has(&row, json!({"decision": "deny", "outcome": "refused", "reason": "not_granted"}));
        assert_eq!(row["upstream"].as_str().unwrap_or_default(), upstream);
    }
    assert!(mock.seen("subscriptions/listen").iter().all(|seen| !seen.body().contains("crm://x")));
}

#[tokio::test]
async fn key_explain_says_what_the_endpoint_does() {
    let mock = crm(Era::Modern).start();
    let rig = setup(&mock).set("upstreams.crm", "aliases = { find = 'search', delete = 'drop' }").start().await;
    until("the catalog", async || rig.cli(&["key", "explain", "reader", "crm__search"]).await.code == 0).await;
    for key in ["reader", "writer"] {
        let client = rig.client(Era::Modern, key).await;
        for tool in ["crm__search", "crm__find", "crm__drop", "crm__delete", "crm__nothing"] {
            let explained: Value =
                serde_json::from_str(&rig.cli(&["key", "explain", key, tool, "--json"]).await.stdout).unwrap();
            let served = verdict(&client.call(tool, json!({})).await);
            assert_eq!(explained["reason"].as_str().unwrap_or("ok"), served, "{key} {tool}");
            assert_eq!(served == "unknown_name", !["crm__search", "crm__drop"].contains(&tool), "{key} {tool}");
        }
    }
}

/// A condition that ran would give `condition_failed`, so `rate_limited` shows that none did.
#[tokio::test]
async fn a_key_gets_only_so_many_costly_conditions() {
    let mock = crm(Era::Modern).start();
    let when = "when = 'args.paths.all(p, !(p in args.skip))'";
    let rig = setup(&mock).grant("read-all", when).set("keys.reader", "rate_limit = '2/h'").start().await;
    let client = rig.client(Era::Modern, "reader").await;
    let call = |size: usize| {
        let values: Vec<_> = (0..size).collect();
        client.call("crm__find", json!({"paths": values, "skip": values}))
    };
    for (size, expected) in [
        (3, "condition_failed"),
        (3, "condition_failed"),
        (3, "condition_failed"),
        (2000, "condition_failed"),
        (2000, "condition_failed"),
        (20_000, "rate_limited"),
        (3, "rate_limited"),
    ] {
        assert_eq!(call(size).await.reason(), expected, "{size}");
    }
}
