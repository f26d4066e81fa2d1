//! Makes replicas act as one, through Valkey.
//!
//! Valkey is a meeting place and never the only copy: each replica holds all that the fleet shares, in a `Ledger` for
//! each topic, and puts back what Valkey lacks. One thread runs the `rounds` that keep the two alike, and restocks the
//! leases on which calls draw for their rate `limits`. Without Valkey every call goes on as on a lone gateway.

mod faults;
mod ledger;
mod limits;
mod members;
mod revocations;
mod rounds;
mod sessions;
mod valkey;
mod writers;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicI64, Ordering::Relaxed},
    },
    time::Duration,
};

use arc_swap::ArcSwapOption;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{sleep, timeout},
};

use self::{
    ledger::Ledger,
    rounds::Driver,
    valkey::{Address, Valkey},
};
pub(crate) use self::{
    limits::count,
    rounds::{LocalState, Membership},
    sessions::SessionEvent,
};
pub use self::{
    members::{ClusterStatus, Replica},
    valkey::ClusterError,
};

/// The time between rounds.
const POLL: Duration = Duration::from_millis(100);
/// How long a call waits for an answer from Valkey. After one that is late, no call waits until Valkey is prompt again.
const CALL_PATIENCE: Duration = Duration::from_millis(250);
/// How long anything but a call waits for Valkey.
const PATIENCE: Duration = Duration::from_secs(1);

/// Milliseconds since 1970, on Valkey's clock.
type Millis = i64;

pub(crate) struct Cluster {
    /// Tells this process from every other, earlier ones on this node included.
    pub instance: String,
    address: Address,
    /// Set while connected.
    valkey: ArcSwapOption<Valkey>,
    /// Whether calls may wait for Valkey. If not, `trouble` says why.
    is_prompt: AtomicBool,
    trouble: Mutex<Option<String>>,
    /// Valkey's clock less ours.
    clock_offset: AtomicI64,
    /// Set once the first attempt to catch up has ended, either way.
    pub joined: watch::Sender<bool>,
    /// Asks for a round, and hears of its end.
    rounds: mpsc::Sender<oneshot::Sender<()>>,
    asks: mpsc::Sender<limits::RefillRequest>,
    members: Ledger<members::Heartbeat>,
    revocations: Ledger<revocations::Revoked>,
    faults: faults::SharedFaults,
    writers: Ledger<writers::Writer>,
    outbox: sessions::Outbox,
}

impl Cluster {
    /// Reaches nothing until the [`Driver`] is started.
    pub fn new(settings: &config::Cluster) -> Result<(Arc<Self>, Driver), ClusterError> {
        let (rounds, wanted_rounds) = mpsc::channel(256);
        let (asks, asked) = mpsc::channel(1 << 16);
        let cluster = Arc::new(Self {
            instance: config::generate_secret("")?.expose()[..12].into(),
            address: Address::new(settings)?,
            valkey: ArcSwapOption::empty(),
            is_prompt: false.into(),
            trouble: None.into(),
            clock_offset: 0.into(),
            joined: watch::Sender::new(false),
            rounds,
            asks,
            members: Ledger::default(),
            revocations: Ledger::default(),
            faults: Default::default(),
            writers: Ledger::default(),
            outbox: Default::default(),
        });
        Ok((cluster.clone(), Driver { cluster, wanted_rounds, asked }))
    }

    fn has_joined(&self) -> bool {
        *self.joined.borrow()
    }

    /// Returns once this replica has caught up with the fleet, or has found that it cannot.
    pub async fn joined(&self) {
        let _ = self.joined.subscribe().wait_for(|joined| *joined).await;
    }

    /// Runs a whole round. False if Valkey was not reached.
    pub async fn exchange(&self) -> bool {
        let (done, ended) = oneshot::channel();
        self.valkey.load().is_some()
            && self.rounds.try_send(done).is_ok()
            && timeout(2 * PATIENCE, ended).await.is_ok_and(|ended| ended.is_ok())
    }

    /// Publishes this replica's changes, and leaves the others the time to take them up. False if they will hear later.
    pub async fn spread(&self) -> bool {
        let is_published = self.exchange().await;
        if is_published {
            sleep(POLL * 2).await;
        }
        is_published
    }

    fn now(&self) -> Millis {
        Timestamp::now().as_millisecond().saturating_add(self.clock_offset.load(Relaxed))
    }

    /// Runs `request` for a call that is waiting. `None` if the call has to do without.
    async fn promptly<T>(&self, request: impl AsyncFnOnce(&Valkey) -> Result<T, ClusterError>) -> Option<T> {
        let valkey = self.valkey.load_full().filter(|_| self.is_prompt.load(Relaxed))?;
        let answer = timeout(CALL_PATIENCE, request(&valkey)).await.unwrap_or(Err(ClusterError::Slow));
        answer.map_err(|error| self.note(Some(error))).ok()
    }

    /// Logs only a change.
    fn note(&self, error: Option<ClusterError>) {
        let mut trouble = self.trouble.lock();
        let cause = error.map(|error| self.address.describe(&error));
        let was_prompt = self.is_prompt.swap(cause.is_none(), Relaxed);
        match &cause {
            Some(cause) if trouble.is_none() => {
                tracing::warn!(cause, "Valkey is out of reach: calls go on under this replica's own limits");
            }
            None if !was_prompt => tracing::info!("connected to the cluster"),
            _ => {}
        }
        *trouble = cause;
    }
}
