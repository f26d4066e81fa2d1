//! Each statement passes once and fails once, as `statements.txt` says.

use super::*;

/// Runs the cases of one server. `prepare` makes the command for a file's text.
async fn run_cases(server: &str, prepare: impl Fn(&str) -> Command) {
    let mut count = 0;
    let mut mistakes = Vec::new();
    for case in cases::all() {
        let [its_server, status, part] = case.heading.splitn(3, " | ").collect::<Vec<_>>()[..] else { panic!() };
        assert!(["own", "shop", "live", "gateway"].contains(&its_server), "{}", case.heading);
        if its_server != server {
            continue;
        }
        count += 1;
        let (code, lines) = outcome(run(prepare(&case.passing)).await);
        let is_unexpected = |(status, _): &(String, String)| status != "passed" && !case.passing.contains("Skip");
        if code != 0 || lines.iter().any(is_unexpected) {
            mistakes.push(format!("{}should pass, and exits {code}: {lines:#?}", case.passing));
        }
        let (code, lines) = outcome(run(prepare(&case.failing)).await);
        let expected_code = match status {
            "skipped" => 0,
            "refused" => 2,
            _ => 1,
        };
        if code != expected_code || !lines.iter().any(|(its, line)| its == status && line.contains(part)) {
            mistakes.push(format!("{}should end as `{}`, and exits {code}: {lines:#?}", case.failing, case.heading));
        }
    }
    assert!(count > 0 && mistakes.is_empty(), "{}", mistakes.join("\n\n"));
}

/// The exit code, and each check's status and line.
fn outcome(output: Output) -> (i32, Vec<(String, String)>) {
    let code = output.code;
    (code, if code == 2 { vec![("refused".into(), output.stderr)] } else { Report::of(output).checks })
}

async fn run_in_both_eras(server: &str, path: &str) {
    let lab = Lab::start(&[]).await;
    let dir = tempfile::tempdir().unwrap();
    for first_line in ["", "Use client \"modern\""] {
        run_cases(server, |text| command(dir.path(), &format!("{first_line}\n{text}"), &["--url", &lab.url(path)]))
            .await;
    }
}

#[tokio::test]
async fn those_about_calls_and_results() {
    run_in_both_eras("shop", "/mcp").await;
}

#[tokio::test]
async fn those_about_notifications_questions_and_tasks() {
    run_in_both_eras("live", "/mcp-live").await;
}

#[tokio::test]
async fn those_that_name_the_server() {
    let lab = Lab::start(&[]).await;
    let dir = tempfile::tempdir().unwrap();
    std::fs::create_dir_all(dir.path().join("marked/marker")).unwrap();
    run_cases("own", |text| {
        let mut command = command(dir.path(), text, &[]);
        command.env("BINARY", BINARY).env("SHOP", lab.url("/mcp")).env("SECURE", lab.url("/secure/mcp"));
        command.env("LAB_TOKEN", "lab-demo-token").env("READER", secret("reader"));
        command
    })
    .await;
}

#[tokio::test]
async fn those_about_the_gateway() {
    let lab = Lab::start(&[]).await;
    let rig = in_front_of(&lab).upstream_url("live", &lab.url("/mcp-live")).chaos().start().await;
    run_cases("gateway", |text| command(rig.dir(), text, &["--key-env", "TOOLWEIR_KEY_WRITER"])).await;
    assert_eq!(rig.faults().await.len(), 0, "a test's faults end with it");
}
