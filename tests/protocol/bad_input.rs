//! An upstream that misbehaves fails one call or one list, and a slow reader slows its upstream.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use super::*;

#[tokio::test]
async fn a_broken_reply_fails_that_call_with_its_upstreams_name() {
    let broken = |mock: MockBuilder, _| {
        let start = |call: &Call| format!(r#"{{"jsonrpc":"2.0","id":{},"result":"#, call.id());
        ["garbage", "bytes", "shape", "cut", "endless", "fine"]
            .into_iter()
            .fold(mock, MockBuilder::tool)
            .on_call("garbage", move |call| async move { call.respond(start(&call) + "<html>").await })
            .on_call("bytes", move |call| async move {
                call.respond([start(&call).as_bytes(), b"{\"a\":\xff}}"].concat()).await;
            })
            .on_call("shape", |call| async move { call.raw_result("7").await })
            .on_call("cut", move |call| async move {
                call.notify(LOG, json!({"level": "info", "data": 1})).await;
                call.raw(format!("data: {}", start(&call))).await;
                call.abort().await;
            })
            .on_call("endless", |call| async move {
                call.notify(LOG, json!({"level": "info", "data": 1})).await;
                call.raw("data: ").await;
                while !call.is_closed() {
                    call.raw(vec![b'x'; 1 << 16]).await;
                }
            })
    };
    let (rig, upstreams) = fleet(broken, |setup| setup.set("limits", "max_reply = '256KiB'")).await;
    for (era, up) in pairs(&upstreams) {
        let client = rig.client(era, "reader").await;
        for tool in ["garbage", "bytes", "shape", "cut", "endless"] {
            let error = client.call(&up.named(tool), json!({})).await.error();
            let reason = if tool == "cut" { "upstream_lost" } else { "upstream_invalid" };
            assert_eq!(
                (&error["data"]["reason"], &error["data"]["upstream"]),
                (&json!(reason), &json!(up.name)),
                "{tool}"
            );
            assert!(error["message"].as_str().unwrap().contains(up.name));
            assert_eq!(client.call(&up.named("fine"), json!({})).await.text(), "{}", "after {tool}");
        }
    }
    assert!(upstreams.iter().all(|up| up.calls().len() == 20));
}

#[tokio::test]
async fn endless_pages_fail_that_list_alone() {
    let mock = with_everything(Mock::builder(Era::Modern)).tool("t").on("prompts/list", |call| async move {
        let prompt = json!({"name": call.id().to_string(), "description": "x".repeat(8000)});
        call.result(json!({"prompts": [prompt], "nextCursor": call.id().to_string()})).await;
    });
    let mock = mock.start();
    let rig = Rig::builder().upstream("u", &mock).standard_keys().set("limits", "max_reply = '256KiB'").start().await;
    let client = rig.client_at("/mcp/u", Era::Modern, "reader").await;
    assert_eq!(client.call("t", json!({})).await.text(), "{}");
    assert!(rig.wait_for_log("prompts/list failed").await.contains("max_reply"));
    let error = eventually("the list's own failure", async || {
        let error = client.request("prompts/list", json!({})).await.error();
        (error["data"]["reason"] == "upstream_invalid").then_some(error)
    });
    assert_eq!(error.await["data"]["upstream"], "u");
}

#[tokio::test]
async fn a_slow_reader_holds_its_upstream_back() {
    const EVENTS: usize = 2000;
    let sent = Arc::new(AtomicUsize::new(0));
    let counter = sent.clone();
    let mock = Mock::builder(Era::Modern).tool("flood").tool("fine").on_call("flood", move |call| {
        let sent = counter.clone();
        let data = "x".repeat(64 << 10);
        async move {
            let event = bytes::Bytes::from(format!(
                "data: {}\n\n",
                json!({"jsonrpc": "2.0", "method": "x/y", "params": {"x": data}})
            ));
            call.head(200, &[("content-type", "text/event-stream")]).await;
            while sent.fetch_add(1, SeqCst) < EVENTS && !call.is_closed() {
                call.raw(event.clone()).await;
            }
        }
    });
    let mock = mock.start();
    let rig = Rig::builder().upstream("u", &mock).standard_keys().start().await;
    let client = rig.client(Era::Modern, "reader").await;
    let mut stream = client.call("u__flood", json!({})).stream().await;
    let stalled = eventually("the upstream to stall", async || {
        let before = sent.load(SeqCst);
        client.call("u__fine", json!({})).await.text();
        sleep_ms(500).await;
        (sent.load(SeqCst) == before).then_some(before)
    });
    let stalled = stalled.await;
    assert!(stalled < EVENTS / 2, "{stalled} events left the upstream unread");
    while sent.load(SeqCst) == stalled {
        assert!(stream.event().await.is_some());
    }
}

#[tokio::test]
async fn a_slow_reader_of_a_shared_pipe_fails_alone() {
    let mock = Mock::builder(Era::Legacy).transport(Transport::Stdio).tool("flood").tool("fine");
    let flooded = Arc::new(tokio::sync::Notify::new());
    let done = flooded.clone();
    let mock = mock.on_call("flood", move |call| {
        let done = done.clone();
        async move {
            let line = bytes::Bytes::from(format!(
                "{}\n",
                json!({"jsonrpc": "2.0", "method": "x/y", "params": {"x": "x".repeat(64 << 10)}})
            ));
            for _ in 0..600 {
                call.raw(line.clone()).await;
            }
            call.text("done").await;
            done.notify_one();
        }
    });
    let mock = mock.start();
    let rig = Rig::builder().upstream("u", &mock).standard_keys().set("limits", "max_reply = '1MiB'").start().await;
    let client = rig.client(Era::Modern, "reader").await;
    let stream = client.call("u__flood", json!({})).stream().await;
    within("the flood", flooded.notified()).await;
    assert_eq!(client.call("u__fine", json!({})).await.text(), "{}");
    let reply = stream.finish().await;
    assert!(reply.body().trim_end().rsplit('\n').next().unwrap().contains(r#""reason":"overloaded""#));
}
