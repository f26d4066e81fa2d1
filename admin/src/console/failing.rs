//! Which sources fail their calls. A health check does not tell: a server can answer pings, and 500 to every call.

use std::{cmp::Reverse, collections::HashMap, time::Duration};

use audit::{By, Filter, StatsQuery, Store};
use gateway::UpstreamStatus;
use jiff::Timestamp;
use upstream::Status;

use super::params::Params;
use crate::Problem;

/// The calls whose ending is the source's doing: not those that the gateway refused or the caller cancelled.
const CALLS: &str = "method=tools/call&method=resources/read&method=prompts/get&decision=allow";
const FAILED: &str = "outcome=failed&outcome=tool_error";
const ANSWERED: &str = "outcome=ok&outcome=input_required";
const STEP: Duration = Duration::from_mins(5);
/// A source is judged by its latest steps, back to the one that brings this many calls, and at most an hour.
const ENOUGH_CALLS: u64 = 20;
/// One or two errors among other calls are ordinary.
const ENOUGH_ERRORS: u64 = 3;

/// A source's latest calls.
#[derive(Clone, Default)]
pub(super) struct Failing {
    pub calls: u64,
    pub errors: u64,
    /// How many an injected fault hit, which need not be why they failed.
    pub faulted: u64,
    pub since: Timestamp,
}

impl Failing {
    pub fn is_severe(&self) -> bool {
        self.errors >= ENOUGH_ERRORS && self.errors * 2 >= self.calls
    }

    fn is_notable(&self) -> bool {
        self.errors >= ENOUGH_ERRORS.min(self.calls) && self.errors * 10 >= self.calls
    }

    /// The link to the rows of its errors.
    pub fn link(&self, source: &str) -> String {
        let errors = Params::parse(format!("{CALLS}&{FAILED}").as_bytes());
        errors.with("upstream", source).with("since", self.since).at("/logs")
    }
}

/// The sources that fail a tenth of their calls or more, by name.
pub(super) async fn count(store: &Store) -> Result<HashMap<String, Failing>, Problem> {
    let filter = Filter::from_pairs(Params::parse(format!("{CALLS}&{FAILED}&{ANSWERED}&since=1h").as_bytes()).0)?;
    let query = StatsQuery { filter, by: Some(By::Upstream), bucket: Some(STEP), limit: audit::MAX_LIMIT };
    let mut sources = HashMap::<String, Failing>::new();
    for line in store.stats(&query).await?.items.into_iter().rev() {
        let Some((name, time)) = line.name.zip(line.time) else { continue };
        let latest = sources.entry(name).or_default();
        if latest.calls < ENOUGH_CALLS {
            latest.calls += line.summary.count;
            latest.errors += line.summary.errors;
            latest.faulted += line.summary.faulted;
            latest.since = time;
        }
    }
    sources.retain(|_, latest| latest.is_notable());
    Ok(sources)
}

/// Sorts the worst source first. One that has nothing wrong gets `None`, which then comes last.
pub(super) fn rank(source: &UpstreamStatus, failing: Option<&Failing>) -> Reverse<Option<u64>> {
    Reverse(match (source.status, failing) {
        (Status::Ready, None) => None,
        (Status::Connecting, None) => Some(0),
        (Status::Ready | Status::Connecting, Some(it)) => {
            Some(u64::from(it.is_severe()) * 100 + it.errors * 100 / it.calls.max(1))
        }
        _ => Some(u64::MAX),
    })
}
