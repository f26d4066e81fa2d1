//! The clients' files that an import has taken secrets from. The import leaves them as they are, so each is kept from
//! children for as long as it still holds one.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use redact::Masker;

use crate::{Error, Secret, files, store::Store};

/// For each file, the names of its secrets in the store, a line each.
pub(crate) struct ImportedFiles(Store);

impl ImportedFiles {
    pub fn new(data_dir: &Path) -> Self {
        Self(Store::new(data_dir, "imported.json"))
    }

    pub fn add<'a>(&self, files: &[PathBuf], secrets: impl Iterator<Item = &'a String>) -> Result<(), Error> {
        let names: String = secrets.map(|name| format!("{name}\n")).collect();
        self.0.update(|entries| {
            for file in files {
                let known = entries.entry(file.to_string_lossy().into()).or_default();
                let new: String =
                    names.split_inclusive('\n').filter(|it| !known.lines().any(|old| old == it.trim())).collect();
                known.push_str(&new);
            }
            Ok(())
        })
    }

    /// The files that still hold a secret that is in use. The store is read only if there are any files.
    pub fn with_secrets<'a>(
        &self,
        stored: impl Fn() -> Option<&'a BTreeMap<String, Secret>>,
    ) -> Result<Vec<PathBuf>, Error> {
        let holds_one = |(file, names): &(String, String)| {
            let secrets = Masker::new(names.lines().filter_map(|name| Some(stored()?.get(name)?.expose())));
            let text = files::read_bytes(Path::new(file)).unwrap_or_default();
            let text = String::from_utf8_lossy(&text).replace("\\/", "/");
            secrets.mask(&text, "") != text
        };
        Ok(self.0.read()?.into_iter().filter(holds_one).map(|(file, _)| file.into()).collect())
    }
}
