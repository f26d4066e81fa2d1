//! Working statistics out. Each store feeds counts to the [`Aggregator`], so both give the same figures.

use std::{ops::Range, time::Duration};

use foldhash::HashMap;

use super::{Line, Stats, StatsQuery, Summary, check_limit, histogram::Histogram};
use crate::{Decision, Error, Field, OutcomeKind, Result, id::time_of, record::Record};

/// The most cells (groups times time buckets) that a query may need, before `limit` applies.
pub(crate) const MAX_LINES: usize = 50_000;

/// Which of a summary's counters a row adds to.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Class(pub u8);

impl Class {
    const DENIED: u8 = 1;
    const ERROR: u8 = 2;
    const FAULTED: u8 = 4;

    /// The class of a row. ClickHouse rows hold this number, so it cannot change.
    pub fn of(row: &Record<'_>) -> Self {
        let [decision, outcome, fault] = [Field::Decision, Field::Outcome, Field::Fault].map(|field| row[field]);
        use OutcomeKind::{Failed, Invalid, Refused, ToolError, Unknown};
        let ending = if decision == Decision::Deny.name() {
            Self::DENIED
        } else if [ToolError, Invalid, Failed, Refused, Unknown].iter().any(|kind| kind.name() == outcome) {
            Self::ERROR
        } else {
            0
        };
        Self(ending | if fault.is_empty() { 0 } else { Self::FAULTED })
    }
}

/// The counters of one group in one time bucket.
#[derive(Default)]
struct Cell {
    by_class: [u64; 8],
    latency: Histogram,
}

impl Cell {
    fn summary(&self) -> Summary {
        let with =
            |flag: u8| (0..8).filter(|class| class & flag == flag).map(|class| self.by_class[class as usize]).sum();
        let count: u64 = with(0);
        let denied = with(Class::DENIED);
        let errors = with(Class::ERROR);
        let [p50_us, p95_us, p99_us] = [50, 95, 99].map(|percent| self.latency.percentile(percent));
        let [denial_rate, error_rate] = [denied, errors].map(|part| part as f64 / count.max(1) as f64);
        Summary {
            count,
            denied,
            errors,
            faulted: with(Class::FAULTED),
            denial_rate,
            error_rate,
            p50_us,
            p95_us,
            p99_us,
        }
    }
}

/// Sums rows by group and time bucket.
pub(crate) struct Aggregator {
    /// The width of a time bucket, in microseconds.
    width: Option<u64>,
    limit: usize,
    groups: HashMap<(String, String), u32>,
    /// For each group, the time bucket that it last saw and that bucket's cell. Rows come roughly in order of time.
    recent: Vec<(Range<u64>, usize)>,
    cell_indexes: HashMap<(u64, u32), usize>,
    cells: Vec<Cell>,
}

impl Aggregator {
    pub fn new(query: &StatsQuery) -> Result<Self> {
        if query.bucket.is_some_and(|width| width < Duration::from_millis(1)) {
            return Err(Error::Query("`bucket` must be at least 1ms".into()));
        }

        let width = query.bucket.map(|width| width.as_micros() as u64);
        Ok(Self {
            width,
            limit: check_limit(query.limit)?,
            groups: HashMap::default(),
            recent: Vec::new(),
            cell_indexes: HashMap::default(),
            cells: Vec::new(),
        })
    }

    pub fn width(&self) -> Option<u64> {
        self.width
    }

    /// The number of the group with these names, which is created if it is new.
    pub fn group(&mut self, name: &str, upstream: &str) -> u32 {
        *self.groups.entry((name.into(), upstream.into())).or_insert_with(|| {
            self.recent.push((0..0, 0));
            self.recent.len() as u32 - 1
        })
    }

    /// Adds a row that stands for `count` requests. Fails once there would be over [`MAX_LINES`] cells.
    #[inline]
    pub fn add(&mut self, group: u32, micros: u64, class: Class, latency_bucket: u16, count: u64) -> Result<()> {
        let (times, index) = &self.recent[group as usize];
        let index = if times.contains(&micros) { *index } else { self.cell_index(group, micros)? };
        let cell = &mut self.cells[index];
        cell.by_class[usize::from(class.0 & 7)] += count;
        cell.latency.add(latency_bucket, count);
        Ok(())
    }

    /// Adds many rows at once: their counts for each class, and for each latency bucket.
    pub fn add_counters(
        &mut self,
        group: u32,
        micros: u64,
        by_class: impl Iterator<Item = u64>,
        by_latency: impl Iterator<Item = u64>,
    ) -> Result<()> {
        let index = self.cell_index(group, micros)?;
        let cell = &mut self.cells[index];
        cell.by_class.iter_mut().zip(by_class).for_each(|(sum, count)| *sum += count);
        by_latency.zip(0..).filter(|(count, _)| *count > 0).for_each(|(count, bucket)| cell.latency.add(bucket, count));
        Ok(())
    }

    #[cold]
    fn cell_index(&mut self, group: u32, micros: u64) -> Result<usize> {
        let width = self.width.unwrap_or(u64::MAX);
        let start = micros - micros % width;
        let index = *self.cell_indexes.entry((start, group)).or_insert_with(|| {
            self.cells.push(Cell::default());
            self.cells.len() - 1
        });
        if index >= MAX_LINES {
            return Err(Error::Query(format!(
                "these statistics have over {MAX_LINES} groups and time buckets: narrow the filter or widen `bucket`"
            )));
        }
        self.recent[group as usize] = (start..start.saturating_add(width), index);
        Ok(index)
    }

    /// Keeps the busiest groups, up to the query's limit. The total still covers all of them.
    pub fn finish(self) -> Stats {
        let mut total = Cell::default();
        let mut sizes = vec![0; self.groups.len()];
        for ((_, group), index) in &self.cell_indexes {
            let cell = &self.cells[*index];
            sizes[*group as usize] += cell.by_class.iter().sum::<u64>();
            total.by_class.iter_mut().zip(cell.by_class).for_each(|(sum, count)| *sum += count);
            total.latency.merge(&cell.latency);
        }
        let mut ranked: Vec<_> = self.groups.iter().filter(|(_, group)| sizes[**group as usize] > 0).collect();
        ranked.sort_unstable_by_key(|(names, group)| (std::cmp::Reverse(sizes[**group as usize]), *names));
        let ranks: HashMap<u32, usize> = ranked.iter().take(self.limit).map(|(_, group)| **group).zip(0..).collect();
        let mut lines: Vec<_> = self
            .cell_indexes
            .iter()
            .filter_map(|((start, group), index)| Some((*start, *ranks.get(group)?, *index)))
            .collect();
        lines.sort_unstable();
        let line = |(start, rank, index): (u64, usize, usize)| {
            let (name, upstream) = ranked[rank].0;
            let [name, upstream] = [name, upstream].map(|text| Some(text.clone()).filter(|text| !text.is_empty()));
            Line { time: self.width.map(|_| time_of(start)), name, upstream, summary: self.cells[index].summary() }
        };
        Stats { total: total.summary(), groups: ranked.len(), items: lines.into_iter().map(line).collect() }
    }
}
