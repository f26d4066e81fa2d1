//! A tile: the list of up to 1024 consecutive rows of one tree.
//!
//! A root alone says only that something differs, and nothing once a row has expired. With each row's place, time and
//! fingerprint, `verify` can name the row and tell retention from removal. Each tile holds the digest of the one before,
//! so a checkpoint vouches for them all.

use std::{fmt, time::Duration};

use super::{
    Checkpoint, PublicKey,
    checkpoint::Statement,
    merkle::{Frontier, Hash, sha256},
};
use crate::wire::{Input, put_varint};

pub const TILE_ROWS: u64 = 1024;
pub const DAY_MICROS: u64 = 86_400_000_000;
/// How much longer than its rows ClickHouse keeps a tile, since it removes neither at once.
pub const TILE_GRACE: Duration = Duration::from_hours(24);
const FORMAT: u8 = 1;

/// The start of a leaf's hash. To find another row with the same one takes 2^96 tries.
pub type Fingerprint = [u8; 12];

pub fn fingerprint(leaf: &Hash) -> Fingerprint {
    std::array::from_fn(|at| leaf[at])
}

/// Where a row is in its store: `run` and `position` in ClickHouse, zero and `seq` in SQLite.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub struct Place {
    pub run: u64,
    pub position: u64,
}

impl Place {
    pub fn seq(position: u64) -> Self {
        Self { run: 0, position }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.run {
            0 => write!(f, "seq {}", self.position as i64),
            run => write!(f, "run {run}, position {}", self.position),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Entry {
    pub place: Place,
    pub micros: u64,
    pub fingerprint: Fingerprint,
}

impl Entry {
    pub fn matches(&self, leaf: &Hash) -> bool {
        self.fingerprint == fingerprint(leaf)
    }
}

/// The rows of one run and one day that an earlier release had stored when the tree began.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LegacyRows {
    pub run: u64,
    pub day: u64,
    pub count: u64,
    pub first_position: u64,
    pub last_position: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Tile {
    pub log: u64,
    /// The tree before this tile.
    pub before: Frontier,
    /// The digest of the tile before.
    pub previous: Hash,
    /// The latest time of any row before this tile.
    pub newest_before: u64,
    /// Only in a tree's first tile.
    pub legacy: Vec<LegacyRows>,
    pub entries: Vec<Entry>,
}

impl Tile {
    /// The index of its first row in the tree.
    pub fn start(&self) -> u64 {
        self.before.size()
    }

    pub fn end(&self) -> u64 {
        self.start() + self.entries.len() as u64
    }

    pub fn newest(&self) -> u64 {
        self.entries.iter().map(|entry| entry.micros).fold(self.newest_before, u64::max)
    }

    /// The digest that it had when it held `rows` entries.
    pub fn digest(&self, rows: usize) -> Hash {
        sha256(&self.encode(rows))
    }

    pub fn encode(&self, rows: usize) -> Vec<u8> {
        let mut out = Vec::with_capacity(1024 + rows * 20);
        out.push(FORMAT);
        out.extend_from_slice(&self.log.to_le_bytes());
        self.before.encode(&mut out);
        out.extend_from_slice(&self.previous);
        put_varint(&mut out, self.newest_before);
        put_varint(&mut out, self.legacy.len() as u64);
        for rows in &self.legacy {
            for number in [rows.run, rows.day, rows.count, rows.first_position, rows.last_position] {
                put_varint(&mut out, number);
            }
        }
        let mut last = Entry::default();
        for entry in &self.entries[..rows] {
            // A step forward within the run, or zero and then the whole place.
            let step = entry.place.position.saturating_sub(last.place.position);
            if entry.place.run == last.place.run && step > 0 {
                put_varint(&mut out, step);
            } else {
                [0, entry.place.run, entry.place.position].into_iter().for_each(|number| put_varint(&mut out, number));
            }
            // Rows are stored as their calls end, so time also steps back. The sign goes in the lowest bit.
            let later = entry.micros.wrapping_sub(last.micros) as i64;
            put_varint(&mut out, ((later << 1) ^ (later >> 63)) as u64);
            out.extend_from_slice(&entry.fingerprint);
            last = *entry;
        }
        out
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut input = Input(bytes.strip_prefix(&[FORMAT])?);
        let mut tile = Self {
            log: input.u64()?,
            before: Frontier::decode(&mut input)?,
            previous: input.array()?,
            newest_before: input.varint()?,
            ..Self::default()
        };
        for _ in 0..input.varint()? {
            tile.legacy.push(LegacyRows {
                run: input.varint()?,
                day: input.varint()?,
                count: input.varint()?,
                first_position: input.varint()?,
                last_position: input.varint()?,
            });
        }
        let mut last = Entry::default();
        while !input.0.is_empty() && tile.entries.len() < TILE_ROWS as usize {
            last.place = match input.varint()? {
                0 => Place { run: input.varint()?, position: input.varint()? },
                step => Place { position: last.place.position.checked_add(step)?, ..last.place },
            };
            let later = input.varint()?;
            last.micros = last.micros.wrapping_add((later >> 1) ^ (later & 1).wrapping_neg());
            last.fingerprint = input.array()?;
            tile.entries.push(last);
        }
        input.0.is_empty().then_some(tile)
    }
}

/// A tile as a store holds it. Nothing in one that was read can be trusted yet.
#[derive(Debug, Clone)]
pub struct StoredTile {
    pub log: u64,
    pub number: u64,
    /// The signed note that covers the tree up to this tile's end.
    pub checkpoint: String,
    pub public_key: Vec<u8>,
    pub body: Vec<u8>,
}

impl StoredTile {
    /// `None` if it cannot be read, or is another tile than it is filed as.
    pub fn tile(&self) -> Option<Tile> {
        let start = self.number.checked_mul(TILE_ROWS)?;
        Tile::decode(&self.body).filter(|tile| (tile.log, tile.start()) == (self.log, start))
    }

    /// What its checkpoint says, for a store to file it by. Only for a tile that was just signed.
    pub fn says(&self) -> Option<Statement> {
        Checkpoint::parse(&self.checkpoint).map(|checkpoint| checkpoint.says)
    }

    /// Its checkpoint and the key that signed it, if the signature holds and is for this very tile.
    pub fn signed(&self) -> Option<(Checkpoint, PublicKey)> {
        let key = PublicKey(self.public_key.as_slice().try_into().ok()?);
        let checkpoint = Checkpoint::parse(&self.checkpoint)?;
        let fits = checkpoint.says.log == self.log && checkpoint.says.tiles == sha256(&self.body);
        (fits && checkpoint.is_signed_by(&key)).then_some((checkpoint, key))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn entries_survive_encoding(rows in prop::collection::vec((0..3u64, any::<u64>(), any::<u64>()), 0..40)) {
            let entry = |(run, position, micros)| Entry { place: Place { run, position }, micros, fingerprint: [7; 12] };
            let tile = Tile { entries: rows.into_iter().map(entry).collect(), ..Tile::default() };
            prop_assert_eq!(Tile::decode(&tile.encode(tile.entries.len())), Some(tile));
        }
    }
}
