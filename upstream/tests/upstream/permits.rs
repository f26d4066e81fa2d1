//! A request leaves only under a permit that covers it, and only while its caller keeps its access.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use mcp::Method::{CallTool, Complete, GetPrompt, GetTask, Ping, ReadResource};
use policy::{Action, Kind};
use serde_json::json;
use toolweir_upstream::{Call, Failure, FailureKind, Topic};

use crate::{
    children,
    mock::{Era, Mock},
    rig::{Rig, TOOL, call, finish, key, peer, request, soon, until},
};

#[track_caller]
fn assert_not_permitted<T>(outcome: Result<T, Failure>, case: &str) {
    let failure = outcome.err().map(|failure| (failure.kind, failure.may_have_run));
    assert_eq!(failure, Some((FailureKind::NotPermitted, false)), "{case}");
}

#[tokio::test]
async fn a_permit_covers_no_other_request() {
    let mock = Mock::start(Era::Modern).await;
    let rig = Rig::new(mock.config());
    let [ann, bob] = ["ann", "bob"].map(key);
    let tool = rig.action(TOOL, "json");
    let with_arguments = Action { arguments: Some(policy::Arguments::Raw(r#"{"n":1}"#)), ..tool };
    let cases = [
        ("another caller", bob.decide(tool), CallTool, r#"{"name":"json"}"#),
        ("another upstream", ann.decide(Action { upstream: "other", ..tool }), CallTool, r#"{"name":"json"}"#),
        ("another kind", ann.decide(tool), GetPrompt, r#"{"name":"json"}"#),
        ("a follow-up", ann.decide_follow_up(tool), CallTool, r#"{"name":"json"}"#),
        ("a template", ann.decide_template(tool.upstream, "x://{a}"), ReadResource, r#"{"uri":"x://a"}"#),
        ("other arguments", ann.decide(with_arguments), CallTool, r#"{"name":"json","arguments":{"n":2}}"#),
        ("fewer arguments", ann.decide(with_arguments), CallTool, r#"{"name":"json"}"#),
        ("more arguments", ann.decide(tool), CallTool, r#"{"name":"json","arguments":{"n":1}}"#),
        ("a task without its id", ann.decide_follow_up(tool), GetTask, r#"{"taskId":"t"}"#),
        ("a method that takes no permit", ann.decide(tool), Ping, "{}"),
    ];
    for (case, decision, method, params) in cases {
        let permit = rig.permit(decision).await;
        assert_not_permitted(rig.upstream.send(&permit, call("ann", &request(method, params))).await, case);
        assert_eq!(mock.count(method.as_str()), 0, "{case}");
    }
    let resource = rig.resource("ann", "x://a").await;
    assert_not_permitted(rig.upstream.watch(peer("bob"), std::slice::from_ref(&resource)).await, "another watcher");
    let task = Topic { task_id: Some("t".into()), ..resource };
    assert_not_permitted(rig.upstream.watch(peer("ann"), &[task]).await, "a resource's permit for a task");
    // None of that opened the breaker.
    rig.call("ann", "json").await.unwrap();
}

#[tokio::test]
async fn the_upstream_gets_the_name_that_was_allowed() {
    let mock = Mock::start(Era::Modern).await;
    let rig = Rig::new(mock.config());
    let cases = [
        (TOOL, CallTool, r#"{"name":"other","arguments":null}"#, "/name", "json"),
        (Kind::Resource, ReadResource, r#"{"uri":"other"}"#, "/uri", "json"),
        (Kind::Prompt, Complete, r#"{"ref":{"type":"ref/prompt","name":"other"}}"#, "/ref/name", "json"),
        (TOOL, GetTask, r#"{"taskId":"sealed"}"#, "/taskId", "own"),
    ];
    for (kind, method, params, place, name) in cases {
        let permit = rig.permit(key("ann").decide(rig.action(kind, "json"))).await;
        let request = request(method, params);
        let sent = rig.upstream.send(&permit, Call { task_id: Some("own"), ..call("ann", &request) }).await;
        finish(sent.unwrap()).await.unwrap();
        let (seen, headers) = &mock.seen(method.as_str())[0];
        assert_eq!(seen["params"].pointer(place).unwrap(), name);
        assert_eq!(headers.get("mcp-name").map(|it| it.to_str().unwrap()), method.subject().and(Some(name)));
    }
}

/// Ann's call, whose access `revoke_when` ends while the call waits. What it returns is dropped after that.
async fn revoked_while_waiting<T>(rig: &Rig, revoke_when: impl Future<Output = T>) {
    let is_allowed = AtomicBool::new(true);
    let permit = rig.permit(key("ann").decide(rig.action(TOOL, "json"))).await;
    let request = request(CallTool, r#"{"name":"json"}"#);
    let call = Call { still_allowed: &|| is_allowed.load(Relaxed), ..call("ann", &request) };
    let revoke = async {
        let _obstacle = revoke_when.await;
        is_allowed.store(false, Relaxed);
    };
    assert_not_permitted(tokio::join!(biased; soon(rig.upstream.send(&permit, call)), revoke).0, "revoked");
}

#[tokio::test]
async fn a_call_whose_access_ends_in_the_queue_is_not_sent() {
    let mock = Mock::start(Era::Legacy).await;
    let rig = Rig::new(config::Upstream { max_concurrent: 1, ..mock.config() });
    let running = rig.send("ann", "hold", None).await.unwrap();
    revoked_while_waiting(&rig, async {
        until(|| rig.upstream.health().queued == 1).await;
        running
    })
    .await;
    assert_eq!((mock.count("tools/call"), rig.upstream.health().calls), (0, 0));
}

#[tokio::test]
async fn a_call_whose_access_ends_behind_a_childs_full_input_is_not_sent() {
    let rig = Rig::new(children::server("", r#"*'"name":"nap"'*) sleep 1; cat >/dev/null;;"#));
    let _napping = rig.send("ann", "nap", None).await.unwrap();
    let large = request(CallTool, &json!({"name": "fill", "padding": "x".repeat(1 << 20)}).to_string());
    let permit = rig.permit(key("ann").decide(rig.action(TOOL, "fill"))).await;
    let _filling = rig.upstream.send(&permit, call("ann", &large)).await.unwrap();
    revoked_while_waiting(&rig, async {}).await;
}

#[tokio::test]
async fn access_is_asked_for_again_before_the_write_and_before_a_resend() {
    let mock = Mock::start(Era::Legacy).await;
    let rig = Rig::new(mock.config());
    let mut unwritten = rig.send("ann", "json", None).await.unwrap();
    assert_not_permitted(unwritten.next(&|| false).await, "before the write");

    // The streams stay open, so that it is the call that finds its session gone.
    let _forgotten = std::mem::take(&mut mock.state.lock().sessions);
    let mut resent = rig.send("ann", "json", None).await.unwrap();
    let until_renewed = || mock.state.lock().sessions.is_empty();
    assert_not_permitted(soon(resent.next(&until_renewed)).await, "before the resend");
    assert_eq!((mock.count("tools/call"), mock.count("notifications/cancelled")), (0, 0));
}
