//! Keeps a batch from holding up the calls that share its core.

use std::time::{Duration, Instant};

/// Left alone, the scheduler lets a thread run for milliseconds while a call waits. So work on a batch offers the core
/// every few rows. A lower priority would starve it under full load; this gives way only while it is in good time:
/// with no backlog behind the batch, and for a moment at most.
pub(super) struct Manners {
    steps: u32,
    until: Option<Instant>,
}

impl Manners {
    const STEPS: u32 = 32;
    const PATIENCE: Duration = Duration::from_millis(60);

    pub fn new(gives_way: bool) -> Self {
        Self { steps: 0, until: gives_way.then(|| Instant::now() + Self::PATIENCE) }
    }

    #[inline]
    pub fn step(&mut self) {
        self.steps += 1;
        if self.steps.is_multiple_of(Self::STEPS) && self.until.is_some_and(|until| Instant::now() < until) {
            std::thread::yield_now();
        }
    }
}
