//! Rate limits.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use config::Rate;
use governor::{
    Quota, RateLimiter,
    clock::Clock,
    middleware::NoOpMiddleware,
    nanos::Nanos,
    state::{InMemoryState, NotKeyed},
};

use crate::Lease;

#[derive(Debug)]
pub(crate) struct Limiter {
    pub rate: Rate,
    pub lease: Arc<Lease>,
    cells: RateLimiter<NotKeyed, InMemoryState, GivenClock, NoOpMiddleware<Nanos>>,
}

impl Limiter {
    /// Keeps `before`, and what it has counted, unless the rate has changed.
    pub fn carry_over(rate: Option<Rate>, before: Option<&Arc<Self>>) -> Option<Arc<Self>> {
        let rate = rate?;
        if let Some(before) = before.filter(|before| before.rate == rate) {
            return Some(Arc::clone(before));
        }
        let quota = Quota::with_period(rate.per / rate.count.get())?.allow_burst(rate.count);
        Some(Arc::new(Self {
            rate,
            lease: Arc::new(Lease::new(rate)),
            cells: RateLimiter::direct_with_clock(quota, GivenClock::default()),
        }))
    }

    /// Or how long to wait.
    pub fn admit(&self, now: Instant) -> Result<(), Duration> {
        let now = self.cells.clock().advance_to(now);
        self.cells.check().map_err(|refusal| refusal.wait_time_from(now))
    }
}

/// The latest time that it was given, so that governor reads no clock of its own.
#[derive(Debug, Default)]
struct GivenClock {
    first: OnceLock<Instant>,
    elapsed: AtomicU64,
}

impl GivenClock {
    fn advance_to(&self, now: Instant) -> Nanos {
        let elapsed = Nanos::from(now.saturating_duration_since(*self.first.get_or_init(|| now)));
        self.elapsed.fetch_max(elapsed.as_u64(), Relaxed);
        elapsed
    }
}

impl Clock for GivenClock {
    type Instant = Nanos;

    fn now(&self) -> Nanos {
        self.elapsed.load(Relaxed).into()
    }
}
