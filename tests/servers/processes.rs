//! Child processes that lack `ping`, allow only one copy of themselves, or are too many.

use super::*;

fn running(mock: &Mock) -> usize {
    mock.children().iter().filter(|child| child.exists()).count()
}

/// Runs `mock` under a lock, which it holds until a moment after its input has closed.
fn with_lock(mock: &Mock) -> Setup {
    let script = r#"mkdir lock || { echo already running >&2; exit 1; }
        trap '' TERM; "$@"; sleep 0.3; rmdir lock"#;
    let args = [&["-c", script, "sh"].map(String::from)[..], &mock.command()].concat();
    let upstream = format!("command = 'sh'\nargs = {}\ncwd = 'work'", json!(args));
    Rig::builder().set("upstreams.u", &upstream).standard_keys()
}

async fn start_in_folder(setup: Setup) -> Rig {
    let mut rig = setup.stopped();
    std::fs::create_dir(rig.dir().join("work")).unwrap();
    rig.restart().await;
    rig.upstream_becomes("ready").await;
    rig
}

#[tokio::test]
async fn a_child_without_ping_is_left_running_until_it_answers_nothing() {
    let mock = legacy(Transport::Stdio).on("ping", |_| async {}).start();
    let settings = "isolation = 'shared'\nhealth_interval = '50ms'\ntimeout = '2s'";
    let rig = setup(&mock).set("upstreams.u", settings).start().await;
    mock.wait_for("tools/list", 5).await;
    assert_eq!((mock.children().len(), mock.seen("ping").len()), (1, 1));

    mock.on("tools/list", |_| async {});
    assert!(rig.wait_for_log("restarting a child process").await.contains("did not answer within 2s"));
    until("a new process", async || mock.children().len() == 2).await;
}

#[tokio::test]
async fn a_child_that_exits_on_ping_is_not_pinged_again() {
    let mock = legacy(Transport::Stdio).on("ping", |call| async move { call.abort().await }).start();
    let rig = setup(&mock).set("upstreams.u", "isolation = 'shared'\nhealth_interval = '50ms'").start().await;
    rig.wait_for_log("a child process was lost").await;
    mock.wait_for("tools/list", 6).await;
    assert_eq!((mock.children().len(), mock.seen("ping").len()), (2, 1));
}

#[tokio::test]
async fn a_server_that_allows_one_copy_serves_one_caller_and_tells_the_second_why() {
    for era in Era::BOTH {
        let mock = Mock::builder(era).transport(Transport::Stdio).tool("t").start();
        let rig = start_in_folder(with_lock(&mock)).await;
        assert_eq!(call_as(&rig, "reader").await.text(), "{}");
        assert_eq!(running(&mock), 1);
        assert!(rig.upstream().await["cause"].is_null() && !rig.log().contains("already running"));

        let refused = call_as(&rig, "writer").await.error();
        assert!(refused["message"].as_str().unwrap().contains(r#"`isolation = "shared"`"#), "{refused}");
        let status = rig.cli(&["status"]).await.stdout;
        assert!(status.contains("isolation") && status.contains("already running"), "{status}");
        assert_eq!(call_as(&rig, "reader").await.text(), "{}");

        rig.reconfigure(|setup| setup.set("upstreams.u", "isolation = 'shared'"));
        until("the second caller", async || call_as(&rig, "writer").await.json()["result"].is_object()).await;
        assert_eq!(call_as(&rig, "reader").await.text(), "{}");
    }
}

#[tokio::test]
async fn a_call_that_comes_during_the_first_handshake_waits_for_the_lock() {
    let mock = legacy(Transport::Stdio).start();
    let rig = start_in_folder(with_lock(&mock)).await;
    mock.on("initialize", |call| async move {
        sleep_ms(1500).await;
        call.default().await;
    });
    mock.set_tools(vec![read_tool("t"), read_tool("new")]);
    rig.reconfigure(|setup| setup.set("upstreams.u", "timeout = '50s'"));
    mock.wait_for("initialize", 2).await;
    until("the call", async || call_as(&rig, "reader").await.json()["result"].is_object()).await;
    assert_eq!(rig.upstream_becomes("ready").await["tools"], 2);
}

#[tokio::test]
async fn no_process_idles_for_listing_and_one_that_no_longer_starts_shows_in_status() {
    let mock = legacy(Transport::Stdio).start();
    let rig = setup(&mock).set("upstreams.u", "health_interval = '50ms'").start().await;
    rig.upstream_becomes("ready").await;
    until("the listing process to end", async || running(&mock) == 0).await;
    sleep_ms(1000).await;
    assert_eq!(rig.client(Era::Modern, "reader").await.tool_names().await, ["list_toolsets", "u__t"]);
    assert_eq!((mock.children().len(), &rig.upstream().await["status"]), (1, &json!("ready")));

    mock.stop().await;
    let refused = call_as(&rig, "reader").await;
    assert!(refused.reason() == "upstream_unreachable" && !refused.body().contains("isolation"), "{refused:?}");
    rig.upstream_becomes("unreachable").await;
    mock.resume();
    rig.upstream_becomes("ready").await;
    assert_eq!(call_as(&rig, "reader").await.text(), "{}");
}

#[tokio::test]
async fn a_callers_process_is_polled_for_that_caller_in_place_of_our_own() {
    let mock = legacy(Transport::Stdio).describe("capabilities", json!({"tools": {}})).start();
    let rig = assert_works(&mock).await;
    mock.set_tools(vec![read_tool("new")]);
    let reader = rig.client(Era::Modern, "reader").await;
    while_polling(async || reader.tool_names().await == ["list_toolsets", "u__new"]).await;
    assert_eq!(rig.client(Era::Modern, "writer").await.tool_names().await, ["list_toolsets", "u__t"]);
    assert_eq!(mock.children().len(), 2);
}

#[tokio::test]
async fn an_old_catalog_is_fetched_again_by_a_new_process_once_a_client_asks_for_a_list() {
    let page = |tool| json!({"tools": [read_tool(tool)], "ttlMs": 2000});
    let mock = legacy(Transport::Stdio).describe("capabilities", json!({"tools": {}}));
    let mock = mock.answers("tools/list", page("t")).start();
    let rig = setup(&mock).set("upstreams.u", "idle_timeout = '1s'").start().await;
    rig.upstream_becomes("ready").await;
    until("the listing process to end", async || running(&mock) == 0).await;
    mock.on("tools/list", move |call| async move { call.result(page("new")).await });
    let started = mock.children().len();
    sleep_ms(3000).await;
    assert_eq!(mock.children().len(), started, "age alone starts no process");

    let reader = rig.client(Era::Modern, "reader").await;
    assert_eq!(reader.tool_names().await, ["list_toolsets", "u__t"], "the list does not wait for a process");
    while_polling(async || reader.tool_names().await == ["list_toolsets", "u__new"]).await;
    until("that process to end too", async || running(&mock) == 0).await;
    assert_eq!(rig.upstream().await["status"], "ready");
}

/// As [`until`], but asks seldom enough for a wait of half a minute.
async fn while_polling(condition: impl AsyncFn() -> bool) {
    until("the next poll", async || {
        sleep_ms(500).await;
        condition().await
    })
    .await;
}

#[tokio::test]
async fn a_full_upstream_says_what_is_full_and_when_to_come_back() {
    let mock = legacy(Transport::Stdio).start();
    let rig = setup(&mock).set("upstreams.u", "max_sessions = 1").start().await;
    rig.upstream_becomes("ready").await;
    assert_eq!(call_as(&rig, "reader").await.text(), "{}");
    let refused = call_as(&rig, "writer").await.error();
    let explanation = "all of its processes are taken (`max_sessions` is 1)";
    assert!(refused["message"].as_str().unwrap().contains(explanation), "{refused}");
    assert!((500_000..=600_000).contains(&refused["data"]["retry_after_ms"].as_u64().unwrap()), "{refused}");
    assert!(rig.cli(&["status"]).await.stdout.contains(explanation));
}

#[tokio::test]
async fn a_full_queue_names_its_settings() {
    let mock = legacy(Transport::Json).on("tools/call", |call| async move { call.closed().await }).start();
    let rig = setup(&mock).set("upstreams.u", "max_concurrent = 1\nmax_queued = 0").start().await;
    let _held = tokio::spawn(rig.client(Era::Modern, "reader").await.call("u__t", json!({})).try_send());
    mock.wait_for("tools/call", 1).await;
    assert!(call_as(&rig, "writer").await.body().contains("`max_concurrent` or `max_queued`"));
    assert!(rig.upstream().await["cause"].as_str().unwrap().contains("`max_concurrent` or `max_queued`"));
}
