//! An upstream's sessions, and who shares which.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU8, Ordering::Relaxed},
};

use mcp::{Message, Method};

use super::{
    connector::Connector,
    recovery::is_session_lost,
    session::{CheckOutcome, Lease, Session, SessionContext},
    table::{SessionKey, Slot, Table, no_room},
};
use crate::{
    common::{Failure, FailureKind, Remedy, SetupError},
    model::{Notice, Owner, Peer},
};

pub(crate) struct SessionPool {
    pub context: Arc<SessionContext>,
    pub connector: Arc<Connector>,
    /// The gateway's own connection. It serves lists and health checks, and every caller who needs none to itself. A
    /// process that serves no callers runs only while it is listed.
    pub own: Arc<Slot>,
    pub table: Table,
    /// Set when a caller's process fails to start with no other running, until the gateway has tried one of its own.
    pub is_start_in_doubt: AtomicBool,
    isolation: AtomicU8,
}

/// What picks a caller's session, as far as the last handshake has shown.
mod isolation {
    pub const NONE: u8 = 0;
    pub const BY_CALLER: u8 = 1;
    pub const BY_CALLER_AND_CAPABILITIES: u8 = 2;
}

impl SessionPool {
    pub fn new(context: SessionContext) -> Result<Arc<Self>, SetupError> {
        let context = Arc::new(context);
        let is_personal = context.config.is_personal();
        Ok(Arc::new(Self {
            connector: Arc::new(Connector::new(context.clone())?),
            own: Slot::new(None, context.own_identity()),
            table: Table::default(),
            is_start_in_doubt: false.into(),
            isolation: if is_personal { isolation::BY_CALLER_AND_CAPABILITIES } else { isolation::NONE }.into(),
            context,
        }))
    }

    /// The gateway's own connection, unless the upstream is known to be down.
    pub async fn own_session(self: &Arc<Self>) -> Result<Lease, Failure> {
        self.context.health.require_up()?;
        self.connect().await
    }

    /// The gateway's own connection. Whether it opens decides the upstream's status.
    pub async fn connect(self: &Arc<Self>) -> Result<Lease, Failure> {
        let pool = self.clone();
        let report = move |outcome: Result<&Lease, &Failure>| {
            outcome.iter().for_each(|own| pool.isolation.store(pool.isolation_for(own), Relaxed));
            // A process that is started on demand is listed by whoever started it.
            let is_reconnect = !pool.context.lists_on_demand() || pool.own.has_crashed();
            if !pool.context.health.set_outage(outcome.err().cloned()) && outcome.is_ok() && is_reconnect {
                (pool.context.on_notice)(Notice::Stale { owner: None });
            }
        };
        self.own.open(&self.connector, report).await
    }

    /// The open session that only this peer uses.
    pub fn private_session(&self, peer: Peer<'_>) -> Option<Arc<Session>> {
        if self.context.client.is_some() { self.own.session() } else { self.table.session(self.key(peer)?) }
    }

    /// The session for this peer's calls, if it is open.
    pub fn open_session(&self, peer: Peer<'_>) -> Option<Lease> {
        match self.key(peer) {
            Some(key) => self.table.session(key)?.lease(),
            None => self.own.session().filter(|own| self.may_share(own))?.lease(),
        }
    }

    /// The session for this peer's calls, which is opened if need be.
    pub async fn session_for(self: &Arc<Self>, peer: Peer<'_>) -> Result<Lease, Failure> {
        let health = &self.context.health;
        if let Some(session) = self.open_session(peer).filter(|session| health.is_up() || session.is_callers_process())
        {
            return Ok(session);
        }
        health.require_up()?;
        let key = match self.key(peer) {
            Some(key) => key,
            None => match self.connect().await? {
                own if self.may_share(&own) => return Ok(own),
                own => (peer.caller, (!own.is_modern()).then_some(peer.client.capabilities)),
            },
        };
        let slot = self.table.slot(key, peer.client, self.callers_sessions(), &self.context.config)?;
        let pool = self.clone();
        let report = move |outcome: Result<&Lease, &Failure>| {
            if let Err(failure) = outcome {
                let context = &pool.context;
                tracing::warn!(upstream = &*context.config.name, cause = %failure, "a caller's session did not open");
                pool.is_start_in_doubt.store(!pool.connector.copies.has_callers(), Relaxed);
                context.health.request_check();
            }
        };
        slot.open(&self.connector, report).await
    }

    /// Abandons `session` if `failure` shows that a new one could do better. Returns whether it did.
    pub async fn abandon_if_lost(&self, session: &Arc<Session>, failure: &Failure) -> bool {
        let is_lost = match failure.remedy {
            Remedy::None => failure.kind == FailureKind::Unreachable && self.connector.origins.len() > 1,
            _ => is_session_lost(failure, async { matches!(session.check().await, CheckOutcome::SessionLost) }).await,
        };
        if is_lost {
            session.abandon(failure);
        }
        is_lost
    }

    pub async fn notify(&self, peer: Peer<'_>, notification: &Message) {
        let is_withheld = notification.method() == Some(Method::RootsChanged) && !self.context.config.forward_roots;
        let session = self.private_session(peer).filter(|session| !is_withheld && !session.is_modern());
        if let Some(session) = session.and_then(Session::lease) {
            _ = session.post(notification.text().to_owned()).await;
        }
    }

    /// How many sessions or children callers have to themselves.
    pub fn callers_sessions(&self) -> usize {
        self.context.callers_sessions.load(Relaxed)
    }

    /// Whether listing from the gateway's own connection would take a new process.
    pub fn is_dormant(&self) -> bool {
        self.context.lists_on_demand() && self.own.session().is_none()
    }

    /// Whether the gateway's `own` process was ended for a caller's to start.
    pub fn has_made_way(&self, own: &Session) -> bool {
        let is_stopping = self.context.shutdown.stopping.is_cancelled();
        self.context.lists_on_demand() && own.is_closed() && !own.has_crashed() && !is_stopping
    }

    pub fn owners(&self) -> Vec<Owner> {
        self.table.sessions().iter().filter_map(|session| session.owner.clone()).collect()
    }

    /// Why a caller that has no session yet would not get one, for operators.
    pub fn obstacle(&self) -> Option<String> {
        let config = &self.context.config;
        let is_full = self.callers_sessions() >= config.max_sessions;
        if is_full { Some(no_room(config)) } else { self.connector.copies.conflict() }
    }

    /// Ends a caller's sessions: `at_once`, or else when their calls are done. The next may be opened without a pause.
    pub fn end_those_of(&self, caller: &str, at_once: bool) {
        for slot in self.table.slots_of(caller) {
            slot.forget_failure();
            match slot.session() {
                Some(session) if at_once => session.close(Failure::stopped(), &[]),
                session => session.iter().for_each(Session::retire),
            }
        }
    }

    /// Retires every session, and lets the next handshake start at once.
    pub fn retire_all(&self) {
        self.table.sessions().into_iter().chain(self.own.session()).for_each(|session| session.retire());
        self.own.forget_failure();
    }

    fn may_share(&self, own: &Session) -> bool {
        !(own.is_stateful() && self.context.isolates_callers())
    }

    fn isolation_for(&self, own: &Session) -> u8 {
        match own.is_modern() {
            _ if self.may_share(own) => isolation::NONE,
            true => isolation::BY_CALLER,
            false => isolation::BY_CALLER_AND_CAPABILITIES,
        }
    }

    fn key<'a>(&self, peer: Peer<'a>) -> Option<SessionKey<'a>> {
        match self.isolation.load(Relaxed) {
            isolation::BY_CALLER => Some((peer.caller, None)),
            isolation::BY_CALLER_AND_CAPABILITIES => Some((peer.caller, Some(peer.client.capabilities))),
            _ => None,
        }
    }
}
