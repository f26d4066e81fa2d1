//! `toolweir audit timeline` and its page, times in a zone, tools by the names that agents see, and `capture.errors`.

use super::*;
use crate::console::Browser;

on_both_stores!(it_tells_one_callers_story, a_tool_is_found_by_the_name_that_agents_see);

const MARKUP: &str = "No such repo <script>\u{1b}[2J";

async fn it_tells_one_callers_story(store: Store) {
    let crm = crm().on_call("list", async |call| {
        call.result(json!({"isError": true, "content": [{"type": "text", "text": MARKUP}], "token": "hunter2"})).await;
    });
    let crm = crm.start();
    let setup = store(gateway(&crm)).chaos().set("upstreams.crm.capture", "errors = true\nfields = ['repo']");
    let setup = setup.grant("ask", "upstreams = ['crm']\ntools = ['delete']\naccess = 'write'\napproval = true");
    let rig = setup.key("agent", &["read-all", "ask"]).set("approvals", "wait = '0s'").start().await;
    let agent = rig.client(Era::Legacy, "agent").await;
    for _ in 0..3 {
        agent.tools().await;
        agent.call("crm__find", json!({"repo": "x", "note": "private"})).await.result();
        rig.client(Era::Modern, "reader").await.call("crm__find", json!({})).await.result();
    }
    for repo in ["y", "z"] {
        agent.call("crm__list", json!({"repo": repo})).await.result();
    }
    agent.call("wiki__search", json!({})).await.error();
    rig.add_fault(json!({"kind": "rate_limit", "count": 1})).await;
    agent.call("crm__find", json!({})).await.error();
    let id = agent.call("crm__delete", json!({})).await.at("/error/data/approval_id");
    rig.audit_row("method=approval/request").await;
    rig.admin("POST", &format!("/api/v1/approvals/{}/approve", id.as_str().unwrap())).await.expect_status(200);
    agent.call("crm__delete", json!({})).await.result();
    rig.audit_rows("key=agent&method=tools/call", 9).await;
    assert_eq!(rig.audit("result=*").await.len(), 2);

    let window = ["--key", "agent", "--since", "yesterday 15:00", "--tz", "Asia/Tokyo"];
    let story = audit(&rig, &[&["timeline", "--json", "--pause", "1h"], &window[..]].concat()).await.json();
    let expected =
        ["note 0", "ok 2", "ok 3", "tool_error 2", "denied 1", "failed 1 rate_limit", "held 1", "approved 0", "ok 1"];
    assert_eq!(lines(&story["steps"], &["kind", "count", "fault"]), expected, "{story:#}");
    let text = audit(&rig, &[&["timeline", "--pause", "1us"], &window[..]].concat()).await;
    assert!(text.success().contains("A pause of "), "{text:?}");
    let text = audit(&rig, &[&["timeline", "--pause", "1h"], &window[..]].concat()).await;
    let page = "/timeline?key=agent&since=yesterday+15:00&tz=Asia/Tokyo&pause=1h";
    let browser = Browser::sign_in(&rig, VIEWER_TOKEN).await;
    let page = browser.page(page).await;
    let first: jiff::Timestamp = story["steps"][1]["time"].as_str().unwrap().parse().unwrap();
    let clock = first.in_tz("Asia/Tokyo").unwrap().strftime("%T").to_string();
    for told in [
        "agent made 13 requests since ",
        " 15:00 JST, 1 denied, 1 held for approval, 3 failed, 1 hit by an injected fault.",
        &clock,
        "Sent initialize, tools/list.",
        "Called find on crm 3 times in ",
        "with the same arguments.",
        "with different arguments.",
        "It answered: No such repo ",
        "[omitted]",
        "approved a call of delete on crm.",
    ] {
        assert!(text.success().contains(told) && page.contains(told), "{told} is not in\n{}\n{page}", text.stdout);
    }
    assert!(!text.stdout.contains('\u{1b}') && !page.contains("repo <script>"));
    let rows = json!(rig.audit("").await).to_string();
    assert!(!rows.contains("private") && !rows.contains("hunter2"), "{rows}");

    assert!(
        audit(&rig, &["timeline", "--key", "writer", "--since", "2020-01-01"]).await.success().contains("no request")
    );
    assert!(audit(&rig, &["query", "--tz", "+05:30"]).await.success().contains("+05:30  "));
    for (words, message) in [
        (&["timeline"][..], "give a `key` or an `actor`"),
        (&["timeline", "--key", "a", "--tz", "Berlin"], "such as Europe/Berlin"),
        (&["timeline", "--key", "a", "--since", "yesterday 25:00"], "`since`: expected"),
    ] {
        let output = audit(&rig, words).await;
        assert!(output.code == 2 && output.stderr.contains(message), "{output:?}");
    }
    assert!(browser.page("/timeline").await.contains("Whose story?"));
}

async fn a_tool_is_found_by_the_name_that_agents_see(store: Store) {
    let crm = crm().tool("files.read").start();
    let rig = store(gateway(&crm)).upstream("wiki", &crm).set("upstreams.crm.aliases", "list = 'all'").start().await;
    let reader = rig.client(Era::Modern, "reader").await;
    let hashed = reader.tool_names().await.into_iter().find(|name| name.starts_with("crm__files_read_")).unwrap();
    for tool in ["crm__find", "wiki__find", "crm__all", "wiki__list", &hashed, "none__find"] {
        reader.call(tool, json!({})).await;
    }
    rig.audit_rows("method=tools/call", 6).await;
    let cases: [(&str, &[&str]); 8] = [
        ("find", &["wiki find", "crm find"]),
        ("crm__find", &["crm find"]),
        ("crm__all", &["crm list"]),
        (&hashed, &["crm files.read"]),
        ("wiki__*", &["wiki list", "wiki find"]),
        ("crm__a*", &["crm list"]),
        ("*__find", &["none__find", "wiki find", "crm find"]),
        ("crm__nothing", &[]),
    ];
    for (name, expected) in cases {
        let found = audit(&rig, &["query", "--tool", name, "--json"]).await;
        let rows: Value = found.success().lines().map(|line| line.parse::<Value>().unwrap()).collect();
        assert_eq!(lines(&rows, &["upstream", "tool"]), expected, "{name}");
        let stats = rig.admin("GET", &format!("/api/v1/audit/stats?tool={name}")).await;
        assert_eq!(stats.at("/total/count"), expected.len(), "{name}");
    }
}
