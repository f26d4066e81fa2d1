//! Rows and statistics as tables.

use admin::row_text;
use audit::{By, Row, Stats, StatsQuery, Summary};
use jiff::{
    Timestamp,
    tz::{Offset, TimeZone},
};

use crate::{human, output::Table};

pub const ROW_HEADER: [&str; 8] = ["TIME", "ID", "KEY", "UPSTREAM", "WHAT", "TOOK", "OUTCOME", "WHY"];
pub const MAX_CELL_WIDTH: usize = 48;

/// To the second, with the zone's offset unless that is UTC.
pub fn time_in(time: Timestamp, zone: &TimeZone) -> String {
    match zone.to_offset(time) {
        Offset::UTC => format!("{time:.0}"),
        offset => format!("{:.0}", time.display_with_offset(offset)),
    }
}

pub fn cells(row: &Row) -> [String; 8] {
    cells_in(row, &TimeZone::UTC)
}

pub fn cells_in(row: &Row, zone: &TimeZone) -> [String; 8] {
    let short = |text: Option<&String>| {
        text.map(|text| human::shortened(text, MAX_CELL_WIDTH).into_owned()).unwrap_or_default()
    };
    let injected = row.fault.as_ref().map(|kind| format!("(injected {kind})"));
    let repeats = (row.count > 1).then(|| format!("({} times)", row.count));
    let change = (row.kind == "admin").then(|| short(row.detail.as_ref()));
    [
        time_in(row.time, zone),
        row.id.to_string(),
        short(row.key.as_ref()),
        short(row.upstream.as_ref()),
        short(row_text::subject(row).as_ref()),
        row.total_us.filter(|_| change.is_none()).map(human::micros).unwrap_or_default(),
        row_text::outcome(row).into(),
        [row.reason.clone(), injected, repeats, change].into_iter().flatten().collect::<Vec<_>>().join(" "),
    ]
}

pub fn stats(query: &StatsQuery, stats: &Stats) -> Table {
    let timed = query.bucket.is_some();
    let grouped = query.by.is_some();
    let by_tool = query.by == Some(By::Tool);
    let labels =
        |all: [String; 3]| all.into_iter().zip([timed, by_tool, grouped]).filter_map(|(l, on)| on.then_some(l));
    let group = query.by.map(|by| by.field().name().to_uppercase()).unwrap_or_default();
    let figures_header = ["REQUESTS", "DENIED", "ERRORS", "INJECTED", "P50", "P95", "P99"].map(String::from);
    let mut table = Table::new(labels(["TIME".into(), "UPSTREAM".into(), group]).chain(figures_header));
    let in_zone = |time: Timestamp| match &query.filter.zone {
        Some(zone) => time.display_with_offset(zone.to_offset(time)).to_string(),
        None => time.to_string(),
    };
    for line in &stats.items {
        let time = line.time.map(in_zone).unwrap_or_default();
        let name = human::shortened(line.name.as_deref().unwrap_or_default(), MAX_CELL_WIDTH).into_owned();
        table.row(labels([time, line.upstream.clone().unwrap_or_default(), name]).chain(figures(&line.summary)));
    }
    if stats.items.len() > 1 {
        let total =
            labels(Default::default()).enumerate().map(|(at, empty)| if at == 0 { "(all)".into() } else { empty });
        table.row(total.chain(figures(&stats.total)));
    }
    table
}

fn figures(summary: &Summary) -> impl Iterator<Item = String> {
    let share = |count, rate: f64| if count == 0 { "0".into() } else { format!("{count} ({:.1}%)", rate * 100.0) };
    let counts = [
        summary.count.to_string(),
        share(summary.denied, summary.denial_rate),
        share(summary.errors, summary.error_rate),
        summary.faulted.to_string(),
    ];
    let times = [summary.p50_us, summary.p95_us, summary.p99_us].map(|us| us.map(human::micros).unwrap_or_default());
    counts.into_iter().chain(times)
}
