//! The backups that were written outside `data_dir`. Each holds its secrets, so children are kept from it.

use std::path::{Path, PathBuf};

use crate::{Error, store::Store};

pub struct BackupList(Store);

impl BackupList {
    pub fn new(data_dir: &Path) -> Self {
        Self(Store::new(data_dir, "backups.json"))
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.0.path()
    }

    /// Adds an absolute path, and forgets the files that are gone.
    pub fn add(&self, backup: &Path) -> Result<(), Error> {
        self.0.update(|entries| {
            entries.retain(|path, _| Path::new(path).exists());
            entries.insert(backup.to_string_lossy().into(), String::new());
            Ok(())
        })
    }

    pub(crate) fn read(&self) -> Result<impl Iterator<Item = PathBuf> + use<>, Error> {
        Ok(self.0.read()?.into_keys().map(PathBuf::from).filter(|path| path.exists()))
    }
}
