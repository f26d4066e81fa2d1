//! Writes take turns. An upstream's processes often keep their data in one file, and know nothing of each other.

use std::{
    collections::HashMap,
    pin::pin,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::limit::{ConcurrencyLimit, Place};
use crate::{common::Failure, model::BeforeAnswer};

/// A wait this long is worth telling the operator of, for this long afterwards.
const LONG_WAIT: Duration = Duration::from_secs(2);
const REPORTED_FOR: Duration = Duration::from_mins(10);
/// A server may finish a write that was cancelled, and does not say when it has.
const AFTER_CANCEL: Duration = Duration::from_secs(5);
/// How often a task is asked whether it still works, while another write waits for it.
const TASK_POLL: Duration = Duration::from_millis(100);

pub(crate) struct WriteTurns {
    limit: ConcurrencyLimit,
    last_long_wait: Mutex<Option<Instant>>,
    /// The turns of writes that go on as tasks, by caller and by the upstream's id of the task.
    tasks: Mutex<HashMap<TaskKey, Weak<Turn>>>,
    /// Where callers have files of their own: the turns that are in use, by the name of the files.
    by_owner: Mutex<HashMap<Arc<str>, Weak<Self>>>,
}

type TaskKey = (Arc<str>, String);

/// What an upstream says of a task.
pub(crate) enum TaskState {
    Working,
    WaitingForInput,
    Over,
}

impl WriteTurns {
    /// `None` for an upstream whose writes need not take turns.
    pub fn new(config: &config::Upstream) -> Option<Arc<Self>> {
        let limit = ConcurrencyLimit::new(config.concurrent_writes?, config.max_queued);
        Some(Arc::new(Self { limit, last_long_wait: None.into(), tasks: Mutex::default(), by_owner: Mutex::default() }))
    }

    /// The turns of those who share one owner's files. One person may have several processes.
    pub fn of_owner(&self, owner: Arc<str>, config: &config::Upstream) -> Option<Arc<Self>> {
        let mut all = self.by_owner.lock();
        all.get(&owner).and_then(Weak::upgrade).or_else(|| {
            all.retain(|_, turns| turns.strong_count() > 0);
            Self::new(config).inspect(|turns| _ = all.insert(owner, Arc::downgrade(turns)))
        })
    }

    pub async fn take(self: &Arc<Self>, caller: &Arc<str>, patience: Duration) -> Result<Arc<Turn>, Failure> {
        self.acquire(caller, patience).await?;
        let state = Mutex::new(TurnState { is_held: true, is_over: false, open_questions: 0 });
        let holder = Holder { turns: self.clone(), caller: caller.clone(), patience, state, resuming: ().into() };
        Ok(Arc::new(Turn(Arc::new(holder))))
    }

    pub fn of_task(&self, caller: &Arc<str>, id: &str) -> Option<Arc<Turn>> {
        self.tasks.lock().get(&(caller.clone(), id.into()))?.upgrade()
    }

    pub fn have_waited_long(&self) -> bool {
        self.last_long_wait.lock().is_some_and(|at| at.elapsed() < REPORTED_FOR)
    }

    async fn acquire(&self, caller: &Arc<str>, patience: Duration) -> Result<Place, Failure> {
        if let Some(place) = self.limit.try_acquire() {
            return Ok(place);
        }
        let until = Instant::now() + patience;
        let mut turn = pin!(self.limit.acquire(caller));
        let mut outcome = timeout(LONG_WAIT.min(patience), &mut turn).await;
        if outcome.is_err() {
            *self.last_long_wait.lock() = Some(Instant::now());
            outcome = timeout_at(until, turn).await;
        }
        let too_long = || Failure::overloaded("other writes are taking too long", "see concurrent_writes");
        outcome.ok().and_then(Result::ok).ok_or_else(too_long)
    }
}

/// One write's turn, which ends when this is dropped.
pub(crate) struct Turn(Arc<Holder>);

struct Holder {
    turns: Arc<WriteTurns>,
    caller: Arc<str>,
    patience: Duration,
    state: Mutex<TurnState>,
    /// Locked while the write waits for a new turn.
    resuming: tokio::sync::Mutex<()>,
}

struct TurnState {
    is_held: bool,
    is_over: bool,
    open_questions: usize,
}

impl Turn {
    /// Lets the next write go.
    pub fn release(&self) {
        if std::mem::take(&mut self.0.state.lock().is_held) {
            self.0.turns.limit.release(Place::Running);
        }
    }

    /// Ends the turn of a write that was given up while it ran, once that has had some time to finish.
    pub fn abandon(self: Arc<Self>) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move {
                let grace = AFTER_CANCEL.min(self.0.patience / 2);
                sleep(grace).await;
                // The refusal of its question has not been sent yet, and the server may write once that comes.
                if self.0.resuming.try_lock().is_err() {
                    drop(self.0.resuming.lock().await);
                    sleep(grace).await;
                }
            });
        }
    }

    /// Keeps the turn for the task that the write has started, for `at_most`. The upstream is asked for the task's
    /// `state` only while another write waits.
    pub fn keep_for_task<F>(self: Arc<Self>, id: String, at_most: Duration, state: impl Fn() -> F + Send + 'static)
    where
        F: Future<Output = TaskState> + Send,
    {
        let holder = self.0.clone();
        let key = (holder.caller.clone(), id);
        holder.turns.tasks.lock().insert(key, Arc::downgrade(&self));
        let follow = async move {
            loop {
                sleep(TASK_POLL).await;
                if self.0.turns.limit.queued() > 0 && self.0.state.lock().is_held {
                    match state().await {
                        TaskState::Working => {}
                        TaskState::WaitingForInput => self.release(),
                        TaskState::Over => return self.release(),
                    }
                }
            }
        };
        tokio::spawn(async move {
            _ = timeout(at_most, follow).await;
            holder.turns.tasks.lock().retain(|_, turn| turn.strong_count() > 0);
        });
    }

    /// Waits for a new turn if the write has given up its own.
    pub async fn resume(&self) -> Result<(), Failure> {
        self.0.resume().await
    }

    /// Gives up the turn while a person is asked. The call goes on to write once its last question is answered, so
    /// that answer waits for a new turn.
    pub fn pause(&self) -> BeforeAnswer {
        self.release();
        self.0.state.lock().open_questions += 1;
        let question = OpenQuestion(self.0.clone());
        Box::pin(async move {
            let holder = question.0.clone();
            drop(question);
            holder.resume().await
        })
    }
}

impl Holder {
    async fn resume(&self) -> Result<(), Failure> {
        let _resuming = self.resuming.lock().await;
        let needs_turn = || {
            let state = self.state.lock();
            !state.is_held && !state.is_over && state.open_questions == 0
        };
        if needs_turn() {
            let place = self.turns.acquire(&self.caller, self.patience).await?;
            let mut state = self.state.lock();
            if state.is_over || std::mem::replace(&mut state.is_held, true) {
                self.turns.limit.release(place);
            }
        }
        Ok(())
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.0.state.lock().is_over = true;
        self.release();
    }
}

struct OpenQuestion(Arc<Holder>);

impl Drop for OpenQuestion {
    fn drop(&mut self) {
        self.0.state.lock().open_questions -= 1;
    }
}
