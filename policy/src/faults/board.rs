//! The live faults, shared by all threads.

use std::{
    sync::{
        Arc,
        atomic::{
            AtomicBool, AtomicU64,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
    time::{Duration, Instant, SystemTime},
};

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use super::{Effect, Fault, FaultError, FaultKind, FaultSpec, Selection};

const MAX_FAULTS: usize = 1000;

/// Random, so that none comes up again after a restart or on another replica.
pub type FaultId = Arc<str>;

/// A fault that strikes one request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Hit {
    pub id: FaultId,
    pub kind: FaultKind,
    pub effect: Effect,
    /// After how many hits the fault ends.
    pub count: Option<u64>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct LiveFault {
    pub id: FaultId,
    /// With its defaults filled in.
    pub spec: FaultSpec,
    pub hits: u64,
    pub time_left: Duration,
}

/// Readers take no lock.
#[derive(Debug, Default)]
pub struct Faults {
    /// Oldest first.
    entries: ArcSwap<Vec<Arc<Installed>>>,
    any: AtomicBool,
    generation: AtomicU64,
    writing: Mutex<()>,
}

impl Faults {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn add(&self, spec: FaultSpec, now: Instant) -> Result<LiveFault, FaultError> {
        let fault = Fault::new(spec)?;
        let id = format!("{:012x}", fastrand::u64(..1 << 48)).into();
        self.insert(id, SystemTime::now(), now + fault.ttl(), fault, now)
    }

    /// Adds a fault that was added on another replica.
    pub fn adopt(
        &self,
        id: &FaultId,
        spec: FaultSpec,
        added_at: SystemTime,
        time_left: Duration,
        now: Instant,
    ) -> Result<LiveFault, FaultError> {
        self.insert(id.clone(), added_at, now + time_left, Fault::new(spec)?, now)
    }

    /// Counts other replicas' hits too, which may end the fault.
    pub fn raise_hits(&self, id: &str, to: u64) {
        if let Some(entry) = self.entries.load().iter().find(|entry| &*entry.id == id) {
            entry.hits.fetch_max(to, Relaxed);
        }
    }

    fn insert(
        &self,
        id: FaultId,
        added_at: SystemTime,
        expires: Instant,
        fault: Fault,
        now: Instant,
    ) -> Result<LiveFault, FaultError> {
        let entry = Arc::new(Installed { id, added_at, expires, fault, turns: 0.into(), hits: 0.into() });
        let added = entry.report(now);
        self.expire(now);
        self.edit(|entries| {
            if entries.len() >= MAX_FAULTS {
                return Err(FaultError::TooMany(MAX_FAULTS));
            }
            entries.insert(entries.partition_point(|older| older.added_at <= added_at), entry);
            Ok(added)
        })
    }

    /// The fault as it last stood, or `None` if it is not live.
    pub fn remove(&self, id: &str, now: Instant) -> Option<LiveFault> {
        self.take(now, |entry| &*entry.id == id).pop()
    }

    /// The faults that were live.
    pub fn clear(&self, now: Instant) -> Vec<LiveFault> {
        self.take(now, |_| true)
    }

    /// Oldest first.
    pub fn list(&self, now: Instant) -> Vec<LiveFault> {
        self.entries.load().iter().filter(|entry| entry.is_live(now)).map(|entry| entry.report(now)).collect()
    }

    /// The fault that strikes this request, if any. Ask once for each request: it counts.
    /// Newer faults get the first chance, but a hidden tool or a dropped upstream stays so.
    #[inline]
    pub fn pick(&self, request: Selection<'_>, now: Instant) -> Option<Hit> {
        if self.is_empty() { None } else { self.pick_among_live(request, now) }
    }

    /// Whether a `hide_tool` withdraws this tool from this key.
    pub fn hides(&self, key: Option<&str>, upstream: &str, tool: &str, now: Instant) -> bool {
        let call = Selection { upstream, method: "tools/call", tool: Some(tool), key };
        self.since(now, |fault| fault.spec().kind == FaultKind::HideTool && fault.selects(call)).is_some()
    }

    /// Since when a `drop` is certain to strike every request to this upstream, if one is.
    pub fn outage_since(&self, upstream: &str, now: Instant) -> Option<SystemTime> {
        let request = Selection { upstream, method: "tools/call", tool: None, key: None };
        self.since(now, |fault| fault.is_outage() && fault.selects(request))
    }

    /// One atomic load.
    #[inline]
    pub fn is_empty(&self) -> bool {
        !self.any.load(Acquire)
    }

    /// Changes when a fault is added, removed or used up, and when [`Faults::expire`] finds one out of time.
    pub fn generation(&self) -> u64 {
        self.generation.load(Acquire)
    }

    /// Forgets faults that have ended. They strike nothing either way: this moves the generation on.
    pub fn expire(&self, now: Instant) {
        if self.entries.load().iter().any(|entry| !entry.is_live(now)) {
            self.take(now, |_| false);
        }
    }

    fn pick_among_live(&self, request: Selection<'_>, now: Instant) -> Option<Hit> {
        let entries = self.entries.load();
        let strike = |certain: bool| {
            let candidates = entries.iter().rev().filter(|entry| entry.is_certain() == certain && entry.is_live(now));
            candidates.filter(|entry| entry.fault.selects(request)).find_map(|entry| entry.strike())
        };
        let hit = strike(true).or_else(|| strike(false));
        self.expire(now);
        hit
    }

    /// When the oldest of the wanted faults was added.
    fn since(&self, now: Instant, wanted: impl Fn(&Fault) -> bool) -> Option<SystemTime> {
        if self.is_empty() {
            return None;
        }
        self.entries.load().iter().find(|entry| entry.is_live(now) && wanted(&entry.fault)).map(|entry| entry.added_at)
    }

    /// Removes the wanted faults, which it returns, and those that have ended.
    fn take(&self, now: Instant, wanted: impl Fn(&Installed) -> bool) -> Vec<LiveFault> {
        self.edit(|entries| {
            entries.retain(|entry| entry.is_live(now));
            entries.extract_if(.., |entry| wanted(entry)).map(|entry| entry.report(now)).collect()
        })
    }

    /// `change` may add or remove, but not both.
    fn edit<T>(&self, change: impl FnOnce(&mut Vec<Arc<Installed>>) -> T) -> T {
        let _writing = self.writing.lock();
        let mut entries = Vec::clone(&self.entries.load());
        let before = entries.len();
        let result = change(&mut entries);
        if entries.len() != before {
            let any = !entries.is_empty();
            self.entries.store(Arc::new(entries));
            self.any.store(any, Release);
            self.generation.fetch_add(1, Release);
        }
        result
    }
}

/// A fault on the board, with its counters.
#[derive(Debug)]
struct Installed {
    id: FaultId,
    fault: Fault,
    added_at: SystemTime,
    expires: Instant,
    /// How many requests it has had a chance at.
    turns: AtomicU64,
    hits: AtomicU64,
}

impl Installed {
    fn is_live(&self, now: Instant) -> bool {
        now < self.expires && self.fault.spec().count.is_none_or(|count| self.hits.load(Relaxed) < count)
    }

    /// Lists and health show these, so calls must agree with them.
    fn is_certain(&self) -> bool {
        self.fault.spec().kind == FaultKind::HideTool || self.fault.is_outage()
    }

    fn strike(&self) -> Option<Hit> {
        let spec = self.fault.spec();
        let effect = self.fault.roll(self.turns.fetch_add(1, Relaxed))?;
        let count = spec.count.unwrap_or(u64::MAX);
        self.hits.try_update(Relaxed, Relaxed, |hits| (hits < count).then(|| hits + 1)).ok()?;
        Some(Hit { id: self.id.clone(), kind: spec.kind, effect, count: spec.count })
    }

    fn report(&self, now: Instant) -> LiveFault {
        LiveFault {
            id: self.id.clone(),
            spec: self.fault.spec().clone(),
            hits: self.hits.load(Relaxed),
            time_left: self.expires.saturating_duration_since(now),
        }
    }
}
