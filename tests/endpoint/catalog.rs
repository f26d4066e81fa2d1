//! Lists come from the catalog, whatever state the upstreams are in.

use super::*;

async fn toolsets(client: &Client) -> Value {
    let reply = client.call("list_toolsets", json!({})).await;
    assert_eq!(serde_json::from_str::<Value>(&reply.text()).unwrap(), reply.result()["structuredContent"]);
    reply.at("/result/structuredContent")
}

async fn until_status(client: &Client, status: &str) {
    until(status, async || toolsets(client).await["toolsets"][0]["status"] == status).await;
}

#[tokio::test]
async fn list_toolsets_names_only_what_the_caller_has_a_grant_on() {
    let mock = crm(Era::Modern).start();
    let rig = setup(&mock).upstream("hr", &mock).grant("crm", "upstreams = ['crm']").key("bot", &["crm"]).start().await;
    for era in Era::BOTH {
        let own = json!([{"name": "crm", "status": "ready", "tools": 1, "withheld": 1}]);
        assert_eq!(toolsets(&rig.client(era, "bot").await).await, json!({"toolsets": own, "withheld": 3}));
        assert_eq!(toolsets(&rig.client(era, "writer").await).await["withheld"], 0);
    }
}

#[tokio::test]
async fn an_upstream_that_is_down_keeps_its_tools_across_a_restart() {
    let mock = crm(Era::Legacy).start();
    let other = crm(Era::Modern).start();
    let mut rig = setup(&mock).set("upstreams.crm", "health_interval = '50ms'").upstream("hr", &other).start().await;
    until("the saved catalog", async || rig.dir().join(".toolweir/catalog/crm.json").exists()).await;
    mock.stop().await;
    for _ in 0..2 {
        let client = rig.client(Era::Modern, "reader").await;
        until_status(&client, "unreachable").await;
        assert_eq!(client.tool_names().await, ["crm__find", "hr__find", "list_toolsets"]);
        let expected = json!({"reason": "upstream_unreachable", "upstream": "crm", "retryable": true});
        assert_has(&find(&client).await.at("/error/data"), expected);
        assert_eq!(client.call("hr__find", json!({})).await.text(), "{}");
        rig.restart().await;
    }
    mock.resume();
    until_verdict(find(&rig.client(Era::Modern, "reader").await), "ok").await;
}

#[tokio::test]
async fn a_hung_upstream_holds_back_only_its_own_tools() {
    let hang = |call: Call| async move { call.closed().await };
    let mock = crm(Era::Modern).start();
    let silent = Mock::builder(Era::Modern).on("*", hang).start();
    let no_prompts = crm(Era::Modern).describe("capabilities", json!({"tools": {}, "prompts": {}}));
    let no_prompts = no_prompts.on("prompts/list", hang).start();
    let rig = setup(&mock).upstream("silent", &silent).upstream("a", &no_prompts);
    let rig = rig.set("upstreams.a", "timeout = '1h'").set("upstreams.silent", "timeout = '1h'").start().await;
    for era in Era::BOTH {
        let client = rig.client(era, "reader").await;
        until_status(&client, "ready").await;
        assert_eq!(client.tool_names().await, ["a__find", "crm__find", "list_toolsets"]);
        for tool in ["a__find", "crm__find"] {
            assert_eq!(client.call(tool, json!({})).await.text(), "{}");
        }
        let own = rig.client_at("/mcp/silent", era, "reader").await;
        assert_eq!(own.request("tools/list", json!({})).await.reason(), "upstream_unreachable");
    }
}

#[tokio::test]
async fn a_write_tool_stays_one_until_the_operator_agrees() {
    let mock = crm(Era::Modern).start();
    let mut rig = setup(&mock).start().await;
    mock.set_tools(vec![read_tool("delete"), read_tool("new")]);
    mock.notify("notifications/tools/list_changed", json!({})).await;
    let client = rig.client(Era::Modern, "reader").await;
    until("the new list", async || client.tool_names().await == ["crm__new", "list_toolsets"]).await;
    assert_eq!(client.call("crm__delete", json!({})).await.reason(), "read_only");

    rig.signal(Signal::TERM);
    rig.exited().await;
    std::fs::remove_dir_all(rig.dir().join(".toolweir/catalog")).unwrap();
    rig.restart().await;
    rig.upstream_becomes("ready").await;
    let delete = rig.client(Era::Modern, "reader").await.call("crm__delete", json!({}));
    assert_eq!(delete.clone().await.reason(), "read_only");
    rig.reconfigure(|setup| setup.set("upstreams.crm", "read_tools = ['delete']"));
    until_verdict(delete, "ok").await;
}

#[tokio::test]
async fn a_damaged_catalog_fails_closed_and_a_bad_definition_costs_only_itself() {
    let mock = crm(Era::Modern).define(json!({"name": "no_schema"})).define(json!(7)).tool("files.read").start();
    let mut rig = setup(&mock).stopped();
    std::fs::create_dir_all(rig.dir().join(".toolweir/catalog")).unwrap();
    std::fs::write(rig.dir().join(".toolweir/catalog/crm.json"), "{\"format\":").unwrap();
    // The lost file may have said that any of these tools writes, and a restart does not forget that.
    for _ in 0..2 {
        rig.restart().await;
        rig.upstream_becomes("ready").await;
        assert_eq!(find(&rig.client(Era::Modern, "reader").await).await.reason(), "read_only");
        let status = rig.cli(&["status"]).await;
        assert!((status.stdout + &status.stderr).contains("saved catalog was damaged"));
        let saved = || std::fs::read_to_string(rig.dir().join(".toolweir/catalog/crm.json")).unwrap();
        until("the save", async || saved().contains("files.read")).await;
        rig.signal(Signal::TERM);
        rig.exited().await;
    }
    rig.restart().await;
    let client = rig.client(Era::Modern, "writer").await;
    let names = client.tool_names().await;
    assert!(matches!(&names[..], [_, odd, find, _] if odd.starts_with("crm__files_read_") && find == "crm__find"));
    client.call(&names[1], json!({})).await.result();
    assert_eq!(mock.calls()[0].params()["name"], "files.read");
}
