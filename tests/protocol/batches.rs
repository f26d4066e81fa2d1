//! Batches from 2025-03-26 clients.

use super::*;

#[tokio::test]
async fn each_element_is_decided_recorded_and_answered() {
    let script = |mock: MockBuilder, _| {
        mock.tool("read").write_tool("write").on_call("read", |call| async move {
            call.progress(1).await;
            call.default().await;
        })
    };
    let (rig, upstreams) = fleet(script, |setup| setup).await;
    let client = Client::new(Era::Legacy, &rig.url("/mcp")).bearer(&secret("reader"));
    let client = client.revision("2025-03-26").connect().await;
    let call = |id: usize, name: String| json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": name, "arguments": {"n": id}}});
    let notification = json!({"jsonrpc": "2.0", "method": "notifications/initialized"});
    let mut batch: Vec<_> = upstreams.iter().enumerate().map(|(id, up)| call(id, up.named("read"))).collect();
    batch.extend([call(5, upstreams[0].named("write")), notification.clone(), json!(7)]);

    let answers = client.post(json!(batch).to_string()).await.json();
    let answer = |id: Value| answers.as_array().unwrap().iter().find(|answer| answer["id"] == id).unwrap();
    for id in 0..5 {
        assert_eq!(answer(json!(id))["result"]["content"][0]["text"], json!({"n": id}).to_string());
    }
    assert_eq!(answer(json!(5))["error"]["data"]["reason"], "read_only");
    assert_eq!((&answer(Value::Null)["error"]["code"], answers.as_array().unwrap().len()), (&json!(-32600), 7));
    rig.audit_rows("tool=read&outcome=ok", 5).await;
    assert_eq!(rig.audit_row("tool=write").await["decision"], "deny");

    batch[0]["params"]["_meta"] = json!({"progressToken": "p"});
    let streamed = client.post(json!(batch[..2]).to_string()).await;
    assert_eq!((streamed.notifications(PROGRESS).len(), streamed.messages().len()), (1, 3));

    client.post(json!([notification]).to_string()).await.expect_status(202);
    for refused in [json!([]), json!(vec![&batch[0]; 101])] {
        client.post(refused.to_string()).await.expect_status(400);
    }
    rig.client(Era::Legacy, "reader").await.post(json!(batch).to_string()).await.expect_status(400);
    assert_eq!(upstreams[0].calls().len(), 2);
}

#[tokio::test]
async fn large_answers_are_streamed_or_bounded() {
    let mock = Mock::builder(Era::Modern).tool("t").answers("tools/call", json!({"x": "x".repeat(600_000)})).start();
    let rig = Rig::builder().upstream("u", &mock).standard_keys().set("limits", "max_reply = '1MiB'").start().await;
    let call = |id| json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": "u__t"}});
    let client = Client::new(Era::Legacy, &rig.url("/mcp")).bearer(&secret("reader")).revision("2025-03-26");
    let batch = client.post(json!([call(1), call(2)]).to_string());
    let streamed = batch.clone().await.messages();
    assert!(streamed.len() == 2 && streamed.iter().all(|answer| answer["result"].is_object()));
    let whole = batch.header("accept", "application/json").await.json();
    assert!(whole[0]["result"].is_object() && whole[1]["id"].is_u64());
    assert_eq!(whole[1]["error"]["data"]["reason"], "too_large");
}
