//! Storing batches.
//!
//! Two things keep a batch from being stored twice. After any doubt, we ask how far the table has this run, which works
//! however long ago the first attempt was. An attempt that is still under way carries the same token as its retry.

use std::time::Duration;

use jiff::tz::TimeZone;

use super::{
    connection::{Connection, first_row, in_time},
    schema::{self, record_columns, table},
};
use crate::{
    Field, Result,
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
    /// The run whose last insert was acknowledged. For any other run, the table is first asked which rows it has.
    confirmed_run: Option<u64>,
}

impl Writer {
    pub fn new(config: &config::ClickHouse, retention: Option<Duration>) -> Result<Self> {
        Ok(Self { connection: Connection::new(config)?, retention, confirmed_run: None })
    }

    /// Creates the table if need be and sets its TTL. Returns how long to wait before calling it again.
    pub async fn maintain(&self) -> Result<Duration> {
        schema::apply_retention(&self.connection, self.retention).await?;
        // Only at the start: gateways with different settings must not take turns at rewriting the table.
        Ok(Duration::from_hours(10 * 365 * 24))
    }

    /// Stores the rows of `batch` that the table does not have yet, so a retry is safe.
    pub async fn insert(&mut self, batch: &Batch) -> Result<()> {
        let confirmed = self.confirmed_run.take() == Some(batch.run);
        let stored = if confirmed { Position::default() } else { self.stored_position(batch).await? };
        let Some(last) = batch.last_position().filter(|last| *last > stored) else { return Ok(()) };
        let date = TimeZone::UTC.to_datetime(time_of(batch.micros().end));
        let month = date.year() as u32 * 100 + date.month() as u32;
        let rows = batch.rows_after(stored);
        let token = format!("{:x}-{:x}-{}", batch.run, last.0, rows.len());
        let mut body = Vec::with_capacity(rows.len() * 320);
        for (position, record) in rows {
            put_row(&mut body, &record, batch.run, position, month);
        }
        let table = table(&self.connection.config);
        let columns = record_columns();
        let sql = format!(
            "INSERT INTO {table} (id, time, {columns}, class, total_bucket, run, position, month) FORMAT RowBinary"
        );
        let mut insert = (self.connection.client.insert_formatted_with(sql))
            .with_setting("async_insert", "0")
            .with_setting("insert_deduplicate", "1")
            .with_setting("insert_deduplication_token", token);
        in_time(async {
            insert.send(body.into()).await?;
            Ok(insert.end().await?)
        })
        .await?;
        self.confirmed_run = Some(batch.run);
        Ok(())
    }

    async fn stored_position(&self, batch: &Batch) -> Result<Position> {
        schema::ensure(&self.connection, self.retention).await?;
        let table = table(&self.connection.config);
        let run = batch.run;
        let micros = batch.micros();
        let sql = format!(
            "SELECT max(position) FROM {table} WHERE run = {run} AND time >= {} AND time < {}",
            super::read::time(micros.start),
            super::read::time(micros.end),
        );
        Ok(Position(first_row(self.connection.client.query_raw(&sql), |input| input.u64()).await?.unwrap_or(0)))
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
