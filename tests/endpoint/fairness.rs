//! Long work leaves the worker, gives the same answers there, and gives its memory back.
#![cfg(target_os = "linux")]

use super::{raw::*, *};

const TRANSPORTS: [Transport; 3] = [Transport::Json, Transport::Sse, Transport::Stdio];

/// The nanoseconds that the gateway's threads of this name have run for.
fn cpu_of(rig: &Rig, name: &str) -> u64 {
    let of_thread = |thread: std::fs::DirEntry| {
        let read = |file| std::fs::read_to_string(thread.path().join(file)).ok();
        read("comm").filter(|comm| comm.starts_with(name))?;
        read("schedstat")?.split(' ').next()?.parse::<u64>().ok()
    };
    std::fs::read_dir(format!("/proc/{}/task", rig.pid())).unwrap().flatten().filter_map(of_thread).sum()
}

/// Sends the request, and asserts that the helpers did most of its work.
async fn off_the_worker(rig: &Rig, request: Request) -> Reply {
    let used = || ["gateway-", "helper"].map(|name| cpu_of(rig, name));
    let before = used();
    let reply = request.await;
    let [worker, helpers] = [0, 1].map(|index| used()[index] - before[index]);
    assert!(helpers > 2 * worker, "the worker ran for {worker} ns, and the helpers for {helpers} ns");
    reply
}

fn numbers(count: usize) -> Value {
    (0..count).collect()
}

#[tokio::test]
async fn a_call_of_256_kilobytes_stays_on_the_worker() {
    let mock = crm(Era::Modern).start();
    let rig = setup(&mock).start().await;
    let arguments = json!({"text": "x".repeat(256 << 10)});
    let reply = rig.client(Era::Modern, "reader").await.call("crm__find", arguments.clone()).await;
    let sent = arguments.to_string();
    assert!(reply.text() == sent);
    assert_eq!(cpu_of(&rig, "helper"), 0);
}

#[tokio::test]
async fn large_requests_and_replies_leave_the_worker_and_keep_their_bytes() {
    let rows = json!({"rows": numbers(400_000)});
    let sent = rows.to_string();
    for transport in TRANSPORTS {
        let result = json!({"content": [], "structuredContent": rows});
        let mock = crm(Era::Modern).transport(transport).tool("rows").on_call("rows", move |call| {
            let result = result.clone();
            async move { call.result(result).await }
        });
        let mock = mock.start();
        let rig = setup(&mock).start().await;
        let client = rig.client(Era::Modern, "reader").await;
        find(&client).await.result();
        assert!(off_the_worker(&rig, client.call("crm__find", rows.clone())).await.text() == sent);
        let reply = off_the_worker(&rig, client.call("crm__rows", json!({}))).await;
        assert!(reply.result()["structuredContent"] == rows);

        // The connection is back on its worker.
        find(&client).await.result();
        let before = cpu_of(&rig, "gateway-");
        find(&client).await.result();
        assert!(cpu_of(&rig, "gateway-") > before);
        assert!(rig.audit_rows("method=tools/call", 5).await.iter().all(|row| row["outcome"] == "ok"));
    }
}

#[tokio::test]
async fn small_messages_do_not_overtake_large_ones() {
    let sizes = [1, 2 << 20, 1, 1, 500_000, 1];
    for transport in [Transport::Sse, Transport::Stdio] {
        let mock = crm(Era::Modern).transport(transport).on_call("find", move |call| async move {
            let token = &call.params()["_meta"]["progressToken"];
            for (progress, size) in sizes.into_iter().enumerate() {
                let params = json!({"progressToken": token, "progress": progress, "message": "x".repeat(size)});
                call.notify("notifications/progress", params).await;
            }
            call.text(&"y".repeat(500_000)).await;
        });
        let mock = mock.start();
        let rig = setup(&mock).start().await;
        let reply = find(&rig.client(Era::Modern, "reader").await).meta("progressToken", 7).await;
        let mut messages = reply.messages();
        assert!(messages.pop().unwrap()["result"]["content"][0]["text"] == "y".repeat(500_000));
        let seen: Vec<_> = messages.iter().map(|it| it["params"]["message"].as_str().unwrap().len()).collect();
        assert_eq!(seen, sizes);
    }
}

#[tokio::test]
async fn a_slow_condition_is_judged_in_full_by_a_helper() {
    let mock = crm(Era::Modern).start();
    let when = "upstreams = ['crm']\nwhen = 'args.ids.all(a, args.ids.all(b, a + b >= 0))'";
    let rig = setup(&mock).grant("pairs", when).key("careful", &["pairs"]).start().await;
    let client = rig.client(Era::Modern, "careful").await;
    client.call("crm__find", json!({"ids": numbers(60)})).await.result();
    assert!(cpu_of(&rig, "helper") > 0);
    let endless = client.call("crm__find", json!({"ids": numbers(4000)}));
    assert_eq!(endless.await.reason(), "condition_failed");
    assert_eq!(mock.calls().len(), 1);
}

#[tokio::test]
async fn a_slow_schema_is_checked_in_full_by_a_helper() {
    let ids = json!({"type": "array", "allOf": vec![json!({"items": {"type": "integer"}}); 20]});
    let mut tool = read_tool("check");
    tool["inputSchema"] = json!({"type": "object", "properties": {"ids": ids}, "required": ["ids"]});
    tool["inputSchema"]["properties"]["last"] = json!({"type": "string"});
    let mock = crm(Era::Modern).define(tool).start();
    let rig = setup(&mock).start().await;
    let call = rig.client(Era::Modern, "reader").await.call("crm__check", json!({"ids": numbers(40_000), "last": 1}));
    assert_eq!(call.await.result()["isError"], true);
    assert!(mock.calls().is_empty() && cpu_of(&rig, "helper") > 0);
}

#[tokio::test]
async fn a_large_call_is_cancelled_when_its_client_hangs_up() {
    let (mock, _release) = crm_that_waits(Era::Modern, Transport::Stdio);
    let rig = setup(&mock).start().await;
    let client = rig.client(Era::Modern, "reader").await;
    let waiting = tokio::spawn(client.call("crm__wait", json!({"text": "x".repeat(1 << 20)})).send());
    mock.wait_for("tools/call", 1).await;
    waiting.abort();
    mock.wait_for("notifications/cancelled", 1).await;
    assert_eq!(rig.audit_row("tool=wait").await["outcome"], "cancelled");
}

#[tokio::test]
async fn memory_goes_back_to_the_system_after_large_requests() {
    let (mock, release) = crm_that_waits(Era::Modern, Transport::Json);
    let rig = setup(&mock).start().await;
    let megabytes = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", rig.pid())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
        line.trim_end_matches("kB").trim().parse::<usize>().unwrap() >> 10
    };
    let before = megabytes();
    let request = post(&(call("crm__wait") + &" ".repeat(2 << 20)));
    let mut sockets = Vec::new();
    for _ in 0..30 {
        sockets.push(open(&rig, &request).await);
    }
    mock.wait_for("tools/call", sockets.len()).await;
    assert!(megabytes() > before + 50);
    release.send_replace(true);
    for socket in &mut sockets {
        read_until(socket, "waited").await;
    }
    until("the memory to go back", async || megabytes() < before + 25).await;
}
