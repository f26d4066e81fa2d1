//! The overview's statistics, which sources fail, and when keys and grants were last used. They are counted in the
//! background, so a large or absent store delays no page.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use audit::{By, Filter, Stats, StatsQuery, Store};
use gateway::LastUsed;
use jiff::Timestamp;
use parking_lot::Mutex;

use super::{
    failing::{self, Failing},
    params::Params,
};
use crate::{Problem, human};

/// How long a page waits for new figures before it shows the last ones, or none.
const MAX_PAGE_WAIT: Duration = Duration::from_millis(150);
const STALE_AFTER: Duration = Duration::from_secs(15);
const OLDEST_SHOWN: Duration = Duration::from_mins(2);
/// Figures are kept for this many times as long as they took, so open pages keep the store busy a tenth of the time.
const REUSE_FACTOR: u32 = 10;

/// Each range's name, the seconds in one of its buckets, and how many buckets it has.
pub(super) const RANGES: [(&str, i64, usize); 6] =
    [("5m", 5, 60), ("1h", 60, 60), ("6h", 300, 72), ("24h", 1800, 48), ("7d", 10_800, 56), ("30d", 43_200, 60)];

/// The time range and the kind of request that the overview shows.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Window {
    pub name: &'static str,
    pub step: i64,
    pub buckets: usize,
    pub all_requests: bool,
}

impl Window {
    pub fn of(query: &Params) -> Self {
        let (name, step, buckets) = RANGES.into_iter().find(|range| range.0 == query.get("range")).unwrap_or(RANGES[1]);
        Self { name, step, buckets, all_requests: query.has("scope", "all") }
    }

    /// The audit filter that selects the window's rows.
    pub fn filter(&self) -> Params {
        let (name, value) = if self.all_requests { ("kind", "request") } else { ("method", "tools/call") };
        Params::default().with(name, value).with("since", self.name)
    }
}

pub(super) struct Figures {
    /// When the first bucket starts, in Unix time.
    pub start: i64,
    pub over_time: Stats,
    pub by_upstream: Stats,
    pub by_reason: Stats,
}

pub(super) type CachedFigures = Cached<Figures>;

pub(super) struct Cached<T> {
    pub figures: Result<T, Problem>,
    ended: Instant,
    took: Duration,
}

impl<T> Cached<T> {
    /// How old the figures are, in words, if that is more than a page's refreshes explain.
    pub fn staleness(&self) -> Option<String> {
        let age = self.ended.elapsed() + self.took;
        (age >= STALE_AFTER).then(|| human::micros(age.as_micros() as u64))
    }
}

struct Slot<T> {
    latest: Mutex<Option<Arc<Cached<T>>>>,
    counting: Arc<tokio::sync::Mutex<()>>,
}

impl<T> Default for Slot<T> {
    fn default() -> Self {
        Self { latest: Mutex::default(), counting: Arc::default() }
    }
}

impl<T: Send + Sync + 'static> Slot<T> {
    /// The latest figures, for which `count` runs again if they are stale. `None` while the first count is under way.
    async fn get(
        self: Arc<Self>,
        count: impl Future<Output = Result<T, Problem>> + Send + 'static,
    ) -> Option<Arc<Cached<T>>> {
        let latest = || self.latest.lock().clone().filter(|count| count.ended.elapsed() < OLDEST_SHOWN);
        if let Some(fresh) = latest().filter(|count| count.ended.elapsed() < count.took * REUSE_FACTOR) {
            return Some(fresh);
        }
        if let Ok(counting) = self.counting.clone().try_lock_owned() {
            let slot = self.clone();
            let started = Instant::now();
            tokio::spawn(async move {
                let figures = count.await;
                *slot.latest.lock() =
                    Some(Arc::new(Cached { figures, ended: Instant::now(), took: started.elapsed() }));
                drop(counting);
            });
        }
        drop(tokio::time::timeout(MAX_PAGE_WAIT, self.counting.lock()).await);
        latest()
    }
}

#[derive(Default)]
pub(super) struct FiguresCache {
    windows: Mutex<HashMap<Window, Arc<Slot<Figures>>>>,
    last_used: Arc<Slot<LastUsed>>,
    failing: Arc<Slot<HashMap<String, Failing>>>,
}

impl FiguresCache {
    pub async fn get(&self, store: &Store, window: Window) -> Option<Arc<CachedFigures>> {
        let (slot, store) = (self.windows.lock().entry(window).or_default().clone(), store.clone());
        slot.get(async move { count(&store, window).await }).await
    }

    pub async fn failures(&self, store: &Store) -> Failures {
        let store = store.clone();
        Failures(self.failing.clone().get(async move { failing::count(&store).await }).await)
    }

    pub async fn last_used(&self, store: &Store) -> Uses {
        let store = store.clone();
        Uses(self.last_used.clone().get(async move { Ok(LastUsed::from(&store.latest().await?)) }).await)
    }
}

/// Which sources fail their calls, as far as that is known.
pub(super) struct Failures(Option<Arc<Cached<HashMap<String, Failing>>>>);

impl Failures {
    pub fn of(&self, source: &str) -> Option<&Failing> {
        self.0.as_ref()?.figures.as_ref().ok()?.get(source)
    }

    /// How soon a page should ask again, in milliseconds.
    pub fn refresh(&self) -> u32 {
        let is_current = self.0.as_ref().is_some_and(|cached| cached.staleness().is_none());
        if is_current { 5000 } else { 1000 }
    }

    /// Why a source that fails its calls may not be flagged.
    pub fn caveat(&self) -> Option<String> {
        let Some(cached) = &self.0 else { return Some("Failed calls are still being counted.".into()) };
        match cached.figures {
            Ok(_) => cached.staleness().map(|age| format!("Failed calls were last counted {age} ago.")),
            Err(_) => Some("The audit log cannot be read, so a status covers only health checks.".into()),
        }
    }
}

/// When keys and grants were last used, in words.
pub(super) struct Uses(Option<Arc<Cached<LastUsed>>>);

impl Uses {
    pub fn of_key(&self, name: &str) -> String {
        self.ago(|used| used.keys.get(name))
    }

    pub fn of_grant(&self, name: &str) -> String {
        self.ago(|used| used.grants.get(name))
    }

    fn ago(&self, time: impl FnOnce(&LastUsed) -> Option<&Timestamp>) -> String {
        let in_words = |time: &Timestamp| match time.duration_until(Timestamp::now()).as_secs() {
            ..60 => "just now".into(),
            _ => format!("{} ago", human::age(*time)),
        };
        match self.0.as_ref().map(|cached| &cached.figures) {
            Some(Ok(used)) => time(used).map_or_else(|| "never".into(), in_words),
            Some(Err(_)) => "not known".into(),
            None => "still counting".into(),
        }
    }
}

async fn count(store: &Store, window: Window) -> Result<Figures, Problem> {
    let start = (Timestamp::now().as_second() / window.step + 1 - window.buckets as i64) * window.step;
    let filter = Filter::from_pairs(window.filter().with("since", start).0)?;
    let query = |by, bucket| StatsQuery { filter: filter.clone(), by, bucket, limit: audit::MAX_LIMIT };
    let over_time = query(None, Some(Duration::from_secs(window.step.unsigned_abs())));
    let by_upstream = query(Some(By::Upstream), None);
    let by_reason = query(Some(By::Reason), None);
    let (over_time, by_upstream, by_reason) =
        tokio::try_join!(store.stats(&over_time), store.stats(&by_upstream), store.stats(&by_reason))?;
    Ok(Figures { start, over_time, by_upstream, by_reason })
}
