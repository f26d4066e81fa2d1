//! A checklist's mistakes, each at its line and with its likely fix.

use std::{cell::RefCell, collections::HashSet, fmt::Display, path::Path};

use config::{Diagnostic, Severity};
use serde_saphyr::{Error as YamlError, Location, Spanned, UserMessageFormatter};

use super::Name;
use crate::check::redact::Redactor;

pub(super) struct Diagnostics<'a> {
    pub path: &'a Path,
    pub text: &'a str,
    pub report: config::Report<'a>,
    /// A flow or a table repeats a line, and its mistake is told once.
    told: RefCell<HashSet<(usize, usize, String)>>,
}

impl<'a> Diagnostics<'a> {
    pub fn new(path: &'a Path, text: &'a str) -> Self {
        Self { path, text, report: config::Report::new(path, text), told: RefCell::default() }
    }

    pub fn has_any(&self) -> bool {
        !self.told.borrow().is_empty()
    }

    pub fn add<T>(&self, at: &Spanned<T>, message: impl Display, help: Option<String>) {
        self.add_at(Some(at.referenced), message, help);
    }

    /// Reports an error at a place. It shows no excerpt, since a line can hold a secret anywhere.
    pub fn add_at(&self, at: Option<Location>, message: impl Display, help: Option<String>) {
        let (line, column) = at.map_or((1, 1), |at| (at.line().max(1) as usize, at.column().max(1) as usize));
        if !self.told.borrow_mut().insert((line, column, message.to_string())) {
            return;
        }
        self.report.add(Severity::Error, || Diagnostic {
            severity: Severity::Error,
            message: Redactor::default().clean(&message.to_string()),
            help,
            place: Some(config::Location { file: self.path.into(), line, column, excerpt: None }),
        });
    }

    pub fn add_unreadable(&self, error: &YamlError) {
        let at = error.location();
        let (message, help) = match error.original_error() {
            YamlError::SerdeUnknownField { field, expected, .. } => {
                (format!("unknown setting `{field}`"), suggest(field, expected.iter().copied()))
            }
            YamlError::SerdeUnknownVariant { variant, expected, .. } => {
                (format!("`{variant}` is not known here"), suggest(variant, expected.iter().copied()))
            }
            YamlError::SerdeMissingField { field, .. } => (format!("`{field}` is missing"), None),
            YamlError::Message { msg, .. } => (msg.clone(), None),
            other => {
                let message_text = other.render_with_formatter(&UserMessageFormatter);
                let message_text =
                    message_text.rsplit_once(" at line ").map_or(&*message_text, |(message_text, _)| message_text);
                (
                    format!("this cannot be read: {message_text}"),
                    at.and_then(|at| self.hint(at, message_text)).map(String::from),
                )
            }
        };
        self.add_at(at, message, help);
    }

    fn hint(&self, at: Location, message_text: &str) -> Option<&'static str> {
        let line = self.text.lines().nth((at.line() as usize).checked_sub(1)?)?;
        Some(if line.starts_with('\t') || line.trim_start_matches(' ').starts_with('\t') {
            "indent with spaces, not tabs"
        } else if line.contains('\u{a0}') {
            "the line holds a no-break space; type a plain one"
        } else if line.contains(['“', '”', '‘', '’']) {
            "use straight quotes in place of curly ones"
        } else if message_text.contains("duplicate") {
            "keep one of the two"
        } else if line.trim_end().ends_with(':') {
            "nothing is under this name: indent what belongs to it, or remove the line"
        } else if message_text.contains("sequence") || message_text.contains("list") {
            "write a list as [a, b], or as lines that start with `- `"
        } else {
            "check the indentation, and quote text that holds `: ` or ` #`, or starts with a bracket"
        })
    }

    pub fn require_known<'n>(&self, name: &Name, what: &str, known: impl Iterator<Item = &'n str> + Clone) {
        if !known.clone().any(|known| known == name.value) {
            self.add(name, format_args!("no {what} is named `{}`", name.value), suggest(&name.value, known));
        }
    }
}

pub(super) fn suggest<'a>(typed: &str, known: impl Iterator<Item = &'a str> + Clone) -> Option<String> {
    let all = known.clone().collect::<Vec<_>>().join(", ");
    let closest = config::did_you_mean(typed, known);
    closest.or((!all.is_empty()).then(|| format!("the choices are: {all}")))
}
