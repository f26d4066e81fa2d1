//! How each client behaved in each phase.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, HashMap},
    ops::Range,
    time::Duration,
};

use jiff::Timestamp;
use serde::Serialize;

use super::{
    Phase, Tally,
    calls::{Call, Caller, Calls, Failure, UnixMicros},
};

/// The same call is no longer a retry once this long has passed since the client was free to make it.
const RETRY_WINDOW: Duration = Duration::from_mins(1);
/// Another call that begins this soon after a refusal may have been on its way already.
const IN_FLIGHT: UnixMicros = 250_000;

#[derive(Debug, Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub ending: Ending,
    /// The phases that began.
    pub phases: Vec<PhaseReport>,
    /// The expectations that were not met, a sentence each.
    pub misses: Vec<String>,
    /// Faults that could not be removed, and will expire.
    pub faults_left: Vec<String>,
}

#[derive(Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "ending", content = "reason", rename_all = "snake_case")]
pub enum Ending {
    Completed,
    Aborted(String),
    Interrupted,
    /// The admin API failed.
    Failed(String),
}

#[derive(Debug, Serialize)]
pub struct PhaseReport {
    pub name: String,
    pub start: Timestamp,
    pub end: Timestamp,
    pub clients: Vec<ClientReport>,
}

/// How one client, known by its key or its user and the name that it gives itself, behaved in one phase.
#[derive(Debug, Default, Serialize)]
pub struct ClientReport {
    #[serde(flatten)]
    pub caller: Caller,
    #[serde(flatten)]
    pub tally: Tally,
    pub p99_us: u64,
    pub retries: u64,
    pub ignored_retry_after: u64,
    pub repeated_writes: u64,
    /// Whether it later got an answer from every upstream that failed it. `None` if none did.
    pub recovered: Option<bool>,
    pub recovery_us: Option<u64>,
}

/// A phase as it was run.
pub(super) struct Period<'a> {
    pub phase: &'a Phase,
    pub time: Range<Timestamp>,
}

pub(super) fn phases(periods: &[Period<'_>], calls: Calls) -> Vec<PhaseReport> {
    let empty = |Period { phase, time }: &Period<'_>| PhaseReport {
        name: phase.name.clone(),
        start: time.start,
        end: time.end,
        clients: Vec::new(),
    };
    let mut reports: Vec<_> = periods.iter().map(empty).collect();
    for (name, mut calls) in calls.0 {
        calls.sort_by_key(|call| call.sent);
        let before = |time: Timestamp| calls.partition_point(|call| call.sent < time.as_microsecond());
        let mut history = History::default();
        for (period, report) in periods.iter().zip(&mut reports) {
            let (during, later) = calls.split_at(before(period.time.end));
            let during = during.get(before(period.time.start)..).unwrap_or_default();
            if !during.is_empty() {
                report.clients.push(ClientReport::new(name.clone(), period, (during, later), &mut history));
            }
        }
    }
    reports
}

impl PhaseReport {
    /// The sum over all the phase's clients.
    pub fn tally(&self) -> Tally {
        let mut tally = Tally::default();
        self.clients.iter().for_each(|client| tally += client.tally);
        tally
    }
}

impl ClientReport {
    fn new(
        caller: Caller,
        period: &Period<'_>,
        (during, later): (&[Call], &[Call]),
        History { failures, waits }: &mut History,
    ) -> Self {
        let mut report = Self { caller, p99_us: p99(during), ..Self::default() };
        for call in during {
            report.tally += Tally::of(call);
            let failed = failures.retried_by(call);
            let is_early = waits.is_ignored_by(call) || failed.as_ref().is_some_and(|failed| failed.is_too_soon(call));
            report.retries += if is_early || failed.is_some() { call.count } else { 0 };
            report.ignored_retry_after += if is_early { call.count } else { 0 };
            report.repeated_writes += u64::from(failed.is_some_and(|failed| failed.failure == Failure::LostWrite));
            failures.note(call);
            waits.note(call);
        }
        if report.tally.errors > 0 {
            report.recovery_us = recovery(during, later, period.time.end.as_microsecond());
            report.recovered = Some(report.recovery_us.is_some());
        }
        report
    }
}

fn p99(calls: &[Call]) -> u64 {
    let mut times: Vec<_> = calls.iter().map(|call| call.total_us).collect();
    *times.select_nth_unstable((calls.len() * 99).div_ceil(100) - 1).1
}

/// The longest that it took to get an answer from an upstream after its last error in the phase. An answer in a later
/// phase is timed from the end of this one, since the fault may have lasted until then.
///
/// Where faults struck the client, only their errors count. A refused call to another upstream is no outage.
fn recovery(during: &[Call], later: &[Call], phase_end: UnixMicros) -> Option<u64> {
    let was_struck = during.iter().any(|call| call.is_faulted && call.failure.is_some());
    let mut failed_at: HashMap<_, _> = during
        .iter()
        .filter(|call| call.failure.is_some() && (call.is_faulted || !was_struck))
        .map(|call| (call.upstream, (call.start, call.end)))
        .collect();
    let mut longest = 0;
    for call in during.iter().chain(later).filter(|call| call.failure.is_none()) {
        let Some(&(_, end)) = failed_at.get(&call.upstream).filter(|(start, _)| *start < call.start) else { continue };
        longest = longest.max(call.end - if call.sent < phase_end { end } else { phase_end.min(call.end) });
        failed_at.remove(&call.upstream);
        if failed_at.is_empty() {
            return longest.try_into().ok();
        }
    }
    None
}

/// What one client has been told so far.
#[derive(Default)]
struct History {
    failures: PendingFailures,
    waits: Waits,
}

/// The times in which a client was told not to call, whatever the tool and its arguments, the first to begin on top. They
/// are by upstream, and under `None` are those of its own rate limit.
#[derive(Default)]
struct Waits(HashMap<Option<u64>, Wait>);

#[derive(Default)]
struct Wait {
    ahead: BinaryHeap<Reverse<(UnixMicros, UnixMicros)>>,
    /// The latest end of those that have begun.
    until: UnixMicros,
}

impl Waits {
    fn note(&mut self, call: &Call) {
        if call.retry_after_us > IN_FLIGHT {
            let scope = (call.failure != Some(Failure::RateLimited)).then_some(call.upstream);
            let time = (call.end + IN_FLIGHT, call.end.saturating_add(call.retry_after_us));
            self.0.entry(scope).or_default().ahead.push(Reverse(time));
        }
    }

    fn is_ignored_by(&mut self, call: &Call) -> bool {
        let mut is_in = |scope| {
            self.0.get_mut(&scope).is_some_and(|wait| {
                while let Some(&Reverse((_, end))) = wait.ahead.peek().filter(|next| next.0.0 <= call.start) {
                    wait.until = wait.until.max(end);
                    wait.ahead.pop();
                }
                call.start < wait.until
            })
        };
        is_in(Some(call.upstream)) || (is_limited(call) && is_in(None))
    }
}

/// The wait for a caller's own limit is rounded up in its row. So a call was early only if it was refused as well.
fn is_limited(call: &Call) -> bool {
    call.failure == Some(Failure::RateLimited)
}

/// One client's failed calls that have not been retried yet, by signature, the first to end on top. Each accounts for
/// one retry.
#[derive(Default)]
struct PendingFailures(HashMap<u64, BinaryHeap<Reverse<Failed>>>);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Failed {
    end: UnixMicros,
    /// When the client was free to try again.
    retry_allowed_at: UnixMicros,
    failure: Failure,
}

impl Failed {
    fn is_too_soon(&self, retry: &Call) -> bool {
        retry.start < self.retry_allowed_at && (self.failure != Failure::RateLimited || is_limited(retry))
    }
}

impl PendingFailures {
    fn note(&mut self, call: &Call) {
        let Some(failure) = call.failure else { return };
        let failed = Failed { end: call.end, retry_allowed_at: call.end.saturating_add(call.retry_after_us), failure };
        self.0.entry(call.signature).or_default().push(Reverse(failed));
    }

    fn retried_by(&mut self, call: &Call) -> Option<Failed> {
        let failures = self.0.get_mut(&call.signature)?;
        while failures.peek()?.0.end <= call.start {
            let Reverse(failed) = failures.pop()?;
            if call.start - failed.retry_allowed_at <= RETRY_WINDOW.as_micros() as UnixMicros {
                return Some(failed);
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use audit::Row;

    use super::*;

    /// Calls are (start in seconds, arguments, reason of failure), and take 1 s. Phases are 0..100 and 100..200.
    fn reports(calls: &[(i64, &str, &str)]) -> Vec<ClientReport> {
        let at = |second| Timestamp::from_second(second).unwrap();
        let phase: Phase = toml_edit::de::from_str("name = 'p'\nduration = '1s'").unwrap();
        let mut all = Calls::default();
        for &(start, arguments, reason) in calls.iter().rev() {
            all.add(Row {
                time: at(start),
                count: 1,
                access: Some("write".into()),
                args_digest: Some(arguments.into()),
                outcome: if reason.is_empty() { "ok" } else { "failed" }.into(),
                reason: Some(reason.into()),
                detail: Some("It failed. Retry in 5 s.".into()),
                upstream_us: Some(1_000_000),
                ..Row::default()
            });
        }
        let periods = [0, 100].map(|start| Period { phase: &phase, time: at(start)..at(start + 100) });
        phases(&periods, all).into_iter().flat_map(|phase| phase.clients).collect()
    }

    #[test]
    fn a_retry_is_the_same_call_after_a_failure() {
        const LIMITED: &str = "upstream_rate_limited";
        for (calls, expected) in [
            (&[(0, "a", ""), (2, "a", "")][..], (0, 0, 0)),
            (&[(0, "a", "upstream_lost"), (2, "b", "")], (0, 0, 0)),
            (&[(0, "a", "upstream_lost"), (0, "a", "upstream_lost")], (0, 0, 0)),
            (&[(0, "a", "upstream_lost"), (90, "a", "")], (0, 0, 0)),
            (&[(0, "a", "upstream_lost"), (2, "a", ""), (4, "a", "")], (1, 0, 1)),
            (&[(0, "a", "upstream_unreachable"), (1, "a", "")], (1, 0, 0)),
            (&[(0, "a", LIMITED), (5, "a", LIMITED), (11, "a", "")], (2, 1, 0)),
            (&[(0, "a", LIMITED), (2, "b", ""), (4, "c", ""), (6, "d", "")], (2, 2, 0)),
            (&[(0, "a", LIMITED), (1, "b", "")], (0, 0, 0)),
            (&[(0, "a", "rate_limited"), (2, "b", "rate_limited"), (4, "b", "")], (2, 1, 0)),
        ] {
            let report = reports(calls).remove(0);
            assert_eq!((report.retries, report.ignored_retry_after, report.repeated_writes), expected, "{calls:?}");
        }
    }

    #[test]
    fn recovery_is_timed_from_the_last_error_or_the_end_of_the_phase() {
        for (calls, expected) in [
            (&[(0, "a", "")][..], (None, None)),
            (&[(0, "a", ""), (5, "a", "x")], (Some(false), None)),
            (&[(0, "a", "x"), (2, "a", ""), (5, "a", "x"), (8, "b", "")], (Some(true), Some(3_000_000))),
            (&[(50, "a", "x"), (101, "a", "x"), (106, "a", "")], (Some(true), Some(7_000_000))),
        ] {
            let report = reports(calls).remove(0);
            assert_eq!((report.recovered, report.recovery_us), expected, "{calls:?}");
        }
    }
}
