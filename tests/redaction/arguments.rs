//! `redact_arguments`: what an upstream is never sent.

use fastrand::Rng;

use super::*;
use crate::search::{SEARCH, through};

const REFUSE: &str = "redact_arguments = ['secrets', 'cards']";

#[tokio::test]
async fn a_call_that_would_carry_a_match_is_refused_and_nothing_repeats_it() {
    let (token, card) = (one("secrets"), one("cards"));
    let hidden = format!("\"{}\"", samples::spelled(&mut Rng::with_seed(1), &token, 1));
    let mock = crm(Era::Modern).start();
    let rig = start(&mock, &[REFUSE, CAPTURE]).await;
    for era in Era::BOTH {
        let client = rig.client(era, "writer").await;
        let searcher = rig.client_at(SEARCH, era, "writer").await;
        let find = |arguments| client.call("crm__find", arguments);
        for (call, kind, argument) in [
            (find(json!({"n": 1, "body": format!("use {token}")})), "secrets", "body"),
            (find(json!({"body": "?"})).replace(r#""?""#, &hidden), "secrets", "body"),
            (find(json!({"rows": [{"pay": card.parse::<u64>().unwrap()}]})), "cards", "rows"),
            (find(json!({&token: 1})), "secrets", "[redacted:secrets]"),
            (find(json!({})).meta("com.example/note", &*token), "secrets", "_meta"),
            (through(&searcher, "call_read_tool", "crm__find", json!({"body": token})), "secrets", "body"),
            (through(&searcher, "call_write_tool", "crm__find", json!({"body": card})), "cards", "body"),
        ] {
            let reply = call.await;
            assert_eq!(reply.reason(), "sensitive_arguments");
            assert_eq!([reply.at("/error/data/kind"), reply.at("/error/data/argument")], [kind, argument]);
            assert!(!reply.body().contains(&token) && !reply.body().contains(&card), "{reply:?}");
        }
    }
    assert!(mock.calls().is_empty());
    for row in rig.audit_rows("tool=find", 14).await {
        assert_eq!([&row["decision"], &row["reason"]], ["deny", "sensitive_arguments"]);
    }
    assert_not_kept(&rig, &[&token, &card]);

    // Another kind passes both ways, and so does a progress token that looks like a card.
    let arguments = json!({"to": one("email")});
    let call = rig.client(Era::Modern, "writer").await.call("crm__find", arguments.clone());
    assert_eq!(call.meta("progressToken", card).await.text(), arguments.to_string());
}

#[tokio::test]
async fn a_uri_a_prompt_and_a_completion_cannot_carry_one_either() {
    let token = one("secrets");
    let mock = crm(Era::Modern).answers("prompts/list", json!({"prompts": [{"name": "brief"}]})).start();
    let rig = start(&mock, &["redact = ['secrets']\nredact_arguments = true"]).await;
    let client = rig.client_at("/mcp/crm", Era::Legacy, "writer").await;
    let uri = format!("https://files.test/{}", token.replace('_', "%5F"));
    let completion = json!({"ref": {"type": "ref/prompt", "name": "brief"}, "argument": {"name": "a", "value": token}});
    for (method, params) in [
        ("resources/read", json!({"uri": uri})),
        ("resources/subscribe", json!({"uri": uri})),
        ("prompts/get", json!({"name": "brief", "arguments": {"a": token}})),
        ("completion/complete", completion),
    ] {
        assert_eq!(client.request(method, params).await.reason(), "sensitive_arguments", "{method}");
    }
    rig.audit_rows("reason=sensitive_arguments", 4).await;
    assert!(mock.seen("*").iter().all(|seen| !seen.body().contains(&token[4..])));
    assert_not_kept(&rig, &[&token[4..]]);
}

#[tokio::test]
async fn a_question_is_redacted_and_its_answer_cannot_carry_a_match() {
    let answer = json!({"action": "accept", "content": {"number": one("cards")}});
    for (client_era, upstream_era) in Era::PAIRS {
        let mock = crm(upstream_era).on_call("find", move |call| async move {
            let params = json!({"message": one("email"), "requestedSchema": {"type": "object", "properties": {}}});
            if upstream_era == Era::Legacy {
                let answer = call.ask("elicitation/create", params).await;
                return call.text(&answer.to_string()).await;
            }
            let inputs = json!({"q": {"method": "elicitation/create", "params": params}});
            call.result(json!({"resultType": "input_required", "inputRequests": inputs, "requestState": "1"})).await;
        });
        let mock = mock.start();
        let rig = start(&mock, &["redact = ['email']", REFUSE]).await;
        let client = Client::new(client_era, &rig.url("/mcp")).capabilities(json!({"elicitation": {}}));
        let client = client.bearer(&secret("writer")).connect().await;
        let call = client.call("crm__find", json!({}));
        let (question, refused) = if client_era == Era::Modern {
            let result = call.clone().await.result();
            let (key, question) = result["inputRequests"].as_object().unwrap().iter().next().unwrap();
            let retry = call.edit(|message| {
                message["params"]["requestState"] = result["requestState"].clone();
                message["params"]["inputResponses"] = json!({key: answer});
            });
            (question.clone(), retry.await)
        } else {
            let mut stream = call.stream().await;
            let question = stream.next_of("elicitation/create").await;
            let refused = client.answer(&question, answer.clone()).await;
            stream.finish().await;
            (question, refused)
        };
        assert_eq!(question["params"]["message"], marker("email"));
        assert_eq!(refused.reason(), "sensitive_arguments");
        rig.audit_row("reason=sensitive_arguments").await;
        assert!(mock.seen("*").iter().all(|seen| !seen.body().contains(&one("cards"))));
    }
}
