//! Reading and writing records.

use std::{
    sync::{Arc, OnceLock, atomic::Ordering::Relaxed},
    thread,
    time::Duration,
};

use config::Config;
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{Instant, timeout},
};

use crate::{
    Changes, Error, Record, Status, Stored, Version,
    database::Address,
    keys::Keys,
    mirror::Mirror,
    sql::{self, Expected, Row, Statement},
    worker::{self, Health, Job, PATIENCE, Shared, now_ms},
};

const MAX_WAITING: usize = 4096;
/// PostgreSQL indexes no more than about 2,700 bytes.
const MAX_NAME: usize = 1024;
const MAX_RECORD: usize = 256 << 10;
const BETWEEN_TRIES: Duration = Duration::from_millis(200);

/// One database. Clones share the connection and the mirror. Nothing is opened, and no thread runs, until it is used.
#[derive(Clone)]
pub struct Store(Arc<Handle>);

struct Handle {
    shared: Arc<Shared>,
    jobs: OnceLock<Result<mpsc::Sender<Job>, Error>>,
}

impl Store {
    pub fn new(config: &Config) -> Result<Self, Error> {
        let shared = Shared {
            address: Address::of(config)?,
            keys: Keys::of(config)?,
            mirror: None.into(),
            is_following: false.into(),
            watchers: Vec::new().into(),
            health: watch::Sender::new(Health::default()),
            hurry: Default::default(),
        };
        Ok(Self(Arc::new(Handle { shared: shared.into(), jobs: OnceLock::new() })))
    }

    /// Finds the mistakes in `[store]` that need no connection to be seen.
    pub fn check(config: &Config) -> Result<(), Error> {
        if config.store.is_incomplete { Ok(()) } else { Address::of(config).map(drop) }
    }

    /// From now on, keeps the mirrored records in memory.
    pub fn follow(&self) {
        if !self.0.shared.is_following.swap(true, Relaxed) {
            self.0.shared.hurry.notify_one();
            _ = self.jobs();
        }
    }

    /// `None` unless it is followed.
    pub fn status(&self) -> Option<Status> {
        let Shared { address, keys, mirror, is_following, health, .. } = &*self.0.shared;
        is_following.load(Relaxed).then(|| {
            let (records, unreadable) = mirror.read().as_ref().map(|mirror| mirror.count(keys)).unwrap_or_default();
            Status { backend: address.backend().into(), error: health.borrow().failure.clone(), records, unreadable }
        })
    }

    /// Calls `notice` after each change to the mirror, for as long as `owner` lives. It runs on the store's thread, before
    /// the write returns, so it may peek but must be quick.
    pub fn watch<T: Send + Sync + 'static>(&self, owner: &Arc<T>, notice: fn(&Arc<T>, &Changes)) {
        let owner = Arc::downgrade(owner);
        let watcher = move |changes: &Changes| owner.upgrade().inspect(|owner| notice(owner, changes)).is_some();
        self.0.shared.watchers.lock().push(Box::new(watcher));
    }

    /// A mirrored record, from memory. While the database is down, this is what was last read. It fails if nothing has
    /// been read yet.
    pub fn peek<R: Record>(&self, id: &str) -> Result<Option<Stored<R>>, Error> {
        const { assert!(R::IS_MIRRORED) };
        let found =
            self.in_memory(|mirror| mirror.get(R::KIND, id, now_ms()).map(|it| (it.version, it.sealed.to_vec())))?;
        found.map_or(Ok(None), |(version, sealed)| self.open(id.into(), version, sealed))
    }

    /// Whether [`Store::peek`] would find something, without opening it.
    pub fn holds<R: Record>(&self, id: &str) -> bool {
        const { assert!(R::IS_MIRRORED) };
        self.in_memory(|mirror| mirror.get(R::KIND, id, now_ms()).is_some()).unwrap_or(false)
    }

    /// All mirrored records of a kind, in no order, less those that cannot be read.
    pub fn peek_all<R: Record>(&self) -> Result<Vec<Stored<R>>, Error> {
        const { assert!(R::IS_MIRRORED) };
        let found: Vec<_> = self.in_memory(|mirror| {
            mirror.all(R::KIND, now_ms()).map(|(id, it)| (id.to_owned(), it.version, it.sealed.to_vec())).collect()
        })?;
        Ok(found.into_iter().filter_map(|(id, version, sealed)| self.open(id, version, sealed).ok()?).collect())
    }

    /// How many mirrored records of a kind there are, whether or not they can be read.
    pub fn count<R: Record>(&self) -> Result<usize, Error> {
        self.in_memory(|mirror| mirror.all(R::KIND, now_ms()).count())
    }

    /// Returns once the mirror has all that any replica had written before this call.
    pub async fn catch_up(&self) -> Result<(), Error> {
        let asked = Instant::now();
        self.follow();
        self.jobs()?;
        self.0.shared.hurry.notify_one();
        let mut health = self.0.shared.health.subscribe();
        let settled = health.wait_for(|health| health.failure.is_some() || health.current_as_of >= Some(asked));
        match timeout(PATIENCE, settled).await {
            Ok(Ok(health)) => health.failure.clone().map_or(Ok(()), |cause| Err(Error::Unavailable(cause))),
            _ => Err(slow()),
        }
    }

    /// As [`Store::peek`], but a record that is not in memory is looked for once more after catching up. So this finds
    /// what another replica has just written, and waits only for what is not there.
    pub async fn find<R: Record>(&self, id: &str) -> Result<Option<Stored<R>>, Error> {
        if let Ok(Some(found)) = self.peek(id) {
            return Ok(Some(found));
        }
        self.catch_up().await?;
        self.peek(id)
    }

    /// A record, from the database.
    pub async fn get<R: Record>(&self, id: &str) -> Result<Option<Stored<R>>, Error> {
        if !is_name(id) {
            return Ok(None);
        }
        let row = self.run(false, vec![sql::get(R::KIND, id)]).await?.pop();
        row.map_or(Ok(None), |row| self.open(row.id, row.version, row.sealed.unwrap_or_default()))
    }

    /// The records of a kind, or one owner's, from the database and in order of id, less those that cannot be read.
    pub async fn list<R: Record>(&self, owner: Option<&str>) -> Result<Vec<Stored<R>>, Error> {
        if !owner.is_none_or(is_name) {
            return Ok(Vec::new());
        }
        let rows = self.run(false, vec![sql::list(R::KIND, owner)]).await?;
        Ok(rows.into_iter().filter_map(|row| self.open(row.id, row.version, row.sealed?).ok()?).collect())
    }

    /// Writes a record, over any that has this id.
    pub async fn put<R: Record>(&self, id: &str, record: &R) -> Result<(), Error> {
        self.put_all([(id, record)]).await
    }

    /// Writes several records in one transaction.
    pub async fn put_all<'a, R: Record + 'a>(
        &self,
        all: impl IntoIterator<Item = (&'a str, &'a R)>,
    ) -> Result<(), Error> {
        let puts = all.into_iter().map(|(id, record)| self.sealed_put(id, record, Expected::Anything));
        self.run(true, puts.collect::<Result<_, _>>()?).await.map(drop)
    }

    /// Writes a record, and removes all but the `keep` of its kind and owner that were written last.
    pub async fn put_among<R: Record>(&self, id: &str, record: &R, keep: u32) -> Result<(), Error> {
        let statements =
            vec![self.sealed_put(id, record, Expected::Anything)?, sql::trim(R::KIND, record.owner(), keep)];
        self.run(true, statements).await.map(drop)
    }

    /// Writes a record only if the stored one still has this version, or with `None`, only if there is none. Returns
    /// the new version if it wrote.
    pub async fn put_if<R: Record>(
        &self,
        id: &str,
        record: &R,
        found: Option<Version>,
    ) -> Result<Option<Version>, Error> {
        let put = self.sealed_put(id, record, found.map_or(Expected::Nothing, Expected::Version))?;
        Ok(self.run(true, vec![put]).await?.pop().map(|row| row.version))
    }

    /// As [`Store::put_if`], and tries until the database answers. It is for what cannot be had again, such as a refresh
    /// token that has replaced another.
    pub async fn insist<R: Record>(&self, id: &str, record: &R, found: Version) -> Result<Option<Version>, Error> {
        loop {
            match self.put_if(id, record, Some(found)).await {
                Err(Error::Unavailable(_)) => tokio::time::sleep(BETWEEN_TRIES).await,
                outcome => return outcome,
            }
        }
    }

    /// Removes a record, or with a version, only that version of it. Returns whether there was one.
    pub async fn remove<R: Record>(&self, id: &str, version: Option<Version>) -> Result<bool, Error> {
        Ok(is_name(id) && !self.run(true, vec![sql::remove(R::KIND, id, version)]).await?.is_empty())
    }

    /// As [`Store::remove`], for a record that does no harm if it stays until it expires. Nobody waits for it.
    pub fn remove_later<R: Record>(&self, id: &str) {
        self.send(sql::remove(R::KIND, id, None));
    }

    /// Removes a record and returns it. Of all who try at once, on any replica, one gets it.
    pub async fn take<R: Record>(&self, id: &str) -> Result<Option<R>, Error> {
        let Some(found) = self.get::<R>(id).await? else { return Ok(None) };
        Ok(self.remove::<R>(id, Some(found.version)).await?.then_some(found.record))
    }

    /// Removes an owner's records of every kind. Returns the kind of each.
    pub async fn remove_owned(&self, owner: &str) -> Result<Vec<String>, Error> {
        if owner.is_empty() || !is_name(owner) {
            return Ok(Vec::new());
        }
        Ok(self.run(true, vec![sql::remove_owned(owner)]).await?.into_iter().map(|row| row.kind).collect())
    }

    pub(crate) fn keys(&self) -> &Keys {
        &self.0.shared.keys
    }

    /// Queues a write that nobody waits for.
    pub(crate) fn send(&self, statement: Statement) {
        _ = self.enqueue(true, vec![statement]);
    }

    pub(crate) async fn run(&self, is_write: bool, statements: Vec<Statement>) -> Result<Vec<Row>, Error> {
        let reply = self.enqueue(is_write, statements)?;
        timeout(2 * PATIENCE, reply).await.ok().and_then(Result::ok).unwrap_or_else(|| Err(slow()))
    }

    fn enqueue(
        &self,
        is_write: bool,
        statements: Vec<Statement>,
    ) -> Result<oneshot::Receiver<Result<Vec<Row>, Error>>, Error> {
        if let Some(cause) = &self.0.shared.health.borrow().failure {
            return Err(Error::Unavailable(cause.clone()));
        }
        let (reply, replied) = oneshot::channel();
        self.jobs()?.try_send(Job { statements, is_write, reply }).map_err(|_| slow())?;
        Ok(replied)
    }

    fn jobs(&self) -> Result<&mpsc::Sender<Job>, Error> {
        let start = || -> std::io::Result<_> {
            let (jobs, queue) = mpsc::channel(MAX_WAITING);
            let shared = self.0.shared.clone();
            thread::Builder::new().name("store".into()).spawn(move || {
                match tokio::runtime::Builder::new_current_thread().enable_all().build() {
                    Ok(runtime) => runtime.block_on(worker::run(shared, queue)),
                    Err(error) => shared.health.send_modify(|health| health.failure = Some(error.to_string())),
                }
            })?;
            Ok(jobs)
        };
        let started = self.0.jobs.get_or_init(|| start().map_err(|error| Error::Unavailable(error.to_string())));
        started.as_ref().map_err(Error::clone)
    }

    fn in_memory<T>(&self, read: impl FnOnce(&Mirror) -> T) -> Result<T, Error> {
        let found = self.0.shared.mirror.read().as_ref().map(read);
        found.ok_or_else(|| {
            let failure = self.0.shared.health.borrow().failure.clone();
            Error::Unavailable(failure.unwrap_or_else(|| "it has not been read yet".into()))
        })
    }

    fn sealed_put<R: Record>(&self, id: &str, record: &R, expected: Expected) -> Result<Statement, Error> {
        if !is_name(id) || !is_name(record.owner()) {
            return Err(Error::Unfit("name that is longer than 1,024 bytes or holds a NUL"));
        }
        let text = serde_json::to_vec(record).ok().filter(|text| text.len() <= MAX_RECORD);
        let sealed = self.0.shared.keys.seal(R::KIND, id, text.ok_or(Error::Unfit("record larger than 256 KiB"))?)?;
        let row = Row {
            kind: R::KIND.into(),
            id: id.into(),
            owner: record.owner().into(),
            sealed: Some(sealed),
            version: Version::default(),
            expires: record.expires().map_or(i64::MAX, |time| time.as_millisecond()),
        };
        Ok(sql::put(row, R::IS_MIRRORED, expected))
    }

    fn open<R: Record>(&self, id: String, version: Version, mut sealed: Vec<u8>) -> Result<Option<Stored<R>>, Error> {
        let text = self.0.shared.keys.open(R::KIND, &id, &mut sealed)?;
        let record: R = serde_json::from_slice(text).map_err(|_| Error::Unreadable)?;
        // The column says so too, but anyone who can write to the database can change that.
        let is_live = record.expires().is_none_or(|expires| expires.as_millisecond() > now_ms());
        Ok(is_live.then_some(Stored { id, version, record }))
    }
}

fn is_name(text: &str) -> bool {
    text.len() <= MAX_NAME && !text.contains('\0')
}

fn slow() -> Error {
    Error::Unavailable("it is too busy, or does not answer".into())
}
