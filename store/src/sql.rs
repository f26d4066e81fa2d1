//! Every statement, in SQL that both SQLite and PostgreSQL take.
//!
//! All records are in one table. Each write takes the next number from a counter, whose row stays locked until the
//! commit, so numbers become visible in order and a replica needs only "what came after N?". A removed record stays
//! for a day with no value, so that this question finds removals too.

use crate::Version;

/// Each brings the database from the format of its index to the next. A released one never changes.
pub(crate) const MIGRATIONS: [&str; 1] = ["
    CREATE TABLE toolweir_records (
        kind TEXT NOT NULL,
        id TEXT NOT NULL,
        owner TEXT NOT NULL,
        value BYTEA,
        version BIGINT NOT NULL,
        expires BIGINT NOT NULL,
        mirrored BIGINT NOT NULL,
        PRIMARY KEY (kind, id)
    );
    CREATE INDEX toolweir_records_changes ON toolweir_records (mirrored, version);
    CREATE INDEX toolweir_records_owner ON toolweir_records (owner, kind);
    CREATE INDEX toolweir_records_expiry ON toolweir_records (expires);
"];

pub(crate) const CREATE_COUNTER: &str = "
    CREATE TABLE IF NOT EXISTS toolweir_store (format BIGINT NOT NULL, version BIGINT NOT NULL);
    INSERT INTO toolweir_store SELECT 0, 0 WHERE NOT EXISTS (SELECT 1 FROM toolweir_store);
";
pub(crate) const FORMAT: &str = "SELECT format FROM toolweir_store";
pub(crate) const SET_FORMAT: &str = "UPDATE toolweir_store SET format = $1";
pub(crate) const VERSION: &str = "SELECT version FROM toolweir_store";
pub(crate) const NEXT_VERSION: &str = "UPDATE toolweir_store SET version = version + 1 RETURNING version";

#[derive(Debug, Clone)]
pub(crate) enum Value {
    Null,
    Integer(i64),
    Text(String),
    Bytes(Vec<u8>),
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

/// `$1` is the time in milliseconds, and `$2` the version of a write. `params` start at `$3`.
pub(crate) struct Statement {
    pub sql: &'static str,
    pub params: Vec<Value>,
}

/// One row of `toolweir_records`.
pub(crate) struct Row {
    pub kind: String,
    pub id: String,
    pub owner: String,
    /// `None` once it is removed.
    pub sealed: Option<Vec<u8>>,
    pub version: Version,
    pub expires: i64,
}

impl Row {
    pub fn read(values: Vec<Value>) -> Option<Self> {
        use Value::{Bytes, Integer, Text};
        let [Text(kind), Text(id), Text(owner), value, Integer(version), Integer(expires)] =
            <[Value; 6]>::try_from(values).ok()?
        else {
            return None;
        };
        let sealed = if let Bytes(sealed) = value { Some(sealed) } else { None };
        Some(Self { kind, id, owner, sealed, version: Version(version), expires })
    }
}

macro_rules! columns {
    () => {
        " kind, id, owner, value, version, expires"
    };
}

macro_rules! is_live {
    () => {
        " value IS NOT NULL AND expires > $1 "
    };
}

macro_rules! select {
    ($condition:literal $(, $param:expr)*) => {
        Statement {
            sql: concat!("SELECT", columns!(), " FROM toolweir_records WHERE", is_live!(), "AND ", $condition),
            params: vec![$($param.into()),*],
        }
    };
}

macro_rules! remove {
    ($condition:expr $(, $param:expr)*) => {
        Statement {
            sql: concat!(
                "UPDATE toolweir_records SET value = NULL, version = $2, expires = $1 + mirrored * 86400000 WHERE",
                is_live!(), "AND ", $condition, " RETURNING", columns!()
            ),
            params: vec![$($param.into()),*],
        }
    };
}

macro_rules! upsert {
    ($condition:literal) => {
        concat!(
            "INSERT INTO toolweir_records AS old (",
            columns!(),
            ", mirrored) VALUES ($3, $4, $5, $6, $2, $7, $8) ",
            "ON CONFLICT (kind, id) DO UPDATE SET owner = $5, value = $6, version = $2, expires = $7, mirrored = $8 ",
            $condition,
            " RETURNING",
            columns!()
        )
    };
}

pub(crate) fn get(kind: &str, id: &str) -> Statement {
    select!("kind = $3 AND id = $4", kind, id)
}

pub(crate) fn list(kind: &str, owner: Option<&str>) -> Statement {
    match owner {
        Some(owner) => select!("kind = $3 AND owner = $4 ORDER BY id", kind, owner),
        None => select!("kind = $3 ORDER BY id", kind),
    }
}

pub(crate) fn all(is_mirrored: bool) -> Statement {
    select!("mirrored = $3", Value::Integer(is_mirrored.into()))
}

/// One mirrored record, even if it was removed.
pub(crate) fn any_mirrored() -> Statement {
    let sql = concat!("SELECT", columns!(), " FROM toolweir_records WHERE mirrored = 1 LIMIT 1");
    Statement { sql, params: Vec::new() }
}

pub(crate) fn changes_after(version: Version) -> Statement {
    let sql = concat!("SELECT", columns!(), " FROM toolweir_records WHERE mirrored = 1 AND version > $3");
    Statement { sql, params: vec![Value::Integer(version.0)] }
}

/// What a write expects to find.
#[derive(Clone, Copy)]
pub(crate) enum Expected {
    Anything,
    Nothing,
    Version(Version),
}

pub(crate) fn put(row: Row, is_mirrored: bool, expected: Expected) -> Statement {
    use Value::{Bytes, Integer, Text};
    let value = Bytes(row.sealed.unwrap_or_default());
    let mut params =
        vec![Text(row.kind), Text(row.id), Text(row.owner), value, Integer(row.expires), Integer(is_mirrored.into())];
    let sql = match expected {
        Expected::Anything => upsert!(""),
        Expected::Nothing => upsert!("WHERE old.value IS NULL OR old.expires <= $1"),
        Expected::Version(version) => {
            params.push(Integer(version.0));
            concat!(
                "UPDATE toolweir_records SET owner = $5, value = $6, version = $2, expires = $7, mirrored = $8 WHERE",
                is_live!(),
                "AND kind = $3 AND id = $4 AND version = $9 RETURNING",
                columns!()
            )
        }
    };
    Statement { sql, params }
}

pub(crate) fn remove(kind: &str, id: &str, version: Option<Version>) -> Statement {
    match version {
        Some(version) => remove!("kind = $3 AND id = $4 AND version = $5", kind, id, Value::Integer(version.0)),
        None => remove!("kind = $3 AND id = $4", kind, id),
    }
}

pub(crate) fn remove_owned(owner: &str) -> Statement {
    remove!("owner = $3", owner)
}

/// Removes all but the `keep` that were written last.
pub(crate) fn trim(kind: &str, owner: &str, keep: u32) -> Statement {
    remove!(
        concat!(
            "kind = $3 AND owner = $4 AND version <= (SELECT version FROM toolweir_records WHERE",
            is_live!(),
            "AND kind = $3 AND owner = $4 ORDER BY version DESC LIMIT 1 OFFSET $5)"
        ),
        kind,
        owner,
        Value::Integer(keep.into())
    )
}

/// The next records, in order of kind and id, that are sealed with another key than this one.
pub(crate) fn sealed_otherwise(key_id: &[u8], after: (&str, &str)) -> Statement {
    select!(
        "substr(value, 1, 8) <> $3 AND (kind, id) > ($4, $5) ORDER BY kind, id LIMIT 500",
        Value::Bytes(key_id.into()),
        after.0,
        after.1
    )
}

/// The next records, in order of kind and id, that are mirrored or that are not.
pub(crate) fn page(is_mirrored: bool, after: (&str, &str)) -> Statement {
    select!(
        "mirrored = $3 AND (kind, id) > ($4, $5) ORDER BY kind, id LIMIT 500",
        Value::Integer(is_mirrored.into()),
        after.0,
        after.1
    )
}

/// The content stays the same, and so does the version: a refresh that is under way must still be able to save.
pub(crate) fn reseal(row: &Row, sealed: Vec<u8>) -> Statement {
    Statement {
        sql: concat!(
            "UPDATE toolweir_records SET value = $6 WHERE kind = $3 AND id = $4 AND version = $5 RETURNING",
            columns!()
        ),
        params: vec![
            row.kind.as_str().into(),
            row.id.as_str().into(),
            Value::Integer(row.version.0),
            Value::Bytes(sealed),
        ],
    }
}

pub(crate) fn sweep() -> Statement {
    Statement { sql: "DELETE FROM toolweir_records WHERE expires <= $1", params: Vec::new() }
}
