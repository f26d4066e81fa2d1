//! Which of a block's rows match a filter.

use std::ops::Range;

use rusqlite::Connection;

use super::{
    block::{Block, Column, hash},
    dimension::{Dimension, DimensionCache},
    schema::{INLINE, text, unsigned},
};
use crate::{Error, Field, Filter, Result};

/// Applies a filter to one block at a time, and remembers which of its rows matched.
pub struct Selector {
    filter: Filter,
    pub micros: Range<u64>,
    /// Whether each id matches, for the dimensions that the filter constrains.
    caches: Vec<DimensionCache>,
    values: Vec<u64>,
    /// The selection vector: indexes in the block of the rows that match so far. `None` stands for all.
    selection: Option<Vec<u32>>,
}

impl Selector {
    pub fn new(mut filter: Filter) -> Self {
        if filter.constrains(Field::FaultId) {
            // The packed columns tell this much, so only the rows that some fault hit are read.
            filter.faulted.get_or_insert(true);
        }
        let constrained = |dimension: &Dimension| dimension.fields().iter().any(|field| filter.constrains(*field));
        let caches = Dimension::ALL.into_iter().filter(constrained).map(DimensionCache::new).collect();
        Self { micros: filter.micros(), filter, caches, values: Vec::new(), selection: None }
    }

    /// Chooses among the rows of `block`, cheapest condition first. Returns `false` if none is left.
    pub fn select(&mut self, db: &Connection, block: &Block) -> Result<bool> {
        let Self { filter, micros, caches, values, selection } = self;
        *selection = None;
        let mut rows = Narrowing { db, block, values, selection };
        if block.micros.start < micros.start || block.micros.end > micros.end {
            rows.keep(Column::MICROS, |value| Ok(micros.contains(&value)))?;
        }
        for cache in caches {
            let fields = cache.dimension().fields();
            rows.keep(Column::of(cache.dimension()), |id| {
                Ok(cache.get(db, id, |names| fields.iter().all(|field| filter.matches_in(*field, names)).into())? == 1)
            })?;
        }
        if let Some(limit) = filter.slower_than_us() {
            rows.keep(Column::TOTAL, |total| Ok(total > limit + 1))?;
        }
        for field in INLINE.into_iter().filter(|field| filter.constrains(*field)) {
            let hashes: Option<Vec<u64>> =
                filter.texts[&field].iter().map(|pattern| pattern.exact().map(hash)).collect();
            if let (Some(column), Some(hashes)) = (Column::hash_of(field), hashes) {
                rows.keep(column, |value| Ok(hashes.contains(&value)))?;
            }
            rows.keep_by_record(field.name(), |row| Ok(filter.matches_field(field, text(row, 1)?)))?;
        }
        if let Some(id) = filter.id {
            rows.keep_by_record("tag", |row| Ok(unsigned(row, 1)? == id.tag))?;
        }
        Ok(!rows.is_empty())
    }

    /// Replaces `values` with what `column` holds for the selected rows.
    pub fn read(&self, db: &Connection, block: &Block, column: Column, values: &mut Vec<u64>) -> Result<()> {
        block.read(db, column, values)?;
        if let Some(selection) = &self.selection {
            for (to, from) in selection.iter().enumerate() {
                values[to] = value_at(values, *from)?;
            }
            values.truncate(selection.len());
        }
        Ok(())
    }
}

fn value_at(values: &[u64], place: u32) -> Result<u64> {
    match values.get(place as usize) {
        Some(value) => Ok(*value),
        None => Err(Error::Damaged("a block's columns differ in length")),
    }
}

/// A selection in the making, from which each condition removes rows.
struct Narrowing<'a> {
    db: &'a Connection,
    block: &'a Block,
    values: &'a mut Vec<u64>,
    selection: &'a mut Option<Vec<u32>>,
}

impl Narrowing<'_> {
    fn is_empty(&self) -> bool {
        self.selection.as_ref().is_some_and(Vec::is_empty)
    }

    fn keep(&mut self, column: Column, mut test: impl FnMut(u64) -> Result<bool>) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        self.block.read(self.db, column, self.values)?;
        let mut kept = Vec::new();
        if let Some(selection) = self.selection {
            for place in selection {
                if test(value_at(self.values, *place)?)? {
                    kept.push(*place);
                }
            }
        } else {
            for (value, place) in self.values.iter().zip(0..) {
                if test(*value)? {
                    kept.push(place);
                }
            }
        }
        *self.selection = Some(kept);
        Ok(())
    }

    /// The slow way: reads `column` of `records`, from the first chosen row to the last.
    fn keep_by_record(&mut self, column: &str, test: impl Fn(&rusqlite::Row<'_>) -> Result<bool>) -> Result<()> {
        let [mut first, mut last] = Block::seq_range(self.block.number);
        if let Some(selection) = self.selection {
            let (Some(from), Some(to)) = (selection.first(), selection.last()) else { return Ok(()) };
            self.block.read(self.db, Column::SEQ, self.values)?;
            first = value_at(self.values, *from)? as i64;
            last = value_at(self.values, *to)? as i64;
        }
        let mut select =
            self.db.prepare_cached(&format!("SELECT seq, {column} FROM records WHERE seq BETWEEN ? AND ?"))?;
        let mut rows = select.query([first, last])?;
        let mut passed = Vec::new();
        while let Some(row) = rows.next()? {
            if test(row)? {
                passed.push(unsigned(row, 0)?);
            }
        }
        self.keep(Column::SEQ, |seq| Ok(passed.binary_search(&seq).is_ok()))
    }
}
