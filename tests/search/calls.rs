//! `call_read_tool` and `call_write_tool`.

use super::*;

#[tokio::test]
async fn the_real_tool_is_called_with_its_arguments_bytes_and_has_the_only_row() {
    const ARGUMENTS: &str = r#"{ "z":1.50e0, "a":"\u00e9", "n":12345678901234567890123 }"#;
    for (client_era, upstream_era) in Era::PAIRS {
        let git = tracker(upstream_era).start();
        let rig = start(&git).await;
        let client = rig.client_at(SEARCH, client_era, "writer").await;
        let call = through(&client, WRITE, "git__create_issue", json!("ARGS")).meta("com.example/mark", 7);
        assert_eq!(call.replace(r#""ARGS""#, ARGUMENTS).await.text(), ARGUMENTS);
        assert_eq!(client.call(READ, json!({"name": "git__list_issues"})).await.text(), "{}");
        assert_eq!(git.calls()[0].member(&["params", "_meta", "com.example/mark"]), Some("7"));

        let rows = rig.audit_rows("method=tools/call", 2).await;
        let rows: Vec<_> = rows.iter().map(|row| json!([row["upstream"], row["tool"], row["access"]])).collect();
        assert_eq!(rows, [json!(["git", "list_issues", "read"]), json!(["git", "create_issue", "write"])]);
    }
}

#[tokio::test]
async fn the_read_tool_runs_no_write_and_the_write_tool_gives_no_access() {
    let git = tracker(Era::Modern).start();
    let rig = start(&git).await;
    for era in Era::BOTH {
        let writer = rig.client_at(SEARCH, era, "writer").await;
        let told = complaint(&through(&writer, READ, "git__create_issue", json!({})).await);
        assert!(told.ends_with("Call it with call_write_tool."), "{told}");
        let nested = json!({"name": "git__create_issue", "arguments": {}});
        assert!(complaint(&through(&writer, READ, WRITE, nested).await).starts_with("There is no tool"));

        let reader = rig.client_at(SEARCH, era, "reader").await;
        assert_eq!(through(&reader, WRITE, "git__create_issue", json!({})).await.reason(), "read_only");
        assert!(git.calls().iter().all(|call| call.params()["name"] == "list_issues"));
        assert_eq!(through(&reader, WRITE, "git__list_issues", json!({})).await.text(), "{}");
    }
    let row = &rig.audit_rows("tool=create_issue&key=writer", 2).await[0];
    assert_eq!((&row["reason"], &row["error_code"]), (&json!("wrong_call_tool"), &Value::Null), "{row}");
}

#[tokio::test]
async fn conditions_faults_and_the_rate_limit_apply_once() {
    let git = tracker(Era::Modern).start();
    let setup =
        Rig::builder().upstream("git", &git).chaos().grant("low", "upstreams = ['git']\nwhen = 'args.number < 9'");
    let rig = setup.key("k", &["low"]).set("keys.k", "rate_limit = '3/h'").start().await;
    let client = rig.client_at(SEARCH, Era::Modern, "k").await;
    let get = |number: u32| through(&client, READ, "git__getIssue", json!({"number": number}));
    assert_eq!(get(9).await.reason(), "condition_failed");
    assert_eq!(get(1).replace(r#""number":1"#, r#""number":1,"Number":9"#).await.reason(), "ambiguous_arguments");
    assert_eq!(names(&client, "get issue").await[0], "git__getIssue");
    get(1).await.text();
    get(2).await.text();
    rig.add_fault(json!({"kind": "drop", "upstream": "git", "tool": "getIssue"})).await;
    assert_eq!(get(3).await.reason(), "upstream_unreachable");
    assert_eq!(get(4).await.reason(), "rate_limited");
    assert_eq!(git.calls().len(), 2);
}

#[tokio::test]
async fn a_wrong_name_or_bad_arguments_are_told_so_that_they_can_be_mended() {
    let git = tracker(Era::Legacy).start();
    let rig = start(&git).await;
    for era in Era::BOTH {
        let client = rig.client_at(SEARCH, era, "writer").await;
        for name in ["create_issue", "git__craete_issue", "github__createIssue", "mcp__toolweir__git__create_issue"] {
            let told = complaint(&through(&client, WRITE, name, json!({})).await);
            assert!(told.contains("The nearest names are: git__create_issue (call_write_tool)"), "{told}");
        }
        for (arguments, advice) in [
            (json!({"name": "git__getIssue", "arguments": {"number": "7"}}), r#""required":["number"]"#),
            (json!({"name": "git__getIssue", "arguments": r#"{"number":7}"#}), "not a string"),
            (json!({"name": "git__getIssue", "arguments": [7]}), "must be an object"),
            (json!({"name": "git__list_issues", "project": "web"}), r#""project" is unknown"#),
            (json!({"tool": "git__getIssue"}), "`name` must be"),
            (Value::Null, "must be an object"),
        ] {
            let told = complaint(&client.call(READ, arguments).await);
            assert!(told.contains(advice), "{told}");
        }
    }
    assert!(git.calls().is_empty());
    assert_eq!(rig.audit_rows("tool=craete_issue", 2).await[0]["reason"], "unknown_name");
}

#[tokio::test]
async fn what_two_parsers_could_read_differently_is_refused() {
    let git = tracker(Era::Modern).start();
    let rig = start(&git).await;
    for era in Era::BOTH {
        let client = rig.client_at(SEARCH, era, "writer").await;
        let name = r#""name":"git__list_issues""#;
        for more in [r#""name":"x""#, r#""Name":"x""#, r#""n\u0061me":"x""#, r#""arguments":{}"#, r#""argumentſ":{}"#]
        {
            let call = through(&client, READ, "git__list_issues", json!({})).replace(name, &format!("{name},{more}"));
            assert_eq!(call.await.expect_status(400).reason(), "invalid_request", "{more}");
        }
        let outer = r#""name":"call_read_tool""#;
        let call = through(&client, READ, "git__list_issues", json!({}));
        assert_eq!(call.replace(outer, &format!(r#"{outer},"Arguments":{{}}"#)).await.reason(), "invalid_request");
    }
    assert!(git.calls().is_empty());
}

#[tokio::test]
async fn headers_name_the_call_tool_and_the_upstream_gets_the_real_tools() {
    let git = tracker(Era::Modern).start();
    let rig = start(&git).await;
    let client = rig.client_at(SEARCH, Era::Modern, "reader").await;
    let call = through(&client, READ, "git__getIssue", json!({"number": 7, "project": "web"}));
    for (header, value) in [("mcp-name", "git__getIssue"), ("mcp-name", WRITE), ("mcp-param-project", "app")] {
        assert_eq!(call.clone().header(header, value).await.reason(), "header_mismatch");
    }
    call.await.text();
    let seen = &git.calls()[0];
    assert_eq!((seen.header("mcp-name"), seen.header("mcp-param-project")), (Some("getIssue"), Some("web")));
}

#[tokio::test]
async fn a_tool_that_becomes_a_write_tool_while_its_call_waits_does_not_run() {
    let (release, released) = tokio::sync::watch::channel(false);
    let git = tracker(Era::Modern).on_call("getIssue", move |call| {
        let mut released = released.clone();
        async move {
            released.changed().await.unwrap();
            call.text("done").await;
        }
    });
    let git = git.start();
    let rig = Rig::builder()
        .upstream("git", &git)
        .set("upstreams.git", "max_concurrent = 1\nmax_queued = 1")
        .standard_keys()
        .start()
        .await;
    let client = rig.client_at(SEARCH, Era::Modern, "writer").await;
    let first = tokio::spawn(through(&client, READ, "git__getIssue", json!({"number": 1})).send());
    git.wait_for("tools/call", 1).await;
    // When one of two finds the queue full, the other is in it.
    let two = [1, 2].map(|_| tokio::spawn(through(&client, READ, "git__list_issues", json!({})).send()));
    let (refused, _, mut queued) = futures_util::future::select_all(two).await;
    assert_eq!(refused.unwrap().reason(), "overloaded");
    rig.reconfigure(|setup| setup.set("upstreams.git", "write_tools = ['list_issues']"));
    until("the new class", async || {
        search(&client, json!({"query": "list_issues"})).await["tools"][0]["call_with"] == WRITE
    })
    .await;
    release.send_replace(true);
    assert_eq!(first.await.unwrap().text(), "done");
    assert_eq!((&*queued.remove(0).await.unwrap().reason(), git.calls().len()), ("wrong_call_tool", 1));
}

#[tokio::test]
async fn a_batch_may_search_and_call() {
    let git = tracker(Era::Legacy).start();
    let rig = start(&git).await;
    let client = Client::new(Era::Legacy, &rig.url(SEARCH)).revision("2025-03-26").bearer(&secret("reader"));
    let client = client.connect().await;
    let calls = [
        client.call("search_tools", json!({"query": "list issues"})),
        through(&client, READ, "git__list_issues", json!({"page": 2})),
        through(&client, WRITE, "git__create_issue", json!({})),
    ];
    let batch: Value = calls.iter().map(|call| serde_json::from_slice::<Value>(&call.bytes()).unwrap()).collect();
    let mut replies: Vec<Value> = serde_json::from_slice(&client.post(batch.to_string()).await.bytes).unwrap();
    replies.sort_by_key(|reply| reply["id"].as_u64());
    assert_eq!(replies[0]["result"]["structuredContent"]["tools"][0]["name"], "git__list_issues");
    assert_eq!(replies[1]["result"]["content"][0]["text"], r#"{"page":2}"#);
    assert_eq!(replies[2]["error"]["data"]["reason"], "read_only");
}

#[tokio::test]
async fn progress_and_cancellation_pass() {
    for (client_era, upstream_era) in Era::PAIRS {
        let (hung_up, mut noticed) = tokio::sync::watch::channel(false);
        let git = tracker(upstream_era).on_call("list_issues", move |call| {
            let hung_up = hung_up.clone();
            async move {
                call.progress(1).await;
                call.closed().await;
                hung_up.send_replace(true);
            }
        });
        let git = git.start();
        let rig = start(&git).await;
        let client = rig.client_at(SEARCH, client_era, "reader").await;
        let call = through(&client, READ, "git__list_issues", json!({})).id(77).meta("progressToken", "mine");
        let mut stream = call.stream().await;
        assert_eq!(stream.next_of("notifications/progress").await["params"]["progressToken"], "mine");
        match client_era {
            Era::Legacy => drop(client.notify("notifications/cancelled", json!({"requestId": 77})).await),
            Era::Modern => drop(stream),
        }
        match upstream_era {
            Era::Legacy => drop(git.wait_for("notifications/cancelled", 1).await),
            Era::Modern => within("the upstream to notice", noticed.changed()).await.unwrap(),
        }
        assert_eq!(rig.audit_row("tool=list_issues").await["outcome"], "cancelled");
    }
}
