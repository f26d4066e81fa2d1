//! Upstreams that really fail: health, deadlines, the breaker, the queue, failover and child processes.

use std::time::{Duration, Instant};

use crate::rig::*;

async fn gateway(upstream: &str, settings: &str) -> (Rig, Client) {
    let rig =
        Rig::builder().set("upstreams.crm", upstream).set("upstreams.crm", settings).standard_keys().start().await;
    let client = rig.client(Era::Modern, "writer").await;
    (rig, client)
}

async fn works(client: &Client) -> bool {
    client.call("crm__echo", json!({})).await.json()["result"].is_object()
}

#[tokio::test]
async fn health_checks_find_an_outage_and_its_end_without_any_call() {
    for era in Era::BOTH {
        let mock = Mock::builder(era).tool("echo").start();
        let (rig, client) = gateway(&mock.toml(), "health_interval = '100ms'").await;
        rig.upstream_becomes("ready").await;
        mock.stop().await;
        assert!(rig.upstream_becomes("unreachable").await["cause"].is_string());
        let error = client.call("crm__echo", json!({})).await.error();
        assert_eq!(
            (&error["data"]["reason"], &error["data"]["retryable"]),
            (&json!("upstream_unreachable"), &json!(true))
        );
        assert!(!error.to_string().contains("127.0.0.1"), "{error}");
        assert!(client.tool_names().await.contains(&"crm__echo".into()));
        mock.resume();
        rig.upstream_becomes("ready").await;
        assert!(works(&client).await);

        mock.on("*", |call| async move { call.head(401, &[]).await });
        rig.upstream_becomes("unauthorized").await;
        assert_eq!(client.call("crm__echo", json!({})).await.reason(), "upstream_unauthorized");
        mock.on("*", |call| async move { call.default().await });
        rig.upstream_becomes("ready").await;
    }
}

#[tokio::test]
async fn progress_defers_the_timeout_but_not_the_deadline() {
    let mock = (Mock::builder(Era::Legacy).tool("echo").tool("hang").tool("endless"))
        .on_call("hang", |call| async move { call.closed().await })
        .on_call("endless", |call| async move {
            for step in (1..).take_while(|_| !call.is_closed()) {
                call.progress(step).await;
                sleep_ms(20).await;
            }
        })
        .start();
    let (_rig, client) = gateway(&mock.toml(), "timeout = '2s'\ndeadline = '3s'").await;
    until("a first answer", async || works(&client).await).await;
    let ends_after = async |tool, seconds| {
        let started = Instant::now();
        let reply = client.call(tool, json!({})).meta("progressToken", 1).await;
        assert!(started.elapsed() >= Duration::from_secs(seconds));
        assert!(
            reply.reason() == "upstream_timeout" && reply.body().contains(&format!("within {seconds}s")),
            "{reply:?}"
        );
    };
    tokio::join!(ends_after("crm__hang", 2), ends_after("crm__endless", 3));
    mock.wait_for("notifications/cancelled", 2).await;
}

#[tokio::test]
async fn a_connection_that_never_completes_ends_at_connect_timeout() {
    // The kernel accepts, and nobody answers the TLS handshake.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("url = 'https://{}/mcp'", silent.local_addr().unwrap());
    let (rig, _) = gateway(&url, "connect_timeout = '200ms'").await;
    let cause = rig.upstream_becomes("unreachable").await["cause"].to_string();
    assert!(cause.contains("no connection within 200ms"), "{cause}");
}

#[tokio::test]
async fn the_breaker_pauses_the_failing_caller_and_closes_after_a_good_trial() {
    let broken = |call: Call| async move { call.head(500, &[]).await };
    let mock = Mock::builder(Era::Modern).tool("echo").tool("broken").on_call("broken", broken).start();
    let (rig, client) = gateway(&mock.toml(), "breaker = { failures = 3, cooldown = '2s' }").await;
    for _ in 0..3 {
        assert_eq!(client.call("crm__broken", json!({})).await.reason(), "upstream_error");
    }
    let paused = client.call("crm__broken", json!({})).await.error();
    assert!(paused["message"].as_str().unwrap().contains("paused for a moment. The call did not run. Retry in"));
    assert!((1..=2000).contains(&paused["data"]["retry_after_ms"].as_u64().unwrap()));
    assert_eq!(mock.calls().len(), 3);
    assert!(works(&rig.client(Era::Modern, "reader").await).await);
    until("the trial call", async || works(&client).await).await;
    assert!(works(&client).await);
}

#[tokio::test]
async fn an_upstream_that_fails_for_everyone_is_paused_for_everyone() {
    let mock = Mock::builder(Era::Modern).tool("echo").start();
    let (rig, client) = gateway(&mock.toml(), "health_interval = '1h'\nbreaker.failures = 2").await;
    assert!(works(&client).await);
    mock.on("*", |call| async move { call.head(503, &[]).await });
    assert!(!works(&client).await && !works(&client).await);
    rig.upstream_becomes("unreachable").await;
    let other = rig.client(Era::Modern, "reader").await;
    assert_eq!(other.call("crm__echo", json!({})).await.reason(), "upstream_unreachable");
    assert_eq!(mock.calls().len(), 3);
}

#[tokio::test]
async fn calls_past_the_cap_wait_and_those_past_the_queue_are_refused() {
    let (open, opened) = tokio::sync::watch::channel(false);
    let mock = Mock::builder(Era::Modern).tool("echo").on("tools/call", move |call| {
        let mut opened = opened.clone();
        async move {
            _ = opened.wait_for(|open| *open).await;
            call.default().await;
        }
    });
    let mock = mock.start();
    let (rig, client) = gateway(&mock.toml(), "max_concurrent = 2\nmax_queued = 3").await;
    let calls = [(); 5].map(|()| tokio::spawn(client.call("crm__echo", json!({})).send()));
    until("a full queue", async || rig.upstream().await["queued"] == 3).await;
    assert_eq!(mock.wait_for("tools/call", 2).await.len(), 2);
    let refused = client.call("crm__echo", json!({})).await;
    assert!(refused.reason() == "overloaded" && refused.body().contains("did not run"), "{refused:?}");
    open.send_replace(true);
    for call in calls {
        assert_eq!(call.await.unwrap().text(), "{}");
    }
    assert_eq!((mock.calls().len(), &rig.upstream().await["calls"]), (5, &json!(0)));
}

#[tokio::test]
async fn calls_fail_over_and_move_back_and_none_that_may_have_run_is_repeated() {
    for era in Era::BOTH {
        let vanish = |call: Call| async move { call.abort().await };
        let [first, second] =
            [(); 2].map(|()| Mock::builder(era).tool("echo").tool("vanish").on_call("vanish", vanish).start());
        let urls = format!("url = ['{}', '{}']", first.url(), second.url());
        let (rig, client) = gateway(&urls, "health_interval = '100ms'").await;
        assert_eq!(client.call("crm__vanish", json!({})).await.reason(), "upstream_lost");
        assert_eq!((first.calls().len(), second.calls().len()), (1, 0));

        first.stop().await;
        // The gateway has seen its connections close by the time that it has answered this.
        rig.upstream().await;
        assert!(works(&client).await, "{era:?}");
        assert_eq!((first.calls().len(), second.calls().len()), (1, 1));

        first.resume();
        rig.wait_for_log("moving back").await;
        assert!(works(&rig.client(Era::Modern, "reader").await).await);
        assert_eq!((first.calls().len(), second.calls().len()), (2, 1), "{era:?}");
        // A session may hold state, so it stays where it is.
        assert!(works(&client).await);
        assert_eq!(second.calls().len(), if era == Era::Legacy { 2 } else { 1 });
    }
}

#[tokio::test]
async fn a_crashed_child_is_reaped_and_replaced_and_its_call_is_not_repeated() {
    let crash = |call: Call| async move { call.abort().await };
    let mock = Mock::builder(Era::Legacy).transport(Transport::Stdio).tool("echo").tool("crash");
    let mock = mock.on_call("crash", crash).start();
    let (_rig, client) = gateway(&mock.toml(), "").await;
    for round in 1..=3 {
        assert_eq!(client.call("crm__crash", json!({})).await.reason(), "upstream_lost");
        let crashed = mock.children()[mock.calls().last().unwrap().connection].clone();
        until("the child to be reaped", async || !crashed.exists()).await;
        assert!(works(&client).await);
        assert_eq!(mock.calls().len(), round * 2);
    }
}

#[tokio::test]
async fn a_child_that_cannot_start_is_tried_ever_more_slowly_and_its_stderr_is_logged() {
    let script = "echo . >>starts; echo \"no license for $TOKEN\" >&2; exit 3";
    let upstream = format!("command = 'sh'\nargs = {}\nenv.TOKEN = 'hunter2-secret'", json!(["-c", script]));
    let started = Instant::now();
    let (rig, _) = gateway(&upstream, "protocol = '2025-11-25'\ncwd = 'work'").await;
    std::fs::create_dir(rig.dir().join("work")).unwrap();
    let starts = || std::fs::read_to_string(rig.dir().join("work/starts")).unwrap_or_default().lines().count();
    until("four starts", async || starts() >= 4).await;
    // The pauses begin at 100 ms and double, less up to a fifth.
    assert!(started.elapsed() >= Duration::from_millis(560));
    let cause = rig.upstream_becomes("unreachable").await["cause"].to_string();
    assert!(cause.contains("exit status: 3") && cause.contains("no license"), "{cause}");
    rig.wait_for_log("no license").await;
    assert!(!(rig.log() + &cause).contains("hunter2"));
}

/// A zombie has ended; who reaps an orphan is the system's affair.
fn is_alive(pid: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn children_and_their_own_children_never_outlive_the_gateway() {
    for signal in [Some(Signal::TERM), Some(Signal::KILL), None] {
        let mock = Mock::builder(Era::Modern).transport(Transport::Stdio).tool("echo").start();
        let folder = tempfile::tempdir().unwrap();
        let mut command = mock.command();
        command[2] = format!("(trap '' TERM; exec sleep 120) & echo $! >>strays; {}", command[2]);
        let upstream = format!("command = 'sh'\nargs = {}\ncwd = {}", json!(command[1..]), json!(folder.path()));
        let (rig, client) = gateway(&upstream, "").await;
        assert!(works(&client).await);
        let strays = std::fs::read_to_string(folder.path().join("strays")).unwrap();
        let pids: Vec<_> =
            strays.lines().map(String::from).chain(mock.children().iter().map(|child| child.pid.to_string())).collect();
        // The first stray and the first child are those of the process that was only listed.
        assert_eq!(pids.iter().map(|pid| is_alive(pid)).collect::<Vec<_>>(), [false, true, false, true], "{pids:?}");
        match signal {
            Some(signal) => rig.signal(signal),
            None => rig.reconfigure(|setup| setup.remove("upstreams.crm")),
        }
        until("every process to end", async || !pids.iter().any(|pid| is_alive(pid))).await;
    }
}

#[tokio::test]
async fn requests_and_unfinished_replies_share_max_buffered() {
    let mock = Mock::builder(Era::Modern).tool("echo").tool("large").on_call("large", |call| async move {
        call.raw(vec![b' '; 900 << 10]).await;
        call.closed().await;
    });
    let mock = mock.start();
    let limits = "max_buffered = '4MiB'\nmax_reply = '1MiB'\nmax_request = '1MiB'";
    let rig = Rig::builder().upstream("crm", &mock).set("limits", limits).standard_keys().start().await;
    let client = rig.client(Era::Modern, "writer").await;
    let held = async || rig.admin("GET", "/api/v1/status").await.at("/load/buffered_bytes");
    let unfinished = [(); 2].map(|()| tokio::spawn(client.call("crm__large", json!({})).send()));
    // Each keeps room for its copy.
    until("two replies in memory", async || held().await == 3600 << 10).await;
    assert_eq!(client.call("crm__echo", json!({"text": "x".repeat(500 << 10)})).await.reason(), "overloaded");
    assert!(works(&client).await);
    unfinished.iter().for_each(|call| call.abort());
    until("the memory to be freed", async || held().await == 0).await;
}
