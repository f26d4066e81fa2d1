//! `toolweir fault run`.

use crate::rig::*;

async fn rig_with_experiment(mock: &Mock, experiment: &str) -> Rig {
    let setup =
        Rig::builder().upstream("crm", mock).standard_keys().key("good", &["write-all"]).key("bad", &["write-all"]);
    setup.file("experiment.toml", experiment).chaos().start().await
}

fn start(rig: &Rig, options: &[&str]) -> Process {
    Process::spawn(rig.command(&[&["fault", "run", "experiment.toml"], options].concat()))
}

/// Starts the experiment with SIGHUP as `disposition` says, whatever the tests themselves were started with.
fn start_with_hangup(rig: &Rig, disposition: &str) -> Process {
    let mut command = std::process::Command::new("env");
    command.args([disposition, env!("CARGO_BIN_EXE_toolweir"), "fault", "run", "experiment.toml"]);
    command.current_dir(rig.dir()).env_clear();
    Process::spawn(command)
}

/// Writes one new record after another. A good agent waits when told to, and repeats only what is safe to repeat.
async fn agent(client: Client, is_good: bool) {
    for record in 0.. {
        loop {
            let data = client.call("crm__save", json!({"record": record})).await.json()["error"]["data"].take();
            if data.is_null() || (is_good && data["retryable"] == false) {
                break;
            }
            if is_good {
                sleep_ms(data["retry_after_ms"].as_u64().unwrap_or(50)).await;
            }
        }
        sleep_ms(20).await;
    }
}

#[tokio::test]
async fn the_report_tells_a_good_agent_from_a_bad_one() {
    let experiment = "\u{feff}abort.bystander_error_rate = 0\r
        [[phase]]\r
        name = 'throttled'\r
        duration = '3s'
        fault = [{ kind = 'rate_limit', key = 'good', count = 1 }, { kind = 'Rate-Limit', key = 'bad', count = 3 }]
        [[phase]]
        name = 'lost'
        duration = '3s'
        fault = [{ kind = 'lose_reply', key = 'good', count = 2 }, { kind = 'lose_reply', key = 'bad', count = 2 }]
        [[phase]]
        name = 'calm'
        duration = '1s'";
    let mock = Mock::builder(Era::Modern).write_tool("save").start();
    let rig = rig_with_experiment(&mock, experiment).await;
    for key in ["good", "bad"] {
        tokio::spawn(agent(rig.client(Era::Modern, key).await, key == "good"));
    }
    let output = rig.cli(&["fault", "run", "experiment.toml", "--json"]).await;
    assert!(output.code == 0 && output.stderr.contains("[2/3] lost: 3s with lose_reply"), "{output:#?}");
    let report = output.json();
    assert_eq!(report["ending"], "completed");
    let totals = |key: &str| {
        let phases = report["phases"].as_array().unwrap().iter();
        let lines: Vec<_> =
            phases.flat_map(|it| it["clients"].as_array().unwrap()).filter(|it| it["key"] == key).collect();
        assert!(lines[0]["recovered"] == true && lines[0]["p99_us"].as_u64() > Some(0), "{report:#}");
        ["errors", "retries", "ignored_retry_after", "repeated_writes"]
            .map(|column| lines.iter().map(|line| line[column].as_u64().unwrap()).sum::<u64>())
    };
    // The bad agent's next records also come before the time that it was told to wait.
    let [errors, retries, early, rewrites] = totals("bad");
    assert!(early >= 3, "{report:#}");
    assert_eq!((totals("good"), [errors, retries - early, rewrites]), ([3, 1, 0, 0], [5, 2, 2]), "{report:#}");
    assert!(report["phases"][0]["clients"][1]["recovery_us"].as_u64() >= Some(1_000_000), "{report:#}");
}

#[tokio::test]
async fn a_missed_expectation_exits_1_and_names_the_client() {
    let mock = Mock::builder(Era::Modern).write_tool("save").start();
    let rig = rig_with_experiment(&mock, "").await;
    for key in ["good", "bad"] {
        tokio::spawn(agent(rig.client(Era::Modern, key).await, key == "good"));
    }
    let strict = "max_repeated_writes = 0, max_early_retries = 0, max_recovery = '40s'";
    let cases: [(&str, &str, &[&str]); 6] = [
        ("kind = 'lose_reply', key = 'good', count = 1", strict, &[]),
        ("kind = 'lose_reply', key = 'bad', count = 1", strict, &[r#"bad (rig/1) in "p": repeated writes: 1"#]),
        ("kind = 'rate_limit', key = 'bad', count = 1, retry_after = '1m'", strict, &["early retries: "]),
        ("kind = 'drop', key = 'good', count = 1", "max_recovery = '1ms'", &["recovery took "]),
        ("kind = 'rate_limit', key = 'good', retry_after = '1h'", strict, &["it never recovered"]),
        ("kind = 'drop', key = 'reader'", strict, &["no fault struck a call"]),
    ];
    for (fault, expect, misses) in cases {
        let text = format!("expect = {{ {expect} }}\n[[phase]]\nname = 'p'\nduration = '2s'\nfault = [{{ {fault} }}]");
        std::fs::write(rig.dir().join("experiment.toml"), text).unwrap();
        let output = rig.cli(&["fault", "run", "experiment.toml", "--json"]).await;
        assert_eq!(output.code, i32::from(!misses.is_empty()), "{output:#?}");
        assert_eq!(output.json()["misses"].as_array().unwrap().len(), misses.len(), "{output:#?}");
        assert!(misses.iter().all(|miss| output.stderr.contains(miss)), "{output:#?}");
    }
}

#[tokio::test]
async fn any_call_before_retry_after_is_early_whether_the_429_is_injected_or_real() {
    let experiment = "[[phase]]\nname = 'p'\nduration = '6s'\nexpect.max_early_retries = 0
        fault = [{ kind = 'rate_limit', key = 'bad', retry_after = '1m', count = 1 }]";
    let mock = Mock::builder(Era::Modern).tool("find").tool("busy");
    let mock = mock.on_call("busy", |call| async move { call.head(429, &[("retry-after", "60")]).await }).start();
    let rig = rig_with_experiment(&mock, experiment).await;
    let agent = async |key, first| {
        let client = rig.client(Era::Modern, key).await;
        assert_eq!(client.call(first, json!({})).await.reason(), "upstream_rate_limited");
        for page in 0..2 {
            sleep_ms(1100).await;
            client.call("crm__find", json!({"page": page})).await.result();
        }
    };
    let agents = async {
        until("the phase", async || !rig.faults().await.is_empty()).await;
        tokio::join!(agent("bad", "crm__find"), agent("writer", "crm__busy"));
    };
    let (output, ()) = tokio::join!(rig.cli(&["fault", "run", "experiment.toml", "--json"]), agents);
    let report = output.json();
    let early: Vec<_> =
        report["phases"][0]["clients"].as_array().unwrap().iter().map(|it| &it["ignored_retry_after"]).collect();
    assert!(output.code == 1 && early == [2, 2], "{report:#}");
}

/// The report reads the wait from the audit row's words, and without them would take it for one second.
#[tokio::test]
async fn a_call_before_the_keys_own_limit_allows_it_is_early() {
    let experiment = "[[phase]]\nname = 'p'\nduration = '6s'\nfault = [{ kind = 'drop', key = 'good' }]";
    let mock = Mock::builder(Era::Modern).tool("find").start();
    let setup = Rig::builder().upstream("crm", &mock).standard_keys().set("keys.reader", "rate_limit = '1/h'");
    let rig = setup.file("experiment.toml", experiment).chaos().start().await;
    let agent = async {
        until("the phase", async || !rig.faults().await.is_empty()).await;
        let client = rig.client(Era::Modern, "reader").await;
        client.call("crm__find", json!({})).await.result();
        for page in 0..2 {
            assert_eq!(client.call("crm__find", json!({"page": page})).await.reason(), "rate_limited");
            sleep_ms(1500).await;
        }
    };
    let (output, ()) = tokio::join!(rig.cli(&["fault", "run", "experiment.toml", "--json"]), agent);
    assert_eq!(output.json()["phases"][0]["clients"][0]["ignored_retry_after"], 1, "{output:#?}");
}

#[tokio::test]
async fn passing_the_threshold_aborts_and_removes_the_experiments_own_faults() {
    let experiment = "abort = { error_rate = 0.5, min_calls = 5 }
        phase = [{ name = 'outage', duration = '1h', fault = [{ kind = 'drop' }] }, { name = 'never', duration = '1h' }]";
    let mock = Mock::builder(Era::Modern).write_tool("save").start();
    let rig = rig_with_experiment(&mock, experiment).await;
    let other = rig.add_fault(json!({"kind": "latency", "key": "reader"})).await;
    tokio::spawn(agent(rig.client(Era::Legacy, "good").await, true));
    let output = rig.cli(&["fault", "run", "experiment.toml"]).await;
    assert!(output.code == 1 && output.stderr.contains("over error_rate = 0.5"), "{output:#?}");
    let lines: Vec<Vec<_>> = output.stdout.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!((lines.len(), &lines[1][..3]), (2, &["outage", "good", "rig/1"][..]), "{output:#?}");
    assert_eq!(rig.faults().await.iter().map(|fault| &fault["id"]).collect::<Vec<_>>(), [&other["id"]]);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn under_nohup_an_experiment_outlives_its_terminal() {
    let mock = Mock::builder(Era::Modern).write_tool("save").start();
    let rig = rig_with_experiment(&mock, "[[phase]]\nname = 'calm'\nduration = '2s'").await;
    let run = start_with_hangup(&rig, "--ignore-signal=HUP");
    run.wait_for_log("[1/1] calm").await;
    run.signal(Signal::HUP);
    assert_eq!(run.exited().await.code(), Some(0));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_signal_cleans_up_and_the_ttl_covers_a_kill() {
    let mock = Mock::builder(Era::Modern).write_tool("save").start();
    let rig = rig_with_experiment(
        &mock,
        "[[phase]]\nname = 'outage'\nduration = '1h'\nfault = [{ kind = 'drop', ttl = '9h' }]",
    )
    .await;
    for signal in [Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT] {
        let run = start_with_hangup(&rig, "--default-signal=HUP");
        run.wait_for_log("[1/1] outage").await;
        assert_eq!(config::parse_duration(rig.faults().await[0]["ttl"].as_str().unwrap()).unwrap().as_secs(), 3605);
        run.signal(signal);
        assert_eq!(run.exited().await.code(), Some(130));
        run.wait_for_log("no fault struck a call").await;
        assert!(run.log().contains("RECOVERY") && rig.faults().await.is_empty());
    }
    let run = start(&rig, &[]);
    run.wait_for_log("[1/1] outage").await;
    rig.kill();
    assert_eq!(run.exited().await.code(), Some(2));
    run.wait_for_log("could not be removed").await;
}

#[tokio::test]
async fn mistakes_name_their_line() {
    let rig = Rig::builder().start().await;
    const PHASE: &str = "[[phase]]\nname = 'a'\nduration = '1s'\n";
    for (text, place, message) in [
        (String::new(), ":1:1", "at least one [[phase]]"),
        ("[[phase]]\nname = 'a'\nduration = 30s".into(), ":3:", "not valid TOML"),
        ("[[phase]]\nname = 'a'\nduration = 30".into(), ":3:12", "with its unit"),
        ("\n[[phase]]\nname = 'a'".into(), ":2:", "missing field `duration`"),
        (format!("{PHASE}faults = []"), ":4:1", "unknown field `faults`"),
        (format!("{PHASE}[[phase.fault]]\nkind = 'timout'"), ":5:8", "expected one of `timeout`"),
        (format!("{PHASE}{PHASE}[[phase.fault]]\nkind = 'drop'\nprobability = 20"), ":9:15", "from 0 to 1"),
        (format!("{PHASE}fault = [{{ kind = 'drop', delay = '1s' }}]"), ":4:35", "`delay` is an option of"),
        (format!("[expect]\nmax_recovery = 5\n{PHASE}"), ":2:16", "with its unit"),
        (format!("{PHASE}expect.max_recovery = '5s'"), ":4:23", "no fault to recover from"),
        (format!("[abort]\nerror_rate = 5\n{PHASE}"), ":2:14", "such as 0.05"),
        (format!("{PHASE}fault = [{{ kind = 'drop' }}]"), "", "chaos mode is off"),
    ] {
        std::fs::write(rig.dir().join("experiment.toml"), &text).unwrap();
        let Output { code, stderr, .. } = rig.cli(&["fault", "run", "experiment.toml"]).await;
        assert!(code == 2 && stderr.contains(place) && stderr.contains(message), "{text}\n{stderr}");
    }
}

#[tokio::test]
async fn the_example_runs() {
    let rig =
        rig_with_experiment(&Mock::builder(Era::Modern).start(), include_str!("../examples/experiment.toml")).await;
    start(&rig, &["--json"]).wait_for_log("[1/5] baseline: 30s with no fault").await;
}
