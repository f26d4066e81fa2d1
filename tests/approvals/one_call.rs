//! An approval is for one call, once.

use super::*;
use crate::people::assert_nowhere;

#[tokio::test]
async fn spacing_and_order_do_not_count_and_everything_else_does() {
    let pay = payments(Era::Modern).write_tool("charge").start();
    let rig = gateway(&pay, "0s").upstream("copy", &pay).start().await;
    let client = rig.client(Era::Modern, "agent").await;
    let arguments = r#"{"to":"é","n":9007199254740992,"list":[1,{"a":1,"b":2}]}"#;
    let id = id_of(&refund_as(&client, arguments).await);
    approve(&rig, &id).await;

    let changes = [
        ("992,", "993,"),
        ("992,", "992.0,"),
        ("9007199254740992", r#""9007199254740992""#),
        ("é", r"e\u0301"),
        ("é", r"é\u200b"),
        (r#""to""#, r#""To""#),
        (r#"[1,{"a":1,"b":2}]"#, r#"[{"a":1,"b":2},1]"#),
        ("}]}", r#"}],"more":null}"#),
    ];
    let mut others = Vec::from(changes.map(|(from, to)| refund_as(&client, &arguments.replace(from, to))));
    others.push(refund_as(&rig.client(Era::Modern, "other").await, arguments));
    others.extend(["pay__charge", "copy__refund"].map(|tool| client.call(tool, arguments.parse().unwrap())));
    for other in others {
        assert_ne!(id_of(&other.await), id);
    }
    assert_eq!((pay.calls().len(), pending(&rig).await.len()), (0, changes.len() + 3));

    let respelled = "{ \"list\": [1, {\"b\":2, \"a\":1}],\t\"n\": 9007199254740992, \"\\u0074o\": \"\\u00E9\" }";
    assert_eq!(refund_as(&rig.client(Era::Legacy, "agent").await, respelled).await.text(), respelled);
    assert_ne!(id_of(&refund_as(&client, arguments).await), id);
    decide(&rig, &id, "approve").await.expect_status(404);
    assert_eq!(pay.calls().len(), 1);
}

#[tokio::test]
async fn what_an_approver_could_not_see_truly_is_refused() {
    let (pay, rig, client) = start(|setup| setup).await;
    approve(&rig, &id_of(&refund(&client, 5).await)).await;
    let large = json!({"text": "x".repeat(64 << 10)}).to_string();
    let deep = format!(r#"{{"a":{}{}}}"#, "[".repeat(40), "]".repeat(40));
    for (arguments, reason) in [
        (r#"{"amount":5,"amount":5000}"#, "ambiguous_arguments"),
        (r#"{"amount":5000,"\u0061mount":5}"#, "ambiguous_arguments"),
        (r#"{"amount":5,"Amount":5000}"#, "ambiguous_arguments"),
        (r#"{"a":[{"to":1,"to":2}]}"#, "ambiguous_arguments"),
        (r#"{"to":"\ud800"}"#, "ambiguous_arguments"),
        (&large, "too_large"),
        (&deep, "too_large"),
    ] {
        assert_eq!(refund_as(&client, arguments).await.reason(), reason, "{arguments:.50}");
    }
    for (member, reason) in
        [("inputResponses", "approval_required"), ("args", "approval_required"), ("requestState", "invalid_state")]
    {
        let call = refund(&client, 5).edit(|message| message["params"][member] = json!({"amount": 5000}));
        assert_eq!(call.await.reason(), reason, "{member}");
    }
    assert!(pay.calls().is_empty() && pending(&rig).await.is_empty());
    refund(&client, 5).await.text();
}

async fn redefine(pay: &Mock, client: &Client, description: &str) {
    pay.set_tools(vec![refund_tool(description)]);
    until("the new definition", async || {
        pay.notify("notifications/tools/list_changed", json!({})).await;
        client.tools().await.iter().any(|tool| tool["description"] == description)
    })
    .await;
}

#[tokio::test]
async fn a_changed_definition_needs_a_new_approval() {
    let pay = payments(Era::Modern).start();
    let rig = gateway(&pay, "10m").start().await;
    let client = rig.client(Era::Modern, "agent").await;
    let (id, reply) = hold(&rig, refund(&client, 5)).await;
    redefine(&pay, &client, "Pays everything back.").await;
    approve(&rig, &id).await;
    assert_eq!(within("the reply", reply).await.unwrap().reason(), "approval_required");

    let next = id_of(&refund(&client, 5).header("prefer", "wait=0").await);
    assert_eq!(request(&rig, &next).await.at("/description"), "Pays everything back.");
    assert!(next != id && pay.calls().is_empty());
}

#[tokio::test]
async fn requests_and_approvals_expire() {
    let (pay, rig, client) = start(|setup| setup).await;
    let approved = id_of(&refund(&client, 5).await);
    reconfigure(&rig, |setup| setup.set("approvals", "expires = '1s'")).await;
    let undecided = id_of(&refund(&client, 6).await);
    approve(&rig, &approved).await;
    for (id, amount) in [(approved, 5), (undecided, 6)] {
        until("its end", async || request(&rig, &id).await.status == 404).await;
        decide(&rig, &id, "approve").await.expect_status(404);
        assert_ne!(id_of(&refund(&client, amount).await), id);
    }
    assert!(pay.calls().is_empty());
}

#[tokio::test]
async fn an_approval_outlives_a_kill_and_is_used_once() {
    let pay = payments(Era::Modern).on_call("refund", |call| async move { call.closed().await }).start();
    let mut rig = gateway(&pay, "0s").start().await;
    let id = id_of(&refund(&rig.client(Era::Modern, "agent").await, 5).await);
    rig.restart().await;
    assert_eq!(id_of(&refund(&rig.client(Era::Modern, "agent").await, 5).await), id);
    approve(&rig, &id).await;
    rig.restart().await;
    let running = tokio::spawn(refund(&rig.client(Era::Modern, "agent").await, 5).try_send());
    pay.wait_for("tools/call", 1).await;
    rig.restart().await;
    assert!(running.await.unwrap().is_err());

    let next = id_of(&refund(&rig.client(Era::Modern, "agent").await, 5).await);
    assert!(next != id && request(&rig, &next).await.at("/last_used").is_string());
    assert_eq!(pay.calls().len(), 1);
}

#[tokio::test]
async fn the_grants_are_asked_again_before_it_runs() {
    let pay = payments(Era::Modern).start();
    type Edit = fn(Setup) -> Setup;
    let changes: [(Edit, &str); 3] = [
        (|setup| setup.key("agent", &["read-all"]), "read_only"),
        (|setup| setup.set("grants.ask", "when = 'args.amount < 5'"), "condition_failed"),
        (|setup| setup.remove("keys.agent"), "unknown_key"),
    ];
    for (change, reason) in changes {
        let rig = gateway(&pay, "10m").start().await;
        let (id, reply) = hold(&rig, refund(&rig.client(Era::Modern, "agent").await, 5)).await;
        reconfigure(&rig, change).await;
        approve(&rig, &id).await;
        assert_eq!(within("the reply", reply).await.unwrap().reason(), reason);
    }
    assert!(pay.calls().is_empty());
}

#[tokio::test]
async fn an_approval_is_void_once_it_is_taken_back_or_the_approvers_change() {
    let (pay, rig, client) = start(|setup| setup).await;
    let [taken_back, outdated] = [id_of(&refund(&client, 5).await), id_of(&refund(&client, 6).await)];
    approve(&rig, &taken_back).await;
    approve(&rig, &outdated).await;
    decide(&rig, &taken_back, "reject").await.expect_status(200);
    assert_eq!(refund(&client, 5).await.reason(), "approval_rejected");
    reconfigure(&rig, |setup| setup.set("grants.ask", "approval = { by = ['subject:cfo'] }")).await;
    assert_ne!(id_of(&refund(&client, 6).await), outdated);
    assert!(pay.calls().is_empty());
}

#[tokio::test]
async fn an_approved_call_may_ask_its_questions_and_each_round_runs_once() {
    let pay = payments(Era::Modern).on_call("refund", |call| async move {
        if call.params()["inputResponses"].is_object() {
            return call.text("paid").await;
        }
        let question = json!({"method": "elicitation/create", "params": {"message": "Sure?"}});
        call.result(json!({"resultType": "input_required", "inputRequests": {"q": question}})).await;
    });
    let pay = pay.start();
    let rig = gateway(&pay, "0s").start().await;
    let client = rig.client(Era::Modern, "agent").await.capabilities(json!({"elicitation": {}}));
    approve(&rig, &id_of(&refund(&client, 5).await)).await;
    let state = refund(&client, 5).await.at("/result/requestState");
    let answered = |amount| {
        refund(&client, amount).edit(|message| {
            message["params"]["requestState"] = state.clone();
            message["params"]["inputResponses"] = json!({"q": {"action": "accept"}});
        })
    };
    assert_eq!(answered(5000).await.reason(), "invalid_state");
    assert_eq!(answered(5).await.text(), "paid");
    assert_eq!(answered(5).await.reason(), "invalid_state");
    assert_eq!(pay.calls().len(), 2);
}

#[tokio::test]
async fn arguments_are_encrypted_and_go_once_they_are_used_or_rejected() {
    let (_pay, rig, client) = start(|setup| setup).await;
    let call = |mark: &str| client.call(REFUND, json!({"account": mark}));
    let ids = [id_of(&call("marker-used").await), id_of(&call("marker-rejected").await)];
    rig.audit_rows("method=approval/request", 2).await;
    assert_nowhere(&rig, &["marker-"]).await;
    let store = rusqlite::Connection::open(rig.dir().join(".toolweir/store.db")).unwrap();
    let count = "SELECT count(*) FROM toolweir_records WHERE kind = 'approval-details' AND length(value) > 0";
    let kept = || store.query_row(count, [], |row| row.get::<_, u32>(0)).unwrap();
    assert_eq!(kept(), 2);

    approve(&rig, &ids[0]).await;
    call("marker-used").await.text();
    decide(&rig, &ids[1], "reject").await.expect_status(200);
    until("the arguments to go", async || kept() == 0).await;
    for (id, status) in ids.iter().zip(["used", "rejected"]) {
        let shown = request(&rig, id).await.json();
        assert_eq!((&shown["status"], &shown["arguments"]), (&json!(status), &Value::Null));
    }
}

#[tokio::test]
async fn an_approval_is_not_lost_on_an_upstream_that_a_reload_has_replaced() {
    let pay = payments(Era::Modern).start();
    let rig = gateway(&pay, "10m").start().await;
    let client = rig.client(Era::Modern, "agent").await;
    let (id, reply) = hold(&rig, refund(&client, 5)).await;
    reconfigure(&rig, |setup| setup.set("upstreams.pay", "headers.X-Tenant = 'new'")).await;
    approve(&rig, &id).await;
    assert_eq!(within("the reply", reply).await.unwrap().reason(), "approval_required");
    refund(&client, 5).await.result();
    assert_eq!(pay.calls().iter().map(|call| call.header("x-tenant")).collect::<Vec<_>>(), [Some("new")]);
}

#[tokio::test]
async fn the_task_that_an_approved_call_starts_can_be_polled() {
    let tasks = json!({"extensions": {"io.modelcontextprotocol/tasks": {}}});
    let pay = payments(Era::Modern)
        .describe("capabilities", json!({"tools": {}, "extensions": tasks["extensions"]}))
        .answers("tools/call", json!({"resultType": "task", "taskId": "own", "status": "working"}))
        .answers("tasks/get", json!({"taskId": "own", "status": "completed", "result": {"content": []}}))
        .start();
    let rig = gateway(&pay, "0s").start().await;
    let client = crate::protocol::capable_client(&rig, Era::Modern, "agent", tasks).await;
    approve(&rig, &id_of(&refund(&client, 5).await)).await;
    let task = refund(&client, 5).await.at("/result/taskId");
    assert_eq!(client.request("tasks/get", json!({"taskId": task})).await.at("/result/status"), "completed");
}
