//! The thread that syncs the journal, starts new segments and decides when calls are refused.

use std::{
    fs::File,
    io,
    os::unix::fs::FileExt,
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{Journal, Part, Position, frame, segment::Segment, writer::Durable};
use crate::{Result, Unavailable, error::PathContext, files, fold::Folds};

/// Half of the 100 ms within which every record is synced. The other half is the disk's.
const TICK: Duration = Duration::from_millis(50);
/// Ticks with nothing to do before the thread sleeps. Callers have to wake it only then.
const IDLE_TICKS_BEFORE_SLEEP: u32 = 40;
const SEGMENT_BYTES: u64 = if cfg!(test) { 16 << 10 } else { 16 << 20 };
/// A segment also ends at this age, and when traffic stops, so that shipped records do not outlive their retention.
const SEGMENT_AGE: Duration = Duration::from_mins(10);
/// Calls are refused with this much disk left, which is kept for outcomes and for shipping.
const RESERVE: u64 = 32 << 20;

/// The state of the sync thread, which starts in [`Syncer::run`].
pub struct Syncer {
    journal: Arc<Journal>,
    folds: Arc<Mutex<Folds>>,
    max_backlog: u64,
    /// Files with unsynced bytes, from where to where. The last is the active segment.
    unsynced: Vec<Unsynced>,
    /// A new file is not durable before its folder is.
    folder_synced: bool,
    sync_failed: bool,
    disk_low: bool,
    folded_at: Instant,
    rotated_at: Instant,
}

struct Unsynced {
    file: Arc<File>,
    from: u64,
    until: Position,
}

impl Syncer {
    /// Free disk below which the log warns.
    pub const LOW_DISK: u64 = 1 << 30;

    pub fn new(journal: Arc<Journal>, folds: Arc<Mutex<Folds>>, max_backlog: u64) -> Self {
        let file = journal.active.lock().file.clone();
        let unsynced = vec![Unsynced { file, from: 0, until: Position::default() }];
        let mut syncer = Self {
            journal,
            folds,
            max_backlog,
            unsynced,
            folder_synced: false,
            sync_failed: false,
            disk_low: false,
            folded_at: Instant::now(),
            rotated_at: Instant::now(),
        };
        syncer.check_capacity();
        syncer
    }

    /// Syncs at every tick and on request until [`Journal::stop_syncer`], then closes the journal.
    pub fn run(mut self) {
        let signal = self.journal.signal.clone();
        let mut next_tick = Instant::now();
        let mut quiet_ticks = 0;
        loop {
            let mut requests = signal.requests.lock();
            signal.wake.wait_while_until(&mut requests, |requests| !requests.sync && !requests.stop, next_tick);
            if requests.stop {
                break;
            }
            requests.sync = false;
            drop(requests);
            let now = Instant::now();
            if now < next_tick {
                self.sync();
                continue;
            }
            next_tick = now + TICK;
            quiet_ticks = if self.tick() { 0 } else { quiet_ticks + 1 };
            if quiet_ticks >= IDLE_TICKS_BEFORE_SLEEP {
                self.rotate(true);
                self.sync();
                self.sleep();
                next_tick = Instant::now() + TICK;
                quiet_ticks = 0;
                self.folded_at = Instant::now();
            }
        }
        self.finish();
    }

    /// Flushes, rotates and syncs. Returns whether there was, or still is, something to do.
    pub(super) fn tick(&mut self) -> bool {
        if self.folded_at.elapsed() >= Folds::WINDOW {
            self.close_folds();
        }
        let before = self.journal.durable.borrow().until;
        let flushed = self.journal.flush().is_ok();
        let rotated = self.rotate(self.rotated_at.elapsed() >= SEGMENT_AGE);
        if self.sync() && flushed && rotated && self.journal.set_refusing(Unavailable::WriteFailed, false) {
            tracing::info!("the audit journal can be written again");
        }
        self.check_capacity();
        self.journal.durable.borrow().until != before || self.journal.refusal().is_some()
    }

    fn sleep(&self) {
        let journal = &self.journal;
        let signal = &self.journal.signal;
        // Whoever adds work after this store wakes the thread; work added before it is seen below.
        signal.asleep.store(true, Ordering::SeqCst);
        let idle =
            journal.write_buffers.iter().all(|write_buffer| write_buffer.is_empty()) && self.folds.lock().is_empty();
        let end = journal.active.lock().end;
        if idle && journal.refusal().is_none() && end == journal.durable.borrow().until {
            signal.wake.wait_while(&mut signal.requests.lock(), |requests| {
                signal.asleep.load(Ordering::SeqCst) && !requests.sync && !requests.stop
            });
        }
        signal.asleep.store(false, Ordering::SeqCst);
    }

    fn finish(mut self) {
        self.close_folds();
        let flushed = self.journal.flush().is_ok();
        self.journal.set_refusing(Unavailable::Closed, true);
        if !(self.sync() && flushed) {
            tracing::error!("the audit journal closed with records that could not be written");
        }
        self.journal.durable.send_modify(|durable| durable.stalled = true);
    }

    fn close_folds(&mut self) {
        self.folded_at = Instant::now();
        let write_buffer = self.journal.write_buffer();
        self.folds.lock().drain(|row| _ = write_buffer.append(Part::Whole, row));
    }

    /// Starts a new segment if the active one is full, or with `force` if it has any record. Writers wait for no disk
    /// meanwhile. Returns `false` after a failure.
    fn rotate(&mut self, force: bool) -> bool {
        let end = self.journal.active.lock().end;
        // A file may also have stopped growing because of a limit on its size.
        let stuck = self.journal.refuses(Unavailable::WriteFailed) && end.offset() > SEGMENT_BYTES / 256;
        let forced = force && end.offset() > frame::header().len() as u64;
        if end.offset() < SEGMENT_BYTES && !stuck && !forced {
            return true;
        }
        let number = end.segment() + 1;
        let (file, length) = match self.journal.folder.create(Segment { number, run: self.journal.run }) {
            Ok((file, length)) => (Arc::new(file), length),
            Err(error) => return self.fail(&error),
        };
        let mut active = self.journal.active.lock();
        if let Err(error) = active.truncate_torn_write().at("truncate a segment in", self.journal.folder.path()) {
            return self.fail(&error);
        }
        if let Some(old) = self.unsynced.last_mut() {
            old.until = active.end;
        }
        active.file = file.clone();
        active.end = Position::new(number, length);
        active.bytes += length;
        self.unsynced.push(Unsynced { file, from: 0, until: active.end });
        self.folder_synced = false;
        self.rotated_at = Instant::now();
        true
    }

    /// Returns whether all that was written is on disk.
    fn sync(&mut self) -> bool {
        let end = self.journal.active.lock().end;
        if end == self.journal.durable.borrow().until {
            return true;
        }
        let result = self.sync_files(end);
        self.sync_failed = result.is_err();
        match result {
            Ok(()) => {
                self.journal.durable.send_replace(Durable { until: end, stalled: false });
                true
            }
            Err(error) => {
                self.fail(&error);
                self.journal.durable.send_modify(|durable| durable.stalled = true);
                false
            }
        }
    }

    fn sync_files(&mut self, end: Position) -> Result<()> {
        let folder = self.journal.folder.path();
        if let Some(active) = self.unsynced.last_mut() {
            active.until = end;
        }
        for unsynced in &mut self.unsynced {
            unsynced.sync(self.sync_failed).at("sync a segment in", folder)?;
        }
        self.unsynced.drain(..self.unsynced.len() - 1);
        if !self.folder_synced {
            [Some(folder), folder.parent()].into_iter().flatten().try_for_each(files::sync)?;
            self.folder_synced = true;
        }
        Ok(())
    }

    /// Starts refusing calls. Always returns `false`, for the caller to pass on as its own result.
    fn fail(&self, error: &crate::Error) -> bool {
        if self.journal.set_refusing(Unavailable::WriteFailed, true) {
            tracing::error!(%error, "the audit journal failed; calls are refused until that changes");
        }
        false
    }

    fn check_capacity(&mut self) {
        let free = files::free_space(self.journal.folder.path()).unwrap_or(u64::MAX);
        if free < Self::LOW_DISK && !self.disk_low {
            tracing::warn!(
                free_mib = free >> 20,
                "the audit log's disk is nearly full; set `audit.retention` or add space"
            );
        }
        // The warning is cleared only at twice the threshold, or a disk that hovers around it would fill the log.
        self.disk_low = free < if self.disk_low { Self::LOW_DISK * 2 } else { Self::LOW_DISK };
        let backlog_full = self.journal.backlog().1 >= self.max_backlog;
        for (reason, refusing) in [(Unavailable::DiskFull, free < RESERVE), (Unavailable::BacklogFull, backlog_full)] {
            match (self.journal.set_refusing(reason, refusing), refusing) {
                (true, true) => tracing::error!("{reason}; calls are refused until there is room"),
                (true, false) => tracing::info!("the audit journal has room again"),
                (false, _) => {}
            }
        }
    }
}

impl Unsynced {
    fn sync(&mut self, after_failure: bool) -> io::Result<()> {
        if after_failure {
            // Linux marks pages clean when their sync fails, and would now report success without writing them.
            let mut bytes = vec![0; (self.until.offset() - self.from) as usize];
            self.file.read_exact_at(&mut bytes, self.from)?;
            self.file.write_all_at(&bytes, self.from)?;
        }
        self.file.sync_data()?;
        self.from = self.until.offset();
        Ok(())
    }
}
