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

/// One reply's share of the budget. It is twice what has arrived, since the reply will be copied once on its way out.
#[derive(Debug)]
pub struct Reservation {
    received: usize,
    charged: usize,
    budget: usize,
}

impl Reservation {
    /// Small replies leave the shared counter alone, and so still pass while large ones have used the budget up.
    const FREE: usize = 256 << 10;

    pub(crate) fn of(budget: usize) -> Self {
        Self { received: 0, charged: 0, budget }
    }

    /// Keeps the room that a reply had for its copy, while that copy is being made.
    pub fn for_copy(bytes: usize) -> Self {
        HELD.fetch_add(bytes, Relaxed);
        Self { received: 0, charged: bytes, budget: usize::MAX }
    }

    /// Without room, the bytes still count, but the room for their copy is given up in the same step. Otherwise replies
    /// that grow side by side would all fail, before the first of them has been freed.
    pub(crate) fn grow(&mut self, bytes: usize) -> Result<(), Failure> {
        self.received += bytes;
        if self.received <= Self::FREE {
            return Ok(());
        }
        let Self { received, charged, budget } = *self;
        // A reply that is alone needs no room for its copy, or one within `max_reply` might never be served.
        let fits = |others: usize| others + 2 * received <= budget || (others == 0 && received <= budget);
        let share = |others| if fits(others) { 2 * received } else { received };
        let others = HELD.update(Relaxed, Relaxed, |held| held - charged + share(held - charged)) - charged;
        self.charged = share(others);
        if fits(others) {
            return Ok(());
        }
        let failure = Failure::overloaded("the gateway has no room for its answer", "see limits.max_buffered");
        Err(Failure { may_have_run: true, ..failure })
    }

    pub(crate) fn clear(&mut self) {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_replies_that_grow_side_by_side_one_finishes_before_any_is_freed() {
        let mut replies = [(); 3].map(|()| (Reservation::of(256 << 20), true));
        for _ in 0..60 {
            for (share, is_alive) in &mut replies {
                *is_alive = *is_alive && share.grow(1 << 20).is_ok();
            }
        }
        assert_eq!(replies.iter().filter(|(_, is_alive)| *is_alive).count(), 1);
    }
}
