//! Paging that never ends, and lists that the capabilities do not name.

use super::*;

#[tokio::test]
async fn what_was_listed_is_kept_when_the_cursors_lead_nowhere() {
    /// From a request's cursor and id to the page's tools and next cursor, or to an error code.
    type Paging = fn(Option<&str>, String) -> Result<(&'static [&'static str], String), i64>;
    let cases: [(&str, Paging); 7] = [
        ("always-empty", |_, _| Ok((&["a", "b"], "".into()))),
        ("empty-twice", |cursor, _| Ok((if cursor.is_none() { &["a"] } else { &["b"] }, "".into()))),
        ("empty-refused", |cursor, _| cursor.map_or(Ok((&["a", "b"], "".into())), |_| Err(-32603))),
        ("own-refused", |cursor, _| cursor.map_or(Ok((&["a", "b"], "2".into())), |_| Err(-32602))),
        ("circle", |cursor, _| Ok(if cursor == Some("x") { (&["b"], "y".into()) } else { (&["a"], "x".into()) })),
        ("same-page", |_, id| Ok((&["a", "b"], id))),
        ("empty-pages", |cursor, id| Ok((if cursor.is_none() { &["a", "b"] } else { &[] }, id))),
    ];
    for (case, paging) in cases {
        let mock = legacy(Transport::Json).on("tools/list", move |call| async move {
            match paging(call.params()["cursor"].as_str(), call.id().to_string()) {
                Ok((names, next)) => {
                    let tools: Vec<_> = names.iter().copied().map(read_tool).collect();
                    call.result(json!({"tools": tools, "nextCursor": next})).await;
                }
                Err(code) => call.error(code, "no such page").await,
            }
        });
        let mock = mock.start();
        let rig = setup(&mock).start().await;
        assert_eq!(rig.upstream_becomes("ready").await["rejected"], json!([]), "{case}");
        assert_eq!(rig.client_at("/mcp/u", Era::Modern, "reader").await.tool_names().await, ["a", "b"], "{case}");
    }
}

#[tokio::test]
async fn passing_trouble_on_a_later_page_does_not_cut_the_list_short() {
    let mock = legacy(Transport::Json).on("tools/list", |call| async move {
        match call.params()["cursor"].as_str() {
            None => call.result(json!({"tools": [read_tool("a")], "nextCursor": ""})).await,
            Some(_) => call.head(503, &[]).await,
        }
    });
    let mock = mock.start();
    let rig = setup(&mock).start().await;
    assert_eq!(rig.upstream_becomes("unreachable").await["tools"], 0);
}

#[tokio::test]
async fn tools_are_served_although_the_capabilities_do_not_name_them() {
    let mock = legacy(Transport::Json).describe("capabilities", json!({})).start();
    assert_works(&mock).await;

    let silent = legacy(Transport::Json).describe("capabilities", json!({"prompts": {}}));
    let silent = silent.on("tools/list", |call| async move { call.closed().await }).start();
    assert_eq!(setup(&silent).start().await.upstream_becomes("ready").await["tools"], 0);
}
