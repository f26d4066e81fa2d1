//! Appending to the journal from many threads.
//!
//! Each thread collects frames in its own [`WriteBuffer`]. One `write` then carries the frames of all the calls that
//! were ready on that thread: a group commit.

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

use super::{Checkpoint, JournalDir, Part, Position, frame, open_files::OpenFiles, segment::Segment};
use crate::{Result, Unavailable, id, incidents::Incidents, record::Record};

/// Threads beyond this many share write buffers.
const WRITE_BUFFERS: usize = 64;
/// After a write, a buffer that has grown past this capacity shrinks back to it.
const KEPT_CAPACITY: usize = 128 << 10;

/// The writing side of the journal for one run of the gateway, shared by the workers, the syncer and the shipper.
pub struct Journal {
    pub folder: JournalDir,
    pub run: u64,
    /// Where this run's records start.
    pub start: Position,
    pub(super) write_buffers: [Arc<WriteBuffer>; WRITE_BUFFERS],
    pub(super) active: Mutex<ActiveSegment>,
    /// Never locked on a call's path.
    pub files: Mutex<OpenFiles>,
    /// How often the syncer has put files back. The shipper then does the same for its own.
    pub repairs: AtomicU64,
    pub incidents: Incidents,
    pub(super) signal: Arc<SyncerSignal>,
    /// Published by the syncer. The shipper and the calls that need the disk wait on it.
    pub durable: watch::Sender<Durable>,
    /// A bit for each [`Unavailable`] in force.
    refusals: AtomicU8,
    /// What earlier runs left to ship, and what has been shipped since. They only feed [`Journal::backlog`].
    pub inherited: Counters,
    pub shipped: Counters,
}

/// The segment that is being appended to.
pub(super) struct ActiveSegment {
    pub file: Arc<File>,
    pub end: Position,
    /// Totals for this run.
    pub bytes: u64,
    pub rows: u64,
    /// A failed write may have left frames after `end`.
    torn: bool,
}

impl ActiveSegment {
    fn append(&mut self, frames: &[u8]) -> io::Result<()> {
        self.truncate_torn_write()?;
        self.file.write_all_at(frames, self.end.offset()).inspect_err(|_| {
            self.torn = true;
            _ = self.truncate_torn_write();
        })
    }

    /// Removes what a failed write left. Until it has, those frames must be written nowhere else, or both would be read.
    pub fn truncate_torn_write(&mut self) -> io::Result<()> {
        if self.torn && self.file.metadata()?.len() > self.end.offset() {
            self.file.set_len(self.end.offset())?;
        }
        self.torn = false;
        Ok(())
    }
}

/// How much of the journal is known to be on disk.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Durable {
    pub until: Position,
    /// A sync has failed or the journal has closed, so those who wait for a later position should give up.
    pub stalled: bool,
}

#[derive(Default)]
pub struct Counters {
    rows: AtomicU64,
    bytes: AtomicU64,
}

impl Counters {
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
    /// Starts a new run in a new segment. `lock` is the folder's write lock.
    pub fn open(folder: JournalDir, lock: File, incidents: Incidents) -> Result<Self> {
        let mut files = OpenFiles::new(&folder, lock)?;
        let Checkpoint { position: shipped, running, .. } = Checkpoint::load(&folder)?;
        let inherited = Counters::default();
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
        let segment = Segment { number: last + 1, run };
        let (file, length) = folder.create(segment)?;
        files.add_active(segment, &file, 0);
        let signal = Arc::new(SyncerSignal::default());
        Ok(Self {
            folder,
            run,
            start: Position::new(last + 1, 0),
            write_buffers: std::array::from_fn(|_| {
                Arc::new(WriteBuffer { signal: signal.clone(), pending: Mutex::default(), sync_waiters: ().into() })
            }),
            active: Mutex::new(ActiveSegment {
                file: file.into(),
                end: Position::new(last + 1, length),
                bytes: length,
                rows: 0,
                torn: false,
            }),
            files: Mutex::new(files),
            repairs: AtomicU64::new(0),
            incidents,
            signal,
            durable: watch::Sender::new(Durable { until: Position::new(last + 1, 0), stalled: false }),
            refusals: AtomicU8::new(0),
            inherited,
            shipped: Counters::default(),
        })
    }

    /// The calling thread's write buffer.
    pub fn write_buffer(&self) -> &Arc<WriteBuffer> {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static INDEX: usize = THREADS.fetch_add(1, Ordering::Relaxed) % WRITE_BUFFERS);
        &self.write_buffers[INDEX.with(|index| *index)]
    }

    /// Waits until the operating system has the frame for which `write_buffer` gave out `ticket`.
    pub async fn written(&self, write_buffer: &WriteBuffer, ticket: Ticket) -> Result<Position, Unavailable> {
        // Calls that are ready on this thread add their frames meanwhile, and the first to resume writes for all.
        // Tokio's `yield_now` would also cost a lone caller a poll of the sockets.
        futures_lite::future::yield_now().await;
        let mut pending = write_buffer.pending.lock();
        if pending.writes == ticket.0 {
            self.write(&mut pending)?;
        }
        Ok(pending.written_until)
    }

    /// Waits until the disk has everything before `position`.
    pub async fn synced(&self, write_buffer: &WriteBuffer, position: Position) -> Result<(), Unavailable> {
        self.signal.request_sync(position);
        // One call of each thread is woken by the syncer, and wakes the rest without a system call.
        let _turn = write_buffer.sync_waiters.lock().await;
        let mut durable = self.durable.subscribe();
        match durable.wait_for(|durable| durable.until >= position || durable.stalled).await {
            Ok(durable) if durable.until >= position => Ok(()),
            _ => Err(self.refusal().unwrap_or(Unavailable::WriteFailed)),
        }
    }

    /// Writes the pending frames of every thread.
    pub fn flush(&self) -> Result<(), Unavailable> {
        self.write_buffers.iter().try_for_each(|write_buffer| {
            let mut pending = write_buffer.pending.lock();
            if pending.frames.is_empty() { Ok(()) } else { self.write(&mut pending) }
        })
    }

    /// After a failure the frames stay in `pending`, to be written again: some are outcomes of calls that did run.
    fn write(&self, pending: &mut Pending) -> Result<(), Unavailable> {
        let mut active = self.active.lock();
        if self.refuses(Unavailable::Closed) {
            return Err(Unavailable::Closed);
        }
        if let Err(error) = active.append(&pending.frames) {
            if self.set_refusing(Unavailable::WriteFailed, true) {
                tracing::error!(%error, "cannot write the audit journal; calls are refused until that changes");
            }
            return Err(Unavailable::WriteFailed);
        }
        active.end.0 += pending.frames.len() as u64;
        active.bytes += pending.frames.len() as u64;
        active.rows += std::mem::take(&mut pending.rows);
        pending.written_until = active.end;
        drop(active);
        pending.writes += 1;
        pending.frames.clear();
        pending.frames.shrink_to(KEPT_CAPACITY);
        Ok(())
    }

    /// Whether nothing follows `position`, or ever will.
    pub fn is_closed_at(&self, position: Position) -> bool {
        self.refuses(Unavailable::Closed) && self.active.lock().end == position
    }

    /// Where the journal ends, with the rows and bytes that this run has written up to there.
    pub fn totals(&self) -> (Position, u64, u64) {
        let active = self.active.lock();
        (active.end, active.rows, active.bytes)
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

    /// The most serious reason to refuse calls, if there is one.
    pub fn refusal(&self) -> Option<Unavailable> {
        use Unavailable::{BacklogFull, Closed, DiskFull, Removed, WriteFailed};
        [Closed, Removed, WriteFailed, DiskFull, BacklogFull].into_iter().find(|reason| self.refuses(*reason))
    }

    pub fn refuses(&self, reason: Unavailable) -> bool {
        self.refusals.load(Ordering::Relaxed) & 1 << reason as u8 != 0
    }

    /// Starts or stops refusing calls for `reason`. Returns whether that is a change, so that it is logged once.
    pub(super) fn set_refusing(&self, reason: Unavailable, refusing: bool) -> bool {
        let changed = self.refuses(reason) != refusing;
        if changed && refusing {
            self.refusals.fetch_or(1 << reason as u8, Ordering::Relaxed);
        } else if changed {
            self.refusals.fetch_and(!(1 << reason as u8), Ordering::Relaxed);
        }
        changed
    }

    /// Wakes the syncer if it sleeps, for work that it would not otherwise notice.
    pub fn wake_syncer(&self) {
        self.signal.wake_if_asleep();
    }

    /// Tells the syncer to write out what there is and return.
    pub fn stop_syncer(&self) {
        self.signal.requests.lock().stop = true;
        self.signal.wake.notify_one();
    }
}

/// One thread's unwritten frames. An outcome goes into the same buffer as its intent, so it cannot overtake it.
#[repr(align(128))]
pub struct WriteBuffer {
    signal: Arc<SyncerSignal>,
    pending: Mutex<Pending>,
    sync_waiters: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Pending {
    frames: Vec<u8>,
    rows: u64,
    writes: u64,
    written_until: Position,
}

/// Which of a buffer's writes will carry a frame.
#[derive(Clone, Copy)]
pub struct Ticket(u64);

impl WriteBuffer {
    /// Adds a frame without writing it. Give the ticket to [`Journal::written`] to have it written now.
    pub fn append(&self, part: Part, record: &Record<'_>) -> Ticket {
        let mut pending = self.pending.lock();
        frame::put_record(&mut pending.frames, part, record);
        pending.rows += u64::from(part.opens_row());
        let ticket = Ticket(pending.writes);
        drop(pending);
        self.signal.wake_if_asleep();
        ticket
    }

    pub(super) fn is_empty(&self) -> bool {
        self.pending.lock().frames.is_empty()
    }
}

/// How other threads wake the syncer. While there is traffic it is awake, and a wake-up costs one atomic load.
#[derive(Default)]
pub(super) struct SyncerSignal {
    pub asleep: AtomicBool,
    pub requests: Mutex<SyncerRequests>,
    pub wake: Condvar,
    sync_until: AtomicU64,
}

#[derive(Default)]
pub(super) struct SyncerRequests {
    pub sync: bool,
    pub stop: bool,
}

impl SyncerSignal {
    fn wake_if_asleep(&self) {
        if self.asleep.load(Ordering::SeqCst) && self.asleep.swap(false, Ordering::SeqCst) {
            let _requests = self.requests.lock();
            self.wake.notify_one();
        }
    }

    fn request_sync(&self, position: Position) {
        if self.sync_until.fetch_max(position.0, Ordering::Relaxed) < position.0 {
            self.requests.lock().sync = true;
            self.wake.notify_one();
        }
    }
}
