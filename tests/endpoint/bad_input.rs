//! Bad input gets a refusal and a row, reaches no upstream, and leaks no secret.

use super::{raw::*, *};

#[tokio::test]
async fn each_kind_is_refused_recorded_and_goes_nowhere() {
    let mock = crm(Era::Modern).start();
    let rig = setup(&mock).start().await;
    let client = rig.client(Era::Modern, "reader").await;
    let legacy = rig.client(Era::Legacy, "reader").await;
    let nested = |depth| {
        let arguments = format!("{}{}", "[".repeat(depth), "]".repeat(depth));
        client.call("crm__find", json!({"a": "ARGS"})).replace("\"ARGS\"", &arguments)
    };
    let name = r#""name":"crm__find""#;
    let cases = [
        (client.post(""), 400, "parse_error"),
        (client.post(r#"{"jsonrpc":"2.0","id":1,"#), 400, "parse_error"),
        (client.post(&b"{\"a\":\"\xff\"}"[..]), 400, "parse_error"),
        (legacy.post(call("crm__find").repeat(2)), 400, "parse_error"),
        (client.post("7"), 400, "invalid_request"),
        (client.post("[]"), 400, "invalid_request"),
        (find(&client).replace("\"2.0\"", "\"1.0\""), 400, "invalid_request"),
        (find(&client).id(json!({})), 400, "invalid_request"),
        (find(&client).replace(name, &format!(r#"{name},"name":"crm__delete""#)), 400, "invalid_request"),
        (find(&client).replace(name, &format!(r#"{name},"N\u0061me":"delete""#)), 400, "invalid_request"),
        (find(&legacy).replace("{", r#"{"Method":"ping","#), 400, "invalid_request"),
        (nested(126), 400, "invalid_request"),
        (nested(1_000_000), 400, "invalid_request"),
        (client.call("crm__delete", json!({})).header("mcp-name", "crm__find"), 400, "header_mismatch"),
        (find(&client).header("mcp-method", "tools/list"), 400, "header_mismatch"),
        (find(&client).also_header("mcp-name", "crm__delete"), 400, "header_mismatch"),
        (find(&client).header("mcp-protocol-version", "2025-11-25"), 400, "header_mismatch"),
        (client.post(call("crm__find")), 400, "missing_meta"),
        (find(&client.clone().revision("2099-01-01")), 400, "unsupported_version"),
        (find(&client).header("origin", "https://elsewhere.example"), 403, "foreign_origin"),
        (find(&client).header("origin", "null"), 403, "foreign_origin"),
        (find(&client).header("host", "localhost.elsewhere.example"), 403, "foreign_origin"),
        (find(&client).header("accept", "text/html"), 406, "not_acceptable"),
        (client.post(vec![b' '; (16 << 20) + 1]), 413, "too_large"),
        (client.request("tools/unheard-of", json!({})), 404, "unknown_method"),
        (legacy.request("tools/unheard-of", json!({})), 200, "unknown_method"),
        (legacy.request("tools/call", json!({"name": 7})), 200, "invalid_params"),
        (client.call("crm__find", json!([])), 200, "invalid_params"),
        (client.call("crm__unheard_of", json!({})), 200, "unknown_name"),
        (find(&client).edit(|call| call["params"]["requestState"] = json!("made up")), 200, "invalid_state"),
    ];
    let mut refusals = Vec::new();
    for (number, (request, status, reason)) in cases.into_iter().enumerate() {
        let reply = request.await;
        assert_eq!((reply.status, verdict(&reply)), (status, reason.into()), "case {number}: {reply:?}");
        refusals.push(reply);
    }
    for reply in refusals {
        assert_has(&row_of(&rig, &reply).await, json!({"reason": reply.reason(), "error_code": reply.error()["code"]}));
    }
    assert!(mock.calls().is_empty());
    assert!(nested(124).await.body().contains("[[[]]]"));
}

#[tokio::test]
async fn what_is_not_http_or_is_too_large_is_told_so() {
    let mock = crm(Era::Modern).start();
    let rig = setup(&mock).start().await;
    let padded = |size| HEALTH.replace("host:", &format!("x-pad: {}\r\nhost:", "a".repeat(size)));
    for (bytes, status) in [
        ("\u{16}\u{3}\u{1}\r\n\r\n".into(), 400),
        (head("content-length: 1\r\ncontent-length: 2"), 400),
        (head(&["x: y"; 300].join("\r\n")), 400),
        (padded(66_000), 431),
        (padded(8 << 20), 431),
        // A client that sends all of its body before it reads still gets the refusal.
        (post(&" ".repeat(17 << 20)), 413),
    ] {
        let reply = read_to_close(&mut open(&rig, bytes).await).await;
        assert!(reply.starts_with(&format!("HTTP/1.1 {status}")), "{status}: {reply}");
    }
    // The limit is each request's own, and a body does not count.
    let mut socket = open(&rig, "").await;
    let large_body = post(&(call("crm__find") + &" ".repeat(200_000)));
    for (request, end) in
        [(padded(65_000), "ok\n"), (large_body, "}}"), (padded(65_000), "ok\n"), (padded(66_000), " 431 ")]
    {
        tokio::io::AsyncWriteExt::write_all(&mut socket, request.as_bytes()).await.unwrap();
        read_until(&mut socket, end).await;
    }
}

#[tokio::test]
async fn the_operator_chooses_further_hosts_and_origins() {
    let mock = crm(Era::Modern).start();
    let settings = "public_url = 'https://mcp.example.com/mcp'\nallowed_hosts = ['inner:81']\n\
                    allowed_origins = ['https://app.example.com']";
    let rig = setup(&mock).set("server", settings).start().await;
    let client = rig.client(Era::Modern, "reader").await;
    for (header, value, expected) in [
        ("host", "MCP.example.com:443", "ok"),
        ("host", "inner:81", "ok"),
        ("host", "[::1]:8800", "ok"),
        ("host", "inner:82", "foreign_origin"),
        ("origin", "https://mcp.example.com", "ok"),
        ("origin", "https://app.example.com", "ok"),
        ("origin", "http://localhost:6274", "ok"),
        ("origin", "http://mcp.example.com", "foreign_origin"),
        ("origin", "https://app.example.com.elsewhere.example", "foreign_origin"),
    ] {
        let reply = find(&client).header(header, value).await;
        assert_eq!(verdict(&reply), expected, "{header}: {value}");
        assert_eq!(reply.header("access-control-allow-origin").is_some(), value == "https://app.example.com");
    }
    let preflight = Request::new("OPTIONS", &rig.url("/mcp")).header("access-control-request-headers", "x-agent-key");
    let reply = preflight.clone().header("origin", "https://app.example.com").await;
    assert_eq!(reply.expect_status(204).header("access-control-allow-headers"), Some("x-agent-key"));
    preflight.header("origin", "https://elsewhere.example").await.expect_status(405);
}

#[tokio::test]
async fn serve_names_a_busy_port_a_locked_folder_or_a_bad_line_and_exits() {
    let mock = crm(Era::Modern).start();
    let running = setup(&mock).start().await;
    for (table, setting, expected) in [
        ("server", format!("listen = '{}'", address(&running)), "`server.listen`"),
        ("admin", format!("listen = '{}'", address(&running)), "`admin.listen`"),
        ("server", format!("data_dir = '{}/.toolweir'", running.dir().display()), ".toolweir"),
        ("server", "tls = { cert = 'toolweir.toml', key = 'toolweir.toml' }".into(), "no certificate"),
        ("grants.read-all", "when = 'args.a.startswith(key)'".into(), "toolweir.toml:"),
    ] {
        let output = setup(&mock).set(table, &setting).stopped().cli(&["serve"]).await;
        assert!(output.code == 2 && output.stderr.contains(expected), "{setting}: {output:#?}");
    }
    assert_eq!(find(&running.client(Era::Modern, "reader").await).await.text(), "{}");
}

#[tokio::test]
async fn no_key_secret_or_argument_is_in_a_log_an_error_or_the_data_folder() {
    const MARK: &str = "abcdef0123456789";
    assert!(secret("reader").contains(MARK) && ADMIN_TOKEN.contains(MARK));
    let mut typed = read_tool("typed");
    typed["inputSchema"]["properties"] =
        json!({"n": {"type": "integer"}, "s": {"type": "string", "x-mcp-header": "S"}});
    let mock = crm(Era::Modern).define(typed).on_call("delete", |call| async move {
        call.head(500, &[]).await;
        call.raw(format!("bad credential {:?} at {}", call.header("authorization"), call.target)).await;
    });
    let mock = mock.start();
    let child = crm(Era::Legacy).transport(Transport::Stdio).start();
    let rig = setup(&mock)
        .env("TOKEN", &format!("token{MARK}"))
        .set("log", "level = 'trace'")
        .set("upstreams.crm", &format!("url = '{}?key=query{MARK}'", mock.url()))
        .set("upstreams.crm", "headers.Authorization = { env = 'TOKEN', prefix = 'Bearer ' }")
        .upstream("child", &child)
        .set("upstreams.child", "env.TOKEN = { env = 'TOKEN' }")
        .set("grants.read-all", "when = 'tool != \"find\" || int(args.n) > 0'");
    let rig = rig.start().await;
    let reader = rig.client(Era::Modern, "reader").await;
    let writer = rig.client(Era::Legacy, "writer").await;
    let mut shown = vec![
        read_to_close(&mut open(&rig, head("bad header")).await).await,
        Http2::over(open(&rig, "").await).await.post(call("crm__delete")).await.1,
    ];
    let stranger = rig.client(Era::Modern, "nobody").await;
    let secret_path = rig.url(&format!("/mcp/{}", secret("reader")));
    for request in [
        find(&stranger),
        find(&stranger.at(&secret_path)),
        find(&reader.at(&secret_path)),
        find(&reader.at(&rig.url(&format!("/mcp?key={}", secret("reader"))))),
        find(&reader).header("authorization", &secret("reader")),
        reader.call("crm__find", json!({"n": format!("x{MARK}")})),
        reader.call("crm__typed", json!({"n": MARK})),
        reader.call("crm__typed", json!({"s": MARK})).header("mcp-param-s", &format!("other{MARK}")),
        reader.post(format!(r#"{{"password": {MARK}"#)),
        writer.call("crm__delete", json!({"password": MARK})),
    ] {
        shown.push(request.await.body().into());
    }
    writer.call("child__delete", json!({"password": MARK})).await.result();
    mock.stop().await;
    shown.push(find(&writer).await.body().into());
    rig.write_config(&format!("{}\n[upstreams.b]\nheaders.X = \"{MARK}\n", rig.config_text()));
    rig.wait_for_log("was not reloaded").await;
    rig.audit_rows("method=tools/call", 10).await;
    shown.push(json!(rig.audit("").await).to_string());
    rig.signal(Signal::TERM);
    rig.exited().await;
    shown.push(rig.log());
    for file in files_under(&rig.dir().join(".toolweir")) {
        shown.push(String::from_utf8_lossy(&std::fs::read(file).unwrap()).into());
    }
    let leaks = shown.iter().flat_map(|text| text.split(['\n', '\0', '{'])).filter(|line| line.contains(MARK));
    assert_eq!(leaks.collect::<Vec<_>>(), [""; 0]);
}
