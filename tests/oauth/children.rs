//! Children whose arguments, variables and folder differ by caller, and the commands that reach personal upstreams.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use futures_util::future::join_all;

use super::{assert_nowhere, issuer::*, personal::store};
use crate::rig::*;

const RED: &str = "marker-Zq3xV8mKred";
const BLUE: &str = "marker-Zq3xV8mKblue";

/// The mock as a child that has `extra` as its last argument, and shows that as `$ARGUMENT`.
fn child_with(mock: &Mock, extra: &str, settings: &str) -> Setup {
    let [program, option, script, binary] = mock.command().try_into().unwrap();
    let args = [option, format!(r#"ARGUMENT="$1" {script}"#), binary].map(|arg| json!(arg).to_string()).join(", ");
    let toml = format!("command = '{program}'\nargs = [{args}, {extra}]\n{settings}");
    Rig::builder().set("upstreams.crm", &toml).standard_keys()
}

fn with_people(setup: Setup, issuer: &Issuer) -> Setup {
    setup.set("oauth", &format!("issuer = '{}'\naudience = '{AUDIENCE}'\ngrants = ['write-all']", issuer.url))
}

fn person(rig: &Rig, issuer: &Issuer, subject: &str) -> Client {
    Client::new(Era::Modern, &rig.url("/mcp")).bearer(&issuer.jwt(json!({"sub": subject})))
}

#[tokio::test]
async fn each_caller_has_a_child_with_its_own_token() {
    for era in Era::BOTH {
        let crm = Mock::builder(era).transport(Transport::Stdio).tool("find").start();
        let extra = "{ join = ['--login={key}:', { secret = 'db.{key}' }] }";
        let rig = child_with(&crm, extra, "env.TOKEN = { secret = 'crm.{actor}' }").start().await;
        let [reader, writer] = [rig.client(era, "reader").await, rig.client(era, "writer").await];
        assert_eq!(reader.call("crm__find", json!({})).await.reason(), "upstream_unauthorized");
        assert!(crm.children().is_empty());

        let mut secrets = json!({"crm.reader@example.com": RED, "db.reader": "marker-1", "db.writer": "marker-2"});
        store(&rig, secrets.clone());
        until("the tools", async || reader.tool_names().await.len() == 2).await;
        let echo = reader.call("crm__find", json!({"text": RED})).await;
        assert_eq!(echo.text(), r#"{"text":"[hidden]"}"#);
        assert_eq!(writer.call("crm__find", json!({})).await.reason(), "upstream_unauthorized");
        let first = crm.children().pop().unwrap();
        assert_eq!([&first.env["TOKEN"], &first.env["ARGUMENT"]], [RED, "--login=reader:marker-1"]);

        secrets["crm.writer@example.com"] = BLUE.into();
        store(&rig, secrets);
        until("the tools", async || writer.tool_names().await.len() == 2).await;
        assert_eq!(crm.children().pop().unwrap().env["TOKEN"], BLUE);
        assert!(first.exists());

        store(&rig, json!({}));
        until("the children to end", async || crm.children().iter().all(|child| !child.exists())).await;
        assert_nowhere(&rig, "marker").await;
    }
}

#[tokio::test]
async fn no_subject_leaves_its_folder_or_becomes_an_option() {
    let crm = Mock::builder(Era::Modern).transport(Transport::Stdio).tool("find").start();
    let issuer = Issuer::start(&Mock::builder(Era::Modern).start()).await;
    let rig = with_people(child_with(&crm, "'{actor}'", "cwd = 'people/{actor}'"), &issuer).start().await;
    let long = "é".repeat(250);
    let subjects = ["ann", "Ann", ".", "..", "../out", "/tmp/x", "--help", "@args", "$(id) 'x'", "{key}", &long];
    for subject in subjects {
        person(&rig, &issuer, subject).call("crm__find", json!({})).await.result();
    }
    let people = rig.dir().canonicalize().unwrap().join("people");
    let mut names = BTreeSet::new();
    for Child { env, .. } in crm.children() {
        let name = &env["ARGUMENT"];
        assert!(!name.starts_with(['-', '.', '@']) && !name.contains(['/', ' ', '$']), "{name}");
        assert_eq!(people.join(name).to_str().unwrap(), env["PWD"]);
        names.insert(name.to_lowercase());
    }
    assert_eq!([names.len(), people.read_dir().unwrap().count()], [subjects.len(); 2]);
    assert!(names.contains("ann"));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_sandbox_keeps_each_caller_to_its_own_folder() {
    let crm = Mock::builder(Era::Modern).transport(Transport::Stdio).tool("find").start();
    let [program, option, script, binary] = crm.command().try_into().unwrap();
    let args = json!([option, format!("echo > mine; echo > ../other; {script}"), binary]);
    let toml = format!(
        "command = '{program}'\nargs = {args}\ncwd = 'people/{{key}}'\nsandbox.write = ['people/{{key}}', '/proc']"
    );
    let rig = Rig::builder().set("upstreams.crm", &toml).standard_keys().start().await;
    rig.client(Era::Modern, "reader").await.call("crm__find", json!({})).await.result();
    assert_eq!(files_under(&rig.dir().join("people")), [rig.dir().join("people/reader/mine")]);
}

#[tokio::test]
async fn only_writes_to_the_same_files_take_turns() {
    let cases = [
        ("cwd = 'people/{actor}'", ["ann", "bob"], 2),
        ("env.FILE = 'notes/{actor}.json'", ["ann", "bob"], 2),
        ("cwd = 'people/{actor}'", ["ann", "ann"], 1),
        ("cwd = 'people/{actor}'\nconcurrent_writes = 1", ["ann", "bob"], 1),
        ("env.USER = '{actor}'", ["ann", "bob"], 1),
    ];
    let run = async |(settings, subjects, expected): (&str, [&str; 2], usize)| {
        let [running, most] = [(); 2].map(|()| Arc::new(AtomicUsize::new(0)));
        let seen = most.clone();
        let save = move |call: Call| {
            let (running, most) = (running.clone(), most.clone());
            async move {
                most.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
                sleep_ms(300).await;
                while most.load(SeqCst) < expected {
                    sleep_ms(10).await;
                }
                running.fetch_sub(1, SeqCst);
                call.text("saved").await
            }
        };
        let crm =
            Mock::builder(Era::Legacy).transport(Transport::Stdio).write_tool("save").on_call("save", save).start();
        let issuer = Issuer::start(&Mock::builder(Era::Modern).start()).await;
        let rig = with_people(child_with(&crm, "''", settings), &issuer).start().await;
        // With other capabilities, one person has a second process.
        let first = person(&rig, &issuer, subjects[0]);
        let clients = [first, person(&rig, &issuer, subjects[1]).capabilities(json!({"sampling": {}}))];
        for client in &clients {
            until("the tools", async || client.tool_names().await.len() == 2).await;
        }
        let replies = join_all(clients.iter().map(|client| client.call("crm__save", json!({})).send())).await;
        replies.iter().for_each(|reply| assert_eq!(reply.text(), "saved"));
        assert_eq!(seen.load(SeqCst), expected, "{settings} {subjects:?}");
    };
    join_all(cases.map(run)).await;
}

#[tokio::test]
async fn an_operator_tests_and_approves_a_personal_upstream() {
    let crm = Mock::builder(Era::Legacy).transport(Transport::Stdio).tool("find").start();
    let rig = child_with(&crm, "''", "env.TOKEN = { secret = 'crm.{actor}' }").start().await;
    store(&rig, json!({"crm.reader@example.com": RED, "crm.idp+7C7": BLUE}));
    for (name, code, said) in [("reader", 0, "find"), ("idp|7", 0, "find"), ("nobody", 1, "secret set crm.nobody")] {
        let tested = rig.cli(&["upstream", "test", "crm", "--as", name]).await;
        assert!(tested.code == code && tested.stdout.contains(said), "{tested:?}");
    }
    assert_eq!(crm.children().pop().unwrap().env["TOKEN"], BLUE);
    assert!(rig.cli(&["upstream", "test", "crm"]).await.stdout.contains("--as"));
    assert!(rig.cli(&["manifest", "scan"]).await.stderr.contains("--as"));
    rig.cli(&["manifest", "approve", "--yes", "--as", "reader"]).await.success();
    rig.wait_for_log("approved tools: 1").await;

    // What a caller's session has listed can be approved after the session, and what it lacks stays approved.
    crm.set_tools(vec![read_tool("fetch")]);
    let reader = rig.client(Era::Modern, "reader").await;
    until("the refusal", async || reader.call("crm__fetch", json!({})).await.reason() == "not_approved").await;
    store(&rig, json!({}));
    until("the session to end", async || rig.upstream().await["sessions"] == 0).await;
    assert!(rig.cli(&["status"]).await.stdout.contains("withheld until `toolweir manifest approve`: fetch"));
    let diff = rig.cli(&["manifest", "diff", "--json"]).await;
    assert!(diff.code == 1 && diff.stdout.contains("fetch") && !diff.stdout.contains("find"), "{diff:?}");
    rig.cli(&["manifest", "approve", "--yes"]).await.success();
    rig.wait_for_log("approved tools: 2").await;
    assert!(!rig.cli(&["status"]).await.stdout.contains("withheld"));
    rig.cli(&["manifest", "diff"]).await.success();
}
