//! The catalog on disk, so that an upstream that is down keeps its tools across a restart, and a write tool stays one.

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

#[derive(Serialize, Deserialize)]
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

fn path(data_dir: &Path, upstream: &str) -> PathBuf {
    data_dir.join("catalog").join(format!("{upstream}.json"))
}

impl Catalog {
    /// What the upstream was last known to offer; empty if it never was.
    pub fn load(data_dir: &Path, upstream: &config::Upstream, approved: Approved) -> Self {
        let path = path(data_dir, &upstream.name);
        let read = || -> io::Result<Saved> {
            let saved: Saved = serde_json::from_slice(&std::fs::read(&path)?)?;
            if saved.format > FORMAT { Err(io::Error::other("it was written by a newer toolweir")) } else { Ok(saved) }
        };
        match read() {
            Ok(saved) => saved.index(upstream, approved),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Self { approved, ..Self::default() },
            Err(error) => {
                tracing::warn!(%error, path = %path.display(), "cannot read a saved catalog; its upstream's read-only hints are not trusted");
                Self { approved, has_lost_history: true, ..Self::default() }
            }
        }
    }

    /// The same definitions under changed settings.
    pub fn reindexed(&self, upstream: &config::Upstream) -> Self {
        Saved::of(self).index(upstream, self.approved.clone())
    }

    pub fn save(&self, data_dir: &Path, upstream: &str) -> io::Result<()> {
        let path = path(data_dir, upstream);
        let folder = path.parent().unwrap_or(data_dir);
        std::fs::create_dir_all(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        io::Write::write_all(&mut file, &serde_json::to_vec(&Saved::of(self))?)?;
        file.as_file().sync_data()?;
        file.persist(path)?;
        Ok(())
    }
}
