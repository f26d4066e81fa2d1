//! One conversation with a server: a child process, a legacy session, or the address of a modern HTTP server.

mod context;
mod inbound;
mod initialize;
mod internal;
mod listen;
mod request;
mod router;
mod subscriptions;

use std::{
    ops::Deref,
    sync::{
        Arc, OnceLock,
        atomic::{
            AtomicBool, AtomicU8, AtomicU64, AtomicUsize,
            Ordering::{Relaxed, SeqCst},
        },
    },
    time::Duration,
};

use futures_util::future::BoxFuture;
use mcp::Revision;
use tokio_util::sync::CancellationToken;

pub use self::context::ClientOptions;
pub(crate) use self::{
    context::{ClientIdentity, SessionContext, result_of},
    inbound::minted,
    initialize::step_down,
    internal::{CheckOutcome, InternalRequest},
    request::PendingRequest,
    router::Role,
    subscriptions::Subscribed,
};
use self::{router::Router, subscriptions::Subscriptions};
use super::{http::Route, stdio::Outbox};
use crate::{
    common::{Failure, FailureKind, within},
    credentials::Account,
    model::{AnswerChannel, Description, Notice, OpenQuestions, Owner},
};

/// How long a message that nobody waits for may take, such as a cancellation or the end of a session.
const BACKGROUND_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) enum Link {
    /// Streamable HTTP: each request has a reply of its own.
    Http(Route),
    /// HTTP+SSE: requests are POSTed, and everything comes back on one stream.
    OldSse(Route),
    Child(Arc<Outbox>),
}

pub(crate) struct Session {
    pub context: Arc<SessionContext>,
    /// `None` for our own connection, which callers may share.
    pub owner: Option<Owner>,
    /// At a personal upstream, the one under which it was opened.
    pub account: Option<Arc<Account>>,
    pub identity: ClientIdentity,
    pub link: Link,
    /// Set by the handshake.
    description: OnceLock<Arc<Description>>,
    pub router: Router,
    subscriptions: Subscriptions,
    /// Questions that could be about any call in flight.
    pub questions: OpenQuestions,
    /// The most verbose `LogLevel` asked for so far.
    log_level: AtomicU8,
    log_level_turn: tokio::sync::Mutex<()>,
    /// Whether a GET stream can bring messages about calls.
    has_stream: AtomicBool,
    /// Whether the server has answered a request with 202, and so sends its responses on that stream.
    answers_on_stream: AtomicBool,
    /// Whether a modern server has accepted our listening for list changes.
    hears_lists: AtomicBool,
    leases: AtomicUsize,
    /// Whether it was leased since the table last looked.
    used: AtomicBool,
    /// Takes no new calls. It repeats `on_withdrawn`, which would cost each call a lock to read.
    withdrawn: AtomicBool,
    /// Closes with its last lease.
    retired: AtomicBool,
    /// The server has forgotten it, or the transport has broken.
    lost: AtomicBool,
    on_withdrawn: CancellationToken,
    on_closed: CancellationToken,
}

impl Session {
    pub fn new(
        context: Arc<SessionContext>,
        caller: Option<Arc<str>>,
        account: Option<Arc<Account>>,
        identity: ClientIdentity,
        link: Link,
    ) -> Arc<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        context.callers_sessions.fetch_add(caller.is_some().into(), Relaxed);
        let on_closed = context.shutdown.aborted.child_token();
        Arc::new(Self {
            context,
            owner: caller.map(|caller| Owner { caller, session: NEXT.fetch_add(1, Relaxed) }),
            account,
            identity,
            link,
            description: OnceLock::new(),
            router: Router::default(),
            subscriptions: Subscriptions::default(),
            questions: OpenQuestions::default(),
            log_level: u8::MAX.into(),
            log_level_turn: ().into(),
            has_stream: false.into(),
            answers_on_stream: false.into(),
            hears_lists: false.into(),
            leases: 0.into(),
            used: true.into(),
            withdrawn: false.into(),
            retired: false.into(),
            lost: false.into(),
            on_withdrawn: on_closed.child_token(),
            on_closed,
        })
    }

    pub fn description(&self) -> Option<&Arc<Description>> {
        self.description.get()
    }

    /// The agreed revision. `None` during the handshake.
    pub fn revision(&self) -> Option<Revision> {
        self.description().map(|description| description.revision)
    }

    pub fn is_modern(&self) -> bool {
        self.revision().is_some_and(Revision::is_modern)
    }

    pub fn route(&self) -> Option<&Route> {
        match &self.link {
            Link::Http(route) | Link::OldSse(route) => Some(route),
            Link::Child(_) => None,
        }
    }

    /// Whether the server can keep one user's state in it.
    pub fn is_stateful(&self) -> bool {
        match &self.link {
            Link::Http(route) => route.is_stateful(),
            Link::OldSse(_) | Link::Child(_) => true,
        }
    }

    /// Whether everything on it belongs to one caller, who may therefore see what names no request.
    pub fn is_private(&self) -> bool {
        self.owner.is_some() || self.context.client.is_some()
    }

    pub fn lease(self: Arc<Self>) -> Option<Lease> {
        let lease = Lease::new(self);
        (!lease.is_withdrawn()).then_some(lease)
    }

    pub fn is_busy(&self) -> bool {
        self.leases.load(SeqCst) > 0
    }

    pub fn mark_used(&self) {
        if !self.used.load(Relaxed) {
            self.used.store(true, Relaxed);
        }
    }

    /// Whether it is leased, or has been since this was last asked.
    pub fn take_used(&self) -> bool {
        self.used.swap(false, Relaxed) || self.is_busy()
    }

    pub fn is_callers_process(&self) -> bool {
        self.owner.is_some() && self.route().is_none()
    }

    pub fn has_crashed(&self) -> bool {
        self.route().is_none() && self.lost.load(Relaxed)
    }

    pub fn is_withdrawn(&self) -> bool {
        self.withdrawn.load(SeqCst)
    }

    pub fn is_closed(&self) -> bool {
        self.on_closed.is_cancelled()
    }

    pub async fn withdrawn(&self) {
        self.on_withdrawn.cancelled().await;
    }

    pub async fn until_withdrawn(&self, work: impl Future<Output = ()>) {
        self.on_withdrawn.run_until_cancelled(work).await;
    }

    pub async fn closed(&self) {
        self.on_closed.cancelled().await;
    }

    pub fn withdraw(&self) {
        if !self.withdrawn.swap(true, SeqCst) && self.owner.is_some() {
            self.context.callers_sessions.fetch_sub(1, Relaxed);
        }
        self.on_withdrawn.cancel();
    }

    /// Takes no new calls, and closes once those in flight are done.
    pub fn retire(self: &Arc<Self>) {
        self.withdraw();
        self.retired.store(true, SeqCst);
        if !self.is_busy() {
            self.close(Failure::stopped(), &[]);
        }
    }

    /// Retires a session that the server no longer knows.
    pub fn lose(self: &Arc<Self>) {
        self.lost.store(true, Relaxed);
        self.retire();
    }

    /// Gives up a session that the server has forgotten, or whose URL cannot be reached.
    pub fn abandon(self: &Arc<Self>, failure: &Failure) {
        if let Some(route) = self.route().filter(|_| failure.kind == FailureKind::Unreachable) {
            route.origin.note_failure();
        }
        self.lose();
        if self.owner.is_some() {
            self.context.health.request_check();
        }
    }

    /// The transport has broken. The requests in `unsent` never reached the server.
    pub fn break_off(self: &Arc<Self>, failure: Failure, unsent: &[u64]) {
        self.lost.store(true, Relaxed);
        self.close(failure, unsent);
    }

    /// Fails the requests in flight and ends the transport, unless that has been done.
    pub fn close(self: &Arc<Self>, failure: Failure, unsent: &[u64]) {
        self.withdraw();
        if !self.router.end(failure, unsent) {
            return;
        }
        self.on_closed.cancel();
        if let (Some(owner), Some(_)) = (&self.owner, self.revision()) {
            (self.context.on_notice)(Notice::Ended(owner.clone()));
        }
        let has_id = matches!(&self.link, Link::Http(route) if route.session_id.get().is_some());
        if has_id && !self.lost.load(Relaxed) {
            self.in_background(|session| async move {
                let Some(route) = session.route() else { return Ok(()) };
                route.end_session(session.revision()).await
            });
        }
    }

    /// Sends a notification or a response.
    pub async fn post(&self, message: String) -> Result<(), Failure> {
        match &self.link {
            Link::Child(outbox) => outbox.push(message.as_bytes(), None),
            Link::Http(route) | Link::OldSse(route) => {
                within(self.context.config.timeout, route.post(self.revision(), message.into())).await
            }
        }
    }

    /// As `post`, for those who cannot wait. The session stays open until the message has gone.
    fn post_later(self: &Arc<Self>, message: String) {
        if self.is_closed() {
            return;
        }
        if let Link::Child(outbox) = &self.link {
            _ = outbox.push(message.as_bytes(), None);
        } else {
            let lease = Lease::new(self.clone());
            self.in_background(|_| async move { lease.post(message).await });
        }
    }

    fn in_background<F>(self: &Arc<Self>, work: impl FnOnce(Arc<Self>) -> F)
    where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let context = self.context.clone();
        let work = work(self.clone());
        self.context.shutdown.spawn(async move {
            if let Some(Err(failure)) =
                context.shutdown.aborted.run_until_cancelled(within(BACKGROUND_TIMEOUT, work)).await
            {
                tracing::debug!(upstream = &*context.config.name, cause = %failure, "a message was not delivered");
            }
        });
    }
}

/// Keeps a session from being closed as idle or retired.
pub(crate) struct Lease {
    session: Arc<Session>,
    counts: bool,
}

impl Lease {
    pub fn new(session: Arc<Session>) -> Self {
        session.leases.fetch_add(1, SeqCst);
        Self { session, counts: true }
    }

    /// For the session's own housekeeping, which must not keep it alive.
    fn weak(session: Arc<Session>) -> Self {
        Self { session, counts: false }
    }
}

impl AnswerChannel for Lease {
    fn send(&self, message: String) -> BoxFuture<'_, Result<(), Failure>> {
        Box::pin(self.post(message))
    }

    fn send_in_background(&self, message: String) {
        self.post_later(message);
    }
}

impl Clone for Lease {
    fn clone(&self) -> Self {
        Self::new(self.session.clone())
    }
}

impl Deref for Lease {
    type Target = Arc<Session>;

    fn deref(&self) -> &Arc<Session> {
        &self.session
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if !self.counts {
            return;
        }
        self.mark_used();
        if self.leases.fetch_sub(1, SeqCst) == 1 && self.retired.load(SeqCst) {
            self.close(Failure::stopped(), &[]);
        }
    }
}
