//! What a run found. Every text in it is one line, with secrets hidden.

mod render;

use std::fmt;

use jiff::Timestamp;
use serde::Serialize;

use super::{Section, evidence::abbreviated_list, redact::Redactor};

/// The result of a run. Its serialized form is the JSON report.
#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub name: String,
    pub endpoint: String,
    pub time: Timestamp,
    pub duration_ms: f64,
    pub passed: bool,
    pub interrupted: bool,
    pub allow_not_run: bool,
    pub totals: Totals,
    pub sections: Vec<SectionReport>,
}

#[derive(Debug, Serialize)]
pub struct SectionReport {
    pub section: Section,
    pub title: String,
    pub owner: String,
    /// Set in a report of several files, whose endpoints may differ.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<String>,
    pub groups: Vec<Group>,
}

/// The checks of one call, source, drill, test or agent.
#[derive(Debug, Serialize)]
pub struct Group {
    pub name: String,
    pub checks: Vec<Check>,
}

/// One check's result, with the evidence for it.
#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub name: String,
    pub status: Status,
    /// What was seen, or why it did not pass.
    pub detail: String,
    pub duration_ms: f64,
    pub events: Vec<Event>,
}

/// One thing that a check sent, received or found.
#[derive(Clone, Debug, Serialize)]
pub struct Event {
    /// The event's number, counted from 1 through the whole report.
    pub number: usize,
    /// The time since its check began.
    pub after_ms: f64,
    pub kind: &'static str,
    pub text: String,
}

/// How a check ended. The variants are ordered by how much attention each needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// There was nothing of the kind to check.
    Skipped,
    Passed,
    /// It should have run, and could not.
    NotRun,
    Failed,
}

impl Status {
    pub fn label(self) -> &'static str {
        match self {
            Self::Skipped => "skipped",
            Self::Passed => "passed",
            Self::NotRun => "not run",
            Self::Failed => "failed",
        }
    }

    pub fn needs_attention(self) -> bool {
        self >= Self::NotRun
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Totals {
    pub passed: usize,
    pub failed: usize,
    pub not_run: usize,
    pub skipped: usize,
}

impl Totals {
    fn of<'a>(groups: impl IntoIterator<Item = &'a Group>) -> Self {
        let mut totals = Self::default();
        for check in groups.into_iter().flat_map(|group| &group.checks) {
            *match check.status {
                Status::Passed => &mut totals.passed,
                Status::Failed => &mut totals.failed,
                Status::NotRun => &mut totals.not_run,
                Status::Skipped => &mut totals.skipped,
            } += 1;
        }
        totals
    }

    pub fn all(&self) -> usize {
        self.passed + self.failed + self.not_run + self.skipped
    }

    /// The worst status that any of the checks has.
    pub fn status(&self) -> Status {
        self.counts().next().map_or(Status::Skipped, |(_, status)| status)
    }

    fn counts(&self) -> impl Iterator<Item = (usize, Status)> {
        let Self { passed, failed, not_run, skipped } = *self;
        [(failed, Status::Failed), (not_run, Status::NotRun), (passed, Status::Passed), (skipped, Status::Skipped)]
            .into_iter()
            .filter(|(count, _)| *count > 0)
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts = self.counts().map(|(count, status)| format!("{count} {}", status.label()));
        f.write_str(&counts.collect::<Vec<_>>().join(", "))
    }
}

impl Group {
    pub fn totals(&self) -> Totals {
        Totals::of([self])
    }
}

impl SectionReport {
    pub fn totals(&self) -> Totals {
        Totals::of(&self.groups)
    }
}

impl Report {
    /// One report for the runs of several files, each given with its name. A single run's report stays as it is.
    pub fn merge(mut runs: Vec<(String, Self)>) -> Self {
        if runs.len() <= 1 {
            return runs.pop().map(|(_, report)| report).unwrap_or_default();
        }
        let mut merged = Self { name: format!("{} files", runs.len()), time: runs[0].1.time, ..Self::default() };
        let mut endpoints = Vec::new();
        for (file, report) in runs {
            let file = Redactor::default().clean(&file);
            merged.duration_ms += report.duration_ms;
            merged.interrupted |= report.interrupted;
            merged.allow_not_run = report.allow_not_run;
            merged.sections.extend(report.sections.into_iter().map(|section| SectionReport {
                title: format!("{} in {file}", section.title),
                endpoint: Some(report.endpoint.clone()),
                ..section
            }));
            if !endpoints.contains(&report.endpoint) {
                endpoints.push(report.endpoint);
            }
        }
        merged.endpoint = abbreviated_list(endpoints);
        merged.finalize();
        merged
    }

    /// The texts that may hold something that the server sent.
    pub(super) fn texts(&mut self) -> impl Iterator<Item = &mut String> {
        let checks = self.sections.iter_mut().flat_map(|section| &mut section.groups).flat_map(|it| &mut it.checks);
        checks.flat_map(|check| check.events.iter_mut().map(|event| &mut event.text).chain([&mut check.detail]))
    }

    /// Works out the totals and the verdict, and numbers the events in the report's order, which is the same from run
    /// to run.
    pub(super) fn finalize(&mut self) {
        let checks = self.sections.iter_mut().flat_map(|section| &mut section.groups).flat_map(|it| &mut it.checks);
        (1..).zip(checks.flat_map(|check| &mut check.events)).for_each(|(number, event)| event.number = number);
        self.totals = Totals::of(self.sections.iter().flat_map(|section| &section.groups));
        self.passed = !self.interrupted && self.totals.failed == 0 && (self.totals.not_run == 0 || self.allow_not_run);
    }

    /// The result of the whole run in a few words, for a headline.
    pub fn verdict(&self) -> &'static str {
        match (self.interrupted, self.passed, self.totals.status()) {
            (true, ..) => "Interrupted",
            (_, true, Status::NotRun) => "Passed as far as it ran",
            (_, true, _) => "Passed",
            (_, false, Status::Failed) => "Failed",
            (_, false, _) => "Incomplete",
        }
    }
}
