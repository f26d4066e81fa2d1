//! A proxy in front of the gateway gives up on a connection that stays silent.

use std::time::Duration;

use super::*;

const LONGEST_SILENCE: Duration = Duration::from_secs(15);

async fn answer_late(call: Call) {
    sleep_ms(16_000).await;
    call.default().await;
}

/// The reply, of which no part may be longer in coming than a proxy waits.
async fn without_long_silence(request: Request) -> Reply {
    let mut stream = tokio::time::timeout(LONGEST_SILENCE, request.stream()).await.expect("no head in time");
    while tokio::time::timeout(LONGEST_SILENCE, stream.event()).await.expect("no event in time").is_some() {}
    stream.finish().await
}

#[tokio::test]
async fn a_caller_that_takes_a_stream_hears_from_us_whatever_the_call_waits_for() {
    let slow = legacy(Transport::Json).on("tools/call", answer_late).start();
    // Logs that nobody asked for keep the upstream's connection busy, and not the caller's.
    let chatty = legacy(Transport::Sse).on("tools/call", |call| async move {
        for _ in 0..80 {
            call.notify("notifications/message", json!({"level": "debug", "data": 1})).await;
            sleep_ms(200).await;
        }
        call.default().await;
    });
    let chatty = chatty.start();
    let starting = legacy(Transport::Stdio).start();
    let unlisted = legacy(Transport::Json).on("tools/list", answer_late).start();
    let setup = setup(&slow).upstream("chatty", &chatty).upstream("starting", &starting);
    let rig = setup.upstream("unlisted", &unlisted).start().await;
    starting.wait_for("tools/list", 1).await;
    starting.on("initialize", answer_late);

    let modern = rig.client(Era::Modern, "reader").await;
    let old =
        Client::new(Era::Legacy, &rig.url("/mcp")).bearer(&secret("reader")).revision("2025-03-26").connect().await;
    let batch = json!([{"jsonrpc": "2.0", "id": 99, "method": "tools/call", "params": {"name": "u__t"}}]);
    let calls = ["u__t", "chatty__t", "starting__t", "unlisted__t"].map(|tool| modern.call(tool, json!({})));
    let calls = calls.into_iter().chain([old.call("u__t", json!({})), old.post(batch.to_string())]);
    let plain = modern.call("u__t", json!({})).header("accept", "application/json");
    let (streamed, plain) = tokio::join!(futures_util::future::join_all(calls.map(without_long_silence)), plain.send());
    assert!(streamed.iter().all(|reply| reply.text() == "{}"));
    assert!(!plain.is_sse() && plain.text() == "{}");
}
