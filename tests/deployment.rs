//! What installers and process supervisors rely on. `tests/interop/run deploy` tests the files in `deploy/`.

use tokio::net::UnixDatagram;

use crate::{admin_api::crm, rig::*};

#[tokio::test]
async fn a_supervisor_learns_of_the_start_and_the_stop_without_a_token_or_a_valid_file() {
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("notify");
    let systemd = UnixDatagram::bind(&socket).unwrap();
    let (_crm, setup) = crm();
    let setup = setup.env("NOTIFY_SOCKET", socket.to_str().unwrap()).set("server", "shutdown_delay = '1h'");
    let mut rig = setup.stopped();
    let ready = async |rig: &Rig| rig.cli(&["ready"]).await;
    let stopped = ready(&rig).await;
    assert!(stopped.code == 1 && stopped.stderr.contains("no gateway is running"), "{stopped:?}");

    rig.restart().await;
    let mut message = Vec::new();
    within("the notification", systemd.recv_buf(&mut message)).await.unwrap();
    assert_eq!(message, b"READY=1");

    rig.write_config(&format!("{}\n[broken\n", rig.config_text()));
    assert_eq!(ready(&rig).await.success(), "");
    rig.signal(Signal::TERM);
    until("the probe to fail", async || ready(&rig).await.stderr.contains("not ready")).await;
    assert_eq!(ready(&rig).await.code, 1);
}

#[tokio::test]
async fn every_shell_gets_a_completion_script() {
    let folder = tempfile::tempdir().unwrap();
    for shell in ["bash", "zsh", "fish", "elvish", "PowerShell"] {
        let script = run(toolweir(folder.path(), &["completions", shell])).await;
        assert!(script.success().contains("slower-than"), "{shell}");
    }
}
