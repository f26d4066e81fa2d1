//! Sessions, watches and health over HTTP.

use std::time::Duration;

use mcp::ListKind;
use policy::Effect;
use serde_json::{Value, json};
use toolweir_upstream::{Event, FailureKind, Notice, Status};

use crate::{
    mock::{Era, Mock, notification, result},
    rig::{Rig, finish, json, peer, soon, until},
};

async fn session(rig: &Rig, caller: &str) -> Value {
    rig.call(caller, "json").await.unwrap()["result"]["session"].clone()
}

#[tokio::test]
async fn each_caller_has_one_session_up_to_the_cap() {
    let mock = Mock::start(Era::Legacy).await;
    let rig = Rig::new(config::Upstream { max_sessions: 2, ..mock.config() });
    let (ann, again, bob) = tokio::join!(session(&rig, "ann"), session(&rig, "ann"), session(&rig, "bob"));
    assert!(ann == again && ann != bob);
    assert_eq!(rig.call("eve", "json").await.unwrap_err().kind, FailureKind::Overloaded);

    let fresh = finish(rig.send("ann", "json", Some(Effect::ForgetSession)).await.unwrap()).await.unwrap();
    assert_ne!(fresh["result"]["session"], ann);
    assert_eq!(session(&rig, "bob").await, bob);
}

#[tokio::test]
async fn an_idle_session_ends_and_a_busy_one_stays() {
    let mock = Mock::start(Era::Legacy).await;
    let mut rig = Rig::new(config::Upstream { idle_timeout: Duration::from_millis(1), ..mock.config() });
    let _busy = rig.send("bob", "hold", None).await.unwrap();
    session(&rig, "ann").await;
    let ended = rig.notice(|notice| matches!(notice, Notice::Ended(_))).await;
    assert!(matches!(ended, Notice::Ended(owner) if owner.caller == *peer("ann").caller));
    until(|| mock.count("DELETE") == 1).await;
    assert_eq!(rig.upstream.health().sessions, 1);
}

#[tokio::test]
async fn a_call_survives_a_lost_session_and_a_change_of_era() {
    let mock = Mock::start(Era::Legacy).await;
    let rig = Rig::new(mock.config());
    session(&rig, "ann").await;
    let changes = [(Era::Legacy, false), (Era::Legacy, true), (Era::Modern, false), (Era::Legacy, false)];
    // Streams stay open, so that it is the call that finds out.
    let mut forgotten = Vec::new();
    for (calls, (era, sloppy)) in (2..).zip(changes) {
        {
            let mut state = mock.state.lock();
            state.era = era;
            state.sloppy = sloppy;
            forgotten.push(std::mem::take(&mut state.sessions));
        }
        assert_eq!(session(&rig, "ann").await.is_string(), era == Era::Legacy);
        assert_eq!(mock.count("tools/call"), calls);
        until(|| rig.upstream.health().revision.is_some_and(|it| it.is_modern() == (era == Era::Modern))).await;
    }
}

#[tokio::test]
async fn what_a_session_says_unasked_reaches_its_caller_alone() {
    let mock = Mock::start(Era::Legacy).await;
    let mut rig = Rig::new(mock.config());
    let mut anns = rig.upstream.watch_unsolicited(peer("ann")).await;
    let mut bobs = rig.upstream.watch_unsolicited(peer("bob")).await;
    assert_eq!(rig.upstream.health().sessions, 0);
    session(&rig, "ann").await;
    let stream = mock.stream_of("tools/call");
    stream.send(json!({"jsonrpc": "2.0", "id": "p", "method": "ping"}));
    stream.send(json!({"jsonrpc": "2.0", "id": "q", "method": "roots/list"}));
    stream.send(notification("notifications/tools/list_changed", json!({})));

    let done = mcp::Message::parse(notification("notifications/custom", json!({})).to_string()).unwrap();
    for caller in ["ann", "bob"] {
        soon(rig.upstream.notify(peer(caller), &done)).await;
    }
    assert!(
        mock.count("notifications/custom") == 1 && mock.stream_of("notifications/custom").0.same_channel(&stream.0)
    );
    assert!(matches!(soon(anns.next()).await, Some(Event::Question(_))));
    let answered =
        |id: &str, with: &str| mock.state.lock().seen.iter().any(|(it, _)| it["id"] == id && it[with].is_object());
    until(|| answered("p", "result") && answered("q", "error")).await;
    let changed = rig.notice(|notice| matches!(notice, Notice::Announced { owner: Some(_), .. })).await;
    let Notice::Announced { owner, .. } = changed else { unreachable!() };
    soon(rig.upstream.list(ListKind::Tools, owner.as_ref())).await.unwrap();
    assert!(mock.stream_of("tools/list").0.same_channel(&stream.0));
    assert!(futures_util::FutureExt::now_or_never(bobs.next()).is_none());
}

#[tokio::test]
async fn legacy_subscriptions_are_counted_and_restored() {
    let mock = Mock::start(Era::Legacy).await;
    let rig = Rig::new(mock.config());
    let topics = [rig.resource("ann", "x://a").await];
    let first = rig.upstream.watch(peer("ann"), &topics).await.unwrap();
    let mut second = rig.upstream.watch(peer("ann"), &topics).await.unwrap();
    drop(first);
    assert_eq!(mock.count("resources/subscribe"), 1);

    mock.state.lock().sessions.clear();
    until(|| mock.count("resources/subscribe") == 2).await;
    for uri in ["x://ab", "x://a/b"] {
        mock.stream_of("resources/subscribe")
            .send(notification("notifications/resources/updated", json!({"uri": uri})));
    }
    assert_eq!(json(soon(second.next()).await.unwrap().message())["params"]["uri"], "x://a/b");
    assert_eq!(mock.count("resources/unsubscribe"), 0);
    drop(second);
    until(|| mock.count("resources/unsubscribe") == 1).await;
}

#[tokio::test]
async fn a_modern_watch_listens_again_and_ends_at_shutdown() {
    let mock = Mock::start(Era::Modern).await;
    let rig = Rig::new(mock.config());
    let topics = [rig.resource("ann", "x://a").await];
    let mut watch = soon(rig.upstream.watch(peer("ann"), &topics)).await.unwrap();
    mock.state.lock().held.clear();
    let listen =
        || mock.state.lock().held.iter().find(|(filter, _)| filter["resourceSubscriptions"][0] == "x://a").cloned();
    until(|| listen().is_some()).await;
    listen().unwrap().1.send(notification("notifications/resources/updated", json!({"uri": "x://a"})));
    assert!(matches!(soon(watch.next()).await, Some(Event::Notification(_))));
    soon(rig.upstream.shutdown()).await;
    assert!(watch.next().await.is_none());
}

#[tokio::test]
async fn an_outage_shows_in_health_and_refuses_calls_until_it_ends() {
    let mock = Mock::start(Era::Modern).await;
    let rig = Rig::new(config::Upstream { health_interval: Duration::from_millis(20), ..mock.config() });
    for (answer, status, kind) in
        [(503, Status::Unreachable, FailureKind::Unreachable), (401, Status::Unauthorized, FailureKind::Unauthorized)]
    {
        rig.call("ann", "json").await.unwrap();
        mock.state.lock().outage = Some(answer);
        until(|| rig.upstream.health().status == status).await;
        let failure = rig.send("ann", "json", None).await.unwrap_err();
        assert_eq!((failure.kind, failure.may_have_run), (kind, false));
        mock.state.lock().outage = None;
        until(|| rig.upstream.health().status == Status::Ready).await;
    }
}

#[tokio::test]
async fn fails_over_to_the_next_url() {
    for era in [Era::Modern, Era::Legacy] {
        let first = Mock::start(era).await;
        let second = Mock::start(era).await;
        let http = config::Http { urls: vec![first.url(), second.url()], ..Default::default() };
        let rig = Rig::new(config::Upstream::new("pair", config::Transport::Http(http)));
        rig.call("ann", "json").await.unwrap();
        assert_eq!((first.count("tools/call"), second.count("tools/call")), (1, 0));
        let state = first.state.clone();
        let address = first.address;
        drop(first);
        until(|| std::sync::Arc::strong_count(&state) == 1).await;
        // Another test's child holds copies of the sockets between its fork and its exec.
        until(|| std::net::TcpStream::connect(address).is_err()).await;
        // The runtime has to see the connections close.
        tokio::time::sleep(Duration::from_millis(10)).await;
        rig.call("ann", "json").await.unwrap();
        assert_eq!(second.count("tools/call"), 1);
    }
}

#[tokio::test]
async fn shutdown_drops_neither_a_call_in_flight_nor_a_late_one() {
    let mock = Mock::start(Era::Legacy).await;
    let rig = Rig::new(mock.config());
    let call = tokio::spawn(finish(rig.send("ann", "hold", None).await.unwrap()));
    let answer = async {
        until(|| mock.count("tools/call") == 1).await;
        assert_eq!(mock.count("DELETE"), 0);
        let (id, reply) = mock.state.lock().held.pop().unwrap();
        reply.send(result(&id, json!({})));
    };
    tokio::join!(soon(rig.upstream.shutdown()), answer);
    call.await.unwrap().unwrap();
    assert_eq!(mock.count("DELETE"), 2);

    rig.call("ann", "json").await.unwrap();
    until(|| mock.count("DELETE") == 3).await;
}
