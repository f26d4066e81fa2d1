//! By default, a child is kept from the gateway's own files.

use std::os::unix::fs::{PermissionsExt, symlink};

use rustix::{
    fs::{Mode, OFlags, XattrFlags},
    io::Errno,
};

use super::*;

#[tokio::test]
async fn a_child_can_neither_read_nor_change_the_gateways_files() {
    let mut rig = with_source(setup(), "token").file("token", "hush").remove("admin.token").stopped();
    write(&rig, ".toolweir/secrets.json", r#"{"version": 1, "entries": {}}"#);
    rig.restart().await;
    let before = rig.config_text();
    let shell = Shell::of(&rig, "shell").await;
    for file in ["toolweir.toml", "token", ".toolweir/secrets.json", ".toolweir/admin-token", ".toolweir/audit.db"] {
        assert!(rig.dir().join(file).is_file(), "{file}");
        let attempts = [
            "cat FILE",
            "cat /proc/self/cwd/FILE",
            "cat /proc/self/root$PWD/FILE",
            "ln -sf FILE link; cat link",
            "ln FILE hard",
            "echo >> FILE",
            "truncate -s 0 FILE",
            "chmod 666 FILE",
            "chown $(id -u) FILE",
            "rm -f FILE",
            "mv FILE moved",
            "echo > other; mv -f other FILE",
        ];
        for attempt in attempts {
            shell.is_denied(&[&attempt.replace("FILE", file)]).await;
        }
    }
    let on_folders = [
        "ls .toolweir",
        "echo > .toolweir/revoked.json",
        "mkdir .toolweir/new",
        "mv .toolweir moved",
        "chmod 777 .toolweir",
        "chmod 777 .",
        "mv $PWD $PWD-moved",
    ];
    shell.is_denied(&on_folders).await;
    shell.succeeds(&helper("own_files::unusual_calls")).await;
    assert_eq!(rig.config_text(), before);
    assert_eq!(read(&rig, "token"), "hush");
}

#[test]
#[ignore = "not a test: runs inside a sandbox"]
fn unusual_calls() {
    if !is_helper() {
        return;
    }
    let open = |flags| rustix::fs::open("toolweir.toml", flags, Mode::empty());
    assert_eq!(open(OFlags::RDONLY | OFlags::TRUNC).unwrap_err(), Errno::ACCESS);
    assert_eq!(open(OFlags::WRONLY | OFlags::RDWR).unwrap_err(), Errno::ACCESS);
    assert_eq!(rustix::fs::setxattr("toolweir.toml", "user.x", b"y", XattrFlags::empty()), Err(Errno::OPNOTSUPP));
    let handle = open(OFlags::PATH).unwrap();
    let through_handle = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&handle));
    assert_eq!(rustix::fs::open(&through_handle, OFlags::RDONLY, Mode::empty()).unwrap_err(), Errno::ACCESS);
    assert_eq!(rustix::fs::chmod(&through_handle, Mode::RWXO), Err(Errno::PERM));
    assert_eq!(rustix::fs::fchmod(fs::File::open(".").unwrap(), Mode::RWXO), Err(Errno::PERM));
}

#[tokio::test]
async fn files_stay_protected_when_they_are_replaced_or_created_later() {
    let rig = with_source(setup(), "token").file("token", "old").file("next", "new").start().await;
    let shell = Shell::of(&rig, "shell").await;
    let server = shell.succeeds("echo $SERVER").await;
    let lock_attempts = ["echo > toolweir.lock", "mkdir toolweir.lock", "ln -s other toolweir.lock"];
    shell.is_denied(&lock_attempts).await;

    rig.cli(&["key", "create", "late", "--grant", "read-all"]).await.success();
    rig.cli(&["key", "revoke", "late"]).await.success();
    rig.cli(&["manifest", "approve", "--yes"]).await.success();
    fs::rename(rig.dir().join("next"), rig.dir().join("token")).unwrap();
    write(&rig, ".toolweir.toml.swp", "a draft");
    let attempts = [
        "cat toolweir.toml",
        "echo >> toolweir.toml",
        "cat token",
        "cat .toolweir/revoked.json",
        "cat .toolweir.toml.swp",
        "echo >> toolweir.lock",
        "rm -f toolweir.lock",
        "ln toolweir.lock hard",
    ];
    shell.is_denied(&attempts).await;
    assert_eq!(shell.succeeds("cat toolweir.lock").await, read(&rig, "toolweir.lock").trim());
    assert_eq!(shell.succeeds("echo $SERVER").await, server, "the child was restarted");
}

#[tokio::test]
async fn a_source_that_a_reload_adds_is_taken_from_a_running_child() {
    // The first is kept from the child by name. The second is under a rule that only a new start takes back.
    for (source, restarts) in [("token", false), ("keys/token", true)] {
        let mut rig = setup().stopped();
        write(&rig, source, "hush");
        rig.restart().await;
        let shell = Shell::of(&rig, "shell").await;
        let server = shell.succeeds("echo $SERVER").await;
        let attempt = format!("cat {source}");
        assert_eq!(shell.succeeds(&attempt).await, "hush");

        rig.reconfigure(|setup| with_source(setup, source));
        rig.wait_for_log("added upstream crm").await;
        until("a child that answers", async || shell.call("true").await.json().get("result").is_some()).await;
        shell.is_denied(&[&attempt]).await;
        assert_eq!(shell.succeeds("echo $SERVER").await != server, restarts, "{source}");
    }
}

#[tokio::test]
async fn links_to_a_source_cannot_be_changed_and_are_followed_when_swapped() {
    // As Kubernetes lays out a volume.
    let mut rig = with_source(setup(), "volume/token").stopped();
    let volume = rig.dir().join("volume");
    write(&rig, "volume/..1/token", "first");
    symlink("..1", volume.join("..data")).unwrap();
    symlink("..data/token", volume.join("token")).unwrap();
    rig.restart().await;
    let shell = Shell::of(&rig, "shell").await;
    shell.is_denied(&["cat volume/token", "rm volume/token", "rm volume/..data", "mv volume moved"]).await;

    write(&rig, "volume/..2/token", "second");
    shell.is_denied(&["cat volume/..2/token"]).await;
    symlink("..2", volume.join("..next")).unwrap();
    fs::rename(volume.join("..next"), volume.join("..data")).unwrap();
    shell.is_denied(&["cat volume/token", "cat volume/..2/token"]).await;
}

#[tokio::test]
async fn a_private_key_is_hidden_and_certificates_and_the_binary_are_read_only() {
    let tls = "enabled = false\nurl = 'https://127.0.0.1'\ntls = { ca = 'ca.pem', cert = 'cert.pem', key = 'key.pem' }";
    let setup = setup().set("upstreams.crm", tls).file("ca.pem", "ca").file("cert.pem", "cert").file("key.pem", "key");
    let rig = setup.start().await;
    let shell = Shell::of(&rig, "shell").await;
    assert_eq!(shell.succeeds("cat ca.pem cert.pem").await, "cacert");
    let binary = env!("CARGO_BIN_EXE_toolweir");
    let same_mode = format!("chmod {:o} '{binary}'", fs::metadata(binary).unwrap().permissions().mode() & 0o777);
    shell.is_denied(&["cat key.pem", "echo >> ca.pem", "rm -f cert.pem", &same_mode]).await;
}

#[tokio::test]
async fn a_file_that_was_imported_is_hidden_for_as_long_as_it_holds_a_secret() {
    let server = json!({"command": "true", "disabled": true, "env": {"TOKEN": "hush-one"}, "envFile": "vars"});
    let mut rig = setup().file("vars", "PASSWORD=hush-two").stopped();
    write(&rig, "mcp.json", &json!({"mcpServers": {"crm": server}}).to_string());
    rig.cli(&["upstream", "import", "mcp.json"]).await.success();
    rig.restart().await;
    Shell::of(&rig, "shell").await.is_denied(&["cat mcp.json", "cat vars"]).await;

    rig.signal(Signal::TERM);
    rig.exited().await;
    write(&rig, "mcp.json", "{}");
    rig.restart().await;
    let shell = Shell::of(&rig, "shell").await;
    assert_eq!(shell.succeeds("cat mcp.json").await, "{}");
    shell.is_denied(&["cat vars"]).await;
}

#[tokio::test]
async fn a_child_without_a_sandbox_reads_the_configuration() {
    let rig = setup().set("upstreams.shell", "sandbox = false").start().await;
    assert_eq!(Shell::of(&rig, "shell").await.succeeds("cat toolweir.toml").await, rig.config_text().trim());
}

#[tokio::test]
async fn a_child_cannot_read_a_backup() {
    let rig = setup().start().await;
    Shell::of(&rig, "shell").await.succeeds("true").await;
    for arguments in [&["backup"][..], &["backup", "nightly.tar"]] {
        let file = rig.cli(arguments).await.success().trim().to_owned();
        Shell::of(&rig, "shell").await.is_denied(&[&format!("head -c 1 '{file}'")]).await;
    }
}
