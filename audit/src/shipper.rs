//! Moves rows from the journal to the store, exactly once.
//!
//! It reads only what is on disk, so a row is the same however often it is read. It notes a batch's bounds before
//! sending it, so a batch is the same too. A store remembers the last position that it has of each run.

use std::{
    fs::File,
    path::Path,
    sync::Arc,
    thread::{self, JoinHandle},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    runtime,
    sync::watch,
    time::{Instant, sleep, timeout, timeout_at},
};

use crate::{
    Result, clickhouse,
    error::At,
    files,
    journal::{Batch, Folder, Horizon, Journal, Position, Reader},
    sqlite,
};

/// Rows gather for this long between batches.
const PAUSE: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(1);
/// How long a closing log goes on shipping.
const CLOSING: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Health {
    pub error: Option<String>,
    pub damaged: u64,
}

/// The writing side of a store.
pub enum Sink {
    Sqlite(Box<sqlite::Writer>),
    ClickHouse(Box<clickhouse::Writer>),
}

impl Sink {
    /// Touches no network.
    pub fn new(config: &config::Audit, data_dir: &Path) -> Result<Self> {
        Ok(match &config.clickhouse {
            Some(server) => Self::ClickHouse(clickhouse::Writer::new(server, config.retention)?.into()),
            None => Self::Sqlite(sqlite::Writer::new(data_dir, config.retention)?.into()),
        })
    }

    async fn insert(&mut self, batch: &Batch) -> Result<()> {
        match self {
            Self::Sqlite(writer) => writer.insert(batch),
            Self::ClickHouse(writer) => writer.insert(batch).await,
        }
    }

    /// Sets the store up and applies the retention, a little at a time. Returns when to do so again.
    async fn maintain(&mut self) -> Result<Duration> {
        match self {
            Self::Sqlite(writer) => writer.maintain(),
            Self::ClickHouse(writer) => writer.maintain().await,
        }
    }
}

pub struct Shipper {
    folder: Folder,
    reader: Reader,
    health: Arc<Mutex<Health>>,
    /// `None` when a command ships for a stopped gateway.
    journal: Option<Arc<Journal>>,
    /// Whether the reader has moved on since the checkpoint was saved.
    moved: bool,
    _lock: File,
}

impl Shipper {
    /// `None` while someone else ships.
    pub fn open(folder: &Folder, journal: Option<Arc<Journal>>, health: Arc<Mutex<Health>>) -> Result<Option<Self>> {
        let Some(lock) = files::try_lock(&folder.ship_lock())? else { return Ok(None) };
        Ok(Some(Self {
            folder: folder.clone(),
            reader: Reader::open(folder)?,
            health,
            journal,
            moved: false,
            _lock: lock,
        }))
    }

    /// Ships one batch. Returns whether there was one.
    pub async fn step(&mut self, sink: &mut Sink, horizon: Horizon) -> Result<bool> {
        let Some(batch) = self.reader.peek(horizon)? else { return Ok(false) };
        if let Some(source) = &batch.source {
            if self.is_inherited(&batch) {
                // A gateway that was killed leaves records that a power cut could still take back.
                files::sync(&self.folder.file(source.segment))?;
            }
            self.reader.at.sent_until = Some(Position::new(source.segment.number, source.range.end));
        }
        if batch.last_position().is_some() {
            self.reader.at.save(&self.folder)?;
            sink.insert(&batch).await?;
        }
        self.set_damage_aside(&batch)?;
        self.reader.pass(&batch);
        self.moved = true;
        if let Some(journal) = &self.journal {
            let (rows, bytes) = batch.size();
            journal.shipped.add(rows, bytes);
        }
        Ok(true)
    }

    /// Saves the checkpoint, which frees the segments behind it.
    pub fn rest(&mut self) -> Result<()> {
        if self.moved {
            self.reader.at.save(&self.folder)?;
            self.moved = false;
        }
        Ok(())
    }

    async fn drain(&mut self, sink: &mut Sink, horizon: Horizon) -> Result<()> {
        while self.step(sink, horizon).await? {
            // SQLite never waits, and a deadline is seen only when we do.
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    fn is_inherited(&self, batch: &Batch) -> bool {
        self.journal.as_ref().is_none_or(|journal| journal.run != batch.run)
    }

    fn set_damage_aside(&self, batch: &Batch) -> Result<()> {
        let Some(source) = &batch.source else { return Ok(()) };
        for damage in &source.damage {
            let bytes = batch.damaged_bytes(damage);
            let kept = self.folder.set_aside(source.segment, damage, bytes)?;
            let (kept, bytes) = (kept.display(), bytes.len());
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
    let folder = Folder::new(data_dir);
    // Listed first: if nobody has the write lock afterwards, nobody is writing to any of these.
    let Some(last) = folder.segments()?.pop() else { return Ok(()) };
    if files::try_lock(&folder.write_lock())?.is_none() {
        return Ok(());
    }
    let mut shipper = loop {
        match Shipper::open(&folder, None, Arc::default())? {
            Some(shipper) => break shipper,
            None if files::try_lock(&folder.write_lock())?.is_none() => return Ok(()),
            // Another command is at it.
            None => sleep(Duration::from_millis(20)).await,
        }
    };
    shipper.drain(&mut Sink::new(config, data_dir)?, Horizon::Stopped(last.number)).await?;
    shipper.rest()
}

/// Starts the gateway's shipper, which runs until `stopping` changes.
pub fn spawn(
    journal: Arc<Journal>,
    sink: Sink,
    health: Arc<Mutex<Health>>,
    mut stopping: watch::Receiver<bool>,
) -> Result<JoinHandle<()>> {
    let folder = journal.folder.clone();
    let mut service = Service { journal, sink, health, shipper: None, maintain_at: Instant::now() };
    let work = move || match runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            runtime.block_on(async {
                tokio::select! {
                    biased;
                    _ = stopping.changed() => {}
                    () = service.run() => {}
                }
                let finished = timeout(CLOSING, service.finish()).await;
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
    journal: Arc<Journal>,
    sink: Sink,
    health: Arc<Mutex<Health>>,
    shipper: Option<Shipper>,
    maintain_at: Instant,
}

impl Service {
    async fn run(&mut self) {
        loop {
            if let Err(error) = self.round().await {
                self.report(Some(error.to_string()));
                sleep(RETRY).await;
            }
        }
    }

    /// Ships what there is, and waits until there is more.
    async fn round(&mut self) -> Result<()> {
        let mut durable = self.journal.durable.subscribe();
        let until = durable.borrow().until;
        self.ship(Horizon::Running(until)).await?;
        if self.maintain_at <= Instant::now() {
            self.maintain_at = Instant::now() + self.sink.maintain().await?;
        }
        self.report(None);
        timeout_at(self.maintain_at, sleep(PAUSE)).await.ok();
        tokio::task::yield_now().await;
        if durable.borrow().until == until {
            self.shipper.as_mut().map_or(Ok(()), Shipper::rest)?;
            timeout_at(self.maintain_at, durable.wait_for(|durable| durable.until != until)).await.ok();
        }
        Ok(())
    }

    async fn finish(&mut self) -> Result<()> {
        let durable = self.journal.durable.borrow().until;
        self.ship(Horizon::Running(durable)).await?;
        // Calls that are still running will get no outcome now, and this disk may never be read again.
        if self.journal.is_closed_at(durable) {
            self.ship(Horizon::Stopped(durable.segment())).await?;
        }
        self.shipper.as_mut().map_or(Ok(()), Shipper::rest)
    }

    async fn ship(&mut self, horizon: Horizon) -> Result<()> {
        loop {
            if let Some(shipper) = &mut self.shipper {
                return shipper.drain(&mut self.sink, horizon).await;
            }
            self.shipper = Shipper::open(&self.journal.folder, Some(self.journal.clone()), self.health.clone())?;
            match self.shipper {
                Some(_) => self.count_inherited().await?,
                // A command is shipping what the last run left.
                None => sleep(PAUSE).await,
            }
        }
    }

    /// Replaces the estimate that was made at the start, from file sizes alone.
    async fn count_inherited(&self) -> Result<()> {
        let mut reader = Reader::open(&self.journal.folder)?;
        let (mut rows, mut bytes) = (0, 0);
        while let Some(batch) = reader.peek(Horizon::Running(self.journal.start))? {
            (rows, bytes) = (rows + batch.size().0, bytes + batch.size().1);
            reader.pass(&batch);
            tokio::task::yield_now().await;
        }
        self.journal.inherited.set(rows + reader.at.running.len() as u64, bytes);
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
