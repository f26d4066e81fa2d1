//! Revoked keys. They are kept apart from the configuration, which may be read-only or broken
//! just when a key leaks.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use crate::{
    Error, KeyHash,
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
        let parse =
            |hash: &String| hash.parse().map_err(|cause| unreadable(&self.path(), format!("in an entry, {cause}")));
        self.0.read()?.keys().map(parse).collect()
    }

    /// Adds a key, and returns false if it was already revoked.
    pub fn revoke(&self, hash: KeyHash, name: &str) -> Result<bool, Error> {
        self.0.update(|entries| Ok(entries.insert(hash.to_string(), name.into()).is_none()))
    }

    /// Adds several keys in one write. Those that are already revoked keep their names.
    pub fn extend<'a>(&self, keys: impl Iterator<Item = (KeyHash, &'a str)>) -> Result<(), Error> {
        self.0.update(|entries| {
            keys.for_each(|(hash, name)| _ = entries.entry(hash.to_string()).or_insert_with(|| name.into()));
            Ok(())
        })
    }
}
