//! Keeps a batch from holding up the calls that share its core.

use std::time::{Duration, Instant};

/// Yields the CPU every few rows while a batch is processed.
///
/// Left alone, the scheduler lets a thread run for milliseconds while a call waits for the core. A lower priority would
/// starve shipping under full load. So the shipper yields only when no backlog is behind the batch, and only for the
/// first 60 ms of a pass over it.
pub(super) struct Yielder {
    rows: u32,
    until: Option<Instant>,
}

impl Yielder {
    const ROWS_PER_YIELD: u32 = 32;
    const MAX_YIELD_PERIOD: Duration = Duration::from_millis(60);

    pub fn new(should_yield: bool) -> Self {
        Self { rows: 0, until: should_yield.then(|| Instant::now() + Self::MAX_YIELD_PERIOD) }
    }

    /// Counts one row, and yields if it is time to.
    #[inline]
    pub fn step(&mut self) {
        self.rows += 1;
        if self.rows.is_multiple_of(Self::ROWS_PER_YIELD) && self.until.is_some_and(|until| Instant::now() < until) {
            std::thread::yield_now();
        }
    }
}
