//! An `[upstreams.*]`, `[keys.*]` or `[grants.*]` entry as JSON, and changes to one that touch only what differs.

use std::path::Path;

use serde_json::{Map, Value as Json};
use toml_edit::{Datetime, DocumentMut, InlineTable, Item, RawString, Table, TableLike, Value};

use crate::{Draft, Error, files, parse};

/// The members of one entry.
pub type Settings = Map<String, Json>;

/// The settings that come first in a new table, where a reader looks for them. JSON gives no order.
const LEADING: [&str; 6] = ["openapi", "url", "command", "args", "hash", "upstreams"];

impl Draft {
    /// The file as it stands, checked only for syntax.
    pub fn read(path: &Path) -> Result<Self, Error> {
        Self::parse(path, &files::read_file(path)?)
    }

    pub fn parse(path: &Path, text: &str) -> Result<Self, Error> {
        Ok(Self { document: parse::syntax(path, text.trim_start_matches(files::BOM))?.into_mut(), ..Self::default() })
    }

    /// The entries of `section` by name, in the file's order. Literal secrets are in the clear.
    pub fn entries(&self, section: &str) -> impl Iterator<Item = (&str, Settings)> {
        let entries = self.document.get(section).and_then(Item::as_table_like).into_iter().flat_map(TableLike::iter);
        entries.filter_map(|(name, entry)| Some((name, settings_of(entry.as_table_like()?))))
    }

    /// The table `[section.name]`, with literal secrets in the clear.
    pub fn entry(&self, section: &str, name: &str) -> Option<Settings> {
        self.document.get(section)?.get(name)?.as_table_like().map(settings_of)
    }

    /// The whole file as JSON.
    pub fn settings(&self) -> Settings {
        settings_of(self.document.as_table())
    }

    /// Makes the whole file say `settings`.
    pub fn replace(&mut self, settings: &Settings) {
        self.document = DocumentMut::new();
        assign(self.document.as_table_mut(), settings);
    }

    /// Adds the entry, or makes it say `settings`. A null is no setting.
    pub fn set(&mut self, section: &str, name: &str, settings: &Settings) -> Result<(), Error> {
        if self.entry(section, name).is_none() {
            self.add(section, name, Table::new())?;
        }
        self.document[section][name].as_table_like_mut().into_iter().for_each(|entry| assign(entry, settings));
        Ok(())
    }

    /// Removes the entry with the comments that touch it. Those above a blank line are about something else, and stay.
    pub fn remove(&mut self, section: &str, name: &str) {
        let entries = self.document.get_mut(section).and_then(Item::as_table_like_mut);
        let Some(Item::Table(removed)) = entries.and_then(|entries| entries.remove(name)) else { return };
        let above = text_of(removed.decor().prefix()).replace("\r\n", "\n");
        let kept = above.rsplit_once("\n\n").map(|(kept, _)| kept).filter(|kept| kept.contains('#'));
        if let (Some(kept), Some(position)) = (kept, removed.position()) {
            keep_comments(&mut self.document, position, kept);
        }
    }
}

/// One setting by its dotted path, for a command line: a value that is not TOML is text, and none is null.
pub fn parse_setting(path: &str, value: Option<&str>) -> Result<Settings, Error> {
    let refused = |rule: &str| Error::Refused(rule.into());
    let keys =
        toml_edit::Key::parse(path.trim()).map_err(|_| refused("expected a setting such as timeout or tls.ca"))?;
    let value = match value.map(str::trim).map(|text| (text.parse(), text)) {
        None => Json::Null,
        Some((Ok(value), _)) => to_json(&value),
        Some((_, text)) if text.starts_with(['{', '[']) => return Err(refused("a table or list must be valid TOML")),
        Some((_, text)) => text.into(),
    };
    let nested = keys.iter().rev().fold(value, |value, key| Json::from_iter([(key.get(), value)]));
    Ok(nested.as_object().cloned().unwrap_or_default())
}

fn keep_comments(document: &mut DocumentMut, position: isize, comments: &str) {
    let before = |rest: &str| format!("{comments}\n\n{}", rest.trim_start());
    let mut next = None;
    each_header(document, &mut |table| {
        next = next.into_iter().chain(table.position().filter(|other| *other > position)).min();
    });
    if next.is_none() {
        let trailing = before(text_of(Some(document.trailing())));
        return document.set_trailing(trailing.trim_end().to_owned() + "\n");
    }
    each_header(document, &mut |table| {
        if table.position() == next {
            let prefix = before(text_of(table.decor().prefix()));
            table.decor_mut().set_prefix(prefix);
        }
    });
}

fn each_header(table: &mut Table, visit: &mut impl FnMut(&mut Table)) {
    for table in table.iter_mut().filter_map(|(_, item)| item.as_table_mut()) {
        if !table.is_implicit() && !table.is_dotted() {
            visit(table);
        }
        each_header(table, visit);
    }
}

fn text_of(raw: Option<&RawString>) -> &str {
    raw.and_then(RawString::as_str).unwrap_or_default()
}

fn assign(table: &mut dyn TableLike, settings: &Settings) {
    let is_gone = |key: &&str| settings.get(*key).is_none_or(Json::is_null);
    let gone: Vec<_> = table.iter().map(|(key, _)| key).filter(is_gone).map(String::from).collect();
    gone.iter().for_each(|key| drop(table.remove(key)));
    let mut ordered: Vec<_> = settings.iter().collect();
    ordered.sort_by_key(|(key, _)| LEADING.iter().position(|leading| leading == key).unwrap_or(LEADING.len()));
    for (key, wanted) in ordered {
        let Some(mut new) = to_toml(key, wanted) else { continue };
        let Some(item) = table.get_mut(key) else {
            table.insert(key, Item::Value(new));
            continue;
        };
        if item_to_json(item) == *wanted {
            continue;
        }
        // An empty table under dotted keys would vanish, and an inline one is tidier when written anew.
        match (item, wanted) {
            (Item::Table(inner), Json::Object(members)) if !members.is_empty() => assign(inner, members),
            (Item::Value(old), _) => {
                *new.decor_mut() = old.decor().clone();
                *old = new;
            }
            _ => {
                table.remove(key);
                table.insert(key, Item::Value(new));
            }
        }
    }
}

pub(crate) fn to_toml(key: &str, json: &Json) -> Option<Value> {
    Some(match json {
        Json::Null => return None,
        Json::Bool(flag) => (*flag).into(),
        Json::Number(number) => number.as_i64().map(Value::from).or(number.as_f64().map(Value::from))?,
        Json::String(text) if key.ends_with("expires") => {
            text.parse::<Datetime>().map_or_else(|_| text.into(), Value::from)
        }
        Json::String(text) => text.into(),
        Json::Array(list) => Value::Array(list.iter().filter_map(|element| to_toml("", element)).collect()),
        Json::Object(members) => {
            let members = members.iter().filter_map(|(key, json)| Some((key, to_toml("", json)?)));
            members.collect::<InlineTable>().into()
        }
    })
}

fn settings_of(table: &dyn TableLike) -> Settings {
    table.iter().map(|(key, item)| (key.into(), item_to_json(item))).collect()
}

fn item_to_json(item: &Item) -> Json {
    match item {
        Item::None => Json::Null,
        Item::Value(value) => to_json(value),
        Item::Table(table) => settings_of(table).into(),
        Item::ArrayOfTables(tables) => tables.iter().map(|table| settings_of(table)).collect(),
    }
}

pub(crate) fn to_json(value: &Value) -> Json {
    match value {
        Value::String(text) => text.value().as_str().into(),
        Value::Integer(number) => (*number.value()).into(),
        Value::Float(number) => (*number.value()).into(),
        Value::Boolean(flag) => (*flag.value()).into(),
        Value::Datetime(time) => time.value().to_string().into(),
        Value::Array(list) => list.iter().map(to_json).collect(),
        Value::InlineTable(table) => settings_of(table).into(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    /// Every way to write one entry, with a neighbour.
    const FILES: [&str; 5] = [
        "",
        "[u.x]\na = 1\nb.a = 'x' # c\nb.b.a = 2\n[u.y]\na = 1\n",
        "[u.x.a]\nb = 1\n[u.y]\na = 1\n[u.x.b.a]\na = []\n",
        "u = { x = { a.a = 1, b = { a = 2 } }, y = { a = 1 } }\n",
        "[u]\nx = { a = 1 }\ny.a = 1\n",
    ];

    fn settings() -> impl Strategy<Value = Settings> {
        let table = |value| prop::collection::btree_map("[ab]|a\\.\"\n", value, 0..3).prop_map(Settings::from_iter);
        let leaf = prop_oneof![any::<i64>().prop_map(Json::from), "(?s).{0,6}".prop_map(Json::from)];
        table(
            leaf.prop_recursive(3, 12, 3, move |inner| {
                prop_oneof![
                    table(inner.clone()).prop_map(Json::from),
                    prop::collection::vec(inner, 0..3).prop_map(Json::from)
                ]
            })
            .boxed(),
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn an_entry_reads_back_as_it_was_set(file in prop::sample::select(&FILES[..]), wanted in settings()) {
            let path = Path::new("");
            let mut draft = Draft::parse(path, file)?;
            let neighbour = draft.entry("u", "y");
            draft.set("u", "x", &wanted)?;
            let saved = Draft::parse(path, &draft.document.to_string())?;
            prop_assert_eq!((saved.entry("u", "x").unwrap_or_default(), saved.entry("u", "y")), (wanted, neighbour));
        }
    }
}
