//! Cookies go back to the server within the session that they were set in, and nowhere else.

use super::*;

const JSON: (&str, &str) = ("content-type", "application/json");

/// Gives each handshake a cookie of its own.
async fn pin(call: Call) {
    call.head(200, &[JSON, ("set-cookie", &format!("node={}; Path=/; HttpOnly", call.id()))]).await;
    call.result(json!({"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}})).await;
}

async fn log_in(call: Call) {
    call.head(200, &[JSON, ("set-cookie", "login=mine")]).await;
    call.text("{}").await;
}

fn cookies_of_calls(mock: &Mock) -> Vec<String> {
    mock.calls().iter().map(|seen| seen.header("cookie").unwrap_or_default().into()).collect()
}

#[tokio::test]
async fn each_session_sends_back_its_own_cookies() {
    let with_ids = legacy(Transport::Json);
    let without_ids = Mock::builder(Era::Modern).answers("tools/list", json!({"tools": [read_tool("t")]}));
    for mock in [with_ids, without_ids] {
        let mock = mock.on("initialize", pin).on("tools/call", log_in).start();
        let rig = setup(&mock).set("upstreams.u", "protocol = '2025-11-25'").start().await;
        for key in ["reader", "writer", "reader"] {
            let reply = call_as(&rig, key).await;
            assert_eq!((&*reply.text(), reply.header("set-cookie")), ("{}", None));
        }
        let nodes: Vec<_> = mock.seen("initialize").iter().map(|seen| format!("node={}", seen.id())).collect();
        assert_eq!(cookies_of_calls(&mock), [nodes[1].clone(), nodes[2].clone(), format!("{}; login=mine", nodes[1])]);
        for seen in mock.seen("*") {
            assert_eq!(seen.header("cookie").is_none(), seen.method() == "initialize", "{seen:?}");
        }
    }
}

#[tokio::test]
async fn a_connection_that_all_callers_share_keeps_no_cookie() {
    let mock = Mock::builder(Era::Modern).tool("t").on("tools/call", log_in).start();
    let rig = assert_works(&mock).await;
    call_as(&rig, "writer").await.text();
    assert_eq!(cookies_of_calls(&mock), ["", ""]);
}
