//! A copy of the log as it was at one moment, taken while a gateway goes on writing.
//!
//! The copy is what a crash at that moment would have left, so the shipper's usual recovery makes it whole.

use std::{
    fs::File,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use rusqlite::{Connection, backup::Backup};

pub use crate::evidence::end_tree;
use crate::{
    Error, Result,
    error::PathContext,
    evidence::has_rows_on_a_server,
    files,
    journal::{Checkpoint, JournalDir},
    sqlite::schema,
};

/// A copy leaves this much free, so that a gateway on the same disk goes on recording.
const RESERVE: u64 = 128 << 20;
const ATTEMPTS: usize = 200;

/// The journal and the database, held as they were together.
pub struct Snapshot {
    /// The journal's checkpoint, under its path within `data_dir`.
    pub checkpoint: Option<(PathBuf, Vec<u8>)>,
    /// The segments, likewise. They stay readable when the shipper removes them.
    pub segments: Vec<(PathBuf, File)>,
    /// Inside a transaction.
    database: Option<Connection>,
}

impl Snapshot {
    pub fn take(data_dir: &Path) -> Result<Self> {
        let folder = JournalDir::new(data_dir);
        let path = Checkpoint::path(&folder);
        let within = |path: &Path| path.strip_prefix(data_dir).unwrap_or(path).to_owned();
        for _ in 0..ATTEMPTS {
            let database = schema::open_to_read(&schema::path(data_dir))?;
            let checkpoint = files::read(&path)?;
            let mut segments = Vec::new();
            for path in folder.segments()?.into_iter().map(|segment| folder.file(segment)) {
                segments.extend(files::found(File::open(&path)).at("open", &path)?.map(|file| (within(&path), file)));
            }
            if let Some(database) = &database {
                database.execute_batch("BEGIN")?;
                schema::next_seq(database)?;
            }
            // The shipper saves its checkpoint before it stores a batch or removes a segment.
            if files::read(&path)? == checkpoint {
                return Ok(Self { checkpoint: checkpoint.map(|bytes| (within(&path), bytes)), segments, database });
            }
            thread::sleep(Duration::from_millis(5));
        }
        Err(std::io::Error::other("it keeps changing: try again")).at("copy", folder.path())
    }

    /// Copies `audit.db` to the empty file `to`, and says whether there is one. `copies` of it must fit on that disk.
    pub fn copy_database(&mut self, to: &Path, copies: u64) -> Result<bool> {
        let Some(database) = self.database.take() else { return Ok(false) };
        let size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
        let needed = database.query_one(size, [], |row| schema::unsigned(row, 0))? * copies + RESERVE;
        if files::free_space(to).is_some_and(|free| free < needed) {
            let cause = std::io::Error::other(format!("its disk needs {} MiB free", needed >> 20));
            return Err(cause).at("write to", to.parent().unwrap_or(to));
        }
        let mut copy = Connection::open(to)?;
        copy.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")?;
        Backup::new(&database, &mut copy)?.run_to_completion(i32::MAX, Duration::from_millis(50), None)?;
        Ok(true)
    }
}

/// Whether a gateway has ever run on `data_dir`.
pub fn has_journal(data_dir: &Path) -> bool {
    let folder = JournalDir::new(data_dir);
    Checkpoint::path(&folder).exists() || folder.segments().is_ok_and(|segments| !segments.is_empty())
}

/// Whether `data_dir` has any row in its journal or its database, or has sent one to ClickHouse.
pub fn holds_rows(data_dir: &Path) -> Result<bool> {
    let database = schema::open_to_read(&schema::path(data_dir))?;
    Ok(database.as_ref().map(schema::next_seq).transpose()?.is_some_and(|next| next > 0)
        || JournalDir::new(data_dir).has_records()?
        || has_rows_on_a_server(data_dir)?)
}

/// Keeps a gateway from starting on `data_dir` while the file is open. It fails if one runs.
pub fn exclude_gateway(data_dir: &Path) -> Result<File> {
    let folder = JournalDir::new(data_dir);
    files::create_dir(folder.path())?;
    files::try_lock(&folder.write_lock())?.ok_or_else(|| Error::Locked(data_dir.into()))
}
