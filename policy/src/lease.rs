//! A replica's share of a rate limit that a fleet has in common.
//!
//! The fleet's bucket is elsewhere. Calls draw on a [`Lease`], a small stock of tokens taken out of that bucket, and one
//! [`Buyer`] restocks it. All replicas together hold at most a twelfth of the limit, which bounds both errors: a burst
//! of stock on top of a refilled bucket, and tokens that lie at one replica while another refuses calls.

use std::{
    sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed},
    time::{Duration, Instant},
};

use config::Rate;

const FIRST_WISH: u32 = 4;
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

    /// The most that all replicas together may have in stock. Under a small limit that is none, and every call asks.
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
    pub returned: u32,
}

/// The bucket's answer.
#[derive(Debug, Clone, Copy)]
pub struct Supply {
    pub tokens: u32,
    /// Whether the bucket had too few for the order.
    pub is_short: bool,
    /// Until it has a whole token again.
    pub wait: Duration,
}

/// Sizes the orders for one [`Lease`], of which it has one under way at a time.
#[derive(Debug)]
pub struct Buyer {
    wish: u32,
    /// The stock after the last supply.
    filled: u32,
    supplied: Instant,
}

impl Buyer {
    /// How long after a supply the stock is reviewed.
    pub const REVIEW: Duration = Duration::from_secs(10);
    /// How long the bucket counts the stock of a replica that it does not hear from.
    pub const FORGOTTEN: Duration = Duration::from_secs(30);

    pub fn new(now: Instant) -> Self {
        Self { wish: FIRST_WISH / 2, filled: 0, supplied: now }
    }

    /// For a stock that ran low before its review, and so was too small.
    pub fn order(&mut self, lease: &Lease, need: u32) -> Order {
        self.wish = self.wish.saturating_mul(2).min(lease.budget());
        Order { need, held: lease.stock.load(Relaxed), wish: self.wish, returned: 0 }
    }

    /// In time, tops up a stock that is in use, and gives back one that is not.
    pub fn review(&self, lease: &Lease, now: Instant) -> Option<Order> {
        let held = lease.stock.load(Relaxed);
        (now >= self.supplied + Self::REVIEW).then(|| match held < self.filled {
            true => Order { held, wish: self.wish, ..Order::default() },
            false => Self::give_back(lease),
        })
    }

    pub fn give_back(lease: &Lease) -> Order {
        Order { returned: lease.stock.swap(0, Relaxed), ..Order::default() }
    }

    /// Returns how many of the waiting calls may go on, and how long the others should wait.
    pub fn receive(&mut self, lease: &Lease, order: Order, supply: Supply, now: Instant) -> (u32, Duration) {
        let served = supply.tokens.min(order.need);
        let spare = (supply.tokens - served).min(order.wish);
        (self.filled, self.supplied) = (lease.stock.fetch_add(spare, Relaxed).saturating_add(spare), now);
        lease.reorder_at.store(self.filled / 4, Relaxed);
        // Under a flood, tokens are left to gather for a sixtieth of the period, and not fetched one by one.
        let pause = if supply.is_short { (lease.rate.per / 60).min(LONGEST_PAUSE) } else { Duration::ZERO };
        let wait = supply.wait.min(lease.rate.per).max(pause);
        lease.dry_until.store(lease.micros_at(now + wait), Relaxed);
        (served, wait)
    }
}
