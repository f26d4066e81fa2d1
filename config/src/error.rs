//! What can go wrong, told so that the reader can fix it.

use std::{
    fmt, io,
    ops::Range,
    path::{Path, PathBuf},
};

/// Why the configuration, or a file beside it, cannot be read or changed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Every mistake in the file. Displays as a report of several lines.
    #[error("{}", .0.iter().map(Diagnostic::to_string).collect::<Vec<_>>().join("\n\n"))]
    Invalid(Vec<Diagnostic>),
    #[error("no toolweir.toml here or in your configuration folder: run `toolweir init`, or name one with -c")]
    NotFound,
    #[error("{} is read-only, so nothing was changed", .0.display())]
    ReadOnly(PathBuf),
    #[error("{} is still open for writing in another program", .0.display())]
    BeingWritten(PathBuf),
    /// What an edit would create is already there.
    #[error("{0}")]
    Exists(String),
    /// What an edit would change is not there.
    #[error("{0}")]
    Missing(String),
    /// What was asked for cannot be done as given.
    #[error("{0}")]
    Refused(String),
    #[error("cannot {action} {}: {cause}", .path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
}

impl Error {
    pub(crate) fn io(action: &'static str, path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Io { action, path: path.into(), cause }
    }

    /// For mistakes in a text that nobody can open.
    pub(crate) fn without_places(mut self) -> Self {
        if let Self::Invalid(mistakes) = &mut self {
            mistakes.iter_mut().for_each(|mistake| mistake.place = None);
        }
        self
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Severity {
    Error,
    Warning,
}

/// One mistake or warning. No part of it holds a secret.
#[derive(Debug, Clone, PartialEq)]
pub struct Diagnostic {
    pub severity: Severity,
    pub message: String,
    pub help: Option<String>,
    /// `None` when the text at fault is an edit that was never written.
    pub place: Option<Location>,
}

/// A position in a file.
#[derive(Debug, Clone, PartialEq)]
pub struct Location {
    pub file: PathBuf,
    /// From 1, as is `column`.
    pub line: usize,
    pub column: usize,
    pub excerpt: Option<Excerpt>,
}

/// The part of a line that is safe to show.
#[derive(Debug, Clone, PartialEq)]
pub struct Excerpt {
    pub text: String,
    /// The characters at fault.
    pub marked: Range<usize>,
}

impl Diagnostic {
    /// The message and its help on one line, without the position.
    pub fn brief(&self) -> String {
        self.help.iter().fold(self.message.clone(), |line, help| line + "; " + help)
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let severity = match self.severity {
            Severity::Error => "error",
            Severity::Warning => "warning",
        };
        write!(f, "{severity}: {}", self.message)?;
        if let Some(Location { file, line, column, excerpt }) = &self.place {
            write!(f, "\n  --> {}:{line}:{column}", file.display())?;
            if let Some(Excerpt { text, marked }) = excerpt {
                let indent = " ".repeat(marked.start);
                let marks = "^".repeat(marked.len().max(1));
                write!(f, "\n   | {text}\n   | {indent}{marks}")?;
            }
        }
        self.help.iter().try_for_each(|help| write!(f, "\n  help: {help}"))
    }
}

/// The candidate that `typed` is most likely a slip for.
pub fn closest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const LONGEST_NAME: usize = 128;
    if typed.len() > LONGEST_NAME {
        return None;
    }
    let typed = typed.to_lowercase();
    let scored = candidates.into_iter().map(|name| (strsim::osa_distance(&typed, &name.to_lowercase()), name));
    scored.min().filter(|(distance, name)| *distance <= name.len().max(typed.len()).div_ceil(3)).map(|(_, name)| name)
}

/// "did you mean …?" with the [`closest`] candidate, if any is close.
pub fn did_you_mean<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<String> {
    closest(typed, candidates).map(|name| format!("did you mean `{name}`?"))
}

/// The end of a message about a name that does not exist: `; did you mean …?`, or nothing.
pub fn name_hint<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    did_you_mean(typed, candidates).map(|help| format!("; {help}")).unwrap_or_default()
}
