//! The journal's lock and unshipped segments, held open so that they can be put back if someone removes them.
//!
//! Writing to a removed file succeeds, so only a look at its path shows that it is gone. Its bytes stay readable for as
//! long as it is open.

use std::{
    collections::VecDeque,
    fs::{self, File},
    io::{ErrorKind, Read, Seek},
    path::Path,
};

use super::{JournalDir, Position, segment::Segment};
use crate::{
    Error, Result,
    error::PathContext,
    files::{self, FileId},
};

/// Segments that are held open beside the active one. Those of a longer backlog are checked, and cannot be put back.
const MAX_HELD: usize = 64;

pub struct OpenFiles {
    folder: JournalDir,
    /// `None` once the journal has closed.
    lock: Option<HeldFile>,
    /// Oldest first. The last is the active segment.
    segments: VecDeque<Unshipped>,
}

struct Unshipped {
    segment: Segment,
    /// For the active segment, its length at the last check.
    length: u64,
    held: Option<HeldFile>,
}

struct HeldFile {
    file: File,
    id: FileId,
}

impl HeldFile {
    fn new(file: File, path: &Path) -> Result<Self> {
        let id = FileId::of(&file.metadata().at("read", path)?);
        Ok(Self { file, id })
    }

    fn open(path: &Path) -> Result<Self> {
        Self::new(File::open(path).at("open", path)?, path)
    }

    fn is_at(&self, path: &Path) -> bool {
        path.metadata().is_ok_and(|found| FileId::of(&found) == self.id)
    }
}

/// What a segment's path leads to.
#[derive(PartialEq)]
enum State {
    Intact,
    Truncated,
    /// Nothing, or another file.
    Missing,
}

impl Unshipped {
    fn state(&self, folder: &JournalDir) -> State {
        match folder.file(self.segment).metadata() {
            Ok(found) if self.held.as_ref().is_some_and(|held| held.id != FileId::of(&found)) => State::Missing,
            Ok(found) if found.len() < self.length => State::Truncated,
            Ok(_) => State::Intact,
            Err(_) => State::Missing,
        }
    }
}

impl OpenFiles {
    /// `lock` is the folder's write lock.
    pub fn new(folder: &JournalDir, lock: File) -> Result<Self> {
        let lock = Some(HeldFile::new(lock, &folder.write_lock())?);
        Ok(Self { folder: folder.clone(), lock, segments: VecDeque::new() })
    }

    /// Adds a new active segment, which `file` is open on. The one before it ended at `previous_length`.
    pub(super) fn add_active(&mut self, segment: Segment, file: &File, previous_length: u64) {
        let is_over_limit = self.segments.len() > MAX_HELD;
        if let Some(previous) = self.segments.back_mut() {
            previous.length = previous_length;
            previous.held.take_if(|held| is_over_limit && held.is_at(&self.folder.file(previous.segment)));
        }
        let held = file.try_clone().ok().and_then(|file| HeldFile::new(file, self.folder.path()).ok());
        self.segments.push_back(Unshipped { segment, length: 0, held });
    }

    /// Adds the segments in `from..until`, which earlier runs wrote. The caller holds the ship lock: until then a
    /// command may ship and remove them.
    pub fn add_inherited(&mut self, from: Position, until: Position) -> Result<()> {
        let mut inherited = VecDeque::new();
        for segment in self.folder.segments()? {
            if (from.segment()..until.segment()).contains(&segment.number) {
                inherited.push_back(Unshipped { segment, length: self.folder.inspect(segment)?, held: None });
            }
        }
        inherited.append(&mut self.segments);
        self.segments = inherited;
        self.hold_oldest();
        Ok(())
    }

    /// Lets go of the segments before `position`, which the shipper is about to remove.
    pub fn release_before(&mut self, position: Position) {
        let shipped = self.segments.iter().take_while(|it| it.segment.number < position.segment()).count();
        self.segments.drain(..shipped);
        self.hold_oldest();
    }

    fn hold_oldest(&mut self) {
        for unshipped in self.segments.iter_mut().take(MAX_HELD).filter(|it| it.held.is_none()) {
            unshipped.held = HeldFile::open(&self.folder.file(unshipped.segment)).ok();
        }
    }

    pub fn unshipped_segments(&self) -> usize {
        self.segments.len()
    }

    /// Whether a reader that goes from `position` straight to the segment `next` would pass over records.
    pub fn has_records_between(&self, position: Position, next: u64) -> bool {
        self.segments.iter().take_while(|it| it.segment.number < next).any(|it| {
            let start = Position::new(it.segment.number, 0);
            Position::new(it.segment.number, it.length) > start.max(position)
        })
    }

    /// Whether every file is where it belongs, and none is shorter than what was written to it.
    pub(super) fn check(&mut self, active_length: u64) -> bool {
        if let Some(active) = self.segments.back_mut() {
            active.length = active_length;
        }
        self.is_locked() && self.segments.iter().all(|it| it.state(&self.folder) == State::Intact)
    }

    pub(super) fn is_active_intact(&self) -> bool {
        self.segments.back().is_none_or(|active| active.state(&self.folder) == State::Intact)
    }

    fn is_locked(&self) -> bool {
        self.lock.as_ref().is_some_and(|lock| lock.is_at(&self.folder.write_lock()))
    }

    /// Makes the folder this gateway's again, if its lock is gone. `data_dir` itself is not created: it may be on a
    /// volume that is not mounted, or someone is about to move a backup into its place.
    pub(super) fn relock(&mut self, start: Position, run: u64) -> Result<()> {
        if self.is_locked() {
            return Ok(());
        }
        let folder = &self.folder;
        let data_dir = folder.data_dir();
        data_dir.metadata().at("find", data_dir)?;
        files::create_dir(folder.path())?;
        let lock = files::try_lock(&folder.write_lock())?.ok_or_else(|| Error::Locked(data_dir.into()))?;
        // Another gateway's segments, numbered like ours, would make the shipper pass over our own.
        for foreign in folder.segments()?.into_iter().filter(|it| it.number >= start.segment() && it.run != run) {
            let path = folder.file(foreign);
            let kept = path.with_extension("foreign");
            fs::rename(&path, &kept).at("set aside", &path)?;
            tracing::warn!(kept = %kept.display(), "a segment of another gateway's journal was set aside");
        }
        self.lock = Some(HeldFile::new(lock, &folder.write_lock())?);
        Ok(())
    }

    /// Puts the segments before the active one back. Returns how many bytes of them could not be.
    pub(super) fn restore(&mut self) -> Result<u64> {
        let mut lost = 0;
        let sealed = self.segments.len().saturating_sub(1);
        for unshipped in self.segments.iter_mut().take(sealed) {
            let path = self.folder.file(unshipped.segment);
            if unshipped.state(&self.folder) == State::Missing {
                match &unshipped.held {
                    Some(held) => copy_to(&held.file, &path)?,
                    None => match path.metadata() {
                        Err(error) if error.kind() == ErrorKind::NotFound => {
                            lost += std::mem::take(&mut unshipped.length);
                            files::replace(&path, &[])?;
                        }
                        found => _ = found.at("read", &path)?,
                    },
                }
                unshipped.held = unshipped.held.as_ref().map(|_| HeldFile::open(&path)).transpose()?;
            }
            if unshipped.state(&self.folder) == State::Truncated {
                // The zeros keep every position as it was, and the shipper reports those that it needed as damage.
                files::open(&path)?.set_len(unshipped.length).at("write", &path)?;
            }
        }
        Ok(lost)
    }

    /// Gives up the write lock.
    pub fn unlock(&mut self) {
        self.lock = None;
    }
}

fn copy_to(mut file: &File, path: &Path) -> Result<()> {
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes)).at("read", path)?;
    files::replace(path, &bytes)
}
