//! The circuit breaker.
//!
//! Each caller has its own circuit, so that one who keeps calling a broken tool shuts nobody else out. What is broken
//! for everyone is the health check's to find.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::common::{Failure, FailureKind};

pub(crate) struct Breaker {
    config: config::Breaker,
    /// Spares calls the lock while nobody is failing.
    has_failures: AtomicBool,
    streaks: Mutex<HashMap<Arc<str>, Streak>>,
}

struct Streak {
    failures: u32,
    /// The last failure or trial call.
    at: Instant,
}

impl Breaker {
    pub fn new(config: config::Breaker) -> Self {
        Self { config, has_failures: AtomicBool::new(false), streaks: Mutex::default() }
    }

    /// An open circuit lets one trial call through in each cooldown.
    pub fn admit(&self, caller: &str, now: Instant) -> Result<(), Failure> {
        if !self.has_failures.load(Relaxed) {
            return Ok(());
        }
        let mut streaks = self.streaks.lock();
        match streaks.get_mut(caller).filter(|streak| streak.failures >= self.config.failures) {
            Some(streak) if now < streak.at + self.config.cooldown => Err(Failure {
                retry_after: Some(streak.at + self.config.cooldown - now),
                ..Failure::new(
                    FailureKind::Unreachable,
                    "it failed several calls in a row, so calls to it are paused for a moment",
                    "the circuit breaker is open",
                )
            }),
            Some(streak) => {
                streak.at = now;
                Ok(())
            }
            None => Ok(()),
        }
    }

    pub fn succeeded(&self, caller: &str) {
        if self.has_failures.load(Relaxed) {
            let mut streaks = self.streaks.lock();
            streaks.remove(caller);
            self.has_failures.store(!streaks.is_empty(), Relaxed);
        }
    }

    /// Returns whether the circuit is now open.
    pub fn failed(&self, caller: &Arc<str>, now: Instant) -> bool {
        let mut streaks = self.streaks.lock();
        self.has_failures.store(true, Relaxed);
        let streak = streaks.entry(caller.clone()).or_insert(Streak { failures: 0, at: now });
        *streak = Streak { failures: streak.failures.saturating_add(1), at: now };
        streak.failures >= self.config.failures
    }

    /// Whether a failure has been counted since `then`.
    pub fn has_counted_since(&self, caller: &str, then: Instant) -> bool {
        self.streaks.lock().get(caller).is_some_and(|streak| streak.at > then)
    }

    /// Forgets callers who have not failed since `cutoff`.
    pub fn forget_before(&self, cutoff: Instant) {
        let mut streaks = self.streaks.lock();
        streaks.retain(|_, streak| streak.at > cutoff);
        self.has_failures.store(!streaks.is_empty(), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn opens_for_the_failing_caller_alone_and_tries_once_in_each_cooldown() {
        let cooldown = Duration::from_secs(5);
        let breaker = Breaker::new(config::Breaker { failures: 2, cooldown });
        let ann = Arc::from("ann");
        let now = Instant::now();
        assert!(!breaker.failed(&ann, now));
        assert!(breaker.failed(&ann, now));
        assert!(breaker.admit("ann", now).is_err());
        assert!(breaker.admit("bob", now).is_ok());
        assert!(breaker.admit("ann", now + cooldown).is_ok());
        assert!(breaker.admit("ann", now + cooldown).is_err());
        breaker.succeeded("ann");
        assert!(breaker.admit("ann", now + cooldown).is_ok());
    }
}
