//! Noticing that the database was removed or overwritten, and checking what has taken its place.
//!
//! SQLite notices neither: it goes on committing to a file that no path leads to, and trusts its cached pages. The files
//! are only looked at here and never opened, since closing one would drop this process's locks on it.

use std::{
    fmt::Write,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::schema;
use crate::{Error, Result, files::FileId};

/// The state of the database's three files. Each is `None` if it is missing.
#[derive(Clone, Copy, PartialEq)]
pub struct FileVersions {
    database: Option<FileVersion>,
    wal: Option<FileVersion>,
    shared_memory: Option<FileVersion>,
}

#[derive(Clone, Copy, PartialEq)]
struct FileVersion {
    id: FileId,
    length: u64,
    /// `None` for the shared memory, which every reader writes to.
    modified: Option<SystemTime>,
}

/// What another program has done to the files.
#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    /// A path leads to nothing, or to another file. The open files are as SQLite left them.
    Unlinked,
    /// An open file was written to: by another SQLite, which is harmless, or by something like `cp`.
    Written,
}

impl FileVersion {
    fn of(database: &Path, suffix: &str) -> Option<Self> {
        // SQLite keeps the other two beside the file that a link leads to.
        let mut path = database.canonicalize().unwrap_or_else(|_| database.into()).into_os_string();
        path.push(suffix);
        let found = PathBuf::from(path).metadata().ok()?;
        Some(Self { id: FileId::of(&found), length: found.len(), modified: found.modified().ok() })
    }
}

impl FileVersions {
    pub fn of(path: &Path) -> Self {
        Self {
            database: FileVersion::of(path, ""),
            wal: FileVersion::of(path, "-wal"),
            shared_memory: FileVersion::of(path, "-shm").map(|version| FileVersion { modified: None, ..version }),
        }
    }

    pub fn has_database(&self) -> bool {
        self.database.is_some_and(|database| database.length > 0)
    }

    /// Takes the write-ahead log and its index from `now`, after a transaction of our own.
    pub fn accept_commit(&mut self, now: &Self) {
        accept_write(&mut self.wal, now.wal);
        accept_write(&mut self.shared_memory, now.shared_memory);
    }

    /// Takes all three files from `now`, after a checkpoint of our own.
    pub fn accept_checkpoint(&mut self, now: &Self) {
        self.accept_commit(now);
        accept_write(&mut self.database, now.database);
    }

    pub fn change_to(&self, now: &Self) -> Option<Change> {
        let pairs = [(self.database, now.database), (self.wal, now.wal), (self.shared_memory, now.shared_memory)];
        let is_written = pairs.iter().any(|(then, now)| is_same_file(*then, *now) && then != now);
        (self != now).then_some(if is_written { Change::Written } else { Change::Unlinked })
    }
}

fn is_same_file(then: Option<FileVersion>, now: Option<FileVersion>) -> bool {
    then.zip(now).is_some_and(|(then, now)| then.id == now.id)
}

fn accept_write(known: &mut Option<FileVersion>, now: Option<FileVersion>) {
    if is_same_file(*known, now) {
        *known = now;
    }
}

/// Reads the whole database, and says what is wrong with it, if anything. An error means that it could not be read now.
pub fn find_damage(path: &Path) -> Result<Option<&'static str>> {
    const NOT_OURS: Option<&str> = Some("is not an audit database");
    const CORRUPT: Option<&str> = Some("is damaged or does not match its write-ahead log");
    // A write-ahead log that has the first page hides whatever the file itself starts with.
    if read_header_alone(path).is_err_and(|error| error.sqlite_error_code() == Some(ErrorCode::NotADatabase)) {
        return Ok(NOT_OURS);
    }
    let check = || {
        let Some(db) = schema::open_to_read(path)? else { return Ok(NOT_OURS) };
        let verdict: String = db.query_one("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        Ok(if verdict == "ok" { None } else { CORRUPT })
    };
    check().or_else(|error| match &error {
        Error::Sqlite(cause) if cause.sqlite_error_code() == Some(ErrorCode::DatabaseCorrupt) => Ok(CORRUPT),
        _ => Err(error),
    })
}

fn read_header_alone(path: &Path) -> rusqlite::Result<()> {
    let mut uri = String::from("file:");
    path.as_os_str().as_bytes().iter().for_each(|byte| _ = write!(uri, "%{byte:02x}"));
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    Connection::open_with_flags(uri + "?immutable=1", flags)?.query_one("PRAGMA schema_version", [], |_| Ok(()))
}
