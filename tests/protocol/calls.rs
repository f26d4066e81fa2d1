//! What goes on around a call: progress, logs, cancellation, pings and mirrored headers.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use super::*;

#[tokio::test]
async fn progress_and_logs_reach_the_caller_at_its_level() {
    let chatty = |mock, _| {
        with_everything(mock).tool("t").on_call("t", |call| async move {
            for (step, level) in (0..).zip(["debug", "warning", "error"]) {
                call.progress(step).await;
                call.notify(LOG, json!({"level": level, "data": level})).await;
            }
            call.notify("com.example/odd", json!({"x": 1})).await;
            call.text("done").await;
        })
    };
    let (rig, upstreams) = fleet(chatty, |setup| setup).await;
    for (era, up) in pairs(&upstreams) {
        let client = rig.client(era, "reader").await;
        let mut call = client.call(&up.named("t"), json!({}));
        let unasked = call.clone().await;
        assert!(unasked.notifications(PROGRESS).is_empty());
        assert_eq!(unasked.notifications(LOG).len(), if era == Era::Modern { 0 } else { 3 });

        match era {
            Era::Modern => call = call.meta(&meta_key("logLevel"), "warning"),
            Era::Legacy => drop(client.request("logging/setLevel", json!({"level": "warning"})).await.result()),
        }
        let reply = call.meta("progressToken", "mine").await;
        assert_eq!(reply.notifications(PROGRESS), [0, 1, 2].map(|n| json!({"progressToken": "mine", "progress": n})));
        assert_eq!(reply.notifications(LOG), ["warning", "error"].map(|level| json!({"level": level, "data": level})));
        assert_eq!((reply.notifications("com.example/odd"), &*reply.text()), (vec![json!({"x": 1})], "done"));
        let told = match up.era {
            Era::Modern => up.calls().pop().unwrap().params()["_meta"][meta_key("logLevel")].clone(),
            Era::Legacy => up.seen("logging/setLevel").pop().unwrap().params()["level"].clone(),
        };
        assert_eq!(told, "warning");
    }
}

#[tokio::test]
async fn a_cancellation_reaches_the_upstream_in_its_own_form() {
    let hung_up = Arc::new(AtomicUsize::new(0));
    let hanging = |mock: MockBuilder, _| {
        let hung_up = hung_up.clone();
        mock.tool("hang").on_call("hang", move |call| {
            let hung_up = hung_up.clone();
            async move {
                call.progress(1).await;
                call.closed().await;
                hung_up.fetch_add(1, SeqCst);
            }
        })
    };
    let (rig, upstreams) = fleet(hanging, |setup| setup).await;
    for (era, up) in pairs(&upstreams) {
        let client = rig.client(era, "reader").await;
        let closed_before = hung_up.load(SeqCst);
        let stream = client.call(&up.named("hang"), json!({})).id("x").meta("progressToken", 1).stream().await;
        if era == Era::Legacy {
            client.notify(CANCELLED, json!({"requestId": "x"})).await.expect_status(202);
            assert!(stream.finish().await.messages().iter().all(|message| message["method"] == PROGRESS));
        } else {
            drop(stream);
        }
        let id = up.calls().pop().unwrap().id().clone();
        until("the cancellation", async || match (up.era, up.transport) {
            (Era::Modern, Transport::Json) => hung_up.load(SeqCst) > closed_before,
            _ => up.seen(CANCELLED).iter().any(|seen| seen.params()["requestId"] == id),
        })
        .await;
    }
    rig.audit_rows("tool=hang&outcome=cancelled", 10).await;
}

#[tokio::test]
async fn only_its_own_session_cancels_a_legacy_call() {
    let (release, released) = tokio::sync::watch::channel(false);
    let mock = Mock::builder(Era::Legacy).tool("t").on_call("t", move |call| {
        let mut released = released.clone();
        async move {
            call.progress(1).await;
            released.wait_for(|released| *released).await.map(drop).unwrap();
            call.text("done").await;
        }
    });
    let mock = mock.start();
    let rig = Rig::builder().upstream("u", &mock).standard_keys().start().await;
    let client = rig.client(Era::Legacy, "reader").await;
    let leaver = rig.client(Era::Legacy, "reader").await;
    let start = |client: &Client, id| client.call("u__t", json!({})).id(id).meta("progressToken", id).stream();

    let kept = start(&client, 1).await;
    drop(start(&client, 2).await);
    let mut thief = rig.client(Era::Legacy, "writer").await;
    thief.notify(CANCELLED, json!({"requestId": 1})).await.expect_status(202);
    thief.session = client.session.clone();
    thief.notify(CANCELLED, json!({"requestId": 1})).await.expect_status(404);
    client.notify(CANCELLED, json!({"requestId": "1"})).await.expect_status(202);

    let ended = start(&leaver, 1).await;
    leaver.http("DELETE").await.expect_status(204);
    assert_eq!(ended.finish().await.messages().len(), 1);
    assert_eq!(&mock.wait_for(CANCELLED, 1).await[0].params()["requestId"], mock.calls()[2].id());
    release.send_replace(true);
    assert_eq!(kept.finish().await.text(), "done");
    rig.audit_rows("tool=t&outcome=ok", 2).await;
    assert_eq!(mock.seen(CANCELLED).len(), 1);
}

#[tokio::test]
async fn pings_are_answered_in_both_directions() {
    let pinging = |mock: MockBuilder, _| {
        mock.tool("t").on_call("t", |call| async move {
            call.text(&call.ask("ping", json!({})).await["result"].to_string()).await;
        })
    };
    let (rig, upstreams) = fleet(pinging, |setup| setup).await;
    for (era, up) in pairs(&upstreams[2..]) {
        let reply = rig.client(era, "reader").await.call(&up.named("t"), json!({})).await;
        assert_eq!((&*reply.text(), reply.messages().len()), ("{}", 1));
    }
    assert_eq!(rig.client(Era::Legacy, "reader").await.request("ping", json!({})).await.result(), json!({}));
    rig.client(Era::Modern, "reader").await.request("ping", json!({})).await.expect_status(404);
}

#[tokio::test]
async fn mirrored_parameters_are_checked_and_rebuilt() {
    let schema = json!({"type": "object", "properties": {"depot": {"type": "string", "x-mcp-header": "Depot"}}});
    let tool = json!({"name": "t", "inputSchema": schema});
    let (rig, upstreams) = fleet(|mock, _| mock.define(tool.clone()), |setup| setup).await;
    let encoded = "=?base64?WsO8cmljaA==?=";
    for (era, up) in pairs(&upstreams) {
        let mut call = rig.client(era, "writer").await.call(&up.named("t"), json!({"depot": "Zürich"}));
        if era == Era::Modern {
            for spoiled in [call.clone(), call.clone().header("mcp-param-depot", "Bern")] {
                assert_eq!(spoiled.await.expect_status(400).error()["code"], -32020);
            }
            call = call.header("mcp-param-depot", encoded);
        }
        assert_eq!(call.await.text(), r#"{"depot":"Zürich"}"#);
        let seen = up.calls().pop().unwrap();
        let mirrors = up.name == "http";
        assert_eq!(seen.header("mcp-param-depot"), mirrors.then_some(encoded));
        assert_eq!(seen.header("mcp-name"), mirrors.then_some("t"));
    }
    assert!(upstreams.iter().all(|up| up.calls().len() == 2));
}
