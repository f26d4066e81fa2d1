//! One call over HTTP: replies, failures, faults and time limits.

use std::time::Duration;

use mcp::{ListKind, Revision};
use policy::Effect;
use serde_json::json;
use toolweir_upstream::{Client, ClientOptions, Event, FailureKind, Status};

use crate::{
    mock::{Era, Mock, notification, result},
    rig::{Rig, finish, json, next, soon, until},
};

const ERAS: [Era; 2] = [Era::Modern, Era::Legacy];

#[tokio::test]
async fn detects_the_era_and_speaks_it() {
    for (era, revision) in [(Era::Modern, Revision::MODERN), (Era::Legacy, Revision::V2025_06_18)] {
        let mock = Mock::start(era).await;
        let mut exchange = Rig::new(mock.config()).send("ann", "sse", None).await.unwrap();
        let Ok(Event::Notification(progress)) = next(&mut exchange).await else { panic!("no progress") };
        assert_eq!(json(&progress)["params"]["progressToken"], exchange.id());
        assert_eq!((exchange.revision(), exchange.status()), (revision, Some(200)));
        finish(exchange).await.unwrap();
        let (_, headers) = &mock.seen("tools/call")[0];
        assert_eq!(headers["mcp-protocol-version"], revision.as_str());
        assert_eq!(headers.get("mcp-name").is_some(), era == Era::Modern);
    }
}

#[tokio::test]
async fn reuses_connections_after_json_and_after_streams() {
    let mock = Mock::start(Era::Modern).await;
    let rig = Rig::new(mock.config());
    for tool in ["json", "sse"].repeat(40) {
        rig.call("ann", tool).await.unwrap();
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    assert!(mock.state.lock().connections < 10);
}

#[tokio::test]
async fn names_each_failure_and_sends_nothing_twice() {
    let retry_after = Some(Duration::from_secs(7));
    let cases = [
        ("500", FailureKind::Error, true),
        ("401", FailureKind::Unauthorized, false),
        ("429", FailureKind::RateLimited { retry_after }, false),
        ("400", FailureKind::Error, false),
        ("elsewhere", FailureKind::Error, false),
        ("cut", FailureKind::Lost, true),
        ("garbage", FailureKind::Invalid, true),
        ("wrong-id", FailureKind::Invalid, true),
        ("202", FailureKind::Invalid, true),
        ("huge", FailureKind::Invalid, true),
        ("endless", FailureKind::Invalid, true),
    ];
    for era in ERAS {
        let mock = Mock::start(era).await;
        let rig = Rig::new(mock.config());
        // After a 202, a legacy server's response may still come on its GET stream.
        for (tool, kind, may_have_run) in cases.into_iter().filter(|case| case.0 != "202" || era == Era::Modern) {
            let before = mock.count("tools/call");
            let failure = rig.call("ann", tool).await.unwrap_err();
            assert_eq!((failure.kind, failure.may_have_run), (kind, may_have_run), "{tool}");
            assert_eq!(mock.count("tools/call"), before + 1, "{tool}");
        }
        assert_eq!(rig.call("ann", "bad-params").await.unwrap()["error"]["code"], -32602);
    }
}

#[tokio::test]
async fn a_fault_looks_like_the_real_failure_and_leaves_no_mark() {
    let mock = Mock::start(Era::Modern).await;
    let rig = Rig::new(config::Upstream { max_concurrent: 1, max_queued: 0, ..mock.config() });
    let _hung = rig.send("ann", "json", Some(Effect::Timeout)).await.unwrap();
    let status = |status| Effect::Status { status, retry_after: Some(Duration::from_secs(7)) };
    let cases = [
        (status(500), "500", 0),
        (status(429), "429", 0),
        (status(401), "401", 0),
        (Effect::CutStream { after_bytes: None }, "cut", 1),
        (Effect::Corrupt, "garbage", 1),
    ];
    for (fault, real, runs) in cases {
        let real = rig.call("bob", real).await.unwrap_err();
        for _ in 0..6 {
            let before = mock.count("tools/call");
            let fake = finish(rig.send("ann", "json", Some(fault.clone())).await.unwrap()).await.unwrap_err();
            assert_eq!((fake.kind, fake.may_have_run, fake.status), (real.kind, real.may_have_run, real.status));
            assert_eq!((&fake.summary, mock.count("tools/call") - before), (&real.summary, runs));
        }
        rig.call("ann", "json").await.unwrap();
    }
    assert_eq!(rig.upstream.health().status, Status::Ready);
}

#[tokio::test]
async fn a_timeout_cancels_the_call_in_the_eras_own_way() {
    for era in ERAS {
        let mock = Mock::start(era).await;
        let rig = Rig::new(config::Upstream { timeout: Duration::from_secs(1), ..mock.config() });
        assert_eq!(rig.call("ann", "hold").await.unwrap_err().kind, FailureKind::Timeout);
        let (id, reply) = mock.state.lock().held.pop().unwrap();
        soon(reply.0.closed()).await;
        if era == Era::Legacy {
            until(|| mock.count("notifications/cancelled") == 1).await;
            assert_eq!(mock.seen("notifications/cancelled")[0].0["params"]["requestId"], id);
        }
    }
}

#[tokio::test]
async fn progress_extends_the_timeout_up_to_the_deadline() {
    let mock = Mock::start(Era::Modern).await;
    let timeout = Duration::from_secs(2);
    let deadline = Duration::from_secs(3);
    let rig = Rig::new(config::Upstream { timeout, deadline, ..mock.config() });
    let call = tokio::spawn(finish(rig.send("ann", "hold", None).await.unwrap()));
    until(|| mock.count("tools/call") == 1).await;
    let (id, reply) = mock.state.lock().held.pop().unwrap();
    while !reply.0.is_closed() {
        reply.send(notification("notifications/progress", json!({"progressToken": id, "progress": 1})));
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    assert_eq!(call.await.unwrap().unwrap_err().summary, "it did not answer within 3s");
}

#[tokio::test]
async fn a_parked_call_outlasts_its_timeout_and_resumes_on_another_thread() {
    let mock = Mock::start(Era::Legacy).await;
    let rig = Rig::new(config::Upstream { timeout: Duration::from_secs(2), ..mock.config() });
    let mut exchange = rig.send("ann", "hold", None).await.unwrap();
    let ask = async {
        until(|| mock.count("tools/call") == 1).await;
        mock.stream_of("tools/call").send(json!({"jsonrpc": "2.0", "id": "q", "method": "elicitation/create"}));
    };
    let (Ok(Event::Question(question)), ()) = tokio::join!(next(&mut exchange), ask) else { panic!("no question") };
    tokio::time::sleep(Duration::from_millis(2200)).await;
    let resumed = tokio::task::spawn_blocking(|| {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            question.responder.answer(Ok(r#"{"action":"accept"}"#)).await.unwrap();
            finish(exchange).await
        })
    });
    until(|| mock.state.lock().seen.iter().any(|(message, _)| message["id"] == "q")).await;
    tokio::time::sleep(Duration::from_millis(50)).await;
    let (id, reply) = mock.state.lock().held.pop().unwrap();
    reply.send(result(&id, json!({"done": true})));
    assert_eq!(resumed.await.unwrap().unwrap()["result"]["done"], true);
}

#[tokio::test]
async fn resumes_a_legacy_stream() {
    let mock = Mock::start(Era::Legacy).await;
    assert_eq!(Rig::new(mock.config()).call("ann", "hang-up").await.unwrap()["result"]["resumed"], true);
    assert_eq!(mock.count("tools/call"), 1);
}

#[tokio::test]
async fn lists_every_page_of_what_is_advertised() {
    let mock = Mock::start(Era::Modern).await;
    let rig = Rig::new(mock.config());
    let tools = rig.upstream.list(ListKind::Tools, None).await.unwrap();
    assert_eq!((tools.items.len(), tools.ttl), (2, Some(Duration::from_millis(1))));
    assert!(tools.is_advertised && tools.is_announced);
    let prompts = rig.upstream.list(ListKind::Prompts, None).await.unwrap();
    assert!(prompts.items.is_empty() && !prompts.is_advertised);
    assert!(rig.upstream.list(ListKind::Resources, None).await.unwrap().items.is_empty());
    assert_eq!(mock.count("resources/list"), 2, "a cursor is followed once");
}

#[tokio::test]
async fn the_client_follows_a_redirect_within_the_origin_and_shows_errors() {
    let mock = Mock::start(Era::Modern).await;
    let url = format!("http://{}/moved", mock.address).parse().unwrap();
    let client = Client::new(Client::url(url, Default::default()), ClientOptions::default()).unwrap();
    assert_eq!(soon(client.request("tools/call", r#"{"name":"json"}"#)).await.unwrap(), r#"{"session":null}"#);
    let failure = client.request("tools/call", r#"{"name":"bad-params"}"#).await.unwrap_err();
    assert_eq!((failure.status, failure.code()), (Some(400), Some(-32602)));
}
