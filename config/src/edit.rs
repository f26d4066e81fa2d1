//! Changing the file as a careful person would: comments, order and line endings stay.

use std::{
    fs::{self, OpenOptions},
    io::{ErrorKind, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
    time::Duration,
};

use jiff::Timestamp;
use toml_edit::{Array, Datetime, DocumentMut, Item, Table, Value, value};

use crate::{
    Config, Error, Key, Secrets,
    files::{BOM, Locked},
    parse, paths,
    watch::Inputs,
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
    let path = paths::absolute(path.as_ref())?;
    let file = Locked::existing(&path)?;
    let (text, config) = apply(&path, &file.read()?, secrets, change)?;
    file.replace(&text)?;
    Ok(config)
}

/// What [`edit`] would return, with nothing written.
pub fn preview(
    path: impl AsRef<Path>,
    secrets: Secrets,
    change: impl FnOnce(&mut Draft) -> Result<(), Error>,
) -> Result<Config, Error> {
    let path = paths::absolute(path.as_ref())?;
    let old = crate::files::read_text(&path).map_err(Error::io("read", &path))?;
    Ok(apply(&path, &old, secrets, change)?.1)
}

fn apply(
    path: &Path,
    old: &str,
    secrets: Secrets,
    change: impl FnOnce(&mut Draft) -> Result<(), Error>,
) -> Result<(String, Config), Error> {
    let mut draft = Draft { document: parse::syntax(path, old.trim_start_matches(BOM))?.into_mut() };
    change(&mut draft)?;
    let new = crate::files::saved_like(old, draft.document.to_string());
    let check = |text| parse::text(path, text, secrets, &mut Inputs::default());
    match check(&new) {
        Ok(config) => Ok((new, config)),
        Err(Error::Invalid(mut mistakes)) => {
            // Mistakes that were there before have lines that the reader can open; the edit's own have none.
            check(old)?;
            mistakes.iter_mut().for_each(|mistake| mistake.place = None);
            Err(Error::Invalid(mistakes))
        }
        Err(error) => Err(error),
    }
}

/// The file while it is being edited.
pub struct Draft {
    pub document: DocumentMut,
}

impl Draft {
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

    pub fn add_key(&mut self, key: &Key) -> Result<(), Error> {
        let mut entry = Table::new();
        entry.insert("hash", value(key.hash.to_string()));
        if let Some(actor) = &key.actor {
            entry.insert("actor", value(&**actor));
        }
        entry.insert("grants", value(key.grants.iter().map(|grant| &**grant).collect::<Array>()));
        if let Some(expires) = key.expires.map(|time| time.to_string()) {
            entry.insert(
                "expires",
                value(expires.parse::<Datetime>().map_or_else(|_| Value::from(&expires), Value::from)),
            );
        }
        if let Some(rate) = key.rate_limit {
            entry.insert("rate_limit", value(rate.to_string()));
        }
        self.add("keys", &key.name, entry)
    }
}

impl Key {
    /// The key's `[keys.name]` entry.
    pub fn to_toml(&self) -> Result<String, Error> {
        let mut draft = Draft { document: DocumentMut::new() };
        draft.add_key(self)?;
        Ok(draft.document.to_string())
    }
}

/// A time, or a duration from `now` such as `90d`.
pub fn parse_expiry(text: &str, now: Timestamp) -> Result<Timestamp, String> {
    let after = |duration: Duration| Timestamp::from_second(now.checked_add(duration).ok()?.as_second()).ok();
    let relative = crate::parse_duration(text).ok().and_then(after);
    relative
        .or_else(|| crate::parse_time(text).ok())
        .ok_or_else(|| "expected a duration such as 90d, or a date or time such as 2027-06-01".into())
}
