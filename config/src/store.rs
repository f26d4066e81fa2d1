//! The versioned JSON files in `data_dir`, and the commonest kind: a table of text by name.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    Error,
    files::{self, Locked},
};

pub(crate) const VERSION: u32 = 1;

type Entries = BTreeMap<String, String>;

#[derive(Serialize, Deserialize)]
struct Format {
    version: u32,
    entries: Entries,
}

#[derive(Debug, Clone)]
pub(crate) struct Store {
    data_dir: PathBuf,
    name: &'static str,
}

impl Store {
    pub fn new(data_dir: &Path, name: &'static str) -> Self {
        Self { data_dir: data_dir.into(), name }
    }

    pub fn path(&self) -> PathBuf {
        self.data_dir.join(self.name)
    }

    pub fn read(&self) -> Result<Entries, Error> {
        self.parse(&files::read_or_empty(&self.path())?)
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut Entries) -> Result<T, Error>) -> Result<T, Error> {
        let file = Locked::private(&self.data_dir, self.name)?;
        let mut entries = self.parse(&file.read()?)?;
        let outcome = change(&mut entries)?;
        file.replace(&encode(&self.path(), &Format { version: VERSION, entries })?)?;
        Ok(outcome)
    }

    /// Writes over whatever the file holds, even if that is damaged.
    pub fn replace(&self, entries: Entries) -> Result<(), Error> {
        let text = encode(&self.path(), &Format { version: VERSION, entries })?;
        Locked::private(&self.data_dir, self.name)?.replace(&text)
    }

    fn parse(&self, text: &str) -> Result<Entries, Error> {
        Ok(decode::<Format>(&self.path(), text)?.map(|file| file.entries).unwrap_or_default())
    }
}

pub(crate) fn encode(path: &Path, file: &impl Serialize) -> Result<String, Error> {
    Ok(serde_json::to_string_pretty(file).map_err(|cause| Error::io("write", path)(cause.into()))? + "\n")
}

/// `None` for a file that has never been written.
pub(crate) fn decode<T: DeserializeOwned>(path: &Path, text: &str) -> Result<Option<T>, Error> {
    #[derive(Deserialize)]
    struct Head {
        version: u32,
    }
    if text.is_empty() {
        return Ok(None);
    }
    let text = text.trim_start_matches(files::BOM);
    // serde's own message can quote a value.
    let damaged = |error: serde_json::Error| unreadable(path, format!("it is damaged at line {}", error.line()));
    let Head { version } = serde_json::from_str(text).map_err(damaged)?;
    if version != VERSION {
        return Err(unreadable(path, format!("it has format {version}, and this toolweir reads format {VERSION}")));
    }
    serde_json::from_str(text).map(Some).map_err(damaged)
}

pub(crate) fn unreadable(path: &Path, cause: String) -> Error {
    Error::io("read", path)(io::Error::new(io::ErrorKind::InvalidData, cause))
}
