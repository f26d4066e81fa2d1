//! What is particular to keys: generating, rotating and revoking them.

use std::{collections::BTreeSet, time::Duration};

use config::{DenyList, Draft, KeyHash, PartialConfig, Secret, Secrets};
use jiff::Timestamp;
use serde_json::Value;

use super::{Applied, ConfigEntry, Kind, Registry, Settings, change::check_new_name, shape};
use crate::Problem;

/// How long the old key works after a rotation, unless told otherwise.
pub const DEFAULT_OVERLAP: Duration = Duration::from_hours(24);

const HASHES: [&str; 2] = ["hash", "previous_hash"];
/// The setting that lists an entry's revoked hashes. Readers get `status` in its place.
const REVOKED: &str = "revoked";

/// Prepares a key's entry for a reader: adds its `status`, and drops what may be the key itself.
pub(super) fn show(key: &mut Settings, revoked: &BTreeSet<KeyHash>) {
    let expires = key.get("expires").and_then(Value::as_str).and_then(|time| config::parse_time(time).ok());
    let marked = marked_in(key);
    key.remove(REVOKED);
    let status = if hash_in(key, "hash").is_some_and(|hash| revoked.contains(&hash) || marked.contains(&hash)) {
        "revoked"
    } else if expires.is_some_and(|time| time <= Timestamp::now()) {
        "expired"
    } else {
        "active"
    };
    key.insert("status".into(), status.into());
    // A value that does not parse as a hash is most likely the key itself.
    for setting in HASHES {
        if hash_in(key, setting).is_none() {
            key.remove(setting);
        }
    }
}

fn hash_in(key: &Settings, setting: &str) -> Option<KeyHash> {
    key.get(setting)?.as_str()?.parse().ok()
}

/// The key's hash, and that of the key which it replaced.
pub(super) fn hashes_in(key: &Settings) -> impl Iterator<Item = KeyHash> {
    HASHES.into_iter().filter_map(|setting| hash_in(key, setting))
}

fn marked_in(key: &Settings) -> BTreeSet<KeyHash> {
    let marks = match key.get(REVOKED) {
        Some(Value::Array(list)) => list.iter().collect(),
        one => Vec::from_iter(one),
    };
    marks.into_iter().filter_map(|mark| mark.as_str()?.parse().ok()).collect()
}

/// Marks those of the entry's own hashes that are among `revoked`, or were marked before.
pub(super) fn mark(key: &mut Settings, revoked: &[KeyHash]) {
    let marked = marked_in(key);
    let marks: Vec<_> = hashes_in(key)
        .filter(|hash| revoked.contains(hash) || marked.contains(hash))
        .map(|hash| hash.to_string())
        .collect();
    key.remove(REVOKED);
    key.extend((!marks.is_empty()).then(|| (REVOKED.into(), marks.into())));
}

pub(super) fn generate_unless_given(key: &mut Settings) -> Result<Option<Secret>, Problem> {
    key.get("hash").is_none_or(Value::is_null).then(|| generate(key)).transpose()
}

fn generate(key: &mut Settings) -> Result<Secret, Problem> {
    let secret = config::generate_key().map_err(Problem::internal)?;
    key.insert("hash".into(), KeyHash::of(secret.expose()).to_string().into());
    Ok(secret)
}

/// Prepares a key's entry for the file. Its hashes stay as saved, so that an entry which was read before a rotation
/// or a revocation cannot undo it.
pub(super) fn accept(key: &mut Settings, saved: &Settings) -> Result<(), Problem> {
    key.remove("status");
    key.remove("kept_in");
    key.remove("key");
    if let Some(Value::String(expires)) = key.get_mut("expires")
        && config::parse_time(expires).is_err()
        && let Ok(time) = config::parse_expiry(expires, Timestamp::now())
    {
        *expires = time.to_string();
    }
    if saved.is_empty() {
        return Ok(());
    }
    if key.contains_key("hash") && hash_in(key, "hash") != hash_in(saved, "hash") {
        return Err(Problem::conflict("`hash` is not the key's: leave it out, and rotate the key to replace it"));
    }
    keep_credentials(key, saved);
    Ok(())
}

/// Gives `key` the hashes of `saved`, with their overlap and revocations.
pub(crate) fn keep_credentials(key: &mut Settings, saved: &Settings) {
    for setting in HASHES.into_iter().chain(["previous_expires", REVOKED]) {
        key.remove(setting);
        key.extend(saved.get(setting).map(|value| (setting.into(), value.clone())));
    }
}

pub(super) fn rotate(key: &mut Settings, overlap: Duration) -> Result<Secret, Problem> {
    key.retain(|setting, _| !setting.starts_with("previous_"));
    if let Some(old) = key.remove("hash").filter(|_| !overlap.is_zero()) {
        let until = Timestamp::now().checked_add(overlap + Duration::from_millis(999));
        let until = until.and_then(|until| Timestamp::from_second(until.as_second()));
        let until = until.map_err(|_| Problem::bad_request("`overlap` is too long"))?;
        key.extend([("previous_hash".into(), old), ("previous_expires".into(), until.to_string().into())]);
    }
    let secret = generate(key)?;
    mark(key, &[]);
    Ok(secret)
}

impl Registry {
    /// A new key with an entry that the file would take, for someone to add by hand. Nothing is written.
    pub fn propose_key(&self, name: &str, mut entry: Settings) -> Result<(ConfigEntry, Secret), Problem> {
        check_new_name(&Draft::read(&self.path)?, Kind::Key, name)?;
        shape::drop_nulls(&mut entry);
        let secret = generate(&mut entry)?;
        config::preview(&self.path, self.secrets, |draft| draft.set(Kind::Key.section(), name, &entry))?;
        entry.insert("name".into(), name.into());
        Ok((ConfigEntry(entry), secret))
    }

    /// Puts a key on the deny-list, and marks its entry if it can. `name` is its name or its hash.
    pub(super) fn revoke(&self, name: &str) -> Result<Applied, Problem> {
        let hashes = name.parse().map(|hash| vec![hash]).or_else(|_| self.hashes_of(name));
        if hashes.is_err() && name.starts_with("tw_") {
            return Err(Problem::bad_request("give the key's name or hash, not the key itself"));
        }
        let hashes = hashes?;
        let deny_list = DenyList::new(&self.data_dir);
        let mut newly = false;
        for &hash in &hashes {
            let failed = |error| Problem::internal(format_args!("the key is NOT revoked: {error}"));
            newly |= deny_list.revoke(hash, name).map_err(failed)?;
        }
        let mut warnings = Vec::from_iter((!newly).then(|| format!("the key `{name}` was already revoked")));
        match self.mark_revoked(&hashes) {
            // A file that is deployed read-only is no surprise.
            Ok(()) | Err(config::Error::ReadOnly(_)) => {}
            Err(error) => {
                let cause =
                    if let config::Error::Invalid(_) = error { "it is invalid".into() } else { error.to_string() };
                warnings.push(format!("the key is on the deny-list, but the file could not be marked: {cause}"));
            }
        }
        let bare =
            |_| ConfigEntry([("name".into(), name.into()), ("status".into(), "revoked".into())].into_iter().collect());
        Ok(Applied {
            entry: self.get(Kind::Key, name).unwrap_or_else(bare),
            warnings,
            summary: format!("revoked key {name}"),
            key: None,
        })
    }

    /// Those of every key of this name, in the file and in the store.
    fn hashes_of(&self, name: &str) -> Result<Vec<KeyHash>, Problem> {
        let in_file = PartialConfig::read(&self.path).and_then(|file| file.key_hashes(name));
        let stored = self.stored_keys().map(|mut keys| {
            keys.find(|(stored, _)| *stored == name).map(|(_, key)| Vec::from_iter(hashes_in(key))).unwrap_or_default()
        });
        match (in_file, stored) {
            (Ok(in_file), stored) => Ok([in_file, stored.unwrap_or_default()].concat()),
            (Err(error), Ok(stored)) if stored.is_empty() => Err(error.into()),
            (Err(_), stored) => stored,
        }
    }

    /// Notes a revocation in the entries that have these hashes, where it outlasts the loss of `data_dir`.
    fn mark_revoked(&self, hashes: &[KeyHash]) -> Result<(), config::Error> {
        let section = Kind::Key.section();
        let changed_entries = |draft: &Draft| -> Vec<(String, Settings)> {
            let changed = draft.entries(section).filter_map(|(name, before)| {
                let mut key = before.clone();
                mark(&mut key, hashes);
                (!marked_in(&key).is_subset(&marked_in(&before))).then(|| (name.into(), key))
            });
            changed.collect()
        };
        let draft = Draft::read(&self.path)?;
        // A replica's file must stay the same as the others', and the cluster keeps its revocations anyway.
        if draft.document.contains_key("cluster") || changed_entries(&draft).is_empty() {
            return Ok(());
        }
        let edit =
            |draft: &mut Draft| changed_entries(draft).iter().try_for_each(|(name, key)| draft.set(section, name, key));
        config::edit(&self.path, Secrets::Optional, edit).map(drop)
    }
}
