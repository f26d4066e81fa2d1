//! Revoked keys. They are kept apart from the configuration, which may be read-only or broken
//! just when a key leaks.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use crate::{
    Config, Error, KeyHash,
    store::{Store, unreadable},
};

/// The hashes of revoked keys, each with the name that it had.
#[derive(Debug, Clone)]
pub struct DenyList(Store);

impl DenyList {
    /// The list in `data_dir`. Nothing is read yet.
    pub fn new(data_dir: &Path) -> Self {
        Self(Store::new(data_dir, "revoked.json"))
    }

    /// Where the list is kept. The file may not exist.
    pub fn path(&self) -> PathBuf {
        self.0.path()
    }

    /// The hashes of all revoked keys. A missing file is an empty list, and a damaged one an error.
    pub fn read(&self) -> Result<BTreeSet<KeyHash>, Error> {
        Ok(self.entries()?.into_keys().collect())
    }

    fn entries(&self) -> Result<BTreeMap<KeyHash, String>, Error> {
        let parse =
            |hash: &str| hash.parse().map_err(|cause| unreadable(&self.path(), format!("in an entry, {cause}")));
        self.0.read()?.into_iter().map(|(hash, name)| Ok((parse(&hash)?, name))).collect()
    }

    /// Adds a key, and returns false if it was already revoked.
    pub fn revoke(&self, hash: KeyHash, name: &str) -> Result<bool, Error> {
        self.0.update(|entries| Ok(entries.insert(hash.to_string(), name.into()).is_none()))
    }

    /// Adds the keys of another list.
    pub fn join(&self, other: &Self) -> Result<(), Error> {
        self.extend(other.entries()?.iter().map(|(hash, name)| (*hash, name.as_str())))
    }

    /// Adds several keys in one write. Those that are already revoked keep their names.
    pub fn extend<'a>(&self, keys: impl Iterator<Item = (KeyHash, &'a str)>) -> Result<(), Error> {
        self.0.update(|entries| {
            keys.for_each(|(hash, name)| _ = entries.entry(hash.to_string()).or_insert_with(|| name.into()));
            Ok(())
        })
    }
}

/// Every revocation that a running gateway has seen. What a deny-list loses is written back to it.
#[derive(Debug, Default)]
pub(crate) struct Revocations {
    /// Every `data_dir` that the file has named, so that moving it brings no revoked key back.
    data_dirs: BTreeSet<PathBuf>,
    names: BTreeMap<KeyHash, String>,
    /// The folders whose list lacks some.
    incomplete: BTreeSet<PathBuf>,
    /// Whether a failure to write has been logged.
    has_failed: bool,
}

impl Revocations {
    pub fn lists(&self) -> impl Iterator<Item = DenyList> {
        self.data_dirs.iter().map(|data_dir| DenyList::new(data_dir))
    }

    /// Takes in the `data_dir` of `config`, and its revoked keys.
    pub fn add(&mut self, config: &Config) {
        self.data_dirs.insert(config.server.data_dir.clone());
        for hash in &config.revoked {
            self.names.entry(*hash).or_default();
        }
        for key in config.keys.values() {
            self.names.entry(key.hash).and_modify(|name| *name = key.name.to_string());
        }
    }

    /// Reads the lists, and returns all keys that were ever revoked.
    pub fn read(&mut self) -> Result<BTreeSet<KeyHash>, Error> {
        let mut lengths = Vec::new();
        for data_dir in &self.data_dirs {
            let entries = DenyList::new(data_dir).entries()?;
            lengths.push((data_dir, entries.len()));
            self.names.extend(entries);
        }
        let incomplete = lengths.into_iter().filter(|(_, length)| *length < self.names.len());
        self.incomplete = incomplete.map(|(data_dir, _)| data_dir.clone()).collect();
        Ok(self.names.keys().copied().collect())
    }

    /// Completes the lists that lack some keys. A folder that is missing is waited for, not created.
    pub fn write_back(&mut self) {
        self.incomplete.retain(|data_dir| {
            if !data_dir.is_dir() {
                return true;
            }
            let list = DenyList::new(data_dir);
            let written = list.extend(self.names.iter().map(|(hash, name)| (*hash, name.as_str())));
            match &written {
                Ok(()) => tracing::warn!("{} lacked revoked keys, which were added to it", list.path().display()),
                Err(error) if !self.has_failed => tracing::error!(%error, "revoked keys are refused, but not on disk"),
                Err(_) => {}
            }
            self.has_failed = written.is_err();
            self.has_failed
        });
    }
}
