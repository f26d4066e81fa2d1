//! Adds and removes faults, and says which one strikes a request. `upstream` acts it out.

use std::{sync::Arc, time::Instant};

use audit::{Outcome, OutcomeKind};
use policy::{FaultError, FaultId, FaultKind, FaultSpec, Faults, Hit, LiveFault, Selection};

use crate::{
    cluster::Cluster,
    record::{ChangeLog, Operator},
    snapshot::Snapshots,
};

#[derive(Debug, thiserror::Error)]
pub enum ChaosError {
    #[error("chaos mode is off: set `enabled = true` under [chaos] in the configuration")]
    Disabled,
    #[error(transparent)]
    Invalid(#[from] FaultError),
    #[error("the change cannot be recorded, so it was not made: {0}")]
    Unrecorded(#[from] audit::Unavailable),
}

pub struct Chaos {
    pub(crate) faults: Arc<Faults>,
    pub(crate) snapshots: Arc<Snapshots>,
    pub(crate) cluster: Option<Arc<Cluster>>,
    pub(crate) changes: ChangeLog,
    /// Each call that a fault has struck holds a clone while it runs.
    pub(crate) struck: Arc<()>,
}

impl Chaos {
    /// The faults in force, oldest first.
    pub fn list(&self) -> Vec<LiveFault> {
        self.faults.list(Instant::now())
    }

    /// How many calls that a fault has struck are running on this replica. They outlive the fault.
    pub fn struck_calls(&self) -> usize {
        Arc::strong_count(&self.struck) - 1
    }

    /// Returns once the fault is recorded, and in force on every replica.
    pub async fn add(&self, spec: FaultSpec, by: Operator<'_>) -> Result<LiveFault, ChaosError> {
        if !self.snapshots.config().chaos.enabled {
            return Err(ChaosError::Disabled);
        }
        let spec = policy::Fault::new(spec)?.spec().clone();
        let recorded = self.changes.begin(by, "faults/add", upstream_of(&spec), &as_json(&spec)).await?;
        let added = self.faults.add(spec, Instant::now());
        let (kind, detail) = match &added {
            Ok(fault) => (OutcomeKind::Ok, describe(fault)),
            Err(error) => (OutcomeKind::Refused, error.to_string()),
        };
        recorded.complete(&Outcome { kind, detail: &detail, ..Outcome::default() });
        self.snapshots.show_faults(&self.faults);
        let fault = added?;
        if let Some(cluster) = &self.cluster {
            cluster.share_fault(&fault);
            cluster.spread().await;
        }
        Ok(fault)
    }

    /// Removes one fault, or with no `id` all, and returns them. A broken audit log never keeps a fault alive.
    pub async fn remove(&self, id: Option<&str>, by: Operator<'_>) -> Vec<LiveFault> {
        // The fault may be one that another replica has only just added.
        if let Some(cluster) = &self.cluster {
            cluster.exchange().await;
        }
        let removed = self.end(id);
        for fault in &removed {
            let upstream = upstream_of(&fault.spec);
            if let Err(error) = self.changes.record(by, "faults/remove", upstream, &describe(fault)).await {
                tracing::error!(%error, fault = &*fault.id, "a fault was removed, but that could not be recorded");
            }
        }
        if let Some(cluster) = &self.cluster {
            cluster.spread().await;
        }
        removed
    }

    /// Ends one fault, or with no `id` all, on every replica.
    pub(crate) fn end(&self, id: Option<&str>) -> Vec<LiveFault> {
        let now = Instant::now();
        let ended = id.map_or_else(|| self.faults.clear(now), |id| self.faults.remove(id, now).into_iter().collect());
        self.cluster.iter().for_each(|cluster| ended.iter().for_each(|fault| cluster.end_fault(&fault.id)));
        self.snapshots.show_faults(&self.faults);
        ended
    }

    /// The fault that strikes this request, if any. It waits only for one with a `count`, which a fleet has in common.
    pub(crate) async fn pick(&self, request: Selection<'_>) -> Option<Hit> {
        while !self.faults.is_empty() {
            let hit = self.faults.pick(request, Instant::now())?;
            match &self.cluster {
                Some(cluster) if !Box::pin(cluster.confirm_hit(&self.faults, &hit)).await => {}
                _ => return Some(hit),
            }
        }
        None
    }

    /// Counts the call of a hidden tool as a hit. A fault that hides has no `count`, and so nothing to wait for.
    pub(crate) fn pick_hidden(&self, request: Selection<'_>) -> Option<(FaultKind, FaultId)> {
        let hit = self.faults.pick(request, Instant::now())?;
        self.cluster.iter().for_each(|cluster| cluster.report_hit(&hit));
        Some((hit.kind, hit.id))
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
