//! Appending to the journal from many threads.
//!
//! Each thread gathers frames in its own [`Lane`], and one `write` carries all that its ready calls have gathered.

use std::{
    fs::File,
    io,
    os::unix::fs::FileExt,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize, Ordering},
    },
};

use parking_lot::{Condvar, Mutex};
use tokio::sync::watch;

use super::{Checkpoint, Folder, Part, Position, frame, segment::Segment};
use crate::{Result, Unavailable, id, record::Record};

/// Threads beyond this many share lanes.
const LANES: usize = 64;
/// A lane's buffer is given back when it has grown past this.
const KEPT_CAPACITY: usize = 128 << 10;

pub struct Journal {
    pub folder: Folder,
    pub run: u64,
    /// Where this run's records start.
    pub start: Position,
    pub(super) lanes: [Arc<Lane>; LANES],
    pub(super) active: Mutex<Active>,
    pub(super) bell: Arc<Bell>,
    pub durable: watch::Sender<Durable>,
    /// A bit for each [`Unavailable`] in force.
    refusals: AtomicU8,
    /// What earlier runs left to ship, and what has been shipped since. They only feed [`Journal::backlog`].
    pub inherited: Tally,
    pub shipped: Tally,
}

pub(super) struct Active {
    pub file: Arc<File>,
    pub end: Position,
    /// Totals for this run.
    pub bytes: u64,
    pub rows: u64,
    /// A failed write may have left frames after `end`.
    torn: bool,
}

impl Active {
    fn append(&mut self, frames: &[u8]) -> io::Result<()> {
        self.trim()?;
        self.file.write_all_at(frames, self.end.offset()).inspect_err(|_| {
            self.torn = true;
            _ = self.trim();
        })
    }

    /// Removes what a failed write left. Until it has, those frames must be written nowhere else, or both would be read.
    pub fn trim(&mut self) -> io::Result<()> {
        if self.torn && self.file.metadata()?.len() > self.end.offset() {
            self.file.set_len(self.end.offset())?;
        }
        self.torn = false;
        Ok(())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Durable {
    pub until: Position,
    /// No later position is coming soon.
    pub stalled: bool,
}

#[derive(Default)]
pub struct Tally {
    rows: AtomicU64,
    bytes: AtomicU64,
}

impl Tally {
    pub fn set(&self, rows: u64, bytes: u64) {
        self.rows.store(rows, Ordering::Relaxed);
        self.bytes.store(bytes, Ordering::Relaxed);
    }

    pub fn add(&self, rows: u64, bytes: u64) {
        self.rows.fetch_add(rows, Ordering::Relaxed);
        self.bytes.fetch_add(bytes, Ordering::Relaxed);
    }
}

impl Journal {
    /// Starts a new run in a new segment. The caller holds the folder's write lock.
    pub fn open(folder: Folder) -> Result<Self> {
        let Checkpoint { position: shipped, running, .. } = Checkpoint::load(&folder)?;
        let inherited = Tally::default();
        inherited.add(running.len() as u64, 0);
        let mut last = shipped.segment();
        for segment in folder.segments()?.into_iter().filter(|segment| segment.number >= shipped.segment()) {
            let start = Position::new(segment.number, 0).max(shipped);
            let length = folder.inspect(segment)?;
            // Until the shipper has counted them, a segment's rows stand as one: none would say that all are stored.
            let has_rows = length > start.offset().max(frame::header().len() as u64);
            inherited.add(has_rows.into(), length.saturating_sub(start.offset()));
            last = segment.number;
        }
        // Stores keep it as a signed number.
        let run = id::random() >> 1;
        let (file, length) = folder.create(Segment { number: last + 1, run })?;
        let bell = Arc::new(Bell::default());
        Ok(Self {
            folder,
            run,
            start: Position::new(last + 1, 0),
            lanes: std::array::from_fn(|_| {
                Arc::new(Lane { bell: bell.clone(), buffer: Mutex::default(), turn: ().into() })
            }),
            active: Mutex::new(Active {
                file: file.into(),
                end: Position::new(last + 1, length),
                bytes: length,
                rows: 0,
                torn: false,
            }),
            bell,
            durable: watch::Sender::new(Durable { until: Position::new(last + 1, 0), stalled: false }),
            refusals: AtomicU8::new(0),
            inherited,
            shipped: Tally::default(),
        })
    }

    /// This thread's lane.
    pub fn lane(&self) -> &Arc<Lane> {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static INDEX: usize = THREADS.fetch_add(1, Ordering::Relaxed) % LANES);
        &self.lanes[INDEX.with(|index| *index)]
    }

    /// Waits until the operating system has the frame for which `lane` gave out `ticket`.
    pub async fn written(&self, lane: &Lane, ticket: Ticket) -> Result<Position, Unavailable> {
        // Calls that are ready on this thread add their frames meanwhile, and the first to resume writes for all.
        // Tokio's `yield_now` would also cost a lone caller a poll of the sockets.
        futures_lite::future::yield_now().await;
        let mut buffer = lane.buffer.lock();
        if buffer.writes == ticket.0 {
            self.write(&mut buffer)?;
        }
        Ok(buffer.written_until)
    }

    /// Waits until the disk has everything before `position`.
    pub async fn synced(&self, lane: &Lane, position: Position) -> Result<(), Unavailable> {
        self.bell.ask_for_sync(position);
        // One call of each thread is woken by the syncer, and wakes the rest without a system call.
        let _turn = lane.turn.lock().await;
        let mut durable = self.durable.subscribe();
        match durable.wait_for(|durable| durable.until >= position || durable.stalled).await {
            Ok(durable) if durable.until >= position => Ok(()),
            _ => Err(self.refusal().unwrap_or(Unavailable::WriteFailed)),
        }
    }

    /// Writes whatever has gathered in any lane.
    pub fn flush(&self) -> Result<(), Unavailable> {
        self.lanes.iter().try_for_each(|lane| {
            let mut buffer = lane.buffer.lock();
            if buffer.frames.is_empty() { Ok(()) } else { self.write(&mut buffer) }
        })
    }

    /// After a failure the frames stay in `buffer`, to be written again: some are outcomes of calls that did run.
    fn write(&self, buffer: &mut Buffer) -> Result<(), Unavailable> {
        let mut active = self.active.lock();
        if self.refuses(Unavailable::Closed) {
            return Err(Unavailable::Closed);
        }
        if let Err(error) = active.append(&buffer.frames) {
            if self.set_refusing(Unavailable::WriteFailed, true) {
                tracing::error!(%error, "cannot write the audit journal; calls are refused until that changes");
            }
            return Err(Unavailable::WriteFailed);
        }
        active.end.0 += buffer.frames.len() as u64;
        active.bytes += buffer.frames.len() as u64;
        active.rows += std::mem::take(&mut buffer.rows);
        buffer.written_until = active.end;
        drop(active);
        buffer.writes += 1;
        buffer.frames.clear();
        buffer.frames.shrink_to(KEPT_CAPACITY);
        Ok(())
    }

    /// Whether nothing follows `position`, or ever will.
    pub fn is_closed_at(&self, position: Position) -> bool {
        self.refuses(Unavailable::Closed) && self.active.lock().end == position
    }

    /// Rows and bytes not yet shipped. A row counts from its intent until the store has it.
    pub fn backlog(&self) -> (u64, u64) {
        let active = self.active.lock();
        let left = |written: u64, inherited: &AtomicU64, shipped: &AtomicU64| {
            (written + inherited.load(Ordering::Relaxed)).saturating_sub(shipped.load(Ordering::Relaxed))
        };
        (
            left(active.rows, &self.inherited.rows, &self.shipped.rows),
            left(active.bytes, &self.inherited.bytes, &self.shipped.bytes),
        )
    }

    /// The gravest reason to refuse calls, if there is one.
    pub fn refusal(&self) -> Option<Unavailable> {
        use Unavailable::{BacklogFull, Closed, DiskFull, WriteFailed};
        [Closed, WriteFailed, DiskFull, BacklogFull].into_iter().find(|reason| self.refuses(*reason))
    }

    pub(super) fn refuses(&self, reason: Unavailable) -> bool {
        self.refusals.load(Ordering::Relaxed) & 1 << reason as u8 != 0
    }

    /// Returns whether that is a change.
    pub(super) fn set_refusing(&self, reason: Unavailable, refusing: bool) -> bool {
        let changed = self.refuses(reason) != refusing;
        if changed && refusing {
            self.refusals.fetch_or(1 << reason as u8, Ordering::Relaxed);
        } else if changed {
            self.refusals.fetch_and(!(1 << reason as u8), Ordering::Relaxed);
        }
        changed
    }

    /// Makes sure that the syncer looks around soon.
    pub fn wake_syncer(&self) {
        self.bell.ring();
    }

    /// Tells the syncer to write out what there is and return.
    pub fn stop_syncer(&self) {
        self.bell.orders.lock().stop = true;
        self.bell.wake.notify_one();
    }
}

/// One thread's unwritten frames. An outcome goes through the lane of its intent, so it cannot overtake it.
#[repr(align(128))]
pub struct Lane {
    bell: Arc<Bell>,
    buffer: Mutex<Buffer>,
    turn: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Buffer {
    frames: Vec<u8>,
    rows: u64,
    writes: u64,
    written_until: Position,
}

/// Which of a lane's writes will carry a frame.
#[derive(Clone, Copy)]
pub struct Ticket(u64);

impl Lane {
    pub fn append(&self, part: Part, record: &Record<'_>) -> Ticket {
        let mut buffer = self.buffer.lock();
        frame::put_record(&mut buffer.frames, part, record);
        buffer.rows += u64::from(part.opens_row());
        let ticket = Ticket(buffer.writes);
        drop(buffer);
        self.bell.ring();
        ticket
    }

    pub(super) fn is_empty(&self) -> bool {
        self.buffer.lock().frames.is_empty()
    }
}

/// How callers reach the syncer. While it is ticking, which is whenever there is traffic, a ring is one atomic load.
#[derive(Default)]
pub(super) struct Bell {
    pub asleep: AtomicBool,
    pub orders: Mutex<Orders>,
    pub wake: Condvar,
    sync_until: AtomicU64,
}

#[derive(Default)]
pub(super) struct Orders {
    pub sync: bool,
    pub stop: bool,
}

impl Bell {
    fn ring(&self) {
        if self.asleep.load(Ordering::SeqCst) && self.asleep.swap(false, Ordering::SeqCst) {
            let _orders = self.orders.lock();
            self.wake.notify_one();
        }
    }

    fn ask_for_sync(&self, position: Position) {
        if self.sync_until.fetch_max(position.0, Ordering::Relaxed) < position.0 {
            self.orders.lock().sync = true;
            self.wake.notify_one();
        }
    }
}
