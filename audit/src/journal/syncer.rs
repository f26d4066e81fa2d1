//! The thread that syncs the journal, starts new segments, puts removed ones back and decides when calls are refused.

use std::{
    fs::File,
    io,
    os::unix::fs::FileExt,
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{
    Journal, Part, Position, frame,
    segment::Segment,
    writer::{Durable, SyncerRequests},
};
use crate::{Result, Unavailable, error::PathContext, files, fold::Folds};

/// Half of the 100 ms within which every record is synced. The other half is the disk's.
const TICK: Duration = Duration::from_millis(50);
/// Ticks with nothing to do before the thread sleeps. Callers have to wake it only then.
const IDLE_TICKS_BEFORE_SLEEP: u32 = 40;
/// How often a sleeping thread looks for its files. One that is awake does so at every tick.
const IDLE_CHECK: Duration = Duration::from_millis(250);
const SEGMENT_BYTES: u64 = if cfg!(test) { 16 << 10 } else { 16 << 20 };
/// A segment also ends at this age, and when traffic stops, so that shipped records do not outlive their retention.
const SEGMENT_AGE: Duration = Duration::from_mins(10);
/// With this many segments waiting for the store, only a full one ends, since each is held open.
const FEW_SEGMENTS: usize = 8;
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
                self.idle();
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
        self.check_files();
        // A write that fails after the flush is not cured by this tick.
        let was_failing = self.journal.refuses(Unavailable::WriteFailed);
        let flushed = self.journal.flush().is_ok();
        let rotated = self.rotate(self.rotated_at.elapsed() >= SEGMENT_AGE);
        let is_sound = self.sync() && flushed && rotated;
        if is_sound && was_failing && self.journal.set_refusing(Unavailable::WriteFailed, false) {
            tracing::info!("the audit journal can be written again");
        }
        self.check_capacity();
        self.journal.durable.borrow().until != before || self.journal.refusal().is_some()
    }

    /// Returns when there is work.
    fn idle(&mut self) {
        loop {
            self.check_files();
            self.rotate(true);
            self.sync();
            if !self.sleep() {
                return;
            }
        }
    }

    /// Sleeps for [`IDLE_CHECK`] at most. Returns whether there is still no work.
    fn sleep(&self) -> bool {
        let journal = &self.journal;
        let signal = &self.journal.signal;
        // Whoever adds work after this store wakes the thread; work added before it is seen below.
        signal.asleep.store(true, Ordering::SeqCst);
        let idle =
            journal.write_buffers.iter().all(|write_buffer| write_buffer.is_empty()) && self.folds.lock().is_empty();
        let end = journal.active.lock().end;
        let mut timed_out = false;
        if idle && journal.refusal().is_none() && end == journal.durable.borrow().until {
            let is_undisturbed = |requests: &mut SyncerRequests| {
                signal.asleep.load(Ordering::SeqCst) && !requests.sync && !requests.stop
            };
            timed_out = signal.wake.wait_while_for(&mut signal.requests.lock(), is_undisturbed, IDLE_CHECK).timed_out();
        }
        signal.asleep.store(false, Ordering::SeqCst);
        timed_out
    }

    fn finish(mut self) {
        self.close_folds();
        let flushed = self.journal.flush().is_ok();
        self.journal.set_refusing(Unavailable::Closed, true);
        // This is the last chance to put the journal back, so a missing `data_dir` is no longer waited for.
        _ = files::create_dir(self.journal.folder.data_dir());
        self.check_files();
        if !(self.sync() && flushed) || self.journal.refuses(Unavailable::Removed) {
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
        let forced = force
            && end.offset() > frame::header().len() as u64
            && self.journal.files.lock().unshipped_segments() < FEW_SEGMENTS;
        let is_due = end.offset() >= SEGMENT_BYTES || stuck || forced;
        if !is_due || self.journal.refuses(Unavailable::Removed) {
            return true;
        }
        self.start_segment().map_or_else(|error| self.fail(&error), |()| true)
    }

    fn start_segment(&mut self) -> Result<()> {
        let number = self.journal.active.lock().end.segment() + 1;
        let segment = Segment { number, run: self.journal.run };
        let (file, length) = self.journal.folder.create(segment)?;
        let file = Arc::new(file);
        let mut active = self.journal.active.lock();
        active.truncate_torn_write().at("truncate a segment in", self.journal.folder.path())?;
        let old_end = active.end;
        if let Some(old) = self.unsynced.last_mut() {
            old.until = old_end;
        }
        active.file = file.clone();
        active.end = Position::new(number, length);
        active.bytes += length;
        drop(active);
        self.journal.files.lock().add_active(segment, &file, old_end.offset());
        self.unsynced.push(Unsynced { file, from: 0, until: Position::new(number, length) });
        self.folder_synced = false;
        self.rotated_at = Instant::now();
        Ok(())
    }

    /// Puts back what someone has removed from the journal's folder. Calls are refused while that fails.
    fn check_files(&mut self) {
        let active_length = self.journal.active.lock().end.offset();
        if self.journal.files.lock().check(active_length) && !self.journal.refuses(Unavailable::Removed) {
            return;
        }
        match self.repair() {
            Ok(lost_bytes) => {
                let folder = self.journal.folder.path().display();
                let outcome = match lost_bytes {
                    0 => "its files were put back".into(),
                    _ => format!("{lost_bytes} bytes of its backlog are lost"),
                };
                self.journal.incidents.report(format!("{folder} was removed or overwritten while in use; {outcome}"));
                self.journal.repairs.fetch_add(1, Ordering::Relaxed);
                self.journal.set_refusing(Unavailable::Removed, false);
            }
            Err(error) => {
                if self.journal.set_refusing(Unavailable::Removed, true) {
                    tracing::error!(%error, "{}; calls are refused until that changes", Unavailable::Removed);
                }
            }
        }
    }

    /// Returns how many bytes could not be put back.
    fn repair(&mut self) -> Result<u64> {
        self.journal.files.lock().relock(self.journal.start, self.journal.run)?;
        let is_active_intact = self.journal.files.lock().is_active_intact();
        if !is_active_intact {
            // Calls go on in the new segment while the old one is copied.
            self.start_segment()?;
        }
        self.journal.files.lock().restore()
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
