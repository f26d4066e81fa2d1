//! The gateway at its limit on open files.
#![cfg(target_os = "linux")]

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
use tokio::net::TcpStream;

use super::*;

fn limit_open_files(rig: &Rig, limit: u64) {
    let limit = Rlimit { current: Some(limit), ..getrlimit(Resource::Nofile) };
    prlimit(Pid::from_raw(rig.pid() as i32), Resource::Nofile, limit).unwrap();
}

#[tokio::test]
async fn a_reload_that_failed_for_want_of_descriptors_is_retried_and_logged_once() {
    let mock = crm(Era::Modern).start();
    let rig = setup(&mock).start().await;
    let reader = rig.client(Era::Modern, "reader").await;
    find(&reader).await.result();
    limit_open_files(&rig, 3);
    rig.cli(&["key", "revoke", "reader"]).await.success();
    rig.wait_for_log("was not reloaded").await;
    let _waiting = raw::open(&rig, raw::HEALTH).await;
    // Time for several retries.
    sleep_ms(2500).await;
    limit_open_files(&rig, 1024);
    until_verdict(find(&reader), "revoked_key").await;
    for complaint in ["was not reloaded", "cannot accept"] {
        assert_eq!(rig.log().matches(complaint).count(), 1, "{complaint}");
    }
    assert!(rig.admin("GET", "/api/v1/status").await.json()["config_error"].is_null());
}

#[tokio::test]
async fn connections_leave_the_descriptors_that_upkeep_needs() {
    let (mock, release) = crm_that_waits(Era::Modern, Transport::Json);
    let rig = setup(&mock).start().await;
    let reader = rig.client(Era::Modern, "reader").await;
    find(&reader).await.result();
    limit_open_files(&rig, 256);

    let mut sockets = Vec::new();
    for _ in 0..260 {
        sockets.push(raw::open(&rig, "").await);
    }
    raw::read_until(sockets.last_mut().unwrap(), "503 Too Many Connections").await;
    // Each of these calls wants a connection to the upstream as well.
    for socket in &mut sockets[..100] {
        tokio::io::AsyncWriteExt::write_all(socket, raw::post(&raw::call("crm__wait")).as_bytes()).await.unwrap();
    }
    rig.audit_rows("tool=wait&outcome=failed", 1).await;
    for _ in 0..100 {
        sockets.push(TcpStream::connect(rig.admin_url("").trim_start_matches("http://")).await.unwrap());
    }

    rig.admin("POST", "/api/v1/keys/writer/revoke").await.expect_status(200);
    rig.cli(&["key", "revoke", "reader"]).await.success();
    until_verdict(find(&reader), "revoked_key").await;
    rig.audit_row("method=keys/revoke").await;
    for complaint in ["was not reloaded", "cannot accept", "cannot store"] {
        assert!(!rig.log().contains(complaint), "{complaint}");
    }
    release.send_replace(true);
}
