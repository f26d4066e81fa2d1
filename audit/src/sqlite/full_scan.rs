//! Reading every row as it is stored, from one snapshot, for `verify`.

use std::path::Path;

use foldhash::HashMap;
use rusqlite::{Connection, OptionalExtension};

use super::{
    block::{BLOCK_ROWS, Columns},
    dimension::Dimension,
    schema::{self, INLINE, column_list, record_columns, text, unsigned},
    tiles,
};
use crate::{
    Id, Result,
    evidence::{FoundRow, LeafHasher, Place, Scan, StoredTile},
    record::Record,
    row::Number,
};

/// The names of this many ids are kept for each dimension.
const CACHED_IDS: usize = 20_000;
/// In [`record_columns`].
const FIRST_REFERENCE: usize = 3;
const FIRST_NUMBER: usize = FIRST_REFERENCE + Dimension::ALL.len();
const FIRST_TEXT: usize = FIRST_NUMBER + Number::ALL.len();

/// By id. `None` for an id that has no sound row.
type Names = HashMap<u64, Option<Vec<String>>>;

pub struct FullScan {
    /// `None` if nothing has been stored yet.
    db: Option<Connection>,
    /// The first block that has not been read. Negative row numbers, which no gateway gives, come last.
    next_block: u64,
    next_seq: u64,
    sealed_blocks: u64,
    hidden: Option<String>,
    names: [Names; 3],
    hasher: LeafHasher,
}

impl FullScan {
    pub fn open(data_dir: &Path) -> Result<Self> {
        let db = schema::open_to_read(&schema::path(data_dir))?;
        db.as_ref().map(|db| db.execute_batch("BEGIN")).transpose()?;
        let next_seq = db.as_ref().map(schema::next_seq).transpose()?.unwrap_or(0);
        let (names, hasher) = Default::default();
        Ok(Self { db, next_block: 0, next_seq, sealed_blocks: 0, hidden: None, names, hasher })
    }
}

impl Scan for FullScan {
    fn heads(&mut self) -> Result<Vec<StoredTile>> {
        self.db.as_ref().map_or(Ok(Vec::new()), tiles::heads)
    }

    fn tiles(&mut self, log: u64, first: u64, limit: u64) -> Result<Vec<StoredTile>> {
        self.db.as_ref().map_or(Ok(Vec::new()), |db| tiles::page(db, log, first, limit))
    }

    fn freeze(&mut self) -> Result<Vec<u64>> {
        Ok(vec![0])
    }

    /// Reads one block, and compares its packed columns with its rows.
    fn next_rows(&mut self, run: u64) -> Result<Vec<FoundRow>> {
        let Some(db) = self.db.as_ref().filter(|_| run == 0) else { return Ok(Vec::new()) };
        let Some(block) = first_block_from(db, self.next_block)? else { return Ok(Vec::new()) };
        self.next_block = block + 1;
        let first = block * BLOCK_ROWS;
        let columns = column_list(record_columns());
        let mut select =
            db.prepare_cached(&format!("SELECT {columns} FROM records WHERE seq BETWEEN ? AND ? ORDER BY seq"))?;
        let mut rows = select.query([first as i64, (first + (BLOCK_ROWS - 1)) as i64])?;
        let mut found = Vec::with_capacity(BLOCK_ROWS as usize);
        let mut packed = Columns::default();
        while let Some(row) = rows.next()? {
            let seq = unsigned(row, 0)?;
            // No id is zero, so a reference of the wrong type finds no names.
            let ids: [u64; 3] = std::array::from_fn(|at| unsigned(row, FIRST_REFERENCE + at).unwrap_or(0));
            for ((dimension, names), id) in Dimension::ALL.into_iter().zip(&mut self.names).zip(ids) {
                load_names(db, dimension, names, id)?;
            }
            let record = read_record(row, &self.names, ids);
            record.iter().for_each(|record| packed.push(seq, ids, record));
            found.push(FoundRow {
                place: Place::seq(seq),
                id: record.as_ref().map_or_else(|| Id { micros: unsigned(row, 1).unwrap_or(0), tag: 0 }, |it| it.id),
                leaf: record.map(|record| self.hasher.hash(&record)),
            });
        }
        let is_sealed = block < self.next_seq / BLOCK_ROWS;
        self.sealed_blocks += u64::from(is_sealed);
        if found.last().is_some_and(|row| row.place.position >= self.next_seq) {
            self.hidden
                .get_or_insert_with(|| format!("the table `counter` hides the rows from seq {} on", self.next_seq));
        } else if is_sealed && !packed.is_stored_as(db, block)? {
            self.hidden.get_or_insert_with(|| format!("the packed columns from seq {first} on do not match the rows"));
        }
        Ok(found)
    }

    fn hidden(&mut self) -> Result<Option<String>> {
        let Some(db) = &self.db else { return Ok(None) };
        let listed = db.query_one("SELECT count(*) FROM blocks", [], |row| unsigned(row, 0))?;
        let surplus = (listed > self.sealed_blocks).then(|| "the table `blocks` lists rows that are not there".into());
        Ok(self.hidden.take().or(surplus))
    }
}

fn first_block_from(db: &Connection, block: u64) -> Result<Option<u64>> {
    let Some(from) = block.checked_mul(BLOCK_ROWS).map(|seq| seq as i64) else { return Ok(None) };
    let mut select = db.prepare_cached("SELECT seq FROM records WHERE seq BETWEEN ? AND ? ORDER BY seq LIMIT 1")?;
    let ranges = if from >= 0 { vec![[from, i64::MAX], [i64::MIN, -1]] } else { vec![[from, -1]] };
    for range in ranges {
        if let Some(seq) = select.query_one(range, |row| unsigned(row, 0)).optional()? {
            return Ok(Some(seq / BLOCK_ROWS));
        }
    }
    Ok(None)
}

fn load_names(db: &Connection, dimension: Dimension, cache: &mut Names, id: u64) -> Result<()> {
    if cache.contains_key(&id) {
        return Ok(());
    }
    if cache.len() >= CACHED_IDS {
        cache.clear();
    }
    let read = |row: &rusqlite::Row<'_>| {
        Ok((0..dimension.fields().len()).map(|at| text(row, at).ok().map(str::to_owned)).collect::<Option<Vec<_>>>())
    };
    cache.insert(id, db.prepare_cached(&dimension.select_by_id())?.query_one([id as i64], read).optional()?.flatten());
    Ok(())
}

/// `None` if a value has the wrong type, or its names are missing.
fn read_record<'a>(row: &'a rusqlite::Row<'_>, names: &'a [Names; 3], ids: [u64; 3]) -> Option<Record<'a>> {
    let mut record = Record::new(Id { micros: unsigned(row, 1).ok()?, tag: unsigned(row, 2).ok()? });
    for ((dimension, names), id) in Dimension::ALL.into_iter().zip(names).zip(ids) {
        for (field, name) in dimension.fields().iter().zip(names.get(&id)?.as_ref()?) {
            record[*field] = name;
        }
    }
    for (number, at) in Number::ALL.into_iter().zip(FIRST_NUMBER..) {
        record[number] = row.get_ref(at).ok()?.as_i64_or_null().ok()?;
    }
    for (field, at) in INLINE.into_iter().zip(FIRST_TEXT..) {
        record[field] = text(row, at).ok()?;
    }
    record[Number::Count].is_some().then_some(record)
}
