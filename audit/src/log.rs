//! Writing: the gateway's side of the audit log.

use std::{
    fs::File,
    path::Path,
    sync::Arc,
    thread::{self, JoinHandle},
    time::Duration,
};

use compact_str::CompactString;
use config::AuditSync;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::{
    Error, Field, Id, Intent, Kind, Outcome, OutcomeKind, Result, Running, Unavailable,
    error::PathContext,
    files,
    fold::{Folds, Placement},
    id::now_micros,
    incidents::Incidents,
    journal::{Journal, JournalDir, Part, Syncer, Ticket, WriteBuffer},
    push::{Progress, PushStatus, Pusher},
    record::Record,
    row::Number,
    secret,
    shipper::{self, Health},
    sink::Sink,
};

/// Where a record must be before its call may run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// With the operating system, which outlives the gateway. `audit.sync = "all"` makes this `Disk`.
    Os,
    /// On disk, which outlives the machine's power.
    Disk,
}

/// The audit log of a running gateway. Clones share it, and any thread may call it.
#[derive(Clone)]
pub struct Log(Arc<Shared>);

struct Shared {
    journal: Arc<Journal>,
    folds: Arc<Mutex<Folds>>,
    health: Arc<Mutex<Health>>,
    pushed: Option<Arc<Mutex<Progress>>>,
    config: config::Audit,
    digest_key: [u8; 32],
    threads: Mutex<Option<Threads>>,
}

struct Threads {
    syncer: JoinHandle<()>,
    shipper: JoinHandle<()>,
    stop_shipper: watch::Sender<bool>,
    pusher: Option<JoinHandle<()>>,
    stop_pusher: watch::Sender<bool>,
}

/// The log's backlog and health.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    /// `sqlite` or `clickhouse`.
    pub store: String,
    /// Rows that the store does not have yet, those of running calls included.
    pub backlog_rows: u64,
    pub backlog_bytes: u64,
    pub max_backlog_bytes: u64,
    pub free_disk_bytes: Option<u64>,
    /// Time to add space or set a retention.
    pub disk_low: bool,
    /// Why rows are not reaching the store.
    pub store_error: Option<String>,
    /// Why calls are being refused.
    pub refusing: Option<Unavailable>,
    /// Stretches of journal that could not be read and were set aside, since the start.
    pub damaged: u64,
    /// Times that the journal or the database was found removed or overwritten, since the start.
    #[serde(default)]
    pub incidents: u64,
    /// What happened the last time.
    pub last_incident: Option<String>,
    /// Why the store does not follow `audit.retention`.
    pub retention_error: Option<String>,
    /// `None` without `[audit.push]`.
    pub push: Option<PushStatus>,
}

impl Log {
    /// Locks `data_dir` and starts the threads that sync and ship. Waits for neither a backlog nor the store.
    pub fn open(config: &config::Audit, data_dir: &Path) -> Result<Self> {
        let folder = JournalDir::new(data_dir);
        files::create_dir(folder.path())?;
        let lock = lock(&folder)?.ok_or_else(|| Error::Locked(data_dir.into()))?;
        let secret = secret::load_or_create(config, data_dir)?;
        let digest_key = blake3::derive_key("toolweir audit args_digest 1", secret.trim_ascii());
        let incidents = Incidents::default();
        let sink = Sink::new(config, data_dir, incidents.clone())?;
        let journal = Arc::new(Journal::open(folder, lock, incidents)?);
        let folds = Arc::new(Mutex::new(Folds::new(config.fold_above)));
        let health = Arc::default();
        let pusher = config.push.as_ref().map(|push| Pusher::new(push, config, data_dir, Arc::clone(&health)));
        let pusher = pusher.transpose()?;
        let pushed = pusher.as_ref().map(Pusher::progress);
        let (stop_pusher, stopping) = watch::channel(false);
        let pusher = pusher.map(|pusher| pusher.spawn(stopping)).transpose()?;
        let (stop_shipper, stopping) = watch::channel(false);
        let shipper = shipper::spawn(config, journal.clone(), sink, Arc::clone(&health), stopping)?;
        let syncer = Syncer::new(journal.clone(), folds.clone(), config.max_journal);
        let syncer =
            thread::Builder::new().name("audit-sync".into()).spawn(|| syncer.run()).at("start syncing", data_dir)?;
        let threads = Mutex::new(Some(Threads { syncer, shipper, stop_shipper, pusher, stop_pusher }));
        Ok(Self(Arc::new(Shared { journal, folds, health, pushed, config: config.clone(), digest_key, threads })))
    }

    /// Records a call that is about to reach an upstream. After an error the call must not run.
    pub async fn begin(&self, intent: &Intent<'_>, durability: Durability) -> Result<Recorded, Unavailable> {
        self.check_available(intent.kind)?;
        let on_disk = self.needs_disk(intent.kind, durability);
        let (recorded, write_buffer, ticket) = self.open_row(&self.record_of(Id::generate(), intent));
        recorded.refuse_if_unwritten(self.persist(write_buffer, ticket, on_disk).await)
    }

    /// Records a request that reaches no upstream, or an administrative change, and returns the id of its row.
    pub async fn record(&self, intent: &Intent<'_>, outcome: &Outcome<'_>) -> Result<Id, Unavailable> {
        self.reserve(intent, outcome)?.record(outcome.response_bytes).await
    }

    /// [`Log::record`] in two steps, for a reply that names its own row: take [`PendingRow::id`], build the reply, and
    /// give its size to [`PendingRow::record`]. Above `audit.fold_above` the id is that of the row which counts this
    /// request.
    pub fn reserve<'a>(
        &'a self,
        intent: &'a Intent<'a>,
        outcome: &'a Outcome<'a>,
    ) -> Result<PendingRow<'a>, Unavailable> {
        self.check_available(intent.kind)?;
        let mut pending = PendingRow { log: self, intent, outcome, id: Id::generate(), placement: Placement::OwnRow };
        if intent.kind == Kind::Request {
            let row = pending.row();
            pending.placement = self.0.folds.lock().place(&row);
        }
        match pending.placement {
            Placement::OwnRow => {}
            Placement::Opened(_) => self.0.journal.wake_syncer(),
            Placement::Joined(id) => pending.id = id,
        }
        Ok(pending)
    }

    /// 16 hex digits that are equal for equal arguments, and tell nothing about them without the gateway's key.
    pub fn args_digest(&self, arguments: &[u8]) -> CompactString {
        let mut digits = [0; 16];
        let _ = hex::encode_to_slice(&blake3::keyed_hash(&self.0.digest_key, arguments).as_bytes()[..8], &mut digits);
        CompactString::from_utf8(digits).unwrap_or_default()
    }

    /// Whether calls are being refused. Unlike [`Log::status`], it makes no system call.
    pub fn is_refusing(&self) -> bool {
        self.0.journal.refusal().is_some()
    }

    /// Takes locks and asks the file system for its free space, so it is not for the request path.
    pub fn status(&self) -> Status {
        let Shared { journal, health, pushed, config, .. } = &*self.0;
        let folding = self.0.folds.lock().len() as u64;
        let (backlog_rows, backlog_bytes) = journal.backlog();
        let free_disk_bytes = files::free_space(journal.folder.path());
        let health = health.lock();
        Status {
            store: if config.clickhouse.is_some() { "clickhouse" } else { "sqlite" }.into(),
            backlog_rows: backlog_rows + folding,
            backlog_bytes,
            max_backlog_bytes: config.max_journal,
            free_disk_bytes,
            disk_low: free_disk_bytes.is_some_and(|free| free < Syncer::LOW_DISK),
            store_error: health.error.clone(),
            refusing: journal.refusal(),
            damaged: health.damaged,
            incidents: journal.incidents.count(),
            last_incident: journal.incidents.latest(),
            retention_error: health.retention_error.clone(),
            push: pushed.as_ref().map(|progress| progress.lock().status(health.head.as_ref())),
        }
    }

    /// The calls that have run for over a second. `None` while rows wait for the store, since the shipper does not read
    /// on then, and so cannot tell which have ended.
    pub fn running(&self) -> Option<Running> {
        const MAX_AGE: Duration = Duration::from_secs(5);
        let health = self.0.health.lock();
        health.running.as_ref().filter(|(at, _)| at.elapsed() < MAX_AGE).map(|(_, running)| running.clone())
    }

    /// Syncs the journal, ships and then pushes what it can in two seconds each, and unlocks `data_dir`. Dropping the last clone does the
    /// same, blocking. Calls that are still running end as `unknown`.
    pub async fn close(&self) {
        let shared = self.0.clone();
        // An error means that the runtime is shutting down, and then dropping the log closes it.
        let _ = tokio::task::spawn_blocking(move || shared.close()).await;
    }

    /// Lack of room does not stop an administrator, who may need to revoke the key that is using it up.
    fn check_available(&self, kind: Kind) -> Result<(), Unavailable> {
        match self.0.journal.refusal() {
            Some(Unavailable::BacklogFull | Unavailable::DiskFull) if kind == Kind::Admin => Ok(()),
            refusal => refusal.map_or(Ok(()), Err),
        }
    }

    /// Appends the intent. The [`Recorded`] is made before any wait, so that the row gets an outcome even if the future
    /// that waits for the write is dropped.
    fn open_row(&self, row: &Record<'_>) -> (Recorded, &WriteBuffer, Ticket) {
        let write_buffer = self.0.journal.write_buffer();
        (
            Recorded { id: row.id, write_buffer: Some(write_buffer.clone()) },
            write_buffer,
            write_buffer.append(Part::Intent, row),
        )
    }

    /// Waits until the frame is written, and with `on_disk` synced. After an error it may still reach the disk later.
    async fn persist(&self, write_buffer: &WriteBuffer, ticket: Ticket, on_disk: bool) -> Result<(), Unavailable> {
        let position = self.0.journal.written(write_buffer, ticket).await?;
        if on_disk { self.0.journal.synced(write_buffer, position).await } else { Ok(()) }
    }

    fn needs_disk(&self, kind: Kind, durability: Durability) -> bool {
        durability == Durability::Disk || kind == Kind::Admin || self.0.config.sync == AuditSync::All
    }

    fn record_of<'a>(&'a self, id: Id, intent: &Intent<'a>) -> Record<'a> {
        let mut record = Record::new(id);
        record[Field::Node] = &self.0.config.node;
        intent.fill(&mut record);
        record
    }
}

impl Shared {
    fn close(&self) {
        // Held throughout, so that a second caller also waits for the end.
        let mut running = self.threads.lock();
        let Some(threads) = running.take() else { return };
        self.journal.stop_syncer();
        let synced = threads.syncer.join();
        threads.stop_shipper.send_replace(true);
        let shipped = threads.shipper.join();
        threads.stop_pusher.send_replace(true);
        if threads.pusher.map_or(Ok(()), JoinHandle::join).and(shipped).and(synced).is_err() {
            tracing::error!("an audit thread panicked");
        }
        self.journal.files.lock().unlock();
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.close();
    }
}

impl std::fmt::Debug for Log {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Log").field(&self.0.journal.folder).finish()
    }
}

/// Tries for a moment, since a command holds the lock briefly to learn whether a gateway runs.
fn lock(folder: &JournalDir) -> Result<Option<File>> {
    for _ in 0..25 {
        if let Some(lock) = files::try_lock(&folder.write_lock())? {
            return Ok(Some(lock));
        }
        thread::sleep(Duration::from_millis(10));
    }
    Ok(None)
}

/// A request that has an id, and is recorded once the size of its reply is known.
#[must_use = "the request is not recorded before `record` is awaited"]
pub struct PendingRow<'a> {
    log: &'a Log,
    intent: &'a Intent<'a>,
    outcome: &'a Outcome<'a>,
    id: Id,
    placement: Placement,
}

impl<'a> PendingRow<'a> {
    pub fn id(&self) -> Id {
        self.id
    }

    /// Writes the row, or leaves the request to the folded row that counts it. Returns the id of that row.
    pub async fn record(self, response_bytes: u64) -> Result<Id, Unavailable> {
        let log = self.log;
        let kind = self.intent.kind;
        let row = || {
            let mut row = self.row();
            row[Number::ResponseBytes] = Some(response_bytes as i64);
            row
        };
        match self.placement {
            // A change has been made by now, so its row is true however late it is written.
            Placement::OwnRow if kind == Kind::Admin => {
                let write_buffer = log.0.journal.write_buffer();
                let ticket = write_buffer.append(Part::Whole, &row());
                log.persist(write_buffer, ticket, true).await?;
            }
            // A request's answer depends on this write, so its row stays open to be amended.
            Placement::OwnRow => {
                let (recorded, write_buffer, ticket) = log.open_row(&row());
                let persisted = log.persist(write_buffer, ticket, log.needs_disk(kind, Durability::Os)).await;
                recorded.refuse_if_unwritten(persisted)?.close(&Record::new(self.id));
            }
            Placement::Opened(fold) => log.0.folds.lock().set_response_bytes(fold, response_bytes),
            Placement::Joined(_) => {}
        }
        Ok(self.id)
    }

    fn row(&self) -> Record<'a> {
        let mut row = self.log.record_of(self.id, self.intent);
        self.outcome.fill(&mut row);
        row
    }
}

/// Proof that a call's intent is in the journal. Dropping it records the outcome `cancelled`.
#[must_use = "dropping this records the call as cancelled"]
pub struct Recorded {
    id: Id,
    /// `None` once the outcome is recorded.
    write_buffer: Option<Arc<WriteBuffer>>,
}

impl Recorded {
    pub fn id(&self) -> Id {
        self.id
    }

    /// Records how the call ended. Makes no system call: the outcome goes with this thread's next write, or within 50
    /// ms.
    pub fn complete(self, outcome: &Outcome<'_>) {
        let mut record = Record::new(self.id);
        outcome.fill(&mut record);
        self.close(&record);
    }

    /// Appends the outcome frame. Fields that it sets override those of the intent.
    fn close(mut self, outcome: &Record<'_>) {
        if let Some(write_buffer) = self.write_buffer.take() {
            write_buffer.append(Part::Outcome, outcome);
        }
    }

    /// If the intent could not be written, records the refusal that the caller is about to get, and returns the error.
    fn refuse_if_unwritten(self, persisted: Result<(), Unavailable>) -> Result<Self, Unavailable> {
        let Err(unavailable) = persisted else { return Ok(self) };
        let kind = OutcomeKind::Refused;
        let detail = &unavailable.to_string();
        self.complete(&Outcome {
            kind,
            reason: "audit_unavailable",
            detail,
            error_code: Some(503),
            ..Outcome::default()
        });
        Err(unavailable)
    }
}

impl Drop for Recorded {
    fn drop(&mut self) {
        if let Some(write_buffer) = self.write_buffer.take() {
            let mut record = Record::new(self.id);
            record[Field::Outcome] = OutcomeKind::Cancelled.name();
            record[Number::TotalUs] = Some(now_micros().saturating_sub(self.id.micros) as i64);
            write_buffer.append(Part::Outcome, &record);
        }
    }
}

impl std::fmt::Debug for Recorded {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Recorded").field(&self.id).finish()
    }
}
