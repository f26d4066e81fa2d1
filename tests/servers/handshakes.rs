//! Finding an era and a revision that the server takes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::*;

const DISCOVER: &str = "server/discover";

/// A legacy server without sessions. Unlike the legacy mock, it lets a script answer the probe.
fn stateless() -> MockBuilder {
    let introduction = json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}});
    Mock::builder(Era::Modern)
        .answers("initialize", introduction)
        .answers("tools/list", json!({"tools": [read_tool("t")]}))
        .answers("ping", json!({}))
        .on("tools/call", |call| async move { call.text("{}").await })
}

#[tokio::test]
async fn every_command_tries_initialize_after_a_probe_that_is_not_understood() {
    for status in [Some(500), Some(501), Some(403), Some(401), Some(200), None] {
        let mock = stateless().on(DISCOVER, move |call| async move {
            match status {
                Some(status) => call.head(status, &[]).await,
                None => call.abort().await,
            }
        });
        let mock = mock.start();
        let rig = setup(&mock).stopped();
        assert!(rig.cli(&["upstream", "test", "u"]).await.success().contains("2025-06-18"), "{status:?}");
        rig.cli(&["manifest", "scan"]).await.success();
        assert!(rig.cli(&["check", "--url", &mock.url()]).await.success().contains("Legacy era"), "{status:?}");
        assert!(!assert_works(&mock).await.log().contains("an upstream is down"), "{status:?}");
    }
}

#[tokio::test]
async fn a_server_of_both_eras_is_not_taken_for_legacy_because_one_probe_failed() {
    let has_failed = Arc::new(AtomicBool::new(false));
    let mock = stateless().on(DISCOVER, move |call| {
        let has_failed = has_failed.swap(true, SeqCst);
        async move { if has_failed { call.default().await } else { call.head(503, &[]).await } }
    });
    assert_eq!(assert_works(&mock.start()).await.upstream().await["protocol"], "2026-07-28");
}

#[tokio::test]
async fn the_era_is_remembered_until_the_server_changes() {
    for transport in [Transport::Stdio, Transport::Json] {
        let mock = legacy(transport).start();
        let mut rig = assert_works(&mock).await;
        until("the saved catalog", async || rig.dir().join(".toolweir/catalog/u.json").exists()).await;
        let mut probes_after_restart = async || {
            rig.restart().await;
            rig.upstream_becomes("ready").await;
            assert_eq!(call_as(&rig, "reader").await.text(), "{}");
            mock.seen(DISCOVER).len()
        };
        assert_eq!(probes_after_restart().await, 1);

        let info = json!({"name": "mock", "version": "2"});
        let upgraded = json!({"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info});
        mock.on("initialize", move |call| {
            let upgraded = upgraded.clone();
            async move { call.result(upgraded).await }
        });
        assert_eq!(probes_after_restart().await, 2);
    }
}

#[tokio::test]
async fn a_remembered_era_gives_way_to_a_server_that_no_longer_speaks_it() {
    for transport in [Transport::Stdio, Transport::Json] {
        let old = legacy(transport).start();
        let rig = assert_works(&old).await;
        let new = Mock::builder(Era::Modern).transport(transport).tool("t");
        let new = new.on("initialize", |call| async move { call.abort().await }).start();
        rig.reconfigure(|setup| setup.upstream("u", &new));
        until("the modern era", async || rig.upstream().await["protocol"] == "2026-07-28").await;
        assert!(!rig.log().contains("an upstream is down"));
    }
}

#[tokio::test]
async fn a_refused_revision_is_followed_by_older_ones() {
    let cases = [
        (Transport::Json, false, &["2025-11-25", "2025-06-18", "2025-03-26"][..]),
        (Transport::Json, true, &["2025-11-25", "2025-03-26"]),
        (Transport::OldSse, true, &["2025-11-25", "2025-03-26"]),
        // The first offer goes to the process that was probed.
        (Transport::Stdio, true, &["2025-11-25", "2025-11-25", "2025-03-26"]),
    ];
    for (transport, names_supported, offers) in cases {
        let mock = legacy(transport).on("initialize", move |call| async move {
            if call.params()["protocolVersion"] == "2025-03-26" {
                call.result(json!({"protocolVersion": "2025-03-26", "capabilities": {"tools": {}}})).await;
            } else if names_supported {
                let error =
                    json!({"code": -32602, "message": "no", "data": {"supported": ["2024-11-05", "2025-03-26"]}});
                call.respond(json!({"jsonrpc": "2.0", "id": call.id(), "error": error}).to_string()).await;
            } else {
                call.head(400, &[]).await;
            }
        });
        let mock = mock.start();
        assert_eq!(assert_works(&mock).await.upstream().await["protocol"], "2025-03-26");
        // The mock also hears the POST with which HTTP+SSE is ruled out.
        let seen =
            mock.seen("initialize").into_iter().filter(|it| transport != Transport::OldSse || it.target != "/mcp");
        let offered: Vec<_> = seen.map(|seen| seen.params()["protocolVersion"].clone()).collect();
        assert_eq!(offered, [offers, &["2025-03-26"]].concat(), "the caller's session starts where ours ended");
    }
}

#[tokio::test]
async fn a_server_that_fails_on_newer_capabilities_is_listed_without_any() {
    for (transport, status) in [(Transport::Stdio, None), (Transport::Json, Some(400)), (Transport::Json, Some(500))] {
        let mock = legacy(transport).on("initialize", move |call| async move {
            match status {
                _ if call.params()["capabilities"]["elicitation"].is_null() => call.default().await,
                Some(status) => call.head(status, &[]).await,
                None => call.error(-32603, r#"Unrecognized field "form""#).await,
            }
        });
        let mock = mock.start();
        let rig = assert_works(&mock).await;
        assert!(!rig.log().contains("an upstream is down"));
        rig.cli(&["upstream", "test", "u"]).await.success();
        rig.cli(&["manifest", "scan"]).await.success();
    }
}

#[tokio::test]
async fn a_server_that_allows_one_session_has_its_callers_told_of_isolation() {
    let mock = legacy(Transport::Json).start();
    let rig = setup(&mock).start().await;
    rig.upstream_becomes("ready").await;
    mock.on("initialize", |call| async move { call.error(-32600, "Server already initialized").await });
    let refused = call_as(&rig, "reader").await.error();
    assert!(refused["message"].as_str().unwrap().contains(r#"`isolation = "shared"`"#), "{refused}");
}

#[tokio::test]
async fn a_banner_may_lack_its_line_break() {
    let mock = legacy(Transport::Stdio).on("initialize", |call| async move {
        call.raw("\x1b[2Jready> ").await;
        call.default().await;
    });
    assert_works(&mock.start()).await;
}

#[tokio::test]
async fn a_pinned_revision_is_not_stepped_down_from() {
    let mock = legacy(Transport::Json).on("initialize", |call| async move { call.head(400, &[]).await }).start();
    let rig = setup(&mock).set("upstreams.u", "protocol = '2025-06-18'\ntransport = 'streamable'").stopped();
    assert_ne!(rig.cli(&["upstream", "test", "u"]).await.code, 0);
    let offered: Vec<_> = mock.seen("initialize").iter().map(|seen| seen.params()["protocolVersion"].clone()).collect();
    assert_eq!(offered, ["2025-06-18"; 2], "with our capabilities, and without");
}

#[tokio::test]
async fn the_first_revisions_old_name_and_a_refused_initialized_are_accepted() {
    let oldest = json!({"protocolVersion": "2024-10-07", "capabilities": {"tools": {}}});
    let mock = legacy(Transport::Json).answers("initialize", oldest);
    let mock = mock.on("notifications/initialized", |call| async move { call.head(500, &[]).await }).start();
    assert_eq!(assert_works(&mock).await.upstream().await["protocol"], "2024-11-05");
}

#[tokio::test]
async fn a_server_without_ping_is_checked_by_a_list() {
    for status in [400, 500, 202] {
        let mock = legacy(Transport::Json).on("ping", move |call| async move { call.head(status, &[]).await }).start();
        let rig = setup(&mock).set("upstreams.u", "health_interval = '50ms'\ntimeout = '2s'").start().await;
        mock.wait_for("tools/list", 4).await;
        assert_eq!((mock.seen("ping").len(), mock.seen("initialize").len()), (1, 1), "{status}");
        assert!(!rig.log().contains("an upstream is down"), "{status}");
    }
}
