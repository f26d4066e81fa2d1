//! The little that an experiment keeps of each audit row.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
    ops::AddAssign,
};

use audit::Row;
use serde::Serialize;

/// Microseconds since 1970.
pub(super) type UnixMicros = i64;

/// Who calls, and the name that their agent gives itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Caller {
    pub key: Option<String>,
    /// The person behind a token or a personal key.
    pub actor: Option<String>,
    pub client: Option<String>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Call {
    pub start: UnixMicros,
    /// When the call reached the point where faults act, which decides its phase. That can be well after `start`,
    /// because a write first waits for its record to reach the disk.
    pub sent: UnixMicros,
    /// When the call ended. Only the upstream's time is counted, so that this is never later than the client got its
    /// answer.
    pub end: UnixMicros,
    pub total_us: u64,
    /// How many requests a folded row stands for.
    pub count: u64,
    pub upstream: u64,
    /// The same for calls with the same method, upstream, tool and arguments.
    pub signature: u64,
    pub is_faulted: bool,
    pub failure: Option<Failure>,
    /// How long the client was told to wait, or 0.
    pub retry_after_us: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Failure {
    /// The caller was past its own rate limit, which holds for all upstreams.
    RateLimited,
    /// A write that may have run, and whose answer never reached the client.
    LostWrite,
    Other,
}

/// Counts of calls and errors. A folded audit row counts for every request in it.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Tally {
    pub calls: u64,
    pub errors: u64,
    /// Calls that a fault struck.
    pub faulted: u64,
    /// Errors of calls that no fault struck.
    pub bystander_errors: u64,
}

#[derive(Default)]
pub(super) struct Calls(pub BTreeMap<Caller, Vec<Call>>);

impl Calls {
    pub fn add(&mut self, row: Row) -> Call {
        let start = row.time.as_microsecond();
        let call = Call {
            start,
            sent: start.saturating_add_unsigned(row.upstream_us.and(row.gateway_us).unwrap_or_default()),
            end: start.saturating_add_unsigned(row.upstream_us.unwrap_or_default()),
            total_us: row.total_us.unwrap_or_default(),
            count: row.count,
            upstream: digest(&row.upstream),
            signature: digest([&row.method, &row.upstream, &row.tool, &row.args_digest]),
            is_faulted: row.fault.is_some(),
            retry_after_us: retry_after(&row).map_or(0, |seconds| (seconds * 1e6) as i64),
            failure: Failure::of(&row),
        };
        let actor = row.person().map(String::from);
        self.0.entry(Caller { key: row.key, actor, client: row.client }).or_default().push(call);
        call
    }
}

/// The seconds that a row's `detail` says the client was told to wait. A 429 whose row has no `detail`, as a folded one
/// has not, asked for at least one.
fn retry_after(row: &Row) -> Option<f64> {
    let told = || row.detail.as_deref()?.rsplit_once("Retry in ")?.1.split_once(" s.")?.0.parse().ok();
    match row.reason.as_deref()? {
        "rate_limited" | "upstream_rate_limited" => told().or(Some(1.0)),
        "upstream_error" => told(),
        _ => None,
    }
}

impl Failure {
    fn of(row: &Row) -> Option<Self> {
        let writes = row.access.as_deref() == Some("write");
        Some(match (&*row.outcome, row.reason.as_deref().unwrap_or_default()) {
            ("ok" | "input_required", _) => return None,
            (_, "rate_limited") => Self::RateLimited,
            ("cancelled" | "unknown", _) | (_, "upstream_lost" | "upstream_invalid" | "upstream_timeout") if writes => {
                Self::LostWrite
            }
            _ => Self::Other,
        })
    }
}

impl Tally {
    pub(super) fn of(call: &Call) -> Self {
        let count = |applies: bool| if applies { call.count } else { 0 };
        Self {
            calls: call.count,
            errors: count(call.failure.is_some()),
            faulted: count(call.is_faulted),
            bystander_errors: count(call.failure.is_some() && !call.is_faulted),
        }
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, more: Self) {
        self.calls += more.calls;
        self.errors += more.errors;
        self.faulted += more.faulted;
        self.bystander_errors += more.bystander_errors;
    }
}

fn digest(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}
