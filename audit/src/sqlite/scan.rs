//! Which of a block's rows match a filter.

use std::ops::Range;

use rusqlite::Connection;

use super::{
    block::{Block, Column, hash},
    dimension::{Dimension, Memo},
    schema::{INLINE, text, unsigned},
};
use crate::{Error, Filter, Result};

pub struct Selector {
    filter: Filter,
    pub micros: Range<u64>,
    /// For the dimensions that the filter constrains.
    memos: Vec<Memo>,
    values: Vec<u64>,
    /// Places in the block of the rows that match so far. `None` stands for all.
    chosen: Option<Vec<u32>>,
}

impl Selector {
    pub fn new(filter: Filter) -> Self {
        let constrained = |dimension: &Dimension| dimension.fields().iter().any(|field| filter.constrains(*field));
        let memos = Dimension::ALL.into_iter().filter(constrained).map(Memo::new).collect();
        Self { micros: filter.micros(), filter, memos, values: Vec::new(), chosen: None }
    }

    /// Chooses among the rows of `block`, cheapest condition first. Returns `false` if none is left.
    pub fn select(&mut self, db: &Connection, block: &Block) -> Result<bool> {
        let Self { filter, micros, memos, values, chosen } = self;
        *chosen = None;
        let mut rows = Narrowing { db, block, values, chosen };
        if block.micros.start < micros.start || block.micros.end > micros.end {
            rows.keep(Column::MICROS, |value| Ok(micros.contains(&value)))?;
        }
        for memo in memos {
            let fields = memo.dimension().fields();
            rows.keep(Column::of(memo.dimension()), |id| {
                Ok(memo.get(db, id, |names| fields.iter().all(|field| filter.admits(*field, names[*field])).into())?
                    == 1)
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
            rows.keep_by_record(field.name(), |row| Ok(filter.admits(field, text(row, 1)?)))?;
        }
        if let Some(id) = filter.id {
            rows.keep_by_record("tag", |row| Ok(unsigned(row, 1)? == id.tag))?;
        }
        Ok(!rows.is_empty())
    }

    /// Replaces `values` with those of the chosen rows.
    pub fn read(&self, db: &Connection, block: &Block, column: Column, values: &mut Vec<u64>) -> Result<()> {
        block.read(db, column, values)?;
        if let Some(chosen) = &self.chosen {
            for (to, from) in chosen.iter().enumerate() {
                values[to] = value_at(values, *from)?;
            }
            values.truncate(chosen.len());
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

struct Narrowing<'a> {
    db: &'a Connection,
    block: &'a Block,
    values: &'a mut Vec<u64>,
    chosen: &'a mut Option<Vec<u32>>,
}

impl Narrowing<'_> {
    fn is_empty(&self) -> bool {
        self.chosen.as_ref().is_some_and(Vec::is_empty)
    }

    fn keep(&mut self, column: Column, mut test: impl FnMut(u64) -> Result<bool>) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        self.block.read(self.db, column, self.values)?;
        let mut kept = Vec::new();
        if let Some(chosen) = self.chosen {
            for place in chosen {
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
        *self.chosen = Some(kept);
        Ok(())
    }

    /// The slow way: reads `column` of `records`, from the first chosen row to the last.
    fn keep_by_record(&mut self, column: &str, test: impl Fn(&rusqlite::Row<'_>) -> Result<bool>) -> Result<()> {
        let [mut first, mut last] = Block::seqs(self.block.number);
        if let Some(chosen) = self.chosen {
            let (Some(from), Some(to)) = (chosen.first(), chosen.last()) else { return Ok(()) };
            self.block.read(self.db, Column::SEQ, self.values)?;
            (first, last) = (value_at(self.values, *from)? as i64, value_at(self.values, *to)? as i64);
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
