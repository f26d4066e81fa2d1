//! The file's settings as [`Values`]. A secret leaves only a fingerprint, which tells when it has changed.

use std::collections::{HashMap, HashSet};

use redact::shapes;
use ring::digest::{self, SHA256};
use serde_json::Value as Json;
use toml_edit::{Item, TableLike, Value};

use super::Context;
use crate::{
    Secret, Values,
    clients::{ValueContext, public_prefix},
    entry::to_json,
    values::{Entry, Shown, quoted},
};

const HIDDEN: &str = "[redacted]";

/// `public` has the offsets of values that stay out of the digest without being secrets.
pub(super) fn of(root: &toml_edit::Table, context: &Context, public: &HashSet<usize>) -> Values {
    let reader =
        Reader { secret_offsets: &(&*context.secret_offsets.borrow() - public), sourced: &context.sourced.borrow() };
    let mut values = Values::default();
    for (section, table) in tables_in(root) {
        let entries = if Values::has_entries(section) { tables_in(table).collect() } else { vec![("", table)] };
        for (name, table) in entries {
            let mut entry = Entry::new();
            reader.flatten(table, "", Place { is_upstream: section == "upstreams", ..Place::default() }, &mut entry);
            values.insert(section, name, entry);
        }
    }
    for (name, value) in context.stored().iter().flatten() {
        let shown = Shown(HIDDEN.into(), fingerprint(name, &[value.expose().into()]));
        values.insert("secrets", name, [(String::new(), shown)].into());
    }
    values
}

fn tables_in(table: &dyn TableLike) -> impl Iterator<Item = (&str, &dyn TableLike)> {
    table.iter().filter_map(|(name, item)| Some((name, item.as_table_like()?)))
}

fn fingerprint(salt: &str, secrets: &[String]) -> Option<String> {
    let digest = || digest::digest(&SHA256, format!("{salt:?}{secrets:?}").as_bytes());
    (!secrets.is_empty()).then(|| hex::encode(&digest().as_ref()[..8]))
}

/// Where a value stands.
#[derive(Clone, Copy, Default)]
struct Place<'a> {
    is_upstream: bool,
    key: &'a str,
    depth: usize,
    /// Set for a header, a variable or an argument of an upstream, and for all within it.
    context: Option<ValueContext<'a>>,
}

impl<'a> Place<'a> {
    fn below(self, key: &'a str) -> Self {
        let is_named = self.is_upstream && self.depth == 1 && matches!(self.key, "headers" | "env");
        Self {
            key,
            depth: self.depth + 1,
            context: is_named.then_some(ValueContext::Named(key)).or(self.context),
            ..self
        }
    }

    /// `is_declared` is whether the setting's reader takes it for a secret.
    fn hides(self, text: &str, is_declared: bool) -> bool {
        let context = match (self.context, self.key) {
            // Every header and variable is declared, yet most are ordinary values that a reader wants to see.
            (Some(named @ ValueContext::Named(_)), _) if self.depth == 2 => return named.may_be_secret(text),
            // An option such as `--api-key` is declared for its name alone.
            (Some(argument), "args") if is_bare_option(text) => return argument.may_be_secret(text),
            (_, "secret" | "env" | "file") => None,
            (_, "prefix") => Some(ValueContext::Named("")),
            (context, _) => context.or(text.contains("://").then_some(ValueContext::Url)),
        };
        is_declared || context.is_some_and(|it| it.may_be_secret(text)) || shapes::find(text).next().is_some()
    }
}

fn is_bare_option(text: &str) -> bool {
    text.starts_with("--") && text.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-')
}

struct Reader<'a> {
    secret_offsets: &'a HashSet<usize>,
    sourced: &'a HashMap<usize, Secret>,
}

impl Reader<'_> {
    fn flatten(&self, table: &dyn TableLike, prefix: &str, place: Place<'_>, entry: &mut Entry) {
        for (key, item) in table.iter() {
            let (path, place) = (prefix.to_owned() + &quoted(key), place.below(key));
            match item.as_table_like().filter(|table| !table.is_empty()) {
                Some(table) => self.flatten(table, &(path + "."), place, entry),
                None => {
                    let mut secrets = Vec::new();
                    let shown = Shown(self.item(item, place, &mut secrets), fingerprint(&path, &secrets));
                    entry.insert(path, shown);
                }
            }
        }
    }

    fn item(&self, item: &Item, place: Place<'_>, secrets: &mut Vec<String>) -> Json {
        match item {
            Item::None => Json::Null,
            Item::Value(value) => self.value(value, place, secrets),
            Item::Table(table) => self.table(table, place, secrets),
            Item::ArrayOfTables(tables) => tables.iter().map(|table| self.table(table, place, secrets)).collect(),
        }
    }

    fn table(&self, table: &dyn TableLike, place: Place<'_>, secrets: &mut Vec<String>) -> Json {
        let mut members: Vec<_> = table.iter().collect();
        members.sort_unstable_by_key(|(key, _)| *key);
        members.into_iter().map(|(key, item)| (key, self.item(item, place.below(key), secrets))).collect()
    }

    fn value(&self, value: &Value, place: Place<'_>, secrets: &mut Vec<String>) -> Json {
        match value {
            Value::InlineTable(table) => self.table(table, place, secrets),
            Value::Array(list) => {
                let are_arguments = place.is_upstream && place.depth == 1 && place.key == "args";
                let earlier = std::iter::once("").chain(list.iter().map(|it| it.as_str().unwrap_or_default()));
                let element = |(value, earlier)| {
                    let context = are_arguments.then_some(ValueContext::ArgumentAfter(earlier)).or(place.context);
                    self.value(value, Place { context, ..place }, secrets)
                };
                list.iter().zip(earlier).map(element).collect()
            }
            _ => self.literal(value, place, secrets),
        }
    }

    fn literal(&self, value: &Value, place: Place<'_>, secrets: &mut Vec<String>) -> Json {
        let offset = value.span().map_or(usize::MAX, |span| span.start);
        secrets.extend(self.sourced.get(&offset).map(|given| given.expose().into()));
        let json = to_json(value);
        let text = json.as_str().map_or_else(|| json.to_string(), String::from);
        if !place.hides(&text, self.secret_offsets.contains(&offset)) {
            return json;
        }
        let shown = format!("{}{HIDDEN}", &text[..public_prefix(&text)]);
        secrets.push(text);
        shown.into()
    }
}
