//! Pushes this gateway's rows to a SIEM: at least once, in the order of its tree.
//!
//! It has its own thread and reads from the store, so a receiver that is down costs neither calls nor journal. Its
//! cursor is a row's index in the tree: `source` finds the rows after it, `format` words them and `receiver` sends them.

mod format;
mod receiver;
mod source;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    thread::{self, JoinHandle},
    time::Duration,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::{
    runtime,
    sync::watch,
    time::{Instant, sleep, timeout},
};

use self::{
    format::Event,
    receiver::{Answer, Receiver},
    source::Source,
};
use crate::{
    Error, Result,
    error::PathContext,
    evidence::Head,
    files,
    id::now_micros,
    shipper::{Health, SHUTDOWN_TIMEOUT},
};

const CURSOR_FILE: &str = "audit-pushed";
const POLL_INTERVAL: Duration = Duration::from_millis(250);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(10);
/// The least time between two checkpoints.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(10);
/// Bytes of rows in a request, unless one row is larger.
const BATCH_BYTES: usize = 1_000_000;

/// How the push to a SIEM is doing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PushStatus {
    /// Stored rows that the receiver has not taken.
    pub waiting_rows: u64,
    /// For about how long the first of them has waited.
    pub lag_seconds: u64,
    /// Rows that the store no longer had as they were signed, or that the receiver rejected, since the start.
    pub skipped_rows: u64,
    /// Why rows are not reaching the receiver.
    pub error: Option<String>,
}

impl PushStatus {
    /// The lag from which it needs an operator's attention.
    pub const WARNING_LAG_SECONDS: u64 = 60;
}

/// What the pusher reports for [`PushStatus`].
#[derive(Default)]
pub struct Progress {
    cursor: Option<Cursor>,
    /// When the first row that is on its way was stored, in microseconds.
    waiting_since: Option<u64>,
    skipped: u64,
    error: Option<String>,
}

impl Progress {
    pub fn status(&self, head: Option<&Head>) -> PushStatus {
        let waiting = |head: &Head| {
            let own = self.cursor.filter(|cursor| cursor.log == head.checkpoint.says.log);
            head.checkpoint.size().saturating_sub(own.map_or(0, |cursor| cursor.next))
        };
        PushStatus {
            waiting_rows: head.map_or(0, waiting),
            lag_seconds: self.waiting_since.map_or(0, |since| now_micros().saturating_sub(since) / 1_000_000),
            skipped_rows: self.skipped,
            error: self.error.clone(),
        }
    }
}

/// The receiver has every row before the one numbered `next` in the tree `log`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Cursor {
    log: u64,
    next: u64,
}

impl Cursor {
    /// `None` if the file is missing or damaged. Then everything is sent again.
    fn load(path: &Path) -> Result<Option<Self>> {
        let parse = |bytes: Vec<u8>| {
            let (log, next) = str::from_utf8(&bytes).ok()?.trim().split_once(' ')?;
            Some(Self { log: u64::from_str_radix(log, 16).ok()?, next: next.parse().ok()? })
        };
        Ok(files::read(path)?.and_then(parse))
    }

    /// The start of the gateway's next tree after `log`, or of its first one.
    fn after(log: Option<u64>, head: &Head) -> Self {
        let at = head.earlier.iter().position(|earlier| Some(*earlier) == log).map_or(0, |at| at + 1);
        Self { log: head.earlier.get(at).copied().unwrap_or(head.checkpoint.says.log), next: 0 }
    }
}

pub struct Pusher {
    source: Source,
    receiver: Receiver,
    health: Arc<Mutex<Health>>,
    progress: Arc<Mutex<Progress>>,
    cursor_file: PathBuf,
    /// It is halved whenever the receiver finds a request too large.
    batch_bytes: usize,
    /// When a checkpoint was last sent, and how far it went.
    checkpoint_sent: Option<(Instant, Cursor)>,
}

impl Pusher {
    /// Touches neither the store nor the network.
    pub fn new(
        push: &config::AuditPush,
        config: &config::Audit,
        data_dir: &Path,
        health: Arc<Mutex<Health>>,
    ) -> Result<Self> {
        let cursor_file = data_dir.join(CURSOR_FILE);
        let progress = Progress { cursor: Cursor::load(&cursor_file)?, ..Progress::default() };
        Ok(Self {
            source: Source::new(config, data_dir),
            receiver: Receiver::new(push, &config.node)?,
            health,
            progress: Arc::new(progress.into()),
            cursor_file,
            batch_bytes: BATCH_BYTES,
            checkpoint_sent: None,
        })
    }

    pub fn progress(&self) -> Arc<Mutex<Progress>> {
        self.progress.clone()
    }

    /// Starts the thread, which runs until `stopping` changes or its sender is dropped.
    pub fn spawn(mut self, mut stopping: watch::Receiver<bool>) -> Result<JoinHandle<()>> {
        let file = self.cursor_file.clone();
        let work = move || match runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => {
                runtime.block_on(async {
                    tokio::select! {
                        biased;
                        _ = stopping.changed() => {}
                        () = self.run() => {}
                    }
                    if !matches!(timeout(SHUTDOWN_TIMEOUT, self.catch_up(Duration::ZERO)).await, Ok(Ok(()))) {
                        tracing::warn!("some audit rows have not been pushed, and will be after the next start");
                    }
                });
                // A name lookup may hang, and must not hold up the exit.
                runtime.shutdown_background();
            }
            Err(error) => self.report(Some(format!("cannot start pushing: {error}"))),
        };
        thread::Builder::new().name("audit-push".into()).spawn(work).at("start pushing from", &file)
    }

    async fn run(&mut self) {
        let mut delay = POLL_INTERVAL;
        loop {
            let before = self.progress.lock().cursor;
            let error = self.catch_up(CHECKPOINT_INTERVAL).await.err();
            let is_stuck = error.is_some() && self.progress.lock().cursor == before;
            delay = if is_stuck { (delay * 2).min(MAX_RETRY_DELAY) } else { POLL_INTERVAL };
            self.report(error.map(|error| error.to_string()));
            sleep(delay).await;
        }
    }

    /// Sends the rows that are stored by now, and then their checkpoint if the last was sent at least `interval` ago.
    async fn catch_up(&mut self, interval: Duration) -> Result<()> {
        let Some(head) = self.health.lock().head.clone() else { return Ok(()) };
        let end = Cursor { log: head.checkpoint.says.log, next: head.checkpoint.size() };
        let saved = self.progress.lock().cursor;
        let mut cursor = saved.unwrap_or_else(|| Cursor::after(None, &head));
        if cursor.log == end.log && cursor.next > end.next {
            // The log was put back to an earlier state, and it is not known which of its rows are new.
            cursor.next = 0;
        }
        while cursor.log != end.log || cursor.next < end.next {
            let until = if cursor.log == end.log { end.next } else { u64::MAX };
            cursor = match self.send_rows(cursor, until).await? {
                Some(next) => Cursor { next, ..cursor },
                None if cursor.log != end.log => Cursor::after(Some(cursor.log), &head),
                None => return Err(Error::Push("the store lacks the newest rows: run `toolweir audit verify`".into())),
            };
            files::replace(&self.cursor_file, format!("{:016x} {}\n", cursor.log, cursor.next).as_bytes())?;
            self.progress.lock().cursor = Some(cursor);
            self.report(None);
        }
        self.progress.lock().waiting_since = None;
        if end.next > 0 && self.checkpoint_sent.is_none_or(|(at, sent)| sent != end && at.elapsed() >= interval) {
            if self.receiver.send(&[Event::of_checkpoint(&head)]).await? == Answer::TooLarge {
                return Err(too_large());
            }
            self.checkpoint_sent = Some((Instant::now(), end));
        }
        Ok(())
    }

    /// Sends one batch, and returns the index of the row after it. `None` if the store has no more of this tree.
    async fn send_rows(&mut self, from: Cursor, until: u64) -> Result<Option<u64>> {
        loop {
            let Some(mut batch) = self.source.read(from.log, from.next..until, self.batch_bytes).await? else {
                return Ok(None);
            };
            self.progress.lock().waiting_since = Some(batch.stored_at);
            let mut answer = self.receiver.send(&batch.events).await?;
            if let (Answer::TooLarge, [only]) = (answer, batch.events.as_mut_slice()) {
                // One caller's payload must not stop the push for good.
                only.drop_payloads();
                answer = self.receiver.send(&batch.events).await?;
            }
            let Answer::Taken { rejected } = answer else {
                if batch.events.len() == 1 {
                    return Err(too_large());
                }
                self.batch_bytes = batch.events.iter().map(Event::size).sum::<usize>() / 2;
                continue;
            };
            // Rows that had expired before the first push were never owed.
            let is_first = self.progress.lock().cursor.is_none();
            let missing = if is_first { 0 } else { batch.next - from.next - batch.events.len() as u64 };
            if missing + rejected > 0 {
                tracing::error!(
                    missing,
                    rejected,
                    "audit rows were not pushed: the store lacks them, or the receiver rejected them"
                );
                self.progress.lock().skipped += missing + rejected;
            }
            return Ok(Some(batch.next));
        }
    }

    fn report(&self, error: Option<String>) {
        let before = std::mem::replace(&mut self.progress.lock().error, error.clone());
        match (before, error) {
            (None, Some(error)) => tracing::warn!(error, "cannot push audit rows; they wait in the store"),
            (Some(_), None) => tracing::info!("audit rows are being pushed again"),
            _ => {}
        }
    }
}

fn too_large() -> Error {
    Error::Push("it answered 413 to a single row: raise its limit on a request's size".into())
}
