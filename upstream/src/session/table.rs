//! The places that sessions fill, and refill when they are lost.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use arc_swap::ArcSwapOption;
use dashmap::DashMap;
use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;
use tokio::{sync::oneshot, time::Instant};

use super::{Hello, Lease, Session, handshake::Handshake};
use crate::{
    Failure, Owner,
    backoff::{Backoff, STABLE},
    context::Context,
};

/// The longest that a failed handshake stands for further ones, and that a crashing child waits for its restart.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

type Opening = Shared<BoxFuture<'static, Result<Lease, Failure>>>;

/// Holds one session at a time.
pub(crate) struct Slot {
    caller: Option<Arc<str>>,
    hello: Hello,
    current: ArcSwapOption<Session>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    opening: Option<Opening>,
    /// The last failure, and until when it stands.
    failed: Option<(Failure, Instant)>,
    backoff: Backoff,
    opened: Option<Instant>,
    idle_since: Option<Instant>,
}

impl Slot {
    pub fn new(caller: Option<Arc<str>>, hello: Hello) -> Arc<Self> {
        Arc::new(Self { caller, hello, current: ArcSwapOption::empty(), state: Mutex::default() })
    }

    pub fn lease(&self) -> Option<Lease> {
        self.session()?.lease()
    }

    pub fn session(&self) -> Option<Arc<Session>> {
        self.current.load_full().filter(|session| !session.is_withdrawn())
    }

    /// Leases the session, opening one if need be. All who ask meanwhile share that attempt, which goes on if they leave.
    /// `report` hears how an attempt that this call starts ends, before anyone else.
    pub async fn open(
        self: &Arc<Self>,
        context: &Arc<Context>,
        report: impl FnOnce(Result<&Lease, &Failure>) + Send + 'static,
    ) -> Result<Lease, Failure> {
        let opening = loop {
            // Dropping a lease can close its session and send a notice, so none is taken under the lock.
            if let Some(lease) = self.lease() {
                return Ok(lease);
            }
            let mut state = self.state.lock();
            if self.session().is_some() {
                continue;
            }
            break match (&state.opening, &state.failed) {
                (Some(opening), _) => opening.clone(),
                (None, Some((failure, until))) if Instant::now() < *until => return Err(failure.clone()),
                (None, _) => {
                    let pause = self.restart_pause(&mut state, context);
                    let (sender, receiver) = oneshot::channel();
                    let (slot, shared) = (self.clone(), context.clone());
                    context.spawn(async move { _ = sender.send(slot.fill(shared, pause, report).await) });
                    let outcome =
                        receiver.map(|outcome| outcome.unwrap_or_else(|_| Err(Failure::stopped().into_outage())));
                    state.opening.insert(outcome.boxed().shared()).clone()
                }
            };
        };
        opening.await
    }

    /// A child that keeps dying young is restarted ever more slowly.
    fn restart_pause(&self, state: &mut State, context: &Context) -> Duration {
        let crashed = context.is_stdio() && self.current.load().as_ref().is_some_and(|last| last.lost.load(Relaxed));
        match state.opened.take() {
            Some(opened) if crashed && opened.elapsed() < STABLE => state.backoff.next(LONGEST_PAUSE),
            Some(_) => {
                state.backoff.reset();
                Duration::ZERO
            }
            None => Duration::ZERO,
        }
    }

    async fn fill(
        &self,
        context: Arc<Context>,
        pause: Duration,
        report: impl FnOnce(Result<&Lease, &Failure>),
    ) -> Result<Lease, Failure> {
        // A call that comes after shutdown, through a configuration that has just been replaced, is still served.
        let cancelled = if context.drained.is_cancelled() { &context.aborted } else { &context.drained };
        let handshake = Handshake { context: context.clone(), caller: self.caller.clone(), hello: self.hello.clone() };
        let attempt = async {
            if !pause.is_zero() {
                tokio::time::sleep(pause).await;
            }
            handshake.run().await
        };
        let finished = cancelled.run_until_cancelled(attempt).await;
        let was_cancelled = finished.is_none();
        let outcome = finished.unwrap_or_else(|| Err(Failure::stopped())).map_err(Failure::into_outage);
        if !was_cancelled {
            report(outcome.as_ref());
        }
        let mut state = self.state.lock();
        (state.opening, state.failed, state.idle_since) = (None, None, None);
        match &outcome {
            Ok(lease) => {
                state.opened = Some(Instant::now());
                self.current.store(Some(Arc::clone(lease)));
                if context.drained.is_cancelled() {
                    lease.retire();
                }
            }
            Err(_) if was_cancelled => {}
            Err(failure) => state.failed = Some((failure.clone(), Instant::now() + state.backoff.next(LONGEST_PAUSE))),
        }
        outcome
    }

    /// When the next attempt may start.
    pub fn not_before(&self) -> Option<Instant> {
        self.state.lock().failed.as_ref().map(|(_, until)| *until)
    }

    /// Lets the next attempt start at once, since what made the last one fail has changed.
    pub fn forget_failure(&self) {
        self.state.lock().failed = None;
    }

    fn is_filled(&self) -> bool {
        self.session().is_some() || self.state.lock().opening.is_some()
    }

    /// Withdraws a session that has gone unused for `idle`, and adds it to `expired`. Returns whether the slot has anything left to remember.
    fn sweep(&self, idle: Duration, now: Instant, expired: &mut Vec<Arc<Session>>) -> bool {
        let mut state = self.state.lock();
        let Some(session) = self.session() else {
            let last_news = state.failed.as_ref().map(|(_, until)| *until).or(state.opened);
            return state.opening.is_some() || last_news.is_some_and(|at| now < at + STABLE);
        };
        if session.used.swap(false, Relaxed) || session.is_busy() {
            state.idle_since = None;
        }
        if !session.is_busy() && now >= *state.idle_since.get_or_insert(now) + idle {
            session.withdraw();
            expired.push(session);
        }
        true
    }
}

/// Callers' own sessions.
#[derive(Default)]
pub(crate) struct Table {
    callers: DashMap<Arc<str>, Vec<Arc<Slot>>, foldhash::fast::RandomState>,
    /// Held to fill a slot, so that two cannot take the last place.
    admission: Mutex<()>,
    slots: AtomicUsize,
}

/// A legacy session fixes the client's capabilities, so a caller has one for each set. `None` matches any.
type Key<'a> = (&'a Arc<str>, Option<&'a str>);

impl Table {
    pub fn lease(&self, key: Key<'_>) -> Option<Lease> {
        self.session(key)?.lease()
    }

    pub fn session(&self, key: Key<'_>) -> Option<Arc<Session>> {
        self.with(key, |slot| slot.session())?
    }

    fn with<T>(&self, (caller, capabilities): Key<'_>, act: impl FnOnce(&Arc<Slot>) -> T) -> Option<T> {
        let slots = self.callers.get(&**caller)?;
        slots.iter().find(|slot| capabilities.is_none_or(|wanted| *slot.hello.capabilities == *wanted)).map(act)
    }

    /// A session can announce a change before its handshake is over, so this waits for those of the caller that are opening.
    pub async fn owned_by(&self, owner: &Owner) -> Option<Arc<Session>> {
        let slots = self.callers.get(&owner.caller)?.clone();
        let find = || slots.iter().filter_map(|slot| slot.session()).find(|it| it.owner.as_ref() == Some(owner));
        for slot in &slots {
            let opening = slot.state.lock().opening.clone();
            if let Some(opening) = opening.filter(|_| find().is_none()) {
                _ = opening.await;
            }
        }
        find()
    }

    /// Finds or makes the slot. One caller may take half of the `most` places.
    pub fn slot(&self, key: Key<'_>, hello: impl FnOnce() -> Hello, most: usize) -> Result<Arc<Slot>, Failure> {
        let _admission = self.admission.lock();
        if let Some(slot) = self.with(key, Arc::clone) {
            return Ok(slot);
        }
        let is_full = || self.slots.load(Relaxed) >= most;
        let has_share = || self.callers.get(key.0).is_some_and(|slots| slots.len() >= most.div_ceil(2));
        if is_full() || has_share() {
            self.retain(Slot::is_filled);
        }
        if is_full() || has_share() {
            return Err(Failure::overloaded("it has no room for another session", "see max_sessions"));
        }
        let slot = Slot::new(Some(key.0.clone()), hello());
        self.callers.entry(key.0.clone()).or_default().push(slot.clone());
        self.slots.fetch_add(1, Relaxed);
        Ok(slot)
    }

    pub fn sweep(&self, idle: Duration) {
        let now = Instant::now();
        let mut expired = Vec::new();
        self.retain(|slot| slot.sweep(idle, now, &mut expired));
        // Closing sends a notice, which must not happen under the map's locks.
        expired.iter().for_each(Session::retire);
    }

    pub fn sessions_of(&self, caller: &str) -> Vec<Arc<Session>> {
        self.callers.get(caller).iter().flat_map(|slots| slots.iter().filter_map(|slot| slot.session())).collect()
    }

    pub fn sessions(&self) -> Vec<Arc<Session>> {
        let mut sessions = Vec::new();
        self.callers.iter().for_each(|slots| sessions.extend(slots.iter().filter_map(|slot| slot.session())));
        sessions
    }

    /// A slot that someone holds is about to be filled, and stays.
    fn retain(&self, mut keep: impl FnMut(&Slot) -> bool) {
        if self.slots.load(Relaxed) == 0 {
            return;
        }
        self.callers.retain(|_, slots| {
            let before = slots.len();
            slots.retain(|slot| Arc::strong_count(slot) > 1 || keep(slot));
            self.slots.fetch_sub(before - slots.len(), Relaxed);
            !slots.is_empty()
        });
    }
}
