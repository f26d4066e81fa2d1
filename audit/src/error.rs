//! What can go wrong.

use std::{
    io,
    path::{Path, PathBuf},
};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The query is invalid, and the message says how.
    #[error("{0}")]
    Query(String),
    #[error("another gateway is using {}: stop it, or give each gateway its own `server.data_dir`", .0.display())]
    Locked(PathBuf),
    #[error("{what} has format {found}, and this release knows formats up to {known}: use a newer toolweir")]
    Newer { what: String, found: u64, known: u64 },
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("the audit database failed: {0}")]
    Sqlite(rusqlite::Error),
    #[error("the audit database is damaged: {0}")]
    Damaged(&'static str),
    #[error("{} was removed or emptied: put it back, or restart the gateway to begin a new one", .0.display())]
    DatabaseRemoved(PathBuf),
    #[error("another program has changed {}, which is checked before it is used again", .0.display())]
    DatabaseChanged(PathBuf),
    #[error(
        "{} was overwritten, and {cause}: remove it with its -wal and -shm files, then put a backup in its place or \
         restart the gateway",
        path.display()
    )]
    DatabaseOverwritten { path: PathBuf, cause: &'static str },
    #[error("ClickHouse: {0}")]
    ClickHouse(String),
    #[error(
        "the secret that signs checkpoints, `audit.signing_key` or else `cluster.secret`, cannot be read in this shell"
    )]
    NoSigningKey,
    /// The message follows "rows are not reaching the receiver".
    #[error("{0}")]
    Push(String),
    #[error("the query was interrupted")]
    Interrupted,
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}

/// Names the file in an I/O error.
pub(crate) trait PathContext<T> {
    fn at(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T> PathContext<T> for io::Result<T> {
    fn at(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io { action, path: path.into(), cause })
    }
}

/// Why a request cannot be recorded, and so must not run. Safe to show to a caller.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unavailable {
    #[error("the audit journal cannot be written")]
    WriteFailed,
    #[error("the disk that holds the audit journal is full")]
    DiskFull,
    #[error("the audit journal has reached `audit.max_journal`")]
    BacklogFull,
    #[error("the audit journal was removed and cannot be put back")]
    Removed,
    #[error("the audit log is closed")]
    Closed,
}
