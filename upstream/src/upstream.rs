//! One configured server.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use config::Isolation;
use mcp::{ClientInfo, Message, Method};
use tokio::time::Instant;

use crate::{
    Description, Failure, Health, Notice, Peer, SetupError, Status,
    breaker::Breaker,
    context::{Context, User},
    gate::Gate,
    health::Condition,
    session::{Hello, Lease, Slot, Table},
};

pub struct Upstream {
    pub(crate) context: Arc<Context>,
    /// Our own connection. It serves discovery, and every caller who needs none to itself.
    pub(crate) own: Arc<Slot>,
    pub(crate) table: Table,
    pub(crate) standing: Arc<Standing>,
    pub(crate) gate: Gate,
    /// Calls that a fault keeps waiting, outside the gate.
    pub(crate) unmetered: AtomicUsize,
    pub(crate) supervised: AtomicBool,
}

/// What the latest handshakes and calls have shown.
pub(crate) struct Standing {
    context: Arc<Context>,
    pub condition: Condition,
    pub breaker: Breaker,
    sharing: AtomicU8,
    is_muted: AtomicBool,
}

/// Who needs a session to itself.
mod sharing {
    pub const UNKNOWN: u8 = 0;
    pub const NOBODY: u8 = 1;
    pub const CALLER: u8 = 2;
    pub const CALLER_AND_CAPABILITIES: u8 = 3;
}

impl Standing {
    fn connected(&self, session: &Lease) {
        let sharing = match (self.context.isolates_callers() && session.is_stateful(), session.is_modern()) {
            (false, _) => sharing::NOBODY,
            (true, true) => sharing::CALLER,
            (true, false) => sharing::CALLER_AND_CAPABILITIES,
        };
        self.sharing.store(sharing, Relaxed);
    }

    /// Keeps its status out of the log, where a test's would pass for that of the upstream in service.
    pub fn mute(&self) {
        self.is_muted.store(true, Relaxed);
    }

    /// Returns whether the status has changed, which has then been announced.
    pub fn set(&self, outage: Option<Failure>) -> bool {
        let cause = outage.as_ref().map(ToString::to_string);
        let Some(status) = self.condition.set(outage) else { return false };
        let upstream = &*self.context.name;
        match cause {
            _ if self.is_muted.load(Relaxed) => {}
            Some(cause) => tracing::warn!(upstream, status = status.as_str(), cause, "an upstream is down"),
            None => tracing::info!(upstream, "an upstream is ready"),
        }
        if status == Status::Ready {
            self.breaker.forget_before(Instant::now());
        }
        self.context.notify(Notice::Stale { owner: None });
        true
    }
}

impl Upstream {
    /// Reads the files that TLS needs, and does not yet reach the server.
    ///
    /// `on_notice` is called synchronously, from any thread. It may call [`Self::owner_of`], [`Self::status`],
    /// [`Self::health`] and [`Self::credential_failure`], and none of those four calls it. Any other method may, and
    /// so may dropping an [`Exchange`](crate::Exchange), a [`Watch`](crate::Watch) or a question.
    pub fn new(
        config: Arc<config::Upstream>,
        limits: &config::Limits,
        on_notice: impl Fn(Notice) + Send + Sync + 'static,
    ) -> Result<Arc<Self>, SetupError> {
        // Some servers list a tool only to clients that could answer its questions.
        let capabilities = match (config.isolation, config.forward_roots) {
            (Isolation::Shared, _) => "{}",
            (Isolation::Caller, false) => r#"{"sampling":{},"elicitation":{"form":{},"url":{}}}"#,
            (Isolation::Caller, true) => r#"{"sampling":{},"elicitation":{"form":{},"url":{}},"roots":{}}"#,
        };
        let hello = Hello::new(ClientInfo { capabilities, ..ClientInfo::default() });
        Ok(Self::with_context(Context::new(config, limits, on_notice, (User::Gateway, hello))?))
    }

    pub(crate) fn with_context(context: Context) -> Arc<Self> {
        let (config, context) = (context.config.clone(), Arc::new(context));
        let (condition, breaker) = (Condition::new(), Breaker::new(config.breaker));
        let sharing =
            if context.credentials.is_personal() { sharing::CALLER_AND_CAPABILITIES } else { sharing::UNKNOWN };
        Arc::new(Self {
            own: Slot::new(None, context.hello.clone()),
            table: Table::default(),
            standing: Arc::new(Standing {
                context: context.clone(),
                condition,
                breaker,
                sharing: sharing.into(),
                is_muted: false.into(),
            }),
            gate: Gate::new(config.max_concurrent, config.max_queued),
            unmetered: 0.into(),
            supervised: false.into(),
            context,
        })
    }

    pub fn config(&self) -> &Arc<config::Upstream> {
        &self.context.config
    }

    pub async fn describe(&self) -> Result<Arc<Description>, Failure> {
        self.own_session().await?.description().cloned().ok_or_else(Failure::stopped)
    }

    /// Passes a notification to the caller's own legacy session, if it has one.
    pub async fn notify(&self, peer: Peer<'_>, notification: &Message) {
        if notification.method() == Some(Method::RootsChanged) && !self.config().forward_roots {
            return;
        }
        if let Some(session) = self.private_session(peer).filter(|session| !session.is_modern()) {
            _ = session.post(notification.text().to_owned()).await;
        }
    }

    /// The session that would serve this peer, if it has one of its own.
    pub fn owner_of(&self, peer: Peer<'_>) -> Option<crate::Owner> {
        self.table.session(self.key(peer)?)?.owner.clone()
    }

    /// The status alone, which is cheaper than [`Self::health`].
    pub fn status(&self) -> Status {
        self.standing.condition.status()
    }

    pub fn health(&self) -> Health {
        let state = self.standing.condition.state();
        Health {
            status: state.status,
            since: state.since,
            cause: state
                .outage
                .map(|outage| if outage.cause.is_empty() { outage.summary.into() } else { outage.cause }),
            revision: self.context.verdict.revision(),
            calls: self.gate.inside() + self.unmetered.load(Relaxed),
            queued: self.gate.queued(),
            sessions: self.table.sessions().len(),
        }
    }

    /// Ends supervision and watches, lets the exchanges in flight finish, then ends sessions, children and notices.
    /// The runtimes that made calls must still be running.
    pub async fn shutdown(&self) {
        let context = &self.context;
        context.stopping.cancel();
        while self.gate.inside() + self.gate.queued() + self.unmetered.load(Relaxed) > 0
            && !context.aborted.is_cancelled()
        {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        context.drained.cancel();
        self.table.sessions().into_iter().chain(self.own.session()).for_each(|session| session.retire());
        context.tasks.close();
        context.tasks.wait().await;
        context.notify(Notice::Stopped);
    }

    /// Kills children and closes sessions now, and fails exchanges within a second. A `shutdown` that is under way, or
    /// that follows, returns once the children are reaped.
    pub fn abort(&self) {
        self.context.aborted.cancel();
    }

    /// Refuses at once while the upstream is known to be down, and has the supervisor look again.
    pub(crate) fn check_up(&self) -> Result<(), Failure> {
        match self.standing.condition.outage() {
            Some(outage) if self.supervised.load(Relaxed) => {
                self.context.doubt.notify_one();
                Err(outage)
            }
            _ => Ok(()),
        }
    }

    pub(crate) async fn own_session(&self) -> Result<Lease, Failure> {
        self.check_up()?;
        self.connect().await
    }

    /// Whether our own connection opens decides the upstream's status.
    pub(crate) async fn connect(&self) -> Result<Lease, Failure> {
        let standing = self.standing.clone();
        let report = move |outcome: Result<&Lease, &Failure>| {
            outcome.iter().for_each(|session| standing.connected(session));
            if !standing.set(outcome.err().cloned()) && outcome.is_ok() {
                standing.context.notify(Notice::Stale { owner: None });
            }
        };
        self.own.open(&self.context, report).await
    }

    fn key<'a>(&self, peer: Peer<'a>) -> Option<(&'a Arc<str>, Option<&'a str>)> {
        match self.standing.sharing.load(Relaxed) {
            sharing::CALLER => Some((peer.caller, None)),
            sharing::CALLER_AND_CAPABILITIES => Some((peer.caller, Some(peer.client.capabilities))),
            _ => None,
        }
    }

    /// The open session that only this peer uses.
    pub(crate) fn private_session(&self, peer: Peer<'_>) -> Option<Lease> {
        match self.context.user {
            User::Gateway => self.table.lease(self.key(peer)?),
            User::Sole { .. } => self.own.lease(),
        }
    }

    /// The session for this peer's calls, if it is open and worth trying.
    pub(crate) fn open_session(&self, peer: Peer<'_>) -> Option<Lease> {
        let is_up = || self.standing.condition.outage().is_none();
        match self.key(peer) {
            // A caller's child does not depend on ours.
            Some(key) => self.table.lease(key).filter(|_| self.context.is_stdio() || is_up()),
            None => self.own.lease().filter(|own| self.may_share(own) && is_up()),
        }
    }

    fn may_share(&self, own: &Lease) -> bool {
        !(own.is_stateful() && self.context.isolates_callers())
    }

    pub(crate) async fn session_for(&self, peer: Peer<'_>) -> Result<Lease, Failure> {
        if let Some(session) = self.open_session(peer) {
            return Ok(session);
        }
        self.check_up()?;
        let key = match self.key(peer) {
            Some(key) => key,
            None => match self.connect().await? {
                own if self.may_share(&own) => return Ok(own),
                own => (peer.caller, (!own.is_modern()).then_some(peer.client.capabilities)),
            },
        };
        let slot = self.table.slot(key, || Hello::new(peer.client), self.config().max_sessions)?;
        let context = self.context.clone();
        let report = move |outcome: Result<&Lease, &Failure>| {
            if let Err(failure) = outcome {
                tracing::warn!(upstream = &*context.name, cause = %failure, "a caller's session did not open");
                context.doubt.notify_one();
            }
        };
        slot.open(&self.context, report).await
    }
}

impl Drop for Upstream {
    fn drop(&mut self) {
        self.abort();
    }
}

impl std::fmt::Debug for Upstream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Upstream").field("name", &self.context.name).finish_non_exhaustive()
    }
}
