//! Sampling, elicitation and roots.

use futures_util::future::join_all;

use super::*;

const ELICIT: &str = "elicitation/create";
const SAMPLE: &str = "sampling/createMessage";
const ROOTS: &str = "roots/list";

/// Its tool `ask` takes `rounds`, each a list of methods to ask at once, and returns every answer. An error is its code.
fn asking_server(mock: MockBuilder, era: Era) -> MockBuilder {
    mock.write_tool("ask").tool("other").on_call("ask", move |call| async move {
        let rounds: Vec<Vec<String>> = serde_json::from_value(call.arguments()["rounds"].clone()).unwrap();
        let state = call.params()["requestState"].as_str().unwrap_or("[]");
        let mut answers: Vec<Vec<Value>> = serde_json::from_str(state).unwrap();
        if let Some(given) = call.params()["inputResponses"].as_object() {
            answers.push(given.values().cloned().collect());
        }
        for methods in &rounds[answers.len()..] {
            let asked = methods.iter().map(|method| (method, json!({"message": method})));
            if era == Era::Modern {
                let request = |(method, params)| json!({"method": method, "params": params});
                let inputs: serde_json::Map<_, _> = (0..).map(|n| format!("q{n}")).zip(asked.map(request)).collect();
                let state = json!(answers).to_string();
                let result = json!({"resultType": "input_required", "inputRequests": inputs, "requestState": state});
                return call.result(result).await;
            }
            let replies = join_all(asked.map(|(method, params)| call.ask(method, params))).await;
            answers.push(replies.iter().map(|it| it.get("result").unwrap_or(&it["error"]["code"]).clone()).collect());
        }
        call.text(&json!(answers).to_string()).await;
    })
}

fn capabilities() -> Value {
    json!({"elicitation": {}, "sampling": {}, "roots": {}})
}

async fn asked_client(rig: &Rig, era: Era, key: &str) -> Client {
    capable_client(rig, era, key, capabilities()).await
}

fn answer_to(question: &Value) -> Value {
    match question["method"].as_str().unwrap() {
        ROOTS => json!({"roots": [{"uri": "file:///home"}]}),
        _ => json!({"echo": question["params"]["message"]}),
    }
}

/// `call` again, with the state of its `result` and an answer to each question.
fn retry(call: &Request, result: &Value) -> Request {
    let inputs = result["inputRequests"].as_object().unwrap();
    let answers: serde_json::Map<_, _> = inputs.iter().map(|(key, it)| (key.clone(), answer_to(it))).collect();
    call.clone().edit(|message| {
        message["params"]["requestState"] = result["requestState"].clone();
        message["params"]["inputResponses"] = answers.into();
    })
}

/// Plays a call to its end as a client of either era does.
async fn converse(client: &Client, call: Request) -> Reply {
    if client.era == Era::Modern {
        let mut reply = call.clone().await;
        while reply.json()["result"]["resultType"] == "input_required" {
            reply = retry(&call, &reply.result()).await;
        }
        return reply;
    }
    let mut stream = call.stream().await;
    while let Some(message) = stream.try_next().await {
        if message["method"].is_string() && message["id"].is_string() {
            client.answer(&message, answer_to(&message)).await.expect_status(202);
        }
    }
    stream.finish().await
}

fn ask(client: &Client, tool: &str, rounds: Value) -> Request {
    client.call(tool, json!({"rounds": rounds}))
}

async fn one_upstream(era: Era, settings: &str) -> (Rig, Mock) {
    let mock = asking_server(Mock::builder(era), era).start();
    (Rig::builder().upstream("u", &mock).standard_keys().toml(settings).start().await, mock)
}

#[tokio::test]
async fn questions_cross_every_pair_and_a_legacy_tool_runs_once() {
    let roots =
        |setup, (name, ..): (&str, _, _)| Setup::set(setup, &format!("upstreams.{name}"), "forward_roots = true");
    let (rig, upstreams) = fleet(asking_server, |setup| KINDS.into_iter().fold(setup, roots)).await;
    let expected =
        json!([[{"echo": ELICIT}, {"echo": SAMPLE}], [{"roots": [{"uri": "file:///home"}]}], [{"echo": ELICIT}]]);
    for (era, up) in pairs(&upstreams) {
        let client = asked_client(&rig, era, "writer").await;
        let before = up.calls().len();
        let call = ask(&client, &up.named("ask"), json!([[ELICIT, SAMPLE], [ROOTS], [ELICIT]]));
        assert_eq!(converse(&client, call).await.text(), expected.to_string());
        assert_eq!(up.calls().len() - before, if up.era == Era::Legacy { 1 } else { 4 });
    }
    assert!(upstreams.iter().all(|up| up.seen(CANCELLED).is_empty()));
}

#[tokio::test]
async fn one_approval_covers_all_rounds_of_a_call() {
    let ask_first = |setup: Setup| setup.set("grants.write-all", "approval = true").set("approvals", "wait = '0s'");
    let (rig, upstreams) = fleet(asking_server, ask_first).await;
    for (era, up) in pairs(&upstreams) {
        let client = asked_client(&rig, era, "writer").await;
        let call = ask(&client, &up.named("ask"), json!([[ELICIT], [SAMPLE]]));
        let id = call.clone().await.at("/error/data/approval_id");
        rig.admin("POST", &format!("/api/v1/approvals/{}/approve", id.as_str().unwrap())).await.expect_status(200);
        assert_eq!(converse(&client, call).await.text(), json!([[{"echo": ELICIT}], [{"echo": SAMPLE}]]).to_string());
    }
}

#[tokio::test]
async fn questions_cross_every_pair_through_a_call_tool() {
    let (rig, upstreams) = fleet(asking_server, |setup| setup).await;
    for (era, up) in pairs(&upstreams) {
        let client = asked_client(&rig, era, "writer").await.at(&rig.url(crate::search::SEARCH));
        let rounds = json!({"rounds": [[ELICIT, SAMPLE], [ELICIT]]});
        let call = crate::search::through(&client, "call_write_tool", &up.named("ask"), rounds);
        let expected = json!([[{"echo": ELICIT}, {"echo": SAMPLE}], [{"echo": ELICIT}]]);
        assert_eq!(converse(&client, call).await.text(), expected.to_string());
    }
}

#[tokio::test]
async fn concurrent_legacy_questions_share_a_result_and_the_unanswered_come_again() {
    let (rig, mock) = one_upstream(Era::Legacy, "").await;
    let call = ask(&asked_client(&rig, Era::Modern, "writer").await, "u__ask", json!([[ELICIT, ELICIT, SAMPLE]]));
    // On a busy machine one can miss the first result; it then joins those that are asked again.
    let mut result = call.clone().await.result();
    while result["inputRequests"].as_object().unwrap().len() < 3 {
        result["inputRequests"] = json!({});
        result = retry(&call, &result).await.result();
    }
    let left = json!({"sampling-3": result["inputRequests"].as_object_mut().unwrap().remove("sampling-3")});
    let second = retry(&call, &result).await.result();
    assert_eq!(second["inputRequests"], left);
    let answers = json!([[{"echo": ELICIT}, {"echo": ELICIT}, {"echo": SAMPLE}]]);
    assert_eq!((retry(&call, &second).await.text(), mock.calls().len()), (answers.to_string(), 1));
}

#[tokio::test]
async fn roots_are_withheld_by_default_and_no_client_is_asked_what_it_cannot_answer() {
    let (rig, upstreams) = fleet(asking_server, |setup| setup).await;
    for (era, up) in pairs(&upstreams) {
        let capable = asked_client(&rig, era, "writer").await;
        let plain = rig.client(era, "writer").await;
        for (client, method) in [(&capable, ROOTS), (&plain, SAMPLE)] {
            let call = ask(client, &up.named("ask"), json!([[method]]));
            match (era, up.era) {
                (_, Era::Legacy) => assert_eq!(call.await.text(), "[[-32601]]"),
                (Era::Legacy, _) => assert_eq!(call.await.reason(), "missing_capability"),
                _ if method == ROOTS => assert_eq!(converse(client, call).await.text(), "[[]]"),
                _ => {}
            }
        }
        let mentions_roots = |seen: &Seen| seen.body().contains(r#""roots":"#);
        assert!(!up.seen("*").iter().any(mentions_roots));
    }
}

#[tokio::test]
async fn state_is_sealed_to_its_caller_and_tool_and_resumes_once() {
    for era in Era::BOTH {
        let mock = asking_server(Mock::builder(era), era).start();
        let rig = Rig::builder().upstream("u", &mock).standard_keys().key("other", &["write-all"]).start().await;
        let client = asked_client(&rig, Era::Modern, "writer").await;
        let other = asked_client(&rig, Era::Modern, "other").await;
        let call = ask(&client, "u__ask", json!([[ELICIT]]));
        let result = call.clone().await.result();
        let mut altered = result.clone();
        altered["requestState"] = json!(format!("A{}", &result["requestState"].as_str().unwrap()[1..]));
        for stolen in [
            retry(&ask(&other, "u__ask", json!([[ELICIT]])), &result),
            retry(&client.call("u__other", json!({})), &result),
            retry(&call, &altered),
        ] {
            assert_eq!(stolen.await.reason(), "invalid_state");
        }
        assert_eq!(mock.calls().len(), 1);
        assert_eq!(retry(&call, &result).await.text(), json!([[{"echo": ELICIT}]]).to_string());
        if era == Era::Legacy {
            assert_eq!((&*retry(&call, &result).await.reason(), mock.calls().len()), ("invalid_state", 1));
        }
        assert_eq!(rig.audit_row("tool=ask&outcome=input_required").await["key"], "writer");
    }
}

#[tokio::test]
async fn questions_expire() {
    for (client_era, era) in Era::PAIRS {
        let (rig, mock) = one_upstream(era, "[limits]\nquestion_timeout = '300ms'").await;
        let call = ask(&asked_client(&rig, client_era, "writer").await, "u__ask", json!([[ELICIT]]));
        let reply = call.clone().await;
        match (client_era, era) {
            (Era::Legacy, Era::Legacy) => assert_eq!(reply.text(), "[[-32603]]"),
            (Era::Legacy, Era::Modern) => {
                assert_eq!(reply.reason(), "input_unanswered");
                assert_eq!(reply.notifications(CANCELLED)[0]["requestId"], reply.messages()[0]["id"]);
            }
            (Era::Modern, _) => {
                sleep_ms(350).await;
                assert_eq!(retry(&call, &reply.result()).await.reason(), "invalid_state");
                mock.wait_for(CANCELLED, usize::from(era == Era::Legacy)).await;
            }
        }
    }
}

#[tokio::test]
async fn parked_calls_are_capped_and_shut_nobody_else_out() {
    let (rig, _mock) = one_upstream(Era::Legacy, "[limits]\nparked = 4\n[upstreams.u]\nmax_concurrent = 1").await;
    let call = ask(&asked_client(&rig, Era::Modern, "writer").await, "u__ask", json!([[ELICIT]]));
    let parked = [call.clone().await.result(), call.clone().await.result()];
    assert_eq!(call.clone().await.reason(), "overloaded");
    assert_eq!(rig.client(Era::Modern, "reader").await.call("u__other", json!({})).await.text(), "{}");
    retry(&call, &parked[0]).await.text();
    assert_eq!(call.await.result()["resultType"], "input_required");
}

#[tokio::test]
async fn no_other_caller_sees_or_answers_a_question() {
    let (rig, upstreams) = fleet(asking_server, |setup| setup).await;
    let client = asked_client(&rig, Era::Legacy, "writer").await;
    let other = asked_client(&rig, Era::Legacy, "reader").await;
    let overheard = other.listen(&[]).await;
    for up in &upstreams {
        other.call(&up.named("other"), json!({})).await.text();
        let mut stream = ask(&client, &up.named("ask"), json!([[ELICIT]])).stream().await;
        let question = stream.next().await;
        other.answer(&question, json!({"by": "other"})).await.expect_status(202);
        client.answer(&question, json!({"by": "owner"})).await.expect_status(202);
        assert_eq!(stream.finish().await.text(), r#"[[{"by":"owner"}]]"#);
    }
    other.http("DELETE").await.expect_status(204);
    assert!(overheard.finish().await.notifications(ELICIT).is_empty());
}

#[tokio::test]
async fn a_grant_that_ends_during_a_question_stops_the_next_round() {
    for (client_era, era) in Era::PAIRS.into_iter().take(3) {
        let (rig, mock) = one_upstream(era, "").await;
        let client = asked_client(&rig, client_era, "writer").await;
        let call = ask(&client, "u__ask", json!([[ELICIT]]));
        let mut stream = call.clone().stream().await;
        rig.reconfigure(|setup| setup.key("writer", &["read-all"]));
        until("the reload", async || client.tool_names().await.len() == 2).await;
        let refused = if client_era == Era::Modern {
            retry(&call, &stream.finish().await.result()).await
        } else {
            client.answer(&stream.next().await, json!({})).await.expect_status(202);
            stream.finish().await
        };
        assert_eq!((&*refused.reason(), mock.calls().len()), ("read_only", 1));
    }
}

#[tokio::test]
async fn a_question_on_stdio_outlives_the_call_that_it_was_taken_for() {
    for era in Era::BOTH {
        let asked = std::sync::Arc::new(tokio::sync::Notify::new());
        let started = tokio::sync::watch::Sender::new(None);
        let mock = Mock::builder(Era::Legacy).transport(Transport::Stdio).tool("first").tool("second");
        let waits = asked.clone();
        let second = started.clone();
        let mock = mock.on_call("second", move |call| {
            second.send_replace(Some(call));
            waits.notify_one();
            async {}
        });
        let mock = mock.on_call("first", move |call| {
            let asked = asked.clone();
            let started = started.clone();
            async move {
                asked.notified().await;
                let second = started.borrow().clone().unwrap();
                let (answer, ()) = tokio::join!(biased; call.ask(ELICIT, json!({"message": "m"})), second.text("two"));
                call.text(&answer["result"].to_string()).await;
            }
        });
        let mock = mock.start();
        let rig = Rig::builder().upstream("u", &mock).standard_keys().start().await;
        let client = asked_client(&rig, era, "reader").await;
        let first = tokio::spawn(client.call("u__first", json!({})).send());
        mock.wait_for("tools/call", 1).await;
        assert_eq!(converse(&client, client.call("u__second", json!({}))).await.text(), "two");
        assert_eq!(first.await.unwrap().text(), r#"{"echo":"m"}"#);
    }
}

#[tokio::test]
async fn a_legacy_question_carries_progress_and_can_be_withdrawn() {
    let mock = Mock::builder(Era::Legacy).tool("t").on_call("t", |call| async move {
        call.ask(SAMPLE, json!({"_meta": {"progressToken": 5}})).await;
        call.send(json!({"jsonrpc": "2.0", "id": 9, "method": ELICIT, "params": {}})).await;
        call.notify(CANCELLED, json!({"requestId": 9, "reason": "never mind"})).await;
        call.text("done").await;
    });
    let mock = mock.start();
    let rig = Rig::builder().upstream("u", &mock).standard_keys().start().await;
    let client = asked_client(&rig, Era::Legacy, "reader").await;
    let mut stream = client.call("u__t", json!({})).stream().await;
    let question = stream.next().await;
    client
        .notify(PROGRESS, json!({"progressToken": question["params"]["_meta"]["progressToken"], "progress": 1}))
        .await;
    client.answer(&question, json!({})).await;
    let withdrawn = stream.next().await;
    assert_eq!(stream.next().await["params"], json!({"requestId": withdrawn["id"], "reason": "never mind"}));
    assert_eq!(mock.seen(PROGRESS)[0].params(), &json!({"progressToken": 5, "progress": 1}));
}

#[tokio::test]
async fn a_demand_to_visit_a_page_takes_each_eras_form() {
    let page = json!({"mode": "url", "url": "https://example.com/", "message": "Sign in"});
    let mut legacy_page = page.clone();
    legacy_page["elicitationId"] = json!("e");
    let error = json!({"code": -32042, "message": "visit", "data": {"elicitations": [legacy_page]}});
    let sent = error.clone();
    let legacy = Mock::builder(Era::Legacy).tool("t").on_call("t", move |call| {
        let response = json!({"jsonrpc": "2.0", "id": call.id(), "error": sent});
        async move { call.respond(response.to_string()).await }
    });
    let inputs = json!({"url-1": {"method": ELICIT, "params": page}});
    let required = json!({"resultType": "input_required", "inputRequests": inputs});
    let legacy = legacy.start();
    let modern = Mock::builder(Era::Modern).tool("t").answers("tools/call", required).start();
    let rig = Rig::builder().upstream("old", &legacy).upstream("new", &modern).standard_keys().start().await;
    let client = async |era| capable_client(&rig, era, "reader", json!({"elicitation": {"url": {}}})).await;

    assert_eq!(client(Era::Modern).await.call("old__t", json!({})).await.result()["inputRequests"], inputs);
    assert_eq!(client(Era::Legacy).await.call("old__t", json!({})).await.error(), error);
    assert_eq!(rig.client(Era::Modern, "reader").await.call("old__t", json!({})).await.error()["code"], -32603);
    let question = client(Era::Legacy).await.call("new__t", json!({})).stream().await.next().await;
    assert!(question["params"]["elicitationId"].is_string() && question["params"]["url"] == page["url"]);
}
