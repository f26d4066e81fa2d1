//! Rate limits, by the generic cell rate algorithm: a whole period's calls may come at once, and then refill evenly.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use config::Rate;
use foldhash::HashMap;
use parking_lot::Mutex;

use crate::Lease;

#[derive(Debug)]
pub(crate) struct Limiter {
    pub rate: Rate,
    pub lease: Arc<Lease>,
    origin: Instant,
    /// The nanoseconds of allowance that one call uses.
    cost: u64,
    /// When, in nanoseconds from `origin`, the allowance is whole again.
    full_at: AtomicU64,
}

impl Limiter {
    /// Keeps `before`, and what it has counted, unless the rate has changed.
    pub fn carry_over(rate: Option<Rate>, before: Option<&Arc<Self>>) -> Option<Arc<Self>> {
        let rate = rate?;
        if let Some(before) = before.filter(|before| before.rate == rate) {
            return Some(Arc::clone(before));
        }
        Some(Arc::new(Self {
            rate,
            lease: Arc::new(Lease::new(rate)),
            origin: Instant::now(),
            cost: nanos(rate.per / rate.count.get()),
            full_at: AtomicU64::new(0),
        }))
    }

    /// Counts one call, or says how long to wait.
    pub fn count(&self, now: Instant) -> Result<(), Duration> {
        let now = nanos(now.saturating_duration_since(self.origin));
        let spend =
            |full_at: u64| self.wait(full_at, now).is_zero().then(|| full_at.max(now).saturating_add(self.cost));
        self.full_at.try_update(Relaxed, Relaxed, spend).map(drop).map_err(|full_at| self.wait(full_at, now))
    }

    /// How long a call would have to wait, here or for the fleet's bucket. Counts nothing.
    pub fn peek(&self, now: Instant) -> Option<Duration> {
        let wait = self.wait(self.full_at.load(Relaxed), nanos(now.saturating_duration_since(self.origin)));
        self.lease.refuses_for(now).or((!wait.is_zero()).then_some(wait))
    }

    fn wait(&self, full_at: u64, now: u64) -> Duration {
        let burst = self.cost.saturating_mul(u64::from(self.rate.count.get() - 1));
        Duration::from_nanos(full_at.saturating_sub(burst).saturating_sub(now))
    }
}

/// One rate for each of any number of names, such as addresses.
#[derive(Debug)]
pub struct Throttle {
    rate: Rate,
    /// With the size at which those that have their whole allowance back are next forgotten.
    limiters: Mutex<(HashMap<String, Arc<Limiter>>, usize)>,
}

impl Throttle {
    pub fn new(rate: Rate) -> Self {
        Self { rate, limiters: Mutex::default() }
    }

    /// Counts one use under `name`, or says how long to wait.
    pub fn count(&self, name: &str) -> Result<(), Duration> {
        let (limiters, prune_at) = &mut *self.limiters.lock();
        if limiters.len() > *prune_at {
            limiters.retain(|_, limiter| limiter.full_at.load(Relaxed) > nanos(limiter.origin.elapsed()));
            *prune_at = 1024 + 2 * limiters.len();
        }
        let Some(limiter) = Limiter::carry_over(Some(self.rate), limiters.get(name)) else { return Ok(()) };
        limiters.insert(name.into(), limiter.clone());
        limiter.count(Instant::now())
    }
}

fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}
