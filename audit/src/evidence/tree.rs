//! A gateway's own tree: what it must remember to go on appending.
//!
//! It is saved within the journal's checkpoint, so a batch that is shipped again gives the same leaves. It is never
//! taken from the store, where a tail may have been cut while the gateway was stopped.

use std::path::Path;

use super::{
    Checkpoint, LeafHasher, LegacyRows, Place, SigningKey, StoredTile, TILE_ROWS, Tile,
    checkpoint::{Statement, origin_name},
    merkle::{Frontier, sha256},
    tile::{Entry, fingerprint},
};
use crate::{
    Id, Intent, Outcome, Result,
    id::{now_micros, random},
    journal::Position,
    record::Record,
    wire::{Input, put_length_prefixed, put_varint},
};

#[derive(Debug, Clone)]
pub struct Tree {
    /// From [`store_name`]. Another store gets another tree.
    pub store: String,
    pub node: String,
    /// The tile with the last row.
    pub tile: Tile,
    frontier: Frontier,
    /// A run, and the position up to which its rows are in the tree, or were stored before it began.
    pub floor: (u64, Position),
    /// The batch that the store may have been sent.
    pub pending: Pending,
    /// The trees that this `data_dir` had before, oldest first.
    pub earlier: Vec<u64>,
    /// As in [`Statement`].
    pub retention: Option<u64>,
    pub expired: u64,
}

/// Tells a batch from any other.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Pending {
    /// Zero if there is no such batch.
    pub rows: u64,
    pub run: u64,
    pub last: Position,
}

pub const EMBEDDED_STORE: &str = "sqlite";

/// Tells stores apart. A server's address is no part of it, since that changes while the table stays.
pub fn store_name(config: &config::Audit) -> String {
    config.clickhouse.as_ref().map_or(EMBEDDED_STORE.into(), |it| format!("clickhouse {}.{}", it.database, it.table))
}

pub fn retention_micros(config: &config::Audit) -> Option<u64> {
    config.retention.map(|retention| u64::try_from(retention.as_micros()).unwrap_or(u64::MAX))
}

/// The time before which a row has expired under `retention`. ClickHouse counts whole seconds, by its own clock.
pub fn expiry_under(retention: Option<u64>) -> u64 {
    let leeway = |retention: u64| 1_000_000 + (retention / 100).min(60_000_000);
    retention.map_or(0, |retention| (now_micros() + leeway(retention)).saturating_sub(retention))
}

impl Tree {
    pub fn new(config: &config::Audit, legacy: Vec<LegacyRows>) -> Self {
        // The list of older rows must not expire before they do.
        let newest_before = if legacy.is_empty() { 0 } else { now_micros() };
        Self {
            store: store_name(config),
            node: origin_name(&config.node),
            tile: Tile { log: random(), legacy, newest_before, ..Tile::default() },
            frontier: Frontier::default(),
            floor: Default::default(),
            pending: Pending::default(),
            earlier: Vec::new(),
            retention: retention_micros(config),
            expired: 0,
        }
    }

    pub fn size(&self) -> u64 {
        self.frontier.size()
    }

    /// Notes that the retention in force has had its way until now.
    pub fn let_expire(&mut self) {
        self.expired = self.expired.max(self.retention.map_or(0, |retention| now_micros().saturating_sub(retention)));
    }

    /// Signs the last tile, of a store that has acknowledged `stored` rows.
    pub fn sign(&self, key: &SigningKey, stored: u64) -> (Checkpoint, StoredTile) {
        let body = self.tile.encode(self.tile.entries.len());
        let statement = Statement {
            node: self.node.clone(),
            log: self.tile.log,
            size: self.size(),
            root: self.frontier.root(),
            time: now_micros(),
            tiles: sha256(&body),
            stored: stored.min(self.size()),
            newest: self.tile.newest(),
            retention: self.retention,
            expired: self.expired,
        };
        let checkpoint = statement.sign(key);
        let tile = StoredTile {
            log: self.tile.log,
            number: self.tile.start() / TILE_ROWS,
            checkpoint: checkpoint.to_string(),
            public_key: key.public().0.into(),
            body,
        };
        (checkpoint, tile)
    }

    /// The saved form, with the latest checkpoint for `verify`, which may not have the key.
    pub fn encode(&self, checkpoint: &Checkpoint) -> Vec<u8> {
        let mut out = Vec::new();
        for text in [&checkpoint.to_string(), &self.store] {
            put_length_prefixed(&mut out, text.as_bytes());
        }
        self.frontier.encode(&mut out);
        let Pending { rows, run, last } = self.pending;
        let numbers = [self.floor.0, self.floor.1.0, rows, run, last.0, self.earlier.len() as u64];
        numbers.iter().chain(&self.earlier).for_each(|number| put_varint(&mut out, *number));
        out.extend(self.tile.encode(self.tile.entries.len()));
        out
    }

    pub fn decode(bytes: &[u8]) -> Option<(Self, Checkpoint)> {
        let mut input = Input(bytes);
        let checkpoint = Checkpoint::parse(input.text()?)?;
        let tree = Self {
            store: input.text()?.into(),
            frontier: Frontier::decode(&mut input)?,
            floor: (input.varint()?, Position(input.varint()?)),
            pending: Pending { rows: input.varint()?, run: input.varint()?, last: Position(input.varint()?) },
            earlier: (0..input.varint()?).map(|_| input.varint()).collect::<Option<_>>()?,
            tile: Tile::decode(input.0)?,
            node: checkpoint.says.node.clone(),
            retention: checkpoint.says.retention,
            expired: checkpoint.says.expired,
        };
        Some((tree, checkpoint))
    }
}

/// A copy of the tree to which a store appends one batch. It counts only if the store then succeeds.
pub struct Sealing<'a> {
    pub(super) tree: Tree,
    key: &'a SigningKey,
    /// The rows up to this position are not to be added.
    pub floor: Position,
    /// As in [`Statement`].
    stored: u64,
    hasher: LeafHasher,
    filled: Vec<StoredTile>,
    is_signed: bool,
}

impl<'a> Sealing<'a> {
    /// `is_atomic` is whether the store takes the rows and their tiles in one transaction.
    pub(super) fn new(tree: Tree, key: &'a SigningKey, floor: Position, is_atomic: bool) -> Self {
        let stored = if is_atomic { u64::MAX } else { tree.size() };
        Self { tree, key, floor, stored, hasher: LeafHasher::default(), filled: Vec::new(), is_signed: true }
    }

    /// The place of the last row of the tree.
    pub fn last_place(&self) -> Option<Place> {
        self.tree.tile.entries.last().map(|entry| entry.place)
    }

    pub fn push(&mut self, place: Place, record: &Record<'_>) {
        if self.tree.tile.entries.len() == TILE_ROWS as usize {
            self.start_tile();
        }
        let leaf = self.hasher.hash(record);
        self.tree.tile.entries.push(Entry { place, micros: record.id.micros, fingerprint: fingerprint(&leaf) });
        self.tree.frontier.push(leaf);
        self.is_signed = false;
    }

    #[cold]
    fn start_tile(&mut self) {
        let (checkpoint, signed) = self.tree.sign(self.key, self.stored);
        self.filled.extend((!self.is_signed).then_some(signed));
        self.tree.tile = Tile {
            log: self.tree.tile.log,
            before: self.tree.frontier.clone(),
            previous: checkpoint.says.tiles,
            newest_before: checkpoint.says.newest,
            legacy: Vec::new(),
            entries: Vec::with_capacity(TILE_ROWS as usize),
        };
    }

    /// The tiles that have changed, signed.
    pub fn take_tiles(&mut self) -> Vec<StoredTile> {
        if !std::mem::replace(&mut self.is_signed, true) {
            self.filled.push(self.tree.sign(self.key, self.stored).1);
        }
        std::mem::take(&mut self.filled)
    }
}

/// Does all that storing `rows` rows like this one adds for the tree: their hashes, the tiles and their signatures.
#[doc(hidden)]
pub fn seal_for_benchmark(data_dir: &Path, intent: &Intent<'_>, outcome: &Outcome<'_>, rows: u64) -> Result<()> {
    let config = config::Audit::default();
    let key = SigningKey::load_or_create(&config, data_dir)?;
    let mut sealing = Sealing::new(Tree::new(&config, Vec::new()), &key, Position::default(), true);
    let mut record = Record::new(Id::generate());
    intent.fill(&mut record);
    outcome.fill(&mut record);
    for seq in 0..rows {
        record.id.micros += 1;
        sealing.push(Place::seq(seq), &record);
        if (seq + 1).is_multiple_of(TILE_ROWS) {
            std::hint::black_box(sealing.take_tiles());
        }
    }
    Ok(())
}
