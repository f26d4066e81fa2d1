//! Moves rows from the journal to the store, exactly once.
//!
//! It reads only what is on disk, so a row is the same however often it is read. It notes a batch's bounds before
//! sending it, so a batch is the same too. A store remembers the last position that it has of each run.

use std::{
    fs::File,
    path::Path,
    sync::{Arc, atomic::Ordering},
    thread::{self, JoinHandle},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    runtime,
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout, timeout_at},
};

use crate::{
    Result, Running, Unavailable,
    error::PathContext,
    evidence::{Head, Sealer},
    files,
    incidents::Incidents,
    journal::{Batch, Journal, JournalDir, Position, ReadLimit, Reader},
    sink::Sink,
};

/// From the start of one batch to the next, unless there is a backlog.
const BATCH_INTERVAL: Duration = Duration::from_millis(250);
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// How long a closing log goes on shipping.
pub const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);
/// The least time between two checkpoints in the gateway's log.
const LOG_INTERVAL: Duration = Duration::from_mins(1);

/// What the shipper reports for [`Status`](crate::Status).
#[derive(Default)]
pub struct Health {
    pub error: Option<String>,
    pub damaged: u64,
    pub retention_error: Option<String>,
    /// `None` until the store has been reached.
    pub head: Option<Head>,
    /// When the shipper had last caught up with the journal, and what was running then.
    pub running: Option<(Instant, Running)>,
}

/// Holds the journal's ship lock, and moves batches to a [`Sink`].
pub struct Shipper {
    config: config::Audit,
    folder: JournalDir,
    reader: Reader,
    /// `None` until the store has been reached.
    sealer: Option<Sealer>,
    health: Arc<Mutex<Health>>,
    /// `None` when a command ships for a stopped gateway.
    journal: Option<Arc<Journal>>,
    /// Whether the reader has moved on since the checkpoint was saved.
    unsaved: bool,
    lock: File,
}

impl Shipper {
    /// Takes the ship lock and loads the checkpoint. `None` while another process holds the lock.
    pub fn open(
        config: &config::Audit,
        folder: &JournalDir,
        journal: Option<Arc<Journal>>,
        health: Arc<Mutex<Health>>,
    ) -> Result<Option<Self>> {
        let Some(lock) = files::try_lock(&folder.ship_lock())? else { return Ok(None) };
        let reader = Reader::open(folder)?;
        if let Some(journal) = &journal {
            journal.files.lock().add_inherited(reader.checkpoint.position, journal.start)?;
        }
        let config = config.clone();
        Ok(Some(Self { config, folder: folder.clone(), reader, sealer: None, health, journal, unsaved: false, lock }))
    }

    /// Ships one batch. Returns whether there was one.
    pub async fn step(&mut self, sink: &mut Sink, read_limit: ReadLimit) -> Result<bool> {
        if self.is_folder_lost() {
            return Ok(false);
        }
        let Some(batch) = self.reader.peek(read_limit)? else { return Ok(false) };
        if self.skips_records(&batch) {
            return Ok(false);
        }
        if let Some(source) = &batch.source {
            if self.is_inherited(&batch) {
                // A gateway that was killed leaves records that a power cut could still take back.
                files::sync(&self.folder.file(source.segment))?;
            }
            self.reader.checkpoint.sent_until = Some(Position::new(source.segment.number, source.range.end));
        }
        if batch.last_position().is_some() {
            self.sealer(sink).await?.prepare(&batch, sink).await?;
            self.save()?;
            self.sealer(sink).await?.insert(&batch, sink).await?;
            self.report_head();
        }
        self.quarantine_damage(&batch)?;
        self.reader.advance(&batch);
        self.unsaved = true;
        if let Some(journal) = &self.journal {
            let (rows, bytes) = batch.size();
            journal.shipped.add(rows, bytes);
            journal.files.lock().release_before(self.reader.checkpoint.position);
        }
        Ok(true)
    }

    async fn sealer(&mut self, sink: &mut Sink) -> Result<&mut Sealer> {
        let sealer = match self.sealer.take() {
            Some(sealer) => sealer,
            None => {
                let own_run = self.journal.as_ref().map(|journal| journal.run);
                Sealer::open(&self.config, &self.folder, &self.reader.checkpoint, own_run, sink).await?
            }
        };
        Ok(self.sealer.insert(sealer))
    }

    fn report_head(&self) {
        self.health.lock().head = self.sealer.as_ref().map(Sealer::head);
    }

    /// Sets the store up and applies the retention, a little at a time. Returns when to do so again.
    async fn maintain(&mut self, sink: &mut Sink) -> Result<Duration> {
        if self.is_folder_lost() {
            return Ok(RETRY_DELAY);
        }
        let refusal = sink.apply_retention().await?;
        let before = std::mem::replace(&mut self.health.lock().retention_error, refusal.clone());
        if let (None, Some(error)) = (before, &refusal) {
            tracing::warn!(error, "`audit.retention` is not in force; rows are stored as usual");
        }
        let Some(cutoff) = self.sealer(sink).await?.maintain(sink, refusal.is_none()).await? else {
            return Ok(RETRY_DELAY);
        };
        self.report_head();
        self.save()?;
        sink.expire(cutoff)
    }

    /// Catches up on what is put off while batches follow one another.
    async fn settle(&mut self, sink: &mut Sink) -> Result<()> {
        self.save_checkpoint()?;
        match &mut self.sealer {
            Some(sealer) => sealer.publish(sink).await,
            None => Ok(()),
        }
    }

    fn save(&mut self) -> Result<()> {
        if let Some(sealer) = &self.sealer {
            self.reader.checkpoint.tree = Some(sealer.state());
        }
        self.reader.checkpoint.save(&self.folder)
    }

    /// Saves the checkpoint, which frees the segments behind it.
    pub fn save_checkpoint(&mut self) -> Result<()> {
        if self.unsaved && !self.is_folder_lost() {
            self.save()?;
            self.unsaved = false;
        }
        Ok(())
    }

    /// Takes the lock and writes the checkpoint again, after the syncer has put the folder back.
    fn restore_files(&mut self) -> Result<()> {
        // A lock that is still in place is ours, and cannot be taken twice.
        if let Some(lock) = files::try_lock(&self.folder.ship_lock())? {
            self.lock = lock;
        }
        self.unsaved = true;
        self.save_checkpoint()
    }

    /// Whether the folder is missing, or another gateway's by now.
    fn is_folder_lost(&self) -> bool {
        self.journal.as_ref().is_some_and(|journal| journal.refuses(Unavailable::Removed))
    }

    /// Whether a segment before `batch` was removed, and has not been put back yet.
    fn skips_records(&self, batch: &Batch) -> bool {
        let (Some(journal), Some(source)) = (&self.journal, &batch.source) else { return false };
        journal.files.lock().has_records_between(self.reader.checkpoint.position, source.segment.number)
    }

    async fn drain(&mut self, sink: &mut Sink, read_limit: ReadLimit) -> Result<()> {
        while self.step(sink, read_limit).await? {
            // An insert into SQLite never awaits, and the caller's timeout can only fire at an await.
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    /// Whether an earlier run of the gateway wrote the batch.
    fn is_inherited(&self, batch: &Batch) -> bool {
        self.journal.as_ref().is_none_or(|journal| journal.run != batch.run)
    }

    fn quarantine_damage(&self, batch: &Batch) -> Result<()> {
        let Some(source) = &batch.source else { return Ok(()) };
        for damage in &source.damage {
            let bytes = batch.damaged_bytes(damage);
            let file = self.folder.quarantine(source.segment, damage, bytes)?;
            let kept = file.display();
            let bytes = bytes.len();
            if source.at_end && damage.end == source.range.end && self.is_inherited(batch) {
                tracing::warn!(%kept, bytes, "the audit journal ended in an unfinished write, which was set aside");
            } else {
                tracing::error!(%kept, bytes, "part of the audit journal is damaged and was set aside");
                self.health.lock().damaged += 1;
            }
        }
        Ok(())
    }
}

/// If no gateway is running, ships what it left in the journal.
pub async fn catch_up(config: &config::Audit, data_dir: &Path) -> Result<()> {
    let folder = JournalDir::new(data_dir);
    // Listed first: if nobody has the write lock afterwards, nobody is writing to any of these.
    let Some(last) = folder.segments()?.pop() else { return Ok(()) };
    if files::try_lock(&folder.write_lock())?.is_none() {
        return Ok(());
    }
    let mut shipper = loop {
        match Shipper::open(config, &folder, None, Arc::default())? {
            Some(shipper) => break shipper,
            None if files::try_lock(&folder.write_lock())?.is_none() => return Ok(()),
            // Another command is shipping, and its rows must be stored before this one reads.
            None => sleep(Duration::from_millis(20)).await,
        }
    };
    let mut sink = Sink::new(config, data_dir, Incidents::default())?;
    shipper.drain(&mut sink, ReadLimit::Stopped(last.number)).await?;
    shipper.settle(&mut sink).await
}

/// Starts the gateway's shipper, which runs until `stopping` changes.
pub fn spawn(
    config: &config::Audit,
    journal: Arc<Journal>,
    sink: Sink,
    health: Arc<Mutex<Health>>,
    mut stopping: watch::Receiver<bool>,
) -> Result<JoinHandle<()>> {
    let folder = journal.folder.clone();
    let mut service = Service {
        config: config.clone(),
        journal,
        sink,
        health,
        shipper: None,
        maintain_at: Instant::now(),
        repairs: 0,
        logged: None,
    };
    let work = move || match runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            runtime.block_on(async {
                tokio::select! {
                    biased;
                    _ = stopping.changed() => {}
                    () = service.run() => {}
                }
                let finished = timeout(SHUTDOWN_TIMEOUT, service.finish()).await;
                service.log_checkpoint(Duration::ZERO);
                if !matches!(finished, Ok(Ok(()))) || service.journal.backlog().0 > 0 {
                    tracing::warn!("some audit rows stay in the journal, and will be shipped after the next start");
                }
            });
            // A name lookup may hang, and must not hold up the exit.
            runtime.shutdown_background();
        }
        Err(error) => service.report(Some(format!("cannot start shipping: {error}"))),
    };
    thread::Builder::new().name("audit-ship".into()).spawn(work).at("start shipping from", folder.path())
}

struct Service {
    config: config::Audit,
    journal: Arc<Journal>,
    sink: Sink,
    health: Arc<Mutex<Health>>,
    shipper: Option<Shipper>,
    maintain_at: Instant,
    /// The last of [`Journal::repairs`] that the shipper has followed.
    repairs: u64,
    /// When a checkpoint was last logged, and its size.
    logged: Option<(Instant, u64)>,
}

impl Service {
    async fn run(&mut self) {
        loop {
            if let Err(error) = self.round().await {
                self.report(Some(error.to_string()));
                sleep(RETRY_DELAY).await;
            }
        }
    }

    /// Ships what there is, and waits a little for more.
    async fn round(&mut self) -> Result<()> {
        let mut durable = self.journal.durable.subscribe();
        let until = durable.borrow().until;
        let began = Instant::now();
        self.ship(ReadLimit::Running(until)).await?;
        let intents = self.shipper.as_ref().map(|shipper| &shipper.reader.checkpoint.running);
        let running = intents.map(|intents| (began, Running::of(intents, began.elapsed())));
        self.health.lock().running = running;
        if let Some(shipper) = self.shipper.as_mut().filter(|_| self.maintain_at <= Instant::now()) {
            self.maintain_at = Instant::now() + shipper.maintain(&mut self.sink).await?;
        }
        self.log_checkpoint(LOG_INTERVAL);
        self.sink.check_files()?;
        self.report(None);
        sleep_until(self.maintain_at.min(began + BATCH_INTERVAL)).await;
        tokio::task::yield_now().await;
        if durable.borrow().until == until {
            self.settle().await?;
            let next_check = self.maintain_at.min(Instant::now() + BATCH_INTERVAL);
            timeout_at(next_check, durable.wait_for(|durable| durable.until != until)).await.ok();
        }
        Ok(())
    }

    async fn finish(&mut self) -> Result<()> {
        let durable = self.journal.durable.borrow().until;
        self.ship(ReadLimit::Running(durable)).await?;
        // Calls that are still running will get no outcome now, and this disk may never be read again.
        if self.journal.is_closed_at(durable) {
            self.ship(ReadLimit::Stopped(durable.segment())).await?;
        }
        self.settle().await
    }

    async fn settle(&mut self) -> Result<()> {
        match &mut self.shipper {
            Some(shipper) => shipper.settle(&mut self.sink).await,
            None => Ok(()),
        }
    }

    /// Logs the latest checkpoint if it covers new rows, and the last one was logged at least `interval` ago.
    fn log_checkpoint(&mut self, interval: Duration) {
        let is_due = |head: &&Head| {
            let size = head.checkpoint.size();
            size > 0 && self.logged.is_none_or(|(at, logged)| logged != size && at.elapsed() >= interval)
        };
        // Writing to the log may block, so the lock is let go first.
        let Some(Head { checkpoint, key, .. }) = self.health.lock().head.as_ref().filter(is_due).cloned() else {
            return;
        };
        tracing::info!(%checkpoint, public_key = %key, "audit checkpoint");
        self.logged = Some((Instant::now(), checkpoint.size()));
    }

    async fn ship(&mut self, read_limit: ReadLimit) -> Result<()> {
        self.follow_repairs().await?;
        loop {
            if let Some(shipper) = &mut self.shipper {
                return shipper.drain(&mut self.sink, read_limit).await;
            }
            let journal = Some(self.journal.clone());
            self.shipper = Shipper::open(&self.config, &self.journal.folder, journal, self.health.clone())?;
            match &self.shipper {
                // Replaces the estimate that was made at the start, from file sizes alone.
                Some(shipper) => {
                    let (rows, bytes) = count_backlog(shipper.reader.fork(), self.journal.start).await?;
                    self.journal.inherited.set(rows, bytes);
                }
                // A command is shipping what the last run left.
                None => sleep(BATCH_INTERVAL).await,
            }
        }
    }

    /// Does the shipper's part after the syncer has put files back, and takes what was lost off the backlog.
    async fn follow_repairs(&mut self) -> Result<()> {
        let repairs = self.journal.repairs.load(Ordering::Relaxed);
        let Some(shipper) = self.shipper.as_mut().filter(|_| repairs != self.repairs) else { return Ok(()) };
        shipper.restore_files()?;
        let (end, written_rows, written_bytes) = self.journal.totals();
        let (rows, bytes) = count_backlog(shipper.reader.fork(), end).await?;
        // The backlog is counted afresh from here: what waits now, and what is written from now on.
        self.journal.shipped.set(written_rows, written_bytes);
        self.journal.inherited.set(rows, bytes);
        self.repairs = repairs;
        Ok(())
    }

    fn report(&self, error: Option<String>) {
        let mut health = self.health.lock();
        match (&health.error, &error) {
            (None, Some(error)) => tracing::error!(error, "cannot store audit rows; they wait in the journal"),
            (Some(_), None) => tracing::info!("audit rows are being stored again"),
            _ => {}
        }
        health.error = error;
    }
}

/// The rows and bytes between `reader` and `until`, with the calls that are still running there.
async fn count_backlog(mut reader: Reader, until: Position) -> Result<(u64, u64)> {
    let mut rows = 0;
    let mut bytes = 0;
    while let Some(batch) = reader.peek(ReadLimit::Running(until))? {
        let (batch_rows, batch_bytes) = batch.size();
        rows += batch_rows;
        bytes += batch_bytes;
        reader.advance(&batch);
        tokio::task::yield_now().await;
    }
    Ok((rows + reader.checkpoint.running.len() as u64, bytes))
}
