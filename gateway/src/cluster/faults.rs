//! Faults that are added or removed on one replica, and their hits on all.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
    time::{Duration, Instant, SystemTime},
};

use parking_lot::Mutex;
use policy::{FaultId, FaultSpec, Faults, Hit, LiveFault};
use redis::Script;
use serde::{Deserialize, Serialize};

use super::{
    Cluster, ClusterError, Millis,
    ledger::{Ledger, Record},
    valkey::Valkey,
};
use crate::snapshot::Snapshots;

static HITS: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("hits.lua")));

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct FaultRecord {
    id: FaultId,
    added: Millis,
    expires: Millis,
    /// `None` once it has ended, which is remembered for as long as a replica could bring it back.
    spec: Option<FaultSpec>,
}

impl Record for FaultRecord {
    const TOPIC: &str = "faults";

    fn name(&self) -> String {
        self.id.to_string()
    }

    fn rank(&self) -> impl Ord {
        self.spec.is_none()
    }

    fn expires(&self) -> Millis {
        self.expires
    }
}

#[derive(Default)]
pub(super) struct SharedFaults {
    pub ledger: Ledger<FaultRecord>,
    /// The hits of each fault that this replica has put in force. Held while the ledger gains one or is compared with the board,
    /// or a fault that is just being added would pass for another replica's, and be added again.
    tallies: Mutex<HashMap<FaultId, Tally>>,
}

#[derive(Default, Clone, Copy)]
struct Tally {
    /// The fleet's hits, as last heard.
    known: u64,
    unreported: u64,
}

impl Cluster {
    pub fn share_fault(&self, fault: &LiveFault) {
        let mut tallies = self.faults.tallies.lock();
        tallies.entry(fault.id.clone()).or_default();
        let expires = self.now() + fault.time_left.as_millis() as Millis;
        let spec = Some(fault.spec.clone());
        self.faults.ledger.offer(FaultRecord { id: fault.id.clone(), added: self.now(), expires, spec });
    }

    pub fn end_fault(&self, id: &str) {
        if let Some(fault) = self.faults.ledger.get(id) {
            self.faults.ledger.offer(FaultRecord { spec: None, ..fault });
        }
    }

    /// Whether a hit on this replica stands. Only a fault with a `count` has to ask.
    pub async fn confirm_hit(&self, board: &Faults, hit: &Hit) -> bool {
        if let Some(count) = hit.count {
            let known = self.faults.tallies.lock().get(&hit.id).map_or(0, |tally| tally.known);
            let one = [(hit.id.clone(), Tally { known, unreported: 1 })];
            if let Some(&[total]) = self.promptly(async |valkey| add_hits(valkey, &one).await).await.as_deref() {
                self.note_hits(board, &hit.id, total, 0);
                return total <= count;
            }
        }
        self.report_hit(hit);
        true
    }

    /// The fleet hears of it with the next round.
    pub fn report_hit(&self, hit: &Hit) {
        self.faults.tallies.lock().entry(hit.id.clone()).or_default().unreported += 1;
    }

    fn note_hits(&self, board: &Faults, id: &str, total: u64, reported: u64) {
        board.raise_hits(id, total);
        if let Some(tally) = self.faults.tallies.lock().get_mut(id) {
            tally.known = tally.known.max(total);
            tally.unreported = tally.unreported.saturating_sub(reported);
        }
    }

    /// Makes this replica's board agree with the ledger.
    pub(super) async fn settle_faults(
        &self,
        board: &Arc<Faults>,
        snapshots: &Snapshots,
        started: SystemTime,
        valkey: &Valkey,
    ) -> Result<(), ClusterError> {
        let generation = board.generation();
        for fault in board.list(Instant::now()) {
            if self.faults.ledger.get(&fault.id).is_some_and(|shared| shared.spec.is_none()) {
                board.remove(&fault.id, Instant::now());
            }
        }
        let (live, tallies) = self.take_up(board, snapshots.config().chaos.enabled, started);
        if board.generation() != generation {
            snapshots.show_faults(board);
        }
        if tallies.is_empty() {
            return Ok(());
        }
        for (((id, tally), fault), total) in tallies.iter().zip(&live).zip(add_hits(valkey, &tallies).await?) {
            self.note_hits(board, id, total, tally.unreported);
            if fault.spec.as_ref().and_then(|spec| spec.count).is_some_and(|count| total >= count) {
                self.end_fault(id);
            }
        }
        Ok(())
    }

    /// Puts in force the live faults that are new here. Returns all live ones, and the tally of each.
    fn take_up(
        &self,
        board: &Faults,
        is_chaos_on: bool,
        started: SystemTime,
    ) -> (Vec<FaultRecord>, Vec<(FaultId, Tally)>) {
        let mut tallies = self.faults.tallies.lock();
        let now = self.now();
        let mut live: Vec<_> =
            self.faults.ledger.select(|it| (it.spec.is_some() && now < it.expires).then(|| it.clone()));
        // The board orders faults by this replica's clock, which may differ from Valkey's.
        let ago = |time: Millis| Duration::from_millis(u64::try_from(now.saturating_sub(time)).unwrap_or(0));
        let on_our_clock = |time| SystemTime::now().checked_sub(ago(time)).unwrap_or(SystemTime::UNIX_EPOCH);
        if !is_chaos_on {
            // A restart with chaos off ends them, as on a lone gateway. Later ones are those of replicas that have it on.
            live.drain(..).filter(|it| on_our_clock(it.added) < started).for_each(|it| self.end_fault(&it.id));
        }
        let take_up = |FaultRecord { id, added, expires, spec }: &FaultRecord| {
            let tally = tallies.remove(id).unwrap_or_else(|| {
                let added = on_our_clock(*added);
                let left = Duration::from_millis(expires.abs_diff(now));
                if let Some(Err(error)) = spec.clone().map(|spec| board.adopt(id, spec, added, left, Instant::now())) {
                    tracing::warn!(%error, fault = &**id, "another replica's fault is not in force here");
                }
                Tally::default()
            });
            (id.clone(), tally)
        };
        let current: Vec<_> = live.iter().map(take_up).collect();
        *tallies = current.iter().cloned().collect();
        (live, current)
    }
}

async fn add_hits(valkey: &Valkey, tallies: &[(FaultId, Tally)]) -> Result<Vec<u64>, ClusterError> {
    let mut script = HITS.prepare_invoke();
    for (id, tally) in tallies {
        script.key(valkey.key(format_args!("hits:{id}"))).arg((tally.known, tally.unreported));
    }
    valkey.run(&script).await
}
