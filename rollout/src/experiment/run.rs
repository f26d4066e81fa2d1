//! Runs the phases through the admin API, and follows the audit log meanwhile.

use std::{ops::Range, pin::pin, time::Duration};

use admin::{Client, ClientError};
use audit::{Field, Filter, MAX_LIMIT, Query};
use jiff::Timestamp;
use policy::{Fault, FaultId};
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    Ending, Experiment, Phase, Report, Tally,
    calls::Calls,
    report::{self, Period},
};

const POLL: Duration = Duration::from_millis(250);
/// How long to wait for the last audit rows. A row is stored within a second of its outcome.
const SHIPPING_DELAY: Duration = Duration::from_millis(1250);

/// Where a run has got to.
#[derive(Clone, Copy, Debug)]
pub struct Progress<'a> {
    /// The phase's index, from 0.
    pub number: usize,
    pub phase: &'a Phase,
    pub elapsed: Duration,
    pub tally: Tally,
}

/// Runs the phases in order, and ends early when `interrupt` resolves. However it ends, it removes its own faults and
/// no others.
pub async fn run(
    experiment: &Experiment,
    admin: &Client,
    interrupt: impl Future<Output = ()>,
    mut show: impl FnMut(Progress<'_>),
) -> Result<Report, ClientError> {
    let mut log = AuditFollower::follow(admin).await?;
    let mut interrupt = pin!(interrupt);
    let mut periods = Vec::new();
    let mut ending = Ending::Completed;
    let mut faults_left = Vec::new();
    for (number, phase) in experiment.phases.iter().enumerate() {
        let mut faults = Vec::new();
        // An interrupt must not cut this short, or a fault could be added whose id we never learn, and so cannot
        // remove.
        let outcome = match add_faults(admin, phase, &mut faults).await {
            Ok(()) => tokio::select! {
                () = &mut interrupt => Ok(Ending::Interrupted),
                outcome = log.watch(phase, |elapsed, tally| show(Progress { number, phase, elapsed, tally })) => outcome,
            },
            Err(error) if periods.is_empty() && faults.is_empty() => return Err(error),
            Err(error) => Err(error),
        };
        faults_left.extend(remove_faults(admin, faults).await);
        periods.push(Period { phase, time: log.end_phase() });
        ending = outcome.unwrap_or_else(|error| Ending::Failed(error.to_string()));
        if ending != Ending::Completed {
            break;
        }
    }
    sleep(SHIPPING_DELAY).await;
    if let (Err(error), Ending::Completed) = (log.catch_up().await, &ending) {
        ending = Ending::Failed(error.to_string());
    }
    let phases = report::phases(&periods, log.calls);
    // A phase's last rows arrive after its end, and count all the same.
    let breach = |(period, report): (&Period<'_>, &report::PhaseReport)| period.phase.breach(report.tally());
    if let (Some(breach), Ending::Completed) = (periods.iter().zip(&phases).find_map(breach), &ending) {
        ending = Ending::Aborted(breach);
    }
    // Expectations are for a whole run: in one that was cut short, nobody has had the time to recover.
    let judged = periods.iter().zip(&phases).filter(|_| ending == Ending::Completed);
    let misses = judged.flat_map(|(period, report)| period.phase.misses(report)).collect();
    Ok(Report { ending, phases, misses, faults_left })
}

async fn add_faults(admin: &Client, phase: &Phase, added: &mut Vec<FaultId>) -> Result<(), ClientError> {
    for spec in &phase.faults {
        added.push(admin.add_fault(spec).await?.id);
    }
    Ok(())
}

/// Removes `faults`, and returns the ids of those that may still be live.
async fn remove_faults(admin: &Client, faults: Vec<FaultId>) -> Vec<String> {
    let mut left = Vec::new();
    for id in faults {
        if admin.remove_fault(&id).await.is_err() {
            left.push(id.to_string());
        }
    }
    left
}

/// The calls that the audit log has stored since the experiment began.
struct AuditFollower<'a> {
    admin: &'a Client,
    query: Query,
    calls: Calls,
    phase_start: Timestamp,
    /// The counts of the current phase.
    tally: Tally,
}

impl<'a> AuditFollower<'a> {
    async fn follow(admin: &'a Client) -> Result<Self, ClientError> {
        let filter = Fault::METHODS.into_iter().fold(Filter::default(), |filter, it| filter.with(Field::Method, it));
        // A row without an upstream is a built-in tool's, or that of a name that leads nowhere.
        let mut query = Query { filter: filter.with(Field::Upstream, "?*"), limit: MAX_LIMIT, cursor: None };
        query.cursor = Some(admin.audit_tail(&query).await?.next);
        Ok(Self { admin, query, calls: Calls::default(), phase_start: Timestamp::now(), tally: Tally::default() })
    }

    /// Returns the time span of the current phase, and begins the next at the same moment.
    fn end_phase(&mut self) -> Range<Timestamp> {
        self.tally = Tally::default();
        std::mem::replace(&mut self.phase_start, Timestamp::now())..self.phase_start
    }

    /// Follows the log until the phase's time is up or an abort condition is met. A slow log does not prolong the
    /// phase.
    async fn watch(&mut self, phase: &Phase, mut show: impl FnMut(Duration, Tally)) -> Result<Ending, ClientError> {
        let started = Instant::now();
        let follow = async {
            loop {
                show(started.elapsed(), self.tally);
                if let Some(breach) = phase.breach(self.tally) {
                    return Ok(Ending::Aborted(breach));
                }
                if self.read_page().await?.is_none() {
                    sleep(POLL).await;
                }
            }
        };
        tokio::select! {
            () = sleep_until(started + phase.duration) => Ok(Ending::Completed),
            outcome = follow => outcome,
        }
    }

    /// Reads the rows that are stored by now. Under heavy traffic there is always another page, of later ones.
    async fn catch_up(&mut self) -> Result<(), ClientError> {
        let now = Timestamp::now();
        while self.read_page().await?.is_some_and(|latest| latest < now) {}
        Ok(())
    }

    /// Reads the next page of rows, and returns the time of its last one, if it has any. Cancel-safe.
    async fn read_page(&mut self) -> Result<Option<Timestamp>, ClientError> {
        let page = self.admin.audit_tail(&self.query).await?;
        let latest = page.items.last().map(|row| row.time);
        self.query.cursor = Some(page.next);
        for row in page.items {
            let call = self.calls.add(row);
            if call.sent >= self.phase_start.as_microsecond() {
                self.tally += Tally::of(&call);
            }
        }
        Ok(latest)
    }
}
