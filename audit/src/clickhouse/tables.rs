//! Reads that must see every acknowledged insert: how far a run has got, the tiles, and the rows that they list.

use std::ops::RangeInclusive;

use super::{
    connection::{Connection, each_row},
    read::time,
    schema::{self, record_columns},
};
use crate::{
    Field, Id, Result,
    evidence::{DAY_MICROS, Entry, LegacyRows, StoredTile},
    query::{Class, latency_bucket},
    record::Record,
    row::Number,
    wire::Input,
};

/// A stretch ends once it has this many rows.
const STRETCH_ROWS: u64 = 30_000;

/// The two tables, as they were found.
#[derive(Clone)]
pub struct Tables {
    connection: Connection,
    rows: Option<Table>,
    tiles: Option<Table>,
}

#[derive(Clone)]
struct Table {
    name: String,
    /// What to select from.
    source: String,
    is_replicated: bool,
}

/// Consecutive rows of one run.
#[derive(Clone)]
pub struct Stretch {
    pub run: u64,
    pub positions: RangeInclusive<u64>,
    /// The table is ordered by time, so this is what finds them. A forged row may be from before 1970.
    pub micros: RangeInclusive<i64>,
}

/// A row as the table has it.
pub struct StoredRow<'a> {
    pub position: u64,
    pub record: Record<'a>,
    /// Whether its texts are UTF-8, and the columns that are derived from others agree with them.
    pub is_sound: bool,
}

impl Table {
    fn new(name: String, source: String, engine: &str) -> Self {
        Self { name, source, is_replicated: engine.starts_with("Replicated") || engine.starts_with("Shared") }
    }
}

impl Tables {
    pub async fn open(config: &config::ClickHouse) -> Result<Self> {
        Self::find(&Connection::new(config)?).await
    }

    pub(super) async fn find(connection: &Connection) -> Result<Self> {
        let config = &connection.config;
        let source = schema::padded_table(config, &schema::missing_columns(connection).await?);
        let rows = schema::inspect(connection).await?.map(|engine| Table::new(schema::table(config), source, &engine));
        let tiles = schema::inspect_named(connection, &schema::tiles_name(config)).await?;
        let tiles = tiles.map(|engine| Table::new(schema::tiles_table(config), schema::tiles_table(config), &engine));
        Ok(Self { connection: connection.clone(), rows, tiles })
    }

    /// Runs the query that `sql` makes of the table's name. A table that is missing has no rows.
    async fn each(
        &self,
        table: &Option<Table>,
        sql: impl FnOnce(&str) -> String,
        row: impl FnMut(&mut Input<'_>) -> Option<bool>,
    ) -> Result<()> {
        let Some(table) = table else { return Ok(()) };
        let sql = sql(&table.source);
        if table.is_replicated {
            self.connection.each_synced_row(&table.name, &sql, row).await
        } else {
            each_row(self.connection.client.query_raw(&sql), row).await
        }
    }

    async fn all<T>(
        &self,
        table: &Option<Table>,
        sql: impl FnOnce(&str) -> String,
        read: impl Fn(&mut Input<'_>) -> Option<T>,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        self.each(table, sql, |input| {
            all.push(read(input)?);
            Some(true)
        })
        .await?;
        Ok(all)
    }

    /// The highest position among a run's rows in `micros`, or zero.
    pub async fn last_position(&self, run: u64, micros: std::ops::Range<u64>) -> Result<u64> {
        let (from, to) = (time(micros.start), time(micros.end));
        let sql = |rows: &str| {
            format!("SELECT max(position) FROM {rows} WHERE run = {run} AND time >= {from} AND time < {to}")
        };
        Ok(self.all(&self.rows, sql, |input| input.u64()).await?.pop().unwrap_or(0))
    }

    /// The last tile of each tree.
    pub async fn heads(&self) -> Result<Vec<StoredTile>> {
        let sql = |tiles: &str| {
            format!(
                "{} WHERE (log, number) IN (SELECT log, max(number) FROM {tiles} GROUP BY log) {LATEST}",
                select(tiles)
            )
        };
        self.all(&self.tiles, sql, read_tile).await
    }

    /// Up to `limit` tiles of a tree, in order, from number `first` on.
    pub async fn tiles(&self, log: u64, first: u64, limit: u64) -> Result<Vec<StoredTile>> {
        // The numbers are picked first, so that no other tile's body is read.
        let sql = |tiles: &str| {
            let numbers = format!("SELECT DISTINCT number FROM {tiles} WHERE log = {log} AND number >= {first}");
            format!(
                "{} WHERE log = {log} AND number IN ({numbers} ORDER BY number LIMIT {limit}) {LATEST}",
                select(tiles)
            )
        };
        self.all(&self.tiles, sql, read_tile).await
    }

    /// Counts all the rows, by run and day.
    pub async fn count_rows(&self) -> Result<Vec<LegacyRows>> {
        let sql = |rows: &str| {
            format!(
                "SELECT run, toUInt64(intDiv(toUnixTimestamp64Micro(time), {DAY_MICROS})) AS day, count(), min(position), \
                 max(position) FROM {rows} GROUP BY run, day"
            )
        };
        self.all(&self.rows, sql, |input| {
            let [run, day, count, first_position, last_position] = numbers(input)?;
            Some(LegacyRows { run, day, count, first_position, last_position })
        })
        .await
    }

    /// Divides all the rows into stretches of some tens of thousands, in order.
    pub(super) async fn stretches(&self) -> Result<Vec<Stretch>> {
        // A group is at most 4 MiB of journal. A quiet gateway begins a segment for each row, so groups are joined.
        let sql = |rows: &str| {
            format!(
                "SELECT run, min(position) AS first, max(position), toUnixTimestamp64Micro(min(time)), \
                 toUnixTimestamp64Micro(max(time)), count() FROM {rows} \
                 GROUP BY run, bitShiftRight(position, 22) ORDER BY run, first"
            )
        };
        let mut stretches = Vec::<Stretch>::new();
        let mut rows_in_last = 0;
        self.each(&self.rows, sql, |input| {
            let ([run, first, last, earliest, latest], rows) = (numbers(input)?, input.u64()?);
            let mut stretch = Stretch { run, positions: first..=last, micros: earliest as i64..=latest as i64 };
            match stretches.pop_if(|before| before.run == run && rows_in_last < STRETCH_ROWS) {
                Some(Stretch { positions, micros, .. }) => {
                    stretch.positions = *positions.start()..=last;
                    stretch.micros = (earliest as i64).min(*micros.start())..=(latest as i64).max(*micros.end());
                    rows_in_last += rows;
                }
                None => rows_in_last = rows,
            }
            stretches.push(stretch);
            Some(true)
        })
        .await?;
        Ok(stretches)
    }

    /// Hands over the rows of `stretch` until `take` returns `false`. `order` is SQL.
    pub(super) async fn each_stored(
        &self,
        stretch: &Stretch,
        order: &str,
        mut take: impl FnMut(StoredRow<'_>) -> bool,
    ) -> Result<()> {
        let Stretch { run, positions, micros } = stretch;
        let (from, to) = (micros.start(), micros.end());
        let sql = |rows: &str| {
            format!(
                "SELECT position, id, time, class, total_bucket, {} FROM {rows} WHERE run = {run} \
                 AND position BETWEEN {} AND {} AND time >= fromUnixTimestamp64Micro(toInt64({from}), 'UTC') \
                 AND time <= fromUnixTimestamp64Micro(toInt64({to}), 'UTC') {order}",
                record_columns(),
                positions.start(),
                positions.end(),
            )
        };
        self.each(&self.rows, sql, |input| read_stored(input).map(&mut take)).await
    }

    /// Hands over the rows that are where `entries` say, with each one's index among them, until `take` returns `false`.
    /// The entries are of one run.
    pub async fn rows_at(&self, entries: &[Entry], mut take: impl FnMut(usize, &Record<'_>) -> bool) -> Result<()> {
        let (Some(first), Some(last)) = (entries.first(), entries.last()) else { return Ok(()) };
        let times = || entries.iter().map(|entry| entry.micros as i64);
        let micros = times().fold(i64::MAX, i64::min)..=times().fold(0, i64::max);
        let stretch = Stretch { run: first.place.run, positions: first.place.position..=last.place.position, micros };
        self.each_stored(&stretch, "ORDER BY position", |row| {
            let at = entries.binary_search_by_key(&row.position, |entry| entry.place.position);
            at.ok().is_none_or(|at| take(at, &row.record))
        })
        .await
    }
}

const LATEST: &str = "ORDER BY log, number, version DESC LIMIT 1 BY log, number";

fn select(tiles: &str) -> String {
    format!("SELECT log, number, checkpoint, public_key, body FROM {tiles}")
}

fn numbers(input: &mut Input<'_>) -> Option<[u64; 5]> {
    Some([input.u64()?, input.u64()?, input.u64()?, input.u64()?, input.u64()?])
}

fn read_tile(input: &mut Input<'_>) -> Option<StoredTile> {
    Some(StoredTile {
        log: input.u64()?,
        number: input.u64()?,
        checkpoint: String::from_utf8_lossy(input.bytes()?).into(),
        public_key: input.bytes()?.into(),
        body: input.bytes()?.into(),
    })
}

fn read_stored<'a>(input: &mut Input<'a>) -> Option<StoredRow<'a>> {
    let position = input.u64()?;
    let digits = input.array::<20>()?;
    let micros = input.u64()?;
    let class = input.byte()?;
    let bucket = u16::from_le_bytes(input.array()?);
    let id = str::from_utf8(&digits).ok().and_then(|text| text.parse::<Id>().ok());
    let mut record = Record::new(id.unwrap_or(Id { micros, tag: 0 }));
    let mut is_sound = record.id.digits() == digits && record.id.micros == micros;
    record[Number::Count] = Some(input.u64()? as i64);
    for number in Number::MEASURES {
        record[*number] = if input.byte()? == 0 { Some(input.u64()? as i64) } else { None };
    }
    for field in Field::ALL {
        match str::from_utf8(input.bytes()?) {
            Ok(text) => record[field] = text,
            Err(_) => is_sound = false,
        }
    }
    is_sound &= class == Class::of(&record).0;
    is_sound &= bucket == latency_bucket(record[Number::TotalUs].map(|total| total as u64));
    Some(StoredRow { position, record, is_sound })
}
