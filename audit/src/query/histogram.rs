//! Latencies in buckets, sixteen to each doubling, so that a percentile is off by at most one part in 32.

const BITS: u32 = 4;

/// The bucket of a latency; zero if it is not known. ClickHouse rows hold this number, so it cannot change.
#[inline]
pub fn latency_bucket(micros: Option<u64>) -> u16 {
    micros.map_or(0, |micros| {
        let shift = (micros | 1).ilog2().saturating_sub(BITS);
        1 + (shift << BITS) as u16 + (micros >> shift) as u16
    })
}

fn middle(bucket: usize) -> u64 {
    let index = bucket as u64 - 1;
    let shift = (index >> BITS).saturating_sub(1).min(59);
    ((index - (shift << BITS)) << shift) + (1 << shift) / 2
}

/// Holds only the buckets between the lowest and the highest that were seen.
#[derive(Debug, Default)]
pub struct Histogram {
    first: usize,
    counts: Vec<u64>,
}

impl Histogram {
    #[inline]
    pub fn add(&mut self, bucket: u16, count: u64) {
        match self.counts.get_mut(usize::from(bucket).wrapping_sub(self.first)) {
            Some(slot) => *slot += count,
            None if bucket == 0 => {}
            None => self.widen(bucket.into(), count),
        }
    }

    #[cold]
    fn widen(&mut self, bucket: usize, count: u64) {
        if self.counts.is_empty() {
            self.first = bucket;
        }
        let below = self.first.saturating_sub(bucket);
        self.counts.splice(..0, std::iter::repeat_n(0, below));
        self.first -= below;
        self.counts.resize(self.counts.len().max(bucket - self.first + 1), 0);
        self.counts[bucket - self.first] = count;
    }

    pub fn merge(&mut self, other: &Self) {
        for (offset, count) in other.counts.iter().enumerate() {
            self.add((other.first + offset) as u16, *count);
        }
    }

    /// The middle of the bucket that holds the percentile, in microseconds. `None` if no latency is known.
    pub fn percentile(&self, percent: u64) -> Option<u64> {
        let mut rank = (self.counts.iter().sum::<u64>() * percent).div_ceil(100);
        let offset = self.counts.iter().position(|count| {
            rank = rank.saturating_sub(*count);
            rank == 0
        })?;
        Some(middle(self.first + offset))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn percentiles_are_close(values in prop::collection::vec((any::<u64>(), 1..64u32), 1..200)) {
            let mut values: Vec<u64> = values.iter().map(|(value, shift)| value >> shift).collect();
            let mut halves = [Histogram::default(), Histogram::default()];
            for (n, value) in values.iter().enumerate() {
                halves[n % 2].add(latency_bucket(Some(*value)), 1);
                halves[n % 2].add(latency_bucket(None), 1);
            }
            let [mut whole, other] = halves;
            whole.merge(&other);
            values.sort_unstable();
            for percent in [50, 95, 99] {
                let exact = values[(values.len() * percent).div_ceil(100) - 1];
                prop_assert!(whole.percentile(percent as u64).unwrap().abs_diff(exact) <= exact / 32);
            }
        }
    }
}
