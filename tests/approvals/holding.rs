//! What the caller sees.

use futures_util::future::join_all;

use super::*;
use crate::search::{SEARCH, through};

const REVISIONS: [(Era, &str); 5] = [
    (Era::Legacy, "2024-11-05"),
    (Era::Legacy, "2025-03-26"),
    (Era::Legacy, "2025-06-18"),
    (Era::Legacy, "2025-11-25"),
    (Era::Modern, "2026-07-28"),
];

async fn client_of(rig: &Rig, (era, revision): (Era, &str)) -> Client {
    Client::new(era, &rig.url("/mcp")).revision(revision).bearer(&secret("agent")).connect().await
}

#[tokio::test]
async fn a_held_call_reports_progress_and_runs_when_approved_in_every_revision() {
    for upstream_era in Era::BOTH {
        let pay = payments(upstream_era).on_call("refund", |call| async move {
            call.progress(0).await;
            call.default().await;
        });
        let pay = pay.start();
        let rig = gateway(&pay, "10m").start().await;
        for (before, revision) in REVISIONS.into_iter().enumerate() {
            let mut stream = refund(&client_of(&rig, revision).await, 5).meta("progressToken", "mine").stream().await;
            let waiting = stream.next_of("notifications/progress").await["params"].take();
            let [asked] = &pending(&rig).await[..] else { panic!("not one request") };
            assert_eq!(waiting["progressToken"], "mine");
            assert!(waiting["message"].as_str().unwrap().ends_with(asked["url"].as_str().unwrap()), "{waiting}");
            assert_eq!(pay.calls().len(), before);

            approve(&rig, asked["id"].as_str().unwrap()).await;
            let reply = stream.finish().await;
            assert_eq!(reply.text(), r#"{"amount":5}"#);
            let progress: Vec<_> =
                reply.notifications("notifications/progress").iter().map(|it| it["progress"].as_f64()).collect();
            assert!(progress.len() >= 2 && progress.is_sorted_by(|a, b| a < b), "{progress:?}");
            assert_eq!(pay.calls().len(), before + 1);
        }
    }
}

#[tokio::test]
async fn a_call_that_nobody_decides_is_pending_and_its_repeat_joins_it() {
    let pay = payments(Era::Legacy).start();
    let rig = gateway(&pay, "100ms").start().await;
    for (amount, revision) in (0..).zip(REVISIONS) {
        let client = client_of(&rig, revision).await;
        assert!(client.tool_names().await.contains(&REFUND.into()));
        let first = refund(&client, amount).await;
        let (id, error) = (id_of(first.expect_status(200)), first.error());
        let link = rig.admin_url(&format!("/approvals/{id}"));
        let message = error["message"].as_str().unwrap();
        assert!(message.contains(&link) && message.contains("repeat the same call later"), "{message}");
        assert_eq!((&error["data"]["approval_url"], &error["data"]["retryable"]), (&json!(link), &json!(true)));
        assert_eq!(id_of(&refund(&client, amount).await), id);
        assert_eq!(pending(&rig).await.len(), 1);

        decide(&rig, &id, "reject").json(&json!({"reason": "Ask\nthe customer."})).await.expect_status(200);
        let rejected = refund(&client, amount).await;
        assert_eq!(rejected.reason(), "approval_rejected");
        assert!(rejected.error()["message"].as_str().unwrap().contains("Ask the customer."), "{rejected:?}");
        decide(&rig, &id, "approve").await.expect_status(409);
    }
    assert!(pay.calls().is_empty() && pending(&rig).await.is_empty());
}

#[tokio::test]
async fn a_rejection_ends_the_wait() {
    let pay = payments(Era::Modern).start();
    let rig = gateway(&pay, "10m").start().await;
    let (id, reply) = hold(&rig, refund(&rig.client(Era::Modern, "agent").await, 5)).await;
    decide(&rig, &id, "reject").json(&json!({"reason": "No."})).await.expect_status(200);
    assert_eq!(within("the reply", reply).await.unwrap().at("/error/data/approval_reason"), "No.");
    assert!(pay.calls().is_empty());
}

#[tokio::test]
async fn grants_add_up_so_small_refunds_pass() {
    let small = "upstreams = ['pay']\naccess = 'write'\ntools = ['refund']\nwhen = 'args.amount < 100'";
    let (pay, rig, client) = start(|setup| {
        let setup = setup.grant("small", small).set("grants.ask", "when = 'args.amount < 1000'");
        setup.key("agent", &["ask", "small", "read-all"])
    })
    .await;
    client.call("pay__balance", json!({})).await.text();
    refund(&client, 99).await.text();
    id_of(&refund(&client, 100).await);
    assert_eq!(refund(&client, 1000).await.reason(), "condition_failed");
    assert_eq!((pay.calls().len(), pending(&rig).await.len()), (2, 1));
}

#[tokio::test]
async fn nothing_runs_when_no_caller_waits() {
    let pay = payments(Era::Modern).start();
    let rig = gateway(&pay, "10m").start().await;
    for (before, way) in ["modern", "legacy", "cancel", "batch"].into_iter().enumerate() {
        let client = client_of(&rig, REVISIONS[if way == "modern" { 4 } else { 1 }]).await;
        let mut call = refund(&client, 5).id(77).meta("progressToken", 1);
        if way == "batch" {
            call = call.edit(|message| *message = json!([message]));
        }
        let mut stream = call.stream().await;
        stream.next_of("notifications/progress").await;
        if way == "cancel" {
            client.notify("notifications/cancelled", json!({"requestId": 77})).await;
            stream.finish().await;
        } else {
            drop(stream);
        }
        until_held(&rig, 0).await;
        let id = pending(&rig).await[0]["id"].as_str().unwrap().to_owned();
        approve(&rig, &id).await;
        rig.audit_rows("outcome=cancelled", before + 1).await;
        assert_eq!((request(&rig, &id).await.at("/status"), pay.calls().len()), (json!("approved"), before), "{way}");
        refund(&client, 5).await.text();
    }
}

#[tokio::test]
async fn of_many_that_wait_for_one_approval_one_runs() {
    let pay = payments(Era::Modern).start();
    let rig = gateway(&pay, "10m").set("server", "threads = 2").start().await;
    let client = rig.client(Era::Modern, "agent").await;
    let streams = join_all((0..30).map(|_| refund(&client, 5).meta("progressToken", 1).stream())).await;
    let [asked] = &pending(&rig).await[..] else { panic!("not one request") };
    approve(&rig, asked["id"].as_str().unwrap()).await;
    let replies = join_all(streams.into_iter().map(Stream::finish)).await;
    let used = replies.iter().filter(|reply| reply.json()["error"]["data"]["reason"] == "approval_used");
    assert_eq!((used.count(), pay.calls().len(), pending(&rig).await.len()), (29, 1, 0));
}

#[tokio::test]
async fn held_calls_take_no_place_from_others_and_one_caller_cannot_flood_the_inbox() {
    let pay = payments(Era::Modern).start();
    let setup = gateway(&pay, "10m").set("approvals", "max_pending = 3\nmax_held = 8").set("limits", "calls = 2");
    let rig = setup.start().await;
    let (client, other) = (rig.client(Era::Modern, "agent").await, rig.client(Era::Modern, "other").await);
    let at_once = |client, amount| refund(client, amount).header("prefer", "wait=0");
    let mut reasons = Vec::new();
    for round in 0..5 {
        let replies = join_all((0..4).map(|amount| at_once(&client, round * 4 + amount).send())).await;
        reasons.extend(replies.iter().map(Reply::reason));
    }
    let count = |reason| reasons.iter().filter(|it| *it == reason).count();
    assert_eq!((count(PENDING), count("approval_limit")), (3, 17));
    id_of(&at_once(&other, 1).await);

    let first = pending(&rig).await.remove(0);
    let repeat = || client.call(REFUND, first["arguments"].clone()).meta("progressToken", 1);
    let waiting = join_all((0..4).map(|_| repeat().stream())).await;
    assert_eq!(repeat().await.reason(), "overloaded");
    client.call("pay__balance", json!({})).await.text();

    decide(&rig, first["id"].as_str().unwrap(), "reject").await.expect_status(200);
    join_all(waiting.into_iter().map(Stream::finish)).await;
    id_of(&at_once(&client, 99).await);
}

#[tokio::test]
async fn a_shutdown_answers_held_calls_at_once() {
    let pay = payments(Era::Modern).start();
    let rig = gateway(&pay, "10m").start().await;
    let (id, reply) = hold(&rig, refund(&rig.client(Era::Modern, "agent").await, 5)).await;
    rig.signal(Signal::TERM);
    assert_eq!(id_of(&within("the reply", reply).await.unwrap()), id);
    assert!(rig.exited().await.success());
}

#[tokio::test]
async fn through_a_call_tool_the_approval_is_for_the_real_tool() {
    let (pay, rig, direct) = start(|setup| setup.key("agent", &["ask"])).await;
    for era in Era::BOTH {
        let client = rig.client_at(SEARCH, era, "agent").await;
        for (call_tool, tool) in [("call_write_tool", "refund"), ("call_read_tool", "balance")] {
            let call = through(&client, call_tool, &format!("pay__{tool}"), json!({"amount": 5}));
            let id = id_of(&call.clone().await);
            let asked = request(&rig, &id).await.json();
            assert_eq!((&asked["tool"], &asked["arguments"]), (&json!(tool), &json!({"amount": 5})));
            assert_eq!(id_of(&direct.call(&format!("pay__{tool}"), json!({"amount": 5})).await), id);
            approve(&rig, &id).await;
            if tool == "refund" {
                let as_read = through(&client, "call_read_tool", REFUND, json!({"amount": 5})).await;
                assert_eq!(as_read.at("/result/isError"), true);
            }
            assert_eq!(call.await.text(), r#"{"amount":5}"#);
        }
    }
    assert_eq!(pay.calls().len(), 4);
}

#[tokio::test]
async fn prompts_and_resources_wait_too_and_what_cannot_wait_is_refused() {
    let pay = payments(Era::Modern)
        .describe("capabilities", json!({"tools": {}, "prompts": {}, "resources": {}, "completions": {}}))
        .answers("prompts/list", json!({"prompts": [{"name": "letter"}]}))
        .answers("resources/list", json!({"resources": [{"name": "ledger", "uri": "file:///ledger"}]}))
        .answers("resources/templates/list", json!({"resourceTemplates": []}))
        .answers("prompts/get", json!({"messages": []}))
        .answers("resources/read", json!({"contents": []}))
        .start();
    let rig = gateway(&pay, "0s").key("agent", &["ask"]).start().await;
    let client = rig.client_at("/mcp/pay", Era::Modern, "agent").await;
    for (method, params) in
        [("prompts/get", json!({"name": "letter"})), ("resources/read", json!({"uri": "file:///ledger"}))]
    {
        let call = client.request(method, params);
        approve(&rig, &id_of(&call.clone().await)).await;
        assert!(pay.seen(method).is_empty());
        call.await.result();
    }
    let completion = json!({"ref": {"type": "ref/prompt", "name": "letter"}, "argument": {"name": "a", "value": ""}});
    assert_eq!(client.request("completion/complete", completion).await.reason(), "approval_required");
}
