//! Blocks: for each run of 4096 row numbers, what queries need of the rows, as packed columns.

use std::ops::Range;

use rusqlite::{Connection, OptionalExtension, params};

use super::{
    dimension::Dimension,
    schema::{column_list, next_seq, text, unsigned},
};
use crate::{Error, Field, Result, record::Record, row::Number, wire::Input};

pub const BLOCK_ROWS: u64 = 4096;

/// Texts of `records` that have a column of hashes, which finds an exact value without reading the rows.
pub const HASHED: [Field; 5] = [Field::TraceId, Field::RequestId, Field::Address, Field::Session, Field::ArgsDigest];
const COLUMNS: usize = 7 + HASHED.len();

/// One of the packed columns of a block.
#[derive(Debug, Clone, Copy)]
pub struct Column(usize);

impl Column {
    pub const SEQ: Self = Self(0);
    pub const MICROS: Self = Self(1);
    pub const COUNT: Self = Self(5);
    /// `total_us` plus one, or zero if it is not known.
    pub const TOTAL: Self = Self(6);

    pub fn of(dimension: Dimension) -> Self {
        Self(2 + dimension as usize)
    }

    pub fn hash_of(field: Field) -> Option<Self> {
        HASHED.iter().position(|hashed| *hashed == field).map(|at| Self(7 + at))
    }

    /// The key in `block_columns`. The column comes first, so that a scan of one column reads adjacent rows.
    fn row_id(self, block: u64) -> i64 {
        ((self.0 as i64) << 48) + block as i64
    }
}

/// FNV-1a, folded to 16 bits.
pub fn hash(text: &str) -> u64 {
    let hash = text.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    u64::from((hash >> 16) ^ (hash & 0xffff))
}

/// A block as a query sees it: enough to skip it by time, or to read its columns.
#[derive(Debug, Clone)]
pub struct Block {
    pub number: u64,
    /// The range of time that covers all its rows.
    pub micros: Range<u64>,
    /// The last block has no packed columns until it is full, so they are made from its rows.
    open: Option<Box<Columns>>,
}

impl Block {
    /// The blocks that have rows in `micros`, in the order in which they were stored, from block `first` on.
    pub fn list(db: &Connection, micros: &Range<u64>, first: u64) -> Result<Vec<Self>> {
        let sql = "SELECT id, min_micros, max_micros FROM blocks WHERE id >= ? AND max_micros >= ? AND min_micros < ?";
        let mut blocks: Vec<Self> = db
            .prepare_cached(sql)?
            .query_map([first, micros.start, micros.end].map(|value| value as i64), |row| {
                Ok(Self { number: unsigned(row, 0)?, micros: unsigned(row, 1)?..unsigned(row, 2)? + 1, open: None })
            })?
            .collect::<Result<_, _>>()?;
        let number = next_seq(db)? / BLOCK_ROWS;
        let columns = Columns::of_rows(db, number)?;
        let covered = columns.micros().filter(|covered| covered.start < micros.end && micros.start < covered.end);
        blocks.extend(covered.map(|micros| Self { number, micros, open: Some(Box::new(columns)) }));
        Ok(blocks)
    }

    /// The first and the last row number of block `number`.
    pub fn seq_range(number: u64) -> [i64; 2] {
        [number * BLOCK_ROWS, (number + 1) * BLOCK_ROWS - 1].map(|seq| seq as i64)
    }

    /// Replaces `values` with those of `column`. It is left empty if retention has removed the block since it was
    /// listed.
    pub fn read(&self, db: &Connection, column: Column, values: &mut Vec<u64>) -> Result<()> {
        values.clear();
        if let Some(open) = &self.open {
            values.extend_from_slice(&open.0[column.0]);
            return Ok(());
        }
        let valid = db
            .prepare_cached("SELECT packed FROM block_columns WHERE id = ?")?
            .query_one([column.row_id(self.number)], |row| Ok(unpack(row.get_ref(0)?.as_blob()?, values).is_some()))
            .optional()?;
        if valid == Some(false) { Err(Error::Damaged("a block's column cannot be read")) } else { Ok(()) }
    }
}

/// All the columns of one block, unpacked.
#[derive(Debug, Clone, Default)]
pub struct Columns([Vec<u64>; COLUMNS]);

impl Columns {
    /// Rebuilds the columns from the block's rows in `records`.
    pub fn of_rows(db: &Connection, block: u64) -> Result<Self> {
        let hashed = column_list(HASHED.map(Field::name));
        let mut select = db.prepare_cached(&format!(
            "SELECT seq, micros, caller, target, verdict, count, total_us, {hashed} FROM records WHERE seq BETWEEN ? AND ?"
        ))?;
        let mut rows = select.query(Block::seq_range(block))?;
        let mut columns = Self::default();
        while let Some(row) = rows.next()? {
            let mut record = Record::default();
            record.id.micros = unsigned(row, 1)?;
            record[Number::Count] = row.get(5)?;
            record[Number::TotalUs] = row.get(6)?;
            for (field, at) in HASHED.into_iter().zip(7..) {
                record[field] = text(row, at)?;
            }
            columns.push(unsigned(row, 0)?, [unsigned(row, 2)?, unsigned(row, 3)?, unsigned(row, 4)?], &record);
        }
        Ok(columns)
    }

    pub fn push(&mut self, seq: u64, [caller, target, verdict]: [u64; 3], record: &Record<'_>) {
        let total = record[Number::TotalUs].map_or(0, |total| (total as u64).wrapping_add(1));
        let numbers = [seq, record.id.micros, caller, target, verdict, record.count(), total];
        let values = numbers.into_iter().chain(HASHED.map(|field| hash(record[field])));
        self.0.iter_mut().zip(values).for_each(|(column, value)| column.push(value));
    }

    fn micros(&self) -> Option<Range<u64>> {
        let micros = &self.0[Column::MICROS.0];
        Some(*micros.iter().min()?..micros.iter().max()?.saturating_add(1))
    }

    /// Whether [`Columns::seal`] has stored just these columns for `block`.
    pub fn is_stored_as(&self, db: &Connection, block: u64) -> Result<bool> {
        let micros = self.micros().unwrap_or(0..1);
        let bounds = [block, micros.start, micros.end - 1].map(|value| value as i64);
        let mut listed =
            db.prepare_cached("SELECT 1 FROM blocks WHERE id = ? AND min_micros = ? AND max_micros = ?")?;
        let mut stored = db.prepare_cached("SELECT 1 FROM block_columns WHERE id = ? AND packed = ?")?;
        for (column, values) in self.0.iter().enumerate() {
            if !stored.exists(params![Column(column).row_id(block), pack(values)])? {
                return Ok(false);
            }
        }
        Ok(listed.exists(bounds)?)
    }

    /// Stores the columns in place of any that `block` had, and empties them.
    pub fn seal(&mut self, db: &Connection, block: u64) -> Result<()> {
        let ids = (0..COLUMNS).map(|column| Column(column).row_id(block));
        let Some(micros) = self.micros() else {
            db.prepare_cached("DELETE FROM blocks WHERE id = ?")?.execute([block as i64])?;
            let mut delete = db.prepare_cached("DELETE FROM block_columns WHERE id = ?")?;
            return Ok(ids.into_iter().try_for_each(|id| delete.execute([id]).map(drop))?);
        };
        let bounds = [block, micros.start, micros.end - 1].map(|value| value as i64);
        db.prepare_cached("INSERT OR REPLACE INTO blocks VALUES (?, ?, ?)")?.execute(bounds)?;
        let mut insert = db.prepare_cached("INSERT OR REPLACE INTO block_columns VALUES (?, ?)")?;
        for (id, values) in ids.zip(&mut self.0) {
            insert.execute(params![id, pack(values)])?;
            values.clear();
        }
        Ok(())
    }
}

/// The count (16 bits), the least value (64 bits) and a width of 0, 1, 2, 4 or 8 bytes; then each value's excess over
/// the least, in that width. All are little-endian.
fn pack(values: &[u64]) -> Vec<u8> {
    fn put_offsets<const WIDTH: usize>(values: &[u64], least: u64, out: &mut Vec<u8>) {
        out.push(WIDTH as u8);
        values.iter().for_each(|value| out.extend_from_slice(&(value - least).to_le_bytes()[..WIDTH]));
    }
    let least = values.iter().copied().min().unwrap_or(0);
    let mut out = [(values.len() as u16).to_le_bytes().as_slice(), &least.to_le_bytes()].concat();
    match values.iter().max().map_or(0, |most| most - least) {
        0 => put_offsets::<0>(values, least, &mut out),
        1..=0xff => put_offsets::<1>(values, least, &mut out),
        0x100..=0xffff => put_offsets::<2>(values, least, &mut out),
        0x1_0000..=0xffff_ffff => put_offsets::<4>(values, least, &mut out),
        _ => put_offsets::<8>(values, least, &mut out),
    }
    out
}

fn unpack(packed: &[u8], values: &mut Vec<u64>) -> Option<()> {
    fn widen<const WIDTH: usize>(bytes: &[u8], least: u64, values: &mut Vec<u64>) {
        values.extend(bytes.as_chunks::<WIDTH>().0.iter().map(|offset| {
            let mut whole = [0; 8];
            whole[..WIDTH].copy_from_slice(offset);
            least.wrapping_add(u64::from_le_bytes(whole))
        }));
    }
    let mut input = Input(packed);
    let count = usize::from(u16::from_le_bytes(input.array()?));
    let least = input.u64()?;
    match input.byte()? {
        0 => values.resize(count, least),
        1 => widen::<1>(input.0, least, values),
        2 => widen::<2>(input.0, least, values),
        4 => widen::<4>(input.0, least, values),
        8 => widen::<8>(input.0, least, values),
        _ => return None,
    }
    (values.len() == count).then_some(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn columns_survive_packing(least: u32, shift in 1..=64u32, noise in prop::collection::vec(any::<u64>(), 1..50)) {
            let values: Vec<u64> = noise.iter().map(|n| u64::from(least) + n.unbounded_shr(shift)).collect();
            let mut unpacked = Vec::new();
            prop_assert_eq!(unpack(&pack(&values), &mut unpacked), Some(()));
            prop_assert_eq!(unpacked, values);
        }
    }
}
