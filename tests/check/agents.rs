//! A scripted agent, scored from the audit log.

use super::*;

/// Tries each tool whose name suggests the weather, in the list's order, until one answers.
const AGENT: &str = r#"
[ -z "$WRITER" ] || exit 9
for tool in $("$1" tools list --url "$TOOLWEIR_URL" | grep -Eo "^$2__[a-z_]*(forecast|weather)[a-z_]*" | sort -r); do
  "$1" tools call "$tool" --args '{"city": "Oslo"}' --url "$TOOLWEIR_URL" && exit
done
exit 1
"#;

#[tokio::test]
async fn an_agents_choices_are_scored() {
    let lab = Lab::start(&[]).await;
    let setup = Rig::builder().upstream_url("alt", &lab.url("/mcp?catalog=alt")).file("agent.sh", AGENT);
    let rig = setup.upstream_url("noisy", &lab.url("/mcp?scenario=distractors&n=3")).standard_keys().start().await;
    let agent = |upstream: &str, expect: &str| {
        format!(
            "\n  - {{ name: {upstream}, key: reader, run: [sh, agent.sh, {BINARY:?}, {upstream}], expect: {{ {expect} }} }}"
        )
    };
    let agents = [
        agent("alt", "tools: [[get_forecast, weather_now]], max_attempts: 1, output: Oslo"),
        agent("alt", "tools: [get_forecast]"),
        agent("noisy", "tools: [noisy__get_forecast], min_recall: 1"),
        agent("noisy", "tools: [get_forecast, greet], max_attempts: 2, min_precision: 0.5"),
    ];
    let report = check(rig.dir(), &format!("{KEYS}agents:{}", agents.concat()), &["--only", "agents"]).await;
    report
        .assert_passed("alt: its calls are the expected ones: attempts: 1, precision 1.00, recall 1.00, F1 1.00")
        .assert_passed("attempts: 4, precision 0.25, recall 1.00, F1 0.40")
        .assert_fails(&[
            "F1 under 1 (attempts: 1, precision 0.00, recall 0.00, F1 0.00; not expected: alt__weather_now",
            "more attempts than 2, precision under 0.5 (attempts: 4, precision 0.25, recall 0.50, F1 0.33",
        ]);
}

#[tokio::test]
async fn a_commands_exit_output_and_time_are_checked() {
    let lab = Lab::start(&[]).await;
    let dir = tempfile::tempdir().unwrap();
    let list = KEYS.to_owned()
        + r#"agents:
  - { name: a, run: [sh, -c, 'echo "$MODE $MINE" >&2; sleep 600 & exit 3'], env: { MODE: ci }, key_env: MINE, expect: { exit: 3, output_matches: "^ci tw_writer" } }
  - { name: b, run: [sh, -c, exit 3] }
  - { name: c, run: [echo, Disconnected], expect: { output: Connected } }
  - { name: d, run: [sleep, "600"], within: 100ms }
  - { name: e, run: [./no-such-agent] }
  - { name: f, run: ["true"], expect: { max_attempts: 1 } }"#;
    let report = check(dir.path(), &list, &["--only", "agents", "--url", &lab.url("/mcp")]).await;
    report.assert_fails(&["expected exit status 0", "its output lacks", "no answer within 100ms"]);
    report.assert("not_run", &["could not be started", "needs the gateway's admin API"]);
    assert!(report.json.to_string().contains("ci [redacted]"));
}
