//! Discovery and compliance, with no gateway and no file.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::*;

#[tokio::test]
async fn the_labs_scenarios_fail_for_their_own_flaws_alone() {
    let lab = Lab::start(&[]).await;
    for path in ["/mcp", "/mcp-b", "/mcp-live"] {
        check_url(&lab.url(path)).await.assert_passes().assert("skipped", &[]);
    }
    let invalid = ["version is well formed: a version is a date", "has no `capabilities`", "has no `content`"];
    check_url(&lab.url("/mcp?scenario=invalid")).await.assert_fails(&[invalid, invalid].concat());
    let old_code = "Modern era: a missing resource has the right code: got the old code -32002";
    check_url(&lab.url("/mcp?scenario=legacy")).await.assert_fails(&[old_code]);
    let insecure = ["names are valid", "summarize_notes (injected_instruction)"];
    check_url(&lab.url("/mcp?scenario=insecure")).await.assert_fails(&insecure);
    for (path, refusal) in [("/mcp?scenario=ratelimit", "429"), ("/secure/mcp", "401"), ("/error", "500")] {
        let report = check_url(&lab.url(path)).await;
        assert!(report.with_status("failed")[0].contains(refusal), "{:#?}", report.checks);
        assert_eq!((report.code, report.with_status("passed")), (1, vec![]));
    }
}

#[tokio::test]
async fn a_command_is_checked_in_the_eras_that_it_serves() {
    let dir = tempfile::tempdir().unwrap();
    for (era, served, skipped) in [("legacy", "Legacy era", 0), ("modern", "Modern era", 4)] {
        let args = ["check", "--json", "--timeout", "40s", "--", BINARY, "lab", "--stdio", "--era", era];
        let report = Report::of(run(toolweir(dir.path(), &args)).await);
        report.assert_passes().assert_passed(&format!("{served}: a tool's result has content"));
        assert_eq!(report.with_status("skipped").len(), skipped);
    }
}

#[tokio::test]
async fn flawed_lists_are_found() {
    static LISTED: AtomicUsize = AtomicUsize::new(0);
    let lists = |tools: Lister| {
        let mock = Mock::builder(Era::Legacy).tool("a");
        mock.on("tools/list", move |call| async move { call.result(tools(LISTED.fetch_add(1, Relaxed))).await }).start()
    };
    fn named(names: &[&str]) -> Value {
        json!({"tools": names.iter().map(|name| read_tool(name)).collect::<Value>()})
    }
    type Lister = fn(usize) -> Value;
    let cases: [(Lister, &[&str]); 6] = [
        (|_| json!({"tools": [], "nextCursor": "again"}), &["page 2 repeats the cursor \"again\""]),
        (|_| named(&["a", "a"]), &["listed twice: a", "name_collision"]),
        (|turn| named(if turn % 2 == 0 { &["a", "b"] } else { &["b", "a"] }), &["the same order"]),
        (|turn| named(&["a", &format!("v{turn}")]), &["the same names", "the same order"]),
        (|_| json!({"tools": [{"name": "a", "inputSchema": {"type": "string"}}]}), &["must have the type \"object\""]),
        (|_| json!({"tools": [{"name": "a", "inputSchema": {"type": "object", "required": 7}}]}), &["a: inputSchema"]),
    ];
    for (tools, failures) in cases {
        check_url(&lists(tools).url()).await.assert_fails(failures);
    }
}

#[tokio::test]
async fn a_server_is_compared_with_its_lock() {
    let lab = Lab::start(&[]).await;
    let dir = tempfile::tempdir().unwrap();
    let list = "discovery: { manifest: toolweir.lock, tools: [greet, archive_item] }";
    let of = async |path| check(dir.path(), list, &["--only", "discovery", "--url", &lab.url(path)]).await;
    let unlocked = of("/mcp?catalog=v1").await;
    assert_eq!(unlocked.assert("failed", &[]).assert("not_run", &["toolweir.lock cannot be read"]).code, 1);

    std::fs::write(dir.path().join("toolweir.lock"), lock_of(&lab, &[("shop", "/mcp?catalog=v1")]).await).unwrap();
    of("/mcp?catalog=v1").await.assert_passes();
    let drift = "shop/archive_item removed (breaking), shop/get_forecast changed (breaking), shop/search changed";
    of("/mcp").await.assert_fails(&["not listed: archive_item", drift]);
}

pub async fn lock_of(lab: &Lab, upstreams: &[(&str, &str)]) -> String {
    let mut lock = json!({"version": 1});
    for (upstream, path) in upstreams {
        let listed =
            run(toolweir(&std::env::temp_dir(), &["tools", "list", "--json", "--url", &lab.url(path)])).await.json();
        for tool in listed.get("tools").unwrap_or(&listed).as_array().unwrap() {
            lock["upstreams"][upstream][tool["name"].as_str().unwrap()] = tool.clone();
        }
    }
    lock.to_string()
}

#[tokio::test]
async fn a_dead_or_hanging_endpoint_fails_once_and_nothing_passes() {
    let dir = tempfile::tempdir().unwrap();
    let hanging = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    // Bound and not listening, so that no other test can take the port.
    let dead = tokio::net::TcpSocket::new_v4().unwrap();
    dead.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = |address: std::io::Result<_>| {
        format!("url: http://{}/mcp", address.map(|it: std::net::SocketAddr| it).unwrap())
    };
    let rest =
        "matrix: { calls: [{ call: a, expect: { none: error } }] }\nbehaviour: [{ name: b, steps: [{ call: a }] }]";
    for (endpoint, timeout, why) in [
        (url(hanging.local_addr()), "300ms", "no answer within 300ms"),
        (url(dead.local_addr()), "40s", "no reply from the endpoint"),
        ("command: [sleep, '600']".into(), "300ms", "no answer within 300ms"),
        ("command: [./no-such-server]".into(), "40s", "no reply from the endpoint"),
    ] {
        let report =
            check(dir.path(), &format!("{endpoint}\n{rest}"), &["--timeout", timeout, "--allow-not-run"]).await;
        report.assert_fails(&[why]).assert("passed", &[]);
        assert!(report.with_status("not_run").iter().all(|line| line.ends_with("the endpoint does not answer")));
    }
}
