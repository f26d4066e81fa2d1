//! Rows summed by who asked for what and how it was decided, so that each such group is judged once.

use std::hash::Hash;

use foldhash::HashMap;
use jiff::Timestamp;

use super::Filter;
use crate::{Decision, Error, Field, Kind, Result, id::time_of, record::Record};

/// Bounds the memory of a [`Tally`].
pub(crate) const MAX_GROUPS: usize = 3_500_000;

/// Who asked, and the grant that allowed it or came closest. What does not apply is empty, also in [`Target`].
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Caller {
    pub key: String,
    pub actor: String,
    pub grant: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Target {
    pub upstream: String,
    pub tool: String,
    pub method: String,
    pub access: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Verdict {
    pub is_request: bool,
    pub is_allowed: bool,
    pub reason: String,
    /// Whether it was reached under the configuration whose digest the tally was given.
    pub is_current: bool,
}

impl Caller {
    pub(crate) const FIELDS: &[Field] = &[Field::Key, Field::Actor, Field::Grant];

    pub(crate) fn of(row: &Record<'_>) -> Self {
        Self { key: row[Field::Key].into(), actor: row[Field::Actor].into(), grant: row[Field::Grant].into() }
    }
}

impl Target {
    pub(crate) const FIELDS: &[Field] = &[Field::Upstream, Field::Tool, Field::Method, Field::Access];

    pub(crate) fn of(row: &Record<'_>) -> Self {
        let [upstream, tool, method, access] =
            [Field::Upstream, Field::Tool, Field::Method, Field::Access].map(|field| row[field].into());
        Self { upstream, tool, method, access }
    }
}

impl Verdict {
    pub(crate) fn of(row: &Record<'_>, digest: &str) -> Self {
        Self {
            is_request: row[Field::Kind] == Kind::Request.name(),
            is_allowed: row[Field::Decision] == Decision::Allow.name(),
            reason: row[Field::Reason].into(),
            is_current: row[Field::ConfigDigest] == digest,
        }
    }
}

/// Distinct values, numbered in the order in which they came.
#[derive(Debug)]
pub struct Numbered<T> {
    values: Vec<T>,
    numbers: HashMap<T, u32>,
}

impl<T> Default for Numbered<T> {
    fn default() -> Self {
        Self { values: Vec::new(), numbers: HashMap::default() }
    }
}

impl<T: Clone + Eq + Hash> Numbered<T> {
    /// The number of `value`, which is added if it is new.
    pub fn number(&mut self, value: T) -> u32 {
        *self.numbers.entry(value).or_insert_with_key(|value| {
            self.values.push(value.clone());
            self.values.len() as u32 - 1
        })
    }

    pub(crate) fn find(&self, value: &T) -> Option<u32> {
        self.numbers.get(value).copied()
    }

    pub fn values(&self) -> &[T] {
        &self.values
    }
}

impl<T> std::ops::Index<u32> for Numbered<T> {
    type Output = T;

    fn index(&self, number: u32) -> &T {
        &self.values[number as usize]
    }
}

/// The numbers of a [`Caller`], a [`Target`] and a [`Verdict`] in their [`Tally`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Group {
    pub caller: u32,
    pub target: u32,
    pub verdict: u32,
}

/// How many requests there were, and when the last one was.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Sum {
    pub count: u64,
    pub(crate) last_micros: u64,
}

impl Sum {
    #[inline]
    pub fn add(&mut self, other: Self) {
        self.count += other.count;
        self.last_micros = self.last_micros.max(other.last_micros);
    }

    pub fn last(self) -> Timestamp {
        time_of(self.last_micros)
    }
}

#[derive(Debug, Default)]
pub struct Tally {
    pub callers: Numbered<Caller>,
    pub targets: Numbered<Target>,
    pub verdicts: Numbered<Verdict>,
    pub groups: HashMap<Group, Sum>,
    pub(crate) filter: Filter,
    pub(crate) digest: String,
}

impl Tally {
    pub(crate) fn check_size(groups: usize) -> Result<()> {
        let too_many = || format!("these rows have over {MAX_GROUPS} pairs of caller and tool: shorten `since`");
        if groups > MAX_GROUPS { Err(Error::Query(too_many())) } else { Ok(()) }
    }
}

/// Which [`Particulars`] are asked for, of one target's rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wanted {
    Nothing,
    Arguments,
    ArgumentsAndApprovals,
}

/// What some rows of a group hold beyond its names.
#[derive(Debug, Clone, Copy)]
pub struct Particulars<'a> {
    pub group: Group,
    pub sum: Sum,
    /// As captured, and `{}` for a call that had none. `None` if they are not known.
    pub arguments: Option<&'a str>,
    /// Whether it waited for a person.
    pub has_approval: bool,
}

impl<'a> Particulars<'a> {
    pub(crate) fn new(group: Group, sum: Sum, captured: &'a str, had_no_arguments: bool, has_approval: bool) -> Self {
        let arguments = Some(captured).filter(|it| !it.is_empty()).or(had_no_arguments.then_some("{}"));
        Self { group, sum, arguments, has_approval }
    }
}

/// When each caller's last request was, in the whole log.
#[derive(Debug, Default)]
pub struct Latest {
    /// The time of the oldest row.
    pub log_starts: Option<Timestamp>,
    pub requests: Vec<LatestRequest>,
}

#[derive(Debug)]
pub struct LatestRequest {
    pub caller: Caller,
    pub any: Timestamp,
    pub allowed: Option<Timestamp>,
}

impl LatestRequest {
    /// Zero stands for no such request.
    pub(crate) fn new(caller: Caller, any_micros: u64, allowed_micros: u64) -> Option<Self> {
        let [any, allowed] = [any_micros, allowed_micros].map(|micros| (micros > 0).then(|| time_of(micros)));
        Some(Self { caller, any: any?, allowed })
    }
}
