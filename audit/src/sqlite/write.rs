//! Storing batches.

use std::{path::Path, time::Duration};

use rusqlite::{Connection, OptionalExtension, Statement, Transaction, TransactionBehavior};

use super::{
    block::{BLOCK_ROWS, Block, Columns},
    connector::{Connector, GuardedConnection},
    dimension::{Dimension, Interner},
    retention,
    schema::{self, INLINE, column_list, record_columns, unsigned},
    tiles,
};
use crate::{
    Error, Result,
    evidence::{LegacyRows, Place, Sealing, StoredTile},
    incidents::Incidents,
    journal::{Batch, Position},
    record::Record,
    row::Number,
};

/// Rows in one `INSERT`.
const CHUNK: usize = 32;
const PARAMETERS: usize = 6 + Number::ALL.len() + INLINE.len();

/// The writing side of the SQLite store. It connects on first use, and again after any error.
pub struct Writer {
    connector: Connector,
    retention: Option<Duration>,
    open: Option<OpenDatabase>,
    /// Whether rows have gone since unused names were last removed.
    needs_reclaim: bool,
}

/// The connection, and what mirrors the database. All of it is dropped when a transaction fails.
struct OpenDatabase {
    connection: GuardedConnection,
    interners: [Interner; 3],
    last_block: Columns,
}

impl Writer {
    /// Refuses a newer database at once. Any other trouble only delays shipping.
    pub fn new(data_dir: &Path, retention: Option<Duration>, incidents: Incidents) -> Result<Self> {
        let path = schema::path(data_dir);
        match schema::open_to_read(&path) {
            Err(newer @ Error::Newer { .. }) => Err(newer),
            _ => Ok(Self { connector: Connector::new(path, incidents), retention, open: None, needs_reclaim: false }),
        }
    }

    /// Stores the rows of `batch` that the database does not have yet, in one transaction, so a retry is safe.
    pub fn insert(&mut self, batch: &Batch, sealing: &mut Sealing<'_>) -> Result<()> {
        self.with_database(|open| open.insert(batch, sealing))
    }

    pub fn stored_position(&mut self, run: u64) -> Result<Position> {
        self.with_database(|open| stored_position(&open.connection.db, run))
    }

    pub fn put_tile(&mut self, tile: &StoredTile) -> Result<()> {
        self.with_database(|open| tiles::put(&open.connection.db, tile))
    }

    pub fn heads(&mut self) -> Result<Vec<StoredTile>> {
        self.with_database(|open| tiles::heads(&open.connection.db))
    }

    pub fn count_rows(&mut self) -> Result<Vec<LegacyRows>> {
        self.with_database(|open| tiles::count_rows(&open.connection.db))
    }

    pub fn has_rows_before(&mut self, cutoff: u64) -> Result<bool> {
        self.with_database(|open| Ok(!Block::list(&open.connection.db, &(0..cutoff), 0)?.is_empty()))
    }

    /// Removes some of the rows from before `cutoff`. Returns how long to wait before calling it again.
    pub fn expire(&mut self, cutoff: u64) -> Result<Duration> {
        let Some(retention) = self.retention else { return Ok(Duration::from_hours(24)) };
        if self.with_database(|open| open.expire(cutoff))? {
            self.needs_reclaim = true;
            return Ok(Duration::ZERO);
        }
        if self.needs_reclaim {
            self.needs_reclaim = !self.with_database(|open| open.reclaim_space(cutoff))?;
        }
        Ok((retention / 20).clamp(Duration::from_secs(1), Duration::from_hours(1)))
    }

    /// Fails if the database was removed or overwritten, for as long as no sound one is in its place.
    pub fn check_files(&mut self) -> Result<()> {
        self.open = Some(self.take_database()?);
        Ok(())
    }

    fn take_database(&mut self) -> Result<OpenDatabase> {
        let Some(open) = self.open.take() else { return OpenDatabase::new(self.connector.connect()?) };
        self.connector.check(&open.connection)?;
        Ok(open)
    }

    fn with_database<T>(&mut self, work: impl FnOnce(&mut OpenDatabase) -> Result<T>) -> Result<T> {
        let mut open = self.take_database()?;
        let result = work(&mut open);
        self.connector.confirm(&mut open.connection)?;
        let result = result?;
        open.connection.checkpoint_if_due();
        self.open = Some(open);
        Ok(result)
    }
}

impl Drop for Writer {
    /// Closing writes to the database, which must first be known to be the same one.
    fn drop(&mut self) {
        if let Some(open) = &self.open {
            _ = self.connector.check(&open.connection);
        }
    }
}

impl OpenDatabase {
    fn new(connection: GuardedConnection) -> Result<Self> {
        let last_block = Columns::of_rows(&connection.db, schema::next_seq(&connection.db)? / BLOCK_ROWS)?;
        Ok(Self { connection, interners: Dimension::ALL.map(Interner::new), last_block })
    }

    fn insert(&mut self, batch: &Batch, sealing: &mut Sealing<'_>) -> Result<()> {
        let db = Transaction::new_unchecked(&self.connection.db, TransactionBehavior::Immediate)?;
        let stored = stored_position(&db, batch.run)?.max(sealing.floor);
        let last = batch.last_position().unwrap_or_default().max(stored);
        let mut seq = schema::next_seq(&db)?;
        // If the batch was committed before the tree was saved, its rows are the last ones.
        let unsealed = batch.rows_after(sealing.floor);
        let committed = (unsealed.len() - batch.rows_after(stored).len()) as u64;
        for (seq, (_, record)) in (seq.saturating_sub(committed)..seq).zip(unsealed) {
            sealing.push(Place::seq(seq), &record);
        }
        // A database that was replaced by an older one must not give the numbers of the rows that it lacks again.
        if let Some(next) = sealing.last_place().map(|place| place.position + 1).filter(|next| *next > seq) {
            if next / BLOCK_ROWS != seq / BLOCK_ROWS {
                self.last_block.seal(&db, seq / BLOCK_ROWS)?;
            }
            seq = next;
        }
        let mut rows = batch.rows_after(stored);
        for size in [CHUNK, 1] {
            let mut insert = db.prepare_cached(&insert_sql(size))?;
            for _ in 0..rows.len() / size {
                insert.clear_bindings();
                for (n, (_, record)) in rows.by_ref().take(size).enumerate() {
                    let [caller, target, verdict] = &mut self.interners;
                    let ids = [caller.id(&db, &record)?, target.id(&db, &record)?, verdict.id(&db, &record)?];
                    bind(&mut insert, n * PARAMETERS, seq, ids, &record)?;
                    self.last_block.push(seq, ids, &record);
                    sealing.push(Place::seq(seq), &record);
                    seq += 1;
                    if seq.is_multiple_of(BLOCK_ROWS) {
                        self.last_block.seal(&db, seq / BLOCK_ROWS - 1)?;
                    }
                }
                insert.raw_execute()?;
            }
        }
        sealing.take_tiles().iter().try_for_each(|tile| tiles::put(&db, tile))?;
        db.prepare_cached("UPDATE counter SET next_seq = ?")?.execute([seq as i64])?;
        db.prepare_cached("INSERT OR REPLACE INTO runs VALUES (?, ?)")?.execute([batch.run as i64, last.0 as i64])?;
        Ok(db.commit()?)
    }

    /// Removes some of the rows from before `cutoff`. Returns whether there were any.
    fn expire(&mut self, cutoff: u64) -> Result<bool> {
        let db = Transaction::new_unchecked(&self.connection.db, TransactionBehavior::Immediate)?;
        let removed = retention::expire_some(&db, cutoff, &mut self.last_block)?;
        db.commit()?;
        Ok(removed)
    }

    /// Removes unused names and tiles, and shrinks the file. Returns whether the space is back with the file system.
    fn reclaim_space(&mut self, cutoff: u64) -> Result<bool> {
        let db = Transaction::new_unchecked(&self.connection.db, TransactionBehavior::Immediate)?;
        self.interners.iter_mut().for_each(Interner::clear_cache);
        tiles::expire(&db, cutoff)?;
        retention::remove_unused_names(&db)?;
        db.commit()?;
        self.connection.checkpoint(retention::shrink)
    }
}

fn stored_position(db: &Connection, run: u64) -> Result<Position> {
    let mut select = db.prepare_cached("SELECT position FROM runs WHERE id = ?")?;
    Ok(select.query_one([run as i64], |row| unsigned(row, 0).map(Position)).optional()?.unwrap_or_default())
}

/// `OR FAIL` spares SQLite an undo log for each statement. On any error the whole transaction is rolled back.
fn insert_sql(rows: usize) -> String {
    let row = format!("({})", ["?"; PARAMETERS].join(","));
    format!("INSERT OR FAIL INTO records ({}) VALUES {}", column_list(record_columns()), vec![row; rows].join(","))
}

/// Binds one row's parameters, from number `after + 1` on. What is absent stays unbound, and so is null.
fn bind(insert: &mut Statement<'_>, after: usize, seq: u64, ids: [u64; 3], record: &Record<'_>) -> Result<()> {
    let mut at = after;
    for value in [seq, record.id.micros, record.id.tag, ids[0], ids[1], ids[2], record.count()] {
        at += 1;
        insert.raw_bind_parameter(at, value as i64)?;
    }
    for number in Number::MEASURES {
        at += 1;
        if let Some(value) = record[*number] {
            insert.raw_bind_parameter(at, value)?;
        }
    }
    for field in INLINE {
        at += 1;
        if !record[field].is_empty() {
            insert.raw_bind_parameter(at, record[field])?;
        }
    }
    Ok(())
}
