//! A replica's share of a rate limit that a fleet has in common.
//!
//! The fleet's bucket is elsewhere. Calls draw on a [`Lease`], a small stock of tokens taken out of that bucket, and one
//! [`Buyer`] restocks it. All replicas together hold at most a twelfth of the limit, which bounds both errors: a burst
//! of stock on top of a refilled bucket, and tokens that lie at one replica while another refuses calls.
//!
//! A twelfth of `40/s` is gone in a moment. So while a caller is busy, the bucket lends up to a twelfth of what it has
//! lately given out. That extra takes up room in the bucket, so it adds to no burst, and soon goes back.

use std::{
    sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed},
    time::{Duration, Instant},
};

use config::Rate;

const FIRST_WISH: u32 = 4;
/// A busy replica asks for what it would use in this time, which is less than [`Buyer::BRIEF`].
const AHEAD: Duration = Duration::from_millis(400);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub struct Lease {
    pub rate: Rate,
    stock: AtomicU32,
    reorder_at: AtomicU32,
    origin: Instant,
    /// Microseconds from `origin` until which the bucket is not asked again.
    dry_until: AtomicU64,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Draw {
    Granted,
    /// Granted, and it is time to restock.
    RunningLow,
    /// Refused for this long.
    Dry(Duration),
    /// Only the bucket can tell.
    Empty,
}

impl Lease {
    pub(crate) fn new(rate: Rate) -> Self {
        Self { rate, stock: 0.into(), reorder_at: 0.into(), origin: Instant::now(), dry_until: 0.into() }
    }

    /// The most that all replicas together may keep in stock. Under a small limit that is none.
    pub fn budget(&self) -> u32 {
        self.rate.count.get() / 12
    }

    pub fn draw(&self, now: Instant) -> Draw {
        match self.stock.try_update(Relaxed, Relaxed, |stock| stock.checked_sub(1)) {
            Ok(before) if before - 1 == self.reorder_at.load(Relaxed) && self.dry_for(now).is_none() => {
                Draw::RunningLow
            }
            Ok(_) => Draw::Granted,
            Err(_) => self.dry_for(now).map_or(Draw::Empty, Draw::Dry),
        }
    }

    /// For how long [`Lease::draw`] would refuse, if it would.
    pub(crate) fn refuses_for(&self, now: Instant) -> Option<Duration> {
        self.dry_for(now).filter(|_| self.stock.load(Relaxed) == 0)
    }

    fn dry_for(&self, now: Instant) -> Option<Duration> {
        let left = self.dry_until.load(Relaxed).saturating_sub(self.micros_at(now));
        (left > 0).then(|| Duration::from_micros(left))
    }

    fn micros_at(&self, time: Instant) -> u64 {
        time.saturating_duration_since(self.origin).as_micros() as u64
    }
}

/// What a replica asks of the bucket.
#[derive(Debug, Default, Clone, Copy)]
pub struct Order {
    /// For calls that are waiting.
    pub need: u32,
    /// The stock that it has, and the stock that it would like.
    pub held: u32,
    pub wish: u32,
    /// The stock that its present pace calls for, if only briefly.
    pub rush: u32,
    pub returned: u32,
}

impl Order {
    /// Whether it leaves the replica with a lease.
    pub fn renews(&self) -> bool {
        self.wish > 0 || self.rush > 0
    }
}

/// The bucket's answer.
#[derive(Debug, Clone, Copy)]
pub struct Supply {
    pub tokens: u32,
    /// Whether the bucket had too few for the order.
    pub is_short: bool,
    /// Until it has a whole token again.
    pub wait: Duration,
    /// If the lease draws on what the fleet may hold beyond [`Lease::budget`], how much that is.
    pub extra: u32,
}

/// Sizes the orders for one [`Lease`], of which it has one under way at a time.
#[derive(Debug)]
pub struct Buyer {
    wish: u32,
    /// The stock after the last supply.
    filled: u32,
    supplied: Instant,
    is_brief: bool,
}

impl Buyer {
    /// How long after a supply the stock is reviewed. The bucket forgets one that it has not heard of in three times as long.
    pub const REVIEW: Duration = Duration::from_secs(10);
    /// The same for a stock with some [`Supply::extra`].
    pub const BRIEF: Duration = Duration::from_millis(500);

    pub fn new(now: Instant) -> Self {
        Self { wish: FIRST_WISH / 2, filled: 0, supplied: now, is_brief: false }
    }

    /// For a stock that ran low before its review, and so was too small.
    pub fn order(&mut self, lease: &Lease, need: u32, now: Instant) -> Order {
        self.wish = self.wish.saturating_mul(2).min(lease.budget());
        let held = lease.stock.load(Relaxed);
        let used = self.filled.saturating_sub(held).saturating_add(need);
        let rush = f64::from(used) * AHEAD.div_duration_f64((now - self.supplied).max(AHEAD / 4));
        Order { need, held, wish: self.wish, rush: (rush as u32).max(1), returned: 0 }
    }

    pub fn review_at(&self) -> Instant {
        self.supplied + if self.is_brief { Self::BRIEF } else { Self::REVIEW }
    }

    /// Tops up a stock that is in use, unless it was lent briefly, and gives back any other.
    pub fn review(&self, lease: &Lease) -> Option<Order> {
        let held = lease.stock.load(Relaxed);
        match held < self.filled && self.wish > 0 && !self.is_brief {
            true => Some(Order { held, wish: self.wish, ..Order::default() }),
            false => self.give_back(lease),
        }
    }

    /// `None` if the bucket knows of no stock.
    pub fn give_back(&self, lease: &Lease) -> Option<Order> {
        (self.filled > 0).then(|| Order { returned: lease.stock.swap(0, Relaxed), ..Order::default() })
    }

    /// Returns how many of the waiting calls may go on, and how long the others should wait.
    pub fn receive(&mut self, lease: &Lease, order: Order, supply: Supply, now: Instant) -> (u32, Duration) {
        let served = supply.tokens.min(order.need);
        let spare = (supply.tokens - served).min(order.wish.max(order.rush));
        self.filled = lease.stock.fetch_add(spare, Relaxed).saturating_add(spare);
        self.supplied = now;
        lease.reorder_at.store(self.filled / 4, Relaxed);
        self.is_brief = supply.extra > 0;
        // Under a flood, tokens are left to gather, and not fetched one by one.
        let Rate { count, per } = lease.rate;
        let gathering = per / 60 + (per / count.get()).saturating_mul(supply.extra / 2);
        let pause = if supply.is_short { gathering.min(LONGEST_PAUSE) } else { Duration::ZERO };
        let wait = supply.wait.min(per).max(pause);
        lease.dry_until.store(lease.micros_at(now + wait), Relaxed);
        (served, wait)
    }
}
