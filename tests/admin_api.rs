//! The admin listener: tokens, problems, limits, status, faults and audit.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::rig::*;

pub const VIEWER_TOKEN: &str = "rig-viewer-token-0123456789abcdef";

/// `crm` with `find` and `delete`, the standard keys, chaos mode and a viewer token.
pub fn crm() -> (Mock, Setup) {
    let crm = Mock::builder(Era::Modern).tool("find").write_tool("delete").start();
    let setup = Rig::builder().upstream("crm", &crm).standard_keys().chaos();
    (crm, setup.set("admin", &format!("viewer_token = '{VIEWER_TOKEN}'")))
}

fn with_token(rig: &Rig, token: &str, method: &str, path: &str) -> Request {
    rig.admin(method, path).header("authorization", &format!("bearer {token}"))
}

#[track_caller]
fn assert_problem(reply: &Reply, status: u16, detail: &str) {
    let problem = reply.expect_status(status).json();
    assert_eq!(reply.header("content-type"), Some("application/problem+json"));
    assert_eq!(problem["status"], status);
    assert!(problem["title"].is_string() && problem["detail"].as_str().unwrap().contains(detail), "{problem}");
}

#[tokio::test]
async fn the_listener_speaks_tls_and_commands_follow_its_certificate() {
    let (old, new) = (Authority::new(), Authority::new());
    // It is for a name, as real ones are, while commands go to an address.
    let identity = old.issue(&["localhost"]);
    let (_crm, setup) = crm();
    let setup = setup.set("admin", "tls = { cert = 'cert.pem', key = 'key.pem' }");
    let mut rig = setup.file("cert.pem", format!("\u{feff}{}", identity.cert)).file("key.pem", identity.key).stopped();
    rig.spawn().await;
    let address = rig.admin_url("").strip_prefix("https://").unwrap().to_owned();
    let commands_work = async || until("the commands", async || rig.cli(&["status"]).await.code == 0).await;
    commands_work().await;
    rig.cli(&["ready"]).await.success();
    assert!(Request::get(&format!("http://{address}/healthz")).try_send().await.is_err());

    let mut stream = old.connect(&address, &["h2", "http/1.1"]).await.unwrap();
    let body = format!("token={ADMIN_TOKEN}");
    let head =
        format!("POST /login HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\ncontent-length: {}", body.len());
    stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await.unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).await.unwrap();
    assert!(answer.starts_with("HTTP/1.1 303") && answer.contains("; Secure"), "{answer}");

    let remote = async |authority: &Authority| {
        std::fs::write(rig.dir().join("ca.pem"), authority.pem()).unwrap();
        let mut command = rig.command(&["status", "--admin-url", &rig.admin_url("").replace("127.0.0.1", "localhost")]);
        command.env("TOOLWEIR_ADMIN_TOKEN", ADMIN_TOKEN).env("SSL_CERT_FILE", "ca.pem");
        run(command).await.code
    };
    assert_eq!((remote(&old).await, remote(&new).await), (0, 1));

    let identity = new.issue(&["localhost"]);
    rig.reconfigure(|setup| setup.file("cert.pem", identity.cert));
    rig.wait_for_log("admin.tls: the certificate and key cannot be used").await;
    assert_eq!(remote(&old).await, 0);
    rig.reconfigure(|setup| setup.file("key.pem", identity.key));
    until("the new certificate", async || new.connect(&address, &[]).await.is_ok()).await;
    commands_work().await;

    // Only the published certificate is trusted.
    let published = rig.dir().join(".toolweir/endpoints.json");
    let mut endpoints: Value = serde_json::from_slice(&std::fs::read(&published).unwrap()).unwrap();
    endpoints["admin_certificate"] = format!("sha256:{}", "0".repeat(64)).into();
    std::fs::write(&published, endpoints.to_string()).unwrap();
    assert!(rig.cli(&["status"]).await.stderr.contains("certificate"));

    rig.reconfigure(|setup| setup.remove("admin.tls"));
    commands_work().await;
    Request::get(&format!("http://{address}/healthz")).await.expect_status(200);
}

#[tokio::test]
async fn tokens_guard_the_api_and_follow_reloads() {
    let (_crm, setup) = crm();
    let rig = setup.start().await;
    let fault = format!("/api/v1/faults/{}", rig.add_fault(json!({"kind": "corrupt"})).await["id"].as_str().unwrap());
    for path in ["/healthz", "/readyz"] {
        Request::get(&rig.admin_url(path)).await.expect_status(200);
    }
    let reads = ["status", "audit", "audit/stats", "audit/tail", "audit/export", "faults"];
    for path in reads.map(|name| format!("/api/v1/{name}")).iter().chain([&fault]) {
        let bare = Request::get(&rig.admin_url(path)).await;
        assert_problem(&bare, 401, "Authorization");
        assert!(bare.header("www-authenticate").unwrap().starts_with("Bearer"));
        for wrong in [&secret("writer"), &ADMIN_TOKEN[1..], ""] {
            with_token(&rig, wrong, "GET", path).await.expect_status(401);
        }
        with_token(&rig, VIEWER_TOKEN, "GET", path).await.expect_status(200);
    }
    for (method, path) in [("POST", "/api/v1/faults"), ("DELETE", "/api/v1/faults"), ("DELETE", &fault)] {
        let change = with_token(&rig, VIEWER_TOKEN, method, path).json(&json!({"kind": "drop"}));
        assert_problem(&change.await, 403, "viewer");
    }
    assert_eq!(rig.faults().await.len(), 1);

    rig.reconfigure(|setup| setup.remove("admin.token").remove("admin.viewer_token"));
    until("the old token to fail", async || rig.admin("GET", "/api/v1/status").await.status == 401).await;
    with_token(&rig, VIEWER_TOKEN, "GET", "/api/v1/status").await.expect_status(401);
    let generated = std::fs::read_to_string(rig.dir().join(".toolweir/admin-token")).unwrap();
    with_token(&rig, generated.trim(), "GET", "/api/v1/status").await.expect_status(200);
    assert!(rig.wait_for_log("the admin API was sent a wrong token").await.contains("127.0.0.1"));
    assert!([generated.trim(), &ADMIN_TOKEN[1..], &secret("writer")].iter().all(|token| !rig.log().contains(token)));
}

#[tokio::test]
async fn every_error_is_a_problem() {
    let (_crm, setup) = crm();
    let rig = setup.start().await;
    let huge = " ".repeat((1 << 20) + 1);
    for (method, path, body, status, detail) in [
        ("GET", "/api/v1/nothing", "", 404, "nothing at this path"),
        ("PUT", "/api/v1/faults", "", 405, "PUT"),
        ("POST", "/healthz", "", 405, "POST"),
        ("GET", "/api/v1/audit?tol=x", "", 400, "`tol` is not a filter"),
        ("GET", "/api/v1/audit?limit=1001", "", 400, "limit"),
        ("GET", "/api/v1/audit?cursor=x", "", 400, "cursor"),
        ("GET", "/api/v1/audit/12", "", 400, "audit id"),
        ("GET", "/api/v1/audit/%ff", "", 400, "UTF-8"),
        ("GET", "/api/v1/audit/stats?by=colour", "", 400, "`by`"),
        ("GET", "/api/v1/audit/export?format=xml", "", 400, "`format`"),
        ("DELETE", "/api/v1/faults/abc", "", 404, "no live fault"),
        ("POST", "/api/v1/faults", "{", 400, "not JSON"),
        ("POST", "/api/v1/faults", r#"{"kind":"fire"}"#, 400, "fire"),
        ("POST", "/api/v1/faults", r#"{"kind":"drop","tol":"x"}"#, 400, "tol"),
        ("POST", "/api/v1/faults", r#"{"kind":"drop","ttl":5}"#, 400, "ttl"),
        ("POST", "/api/v1/faults", r#"{"kind":"drop","probability":2}"#, 400, "probability"),
        ("POST", "/api/v1/faults", &huge, 413, "1 MiB"),
    ] {
        assert_problem(&rig.admin(method, path).body(body.to_owned()).await, status, detail);
    }
    assert!(rig.admin("PUT", "/api/v1/faults").await.header("allow").unwrap().contains("POST"));

    rig.reconfigure(|setup| setup.remove("chaos"));
    until("chaos to be off", async || rig.admin("GET", "/api/v1/status").await.json()["chaos"] == false).await;
    assert_problem(&rig.admin("POST", "/api/v1/faults").json(&json!({"kind": "drop"})).await, 409, "[chaos]");
}

#[tokio::test]
async fn faults_are_added_listed_removed_and_audited() {
    let (_crm, setup) = crm();
    let rig = setup.start().await;
    let client = rig.client(Era::Modern, "reader").await;
    let added =
        rig.admin("POST", "/api/v1/faults").body("\u{feff}{\"kind\": \"drop\", \"upstream\": \"crm\"}\r\n").await;
    let location = added.expect_status(201).header("location").unwrap();
    assert_eq!(client.call("crm__find", json!({})).await.reason(), "upstream_unreachable");
    let fault = rig.admin("GET", location).await.json();
    assert_eq!((&fault["id"], &fault["hits"], &fault["ttl"]), (&added.json()["id"], &json!(1), &json!("10m")));
    let status = rig.admin("GET", "/api/v1/status").await.json();
    assert_eq!((&status["faults"], &status["upstreams"][0]["status"]), (&json!(1), &json!("unreachable")));
    assert_eq!(status["url"], rig.url("/mcp"));

    rig.admin("DELETE", location).await.expect_status(204);
    assert_eq!(client.call("crm__find", json!({})).await.text(), "{}");
    rig.add_fault(json!({"kind": "timeout"})).await;
    rig.admin("DELETE", "/api/v1/faults").await.expect_status(204);
    assert_eq!(rig.admin("GET", "/api/v1/faults").await.json(), json!({"items": [], "next": null}));
    let changes = rig.audit_rows("kind=admin&method=faults/*", 4).await;
    assert!(changes.iter().all(|row| row["actor"] == "admin" && row["address"] == "127.0.0.1"), "{changes:?}");
}

#[tokio::test]
async fn rows_are_read_by_id_counted_followed_and_exported() {
    let (_crm, setup) = crm();
    let rig = setup.start().await;
    let client = rig.client(Era::Modern, "reader").await;
    let get = async |path: &str| with_token(&rig, VIEWER_TOKEN, "GET", &format!("/api/v1/audit{path}")).await;
    let start = get("/tail").await.json();
    let id = client.call("crm__delete", json!({})).await.error()["data"]["audit_id"].as_str().unwrap().to_owned();
    assert_eq!(get(&format!("/{id}")).await.json()["reason"], "read_only");
    // More than one chunk of an export.
    for _ in 0..1001 {
        client.call("crm__find", json!({})).await.result();
    }
    let rows = rig.audit_rows("method=tools/call", 1002).await;

    let tail = get(&format!("/tail?decision=deny&cursor={}", start["next"].as_str().unwrap())).await.json();
    assert_eq!(tail["items"], json!([rows[1001]]));
    let stats = get("/stats?by=tool&method=tools/call").await.json();
    assert_eq!((&stats["total"]["denied"], &stats["items"][0]["count"]), (&json!(1), &json!(1001)));
    let lines = get("/export?method=tools/call").await;
    assert_eq!(lines.body().lines().map(|line| line.parse().unwrap()).collect::<Vec<Value>>(), rows);
    let csv = get("/export?method=tools/call&format=csv").await;
    assert!(csv.header("content-type").unwrap().starts_with("text/csv") && csv.body().starts_with("id,time,"));
    assert_eq!(csv.body().lines().count(), 1003);
    for args in [&[][..], &["--admin-url", &rig.admin_url("")]] {
        let mut command = rig.command(&["audit", "query", "--method", "tools/call", "--format", "csv"]);
        command.args(args).env("TOOLWEIR_ADMIN_TOKEN", VIEWER_TOKEN);
        assert_eq!(run(command).await.success(), csv.body());
    }
}

#[tokio::test]
async fn slow_clients_hold_nothing() {
    let rig = Rig::builder().chaos().start().await;
    let address = rig.admin_url("").replace("http://", "");
    let mut idle = Vec::new();
    for _ in 0..270 {
        idle.push(TcpStream::connect(&address).await.unwrap());
    }
    rig.admin("GET", "/api/v1/status").await.expect_status(200);
    drop(idle);

    rig.reconfigure(|setup| setup.set("limits", "header_timeout = '1s'\nbody_timeout = '200ms'"));
    rig.wait_for_log("configuration reloaded").await;
    let head = format!("POST /api/v1/faults HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {ADMIN_TOKEN}\r\n");
    for (sent, expected) in [(format!("{head}content-length: 9\r\n\r\n{{"), "HTTP/1.1 408"), (head, "")] {
        let mut socket = TcpStream::connect(&address).await.unwrap();
        let mut answer = String::new();
        socket.write_all(sent.as_bytes()).await.unwrap();
        within("the connection to close", socket.read_to_string(&mut answer)).await.unwrap();
        assert!(answer.starts_with(expected), "{answer}");
    }
}

#[tokio::test]
async fn a_busy_admin_port_stops_the_start_before_anything_runs() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let rig = Rig::builder().set("admin", &format!("listen = '{}'", taken.local_addr().unwrap())).stopped();
    let output = rig.cli(&["serve"]).await;
    assert!(output.code == 2 && output.stderr.contains("admin.listen"), "{output:?}");
    assert!(!rig.dir().join(".toolweir").exists());
}
