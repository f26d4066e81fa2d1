//! The tables: their definitions, version and retention.

use std::time::Duration;

use super::connection::{Connection, failure, first_row, message_of};
use crate::{Error, Field, Result, evidence::TILE_GRACE, row::Number};

const VERSION: u64 = 1;
/// The table's comment is this, then the version.
const COMMENT: &str = "toolweir audit format ";
const TTL: &str = "TTL toDateTime(time) + toIntervalSecond(";
/// A `DateTime` wraps in 2106, which would expire rows at once. A longer retention keeps them.
const MAX_TTL: Duration = Duration::from_hours(30 * 365 * 24);

/// The statements that create the audit tables, for a person to run. With `cluster`, they are replicated on that cluster.
/// A gateway that finds no table runs them without one.
pub fn clickhouse_ddl(config: &config::ClickHouse, retention: Option<Duration>, cluster: Option<&str>) -> String {
    let tables = [create_table(config, retention, cluster), create_tiles(config, retention, cluster)];
    format!("{};\n\n{};\n", create_database(config, cluster), tables.join(";\n\n"))
}

/// The table's name with its database, quoted for SQL.
pub fn table(config: &config::ClickHouse) -> String {
    format!("{}.{}", quoted(&config.database), quoted(&config.table))
}

/// Likewise for the table of tiles.
pub fn tiles_table(config: &config::ClickHouse) -> String {
    format!("{}.{}", quoted(&config.database), quoted(&tiles_name(config)))
}

pub fn tiles_name(config: &config::ClickHouse) -> String {
    format!("{}_tiles", config.table)
}

fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('\\', r"\\").replace('`', r"\`"))
}

/// The columns of a row's numbers and texts, in the order in which they are written and read.
pub fn record_columns() -> String {
    let names = Number::ALL.map(Number::name).into_iter().chain(Field::ALL.map(Field::name));
    names.map(quoted).collect::<Vec<_>>().join(", ")
}

fn on_cluster(cluster: Option<&str>) -> String {
    cluster.map(|cluster| format!(" ON CLUSTER {}", quoted(cluster))).unwrap_or_default()
}

fn create_database(config: &config::ClickHouse, cluster: Option<&str>) -> String {
    format!("CREATE DATABASE IF NOT EXISTS {}{}", quoted(&config.database), on_cluster(cluster))
}

fn text_column(field: Field) -> String {
    use Field::{Address, ArgsDigest, Arguments, Detail, RequestId, Session, TraceId};
    let varied = Field::ADDED.contains(&field)
        || matches!(field, TraceId | RequestId | Address | Session | ArgsDigest | Detail | Arguments | Field::Result);
    format!("{} {}", quoted(field.name()), if varied { "String CODEC(ZSTD(1))" } else { "LowCardinality(String)" })
}

fn create_table(config: &config::ClickHouse, retention: Option<Duration>, cluster: Option<&str>) -> String {
    let texts = Field::ALL.map(|field| format!("    {},\n", text_column(field)));
    let numbers = Number::ALL.map(|number| {
        let kind = if number == Number::Count { "Int64" } else { "Nullable(Int64)" };
        format!("    {} {kind} CODEC(T64, LZ4),\n", quoted(number.name()))
    });
    let (engine, window) = match cluster {
        Some(_) => ("ReplicatedMergeTree", "replicated_deduplication_window"),
        None => ("MergeTree", "non_replicated_deduplication_window"),
    };
    let ttl = ttl(retention).map(|ttl| ttl + "\n").unwrap_or_default();
    format!(
        "CREATE TABLE IF NOT EXISTS {}{} (
    `id` FixedString(20) CODEC(ZSTD(1)),
    `time` DateTime64(6, 'UTC') CODEC(Delta, ZSTD(1)),
{}{}    `class` UInt8 COMMENT '1 denied, 2 error, plus 4 if a fault was injected',
    `total_bucket` UInt16 COMMENT 'total_us on a logarithmic scale',
    `run` UInt64 COMMENT 'one run of one gateway' CODEC(ZSTD(1)),
    `position` UInt64 COMMENT 'rises as a run ships its rows' CODEC(Delta, ZSTD(1)),
    `month` UInt32 COMMENT 'of the batch, so that an insert makes one part' CODEC(ZSTD(1)),
    `stored` DateTime('UTC') DEFAULT now() CODEC(Delta, ZSTD(1)),
    INDEX by_id `id` TYPE minmax GRANULARITY 1,
    INDEX by_stored `stored` TYPE minmax GRANULARITY 1,
    INDEX by_key `key` TYPE bloom_filter GRANULARITY 1,
    INDEX by_actor `actor` TYPE bloom_filter GRANULARITY 1,
    INDEX by_tool `tool` TYPE bloom_filter GRANULARITY 1,
    INDEX by_trace `trace_id` TYPE bloom_filter GRANULARITY 1
)
ENGINE = {engine}
PARTITION BY `month`
ORDER BY (`time`, `id`)
{ttl}SETTINGS {window} = 10000, fsync_after_insert = 1, fsync_part_directory = 1
COMMENT '{COMMENT}{VERSION}'",
        table(config),
        on_cluster(cluster),
        texts.concat(),
        numbers.concat(),
    )
}

/// A tile is inserted again each time that it grows, and its highest `version` counts.
fn create_tiles(config: &config::ClickHouse, retention: Option<Duration>, cluster: Option<&str>) -> String {
    let engine = if cluster.is_some() { "ReplicatedReplacingMergeTree" } else { "ReplacingMergeTree" };
    let ttl = tiles_ttl(retention).map(|ttl| ttl + "\n").unwrap_or_default();
    format!(
        "CREATE TABLE IF NOT EXISTS {}{} (
    `log` UInt64 COMMENT 'one tree of one gateway',
    `number` UInt64,
    `version` UInt64,
    `time` DateTime64(6, 'UTC') COMMENT 'when it was signed',
    `checkpoint` String,
    `public_key` String,
    `body` String
)
ENGINE = {engine}(`version`)
ORDER BY (`log`, `number`)
{ttl}SETTINGS index_granularity = 64, fsync_after_insert = 1, fsync_part_directory = 1
COMMENT '{COMMENT}{VERSION}'",
        tiles_table(config),
        on_cluster(cluster),
    )
}

fn tiles_ttl(retention: Option<Duration>) -> Option<String> {
    ttl(retention.map(|retention| retention.saturating_add(TILE_GRACE)))
}

fn ttl(retention: Option<Duration>) -> Option<String> {
    retention.filter(|retention| *retention <= MAX_TTL).map(|retention| format!("{TTL}{})", retention.as_secs().max(1)))
}

/// The table's engine clause, or `None` if there is no table. Fails if the table is not ours, or is newer.
pub async fn inspect(connection: &Connection) -> Result<Option<String>> {
    inspect_named(connection, &connection.config.table).await
}

/// As [`inspect`], for any table of the database.
pub async fn inspect_named(connection: &Connection, name: &str) -> Result<Option<String>> {
    let sql =
        "SELECT comment, engine_full FROM system.tables WHERE database = {database:String} AND name = {table:String}";
    let config = &connection.config;
    let query = connection.client.query_raw(sql).param("database", &config.database).param("table", name);
    let table = format!("{}.{}", quoted(&config.database), quoted(name));
    let found = first_row(query, |input| Some((input.text()?.to_owned(), input.text()?.to_owned()))).await?;
    let Some((comment, engine)) = found else { return Ok(None) };
    match comment.strip_prefix(COMMENT).and_then(|version| version.parse().ok()) {
        Some(found) if found > VERSION => {
            Err(Error::Newer { what: format!("the ClickHouse table {table}"), found, known: VERSION })
        }
        Some(_) => Ok(Some(engine)),
        None => Err(failure(format_args!(
            "{table} lacks the comment '{COMMENT}{VERSION}', so it is not an audit table: set `audit.clickhouse.table`"
        ))),
    }
}

/// The fields that a table made by an earlier release has no column for.
pub async fn missing_columns(connection: &Connection) -> Result<Vec<Field>> {
    let sql = "SELECT arrayStringConcat(groupArray(name), ' ') FROM system.columns \
               WHERE database = {database:String} AND table = {table:String}";
    let config = &connection.config;
    let query = connection.client.query_raw(sql).param("database", &config.database).param("table", &config.table);
    let present = first_row(query, |input| input.text().map(str::to_owned)).await?.unwrap_or_default();
    Ok(Field::ADDED.iter().copied().filter(|field| !present.split(' ').any(|name| name == field.name())).collect())
}

/// What to select from: the table, with empty texts for the columns that it lacks.
pub fn padded_table(config: &config::ClickHouse, missing: &[Field]) -> String {
    let absent: String = missing.iter().map(|field| format!(", '' AS {}", quoted(field.name()))).collect();
    if absent.is_empty() { table(config) } else { format!("(SELECT *{absent} FROM {})", table(config)) }
}

async fn add_missing_columns(connection: &Connection) -> Result<()> {
    for field in missing_columns(connection).await? {
        let sql = format!("ALTER TABLE {} ADD COLUMN IF NOT EXISTS {}", table(&connection.config), text_column(field));
        connection.execute(&sql).await.map_err(|error| failure(format_args!("the table needs `{sql}`: {error}")))?;
    }
    Ok(())
}

/// Creates what is missing, so that it needs no right to create what exists. Returns the engine clauses of the rows and
/// of the tiles.
pub async fn ensure(connection: &Connection, retention: Option<Duration>) -> Result<[String; 2]> {
    let rows = ensure_rows(connection, retention).await?;
    let config = &connection.config;
    let name = tiles_name(config);
    if let Some(tiles) = inspect_named(connection, &name).await? {
        return Ok([rows, tiles]);
    }
    let missing = |advice: String| failure(format_args!("the table {} is missing: {advice}", tiles_table(config)));
    if rows.starts_with("Replicated") {
        // A table made here would be on this replica alone.
        return Err(missing("run what `toolweir audit ddl --cluster NAME` prints".into()));
    }
    let refused = |error| missing(format!("run what `toolweir audit ddl` prints ({})", message_of(&error)));
    connection.execute(&create_tiles(config, retention, None)).await.map_err(refused)?;
    Ok([rows, inspect_named(connection, &name).await?.ok_or_else(|| missing("it cannot be seen".into()))?])
}

async fn ensure_rows(connection: &Connection, retention: Option<Duration>) -> Result<String> {
    if let Some(engine) = inspect(connection).await? {
        add_missing_columns(connection).await?;
        return Ok(engine);
    }
    let config = &connection.config;
    let exists = connection.client.query_raw(&format!("EXISTS DATABASE {}", quoted(&config.database)));
    if first_row(exists, |input| input.byte()).await? != Some(1) {
        connection.execute(&create_database(config, None)).await?;
    }
    connection.execute(&create_table(config, retention, None)).await?;
    inspect(connection).await?.ok_or_else(|| failure("the audit table was created, but cannot be seen"))
}

/// Makes the tables' TTLs follow `retention`. Without one, a TTL of the operator's own making stays. Returns what is
/// left to do, and why, if the server refuses.
pub async fn apply_retention(connection: &Connection, retention: Option<Duration>) -> Result<Option<String>> {
    let [rows, tiles] = ensure(connection, retention).await?;
    let config = &connection.config;
    let wanted = [(tiles_table(config), tiles, tiles_ttl(retention)), (table(config), rows, ttl(retention))];
    let changes = wanted.into_iter().filter_map(|(table, engine, ttl)| match ttl {
        Some(ttl) if !engine.contains(&ttl) => Some(format!("ALTER TABLE {table} MODIFY {ttl}")),
        None if engine.contains(TTL) => Some(format!("ALTER TABLE {table} REMOVE TTL")),
        _ => None,
    });
    let changes: Vec<_> = changes.collect();
    for (at, change) in changes.iter().enumerate() {
        if let Err(error) = connection.execute(change).await {
            return Ok(Some(format!("have an administrator run {}; ({error})", changes[at..].join("; "))));
        }
    }
    Ok(None)
}
