//! Streams: list changes and resource updates.

use super::*;

const TOOLS_CHANGED: &str = "notifications/tools/list_changed";
const UPDATED: &str = "notifications/resources/updated";

fn server(mock: MockBuilder, _: Era) -> MockBuilder {
    with_everything(mock).tool("t")
}

#[tokio::test]
async fn clients_hear_when_an_upstreams_lists_change() {
    // Otherwise no process would be running to announce anything.
    let shared = |setup: Setup, name| setup.set(&format!("upstreams.{name}"), "isolation = 'shared'");
    let (rig, upstreams) = fleet(server, |setup| ["stdio", "legacy-stdio"].into_iter().fold(setup, shared)).await;
    for (era, up) in pairs(&upstreams) {
        let client = rig.client(era, "reader").await;
        let name = format!("{era:?}");
        let mut stream = client.listen(&[]).await;
        up.set_tools(vec![read_tool(&name), write_tool("w")]);
        up.notify(TOOLS_CHANGED, json!({})).await;
        let heard = stream.next().await;
        assert_eq!(heard["method"], TOOLS_CHANGED);
        assert_eq!(heard["params"]["_meta"][meta_key("subscriptionId")], json!((era == Era::Modern).then_some(1)));
        let names = client.tool_names().await;
        assert!(names.contains(&up.named(&name)) && !names.contains(&up.named("w")), "{names:?}");

        up.on("prompts/list", move |call| async move {
            call.result(json!({"prompts": [{"name": format!("{era:?}")}]})).await;
        });
        up.notify("notifications/prompts/list_changed", json!({})).await;
        assert_eq!(stream.next().await["method"], "notifications/prompts/list_changed");
    }
}

#[tokio::test]
async fn clients_hear_of_their_own_grants_and_a_revoked_keys_streams_end() {
    let mock = Mock::builder(Era::Modern).tool("hang").write_tool("w").on_call("hang", |call| async move {
        call.progress(1).await;
        call.closed().await;
    });
    let mock = mock.start();
    let rig = Rig::builder().upstream("u", &mock).standard_keys().start().await;
    let mut streams = Vec::new();
    let mut calls = Vec::new();
    let mut others = Vec::new();
    for era in Era::BOTH {
        let client = rig.client(era, "reader").await;
        streams.push(client.listen(&[]).await);
        calls.push(client.call("u__hang", json!({})).meta("progressToken", 1).stream().await);
        others.push(rig.client(era, "writer").await.listen(&[]).await);
    }
    rig.reconfigure(|setup| setup.key("reader", &["write-all"]));
    for stream in &mut streams {
        assert_eq!(stream.next().await["method"], TOOLS_CHANGED);
    }
    rig.cli(&["key", "revoke", "reader"]).await;
    for (stream, call) in streams.into_iter().zip(calls) {
        stream.finish().await;
        assert_eq!(call.finish().await.error()["code"], 401);
    }
    rig.reconfigure(|setup| setup.remove("keys.writer"));
    for stream in others {
        assert!(stream.finish().await.notifications(TOOLS_CHANGED).is_empty());
    }
}

#[tokio::test]
async fn a_new_get_stream_replaces_the_old_and_tells_what_it_missed() {
    let mock = server(Mock::builder(Era::Modern), Era::Modern).start();
    let rig = Rig::builder().upstream("u", &mock).standard_keys().start().await;
    let client = rig.client(Era::Legacy, "reader").await;
    let first = client.listen(&[]).await;
    let mut second = client.listen(&[]).await;
    first.finish().await;
    let change = async |name: &str| {
        mock.set_tools(vec![read_tool(name)]);
        mock.notify(TOOLS_CHANGED, json!({})).await;
        until("the new list", async || client.tool_names().await.contains(&format!("u__{name}"))).await;
    };
    change("a").await;
    assert_eq!(second.next().await["method"], TOOLS_CHANGED);
    drop(second);
    change("b").await;
    assert_eq!(client.listen(&[]).await.next().await["method"], TOOLS_CHANGED);
}

#[tokio::test]
async fn a_tool_that_one_callers_process_adds_is_that_callers_alone() {
    for era in Era::BOTH {
        let mock = Mock::builder(Era::Legacy).transport(Transport::Stdio).tool("enable");
        let mock = mock.on_call("enable", |call| async move {
            call.notify(TOOLS_CHANGED, json!({})).await;
            call.text("enabled").await;
        });
        let mock = mock.start();
        let rig = Rig::builder().upstream("u", &mock).standard_keys().start().await;
        let client = rig.client(era, "reader").await;
        let other = rig.client(era, "writer").await;
        until("the list", async || client.tool_names().await.len() == 2).await;
        mock.on("tools/list", |call| async move {
            let names = &["enable", "extra"][..if call.connection == 0 { 1 } else { 2 }];
            call.result(json!({"tools": names.iter().map(|name| read_tool(name)).collect::<Vec<_>>()})).await;
        });
        let mut stream = client.listen(&[]).await;
        client.call("u__enable", json!({})).await.text();
        stream.next_of(TOOLS_CHANGED).await;
        assert_eq!(client.tool_names().await, ["list_toolsets", "u__enable", "u__extra"]);
        assert_eq!(client.call("u__extra", json!({})).await.text(), "{}");
        assert_eq!(other.tool_names().await, ["list_toolsets", "u__enable"]);
        assert_eq!(other.call("u__extra", json!({})).await.reason(), "unknown_name");
    }
}

#[tokio::test]
async fn subscribers_hear_of_the_resources_that_they_may_read() {
    let grant = "upstreams = ['*']\nresources = ['file:///open*']\nexcept = ['*/key']";
    let (rig, upstreams) = fleet(server, |setup| setup.grant("some", grant).key("narrow", &["some"])).await;
    for (era, up) in pairs(&upstreams) {
        let client = rig.client(era, "narrow").await;
        let folder = format!("file:///open-{era:?}");
        let asked = if up.era == Era::Modern { "subscriptions/listen" } else { "resources/subscribe" };
        let mut stream = client.listen(&[&up.uri(&folder)]).await;
        until("the subscription", async || up.seen(asked).iter().any(|seen| seen.body().contains(&folder))).await;
        let heard = eventually("an update", async || {
            for uri in [format!("{folder}/key"), format!("{folder}/a")] {
                up.notify(UPDATED, json!({"uri": uri})).await;
            }
            tokio::time::timeout(std::time::Duration::from_millis(500), stream.next()).await.ok()
        });
        let mut expected = json!({"uri": up.uri(&format!("{folder}/a"))});
        let mut heard = heard.await["params"].take();
        if era == Era::Modern {
            expected["_meta"] = json!({meta_key("subscriptionId"): 1});
        } else {
            heard.as_object_mut().unwrap().retain(|_, value| *value != json!({}));
            let shut = client.request("resources/subscribe", json!({"uri": up.uri("file:///shut")})).await;
            assert_eq!(shut.reason(), "not_granted");
            client.request("resources/unsubscribe", json!({"uri": up.uri(&folder)})).await.result();
        }
        assert_eq!(heard, expected);
        drop(stream);
        let ended = async || up.seen("resources/unsubscribe").iter().any(|seen| seen.params()["uri"] == folder);
        until("the unsubscription", async || up.era == Era::Modern || ended().await).await;
    }
}

#[tokio::test]
async fn the_acknowledgement_holds_what_was_granted_and_accepted() {
    let mock = server(Mock::builder(Era::Modern), Era::Modern).on("subscriptions/listen", |call| async move {
        let mut accepted = call.params()["notifications"].clone();
        if let Some(uris) = accepted.get_mut("resourceSubscriptions").and_then(Value::as_array_mut) {
            uris.retain(|uri| uri != "a://static");
        }
        let params = json!({"notifications": accepted, "_meta": {meta_key("subscriptionId"): call.id()}});
        call.notify("notifications/subscriptions/acknowledged", params).await;
        call.closed().await;
    });
    let mock = mock.start();
    let setup = Rig::builder().upstream("u", &mock).grant("a", "upstreams = ['u']\nresources = ['a://*']");
    let rig = setup.key("narrow", &["a"]).start().await;
    let uris = ["a://one", "a://two", "a://static", "b://shut"].map(|uri| format!("toolweir://u/{uri}"));
    let client = rig.client(Era::Modern, "narrow").await;
    // An upstream that is slow to acknowledge is taken to accept.
    until("the exact acknowledgement", async || {
        let listen = client.request("subscriptions/listen", json!({"notifications": {"resourceSubscriptions": uris}}));
        listen.stream().await.next().await["params"]["notifications"] == json!({"resourceSubscriptions": uris[..2]})
    })
    .await;
    let asked = mock.seen("subscriptions/listen").pop().unwrap();
    assert_eq!(asked.params()["notifications"], json!({"resourceSubscriptions": ["a://one", "a://two", "a://static"]}));
    let legacy = rig.client(Era::Legacy, "narrow").await;
    assert_eq!(legacy.request("resources/subscribe", json!({"uri": uris[2]})).await.error()["code"], -32602);
}

#[tokio::test]
async fn a_list_right_after_the_call_that_changed_it_shows_the_change() {
    let mock = Mock::builder(Era::Legacy).transport(Transport::Stdio).tool("enable").start();
    let rig = Rig::builder().upstream("u", &mock).standard_keys().start().await;
    let client = rig.client(Era::Modern, "reader").await;
    client.call("u__enable", json!({})).await.text();
    mock.on("tools/call", |call| async move {
        call.notify(TOOLS_CHANGED, json!({})).await;
        call.text("enabled").await;
    });
    mock.on("tools/list", |call| async move {
        sleep_ms(50).await;
        call.default().await;
    });
    // The wait is bounded, so a busy machine can miss it. Without it, every attempt is too early.
    let mut attempts = 0..;
    until("a list that is up to date", async || {
        let name = format!("t{}", attempts.next().unwrap());
        mock.set_tools(vec![read_tool("enable"), read_tool(&name)]);
        client.call("u__enable", json!({})).await.text();
        let is_listed = async || client.tool_names().await.contains(&format!("u__{name}"));
        let at_once = is_listed().await;
        until("the new tool", is_listed).await;
        at_once
    })
    .await;
}

#[tokio::test]
async fn a_revoked_keys_subscriptions_end_at_the_upstream() {
    let mock = server(Mock::builder(Era::Legacy), Era::Legacy).start();
    let rig = Rig::builder().upstream("u", &mock).standard_keys().start().await;
    let client = rig.client(Era::Legacy, "reader").await;
    client.request("resources/subscribe", json!({"uri": "toolweir://u/a://b"})).await.result();
    rig.reconfigure(|setup| setup.remove("keys.reader"));
    assert_eq!(mock.wait_for("resources/unsubscribe", 1).await[0].params()["uri"], "a://b");
}
