//! How a check ends, and what it saw on the way.

use std::{cell::RefCell, fmt::Display, time::Duration};

use tokio::time::Instant;

use super::{Check, Event, Status, redact::Redactor};

/// The most events kept for one check, so that a chatty server cannot fill the report.
const MAX_EVENTS: usize = 100;

/// Why a check did not pass.
#[derive(Clone, Debug)]
pub(super) enum Stop {
    Failed(String),
    /// It should have run, and could not.
    NotRun(String),
    /// There is nothing of the kind to check.
    Skipped(String),
}

/// How a check ended. A pass carries a description of what was seen.
pub(super) type Verdict = Result<String, Stop>;

/// Fails the check unless a condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::check::evidence::Stop::Failed(format!($($message)+)));
        }
    };
}
pub(super) use require;

impl Stop {
    pub fn why(&self) -> &str {
        let (Self::Failed(why) | Self::NotRun(why) | Self::Skipped(why)) = self;
        why
    }

    /// How a check ends when `what`, a step that it depends on, ended like this: a failure there becomes "not run"
    /// here.
    pub fn as_blocker(&self, what: &str) -> Self {
        match self {
            Self::Failed(why) => Self::NotRun(format!("{what}: {why}")),
            other => other.clone(),
        }
    }
}

/// Does work that grows with the catalog on another thread, since the other checks' deadlines run meanwhile.
pub(super) async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Stop> + Send + 'static,
) -> Result<T, Stop> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Stop::NotRun(error.to_string()))?
}

/// The events of one check that is under way, with secrets hidden.
pub(super) struct EvidenceLog<'a> {
    redactor: &'a Redactor,
    started: Instant,
    events: RefCell<Vec<Event>>,
}

impl<'a> EvidenceLog<'a> {
    pub fn new(redactor: &'a Redactor) -> Self {
        Self { redactor, started: Instant::now(), events: RefCell::default() }
    }

    pub fn note(&self, kind: &'static str, text: impl Display) {
        let mut events = self.events.borrow_mut();
        // The last place is always the latest event's, which is the likeliest to explain a failure.
        events.truncate(MAX_EVENTS - 1);
        let text = self.redactor.clean(&text.to_string());
        events.push(Event { number: 0, after_ms: millis(self.started.elapsed()), kind, text });
    }

    /// Ends the check, and turns its verdict and events into an entry of the report.
    pub fn conclude(self, name: impl Display, verdict: Verdict) -> Check {
        let (status, detail) = match verdict {
            Ok(seen) => (Status::Passed, seen),
            Err(Stop::Failed(why)) => (Status::Failed, why),
            Err(Stop::NotRun(why)) => (Status::NotRun, why),
            Err(Stop::Skipped(why)) => (Status::Skipped, why),
        };
        Check {
            name: self.redactor.clean(&name.to_string()),
            status,
            detail: self.redactor.clean(&detail),
            duration_ms: millis(self.started.elapsed()),
            events: self.events.into_inner(),
        }
    }
}

/// A duration in milliseconds, cut to one decimal.
pub(super) fn millis(time: Duration) -> f64 {
    (time.as_micros() / 100) as f64 / 10.0
}

/// Joins the first few items with commas, and says how many more there are.
pub(super) fn abbreviated_list(items: impl IntoIterator<Item = impl Display>) -> String {
    const SHOWN: usize = 6;
    let mut items = items.into_iter();
    let shown = items.by_ref().take(SHOWN).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// Fails with `complaint` and the offenders, if there are any.
pub(super) fn require_none(complaint: &str, offenders: impl IntoIterator<Item = impl Display>) -> Result<(), Stop> {
    let mut offenders = offenders.into_iter().peekable();
    require!(offenders.peek().is_none(), "{complaint}: {}", abbreviated_list(offenders));
    Ok(())
}
