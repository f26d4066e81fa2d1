//! Writes take turns. An upstream's processes often keep their data in one file, and know nothing of each other.

use std::{pin::pin, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, timeout, timeout_at};

use super::limit::{ConcurrencyLimit, Place};
use crate::{common::Failure, model::BeforeAnswer};

/// A wait this long is worth telling the operator of, for this long afterwards.
const LONG_WAIT: Duration = Duration::from_secs(2);
const REPORTED_FOR: Duration = Duration::from_mins(10);
/// A server may finish a write that was cancelled, and does not say when it has.
const AFTER_CANCEL: Duration = Duration::from_secs(5);

pub(crate) struct WriteTurns {
    limit: ConcurrencyLimit,
    last_long_wait: Mutex<Option<Instant>>,
}

impl WriteTurns {
    /// `None` for an upstream whose writes need not take turns.
    pub fn new(config: &config::Upstream) -> Option<Arc<Self>> {
        let limit = ConcurrencyLimit::new(config.concurrent_writes?, config.max_queued);
        Some(Arc::new(Self { limit, last_long_wait: None.into() }))
    }

    pub async fn take(self: &Arc<Self>, caller: &Arc<str>, patience: Duration) -> Result<Turn, Failure> {
        self.acquire(caller, patience).await?;
        let state = Mutex::new(TurnState { is_held: true, is_over: false, open_questions: 0 });
        Ok(Turn(Arc::new(Holder { turns: self.clone(), caller: caller.clone(), patience, state })))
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
    pub fn abandon(self) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move {
                tokio::time::sleep(AFTER_CANCEL.min(self.0.patience / 2)).await;
                drop(self);
            });
        }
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
            let needs_turn = || {
                let state = holder.state.lock();
                !state.is_held && !state.is_over && state.open_questions == 0
            };
            if needs_turn() {
                let place = holder.turns.acquire(&holder.caller, holder.patience).await?;
                let mut state = holder.state.lock();
                if state.is_over || std::mem::replace(&mut state.is_held, true) {
                    holder.turns.limit.release(place);
                }
            }
            Ok(())
        })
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
