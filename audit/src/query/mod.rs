//! The query model, which is the same for every store.

mod aggregator;
mod filter;
mod histogram;
mod pattern;
pub(crate) mod sent;
mod stats;
pub mod tally;
mod time;

pub(crate) use aggregator::{Aggregator, Class, MAX_LINES};
pub(crate) use filter::SEPARATOR;
use filter::zone_first;
pub use filter::{Filter, Renamed};
pub(crate) use histogram::latency_bucket;
pub(crate) use pattern::Pattern;
use serde::{Deserialize, Serialize};
pub use stats::{By, Line, Stats, StatsQuery, Summary};

use crate::{Error, Id, Result, Row};

/// The most rows in a page, and lines in statistics without time buckets.
pub const MAX_LIMIT: usize = 1000;
const DEFAULT_LIMIT: usize = 100;
/// A page ends early once its captured payloads reach this size.
const PAGE_BYTES: usize = 16 << 20;

/// A request for one page of rows, newest first.
#[derive(Debug, Clone, PartialEq)]
pub struct Query {
    pub filter: Filter,
    /// From 1 to [`MAX_LIMIT`].
    pub limit: usize,
    /// [`Page::next`] of the page before.
    pub cursor: Option<String>,
}

impl Default for Query {
    fn default() -> Self {
        Filter::default().into()
    }
}

impl From<Filter> for Query {
    fn from(filter: Filter) -> Self {
        Self { filter, limit: DEFAULT_LIMIT, cursor: None }
    }
}

impl Query {
    /// Reads a URL's decoded query: what [`Filter::set`] takes, `limit` and `cursor`.
    pub fn from_pairs(pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> Result<Self> {
        let mut query = Self::default();
        for (name, value) in zone_first(pairs) {
            match (name.as_ref(), value.as_ref().trim()) {
                ("limit" | "cursor", "") => {}
                ("limit", limit) => query.limit = parse_limit(limit)?,
                ("cursor", cursor) => query.cursor = Some(cursor.into()),
                (name, _) => query.filter.set_among(name, value.as_ref(), &["limit", "cursor"])?,
            }
        }
        Ok(query)
    }

    /// The URL query that [`Query::from_pairs`] reads back.
    pub fn to_pairs(&self) -> Vec<(&'static str, String)> {
        let mut pairs = self.filter.to_pairs();
        pairs.push(("limit", self.limit.to_string()));
        pairs.extend(self.cursor.clone().map(|cursor| ("cursor", cursor)));
        pairs
    }

    /// The id that the page's rows come before.
    pub(crate) fn before(&self) -> Result<Option<Id>> {
        self.cursor.as_deref().map(|cursor| cursor.parse().map_err(|_| bad_cursor())).transpose()
    }
}

#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
pub struct Page {
    pub items: Vec<Row>,
    /// The cursor of the next page. `None` on the last.
    pub next: Option<String>,
}

/// Rows in the order in which they were stored.
#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
pub struct Tail {
    pub items: Vec<Row>,
    /// The cursor with which to ask again.
    pub next: String,
}

/// The last of the rows that were stored since a cursor, for a screen that must keep up with any rate.
#[derive(Debug, Clone, PartialEq, Default)]
pub struct Glance {
    /// The one that ended last comes first.
    pub items: Vec<Row>,
    /// How many matching rows there were before those.
    pub skipped: u64,
    /// The cursor with which to ask again. It is of the same kind as [`Tail::next`].
    pub next: String,
}

fn parse_limit(text: &str) -> Result<usize> {
    check_limit(text.parse().unwrap_or(0))
}

pub(crate) fn check_limit(limit: usize) -> Result<usize> {
    if (1..=MAX_LIMIT).contains(&limit) {
        Ok(limit)
    } else {
        Err(Error::Query(format!("`limit` must be a number from 1 to {MAX_LIMIT}")))
    }
}

pub(crate) fn bad_cursor() -> Error {
    Error::Query("`cursor` must be the `next` of an earlier answer to the same kind of request".into())
}

/// Collects a page's rows until it is full.
pub(crate) struct Rows {
    pub items: Vec<Row>,
    limit: usize,
    bytes: usize,
}

impl Rows {
    pub fn new(limit: usize) -> Self {
        Self { items: Vec::new(), limit, bytes: 0 }
    }

    pub fn is_full(&self) -> bool {
        self.items.len() >= self.limit || self.bytes >= PAGE_BYTES
    }

    pub fn push(&mut self, row: Row) {
        self.bytes += [&row.arguments, &row.result].into_iter().flatten().map(String::len).sum::<usize>();
        self.items.push(row);
    }

    pub fn into_page(self, more: bool) -> Page {
        let next = self.items.last().filter(|_| more).map(|row| row.id.to_string());
        Page { items: self.items, next }
    }
}
