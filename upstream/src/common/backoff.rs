//! Growing pauses between attempts.

use std::time::Duration;

/// Something that has worked for this long before it fails again starts over with a short pause.
pub(crate) const STABLE: Duration = Duration::from_secs(10);

/// An exponential backoff with jitter, starting at 100 ms.
#[derive(Debug, Default)]
pub struct Backoff {
    attempts: u32,
}

impl Backoff {
    const FIRST: Duration = Duration::from_millis(100);

    /// Doubles up to `longest`, less a random fifth so that gateways do not act in step.
    pub fn next(&mut self, longest: Duration) -> Duration {
        let pause = (Self::FIRST * (1 << self.attempts)).min(longest);
        self.attempts = (self.attempts + 1).min(16);
        pause.mul_f32(1.0 - fastrand::f32() / 5.0)
    }

    /// Starts over with the shortest pause.
    pub fn reset(&mut self) {
        self.attempts = 0;
    }

    /// As `next`, for something that has just ended after `lasting`.
    pub fn after(&mut self, lasting: Duration, longest: Duration) -> Duration {
        if lasting >= STABLE {
            self.reset();
        }
        self.next(longest)
    }
}
