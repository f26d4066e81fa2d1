//! HTTP/1, HTTP/2, TLS and proxies on the listener.

use tokio::io::AsyncWriteExt;

use super::{raw::*, *};

#[tokio::test]
async fn tls_serves_both_versions_of_http_and_takes_a_renewed_certificate() {
    let mock = crm(Era::Modern).start();
    let old = Authority::new();
    let new = Authority::new();
    let first = old.issue(&["localhost"]);
    let renewed = new.issue(&["localhost"]);
    let rig = setup(&mock).set("server", "tls = { cert = 'cert.pem', key = 'key.pem' }");
    let rig = rig.file("cert.pem", first.cert).file("key.pem", first.key).start().await;
    let address = address(&rig);
    assert!(rig.url("").starts_with("https://"));

    let mut http1 = old.connect(&address, &["http/1.1"]).await.unwrap();
    http1.write_all(post(&call("crm__find")).as_bytes()).await.unwrap();
    read_until(&mut http1, r#"{\"a\":1}"#).await;
    let socket = old.connect(&address, &["h2", "http/1.1"]).await.unwrap();
    assert_eq!(socket.get_ref().1.alpn_protocol(), Some(&b"h2"[..]));
    let http2 = Http2::over(socket).await;
    let large = "x".repeat(3 << 20);
    assert!(
        http2
            .clone()
            .post(call("crm__find").replace("\"a\":1", &format!("\"a\":\"{large}\"")))
            .await
            .1
            .contains(&large)
    );
    assert!(!read_to_close(&mut open(&rig, HEALTH).await).await.contains("200"));

    // Half a renewal is refused, and the old certificate goes on serving.
    std::fs::write(rig.dir().join("cert.pem"), renewed.cert).unwrap();
    rig.wait_for_log("the certificate and key cannot be used").await;
    old.connect(&address, &[]).await.unwrap();
    std::fs::write(rig.dir().join("key.pem"), renewed.key).unwrap();
    until("the new certificate", async || new.connect(&address, &[]).await.is_ok()).await;
    assert_eq!(http2.post(call("crm__find")).await.0, 200);
}

#[tokio::test]
async fn http2_calls_share_a_connection_and_are_cancelled_one_by_one() {
    let (mock, _release) = crm_that_waits(Era::Modern, Transport::Json);
    let rig = setup(&mock).set("limits", "max_request = 1000").start().await;
    let http2 = Http2::over(open(&rig, "").await).await;
    let modern = rig.client(Era::Modern, "reader").await.call("crm__wait", json!({})).bytes();
    let headers = &[("mcp-protocol-version", "2026-07-28"), ("mcp-method", "tools/call"), ("mcp-name", "crm__wait")];
    let waiting = tokio::spawn(http2.clone().post_with(String::from_utf8(modern.into()).unwrap(), headers));
    mock.wait_for("tools/call", 1).await;
    assert_eq!(http2.clone().post(" ".repeat(1001)).await.0, 413);
    assert!(http2.clone().post(call("crm__find")).await.1.contains("result"));
    waiting.abort();
    assert_eq!(rig.audit_row("tool=wait").await["outcome"], "cancelled");
}

#[tokio::test]
async fn http1_is_served_in_its_less_common_forms() {
    let mock = crm(Era::Modern).start();
    let rig = setup(&mock).start().await;
    let body = call("crm__find");
    let answered = r#"{\"a\":1}"#;
    let mut socket = open(&rig, head(&format!("expect: 100-continue\r\ncontent-length: {}", body.len()))).await;
    read_until(&mut socket, "100 Continue").await;
    let chunks = format!("1\r\n{{\r\n{:x}\r\n{}\r\n0\r\n\r\n", body.len() - 1, &body[1..]);
    for bytes in [body.clone(), head("transfer-encoding: chunked") + &chunks] {
        socket.write_all(bytes.as_bytes()).await.unwrap();
        read_until(&mut socket, answered).await;
    }
    for (request, expected) in [
        (post(&body).replace("HTTP/1.1", "HTTP/1.0"), answered),
        (post(&body).replace("/mcp", "/mcp/?a=b").replace("host:", "connection: close\r\nhost:"), answered),
        // Shorter than the preface of HTTP/2, for which pingora would wait.
        ("GET / HTTP/1.0\r\n\r\n".into(), "404 Not Found"),
        ("HEAD /readyz HTTP/1.0\r\n\r\n".into(), "200 OK"),
    ] {
        let reply = read_to_close(&mut open(&rig, request).await).await;
        assert!(reply.contains(expected), "{reply}");
    }
    let client = rig.client(Era::Modern, "reader").await;
    for verb in ["GET", "DELETE", "PUT"] {
        client.http(verb).await.expect_status(405);
    }
    assert!(find(&client).header("accept", "text/event-stream").await.is_sse());
}

#[tokio::test]
async fn lists_and_events_leave_at_once_in_every_version_of_http() {
    let mut long = read_tool("long");
    long["description"] = "x".repeat(300_000).into();
    let mock = crm(Era::Modern).define(long).transport(Transport::Sse).on_call("find", |call| async move {
        call.progress(1).await;
        call.closed().await;
    });
    let mock = mock.start();
    let rig = setup(&mock).start().await;
    let message = |method: &str| {
        let params = json!({"name": "crm__find", "_meta": {"progressToken": 1}});
        json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).to_string()
    };
    for version in ["HTTP/1.0", "HTTP/1.1"] {
        let ask = |method, accept: &str| {
            let head = format!("{version}\r\naccept: {accept}");
            open(&rig, post(&message(method)).replace("HTTP/1.1", &head))
        };
        read_until(&mut ask("tools/call", "*/*").await, "notifications/progress").await;
        read_until(&mut ask("tools/list", "application/json").await, "}]}}").await;
        let end = if version == "HTTP/1.1" { "}]}}\n\n\r\n0\r\n\r\n" } else { "}]}}\n\n" };
        read_until(&mut ask("tools/list", "text/event-stream").await, end).await;
    }
    let http2 = Http2::over(open(&rig, "").await).await;
    for accept in ["application/json", "text/event-stream"] {
        let (_, body) = http2.clone().post_with(message("tools/list"), &[("accept", accept)]).await;
        let list: Value = body.trim_start_matches("event: message\ndata: ").parse().unwrap();
        assert_eq!(list["result"]["tools"].as_array().unwrap().len(), 3);
    }
}

#[tokio::test]
async fn only_a_trusted_proxy_is_believed_about_the_address() {
    let mock = crm(Era::Modern).start();
    let rig = setup(&mock).start().await;
    let client = rig.client(Era::Modern, "reader").await;
    let denied = |hops| client.call("crm__delete", json!({})).header("x-forwarded-for", hops).send();
    assert_eq!(row_of(&rig, &denied("203.0.113.9").await).await["address"], "127.0.0.1");
    rig.reconfigure(|setup| setup.set("server", "trusted_proxies = ['127.0.0.1', '198.51.100.0/24']"));
    rig.wait_for_log("changed [server]").await;
    for (hops, address) in [
        ("192.0.2.1, 203.0.113.9, 198.51.100.7", "203.0.113.9"),
        ("[2001:db8::1]:4711", "2001:db8::1"),
        ("192.0.2.1, <script>", "127.0.0.1"),
    ] {
        assert_eq!(row_of(&rig, &denied(hops).await).await["address"], address);
    }
}

#[tokio::test]
async fn requests_pipelined_behind_a_slow_call_are_answered_in_order() {
    for is_one_write in [false, true] {
        let (mock, release) = crm_that_waits(Era::Modern, Transport::Json);
        let rig = setup(&mock).start().await;
        let behind = post(&call("crm__find")) + HEALTH;
        let (first, later) = if is_one_write { (&*behind, "") } else { ("", &*behind) };
        let mut socket = open(&rig, post(&call("crm__wait")) + first).await;
        mock.wait_for("tools/call", 1).await;
        socket.write_all(later.as_bytes()).await.unwrap();
        // Meanwhile the gateway sees that bytes have come.
        find(&rig.client(Era::Modern, "reader").await).await.result();
        release.send_replace(true);
        let replies = read_until(&mut socket, "\r\n\r\nok\n").await;
        let replies: Vec<_> = replies.split("HTTP/1.1 200").skip(1).collect();
        assert_eq!(replies.len(), 3, "{replies:?}");
        assert!(replies[0].contains("waited") && replies[1].contains(r#"{\"a\":1}"#), "{replies:?}");
    }
}
