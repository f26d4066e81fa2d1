//! The experiment file.

use std::{ops::Range, path::Path, time::Duration};

use config::{Diagnostic, Severity};
use policy::{Fault, FaultError, FaultSpec};
use serde::{Deserialize, Deserializer, de};
use toml_edit::{Document, Item};

use super::Tally;

const MIN_CALLS: u64 = 20;
const LONGEST_PHASE: Duration = Duration::from_hours(12);
/// How long a fault outlives its phase if nobody is left to remove it.
const TTL_MARGIN: Duration = Duration::from_secs(5);

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Experiment {
    abort: Option<Abort>,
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
            phase.abort = phase.abort.or(experiment.abort);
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

impl Phase {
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

fn phase_duration<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    let unitless = |_| de::Error::custom("expected a duration with its unit, such as \"30s\" or \"10m\"");
    let duration = config::parse_duration(&String::deserialize(from).map_err(unitless)?).map_err(de::Error::custom)?;
    if duration.is_zero() || duration > LONGEST_PHASE {
        return Err(de::Error::custom("a phase must be above zero and at most 12h long"));
    }
    Ok(duration)
}
