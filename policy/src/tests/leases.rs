//! Fleets of leases against one exact bucket, on simulated time.

use std::time::{Duration, Instant};

use config::Rate;
use proptest::{prelude::*, test_runner::RngSeed};

use crate::{Buyer, Draw, Lease, Order, Supply};

/// The arithmetic of the gateway's `bucket.lua`.
struct Bucket {
    rate: Rate,
    level: f64,
    at: Instant,
    /// Of each replica that holds a lease.
    stocks: Vec<Option<u32>>,
    orders: u32,
}

impl Bucket {
    fn full(rate: Rate, replicas: usize, at: Instant) -> Self {
        Self { rate, level: rate.count.get().into(), at, stocks: vec![None; replicas], orders: 0 }
    }

    fn fill(&mut self, replica: usize, budget: u32, order: Order, now: Instant) -> Supply {
        let count = f64::from(self.rate.count.get());
        let refill = (now - self.at).div_duration_f64(self.rate.per) * count;
        self.level = count.min(self.level + refill + f64::from(order.returned));
        self.stocks[replica] = None;
        let others = || self.stocks.iter().flatten();
        let share = budget.div_ceil(others().count() as u32 + 1).min(budget.saturating_sub(others().sum()));
        let asked = order.need + order.wish.min(share).saturating_sub(order.held);
        let tokens = asked.min(self.level as u32);
        (self.level, self.at, self.orders) = (self.level - f64::from(tokens), now, self.orders + 1);
        self.stocks[replica] = (order.wish > 0).then(|| order.held + tokens.saturating_sub(order.need));
        assert!(self.stocks.iter().flatten().sum::<u32>() <= budget);
        Supply { tokens, is_short: tokens < asked, wait: self.rate.per.mul_f64((1.0 - self.level).max(0.0) / count) }
    }
}

struct Fleet {
    bucket: Bucket,
    replicas: Vec<(Lease, Option<Buyer>)>,
    /// Calls that had to wait for the bucket.
    waits: u32,
}

impl Fleet {
    fn new(rate: Rate, size: usize) -> (Self, Instant) {
        let replicas = (0..size).map(|_| (Lease::new(rate), None)).collect();
        let start = Instant::now();
        (Self { bucket: Bucket::full(rate, size, start), replicas, waits: 0 }, start)
    }

    fn admit(&mut self, replica: usize, now: Instant) -> bool {
        for (index, (lease, slot)) in self.replicas.iter_mut().enumerate() {
            if let Some(buyer) = slot
                && let Some(order) = buyer.review(lease, now)
            {
                buyer.receive(lease, order, self.bucket.fill(index, lease.budget(), order, now), now);
                slot.take_if(|_| order.wish == 0);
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
        let order = buyer.order(lease, need);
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
        phases in prop::collection::vec((0.2f64..20.0, 0.05f64..1.5, 1usize..12, 0usize..12), 1..5),
        seed: u64,
    ) {
        let rate: Rate = format!("{count}/{per}").parse().unwrap();
        let ((mut fleet, mut now), mut dice) = (Fleet::new(rate, size), fastrand::Rng::with_seed(seed));
        let (mut alone, mut exact, mut admitted) = (Bucket::full(rate, 1, now), 0u32, 0u32);
        for (load, periods, width, first) in phases {
            let pace = load * f64::from(count);
            for _ in 0..(pace * periods) as u32 {
                now += rate.per.mul_f64(2.0 * dice.f64() / pace);
                exact += alone.fill(0, 0, Order { need: 1, ..Order::default() }, now).tokens;
                admitted += u32::from(fleet.admit((first + dice.usize(..width)) % size, now));
                prop_assert!(admitted.abs_diff(exact) <= exact.div_ceil(10), "{admitted} against {exact}");
            }
        }
    }
}

#[test]
fn few_calls_make_a_round_trip() {
    // The limit, the calls a second, and the most orders and waits in 10,000 calls over three replicas.
    for (rate, pace, orders, waits) in
        [("600/m", 5, 1000, 6), ("10000/s", 5000, 80, 6), ("10/m", 10_000, 13, 13), ("1000/s", 100_000, 100, 40)]
    {
        let (mut fleet, start) = Fleet::new(rate.parse().unwrap(), 3);
        (0..10_000).for_each(|call| _ = fleet.admit(call as usize % 3, start + Duration::from_secs(1) * call / pace));
        let made = (fleet.bucket.orders, fleet.waits);
        assert!(made.0 <= orders && made.1 <= waits, "{rate}: {made:?}");
    }
}
