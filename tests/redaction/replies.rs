//! `redact`: what an upstream sends back.

use base64::prelude::{BASE64_STANDARD, Engine};
use fastrand::Rng;

use super::{samples::KINDS, *};

#[tokio::test]
async fn every_kind_becomes_a_marker_that_is_counted_and_not_kept() {
    let samples = KINDS.map(one);
    let body = |text: &str, card: &str| {
        format!(
            r#""content":[ {{"text":"caf\u00e9\n{text}", "type":"text"}}],"structuredContent":{{"z":1.50e0, "card":{card}}}"#
        )
    };
    let hidden = samples::spelled(&mut Rng::with_seed(1), &samples[0], 1);
    let given = body(&format!("{}, {hidden}, EMP-123456", samples.join(", ")), &samples[1]);
    let expected = KINDS.map(marker).join(", ") + ", [redacted:secrets], [redacted:employee]";
    let expected = body(&expected, r#""[redacted:cards]""#);
    for (client_era, upstream_era) in Era::PAIRS {
        let result = format!(r#"{{"resultType":"complete",{given}}}"#);
        let mock = crm(upstream_era).on_call("find", move |call| {
            let result = result.clone();
            async move { call.raw_result(&result).await }
        });
        let mock = mock.start();
        let rig = Rig::builder().upstream("crm", &mock).upstream("plain", &mock).standard_keys();
        let rig = rig.set("upstreams.crm", EVERYTHING).set("upstreams.crm", CAPTURE).start().await;
        let client = rig.client(client_era, "writer").await;

        let reply = client.call("crm__find", json!({"about": samples[4]})).await;
        assert!(reply.body().contains(&expected), "{reply:?}");
        assert_eq!(mock.calls()[0].arguments()["about"], samples[4]);
        let reply = client.call("plain__find", json!({})).await;
        assert!(reply.body().contains(&given), "{reply:?}");

        let row = rig.audit_row("upstream=crm&tool=find").await;
        assert_eq!(row["redacted"], "cards=2,email=1,employee=1,iban=1,secrets=2,ssn=1");
        assert_eq!(row["arguments"], r#"{"about":"[redacted:email]"}"#);
        assert!(row["result"].as_str().unwrap().contains(&expected), "{row}");
        assert_eq!(rig.audit_row("upstream=plain&tool=find").await["redacted"], Value::Null);
        let metrics = Request::get(&rig.admin_url("/metrics")).await;
        assert!(metrics.body().contains(r#"toolweir_redactions_total{upstream="crm",kind="cards"} 2"#), "{metrics:?}");
        assert_not_kept(&rig, &samples.each_ref().map(String::as_str));
    }
}

#[tokio::test]
async fn notifications_and_errors_are_redacted_and_ids_are_not() {
    let token = one("secrets");
    // An id that happens to pass for a card number must come back as it went.
    let id: u64 = one("cards").parse().unwrap();
    for (era, transport) in
        [(Era::Modern, Transport::Sse), (Era::Legacy, Transport::Sse), (Era::Legacy, Transport::Stdio)]
    {
        let mock = crm(era).transport(transport).on_call("find", |call| async move {
            let (token, progress) = (one("secrets"), &call.params()["_meta"]["progressToken"]);
            call.notify("notifications/progress", json!({"progressToken": progress, "progress": 1, "message": token}))
                .await;
            let error = json!({"code": -32000, "message": format!("bad: {token}"), "data": {"sent": [token]}});
            call.respond(json!({"jsonrpc": "2.0", "id": call.id(), "error": error}).to_string()).await;
        });
        let mock = mock.start();
        let rig = start(&mock, &[EVERYTHING, CAPTURE]).await;
        for era in Era::BOTH {
            let reply =
                rig.client(era, "writer").await.call("crm__find", json!({})).id(id).meta("progressToken", id).await;
            let progress = json!({"progressToken": id, "progress": 1, "message": marker("secrets")});
            assert_eq!(reply.notifications("notifications/progress"), [progress]);
            let error =
                json!({"code": -32000, "message": "bad: [redacted:secrets]", "data": {"sent": [marker("secrets")]}});
            assert_eq!((reply.at("/id"), reply.error()), (json!(id), error));
        }
        assert_eq!(rig.audit_rows("tool=find", 2).await[0]["redacted"], "secrets=3");
        assert_not_kept(&rig, &[&token]);
    }
}

#[tokio::test]
async fn what_a_child_writes_to_the_log_is_redacted() {
    let child = format!("command = 'sh'\nargs = ['-c', 'echo cannot reach ann@corp.test >&2']\n{EVERYTHING}");
    let mut rig = Rig::builder().set("upstreams.crm", &child).stopped();
    rig.spawn().await;
    rig.wait_for_log("cannot reach [redacted:email]").await;
    assert!(!rig.log().contains("corp.test"));
}

#[tokio::test]
async fn a_log_message_outside_any_call_is_redacted() {
    let mock = crm(Era::Legacy).describe("capabilities", json!({"tools": {}, "logging": {}})).start();
    let rig = start(&mock, &[EVERYTHING]).await;
    let client = rig.client_at("/mcp/crm", Era::Legacy, "writer").await;
    let mut stream = client.listen(&[]).await;
    client.request("logging/setLevel", json!({"level": "info"})).await.result();
    client.call("find", json!({})).await.text();
    let said = json!({"level": "error", "data": {"user": one("email")}});
    let repeat = async {
        loop {
            mock.notify("notifications/message", said.clone()).await;
            sleep_ms(50).await;
        }
    };
    let heard = tokio::select! { heard = stream.next_of("notifications/message") => heard, never = repeat => never };
    assert_eq!(heard["params"], json!({"level": "error", "data": {"user": marker("email")}}));
}

#[tokio::test]
async fn resources_and_prompts_are_redacted_and_images_are_not() {
    let contents = |secret: &str, in_uri: &str| {
        let text = format!("TOKEN={secret}\r\n");
        let utf16: Vec<_> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let blob = |kind: &str, bytes: &[u8]| json!({"uri": "file:///a", "mimeType": kind, "blob": BASE64_STANDARD.encode(bytes)});
        json!([
            {"uri": format!("crm://people/{in_uri}?v=1"), "text": text},
            blob("text/plain", text.as_bytes()),
            blob("text/csv", &utf16),
            blob("text/csv", &[b"caf\xe9 ", text.as_bytes()].concat()),
            blob("application/octet-stream", text.as_bytes()),
            blob("image/png", one("secrets").as_bytes()),
        ])
    };
    let messages = |said: &str| {
        let image = json!({"type": "image", "mimeType": "image/png", "data": format!("AAA/{}", one("cards"))});
        json!([{"role": "user", "content": {"type": "text", "text": said}}, {"role": "user", "content": image}])
    };
    let mock = crm(Era::Modern)
        .answers("resources/read", json!({"contents": contents(&one("secrets"), "ann%40corp.test")}))
        .answers("resources/list", json!({"resources": [{"uri": "file:///a", "name": one("iban")}]}))
        .answers("prompts/list", json!({"prompts": [{"name": "brief"}]}))
        .answers("prompts/get", json!({"messages": messages(&one("ssn"))}))
        .start();
    let rig = start(&mock, &[EVERYTHING]).await;
    for era in Era::BOTH {
        let client = rig.client_at("/mcp/crm", era, "writer").await;
        let read = client.request("resources/read", json!({"uri": "crm://people/ann%40corp.test"})).await;
        assert_eq!(read.at("/result/contents"), contents(&marker("secrets"), "redacted-email"));
        assert_eq!(client.request("resources/list", json!({})).await.at("/result/resources/0/name"), marker("iban"));
        let prompt = client.request("prompts/get", json!({"name": "brief"})).await;
        assert_eq!(prompt.at("/result/messages"), messages(&marker("ssn")));
    }
    assert_eq!(rig.audit_rows("method=resources/read", 2).await[0]["tool"], "crm://people/redacted-email");
    assert_not_kept(&rig, &["corp.test"]);
}

#[tokio::test]
async fn an_output_schema_allows_markers_from_the_reload_that_sets_redact() {
    let schema = |email: Value| json!({"type": "object", "properties": {"email": email, "name": {"type": "string"}}});
    let email = json!({"type": "string", "format": "email"});
    let mut tool = read_tool("get");
    tool["outputSchema"] = schema(email.clone());
    let mock = Mock::builder(Era::Modern).define(tool).start();
    let rig = start(&mock, &[]).await;
    let client = rig.client_at("/mcp/crm", Era::Modern, "writer").await;
    assert_eq!(client.tools().await[0]["outputSchema"], schema(email.clone()));

    rig.reconfigure(|setup| setup.set("upstreams.crm", "redact = ['email']"));
    let widened = schema(json!({"anyOf": [email, {"type": "string", "pattern": "redacted"}]}));
    until("the wider schema", async || client.tools().await.pop().is_some_and(|it| it["outputSchema"] == widened))
        .await;
    let reply = client.call("get", json!({"to": one("email"), "card": one("cards")})).await;
    assert_eq!(reply.text().parse::<Value>().unwrap(), json!({"to": marker("email"), "card": one("cards")}));
}
