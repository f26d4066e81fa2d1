//! The rows of the error table that are not about access, each with its audit row.

use super::*;

async fn misbehave(call: Call) {
    match call.arguments()["how"].as_str().unwrap() {
        "hang" => call.closed().await,
        "lose" => call.abort().await,
        "garbage" => call.respond("<html>").await,
        "error" => call.error(-32001, "the upstream's own").await,
        "tool_error" => call.result(json!({"content": [], "isError": true})).await,
        status => {
            call.head(status.parse().unwrap(), &[("retry-after", "7")]).await;
            call.raw("Traceback (most recent call last)").await;
        }
    }
}

#[tokio::test]
async fn each_failure_of_an_upstream_has_its_reason_and_is_never_sent_again() {
    let cases = [
        ("429", 200, 429, "upstream_rate_limited", json!(429)),
        ("500", 200, 502, "upstream_error", json!(500)),
        ("401", 200, 502, "upstream_unauthorized", json!(401)),
        ("garbage", 200, 502, "upstream_invalid", json!(200)),
        ("lose", 200, 502, "upstream_lost", Value::Null),
        ("hang", 200, 504, "upstream_timeout", Value::Null),
    ];
    let mock = crm(Era::Modern).on("tools/call", misbehave).start();
    let rig = cases.iter().fold(setup(&mock), |setup, (how, ..)| setup.upstream(how, &mock));
    let rig = rig.set("upstreams.hang", "timeout = '2s'").start().await;
    let client = rig.client(Era::Legacy, "writer").await;
    for (count, (how, status, code, reason, upstream_status)) in cases.into_iter().enumerate() {
        let reply = client.call(&format!("{how}__delete"), json!({"how": how})).await;
        assert_eq!((reply.status, reply.at("/error/code"), reply.reason()), (status, json!(code), reason.into()));
        assert_has(&reply.at("/error/data"), json!({"upstream": how, "retryable": how == "429"}));
        assert_eq!(reply.header("retry-after"), (how == "429").then_some("7"));
        assert!(!reply.body().contains("127.0.0.1") && !reply.body().contains("Traceback"), "{reply:?}");
        let row = json!({"decision": "allow", "outcome": "failed", "reason": reason, "error_code": code,
                         "upstream_status": upstream_status, "fault": null});
        assert_has(&row_of(&rig, &reply).await, row);
        assert_eq!(mock.calls().len(), count + 1, "{how}");
    }

    let own = client.call("crm__find", json!({"how": "error"})).await;
    assert_eq!(own.error(), json!({"code": -32001, "message": "the upstream's own"}));
    assert_has(&rig.audit_row("tool=find&outcome=failed").await, json!({"error_code": -32001, "reason": null}));
    assert_eq!(client.call("crm__find", json!({"how": "tool_error"})).await.result()["isError"], true);
    rig.audit_row("outcome=tool_error").await;

    mock.stop().await;
    until_verdict(find(&client), "upstream_unreachable").await;
    let reply = client.call("crm__delete", json!({})).await;
    assert_eq!(
        (reply.status, reply.at("/error/code"), reply.at("/error/data/retryable")),
        (200, json!(503), json!(true))
    );
    assert_has(&row_of(&rig, &reply).await, json!({"outcome": "failed", "reason": "upstream_unreachable"}));
}

#[tokio::test]
async fn calls_are_refused_while_the_journal_is_full() {
    let mock = crm(Era::Modern).start();
    let rig = setup(&mock).set("audit", "max_journal = '4KiB'").start().await;
    let store = rusqlite::Connection::open(rig.dir().join(".toolweir/audit.db")).unwrap();
    store.busy_timeout(PATIENCE).unwrap();
    store.execute_batch("BEGIN IMMEDIATE").unwrap();
    let client = rig.client(Era::Modern, "reader").await;
    until_verdict(find(&client), "audit_unavailable").await;
    let before = mock.calls().len();
    let reply = find(&client).await;
    assert_eq!(
        (reply.status, reply.at("/error/code"), reply.at("/error/data/retryable")),
        (200, json!(503), json!(true))
    );
    assert_eq!(mock.calls().len(), before);
    Request::get(&rig.url("/readyz")).await.expect_status(503);
    Request::get(&rig.url("/healthz")).await.expect_status(200);
    drop(store);
    rig.audit_rows("outcome=ok", before).await;
    until_verdict(find(&client), "ok").await;
}

#[tokio::test]
async fn a_refusal_with_no_id_to_match_is_an_http_error() {
    let mock = crm(Era::Modern).start();
    let rig = setup(&mock).start().await;
    let elsewhere = rig.client(Era::Legacy, "reader").await.at(&rig.url("/mcp/hr"));
    for request in [elsewhere.http("GET"), elsewhere.notify("notifications/initialized", json!({}))] {
        assert_eq!(request.await.expect_status(403).reason(), "not_granted");
    }
}

#[tokio::test]
async fn a_legacy_session_is_told_to_wait_with_http_200_and_every_other_request_with_429() {
    let mock = crm(Era::Modern).on_call("delete", async |call| call.head(429, &[("retry-after", "7")]).await).start();
    let rig = setup(&mock).set("keys.reader", "rate_limit = '1/h'").start().await;
    find(&rig.client(Era::Modern, "reader").await).await.text();
    for (key, tool, reason) in
        [("reader", "crm__find", "rate_limited"), ("writer", "crm__delete", "upstream_rate_limited")]
    {
        let call = async |era| rig.client(era, key).await.call(tool, json!({}));
        let in_session = call(Era::Legacy).await;
        let sessionless = in_session.clone().without("mcp-session-id");
        for (request, status) in [(in_session, 200), (sessionless, 429), (call(Era::Modern).await, 429)] {
            let reply = request.await;
            assert_eq!((reply.status, reply.reason(), reply.at("/error/code")), (status, reason.into(), json!(429)));
            assert!(reply.header("retry-after").is_some());
        }
    }
}

#[tokio::test]
async fn the_message_of_an_error_names_its_row() {
    let mut strict = read_tool("strict");
    strict["inputSchema"] = json!({"type": "object", "required": ["id"]});
    let mock = crm(Era::Modern).define(strict).on_call("find", async |call| call.head(500, &[]).await).start();
    let rig = setup(&mock).start().await;
    for (era, tool, pointer) in [
        (Era::Modern, "delete", "/error/message"),
        (Era::Legacy, "find", "/error/message"),
        (Era::Modern, "strict", "/result/content/0/text"),
    ] {
        let message = rig.client(era, "reader").await.call(&format!("crm__{tool}"), json!({})).await.at(pointer);
        let id = rig.audit_row(&format!("tool={tool}")).await["id"].clone();
        assert!(message.as_str().unwrap().ends_with(&format!(" Audit id: {}", id.as_str().unwrap())), "{message}");
    }
}
