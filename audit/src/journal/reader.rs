//! Reads the journal in batches, joining each intent with its outcome. It changes no file.

use std::{
    fs::File,
    io::{Read, Seek, SeekFrom},
    ops::Range,
};

use foldhash::HashMap;

use super::{
    Checkpoint, JournalDir, Part, Position,
    frame::{self, Found},
    segment::Segment,
    yielder::Yielder,
};
use crate::{
    Decision, Field, Id, Kind, OutcomeKind, Result, Row,
    error::PathContext,
    record::{Record, read_id},
    wire::Input,
};

/// Bytes of journal in a batch, unless one frame is larger.
const BATCH_BYTES: u64 = if cfg!(test) { 4 << 10 } else { 4 << 20 };

/// How far to read.
#[derive(Debug, Clone, Copy)]
pub enum ReadLimit {
    /// A gateway may write more.
    Running(Position),
    /// The gateway has stopped after writing this segment, so no call will end.
    Stopped(u64),
}

impl ReadLimit {
    pub const EVERYTHING: Self = Self::Running(Position(u64::MAX));

    fn limit(self) -> Position {
        match self {
            Self::Running(position) => position,
            Self::Stopped(segment) => Position::new(segment + 1, 0),
        }
    }

    /// Whether a running gateway is at most one batch ahead of a reader that has `left` bytes of `segment` to go.
    fn is_near(self, segment: Segment, left: u64) -> bool {
        match self {
            Self::Running(limit) if limit.segment() == segment.number => left <= BATCH_BYTES,
            Self::Running(limit) if limit.segment() == segment.number + 1 => left + limit.offset() <= BATCH_BYTES,
            _ => false,
        }
    }
}

/// Rows of one run, in the order in which they ended.
#[derive(Default)]
pub struct Batch {
    pub run: u64,
    /// `None` for the calls that a stopped gateway left unfinished.
    pub source: Option<Source>,
    /// Whether work on this batch should yield to calls. See [`Yielder`].
    pub(super) should_yield: bool,
    bytes: Vec<u8>,
    rows: Vec<RowFrames>,
    /// Intents with no outcome in this batch.
    begun: HashMap<Id, Range<usize>>,
    /// Calls from earlier batches that end in this one.
    ended: Vec<Id>,
}

/// The part of a segment that a batch was read from.
pub struct Source {
    pub segment: Segment,
    pub range: Range<u64>,
    /// Offsets in the segment that hold no sound frame.
    pub damage: Vec<Range<u64>>,
    /// Whether nothing follows `range` in the file.
    pub at_end: bool,
}

/// Where the intent and the outcome of one row are in the batch's bytes. Either range may be empty.
struct RowFrames {
    /// Rises from row to row, and is the same however often the journal is read.
    position: Position,
    parts: [Range<usize>; 2],
}

impl Batch {
    pub fn last_position(&self) -> Option<Position> {
        self.rows.last().map(|row| row.position)
    }

    /// How many rows it has, and how many bytes of journal it covers.
    pub fn size(&self) -> (u64, u64) {
        (self.rows.len() as u64, self.source.as_ref().map_or(0, |source| source.range.end - source.range.start))
    }

    /// The range of time, in microseconds, that covers its rows.
    pub fn micros(&self) -> Range<u64> {
        let times = self.rows.iter().filter_map(|row| self.id_of(row)).map(|id| id.micros);
        times.clone().min().unwrap_or(0)..times.max().map_or(0, |last| last + 1)
    }

    fn id_of(&self, row: &RowFrames) -> Option<Id> {
        row.parts.iter().find_map(|part| read_id(&mut Input(&self.bytes[part.clone()])))
    }

    /// The rows that end after `stored`.
    pub fn rows_after(&self, stored: Position) -> impl ExactSizeIterator<Item = (Position, Record<'_>)> {
        let new = &self.rows[self.rows.partition_point(|row| row.position <= stored)..];
        let mut yielder = Yielder::new(self.should_yield);
        new.iter().map(move |row| {
            yielder.step();
            (row.position, self.join(row))
        })
    }

    fn join(&self, row: &RowFrames) -> Record<'_> {
        let mut record = Record::default();
        record[Field::Outcome] = OutcomeKind::Unknown.name();
        for part in row.parts.iter().filter(|part| !part.is_empty()) {
            record.overlay(&self.bytes[part.clone()]);
        }
        if row.parts[0].is_empty() {
            record[Field::Kind] = Kind::Request.name();
            record[Field::Decision] = Decision::Allow.name();
            record[Field::Detail] = "the start of this record was in a damaged part of the journal";
        }
        record
    }

    pub fn damaged_bytes(&self, damage: &Range<u64>) -> &[u8] {
        let start = self.source.as_ref().map_or(0, |source| source.range.start);
        &self.bytes[(damage.start - start) as usize..(damage.end - start) as usize]
    }

    fn copy_earlier_intent(&mut self, id: Id, intent: &[u8]) -> Range<usize> {
        self.ended.push(id);
        self.bytes.extend_from_slice(intent);
        self.bytes.len() - intent.len()..self.bytes.len()
    }
}

/// A cursor over the journal, which starts at the saved checkpoint.
pub struct Reader {
    folder: JournalDir,
    pub checkpoint: Checkpoint,
}

impl Reader {
    pub fn open(folder: &JournalDir) -> Result<Self> {
        Ok(Self { folder: folder.clone(), checkpoint: Checkpoint::load(folder)? })
    }

    /// A second cursor at the same place.
    pub fn fork(&self) -> Self {
        Self { folder: self.folder.clone(), checkpoint: self.checkpoint.clone() }
    }

    /// The next batch, which stays the next until [`Reader::advance`].
    pub fn peek(&mut self, read_limit: ReadLimit) -> Result<Option<Batch>> {
        let limit = read_limit.limit();
        let from = self.checkpoint.position;
        for segment in self.folder.segments()? {
            let start = Position::new(segment.number, 0).max(from);
            if segment.number < from.segment() || start >= limit {
                continue;
            }
            if segment.run != self.checkpoint.run && !self.checkpoint.running.is_empty() {
                return Ok(Some(self.unfinished()));
            }
            if let Some(batch) = self.read(segment, start.offset(), read_limit)? {
                return Ok(Some(batch));
            }
        }
        Ok((matches!(read_limit, ReadLimit::Stopped(_)) && !self.checkpoint.running.is_empty())
            .then(|| self.unfinished()))
    }

    /// Moves past `batch`, in memory only: saving the checkpoint is the caller's job.
    pub fn advance(&mut self, batch: &Batch) {
        for id in &batch.ended {
            self.checkpoint.running.remove(id);
        }
        self.checkpoint
            .running
            .extend(batch.begun.iter().map(|(id, intent)| (*id, batch.bytes[intent.clone()].into())));
        if let Some(source) = &batch.source {
            self.checkpoint.position = Position::new(source.segment.number, source.range.end);
        }
        self.checkpoint.run = batch.run;
        self.checkpoint.sent_until = None;
    }

    /// Looks for a row in the part of the journal that has not been shipped.
    pub fn find(mut self, id: Id) -> Result<Option<Row>> {
        while let Some(batch) = self.peek(ReadLimit::EVERYTHING)? {
            if let Some(row) = batch.rows.iter().find(|row| batch.id_of(row) == Some(id)) {
                return Ok(Some(Row::from(&batch.join(row))));
            }
            self.advance(&batch);
        }
        let mut record = Record::default();
        record[Field::Outcome] = Row::RUNNING;
        Ok(self.checkpoint.running.get(&id).and_then(|intent| record.overlay(intent)).map(|()| Row::from(&record)))
    }

    fn unfinished(&self) -> Batch {
        let mut batch = Batch { run: self.checkpoint.run, ..Batch::default() };
        let mut calls: Vec<_> = self.checkpoint.running.iter().collect();
        calls.sort_unstable();
        for (n, (id, intent)) in calls.into_iter().enumerate() {
            let position = Position::new(self.checkpoint.position.segment(), Position::PAST_END + n as u64);
            let parts = [batch.copy_earlier_intent(*id, intent), 0..0];
            batch.rows.push(RowFrames { position, parts });
        }
        batch
    }

    fn read(&self, segment: Segment, start: u64, read_limit: ReadLimit) -> Result<Option<Batch>> {
        let path = self.folder.file(segment);
        let mut file = File::open(&path).at("open", &path)?;
        let length = file.metadata().at("read", &path)?.len();
        let within = |position: &Position| position.segment() == segment.number && position.offset() > start;
        let sent = self.checkpoint.sent_until.filter(within);
        let end = sent.or(Some(read_limit.limit()).filter(within)).map_or(length, |end| end.offset().min(length));
        if start >= end {
            return Ok(None);
        }
        let should_yield = read_limit.is_near(segment, end - start);
        let mut wanted = if sent.is_some() { end - start } else { BATCH_BYTES };
        loop {
            let size = wanted.min(end - start);
            let bytes = Vec::with_capacity(size as usize + 65536);
            let mut batch = Batch { run: segment.run, should_yield, bytes, ..Batch::default() };
            file.seek(SeekFrom::Start(start)).at("read", &path)?;
            let got = (&file).take(size).read_to_end(&mut batch.bytes).at("read", &path)? as u64;
            let mut source = Source { segment, range: start..start, damage: Vec::new(), at_end: false };
            let readable = if got < size { got } else { end - start };
            match self.parse(&mut batch, &mut source, readable as usize)? {
                Some(needed) if source.range.is_empty() => wanted = needed as u64,
                _ => {
                    source.at_end = source.range.end == length;
                    return Ok((got > 0).then_some(Batch { source: Some(source), ..batch }));
                }
            }
        }
    }

    /// Splits the batch's bytes into frames. If it stops at a frame that is cut short but fits in the `readable` bytes
    /// of the file, it returns how many bytes to read to get that frame whole.
    fn parse(&self, batch: &mut Batch, source: &mut Source, readable: usize) -> Result<Option<usize>> {
        let start = source.range.start;
        let size = batch.bytes.len();
        let mut at = 0;
        let mut yielder = Yielder::new(batch.should_yield);
        while at < size {
            yielder.step();
            match frame::find(&batch.bytes[..size], at) {
                Found::Frame(payload) => {
                    at = payload.end;
                    match Part::of(&batch.bytes[payload.clone()]) {
                        Some(part) => {
                            let position = Position::new(source.segment.number, start + at as u64);
                            self.add_frame(batch, part, payload.start + 1..payload.end, position);
                        }
                        None => frame::check_version(&batch.bytes[payload], &self.folder.file(source.segment))?,
                    }
                }
                Found::Short(needed) if needed <= readable => return Ok(Some(needed)),
                Found::Short(_) | Found::Damage => {
                    let from = start + at as u64;
                    at = frame::skip_damage(&batch.bytes[..size], at);
                    let from = source.damage.pop_if(|last| last.end == from).map_or(from, |last| last.start);
                    source.damage.push(from..start + at as u64);
                }
            }
            source.range.end = start + at as u64;
        }
        Ok(None)
    }

    fn add_frame(&self, batch: &mut Batch, part: Part, record: Range<usize>, position: Position) {
        let Some(id) = read_id(&mut Input(&batch.bytes[record.clone()])) else { return };
        let parts = match part {
            Part::Intent => {
                batch.begun.insert(id, record);
                return;
            }
            Part::Whole => [record, 0..0],
            Part::Outcome => {
                let intent = batch
                    .begun
                    .remove(&id)
                    .or_else(|| Some(batch.copy_earlier_intent(id, self.checkpoint.running.get(&id)?)));
                [intent.unwrap_or_default(), record]
            }
        };
        batch.rows.push(RowFrames { position, parts });
    }
}
