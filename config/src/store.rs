//! A table of text by name, kept as a versioned JSON file in `data_dir`.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::{
    Error,
    files::{self, Locked},
};

const VERSION: u32 = 1;

pub(crate) type Entries = BTreeMap<String, String>;

#[derive(Serialize, Deserialize)]
struct Format<T> {
    version: u32,
    entries: T,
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
        let json = serde_json::to_string_pretty(&Format { version: VERSION, entries })
            .map_err(|cause| Error::io("write", &self.path())(cause.into()))?;
        file.replace(&(json + "\n"))?;
        Ok(outcome)
    }

    pub fn unreadable(&self, cause: String) -> Error {
        Error::io("read", &self.path())(io::Error::new(io::ErrorKind::InvalidData, cause))
    }

    fn parse(&self, text: &str) -> Result<Entries, Error> {
        if text.is_empty() {
            return Ok(Entries::new());
        }
        let text = text.trim_start_matches(files::BOM);
        // serde's own message can quote a value.
        let damaged = |error: serde_json::Error| self.unreadable(format!("it is damaged at line {}", error.line()));
        let Format::<Option<serde::de::IgnoredAny>> { version, .. } = serde_json::from_str(text).map_err(damaged)?;
        if version != VERSION {
            return Err(self.unreadable(format!("it has format {version}, and this toolweir reads format {VERSION}")));
        }
        Ok(serde_json::from_str::<Format<Entries>>(text).map_err(damaged)?.entries)
    }
}
