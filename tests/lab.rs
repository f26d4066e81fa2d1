//! `toolweir lab`.

use std::process::Stdio;

use rmcp::model::{CallToolRequestParams, ProtocolVersion};
use rmcp::service::{ClientLifecycleMode, ClientServiceExt};
use rmcp::transport::StreamableHttpClientTransport;
use tokio::io::AsyncWriteExt;

use crate::rig::*;

pub struct Lab {
    _process: Process,
    origin: String,
}

impl Lab {
    pub async fn start(options: &[&str]) -> Lab {
        let args = [&["lab", "--listen", "127.0.0.1:0"], options].concat();
        let process = Process::spawn(toolweir(&std::env::temp_dir(), &args));
        Lab { origin: process.origin_after("lab servers:").await, _process: process }
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}{path}", self.origin)
    }

    pub async fn client(&self, era: Era, path: &str) -> Client {
        Client::new(era, &self.url(path)).connect().await
    }
}

#[tokio::test]
async fn rmcp_lists_and_calls_in_both_eras() {
    let lab = Lab::start(&[]).await;
    let modern = ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::V_2026_07_28] };
    for lifecycle in [ClientLifecycleMode::Initialize, modern] {
        let transport = StreamableHttpClientTransport::from_uri(lab.url("/mcp"));
        let client = ().serve_with_lifecycle(transport, lifecycle).await.unwrap();
        assert_eq!(client.list_all_tools().await.unwrap().len(), 7);
        assert_eq!(client.list_all_prompts().await.unwrap()[0].name, "summarize");
        assert_eq!(client.list_all_resources().await.unwrap().len(), 1);
        let call = json!({"name": "get_forecast", "arguments": {"city": "Zürich"}});
        let result = client.call_tool(serde_json::from_value::<CallToolRequestParams>(call).unwrap()).await.unwrap();
        assert_eq!(result.structured_content.unwrap()["city"], "Zürich");
    }
}

#[tokio::test]
async fn the_catalog_pages_fails_and_reports_progress() {
    let lab = Lab::start(&[]).await;
    for era in Era::BOTH {
        let client = lab.client(era, "/mcp").await;
        assert_eq!(client.call("greet", json!({"name": "Ada"})).await.text(), "Hello, Ada!");
        assert!(client.call("get_forecast", json!({"city": "Oslo", "units": "kelvin"})).await.text().contains("units"));
        assert_eq!(client.call("fail", json!({})).await.result()["isError"], true);
        assert_eq!(client.call("fail", json!({"code": 7})).await.error()["code"], 7);
        let cursor = client.call("list_items", json!({})).await.at("/result/structuredContent/nextCursor");
        let second = client.call("list_items", json!({"cursor": cursor})).await;
        assert_eq!(second.at("/result/structuredContent/items/0/id"), 6);
        let slow = client.call("slow_op", json!({"delay_ms": 4})).meta("progressToken", "t").await;
        assert_eq!(slow.notifications("notifications/progress").len(), 4);
        client.call("greet", json!({})).header("origin", "https://elsewhere.example").await.expect_status(403);
        assert_eq!(client.post("{").await.expect_status(400).error()["code"], -32700);
    }
}

#[tokio::test]
async fn queries_select_other_servers() {
    let lab = Lab::start(&[]).await;
    for era in Era::BOTH {
        let names = async |path| lab.client(era, path).await.tool_names().await;
        assert_eq!(names("/mcp?catalog=v1").await[7], "archive_item");
        assert_eq!(names("/mcp?catalog=alt").await, ["greeting", "lookup", "weather_now"]);
        assert_eq!(names("/mcp?scenario=insecure").await.len(), 6);
        assert_eq!(names("/mcp-b").await, ["db_get", "db_put", "db_list", "db_purge"]);

        let crowd = lab.client(era, "/mcp?scenario=distractors&n=20").await;
        let listed = crowd.tool_names().await;
        assert_eq!(listed[20], "get_forecast");
        assert_eq!(crowd.call(&listed[19], json!({"city": "Oslo"})).await.error()["code"], -32601);

        for (path, code) in [("/mcp", -32602), ("/mcp?scenario=legacy", -32002)] {
            let read = lab.client(era, path).await.request("resources/read", json!({"uri": "items://999"}));
            assert_eq!(read.await.error()["code"], code);
        }
        let call = |path, tool| Client::new(era, &lab.url(path)).call(tool, json!({"name": "a", "key": "alpha"}));
        assert!(call("/mcp?scenario=invalid", "greet").await.result().get("content").is_none());
        assert!(call("/mcp-b?scenario=crosstrust", "db_get").await.text().contains("delete_record"));
        assert_eq!(call("/mcp?scenario=ratelimit", "greet").await.expect_status(429).header("retry-after"), Some("1"));
        call("/mcp?scenario=distractors&n=21", "greet").await.expect_status(400);
    }
}

#[tokio::test]
async fn the_live_server_notifies_logs_and_asks() {
    let lab = Lab::start(&[]).await;
    for era in Era::BOTH {
        let client = Client::new(era, &lab.url("/mcp-live")).capabilities(json!({"roots": {}})).connect().await;
        assert_eq!(client.tool_names().await.len(), 6);

        let mut updates = client.listen(&["live://counter"]).await;
        client.call("increment", json!({})).await.result();
        assert_eq!(updates.next().await["params"]["uri"], "live://counter");

        let logs = client.call("emit_logs", json!({})).meta(&meta_key("logLevel"), "info").await;
        assert_eq!(logs.notifications("notifications/message").len(), 3);

        let ask = client.call("ask_roots", json!({}));
        let roots = json!({"roots": [{"uri": "file:///a"}]});
        let reply = if era == Era::Modern {
            assert_eq!(ask.clone().await.at("/result/inputRequests/roots/method"), "roots/list");
            ask.edit(|message| message["params"]["inputResponses"] = json!({"roots": roots})).await
        } else {
            let mut stream = ask.stream().await;
            client.answer(&stream.next().await, roots.clone()).await.expect_status(202);
            stream.finish().await
        };
        assert_eq!(reply.result()["structuredContent"], roots);
        assert!(client.call("ask_user", json!({})).await.error().is_object());
    }
}

#[tokio::test]
async fn a_task_completes_or_is_cancelled() {
    let lab = Lab::start(&[]).await;
    let capabilities = json!({"extensions": {"io.modelcontextprotocol/tasks": {}}});
    let client = Client::new(Era::Modern, &lab.url("/mcp-live")).capabilities(capabilities);
    for (delay, status) in [(0, "completed"), (600_000, "cancelled")] {
        let task = json!({"taskId": client.call("run_task", json!({"delay_ms": delay})).await.at("/result/taskId")});
        client.request("tasks/cancel", task.clone()).await.result();
        assert_eq!(client.request("tasks/get", task).await.result()["status"], status);
    }
    let client = lab.client(Era::Legacy, "/mcp-live").await;
    let started = client.request("tools/call", json!({"name": "run_task", "arguments": {"delay_ms": 9}, "task": {}}));
    let task = json!({"taskId": started.await.at("/result/task/taskId")});
    assert_eq!(client.request("tasks/result", task).await.text(), "The job is done.");
}

#[tokio::test]
async fn the_secure_path_takes_the_fixed_token_or_an_issued_one() {
    let lab = Lab::start(&[]).await;
    let list =
        |token: &str| Client::new(Era::Modern, &lab.url("/secure/mcp")).bearer(token).request("tools/list", json!({}));
    let refused = list("9999999999.00").await;
    let metadata = refused.expect_status(401).header("www-authenticate").unwrap().split('"').nth(1).unwrap();
    assert_eq!(Request::get(metadata).await.json()["authorization_servers"][0], lab.origin);

    let issued = Request::new("POST", &lab.url("/oauth/token"))
        .header("content-type", "application/x-www-form-urlencoded")
        .body("grant_type=client_credentials&client_id=lab-client&client_secret=lab-secret");
    list(issued.clone().await.json()["access_token"].as_str().unwrap()).await.result();
    list("lab-demo-token").await.result();
    issued.replace("lab-secret", "other").await.expect_status(401);
}

#[tokio::test]
async fn plain_paths_show_transport_behaviour() {
    let lab = Lab::start(&[]).await;
    for (path, status) in [("/health", 200), ("/slow?ms=1", 200), ("/error", 500), ("/status/418", 418)] {
        Request::get(&lab.url(path)).await.expect_status(status);
    }
    let card = Request::get(&lab.url("/.well-known/mcp.json")).await.json();
    let members: Vec<_> = card.as_object().unwrap().keys().collect();
    assert_eq!(members, ["auth", "description", "endpoint", "name", "tools", "transports"]);
}

#[tokio::test]
async fn one_era_refuses_the_other() {
    let lab = Lab::start(&["--era", "modern"]).await;
    assert_eq!(Client::new(Era::Legacy, &lab.url("/mcp")).initialize().await.error()["code"], -32022);
    let lab = Lab::start(&["--era", "legacy"]).await;
    lab.client(Era::Modern, "/mcp").await.request("server/discover", json!({})).await.expect_status(400);
    assert_eq!(lab.client(Era::Legacy, "/mcp").await.tools().await.len(), 7);
}

#[tokio::test]
async fn stdio_serves_the_chosen_path_and_drops_a_cancelled_call() {
    for era in Era::BOTH {
        let client = Client::new(era, "");
        let lines = [
            client.call("slow_op", json!({"delay_ms": 600_000})),
            client.notify("notifications/cancelled", json!({"requestId": 1})),
            client.call("archive_item", json!({"id": "3"})),
        ];
        let command = toolweir(&std::env::temp_dir(), &["lab", "--stdio", "--path", "/mcp?catalog=v1"]);
        let mut command = tokio::process::Command::from(command);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        child.stdin.take().unwrap().write_all(&lines.map(|line| line.bytes().to_vec()).join(&b'\n')).await.unwrap();
        let output = within("the exit", child.wait_with_output()).await.unwrap();
        let reply: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(reply["result"]["content"][0]["text"], "Archived item 3 (simulated).");
        assert!(output.status.success());
    }
}

#[tokio::test]
async fn a_sign_in_needs_its_verifier_stays_on_this_machine_and_is_good_at_one_issuer() {
    use crate::people::{Browser, REDIRECT_URI, VERIFIER, challenge, post_form, with_query};
    let lab = Lab::start(&[]).await;
    let page = async |back| {
        let challenge = challenge(VERIFIER);
        let query = [("redirect_uri", back), ("code_challenge", &*challenge), ("state", "\"><b>")];
        Browser::of("").open(&with_query(&lab.url("/notes/authorize"), &query)).await
    };
    for back in ["https://elsewhere.example/back", "javascript://localhost/%0Aalert(1)"] {
        page(back).await.says(400, "only to this machine");
    }
    let page = page(REDIRECT_URI).await;
    assert!(!page.reply.body().contains("<b>"));
    let code = page.find(r"code=([\w.-]+)").remove(0);
    let redeem = |path, verifier| {
        let client = [("client_id", "lab-client"), ("client_secret", "lab-secret")];
        let grant = [("grant_type", "authorization_code"), ("code", &code), ("code_verifier", verifier)];
        post_form(&lab.url(path), &[&client[..], &grant].concat())
    };
    redeem("/notes/token", "another").await.expect_status(400);
    redeem("/id/token", VERIFIER).await.expect_status(400);
    let tokens = redeem("/notes/token", VERIFIER).await.json();
    for (token, status) in [(&tokens["access_token"], 200), (&tokens["refresh_token"], 401), (&json!(code), 401)] {
        let client = Client::new(Era::Modern, &lab.url("/notes/mcp")).bearer(token.as_str().unwrap());
        client.call("whoami", json!({})).await.expect_status(status);
    }
}
