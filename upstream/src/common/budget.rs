//! A bound on the memory that unfinished replies take, across all upstreams.

use std::sync::{
    Arc, LazyLock,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use super::failure::Failure;

static HELD: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

/// The bytes that count against `limits.max_buffered`. Whoever else holds bodies counts them here too.
pub fn buffered_bytes() -> Arc<AtomicUsize> {
    HELD.clone()
}

/// How many bytes replies may take: `limits.max_reply` and `limits.max_buffered`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ReplyLimits {
    pub each: usize,
    pub together: usize,
}

/// One reply's share of the budget.
#[derive(Debug)]
pub(crate) struct Reservation {
    received: usize,
    charged: usize,
    budget: usize,
}

impl Reservation {
    /// Small replies leave the shared counter alone, and so still pass while large ones have used the budget up.
    const FREE: usize = 256 << 10;

    pub fn of(budget: usize) -> Self {
        Self { received: 0, charged: 0, budget }
    }

    pub fn grow(&mut self, bytes: usize) -> Result<(), Failure> {
        self.received += bytes;
        if self.received <= Self::FREE {
            return Ok(());
        }
        let more = self.received - std::mem::replace(&mut self.charged, self.received);
        if HELD.fetch_add(more, Relaxed) + more <= self.budget {
            return Ok(());
        }
        let failure = Failure::overloaded("the gateway has no room for its answer", "see limits.max_buffered");
        Err(Failure { may_have_run: true, ..failure })
    }

    pub fn clear(&mut self) {
        self.received = 0;
        if self.charged > 0 {
            HELD.fetch_sub(std::mem::take(&mut self.charged), Relaxed);
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.clear();
    }
}
