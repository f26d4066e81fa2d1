//! The database's tables, and opening it.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use rusqlite::{Connection, OpenFlags};

use super::dimension::Dimension;
use crate::{Error, Field, Id, Result, files, id::ALPHABET, record::Record, row::Number};

const VERSION: u64 = 1;
pub const BUSY_TIMEOUT: Duration = Duration::from_secs(2);

/// Texts that are kept in `records` itself, because they seldom repeat.
pub const INLINE: [Field; 11] = [
    Field::TraceId,
    Field::RequestId,
    Field::Address,
    Field::Session,
    Field::ArgsDigest,
    Field::Detail,
    Field::Arguments,
    Field::Result,
    Field::Redacted,
    Field::Approval,
    Field::FaultId,
];

/// Without the columns of [`Field::ADDED`].
const TABLES: &str = r#"
CREATE TABLE callers (
    id INTEGER PRIMARY KEY AUTOINCREMENT, "key" TEXT, actor TEXT, client TEXT, protocol TEXT, "grant" TEXT,
    UNIQUE ("key", actor, client, protocol, "grant"));
CREATE TABLE targets (
    id INTEGER PRIMARY KEY AUTOINCREMENT, tool TEXT, upstream TEXT, method TEXT, access TEXT,
    UNIQUE (tool, upstream, method, access));
CREATE TABLE verdicts (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    kind TEXT, decision TEXT, reason TEXT, outcome TEXT, fault TEXT, node TEXT, config_digest TEXT,
    UNIQUE (kind, decision, reason, outcome, fault, node, config_digest));
CREATE TABLE records (
    seq INTEGER PRIMARY KEY, micros INTEGER, tag INTEGER, caller INTEGER, target INTEGER, verdict INTEGER,
    count INTEGER, upstream_status INTEGER, error_code INTEGER, total_us INTEGER, upstream_us INTEGER,
    gateway_us INTEGER, request_bytes INTEGER, response_bytes INTEGER,
    trace_id TEXT, request_id TEXT, address TEXT, session TEXT, args_digest TEXT,
    detail TEXT, arguments TEXT, result TEXT);
CREATE TABLE blocks (id INTEGER PRIMARY KEY, min_micros INTEGER NOT NULL, max_micros INTEGER NOT NULL);
CREATE TABLE block_columns (id INTEGER PRIMARY KEY, packed BLOB NOT NULL);
CREATE TABLE runs (id INTEGER PRIMARY KEY, position INTEGER NOT NULL);
CREATE TABLE counter (next_seq INTEGER NOT NULL);
INSERT INTO counter VALUES (0);
"#;

const JOINED: &str = "records JOIN callers ON callers.id = caller JOIN targets ON targets.id = target \
                      JOIN verdicts ON verdicts.id = verdict";

pub fn path(data_dir: &Path) -> PathBuf {
    data_dir.join("audit.db")
}

/// Opens the database read-only. `None` if nothing has been stored yet.
pub fn open_to_read(path: &Path) -> Result<Option<Connection>> {
    if files::found(std::fs::metadata(path)).is_ok_and(|found| found.is_none()) {
        return Ok(None);
    }
    let db = connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    if version(&db, path)? == 0 {
        return Ok(None);
    }
    let absent: String = missing_columns(&db)?.iter().map(|name| format!(", NULL AS \"{name}\"")).collect();
    if !absent.is_empty() {
        // For this connection alone, the view takes the table's place.
        db.execute_batch(&format!(
            "PRAGMA temp_store = MEMORY; CREATE TEMP VIEW records AS SELECT *{absent} FROM main.records"
        ))?;
    }
    Ok(Some(db))
}

/// Opens the database, and creates the file and its tables if need be. Checkpoints are left to the caller.
pub fn open_to_write(path: &Path) -> Result<Connection> {
    if !path.exists() {
        // SQLite would let everyone read it. Only a new file is opened: closing one drops this process's locks on it.
        files::open(path)?;
    }
    let db = connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    if version(&db, path)? == 0 {
        db.execute_batch("PRAGMA page_size = 16384; PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;")?;
        db.execute_batch(&format!(
            "BEGIN IMMEDIATE; {TABLES} {}; PRAGMA user_version = {VERSION}; COMMIT",
            completion(&added())
        ))?;
    }
    // A backup that `VACUUM INTO` made has lost this, and each of our commits would then look like another program's.
    db.execute_batch("PRAGMA journal_mode = WAL;")?;
    let missing = missing_columns(&db)?;
    if !missing.is_empty() {
        db.execute_batch(&format!("BEGIN IMMEDIATE; {}; COMMIT", completion(&missing)))?;
    }
    db.execute_batch(super::tiles::CREATE)?;
    // The journal forgets a row once it is committed here, so a commit must be on disk.
    db.execute_batch(
        "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA journal_size_limit = 33554432; PRAGMA cache_size = -4096;",
    )?;
    db.execute_batch("PRAGMA wal_autocheckpoint = 0;")?;
    Ok(db)
}

fn added() -> Vec<&'static str> {
    Field::ADDED.iter().map(|field| field.name()).collect()
}

fn missing_columns(db: &Connection) -> Result<Vec<&'static str>> {
    let mut select = db.prepare("SELECT name FROM pragma_table_info('records')")?;
    let present: Vec<String> = select.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?;
    Ok(added().into_iter().filter(|name| !present.iter().any(|it| it == name)).collect())
}

/// The statements that add these columns to `records`, and make the view show them.
fn completion(columns: &[&str]) -> String {
    let added: String =
        columns.iter().map(|name| format!("ALTER TABLE records ADD COLUMN \"{name}\" TEXT; ")).collect();
    format!("DROP VIEW IF EXISTS audit; {added}{}", view())
}

fn connect(path: &Path, flags: OpenFlags) -> Result<Connection> {
    let db = Connection::open_with_flags(path, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    db.busy_timeout(BUSY_TIMEOUT)?;
    db.set_prepared_statement_cache_capacity(32);
    Ok(db)
}

fn version(db: &Connection, path: &Path) -> Result<u64> {
    match db.query_one("PRAGMA user_version", [], |row| row.get::<_, u32>(0))?.into() {
        found if found > VERSION => Err(Error::Newer { what: path.display().to_string(), found, known: VERSION }),
        found => Ok(found),
    }
}

/// Joins column names for SQL. They are quoted, since some are keywords.
pub fn column_list(names: impl IntoIterator<Item = &'static str>) -> String {
    names.into_iter().map(|name| format!("\"{name}\"")).collect::<Vec<_>>().join(", ")
}

/// The view `audit`, which shows whole rows to people with `sqlite3`, in SQL that old versions of it know.
fn view() -> String {
    let digits = |column: &'static str, count: u32| {
        (0..count).rev().map(move |place| format!("substr('{ALPHABET}', ({column} >> {} & 31) + 1, 1)", 5 * place))
    };
    let id = digits("micros", 11).chain(digits("tag", 9)).collect::<Vec<_>>().join(" || ");
    let time = "strftime('%Y-%m-%dT%H:%M:%S', micros / 1000000, 'unixepoch') || printf('.%06dZ', micros % 1000000)";
    let texts = Field::ALL.map(|field| format!("nullif(\"{0}\", '') AS \"{0}\"", field.name())).join(", ");
    let numbers = column_list(Number::ALL.map(Number::name));
    format!("CREATE VIEW audit AS SELECT {id} AS id, {time} AS time, {texts}, {numbers}, seq FROM {JOINED}")
}

/// The columns of `records`, in the order in which they are written.
pub fn record_columns() -> impl Iterator<Item = &'static str> {
    let references = Dimension::ALL.map(Dimension::reference);
    ["seq", "micros", "tag"]
        .into_iter()
        .chain(references)
        .chain(Number::ALL.map(Number::name))
        .chain(INLINE.map(Field::name))
}

/// The statement that selects one row by `seq`, in the columns that [`record_of`] reads.
pub fn select_record() -> String {
    let columns = column_list(Number::ALL.map(Number::name).into_iter().chain(Field::ALL.map(Field::name)));
    format!("SELECT micros, tag, {columns} FROM {JOINED} WHERE seq = ?")
}

pub fn record_of<'a>(row: &'a rusqlite::Row<'_>) -> rusqlite::Result<Record<'a>> {
    let mut record = Record::new(Id { micros: unsigned(row, 0)?, tag: unsigned(row, 1)? });
    for (number, at) in Number::ALL.into_iter().zip(2..) {
        record[number] = row.get(at)?;
    }
    for (field, at) in Field::ALL.into_iter().zip(2 + Number::ALL.len()..) {
        record[field] = text(row, at)?;
    }
    Ok(record)
}

/// Borrows a text column, which reads as empty if it is null.
pub fn text<'a>(row: &'a rusqlite::Row<'_>, at: usize) -> rusqlite::Result<&'a str> {
    Ok(row.get_ref(at)?.as_str_or_null()?.unwrap_or_default())
}

pub fn unsigned(row: &rusqlite::Row<'_>, at: usize) -> rusqlite::Result<u64> {
    row.get::<_, i64>(at).map(|value| value as u64)
}

/// The number that the next row will get. Rows are numbered as they are stored, and a number is never used again.
pub fn next_seq(db: &Connection) -> Result<u64> {
    Ok(db.prepare_cached("SELECT next_seq FROM counter")?.query_one([], |row| unsigned(row, 0))?)
}
