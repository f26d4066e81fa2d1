//! The plain language of `.mcpr` files, which compiles to the same [`Checklist`] as YAML does.
//!
//! [`outline`] reads the lines, each by one of the [`grammar`]'s forms, and sorts them into settings, flows and tests.
//! [`settings`] turns the first into the checklist's own, and [`expand`] turns each test into steps.

mod expand;
mod flows;
mod form;
mod grammar;
mod outline;
mod path;
mod scope;
mod settings;
#[cfg(test)]
mod tests;
mod unknown;
mod values;

use serde::Deserialize;
use serde_json::json;
use serde_saphyr::{Location, Spanned};

use super::{Checklist, diagnostics::Diagnostics};

const MAX_FILE_BYTES: usize = 1 << 20;

/// Compiles the file's text. The checklist is of use only if nothing was added to `diagnostics`.
pub(super) fn compile(diagnostics: &Diagnostics<'_>) -> Checklist {
    let mut list = Checklist { is_plain: true, ..Checklist::default() };
    if diagnostics.text.len() > MAX_FILE_BYTES {
        diagnostics.add_at(None, "the file is larger than 1 MiB", Some("split it into several".into()));
        return list;
    }
    let outline = outline::read(diagnostics);
    // With a line missing, the next ones would be blamed for what it leaves undone.
    if !diagnostics.has_any() {
        let defaults = settings::apply(&mut list, &outline.settings, diagnostics);
        expand::tests(&mut list, &outline, &defaults, diagnostics);
        settings::find_keys(&mut list, diagnostics);
    }
    list
}

/// What is wrong with a statement.
struct Mistake {
    message: String,
    help: Option<String>,
}

impl Mistake {
    fn new(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { message: message.into(), help: Some(help.into()) }
    }

    fn report(self, diagnostics: &Diagnostics<'_>, at: Location) {
        diagnostics.add_at(Some(at), self.message, self.help);
    }
}

impl<T: Into<String>> From<T> for Mistake {
    fn from(message: T) -> Self {
        Self { message: message.into(), help: None }
    }
}

/// The YAML library's type is used, so that one validator serves both kinds of file. It has no public constructor.
fn location(line: usize, column: usize) -> Location {
    Location::deserialize(json!({"line": line, "column": column})).unwrap_or(Location::UNKNOWN)
}

fn placed<T>(value: T, at: Location) -> Spanned<T> {
    Spanned::new(value, at, at)
}
