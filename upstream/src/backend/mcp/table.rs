//! Slots that each hold one session and replace it when it is lost, and the table of callers' slots.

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
use mcp::ClientInfo;
use parking_lot::Mutex;
use tokio::{sync::oneshot, time::Instant};

use super::{
    connector::Connector,
    handshake::Handshake,
    session::{ClientIdentity, Lease, Session},
};
use crate::{
    common::{Backoff, Failure, FailureKind, STABLE, Shutdown},
    model::Owner,
};

/// The longest pause after a failed handshake, and before a crashing child is restarted.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

type Opening = Shared<BoxFuture<'static, Result<Lease, Failure>>>;

/// Holds one session at a time.
pub(crate) struct Slot {
    caller: Option<Arc<str>>,
    identity: ClientIdentity,
    current: ArcSwapOption<Session>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    opening: Option<Opening>,
    /// The last failure, and until when it is returned in place of a new attempt.
    failed: Option<(Failure, Instant)>,
    backoff: Backoff,
    opened: Option<Instant>,
    idle_since: Option<Instant>,
}

impl Slot {
    pub fn new(caller: Option<Arc<str>>, identity: ClientIdentity) -> Arc<Self> {
        Arc::new(Self { caller, identity, current: ArcSwapOption::empty(), state: Mutex::default() })
    }

    pub fn session(&self) -> Option<Arc<Session>> {
        self.current.load_full().filter(|session| !session.is_withdrawn())
    }

    /// Leases the session, opening one if need be. All who ask meanwhile share that attempt, which goes on if they
    /// leave.
    /// `report` hears how an attempt that this call starts ends, before anyone else.
    pub async fn open(
        self: &Arc<Self>,
        connector: &Arc<Connector>,
        report: impl FnOnce(Result<&Lease, &Failure>) + Send + 'static,
    ) -> Result<Lease, Failure> {
        let opening = loop {
            // Dropping a lease can close its session and send a notice, so none is taken under the lock.
            if let Some(lease) = self.session().and_then(Session::lease) {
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
                    let pause = self.restart_pause(&mut state);
                    let (sender, receiver) = oneshot::channel();
                    let fill = self.clone().fill(connector.clone(), pause, report);
                    connector.context.shutdown.spawn(fill.map(|outcome| _ = sender.send(outcome)));
                    let outcome =
                        receiver.map(|outcome| outcome.unwrap_or_else(|_| Err(Failure::stopped().into_outage())));
                    state.opening.insert(outcome.boxed().shared()).clone()
                }
            };
        };
        opening.await
    }

    /// Whether its last session was a child that crashed.
    pub fn has_crashed(&self) -> bool {
        self.current.load().as_ref().is_some_and(|last| last.has_crashed())
    }

    /// Retires a session that has been open for `lifetime`, unless it is in use.
    pub fn retire_after(&self, lifetime: Duration) {
        let is_due = self.state.lock().opened.is_some_and(|opened| opened.elapsed() >= lifetime);
        if let Some(session) = self.session().filter(|session| is_due && !session.is_busy()) {
            session.retire();
        }
    }

    /// A child that keeps crashing soon after its start is restarted ever more slowly.
    fn restart_pause(&self, state: &mut State) -> Duration {
        match state.opened.take() {
            Some(opened) if self.has_crashed() && opened.elapsed() < STABLE => state.backoff.next(LONGEST_PAUSE),
            Some(_) => {
                state.backoff.reset();
                Duration::ZERO
            }
            None => Duration::ZERO,
        }
    }

    async fn fill(
        self: Arc<Self>,
        connector: Arc<Connector>,
        pause: Duration,
        report: impl FnOnce(Result<&Lease, &Failure>),
    ) -> Result<Lease, Failure> {
        // A call that comes after shutdown, through a configuration that has just been replaced, is still served.
        let Shutdown { drained, aborted, .. } = &*connector.context.shutdown;
        let cancelled = if drained.is_cancelled() { aborted } else { drained };
        let handshake = Handshake { connector: &connector, caller: self.caller.as_ref(), identity: &self.identity };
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
        state.opening = None;
        state.failed = None;
        state.idle_since = None;
        match &outcome {
            Ok(lease) => {
                state.opened = Some(Instant::now());
                self.current.store(Some(Arc::clone(lease)));
                // Whoever replaced its account during the handshake did not find it here.
                if drained.is_cancelled() || lease.account.as_ref().is_some_and(|it| it.check_is_current().is_err()) {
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

    /// Withdraws a session that has gone unused for `idle`, and adds it to `expired`. Returns whether the slot has
    /// anything left to remember.
    fn sweep(&self, idle: Duration, now: Instant, expired: &mut Vec<Arc<Session>>) -> bool {
        let mut state = self.state.lock();
        let Some(session) = self.session() else {
            let last_news = state.failed.as_ref().map(|(_, until)| *until).or(state.opened);
            return state.opening.is_some() || last_news.is_some_and(|at| now < at + STABLE);
        };
        if session.take_used() {
            state.idle_since = None;
        }
        if !session.is_busy() && now >= *state.idle_since.get_or_insert(now) + idle {
            session.withdraw();
            expired.push(session);
        }
        true
    }
}

/// However many places there are for all.
const MAX_PER_CALLER: usize = 2048;
const NO_ROOM_FOR_CALLER: &str = "this caller has its whole share of `max_sessions`, which is half and at most 2,048: \
                                  one session for each set of client capabilities";

/// Says that every place is taken, and what makes room.
pub(crate) fn no_room(config: &config::Upstream) -> String {
    let places = if matches!(config.transport, config::Transport::Stdio(_)) { "processes" } else { "sessions" };
    format!(
        "all of its {places} are taken (`max_sessions` is {}); raising that or lowering `idle_timeout` makes room",
        config.max_sessions
    )
}

/// Callers' own sessions.
#[derive(Default)]
pub(crate) struct Table {
    callers: DashMap<Arc<str>, Vec<Arc<Slot>>, foldhash::fast::RandomState>,
    /// Held to fill a slot, so that two cannot take the last place.
    admission: Mutex<()>,
    slots: AtomicUsize,
    /// When the session that has been idle longest will end, as of the last sweep.
    next_expiry: Mutex<Option<Instant>>,
}

/// A legacy session fixes the client's capabilities, so a caller has one for each set. `None` matches any.
pub(crate) type SessionKey<'a> = (&'a Arc<str>, Option<&'a str>);

impl Table {
    pub fn session(&self, key: SessionKey<'_>) -> Option<Arc<Session>> {
        self.with(key, |slot| slot.session())?
    }

    fn with<T>(&self, (caller, capabilities): SessionKey<'_>, act: impl FnOnce(&Arc<Slot>) -> T) -> Option<T> {
        let slots = self.callers.get(&**caller)?;
        slots.iter().find(|slot| capabilities.is_none_or(|wanted| *slot.identity.capabilities == *wanted)).map(act)
    }

    /// A session can announce a change before its handshake is over, so this waits for those of the caller that are
    /// opening.
    pub async fn owned_by(&self, owner: &Owner) -> Option<Arc<Session>> {
        let slots = self.slots_of(&owner.caller);
        let find = || slots.iter().filter_map(|slot| slot.session()).find(|it| it.owner.as_ref() == Some(owner));
        for slot in &slots {
            let opening = slot.state.lock().opening.clone();
            if let Some(opening) = opening.filter(|_| find().is_none()) {
                _ = opening.await;
            }
        }
        find()
    }

    /// Finds or makes the slot. One caller may take a share of the `max_sessions` places, of which `open` hold a session.
    pub fn slot(
        &self,
        key: SessionKey<'_>,
        client: ClientInfo<'_>,
        open: usize,
        config: &config::Upstream,
    ) -> Result<Arc<Slot>, Failure> {
        let most = config.max_sessions;
        let share = most.div_ceil(2).min(MAX_PER_CALLER);
        let _admission = self.admission.lock();
        if let Some(slot) = self.with(key, Arc::clone) {
            return Ok(slot);
        }
        let is_full = || self.slots.load(Relaxed) >= most;
        // A search of the whole table is made only if it can find an empty slot.
        if is_full() && open < most {
            self.retain(Slot::is_filled);
        }
        let mut held = self.callers.entry(key.0.clone()).or_default();
        if held.len() >= share {
            self.retain_among(&mut held, Slot::is_filled);
        }
        if is_full() || held.len() >= share {
            let summary = if is_full() { no_room(config) } else { NO_ROOM_FOR_CALLER.into() };
            let wait = self.next_expiry.lock().map(|at| at.saturating_duration_since(Instant::now()));
            let retry_after = Some(wait.unwrap_or(config.idle_timeout));
            return Err(Failure { retry_after, ..Failure::new(FailureKind::Overloaded, summary, "") });
        }
        let slot = Slot::new(Some(key.0.clone()), ClientIdentity::new(client));
        held.push(slot.clone());
        self.slots.fetch_add(1, Relaxed);
        Ok(slot)
    }

    pub fn sweep(&self, idle: Duration) {
        let now = Instant::now();
        let mut expired = Vec::new();
        let mut longest_idle = None;
        self.retain(|slot| {
            let is_kept = slot.sweep(idle, now, &mut expired);
            let idle_since = slot.session().and(slot.state.lock().idle_since);
            longest_idle = longest_idle.into_iter().chain(idle_since).min();
            is_kept
        });
        *self.next_expiry.lock() = longest_idle.map(|since| since + idle);
        // Closing sends a notice, which must not happen under the map's locks.
        expired.iter().for_each(Session::retire);
    }

    pub fn slots_of(&self, caller: &str) -> Vec<Arc<Slot>> {
        self.callers.get(caller).map(|slots| slots.clone()).unwrap_or_default()
    }

    pub fn sessions(&self) -> Vec<Arc<Session>> {
        let mut sessions = Vec::new();
        self.callers.iter().for_each(|slots| sessions.extend(slots.iter().filter_map(|slot| slot.session())));
        sessions
    }

    fn retain(&self, mut keep: impl FnMut(&Slot) -> bool) {
        self.callers.retain(|_, slots| {
            self.retain_among(slots, &mut keep);
            !slots.is_empty()
        });
    }

    /// A slot that someone holds is about to be filled, and stays.
    fn retain_among(&self, slots: &mut Vec<Arc<Slot>>, mut keep: impl FnMut(&Slot) -> bool) {
        let removed = slots.extract_if(.., |slot| Arc::strong_count(slot) == 1 && !keep(slot)).count();
        self.slots.fetch_sub(removed, Relaxed);
    }
}
