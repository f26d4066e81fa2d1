//! How a check ends, and what it saw on the way.

use std::{cell::RefCell, fmt::Display, time::Duration};

use tokio::time::Instant;

use super::{Check, Event, Status, redact::Redactor};

/// Of one check. A chatty server must not fill the report.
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

/// With a pass, what was seen.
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

    /// For a check that depends on one that ended like this.
    pub fn blocks(&self, what: &str) -> Self {
        match self {
            Self::Failed(why) => Self::NotRun(format!("{what}: {why}")),
            other => other.clone(),
        }
    }
}

/// Does work that grows with the catalog on another thread, since the other checks' deadlines run meanwhile.
pub(super) async fn apart<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Stop> + Send + 'static,
) -> Result<T, Stop> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Stop::NotRun(error.to_string()))?
}

/// One check under way.
pub(super) struct Log<'a> {
    redactor: &'a Redactor,
    started: Instant,
    events: RefCell<Vec<Event>>,
}

impl<'a> Log<'a> {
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

/// To a tenth.
pub(super) fn millis(time: Duration) -> f64 {
    (time.as_micros() / 100) as f64 / 10.0
}

/// The first few, and how many more there are.
pub(super) fn some_of(items: impl IntoIterator<Item = impl Display>) -> String {
    const SHOWN: usize = 6;
    let mut items = items.into_iter();
    let shown = items.by_ref().take(SHOWN).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// Fails with `complaint` and the offenders, if there are any.
pub(super) fn none_of(complaint: &str, offenders: impl IntoIterator<Item = impl Display>) -> Result<(), Stop> {
    let mut offenders = offenders.into_iter().peekable();
    require!(offenders.peek().is_none(), "{complaint}: {}", some_of(offenders));
    Ok(())
}
