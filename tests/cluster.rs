//! Replicas whose Valkey is away. `tests/interop` has those that meet in a real one.

use tokio::net::TcpListener;

use crate::rig::*;

const PASSWORD: &str = "Mark3r";

/// Takes connections, and never answers.
async fn silent_valkey() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("redis://:{PASSWORD}@{}", listener.local_addr().unwrap());
    (listener, url)
}

fn replica(mock: &Mock, url: &str, secret: &str) -> Setup {
    let cluster = format!("url = '{url}'\nsecret = '{secret}-0123456789abcdef'");
    Rig::builder().upstream("crm", mock).standard_keys().set("cluster", &cluster)
}

#[tokio::test]
async fn a_replica_serves_without_valkey_and_says_so() {
    let (_valkey, url) = silent_valkey().await;
    let crm = Mock::builder(Era::Modern).tool("find").start();
    let rig = replica(&crm, &url, "ours").set("keys.reader", "rate_limit = '2/h'").chaos().start().await;
    let client = rig.client(Era::Modern, "reader").await;
    rig.add_fault(json!({"kind": "status", "count": 1})).await;
    assert_eq!(client.call("crm__find", json!({})).await.reason(), "upstream_error");
    assert_eq!(client.call("crm__find", json!({})).await.text(), "{}");
    assert_eq!(client.call("crm__find", json!({})).await.reason(), "rate_limited");

    let status = rig.admin("GET", "/api/v1/status").await.json();
    assert_eq!(
        (&status["cluster"]["connected"], &status["cluster"]["replicas"][0]["this"]),
        (&json!(false), &json!(true))
    );
    let shown = rig.cli(&["status"]).await.success().to_owned();
    assert!(shown.contains("(this one)") && shown.contains("warning: Valkey is out of reach"), "{shown}");
    let metrics = Request::get(&rig.admin_url("/metrics")).await;
    for line in ["connected 0", "replicas 1", "config_skew 0"] {
        assert!(metrics.body().contains(&format!("\ntoolweir_cluster_{line}\n")), "{line}");
    }
    let form = Request::new("POST", &rig.admin_url("/login")).header("origin", &rig.admin_url(""));
    let signed_in = form.body(format!("token={ADMIN_TOKEN}")).await;
    let cookie = signed_in.header("set-cookie").unwrap().split(';').next().unwrap();
    for (path, text) in [("/", "Valkey is out of reach"), ("/keys", "one replica of a cluster")] {
        assert!(Request::get(&rig.admin_url(path)).header("cookie", cookie).await.body().contains(text), "{path}");
    }
    assert!(![status.to_string(), shown, rig.log()].concat().contains(PASSWORD));

    // Nothing that holds on one replica alone passes for done.
    let before = rig.config_text();
    for (method, path) in [("DELETE", "keys/writer"), ("POST", "keys/writer/rotate"), ("POST", "manifest")] {
        let body = if path == "manifest" { json!({"items": []}) } else { json!({}) };
        let refusal = rig.admin(method, &format!("/api/v1/{path}")).json(&body).await;
        assert!(refusal.expect_status(409).body().contains("one replica of a cluster"), "{path}");
        assert_eq!(refusal.body().contains("`store.url`"), path != "manifest");
    }
    assert_eq!(rig.config_text(), before);
    let revoked = rig.admin("POST", "/api/v1/keys/reader/revoke").await;
    assert!(revoked.expect_status(503).body().contains("revoked on this replica only"));
    assert_eq!(client.call("crm__find", json!({})).await.reason(), "revoked_key");
    rig.signal(Signal::TERM);
    assert_eq!(rig.exited().await.code(), Some(0));
}

#[tokio::test]
async fn sealed_state_opens_on_every_replica_and_a_misdirected_answer_is_told_why() {
    let crm = Mock::builder(Era::Legacy).tool("find").tool("ask").on_call("ask", |call| async move {
        let answer = call.ask("elicitation/create", json!({"message": "Go on?"})).await;
        call.text(answer["result"]["action"].as_str().unwrap()).await;
    });
    let (_valkey, url) = silent_valkey().await;
    let crm = crm.start();
    let start = |secret| replica(&crm, &url, secret).start();
    let (one, two, stranger) = tokio::join!(start("ours"), start("ours"), start("theirs"));
    let connect = |era| {
        Client::new(era, &one.url("/mcp")).bearer(&secret("reader")).capabilities(json!({"elicitation": {}})).connect()
    };
    let legacy = connect(Era::Legacy).await;
    let modern = connect(Era::Modern).await;
    let accept = json!({"action": "accept"});

    let mut rows = Vec::new();
    for rig in [&one, &two] {
        assert_eq!(legacy.at(&rig.url("/mcp")).call("crm__find", json!({"id": 7})).await.text(), r#"{"id":7}"#);
        let row = rig.audit_row("tool=find").await;
        rows.push(["session", "args_digest", "config_digest"].map(|field| row[field].as_str().unwrap().to_owned()));
    }
    assert_eq!(rows[0], rows[1]);
    assert_eq!(legacy.at(&stranger.url("/mcp")).call("crm__find", json!({})).await.reason(), "unknown_session");

    let mut stream = legacy.call("crm__ask", json!({})).stream().await;
    let question = stream.next_of("elicitation/create").await;
    let astray = legacy.at(&two.url("/mcp")).answer(&question, accept.clone()).await;
    assert_eq!(astray.expect_status(421).reason(), "wrong_replica");
    legacy.answer(&question, accept.clone()).await.expect_status(202);
    assert_eq!(stream.finish().await.text(), "accept");

    let parked = modern.call("crm__ask", json!({})).await.result();
    let resume = |rig: &Rig| {
        modern.at(&rig.url("/mcp")).call("crm__ask", json!({})).edit(|message| {
            message["params"]["requestState"] = parked["requestState"].clone();
            message["params"]["inputResponses"] = json!({"elicitation": accept});
        })
    };
    let astray = resume(&two).await;
    assert!(astray.reason() == "wrong_replica" && astray.body().contains("load balancer"), "{}", astray.body());
    assert_eq!(resume(&stranger).await.reason(), "invalid_state");
    assert_eq!(resume(&one).await.text(), "accept");
    assert_eq!(crm.calls().len(), 4);
}

#[tokio::test]
async fn a_gateway_that_has_not_read_its_store_calls_no_key_unknown() {
    let closing = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("url = 'postgres://me:{PASSWORD}@{}/db'", closing.local_addr().unwrap());
    tokio::spawn(async move { while closing.accept().await.is_ok() {} });
    let (_crm, setup) = crate::admin_api::crm();
    let mut rig = setup.set("store", &url).stopped();
    rig.spawn().await;
    let call = |key| Client::new(Era::Modern, &rig.url("/mcp")).bearer(&secret(key)).call("crm__find", json!({}));
    assert_eq!(call("reader").await.text(), "{}");
    assert_eq!(call("stored").await.expect_status(503).reason(), "store_unavailable");
    Request::get(&rig.admin_url("/readyz")).await.expect_status(503);
    rig.admin("GET", "/api/v1/keys").await.expect_status(503);
    assert!(Request::get(&rig.admin_url("/metrics")).await.body().contains("\ntoolweir_store_up 0\n"));
    let mut shown = crate::console::Browser::sign_in(&rig, ADMIN_TOKEN).await.page("/").await;
    assert!(shown.contains("the store is out of reach"));
    for command in [&["status"][..], &["store", "status"]] {
        let output = rig.cli(command).await;
        assert!(output.code == 1 && output.stdout.contains("warning: the store is out of reach"), "{output:?}");
        shown += &output.stdout;
    }
    assert!(!(shown + &rig.log()).contains(PASSWORD));
    rig.cli(&["key", "revoke", "reader"]).await.success();
    assert_eq!(call("reader").await.reason(), "revoked_key");

    rig.reconfigure(|setup| setup.set("store", "url = 'postgres://db/toolweir?sslrootcert=ca.pem'"));
    let invalid = rig.cli(&["validate"]).await;
    assert!(invalid.code == 2 && invalid.stderr.contains("`store.ca`"), "{invalid:?}");
}

#[tokio::test]
async fn validate_refuses_what_would_differ_by_node() {
    let rig = Rig::builder().set("cluster", "url = 'valkey://valkey'\nsecret = { env = 'UNSET' }").stopped();
    assert!(rig.cli(&["validate"]).await.stderr.contains("`UNSET`, which is not set"));
    let in_ci = rig.cli(&["validate", "--no-secrets"]).await;
    assert!(in_ci.success().contains("is valid") && in_ci.stderr.contains("only the calls that it served"));
    rig.reconfigure(|setup| setup.remove("admin.token"));
    assert!(rig.cli(&["validate", "--no-secrets"]).await.stderr.contains("needs `admin.token`"));
}
