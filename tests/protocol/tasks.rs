//! The tasks extension, and 2025-11-25's tasks.

use super::*;

const TASKS: &str = "io.modelcontextprotocol/tasks";
const RELATED: &str = "io.modelcontextprotocol/related-task";

fn link(uri: &str) -> Value {
    json!([{"type": "resource_link", "name": "n", "uri": uri}])
}

async fn start(mock: &Mock) -> Rig {
    Rig::builder().upstream("u", mock).standard_keys().key("other", &["write-all"]).start().await
}

/// Every poll names the task's tool to the grants of the moment.
async fn assert_polls_are_authorized(rig: &Rig, client: &Client, id: &Value, methods: &[&str], mock: &Mock) {
    let other = rig.client(client.era, "other").await;
    let before = mock.seen("tasks/get").len();
    for (client, id) in [(&other, id), (client, &json!("own-id"))] {
        assert_eq!(client.request("tasks/get", json!({"taskId": id})).await.error()["code"], -32602);
    }
    rig.reconfigure(|setup| setup.key("writer", &["read-all"]));
    until("the reload", async || client.tool_names().await.len() == 1).await;
    for method in methods {
        assert_eq!(client.request(method, json!({"taskId": id})).await.reason(), "read_only");
    }
    assert_eq!(mock.seen("tasks/get").len(), before);
    for decision in ["allow", "deny"] {
        rig.audit_rows(&format!("method=tasks/get&tool=job&decision={decision}"), 1).await;
    }
}

#[tokio::test]
async fn modern_tasks_are_routed_by_sealed_ids() {
    for transport in [Transport::Json, Transport::Stdio] {
        let done = json!({"taskId": "own-id", "status": "completed", "result": {"content": link("a://b")}});
        let mock = Mock::builder(Era::Modern)
            .transport(transport)
            .describe("capabilities", json!({"tools": {}, "resources": {}, "extensions": {TASKS: {}}}))
            .write_tool("job")
            .answers("tools/call", json!({"resultType": "task", "taskId": "own-id", "status": "working"}))
            .answers("tasks/get", done.clone())
            .answers("tasks/update", json!({}))
            .answers("tasks/cancel", json!({}))
            .start();
        let rig = start(&mock).await;
        let client = capable_client(&rig, Era::Modern, "writer", json!({"extensions": {TASKS: {}}})).await;
        let id = client.call("u__job", json!({})).await.at("/result/taskId");
        let offered = client.request("server/discover", json!({})).await.at("/result/capabilities/extensions");
        assert_eq!(offered, json!({TASKS: {}}));
        assert!(rig.client(Era::Legacy, "writer").await.server["capabilities"].get("extensions").is_none());

        let polled = client.request("tasks/get", json!({"taskId": id})).await.result();
        assert_eq!((&polled["taskId"], &polled["result"]["content"]), (&id, &link("toolweir://u/a://b")));
        let answers = json!({"q": {"action": "accept"}});
        client.request("tasks/update", json!({"taskId": id, "inputResponses": answers})).await.result();
        client.request("tasks/cancel", json!({"taskId": id})).await.result();
        assert_eq!(mock.seen("tasks/update")[0].params()["inputResponses"], answers);
        let methods = ["tasks/get", "tasks/update", "tasks/cancel"];
        for seen in methods.map(|method| mock.seen(method).remove(0)) {
            assert_eq!(seen.params()["taskId"], "own-id");
            assert_eq!(seen.header("mcp-name"), (transport == Transport::Json).then_some("own-id"));
        }

        let listen = client.request("subscriptions/listen", json!({"notifications": {"taskIds": [id]}}));
        let mut stream = listen.stream().await;
        assert_eq!(stream.next().await["params"]["notifications"], json!({"taskIds": [id]}));
        mock.notify("notifications/tasks", json!({"taskId": "a-strangers"})).await;
        mock.notify("notifications/tasks", done).await;
        let heard = stream.next().await["params"].take();
        assert_eq!((&heard["taskId"], &heard["result"]), (&id, &polled["result"]));
        assert_polls_are_authorized(&rig, &client, &id, &methods, &mock).await;
    }
}

#[tokio::test]
async fn legacy_tasks_are_routed_between_legacy_peers() {
    for transport in [Transport::Json, Transport::Stdio] {
        let task = json!({"taskId": "own-id", "status": "working"});
        let offered = json!({"list": {}, "cancel": {}});
        let mock = Mock::builder(Era::Legacy)
            .transport(transport)
            .describe("capabilities", json!({"tools": {}, "resources": {}, "tasks": offered}))
            .write_tool("job")
            .answers("tools/call", json!({"task": task}))
            .answers("tasks/get", task.clone())
            .answers("tasks/cancel", task.clone())
            .answers("tasks/list", json!({"tasks": [task, {"taskId": "a-strangers"}]}))
            .on("tasks/result", |call| async move {
                let related = json!({RELATED: {"taskId": "own-id"}});
                let answer = call.ask("elicitation/create", json!({"_meta": related})).await;
                call.result(json!({"content": link("a://b"), "answer": answer["result"], "_meta": related})).await;
            })
            .start();
        let rig = start(&mock).await;
        let client = capable_client(&rig, Era::Legacy, "writer", json!({"elicitation": {}})).await;
        let mut stream = client.listen(&[]).await;
        let call = client.request("tools/call", json!({"name": "u__job", "task": {"ttl": 9}}));
        let id = call.await.at("/result/task/taskId");
        assert_eq!(mock.calls()[0].params()["task"], json!({"ttl": 9}));
        assert_eq!(rig.client(Era::Legacy, "writer").await.server["capabilities"]["tasks"], offered);

        let sealed = json!({"taskId": id, "status": "working"});
        for method in ["tasks/get", "tasks/cancel"] {
            assert_eq!(client.request(method, json!({"taskId": id})).await.result(), sealed);
            assert_eq!(mock.seen(method)[0].params()["taskId"], "own-id");
        }
        assert_eq!(client.request("tasks/list", json!({})).await.result(), json!({"tasks": [sealed]}));
        let strangers = rig.client(Era::Legacy, "other").await.request("tasks/list", json!({})).await;
        assert_eq!(strangers.result(), json!({"tasks": []}));
        mock.notify("notifications/tasks/status", task).await;
        assert_eq!(stream.next_of("notifications/tasks/status").await["params"], sealed);

        let related = json!({RELATED: {"taskId": id}});
        let mut waiting = client.request("tasks/result", json!({"taskId": id})).stream().await;
        let question = waiting.next().await;
        assert_eq!(question["params"]["_meta"], related);
        client.answer(&question, json!({"_meta": related})).await.expect_status(202);
        let answer = json!({"_meta": {RELATED: {"taskId": "own-id"}}});
        let expected = json!({"content": link("toolweir://u/a://b"), "answer": answer, "_meta": related});
        assert_eq!(waiting.finish().await.result(), expected);

        assert_polls_are_authorized(&rig, &client, &id, &["tasks/get", "tasks/result", "tasks/cancel"], &mock).await;
        assert_eq!(client.request("tasks/list", json!({})).await.result(), json!({"tasks": []}));
    }
}
