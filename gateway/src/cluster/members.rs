//! Who is in the fleet, and how each differs from this replica.

use std::{sync::Arc, time::Duration};

use audit::Running;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Cluster, Millis, ledger::Record, rounds::LocalState};
use crate::snapshot::{Lifecycle, Snapshot};

pub(super) const HEARTBEAT: Duration = Duration::from_millis(500);
const GONE_AFTER: Millis = 5000;
/// How many of its running calls a replica names in each beat.
const MOST_RUNNING: usize = 20;

#[derive(Debug, Serialize, Deserialize)]
pub struct ClusterStatus {
    pub connected: bool,
    /// Why it is not connected.
    pub error: Option<String>,
    /// This replica, and those that it has heard from in the last seconds, by name.
    pub replicas: Vec<Replica>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Replica {
    pub node: Arc<str>,
    pub version: String,
    pub config_digest: Arc<str>,
    pub ready: bool,
    pub started: Timestamp,
    /// Whether it is the one that answers.
    pub this: bool,
    /// Which of `configuration`, `secrets` and `toolweir.lock` are not as on the one that answers.
    pub differs: Vec<String>,
}

impl ClusterStatus {
    pub fn skewed(&self) -> impl Iterator<Item = &Replica> {
        self.replicas.iter().filter(|replica| !replica.differs.is_empty())
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Heartbeat {
    instance: String,
    number: u64,
    at: Millis,
    started: Timestamp,
    has_left: bool,
    node: Arc<str>,
    version: String,
    ready: bool,
    config: Arc<str>,
    secrets: String,
    lock: String,
    #[serde(default)]
    running: Option<Running>,
}

impl Record for Heartbeat {
    const TOPIC: &str = "replicas";

    fn name(&self) -> String {
        self.instance.clone()
    }

    fn rank(&self) -> impl Ord {
        self.number
    }

    fn expires(&self) -> Millis {
        self.at.saturating_add(GONE_AFTER)
    }
}

impl Cluster {
    fn own_beat(&self, snapshot: &Snapshot, lifecycle: &Lifecycle) -> Heartbeat {
        let last = self.members.get(&self.instance);
        Heartbeat {
            instance: self.instance.clone(),
            number: last.map_or(0, |last| last.number + 1).max(self.now().unsigned_abs()),
            at: self.now(),
            started: lifecycle.started.try_into().unwrap_or_default(),
            has_left: false,
            node: snapshot.config.audit.node.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            ready: lifecycle.is_ready(),
            config: snapshot.config.digest.clone(),
            secrets: snapshot.config.secrets_digest.as_ref().map(|it| it.expose().into()).unwrap_or_default(),
            lock: snapshot.lock.digest.clone(),
            running: None,
        }
    }

    pub(super) fn beat(&self, local: &LocalState, has_left: bool) {
        let mut running = local.audit.running();
        running.iter_mut().for_each(|running| running.calls.truncate(MOST_RUNNING));
        self.members.offer(Heartbeat { has_left, running, ..self.own_beat(&local.snapshots.load(), &local.lifecycle) });
    }

    /// The last beat of each other replica that is there.
    fn others(&self) -> Vec<Heartbeat> {
        let now = self.now();
        self.members
            .select(|it| (it.instance != self.instance && !it.has_left && now < it.expires()).then(|| it.clone()))
    }

    /// Each other replica's name, and the calls that it last said it was running.
    pub fn running_elsewhere(&self) -> impl Iterator<Item = (Arc<str>, Option<Running>)> + use<> {
        self.others().into_iter().map(|beat| (beat.node, beat.running))
    }

    pub fn status(&self, snapshot: &Snapshot, lifecycle: &Lifecycle) -> ClusterStatus {
        let own = self.own_beat(snapshot, lifecycle);
        let now = self.now();
        let mut beats = self.others();
        beats.push(own.clone());
        // One that was killed is not listed beside its successor.
        let is_replaced = |old: &Heartbeat| {
            let follows = |new: &Heartbeat| new.node == old.node && new.started > old.started;
            now - old.at > 4 * HEARTBEAT.as_millis() as Millis && beats.iter().any(follows)
        };
        let mut replicas: Vec<_> = beats.iter().filter(|it| !is_replaced(it)).map(|it| it.seen_from(&own)).collect();
        replicas.sort_by(|a, b| (&a.node, a.started).cmp(&(&b.node, b.started)));
        let error = self.trouble.lock().clone();
        ClusterStatus { connected: error.is_none() && self.has_joined(), error, replicas }
    }
}

impl Heartbeat {
    fn seen_from(&self, own: &Self) -> Replica {
        // Other settings count towards the digest of the secrets, which therefore says nothing more once they differ.
        let differences = [
            ("configuration", self.config != own.config),
            ("secrets", self.config == own.config && self.secrets != own.secrets),
            ("toolweir.lock", self.lock != own.lock),
        ];
        Replica {
            node: self.node.clone(),
            version: self.version.clone(),
            config_digest: self.config.clone(),
            ready: self.ready,
            started: self.started,
            this: self.instance == own.instance,
            differs: differences.into_iter().filter(|(_, differs)| *differs).map(|(what, _)| what.into()).collect(),
        }
    }
}
