//! Finds the rows after a cursor, by the tiles that list them.

use std::{ops::Range, path::Path};

use super::format::Event;
use crate::{
    Result, Row, clickhouse,
    evidence::{LeafHasher, TILE_ROWS, Tile},
    record::Record,
    sqlite,
};

pub enum Source {
    Sqlite(sqlite::Reader),
    /// The tables are looked for on first use, and again after an error.
    ClickHouse(Box<config::ClickHouse>, Option<Box<clickhouse::Tables>>),
}

/// The rows of a stretch of the tree that the store has as they were signed.
pub struct Rows {
    pub events: Vec<Event>,
    /// The index after the stretch.
    pub next: u64,
    /// About when the first was stored, in microseconds.
    pub stored_at: u64,
}

impl Source {
    pub fn new(config: &config::Audit, data_dir: &Path) -> Self {
        match &config.clickhouse {
            Some(server) => Self::ClickHouse(server.clone().into(), None),
            None => Self::Sqlite(sqlite::Reader::new(data_dir)),
        }
    }

    /// The first of the `wanted` rows of the tree `log`: up to `max_bytes`, but at least one. `None` if no tile has any.
    pub async fn read(&mut self, log: u64, wanted: Range<u64>, max_bytes: usize) -> Result<Option<Rows>> {
        let rows = self.try_read(log, wanted, max_bytes).await;
        if let (Self::ClickHouse(_, tables), Err(_) | Ok(None)) = (self, &rows) {
            *tables = None;
        }
        rows
    }

    async fn try_read(&mut self, log: u64, wanted: Range<u64>, max_bytes: usize) -> Result<Option<Rows>> {
        let mut number = wanted.start / TILE_ROWS;
        let tile = loop {
            let stored = match self {
                Self::Sqlite(reader) => reader.tile(log, number)?,
                Self::ClickHouse(server, tables) => connect(server, tables).await?.tiles(log, number, 1).await?.pop(),
            };
            let Some(stored) = stored.filter(|stored| (number..u64::MAX).contains(&stored.number)) else {
                return Ok(None);
            };
            match stored.tile().filter(|tile| tile.end() > wanted.start) {
                Some(tile) => break tile,
                None => number = stored.number + 1,
            }
        };
        let first = wanted.start.max(tile.start()).min(wanted.end);
        let (earlier, entries) = tile.entries.split_at(first.saturating_sub(tile.start()) as usize);
        let of_one_run = entries.iter().take_while(|entry| entry.place.run == entries[0].place.run).count();
        let entries = &entries[..(of_one_run as u64).min(wanted.end - first) as usize];

        let mut rows = Rows { events: Vec::new(), next: first + entries.len() as u64, stored_at: 0 };
        let mut hasher = LeafHasher::default();
        let mut bytes = 0;
        let take = |at: usize, record: &Record<'_>| {
            if !entries[at].matches(&hasher.hash(record)) {
                return true;
            }
            let event = Event::of_row(Row::from(record));
            bytes += event.size();
            if bytes > max_bytes && !rows.events.is_empty() {
                rows.next = first + at as u64;
                return false;
            }
            rows.events.push(event);
            true
        };
        match self {
            Self::Sqlite(reader) => reader.rows_at(entries, take)?,
            Self::ClickHouse(server, tables) => connect(server, tables).await?.rows_at(entries, take).await?,
        }
        Ok(Some(Rows { stored_at: newest_among(&tile, earlier.len() + 1), ..rows }))
    }
}

/// A row's own time is when its call began. It was stored no sooner than any row before it began.
fn newest_among(tile: &Tile, rows: usize) -> u64 {
    tile.entries.iter().take(rows).map(|entry| entry.micros).fold(tile.newest_before, u64::max)
}

async fn connect<'a>(
    server: &config::ClickHouse,
    tables: &'a mut Option<Box<clickhouse::Tables>>,
) -> Result<&'a clickhouse::Tables> {
    let found = match tables.take() {
        Some(found) => found,
        None => clickhouse::Tables::open(server).await?.into(),
    };
    Ok(&**tables.insert(found))
}
