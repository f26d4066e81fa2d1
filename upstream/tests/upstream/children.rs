//! Child processes, played by shell scripts.

use config::Isolation;
use mcp::Revision;
use rustix::process::{Pid, test_kill_process};
use serde_json::Value;
use toolweir_upstream::{Client, Event, FailureKind, Status};

use crate::rig::{Rig, finish, json, next, soon, until};

/// A legacy server. `cases` come before its own, and `before` runs first of all.
pub fn server(before: &str, cases: &str) -> config::Upstream {
    let script = format!(
        r#"reply() {{ echo "{{\"jsonrpc\":\"2.0\",\"id\":$1,\"result\":$2}}"; }}
        refuse() {{ echo "{{\"jsonrpc\":\"2.0\",\"id\":$id,\"error\":{{\"code\":$1,\"message\":\"no\"}}}}"; }}
        discovered='{{"supportedVersions":["2026-07-28"],"capabilities":{{}}}}'
        {before}
        while read -r line; do
            id=${{line#*\"id\":}}; id=${{id%%,*}}
            case $line in
            {cases}
            *server/discover*) refuse -32601;;
            *'"initialize"'*) reply $id '{{"protocolVersion":"2025-11-25","capabilities":{{}}}}';;
            *'"name":"pid"'*|*'"ping"'*) reply $id "{{\"pid\":$$}}";;
            esac
        done"#
    );
    Client::command("/bin/sh", vec!["-c".into(), script])
}

async fn pid(rig: &Rig, caller: &str) -> Value {
    rig.call(caller, "pid").await.unwrap()["result"]["pid"].clone()
}

/// An orphan that nobody has reaped yet counts as gone.
fn is_running(pid: &Value) -> bool {
    let is_zombie = std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| stat.contains(") Z "));
    !is_zombie && test_kill_process(Pid::from_raw(pid.as_i64().unwrap().try_into().unwrap()).unwrap()).is_ok()
}

#[tokio::test]
async fn finds_the_era_however_the_probe_is_taken() {
    let discover = "*server/discover*) reply $id $discovered;;";
    let modern_only = format!("{discover} *'\"initialize\"'*) refuse -32022;;");
    let cases = [
        ("echo starting up; echo '{\"id\":1,\"level\":\"info\"}'", "", Revision::LEGACY),
        ("", "*server/discover*) exit 1;;", Revision::LEGACY),
        ("", "*server/discover*) ;;", Revision::LEGACY),
        ("", discover, Revision::MODERN),
        ("sleep 2.5", &modern_only, Revision::MODERN),
        ("sleep 2.5", discover, Revision::MODERN),
    ];
    let checks = cases.map(|(before, cases, revision)| {
        let rig = Rig::new(server(before, cases));
        let case = format!("{before} {cases}");
        tokio::spawn(
            async move { assert_eq!(soon(rig.upstream.describe()).await.unwrap().revision, revision, "{case}") },
        )
    });
    for check in checks {
        check.await.unwrap();
    }
}

#[tokio::test]
async fn a_shared_child_answers_each_caller_in_any_order_and_its_logs_reach_nobody() {
    let cases = r#"*'"name":"first"'*) first=$id;;
        *'"name":"second"'*)
            echo '{"jsonrpc":"2.0","method":"notifications/message","params":{"level":"info","data":"private"}}'
            echo "{\"jsonrpc\":\"2.0\",\"method\":\"notifications/progress\",\"params\":{\"progressToken\":$first}}"
            reply $id '{"n":2}'; reply $first '{"n":1}';;"#;
    let rig = Rig::new(config::Upstream { isolation: Isolation::Shared, ..server("", cases) });
    let mut anns = rig.send("ann", "first", None).await.unwrap();
    let mut bobs = rig.send("bob", "second", None).await.unwrap();
    assert_eq!(json(next(&mut bobs).await.unwrap().message())["result"]["n"], 2);
    assert_eq!(json(next(&mut anns).await.unwrap().message())["method"], "notifications/progress");
    assert_eq!(finish(anns).await.unwrap()["result"]["n"], 1);
    assert_eq!(pid(&rig, "ann").await, pid(&rig, "bob").await);
}

#[tokio::test]
async fn a_question_goes_to_the_call_in_flight() {
    let cases = r#"*'"name":"ask"'*) call=$id; echo '{"jsonrpc":"2.0","id":"q","method":"elicitation/create"}';;
        *'"id":"q"'*) reply $call "$line";;"#;
    let rig = Rig::new(server("", cases));
    let mut exchange = rig.send("ann", "ask", None).await.unwrap();
    let Ok(Event::Question(question)) = next(&mut exchange).await else { panic!("no question") };
    question.responder.answer(Ok("{\n\"action\":\"accept\"}")).await.unwrap();
    assert_eq!(finish(exchange).await.unwrap()["result"]["result"]["action"], "accept");
}

#[tokio::test]
async fn a_crash_loses_one_callers_calls_and_the_child_comes_back() {
    let mut config = server("", r#"*'"name":"crash"'*) echo "bad token $TOKEN" >&2; exit 3;;"#);
    let config::Transport::Stdio(stdio) = &mut config.transport else { unreachable!() };
    stdio.env.insert("TOKEN".into(), config::Secret::new("planted-marker"));
    let rig = Rig::new(config);
    let ann = pid(&rig, "ann").await;
    let bob = pid(&rig, "bob").await;
    let mut bystanders = Vec::new();
    for _ in 0..8 {
        bystanders.push(rig.send("ann", "unanswered", None).await.unwrap());
    }
    let failure = rig.call("ann", "crash").await.unwrap_err();
    assert_eq!((failure.kind, failure.may_have_run), (FailureKind::Lost, true));
    assert!(!failure.cause.contains("planted-marker") && failure.cause.contains("bad token [hidden]"), "{failure}");
    for exchange in bystanders {
        assert_eq!(finish(exchange).await.unwrap_err().kind, FailureKind::Lost);
    }
    assert_ne!(pid(&rig, "ann").await, ann);
    assert_eq!(pid(&rig, "bob").await, bob);
}

#[tokio::test]
async fn a_broken_answer_fails_its_call_without_waiting() {
    let cases = r#"*'"name":"scalar"'*) reply $id 5;;
        *'"name":"garbled"'*) reply $id '{"x":None}';;
        *'"name":"endless"'*) while :; do printf '%09999d' 0; done;;"#;
    let rig = Rig::new(server("", cases));
    for tool in ["scalar", "garbled", "endless"] {
        assert_eq!(rig.call("ann", tool).await.unwrap_err().kind, FailureKind::Invalid, "{tool}");
    }
    pid(&rig, "ann").await;
}

#[tokio::test]
async fn a_call_that_a_dying_child_never_read_goes_to_the_next_one() {
    let rig = Rig::new(server("", r#"*'"name":"deafen"'*) exec <&-; reply $id "{\"pid\":$$}"; sleep 60;;"#));
    let deaf = rig.call("ann", "deafen").await.unwrap()["result"]["pid"].clone();
    // Another test's child may hold a copy of the pipe between its fork and its exec.
    tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    assert_ne!(pid(&rig, "ann").await, deaf);
}

#[tokio::test]
async fn shutdown_ends_the_whole_group_even_if_it_ignores_sigterm() {
    let rig = Rig::new(server("trap '' TERM; sleep 600 &", r#"*'"name":"both"'*) reply $id "{\"pids\":[$$,$!]}";;"#));
    let pids = rig.call("ann", "both").await.unwrap()["result"]["pids"].as_array().unwrap().clone();
    assert!(pids.iter().all(is_running));
    soon(rig.upstream.shutdown()).await;
    until(|| !pids.iter().any(is_running)).await;
}

#[tokio::test]
async fn a_child_that_cannot_start_is_unreachable_with_the_cause() {
    let missing = Client::command("/no/such/server", Vec::new());
    for (config, cause) in [(missing, "/no/such/server"), (server("echo no database >&2; exit 1", ""), "no database")] {
        let rig = Rig::new(config);
        let failure = rig.call("ann", "pid").await.unwrap_err();
        assert_eq!((failure.kind, failure.may_have_run), (FailureKind::Unreachable, false));
        let health = rig.upstream.health();
        assert_eq!(health.status, Status::Unreachable);
        assert!(health.cause.unwrap().contains(cause) && !failure.summary.contains(cause));
    }
}
