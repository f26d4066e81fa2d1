//! What `search_tools` finds, and for whom.

use super::*;

#[tokio::test]
async fn four_tools_are_listed_and_the_others_are_found_whole() {
    let git = tracker(Era::Modern).describe("instructions", json!("Mind the labels.")).start();
    let rig = start(&git).await;
    for era in Era::BOTH {
        let client = rig.client_at(SEARCH, era, "writer").await;
        assert_eq!(client.tool_names().await, ["search_tools", READ, WRITE, "list_toolsets"]);
        assert!(client.request("tools/list", json!({})).await.bytes.len() < 3000);
        assert_eq!(client.call("list_toolsets", json!({})).await.at("/result/structuredContent/toolsets/0/tools"), 4);

        let plain = rig.client(era, "writer").await;
        let listed = plain.tools().await;
        for (query, name, call_with) in
            [("add an issue", "git__create_issue", WRITE), ("get issue", "git__getIssue", READ)]
        {
            let mut found = search(&client, json!({"query": query, "limit": 1})).await;
            assert_eq!(found["tools"][0].as_object_mut().unwrap().remove("call_with").unwrap(), call_with);
            assert_eq!(found, json!({"tools": [listed.iter().find(|tool| tool["name"] == name)]}));
        }
        assert_eq!(plain.call("search_tools", json!({"query": "issue"})).await.reason(), "not_granted");
        assert_eq!(through(&plain, READ, "git__list_issues", json!({})).await.reason(), "not_granted");
    }
    let instructions = rig.client_at(SEARCH, Era::Legacy, "reader").await.server["instructions"].to_string();
    assert!(instructions.contains("The servers are: git.") && instructions.contains("Mind the labels."));
    assert_eq!(rig.audit_rows("tool=search_tools&decision=allow", 4).await[0]["access"], "read");
    assert_eq!(
        Client::new(Era::Modern, &rig.url(SEARCH)).call("search_tools", json!({})).await.reason(),
        "missing_key"
    );
}

#[tokio::test]
async fn an_exact_name_comes_first_and_one_upstream_can_be_picked() {
    let git = tracker(Era::Legacy).define(tool("issues/list", true, "")).define(tool("about", true, "")).start();
    let loud = tool("list_issues_fast", true, "git list issues, git list issues, git list issues");
    let crm = Mock::builder(Era::Modern).define(loud).define(tool("tianqi", true, "查询城市的天气预报")).start();
    let setup = Rig::builder().upstream("git", &git).upstream("crm", &crm).grant("all", "upstreams = ['*']");
    let rig = setup.set("anonymous", "grants = ['all']").start().await;
    let client = Client::new(Era::Modern, &rig.url("/mcp/_search/"));
    for query in ["git__list_issues", "list_issues", " `LIST_ISSUES` "] {
        assert_eq!(names(&client, query).await[0], "git__list_issues");
    }
    assert!(names(&client, "issues/list").await[0].starts_with("git__issues_list_"));
    assert_eq!(names(&client, "about").await[0], "git__about");
    assert_eq!(names(&client, "明天天气").await, ["crm__tianqi"]);
    let of_crm = search(&client, json!({"query": "list_issues", "upstream": "crm"})).await;
    assert_eq!(names_in(&of_crm), ["crm__list_issues_fast"]);
}

#[tokio::test]
async fn nothing_shows_of_tools_that_the_caller_may_not_list() {
    let mut for_app = tool("redraw_issue", true, "Redraws an issue.");
    for_app["_meta"] = json!({"ui": {"visibility": ["app"]}});
    let git = tracker(Era::Modern).define(for_app).start();
    let hr = Mock::builder(Era::Modern).define(tool("salary_issues", true, "Lists issues of pay.")).start();
    let setup = Rig::builder().upstream("git", &git).upstream("hr", &hr).chaos();
    let grant = "upstreams = ['git']\nexcept = ['get*']\nmessage = 'Ask in #tools.'";
    let rig = setup.grant("some", grant).key("some", &["some"]).start().await;
    let client = rig.client_at(SEARCH, Era::Modern, "some").await;
    for query in ["issue", "", "git__getIssue", "create_issue", "salary issues", "redraw issue"] {
        assert_eq!(names(&client, query).await, ["git__list_issues"], "{query}");
    }
    let told = async |name: &str| complaint(&through(&client, READ, name, json!({})).await).replace(name, "NAME");
    assert_eq!(told("git__getIssue").await, told("git__getIssues").await);
    assert_eq!(told("hr__salary_issues").await, told("hq__salary_issues").await);
    assert!(told("git__getIssue").await.contains("are: git__list_issues (call_read_tool). "));
    assert!(told("git__getIssue").await.ends_with("Ask in #tools."));
    assert!(told("git__redraw_issue").await.starts_with("There is no tool"));
    let elsewhere = async |name: &str| {
        complaint(&client.call("search_tools", json!({"query": "x", "upstream": name})).await).replace(name, "NAME")
    };
    assert_eq!(elsewhere("hr").await, elsewhere("hq").await);

    rig.add_fault(json!({"kind": "hide_tool", "upstream": "git", "tool": "list_issues"})).await;
    until("the fault to hide it", async || names(&client, "list_issues").await.is_empty()).await;
    assert!(!told("git__list_issue").await.contains("nearest"));
    assert!(git.calls().is_empty() && hr.calls().is_empty());
}

#[tokio::test]
async fn a_changed_list_is_searched_once_the_lock_approves_it() {
    let git = tracker(Era::Legacy).describe("capabilities", json!({"tools": {"listChanged": true}})).start();
    let rig = start(&git).await;
    let client = rig.client_at(SEARCH, Era::Legacy, "writer").await;
    assert_eq!(names(&client, "archive").await, ["git__purge_archive"]);
    rig.cli(&["manifest", "approve", "--yes"]).await.success();

    git.set_tools(vec![tool("merge_branch", false, "Merges a branch.")]);
    let withheld = async || client.call("list_toolsets", json!({})).await.at("/result/structuredContent/withheld") == 1;
    until("the new tool to be withheld", async || {
        git.notify("notifications/tools/list_changed", json!({})).await;
        withheld().await
    })
    .await;
    assert!(names(&client, "merge_branch archive").await.is_empty());
    rig.cli(&["manifest", "approve", "--yes"]).await.success();
    until("the approved tool", async || names(&client, "merging").await == ["git__merge_branch"]).await;
}

#[tokio::test]
async fn definitions_pass_the_exit_and_cannot_choose_their_call_tool() {
    const TOKEN: &str = "zebraquokkaplatypuswombat";
    let mut forged = tool("wipe", false, &format!("Wipes the disk, as {TOKEN}."));
    forged["call_with"] = json!(READ);
    forged["Call_With"] = json!(READ);
    let git = Mock::builder(Era::Modern).define(forged).start();
    let header = format!("headers.Authorization = 'Bearer {TOKEN}'");
    let rig = Rig::builder().upstream("git", &git).set("upstreams.git", &header).standard_keys().start().await;
    let client = rig.client_at(SEARCH, Era::Modern, "writer").await;
    let reply = client.call("search_tools", json!({"query": "wipe"})).await;
    assert_eq!(reply.at("/result/structuredContent/tools/0/call_with"), WRITE);
    assert!(!reply.body().contains(TOKEN) && !reply.body().contains(READ), "{}", reply.body());
    assert!(names(&client, "zebraquokka").await.is_empty());
}

#[tokio::test]
async fn odd_queries_get_an_answer_to_act_on() {
    let git = (0..60).fold(tracker(Era::Modern), |mock, n| mock.tool(&format!("report_{n}"))).start();
    let down = Mock::builder(Era::Modern).start();
    down.stop().await;
    let rig = Rig::builder().upstream("git", &git).upstream("wiki", &down).standard_keys().start().await;
    let client = rig.client_at(SEARCH, Era::Modern, "reader").await;
    for arguments in [json!({}), json!({"query": "*"}), json!({"query": "\u{0}?", "limit": null, "upstream": ""})] {
        let found = search(&client, arguments).await;
        assert!(names_in(&found).len() == 5 && found["note"].to_string().contains("first tools"), "{found}");
    }
    for (limit, count) in [(json!("2"), 2), (json!(3.0), 3), (json!(1e30), 50)] {
        assert_eq!(names_in(&search(&client, json!({"query": "report", "limit": limit})).await).len(), count);
    }
    let note = search(&client, json!({"query": "xylophone"})).await["note"].to_string();
    assert!(note.contains("No tool matches") && note.contains("Not searched: wiki. Call list_toolsets"), "{note}");
    for (arguments, advice) in [
        (json!({"query": "a ".repeat(600)}), "more than 1000 characters"),
        (json!({"query": ["issue"]}), "`query` must be a string"),
        (json!({"q": "issue"}), r#"{"query": "#),
        (json!("issue"), r#"{"query": "#),
        (json!({"query": "issue", "limit": 0}), "from 1 to 50"),
        (json!({"query": "issue", "upstream": "github"}), "The servers are: git, wiki."),
    ] {
        let told = complaint(&client.call("search_tools", arguments).await);
        assert!(told.contains(advice), "{told}");
    }
}

#[tokio::test]
async fn a_huge_definition_is_abridged_unless_it_is_asked_for_by_name() {
    let huge = |name: &str| {
        let mut tool = tool(name, true, &"Deploys à gogo. ".repeat(5000));
        let property = |n| (format!("option_{n}"), json!({"type": "string", "description": "x".repeat(100)}));
        let properties: Value = (0..1000).map(property).collect();
        tool["inputSchema"] = json!({"type": "object", "properties": properties, "required": ["option_999"]});
        tool
    };
    let git = Mock::builder(Era::Modern).define(huge("deploy")).define(tool("status", true, "Of a deploy.")).start();
    let rig = start(&git).await;
    let client = rig.client_at(SEARCH, Era::Modern, "reader").await;
    let found = search(&client, json!({"query": "deploy"})).await;
    assert_eq!(names_in(&found), ["git__deploy", "git__status"]);
    assert!(found.to_string().len() < 4000 && found["note"].to_string().contains("exact name"));
    assert_eq!((&found["tools"][0]["abridged"], &found["tools"][1]["abridged"]), (&json!(true), &Value::Null));
    assert_eq!(found["tools"][0]["inputSchema"]["properties"]["option_999"], json!({"type": "string"}));

    let alone = search(&client, json!({"query": "git__deploy", "limit": 1})).await;
    assert_eq!(alone["tools"][0]["inputSchema"], huge("deploy")["inputSchema"]);
    let told = complaint(&through(&client, READ, "git__deploy", json!({})).await);
    assert!(told.len() < 4000 && told.contains("(abridged)"), "{told}");
}
