//! Statistics: the question, and the shape of the answer.

use std::{str::FromStr, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{DEFAULT_LIMIT, Filter, parse_limit, zone_first};
use crate::{Error, Field, Result};

/// What to group by.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum By {
    Key,
    Actor,
    Client,
    /// The grant that allowed a request, or came closest.
    Grant,
    /// Tools of the same name on two upstreams are two groups.
    Tool,
    Upstream,
    Method,
    Reason,
    Outcome,
    Fault,
    Node,
}

impl By {
    pub const ALL: [Self; 11] = [
        Self::Key,
        Self::Actor,
        Self::Client,
        Self::Grant,
        Self::Tool,
        Self::Upstream,
        Self::Method,
        Self::Reason,
        Self::Outcome,
        Self::Fault,
        Self::Node,
    ];

    pub fn field(self) -> Field {
        match self {
            Self::Key => Field::Key,
            Self::Actor => Field::Actor,
            Self::Client => Field::Client,
            Self::Grant => Field::Grant,
            Self::Tool => Field::Tool,
            Self::Upstream => Field::Upstream,
            Self::Method => Field::Method,
            Self::Reason => Field::Reason,
            Self::Outcome => Field::Outcome,
            Self::Fault => Field::Fault,
            Self::Node => Field::Node,
        }
    }
}

impl FromStr for By {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|by| by.field().name().eq_ignore_ascii_case(text.trim())).ok_or_else(|| {
            Error::Query(format!("`by`: expected one of {}", Self::ALL.map(|by| by.field().name()).join(", ")))
        })
    }
}

/// A request for counts and latencies of the matching rows, optionally by group and by time.
#[derive(Debug, Clone, PartialEq)]
pub struct StatsQuery {
    pub filter: Filter,
    pub by: Option<By>,
    /// The width of time buckets, which start at multiples of it since 1970, in UTC.
    pub bucket: Option<Duration>,
    /// How many of the busiest groups to return.
    pub limit: usize,
}

impl Default for StatsQuery {
    fn default() -> Self {
        Self { filter: Filter::default(), by: None, bucket: None, limit: DEFAULT_LIMIT }
    }
}

impl StatsQuery {
    /// Reads a URL's decoded query: what [`Filter::set`] takes, `by`, `bucket` and `limit`.
    pub fn from_pairs(pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> Result<Self> {
        let mut query = Self::default();
        for (name, value) in zone_first(pairs) {
            match (name.as_ref(), value.as_ref().trim()) {
                ("by" | "bucket" | "limit", "") => {}
                ("by", by) => query.by = Some(by.parse()?),
                ("bucket", width) => {
                    let width =
                        config::parse_duration(width).map_err(|why| Error::Query(format!("`bucket`: {why}")))?;
                    query.bucket = Some(width);
                }
                ("limit", limit) => query.limit = parse_limit(limit)?,
                (name, value) => query.filter.set_among(name, value, &["by", "bucket", "limit"])?,
            }
        }
        Ok(query)
    }

    /// The URL query that [`StatsQuery::from_pairs`] reads back.
    pub fn to_pairs(&self) -> Vec<(&'static str, String)> {
        let mut pairs = self.filter.to_pairs();
        pairs.extend(self.by.map(|by| ("by", by.field().name().into())));
        pairs.extend(self.bucket.map(|width| ("bucket", config::format_duration(width))));
        pairs.push(("limit", self.limit.to_string()));
        pairs
    }
}

/// The total, and a line for each group and time bucket.
#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize, ToSchema)]
pub struct Stats {
    /// Every matching row, also those of groups beyond the limit.
    pub total: Summary,
    /// How many groups there are.
    pub groups: usize,
    /// Oldest bucket first, and within one the busiest group first. Empty buckets are left out.
    pub items: Vec<Line>,
}

/// The counts and latencies of one group in one time bucket.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = StatsLine)]
pub struct Line {
    /// The start of the time bucket.
    #[schema(value_type = Option<String>)]
    pub time: Option<Timestamp>,
    /// The group. `None` for rows without the field, and when there is no grouping.
    pub name: Option<String>,
    /// The tool's upstream, when grouping by tool.
    pub upstream: Option<String>,
    #[serde(flatten)]
    #[schema(inline)]
    pub summary: Summary,
}

/// Counts and latencies. A folded row weighs as much as its `count`.
#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize, ToSchema)]
pub struct Summary {
    pub count: u64,
    pub denied: u64,
    /// Allowed, and ended as `tool_error`, `invalid`, `failed`, `refused` or `unknown`.
    pub errors: u64,
    /// Hit by an injected fault.
    pub faulted: u64,
    /// From 0 to 1, as is `error_rate`.
    pub denial_rate: f64,
    pub error_rate: f64,
    /// Of the requests that were sent to an upstream, as are `p95_us` and `p99_us`. Null if none was.
    pub p50_us: Option<u64>,
    pub p95_us: Option<u64>,
    pub p99_us: Option<u64>,
}
