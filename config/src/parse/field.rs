//! A cursor over the TOML tree that knows where it is, and so where to report a mistake.

use std::{cell::RefCell, fmt::Display, ops::Range};

use toml_edit::{Item, TableLike, Value};

use super::{Context, Secrets};
use crate::{Diagnostic, Severity, error::did_you_mean};

/// One setting, table or element of a list.
#[derive(Clone)]
pub(super) struct Field<'a> {
    pub context: &'a Context<'a>,
    /// Inherited by the fields within.
    pub secrets: Secrets,
    pub key: &'a str,
    pub value: Option<&'a Value>,
    entries: Option<&'a dyn TableLike>,
    /// Such as `upstreams.github.url`.
    path: String,
    key_span: Range<usize>,
    /// Whether reports point at the key alone, because the value may be a secret.
    hidden: bool,
}

impl<'a> Field<'a> {
    pub fn root(context: &'a Context<'a>, item: &'a Item, secrets: Secrets) -> Self {
        let entries = item.as_table_like();
        Self { context, secrets, key: "", value: None, entries, path: String::new(), key_span: 0..0, hidden: false }
    }

    /// The same field, but reports about it never show its value.
    pub fn hidden(&self) -> Self {
        Self { hidden: true, ..self.clone() }
    }

    pub fn with_secrets(&self, secrets: Secrets) -> Self {
        let mut field = self.clone();
        field.secrets = secrets;
        field
    }

    pub fn is_table(&self) -> bool {
        self.entries.is_some()
    }

    pub fn child(&self, key: &str) -> Option<Self> {
        let (key, item) = self.entries?.get_key_value(key)?;
        Some(Self {
            key: key.get(),
            value: item.as_value(),
            entries: item.as_table_like(),
            path: if self.path.is_empty() { key.get().into() } else { [&self.path, ".", key.get()].concat() },
            key_span: key.span().unwrap_or_default(),
            ..*self
        })
    }

    /// The members of a table whose keys the user chooses.
    pub fn members(&self) -> impl Iterator<Item = Self> {
        let entries = self.entries.or_else(|| self.expected("a table"));
        entries.into_iter().flat_map(TableLike::iter).filter_map(|(key, _)| self.child(key))
    }

    /// The elements of a list. A lone value stands for a list of one.
    pub fn elements(&self) -> Vec<Self> {
        let Some(array) = self.value.and_then(Value::as_array) else { return vec![self.clone()] };
        let element = |value: &'a Value| Self {
            value: Some(value),
            entries: value.as_inline_table().map(|table| table as &dyn TableLike),
            ..self.clone()
        };
        array.iter().map(element).collect()
    }

    /// Reads every element, so that each mistake is reported, and keeps the good ones.
    pub fn list<T>(&self, read: impl Fn(&Self) -> Option<T>) -> Option<Vec<T>> {
        Some(self.elements().iter().filter_map(read).collect())
    }

    /// Reads a table of settings. Any key that `read` does not ask for is a mistake.
    pub fn table<T>(&self, read: impl FnOnce(&Section<'a, '_>) -> T) -> Option<T> {
        let entries = self.entries.or_else(|| self.expected("a table"))?;
        let section = Section { field: self, known: RefCell::default() };
        let result = read(&section);
        let known = section.known.take();
        for unknown in entries.iter().filter(|(key, _)| !known.contains(key)).filter_map(|(key, _)| self.child(key)) {
            unknown.hidden().error_with("is not a setting", || {
                did_you_mean(unknown.key, known.iter().copied())
                    .unwrap_or_else(|| format!("the settings here are {}", known.join(", ")))
            });
        }
        Some(result)
    }

    /// Reports a value of the wrong type.
    pub fn expected<T>(&self, what: &str) -> Option<T> {
        let found = match self.value {
            Some(Value::String(_)) => "text",
            Some(Value::Integer(_) | Value::Float(_)) => "a number",
            Some(Value::Boolean(_)) => "a boolean",
            Some(Value::Datetime(_)) => "a date",
            Some(Value::Array(_)) => "a list",
            _ if self.is_table() => "a table",
            _ => "a list of tables: use single brackets",
        };
        self.hidden().error(format_args!("must be {what}, not {found}"));
        None
    }

    /// Reports a mistake here. `message` follows the field's name in a sentence.
    pub fn error(&self, message: impl Display) {
        self.context.report.add(Severity::Error, || self.describe(Severity::Error, message, None));
    }

    pub fn error_with(&self, message: impl Display, help: impl FnOnce() -> String) {
        self.context.report.add(Severity::Error, || self.describe(Severity::Error, message, Some(help())));
    }

    pub fn warn(&self, message: impl Display, help: impl FnOnce() -> Option<String>) {
        self.context.report.add(Severity::Warning, || self.describe(Severity::Warning, message, help()));
    }

    /// The value of `result`, or else its error reported here.
    pub fn check<T>(&self, result: Result<T, impl Display>) -> Option<T> {
        result.map_err(|cause| self.error(format_args!("is not valid: {cause}"))).ok()
    }

    pub fn describe(&self, severity: Severity, message: impl Display, help: Option<String>) -> Diagnostic {
        let shown = self.value.filter(|value| !self.hidden && !value.is_array() && !value.is_inline_table());
        let span = shown.and_then(Value::span).unwrap_or_else(|| self.key_span.clone());
        let message = format!("`{}` {message}", self.path);
        Diagnostic { severity, message, help, place: Some(self.context.report.place(span)) }
    }
}

/// A table of settings, which notes the keys that are asked for.
pub(super) struct Section<'a, 'f> {
    pub field: &'f Field<'a>,
    known: RefCell<Vec<&'static str>>,
}

impl<'a> Section<'a, '_> {
    pub fn get(&self, key: &'static str) -> Option<Field<'a>> {
        self.known.borrow_mut().push(key);
        self.field.child(key)
    }

    pub fn read<T>(&self, key: &'static str, read: impl FnOnce(&Field<'a>) -> Option<T>) -> Option<T> {
        read(&self.get(key)?)
    }

    /// Replaces the default in `slot` when the setting is there and sound.
    pub fn set<T>(&self, key: &'static str, slot: &mut T, read: impl FnOnce(&Field<'a>) -> Option<T>) {
        if let Some(value) = self.read(key, read) {
            *slot = value;
        }
    }

    pub fn section<T>(&self, key: &'static str, read: impl FnOnce(&Section<'a, '_>) -> T) -> Option<T> {
        self.get(key)?.table(read)
    }

    /// As [`Self::get`], and reports a missing setting, with `example` as its value.
    pub fn require(&self, key: &'static str, example: &str) -> Option<Field<'a>> {
        let field = self.get(key);
        if field.is_none() {
            self.field.error_with(format_args!("needs `{key}`"), || format!("add {key} = {example}"));
        }
        field
    }
}
