//! What the audit log says of a request.

use super::*;

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

#[tokio::test]
async fn a_row_says_who_what_why_and_how_long() {
    let mock = crm(Era::Modern).start();
    let rig = setup(&mock).set("audit", "node = 'node-1'").start().await;
    let digest = rig.cli(&["validate", "--json"]).await.json()["digest"].take();
    let mut digests = Vec::new();
    for era in Era::BOTH {
        let request = rig.client(era, "writer").await.call("crm__delete", json!({"id": 7})).id(era.revision());
        let reply = request.clone().await;
        let row = rig.audit_row(&format!("request_id={}", era.revision())).await;
        let expected = json!({
            "kind": "request", "count": 1, "node": "node-1", "config_digest": digest, "trace_id": null,
            "key": "writer", "actor": "writer@example.com", "client": "rig/1", "address": "127.0.0.1",
            "protocol": era.revision(), "method": "tools/call", "upstream": "crm", "tool": "delete", "access": "write",
            "decision": "allow", "grant": "write-all", "reason": null, "outcome": "ok", "upstream_status": 200,
            "error_code": null, "fault": null, "request_bytes": request.bytes().len(),
            "response_bytes": reply.bytes.len(), "arguments": null, "result": null,
        });
        assert_has(&row, expected);
        assert_eq!(row["session"].is_string(), era == Era::Legacy);
        let [total, upstream, gateway] =
            ["total_us", "upstream_us", "gateway_us"].map(|time| row[time].as_u64().unwrap());
        assert!(upstream > 0 && total.abs_diff(upstream + gateway) <= 1, "{row:#}");
        assert!(row["time"].as_str().unwrap().parse::<jiff::Timestamp>().is_ok());
        digests.push(row["args_digest"].as_str().unwrap().to_owned());
    }
    rig.client(Era::Modern, "reader").await.call("crm__find", json!({"id": 8})).await.result();
    assert_eq!(digests[0], digests[1]);
    assert_ne!(rig.audit_row("tool=find").await["args_digest"], digests[0]);
}

#[tokio::test]
async fn the_trace_id_comes_from_meta_or_else_the_header() {
    let mock = crm(Era::Modern).start();
    let rig = setup(&mock).start().await;
    let client = rig.client(Era::Modern, "reader").await;
    let parent = |trace: &str| format!("00-{trace}-00f067aa0ba902b7-01");
    let requests = [
        find(&client).header("traceparent", &parent(TRACE)),
        find(&client).header("traceparent", &parent(&"a".repeat(32))).meta("traceparent", parent(TRACE)),
        client.call("crm__delete", json!({})).meta("traceparent", parent(TRACE)),
        find(&client).header("traceparent", &parent(&"0".repeat(32))).meta("traceparent", "nonsense"),
    ];
    for request in requests {
        request.await;
    }
    let traces: Vec<_> =
        rig.audit_rows("method=tools/call", 4).await.iter().map(|row| row["trace_id"].clone()).collect();
    assert_eq!(json!(traces), json!([null, TRACE, TRACE, TRACE]));
}

#[tokio::test]
async fn a_flood_of_refusals_folds_and_calls_never_do() {
    let mock = crm(Era::Modern).start();
    let rig = setup(&mock).set("audit", "fold_above = '5/h'").start().await;
    let client = rig.client(Era::Modern, "reader").await;
    let stranger = rig.client(Era::Modern, "nobody").await;
    let refusals = (0..100).flat_map(|_| [client.call("crm__delete", json!({})).send(), find(&stranger).send()]);
    let refusals = futures_util::future::join_all(refusals).await;
    for _ in 0..20 {
        find(&client).await.result();
    }
    for reason in ["read_only", "unknown_key"] {
        let counted = |rows: &Vec<Value>| rows.iter().map(|row| row["count"].as_u64().unwrap()).sum::<u64>() == 100;
        let rows =
            eventually(reason, async || Some(rig.audit(&format!("reason={reason}")).await).filter(counted)).await;
        assert!(rows.len() < 100, "{rows:#?}");
    }
    row_of(&rig, refusals.last().unwrap()).await;
    assert!(rig.audit_rows("outcome=ok", 20).await.iter().all(|row| row["count"] == 1));
}

#[tokio::test]
async fn a_long_call_holds_back_no_row_and_a_caller_that_hangs_up_cancels_it() {
    let (mock, _release) = crm_that_waits(Era::Modern, Transport::Json);
    let rig = setup(&mock).start().await;
    let client = rig.client(Era::Modern, "reader").await;
    let call = wait(&client);
    mock.wait_for("tools/call", 1).await;
    client.call(&"x".repeat(100_000), json!({})).without("mcp-name").await;
    assert!(rig.audit_row("decision=deny").await["tool"].as_str().unwrap().len() <= 1024);
    call.abort();
    assert_has(&rig.audit_row("tool=wait").await, json!({"decision": "allow", "outcome": "cancelled"}));
}
