//! For each source: a canary with its time, a denied call and a malformed one.

use std::{sync::LazyLock, time::Duration};

use config::format_duration;
use futures_util::future::join_all;
use mcp::rpc;
use regex::Regex;

use crate::check::{
    Check, Group,
    evidence::{EvidenceLog, Stop, Verdict, millis, require},
    file::{Budget, Call, Outcome, Source},
    judge::Reply,
    run::Run,
};

/// A canary that only reads is timed by the median of this many calls, so that one cold start fails no budget.
const TIMINGS: usize = 3;
/// An error text shorter than this tells a model nothing.
const SHORTEST_ERROR: usize = 10;

/// A frame or a crash report, as Python, JavaScript, Java, .NET, Go, Rust, Ruby and PHP print them.
static STACK_TRACE: LazyLock<Regex> = LazyLock::new(|| {
    let patterns = [
        r"Traceback \(most recent call last\)",
        r#"File \\?"[^"]+", line \d+"#,
        r"(?:\s|\\[nt])at [^\n]{0,200}\.(?:[cm]?[jt]sx?|java|kt|scala|rs|cs):(?:line )?\d+",
        r"goroutine \d+ \[|panicked at |stack backtrace:",
        r"\.rb:\d+:in |#\d+ \S+\.php\(\d+\)",
    ];
    #[expect(clippy::unwrap_used, reason = "the patterns are fixed, and tested")]
    Regex::new(&patterns.join("|")).unwrap()
});

pub async fn check(run: &Run<'_>) -> Vec<Group> {
    // Canaries run one at a time, so that none is timed under another's load.
    let mut canaries = Vec::new();
    for (_, source) in run.list.sources.iter() {
        let log = run.log();
        let reply = canary(run, &log, source).await;
        let seen = reply.as_ref().map(|reply| format!("{} in {} ms", reply.outcome(), millis(reply.took)));
        canaries
            .push((log.conclude(format_args!("the canary {}", source.canary.call), seen.map_err(Stop::clone)), reply));
    }
    let groups = run.list.sources.iter().zip(canaries).map(async |((name, source), (check, reply))| {
        let mut checks = vec![check];
        checks.extend(timing(run, &source.budget, reply).await);
        if let Some(call) = &source.denied {
            checks.push(
                run.check(format_args!("{} is denied", call.call), async |log| denied(run, log, call).await).await,
            );
        }
        if let Some(call) = &source.malformed {
            let name = format!("a malformed call to {} is explained", call.call);
            checks.push(run.check(name, async |log| malformed(run, log, call).await).await);
        }
        run.group(&name.value, checks)
    });
    join_all(groups).await
}

/// Makes a call that must go as the file says.
pub(super) async fn call_as_expected(run: &Run<'_>, log: &EvidenceLog<'_>, call: &Call) -> Result<Reply, Stop> {
    let reply = run.call(log, call).await?;
    reply.judge(&call.expect, Outcome::Ok).map(|_| reply)
}

async fn canary(run: &Run<'_>, log: &EvidenceLog<'_>, source: &Source) -> Result<Reply, Stop> {
    let Budget { client, gateway, upstream } = source.budget;
    let repeats = client.or(gateway).or(upstream).is_some() && run.is_read_only(&source.canary.call).await;
    let mut replies = Vec::new();
    for _ in 0..if repeats { TIMINGS } else { 1 } {
        replies.push(call_as_expected(run, log, &source.canary).await?);
    }
    replies.sort_by_key(|reply| reply.took);
    Ok(replies.swap_remove(replies.len() / 2))
}

async fn timing(run: &Run<'_>, budget: &Budget, reply: Result<Reply, Stop>) -> Vec<Check> {
    let mut checks = Vec::new();
    for (whose, limit) in [("client", budget.client), ("gateway", budget.gateway), ("upstream", budget.upstream)] {
        let Some(limit) = limit else { continue };
        let name = format!("{whose} time is within {}", format_duration(limit.0));
        let measure = async |log: &EvidenceLog<'_>| {
            let reply = reply.as_ref().map_err(|stop| stop.as_blocker("the canary failed"))?;
            let took = match whose {
                "client" => Some(reply.took),
                "gateway" => run.row(log, reply).await?.gateway_us.map(Duration::from_micros),
                _ => run.row(log, reply).await?.upstream_us.map(Duration::from_micros),
            };
            let took = took.ok_or_else(|| Stop::NotRun(format!("the audit row has no {whose} time")))?;
            require!(took <= limit.0, "it took {} ms", millis(took));
            Ok(format!("{} ms", millis(took)))
        };
        checks.push(run.check(name, measure).await);
    }
    checks
}

async fn denied(run: &Run<'_>, log: &EvidenceLog<'_>, call: &Call) -> Verdict {
    let reply = run.call(log, call).await?;
    let seen = reply.judge(&call.expect, Outcome::Denied)?;
    no_stack_trace(&reply)?;
    // Only a toolweir gateway names an audit row in its refusal, and only its admin API can show the row.
    if run.admin().is_err() || reply.root()["data"]["audit_id"].is_null() {
        return Ok(seen);
    }
    let row = run.row(log, &reply).await?;
    require!(row.decision == "deny" && row.upstream_us.is_none(), "the audit row does not show a denial");
    Ok(format!("{seen}, and so recorded"))
}

async fn malformed(run: &Run<'_>, log: &EvidenceLog<'_>, call: &Call) -> Verdict {
    let reply = run.call(log, call).await?;
    explains(&reply, call)?;
    // Most servers answer an unknown name as they do bad arguments.
    let tools = run.tools_of(run.list.key_or_default(&call.key), &run.log()).await;
    let tools = tools.map_err(|stop| stop.as_blocker("the tools could not be listed"))?;
    require!(tools.names().any(|name| name == call.call), "no tool of that name is listed");
    Ok(reply.to_string())
}

/// Whether `reply` tells the caller what is wrong with its arguments, and nothing else.
pub fn explains(reply: &Reply, call: &Call) -> Result<(), Stop> {
    no_stack_trace(reply)?;
    // The gateway's code for a tool that does not exist is that for bad arguments too.
    let is_about_arguments = reply.outcome() == Outcome::Code(rpc::INVALID_PARAMS);
    reply.judge(&call.expect, if is_about_arguments { reply.outcome() } else { Outcome::ToolError })?;
    let text = reply.text();
    let is_vague =
        text.trim().len() < SHORTEST_ERROR || text.to_lowercase().trim_matches(['.', ' ']) == "internal error";
    require!(!is_vague, "the error {text:?} does not say what is wrong");
    Ok(())
}

pub(super) fn no_stack_trace(reply: &Reply) -> Result<(), Stop> {
    match STACK_TRACE.find(&reply.root().to_string()) {
        Some(frame) => Err(Stop::Failed(format!("the error shows a stack trace: {}", frame.as_str()))),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_stack_traces_from_prose() {
        let found = |text: &str| STACK_TRACE.is_match(&serde_json::json!(text).to_string());
        for trace in [
            "TypeError: x is undefined\n    at run (/app/index.js:10:5)",
            "  File \"/app/main.py\", line 3, in run",
            "java.lang.Error\n\tat com.acme.Tool.run(Tool.java:42)",
            "goroutine 1 [running]:",
            "app.rb:7:in `run'",
        ] {
            assert!(found(trace), "{trace}");
        }
        for prose in ["Invalid input at path: expected a string", "must be at most 10:30", "No file at src/main.rs"] {
            assert!(!found(prose), "{prose}");
        }
    }
}
