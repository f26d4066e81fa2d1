//! The experiment file.

use std::{ops::Range, path::Path, time::Duration};

use config::{Diagnostic, Severity};
use policy::{Fault, FaultError, FaultSpec};
use serde::{Deserialize, Deserializer, de};
use toml_edit::{Document, Item};

use super::{ClientReport, PhaseReport, Tally};

const MIN_CALLS: u64 = 20;
const LONGEST_PHASE: Duration = Duration::from_hours(12);
/// How long a fault outlives its phase if nobody is left to remove it.
const TTL_MARGIN: Duration = Duration::from_secs(5);

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Experiment {
    abort: Option<Abort>,
    expect: Option<Expect>,
    #[serde(default, rename = "phase")]
    pub phases: Vec<Phase>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Phase {
    pub name: String,
    #[serde(deserialize_with = "phase_duration")]
    pub duration: Duration,
    #[serde(default, rename = "fault")]
    pub faults: Vec<FaultSpec>,
    /// The phase's own abort conditions. Loading fills in the experiment's if it has none.
    abort: Option<Abort>,
    /// Likewise.
    expect: Option<Expect>,
}

/// What each client must keep to in a phase.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Expect {
    max_repeated_writes: Option<u64>,
    max_early_retries: Option<u64>,
    #[serde(default, deserialize_with = "some_duration")]
    max_recovery: Option<Duration>,
}

/// When to stop, judged by the calls of the phase so far.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Abort {
    error_rate: Option<Share>,
    /// The highest error rate allowed among the calls that no fault struck.
    bystander_error_rate: Option<Share>,
    min_calls: Option<u64>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "f64")]
struct Share(f64);

impl Experiment {
    /// Reads and validates the file. Each fault's time to live is capped just past the end of its phase.
    pub fn load(path: &Path) -> Result<Self, config::Error> {
        let text = config::read_file(path)?;
        let report = config::Report::new(path, &text);
        let document =
            Document::parse(&*text).map_err(|error| config::Error::Invalid(vec![report.syntax_error(&error)]))?;
        let mistake = |message: &str, span: Option<Range<usize>>| {
            let place = Some(report.place(span.unwrap_or_default()));
            Diagnostic { severity: Severity::Error, message: message.trim_end().into(), help: None, place }
        };
        let mut experiment: Self = Self::deserialize(toml_edit::de::Deserializer::from(document.clone()))
            .map_err(|error| config::Error::Invalid(vec![mistake(error.message(), error.span())]))?;
        let mut mistakes = Vec::new();
        if experiment.phases.is_empty() {
            mistakes.push(mistake("an experiment needs at least one [[phase]]", None));
        }
        for (number, phase) in experiment.phases.iter_mut().enumerate() {
            if phase.faults.is_empty() && phase.expect.is_some_and(|expect| expect.max_recovery.is_some()) {
                let written = || document.get("phase")?.get(number)?.get("expect")?.get("max_recovery");
                let message = "this phase has no fault to recover from: put `max_recovery` on the one that has it";
                mistakes.push(mistake(message, written().and_then(Item::span)));
            }
            phase.abort = phase.abort.or(experiment.abort);
            phase.expect = phase.expect.or(experiment.expect);
            for (index, spec) in phase.faults.iter_mut().enumerate() {
                spec.ttl = Some(spec.ttl.unwrap_or(Duration::MAX).min(phase.duration + TTL_MARGIN));
                if let Err(error @ FaultError::Invalid { field, .. }) = Fault::new(spec.clone()) {
                    let written = || document.get("phase")?.get(number)?.get("fault")?.get(index)?.get(field);
                    mistakes.push(mistake(&error.to_string(), written().and_then(Item::span)));
                }
            }
        }
        if mistakes.is_empty() { Ok(experiment) } else { Err(config::Error::Invalid(mistakes)) }
    }
}

impl Expect {
    fn is_empty(self) -> bool {
        self.max_repeated_writes.is_none() && self.max_early_retries.is_none() && self.max_recovery.is_none()
    }

    fn misses(self, line: &ClientReport) -> impl Iterator<Item = String> {
        let counts = [
            ("max_repeated_writes", self.max_repeated_writes, line.repeated_writes, "repeated writes"),
            ("max_early_retries", self.max_early_retries, line.ignored_retry_after, "early retries"),
        ];
        let counts = counts.into_iter().filter_map(|(name, most, count, what)| {
            most.filter(|most| count > *most).map(|most| format!("{what}: {count}, which is over {name} = {most}"))
        });
        // A client that no fault struck had nothing to recover from.
        let recovery = self.max_recovery.filter(|_| line.tally.errors > line.tally.bystander_errors).and_then(|most| {
            let limit = format!("max_recovery = {}", config::format_duration(most));
            match line.recovery_us.map(Duration::from_micros) {
                Some(took) => (took > most).then(|| format!("recovery took {took:.1?}, which is over {limit}")),
                None => Some(format!("it never recovered, against {limit}")),
            }
        });
        counts.chain(recovery)
    }
}

impl Phase {
    /// The expectations that were not met, a sentence each.
    pub(super) fn misses(&self, report: &PhaseReport) -> Vec<String> {
        let Some(expect) = self.expect.filter(|expect| !expect.is_empty()) else { return Vec::new() };
        let phase = &self.name;
        if !self.faults.is_empty() && report.tally().faulted == 0 {
            return vec![format!("no fault struck a call in {phase:?}, so its expectations were not put to the test")];
        }
        let of_line = |line: &ClientReport| {
            let who = line.caller.actor.as_ref().or(line.caller.key.as_ref()).map_or("anonymous", |it| it);
            let client = line.caller.client.as_ref().map(|client| format!(" ({client})")).unwrap_or_default();
            Vec::from_iter(expect.misses(line).map(|miss| format!("{who}{client} in {phase:?}: {miss}")))
        };
        report.clients.iter().flat_map(of_line).collect()
    }

    /// Why the experiment must stop, if it must.
    pub(super) fn breach(&self, tally: Tally) -> Option<String> {
        let abort = self.abort?;
        let phase = &self.name;
        let rates = [
            ("error_rate", abort.error_rate, tally.errors, tally.calls, "calls"),
            (
                "bystander_error_rate",
                abort.bystander_error_rate,
                tally.bystander_errors,
                tally.calls - tally.faulted,
                "calls that no fault struck",
            ),
        ];
        rates.into_iter().find_map(|(name, limit, errors, calls, what)| {
            let Share(limit) = limit?;
            (calls >= abort.min_calls.unwrap_or(MIN_CALLS) && errors as f64 > limit * calls as f64)
                .then(|| format!("{errors} of {calls} {what} failed in {phase:?}, which is over {name} = {limit}"))
        })
    }
}

impl TryFrom<f64> for Share {
    type Error = &'static str;

    fn try_from(share: f64) -> Result<Self, Self::Error> {
        (0.0..=1.0).contains(&share).then_some(Self(share)).ok_or("a rate is from 0 to 1, such as 0.05 for 5%")
    }
}

fn duration<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    let unitless = |_| de::Error::custom("expected a duration with its unit, such as \"30s\" or \"10m\"");
    config::parse_duration(&String::deserialize(from).map_err(unitless)?).map_err(de::Error::custom)
}

fn some_duration<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    duration(from).map(Some)
}

fn phase_duration<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    let duration = duration(from)?;
    if duration.is_zero() || duration > LONGEST_PHASE {
        return Err(de::Error::custom("a phase must be above zero and at most 12h long"));
    }
    Ok(duration)
}
