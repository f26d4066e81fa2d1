//! Fleets of leases against one exact bucket, on simulated time.

use std::time::{Duration, Instant};

use config::Rate;
use proptest::{prelude::*, test_runner::RngSeed};

use crate::{Buyer, Draw, Lease, Order, Supply};

/// The arithmetic of the gateway's `bucket.lua`.
struct Bucket {
    rate: Rate,
    level: f64,
    spent: f64,
    at: Instant,
    /// Of each replica that holds a lease.
    stocks: Vec<Option<u32>>,
    orders: u32,
}

impl Bucket {
    fn full(rate: Rate, replicas: usize, at: Instant) -> Self {
        Self { rate, level: rate.count.get().into(), spent: 0.0, at, stocks: vec![None; replicas], orders: 0 }
    }

    /// As a lone gateway would.
    fn take(&mut self, need: u32, now: Instant) -> u32 {
        self.fill(0, 0, Order { need, ..Order::default() }, now).tokens
    }

    fn fill(&mut self, replica: usize, budget: u32, order: Order, now: Instant) -> Supply {
        let count = f64::from(self.rate.count.get());
        let refill = |time: Duration| time.div_duration_f64(self.rate.per) * count;
        let room = count - f64::from(self.stocks.iter().flatten().sum::<u32>().saturating_sub(budget));
        self.level = count.min(room.min(self.level + refill(now - self.at)) + f64::from(order.returned));
        let fading = (-(now - self.at).div_duration_f64(Buyer::REVIEW)).exp();
        self.spent = (self.spent * fading - f64::from(order.returned)).max(0.0);
        self.stocks[replica] = None;
        let others = || self.stocks.iter().flatten();
        let share_of = |all: u32| all.div_ceil(others().count() as u32 + 1).min(all.saturating_sub(others().sum()));
        let widened = budget.max((self.spent / 12.0).min(count / 2.0).min(refill(Buyer::BRIEF)) as u32);
        let target = order.wish.min(share_of(budget)).max(order.rush.min(share_of(widened)));
        let extra = if target.max(order.held) > share_of(budget) { widened - budget } else { 0 };
        let asked = order.need + target.saturating_sub(order.held);
        let tokens = asked.min(self.level as u32);
        self.level -= f64::from(tokens);
        self.spent += f64::from(tokens);
        self.at = now;
        self.orders += 1;
        self.stocks[replica] = order.renews().then(|| order.held + tokens.saturating_sub(order.need));
        // No burst can be more than a twelfth over the limit.
        assert!(self.level + f64::from(self.stocks.iter().flatten().sum::<u32>()) < count + f64::from(budget) + 1e-6);
        let wait = self.rate.per.mul_f64((1.0 - self.level).max(0.0) / count);
        Supply { tokens, is_short: tokens < asked, wait, extra }
    }
}

struct Fleet {
    bucket: Bucket,
    replicas: Vec<(Lease, Option<Buyer>)>,
    /// Each replica's own count of what it admits.
    own: Vec<Bucket>,
    /// Calls that had to wait for the bucket.
    waits: u32,
}

impl Fleet {
    fn new(rate: Rate, size: usize) -> (Self, Instant) {
        let replicas = (0..size).map(|_| (Lease::new(rate), None)).collect();
        let start = Instant::now();
        let own = (0..size).map(|_| Bucket::full(rate, 1, start)).collect();
        (Self { bucket: Bucket::full(rate, size, start), replicas, own, waits: 0 }, start)
    }

    fn next_review(&self) -> Option<(Instant, usize)> {
        self.replicas.iter().zip(0..).filter_map(|((_, buyer), index)| Some((buyer.as_ref()?.review_at(), index))).min()
    }

    fn admit(&mut self, replica: usize, now: Instant) -> bool {
        self.draw(replica, now) && self.own[replica].take(1, now) == 1
    }

    fn draw(&mut self, replica: usize, now: Instant) -> bool {
        while let Some((at, index)) = self.next_review().filter(|(at, _)| *at <= now) {
            let (lease, slot) = &mut self.replicas[index];
            let mut buyer = slot.take().unwrap();
            if let Some(order) = buyer.review(lease) {
                buyer.receive(lease, order, self.bucket.fill(index, lease.budget(), order, at), at);
                *slot = order.renews().then_some(buyer);
            }
        }
        let (lease, buyer) = &mut self.replicas[replica];
        let need = match lease.draw(now) {
            Draw::Granted => return true,
            Draw::Dry(_) => return false,
            Draw::RunningLow => 0,
            Draw::Empty => 1,
        };
        self.waits += need;
        let buyer = buyer.get_or_insert(Buyer::new(now));
        let order = buyer.order(lease, need, now);
        buyer.receive(lease, order, self.bucket.fill(replica, lease.budget(), order, now), now).0 == need
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 150, rng_seed: RngSeed::Fixed(10), failure_persistence: None, ..Default::default() })]

    /// Each phase has its own pace, from a trickle to a flood, and its own part of the fleet, down to one replica.
    #[test]
    fn a_fleet_admits_what_one_gateway_would_within_a_tenth(
        count in prop_oneof![1u32..30, 30u32..600],
        per in prop::sample::select(vec!["s", "10s", "m", "h"]),
        size in 1usize..12,
        phases in prop::collection::vec((prop_oneof![0.2f64..1.2, 1.2f64..20.0], prop_oneof![0.05f64..1.5, 1.5f64..8.0], 1usize..12, 0usize..12), 1..5),
        seed: u64,
    ) {
        let rate: Rate = format!("{count}/{per}").parse().unwrap();
        let (mut fleet, mut now) = Fleet::new(rate, size);
        let mut dice = fastrand::Rng::with_seed(seed);
        let mut alone = Bucket::full(rate, 1, now);
        let mut exact = 0u32;
        let mut admitted = 0u32;
        for (load, periods, width, first) in phases {
            let pace = load * f64::from(count);
            for _ in 0..(pace * periods) as u32 {
                now += rate.per.mul_f64(2.0 * dice.f64() / pace);
                exact += alone.take(1, now);
                admitted += u32::from(fleet.admit((first + dice.usize(..width)) % size, now));
                prop_assert!(admitted.abs_diff(exact) <= exact.div_ceil(10), "{admitted} against {exact}");
            }
        }
    }
}

#[test]
fn few_calls_make_a_round_trip() {
    // The limit, the calls a second, and the most orders and waits in 10,000 calls over three replicas.
    for (rate, pace, orders, waits) in [
        ("600/m", 5, 1000, 6),
        ("10000/s", 5000, 80, 6),
        ("10/m", 10_000, 13, 13),
        ("1000/s", 100_000, 100, 40),
        ("40/s", 20, 5500, 100),
        ("40/s", 36, 3500, 100),
        ("40/s", 80, 2000, 2000),
        ("100/s", 60, 2000, 100),
    ] {
        let (mut fleet, start) = Fleet::new(rate.parse().unwrap(), 3);
        (0..10_000).for_each(|call| _ = fleet.admit(call as usize % 3, start + Duration::from_secs(1) * call / pace));
        let made = (fleet.bucket.orders, fleet.waits);
        assert!(made.0 <= orders && made.1 <= waits, "{rate}: {made:?}");
    }
}

/// What was lent to a busy replica is not missed for long when the caller moves on, and is no bonus after a rest.
#[test]
fn bursts_that_move_between_replicas_get_their_due() {
    for (rate, burst, every) in
        [("40/s", 40, 1000), ("40/s", 20, 500), ("40/s", 90, 2000), ("10/s", 10, 1000), ("100/s", 30, 300)]
    {
        let rate: Rate = rate.parse().unwrap();
        let (mut fleet, start) = Fleet::new(rate, 3);
        let mut alone = Bucket::full(rate, 1, start);
        let mut exact = 0u32;
        let mut admitted = 0u32;
        for turn in 0..100 {
            let now = start + Duration::from_millis(every) * turn;
            exact += alone.take(burst, now);
            let of_burst = (0..burst).filter(|_| fleet.admit(turn as usize % 3, now)).count() as u32;
            admitted += of_burst;
            assert!(of_burst <= rate.count.get() * 11 / 10, "{rate}: {of_burst} at once");
        }
        assert!(admitted.abs_diff(exact) <= exact / 10, "{rate}, {burst} at a time: {admitted} against {exact}");
    }
}
