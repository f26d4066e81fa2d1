//! The report as JUnit XML and as one HTML page. The templates escape every value.

use askama::Template;

use super::{Report, Status};

#[derive(Template)]
#[template(path = "check.html")]
struct Page<'a> {
    report: &'a Report,
}

#[derive(Template)]
#[template(path = "check.xml")]
struct Junit<'a> {
    report: &'a Report,
}

impl Report {
    pub fn html(&self) -> String {
        Page { report: self }.to_string()
    }

    pub fn junit(&self) -> String {
        Junit { report: self }.to_string()
    }
}

impl Junit<'_> {
    /// A check that could not run is an error, unless the run allows for such checks.
    fn errors(&self, not_run: &usize) -> usize {
        if self.report.allow_not_run { 0 } else { *not_run }
    }
}

fn seconds(millis: &f64) -> String {
    format!("{:.3}", millis / 1000.0)
}

impl Status {
    fn class(self) -> String {
        self.label().replace(' ', "-")
    }
}
