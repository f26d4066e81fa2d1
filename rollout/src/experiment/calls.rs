//! The little that an experiment keeps of each audit row.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
    ops::AddAssign,
};

use audit::Row;
use policy::FaultKind;
use serde::Serialize;

/// Microseconds since 1970.
pub(super) type UnixMicros = i64;

/// A key, and the name that its agent gives itself.
pub(super) type ClientName = (Option<String>, Option<String>);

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
    pub fault: Option<FaultKind>,
    pub failure: Option<Failure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Failure {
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
pub(super) struct Calls(pub BTreeMap<ClientName, Vec<Call>>);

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
            fault: row.fault.as_deref().and_then(|kind| kind.parse().ok()),
            failure: Failure::of(&row),
        };
        self.0.entry((row.key, row.client)).or_default().push(call);
        call
    }
}

impl Failure {
    fn of(row: &Row) -> Option<Self> {
        let writes = row.access.as_deref() == Some("write");
        Some(match (&*row.outcome, row.reason.as_deref().unwrap_or_default()) {
            ("ok" | "input_required", _) => return None,
            (_, "rate_limited" | "upstream_rate_limited") => Self::RateLimited,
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
            faulted: count(call.fault.is_some()),
            bystander_errors: count(call.failure.is_some() && call.fault.is_none()),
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
