//! Breaks one source for one key, and checks what its caller sees, what is recorded, and that it all comes back.

use std::time::Duration;

use audit::Row;
use config::format_duration;
use futures_util::future::join_all;
use policy::{FaultId, FaultKind, FaultSpec};

use super::{
    faults::{self, TTL_MARGIN},
    sources::{call_as_expected, no_stack_trace},
};
use crate::check::{
    Check, Group,
    connection::call_params,
    evidence::{EvidenceLog, Stop, Verdict, millis, require},
    file::{Call, DEFAULT_CLIENT, Drill, Outcome},
    judge::Reply,
    run::Run,
};

pub async fn check(run: &Run<'_>) -> Vec<Group> {
    let drilled = |name: &&str| run.list.drills.iter().any(|drill| drill.source.value == *name);
    let sources = run.list.sources.iter().filter(|(name, _)| drilled(&&*name.value));
    let baselines =
        join_all(sources.map(async |(name, it)| (&*name.value, &it.canary, baseline(run, &it.canary).await))).await;
    // One at a time, since each needs the other sources to be well. Only the waits for audit rows overlap.
    let mut finished = Vec::new();
    for drill in &run.list.drills {
        if let Some((_, canary, row)) = baselines.iter().find(|(name, ..)| *name == drill.source.value) {
            finished.push((drill, DrillRun { run, drill, canary }.execute(row).await));
        }
    }
    let groups = finished.into_iter().map(async |(drill, (mut checks, reply))| {
        let kind = drill.fault.value.kind;
        let recorded = async |log: &EvidenceLog<'_>| {
            recorded(run, log, kind, reply.as_ref().map_err(|it| it.as_blocker("the call was not answered"))?).await
        };
        checks.push(run.check("the audit row names the fault", recorded).await);
        run.group(format_args!("{kind} on {}", drill.source.value), checks)
    });
    join_all(groups).await
}

/// The row of a canary that works, which tells how the gateway names its key and its upstream.
async fn baseline(run: &Run<'_>, canary: &Call) -> Result<Row, Stop> {
    let log = run.log();
    faults::upstreams_in_chaos_mode(run).await?;
    let reply = call_as_expected(run, &log, canary)
        .await
        .map_err(|stop| stop.as_blocker("the canary fails even without a fault"))?;
    let row = run.row(&log, &reply).await.map_err(|stop| stop.as_blocker("the admin API may be another gateway's"))?;
    match row.person() {
        Some(_) => Err(Stop::NotRun("a fault cannot select one person: give the canary an agent's key".into())),
        None => Ok(row),
    }
}

struct DrillRun<'a> {
    run: &'a Run<'a>,
    drill: &'a Drill,
    canary: &'a Call,
}

impl DrillRun<'_> {
    /// Adds the fault, calls the canary and removes the fault. Returns the checks so far, and the reply under the
    /// fault. Nothing between adding and removing returns early.
    async fn execute(&self, baseline: &Result<Row, Stop>) -> (Vec<Check>, Result<Reply, Stop>) {
        let run = self.run;
        let log = self.run.log();
        let fault = self.inject(&log, baseline).await;
        let live = || fault.as_ref().map_err(Stop::clone);
        let (reply, others) = tokio::join!(
            async { self.call_under_fault(&log, live()?).await },
            run.check("other sources keep working", async |log| {
                live()?;
                self.others(log).await
            })
        );
        let seen = reply.as_ref().map_err(|stop| stop.as_blocker("the call was not answered"));
        let visible = log.conclude("the caller sees what it should", seen.and_then(|reply| self.visible(reply)));
        let took = reply.as_ref().map(|reply| format!("{} ms", millis(reply.took))).map_err(Stop::clone);
        let in_time =
            run.log().conclude(format_args!("the caller hears within {}", format_duration(self.limit())), took);
        let log = run.log();
        let recovered = async { self.recover(&log, live()?).await }.await;
        (vec![visible, in_time, others, log.conclude("the source recovers", recovered)], reply)
    }

    fn limit(&self) -> Duration {
        self.drill.within.map_or(self.run.timeout(), |time| time.0)
    }

    async fn inject(&self, log: &EvidenceLog<'_>, baseline: &Result<Row, Stop>) -> Result<FaultId, Stop> {
        self.run.ensure_running()?;
        let row = baseline.as_ref().map_err(Stop::clone)?;
        let exactly = |name: &Option<String>, lack: &str| {
            name.as_deref().map(|name| Some(globset::escape(name))).ok_or_else(|| Stop::NotRun(lack.into()))
        };
        let spec = FaultSpec {
            key: exactly(&row.key, "the canary has no key, so the fault would strike every caller")?,
            upstream: exactly(&row.upstream, "the canary reaches no upstream")?,
            tool: exactly(&row.tool, "the canary names no tool")?,
            ttl: Some(self.limit().max(self.run.timeout()) + TTL_MARGIN),
            ..self.drill.fault.value.0.clone()
        };
        faults::add(self.run, log, &spec).await
    }

    async fn call_under_fault(&self, log: &EvidenceLog<'_>, _live: &FaultId) -> Result<Reply, Stop> {
        let connection = self.run.connection(self.run.list.key_or_default(&self.canary.key), DEFAULT_CLIENT)?;
        let params = call_params(&self.canary.call, &self.canary.args);
        self.run.bounded(self.limit(), connection.exchange(log, "tools/call", params, &mut ())).await?
    }

    fn visible(&self, reply: &Reply) -> Verdict {
        reply.judge(&self.drill.expect, default_outcome(&self.drill.fault.value))?;
        no_stack_trace(reply).map(|()| reply.to_string())
    }

    async fn others(&self, log: &EvidenceLog<'_>) -> Verdict {
        let others: Vec<_> =
            self.run.list.sources.iter().filter(|(name, _)| name.value != self.drill.source.value).collect();
        if others.is_empty() {
            return Err(Stop::Skipped("there is no other source".into()));
        }
        let replies = join_all(others.iter().map(|(_, source)| call_as_expected(self.run, log, &source.canary))).await;
        for ((name, _), reply) in others.iter().zip(replies) {
            self.run.ensure_running()?;
            reply.map_err(|stop| Stop::Failed(format!("{}: {}", name.value, stop.why())))?;
        }
        Ok(others.iter().map(|(name, _)| &*name.value).collect::<Vec<_>>().join(", "))
    }

    async fn recover(&self, log: &EvidenceLog<'_>, fault: &FaultId) -> Verdict {
        faults::remove(self.run, log, fault).await?;
        call_as_expected(self.run, log, self.canary).await.map(|reply| reply.to_string())
    }
}

async fn recorded(run: &Run<'_>, log: &EvidenceLog<'_>, kind: FaultKind, reply: &Reply) -> Verdict {
    let row = run.row(log, reply).await?;
    require!(
        row.fault.as_deref() == Some(kind.as_str()),
        "the row's fault is {}",
        row.fault.as_deref().unwrap_or("empty")
    );
    let told = reply.root()["data"]["reason"].as_str();
    require!(told.is_none() || told == row.reason.as_deref(), "the row and the caller's error give different reasons");
    Ok(format!("{}: {}", row.id, row.reason.unwrap_or(row.outcome)))
}

fn default_outcome(fault: &FaultSpec) -> Outcome {
    Outcome::Reason(match (fault.kind, fault.status) {
        (FaultKind::Latency | FaultKind::SlowStream | FaultKind::ForgetSession, _) => return Outcome::Ok,
        (FaultKind::ToolError, _) => return Outcome::ToolError,
        (FaultKind::Timeout, _) => "upstream_timeout",
        (FaultKind::RateLimit, _) | (FaultKind::Status, Some(429)) => "upstream_rate_limited",
        (FaultKind::Revoke, _) | (FaultKind::Status, Some(401 | 403)) => "upstream_unauthorized",
        (FaultKind::Status, _) => "upstream_error",
        (FaultKind::Drop, _) => "upstream_unreachable",
        (FaultKind::LoseReply | FaultKind::CutStream, _) => "upstream_lost",
        (FaultKind::Corrupt, _) => "upstream_invalid",
        (FaultKind::HideTool, _) => "unknown_name",
    })
}
