//! The state that people and replicas share: encrypted records in SQLite or PostgreSQL.
//!
//! A type becomes storable by implementing [`Record`]. The async methods of [`Store`] go to the database, and fail
//! quickly while it is down. Records that calls need are also kept in memory, where [`Store::peek`] reads them without
//! waiting.
//!
//! - `handle` is what callers use, and `lease` lets one replica at a time do something.
//! - `worker` is the thread that owns the connection and keeps the `mirror` current.
//! - `sql` has every statement, written once for both databases, and `database` runs them on either.
//! - `keys` seals records with a `cipher`, and `maintenance` changes the key or the database.
//! - `backup` takes the records out, and puts them back.

mod backup;
mod cipher;
mod database;
mod handle;
mod keys;
mod lease;
mod maintenance;
mod mirror;
mod sql;
mod worker;

use jiff::Timestamp;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

pub use self::{
    backup::SealedRecord,
    cipher::Cipher,
    handle::Store,
    lease::Lease,
    maintenance::Tally,
    mirror::{Change, Changes},
};

/// Something to keep. It is stored as encrypted JSON, so a new field needs a default.
pub trait Record: Serialize + DeserializeOwned {
    /// Ids are unique within a kind. It is stored, and must never change.
    const KIND: &'static str;
    /// Whether every replica keeps these in memory.
    const IS_MIRRORED: bool = false;

    /// Whose it is, for [`Store::list`] and [`Store::remove_owned`]. Like the id, it is stored in the clear.
    fn owner(&self) -> &str {
        ""
    }

    /// From then on, it is as if it had been removed.
    fn expires(&self) -> Option<Timestamp> {
        None
    }
}

/// Orders all writes to one store.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
pub struct Version(i64);

/// A record as it was read.
#[derive(Debug, Clone)]
pub struct Stored<R> {
    pub id: String,
    /// For [`Store::put_if`].
    pub version: Version,
    pub record: R,
}

/// No message holds a password or a record's content.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("[store]: {0}")]
    Settings(String),
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
    #[error(
        "a record in the store is encrypted with a key that this gateway lacks, or is damaged; add the key to \
         `store.previous_keys`, or give such records up with `toolweir store rekey --discard-unreadable`"
    )]
    Unreadable,
    #[error("the store takes no {0}")]
    Unfit(&'static str),
}

/// How the store is doing, for operators.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Status {
    /// `sqlite` or `postgresql`.
    pub backend: String,
    /// Why it cannot be reached.
    pub error: Option<String>,
    /// How many records are in memory.
    pub records: usize,
    /// How many of those are encrypted with a key that this gateway lacks.
    pub unreadable: usize,
}
