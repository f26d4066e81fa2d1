//! Removing old rows, and giving their space back.

use foldhash::HashSet;
use rusqlite::Connection;

use super::{
    block::{BLOCK_ROWS, Block, Column, Columns},
    dimension::Dimension,
    schema::{next_seq, unsigned},
};
use crate::Result;

/// Blocks in one transaction, so that shipping goes on between them.
const BLOCKS_PER_TRANSACTION: usize = 16;

/// Removes some of the rows from before `cutoff`. Returns whether there were any.
pub fn expire_some(db: &Connection, cutoff: u64, last_block: &mut Columns) -> Result<bool> {
    let blocks = Block::list(db, &(0..cutoff), 0)?;
    let last = next_seq(db)? / BLOCK_ROWS;
    for block in blocks.iter().take(BLOCKS_PER_TRANSACTION) {
        let [first_seq, last_seq] = Block::seq_range(block.number);
        db.prepare_cached("DELETE FROM records WHERE seq BETWEEN ? AND ? AND micros < ?")?.execute([
            first_seq,
            last_seq,
            cutoff as i64,
        ])?;
        let mut left = Columns::of_rows(db, block.number)?;
        if block.number == last {
            *last_block = left;
        } else {
            left.seal(db, block.number)?;
        }
    }
    free_pages(db)?;
    Ok(!blocks.is_empty())
}

/// Deletes the dimension rows that no record refers to, because an actor's name must not outlive its rows.
pub fn remove_unused_names(db: &Connection) -> Result<()> {
    let blocks = Block::list(db, &(0..i64::MAX as u64), 0)?;
    let mut ids = Vec::new();
    for dimension in Dimension::ALL {
        let table = dimension.table();
        let mut unused: HashSet<u64> = db
            .prepare(&format!("SELECT id FROM {table}"))?
            .query_map([], |row| unsigned(row, 0))?
            .collect::<Result<_, _>>()?;
        for block in blocks.iter().rev() {
            if unused.is_empty() {
                break;
            }
            block.read(db, Column::of(dimension), &mut ids)?;
            ids.iter().for_each(|id| _ = unused.remove(id));
        }
        let mut delete = db.prepare(&format!("DELETE FROM {table} WHERE id = ?"))?;
        unused.into_iter().try_for_each(|id| delete.execute([id as i64]).map(drop))?;
    }
    free_pages(db)
}

fn free_pages(db: &Connection) -> Result<()> {
    // The pragma frees one page at each step, so it is run as a query to its end.
    Ok(db.pragma_query(None, "incremental_vacuum", |_| Ok(()))?)
}

/// The file gets shorter when the write-ahead log is folded into it. Returns false if a running query prevents that.
pub fn shrink(db: &Connection) -> Result<bool> {
    db.busy_timeout(std::time::Duration::ZERO)?;
    let busy: bool = db.query_one("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))?;
    db.busy_timeout(super::schema::BUSY_TIMEOUT)?;
    Ok(!busy)
}
