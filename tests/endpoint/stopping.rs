//! SIGTERM loses no call and waits for nothing else.

use tokio::net::TcpStream;

use super::{raw::*, *};

/// Far longer than the rig waits, so that an exit shows that the gateway did not sit it out.
const LONG_SHUTDOWN_TIMEOUT: &str = "shutdown_timeout = '1h'";

#[tokio::test]
async fn calls_in_flight_finish_and_are_recorded() {
    for (signal, transport) in [(Signal::TERM, Transport::Stdio), (Signal::INT, Transport::Json)] {
        let (mock, release) = crm_that_waits(Era::Legacy, transport);
        let mut rig = setup(&mock).set("server", LONG_SHUTDOWN_TIMEOUT).start().await;
        let calls = [wait(&rig.client(Era::Modern, "reader").await), wait(&rig.client(Era::Legacy, "reader").await)];
        let over_http2 = tokio::spawn(Http2::over(open(&rig, "").await).await.post(call("crm__wait")));
        mock.wait_for("tools/call", 3).await;
        rig.signal(signal);
        until("the listener to close", async || TcpStream::connect(address(&rig)).await.is_err()).await;
        // Longer than an idle connection is given.
        sleep_ms(1000).await;
        release.send_replace(true);
        for call in calls {
            assert_eq!(call.await.unwrap().text(), "waited");
        }
        assert!(over_http2.await.unwrap().1.contains("waited"));
        assert_eq!(rig.exited().await.code(), Some(0));
        assert!(!mock.children().iter().any(Child::exists));
        rig.restart().await;
        assert_eq!(rig.audit_rows("tool=wait&outcome=ok", 3).await.len(), 3);
    }
}

#[tokio::test]
async fn idle_connections_and_open_streams_do_not_delay_the_exit() {
    let mock = crm(Era::Modern).start();
    let rig = setup(&mock).set("server", LONG_SHUTDOWN_TIMEOUT).set("limits", "header_timeout = '1h'").start().await;
    let _unused = (open(&rig, "").await, open(&rig, "POST /mcp HT").await, open(&rig, H2_OPENING).await);
    let mut kept_alive = open(&rig, HEALTH).await;
    read_until(&mut kept_alive, "ok\n").await;
    let http2 = Http2::over(open(&rig, "").await).await;
    assert_eq!(http2.clone().post(call("crm__find")).await.0, 200);
    let mut streams = Vec::new();
    for era in Era::BOTH {
        streams.push(rig.client(era, "reader").await.listen(&[]).await);
    }
    rig.signal(Signal::TERM);
    assert_eq!(rig.exited().await.code(), Some(0));
    for stream in streams {
        stream.finish().await;
    }
}

#[tokio::test]
async fn readiness_fails_first_and_a_second_signal_ends_the_wait() {
    let mock = crm(Era::Modern).start();
    let rig = setup(&mock).set("server", "shutdown_delay = '1h'").start().await;
    rig.signal(Signal::TERM);
    for url in [rig.url("/readyz"), rig.admin_url("/readyz")] {
        until("/readyz to fail", async || Request::get(&url).await.status == 503).await;
    }
    Request::get(&rig.url("/healthz")).await.expect_status(200);
    let reply = find(&rig.client(Era::Modern, "reader").await).await;
    assert_eq!((&*reply.text(), reply.header("connection")), ("{}", Some("close")));
    rig.signal(Signal::TERM);
    assert_eq!(rig.exited().await.code(), Some(0));
}

#[tokio::test]
async fn a_call_that_outlasts_the_timeout_is_answered_and_recorded() {
    for transport in [Transport::Json, Transport::Stdio] {
        let (mock, _release) = crm_that_waits(Era::Modern, transport);
        let mut rig = setup(&mock).set("server", "shutdown_timeout = '100ms'").start().await;
        let call = wait(&rig.client(Era::Modern, "reader").await);
        mock.wait_for("tools/call", 1).await;
        rig.signal(Signal::TERM);
        let reply = call.await.unwrap();
        assert_eq!((&*reply.reason(), rig.exited().await.code()), ("upstream_lost", Some(0)));
        rig.restart().await;
        assert_eq!(row_of(&rig, &reply).await["outcome"], "failed");
    }
}
