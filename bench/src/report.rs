//! The table.

use crate::load::Round;

pub const HEADER: &str = "\
| Scenario | CPU µs/call | nginx | Ratio | Calls/s | nginx | p50 µs | nginx | p99 µs | nginx | Peak MB | Audited |
|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|--:|--:|";

/// What a scenario measured. The gateway's parts are empty if only nginx ran.
#[derive(Default)]
pub struct Row {
    pub gateway: Vec<Round>,
    pub nginx: Vec<Round>,
    pub peak_megabytes: Option<f64>,
    pub audited: Option<u64>,
}

impl Row {
    pub fn markdown(&self, name: &str) -> String {
        let both = |figure: fn(&Round) -> f64, decimals| {
            [&self.gateway, &self.nginx].map(|rounds| cell(median(rounds.iter().map(figure)), decimals)).join(" | ")
        };
        // Neighbouring rounds share the machine's mood, so the ratio is taken pair by pair.
        let ratio = median(self.gateway.iter().zip(&self.nginx).map(|(gateway, nginx)| gateway.cpu_us / nginx.cpu_us));
        let cells = [
            both(|round| round.cpu_us, 1),
            cell(ratio, 2),
            both(|round| round.per_second, 0),
            both(|round| round.p50_us, 0),
            both(|round| round.p99_us, 0),
            cell(self.peak_megabytes, 0),
            cell(self.audited.map(|count| count as f64), 0),
        ];
        format!("| {name} | {} |", cells.join(" | "))
    }
}

fn cell(value: Option<f64>, decimals: usize) -> String {
    value.map_or_else(|| "-".into(), |value| format!("{value:.decimals$}"))
}

pub fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    Some((values.get(values.len() / 2)? + values[(values.len() - 1) / 2]) / 2.0)
}
