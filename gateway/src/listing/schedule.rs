//! When an upstream's lists are to be fetched: on its notices, when they go stale, and again after a failure.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use dashmap::DashMap;
use mcp::ListKind;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};
use upstream::{Backoff, Failure, FailureKind, Listing, Notice, Owner, Status, Upstream};

use super::personal::Attempts;
use crate::client::CallerId;

/// However short its time to live, a list is fetched no more often than this.
const FRESH_AT_LEAST: Duration = Duration::from_secs(2);
/// How often a list with no time to live is fetched: where changes are not announced, and in case one was missed.
const POLL: Duration = Duration::from_secs(30);
const POLL_ANNOUNCED: Duration = Duration::from_mins(10);
/// How long after a change is announced a client's list may wait for it, however slow the server is.
const ANNOUNCED_PATIENCE: Duration = Duration::from_millis(250);
/// How old the catalog of an upstream with no running process must be for a client's list to have it fetched again.
/// A shorter `idle_timeout` takes its place, as callers then get fresh processes that much sooner.
const DORMANT_FRESH: Duration = Duration::from_mins(5);

pub(super) type Kinds = BTreeSet<ListKind>;

/// What the notices so far call for. Repeats fold into one, so a flood of them takes no memory.
#[derive(Default)]
pub(super) struct Work {
    /// By the session whose lists they are. `None` is the gateway's own, which feeds the catalog.
    pub stale: HashMap<Option<Owner>, Kinds>,
    pub ended: Vec<Owner>,
}

#[derive(Default)]
pub(crate) struct Schedule {
    work: Mutex<Work>,
    has_work: Notify,
    /// One for each of the catalog's lists.
    plans: Mutex<[Plan; 4]>,
    /// The changes that have yet to be fetched, by the caller that they concern.
    announced: Mutex<HashMap<(Option<CallerId>, ListKind), Announced>>,
    has_announced: AtomicBool,
    /// Whether the catalog is due, but takes a new process and so waits until a client asks for a list.
    awaits_demand: AtomicBool,
    taken_in: Notify,
    /// For an upstream whose credential differs by caller.
    pub(super) personal: DashMap<CallerId, Arc<Attempts>, foldhash::fast::RandomState>,
}

struct Announced {
    first: Instant,
    last: Instant,
}

#[derive(Default)]
struct Plan {
    due: Option<Instant>,
    /// When the last fetch ended, and how long the next was to wait.
    last: Option<(Instant, Duration)>,
    backoff: Backoff,
    /// Why the last fetch failed, if it did.
    failure: Option<Failure>,
}

impl Schedule {
    pub(super) fn note(&self, notice: Notice) {
        match notice {
            Notice::Announced { owner, kind } => {
                let now = Instant::now();
                let mut announced = self.announced.lock();
                // One notification stands for both resources and their templates.
                for kind in ListKind::ALL.into_iter().filter(|other| other.changed() == kind.changed()) {
                    announced
                        .entry((caller_of(owner.as_ref()), kind))
                        .or_insert(Announced { first: now, last: now })
                        .last = now;
                    self.work.lock().stale.entry(owner.clone()).or_default().insert(kind);
                }
                self.has_announced.store(true, Relaxed);
            }
            Notice::Stale { owner } => self.work.lock().stale.entry(owner).or_default().extend(ListKind::ALL),
            Notice::Ended(owner) => self.work.lock().ended.push(owner),
            Notice::CredentialChanged(caller) => drop(self.personal.remove(&caller)),
        }
        self.has_work.notify_one();
    }

    /// Waits for a notice, or for a list to go stale. Cancel-safe.
    pub(super) async fn next(&self, upstream: &Upstream) -> Work {
        let due = self.plans.lock().iter().filter_map(|plan| plan.due).min();
        let _ = timeout_at(due.unwrap_or_else(|| Instant::now() + POLL_ANNOUNCED), self.has_work.notified()).await;
        let mut work = std::mem::take(&mut *self.work.lock());
        // An upstream that is down sends a notice when it is back.
        let is_ready = upstream.status() == Status::Ready;
        let is_dormant = upstream.is_dormant();
        for (kind, plan) in ListKind::ALL.into_iter().zip(&mut *self.plans.lock()) {
            if plan.due.take_if(|due| *due <= Instant::now()).is_none() || !is_ready {
                continue;
            }
            // Without its tools an upstream counts as down, which is worth a process to end.
            let is_urgent = kind == ListKind::Tools && plan.failure.is_some();
            let Some((fetched, pause)) = plan.last.filter(|_| is_dormant && !is_urgent) else {
                work.stale.entry(None).or_default().insert(kind);
                continue;
            };
            // The callers' own processes are asked instead, each for its own caller.
            for owner in upstream.owners() {
                work.stale.entry(Some(owner)).or_default().insert(kind);
            }
            plan.due = Some(Instant::now() + pause.clamp(POLL, DORMANT_FRESH));
            self.awaits_demand
                .fetch_or(fetched.elapsed() >= DORMANT_FRESH.min(upstream.config().idle_timeout), Relaxed);
        }
        work
    }

    pub fn awaits_demand(&self) -> bool {
        self.awaits_demand.load(Relaxed)
    }

    /// A client has asked for a list. It is answered from the catalog, and hears of any change that a fetch finds.
    pub fn note_demand(&self) {
        if self.awaits_demand.swap(false, Relaxed) {
            self.note(Notice::Stale { owner: None });
        }
    }

    /// Decides from the outcome of a fetch when the catalog's list is fetched again.
    pub(super) fn plan_next(&self, kind: ListKind, outcome: &Result<Listing, Failure>) {
        let plan = &mut self.plans.lock()[kind as usize];
        let pause = match outcome {
            Ok(listing) => {
                plan.backoff = Backoff::default();
                let poll = if listing.is_announced { POLL_ANNOUNCED } else { POLL };
                let ttl = listing.ttl.filter(|ttl| !ttl.is_zero()).map(|ttl| ttl.clamp(FRESH_AT_LEAST, POLL_ANNOUNCED));
                listing.is_advertised.then(|| ttl.unwrap_or(poll).mul_f32(1.0 + fastrand::f32() / 10.0))
            }
            Err(Failure { kind: FailureKind::RateLimited { retry_after: Some(wait) }, .. }) => {
                Some(plan.backoff.next(POLL).max(POLL_ANNOUNCED.min(*wait)))
            }
            Err(_) => Some(plan.backoff.next(POLL)),
        };
        plan.due = pause.map(|pause| Instant::now() + pause);
        plan.last = pause.map(|pause| (Instant::now(), pause));
        self.awaits_demand.store(false, Relaxed);
        plan.failure = outcome.as_ref().err().cloned();
        self.has_work.notify_one();
    }

    pub(super) fn failure(&self, kind: ListKind) -> Option<Failure> {
        self.plans.lock()[kind as usize].failure.clone()
    }

    pub fn has_announced_changes(&self) -> bool {
        self.has_announced.load(Relaxed)
    }

    /// Waits, briefly, until the announced changes to this caller's list have been fetched. A tool may add others, and
    /// an agent may list them the moment that tool returns. The server itself would show them.
    pub async fn caught_up(&self, caller: &CallerId, kind: ListKind) {
        let announced_at = || {
            let announced = self.announced.lock();
            [None, Some(caller.clone())]
                .into_iter()
                .filter_map(|whose| Some(announced.get(&(whose, kind))?.first))
                .max()
        };
        let Some(until) = announced_at().map(|at| at + ANNOUNCED_PATIENCE).filter(|it| Instant::now() < *it) else {
            return;
        };
        loop {
            let taken_in = self.taken_in.notified();
            if announced_at().is_none() || timeout_at(until, taken_in).await.is_err() {
                return;
            }
        }
    }

    /// A fetch of these lists that began at `started` has ended.
    pub(super) fn taken_in(&self, owner: Option<&Owner>, kinds: &Kinds, started: Instant) {
        let mut announced = self.announced.lock();
        for key in kinds.iter().map(|kind| (caller_of(owner), *kind)) {
            if announced.get(&key).is_some_and(|change| change.last <= started) {
                announced.remove(&key);
            }
        }
        self.has_announced.store(!announced.is_empty(), Relaxed);
        self.taken_in.notify_waiters();
    }
}

fn caller_of(owner: Option<&Owner>) -> Option<CallerId> {
    owner.map(|owner| owner.caller.clone())
}
