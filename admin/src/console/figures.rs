//! The overview's statistics. They are counted in the background, so a large or absent store delays no page.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use audit::{By, Filter, Stats, StatsQuery, Store};
use jiff::Timestamp;
use parking_lot::Mutex;

use super::params::Params;
use crate::Problem;

/// How long a page waits for new figures before it shows the last ones, or none.
const MAX_PAGE_WAIT: Duration = Duration::from_millis(150);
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

pub(super) struct CachedFigures {
    pub figures: Result<Figures, Problem>,
    ended: Instant,
    took: Duration,
}

#[derive(Default)]
struct Slot {
    latest: Mutex<Option<Arc<CachedFigures>>>,
    counting: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Default)]
pub(super) struct FiguresCache(Mutex<HashMap<Window, Arc<Slot>>>);

impl FiguresCache {
    /// The latest figures, which are counted again if they are stale. `None` while the first count is under way.
    pub async fn get(&self, store: &Store, window: Window) -> Option<Arc<CachedFigures>> {
        let slot = self.0.lock().entry(window).or_default().clone();
        let latest = || slot.latest.lock().clone().filter(|count| count.ended.elapsed() < OLDEST_SHOWN);
        if let Some(fresh) = latest().filter(|count| count.ended.elapsed() < count.took * REUSE_FACTOR) {
            return Some(fresh);
        }
        if let Ok(counting) = slot.counting.clone().try_lock_owned() {
            let slot = slot.clone();
            let store = store.clone();
            let started = Instant::now();
            tokio::spawn(async move {
                let figures = count(&store, window).await;
                *slot.latest.lock() =
                    Some(Arc::new(CachedFigures { figures, ended: Instant::now(), took: started.elapsed() }));
                drop(counting);
            });
        }
        drop(tokio::time::timeout(MAX_PAGE_WAIT, slot.counting.lock()).await);
        latest()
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
