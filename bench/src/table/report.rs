//! From rounds to a row.

use std::time::Duration;

use crate::statistics::{median, quantile};

pub const HEADER: &str = "\
| Scenario | CPU µs/call | nginx | Ratio | Against `call` | Calls/s | nginx | p50 µs | nginx | p99 µs | nginx | Peak MB | Audited |
|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|--:|--:|--:|";

pub struct Round {
    pub calls: usize,
    pub elapsed: Duration,
    pub cpu: Duration,
}

/// What was measured of one subject; nothing, if it did not run.
#[derive(Default)]
pub struct Figures {
    pub rounds: Vec<Round>,
    pub round_trips: Vec<Duration>,
    /// CPU time used after the last round, on work that was put off, such as storing audit rows.
    pub deferred_cpu: Duration,
}

impl Figures {
    fn calls(&self) -> f64 {
        self.rounds.iter().map(|round| round.calls as f64).sum()
    }

    /// CPU microseconds a call, taken over all rounds so that rare work counts in full.
    fn cpu_us(&self) -> f64 {
        micros(self.rounds.iter().map(|round| round.cpu).sum::<Duration>() + self.deferred_cpu) / self.calls()
    }

    fn cpu_us_by_round(&self) -> impl Iterator<Item = f64> {
        self.rounds
            .iter()
            .map(|round| micros(round.cpu) / round.calls as f64 + micros(self.deferred_cpu) / self.calls())
    }

    fn per_second(&self) -> f64 {
        self.calls() / self.rounds.iter().map(|round| round.elapsed.as_secs_f64()).sum::<f64>()
    }

    fn round_trip_us(&self, share: f64) -> f64 {
        quantile(self.round_trips.iter().copied().map(micros), share).unwrap_or(f64::NAN)
    }

    /// The ratio of CPU a call to `other`'s. The machine's speed drifts, so it is taken for each pair of neighbouring
    /// rounds. Half the pairs lie within the `±`.
    fn against(&self, other: &Self) -> String {
        let ratios = || self.cpu_us_by_round().zip(other.cpu_us_by_round()).map(|(ours, theirs)| ours / theirs);
        let Some(ratio) = median(ratios()) else { return "-".into() };
        match median(ratios().map(|each| (each - ratio).abs())).filter(|_| self.rounds.len() > 2) {
            Some(spread) => format!("{ratio:.2} ±{spread:.2}"),
            None => format!("{ratio:.2}"),
        }
    }
}

#[derive(Default)]
pub struct Row {
    pub gateway: Figures,
    pub nginx: Figures,
    /// A second gateway, under the scenario `call`.
    pub plain: Figures,
    pub peak_megabytes: Option<f64>,
    pub audited: Option<u64>,
    pub notes: Vec<String>,
}

impl Row {
    pub fn markdown(&self, name: &str) -> String {
        let both = |figure: fn(&Figures) -> f64, decimals| {
            [&self.gateway, &self.nginx].map(|side| cell(Some(figure(side)), decimals)).join(" | ")
        };
        let cells = [
            both(Figures::cpu_us, 1),
            self.gateway.against(&self.nginx),
            self.gateway.against(&self.plain),
            both(Figures::per_second, 0),
            both(|side| side.round_trip_us(0.5), 0),
            both(|side| side.round_trip_us(0.99), 0),
            cell(self.peak_megabytes, 0),
            cell(self.audited.map(|count| count as f64), 0),
        ];
        format!("| {name} | {} |", cells.join(" | "))
    }
}

fn micros(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}

fn cell(value: Option<f64>, decimals: usize) -> String {
    value.filter(|value| value.is_finite()).map_or_else(|| "-".into(), |value| format!("{value:.decimals$}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Rounds of 1,000 calls in a second.
    fn side(cpu_ms: &[u64], afterwards_ms: u64) -> Figures {
        let round = |&ms| Round { calls: 1000, elapsed: Duration::from_secs(1), cpu: Duration::from_millis(ms) };
        let deferred_cpu = Duration::from_millis(afterwards_ms);
        Figures { rounds: cpu_ms.iter().map(round).collect(), round_trips: Vec::new(), deferred_cpu }
    }

    #[test]
    fn drift_cancels_and_work_put_off_counts() {
        let nginx = side(&[20, 30, 40], 0);
        assert_eq!(side(&[40, 60, 200], 0).against(&nginx), "2.00 ±0.00");
        let row = Row { gateway: side(&[30, 50, 70], 30), nginx, ..Row::default() };
        assert_eq!(row.markdown("x"), "| x | 60.0 | 30.0 | 2.00 ±0.00 | - | 1000 | 1000 | - | - | - | - | - | - |");
    }
}
