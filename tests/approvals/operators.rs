//! The API, the commands and the audit log.

use super::*;
use crate::people::Browser;

#[tokio::test]
async fn an_approver_sees_the_whole_call_with_nothing_hidden() {
    let pay = Mock::builder(Era::Modern).tool("balance").define(refund_tool("Pays\u{200b} <b>back</b>.")).start();
    let rig = gateway(&pay, "0s").start().await;
    let client = rig.client(Era::Modern, "agent").await;
    client.call("pay__balance", json!({})).await.text();
    rig.client(Era::Modern, "other").await.call("pay__balance", json!({})).await.text();
    rig.audit_rows("tool=balance", 2).await;
    let long = "x".repeat(60_000);
    let text = "<i>a\u{202e}b\u{e0041}\\u001b[2K\\n";
    let id =
        id_of(&refund_as(&client, &format!(r#"{{"to":"{text}","n":12345678901234567890.10,"z":"{long}"}}"#)).await);

    let shown = request(&rig, &id).await;
    let schema = rig.admin("GET", "/api/v1/openapi.json").await.at("/components/schemas/ApprovalRequest/properties");
    assert!(shown.json().as_object().unwrap().keys().all(|member| schema.get(member).is_some()));
    let calls = shown.at("/recent_calls");
    assert_eq!((calls.as_array().unwrap().len(), &calls[0]["tool"]), (1, &json!("balance")));
    let browser = Browser::of("admin");
    let login = browser.open(shown.at("/url").as_str().unwrap()).await;
    let page = browser.submit(&login, "/login", &[("token", ADMIN_TOKEN)]).await.reply;
    assert!(!page.body().contains("<i>a") && !page.body().contains("<b>back"));
    let printed = rig.cli(&["approval", "show", &id]).await;
    for view in [shown.body(), page.body(), printed.success()] {
        let hidden = r"a\u202eb\udb40\udc41\u001b[2K\n";
        for part in ["agent@example.com", r"\u200b", hidden, "12345678901234567890.10", &long, "balance"] {
            assert!(view.contains(part), "{part:.40} is not in {}", view.replace(&long, ""));
        }
        assert!(!view.contains(['\u{200b}', '\u{202e}', '\u{e0041}', '\u{1b}']));
    }
}

#[tokio::test]
async fn the_commands_decide_and_rows_link_the_request_the_decision_and_the_call() {
    let (_pay, rig, client) = start(|setup| setup).await;
    assert!(rig.cli(&["approval", "list"]).await.stderr.contains("No call waits"));
    let [yes, no] = [id_of(&refund(&client, 5).await), id_of(&refund(&client, 6).await)];
    let listed = rig.cli(&["approval", "list"]).await;
    assert!(listed.success().contains(&yes) && listed.stdout.contains(&no), "{listed:?}");
    rig.cli(&["approval", "approve", &yes]).await.success();
    rig.cli(&["approval", "reject", &no, "--reason", "Too much."]).await.success();
    for (id, mistake) in [(&*no, "already been rejected"), ("../keys", "no request has that id")] {
        let output = rig.cli(&["approval", "approve", id]).await;
        assert!(output.code != 0 && output.stderr.contains(mistake), "{output:?}");
    }
    refund(&client, 5).await.text();
    let all = rig.cli(&["approval", "list", "--all", "--json"]).await.json()["items"].take();
    assert_eq!(json!([all[0]["status"], all[1]["status"], all[1]["reason"]]), json!(["used", "rejected", "Too much."]));

    let rows = rig.audit_rows(&format!("approval={yes}"), 4).await;
    let mut story: Vec<_> =
        rows.iter().map(|row| json!([row["method"], row["actor"], row["outcome"], row["grant"]]).to_string()).collect();
    story.sort();
    let expected = [
        r#"["approval/approve","admin","ok","ask"]"#,
        r#"["approval/request","agent@example.com","ok","ask"]"#,
        r#"["tools/call","agent@example.com","ok","ask"]"#,
        r#"["tools/call","agent@example.com","refused","ask"]"#,
    ];
    assert_eq!(story, expected);
    assert!(rows[0]["detail"].as_str().unwrap().starts_with("Approved by admin."), "{}", rows[0]);
    assert!(rig.audit_row("method=approval/reject").await["detail"].as_str().unwrap().ends_with("Too much."));
    let metrics = rig.admin("GET", "/metrics").await;
    assert!(metrics.body().contains("toolweir_approval_events_total{event=\"used\"} 1\n"), "{}", metrics.body());
}

#[tokio::test]
async fn the_api_pages_its_list_and_names_mistakes() {
    let (_pay, rig, client) = start(|setup| setup).await;
    let ids = [id_of(&refund(&client, 5).await), id_of(&refund(&client, 6).await)];
    let first = rig.admin("GET", "/api/v1/approvals?limit=1").await;
    let second = rig.admin("GET", &format!("/api/v1/approvals?cursor={}", first.at("/next").as_str().unwrap())).await;
    assert_eq!(json!([first.at("/items/0/id"), second.at("/items/0/id")]), json!(ids));
    for query in ["status=open", "limit=0", "tool=refund"] {
        rig.admin("GET", &format!("/api/v1/approvals?{query}")).await.expect_status(400);
    }
    for body in [json!({"reason": "x".repeat(501)}), json!({"why": "No."})] {
        decide(&rig, &ids[0], "reject").json(&body).await.expect_status(400);
    }
    decide(&rig, &ids[0], "approve").without("authorization").await.expect_status(401);
    assert_eq!(pending(&rig).await.len(), 2);
}

#[tokio::test]
async fn check_expects_a_pending_call_and_explain_says_who_approves() {
    let checklist = "keys: { agent: { file: agent.key } }
behaviour:
  - name: refunds wait
    steps: [{ call: pay__refund, args: { amount: 5 }, expect: approval_pending }]";
    let pay = payments(Era::Modern).start();
    let rig = gateway(&pay, "10m").file("list.yaml", checklist).file("agent.key", secret("agent")).start().await;
    let checked =
        rig.cli(&["check", "list.yaml", "--url", &rig.url("/mcp"), "--only", "behaviour", "--timeout", "40s"]).await;
    checked.success();
    assert_eq!((pay.calls().len(), pending(&rig).await.len()), (0, 1));

    let explained = rig.cli(&["key", "explain", "agent", REFUND]).await;
    assert!(explained.stdout.starts_with("Held:") && explained.stdout.contains("approved by: administrators"));
}

#[tokio::test]
async fn a_grants_approval_is_set_by_command_and_in_the_console() {
    let rig = Rig::builder().start().await;
    rig.cli(&["grant", "create", "ask", "--upstream", "*", "--approver", "finance"]).await.success();
    assert!(rig.cli(&["grant", "list"]).await.success().contains("finance"));
    let browser = Browser::of("admin");
    let url = rig.admin_url("/grants/ask");
    let page = browser.submit(&browser.open(&url).await, "/login", &[("token", ADMIN_TOKEN)]).await;
    page.says(200, r#"value="named" selected"#).says(200, "finance</textarea>");
    let etag = page.find(r#"name="etag" value="([^"]+)""#).remove(0).replace("&#34;", "\"");
    let fields = [("etag", &*etag), ("upstreams", "*"), ("approval", "administrators")];
    browser.submit(&page, "/grants/ask", &fields).await.says(200, r#"value="administrators" selected"#);
    assert!(rig.config_text().contains("approval = true"), "{}", rig.config_text());
}

#[tokio::test]
async fn mistakes_in_the_settings_are_named() {
    let pay = payments(Era::Modern).start();
    for (table, setting, said) in [
        ("grants.ask", "approval = 'yes'", "true, false or"),
        ("grants.ask", "approval = { by = [] }", "names nobody"),
        ("grants.ask", "approval = { bye = ['subject:x'] }", "bye"),
        ("grants.ask", "approval = { by = ['subject:x'] }", "nobody can sign in"),
        ("approvals", "webhook = 'http://hooks.example/marker'", "must be https"),
    ] {
        let output = gateway(&pay, "1s").set(table, setting).stopped().cli(&["validate"]).await;
        assert!(output.stderr.contains(said) && !output.stderr.contains("marker"), "{output:?}");
    }
    let rig = gateway(&pay, "1s").key("agent", &["ask", "write-all"]).start().await;
    let warned = rig.admin("GET", "/api/v1/status").await.at("/unmatched").to_string();
    assert!(warned.contains("`grants.write-all` allows it outright"), "{warned}");
}

#[tokio::test]
async fn a_gateway_without_approvals_opens_no_store() {
    let rig = Rig::builder().standard_keys().start().await;
    assert!(pending(&rig).await.is_empty());
    request(&rig, &"0".repeat(24)).await.expect_status(404);
    decide(&rig, &"0".repeat(24), "approve").await.expect_status(404);
    assert!(!rig.dir().join(".toolweir/store.db").exists());
}
