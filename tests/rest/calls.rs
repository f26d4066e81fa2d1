//! A call takes the same way as to any upstream.

use axum::body::Body;
use futures_util::{StreamExt, stream};

use super::*;
use crate::search::{SEARCH, names, through};

#[tokio::test]
async fn operations_are_tools_under_grants_conditions_and_the_audit_log() {
    let api = Api::start().await;
    let setup = described(&api, NOTES).grant("own", "upstreams = ['api']\nwhen = 'args.id.startsWith(\"ann-\")'");
    let rig = setup.key("ann", &["own"]).start().await;
    for era in Era::BOTH {
        let (reader, writer) = (rig.client(era, "reader").await, rig.client(era, "writer").await);
        let reads = ["api__exportNotes", "api__getNote", "api__getSecrets", "api__listNotes", "list_toolsets"];
        assert_eq!(reader.tool_names().await, reads);
        assert_eq!(tool(&writer, "api__deleteNote").await["annotations"]["destructiveHint"], true);

        assert_eq!(reader.call("api__listNotes", json!({"tag": ["a b", "c"], "X-Trace": "7"})).await.text(), "nobody");
        let seen = api.only();
        assert_eq!((&*seen.line, seen.header("x-trace")), ("GET /v2/notes?tag=a%20b&tag=c", Some("7")));

        let exact = r#"1.10000000000000000001"#;
        writer.call("api__createNote", json!({"text": "é", "stars": 4321})).replace("4321", exact).await.result();
        let seen = api.only();
        assert_eq!((&*seen.line, seen.header("content-type")), ("POST /v2/notes", Some("application/json")));
        assert_eq!(seen.body, format!(r#"{{"text":"é","stars":{exact}}}"#));

        assert_eq!(reader.call("api__deleteNote", json!({"id": "7"})).await.reason(), "read_only");
        assert!(complaint(&writer.call("api__createNote", json!({"text": 7})).await).contains("text"));
        let ann = rig.client(era, "ann").await;
        assert_eq!(ann.call("api__getNote", json!({"id": "bob-1"})).await.reason(), "condition_failed");
        ann.call("api__getNote", json!({"id": "ann-1"})).await.result();

        let searcher = reader.at(&rig.url(SEARCH));
        assert_eq!(names(&searcher, "export").await, ["api__exportNotes"]);
        through(&searcher, "call_read_tool", "api__exportNotes", json!({})).await.result();
        assert_eq!(api.lines(), ["GET /v2/notes/ann-1", "GET /v2/notes/export"]);
    }
    let row = &rig.audit_rows("tool=createNote&outcome=ok", 2).await[0];
    assert_eq!([&row["access"], &row["upstream_status"]], [&json!("write"), &json!(200)]);
}

#[tokio::test]
async fn a_request_that_may_have_run_is_not_sent_again() {
    let api = Api::start().await;
    let rig = described(&api, NOTES).set("upstreams.api", "timeout = '2s'").chaos().start().await;
    let client = writer(&rig).await;
    let delete = || client.call("deleteNote", json!({"id": "7"}));
    let broken = stream::once(async { Ok("{") }).chain(stream::once(async { Err(std::io::Error::other("gone")) }));
    api.then(200, &[], Body::from_stream(broken));
    assert_eq!(delete().await.reason(), "upstream_lost");
    api.then(503, &[("retry-after", "1")], "busy");
    assert_eq!(complaint(&delete().await), "HTTP 503 Service Unavailable\nbusy");
    api.then(200, &[], Body::from_stream(stream::pending::<std::io::Result<String>>()));
    assert_eq!(delete().await.reason(), "upstream_timeout");
    rig.add_fault(json!({"kind": "lose_reply", "count": 1})).await;
    assert_eq!(delete().await.reason(), "upstream_lost");
    assert_eq!(api.take().len(), 4);

    rig.add_fault(json!({"kind": "rate_limit", "count": 1})).await;
    assert_eq!(delete().await.reason(), "upstream_rate_limited");
    assert_eq!(api.take().len(), 0);
}

#[tokio::test]
async fn an_api_that_is_down_keeps_its_tools_and_gives_way_to_the_next_url() {
    // Bound and not listening, so that no other test can take the port.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let down = format!("http://{}/v2", closed.local_addr().unwrap());
    let api = Api::start().await;
    let rig = described(&api, NOTES).upstream_url("api", &down).start().await;
    rig.upstream_becomes("unreachable").await;
    let client = writer(&rig).await;
    until("the tools", async || client.tools().await.len() == 6).await;
    assert_eq!(client.call("exportNotes", json!({})).await.reason(), "upstream_unreachable");

    rig.reconfigure(|setup| setup.set("upstreams.api", &format!("url = ['{down}', '{}/v3']", api.url)));
    rig.upstream_becomes("ready").await;
    client.call("exportNotes", json!({})).await.result();
    assert_eq!(api.lines(), ["GET /v3/notes/export"]);
}

#[tokio::test]
async fn a_held_call_is_sent_once_after_its_approval() {
    let api = Api::start().await;
    let setup = described(&api, NOTES).grant("ask", "upstreams = ['api']\naccess = 'write'\napproval = true");
    let rig = setup.key("agent", &["ask"]).set("approvals", "wait = '0s'").start().await;
    rig.upstream_becomes("ready").await;
    let client = rig.client(Era::Modern, "agent").await;
    let delete = || client.call("api__deleteNote", json!({"id": "7"}));
    let id = delete().await.at("/error/data/approval_id");
    assert_eq!(api.lines(), [""; 0]);
    rig.admin("POST", &format!("/api/v1/approvals/{}/approve", id.as_str().unwrap())).await.expect_status(200);
    delete().await.result();
    assert_eq!(delete().await.reason(), "approval_pending");
    assert_eq!(api.lines(), ["DELETE /v2/notes/7"]);
}
