//! `toolweir demo`.

use std::process::Command;

use crate::rig::*;

fn demo(scratch: &tempfile::TempDir, args: &[&str]) -> Command {
    let mut command = toolweir(scratch.path(), args);
    command.env("TMPDIR", scratch.path());
    command
}

#[tokio::test]
async fn the_printed_commands_work_and_nothing_is_left() {
    let scratch = tempfile::Builder::new().prefix("it's a folder ").tempdir().unwrap();
    let serving = Process::spawn(demo(&scratch, &["demo"]));
    serving.wait_for_log("Ctrl-C stops it").await;
    let log = serving.log();
    let pasted = log.lines().filter(|line| line.starts_with("  cd ") || line.starts_with("  ./toolweir "));
    let pasted: Vec<_> = pasted.collect();
    assert!(pasted.len() > 5, "{log}");
    let mut shell = Command::new("/bin/sh");
    shell.env_clear().args(["-ec", &pasted.join("\n")]);
    assert!(run(shell).await.success().contains("first record"));

    let fact = async |label| serving.wait_for_log(label).await.trim().to_owned();
    let agent = Client::new(Era::Legacy, &fact("  Endpoint").await).bearer(&fact("  Full key").await).connect().await;
    assert!(agent.call("store__db_purge", json!({})).await.text().starts_with("Purged"));

    let link = fact("  Console").await;
    let signed_in = Request::get(&link).await;
    let cookie = signed_in.expect_status(303).header("set-cookie").unwrap().split(';').next().unwrap();
    Request::get(&link).await.expect_status(401);
    let logs = format!("{}/logs?client=demo-agent*&method=tools/call", link.split_once("/login").unwrap().0);
    until("traffic", async || Request::get(&logs).header("cookie", cookie).await.body().contains("class=\"row")).await;

    // The usual ports are taken by now, so this one needs others.
    let once = run(demo(&scratch, &["demo", "--once"])).await;
    for shown in ["Hello, Ada!", "error 403 read_only", "(injected rate_limit)", "reader called delete_record on shop"]
    {
        assert!(once.success().contains(shown), "{shown}: {once:#?}");
    }
    serving.signal(Signal::INT);
    assert!(serving.exited().await.success());
    assert_eq!(scratch.path().read_dir().unwrap().count(), 0);
}
