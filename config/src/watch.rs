//! Noticing that the configuration has changed, for one `stat` a file, and when it is safe to read.

use std::{
    collections::{BTreeMap, BTreeSet},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, Instant, SystemTime},
};

use crate::{
    Config, Error, KeyHash, Secret, Secrets,
    deny_list::Revocations,
    parse,
    writers::{self, Writers},
};

/// A file that was written in place this recently is left for the next look: a script may be about to append to it.
const SETTLE: Duration = Duration::from_millis(100);
/// Where the system cannot say whether a file is open, it is taken to be for this long after a write in place.
const ASSUMED_OPEN: Duration = Duration::from_secs(1);
/// How long a file may stay open for writing before that is reported as an error.
const PATIENCE: Duration = Duration::from_secs(2);
const RETRY_DELAY: Duration = Duration::from_millis(500);
/// Reads in a row, while the files keep changing under them.
const ATTEMPTS: usize = 3;

/// Follows the file and everything that it draws on: the secret store, the deny-list, `file`
/// sources and certificates. Symlinks are followed anew each time, so a swapped one is a change.
#[derive(Debug, Default)]
pub struct Watch {
    path: PathBuf,
    inputs: Inputs,
    /// Each file as it last was when nobody was writing it.
    finished: BTreeMap<PathBuf, Option<FileVersion>>,
    writers: Writers,
    revocations: Revocations,
    has_loaded: bool,
    waited: bool,
    /// Since when a changed file has been open for writing.
    open_since: Option<Instant>,
    /// When the last load began.
    loaded_at: Option<Instant>,
    retry_at: Option<Instant>,
}

impl Watch {
    /// Watches the configuration at `path`. Nothing is read until [`Watch::load`].
    pub fn new(path: impl AsRef<Path>) -> Self {
        Self { path: path.as_ref().into(), ..Self::default() }
    }

    /// As [`Config::load`], and notes what was read, whether or not it was valid. It fails while one of the files is
    /// open for writing. After an error, apply [`Watch::revoked`] to the configuration that stays in force.
    pub fn load(&mut self) -> Result<Config, Error> {
        let mut loaded = self.read();
        for _ in 1..ATTEMPTS {
            if self.inputs.are_stale() {
                loaded = self.read();
            }
        }
        self.check_finished()?;
        let mut config = loaded?;
        // An empty file is valid, but it is what `generate > toolweir.toml` leaves when it fails.
        if self.has_loaded && self.inputs.was_empty(&config.path) {
            return Err(Error::Refused(format!("{} is empty", config.path.display())));
        }
        self.has_loaded = true;
        self.revocations.add(&config);
        config.revoked = self.revoked()?;
        Ok(config)
    }

    /// Notes the file's present state, and from now on follows only the file itself. It is for a file that is no
    /// configuration: call it before each read, and do not read after an error.
    pub fn mark(&mut self) -> Result<(), Error> {
        self.begin();
        self.inputs.note(&self.path);
        self.check_finished()
    }

    /// Has [`Watch::changed`] ask for another load soon. Call it after any failure: the cause may pass with no change
    /// to a file, as when the process is out of descriptors.
    pub fn retry_later(&mut self) {
        // A file that is slow to parse, and stays broken, gets a twentieth of a core at most.
        let took = self.loaded_at.map_or(Duration::ZERO, |began| began.elapsed());
        self.retry_at = Some(Instant::now() + (took * 20).clamp(RETRY_DELAY, RETRY_DELAY * 10));
    }

    /// The keys revoked by now, whatever state the file is in. None is ever forgotten.
    pub fn revoked(&mut self) -> Result<BTreeSet<KeyHash>, Error> {
        self.revocations.read()
    }

    /// Whether it is time to load again: a file that the last load read has changed and its writer is done, or a retry
    /// is due. It also gives the deny-list back the keys that it has lost.
    pub fn changed(&mut self) -> bool {
        self.revocations.write_back();
        let mut changed = false;
        let mut unsettled = false;
        let mut open = false;
        for (path, then) in self.inputs.files.clone() {
            let now = FileVersion::of(&path);
            if now == then {
                continue;
            }
            if self.is_being_written(&path) {
                open = true;
            } else {
                changed = true;
                unsettled |= FileVersion::was_just_rewritten(now, then, SETTLE);
            }
        }
        self.waited = unsettled && !self.waited;
        self.open_since = open.then(|| self.open_since.unwrap_or_else(Instant::now));
        let is_overdue = self.open_since.is_some_and(|since| since.elapsed() >= PATIENCE);
        let is_retry_due = self.retry_at.is_some_and(|at| at <= Instant::now());
        (changed || is_overdue || is_retry_due) && !self.waited
    }

    fn begin(&mut self) {
        self.inputs = Inputs::default();
        self.open_since = None;
        self.retry_at = None;
        self.loaded_at = Some(Instant::now());
    }

    fn read(&mut self) -> Result<Config, Error> {
        self.begin();
        self.inputs.wants_values = true;
        self.revocations.lists().for_each(|list| self.inputs.note(&list.path()));
        parse::file(&self.path, Secrets::Required, &mut self.inputs)
    }

    /// Fails if what was read may be part of a file. A writer that was at work then is either still there, or has
    /// changed the file since it was noted, or had already written everything.
    fn check_finished(&mut self) -> Result<(), Error> {
        for (path, then) in self.inputs.files.clone() {
            if !path.is_file() {
                continue;
            }
            let is_open = writers::stays_open(|| self.is_being_written(&path));
            self.writers.follow(&path);
            if is_open || FileVersion::of(&path) != then {
                // The time spent waiting says nothing of how long a load takes.
                self.loaded_at = None;
                return Err(Error::BeingWritten(path));
            }
            self.finished.insert(path, then);
        }
        Ok(())
    }

    /// A file that has not changed may be open: what it holds was read when it was not.
    fn is_being_written(&mut self, path: &Path) -> bool {
        let now = FileVersion::of(path);
        let finished = self.finished.get(path).copied().flatten();
        let may_be_open = || FileVersion::was_just_rewritten(now, finished, ASSUMED_OPEN);
        now != finished && self.writers.is_open(path).unwrap_or_else(may_be_open)
    }
}

/// The files that a load drew on, as they were just before it read them.
#[derive(Debug, Default)]
pub(crate) struct Inputs {
    files: BTreeMap<PathBuf, Option<FileVersion>>,
    /// Secrets of an edit that is being checked, which are taken as if they were in the store.
    pub unstored: BTreeMap<String, Secret>,
    /// Whether to fill in [`Config::values`].
    pub wants_values: bool,
    /// Whether the text is one upstream that was taken out of a file, so that what it needs of the rest is not checked.
    pub is_one_upstream: bool,
}

impl Inputs {
    pub fn with_secrets(unstored: BTreeMap<String, Secret>) -> Self {
        Self { unstored, ..Self::default() }
    }

    /// Records the state of `path`, unless this load has done so already. Call it before the read.
    pub fn note(&mut self, path: &Path) {
        self.files.entry(path.into()).or_insert_with(|| FileVersion::of(path));
    }

    /// Whether a file has changed since it was noted.
    fn are_stale(&self) -> bool {
        self.files.iter().any(|(path, then)| path.is_file() && FileVersion::of(path) != *then)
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

    /// Whether this is the same file as `before`, and was written within `period`.
    fn was_just_rewritten(now: Option<Self>, before: Option<Self>, period: Duration) -> bool {
        let is_recent = |now: Self| now.modified.elapsed().is_ok_and(|age| age < period);
        now.zip(before).is_some_and(|(now, before)| now.file == before.file && is_recent(now))
    }
}
