//! The table of tiles, which the first release did not have.

use rusqlite::{Connection, Params, params};

use super::schema::unsigned;
use crate::{
    Result,
    evidence::{DAY_MICROS, LegacyRows, StoredTile},
};

pub const CREATE: &str = "CREATE TABLE IF NOT EXISTS tiles (
    log INTEGER, number INTEGER, newest INTEGER, checkpoint TEXT, public_key BLOB, body BLOB, PRIMARY KEY (log, number))";

const IS_HEAD: &str = "(log, number) IN (SELECT log, max(number) FROM tiles GROUP BY log)";

pub fn put(db: &Connection, tile: &StoredTile) -> Result<()> {
    let StoredTile { log, number, checkpoint, public_key, body } = tile;
    let newest = tile.says().map_or(0, |says| says.newest);
    let mut insert = db.prepare_cached("INSERT OR REPLACE INTO tiles VALUES (?, ?, ?, ?, ?, ?)")?;
    insert.execute(params![*log as i64, *number as i64, newest as i64, checkpoint, public_key, body])?;
    Ok(())
}

/// The last tile of each tree.
pub fn heads(db: &Connection) -> Result<Vec<StoredTile>> {
    select(db, IS_HEAD, [])
}

/// Up to `limit` tiles of a tree, in order, from number `first` on.
pub fn page(db: &Connection, log: u64, first: u64, limit: u64) -> Result<Vec<StoredTile>> {
    select(db, "log = ? AND number >= ? ORDER BY number LIMIT ?", [log, first, limit].map(|value| value as i64))
}

/// A value of the wrong type reads as one that no signature holds for.
fn select(db: &Connection, condition: &str, values: impl Params) -> Result<Vec<StoredTile>> {
    if !db.table_exists(None::<&str>, "tiles")? {
        return Ok(Vec::new());
    }
    let sql = format!("SELECT log, number, checkpoint, public_key, body FROM tiles WHERE {condition}");
    let mut select = db.prepare_cached(&sql)?;
    let tiles = select.query_map(values, |row| {
        Ok(StoredTile {
            log: unsigned(row, 0).unwrap_or_default(),
            number: unsigned(row, 1).unwrap_or_default(),
            checkpoint: row.get(2).unwrap_or_default(),
            public_key: row.get(3).unwrap_or_default(),
            body: row.get(4).unwrap_or_default(),
        })
    })?;
    Ok(tiles.collect::<Result<_, _>>()?)
}

/// Removes the tiles whose rows are all from before `cutoff`. A tree's last tile stays, since it signs that they may go.
pub fn expire(db: &Connection, cutoff: u64) -> Result<()> {
    db.execute(&format!("DELETE FROM tiles WHERE newest < ? AND NOT {IS_HEAD}"), [cutoff as i64])?;
    Ok(())
}

/// Counts all the rows, by day.
pub fn count_rows(db: &Connection) -> Result<Vec<LegacyRows>> {
    // `GROUP BY` would sort every row.
    let mut days = std::collections::BTreeMap::new();
    let mut select = db.prepare("SELECT seq, micros FROM records ORDER BY seq")?;
    let mut rows = select.query([])?;
    while let Some(row) = rows.next()? {
        let (seq, day) = (unsigned(row, 0)?, unsigned(row, 1)? / DAY_MICROS);
        let rows =
            days.entry(day).or_insert(LegacyRows { run: 0, day, count: 0, first_position: seq, last_position: seq });
        rows.count += 1;
        rows.last_position = seq;
    }
    Ok(days.into_values().collect())
}
