//! Both eras of client reach both eras of upstream, over every transport.

use rmcp::model::{CallToolRequestParams, ProtocolVersion};
use rmcp::transport::{StreamableHttpClientTransport, streamable_http_client::StreamableHttpClientTransportConfig};
use rmcp::{ClientLifecycleMode, ClientServiceExt};

use super::*;

const ARGUMENTS: &str = r#"{"z": 18446744073709551617, "a":1.0,"f":false, "é":"\u00e9"}"#;
const RESULT: &str = r#""content":[],"structuredContent":{"z":1e400, "a":0.10},"isError":false,"unknown":null"#;

#[tokio::test]
async fn every_pair_lists_and_calls_with_the_bytes_unchanged() {
    for (era, transport) in Era::BOTH.into_iter().flat_map(|era| Transport::CURRENT.map(|transport| (era, transport))) {
        let kind = if era == Era::Modern { r#""resultType":"complete","# } else { "" };
        let mock = crm(era).transport(transport);
        let mock =
            mock.on_call("delete", move |call| async move { call.raw_result(&format!("{{{kind}{RESULT}}}")).await });
        let mock = mock.start();
        let rig = setup(&mock).start().await;
        for client_era in Era::BOTH {
            for (path, prefix, built_in) in [("/mcp", "crm__", &["list_toolsets"][..]), ("/mcp/crm", "", &[])] {
                let case = format!("{client_era:?} on {path} to {era:?} over {transport:?}");
                let client = rig.client_at(path, client_era, "writer").await;
                let [find, delete] = ["find", "delete"].map(|t| format!("{prefix}{t}"));
                assert_eq!(client.tool_names().await, [&[&*delete, &*find], built_in].concat(), "{case}");

                let reply = client.call(&find, json!("ARGS")).id("my id").replace("\"ARGS\"", ARGUMENTS).await;
                assert_eq!((reply.text(), reply.at("/id")), (ARGUMENTS.into(), json!("my id")), "{case}");
                assert!(reply.result()["resultType"] == "complete" || client_era == Era::Legacy, "{case}");
                let seen = mock.calls().pop().unwrap();
                assert_eq!(seen.member(&["params", "name"]), Some("\"find\""), "{case}");
                assert_eq!((seen.header("authorization"), seen.header("x-agent-key")), (None, None), "{case}");

                let reply = client.call(&delete, json!({})).await;
                assert!(reply.body().contains(RESULT), "{case}: {reply:?}");
            }
        }
        assert_eq!(mock.calls().len(), 8);
    }
}

#[tokio::test]
async fn progress_is_relayed_before_the_call_ends() {
    for (era, transport) in Era::BOTH.into_iter().flat_map(|era| [(era, Transport::Sse), (era, Transport::Stdio)]) {
        let heard = std::sync::Arc::new(tokio::sync::Notify::new());
        let waited = heard.clone();
        let mock = crm(era).transport(transport).on_call("find", move |call| {
            let heard = waited.clone();
            async move {
                call.progress(1).await;
                heard.notified().await;
                call.text("done").await;
            }
        });
        let mock = mock.start();
        let rig = setup(&mock).start().await;
        for client_era in Era::BOTH {
            let mut stream = find(&rig.client(client_era, "reader").await).meta("progressToken", "mine").stream().await;
            assert_eq!(stream.next().await["params"], json!({"progressToken": "mine", "progress": 1}));
            heard.notify_one();
            assert_eq!(stream.finish().await.text(), "done");
        }
    }
}

#[tokio::test]
async fn rmcp_lists_and_calls_in_both_eras() {
    let old = crm(Era::Legacy).transport(Transport::Stdio).start();
    let new = crm(Era::Modern).start();
    let rig = Rig::builder().upstream("old", &old).upstream("new", &new).standard_keys().start().await;
    let modern = ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::V_2026_07_28] };
    for (era, lifecycle) in [(Era::Legacy, ClientLifecycleMode::Initialize), (Era::Modern, modern)] {
        let config = StreamableHttpClientTransportConfig::with_uri(rig.url("/mcp")).auth_header(secret("reader"));
        let transport = StreamableHttpClientTransport::from_config(config);
        let client = within("rmcp to connect", ().serve_with_lifecycle(transport, lifecycle)).await.unwrap();
        let tools = within("a list", client.list_all_tools()).await.unwrap();
        assert_eq!(
            tools.iter().map(|tool| &*tool.name).collect::<Vec<_>>(),
            ["list_toolsets", "new__find", "old__find"]
        );
        let call = |name| {
            let arguments = json!({"id": 7}).as_object().unwrap().clone();
            within("a call", client.call_tool(CallToolRequestParams::new(name).with_arguments(arguments)))
        };
        for name in ["old__find", "new__find"] {
            assert_eq!(json!(call(name).await.unwrap())["content"][0]["text"], r#"{"id":7}"#);
        }
        assert!(call("new__delete").await.unwrap_err().to_string().contains("may only read"));
        assert_eq!(rig.audit_rows(&format!("tool=find&protocol={}", era.revision()), 2).await.len(), 2);
        client.cancel().await.unwrap();
    }
}

#[tokio::test]
async fn a_session_is_its_callers_alone_and_outlives_the_gateway() {
    let mock = crm(Era::Modern).start();
    let mut rig = setup(&mock).start().await;
    let client = rig.client(Era::Legacy, "reader").await;
    let id = client.session.clone().unwrap();
    let altered = format!("{}{}", if id.starts_with('A') { 'B' } else { 'A' }, &id[1..]);
    let stranger = client.clone().bearer(&secret("writer"));
    for request in [find(&stranger), stranger.http("DELETE"), find(&client).header("mcp-session-id", &altered)] {
        assert_eq!(request.await.expect_status(404).reason(), "unknown_session");
    }
    assert!(mock.calls().is_empty());

    rig.restart().await;
    let client = client.at(&rig.url("/mcp"));
    assert_eq!(find(&client).await.text(), "{}");
    let row = rig.audit_row("method=tools/call&outcome=ok").await;
    assert_has(&row, json!({"client": "rig/1", "protocol": "2025-11-25"}));
    assert_eq!(row["session"], rig.audit_row("method=initialize").await["session"]);

    client.http("DELETE").await.expect_status(204);
    for request in [find(&client), client.http("GET"), client.http("DELETE")] {
        request.await.expect_status(404);
    }
    assert_eq!(find(&client.connect().await).await.text(), "{}");
}
