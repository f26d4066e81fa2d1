//! Chaos mode: what each fault shows the caller and the audit log, and whom it leaves alone.

use std::time::{Duration, Instant};

use futures_util::future::join_all;

use crate::rig::*;

const LIST_CHANGED: &str = "notifications/tools/list_changed";

/// `echo` and `steps` work. Every other tool really fails, in the way that its name says.
fn failing_mock(era: Era, transport: Transport) -> Mock {
    let status = |status, headers: &'static [_]| move |call: Call| async move { call.head(status, headers).await };
    let tools = ["echo", "steps", "hang", "429", "500", "503", "401", "is_error", "vanish", "cut", "garbage"];
    (tools.into_iter().fold(Mock::builder(era).transport(transport), MockBuilder::write_tool))
        .on_call("steps", |call| async move {
            for step in 1..=3 {
                call.progress(step).await;
            }
            call.text("done").await;
        })
        .on_call("hang", |call| async move { call.closed().await })
        .on_call("429", status(429, &[("retry-after", "7")]))
        .on_call("500", status(500, &[]))
        .on_call("503", status(503, &[("retry-after", "7")]))
        .on_call("401", status(401, &[]))
        .on_call("is_error", |call| async move {
            call.result(json!({"content": [{"type": "text", "text": "The tool failed."}], "isError": true})).await;
        })
        .on_call("vanish", |call| async move { call.abort().await })
        .on_call("cut", |call| async move {
            call.progress(1).await;
            call.abort().await;
        })
        .on_call("garbage", |call| async move { call.respond("{\"jsonrpc\":").await })
        .start()
}

async fn gateway(mock: &Mock, settings: &str) -> Rig {
    let rig = Rig::builder().upstream("crm", mock).set("upstreams.crm", settings).standard_keys().chaos().start().await;
    // Starts the caller's own session or child, so that no later call has to wait for that.
    let client = rig.client(Era::Modern, "writer").await;
    until("a first answer", async || client.call("crm__echo", json!({})).await.json()["result"].is_object()).await;
    rig
}

/// All that a client can see of a reply, less what differs between any two.
fn seen(reply: &Reply) -> Value {
    let mut messages = reply.messages();
    let last = messages.last_mut().unwrap();
    if let Some(data) = last.pointer_mut("/error/data") {
        let id = data["audit_id"].take();
        let message = last["error"]["message"].as_str().unwrap().strip_suffix(id.as_str().unwrap());
        last["error"]["message"] = message.unwrap().into();
    }
    json!({"status": reply.status, "retry-after": reply.header("retry-after"), "messages": messages})
}

fn ending(row: &Value) -> Value {
    json!(["decision", "outcome", "reason", "error_code", "upstream_status"].map(|field| &row[field]))
}

fn runs(mock: &Mock, tool: &str) -> usize {
    mock.calls().iter().filter(|call| call.params()["name"] == tool).count()
}

async fn clear(rig: &Rig) {
    assert!(rig.admin("DELETE", "/api/v1/faults").await.status < 300);
}

async fn looks_like_the_real_failure(client_era: Era, upstream_era: Era, transport: Transport) {
    let mock = failing_mock(upstream_era, transport);
    let rig = gateway(&mock, "breaker.failures = 100").await;
    let client = rig.client(client_era, "writer").await;
    // The fault, the tool that really fails so, what the row says, and whether the call runs.
    let cases = [
        (json!({"kind": "rate_limit", "retry_after": "7s"}), "429", "upstream_rate_limited", false),
        (json!({"kind": "status"}), "500", "upstream_error", false),
        (json!({"kind": "status", "status": 503, "retry_after": "7s"}), "503", "upstream_error", false),
        (json!({"kind": "revoke"}), "401", "upstream_unauthorized", false),
        (json!({"kind": "corrupt"}), "garbage", "upstream_invalid", true),
        (json!({"kind": "tool_error"}), "is_error", "", false),
        (json!({"kind": "lose_reply"}), "vanish", "upstream_lost", true),
        (json!({"kind": "cut_stream"}), "cut", "upstream_lost", true),
        (json!({"kind": "drop"}), "", "upstream_unreachable", false),
    ];
    for (number, (fault, real_tool, reason, runs_anyway)) in cases.into_iter().enumerate() {
        let kind = &fault["kind"];
        let case = format!("{fault} {client_era:?} {upstream_era:?} {transport:?}");
        let call =
            |tool: &str| client.call(&format!("crm__{tool}"), json!({})).id(number + 100).meta("progressToken", 1);
        let tool = if kind == "cut_stream" { "steps" } else { "echo" };
        let before = runs(&mock, tool);
        rig.add_fault(fault.clone()).await;
        let injected = call(tool).await;
        clear(&rig).await;
        assert_eq!(runs(&mock, tool) - before, usize::from(runs_anyway), "{case}");
        let query = format!("request_id={}", number + 100);
        let row = rig.audit_row(&query).await;
        assert_eq!((&row["fault"], row["reason"].as_str().unwrap_or_default()), (kind, reason), "{case}");
        assert_eq!(injected.json()["error"]["data"]["reason"], row["reason"], "{case}");

        // A child has no HTTP status, its garbage counts as logging, and it is started again when it is gone.
        if transport == Transport::Stdio && !["is_error", "vanish", "cut"].contains(&real_tool) {
            continue;
        }
        if kind == "drop" {
            mock.stop().await;
            until("the outage", async || client.call("crm__echo", json!({})).await.reason() == reason).await;
        }
        let real = call(if kind == "drop" { tool } else { real_tool }).await;
        assert_eq!(seen(&injected), seen(&real), "{case}");
        let real_row = rig.audit_rows(&query, 2).await.remove(0);
        assert_eq!(real_row["fault"], Value::Null);
        assert_eq!(ending(&row), ending(&real_row), "{case}");
    }
}

#[tokio::test]
async fn faults_look_like_real_failures_over_http() {
    join_all(Era::PAIRS.map(|(client, upstream)| looks_like_the_real_failure(client, upstream, Transport::Json))).await;
}

#[tokio::test]
async fn faults_look_like_real_failures_over_stdio() {
    join_all(Era::BOTH.map(|era| looks_like_the_real_failure(Era::Modern, era, Transport::Stdio))).await;
}

#[tokio::test]
async fn slow_faults_take_their_time_and_end_at_the_timeout() {
    let check = async |transport| {
        let mock = failing_mock(Era::Modern, transport);
        let rig = gateway(&mock, "timeout = '2s'").await;
        let client = rig.client(Era::Modern, "writer").await;
        let large = "x".repeat(1000);
        // The fault, its least duration in milliseconds, and whether it outlasts the timeout.
        let cases = [
            (json!({"kind": "latency", "delay": "200ms", "jitter": "50ms"}), 200, false),
            (json!({"kind": "slow_stream", "delay": "30ms", "bytes": 100}), 300, false),
            (json!({"kind": "timeout"}), 2000, true),
            (json!({"kind": "latency", "delay": "1h"}), 2000, true),
            (json!({"kind": "slow_stream", "delay": "1s", "bytes": 1}), 2000, true),
        ];
        // Each fault strikes once, and they overlap to save time.
        let mut calls = Vec::new();
        for (mut fault, least, times_out) in cases {
            fault["count"] = json!(1);
            rig.add_fault(fault.clone()).await;
            let started = Instant::now();
            let call = client.call("crm__echo", json!({"text": large})).id(77);
            calls.push((fault, least, times_out, tokio::spawn(async move { (call.await, started.elapsed()) })));
            until("the hit", async || rig.faults().await.is_empty()).await;
        }
        let real = seen(&client.call("crm__hang", json!({})).id(77).await);
        for (fault, least, times_out, call) in calls {
            let (reply, took) = call.await.unwrap();
            assert!(took >= Duration::from_millis(least), "{fault} took {took:?}");
            if times_out {
                assert_eq!(seen(&reply), real, "{fault}");
            } else {
                assert!(reply.text().contains(&large), "{fault}");
            }
        }
        let rows = rig.audit_rows("faulted=true", 5).await;
        let endings: Vec<_> = rows.iter().rev().map(|row| json!([row["fault"], row["reason"]])).collect();
        let late = "upstream_timeout";
        let expected = json!([
            ["latency", null],
            ["slow_stream", null],
            ["timeout", late],
            ["latency", late],
            ["slow_stream", late]
        ]);
        assert_eq!(json!(endings), expected);
        assert!(rows.iter().all(|row| row["upstream_us"].as_u64().unwrap() >= 200_000), "{rows:#?}");
    };
    join_all([Transport::Json, Transport::Stdio].map(check)).await;
}

#[tokio::test]
async fn a_cut_lets_through_the_messages_that_fit() {
    let mock = failing_mock(Era::Modern, Transport::Sse);
    let rig = gateway(&mock, "").await;
    let client = rig.client(Era::Modern, "writer").await;
    // A notification has about 100 bytes.
    for (bytes, notifications) in [(0, 0), (250, 2), (100_000, 3)] {
        rig.add_fault(json!({"kind": "cut_stream", "bytes": bytes, "count": 1})).await;
        let reply = client.call("crm__steps", json!({})).meta("progressToken", 1).await;
        assert_eq!((reply.messages().len() - 1, &*reply.reason()), (notifications, "upstream_lost"));
    }
}

#[tokio::test]
async fn forget_session_renews_the_selected_callers_session_alone() {
    for transport in [Transport::Json, Transport::Stdio] {
        let mock = Mock::builder(Era::Legacy).transport(transport).tool("echo").start();
        let rig = gateway(&mock, "").await;
        let session_of = async |key| {
            assert_eq!(rig.client(Era::Modern, key).await.call("crm__echo", json!({})).await.text(), "{}");
            let call = mock.calls().pop().unwrap();
            call.header("mcp-session-id").map_or(call.connection.to_string(), String::from)
        };
        let before = [session_of("reader").await, session_of("writer").await];
        rig.add_fault(json!({"kind": "forget_session", "key": "reader"})).await;
        assert_ne!(session_of("reader").await, before[0]);
        assert_eq!(session_of("writer").await, before[1]);
        assert_eq!(rig.audit_row("fault=forget_session").await["outcome"], "ok");
    }
}

#[tokio::test]
async fn seeds_repeat_and_count_ttl_and_selectors_hold() {
    let mock = Mock::builder(Era::Modern).tool("echo").tool("other").start();
    let rig = Rig::builder().upstream("crm", &mock).upstream("erp", &mock).standard_keys().chaos().start().await;
    let reader = rig.client(Era::Modern, "reader").await;
    let writer = rig.client(Era::Legacy, "writer").await;
    let fails = async |client: &Client, tool| client.call(tool, json!({})).await.json()["error"].is_object();
    let pattern = async |seed, with_others| {
        rig.add_fault(json!({"kind": "status", "key": "reader", "probability": 0.5, "seed": seed})).await;
        let mut struck = Vec::new();
        for _ in 0..24 {
            struck.push(fails(&reader, "crm__echo").await);
            // Calls that it does not select use up none of its dice.
            assert!(!(with_others && fails(&writer, "crm__echo").await));
        }
        let listed = rig.admin("GET", "/api/v1/faults").await.at("/items/0/hits");
        assert_eq!(listed, struck.iter().filter(|struck| **struck).count());
        clear(&rig).await;
        struck
    };
    let first = pattern(7, false).await;
    assert!(first.contains(&true) && first.contains(&false));
    assert_eq!(first, pattern(7, true).await);
    assert_ne!(first, pattern(8, false).await);

    let narrow =
        json!({"kind": "drop", "upstream": "c*", "tool": "ec*", "key": "read*", "method": "tools/*", "count": 2});
    rig.add_fault(narrow).await;
    rig.add_fault(json!({"kind": "drop", "method": "prompts/get"})).await;
    assert!(!fails(&writer, "crm__echo").await && !fails(&reader, "erp__echo").await);
    assert!(!fails(&reader, "crm__other").await);
    assert!(fails(&reader, "crm__echo").await && fails(&reader, "crm__echo").await);
    assert!(!fails(&reader, "crm__echo").await);

    rig.add_fault(json!({"kind": "drop", "ttl": "300ms"})).await;
    until("the fault to expire", async || !fails(&reader, "crm__echo").await).await;
}

#[tokio::test]
async fn callers_that_a_fault_does_not_select_never_notice() {
    for transport in [Transport::Json, Transport::Stdio] {
        let mock = Mock::builder(Era::Legacy).transport(transport).tool("echo").start();
        let rig =
            gateway(&mock, "isolation = 'shared'\nmax_concurrent = 1\nmax_queued = 1\nbreaker.failures = 1").await;
        let reader = rig.client(Era::Modern, "reader").await;
        let writer = rig.client(Era::Modern, "writer").await;
        let handshakes = mock.seen("initialize").len();
        for kind in ["drop", "status", "revoke", "rate_limit", "lose_reply", "cut_stream", "corrupt", "forget_session"]
        {
            rig.add_fault(json!({"kind": kind, "key": "reader", "count": 2})).await;
            for _ in 0..2 {
                reader.call("crm__echo", json!({})).await;
                assert_eq!(writer.call("crm__echo", json!({})).await.text(), "{}", "{kind}");
            }
        }
        for mut fault in [json!({"kind": "timeout"}), json!({"kind": "latency", "delay": "1h"})] {
            fault["key"] = json!("reader");
            fault["count"] = json!(1);
            rig.add_fault(fault).await;
            let waiting = tokio::spawn(reader.call("crm__echo", json!({})).send());
            until("the hit", async || rig.faults().await.is_empty()).await;
            assert_eq!(writer.call("crm__echo", json!({})).await.text(), "{}");
            assert!(!waiting.is_finished());
        }
        assert_eq!(mock.seen("initialize").len(), handshakes);
        assert_eq!(reader.call("crm__echo", json!({})).await.text(), "{}");
    }
}

#[tokio::test]
async fn a_drop_for_everyone_shows_as_an_outage() {
    let mock = Mock::builder(Era::Modern).tool("echo").start();
    let rig = gateway(&mock, "").await;
    let client = rig.client(Era::Modern, "reader").await;
    let shown = async || {
        let toolsets = client.call("list_toolsets", json!({})).await.at("/result/structuredContent/toolsets/0/status");
        let upstream = rig.upstream().await;
        assert_eq!(upstream["status"], toolsets);
        (toolsets, upstream["since"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap())
    };
    rig.add_fault(json!({"kind": "drop", "key": "writer"})).await;
    assert_eq!(shown().await.0, "ready");
    let before = jiff::Timestamp::now();
    rig.add_fault(json!({"kind": "drop", "upstream": "crm"})).await;
    let (status, since) = shown().await;
    assert!(status == "unreachable" && since >= before, "{status} {since}");
    assert!(client.tool_names().await.contains(&"crm__echo".into()));
    clear(&rig).await;
    assert_eq!(shown().await.0, "ready");
}

#[tokio::test]
async fn a_hidden_tool_leaves_and_returns_with_list_changed() {
    for (era, transport) in [(Era::Legacy, Transport::Json), (Era::Modern, Transport::Stdio)] {
        let mock = Mock::builder(Era::Modern).transport(transport).tool("echo").tool("find").start();
        let rig = gateway(&mock, "isolation = 'shared'").await;
        let reader = rig.client(era, "reader").await;
        let writer = rig.client(era, "writer").await;
        let lists_it = async |client: &Client| client.tool_names().await.contains(&"crm__find".into());
        let mut stream = reader.listen(&[]).await;

        rig.add_fault(json!({"kind": "hide_tool", "tool": "find", "key": "reader"})).await;
        stream.next_of(LIST_CHANGED).await;
        assert!(!lists_it(&reader).await && lists_it(&writer).await);
        let injected = reader.call("crm__find", json!({})).id(1).await;
        assert_eq!(writer.call("crm__find", json!({})).await.text(), "{}");
        assert_eq!(rig.audit_row("fault=hide_tool").await["reason"], "unknown_name");
        clear(&rig).await;
        stream.next_of(LIST_CHANGED).await;

        rig.add_fault(json!({"kind": "hide_tool", "tool": "find", "ttl": "2s"})).await;
        stream.next_of(LIST_CHANGED).await;
        stream.next_of(LIST_CHANGED).await;
        assert!(lists_it(&reader).await);

        mock.set_tools(vec![read_tool("echo")]);
        mock.notify(LIST_CHANGED, json!({})).await;
        until("the real withdrawal", async || !lists_it(&reader).await).await;
        assert_eq!(seen(&injected), seen(&reader.call("crm__find", json!({})).id(1).await));
    }
}

#[tokio::test]
async fn a_subscription_can_be_struck() {
    let mock = Mock::builder(Era::Legacy)
        .describe("capabilities", json!({"tools": {}, "resources": {"subscribe": true}}))
        .tool("echo")
        .start();
    let rig = gateway(&mock, "").await;
    let client = rig.client_at("/mcp/crm", Era::Legacy, "reader").await;
    let subscribe = || client.request("resources/subscribe", json!({"uri": "file:///a"}));
    rig.add_fault(json!({"kind": "status", "method": "resources/subscribe", "count": 1})).await;
    assert_eq!(subscribe().await.reason(), "upstream_error");
    assert_eq!(rig.audit_row("fault=status").await["method"], "resources/subscribe");
    assert_eq!(subscribe().await.result(), json!({}));
}

#[tokio::test]
async fn changes_are_audited_and_need_chaos_mode() {
    let mock = Mock::builder(Era::Modern).tool("echo").start();
    let rig = gateway(&mock, "").await;
    let id = rig.add_fault(json!({"kind": "drop", "upstream": "crm"})).await["id"].as_str().unwrap().to_owned();
    assert!(rig.admin("DELETE", &format!("/api/v1/faults/{id}")).await.status < 300);
    for method in ["faults/add", "faults/remove"] {
        let row = rig.audit_row(&format!("kind=admin&method={method}")).await;
        assert!(row["upstream"] == "crm" && row["detail"].as_str().unwrap().contains(&id), "{row}");
    }
    let add = async |fault| rig.admin("POST", "/api/v1/faults").json(&fault).await;
    let futile = add(json!({"kind": "drop", "method": "tools/list"})).await;
    assert!(futile.status >= 400 && futile.body().contains("answers lists and handshakes itself"), "{futile:?}");

    rig.add_fault(json!({"kind": "drop"})).await;
    rig.reconfigure(|setup| setup.remove("chaos"));
    let client = rig.client(Era::Modern, "reader").await;
    until("the fault to end", async || client.call("crm__echo", json!({})).await.json()["result"].is_object()).await;
    rig.audit_rows("method=config/reload", 1).await;
    let refused = add(json!({"kind": "drop"})).await;
    assert!(refused.status >= 400 && refused.body().contains("chaos mode is off"), "{refused:?}");
}
