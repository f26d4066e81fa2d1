//! Answering queries. Each has its own connection, and none holds a snapshot while it waits for its reader.

use std::{
    collections::{BinaryHeap, VecDeque},
    path::{Path, PathBuf},
};

use rusqlite::{Connection, OptionalExtension, Statement};

use super::{
    block::{BLOCK_ROWS, Block, Column},
    dimension::{Dimension, DimensionCache},
    scan::Selector,
    schema, tally, tiles,
};
use crate::{
    By, Error, Field, Filter, Glance, Id, Page, Result, Row, Stats, StatsQuery, Tail,
    evidence::{Entry, StoredTile},
    query::{
        Aggregator, Class, Rows, bad_cursor, latency_bucket, sent,
        tally::{Latest, Particulars, Tally, Wanted},
    },
    record::Record,
};

/// The reading side of the SQLite store. Its methods block.
#[derive(Debug, Clone)]
pub struct Reader(PathBuf);

impl Reader {
    pub fn new(data_dir: &Path) -> Self {
        Self(schema::path(data_dir))
    }

    /// Matching rows with ids below `before`, as of now.
    pub fn newest(&self, filter: Filter, before: Option<Id>) -> Result<NewestFirst> {
        let mut selector = Selector::new(filter);
        selector.micros.end = before.map_or(selector.micros.end, |id| selector.micros.end.min(id.micros + 1));
        let db = schema::open_to_read(&self.0)?;
        let list = |db: &Connection| Block::list(&*db.unchecked_transaction()?, &selector.micros, 0);
        let mut blocks = db.as_ref().map(list).transpose()?.unwrap_or_default();
        blocks.sort_unstable_by_key(|block| block.micros.end);
        Ok(NewestFirst { db, merge: Merge { selector, before, blocks, seen: BinaryHeap::new(), ready: Vec::new() } })
    }

    /// Matching rows from the row number in `cursor` on. Without a cursor it returns no rows, only a cursor for now.
    pub fn tail(&self, filter: Filter, cursor: Option<&str>, limit: usize) -> Result<Tail> {
        let from = parse_cursor(cursor)?;
        let (items, next) = self.in_snapshot(|db| {
            let mut select = db.prepare(&schema::select_record())?;
            let mut rows = Rows::new(limit);
            let next = each_stored_since(db, filter, from, |seq| {
                let has_room = !rows.is_full();
                if has_room {
                    fetch(&mut select, seq)?.into_iter().for_each(|row| rows.push(row));
                }
                Ok(has_room)
            })?;
            Ok((rows.items, next))
        })?;
        Ok(Tail { items, next: next.to_string() })
    }

    /// As [`Reader::tail`], but with the last rows in place of the first.
    pub fn glance(&self, filter: Filter, cursor: Option<&str>, limit: usize) -> Result<Glance> {
        let from = parse_cursor(cursor)?;
        let (items, found, next) = self.in_snapshot(|db| {
            let (mut last, mut found) = (VecDeque::with_capacity(limit + 1), 0u64);
            let next = each_stored_since(db, filter, from, |seq| {
                last.push_front(seq);
                last.truncate(limit);
                found += 1;
                Ok(true)
            })?;
            let mut select = db.prepare(&schema::select_record())?;
            let mut rows = Rows::new(limit);
            while let Some(seq) = last.pop_front().filter(|_| !rows.is_full()) {
                fetch(&mut select, seq)?.into_iter().for_each(|row| rows.push(row));
            }
            Ok((rows.items, found, next))
        })?;
        Ok(Glance { skipped: found - items.len() as u64, items, next: next.to_string() })
    }

    /// The microsecond of the matching row that has `older` such rows before it.
    pub fn time_after(&self, filter: Filter, older: usize) -> Result<Option<u64>> {
        self.in_snapshot(|db| {
            let mut selector = Selector::new(filter);
            let mut blocks = Block::list(db, &selector.micros, 0)?;
            blocks.sort_unstable_by_key(|block| block.micros.start);
            let (mut oldest, mut times) = (Vec::new(), Vec::new());
            for block in blocks {
                if oldest.get(older).is_some_and(|last| *last < block.micros.start) {
                    break;
                }
                if selector.select(db, &block)? {
                    selector.read(db, &block, Column::MICROS, &mut times)?;
                    oldest.append(&mut times);
                    oldest.sort_unstable();
                    oldest.truncate(older + 1);
                }
            }
            Ok(oldest.get(older).copied())
        })
    }

    /// The first tile of a tree from number `first` on.
    pub fn tile(&self, log: u64, first: u64) -> Result<Option<StoredTile>> {
        Ok(tiles::page(&self.open_existing()?, log, first, 1)?.pop())
    }

    /// Hands over the rows that are where `entries` say, with each one's index among them, until `take` returns `false`.
    pub fn rows_at(&self, entries: &[Entry], mut take: impl FnMut(usize, &Record<'_>) -> bool) -> Result<()> {
        let db = self.open_existing()?;
        let db = db.unchecked_transaction()?;
        let mut select = db.prepare(&schema::select_record())?;
        for (at, entry) in entries.iter().enumerate() {
            let mut rows = select.query([entry.place.position as i64])?;
            if rows.next()?.and_then(|row| schema::record_of(row).ok()).is_some_and(|record| !take(at, &record)) {
                break;
            }
        }
        Ok(())
    }

    fn open_existing(&self) -> Result<Connection> {
        schema::open_to_read(&self.0)?.ok_or_else(|| Error::DatabaseRemoved(self.0.clone()))
    }

    pub fn stats(&self, query: &StatsQuery) -> Result<Stats> {
        let mut aggregator = Aggregator::new(query)?;
        self.in_snapshot(|db| aggregate(db, query, &mut aggregator))?;
        Ok(aggregator.finish())
    }

    pub fn fill(&self, tally: &mut Tally) -> Result<()> {
        self.in_snapshot(|db| tally::fill(db, tally))
    }

    pub fn particulars(&self, tally: &Tally, wanted: &[Wanted], visit: &mut dyn FnMut(Particulars<'_>)) -> Result<()> {
        self.in_snapshot(|db| tally::particulars(db, tally, wanted, visit))
    }

    pub fn latest(&self) -> Result<Latest> {
        self.in_snapshot(tally::latest)
    }

    /// Gives the default if nothing has been stored yet.
    fn in_snapshot<T: Default>(&self, read: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let Some(db) = schema::open_to_read(&self.0)? else { return Ok(T::default()) };
        let snapshot = db.unchecked_transaction()?;
        read(&snapshot)
    }
}

fn parse_cursor(cursor: Option<&str>) -> Result<Option<u64>> {
    cursor.map(|cursor| cursor.parse().map_err(|_| bad_cursor())).transpose()
}

/// Offers `take` the number of each matching row from `from` on, until it returns `false`. Returns the number at which
/// to go on.
fn each_stored_since(
    db: &Connection,
    filter: Filter,
    from: Option<u64>,
    mut take: impl FnMut(u64) -> Result<bool>,
) -> Result<u64> {
    let end = schema::next_seq(db)?;
    let Some(from) = from.filter(|from| *from < end) else { return Ok(end) };
    let mut selector = Selector::new(filter);
    let mut seqs = Vec::new();
    for block in Block::list(db, &selector.micros, from / BLOCK_ROWS)? {
        selector.select(db, &block)?;
        selector.read(db, &block, Column::SEQ, &mut seqs)?;
        for seq in seqs.iter().filter(|seq| **seq >= from) {
            if !take(*seq)? {
                return Ok(*seq);
            }
        }
    }
    Ok(end)
}

fn aggregate(db: &Connection, query: &StatsQuery, aggregator: &mut Aggregator) -> Result<()> {
    let field = query.by.map(By::field);
    let grouping =
        Dimension::ALL.into_iter().find(|dimension| field.is_some_and(|field| dimension.fields().contains(&field)));
    let mut groups = DimensionCache::new(grouping.unwrap_or(Dimension::Verdict));
    let mut classes = DimensionCache::new(Dimension::Verdict);
    let mut let_through = DimensionCache::new(Dimension::Verdict);
    let mut granted = DimensionCache::new(Dimension::Caller);
    let mut selector = Selector::new(query.filter.clone());
    // Without time buckets any column will do for the time, and this one is small.
    let time = if aggregator.width().is_some() { Column::MICROS } else { Column::COUNT };
    let [name, verdict, caller] = [groups.dimension(), Dimension::Verdict, Dimension::Caller].map(Column::of);
    let wanted = [name, verdict, caller, time, Column::TOTAL, Column::COUNT];
    let mut columns: [Vec<u64>; 6] = Default::default();
    for block in Block::list(db, &selector.micros, 0)? {
        if !selector.select(db, &block)? {
            continue;
        }
        for (column, values) in wanted.into_iter().zip(&mut columns) {
            selector.read(db, &block, column, values)?;
        }
        let [names, verdicts, callers, times, totals, counts] = &columns;
        let measures = times.iter().zip(totals).zip(counts);
        for (((name, verdict), caller), ((time, total), count)) in names.iter().zip(verdicts).zip(callers).zip(measures)
        {
            let group = groups.get(db, *name, |names| {
                let upstream = if field == Some(Field::Tool) { names[Field::Upstream] } else { "" };
                aggregator.group(field.map_or("", |field| names[field]), upstream)
            })?;
            let class = classes.get(db, *verdict, |verdict| Class::of(verdict).0.into())?;
            let was_sent = let_through.get(db, *verdict, |verdict| sent::was_let_through(verdict).into())? == 1
                && granted.get(db, *caller, |caller| sent::has_grant(caller).into())? == 1;
            let latency = latency_bucket(total.checked_sub(1).filter(|_| was_sent));
            aggregator.add(group, *time, Class(class as u8), latency, *count)?;
        }
    }
    Ok(())
}

/// Reads the row numbered `seq`. `None` if retention has just removed it.
fn fetch(select: &mut Statement<'_>, seq: u64) -> Result<Option<Row>> {
    Ok(select.query_one([seq as i64], |row| Ok(Row::from(&schema::record_of(row)?))).optional()?)
}

/// Rows from the newest to the oldest, a page at a time.
pub struct NewestFirst {
    db: Option<Connection>,
    merge: Merge,
}

impl NewestFirst {
    pub fn page(&mut self, limit: usize) -> Result<Page> {
        let Some(db) = &self.db else { return Ok(Page::default()) };
        let db = db.unchecked_transaction()?;
        let mut select = db.prepare_cached(&schema::select_record())?;
        let mut rows = Rows::new(limit);
        while self.merge.advance(&db, &mut select)? && !rows.is_full() {
            self.merge.ready.pop().into_iter().for_each(|row| rows.push(row));
        }
        Ok(rows.into_page(!self.merge.ready.is_empty()))
    }
}

/// Merges blocks into order of time. Rows are stored as they end, so blocks overlap, and a row is handed out only when
/// no unread block can hold a newer one.
struct Merge {
    selector: Selector,
    before: Option<Id>,
    /// The blocks not yet read, with the newest last.
    blocks: Vec<Block>,
    /// The time and number of matching rows in the blocks read so far.
    seen: BinaryHeap<(u64, u64)>,
    /// Rows of one microsecond, with the next one last.
    ready: Vec<Row>,
}

impl Merge {
    /// Reads on until `ready` has the next row. Returns `false` if there is none.
    fn advance(&mut self, db: &Connection, select: &mut Statement<'_>) -> Result<bool> {
        while self.ready.is_empty() {
            let newest = self.seen.peek().map(|(micros, _)| *micros);
            if let Some(block) = self.blocks.pop_if(|block| newest.is_none_or(|newest| newest < block.micros.end)) {
                self.read(db, &block)?;
                continue;
            }
            let Some(newest) = newest else { return Ok(false) };
            while let Some(&(_, seq)) = self.seen.peek().filter(|(micros, _)| *micros == newest) {
                self.seen.pop();
                self.ready.extend(fetch(select, seq)?.filter(|row| self.before.is_none_or(|before| row.id < before)));
            }
            self.ready.sort_unstable_by_key(|row| row.id);
        }
        Ok(true)
    }

    fn read(&mut self, db: &Connection, block: &Block) -> Result<()> {
        if self.selector.select(db, block)? {
            let mut times = Vec::new();
            let mut seqs = Vec::new();
            self.selector.read(db, block, Column::MICROS, &mut times)?;
            self.selector.read(db, block, Column::SEQ, &mut seqs)?;
            self.seen.extend(times.into_iter().zip(seqs));
        }
        Ok(())
    }
}
