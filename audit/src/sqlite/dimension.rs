//! The tables that hold each combination of repeating names once.

use foldhash::HashMap;
use rusqlite::{Connection, OptionalExtension, params_from_iter};

use super::schema::{column_list, text, unsigned};
use crate::{Field, Result, record::Record};

/// The writer forgets a table's ids when they take this much memory.
const CACHE_BYTES: usize = 4 << 20;

/// A table of names that repeat from row to row. A row of `records` holds one id for each.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dimension {
    Caller,
    Target,
    Verdict,
}

impl Dimension {
    pub const ALL: [Self; 3] = [Self::Caller, Self::Target, Self::Verdict];

    pub fn table(self) -> &'static str {
        ["callers", "targets", "verdicts"][self as usize]
    }

    /// The column of `records` that holds its id.
    pub fn reference(self) -> &'static str {
        ["caller", "target", "verdict"][self as usize]
    }

    pub fn fields(self) -> &'static [Field] {
        use Field as F;
        match self {
            Self::Caller => &[F::Key, F::Actor, F::Client, F::Protocol, F::Grant],
            Self::Target => &[F::Tool, F::Upstream, F::Method, F::Access],
            Self::Verdict => &[F::Kind, F::Decision, F::Reason, F::Outcome, F::Fault, F::Node, F::ConfigDigest],
        }
    }

    /// The statement that selects one id's [`Dimension::fields`].
    pub fn select_by_id(self) -> String {
        format!("SELECT {} FROM {} WHERE id = ?", self.columns(), self.table())
    }

    fn columns(self) -> String {
        column_list(self.fields().iter().map(|field| field.name()))
    }
}

/// Finds or makes the id of a record's names.
pub struct Interner {
    dimension: Dimension,
    select: String,
    insert: String,
    ids: HashMap<Box<[u8]>, u64>,
    bytes: usize,
    key: Vec<u8>,
}

impl Interner {
    pub fn new(dimension: Dimension) -> Self {
        let table = dimension.table();
        let columns = dimension.columns();
        let values = vec!["?"; dimension.fields().len()].join(", ");
        let select = format!("SELECT id FROM {table} WHERE ({columns}) = ({values})");
        let insert = format!("INSERT INTO {table} ({columns}) VALUES ({values})");
        Self { dimension, select, insert, ids: HashMap::default(), bytes: 0, key: Vec::new() }
    }

    pub fn id(&mut self, db: &Connection, record: &Record<'_>) -> Result<u64> {
        let texts = self.dimension.fields().iter().map(|field| record[*field]);
        self.key.clear();
        for text in texts.clone() {
            self.key.extend_from_slice(text.as_bytes());
            // The separator never occurs in UTF-8, so two sets of names cannot make the same key.
            self.key.push(0xff);
        }
        if let Some(id) = self.ids.get(self.key.as_slice()) {
            return Ok(*id);
        }
        let known = db.prepare_cached(&self.select)?.query_one(params_from_iter(texts.clone()), |row| unsigned(row, 0));
        let id = match known.optional()? {
            Some(id) => id,
            None => db.prepare_cached(&self.insert)?.insert(params_from_iter(texts))? as u64,
        };
        if self.bytes > CACHE_BYTES {
            self.clear_cache();
        }
        self.bytes += self.key.len() + 48;
        self.ids.insert(self.key.as_slice().into(), id);
        Ok(id)
    }

    pub fn clear_cache(&mut self) {
        self.ids.clear();
        self.bytes = 0;
    }
}

/// Caches a number that a query derives from each id's names, such as its group or whether it matches, so that the
/// names are read only once.
pub struct DimensionCache {
    dimension: Dimension,
    select: String,
    /// Each cached value plus one; zero is a miss. It is paged because retention leaves the low ids unused.
    pages: Vec<Option<Box<[u32; Self::PAGE]>>>,
}

impl DimensionCache {
    const PAGE: usize = 1024;

    pub fn new(dimension: Dimension) -> Self {
        Self { dimension, select: dimension.select_by_id(), pages: Vec::new() }
    }

    pub fn dimension(&self) -> Dimension {
        self.dimension
    }

    /// The value for `id`. `compute` gets that id's names, and runs only the first time.
    #[inline]
    pub fn get(&mut self, db: &Connection, id: u64, compute: impl FnOnce(&Record<'_>) -> u32) -> Result<u32> {
        let page = id as usize / Self::PAGE;
        let slot = id as usize % Self::PAGE;
        match self.pages.get(page) {
            Some(Some(page)) if page[slot] > 0 => Ok(page[slot] - 1),
            _ => self.load(db, id, compute),
        }
    }

    #[cold]
    fn load(&mut self, db: &Connection, id: u64, compute: impl FnOnce(&Record<'_>) -> u32) -> Result<u32> {
        let value = db.prepare_cached(&self.select)?.query_one([id as i64], |row| {
            let mut names = Record::default();
            for (at, field) in self.dimension.fields().iter().enumerate() {
                names[*field] = text(row, at)?;
            }
            Ok(compute(&names))
        })?;
        let page = id as usize / Self::PAGE;
        let slot = id as usize % Self::PAGE;
        self.pages.resize(self.pages.len().max(page + 1), None);
        self.pages[page].get_or_insert_with(|| Box::new([0; Self::PAGE]))[slot] = value + 1;
        Ok(value)
    }
}
