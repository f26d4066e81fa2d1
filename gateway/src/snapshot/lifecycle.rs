//! Whether the gateway is ready for traffic, and how far it has got in stopping.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU8, Ordering::Relaxed},
    },
    time::{Instant, SystemTime},
};

use tokio::sync::watch;

use super::Snapshots;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Serving,
    /// Not ready, so that balancers turn away, but still serving.
    Leaving,
    /// Taking no connection, and finishing the calls in flight.
    Draining,
}

pub(crate) struct Lifecycle {
    pub started: SystemTime,
    /// The form in which pingora wants to hear of [`Phase::Draining`].
    pub draining: watch::Sender<bool>,
    phase: AtomicU8,
    snapshots: Arc<Snapshots>,
    audit: audit::Log,
    /// In a cluster, whether this replica has caught up with the others.
    joined: Option<watch::Receiver<bool>>,
}

impl Lifecycle {
    pub fn new(snapshots: Arc<Snapshots>, audit: audit::Log, joined: Option<watch::Receiver<bool>>) -> Self {
        let phase = AtomicU8::new(Phase::Serving as u8);
        Self { started: SystemTime::now(), draining: watch::Sender::new(false), phase, snapshots, audit, joined }
    }

    pub fn phase(&self) -> Phase {
        [Phase::Serving, Phase::Leaving, Phase::Draining][usize::from(self.phase.load(Relaxed))]
    }

    pub fn enter(&self, phase: Phase) {
        self.phase.store(phase as u8, Relaxed);
        if phase == Phase::Draining {
            self.draining.send_replace(true);
            self.snapshots.wake(|_| true);
        }
    }

    /// Whether to send it traffic. An upstream that is down does not count: the others still work.
    pub fn is_ready(&self) -> bool {
        let snapshot = self.snapshots.load();
        let mut awaited = snapshot.sources.values().filter_map(|source| source.awaited);
        let is_starting = awaited.any(|awaited| Instant::now() < awaited.by_lists);
        let has_joined = self.joined.as_ref().is_none_or(|joined| *joined.borrow());
        let knows_keys = !snapshot.config.lacks_stored_keys();
        self.phase() == Phase::Serving && !is_starting && has_joined && knows_keys && !self.audit.is_refusing()
    }
}
