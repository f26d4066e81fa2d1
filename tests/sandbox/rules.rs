//! `sandbox = { read, write, network }`.

use std::{
    net::{TcpListener, UdpSocket},
    os::unix::{
        fs::symlink,
        net::{UnixListener, UnixStream},
    },
};

use super::*;

/// A stopped gateway with these rules, and a file in each of the folders `docs`, `work` and `private`.
fn with_rules(rules: &str) -> Rig {
    let rig = setup().set("upstreams.shell", &format!("sandbox = {rules}")).stopped();
    for folder in ["docs", "work", "private"] {
        write(&rig, &format!("{folder}/file"), folder);
    }
    rig
}

#[tokio::test]
async fn read_and_write_limit_a_child_also_through_links() {
    let mut rig = with_rules("{ read = ['shell.sh', 'docs'], write = ['work', 'later.txt'] }");
    symlink("../private", rig.dir().join("docs/link")).unwrap();
    rig.restart().await;
    let shell = Shell::of(&rig, "shell").await;
    assert_eq!(shell.succeeds("cat docs/file work/file").await, "docswork");
    shell.succeeds("mkdir work/new; cp docs/file work/new/; chmod 600 work/new/file; echo > later.txt").await;
    let attempts = [
        "cat private/file",
        "ls private",
        "ls .",
        "cat docs/link/file",
        "cat work/../private/file",
        "ln -s ../private work/link; cat work/link/file",
        "echo > work/link/new",
        "chmod 600 work/link/file",
        "ln private/file work/hard",
        "ln docs/file work/hard",
        "mv private/file work/moved",
        "echo >> docs/file",
        "rm -f docs/file",
        "chmod 600 docs/file",
        "echo > new",
        "mktemp",
    ];
    shell.is_denied(&attempts).await;
    assert_eq!(read(&rig, "docs/file"), "docs");
}

#[tokio::test]
async fn write_alone_leaves_reading_open_and_read_alone_allows_no_writing() {
    let mut rig = with_rules("{ write = ['work'] }");
    rig.restart().await;
    let shell = Shell::of(&rig, "shell").await;
    shell.succeeds("cp private/file work/copy").await;
    shell.is_denied(&["echo > private/new", "echo > new", "cat toolweir.toml"]).await;

    let mut rig = with_rules("{ read = ['.'] }");
    rig.restart().await;
    let shell = Shell::of(&rig, "shell").await;
    shell.succeeds("ls .; cat private/file > /dev/null").await;
    shell.is_denied(&["echo > work/new", "cat toolweir.toml", "ls .toolweir"]).await;
}

#[tokio::test]
async fn network_false_refuses_every_kind_of_socket() {
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    let scripts = [
        format!("echo > /dev/tcp/127.0.0.1/{}", tcp.local_addr().unwrap().port()),
        format!("echo > /dev/udp/127.0.0.1/{}", udp.local_addr().unwrap().port()),
        helper("rules::connect_to_unix_socket"),
    ];
    for network in [true, false] {
        let mut rig = with_rules(&format!("{{ network = {network} }}"));
        let _unix = UnixListener::bind(rig.dir().join("socket")).unwrap();
        rig.restart().await;
        let shell = Shell::of(&rig, "shell").await;
        for script in &scripts {
            if network {
                shell.succeeds(script).await;
            } else {
                shell.is_denied(&[script]).await;
            }
        }
    }
}

#[test]
#[ignore = "not a test: runs inside a sandbox"]
fn connect_to_unix_socket() {
    if is_helper() {
        // Node talks to its own children over such pairs.
        UnixStream::pair().expect("no pair");
        UnixStream::connect("socket").unwrap();
    }
}

#[tokio::test]
async fn a_rule_that_cannot_be_enforced_stops_only_its_upstream() {
    let cases = [
        ("{ read = ['.toolweir'] }", "one of the gateway's own files"),
        ("{ write = ['toolweir.lock'] }", "one of the gateway's own files"),
        ("{ read = ['work/link'], write = ['work'] }", "could point elsewhere"),
    ];
    for (rules, reason) in cases {
        let mut rig = with_rules(rules);
        symlink("../private", rig.dir().join("work/link")).unwrap();
        rig.reconfigure(|setup| setup.set("upstreams.sound", SHELL));
        rig.restart().await;
        let cause = rig.upstream_becomes("unreachable").await["cause"].to_string();
        assert!(cause.contains(reason) && cause.contains("`sandbox = false`"), "{cause}");
        Shell::of(&rig, "sound").await.succeeds("true").await;
    }
}

#[tokio::test]
async fn a_system_that_cannot_confine_starts_no_child_and_names_the_ways_out() {
    // A process has one seccomp supervisor at most, so inside a sandbox there can be no other.
    let inner =
        format!("[upstreams.confined]\n{SHELL}\ncwd = '..'\n[upstreams.free]\n{SHELL}\ncwd = '..'\nsandbox = false");
    let mut rig = setup().stopped();
    write(&rig, "inner/inner.toml", &inner);
    rig.restart().await;
    let shell = Shell::of(&rig, "shell").await;
    let test = format!("'{}' -c inner/inner.toml upstream test", env!("CARGO_BIN_EXE_toolweir"));
    let refusal = shell.run(&format!("{test} confined")).await.unwrap_err();
    for part in ["sandbox cannot be enforced", "seccomp", "`url`", "`sandbox = false`"] {
        assert!(refusal.contains(part), "{refusal}");
    }
    shell.succeeds(&format!("{test} free")).await;
}

#[tokio::test]
async fn mistakes_in_the_setting_are_reported() {
    let cases = [
        ("upstreams.shell", "sandbox = 'off'", "must be true, false or a table"),
        ("upstreams.shell", "sandbox = { netwrk = false }", "did you mean `network`"),
        ("upstreams.shell", "sandbox = { write = [7] }", "sandbox.write"),
        ("upstreams.web", "url = 'http://127.0.0.1'\nsandbox = false", "only for an upstream with a `command`"),
    ];
    for (table, settings, message) in cases {
        let output = setup().set(table, settings).stopped().cli(&["validate"]).await;
        assert!(output.code == 2 && output.stderr.contains(message), "{output:?}");
    }
}
