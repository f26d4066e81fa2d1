//! What `verify` found, and naming the kind of each difference.

use std::{fmt, ops::Range, sync::Arc};

use foldhash::HashMap;
use jiff::Timestamp;
use serde::Serialize;

use super::{
    FoundRow, Place,
    tile::{Entry, fingerprint},
};
use crate::{Id, id::time_of};

/// Findings of one kind that a report lists.
const MAX_FINDINGS: usize = 100;
/// Differences that are held to be paired up. More are named in rounds, which bounds the memory.
const MAX_UNPAIRED: usize = 50_000;

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Report {
    /// Trees in the store.
    pub trees: u64,
    /// Rows that are as they were signed.
    pub verified: u64,
    /// Signed rows that retention has removed.
    pub expired: u64,
    /// Rows that were stored before there were checkpoints.
    pub not_covered: u64,
    /// Rows that were signed, but not yet acknowledged by the store, and are not there.
    pub in_flight: u64,
    /// Given checkpoints that none of the given keys has signed.
    pub ignored_checkpoints: u64,
    pub findings: Vec<Finding>,
    /// Findings beyond the first 100 of their kind.
    pub omitted: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    Edited,
    Removed,
    Added,
    Reordered,
    TailCut,
    /// Tiles or checkpoints contradict each other, or a checkpoint that was kept elsewhere.
    Rewritten,
    UnknownKey,
    /// The rows are sound, but queries would not show them as they are.
    Hidden,
}

impl FindingKind {
    pub fn name(self) -> &'static str {
        ["edited", "removed", "added", "reordered", "tail cut", "rewritten", "unknown key", "hidden"][self as usize]
    }
}

/// One difference, or several of one kind in consecutive rows.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Finding {
    pub kind: FindingKind,
    /// The tree, and the rows in it, counted from zero.
    pub origin: Option<Arc<str>>,
    pub rows: Option<Range<u64>>,
    /// Where the first of the rows is or was in the store, with its id and time as far as they are known.
    pub place: Option<String>,
    pub id: Option<Id>,
    pub time: Option<Timestamp>,
    pub detail: Option<String>,
}

impl Finding {
    pub(super) fn new(kind: FindingKind) -> Self {
        Self { kind, origin: None, rows: None, place: None, id: None, time: None, detail: None }
    }

    pub(super) fn about(kind: FindingKind, origin: &Arc<str>, rows: Range<u64>) -> Self {
        Self { origin: Some(origin.clone()), rows: Some(rows), ..Self::new(kind) }
    }

    pub(super) fn because(self, detail: impl Into<String>) -> Self {
        Self { detail: Some(detail.into()), ..self }
    }

    fn at(self, place: Place, micros: u64) -> Self {
        Self { place: Some(place.to_string()), time: Some(time_of(micros)), ..self }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.origin.as_ref().zip(self.rows.as_ref()).map(|(origin, rows)| match rows.end - rows.start {
            0 => origin.to_string(),
            1 => format!("row {} of {origin}", rows.start),
            count => format!("{count} rows, {} to {} of {origin}", rows.start, rows.end - 1),
        });
        let facts = [
            rows,
            self.place.as_ref().map(|place| format!("at {place}")),
            self.id.map(|id| format!("id {id}")),
            self.time.map(|time| format!("time {time:.6}")),
        ];
        let facts = facts.into_iter().flatten().collect::<Vec<_>>().join(", ");
        let parts = [Some(self.kind.name()), Some(facts.as_str()).filter(|it| !it.is_empty()), self.detail.as_deref()];
        f.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join(": "))
    }
}

/// Signed rows that are not where they should be. It has an entry if it is one row whose tile is there.
pub(super) struct Missing {
    pub finding: Finding,
    pub entry: Option<Entry>,
    /// The latest time that any of them has.
    pub newest: u64,
}

/// Collects missing and unexpected rows, and pairs them up: one of each makes an edit or a move.
#[derive(Default)]
pub(super) struct Differences {
    pub report: Report,
    /// Differences in rows from before this time are not reported.
    since: u64,
    missing: Vec<Missing>,
    unexpected: Vec<FoundRow>,
}

impl Differences {
    pub fn since(since: u64) -> Self {
        Self { since, ..Self::default() }
    }

    pub fn missing(&mut self, missing: Missing) {
        self.missing.push(missing);
        self.bound();
    }

    pub fn unexpected(&mut self, row: FoundRow) {
        self.unexpected.push(row);
        self.bound();
    }

    fn bound(&mut self) {
        if self.missing.len() + self.unexpected.len() >= MAX_UNPAIRED {
            self.pair_up();
        }
    }

    pub fn pair_up(&mut self) {
        let missing = std::mem::take(&mut self.missing);
        let mut unexpected = std::mem::take(&mut self.unexpected);
        let mut partners: Vec<Option<(FindingKind, FoundRow)>> = vec![None; missing.len()];
        let mut pair = |kind, of_entry: fn(&Entry) -> u128, of_row: fn(&FoundRow) -> Option<u128>| {
            let unpaired = missing.iter().enumerate().filter(|(at, _)| partners[*at].is_none());
            let mut waiting: HashMap<_, _> = unpaired.filter_map(|(at, it)| Some((of_entry(&it.entry?), at))).collect();
            unexpected.retain(|row| {
                let partner = of_row(row).and_then(|key| waiting.remove(&key));
                partner.inspect(|at| partners[*at] = Some((kind, *row))).is_none()
            });
        };
        pair(FindingKind::Reordered, |it| key(&it.fingerprint), |row| row.leaf.map(|leaf| key(&fingerprint(&leaf))));
        pair(FindingKind::Edited, |it| place_key(it.place), |row| Some(place_key(row.place)));
        pair(FindingKind::Edited, |it| it.micros.into(), |row| Some(row.id.micros.into()));
        for (Missing { mut finding, entry, mut newest }, partner) in missing.into_iter().zip(partners) {
            if let Some(entry) = entry {
                finding = finding.at(entry.place, entry.micros);
            }
            if let Some((kind, row)) = partner {
                let moved =
                    entry.filter(|entry| entry.place != row.place).map(|_| format!("it is now at {}", row.place));
                finding = Finding { kind, id: Some(row.id), detail: moved, ..finding };
                newest = newest.max(row.id.micros);
            }
            self.add(finding, newest);
        }
        for row in unexpected {
            let finding = Finding { id: Some(row.id), ..Finding::new(FindingKind::Added) };
            self.add(finding.at(row.place, row.id.micros), row.id.micros);
        }
    }

    /// Lists a finding about rows that are no later than `newest`, or extends the last of its kind.
    pub fn add(&mut self, finding: Finding, newest: u64) {
        if newest < self.since {
            return;
        }
        let findings = &mut self.report.findings;
        if let Some(last) = findings.iter_mut().rfind(|last| last.kind == finding.kind)
            && finding.kind == FindingKind::Removed
            && last.origin == finding.origin
            && let (Some(earlier), Some(rows)) = (&mut last.rows, &finding.rows)
            && earlier.end == rows.start
        {
            earlier.end = rows.end;
        } else if findings.iter().filter(|listed| listed.kind == finding.kind).count() < MAX_FINDINGS {
            findings.push(finding);
        } else {
            self.report.omitted += 1;
        }
    }
}

fn key(bytes: &[u8]) -> u128 {
    bytes.iter().fold(0, |key, byte| key << 8 | u128::from(*byte))
}

fn place_key(place: Place) -> u128 {
    u128::from(place.run) << 64 | u128::from(place.position)
}
