//! Noticing that the configuration has changed, for one `stat` a file.

use std::{
    collections::{BTreeMap, BTreeSet},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use crate::{Config, DenyList, Error, KeyHash, Secret, Secrets, parse};

/// How long after a write in place the writer is taken to be done.
const SETTLE: Duration = Duration::from_millis(100);

/// Follows the file and everything that it draws on: the secret store, the deny-list, `file`
/// sources and certificates. Symlinks are followed anew each time, so a swapped one is a change.
#[derive(Debug)]
pub struct Watch {
    path: PathBuf,
    inputs: Inputs,
    /// Every `data_dir` that has been in force, so that moving it brings no revoked key back.
    data_dirs: BTreeSet<PathBuf>,
    waited: bool,
}

impl Watch {
    /// Watches the configuration at `path`. Nothing is read until [`Watch::load`].
    pub fn new(path: impl AsRef<Path>) -> Self {
        Self { path: path.as_ref().into(), inputs: Inputs::default(), data_dirs: BTreeSet::new(), waited: false }
    }

    /// As [`Config::load`], and notes what was read, whether or not it was valid.
    /// After an error, apply [`Watch::revoked`] to the configuration that stays in force.
    pub fn load(&mut self) -> Result<Config, Error> {
        self.inputs = Inputs::default();
        self.data_dirs.iter().for_each(|data_dir| self.inputs.note(&DenyList::new(data_dir).path()));
        let mut config = parse::file(&self.path, Secrets::Required, &mut self.inputs)?;
        // An empty file is valid, but it is what `generate > toolweir.toml` leaves while it runs, and when it fails.
        if !self.data_dirs.is_empty() && self.inputs.was_empty(&config.path) {
            return Err(Error::Refused(format!("{} is empty", config.path.display())));
        }
        self.data_dirs.insert(config.server.data_dir.clone());
        config.revoked = self.revoked()?;
        Ok(config)
    }

    /// Notes the file's present state, and from now on follows only the file itself. It is for a file that is no
    /// configuration: call it before each read.
    pub fn mark(&mut self) {
        self.inputs = Inputs::default();
        self.inputs.note(&self.path);
    }

    /// The keys revoked by now, whatever state the file is in.
    pub fn revoked(&self) -> Result<BTreeSet<KeyHash>, Error> {
        self.data_dirs.iter().try_fold(BTreeSet::new(), |mut all, data_dir| {
            all.append(&mut DenyList::new(data_dir).read()?);
            Ok(all)
        })
    }

    /// Whether anything that the last [`Watch::load`] read has changed. A file that is being
    /// written in place is left for the next call: its first half could be a valid, wider grant.
    pub fn changed(&mut self) -> bool {
        let mut changed = false;
        let mut unsettled = false;
        for (path, then) in &self.inputs.files {
            let now = FileVersion::of(path);
            if now != *then {
                changed = true;
                unsettled |= now.zip(*then).is_some_and(|(now, then)| now.file == then.file && now.is_fresh());
            }
        }
        self.waited = unsettled && !self.waited;
        changed && !self.waited
    }
}

/// The files that a load drew on, as they were just before it read them.
#[derive(Debug, Default)]
pub(crate) struct Inputs {
    files: BTreeMap<PathBuf, Option<FileVersion>>,
    /// Secrets of an edit that is being checked, which are taken as if they were in the store.
    pub unstored: BTreeMap<String, Secret>,
}

impl Inputs {
    pub fn with_secrets(unstored: BTreeMap<String, Secret>) -> Self {
        Self { unstored, ..Self::default() }
    }

    /// Records the state of `path`, unless this load has done so already. Call it before the read.
    pub fn note(&mut self, path: &Path) {
        self.files.entry(path.into()).or_insert_with(|| FileVersion::of(path));
    }

    fn was_empty(&self, path: &Path) -> bool {
        matches!(self.files.get(path), Some(Some(FileVersion { size: 0, .. })))
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
struct FileVersion {
    file: (u64, u64),
    size: u64,
    modified: SystemTime,
    /// The inode's change time. It moves with the mode too, and no tool can set it back.
    status_changed: (i64, i64),
}

impl FileVersion {
    fn of(path: &Path) -> Option<Self> {
        let meta = path.metadata().ok()?;
        Some(Self {
            file: (meta.dev(), meta.ino()),
            size: meta.len(),
            modified: meta.modified().ok()?,
            status_changed: (meta.ctime(), meta.ctime_nsec()),
        })
    }

    fn is_fresh(&self) -> bool {
        self.modified.elapsed().is_ok_and(|age| age < SETTLE)
    }
}
