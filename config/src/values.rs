//! Settings as an audit row may show them, with secrets hidden, and how two sets of them differ.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::{Config, Error, Settings, store::Store};

/// The sections that hold named entries, in the order of a summary, with the word for one entry.
const ENTRY_SECTIONS: [(&str, &str); 5] =
    [("revoked", "key"), ("upstreams", "upstream"), ("secrets", "secret"), ("grants", "grant"), ("keys", "key")];
const LONGEST_SUMMARY: usize = 20;

/// One setting's value without its secrets, and a fingerprint of those.
#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct Shown(pub Json, pub Option<String>);

/// Settings by their dotted path within an entry. The path is empty for an entry that is one value.
pub(crate) type Entry = BTreeMap<String, Shown>;

/// Entries by `section.name`, or by `section` alone. Each is kept as JSON text, which is small and quick to compare.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Values(BTreeMap<String, String>);

/// One setting that differs. `before` is null if it was added, and `after` if it was removed.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct SettingChange {
    pub setting: String,
    pub before: Json,
    pub after: Json,
    /// Whether a value that is hidden, or that a source gives, has changed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub secret_changed: bool,
}

/// How two [`Values`] differ.
#[derive(Debug, Default)]
pub struct Difference {
    pub settings: Vec<SettingChange>,
    /// A phrase for each entry, such as `added key bot`.
    pub entries: Vec<String>,
}

impl Difference {
    /// The first entries that differ, by name only.
    pub fn summary(&self) -> String {
        let (named, rest) = self.entries.split_at(self.entries.len().min(LONGEST_SUMMARY));
        named.join(", ") + &if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) }
    }
}

impl Values {
    /// What a gateway has loaded from its files: the settings, the stored secrets, and which keys are revoked.
    pub fn in_force(config: &Config) -> Self {
        let mut values = Self::clone(&config.values);
        values.extend(Self::revocations(config));
        values
    }

    /// Only which of the file's keys are revoked.
    pub fn revocations(config: &Config) -> Self {
        let revoked = config.keys.values().filter(|key| !key.is_stored && config.revoked.contains(&key.hash));
        let mut values = Self::default();
        revoked.for_each(|key| values.insert("revoked", &key.name, [(String::new(), Shown(true.into(), None))].into()));
        values
    }

    /// Adds an entry that holds no secret.
    pub fn insert_public(&mut self, section: &str, name: &str, settings: &Settings) {
        let settings = settings.iter().map(|(key, value)| (quoted(key), Shown(value.clone(), None)));
        self.insert(section, name, settings.collect());
    }

    pub(crate) fn insert(&mut self, section: &str, name: &str, mut entry: Entry) {
        if entry.is_empty() {
            // An empty `[anonymous]` is a setting too.
            entry.insert(String::new(), Shown(Settings::new().into(), None));
        }
        let id = if name.is_empty() { section.into() } else { format!("{section}.{name}") };
        self.0.insert(id, serde_json::to_string(&entry).unwrap_or_default());
    }

    pub fn extend(&mut self, more: Self) {
        self.0.extend(more.0);
    }

    pub(crate) fn has_entries(section: &str) -> bool {
        ENTRY_SECTIONS.iter().any(|(name, _)| *name == section)
    }

    pub fn difference_to(&self, after: &Self) -> Difference {
        let removed = self.0.keys().filter(|id| !after.0.contains_key(*id));
        let others = after.0.iter().filter(|(id, text)| self.0.get(*id) != Some(text)).map(|(id, _)| id);
        let mut ids: Vec<_> = others.chain(removed).collect();
        let rank = |id: &str| ENTRY_SECTIONS.iter().position(|(section, _)| *section == split(id).0);
        ids.sort_by_key(|id| rank(id).unwrap_or(ENTRY_SECTIONS.len()));
        let mut difference = Difference::default();
        for id in ids {
            let (section, name) = split(id);
            let (before, after) = (self.entry(id), after.entry(id));
            let verb = match (section, before.is_empty(), after.is_empty()) {
                ("revoked", true, _) => "revoked",
                ("revoked", ..) => "no longer lists as revoked the",
                (_, true, _) => "added",
                (_, _, true) => "removed",
                _ => "changed",
            };
            difference.entries.push(match rank(id) {
                Some(rank) => format!("{verb} {} {name}", ENTRY_SECTIONS[rank].1),
                None => format!("{verb} [{id}]"),
            });
            let path = if name.is_empty() { section.into() } else { format!("{section}.{}", quoted(name)) };
            difference.settings.extend(changes(&path, before, after));
        }
        difference
    }

    fn entry(&self, id: &str) -> Entry {
        self.0.get(id).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }
}

fn changes(entry: &str, mut before: Entry, mut after: Entry) -> impl Iterator<Item = SettingChange> {
    let paths: BTreeSet<_> = before.keys().chain(after.keys()).cloned().collect();
    paths.into_iter().filter_map(move |path| {
        let [before, after] = [&mut before, &mut after].map(|it| it.remove(&path).unwrap_or(Shown(Json::Null, None)));
        (before != after).then(|| SettingChange {
            setting: if path.is_empty() { entry.into() } else { format!("{entry}.{path}") },
            secret_changed: before.1.zip(after.1).is_some_and(|(before, after)| before != after),
            before: before.0,
            after: after.0,
        })
    })
}

fn split(id: &str) -> (&str, &str) {
    id.split_once('.').unwrap_or((id, ""))
}

/// A name as a part of a dotted path.
pub(crate) fn quoted(name: &str) -> String {
    toml_edit::Key::new(name).to_string()
}

/// The [`Values`] that the audit log was last told of, so that a start can tell what changed while no gateway ran.
#[derive(Debug, Clone)]
pub struct RecordedValues(Store);

impl RecordedValues {
    pub const SETTINGS_FILE: &str = "recorded-settings.json";
    pub const LOCK_FILE: &str = "recorded-lock.json";

    pub fn new(data_dir: &Path, file: &'static str) -> Self {
        Self(Store::new(data_dir, file))
    }

    /// `None` if there is no such file.
    pub fn read(&self) -> Result<Option<Values>, Error> {
        self.0.path().exists().then(|| self.0.read().map(Values)).transpose()
    }

    pub fn write(&self, values: Values) -> Result<(), Error> {
        self.0.replace(values.0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    type Table = BTreeMap<String, BTreeMap<String, u8>>;

    fn table() -> impl Strategy<Value = Table> {
        prop::collection::btree_map("[ab]|a\\.b", prop::collection::btree_map("[ab]|a\\.\"", 0..3u8, 1..3), 0..3)
    }

    fn values(table: &Table) -> Values {
        let mut values = Values::default();
        for (name, entry) in table {
            values.insert_public("keys", name, &entry.iter().map(|(key, it)| (key.clone(), (*it).into())).collect());
        }
        values
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(20), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_changes_lead_from_one_set_to_the_other(mut before in table(), after in table()) {
            for change in values(&before).difference_to(&values(&after)).settings {
                let path = toml_edit::Key::parse(&change.setting)?;
                let entry = before.entry(path[1].get().into()).or_default();
                let old = match change.after.as_u64() {
                    Some(new) => entry.insert(path[2].get().into(), new as u8),
                    None => entry.remove(path[2].get()),
                };
                prop_assert_ne!(&change.before, &change.after);
                prop_assert_eq!(Json::from(old), change.before);
            }
            before.retain(|_, entry| !entry.is_empty());
            prop_assert_eq!(before, after);
        }
    }
}
