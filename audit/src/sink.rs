//! The writing side of either store.

use std::{path::Path, time::Duration};

use crate::{
    Result, clickhouse,
    evidence::{LegacyRows, Sealing, StoredTile},
    incidents::Incidents,
    journal::{Batch, Position},
    sqlite,
};

pub enum Sink {
    Sqlite(Box<sqlite::Writer>),
    ClickHouse(Box<clickhouse::Writer>),
}

impl Sink {
    /// Chooses the store that `config` names, without touching the network.
    pub fn new(config: &config::Audit, data_dir: &Path, incidents: Incidents) -> Result<Self> {
        Ok(match &config.clickhouse {
            Some(server) => Self::ClickHouse(clickhouse::Writer::new(server, config.retention)?.into()),
            None => Self::Sqlite(sqlite::Writer::new(data_dir, config.retention, incidents)?.into()),
        })
    }

    /// Whether the store takes rows and tiles in one transaction, and removes rows only when we say so.
    pub fn is_embedded(&self) -> bool {
        matches!(self, Self::Sqlite(_))
    }

    /// Stores the rows that the store lacks, and adds those that the tree lacks to `sealing`. A retry is safe.
    pub async fn insert(&mut self, batch: &Batch, sealing: &mut Sealing<'_>) -> Result<()> {
        match self {
            Self::Sqlite(writer) => writer.insert(batch, sealing),
            Self::ClickHouse(writer) => writer.insert(batch, sealing).await,
        }
    }

    /// The position up to which the store has the rows of `batch`.
    pub async fn stored_position(&mut self, batch: &Batch) -> Result<Position> {
        match self {
            Self::Sqlite(writer) => writer.stored_position(batch.run),
            Self::ClickHouse(writer) => writer.stored_position(batch).await,
        }
    }

    pub async fn put_tile(&mut self, tile: StoredTile) -> Result<()> {
        match self {
            Self::Sqlite(writer) => writer.put_tile(&tile),
            Self::ClickHouse(writer) => writer.put_tiles(&[tile]).await,
        }
    }

    /// The last tile of each tree.
    pub async fn heads(&mut self) -> Result<Vec<StoredTile>> {
        match self {
            Self::Sqlite(writer) => writer.heads(),
            Self::ClickHouse(writer) => writer.tables().await?.heads().await,
        }
    }

    /// Counts all the rows, by run and day.
    pub async fn count_rows(&mut self) -> Result<Vec<LegacyRows>> {
        match self {
            Self::Sqlite(writer) => writer.count_rows(),
            Self::ClickHouse(writer) => writer.tables().await?.count_rows().await,
        }
    }

    /// Fails if the store's files were removed or overwritten. A server has none to look at.
    pub fn check_files(&mut self) -> Result<()> {
        match self {
            Self::Sqlite(writer) => writer.check_files(),
            Self::ClickHouse(_) => Ok(()),
        }
    }

    /// Tells a server the retention. Returns why it does not follow it, if it does not.
    pub async fn apply_retention(&mut self) -> Result<Option<String>> {
        match self {
            Self::Sqlite(_) => Ok(None),
            Self::ClickHouse(writer) => writer.apply_retention().await,
        }
    }

    /// Whether the store may hold rows from before `cutoff`.
    pub fn has_rows_before(&mut self, cutoff: u64) -> Result<bool> {
        match self {
            Self::Sqlite(writer) => writer.has_rows_before(cutoff),
            Self::ClickHouse(_) => Ok(true),
        }
    }

    /// Removes rows from before `cutoff`, a little at a time. Returns when to look after the store again.
    pub fn expire(&mut self, cutoff: u64) -> Result<Duration> {
        match self {
            Self::Sqlite(writer) => writer.expire(cutoff),
            Self::ClickHouse(_) => Ok(Duration::from_mins(1)),
        }
    }
}
