//! A marker in every kind of secret, and everything that toolweir says or writes searched for it.

use std::sync::Arc;

use axum::http::{HeaderMap, StatusCode};
use parking_lot::Mutex;

use crate::{
    oauth::issuer::{CLIENT_SECRET, Issuer},
    registry::api,
    rig::*,
};

const MARKER: &str = "marker-";
const VIEWER_TOKEN: &str = "marker-viewer-token-0123456789abcdef";
/// Where secrets are meant to be.
const SECRET_FILES: [&str; 3] = ["toolweir.toml", "secrets.json", "token.txt"];

/// All that was said, each with its origin.
#[derive(Default)]
struct Outputs(Vec<(String, String)>);

impl Outputs {
    async fn by_api(&mut self, rig: &Rig, request: &str, body: Value) -> Reply {
        self.by_http(request, api(rig, request, body)).await
    }

    async fn by_http(&mut self, origin: &str, request: Request) -> Reply {
        let reply = request.await;
        self.0.push((origin.into(), format!("{:?} {}", reply.headers, reply.body())));
        reply
    }

    async fn by_command(&mut self, rig: &Rig, line: &str) -> Output {
        let output = rig.cli(&line.split(' ').collect::<Vec<_>>()).await;
        self.0.push((line.into(), format!("{output:?}")));
        output
    }

    /// Stops the gateway, adds its log and files, and searches.
    async fn holds_none_of(mut self, rig: &Rig, others: &[&str]) {
        self.by_api(rig, "GET status", Value::Null).await.expect_status(200);
        self.by_http("metrics", rig.admin("GET", "/metrics")).await.expect_status(200);
        self.by_command(rig, "status").await;
        rig.signal(Signal::TERM);
        rig.exited().await;
        self.0.push(("the log".into(), rig.log()));
        for file in
            files_under(rig.dir()).into_iter().filter(|file| !SECRET_FILES.iter().any(|vault| file.ends_with(vault)))
        {
            self.0.push((file.display().to_string(), String::from_utf8_lossy(&std::fs::read(file).unwrap()).into()));
        }
        for (origin, text) in &self.0 {
            if let Some(secret) = [MARKER, ADMIN_TOKEN].iter().chain(others).find(|secret| text.contains(**secret)) {
                let line = text.lines().find(|line| line.contains(secret)).unwrap();
                panic!("{origin} holds {secret}: {line:.3000}");
            }
        }
    }
}

fn setup() -> Setup {
    let setup = Rig::builder().standard_keys().set("log", "level = 'trace'");
    let setup = setup.set("admin", &format!("viewer_token = '{VIEWER_TOKEN}'"));
    setup.env("FROM_ENV", "marker-env").file("token.txt", "marker-file\n")
}

/// A server that turns every request away, quoting it.
fn refusing_mock() -> Mock {
    let quote = |call: Call| async move {
        let headers: Vec<_> = call.headers.values().map(|value| value.to_str().unwrap()).collect();
        call.error(-32000, &format!("refused {} with {}", call.target, headers.join(" "))).await;
    };
    Mock::builder(Era::Legacy).on("initialize", quote).start()
}

#[tokio::test]
async fn no_secret_is_in_a_reply_log_row_or_rendered_file() {
    let crm = Mock::builder(Era::Legacy).tool("find").start();
    let refusing_mock = refusing_mock();
    let issuer = Issuer::start(&crm).await;
    let headers =
        "headers = { Authorization = 'Bearer marker-literal', X-Env.env = 'FROM_ENV', X-File.file = 'token.txt' }";
    let child = "command = 'sh'\nenv = { API_KEY = 'marker-variable', FROM_ENV.inherit = true }\n\
        args = ['-c', 'echo $0 $@ $API_KEY $FROM_ENV >&2', '--token', 'marker-argument', { file = 'token.txt' }]";
    let oauth =
        format!("oauth = {{ issuer = '{}', client_id = 'robot', client_secret = '{CLIENT_SECRET}' }}", issuer.url);
    let mut setup = setup().set("upstreams.child", child);
    for (name, url) in [("crm", crm.url()), ("quoting", refusing_mock.url())] {
        setup =
            setup.upstream_url(name, &format!("{url}?api_key=marker-query")).set(&format!("upstreams.{name}"), headers);
    }
    let rig = setup.upstream_url("robot", &format!("{}/mcp", issuer.url)).set("upstreams.robot", &oauth).start().await;
    let mut said = Outputs::default();

    let stored = |name: &str, value: &str| json!({"X-Stored": {"secret": name, "value": value}});
    let changes = [
        ("PATCH upstreams/crm", json!({"headers": stored("crm", "marker-stored")}), 200),
        ("PATCH upstreams/quoting", json!({"headers": stored("quoting", "marker-stored")}), 200),
        ("POST upstreams", json!({"name": "own", "url": crm.url(), "headers": stored("own.{key}", "")}), 201),
        (
            "POST upstreams/new/test",
            json!({"url": refusing_mock.url(), "headers": stored("new", "marker-unsaved")}),
            200,
        ),
        ("PATCH upstreams/crm", json!({"headers": stored("crm", "marker-\nbroken")}), 400),
        ("PATCH upstreams/crm", json!({"url": "ftp://me:marker-password@host", "token": "marker-misplaced"}), 400),
        ("PUT upstreams/crm", json!("marker-body"), 400),
        ("POST keys", json!({"name": "k", "hash": "tw_marker-for-a-hash"}), 400),
        ("GET keys/tw_marker-for-a-name", Value::Null, 404),
    ];
    for (request, body, status) in changes {
        said.by_api(&rig, request, body).await.expect_status(status);
    }
    let mut store = rig.command(&["secret", "set", "own.reader"]);
    store.stdin(std::fs::File::open(rig.dir().join("token.txt")).unwrap());
    let stored = store.output().unwrap();
    assert!(stored.status.success());
    let created = api(&rig, "POST keys", json!({"name": "bot", "grants": ["read-all"]})).await.at("/key");
    let rotated = api(&rig, "POST keys/bot/rotate", Value::Null).await.at("/key");
    let keys = [created.as_str().unwrap(), rotated.as_str().unwrap(), &secret("reader"), "tw_marker-unknown-key"];

    for name in ["crm", "quoting", "child", "robot", "own"] {
        let entry = said.by_api(&rig, &format!("GET upstreams/{name}"), Value::Null).await.json();
        said.by_api(&rig, &format!("PUT upstreams/{name}"), entry).await.expect_status(200);
        let report = said.by_api(&rig, &format!("POST upstreams/{name}/test"), Value::Null).await;
        assert_eq!(report.body().contains("[hidden]"), matches!(name, "quoting" | "child"), "{}", report.body());
        said.by_command(&rig, &format!("upstream show {name}")).await.success();
        said.by_command(&rig, &format!("upstream test {name}")).await;
        for key in keys {
            let client = Client::new(Era::Modern, &rig.url("/mcp")).bearer(key);
            said.by_http("a call", client.call(&format!("{name}__find"), json!({}))).await;
            said.by_http("the toolsets", client.call("list_toolsets", json!({}))).await;
        }
    }
    // The secrets were in play.
    let sent: String = crm.calls().iter().map(|call| format!("{} {:?}", call.target, call.headers)).collect();
    for kind in ["literal", "env", "file", "stored", "query"] {
        assert!(sent.contains(&format!("{MARKER}{kind}")), "{kind} is not in {sent}");
    }
    let tokens = issuer.books().access.clone();
    assert!(!tokens.is_empty());

    for token in [VIEWER_TOKEN, "marker-wrong-token"] {
        let request = api(&rig, "GET upstreams", Value::Null).header("authorization", &format!("Bearer {token}"));
        assert!(said.by_http("a refusal", request).await.status > 400);
    }
    rig.audit_rows("kind=request", 30).await;
    for path in ["upstreams", "keys", "grants", "audit?limit=1000", "audit/export?format=csv", "audit/stats?by=key"] {
        said.by_api(&rig, &format!("GET {path}"), Value::Null).await.expect_status(200);
    }
    for line in ["upstream list", "key list --json", "secret list", "audit query --json", "validate"] {
        said.by_command(&rig, line).await.success();
    }
    for client in ["claude-code", "claude-desktop", "cursor", "vscode", "codex", "opencode", "gemini"] {
        said.by_command(&rig, &format!("client {client} --url {}", rig.url("/mcp"))).await.success();
    }
    for client in ["claude-code", "codex", "opencode"] {
        said.by_command(&rig, &format!("client {client} --direct")).await.success();
        said.by_command(&rig, &format!("client {client} --direct --write")).await.success();
    }
    rig.write_config(&rig.config_text().replace("'marker-argument'", "'marker-argument"));
    rig.wait_for_log("not reloaded").await;
    assert_eq!(said.by_command(&rig, "validate").await.code, 2);
    said.by_api(&rig, "GET upstreams", Value::Null).await.expect_status(409);
    said.holds_none_of(&rig, &keys.into_iter().chain(tokens.iter().map(String::as_str)).collect::<Vec<_>>()).await;
}

#[tokio::test]
async fn a_refused_clickhouse_password_is_not_repeated() {
    let heard = Arc::new(Mutex::new(String::new()));
    let ear = heard.clone();
    let refuse = async move |headers: HeaderMap| {
        *ear.lock() = format!("{headers:?}");
        (StatusCode::FORBIDDEN, "Code: 516. DB::Exception: Authentication failed")
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let store = format!("url = 'http://{}'\nuser = 'me'\npassword = 'marker-password'", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(refuse)).into_future());
    let rig = setup().set("audit.clickhouse", &store).start().await;
    let mut said = Outputs::default();
    said.by_api(&rig, "DELETE keys/reader", Value::Null).await.expect_status(204);
    said.by_api(&rig, "GET audit", Value::Null).await.expect_status(503);
    assert_eq!(said.by_command(&rig, "audit query").await.code, 2);
    said.by_command(&rig, "audit ddl").await.success();
    assert!(heard.lock().contains("marker-password"));
    said.holds_none_of(&rig, &[]).await;
}

#[tokio::test]
async fn blanks_around_a_secret_do_not_reach_the_child() {
    let script = "printf '[%s]' \"$PIPED\" \"$FILED\" \"$SET\" > seen";
    let sources = "env = { PIPED = { secret = 'piped' }, FILED = { file = 'token.txt' }, SET = { env = 'PADDED' } }";
    let child = format!("command = 'sh'\nargs = ['-c', {}]\ncwd = 'work'\n{sources}", json!(script));
    let setup = Rig::builder().set("upstreams.child", &child).env("PADDED", "three ");
    let rig = setup.file("token.txt", "\u{feff} one two \t\r\n\r\n").stopped();
    std::fs::create_dir(rig.dir().join("work")).unwrap();
    let mut store = rig.command(&["secret", "set", "piped"]);
    store.stdin(std::fs::File::open(rig.dir().join("token.txt")).unwrap());
    run(store).await.success();
    rig.cli(&["upstream", "test", "child"]).await;
    assert_eq!(std::fs::read_to_string(rig.dir().join("work/seen")).unwrap(), "[one two][one two][three]");
}
