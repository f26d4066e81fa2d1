//! Each of `[limits]` holds, and no one caller can use up one that is shared.

use tokio::io::AsyncWriteExt;

use super::{raw::*, *};

/// Three keys that may read.
async fn callers(rig: &Rig, era: Era) -> [Client; 3] {
    [rig.client(era, "reader").await, rig.client(era, "writer").await, rig.client(era, "third").await]
}

fn limited(mock: &Mock, limits: &str) -> Setup {
    setup(mock).key("third", &["read-all"]).set("limits", limits)
}

#[tokio::test]
async fn requests_and_replies_have_a_largest_size() {
    let mock = crm(Era::Modern).on_call("delete", |call| async move { call.text(&"x".repeat(6000)).await }).start();
    let rig = limited(&mock, "max_request = 1000\nmax_reply = 5000").start().await;
    let client = rig.client(Era::Legacy, "writer").await;
    assert_eq!(client.post(format!("{:1000}", call("crm__find"))).await.text(), r#"{"a":1}"#);
    let reply = client.post(format!("{:1001}", call("crm__find"))).await;
    assert_eq!(reply.expect_status(413).at("/error/code"), 413);
    // Neither body ever ends.
    let chunked = head("transfer-encoding: chunked") + "fffff\r\n" + &" ".repeat(1001);
    for request in [head("content-length: 99999999999\r\nexpect: 100-continue"), chunked] {
        assert!(read_to_close(&mut open(&rig, request).await).await.starts_with("HTTP/1.1 413"));
    }
    assert_eq!(client.call("crm__delete", json!({})).await.reason(), "upstream_invalid");
}

#[tokio::test]
async fn slow_heads_slow_bodies_and_idle_connections_are_ended() {
    let (mock, release) = crm_that_waits(Era::Modern, Transport::Json);
    let rig = limited(&mock, "header_timeout = '1s'\nbody_timeout = '1s'\nidle_timeout = '1s'").start().await;
    let long_call = wait(&rig.client(Era::Modern, "reader").await);
    let silent = open(&rig, "").await;
    let idle = open(&rig, HEALTH).await;
    let http2 = open(&rig, H2_OPENING).await;
    let mut slow_body = open(&rig, head("content-length: 100") + "{").await;
    // pingora's own timer would start again with each byte.
    let mut dripping = open(&rig, "GET /").await;
    until("the dripping head to be cut off", async || dripping.write_all(b"a").await.is_err()).await;
    for mut socket in [silent, idle, http2] {
        read_to_close(&mut socket).await;
    }
    assert!(read_to_close(&mut slow_body).await.starts_with("HTTP/1.1 408"));
    assert_eq!(rig.audit_row("reason=request_timeout").await["key"], "reader");
    release.send_replace(true);
    assert_eq!(long_call.await.unwrap().text(), "waited");
}

#[tokio::test]
async fn a_caller_that_stops_reading_loses_its_call() {
    let mock = crm(Era::Modern).on_call("find", |call| async move {
        let token = call.params()["_meta"]["progressToken"].clone();
        let message = "x".repeat(1 << 18);
        for progress in (1..).take_while(|_| !call.is_closed()) {
            let params = json!({"progressToken": token, "progress": progress, "message": message});
            call.notify("notifications/progress", params).await;
        }
    });
    let mock = mock.start();
    let rig = limited(&mock, "write_timeout = '500ms'").start().await;
    let body = call("crm__find").replace("\"name\"", r#""_meta":{"progressToken":1},"name""#);
    let _unread = open(&rig, post(&body)).await;
    assert_eq!(rig.audit_row("tool=find").await["outcome"], "cancelled");
}

#[tokio::test]
async fn connections_past_the_limit_are_turned_away() {
    let mock = crm(Era::Modern).start();
    let rig = limited(&mock, "connections = 2").start().await;
    let mut held = vec![open(&rig, HEALTH).await, open(&rig, HEALTH).await];
    for socket in &mut held {
        read_until(socket, "ok\n").await;
    }
    assert!(read_to_close(&mut open(&rig, "").await).await.starts_with("HTTP/1.1 503"));
    held.pop();
    until("room", async || Request::get(&rig.url("/healthz")).try_send().await.is_ok_and(|r| r.status == 200)).await;
}

#[tokio::test]
async fn one_caller_gets_half_of_the_calls() {
    let (mock, release) = crm_that_waits(Era::Modern, Transport::Json);
    let rig = limited(&mock, "calls = 4").start().await;
    let [first, second, third] = callers(&rig, Era::Modern).await;
    let mut calls = Vec::new();
    for (client, refused) in [(&first, &first), (&second, &third)] {
        calls.extend([wait(client), wait(client)]);
        mock.wait_for("tools/call", calls.len()).await;
        let reply = find(refused).await;
        assert_eq!(
            (reply.status, reply.at("/error/code"), reply.at("/error/data/retryable")),
            (200, json!(503), json!(true))
        );
        assert_has(&row_of(&rig, &reply).await, json!({"reason": "overloaded", "outcome": "refused"}));
    }
    release.send_replace(true);
    for call in calls {
        call.await.unwrap().result();
    }
    find(&third).await.result();
}

#[tokio::test]
async fn one_caller_gets_half_of_the_streams() {
    let mock = crm(Era::Modern).start();
    let rig = limited(&mock, "streams = 2").start().await;
    let [first, second, _] = callers(&rig, Era::Modern).await;
    let [.., legacy] = callers(&rig, Era::Legacy).await;
    let held = first.listen(&[]).await;
    assert_eq!(first.request("subscriptions/listen", json!({"notifications": {}})).await.reason(), "overloaded");
    let _held = second.listen(&[]).await;
    assert_eq!(legacy.http("GET").await.expect_status(503).reason(), "overloaded");
    drop(held);
    until("room", async || legacy.http("GET").stream().await.status == 200).await;
}

#[tokio::test]
async fn one_caller_gets_half_of_the_memory() {
    let (mock, release) = crm_that_waits(Era::Modern, Transport::Json);
    let rig = limited(&mock, "max_buffered = '1MB'").start().await;
    let [first, second, _] = callers(&rig, Era::Legacy).await;
    let large = |client: &Client, tool| client.post(call(tool) + &" ".repeat(400_000)).send();
    let held = tokio::spawn(large(&first, "crm__wait"));
    mock.wait_for("tools/call", 1).await;
    assert_eq!(large(&first, "crm__find").await.expect_status(503).reason(), "overloaded");
    find(&first).await.result();
    large(&second, "crm__find").await.result();
    let tiny_values =
        call("crm__find").replacen(r#""name""#, &format!(r#""content":[{}0],"name""#, "0,".repeat(30_000)), 1);
    assert_eq!(first.post(tiny_values).send().await.expect_status(200).reason(), "overloaded");
    release.send_replace(true);
    held.await.unwrap().result();
    large(&first, "crm__find").await.result();
}

#[tokio::test]
async fn one_caller_gets_half_of_the_parked_calls_for_a_time() {
    let mock = crm(Era::Legacy).on_call("find", |call| async move {
        call.ask("elicitation/create", json!({"message": "Sure?", "requestedSchema": {"type": "object"}})).await;
    });
    let mock = mock.start();
    let rig = limited(&mock, "parked = 2").start().await;
    let [first, second, _] =
        callers(&rig, Era::Modern).await.map(|client| client.capabilities(json!({"elicitation": {}})));
    assert_eq!(find(&first).await.result()["resultType"], "input_required");
    assert_eq!(find(&first).await.reason(), "overloaded");
    rig.reconfigure(|setup| setup.set("limits", "question_timeout = '1ms'"));
    rig.wait_for_log("changed [limits]").await;
    for _ in 0..2 {
        until_verdict(find(&second), "ok").await;
    }
}
