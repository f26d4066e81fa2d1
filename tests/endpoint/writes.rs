//! Writes to a stdio upstream take turns across its processes.

use super::*;

/// `delete` runs until `true` is sent, after asking its caller if the arguments say so.
fn slow_writer(transport: Transport) -> (Mock, watch::Sender<bool>) {
    let (release, released) = watch::channel(false);
    let mock = crm(Era::Legacy).transport(transport).on_call("delete", move |call| {
        let mut released = released.clone();
        async move {
            if call.arguments()["ask"] == true {
                call.ask("elicitation/create", json!({"message": "Sure?"})).await;
            }
            let _ = released.wait_for(|released| *released).await;
            call.text("deleted").await;
        }
    });
    (mock.start(), release)
}

fn delete(client: &Client) -> tokio::task::JoinHandle<Reply> {
    tokio::spawn(client.call("crm__delete", json!({})).send())
}

#[tokio::test]
async fn one_write_runs_at_a_time_unless_the_setting_says_otherwise() {
    for (transport, setting, at_once) in [
        (Transport::Stdio, "", 1),
        (Transport::Stdio, "max_concurrent = 2", 1),
        (Transport::Stdio, "isolation = 'shared'", 1),
        (Transport::Stdio, "concurrent_writes = 2", 2),
        (Transport::Json, "", 3),
    ] {
        let (mock, release) = slow_writer(transport);
        let keys = setup(&mock).key("second", &["write-all"]).key("third", &["write-all"]);
        let rig = keys.set("upstreams.crm", setting).start().await;
        let mut writes = Vec::new();
        for key in ["writer", "second", "third"] {
            writes.push(delete(&rig.client(Era::Modern, key).await));
        }
        mock.wait_for("tools/call", at_once).await;
        if at_once < 3 {
            until("the advice", async || rig.upstream().await["writes_wait"] == true).await;
            let status = rig.cli(&["status"]).await;
            assert!((status.stdout + &status.stderr).contains("raise `concurrent_writes`"));
        }
        assert_eq!(mock.calls().len(), at_once, "{setting}");
        assert_eq!(verdict(&find(&rig.client(Era::Modern, "reader").await).await), "ok");
        release.send_replace(true);
        for write in writes {
            assert_eq!(write.await.unwrap().text(), "deleted");
        }
    }
}

#[tokio::test]
async fn a_write_that_waits_for_a_person_holds_no_turn_and_takes_a_new_one() {
    let (mock, release) = slow_writer(Transport::Stdio);
    let rig = setup(&mock).key("second", &["write-all"]).start().await;
    let asked = Client::new(Era::Legacy, &rig.url("/mcp")).bearer(&secret("writer"));
    let asked = asked.capabilities(json!({"elicitation": {}})).connect().await;
    let mut first = asked.call("crm__delete", json!({"ask": true})).stream().await;
    let question = first.next().await;
    let second = delete(&rig.client(Era::Modern, "second").await);
    mock.wait_for("tools/call", 2).await;

    asked.answer(&question, json!({"action": "accept"})).await.expect_status(202);
    until("the answer to wait", async || rig.upstream().await["writes_wait"] == true).await;
    assert!(!mock.seen("*").iter().any(|seen| seen.json["result"]["action"] == "accept"));
    release.send_replace(true);
    assert_eq!((second.await.unwrap().text(), first.finish().await.text()), ("deleted".into(), "deleted".into()));
}

#[tokio::test]
async fn a_write_that_gets_no_turn_in_time_does_not_run() {
    let mock = crm(Era::Legacy).transport(Transport::Stdio).on_call("delete", async |call| {
        for step in 0.. {
            call.progress(step).await;
            sleep_ms(100).await;
        }
    });
    let mock = mock.start();
    let rig = setup(&mock).set("upstreams.crm", "timeout = '3s'").start().await;
    let writer = rig.client(Era::Modern, "writer").await;
    let _running = writer.call("crm__delete", json!({})).meta("progressToken", 1).stream().await;
    let refused = writer.call("crm__delete", json!({})).await;
    assert!(refused.reason() == "overloaded" && refused.body().contains("did not run"), "{refused:?}");
    assert!(row_of(&rig, &refused).await["detail"].as_str().unwrap().contains("concurrent_writes"));
    assert_eq!(mock.calls().len(), 1);
}

#[tokio::test]
async fn a_write_keeps_its_turn_through_a_reload_and_for_a_while_after_its_caller_has_gone() {
    let (mock, release) = slow_writer(Transport::Stdio);
    let rig = setup(&mock).key("second", &["write-all"]).start().await;
    let first = delete(&rig.client(Era::Modern, "writer").await);
    mock.wait_for("tools/call", 1).await;
    rig.reconfigure(|setup| setup.set("upstreams.crm", "timeout = '50s'"));
    rig.wait_for_log("changed upstream crm").await;
    let second = delete(&rig.client(Era::Modern, "second").await);
    until("the wait", async || rig.upstream().await["writes_wait"] == true).await;
    assert_eq!(mock.calls().len(), 1);

    let gone = std::time::Instant::now();
    first.abort();
    mock.wait_for("tools/call", 2).await;
    assert!(gone.elapsed().as_secs() >= 5);
    release.send_replace(true);
    assert_eq!(second.await.unwrap().text(), "deleted");
}

#[tokio::test]
async fn a_write_whose_question_gets_no_answer_goes_on_in_turn() {
    let (mock, release) = slow_writer(Transport::Stdio);
    let rig = setup(&mock).key("second", &["write-all"]).start().await;
    let asked = Client::new(Era::Legacy, &rig.url("/mcp")).bearer(&secret("writer"));
    let asked = asked.capabilities(json!({"elicitation": {}})).connect().await;
    rig.reconfigure(|setup| setup.set("limits", "question_timeout = '3s'"));
    rig.wait_for_log("limits").await;
    let mut first = asked.call("crm__delete", json!({"ask": true})).stream().await;
    first.next().await;
    let second = delete(&rig.client(Era::Modern, "second").await);
    mock.wait_for("tools/call", 2).await;

    until("the refusal to wait", async || rig.upstream().await["writes_wait"] == true).await;
    let is_refused = || mock.seen("*").iter().any(|seen| seen.json.get("error").is_some());
    assert!(!is_refused());
    release.send_replace(true);
    assert_eq!(second.await.unwrap().text(), "deleted");
    until("the refusal", async || is_refused()).await;
}

#[tokio::test]
async fn a_write_that_goes_on_as_a_task_keeps_its_turn_while_it_works() {
    for era in Era::BOTH {
        let (set_status, status) = watch::channel("working");
        let task = json!({"taskId": "own-id", "status": "working"});
        let modern = json!({"resultType": "task", "taskId": "own-id", "status": "working"});
        let mock = crm(era).transport(Transport::Stdio).write_tool("job").answers("tasks/update", json!({}));
        let mock = mock.on_call("job", move |call| {
            let started = if era == Era::Modern { modern.clone() } else { json!({"task": task}) };
            async move { call.result(started).await }
        });
        let mock = mock.on("tasks/get", move |call| {
            let status = *status.borrow();
            async move { call.result(json!({"taskId": "own-id", "status": status})).await }
        });
        let mock = mock.start();
        let rig = setup(&mock).key("second", &["write-all"]).start().await;
        let client = Client::new(era, &rig.url("/mcp")).bearer(&secret("writer"));
        let client = client.capabilities(json!({"extensions": {"io.modelcontextprotocol/tasks": {}}})).connect().await;
        let other = rig.client(Era::Modern, "second").await;
        let started = client.request("tools/call", json!({"name": "crm__job", "task": {}})).await.result();
        assert!(mock.seen("tasks/get").is_empty());

        let waits_until = async |status| {
            let (calls, polls) = (mock.calls().len(), mock.seen("tasks/get").len());
            let write = delete(&other);
            mock.wait_for("tasks/get", polls + 3).await;
            assert_eq!(mock.calls().len(), calls);
            set_status.send_replace(status);
            assert_eq!(verdict(&write.await.unwrap()), "ok");
        };
        if era == Era::Modern {
            waits_until("input_required").await;
            set_status.send_replace("working");
            client.request("tasks/update", json!({"taskId": started["taskId"], "inputResponses": {}})).await.result();
        }
        waits_until("completed").await;
    }
}
