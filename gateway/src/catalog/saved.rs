//! The catalog on disk, so that an upstream that is down keeps its tools across a restart, and a write tool stays one.
//!
//! `catalog/` looks like a cache that is safe to delete, so what has been seen writing is also kept in `write-tools/`.

use std::{
    collections::BTreeSet,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use mcp::ListKind;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{About, Approved, Catalog, List};

const FORMAT: u32 = 1;
const CATALOGS: &str = "catalog";
const HISTORIES: &str = "write-tools";

#[derive(Default, Serialize, Deserialize)]
struct Saved {
    format: u32,
    seen_writing: Arc<BTreeSet<Box<str>>>,
    #[serde(default)]
    has_lost_history: bool,
    about: Option<Arc<About>>,
    /// In the order of [`ListKind::ALL`].
    lists: [Option<Vec<Box<RawValue>>>; 4],
}

impl Saved {
    fn of(catalog: &Catalog) -> Self {
        let definitions = |list: &Arc<List>| list.items.iter().map(|item| item.definition.clone()).collect();
        Self {
            format: FORMAT,
            seen_writing: catalog.seen_writing.clone(),
            has_lost_history: catalog.has_lost_history,
            about: catalog.about.clone(),
            lists: ListKind::ALL.map(|kind| catalog.lists.get(kind).map(definitions)),
        }
    }

    /// Empty if there is no file. One that cannot be read may have named any tool as a write tool.
    fn read(path: &Path) -> Self {
        let read = || -> io::Result<Self> {
            let saved: Self = serde_json::from_slice(&std::fs::read(path)?)?;
            if saved.format > FORMAT { Err(io::Error::other("it was written by a newer toolweir")) } else { Ok(saved) }
        };
        read().unwrap_or_else(|error| {
            let has_lost_history = error.kind() != io::ErrorKind::NotFound;
            if has_lost_history {
                tracing::warn!(%error, path = %path.display(), "cannot read a saved catalog; its upstream's read-only hints are not trusted");
            }
            Self { has_lost_history, ..Self::default() }
        })
    }

    fn write(&self, path: &Path) -> io::Result<()> {
        let bytes = serde_json::to_vec(self)?;
        if std::fs::read(path).is_ok_and(|old| old == bytes) {
            return Ok(());
        }
        let folder = path.parent().unwrap_or(path);
        std::fs::create_dir_all(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        io::Write::write_all(&mut file, &bytes)?;
        file.as_file().sync_data()?;
        file.persist(path)?;
        Ok(())
    }

    fn index(self, upstream: &config::Upstream, approved: Approved) -> Catalog {
        let mut catalog = Catalog {
            seen_writing: self.seen_writing,
            has_lost_history: self.has_lost_history,
            approved,
            ..Catalog::default()
        };
        self.about.into_iter().for_each(|about| catalog.set_about(about));
        for (kind, items) in ListKind::ALL.into_iter().zip(self.lists) {
            let list = items.map(|items| Arc::new(List::new(kind, items, upstream, &catalog)));
            catalog.lists.set(kind, list);
        }
        catalog
    }
}

fn path(data_dir: &Path, folder: &str, upstream: &str) -> PathBuf {
    data_dir.join(folder).join(format!("{upstream}.json"))
}

impl Catalog {
    /// What the upstream was last known to offer; empty if it never was.
    pub fn load(data_dir: &Path, upstream: &config::Upstream, approved: Approved) -> Self {
        let [mut saved, history] = [CATALOGS, HISTORIES].map(|it| Saved::read(&path(data_dir, it, &upstream.name)));
        Arc::make_mut(&mut saved.seen_writing).extend(history.seen_writing.iter().cloned());
        saved.has_lost_history |= history.has_lost_history;
        saved.index(upstream, approved)
    }

    /// The same definitions under changed settings.
    pub fn reindexed(&self, upstream: &config::Upstream) -> Self {
        Saved::of(self).index(upstream, self.approved.clone())
    }

    pub fn save(&self, data_dir: &Path, upstream: &str) -> io::Result<()> {
        let saved = Saved::of(self);
        let history =
            Saved { seen_writing: saved.seen_writing.clone(), about: None, lists: Default::default(), ..saved };
        history.write(&path(data_dir, HISTORIES, upstream))?;
        saved.write(&path(data_dir, CATALOGS, upstream))
    }
}
