//! Runs a real client or agent under a key, and scores what the audit log shows it to have done.

use std::{collections::BTreeSet, time::Duration};

use audit::{Field, Filter, MAX_LIMIT, Query, Row};
use config::{Secret, Transport, clients::KEY_VARIABLE};
use serde_json::json;
use tokio::io::{AsyncRead, AsyncReadExt};
use upstream::Process;

use super::manifest::BUILT_IN;
use crate::check::{
    Endpoint, Group, Status,
    connection::stdio_upstream,
    evidence::{EvidenceLog, Stop, Verdict, abbreviated_list, require},
    file::{Agent, AgentExpect, DEFAULT_CLIENT},
    judge::Reply,
    run::{Run, note_row, unavailable},
};

/// How long an agent may run. It waits for a model, so the file's timeout for one request would be too short.
const DEFAULT_TIME_LIMIT: Duration = Duration::from_mins(2);
/// The most bytes kept of stdout, and of stderr. The rest is read and dropped.
const MAX_OUTPUT: u64 = 1 << 20;

/// Runs the agents one after another, since an audit row can be attributed to one only by its key and time.
pub async fn check(run: &Run<'_>) -> Vec<Group> {
    let mut groups = Vec::new();
    for agent in &run.list.agents {
        let key = run.list.key_or_default(&agent.key);
        let expect = &agent.expect;
        let is_scored = expect.tools.is_some() || expect.max_attempts.is_some();
        let before = if is_scored { Some(marker_request(run, key).await) } else { None };
        let name = format!("{} ends as expected", agent.run.value.first().map_or("", |program| program));
        let mut checks = vec![run.check(name, async |log| execute(run, log, agent, key).await).await];
        if let Some(before) = before {
            let has_run = checks.iter().all(|check| check.status != Status::NotRun);
            let score = async |log: &EvidenceLog<'_>| {
                let before = before?;
                if !has_run {
                    return Err(Stop::NotRun("the command did not run".into()));
                }
                judge(expect, &calls(run, log, key, before).await?)
            };
            checks.push(run.check("its calls are the expected ones", score).await);
        }
        groups.push(run.group(&agent.name, checks));
    }
    groups
}

async fn execute(run: &Run<'_>, log: &EvidenceLog<'_>, agent: &Agent, key: &str) -> Verdict {
    let Transport::Stdio(mut command) = stdio_upstream(&agent.run.value, &run.list.path("")).transport else {
        return Err(Stop::NotRun("it has no command".into()));
    };
    // It gets its own key and no other.
    let is_key = |value: &Secret| run.list.secrets.iter().any(|(_, key)| key.expose() == value.expose().trim());
    let mut env: Vec<_> = command.env.into_iter().filter(|(_, value)| !is_key(value)).collect();
    env.extend(agent.env.iter().map(|(name, value)| (name.clone(), Secret::new(value))));
    env.extend(run.list.secret(key).map(|key| (agent.key_env.as_deref().unwrap_or(KEY_VARIABLE).into(), key.clone())));
    if let Endpoint::Url(url) = &run.target.endpoint {
        env.push(("TOOLWEIR_URL".into(), Secret::new(url.to_string())));
    }
    command.env = env.into_iter().collect();
    log.note("ran", format_args!("{} under the key `{key}`", agent.run.value.join(" ")));
    let (mut process, stdin, stdout, stderr) =
        Process::spawn(&command).map_err(|error| Stop::NotRun(format!("it could not be started: {error}")))?;
    drop(stdin);
    // Dropping the process ends whatever it left running, and with that the output.
    let exit = async move { process.exit().await };
    let mut out = Vec::new();
    let mut err = Vec::new();
    let limit = agent.within.map_or(DEFAULT_TIME_LIMIT, |time| time.0);
    let ended = run
        .bounded(limit, async { tokio::join!(exit, read_capped(stdout, &mut out), read_capped(stderr, &mut err)).0 })
        .await;
    let [out, err] = [&out, &err].map(|bytes| String::from_utf8_lossy(bytes));
    log.note("stdout", &out);
    log.note("stderr", &err);
    let status = ended?.map_err(|error| Stop::NotRun(error.to_string()))?;
    let expect = &agent.expect;
    let output = out + err;
    require!(status.code() == Some(expect.exit), "expected exit status {}, got {status}", expect.exit);
    if let Some(part) = &expect.output {
        require!(output.contains(part), "its output lacks {part:?}");
    }
    if let Some(pattern) = &expect.output_matches {
        require!(pattern.0.is_match(&output), "its output does not match {}", pattern.0);
    }
    Ok(status.to_string())
}

async fn read_capped(mut stream: impl AsyncRead + Unpin, kept: &mut Vec<u8>) {
    _ = (&mut stream).take(MAX_OUTPUT).read_to_end(kept).await;
    _ = tokio::io::copy(&mut stream, &mut tokio::io::sink()).await;
}

/// A request whose row marks a moment on the gateway's own clock, and tells the key's name there.
async fn marker_request(run: &Run<'_>, key: &str) -> Result<Reply, Stop> {
    run.admin()?;
    let log = run.log();
    let reply = async { run.connection(key, DEFAULT_CLIENT)?.request(run, &log, "tools/list", json!({})).await };
    reply.await.map_err(|stop| stop.as_blocker("the key could not be tried"))
}

/// The key's calls between `before` and now, oldest first.
async fn calls(run: &Run<'_>, log: &EvidenceLog<'_>, key: &str, before: Reply) -> Result<Vec<Row>, Stop> {
    let after = marker_request(run, key).await?;
    let marker_log = run.log();
    // Rows are stored in the order of their outcomes, so the agent's are there once the second marker's is.
    let rows = tokio::try_join!(run.row(&marker_log, &before), run.row(&marker_log, &after));
    let (before, after) = rows.map_err(|stop| stop.as_blocker("the audit log"))?;
    let name = before.key.ok_or_else(|| Stop::NotRun("without a key, its calls cannot be told from others".into()))?;
    let mut filter = Filter::default().with(Field::Key, name).with(Field::Method, "tools/call");
    filter.since = Some(before.time);
    filter.until = Some(after.time);
    let mut query = Query { filter, limit: MAX_LIMIT, cursor: None };
    let mut rows = Vec::new();
    loop {
        let page = run.bounded(run.timeout(), run.admin()?.audit(&query)).await?.map_err(unavailable)?;
        rows.extend(page.items);
        query.cursor = page.next;
        if query.cursor.is_none() {
            rows.reverse();
            rows.iter().for_each(|row| note_row(log, row));
            return Ok(rows);
        }
    }
}

fn judge(expect: &AgentExpect, rows: &[Row]) -> Verdict {
    let attempts: u64 = rows.iter().map(|row| row.count).sum();
    let mut seen = format!("attempts: {attempts}");
    let mut misses = Vec::new();
    misses.extend(expect.max_attempts.filter(|most| attempts > *most).map(|most| format!("more attempts than {most}")));
    if let Some(sets) = &expect.tools {
        // A call of the gateway's built-in tool is only discovery, and is not scored as a choice.
        let chosen = rows.iter().filter(|row| row.upstream.is_some() || row.tool.as_deref() != Some(BUILT_IN));
        let chosen = chosen.map(|row| (row.upstream.as_deref(), row.tool.as_deref().unwrap_or_default())).collect();
        let score = Score::new(&sets.iter().map(|set| &set.0.0[..]).collect::<Vec<_>>(), &chosen);
        let given =
            [&expect.min_precision, &expect.min_recall, &expect.min_f1].map(|it| it.as_ref().map(|it| it.value));
        let minimums = if given == [None; 3] { [None, None, Some(1.0)] } else { given };
        for ((name, value), minimum) in ["precision", "recall", "F1"].into_iter().zip(score.metrics()).zip(minimums) {
            seen += &format!(", {name} {value:.2}");
            misses.extend(
                minimum.filter(|minimum| value + 1e-9 < *minimum).map(|minimum| format!("{name} under {minimum}")),
            );
        }
        for (what, tools) in [("not expected", score.unexpected), ("not called", score.missed)] {
            if !tools.is_empty() {
                seen += &format!("; {what}: {}", abbreviated_list(tools));
            }
        }
    }
    require!(misses.is_empty(), "{} ({seen})", misses.join(", "));
    Ok(seen)
}

/// A set counts once, however many of its tools were called and however often. So does each tool outside all sets.
struct Score {
    hits: usize,
    unexpected: Vec<String>,
    missed: Vec<String>,
}

impl Score {
    /// `chosen` holds upstreams with their own names for tools. A set's name has the upstream's prefix, or fits any.
    fn new(sets: &[&[String]], chosen: &BTreeSet<(Option<&str>, &str)>) -> Self {
        let full = |(upstream, tool): &(Option<&str>, &str)| {
            upstream.map_or_else(
                || (*tool).to_owned(),
                |upstream| policy::exposed_name(upstream, &Default::default(), tool),
            )
        };
        let fits =
            |set: &[String], choice: &(Option<&str>, &str)| set.iter().any(|it| it == choice.1 || *it == full(choice));
        let missed = sets.iter().filter(|set| !chosen.iter().any(|choice| fits(set, choice)));
        let missed: Vec<_> = missed.map(|set| set.join(" or ")).collect();
        let unexpected = chosen.iter().filter(|choice| !sets.iter().any(|set| fits(set, choice))).map(full).collect();
        Self { hits: sets.len() - missed.len(), unexpected, missed }
    }

    /// Precision, recall and F1. A ratio of 0/0 is 1 if the agent made no mistake at all, and otherwise 0.
    fn metrics(&self) -> [f64; 3] {
        let unexpected = self.unexpected.len();
        let missed = self.missed.len();
        let share = |right: usize, wrong: usize| match right + wrong {
            0 => f64::from(unexpected + missed == 0),
            all => right as f64 / all as f64,
        };
        [share(self.hits, unexpected), share(self.hits, missed), share(2 * self.hits, unexpected + missed)]
    }
}
