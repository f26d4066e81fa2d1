//! The store's thread. It owns the connection, runs one job at a time, and keeps the mirror current.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use tokio::{
    sync::{Notify, mpsc, oneshot, watch},
    time::{Instant, sleep, sleep_until, timeout},
};

use crate::{
    Change, Changes, Error, Version,
    database::{self, Address, Database, Failure},
    keys::Keys,
    mirror::Mirror,
    sql::{self, Row, Statement, Value},
};

/// How often the database is asked for changes, and how soon it may be asked again when someone is waiting.
const POLL: Duration = Duration::from_millis(200);
const HURRIED_POLL: Duration = Duration::from_millis(10);
pub(crate) const PATIENCE: Duration = Duration::from_secs(5);
const LOAD_PATIENCE: Duration = Duration::from_secs(60);
const RECONNECT: Duration = Duration::from_millis(250);
const SWEEP: Duration = Duration::from_mins(10);
/// After a longer pause, as when a laptop sleeps, the marks that removals leave may have been swept.
const LONGEST_GAP_MS: i64 = 3_600_000;

pub(crate) struct Job {
    pub statements: Vec<Statement>,
    pub is_write: bool,
    /// Gets the rows of all the statements.
    pub reply: oneshot::Sender<Result<Vec<Row>, Error>>,
}

/// Returns false once it wants to hear no more.
pub(crate) type Watcher = Box<dyn Fn(&Changes) -> bool + Send>;

/// What the thread and the handles have in common.
pub(crate) struct Shared {
    pub address: Address,
    pub keys: Keys,
    /// `None` until it has first been read.
    pub mirror: RwLock<Option<Mirror>>,
    pub is_following: AtomicBool,
    pub watchers: Mutex<Vec<Watcher>>,
    pub health: watch::Sender<Health>,
    /// Asks for a poll before its time.
    pub hurry: Notify,
}

#[derive(Default)]
pub(crate) struct Health {
    pub failure: Option<String>,
    /// Everything that was committed before then is in the mirror.
    pub current_as_of: Option<Instant>,
}

/// Runs until the last handle is dropped.
pub(crate) async fn run(shared: Arc<Shared>, mut jobs: mpsc::Receiver<Job>) {
    let backend = shared.address.backend();
    loop {
        let failure = match within(PATIENCE, shared.address.connect()).await {
            Ok(database) => {
                let mut worker = Worker { shared: &shared, database, mirrored: None, polled: Instant::now() };
                match worker.serve(&mut jobs).await {
                    Ok(()) => return,
                    Err(failure) => failure,
                }
            }
            Err(failure) => failure,
        };
        let cause = database::describe(&failure);
        let mut earlier = None;
        shared.health.send_modify(|health| earlier = health.failure.replace(cause.clone()));
        if earlier.is_none() && shared.is_following.load(Relaxed) {
            tracing::error!(backend, cause, "the store is unavailable; calls go on with what is in memory");
        }
        while let Ok(job) = jobs.try_recv() {
            _ = job.reply.send(Err(Error::Unavailable(cause.clone())));
        }
        if jobs.is_closed() {
            return;
        }
        sleep(RECONNECT).await;
    }
}

async fn within<T>(patience: Duration, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    timeout(patience, work).await.unwrap_or_else(|_| Err("it did not answer in time".into()))
}

pub(crate) fn now_ms() -> i64 {
    Timestamp::now().as_millisecond()
}

/// One connection's work. After any failure it is dropped, which also rolls back what it had begun.
struct Worker<'a> {
    shared: &'a Shared,
    database: Database,
    /// The version that the mirror has from this connection, and when it was last checked. A new connection reads
    /// everything again, since the database may have been restored from a backup.
    mirrored: Option<(Version, i64)>,
    polled: Instant,
}

impl Worker<'_> {
    async fn serve(&mut self, jobs: &mut mpsc::Receiver<Job>) -> Result<(), Failure> {
        self.poll().await?;
        let mut next_sweep = Instant::now() + SWEEP;
        loop {
            let hurried = async {
                sleep_until(self.polled + HURRIED_POLL).await;
                self.shared.hurry.notified().await;
            };
            tokio::select! {
                job = jobs.recv() => match job {
                    Some(job) => self.answer(job).await?,
                    None => return Ok(()),
                },
                () = hurried => self.poll().await?,
                () = sleep_until(self.polled + POLL) => self.poll().await?,
                () = sleep_until(next_sweep) => {
                    next_sweep = Instant::now() + SWEEP;
                    within(LOAD_PATIENCE, self.write(vec![sql::sweep()])).await?;
                    self.shared.mirror.write().iter_mut().for_each(|mirror| mirror.forget_expired(now_ms()));
                }
            }
        }
    }

    async fn answer(&mut self, Job { statements, is_write, reply }: Job) -> Result<(), Failure> {
        let outcome = match is_write {
            true => within(PATIENCE, self.write(statements)).await,
            false => within(PATIENCE, self.read(statements, Version::default())).await,
        };
        let rows = match outcome {
            Ok(rows) => rows,
            Err(failure) => {
                _ = reply.send(Err(Error::Unavailable(database::describe(&failure))));
                return Err(failure);
            }
        };
        // Whoever wrote finds it in the mirror as soon as they go on.
        let polled = if is_write && !rows.is_empty() { self.poll().await } else { Ok(()) };
        _ = reply.send(Ok(rows));
        polled
    }

    async fn write(&mut self, statements: Vec<Statement>) -> Result<Vec<Row>, Failure> {
        self.database.check_in_place()?;
        self.database.begin().await?;
        let version = Version(self.database.number(sql::NEXT_VERSION).await?);
        let rows = self.read(statements, version).await?;
        self.database.script("COMMIT").await?;
        Ok(rows)
    }

    async fn read(&mut self, statements: Vec<Statement>, version: Version) -> Result<Vec<Row>, Failure> {
        let mut rows = Vec::new();
        for Statement { sql, params } in statements {
            let params: Vec<_> =
                [Value::Integer(now_ms()), Value::Integer(version.0)].into_iter().chain(params).collect();
            for values in self.database.query(sql, &params).await? {
                rows.push(Row::read(values).ok_or("its table `toolweir_records` has a row of the wrong types")?);
            }
        }
        Ok(rows)
    }

    async fn poll(&mut self) -> Result<(), Failure> {
        let started = Instant::now();
        self.database.check_in_place()?;
        let latest = Version(within(PATIENCE, self.database.number(sql::VERSION)).await?);
        let is_following = self.shared.is_following.load(Relaxed);
        if is_following {
            self.catch_up(latest).await?;
        }
        self.polled = Instant::now();
        let mut earlier = None;
        self.shared.health.send_modify(|health| {
            earlier = health.failure.take();
            health.current_as_of = is_following.then_some(started);
        });
        if earlier.is_some() {
            tracing::info!(backend = self.shared.address.backend(), "the store is back");
        }
        Ok(())
    }

    async fn catch_up(&mut self, latest: Version) -> Result<(), Failure> {
        let now = now_ms();
        let known = self.mirrored.filter(|(version, checked)| *version <= latest && now - checked < LONGEST_GAP_MS);
        let changes = match known {
            Some((version, _)) if version == latest => None,
            Some((version, _)) => {
                let rows = within(PATIENCE, self.read(vec![sql::changes_after(version)], latest)).await?;
                let change =
                    |row: &Row| Change { kind: row.kind.clone(), id: row.id.clone(), owner: row.owner.clone() };
                let changes: Vec<_> = rows.iter().map(change).collect();
                if let Some(mirror) = &mut *self.shared.mirror.write() {
                    rows.into_iter().for_each(|row| mirror.apply(row));
                }
                (!changes.is_empty()).then_some(Changes::These(changes))
            }
            None => {
                let mirror = Mirror::of(within(LOAD_PATIENCE, self.read(vec![sql::all(true)], latest)).await?);
                if let (_, records @ 1..) = mirror.count(&self.shared.keys) {
                    tracing::error!(records, "{}", Error::Unreadable);
                }
                // The old one is freed after the lock is given back.
                let _old = self.shared.mirror.write().replace(mirror);
                Some(Changes::All)
            }
        };
        self.mirrored = Some((latest, now));
        if let Some(changes) = changes {
            // The list is not locked meanwhile, so that a watcher may add another.
            let mut watchers = std::mem::take(&mut *self.shared.watchers.lock());
            watchers.retain(|watcher| watcher(&changes));
            self.shared.watchers.lock().append(&mut watchers);
        }
        Ok(())
    }
}
