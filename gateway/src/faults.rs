//! Adds and removes faults, and turns each into what the upstream will seem to do.

use std::time::Instant;

use audit::{Outcome, OutcomeKind};
use mcp::translate;
use policy::{Effect, FaultError, FaultKind, FaultSpec, Hit, LiveFault, Selection};
use upstream::Fault;

use crate::{Gateway, Operator};

#[derive(Debug, thiserror::Error)]
pub enum ChaosError {
    #[error("chaos mode is off: set `enabled = true` under [chaos] in the configuration")]
    Disabled,
    #[error(transparent)]
    Invalid(#[from] FaultError),
    #[error("the change cannot be recorded, so it was not made: {0}")]
    Unrecorded(#[from] audit::Unavailable),
}

impl Gateway {
    pub fn faults(&self) -> Vec<LiveFault> {
        self.faults.list(Instant::now())
    }

    pub async fn add_fault(&self, spec: FaultSpec, by: Operator<'_>) -> Result<LiveFault, ChaosError> {
        if !self.config().chaos.enabled {
            return Err(ChaosError::Disabled);
        }
        let spec = policy::Fault::new(spec)?.spec().clone();
        let recorded = self.begin_change(by, "faults/add", upstream_of(&spec), &as_json(&spec)).await?;
        let added = self.faults.add(spec, Instant::now());
        let (kind, detail) = match &added {
            Ok(fault) => (OutcomeKind::Ok, describe(fault)),
            Err(error) => (OutcomeKind::Refused, error.to_string()),
        };
        recorded.complete(&Outcome { kind, detail: &detail, ..Outcome::default() });
        self.show_faults();
        let fault = added?;
        self.cluster.iter().for_each(|cluster| cluster.share_fault(&fault));
        self.spread().await;
        Ok(fault)
    }

    /// Removes one fault, or with no `id` all, and returns them. A broken audit log never keeps a fault alive.
    pub async fn remove_faults(&self, id: Option<&str>, by: Operator<'_>) -> Vec<LiveFault> {
        // The fault may be one that another replica has only just added.
        if let Some(cluster) = &self.cluster {
            cluster.exchange().await;
        }
        let removed = self.end_faults(id);
        self.show_faults();
        for fault in &removed {
            if let Err(error) =
                self.record_change(by, "faults/remove", upstream_of(&fault.spec), &describe(fault)).await
            {
                tracing::error!(%error, fault = &*fault.id, "a fault was removed, but that could not be recorded");
            }
        }
        self.spread().await;
        removed
    }

    /// Ends one fault, or with no `id` all, on every replica.
    pub(crate) fn end_faults(&self, id: Option<&str>) -> Vec<LiveFault> {
        let now = Instant::now();
        let ended = id.map_or_else(|| self.faults.clear(now), |id| self.faults.remove(id, now).into_iter().collect());
        self.cluster.iter().for_each(|cluster| ended.iter().for_each(|fault| cluster.end_fault(&fault.id)));
        ended
    }

    /// The fault that strikes this request, if any. It waits only for one with a `count`, which a fleet has in common.
    pub(crate) async fn strike(&self, request: Selection<'_>) -> Option<Hit> {
        loop {
            let hit = self.faults.pick(request, Instant::now())?;
            match &self.cluster {
                Some(cluster) if !Box::pin(cluster.confirm_hit(&self.faults, &hit)).await => {}
                _ => return Some(hit),
            }
        }
    }

    /// Hidden tools show in lists, so a change among them needs a new snapshot.
    pub(crate) fn show_faults(&self) {
        self.update(|snapshot| {
            let hiding = self.faults().iter().any(|fault| fault.spec.kind == FaultKind::HideTool);
            std::mem::replace(&mut snapshot.is_hiding, hiding) || hiding
        });
    }
}

fn upstream_of(spec: &FaultSpec) -> &str {
    spec.upstream.as_deref().unwrap_or_default()
}

fn describe(fault: &LiveFault) -> String {
    format!("{} {}", fault.id, as_json(&fault.spec))
}

fn as_json(spec: &FaultSpec) -> String {
    serde_json::to_string(spec).unwrap_or_default()
}

/// `None` for an effect that needs no upstream.
pub(crate) fn at_upstream(effect: Effect) -> Option<Fault> {
    Some(match effect {
        Effect::Timeout => Fault::Hang,
        Effect::RateLimit { retry_after } => Fault::Status { status: 429, retry_after: Some(retry_after) },
        Effect::Drop => Fault::Unreachable,
        Effect::Latency { delay } => Fault::Latency(delay),
        Effect::Status { status, retry_after } => Fault::Status { status, retry_after },
        Effect::Revoke => Fault::Status { status: 401, retry_after: None },
        Effect::ToolError { message } => Fault::Result(translate::tool_error(&message)),
        Effect::LoseReply => Fault::LoseReply,
        Effect::CutStream { after_bytes } => Fault::CutStream { after_bytes },
        Effect::SlowStream { delay, bytes } => Fault::SlowStream { delay, bytes },
        Effect::Corrupt => Fault::Corrupt,
        Effect::ForgetSession => Fault::ForgetSession,
        Effect::HideTool => return None,
    })
}
