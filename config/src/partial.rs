//! The few settings that revoking a key or storing a secret needs, read from a file that may be invalid.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use toml_edit::{Document, Item};

use crate::{Error, KeyHash, Server, files, name_hint, paths};

/// A configuration file, read as far as it can be.
pub struct PartialConfig {
    path: PathBuf,
    text: String,
    /// The whole file; or, when its syntax is broken, each line that is sound, under its table's header.
    pieces: Vec<Item>,
}

impl PartialConfig {
    /// Reads what is sound in the file. It fails only if the file cannot be read as text.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let bytes = files::read_bytes(path).map_err(Error::io("read", &paths::absolute(path)?))?;
        Self::of(path, &String::from_utf8_lossy(&bytes))
    }

    /// As if the file at `path` held `text`.
    pub fn of(path: &Path, text: &str) -> Result<Self, Error> {
        let path = paths::absolute(path)?;
        let text = text.trim_start_matches(files::BOM).to_owned();
        if text.contains('\0') {
            return Err(Error::Refused(format!("{} is not UTF-8 text; save it as UTF-8", path.display())));
        }
        let pieces = Document::parse(&text).map_or_else(|_| sound_lines(&text), |whole| vec![whole.into_item()]);
        Ok(Self { path, text, pieces })
    }

    /// The absolute `server.data_dir`. It fails where it would have to guess: a deny-list in the wrong folder would
    /// revoke nothing.
    pub fn data_dir(&self) -> Result<PathBuf, Error> {
        let set = self.pieces.iter().filter_map(|piece| piece.get("server")?.get("data_dir")?.as_str());
        let written = match (set.collect::<Vec<_>>().as_slice(), line_of_data_dir(&self.text)) {
            ([written], _) if !written.is_empty() => PathBuf::from(written),
            ([], None) => Server::default().data_dir,
            (_, line) => {
                let place = format!("{}:{}", self.path.display(), line.unwrap_or(0) + 1);
                return Err(Error::Refused(format!("cannot tell where `server.data_dir` is: correct {place} first")));
            }
        };
        Ok(paths::resolve(paths::folder_of(&self.path), &written))
    }

    /// Whether it sets `store.url`, so that the store may hold keys too.
    pub fn has_store_url(&self) -> bool {
        self.pieces.iter().any(|piece| piece.get("store").and_then(|store| store.get("url")).is_some())
    }

    fn keys(&self) -> impl Iterator<Item = (&str, &Item)> {
        self.pieces.iter().filter_map(|piece| piece.get("keys")?.as_table_like()).flat_map(|keys| keys.iter())
    }

    pub fn key_names(&self) -> BTreeSet<&str> {
        self.keys().map(|(name, _)| name).collect()
    }

    /// The hashes that keys' entries mark as revoked, each with the key's name.
    pub fn revoked(&self) -> impl Iterator<Item = (KeyHash, &str)> {
        self.keys().flat_map(|(name, key)| {
            let marks = key.get("revoked").and_then(Item::as_value).into_iter();
            let marks = marks.flat_map(|marks| marks.as_array().into_iter().flatten().chain([marks]));
            marks.filter_map(move |mark| Some((mark.as_str()?.parse().ok()?, name)))
        })
    }

    /// The hashes of the key `name`: several after a rotation, or if a broken file defines it more than once.
    pub fn key_hashes(&self, name: &str) -> Result<Vec<KeyHash>, Error> {
        let named = self.keys().filter(|(other, _)| *other == name);
        let written = named.flat_map(|(_, key)| [key.get("hash"), key.get("previous_hash")]);
        let hashes: Vec<_> = written.filter_map(|hash| hash?.as_str()?.parse().ok()).collect();
        if !hashes.is_empty() {
            return Ok(hashes);
        }
        let others = self.keys().map(|(other, _)| other).filter(|other| *other != name);
        let help = name_hint(name, others);
        Err(Error::Missing(format!("{} holds no hash for a key named `{name}`{help}", self.path.display())))
    }
}

fn sound_lines(text: &str) -> Vec<Item> {
    const LONGEST_HEADER: usize = 256;
    let mut header = "";
    let mut pieces = Vec::new();
    for line in text.lines() {
        if line.trim_start().starts_with('[') {
            header = line.split_inclusive(']').next().unwrap_or(line);
        } else if header.len() <= LONGEST_HEADER
            && ["hash", "revoked", "data_dir", "url"].iter().any(|it| line.contains(it))
        {
            pieces.extend(Document::parse(format!("{header}\n{line}")).map(Document::into_item));
        }
    }
    pieces
}

/// The first line that tries to set `data_dir`, however badly. A child's variable of that name does not.
fn line_of_data_dir(text: &str) -> Option<usize> {
    let mut in_upstream = false;
    text.lines().position(|line| {
        let mut words =
            line.split(|c: char| !c.is_alphanumeric() && !"_-#".contains(c)).filter(|word| !word.is_empty());
        let first = words.find(|word| *word != "server").unwrap_or_default();
        if line.trim_start().starts_with('[') {
            in_upstream = first == "upstreams";
        }
        !in_upstream && !first.contains('#') && strsim::osa_distance(&first.to_lowercase(), "data_dir") <= 2
    })
}
