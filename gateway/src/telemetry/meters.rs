//! Counts and times requests. Each thread has its own tallies, and a scrape adds them up.

use std::{collections::BTreeMap, time::Duration};

use audit::{Decision, OutcomeKind};
use config::Name;
use foldhash::HashMap;
use mcp::Method;
use parking_lot::Mutex;
use policy::FaultKind;
use smallvec::SmallVec;
use thread_local::ThreadLocal;

/// The upper bounds of the buckets, in microseconds: from the gateway's own share of a call to a slow tool's.
pub(crate) const BOUNDS: [u64; 21] = [
    25,
    50,
    100,
    250,
    500,
    1_000,
    2_500,
    5_000,
    10_000,
    25_000,
    50_000,
    100_000,
    250_000,
    500_000,
    1_000_000,
    2_500_000,
    5_000_000,
    10_000_000,
    30_000_000,
    60_000_000,
    300_000_000,
];

/// What tells one count from another. No field can hold a caller's text.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Labels {
    /// `None` for a method that no revision defines, and for a body that could not be read.
    pub method: Option<Method>,
    pub decision: Decision,
    pub outcome: OutcomeKind,
    pub fault: Option<FaultKind>,
    pub reason: &'static str,
}

/// How long a call that went to an upstream took.
#[derive(Clone, Copy)]
pub(crate) struct Timing {
    pub total: Duration,
    pub upstream: Duration,
}

#[derive(Default)]
pub(crate) struct Meters(ThreadLocal<Shard>);

/// Only a scrape ever contends for the lock, and no two shards share a cache line.
#[derive(Default)]
#[repr(align(128))]
struct Shard(Mutex<ByUpstream>);

#[derive(Default)]
struct ByUpstream {
    none: Tally,
    named: HashMap<Name, Box<Tally>>,
}

#[derive(Default)]
pub(crate) struct Tally {
    /// Few combinations occur, so a search is quicker than a hash.
    pub requests: SmallVec<[(Labels, u64); 2]>,
    pub total: Histogram,
    pub upstream: Histogram,
    pub gateway: Histogram,
    pub redacted: redact::Counts,
}

#[derive(Default)]
pub(crate) struct Histogram {
    /// Not cumulative. The last is for what exceeds every bound.
    pub buckets: [u64; BOUNDS.len() + 1],
    pub sum_micros: u64,
}

impl Meters {
    pub fn count(&self, upstream: Option<&Name>, labels: Labels, timing: Option<Timing>) {
        let mut shard = self.0.get_or_default().0.lock();
        let Some(name) = upstream else { return shard.none.count(labels, timing) };
        match shard.named.get_mut(name) {
            Some(tally) => tally.count(labels, timing),
            None => shard.named.entry(name.clone()).or_default().count(labels, timing),
        }
    }

    pub fn count_redacted(&self, upstream: &Name, counts: &redact::Counts) {
        self.0.get_or_default().0.lock().named.entry(upstream.clone()).or_default().redacted.add(counts);
    }

    /// Forgets the upstreams that are no longer configured.
    pub fn retain(&self, configured: impl Fn(&Name) -> bool) {
        self.0.iter().for_each(|shard| shard.0.lock().named.retain(|name, _| configured(name)));
    }

    /// Requests that named no upstream are under `None`.
    pub(crate) fn sum(&self) -> BTreeMap<Option<Name>, Tally> {
        let mut sums = BTreeMap::<_, Tally>::new();
        for shard in &self.0 {
            let shard = shard.0.lock();
            sums.entry(None).or_default().add(&shard.none);
            shard.named.iter().for_each(|(name, tally)| sums.entry(Some(name.clone())).or_default().add(tally));
        }
        sums
    }
}

impl Tally {
    fn count(&mut self, labels: Labels, timing: Option<Timing>) {
        self.add_requests(labels, 1);
        if let Some(Timing { total, upstream }) = timing {
            self.total.observe(total);
            self.upstream.observe(upstream);
            self.gateway.observe(total.saturating_sub(upstream));
        }
    }

    fn add_requests(&mut self, labels: Labels, more: u64) {
        match self.requests.iter_mut().find(|(known, _)| *known == labels) {
            Some((_, count)) => *count += more,
            None => self.requests.push((labels, more)),
        }
    }

    fn add(&mut self, other: &Self) {
        other.requests.iter().for_each(|(labels, count)| self.add_requests(*labels, *count));
        self.total.add(&other.total);
        self.upstream.add(&other.upstream);
        self.gateway.add(&other.gateway);
        self.redacted.add(&other.redacted);
    }
}

impl Histogram {
    fn observe(&mut self, time: Duration) {
        let micros = time.as_micros() as u64;
        self.buckets[BOUNDS.partition_point(|bound| *bound < micros)] += 1;
        self.sum_micros += micros;
    }

    fn add(&mut self, other: &Self) {
        self.buckets.iter_mut().zip(other.buckets).for_each(|(sum, count)| *sum += count);
        self.sum_micros += other.sum_micros;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_includes_its_bound() {
        let mut histogram = Histogram::default();
        [0, 25, 26, 300_000_000, 300_000_001].into_iter().for_each(|n| histogram.observe(Duration::from_micros(n)));
        assert_eq!((&histogram.buckets[..3], &histogram.buckets[20..]), (&[2, 1, 0][..], &[1, 1][..]));
        assert_eq!(histogram.sum_micros, 600_000_052);
    }
}
