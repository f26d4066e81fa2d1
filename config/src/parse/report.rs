//! Collecting mistakes, and showing each at its place without showing a secret.

use std::{cell::RefCell, ops::Range, path::Path};

use toml_edit::TomlError;

use crate::{Diagnostic, Error, Excerpt, Location, Severity};

/// How many diagnostics of each severity are kept. Nobody reads a longer report.
const MAX_SHOWN: usize = 100;
/// The most bytes that an excerpt shows of the mistake, and of what comes before it.
const MAX_EXCERPT: usize = 100;

/// The mistakes in one TOML file.
pub struct Report<'a> {
    path: &'a Path,
    text: &'a str,
    errors: RefCell<Vec<Diagnostic>>,
    warnings: RefCell<Vec<Diagnostic>>,
}

impl<'a> Report<'a> {
    /// An empty report about `text`, which was read from `path`.
    pub fn new(path: &'a Path, text: &'a str) -> Self {
        Self { path, text, errors: RefCell::default(), warnings: RefCell::default() }
    }

    /// Adds a diagnostic. `describe` runs only while there is room, which bounds the cost of a file full of mistakes.
    pub fn add(&self, severity: Severity, describe: impl FnOnce() -> Diagnostic) {
        let mut list = if severity == Severity::Error { &self.errors } else { &self.warnings }.borrow_mut();
        if list.len() < MAX_SHOWN {
            list.push(describe());
        } else if list.len() == MAX_SHOWN {
            let message = format!("there are more than the {MAX_SHOWN} shown");
            list.push(Diagnostic { severity, message, help: None, place: None });
        }
    }

    /// Takes the errors, or else the warnings, in the order of their positions.
    pub fn finish(&self) -> Result<Vec<Diagnostic>, Error> {
        let [errors, warnings] = [self.errors.take(), self.warnings.take()].map(|mut list| {
            list.sort_by_key(|found| found.place.as_ref().map_or((usize::MAX, 0), |at| (at.line, at.column)));
            list
        });
        if errors.is_empty() { Ok(warnings) } else { Err(Error::Invalid(errors)) }
    }

    /// The place of `span`, which the caller knows to be no secret. Any other value on the line might be one,
    /// so the excerpt keeps only the keys that lead up to the span.
    pub fn place(&self, span: Range<usize>) -> Location {
        let (before, after) = self.line_around(span.start);
        let (marked, rest) = after.split_at(after.floor_char_boundary(span.len().min(MAX_EXCERPT)));
        let only_keys = before.len() <= MAX_EXCERPT && !before.contains(['"', '\'', ',']);
        let lead = if only_keys { before.trim_start() } else { "… " };
        let tail = match rest.trim() {
            "" | "]" | "}" => rest.trim_end(),
            value if value.starts_with('=') => " = …",
            _ => " …",
        };
        let start = lead.chars().count();
        let text = format!("{lead}{marked}{tail}").replace('\t', " ");
        let excerpt = Excerpt { text, marked: start..start + marked.chars().count() };
        Location { excerpt: Some(excerpt), ..self.position(span.start) }
    }

    /// Describes a line that does not parse. Nothing is known about it, so only its key is shown.
    pub fn syntax_error(&self, error: &TomlError) -> Diagnostic {
        let offset = self.text.floor_char_boundary(error.span().unwrap_or_default().start);
        let (before, after) = self.line_around(offset);
        let line = format!("{before}{after}");
        let is_key =
            |key: &&str| key.len() <= MAX_EXCERPT && key.chars().all(|c| c.is_alphanumeric() || "_-. ".contains(c));
        let excerpt = line.trim_start().split_once(" =").map(|(key, _)| key).filter(is_key).map(|key| {
            let text = format!("{key} = …");
            let marked = before.trim_start().chars().count().min(text.chars().count() - 1);
            Excerpt { text, marked: marked..marked + 1 }
        });
        let help = if self.text.trim_start().starts_with('{') {
            Some("this looks like JSON; `toolweir init` writes a TOML file to start from")
        } else if line.contains('\r') {
            Some("lines end in a lone carriage return; save the file with LF or CRLF")
        } else if line.contains(['“', '”', '‘', '’']) {
            Some("use straight quotes in place of curly ones")
        } else if line.contains('\u{a0}') {
            Some("the line holds a no-break space; type a plain one")
        } else if line.contains('\\') {
            Some("put text that holds backslashes in 'single quotes'")
        } else if line.contains('=') && error.message().contains("quoted") && !line.contains(['"', '\'']) {
            Some("text goes in quotes, as in timeout = \"30s\"")
        } else {
            None
        };
        Diagnostic {
            severity: Severity::Error,
            message: format!("this is not valid TOML: {}", error.message().trim_end()),
            help: help.map(String::from),
            place: Some(Location { excerpt, ..self.position(offset) }),
        }
    }

    fn position(&self, offset: usize) -> Location {
        let line = self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1;
        Location { file: self.path.into(), line, column: self.line_around(offset).0.chars().count() + 1, excerpt: None }
    }

    fn line_around(&self, offset: usize) -> (&str, &str) {
        let (before, after) = self.text.split_at(self.text.floor_char_boundary(offset));
        (before.rsplit('\n').next().unwrap_or_default(), after.lines().next().unwrap_or_default())
    }
}
