//! Storing batches.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use rusqlite::{Connection, OptionalExtension, Statement, Transaction, TransactionBehavior};

use super::{
    block::{BLOCK_ROWS, Columns},
    dimension::{Dimension, Interner},
    retention,
    schema::{self, INLINE, column_list, record_columns, unsigned},
};
use crate::{
    Error, Result,
    id::now_micros,
    journal::{Batch, Position},
    record::Record,
    row::Number,
};

/// Rows in one `INSERT`.
const CHUNK: usize = 32;
const PARAMETERS: usize = 6 + Number::ALL.len() + INLINE.len();

pub struct Writer {
    path: PathBuf,
    retention: Option<Duration>,
    open: Option<Open>,
    /// Whether rows have gone since unused names were last removed.
    expired: bool,
}

/// The connection, and what mirrors the database. All of it is dropped when a transaction fails.
struct Open {
    db: Connection,
    interners: [Interner; 3],
    last_block: Columns,
}

impl Writer {
    /// Refuses a newer database at once. Any other trouble only delays shipping.
    pub fn new(data_dir: &Path, retention: Option<Duration>) -> Result<Self> {
        let path = schema::path(data_dir);
        match schema::open_to_read(&path) {
            Err(newer @ Error::Newer { .. }) => Err(newer),
            _ => Ok(Self { path, retention, open: None, expired: false }),
        }
    }

    pub fn insert(&mut self, batch: &Batch) -> Result<()> {
        self.with(|open| open.insert(batch))
    }

    /// Returns when to call it again.
    pub fn maintain(&mut self) -> Result<Duration> {
        let Some(retention) = self.retention else { return self.with(|_| Ok(Duration::from_hours(24))) };
        let cutoff = now_micros().saturating_sub(retention.as_micros() as u64);
        if self.with(|open| open.expire(cutoff))? {
            self.expired = true;
            return Ok(Duration::ZERO);
        }
        if self.expired {
            self.expired = !self.with(Open::tidy)?;
        }
        Ok((retention / 20).clamp(Duration::from_secs(1), Duration::from_hours(1)))
    }

    fn with<T>(&mut self, work: impl FnOnce(&mut Open) -> Result<T>) -> Result<T> {
        let mut open = self.open.take().map_or_else(|| Open::new(&self.path), Ok)?;
        let result = work(&mut open)?;
        self.open = Some(open);
        Ok(result)
    }
}

impl Open {
    fn new(path: &Path) -> Result<Self> {
        let db = schema::open_to_write(path)?;
        let last_block = Columns::of_rows(&db, schema::next_seq(&db)? / BLOCK_ROWS)?;
        Ok(Self { db, interners: Dimension::ALL.map(Interner::new), last_block })
    }

    fn insert(&mut self, batch: &Batch) -> Result<()> {
        let db = Transaction::new_unchecked(&self.db, TransactionBehavior::Immediate)?;
        let stored = db
            .prepare_cached("SELECT position FROM runs WHERE id = ?")?
            .query_one([batch.run as i64], |row| unsigned(row, 0).map(Position))
            .optional()?
            .unwrap_or_default();
        let Some(last) = batch.last_position().filter(|last| *last > stored) else { return Ok(()) };
        let mut seq = schema::next_seq(&db)?;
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
                    seq += 1;
                    if seq.is_multiple_of(BLOCK_ROWS) {
                        self.last_block.seal(&db, seq / BLOCK_ROWS - 1)?;
                    }
                }
                insert.raw_execute()?;
            }
        }
        db.prepare_cached("UPDATE counter SET next_seq = ?")?.execute([seq as i64])?;
        db.prepare_cached("INSERT OR REPLACE INTO runs VALUES (?, ?)")?.execute([batch.run as i64, last.0 as i64])?;
        Ok(db.commit()?)
    }

    /// Returns whether it removed anything.
    fn expire(&mut self, cutoff: u64) -> Result<bool> {
        let db = Transaction::new_unchecked(&self.db, TransactionBehavior::Immediate)?;
        let removed = retention::expire_some(&db, cutoff, &mut self.last_block)?;
        db.commit()?;
        Ok(removed)
    }

    /// Returns whether the space is back with the file system.
    fn tidy(&mut self) -> Result<bool> {
        let db = Transaction::new_unchecked(&self.db, TransactionBehavior::Immediate)?;
        self.interners.iter_mut().for_each(Interner::forget);
        retention::remove_unused_names(&db)?;
        db.commit()?;
        retention::shrink(&self.db)
    }
}

/// `OR FAIL` spares SQLite an undo log for each statement. On any error the whole transaction is rolled back.
fn insert_sql(rows: usize) -> String {
    let row = format!("({})", ["?"; PARAMETERS].join(","));
    format!("INSERT OR FAIL INTO records ({}) VALUES {}", column_list(record_columns()), vec![row; rows].join(","))
}

/// Leaves what is absent unbound, and so null.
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
