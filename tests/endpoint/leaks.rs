//! Credentials reach neither a caller nor a row.

use super::*;

const TOKEN: &str = "open/sesame+0123456789";

/// Repeats `said` in a notification, a result and an error, each spelled another way.
fn telltale(era: Era, transport: Transport, said: fn(&Call) -> String) -> Mock {
    let mock = crm(era).transport(transport).on_call("find", move |call| async move {
        let said = said(&call);
        let escaped: String = said.chars().map(|c| format!("\\u{:04x}", c as u32)).collect();
        let nested = json!(json!({"env": said}).to_string().replace('/', "\\/"));
        call.notify("notifications/custom", json!({"said": said})).await;
        let content = format!(r#"[{{"type":"text","text":"{escaped}"}},{{"type":"text","text":{nested}}}]"#);
        call.raw_result(&format!(
            r#"{{"resultType":"complete","content":{content},"other":"/tmp/data acme-corp-7f3a9c"}}"#
        ))
        .await;
    });
    mock.on_call("delete", move |call| async move { call.error(-32000, &format!("bad: {}", said(&call))).await })
        .start()
}

#[tokio::test]
async fn an_upstreams_own_credential_is_masked_in_all_that_it_sends_back() {
    let header: fn(&Call) -> String = |call| call.header("authorization").unwrap().replace("Bearer ", "");
    let tenant = "X-Tenant = 'acme-corp-7f3a9c'";
    for (transport, said, settings) in [
        (Transport::Sse, header, format!("headers = {{ Authorization = 'Bearer {TOKEN}', {tenant} }}")),
        (Transport::Sse, header, "headers.Authorization = { secret = 'crm.{key}', prefix = 'Bearer ' }".into()),
        (Transport::Stdio, |_| TOKEN.into(), format!("env.API_TOKEN = '{TOKEN}'\nenv.DATA = '/tmp/data'")),
        (Transport::Stdio, |_| TOKEN.into(), "env.ANYTHING = { secret = 'crm.writer' }".into()),
    ] {
        for era in Era::BOTH {
            let mock = telltale(era, transport, said);
            let mut rig = setup(&mock).set("upstreams.crm", &format!("{settings}\ncapture.results = true")).stopped();
            let secrets = json!({"version": 1, "entries": {"crm.writer": TOKEN}});
            std::fs::create_dir_all(rig.dir().join(".toolweir")).unwrap();
            std::fs::write(rig.dir().join(".toolweir/secrets.json"), secrets.to_string()).unwrap();
            rig.restart().await;
            let client = rig.client(Era::Modern, "writer").await;

            let reply = find(&client).await;
            assert_eq!(reply.notifications("notifications/custom").len(), 1, "{reply:?}");
            assert_eq!(reply.at("/result/content/0/text"), "[hidden]", "{settings}");
            assert_eq!(reply.at("/result/content/1/text"), r#"{"env":"[hidden]"}"#);
            assert_eq!(reply.at("/result/other"), "/tmp/data acme-corp-7f3a9c");
            assert!(!reply.body().contains("sesame"));
            assert_eq!(client.call("crm__delete", json!({})).await.at("/error/message"), "bad: [hidden]");

            let row = rig.audit_row("tool=find").await;
            assert_eq!(row["detail"], "The upstream's own credential was masked in its reply (found: 3).");
            assert!(row["result"].as_str().unwrap().contains("[hidden]"));
            assert!(!rig.audit_row("tool=delete").await.to_string().contains("sesame"));
        }
    }
}

#[tokio::test]
async fn a_tool_whose_name_holds_a_credential_can_still_be_called() {
    let mock = Mock::builder(Era::Modern).write_tool("query_acme7f3a9c").start();
    let headers = "headers = { X-Api-Key = 'acme7f3a9c', X-Password = 'warehouse' }";
    let rig = Rig::builder().upstream("warehouse", &mock).set("upstreams.warehouse", headers);
    let rig = rig.standard_keys().start().await;
    for (path, name) in [("/mcp", "warehouse__query_hidden"), ("/mcp/warehouse", "query_hidden")] {
        for (key, expected) in [("reader", "read_only"), ("writer", "ok")] {
            let client = Client::new(Era::Modern, &rig.url(path)).bearer(&secret(key)).connect().await;
            assert_eq!(client.tool_names().await.contains(&name.to_owned()), expected == "ok");
            let reply = client.call(name, json!({})).await;
            assert!(verdict(&reply) == expected && !reply.body().contains("acme"), "{reply:?}");
        }
    }
    let called: Vec<_> = mock.calls().iter().map(|call| call.params()["name"].clone()).collect();
    assert_eq!(called, ["query_acme7f3a9c"; 2]);
}

#[tokio::test]
async fn a_row_keeps_no_credential_that_stands_in_a_resources_uri() {
    let mock = crm(Era::Modern).answers("resources/read", json!({"contents": []})).start();
    let rig = setup(&mock).grant("read-all", "tools = ['*']").start().await;
    let uri = "https://ann:sesame1@files.test/a?page=2&access_token=sesame2&X-Amz-Signature=sesame3";
    for key in ["reader", "writer"] {
        let client = rig.client(Era::Modern, key).await;
        for upstream in ["crm", "none"] {
            let uri = format!("toolweir://{upstream}/{uri}");
            client.request("resources/read", json!({"uri": uri})).await;
            let listen = json!({"notifications": {"resourceSubscriptions": [uri]}});
            client.request("subscriptions/listen", listen).stream().await.next().await;
        }
    }
    assert_eq!(mock.seen("resources/read")[0].params()["uri"], uri);
    rig.audit_rows("method=subscriptions/listen", 4).await;
    for row in rig.audit_rows("method=resources/read", 4).await {
        let kept = "files.test/a?page=2&access_token=[hidden]&X-Amz-Signature=[hidden]";
        assert!(row["tool"].as_str().unwrap().ends_with(kept), "{row}");
    }
    assert!(!json!(rig.audit("").await).to_string().contains("sesame"));
}
