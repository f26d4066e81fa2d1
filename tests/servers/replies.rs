//! Replies that are not quite JSON-RPC, or do not come where they should.

use std::io::Write;

use axum::response::{Redirect, sse};
use axum::routing::{get, post};
use flate2::{Compression, write::GzEncoder};
use futures_util::{StreamExt, stream};

use super::*;

fn response(id: &str, text: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{{"content":[{{"type":"text","text":"{text}"}}]}}}}"#)
}

#[tokio::test]
async fn an_id_may_come_back_as_a_string_or_a_float() {
    let spellings: [fn(&Value) -> String; 2] = [|id| format!(r#""{id}""#), |id| format!("{id}.0")];
    for (transport, spell) in Transport::CURRENT.into_iter().flat_map(|it| spellings.map(|spell| (it, spell))) {
        let answer = move |call: Call| async move { call.respond(response(&spell(call.id()), "{}")).await };
        assert_works(&legacy(transport).on("tools/call", answer).start()).await;
    }
}

#[tokio::test]
async fn a_byte_order_mark_and_bytes_that_are_not_utf8_are_read_past() {
    for transport in [Transport::Json, Transport::Stdio] {
        let mock = legacy(transport).on("tools/call", |call| async move {
            let text = format!("\u{feff}{}", response(&call.id().to_string(), "caf?"));
            call.respond(text.bytes().map(|byte| if byte == b'?' { 0xe9 } else { byte }).collect::<Vec<_>>()).await;
        });
        let mock = mock.start();
        assert_eq!(call_as(&setup(&mock).start().await, "reader").await.text(), "caf\u{fffd}");
    }
}

#[tokio::test]
async fn events_that_are_no_messages_are_skipped() {
    let mock = legacy(Transport::Sse).on("tools/call", |call| async move {
        call.raw("data: ping\n\ndata: {}\n\ndata: [DONE]\n\n").await;
        call.notify("notifications/message", json!([])).await;
        call.default().await;
    });
    assert_works(&mock.start()).await;
}

#[tokio::test]
async fn an_error_about_a_notification_does_not_fail_the_call_in_flight() {
    let mock = legacy(Transport::Stdio).on("tools/call", |call| async move {
        call.send(json!({"jsonrpc": "2.0", "id": null, "error": {"code": -32601, "message": "no such method"}})).await;
        call.default().await;
    });
    assert_works(&mock.start()).await;
}

#[tokio::test]
async fn numbers_that_json_lacks_become_null_and_a_modern_client_always_gets_content() {
    for transport in Transport::CURRENT {
        let result = r#"{"structuredContent":{"mean":NaN,"range":[-Infinity,Infinity],"note":"NaN"}}"#;
        let mock = legacy(transport).on("tools/call", move |call| async move { call.raw_result(result).await }).start();
        let result = call_as(&setup(&mock).start().await, "reader").await.json()["result"].clone();
        assert_eq!(result["structuredContent"], json!({"mean": null, "range": [null, null], "note": "NaN"}));
        assert_eq!(result["content"], json!([]));
    }
}

#[tokio::test]
async fn a_body_may_be_compressed_unasked_and_counts_at_its_full_size() {
    let mock = legacy(Transport::Json).on("tools/call", |call| async move {
        let text = "x".repeat(call.arguments()["size"].as_u64().unwrap() as usize);
        let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
        gzip.write_all(response(&call.id().to_string(), &text).as_bytes()).unwrap();
        call.head(200, &[("content-type", "application/json"), ("content-encoding", "gzip")]).await;
        call.raw(gzip.finish().unwrap()).await;
    });
    let mock = mock.start();
    let rig = setup(&mock).set("limits", "max_reply = '1MiB'").start().await;
    let client = rig.client(Era::Modern, "reader").await;
    assert_eq!(client.call("u__t", json!({"size": 3})).await.text(), "xxx");
    assert!(client.call("u__t", json!({"size": 2 << 20})).await.body().contains("over the limit of 1048576 bytes"));
}

#[tokio::test]
async fn a_response_may_come_on_the_get_stream() {
    let (calls, mut received) = tokio::sync::mpsc::channel(1);
    let mock = legacy(Transport::Json).on("tools/call", move |call| {
        let calls = calls.clone();
        async move {
            call.head(202, &[]).await;
            call.raw("Accepted").await;
            calls.send(call.id().to_string()).await.unwrap();
        }
    });
    let mock = mock.start();
    let rig = setup(&mock).start().await;
    let answer = async {
        let id = within("the call", received.recv()).await.unwrap();
        mock.broadcast(serde_json::from_str(&response(&id, "late")).unwrap()).await;
    };
    assert_eq!(tokio::join!(call_as(&rig, "reader"), answer).0.text(), "late");
}

#[tokio::test]
async fn an_old_stream_may_be_redirected_set_a_cookie_and_name_its_endpoint_late() {
    let (messages, _) = tokio::sync::broadcast::channel::<String>(8);
    let subscribers = messages.clone();
    let open = async move || {
        let opening =
            [sse::Event::default().event("hello").data("hi"), sse::Event::default().event("endpoint").data("/in")];
        let later = stream::unfold(subscribers.subscribe(), async |mut messages| {
            Some((sse::Event::default().data(messages.recv().await.ok()?), messages))
        });
        ([("set-cookie", "node=1")], sse::Sse::new(stream::iter(opening).chain(later).map(Ok::<_, std::io::Error>)))
    };
    let receive = async move |headers: http::HeaderMap, axum::Json(request): axum::Json<Value>| {
        assert_eq!(headers["cookie"], "node=1");
        let result = json!({"protocolVersion": "2024-11-05", "capabilities": {"tools": {}}, "tools": [read_tool("t")]});
        _ = messages.send(json!({"jsonrpc": "2.0", "id": request["id"], "result": result}).to_string());
    };
    let routes = axum::Router::new().route("/sse", get(async || Redirect::to("/sse/")));
    let routes = routes.route("/sse/", get(open)).route("/in", post(receive));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/sse", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, routes).into_future());
    assert_eq!(Rig::builder().upstream_url("u", &url).start().await.upstream_becomes("ready").await["tools"], 1);
}
