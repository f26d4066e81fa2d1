//! The journal's files.

use std::{
    fs::{self, File},
    io::{Read, Write},
    ops::Range,
    path::{Path, PathBuf},
};

use super::frame;
use crate::{Result, error::PathContext, files};

/// A place in the journal. Positions rise for the life of a `data_dir`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
pub struct Position(pub u64);

impl Position {
    const OFFSET_BITS: u32 = 36;
    /// An offset that no file reaches. Rows that a stopped gateway left unfinished get their positions from here on.
    pub const PAST_END: u64 = 1 << (Self::OFFSET_BITS - 1);

    pub fn new(segment: u64, offset: u64) -> Self {
        Self((segment << Self::OFFSET_BITS) + offset)
    }

    pub fn segment(self) -> u64 {
        self.0 >> Self::OFFSET_BITS
    }

    pub fn offset(self) -> u64 {
        self.0 & ((1 << Self::OFFSET_BITS) - 1)
    }
}

/// Identifies one file of the journal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Segment {
    pub number: u64,
    /// A random name for one run of the gateway.
    pub run: u64,
}

impl Segment {
    fn name(self) -> String {
        format!("{:010}-{:016x}.log", self.number, self.run)
    }

    fn parse(name: &str) -> Option<Self> {
        let (number, run) = name.strip_suffix(".log")?.split_once('-')?;
        Some(Self { number: number.parse().ok()?, run: u64::from_str_radix(run, 16).ok()? })
    }
}

/// The folder `data_dir/journal`, with its segments, checkpoint and locks.
#[derive(Debug, Clone)]
pub struct JournalDir(PathBuf);

impl JournalDir {
    pub fn new(data_dir: &Path) -> Self {
        Self(data_dir.join("journal"))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn data_dir(&self) -> &Path {
        self.0.parent().unwrap_or(&self.0)
    }

    /// The lock file that the running gateway holds.
    pub fn write_lock(&self) -> PathBuf {
        self.0.join("write.lock")
    }

    /// The lock file of whoever ships: the gateway, or a command while the gateway is stopped.
    pub fn ship_lock(&self) -> PathBuf {
        self.0.join("ship.lock")
    }

    pub fn file(&self, segment: Segment) -> PathBuf {
        self.0.join(segment.name())
    }

    /// The segments on disk, oldest first.
    pub fn segments(&self) -> Result<Vec<Segment>> {
        let mut segments = Vec::new();
        for entry in files::found(fs::read_dir(&self.0)).at("list", &self.0)?.into_iter().flatten() {
            segments.extend(entry.at("list", &self.0)?.file_name().to_str().and_then(Segment::parse));
        }
        segments.sort_unstable();
        Ok(segments)
    }

    /// Creates a segment with its header, and returns the file and its length. Nothing is synced yet.
    pub fn create(&self, segment: Segment) -> Result<(File, u64)> {
        let path = self.file(segment);
        let header = frame::header();
        let mut file = files::open(&path)?;
        file.write_all(&header).at("write", &path)?;
        Ok((file, header.len() as u64))
    }

    /// The segment's length, or zero if it is gone. Fails if it has a newer format.
    pub fn inspect(&self, segment: Segment) -> Result<u64> {
        let path = self.file(segment);
        let Some(file) = files::found(File::open(&path)).at("open", &path)? else { return Ok(0) };
        let mut start = Vec::new();
        (&file).take(256).read_to_end(&mut start).at("read", &path)?;
        frame::payloads(&start).take(1).try_for_each(|header| frame::check_version(header, &path))?;
        Ok(file.metadata().at("read", &path)?.len())
    }

    /// Whether any segment holds more than its header.
    pub fn has_records(&self) -> Result<bool> {
        let lengths = self.segments()?.into_iter().map(|segment| self.inspect(segment));
        Ok(lengths.collect::<Result<Vec<_>>>()?.into_iter().any(|length| length > frame::header().len() as u64))
    }

    pub fn remove_before(&self, number: u64) -> Result<()> {
        for segment in self.segments()?.into_iter().take_while(|segment| segment.number < number) {
            let path = self.file(segment);
            fs::remove_file(&path).at("remove", &path)?;
        }
        Ok(())
    }

    /// Keeps bytes that could not be read, for a person to look at.
    pub fn quarantine(&self, segment: Segment, range: &Range<u64>, bytes: &[u8]) -> Result<PathBuf> {
        let path = self.file(segment).with_extension(format!("{}.damaged", range.start));
        files::replace(&path, bytes)?;
        Ok(path)
    }
}
