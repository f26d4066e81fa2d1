//! Storing batches.
//!
//! Two things keep a batch from being stored twice. After any doubt, we ask how far the table has this run, which works
//! however long ago the first attempt was. An attempt that is still under way carries the same token as its retry.

use std::time::Duration;

use jiff::tz::TimeZone;

use super::{
    Tables,
    connection::Connection,
    schema::{self, record_columns, table, tiles_table},
};
use crate::{
    Field, Result,
    evidence::{Place, Sealing, StoredTile, TILE_ROWS},
    id::time_of,
    journal::{Batch, Position},
    query::{Class, latency_bucket},
    record::Record,
    row::Number,
    wire::put_length_prefixed,
};

/// The writing side of the ClickHouse store.
pub struct Writer {
    connection: Connection,
    retention: Option<Duration>,
    is_retention_applied: bool,
    /// The run whose last insert was acknowledged. For any other run, the table is first asked which rows it has.
    confirmed_run: Option<u64>,
}

impl Writer {
    pub fn new(config: &config::ClickHouse, retention: Option<Duration>) -> Result<Self> {
        Ok(Self { connection: Connection::new(config)?, retention, is_retention_applied: false, confirmed_run: None })
    }

    /// Creates the tables if need be, and sets their TTL. Returns why it could not, if the server refused.
    pub async fn apply_retention(&mut self) -> Result<Option<String>> {
        // Only until it has worked: gateways with different settings must not take turns at rewriting the table.
        if self.is_retention_applied {
            return Ok(None);
        }
        let refusal = schema::apply_retention(&self.connection, self.retention).await?;
        self.is_retention_applied = refusal.is_none();
        Ok(refusal)
    }

    /// Creates the tables if need be.
    pub async fn tables(&self) -> Result<Tables> {
        schema::ensure(&self.connection, self.retention).await?;
        Tables::find(&self.connection).await
    }

    /// Stores the rows of `batch` that the table does not have yet, so a retry is safe. Their tiles go first, so that
    /// no row is ever there without one.
    pub async fn insert(&mut self, batch: &Batch, sealing: &mut Sealing<'_>) -> Result<()> {
        let confirmed = self.confirmed_run.take() == Some(batch.run);
        let stored = if confirmed { Position::default() } else { self.stored_position(batch).await? };
        let date = TimeZone::UTC.to_datetime(time_of(batch.micros().end));
        let month = date.year() as u32 * 100 + date.month() as u32;
        let rows = batch.rows_after(sealing.floor);
        let mut body = Vec::with_capacity(rows.len() * 320);
        let mut count = 0;
        for (position, record) in rows {
            sealing.push(Place { run: batch.run, position: position.0 }, &record);
            if position > stored {
                put_row(&mut body, &record, batch.run, position, month);
                count += 1;
            }
        }
        let Some(last) = batch.last_position().filter(|_| count > 0) else { return Ok(()) };
        self.put_tiles(&sealing.take_tiles()).await?;
        let token = format!("{:x}-{:x}-{count}", batch.run, last.0);
        let columns = format!("id, time, {}, class, total_bucket, run, position, month", record_columns());
        self.connection.insert(&table(&self.connection.config), &columns, &token, body).await?;
        self.confirmed_run = Some(batch.run);
        Ok(())
    }

    pub async fn put_tiles(&self, tiles: &[StoredTile]) -> Result<()> {
        let mut body = Vec::new();
        for tile in tiles {
            let (size, time) = tile.says().map_or((0, 0), |says| (says.size, says.time));
            // A fuller tile wins, whatever the clock has done. A time takes 52 bits until the year 2112.
            let version = ((size - tile.number * TILE_ROWS) << 52) | time;
            body.extend([tile.log, tile.number, version, time].into_iter().flat_map(u64::to_le_bytes));
            for bytes in [tile.checkpoint.as_bytes(), &tile.public_key, &tile.body] {
                put_length_prefixed(&mut body, bytes);
            }
        }
        let columns = "log, number, version, time, checkpoint, public_key, body";
        self.connection.insert(&tiles_table(&self.connection.config), columns, "", body).await
    }

    pub async fn stored_position(&self, batch: &Batch) -> Result<Position> {
        Ok(Position(self.tables().await?.last_position(batch.run, batch.micros()).await?))
    }
}

fn put_row(out: &mut Vec<u8>, record: &Record<'_>, run: u64, position: Position, month: u32) {
    out.extend_from_slice(&record.id.digits());
    out.extend_from_slice(&record.id.micros.to_le_bytes());
    out.extend_from_slice(&record.count().to_le_bytes());
    for number in Number::MEASURES {
        out.push(record[*number].is_none().into());
        out.extend(record[*number].into_iter().flat_map(i64::to_le_bytes));
    }
    for field in Field::ALL {
        put_length_prefixed(out, record[field].as_bytes());
    }
    out.push(Class::of(record).0);
    out.extend_from_slice(&latency_bucket(record[Number::TotalUs].map(|total| total as u64)).to_le_bytes());
    out.extend_from_slice(&run.to_le_bytes());
    out.extend_from_slice(&position.0.to_le_bytes());
    out.extend_from_slice(&month.to_le_bytes());
}
