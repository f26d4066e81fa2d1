//! Prompts, resources, templates and completion.

use super::*;

fn resource_server(mock: MockBuilder, era: Era) -> MockBuilder {
    let link = json!({"type": "resource_link", "name": "n", "uri": "file:///open/a b.txt"});
    let embedded = json!({"type": "resource", "resource": {"uri": "file:///open/e", "text": "file:///prose"}});
    let page = json!({"ui": {"resourceUri": "ui://x/y"}, "ui/resourceUri": "ui://x/y"});
    let resources = ["file:///open/a", "file:///shut/b"].map(|uri| json!({"uri": uri, "name": "n"}));
    let templates = ["file:///open/{id}", "db://{table}"].map(|uri| json!({"uriTemplate": uri, "name": "n"}));
    with_everything(mock)
        .define(json!({"name": "app", "inputSchema": {"type": "object"}, "_meta": page}))
        .answers("tools/call", json!({"content": [link, embedded], "_meta": page}))
        .answers("prompts/list", json!({"prompts": [{"name": "greet"}, {"name": "secret"}]}))
        .answers("prompts/get", json!({"messages": [{"role": "user", "content": embedded}]}))
        .answers("resources/list", json!({"resources": resources}))
        .answers("resources/templates/list", json!({"resourceTemplates": templates}))
        .answers("completion/complete", json!({"completion": {"values": ["one"]}}))
        .on("resources/read", move |call| async move {
            let uri = &call.params()["uri"];
            if uri != "file:///open/missing" {
                let contents = json!([{"uri": uri, "text": uri}]);
                let hinted = json!({"contents": contents, "ttlMs": 7, "cacheScope": "public"});
                return call.result(if era == Era::Modern { hinted } else { json!({"contents": contents}) }).await;
            }
            let error = json!({"code": not_found(era), "message": "no", "data": {"uri": uri}});
            call.respond(json!({"jsonrpc": "2.0", "id": call.id(), "error": error}).to_string()).await;
        })
}

fn not_found(era: Era) -> i64 {
    if era == Era::Modern { -32602 } else { -32002 }
}

#[tokio::test]
async fn uris_are_rewritten_wherever_they_appear_and_route_back() {
    let (rig, upstreams) = fleet(resource_server, |setup| setup).await;
    for (era, up) in pairs(&upstreams) {
        let client = rig.client(era, "writer").await;
        let result = client.call(&up.named("app"), json!({})).await.result();
        let page = format!("ui://{}/x/y", up.name);
        let pages = json!({"ui": {"resourceUri": page}, "ui/resourceUri": page});
        let tool = client.tools().await.into_iter().find(|tool| tool["name"] == up.named("app")).unwrap();
        assert_eq!((&tool["_meta"], &result["_meta"]), (&pages, &pages));
        let embedded = json!({"uri": up.uri("file:///open/e"), "text": "file:///prose"});
        assert_eq!(result["content"][1]["resource"], embedded);
        let prompt = client.request("prompts/get", json!({"name": up.named("greet")})).await;
        assert_eq!(prompt.at("/result/messages/0/content/resource"), embedded);

        for (uri, own) in [(&result["content"][0]["uri"], "file:///open/a b.txt"), (&json!(page), "ui://x/y")] {
            let read = client.request("resources/read", json!({"uri": uri})).await.result();
            assert_eq!(read["contents"], json!([{"uri": uri, "text": own}]));
            let hints = match (era, up.era) {
                (Era::Legacy, _) => json!([null, null, null]),
                (_, Era::Modern) => json!(["complete", 7, "private"]),
                (_, Era::Legacy) => json!(["complete", 0, "private"]),
            };
            assert_eq!(json!([read["resultType"], read["ttlMs"], read["cacheScope"]]), hints);
        }
        let missing = up.uri("file:///open/missing");
        let error = client.request("resources/read", json!({"uri": missing})).await.error();
        assert_eq!(error, json!({"code": not_found(era), "message": "no", "data": {"uri": missing}}));

        let direct = rig.client_at(&format!("/mcp/{}", up.name), era, "writer").await;
        let plain = direct.call("app", json!({})).await;
        assert_eq!(plain.at("/result/content/0/uri"), "file:///open/a b.txt");
        assert_eq!(plain.at("/result/_meta/ui/resourceUri"), "ui://x/y");
    }
    let read = upstreams[0].seen("resources/read").remove(0);
    assert_eq!(read.header("mcp-name"), Some("file:///open/a b.txt"));
}

#[tokio::test]
async fn prompts_resources_and_completion_are_under_grants_and_audited() {
    let grant = "upstreams = ['*']\nprompts = ['greet']\nresources = ['file:///open/*']";
    let (rig, upstreams) = fleet(resource_server, |setup| setup.grant("some", grant).key("narrow", &["some"])).await;
    for (era, up) in pairs(&upstreams) {
        let client = rig.client(era, "narrow").await;
        for (method, member, key, expected) in [
            ("prompts/list", "prompts", "name", up.named("greet")),
            ("resources/list", "resources", "uri", up.uri("file:///open/a")),
            ("resources/templates/list", "resourceTemplates", "uriTemplate", up.uri("file:///open/{id}")),
        ] {
            let items = eventually("every list", async || {
                let items = client.request(method, json!({})).await.result()[member].as_array().cloned();
                items.filter(|items| items.len() == upstreams.len())
            });
            assert!(items.await.iter().any(|item| item[key] == expected), "{method}");
        }
        let complete = |to: Value| ("completion/complete", json!({"ref": to, "argument": {"name": "a", "value": ""}}));
        let requests = |prompt: &str, uri: &str, template: &str| {
            [
                ("prompts/get", json!({"name": up.named(prompt)})),
                ("resources/read", json!({"uri": up.uri(uri)})),
                complete(json!({"type": "ref/prompt", "name": up.named(prompt)})),
                complete(json!({"type": "ref/resource", "uri": up.uri(template)})),
            ]
        };
        for (method, params) in requests("greet", "file:///open/unlisted", "file:///open/{id}") {
            let result = client.request(method, params).await.result();
            assert_eq!(result["resultType"] == "complete", era == Era::Modern);
        }
        for (method, params) in requests("secret", "file:///open/../shut/b", "db://{table}") {
            assert_eq!(client.request(method, params).await.reason(), "not_granted", "{method}");
        }
        assert_eq!(client.request("resources/read", json!({"uri": "file:///open/a"})).await.reason(), "not_granted");
    }
    for up in &upstreams {
        let refs: Vec<_> = up.seen("completion/complete").iter().map(|seen| seen.params()["ref"].clone()).collect();
        let own = [
            json!({"type": "ref/prompt", "name": "greet"}),
            json!({"type": "ref/resource", "uri": "file:///open/{id}"}),
        ];
        assert_eq!(refs, [own.clone(), own].concat());
        assert_eq!((up.seen("prompts/get").len(), up.seen("resources/read").len()), (2, 2));
    }
    for (query, method) in [
        ("tool=file:///open/unlisted&decision=allow", "resources/read"),
        ("tool=greet&method=prompts/get&decision=allow", "prompts/get"),
        ("tool=secret&method=completion/complete&decision=deny", "completion/complete"),
    ] {
        let rows = rig.audit_rows(&format!("upstream=old-sse&key=narrow&{query}"), 1).await;
        assert_eq!(rows[0]["method"], method);
    }
}

#[tokio::test]
async fn an_old_client_gets_content_that_its_revision_has() {
    let link = json!({"type": "resource_link", "name": "n", "uri": "file:///a"});
    let mock = with_everything(Mock::builder(Era::Modern))
        .define(json!({"name": "t", "inputSchema": {"type": "object"}, "outputSchema": {"type": "array"}}))
        .answers("tools/call", json!({"content": [link], "structuredContent": [1]}))
        .start();
    let rig = Rig::builder().upstream("u", &mock).standard_keys().start().await;
    let old = Client::new(Era::Legacy, &rig.url("/mcp")).bearer(&secret("writer")).revision("2025-03-26");
    let old = old.connect().await;
    let modern = rig.client(Era::Modern, "writer").await;

    let reply = old.call("u__t", json!({})).await;
    assert_eq!(reply.text(), "Resource n: toolweir://u/file:///a");
    assert_eq!(reply.result().as_object().unwrap().len(), 1);
    assert!(old.tools().await[1].get("outputSchema").is_none());
    assert_eq!(modern.tools().await[1]["outputSchema"], json!({"type": "array"}));
    assert_eq!(modern.call("u__t", json!({})).await.result()["structuredContent"], json!([1]));
}
