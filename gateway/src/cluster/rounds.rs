//! The cluster's thread: it keeps a connection to Valkey, and ten times a second compares what both hold.
//!
//! Asking, where it could subscribe, costs one small script a round. In return no message can be missed, and a
//! restart of Valkey, a failover and a first start are all the same case.

use std::{
    convert::Infallible,
    io,
    sync::{Arc, LazyLock, atomic::Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use policy::Faults;
use redis::Script;
use tokio::{
    sync::{mpsc, oneshot},
    time::{sleep, timeout},
};

use super::{
    CALL_PATIENCE, Cluster, ClusterError, Millis, PATIENCE, POLL,
    faults::FaultRecord,
    ledger::{Record, VERSION},
    limits::{RefillRequest, Refiller},
    members::{HEARTBEAT, Heartbeat},
    revocations::{OnRevocation, Revocations, Revoked},
    sessions,
    valkey::{MAX_RECORD, Valkey},
    writers::{Writer, Writers},
};
use crate::{
    client::Sessions,
    snapshot::{Lifecycle, Snapshots},
};

const RECONNECT: Duration = Duration::from_millis(250);

static PEEK: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("peek.lua")));

/// What this replica keeps alike with the others.
pub(crate) struct LocalState {
    pub snapshots: Arc<Snapshots>,
    pub lifecycle: Arc<Lifecycle>,
    pub faults: Arc<Faults>,
    pub sessions: Arc<Sessions>,
    pub audit: audit::Log,
    pub on_revocation: OnRevocation,
}

/// The work of a [`Cluster`], not yet started.
pub(crate) struct Driver {
    pub(super) cluster: Arc<Cluster>,
    pub(super) wanted_rounds: mpsc::Receiver<oneshot::Sender<()>>,
    pub(super) asked: mpsc::Receiver<RefillRequest>,
}

pub(crate) struct Membership {
    leave: oneshot::Sender<()>,
    has_left: oneshot::Receiver<()>,
}

impl Membership {
    /// Gives leases back and publishes the last changes, if Valkey is at hand.
    pub async fn end(self) {
        drop(self.leave);
        let _ = self.has_left.await;
    }
}

impl Driver {
    /// On a thread of its own, so that no reload or catalog delays a call that waits for a lease.
    pub fn start(self, local: LocalState) -> io::Result<Membership> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (leave, leaving) = oneshot::channel::<()>();
        let (left, has_left) = oneshot::channel::<()>();
        thread::Builder::new().name("cluster".into()).spawn(move || {
            runtime.block_on(self.run(&local, leaving));
            runtime.shutdown_background();
            drop(left);
        })?;
        Ok(Membership { leave, has_left })
    }

    async fn run(self, local: &LocalState, leaving: oneshot::Receiver<()>) {
        let Self { cluster, wanted_rounds: wanted, mut asked } = self;
        let revocations = Revocations::default();
        let writers = Writers::default();
        let mut rounds =
            Rounds { cluster: &cluster, local, wanted, revocations, writers, last_beat: None, last_event: None };
        let stock = async {
            let mut refiller = Refiller::new(&cluster);
            tokio::select! {
                () = refiller.serve(&mut asked) => {}
                _ = leaving => {}
            }
            refiller.give_all_back().await;
            if cluster.is_prompt.load(Relaxed) {
                cluster.exchange().await;
            }
            cluster.beat(local, true);
            cluster.promptly(async |valkey| cluster.members.exchange(valkey, &[], cluster.now()).await).await;
        };
        tokio::select! {
            () = rounds.keep_connected() => {}
            () = stock => {}
        }
    }
}

struct Rounds<'a> {
    cluster: &'a Cluster,
    local: &'a LocalState,
    wanted: mpsc::Receiver<oneshot::Sender<()>>,
    revocations: Revocations,
    writers: Writers,
    last_beat: Option<Instant>,
    last_event: Option<String>,
}

/// The time, the versions of the ledgers, and the session events, each with its id.
type Peeked = (Millis, [Vec<u8>; 4], Vec<(String, Vec<u8>)>);

impl Rounds<'_> {
    async fn keep_connected(&mut self) {
        loop {
            let Err(error) = self.stay_connected().await;
            self.cluster.valkey.store(None);
            self.cluster.note(Some(error));
            self.cluster.joined.send_replace(true);
            while self.wanted.try_recv().is_ok() {}
            sleep(RECONNECT).await;
        }
    }

    async fn stay_connected(&mut self) -> Result<Infallible, ClusterError> {
        let connected = timeout(2 * PATIENCE, self.cluster.address.connect()).await;
        let (valkey, driver) = connected.map_err(|_| ClusterError::Slow)??;
        self.last_beat = None;
        self.last_event = None;
        tokio::select! {
            () = driver => Err(ClusterError::Closed),
            ended = self.repeat(Arc::new(valkey)) => ended,
        }
    }

    async fn repeat(&mut self, valkey: Arc<Valkey>) -> Result<Infallible, ClusterError> {
        let cluster = self.cluster;
        let mut waiting = Vec::<oneshot::Sender<()>>::new();
        loop {
            let delay = self.round(&valkey).await?;
            cluster.valkey.store(Some(valkey.clone()));
            // Between the two, calls go on as they were, so that a Valkey near the bound does not delay one after another.
            if delay < CALL_PATIENCE / 2 {
                cluster.note(None);
            } else if delay > CALL_PATIENCE || !cluster.is_prompt.load(Relaxed) {
                cluster.note(Some(ClusterError::Slow));
            }
            cluster.joined.send_if_modified(|joined| !std::mem::replace(joined, true));
            waiting.drain(..).for_each(|done| _ = done.send(()));
            let _ = timeout(POLL, self.wanted.recv_many(&mut waiting, 256)).await;
        }
    }

    /// Returns how long Valkey took over its first answer.
    async fn round(&mut self, valkey: &Valkey) -> Result<Duration, ClusterError> {
        let LocalState { snapshots, lifecycle, sessions, on_revocation, .. } = self.local;
        let cluster = self.cluster;
        let started = Instant::now();
        let (now, [revoked, faults, writers, members], events) = self.peek(valkey).await?;
        let delay = started.elapsed();
        cluster.clock_offset.store(now.saturating_sub(jiff::Timestamp::now().as_millisecond()), Relaxed);

        self.revocations.offer(cluster, &snapshots.config());
        cluster.revocations.exchange(valkey, &revoked, now).await?;
        self.revocations.take_up(cluster, snapshots, on_revocation).await;

        cluster.faults.ledger.exchange(valkey, &faults, now).await?;
        cluster.settle_faults(&self.local.faults, snapshots, lifecycle.started, valkey).await?;

        self.last_event.get_or_insert_with(|| format!("{now}-0"));
        for (id, mut sealed) in events {
            cluster.hear_events(sessions, valkey, &mut sealed);
            self.last_event = Some(id);
        }
        cluster.send_events(valkey).await?;

        cluster.writers.exchange(valkey, &writers, now).await?;
        self.writers.compare(cluster, &snapshots.load_full());

        // Someone's beat changes this ledger in most rounds, so it is read only along with our own.
        if self.last_beat.is_none_or(|last| last.elapsed() >= HEARTBEAT) {
            self.last_beat = Some(started);
            cluster.beat(self.local, false);
            cluster.members.exchange(valkey, &members, now).await?;
        }
        Ok(delay)
    }

    async fn peek(&self, valkey: &Valkey) -> Result<Peeked, ClusterError> {
        let topics = [sessions::TOPIC, Revoked::TOPIC, FaultRecord::TOPIC, Writer::TOPIC, Heartbeat::TOPIC];
        let mut script = PEEK.key(&topics.map(|topic| valkey.key(topic)));
        valkey.run(script.arg((self.last_event.as_deref().unwrap_or("$"), MAX_RECORD, VERSION))).await
    }
}
