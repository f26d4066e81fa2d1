//! Keeps a batch from holding up the calls that share its core.

use std::time::{Duration, Instant};

/// Has the shipper take short turns on a core that calls are waiting for.
///
/// Left alone, the scheduler lets a thread run for milliseconds. A lower priority would starve shipping under full load,
/// and so would a yield every few rows, as each can cost a whole tick. So each turn lasts a fixed share of the time for
/// which the shipper was away. With a backlog behind the batch it does not yield at all.
pub(super) struct Yielder {
    rows: u32,
    turn_ends: Option<Instant>,
}

impl Yielder {
    const ROWS_PER_LOOK: u32 = 32;
    /// Shipping a row takes less than a tenth of the time that its call took, so this keeps up with a full core.
    const AWAY_PER_TURN: u32 = 8;
    /// The whole process may have been paused, and then the calls have waited too.
    const MAX_TURN: Duration = Duration::from_millis(1);

    pub fn new(should_yield: bool) -> Self {
        Self { rows: 0, turn_ends: should_yield.then(Instant::now) }
    }

    /// Counts one row, and yields if the turn is over.
    #[inline]
    pub fn step(&mut self) {
        self.rows += 1;
        let Some(turn_ends) = self.turn_ends.as_mut().filter(|_| self.rows.is_multiple_of(Self::ROWS_PER_LOOK)) else {
            return;
        };
        let left = Instant::now();
        if left >= *turn_ends {
            std::thread::yield_now();
            let back = Instant::now();
            *turn_ends = back + Self::MAX_TURN.min((back - left) / Self::AWAY_PER_TURN);
        }
    }
}
