//! Secrets on their way out of an entry, and back in.

use std::collections::{BTreeMap, BTreeSet};

use config::{
    Secret,
    clients::{ValueContext, public_prefix},
};
use serde_json::{Value, json};

use super::{
    Settings,
    shape::{ValueLocation, dotted, each_part, each_value},
};
use crate::Problem;

type Stored = BTreeMap<String, Secret>;

/// Replaces each literal that may be a secret, and says of each stored secret whether it has a value.
pub(super) fn mask(entry: &mut Settings, stored: &Stored) {
    each_value(entry, &mut |place, value| {
        let hidden = to_hide(place, value);
        each_part(place.pointer, value, &mut |pointer, part| {
            if hidden.contains(pointer) {
                let text = text_of(part);
                let shown = format!("{}…", &text[..public_prefix(&text)]);
                *part = json!({"hidden": pointer, "configured": true, "shown": shown});
            } else if let Some(name) = secret_of(part) {
                part["configured"] = stored.keys().any(|stored| refers_to(name, stored)).into();
                // A file with a `value` here is invalid, but can still be read.
                part.as_object_mut().and_then(|source| source.remove("value"));
            }
        });
    });
}

/// The pointers of the literals within `value` that must not be read back.
fn to_hide(place: &ValueLocation<'_>, value: &Value) -> BTreeSet<String> {
    let context = match place.setting {
        "headers" | "env" => ValueContext::Named(place.key),
        "args" => ValueContext::ArgumentAfter(place.after),
        _ if place.is_address() => ValueContext::Url,
        _ if !place.is_in_map() && !place.is_path() && ValueContext::Named(place.key).is_for_secrets() => {
            ValueContext::Named(place.key)
        }
        _ => return BTreeSet::new(),
    };
    let mut literals = Vec::new();
    each_part("", &mut value.clone(), &mut |within, part| {
        let is_name = ["/secret", "/env", "/file", "/inherit"].iter().any(|source| within.ends_with(source));
        if !is_name && !part.is_object() && !part.is_array() {
            literals.push((within.to_owned(), text_of(part)));
        }
    });
    // A part can look harmless alone, and a default stands in for what was worth keeping out of the file.
    let whole: String = literals.iter().map(|(_, text)| &**text).collect();
    let is_secret = context.may_be_secret(&whole);
    let hides = |within: &str, text: &str| match within {
        "" => is_secret,
        // A prefix only says what kind of value follows, whatever the header's name.
        _ if within.ends_with("/prefix") => ValueContext::Named("").may_be_secret(text),
        _ => {
            (is_secret || within.contains("/default") || context.may_be_secret(text))
                && public_prefix(text) < text.len()
        }
    };
    let hidden = literals.into_iter().filter(|(within, text)| hides(within, text));
    hidden.map(|(within, _)| format!("{}{within}", place.pointer)).collect()
}

/// `value` as it is, or bound for the secret store if it looks like a credential where it stands.
pub fn literal_or_stored(upstream: &str, label: &str, context: ValueContext<'_>, value: &str) -> Value {
    let (prefix, rest) = value.split_at(public_prefix(value));
    let is_secret = !rest.trim().is_empty() && context.may_be_secret(value);
    if is_secret { stored(upstream, label, prefix, rest) } else { value.into() }
}

/// A source that brings its own value, to be stored under the upstream's name and `label`.
pub fn stored(upstream: &str, label: &str, prefix: &str, value: &str) -> Value {
    let name = format!("{upstream}-{}", label.to_lowercase());
    json!({"secret": name, "value": value, "prefix": Some(prefix).filter(|prefix| !prefix.is_empty())})
}

/// The secrets of an entry that was sent.
#[derive(Default)]
pub(super) struct IncomingSecrets {
    /// To be stored.
    pub values: Stored,
    /// Where hidden literals were put back.
    pub restored: BTreeSet<String>,
}

/// Takes out the values that come with secrets, and puts back the hidden literals of `saved`.
pub(super) fn unmask(entry: &mut Settings, saved: &Settings) -> Result<IncomingSecrets, Problem> {
    let saved = Value::from(saved.clone());
    let mut incoming = IncomingSecrets::default();
    let mut mistake = None;
    each_value(entry, &mut |place, value| {
        each_part(place.pointer, value, &mut |pointer, part| {
            if let Err(cause) = incoming.take(pointer, part, &saved) {
                mistake.get_or_insert(format!("`{}` {cause}", dotted(pointer)));
            }
        });
    });
    let mut exposed = incoming.restored.clone();
    each_value(entry, &mut |place, value| to_hide(place, value).iter().for_each(|it| _ = exposed.remove(it)));
    let moved = exposed.first().map(|at| format!("`{}` would show a hidden value: write the value itself", dotted(at)));
    mistake.or(moved).map_or(Ok(incoming), |mistake| Err(Problem::bad_request(mistake)))
}

impl IncomingSecrets {
    fn take(&mut self, pointer: &str, part: &mut Value, saved: &Value) -> Result<(), &'static str> {
        let name = secret_of(part).map(String::from);
        let Value::Object(source) = part else { return Ok(()) };
        if name.is_none() && !source.contains_key("hidden") {
            return Ok(());
        }
        source.remove("configured");
        let value = match source.remove("value") {
            None => None,
            Some(Value::String(text)) => Some(Secret::from_text(&text)).filter(|_| !text.trim().is_empty()),
            Some(_) => return Err("has a `value` that is not text"),
        };
        match (name, value) {
            (Some(_), None) => {}
            (Some(name), Some(value)) => {
                if self.values.insert(name, value.clone()).is_some_and(|other| other != value) {
                    return Err("gives a second value to the same secret");
                }
            }
            (None, Some(value)) => *part = value.expose().into(),
            (None, None) => {
                let literal = source["hidden"].as_str().and_then(|from| saved.pointer(from));
                let literal = literal.filter(|literal| !literal.is_object() && !literal.is_array());
                *part = literal.ok_or("stands for a hidden value that the saved entry does not have")?.clone();
                self.restored.insert(pointer.into());
            }
        }
        Ok(())
    }
}

/// A command checks the file without resolving secrets, but can tell that the gateway would not find one.
pub(super) fn require_stored(entry: &Settings, incoming: &IncomingSecrets, stored: &Stored) -> Result<(), Problem> {
    let is_known = |name: &str| name.contains('{') || stored.contains_key(name) || incoming.values.contains_key(name);
    let mut missing = None;
    each_value(&mut entry.clone(), &mut |place, value| {
        if value.get("default").is_none() && !named_in(value).iter().all(|name| is_known(name)) {
            missing.get_or_insert(dotted(place.pointer));
        }
    });
    match missing.filter(|_| entry.get("enabled") != Some(&false.into())) {
        Some(place) => Err(Problem::bad_request(format_args!(
            "`{place}` names a secret that is not in the secret store: store it with `toolweir secret set NAME`"
        ))),
        None => Ok(()),
    }
}

/// The stored secrets that `value` names, at any depth.
pub(crate) fn named_in(value: &Value) -> BTreeSet<String> {
    let within: Vec<_> = match value {
        Value::Object(members) => members.values().collect(),
        Value::Array(list) => list.iter().collect(),
        _ => Vec::new(),
    };
    within.into_iter().flat_map(named_in).chain(secret_of(value).map(String::from)).collect()
}

/// A name such as `github.{actor}` refers to every caller's secret.
pub(super) fn refers_to(written: &str, stored: &str) -> bool {
    written.split_once('{').map_or(written == stored, |(stem, _)| stored.starts_with(stem))
}

fn secret_of(source: &Value) -> Option<&str> {
    source.get("secret")?.as_str().map(str::trim)
}

fn text_of(literal: &Value) -> String {
    literal.as_str().map_or_else(|| literal.to_string(), String::from)
}
