//! Values that are literal, or come from `secret`, `env`, `file` or `inherit`, or `join` several of these.

use std::env::{self, VarError};

use toml_edit::Value;

use redact::{
    names::{Confidence, is_credential},
    words::is_plain_name,
};

use super::{
    Secrets,
    field::{Field, Section},
};
use crate::{Diagnostic, Secret, Severity, Template, error::did_you_mean, files};

/// Why a source that is written correctly gave no value.
pub(super) struct Unresolved<'a> {
    field: Field<'a>,
    message: String,
    help: Option<String>,
}

impl Unresolved<'_> {
    pub fn describe(&self, severity: Severity) -> Diagnostic {
        self.field.describe(severity, &self.message, self.help.clone())
    }
}

type Resolution<'a> = Result<Secret, Box<Unresolved<'a>>>;

impl<'a> Field<'a> {
    /// As [`Self::sourced`], for a value that stays out of the digest when it is literal.
    pub fn secret(&self) -> Option<Secret> {
        self.keep_out_of_digest();
        self.sourced()
    }

    pub fn keep_out_of_digest(&self) {
        let literal = self.value.filter(|_| !self.is_table());
        self.context.secret_offsets.borrow_mut().extend(literal.and_then(Value::span).map(|span| span.start));
    }

    /// The value of a literal or a source. `None` after a mistake, and if the source gives nothing.
    pub fn sourced(&self) -> Option<Secret> {
        self.resolve()?.ok()
    }

    /// The value, or why its source gives none; that is reported as a mistake if secrets are required. `None` if the
    /// setting is written wrongly.
    pub fn resolve(&self) -> Option<Resolution<'a>> {
        let resolution = self.evaluate()?;
        if let (Secrets::Required, Err(unresolved)) = (self.secrets, &resolution) {
            self.context.report.add(Severity::Error, || unresolved.describe(Severity::Error));
        }
        Some(resolution)
    }

    fn evaluate(&self) -> Option<Resolution<'a>> {
        let this = self.hidden();
        if this.is_table() { this.table(from_source)? } else { this.literal().map(Ok) }
    }

    /// A value within a source, which may be a secret as the whole may.
    fn part(&self) -> Option<Resolution<'a>> {
        self.keep_out_of_digest();
        self.evaluate()
    }

    fn literal(&self) -> Option<Secret> {
        let text = match self.value {
            Some(Value::String(text)) => text.value().clone(),
            Some(Value::Integer(number)) => number.value().to_string(),
            Some(Value::Boolean(flag)) => flag.value().to_string(),
            _ => return self.expected("text in quotes, or a source such as { env = \"NAME\" }"),
        };
        if text.contains("${") && self.key != "args" {
            self.warn("holds `${`, which is not expanded", || {
                Some("write { env = \"NAME\" } to read a variable".into())
            });
        }
        Some(Secret::new(text))
    }

    fn unresolved(&self, message: String, help: Option<String>) -> Box<Unresolved<'a>> {
        Box::new(Unresolved { field: self.clone(), message, help })
    }
}

fn from_source<'a>(table: &Section<'a, '_>) -> Option<Resolution<'a>> {
    let sources: Vec<_> = ["secret", "env", "file", "join"].into_iter().filter_map(|key| table.get(key)).collect();
    let prefix = table.read("prefix", Field::text).unwrap_or_default();
    let default = table.get("default").map(|default| default.part());
    let [source] = sources.as_slice() else {
        table.field.error("needs exactly one of `secret`, `env` and `file`, or a `join` of several");
        return None;
    };
    let resolution = match (if source.key == "join" { joined(source)? } else { named(source)? }, default) {
        (Err(_), Some(default)) => default?,
        (resolution, _) => resolution,
    };
    Some(resolution.map(|value| Secret::new([prefix, value.expose()].concat())))
}

fn named<'a>(source: &Field<'a>) -> Option<Resolution<'a>> {
    let name = source.word()?;
    if Template::parse(name).names().next().is_some() {
        return source.check(Err("only a `secret` in `headers`, `env` or `args` can differ by caller"));
    }
    let resolution = match source.key {
        "secret" => from_store(source, name),
        "env" => from_env(source, name),
        _ => from_file(source, name)?,
    };
    let is_secret = source.key != "env" || is_credential(name, Confidence::Likely);
    source.context.resolved.borrow_mut().extend(resolution.as_ref().ok().map(|value| (value.clone(), is_secret)));
    let offset = source.value.and_then(Value::span).map(|span| span.start);
    source.context.sourced.borrow_mut().extend(offset.zip(resolution.as_ref().ok().cloned()));
    Some(resolution.and_then(|value| match value.expose() {
        "" => Err(source.unresolved(format!("names {}, which is empty", shown(name)), None)),
        _ => Ok(value),
    }))
}

fn joined<'a>(list: &Field<'a>) -> Option<Resolution<'a>> {
    let parts: Vec<_> = list.elements().iter().map(Field::part).collect();
    let parts: Result<Vec<_>, _> = parts.into_iter().collect::<Option<_>>()?;
    Some(parts.map(|parts| Secret::new(parts.iter().map(Secret::expose).collect::<String>())))
}

fn from_store<'a>(field: &Field<'a>, name: &str) -> Resolution<'a> {
    field.context.named_secrets.borrow_mut().insert(name.into());
    let stored = field
        .context
        .stored()
        .as_ref()
        .map_err(|cause| field.unresolved(format!("needs the secret store: {cause}"), None))?;
    stored.get(name).cloned().ok_or_else(|| {
        let help = did_you_mean(name, stored.keys().map(String::as_str)).unwrap_or_else(|| {
            format!("store it with `toolweir secret set {}`", if is_plain_name(name) { name } else { "NAME" })
        });
        field.unresolved(format!("names {}, which is not in the secret store", shown(name)), Some(help))
    })
}

fn from_env<'a>(field: &Field<'a>, name: &str) -> Resolution<'a> {
    env::var(name).map(|value| Secret::from_text(&value)).map_err(|cause| {
        let problem = if cause == VarError::NotPresent { "is not set" } else { "is not UTF-8" };
        let help = if name.starts_with('$') { "leave out the `$`" } else { "set it where the gateway runs" };
        field.unresolved(format!("names {}, which {problem}", shown(name)), Some(help.into()))
    })
}

fn from_file<'a>(field: &Field<'a>, name: &str) -> Option<Resolution<'a>> {
    let path = field.path()?;
    field.context.inputs.borrow_mut().note(&path);
    field.context.own_files.borrow_mut().hidden.insert(path.clone());
    let text = files::read_text(&path).map_err(|cause| {
        let help = format!("a relative path starts at {}", field.context.folder().display());
        field.unresolved(format!("names {}, which cannot be read: {cause}", shown(name)), Some(help))
    });
    Some(text.map(|text| Secret::from_text(&text)))
}

/// People write the secret itself where its name belongs, so only what reads as words is repeated.
fn shown(name: &str) -> String {
    if is_plain_name(name) { format!("`{name}`") } else { "something".into() }
}
