//! Small inputs on which MCP gateways are known to go wrong. Each stands for a kind of fault.

use std::sync::Arc;

use crate::rig::*;

async fn serve(upstreams: &[(&str, &Mock)]) -> Rig {
    let setup = upstreams.iter().fold(Rig::builder(), |setup, (name, mock)| setup.upstream(name, mock));
    setup.standard_keys().start().await
}

/// Answers with the name that it was called by.
fn name_echoing_mock(tools: &[&str]) -> Mock {
    let mock = tools.iter().fold(Mock::builder(Era::Modern), |mock, name| mock.tool(name));
    mock.on("tools/call", |call| async move { call.text(call.params()["name"].as_str().unwrap()).await }).start()
}

async fn statuses(client: &Client) -> Value {
    let toolsets = client.call("list_toolsets", json!({})).await.at("/result/structuredContent/toolsets");
    let pair = |toolset: &Value| (toolset["name"].as_str().unwrap().to_owned(), toolset["status"].clone());
    Value::Object(toolsets.as_array().unwrap().iter().map(pair).collect())
}

#[tokio::test]
async fn names_are_safe_distinct_stable_and_route_by_table() {
    let long = ["1", "2"].map(|end| "t".repeat(52) + end);
    let mut own = vec!["get__item", "files.read", "files_read", &long[0], &long[1]];
    let mock = name_echoing_mock(&own);
    let upstream = "u".repeat(26);
    let rig = serve(&[(&upstream, &mock)]).await;
    let client = rig.client(Era::Modern, "reader").await;
    let names = client.tool_names().await;
    let mut reached = Vec::new();
    for name in names.iter().filter(|name| *name != "list_toolsets") {
        assert!(name.len() <= 64 && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c)), "{name}");
        reached.push(client.call(name, json!({})).await.text());
    }
    reached.sort();
    own.sort();
    assert_eq!(reached, own);

    rig.reconfigure(|setup| setup.upstream("zz", &mock));
    let grown =
        eventually("the second upstream", async || Some(client.tool_names().await).filter(|all| all.len() == 11));
    assert_eq!(grown.await[..6], names);
}

#[tokio::test]
async fn a_separator_in_an_upstreams_name_is_refused() {
    let mock = name_echoing_mock(&[]);
    let rig = Rig::builder().upstream("aws", &mock).upstream("aws__docs", &mock).stopped();
    let output = rig.cli(&["validate"]).await;
    assert!(output.code != 0 && output.stderr.contains("aws__docs"), "{output:?}");
}

#[tokio::test]
async fn every_page_is_listed_and_one_bad_definition_costs_no_other() {
    let mock = name_echoing_mock(&[]);
    mock.on("tools/list", |call| async move {
        let mut tools = ["a", "b", "c", "d", "e", "bad"].map(read_tool);
        tools[5]["inputSchema"] = json!("nonsense");
        // An empty string is a cursor too.
        let (page, next) = match call.params()["cursor"].as_str() {
            None => (0, json!("")),
            Some("") => (2, json!("last")),
            Some(_) => (4, Value::Null),
        };
        call.result(json!({"tools": tools[page..page + 2], "nextCursor": next})).await;
    });
    let rig = serve(&[("u", &mock)]).await;
    let client = rig.client(Era::Legacy, "reader").await;
    assert_eq!(client.tool_names().await, ["list_toolsets", "u__a", "u__b", "u__c", "u__d", "u__e"]);
    assert_eq!(client.call("u__e", json!({})).await.text(), "e");
    rig.wait_for_log(r#"("bad") has no inputSchema"#).await;
}

#[tokio::test]
async fn a_changed_list_is_fetched_again_and_grants_apply() {
    let mock = name_echoing_mock(&[]);
    let rig = serve(&[("u", &mock)]).await;
    let client = rig.client(Era::Legacy, "reader").await;
    let mut stream = client.listen(&[]).await;
    mock.set_tools(vec![read_tool("r"), write_tool("w")]);
    mock.notify("notifications/tools/list_changed", json!({})).await;
    stream.next_of("notifications/tools/list_changed").await;
    assert_eq!(client.tool_names().await, ["list_toolsets", "u__r"]);
}

#[tokio::test]
async fn definitions_and_results_lose_nothing() {
    let schema = r##"{"type":"object","$defs":{"n":{"maximum":18446744073709551617}},"additionalProperties":true,"oneOf":[{"properties":{"a":{"$ref":"#/$defs/n"}}}]}"##;
    let definition = format!(r#""inputSchema":{schema},"outputSchema":{schema},"com.example/odd":false"#);
    let numbers = r#"{"a":9007199254740993,"b":18446744073709551617}"#;
    let media = r#"{"type":"image","data":"AA==","mimeType":"image/png"},{"type":"audio","data":"AQ==","mimeType":"audio/wav"}"#;
    let members = format!(
        r#""content":[{{"type":"text","text":"t"}},{media}],"structuredContent":{numbers},"isError":true,"_meta":{{"com.example/x":1}},"odd":null"#
    );
    for (client_era, era) in Era::PAIRS {
        let list = format!(r#"{{"tools":[{{"name":"t",{definition}}}]}}"#);
        let result = format!("{{{members}}}");
        let mock = Mock::builder(era).start();
        for (method, raw) in [("tools/list", Arc::<str>::from(list)), ("tools/call", result.into())] {
            mock.on(method, move |call| {
                let raw = raw.clone();
                async move { call.raw_result(&raw).await }
            });
        }
        let rig = serve(&[("u", &mock)]).await;
        let client = rig.client(client_era, "writer").await;

        let list = client.request("tools/list", json!({})).await;
        assert!(list.body().contains(&format!(r#"{{"name":"u__t",{definition}}}"#)), "{list:?}");
        assert_eq!(list.header("content-length"), Some(&*list.bytes.len().to_string()));
        let scope = list.result().get("cacheScope").cloned();
        let is_modern = client_era == Era::Modern;
        assert_eq!((scope, list.result()["ttlMs"].is_u64()), (is_modern.then(|| json!("private")), is_modern));

        let reply = client.call("u__t", json!("ARGS")).replace("\"ARGS\"", numbers).await;
        assert!(reply.body().contains(&members), "{reply:?}");
        assert_eq!(mock.calls()[0].member(&["params", "arguments"]), Some(numbers));
        assert_eq!(rig.audit_row("tool=t").await["outcome"], "tool_error");
    }
}

#[tokio::test]
async fn instructions_are_labelled_and_only_of_granted_upstreams() {
    let [a, b] = [(Era::Modern, "Say A."), (Era::Legacy, "Say B.")]
        .map(|(era, text)| Mock::builder(era).describe("instructions", json!(text)).start());
    let setup = Rig::builder().upstream("a", &a).upstream("b", &b).standard_keys();
    let rig = setup.grant("only-b", "upstreams = ['b']").key("narrow", &["only-b"]).start().await;
    for era in Era::BOTH {
        let told = async |path, key| {
            let client = rig.client_at(path, era, key).await;
            let request =
                if era == Era::Modern { client.request("server/discover", json!({})) } else { client.initialize() };
            request.await.at("/result/instructions").as_str().unwrap().to_owned()
        };
        let both = told("/mcp", "reader").await;
        let one = told("/mcp", "narrow").await;
        assert!(both.starts_with("# a\n") && both.contains("Say A.") && both.ends_with(&one), "{both}");
        assert!(one.starts_with("# b\n") && one.ends_with("Say B."), "{one}");
        assert_eq!(told("/mcp/a", "reader").await, "Say A.");
    }
}

#[tokio::test]
async fn harmless_oddities_of_framing_are_read_past() {
    let primed = Mock::builder(Era::Legacy).tool("t").on("initialize", |call| async move {
        call.head(200, &[("content-type", "text/event-stream")]).await;
        call.raw("id: 1\ndata:\n\n").await;
        call.default().await;
    });
    let charset = Mock::builder(Era::Modern).tool("t").on("tools/call", |call| async move {
        call.head(200, &[("content-type", "application/json;charset=UTF-8")]).await;
        call.default().await;
    });
    let noisy = Mock::builder(Era::Legacy).transport(Transport::Stdio).tool("t").on("initialize", |call| async move {
        call.raw("Server listening on stdio\n").await;
        call.default().await;
    });
    let [primed, charset, noisy] = [primed, charset, noisy].map(MockBuilder::start);
    let rig = serve(&[("primed", &primed), ("charset", &charset), ("noisy", &noisy)]).await;
    for tool in ["primed__t", "charset__t", "noisy__t"] {
        assert_eq!(rig.client(Era::Modern, "reader").await.call(tool, json!({})).await.text(), "{}");
    }
    rig.wait_for_log("Server listening on stdio").await;
}

#[tokio::test]
async fn any_accept_header_and_a_trailing_slash_are_served_and_no_credential_passes() {
    let mock = name_echoing_mock(&["t"]);
    let rig = serve(&[("u", &mock)]).await;
    for era in Era::BOTH {
        let client = rig.client_at("/mcp/", era, "reader").await.header("cookie", "a=tw_cookie");
        let call = client.header("x-agent-key", &secret("reader")).call("u__t", json!({}));
        for accept in [None, Some("*/*"), Some("application/json"), Some("text/event-stream")] {
            let reply =
                accept.into_iter().fold(call.clone().without("accept"), |call, it| call.header("accept", it)).await;
            assert_eq!((reply.status, &*reply.text(), reply.is_sse()), (200, "t", accept == Some("text/event-stream")));
        }
    }
    for seen in mock.calls() {
        assert_eq!(seen.header("accept"), Some("application/json, text/event-stream"));
        assert!(!format!("{seen:?}").contains("tw_") && seen.header("mcp-session-id").is_none(), "{seen:?}");
    }
    let mut client = rig.client(Era::Legacy, "reader").await;
    assert_eq!(client.listen(&[]).await.headers["content-type"], "text/event-stream");
    client.session = None;
    client.http("GET").await.expect_status(405);
}

#[tokio::test]
async fn removing_an_upstream_ends_its_grandchildren() {
    let mock = Mock::builder(Era::Legacy).transport(Transport::Stdio).tool("t").start();
    let wrapper = ["-c", r#"sleep 600 & echo $! > "$0"; exec "$@""#].map(String::from);
    let pid_file = tempfile::NamedTempFile::new().unwrap();
    let args = [&wrapper[..], &[pid_file.path().display().to_string()], &mock.command()].concat();
    let setup = Rig::builder().set("upstreams.u", &format!("command = 'sh'\nargs = {}", json!(args)));
    let rig = setup.set("upstreams.u", "isolation = 'shared'").standard_keys().start().await;
    mock.wait_for("tools/list", 1).await;
    let pid = std::fs::read_to_string(pid_file.path()).unwrap();
    // Reaping an orphan is init's job, so a zombie counts as ended.
    let runs = || {
        let state = std::process::Command::new("ps").args(["-o", "stat=", "-p", pid.trim()]).output().unwrap().stdout;
        state.trim_ascii().first().is_some_and(|state| *state != b'Z')
    };
    assert!(runs());
    rig.reconfigure(|setup| setup.remove("upstreams.u"));
    until("the end of the group", async || !runs() && !mock.children()[0].exists()).await;
}

#[tokio::test]
async fn abandoned_sessions_leave_no_processes() {
    let mock = Mock::builder(Era::Legacy).transport(Transport::Stdio).tool("t").start();
    let mut rig = Rig::builder().upstream("u", &mock).standard_keys().stopped();
    rig.restart().await;
    for _ in 0..50 {
        rig.client(Era::Legacy, "reader").await.call("u__t", json!({})).await.text();
    }
    assert_eq!(mock.children().len(), 2);

    rig.reconfigure(|setup| setup.set("upstreams.u", "idle_timeout = '1s'"));
    rig.restart().await;
    rig.client(Era::Legacy, "reader").await.call("u__t", json!({})).await.text();
    let callers = mock.children().remove(mock.calls().pop().unwrap().connection);
    until("the idle process to end", async || !callers.exists()).await;
}

#[tokio::test]
async fn dead_slow_and_failing_upstreams_cost_the_others_nothing() {
    let healthy = name_echoing_mock(&["t"]);
    let stopped = name_echoing_mock(&["t"]);
    stopped.stop().await;
    let slow = Mock::builder(Era::Modern).on("*", |call| async move { call.closed().await }).start();
    let failing = [429, 500, 401].map(|status| {
        let mock = Mock::builder(Era::Modern).on("tools/list", move |call| async move { call.head(status, &[]).await });
        (format!("http{status}"), mock.start())
    });
    let setup = Rig::builder().upstream("healthy", &healthy).upstream("stopped", &stopped).upstream("slow", &slow);
    let setup = failing.iter().fold(setup, |setup, (name, mock)| setup.upstream(name, mock));
    let rig = setup.set("upstreams.missing", "command = '/no/such/server'").standard_keys().start().await;
    let client = rig.client(Era::Legacy, "reader").await;
    assert_eq!(client.call("healthy__t", json!({})).await.text(), "t");
    assert_eq!(client.tool_names().await, ["healthy__t", "list_toolsets"]);

    let expected = json!({
        "healthy": "ready", "stopped": "unreachable", "missing": "unreachable", "slow": "connecting",
        "http429": "unreachable", "http500": "unreachable", "http401": "unauthorized",
    });
    until("every status", async || statuses(&client).await == expected).await;
    for ((name, _), reason) in failing.iter().zip(["upstream_rate_limited", "upstream_error", "upstream_unauthorized"])
    {
        let client = rig.client_at(&format!("/mcp/{name}"), Era::Modern, "reader").await;
        let reply = client.request("tools/list", json!({})).await;
        assert_eq!((&*reply.reason(), reply.at("/error/data/upstream")), (reason, json!(name)));
    }
}

#[tokio::test]
async fn a_forgotten_session_is_renewed_and_a_call_that_may_have_run_is_not_repeated() {
    for era in Era::BOTH {
        let mock = Mock::builder(era).write_tool("t").write_tool("fails");
        let mock = mock.on_call("fails", |call| async move { call.head(500, &[]).await }).start();
        let rig = serve(&[("u", &mock)]).await;
        let client = rig.client(Era::Legacy, "writer").await;
        client.call("u__t", json!({})).await.text();
        mock.forget_sessions();
        assert_eq!(client.call("u__t", json!({"n": 2})).await.text(), r#"{"n":2}"#);

        let error = client.call("u__fails", json!({})).await.error();
        assert_eq!((&error["data"]["reason"], &error["data"]["retryable"]), (&json!("upstream_error"), &json!(false)));
        assert_eq!(mock.calls().iter().filter(|seen| seen.params()["name"] == "fails").count(), 1);
    }
}

#[tokio::test]
async fn callers_on_one_process_each_get_their_own_progress_answer_and_id() {
    let (first, mut calls) = tokio::sync::mpsc::channel::<Call>(2);
    let mock = Mock::builder(Era::Legacy).transport(Transport::Stdio).tool("t").on_call("t", move |call| {
        let first = first.clone();
        async move { first.send(call).await.unwrap() }
    });
    let mock = mock.start();
    let rig =
        Rig::builder().upstream("u", &mock).set("upstreams.u", "isolation = 'shared'").standard_keys().start().await;
    let mut replies = Vec::new();
    let mut waiting = Vec::new();
    for (era, key) in [(Era::Legacy, "reader"), (Era::Modern, "writer")] {
        let call = rig.client(era, key).await.call("u__t", json!({"by": key})).id(1).meta("progressToken", 1);
        replies.push((key, tokio::spawn(call.send())));
        waiting.push(within("the call", calls.recv()).await.unwrap());
    }
    for call in waiting.iter().rev() {
        for step in 1..=3 {
            call.progress(step).await;
        }
        call.default().await;
    }
    for (key, reply) in replies {
        let reply = reply.await.unwrap();
        let progress = [1, 2, 3].map(|step| json!({"progressToken": 1, "progress": step}));
        assert_eq!(reply.notifications("notifications/progress"), progress);
        assert_eq!((reply.at("/id"), reply.text()), (json!(1), json!({"by": key}).to_string()));
    }
    assert_eq!(mock.children().len(), 1);
}

#[tokio::test]
async fn a_question_is_forwarded_at_once_and_its_answer_accepted() {
    let mock = Mock::builder(Era::Legacy).tool("t").on_call("t", |call| async move {
        call.text(&call.ask("elicitation/create", json!({})).await["result"].to_string()).await;
    });
    let mock = mock.start();
    let rig = serve(&[("u", &mock)]).await;
    let client = Client::new(Era::Legacy, &rig.url("/mcp")).bearer(&secret("reader"));
    let client = client.capabilities(json!({"elicitation": {}})).connect().await;
    let mut stream = client.call("u__t", json!({})).stream().await;
    client.answer(&stream.next().await, json!({"action": "decline"})).await.expect_status(202);
    assert_eq!(stream.finish().await.text(), r#"{"action":"decline"}"#);
}

#[tokio::test]
async fn the_configured_timeout_holds() {
    let mock = Mock::builder(Era::Modern).tool("t").on_call("t", |call| async move {
        sleep_ms(1500).await;
        call.text("late").await;
    });
    let mock = mock.start();
    let setup = Rig::builder().upstream("hasty", &mock).upstream("patient", &mock).standard_keys();
    let rig =
        setup.set("upstreams.hasty", "timeout = '500ms'").set("upstreams.patient", "timeout = '5m'").start().await;
    let client = rig.client(Era::Modern, "reader").await;
    until("both lists", async || client.tool_names().await.len() == 3).await;
    let (hasty, patient) = tokio::join!(client.call("hasty__t", json!({})), client.call("patient__t", json!({})));
    assert_eq!((&*hasty.reason(), &*patient.text()), ("upstream_timeout", "late"));
}

#[tokio::test]
async fn links_and_app_pages_can_be_read() {
    let result = json!({
        "content": [{"type": "resource_link", "name": "n", "uri": "a://b"}],
        "_meta": {"ui": {"resourceUri": "ui://x/y"}},
    });
    let mock = Mock::builder(Era::Legacy).describe("capabilities", json!({"tools": {}, "resources": {}})).tool("t");
    let mock = mock.answers("tools/call", result).answers("resources/read", json!({"contents": []})).start();
    let rig = serve(&[("u", &mock)]).await;
    let client = rig.client(Era::Modern, "reader").await;
    let reply = client.call("u__t", json!({})).await;
    let link = reply.at("/result/content/0/uri");
    let page = reply.at("/result/_meta/ui/resourceUri");
    assert!(page.as_str().unwrap().starts_with("ui://"));
    for uri in [link, page] {
        client.request("resources/read", json!({"uri": uri})).await.result();
    }
    let read: Vec<_> = mock.seen("resources/read").iter().map(|seen| seen.params()["uri"].clone()).collect();
    assert_eq!(read, ["a://b", "ui://x/y"]);
}
