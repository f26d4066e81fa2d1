//! What all requests share.

use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU8, Ordering::Relaxed},
    },
    time::Instant,
};

use arc_swap::{ArcSwap, ArcSwapOption};
use audit::{Durability, Intent, Outcome, Recorded};
use config::Config;
use parking_lot::Mutex;
use policy::Faults;
use tokio::sync::watch;

use crate::{
    cluster::Cluster, listener::Tls, pipeline::ParkedCalls, questions::Waiting, quota::Quotas, reload::Reloader,
    seal::Sealer, session::Sessions, snapshot::Snapshot, tasks::LegacyTasks, telemetry::Telemetry,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Serving,
    /// Not ready, so that balancers turn away, but still serving.
    Leaving,
    /// Taking no connection, and finishing the calls in flight.
    Draining,
}

/// Who makes an administrative change.
#[derive(Clone, Copy, Debug)]
pub struct Operator<'a> {
    pub actor: &'a str,
    pub address: &'a str,
}

pub struct Gateway {
    pub(crate) snapshot: ArcSwap<Snapshot>,
    /// Signals each new snapshot and phase.
    pub(crate) changes: watch::Sender<()>,
    /// The form in which pingora wants to hear of [`Phase::Draining`].
    pub(crate) draining: watch::Sender<bool>,
    pub(crate) audit: audit::Log,
    pub(crate) cluster: Option<Arc<Cluster>>,
    pub(crate) faults: Faults,
    pub(crate) sealer: Sealer,
    pub(crate) quotas: Quotas,
    pub(crate) sessions: Sessions,
    pub(crate) waiting: Waiting,
    pub(crate) parked: ParkedCalls,
    pub(crate) legacy_tasks: LegacyTasks,
    pub(crate) tls: ArcSwapOption<Tls>,
    pub(crate) reloader: Reloader,
    pub(crate) telemetry: Telemetry,
    pub(crate) data_dir: PathBuf,
    phase: AtomicU8,
    /// Held by whoever makes the next snapshot. Requests never take it.
    updating: Mutex<()>,
}

impl Gateway {
    pub(crate) fn new(
        snapshot: Snapshot,
        reloader: Reloader,
        audit: audit::Log,
        sealer: Sealer,
        telemetry: Telemetry,
        cluster: Option<Arc<Cluster>>,
    ) -> Self {
        Self {
            data_dir: snapshot.config.server.data_dir.clone(),
            snapshot: ArcSwap::from_pointee(snapshot),
            changes: watch::Sender::new(()),
            draining: watch::Sender::new(false),
            audit,
            cluster,
            faults: Faults::new(),
            sealer,
            quotas: Quotas::new(),
            sessions: Sessions::default(),
            waiting: Waiting::default(),
            parked: ParkedCalls::default(),
            legacy_tasks: LegacyTasks::default(),
            tls: ArcSwapOption::empty(),
            reloader,
            telemetry,
            phase: AtomicU8::new(Phase::Serving as u8),
            updating: Mutex::new(()),
        }
    }

    /// The configuration in force.
    pub fn config(&self) -> Arc<Config> {
        self.snapshot.load().config.clone()
    }

    pub fn audit(&self) -> &audit::Log {
        &self.audit
    }

    pub fn phase(&self) -> Phase {
        [Phase::Serving, Phase::Leaving, Phase::Draining][usize::from(self.phase.load(Relaxed))]
    }

    pub(crate) fn enter(&self, phase: Phase) {
        self.phase.store(phase as u8, Relaxed);
        self.draining.send_if_modified(|draining| std::mem::replace(draining, phase == Phase::Draining) != *draining);
        self.changes.send_replace(());
    }

    /// Whether to send it traffic. An upstream that is down does not count: the others still work.
    pub fn is_ready(&self) -> bool {
        let (snapshot, now) = (self.snapshot.load(), Instant::now());
        let starting =
            snapshot.sources.values().any(|source| source.awaited.is_some_and(|awaited| now < awaited.by_lists));
        let joining = self.cluster.as_ref().is_some_and(|cluster| !cluster.has_joined());
        self.phase() == Phase::Serving && !starting && !joining && !self.audit.is_refusing()
    }

    /// Publishes a new snapshot, if `change` says that it changed anything.
    pub(crate) fn update(&self, change: impl FnOnce(&mut Snapshot) -> bool) {
        let _updating = self.updating.lock();
        let mut snapshot = Snapshot::clone(&self.snapshot.load());
        if change(&mut snapshot) {
            snapshot.is_settling = snapshot.sources.values().any(|source| source.awaited.is_some());
            self.snapshot.store(Arc::new(snapshot));
            self.changes.send_replace(());
        }
    }

    /// Writes an administrative change that has been made to the audit log, and waits until it is on disk.
    pub async fn record_change(
        &self,
        by: Operator<'_>,
        method: &str,
        upstream: &str,
        detail: &str,
    ) -> Result<(), audit::Unavailable> {
        let config = self.config();
        self.audit.record(&by.intent(&config, method, upstream, detail), &Outcome::default()).await.map(drop)
    }

    /// For a change that is made only once it is on disk. Its row says `ok` only if it is then completed so.
    pub async fn begin_change(
        &self,
        by: Operator<'_>,
        method: &str,
        upstream: &str,
        detail: &str,
    ) -> Result<Recorded, audit::Unavailable> {
        let config = self.config();
        self.audit.begin(&by.intent(&config, method, upstream, detail), Durability::Disk).await
    }
}

impl<'a> Operator<'a> {
    fn intent(self, config: &'a Config, method: &'a str, upstream: &'a str, detail: &'a str) -> Intent<'a> {
        let Self { actor, address } = self;
        let (kind, config_digest) = (audit::Kind::Admin, &*config.digest);
        Intent { kind, config_digest, actor, address, method, upstream, detail, ..Intent::default() }
    }
}
