//! `toolweir audit`.

use crate::admin_api::{VIEWER_TOKEN, crm};
use crate::rig::*;

fn rows(output: &Output) -> Vec<Value> {
    output.success().lines().map(|line| line.parse().unwrap()).collect()
}

#[tokio::test]
async fn answers_are_the_same_running_remote_and_stopped() {
    let (_crm, setup) = crm();
    let rig = setup.start().await;
    let reader = rig.client(Era::Modern, "reader").await;
    reader.call("crm__find", json!({})).await.result();
    let denied = reader.call("crm__delete", json!({})).await.error()["data"]["audit_id"].as_str().unwrap().to_owned();
    rig.add_fault(json!({"kind": "rate_limit", "count": 1})).await;
    reader.call("crm__find", json!({})).await.error();
    reader.call("crm__=1+1\u{1b}[2J\n", json!({})).await.error();
    rig.audit_rows("method=tools/call", 4).await;

    let cases: [(&str, &[&str]); 6] = [
        ("query --key read* --decision DENY --since 1h", &["TIME ", &denied, "delete", "denied", "read_only"]),
        ("query --faulted", &["upstream_rate_limited (injected rate_limit)"]),
        ("query --tool =*", &["=1+1\\u001b[2J\\n"]),
        ("query --tool =* --format csv", &["id,time,", ",'=1+1\\u001b"]),
        (&format!("show {denied}"), &["reader called delete on crm, and was denied", "read-all", "may only read"]),
        ("stats --by tool --tool find --tool delete", &["P99", "1 (50.0%)", "1 (100.0%)", "(all)"]),
    ];
    let ask = |words: &str| rig.command(&["audit"].into_iter().chain(words.split(' ')).collect::<Vec<_>>());
    let mut answers = Vec::new();
    for (words, expected) in cases {
        let answer = run(ask(words)).await.success().to_owned();
        assert!(expected.iter().all(|text| answer.contains(text)) && !answer.contains('\u{1b}'), "{words}\n{answer}");
        let mut remote = ask(words);
        let elsewhere = tempfile::tempdir().unwrap();
        remote.args(["--admin-url", &rig.admin_url("/")]).env("TOOLWEIR_ADMIN_TOKEN", VIEWER_TOKEN);
        remote.current_dir(&elsewhere);
        assert_eq!(run(remote).await.success(), answer);
        answers.push((words, answer));
    }

    let first = run(ask("query --method tools/call --json --limit 3")).await;
    let cursor = first.stderr.trim().rsplit(' ').next().unwrap();
    let rest = run(ask(&format!("query --method tools/call --json --cursor {cursor}"))).await;
    assert_eq!([rows(&first), rows(&rest)].concat(), rig.audit("method=tools/call").await);

    rig.kill();
    for (words, answer) in answers {
        assert_eq!(run(ask(words)).await.success(), answer);
    }
    let other = format!("{}{}", &denied[..denied.len() - 1], if denied.ends_with('0') { '1' } else { '0' });
    assert_eq!(run(ask(&format!("show {other}"))).await.code, 1);
}

#[tokio::test]
async fn tail_prints_new_matching_rows() {
    let (_crm, setup) = crm();
    let rig = setup.start().await;
    let tail = Process::spawn(rig.command(&["audit", "tail", "--decision", "deny"]));
    tail.wait_for_log("Waiting for new rows").await;
    let reader = rig.client(Era::Legacy, "reader").await;
    reader.call("crm__find", json!({})).await.result();
    reader.call("crm__delete", json!({})).await.error();
    tail.wait_for_log("read_only").await;
    assert_eq!(tail.log().lines().count(), 3, "{}", tail.log());
}

#[tokio::test]
async fn tail_resumes_from_its_cursor() {
    let (_crm, setup) = crm();
    let rig = setup.start().await;
    let reader = rig.client(Era::Modern, "reader").await;
    let saved = || std::fs::read_to_string(rig.dir().join("cursor")).unwrap().trim().to_owned();
    let tail = |how: &[&str]| Process::spawn(rig.command(&[&["audit", "tail", "--json"], how].concat()));
    let first = tail(&["--cursor-file", "cursor"]);
    first.wait_for_log("Waiting for new rows").await;
    let start = saved();
    reader.call("crm__find", json!({})).id("one").await.result();
    first.wait_for_log(r#""tool":"find""#).await;
    until("the cursor to move", async || saved() != start).await;
    first.kill();

    reader.call("crm__find", json!({})).id("two").await.result();
    rig.audit_rows("tool=find", 2).await;
    for (how, rows) in [(["--cursor-file", "cursor"], 1), (["--cursor", &start], 2)] {
        let resumed = tail(&how);
        resumed.wait_for_log("two").await;
        assert_eq!(resumed.log().matches(r#""tool":"find""#).count(), rows, "{}", resumed.log());
    }
}

#[tokio::test]
async fn mistakes_are_named_and_ddl_needs_no_server() {
    let rig = Rig::builder().stopped();
    for (args, message) in [
        (&["query", "--since", "soon"][..], "`since`: expected how long ago"),
        (&["query", "--decision", "denied"], "allow, deny"),
        (&["query", "--key", ""], "`key`: the value is empty"),
        (&["stats", "--by", "colour"], "expected one of key"),
        (&["tail", "--cursor", "yesterday"], "`cursor` must be"),
        (&["tail", "--cursor-file", "no/such/folder"], "cannot write no/such/folder"),
        (&["verify"], "no rows and no checkpoints"),
        (&["verify", "--public-key", "abc"], "a public key is"),
        (&["verify", "--checkpoint", "toolweir.toml"], "holds no whole checkpoint"),
        (&["checkpoint"], "no checkpoint yet"),
        (&["public-key"], "no key yet"),
        (&["show", "12"], "an audit id is"),
        (&["query", "--admin-url", "localhost"], "needs a token"),
    ] {
        let output = rig.cli(&[&["audit"], args].concat()).await;
        assert!(output.code == 2 && output.stderr.contains(message), "{output:?}");
    }
    assert_eq!(rig.cli(&["audit", "query"]).await.success(), "");
    assert!(rig.cli(&["audit", "ddl", "--cluster", "main"]).await.success().contains("ON CLUSTER"));
}
