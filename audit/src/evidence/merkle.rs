//! The hashes of RFC 6962, and the bytes of a row that a leaf stands for.

use ring::digest::{SHA256, digest};

use crate::{
    Field,
    record::Record,
    row::Number,
    wire::{Input, put_length_prefixed, put_varint},
};

pub type Hash = [u8; 32];

const LEAF_PREFIX: u8 = 0;
const NODE_PREFIX: u8 = 1;
/// Numbers are tagged from here on, and texts from zero.
const FIRST_NUMBER_TAG: u8 = 0x80;

pub fn sha256(bytes: &[u8]) -> Hash {
    let mut hash = Hash::default();
    hash.copy_from_slice(digest(&SHA256, bytes).as_ref());
    hash
}

fn node_hash(left: &Hash, right: &Hash) -> Hash {
    let mut bytes = [NODE_PREFIX; 65];
    bytes[1..33].copy_from_slice(left);
    bytes[33..].copy_from_slice(right);
    sha256(&bytes)
}

/// Hashes rows, in a buffer that it reuses.
#[derive(Default)]
pub struct LeafHasher(Vec<u8>);

impl LeafHasher {
    /// Every field is covered. Absent values add no bytes, and new fields get new tags, so a column that a later
    /// release adds leaves older rows' hashes as they are.
    pub fn hash(&mut self, record: &Record<'_>) -> Hash {
        let out = &mut self.0;
        out.clear();
        out.push(LEAF_PREFIX);
        out.extend_from_slice(&record.id.micros.to_le_bytes());
        out.extend_from_slice(&record.id.tag.to_le_bytes());
        for field in Field::ALL {
            if !record[field].is_empty() {
                out.push(field as u8);
                put_length_prefixed(out, record[field].as_bytes());
            }
        }
        for number in Number::ALL {
            if let Some(value) = if number == Number::Count { Some(record.count() as i64) } else { record[number] } {
                out.push(FIRST_NUMBER_TAG + number as u8);
                put_varint(out, value as u64);
            }
        }
        sha256(out)
    }
}

/// All that is needed to append to a tree: the roots of its full subtrees, from the largest to the smallest.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Frontier {
    size: u64,
    subtrees: Vec<Hash>,
}

impl Frontier {
    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn push(&mut self, leaf: Hash) {
        let kept = self.subtrees.len() - self.size.trailing_ones() as usize;
        let merged = self.subtrees.drain(kept..).rfold(leaf, |right, left| node_hash(&left, &right));
        self.subtrees.push(merged);
        self.size += 1;
    }

    pub fn root(&self) -> Hash {
        let from_right = self.subtrees.iter().rev().copied();
        from_right.reduce(|right, left| node_hash(&left, &right)).unwrap_or_else(|| sha256(&[]))
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        put_varint(out, self.size);
        out.extend_from_slice(self.subtrees.as_flattened());
    }

    pub fn decode(input: &mut Input<'_>) -> Option<Self> {
        let size = input.varint().filter(|size| *size < 1 << 62)?;
        Some(Self { size, subtrees: (0..size.count_ones()).map(|_| input.array()).collect::<Option<_>>()? })
    }
}
