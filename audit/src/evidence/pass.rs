//! Holds a store's rows to its tiles, and the tiles to checkpoints from outside the store, in one pass.

use std::{collections::VecDeque, ops::Range, sync::Arc};

use foldhash::HashMap;

use super::{
    DAY_MICROS, Entry, Finding, FindingKind, FoundRow, LegacyRows, Place, PublicKey, Report, Scan, StoredTile,
    TILE_GRACE, Tile,
    checkpoint::Statement,
    merkle::{Frontier, Hash},
    report::{Differences, Missing},
    tree::expiry_under,
};
use crate::{Result, id::time_of};

const TILES_PER_PAGE: u64 = 64;

/// A checkpoint from outside the store.
pub(super) struct Pin {
    pub says: Statement,
    /// Whether the caller gave it. Then its own retention holds, whatever has been signed or configured since.
    pub is_given: bool,
    /// Whether it vouches for its tree, whichever key signed the tiles.
    pub is_trusted: bool,
}

/// What is known of one tree before its tiles are read.
#[derive(Default)]
pub(super) struct Expected {
    origin: Option<String>,
    pub pins: Vec<Pin>,
    /// The rows that must be there, and those that were signed, before the pass began.
    stored: u64,
    signed: u64,
    pub last_tile: Option<u64>,
    pub first_position: u64,
}

impl Expected {
    pub fn note(&mut self, says: &Statement) {
        self.origin.get_or_insert_with(|| says.origin());
        self.stored = self.stored.max(says.stored);
        self.signed = self.signed.max(says.size);
    }
}

pub(super) struct Pass<'a> {
    pub scan: &'a mut dyn Scan,
    /// The keys to trust.
    pub keys: &'a [PublicKey],
    pub differences: Differences,
    /// By run and day. The counts go down as rows are met. `None` if the store has never had a tree.
    pub legacy: Option<HashMap<(u64, u64), LegacyRows>>,
    /// By run.
    pub unread: HashMap<u64, VecDeque<FoundRow>>,
    /// The latest time before which any gateway has allowed rows to go.
    pub expired: u64,
    /// The retention under which the store removes rows by itself.
    pub ttl: Option<u64>,
}

/// How far the pass is in one tree.
struct Walk<'a> {
    log: u64,
    origin: Arc<str>,
    expected: &'a Expected,
    /// The pins that no tile has reached yet.
    pins: &'a [Pin],
    /// At `n`, the earliest [`Pin::expiry`] among the last `n` pins.
    expiries: Vec<u64>,
    /// The rows that tiles have listed.
    size: u64,
    /// The rows that the tree should have, as far as is known.
    end: u64,
    /// The digest of the last tile, and the tree after it if all of its rows were there.
    previous: Option<(Hash, Option<Frontier>)>,
    /// From this row on, no trusted key has vouched for the tiles. With the key that signed them.
    unvouched: Option<(u64, PublicKey)>,
    newest: u64,
    /// The absent rows of a batch that the store had not acknowledged. It has either all of them or none.
    in_flight: Vec<Missing>,
    has_batch_landed: bool,
}

impl<'a> Walk<'a> {
    fn new(log: u64, expected: &'a Expected) -> Self {
        let mut earliest = u64::MAX;
        let expiries = expected.pins.iter().rev().map(|pin| {
            earliest = earliest.min(pin.expiry());
            earliest
        });
        Self {
            expiries: [u64::MAX].into_iter().chain(expiries).collect(),
            log,
            origin: expected.origin.clone().unwrap_or_else(|| format!("the tree {log:016x}")).into(),
            expected,
            pins: &expected.pins,
            size: 0,
            end: expected.stored,
            previous: None,
            unvouched: None,
            newest: 0,
            in_flight: Vec::new(),
            has_batch_landed: false,
        }
    }

    /// Takes the pins of up to `size` rows.
    fn take_pins(&mut self, size: u64) -> &'a [Pin] {
        let (reached, rest) = self.pins.split_at(self.pins.partition_point(|pin| pin.says.size <= size));
        self.pins = rest;
        reached
    }

    /// The time before which the pins that are still ahead allow rows to be gone.
    fn allowed_expiry(&self) -> u64 {
        self.expiries[self.pins.len()]
    }

    fn rewritten(&self, rows: Range<u64>, why: impl Into<String>) -> Finding {
        Finding::about(FindingKind::Rewritten, &self.origin, rows).because(why)
    }
}

impl Pin {
    /// The time before which it allows rows to be gone.
    fn expiry(&self) -> u64 {
        if self.is_given { self.says.expired.max(expiry_under(self.says.retention)) } else { u64::MAX }
    }
}

impl Pass<'_> {
    /// Checks the trees, and then that `runs` have no other rows.
    pub fn run(mut self, mut trees: Vec<(u64, Expected)>, runs: Vec<u64>) -> Result<Report> {
        // Where two trees share a run, the one that began first has its earlier rows.
        trees.sort_by_key(|(_, tree)| tree.first_position);
        let mut ends = HashMap::default();
        for (log, mut tree) in trees {
            tree.pins.sort_by_key(|pin| pin.says.size);
            let mut walk = Walk::new(log, &tree);
            self.check_tree(&mut walk)?;
            ends.insert(walk.origin, walk.end);
        }
        for run in runs {
            while let Some(row) = self.next_row(Place { run, position: u64::MAX })? {
                self.stray(row);
            }
        }
        self.differences.pair_up();
        let mut report = self.differences.report;
        for finding in report.findings.iter_mut().filter(|finding| finding.kind == FindingKind::Removed) {
            let end = finding.origin.as_ref().and_then(|origin| ends.get(origin));
            if finding.rows.as_ref().zip(end).is_some_and(|(rows, end)| rows.end >= *end) {
                finding.kind = FindingKind::TailCut;
            }
        }
        Ok(report)
    }

    fn check_tree(&mut self, walk: &mut Walk<'_>) -> Result<()> {
        let mut next = walk.expected.last_tile.map(|_| 0);
        while let Some(first) = next.take() {
            // Later tiles have come since the pass began, and the one before them may have been read half full.
            let last = walk.expected.last_tile.unwrap_or(0);
            for stored in self.scan.tiles(walk.log, first, TILES_PER_PAGE)?.iter().filter(|it| it.number <= last) {
                self.check_tile(walk, stored)?;
                next = (stored.number < last).then(|| stored.number + 1);
            }
        }
        self.report_unvouched(walk);
        if let Some(furthest) = walk.pins.last().filter(|pin| pin.says.size > walk.size) {
            self.check_gap(walk, furthest.says.size, furthest.says.newest);
        }
        if walk.has_batch_landed {
            walk.end = walk.end.max(walk.expected.signed);
            walk.in_flight.drain(..).for_each(|missing| self.differences.missing(missing));
        }
        self.differences.report.in_flight += walk.in_flight.len() as u64;
        Ok(())
    }

    fn check_tile(&mut self, walk: &mut Walk<'_>, stored: &StoredTile) -> Result<()> {
        let Some(tile) = stored.tile() else {
            let why = format!("tile {} cannot be read", stored.number);
            self.differences.add(walk.rewritten(0..0, why), u64::MAX);
            return Ok(());
        };
        let rows = tile.start()..tile.end();
        let newest = tile.newest().max(1);
        if tile.start() > walk.size {
            self.report_unvouched(walk);
            self.check_gap(walk, tile.start(), tile.newest_before);
        } else if let Some((digest, frontier)) = walk.previous.take()
            && (digest != tile.previous || frontier.is_some_and(|frontier| frontier != tile.before))
        {
            self.report_unvouched(walk);
            let finding = walk.rewritten(0..tile.start(), "the next tile was signed after other rows than these");
            self.differences.add(finding, tile.newest_before.max(walk.newest));
        }
        let signed = stored.signed().filter(|(checkpoint, _)| checkpoint.size() == tile.end());
        match &signed {
            Some((_, key)) if self.keys.contains(key) => walk.unvouched = None,
            Some((_, key)) => _ = walk.unvouched.get_or_insert((tile.start(), *key)),
            None => self.differences.add(walk.rewritten(rows.clone(), "their checkpoint is not valid"), newest),
        }

        let mut frontier = Some(tile.before.clone());
        self.check_pins(walk, &tile, 0, frontier.as_ref());
        for (index, entry) in rows.clone().zip(&tile.entries) {
            match (self.check_row(walk, index, entry)?, &mut frontier) {
                (Some(leaf), Some(frontier)) => frontier.push(leaf),
                _ => frontier = None,
            }
            if walk.pins.first().is_some_and(|pin| pin.says.size <= index + 1) {
                self.check_pins(walk, &tile, (index + 1 - tile.start()) as usize, frontier.as_ref());
            }
        }
        if signed.zip(frontier.as_ref()).is_some_and(|((it, _), frontier)| it.says.root != frontier.root()) {
            self.differences.add(walk.rewritten(rows, "their checkpoint has another root"), newest);
        }
        walk.previous = Some((tile.digest(tile.entries.len()), frontier));
        walk.size = tile.end();
        walk.newest = newest;
        Ok(())
    }

    /// Checks the pins that end with the tile's first `rows` entries.
    fn check_pins(&mut self, walk: &mut Walk<'_>, tile: &Tile, rows: usize, frontier: Option<&Frontier>) {
        for pin in walk.take_pins(tile.start() + rows as u64) {
            if pin.says.tiles != tile.digest(rows) || frontier.is_some_and(|it| it.root() != pin.says.root) {
                let from = if pin.is_given { "the given checkpoint" } else { "the checkpoint in `data_dir`" };
                let why = format!("{from} of {} was signed for other rows", time_of(pin.says.time));
                self.differences.add(walk.rewritten(0..pin.says.size, why), pin.says.time);
            } else if rows == tile.entries.len() && pin.is_trusted {
                walk.unvouched = None;
            }
        }
    }

    /// Reads up to the entry's place. Returns the row's hash if it is there as it was signed.
    fn check_row(&mut self, walk: &mut Walk<'_>, index: u64, entry: &Entry) -> Result<Option<Hash>> {
        let mut found = None;
        let mut is_occupied = false;
        while let Some(row) = self.next_row(entry.place)? {
            let is_here = row.place == entry.place;
            is_occupied |= is_here;
            match row.leaf.filter(|leaf| is_here && entry.matches(leaf)) {
                Some(leaf) if found.is_none() => found = Some(leaf),
                _ if is_here => self.differences.unexpected(row),
                _ => self.stray(row),
            }
        }
        let Expected { stored, signed, .. } = *walk.expected;
        if found.is_some() {
            self.differences.report.verified += 1;
            walk.end = walk.end.max(index + 1);
            walk.has_batch_landed |= (stored..signed).contains(&index);
            return Ok(found);
        }
        if !is_occupied && self.has_expired(entry.micros) && entry.micros < walk.allowed_expiry() {
            self.differences.report.expired += 1;
            return Ok(None);
        }
        let finding = self.removal(walk, index..index + 1, entry.micros);
        let missing = Missing { finding, entry: Some(*entry), newest: entry.micros };
        if is_occupied || index < stored {
            self.differences.missing(missing);
        } else if index < signed {
            walk.in_flight.push(missing);
        }
        Ok(None)
    }

    /// Accounts for the rows from the last tile up to `end`, which have no tiles. None is later than `newest`.
    fn check_gap(&mut self, walk: &mut Walk<'_>, end: u64, newest: u64) {
        let within = walk.take_pins(end);
        let is_allowed = |pin: &Pin| pin.expiry() > pin.says.newest || pin.says.size <= walk.size;
        if self.has_expired(newest) && newest < walk.allowed_expiry() && within.iter().all(is_allowed) {
            self.differences.report.expired += end - walk.size;
        } else {
            let finding = self.removal(walk, walk.size..end, newest);
            self.differences.missing(Missing { finding, entry: None, newest });
        }
        walk.previous = None;
    }

    fn has_expired(&self, micros: u64) -> bool {
        micros < self.expired || micros < expiry_under(self.ttl)
    }

    fn removal(&self, walk: &Walk<'_>, rows: Range<u64>, newest: u64) -> Finding {
        let finding = Finding::about(FindingKind::Removed, &walk.origin, rows);
        if self.has_expired(newest) {
            return finding
                .because("the retention is shorter now than in the given checkpoint; if that was meant, give --since");
        }
        finding
    }

    fn report_unvouched(&mut self, walk: &mut Walk<'_>) {
        if let Some((first, key)) = walk.unvouched.take() {
            let finding = Finding::about(FindingKind::UnknownKey, &walk.origin, first..walk.size);
            let why = format!("signed by {key}; if that is a gateway of yours, name each key with --public-key");
            // Its checkpoints may excuse removals anywhere, so this is reported whatever its rows' age.
            self.differences.add(finding.because(why), u64::MAX);
        }
    }

    /// The next row of the run, unless it is beyond `place`.
    fn next_row(&mut self, place: Place) -> Result<Option<FoundRow>> {
        let unread = self.unread.entry(place.run).or_default();
        if unread.is_empty() {
            *unread = self.scan.next_rows(place.run)?.into();
        }
        let row = unread.pop_front_if(|row| row.place.position <= place.position);
        if unread.is_empty() {
            // There may be very many runs, and none keeps its buffer.
            self.unread.remove(&place.run);
        }
        Ok(row)
    }

    /// A row that no tile lists is an older one only if a tree counted it when it began, or its tile has expired.
    fn stray(&mut self, row: FoundRow) {
        let is_counted = self.legacy.as_mut().is_none_or(|legacy| {
            let counted = legacy.get_mut(&(row.place.run, row.id.micros / DAY_MICROS));
            let is_among = |it: &&mut LegacyRows| (it.first_position..=it.last_position).contains(&row.place.position);
            counted.filter(is_among).filter(|it| it.count > 0).map(|it| it.count -= 1).is_some()
        });
        if is_counted || row.id.micros.saturating_add(TILE_GRACE.as_micros() as u64) < expiry_under(self.ttl) {
            self.differences.report.not_covered += 1;
        } else {
            self.differences.unexpected(row);
        }
    }
}
