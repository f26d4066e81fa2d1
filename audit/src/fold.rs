//! Folding: above a rate, requests that reach no upstream share rows with a `count`.

use std::{hash::BuildHasher, time::Duration};

use config::Rate;
use foldhash::HashMap;

use crate::{
    Id,
    record::Record,
    row::{Field, Number},
};

/// Callers tracked in one period. Any more count as anonymous.
const MAX_CALLERS: usize = 1 << 16;
/// All anonymous callers together get this many times one caller's allowance of rows.
const ANONYMOUS_SHARE: u32 = 2;
/// The most open folds that name their tool and address, for each caller and for all anonymous callers together.
const MAX_DETAILED: u32 = 8;

/// No caller chooses these values, so folds that differ only in them are few.
const COARSE: &[Field] = &[
    Field::Kind,
    Field::Node,
    Field::ConfigDigest,
    Field::Decision,
    Field::Reason,
    Field::Outcome,
    Field::Fault,
    Field::FaultId,
];
const IDENTITY: &[Field] = &[Field::Key, Field::Actor];
/// A coarse fold keeps a method that MCP defines: there are few of those, and counts by method then stay exact.
const METHOD: &[Field] = &[Field::Method];
const DETAILED: &[Field] = &[
    Field::Client,
    Field::Address,
    Field::Protocol,
    Field::Method,
    Field::Upstream,
    Field::Tool,
    Field::Access,
    Field::Grant,
    Field::Approval,
];

/// Where a request is recorded.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Placement {
    OwnRow,
    /// The request opened the fold with this key, and the fold's row gets the request's id.
    Opened(u64),
    /// The request was counted in an open fold, whose row has this id.
    Joined(Id),
}

/// Each caller's use of its allowance of rows, and the open folds that count the requests beyond it.
pub struct Folds {
    rate: Rate,
    period_start: u64,
    /// Rows in this period, by caller.
    rows: HashMap<u64, u32>,
    anonymous_rows: u32,
    open: HashMap<u64, Fold>,
    /// Detailed folds now open, by caller. `None` is for all anonymous callers.
    detailed: HashMap<Option<u64>, u32>,
}

struct Fold {
    id: Id,
    /// The first request, whose timings and sizes stand for all in the fold.
    encoded: Vec<u8>,
    count: i64,
    response_bytes: Option<i64>,
}

impl Folds {
    /// How long a fold gathers requests.
    pub const WINDOW: Duration = Duration::from_millis(500);

    pub fn new(rate: Rate) -> Self {
        Self {
            rate,
            period_start: 0,
            rows: HashMap::default(),
            anonymous_rows: 0,
            open: HashMap::default(),
            detailed: HashMap::default(),
        }
    }

    pub fn len(&self) -> usize {
        self.open.len()
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    /// Decides whether the request gets its own row or is folded, and counts it. The time is taken from its id.
    pub fn place(&mut self, request: &Record<'_>) -> Placement {
        if u128::from(request.id.micros.abs_diff(self.period_start)) >= self.rate.per.as_micros() {
            self.period_start = request.id.micros;
            self.rows.clear();
            self.anonymous_rows = 0;
        }
        let named = IDENTITY.iter().any(|field| !request[*field].is_empty());
        let caller = self.hash(request, if named { &[IDENTITY] } else { &[&[Field::Address]] });
        let known = named && (self.rows.len() < MAX_CALLERS || self.rows.contains_key(&caller));
        let allowance = self.rate.count.get();
        if known || self.anonymous_rows < allowance.saturating_mul(ANONYMOUS_SHARE) {
            let rows = self.rows.entry(caller).or_default();
            if *rows < allowance {
                *rows += 1;
                self.anonymous_rows += u32::from(!known);
                return Placement::OwnRow;
            }
        }
        self.fold(request, known.then_some(caller))
    }

    fn fold(&mut self, request: &Record<'_>, caller: Option<u64>) -> Placement {
        let mut kept: &[&[Field]] = &[COARSE, IDENTITY, DETAILED];
        let mut key = self.hash(request, kept);
        if !self.open.contains_key(&key) {
            let detailed = self.detailed.entry(caller).or_default();
            if *detailed < MAX_DETAILED {
                *detailed += 1;
            } else {
                kept = match (caller, mcp::Method::parse(request[Field::Method])) {
                    (Some(_), Some(_)) => &[COARSE, IDENTITY, METHOD],
                    (Some(_), None) => &[COARSE, IDENTITY],
                    (None, Some(_)) => &[COARSE, METHOD],
                    (None, None) => &[COARSE],
                };
                key = self.hash(request, kept);
            }
        }
        if let Some(fold) = self.open.get_mut(&key) {
            fold.count += 1;
            return Placement::Joined(fold.id);
        }
        self.open.insert(key, Fold::of(request, kept));
        Placement::Opened(key)
    }

    fn hash(&self, request: &Record<'_>, fields: &[&[Field]]) -> u64 {
        let hasher = self.open.hasher();
        fields.iter().copied().flatten().fold(0, |hash: u64, field| hasher.hash_one((hash, request[*field])))
    }

    pub fn set_response_bytes(&mut self, key: u64, bytes: u64) {
        if let Some(fold) = self.open.get_mut(&key) {
            fold.response_bytes = Some(bytes as i64);
        }
    }

    /// Closes every fold and hands over its row.
    pub fn drain(&mut self, mut emit: impl FnMut(&Record<'_>)) {
        self.detailed.clear();
        for (_, fold) in self.open.drain() {
            let mut row = Record::default();
            row.overlay(&fold.encoded);
            row[Number::Count] = Some(fold.count);
            row[Number::ResponseBytes] = fold.response_bytes;
            emit(&row);
        }
    }
}

impl Fold {
    fn of(request: &Record<'_>, kept: &[&[Field]]) -> Self {
        let mut row = request.clone();
        let detail_applies = kept.contains(&DETAILED);
        for field in Field::ALL {
            if !(kept.iter().any(|fields| fields.contains(&field)) || field == Field::Detail && detail_applies) {
                row[field] = "";
            }
        }
        let mut encoded = Vec::new();
        row.encode(&mut encoded);
        Self { id: row.id, encoded, count: 1, response_bytes: row[Number::ResponseBytes] }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Row;

    /// Sends `requests` within one period, and returns how many got their own row, and the folded rows.
    fn flood(folds: &mut Folds, start: u64, requests: u64, key: &str, vary: Field) -> (u64, Vec<Row>) {
        let mut own = 0;
        let mut joined = Vec::new();
        let mut rows = Vec::new();
        for n in 0..requests {
            let text = n.to_string();
            let mut request = Record::new(Id { micros: start + n, tag: 1 });
            request[Field::Key] = key;
            request[vary] = &text;
            match folds.place(&request) {
                Placement::OwnRow => own += 1,
                Placement::Opened(_) => joined.push(request.id),
                Placement::Joined(id) => joined.push(id),
            }
        }
        folds.drain(|row| rows.push(Row::from(row)));
        assert_eq!(own + rows.iter().map(|row| row.count).sum::<u64>(), requests);
        assert!(joined.iter().all(|id| rows.iter().any(|row| row.id == *id)));
        (own, rows)
    }

    #[test]
    fn a_method_that_mcp_defines_survives_any_flood() {
        let mut folds = Folds::new(config::Audit::default().fold_above);
        for n in 0..500 {
            let tool = n.to_string();
            let mut request = Record::new(Id { micros: 5_000_000 + n, tag: 1 });
            request[Field::Key] = "bot";
            request[Field::Method] = "tools/call";
            request[Field::Tool] = &tool;
            folds.place(&request);
        }
        let mut rows = Vec::new();
        folds.drain(|row| rows.push((row[Field::Method] == "tools/call", row.count())));
        assert!(rows.iter().all(|(named, _)| *named));
        assert_eq!((rows.len(), rows.iter().map(|(_, count)| count).sum()), (9, 450u64));
    }

    #[test]
    fn a_flood_makes_few_rows_and_is_counted_in_full() {
        for (key, vary, own, folded) in [
            ("bot", Field::RequestId, 10, 1),
            ("bot", Field::Tool, 10, 9),
            ("bot", Field::Address, 10, 9),
            ("", Field::Client, 10, 9),
            ("", Field::Address, 20, 9),
        ] {
            let (got, rows) = flood(&mut Folds::new("10/s".parse().unwrap()), 5_000_000, 5000, key, vary);
            assert_eq!((got, rows.len()), (own, folded), "{key} {vary:?}");
            assert!(rows.iter().all(|row| row.key.as_deref().unwrap_or("") == key && row.request_id.is_none()));
        }
    }

    #[test]
    fn a_flood_spares_other_callers_and_the_next_period() {
        let mut folds = Folds::new("10/s".parse().unwrap());
        flood(&mut folds, 5_000_000, 100, "", Field::Address);
        flood(&mut folds, 5_001_000, 100, "loop", Field::Tool);
        assert_eq!(flood(&mut folds, 5_002_000, 10, "calm", Field::Tool).0, 10);
        assert_eq!(flood(&mut folds, 6_100_000, 10, "loop", Field::Tool).0, 10);
    }
}
