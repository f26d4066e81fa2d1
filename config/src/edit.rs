//! Changing the file as a careful person would: comments, order and line endings stay.

use std::{
    collections::BTreeMap,
    fs::{self, OpenOptions},
    io::{ErrorKind, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use toml_edit::{DocumentMut, Item, Table, value};

use crate::{
    Config, Error, Secret, SecretStore, Secrets, Settings, Upstream, files::Locked, parse, paths, watch::Inputs,
};

/// Writes the starter file, and never over anything.
pub fn init(path: &Path) -> Result<(), Error> {
    let write = || {
        fs::create_dir_all(paths::folder_of(path))?;
        // People put tokens in it.
        let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?;
        file.write_all(include_bytes!("starter.toml"))
    };
    write().map_err(|cause| match cause.kind() {
        ErrorKind::AlreadyExists => Error::Exists(format!("{} already exists; it is unchanged", path.display())),
        _ => Error::io("create", path)(cause),
    })
}

/// Applies `change` under a lock, and replaces the file in one step if the result is valid.
/// Returns the new configuration.
pub fn edit(
    path: impl AsRef<Path>,
    secrets: Secrets,
    change: impl FnOnce(&mut Draft) -> Result<(), Error>,
) -> Result<Config, Error> {
    let mut staged = LockedEdit::lock(path.as_ref())?;
    change(&mut staged.draft)?;
    staged.check(secrets)?.commit()
}

/// [`edit`] in steps. No other toolweir process changes the file until this is committed or dropped.
pub struct LockedEdit {
    pub draft: Draft,
    path: PathBuf,
    file: Locked,
    old: String,
}

/// An edit that is valid, and not yet written.
pub struct ValidatedEdit {
    file: Locked,
    text: String,
    secrets: BTreeMap<String, Secret>,
    config: Config,
}

impl LockedEdit {
    /// Waits for the file's lock, and reads it. The file needs only to be valid TOML.
    pub fn lock(path: &Path) -> Result<Self, Error> {
        let path = paths::absolute(path)?;
        let file = Locked::existing(&path)?;
        let old = file.read()?;
        Ok(Self { draft: Draft::parse(&path, &old)?, path, file, old })
    }

    /// Validates the draft as a whole configuration, and keeps the lock.
    pub fn check(self, secrets: Secrets) -> Result<ValidatedEdit, Error> {
        let (text, config) = self.draft.check(&self.path, &self.old, secrets)?;
        Ok(ValidatedEdit { file: self.file, text, secrets: self.draft.secrets, config })
    }
}

impl ValidatedEdit {
    /// The configuration as it will be after [`Self::commit`].
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Writes the edit. Its secrets are stored first, so that a running gateway never meets a reference to nothing.
    pub fn commit(self) -> Result<Config, Error> {
        SecretStore::new(&self.config.server.data_dir).set_all_for(&self.secrets, || self.file.replace(&self.text))?;
        Ok(self.config)
    }
}

/// What [`edit`] would return, with nothing written.
pub fn preview(
    path: impl AsRef<Path>,
    secrets: Secrets,
    change: impl FnOnce(&mut Draft) -> Result<(), Error>,
) -> Result<Config, Error> {
    let path = paths::absolute(path.as_ref())?;
    let old = crate::files::read_file(&path)?;
    let mut draft = Draft::parse(&path, &old)?;
    change(&mut draft)?;
    Ok(draft.check(&path, &old, secrets)?.1)
}

/// The file while it is being edited.
#[derive(Default)]
pub struct Draft {
    pub document: DocumentMut,
    /// Secrets to store along with the file, and only if that is written.
    pub secrets: BTreeMap<String, Secret>,
}

impl Draft {
    fn check(&self, path: &Path, old: &str, secrets: Secrets) -> Result<(String, Config), Error> {
        let new = crate::files::saved_like(old, self.document.to_string());
        match self.load(path, &new, secrets) {
            Ok(config) => Ok((new, config)),
            Err(error @ Error::Invalid(_)) => {
                // Mistakes that were there before have lines that the reader can open; the edit's own have none.
                parse::text(path, old, secrets, &mut Inputs::default())?;
                Err(error)
            }
            Err(error) => Err(error),
        }
    }

    fn load(&self, path: &Path, text: &str, secrets: Secrets) -> Result<Config, Error> {
        self.load_with(path, text, secrets, Inputs::with_secrets(self.secrets.clone()))
    }

    fn load_with(&self, path: &Path, text: &str, secrets: Secrets, mut inputs: Inputs) -> Result<Config, Error> {
        SecretStore::check(&self.secrets)?;
        parse::text(path, text, secrets, &mut inputs).map_err(Error::without_places)
    }

    /// An upstream with all its secrets, whatever the rest of the file lacks. It must be enabled.
    pub fn resolve_upstream(self, path: &Path, name: &str, settings: &Settings) -> Result<Arc<Upstream>, Error> {
        let mut alone = Self { secrets: self.secrets, ..Self::default() };
        if let Some(data_dir) = self.document.get("server").and_then(|server| server.get("data_dir")?.as_str()) {
            alone.document["server"]["data_dir"] = value(data_dir);
        }
        alone.set("upstreams", name, settings)?;
        let mut inputs = Inputs::with_secrets(alone.secrets.clone());
        inputs.is_one_upstream = true;
        let text = alone.document.to_string();
        let mut config = alone.load_with(&paths::absolute(path)?, &text, Secrets::Required, inputs)?;
        config.upstreams.remove(name).ok_or_else(|| Error::Missing(format!("there is no upstream named `{name}`")))
    }

    /// Adds `[section.name]`, after the section's other entries or else at the end.
    pub fn add(&mut self, section: &str, name: &str, mut entry: Table) -> Result<(), Error> {
        if !self.document.contains_key(section) {
            // Closing comments belong to what is above them, and must not end up under the new header.
            let closing = self.document.trailing().as_str().unwrap_or_default().trim_end().to_owned();
            if !closing.is_empty() {
                entry.decor_mut().set_prefix(format!("{closing}\n\n"));
                self.document.set_trailing("");
            }
            let mut table = Table::new();
            table.set_implicit(true);
            self.document.insert(section, Item::Table(table));
        }
        let not_a_table = || Error::Refused(format!("`{section}` is not a table: run `toolweir validate`"));
        let item = self.document.get_mut(section).ok_or_else(not_a_table)?;
        let entry = if item.is_table() { Item::Table(entry) } else { value(entry.into_inline_table()) };
        let entries = item.as_table_like_mut().ok_or_else(not_a_table)?;
        if entries.contains_key(name) {
            return Err(Error::Exists(format!("`{section}.{name}` already exists")));
        }
        entries.insert(name, entry);
        Ok(())
    }
}
