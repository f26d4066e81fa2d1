//! A row, or part of one, with borrowed text, and its form in the journal.

use std::ops::{Index, IndexMut};

use crate::{
    Id,
    row::{Field, Number},
    wire::{Input, put_varint},
};

const ELLIPSIS: &str = "…";

/// A row's values, indexed by [`Field`] and [`Number`]. An empty text means that the field is absent.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Record<'a> {
    pub id: Id,
    texts: [&'a str; Field::ALL.len()],
    numbers: [Option<i64>; Number::ALL.len()],
}

impl<'a> Record<'a> {
    pub fn new(id: Id) -> Self {
        Self { id, ..Self::default() }
    }

    /// How many requests the row stands for: one, unless it is folded.
    pub fn count(&self) -> u64 {
        self[Number::Count].map_or(1, |count| count as u64)
    }

    /// Appends the journal's form: the id; which texts and numbers are present, as two sets of bits; the texts'
    /// lengths; the numbers; the texts.
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.id.micros.to_le_bytes());
        out.extend_from_slice(&self.id.tag.to_le_bytes());
        let texts = bitset(self.texts.iter().map(|text| !text.is_empty()));
        put_varint(out, texts);
        put_varint(out, bitset(self.numbers.iter().map(Option::is_some)));
        let kept = set_bits(texts).map(|at| cut(self.texts[at], Field::ALL[at].max_len()));
        for (text, mark) in kept.clone() {
            put_varint(out, (text.len() + mark.len()) as u64);
        }
        for number in self.numbers.iter().flatten() {
            put_varint(out, *number as u64);
        }
        for (text, mark) in kept {
            out.extend_from_slice(text.as_bytes());
            if !mark.is_empty() {
                out.extend_from_slice(mark.as_bytes());
            }
        }
    }

    /// Decodes `encoded` over this record: the id and the fields that it has are replaced, and the others stay. `None`
    /// if it is malformed.
    pub fn overlay(&mut self, encoded: &'a [u8]) -> Option<()> {
        let mut input = Input(encoded);
        self.id = read_id(&mut input)?;
        let texts = input.varint()?;
        let numbers = input.varint()?;
        let mut lengths = [0; Field::ALL.len()];
        for at in set_bits(texts) {
            *lengths.get_mut(at)? = input.varint()? as usize;
        }
        for at in set_bits(numbers) {
            *self.numbers.get_mut(at)? = Some(input.varint()? as i64);
        }
        let mut rest = str::from_utf8(input.0).ok()?;
        for at in set_bits(texts) {
            (self.texts[at], rest) = rest.split_at_checked(lengths[at])?;
        }
        Some(())
    }
}

pub fn read_id(input: &mut Input<'_>) -> Option<Id> {
    Some(Id { micros: input.u64()?, tag: input.u64()? })
}

/// What fits in `max` bytes, and a mark if that is not all.
#[inline]
pub fn cut(text: &str, max: usize) -> (&str, &'static str) {
    if text.len() <= max {
        (text, "")
    } else {
        (&text[..text.floor_char_boundary(max.saturating_sub(ELLIPSIS.len()))], ELLIPSIS)
    }
}

fn bitset(present: impl Iterator<Item = bool>) -> u64 {
    present.enumerate().fold(0, |set, (at, present)| set | u64::from(present) << at)
}

fn set_bits(mut set: u64) -> impl Iterator<Item = usize> + Clone {
    std::iter::from_fn(move || {
        let at = (set != 0).then(|| set.trailing_zeros() as usize)?;
        set &= set - 1;
        Some(at)
    })
}

impl<'a> Index<Field> for Record<'a> {
    type Output = &'a str;

    fn index(&self, field: Field) -> &&'a str {
        &self.texts[field as usize]
    }
}

impl<'a> IndexMut<Field> for Record<'a> {
    fn index_mut(&mut self, field: Field) -> &mut &'a str {
        &mut self.texts[field as usize]
    }
}

impl Index<Number> for Record<'_> {
    type Output = Option<i64>;

    fn index(&self, number: Number) -> &Option<i64> {
        &self.numbers[number as usize]
    }
}

impl IndexMut<Number> for Record<'_> {
    fn index_mut(&mut self, number: Number) -> &mut Option<i64> {
        &mut self.numbers[number as usize]
    }
}
