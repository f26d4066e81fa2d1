//! One conversation with a server: a child process, a legacy session, or the address of a modern HTTP server.

mod ask;
mod greeting;
mod handshake;
mod inbound;
mod listen;
mod question;
mod router;
mod subscriptions;
mod table;
mod trip;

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

use mcp::{ClientInfo, Revision};
use tokio_util::sync::CancellationToken;

use self::subscriptions::Subscriptions;
pub(crate) use self::{
    ask::{Checkup, Errand},
    handshake::{Handshake, Verdict},
    router::{Role, Router},
    subscriptions::Subscribed,
    table::{Slot, Table},
    trip::{Request, Trip, mint_id},
};
pub use self::{
    greeting::Description,
    question::{Question, Responder},
};
use crate::{
    Failure, Notice, Owner,
    clock::Pause,
    context::{Context, User},
    net::Route,
    stdio::Outbox,
};

/// How long a message that nobody waits for may take, such as a cancellation or the end of a session.
const COURTESY: Duration = Duration::from_secs(2);

/// How a client introduces itself, in raw JSON.
#[derive(Clone, Debug)]
pub(crate) struct Hello {
    pub capabilities: Box<str>,
    pub info: Box<str>,
}

impl Hello {
    pub fn new(client: ClientInfo<'_>) -> Self {
        const OURS: &str = concat!(r#"{"name":"toolweir","version":""#, env!("CARGO_PKG_VERSION"), r#""}"#);
        Self { capabilities: client.capabilities.into(), info: client.info.unwrap_or(OURS).into() }
    }

    pub fn client(&self) -> ClientInfo<'_> {
        ClientInfo { capabilities: &self.capabilities, info: Some(&self.info), log_level: None }
    }
}

pub(crate) enum Link {
    /// Streamable HTTP: each request has a reply of its own.
    Http(Route),
    /// HTTP+SSE: requests are POSTed, and everything comes back on one stream.
    OldSse(Route),
    Child(Arc<Outbox>),
}

pub(crate) struct Session {
    pub context: Arc<Context>,
    /// `None` for our own connection, which callers may share.
    pub owner: Option<Owner>,
    pub hello: Hello,
    pub link: Link,
    /// Set by the handshake.
    description: OnceLock<Arc<Description>>,
    pub router: Router,
    subscriptions: Subscriptions,
    /// Questions that could be about any call in flight.
    pub pause: Pause,
    /// The most verbose `LogLevel` asked for so far.
    log_level: AtomicU8,
    log_level_turn: tokio::sync::Mutex<()>,
    /// Whether a GET stream can bring messages about calls.
    has_stream: AtomicBool,
    /// Whether a modern server has accepted our listening for list changes.
    hears_lists: AtomicBool,
    leases: AtomicUsize,
    /// Whether it was leased since the table last looked.
    used: AtomicBool,
    /// Takes no new calls. A token would cost each call a lock.
    withdrawn: AtomicBool,
    /// Closes with its last lease.
    retired: AtomicBool,
    /// The server's end is gone.
    lost: AtomicBool,
    on_withdrawn: CancellationToken,
    on_closed: CancellationToken,
}

impl Session {
    fn new(context: Arc<Context>, caller: Option<Arc<str>>, hello: Hello, link: Link) -> Arc<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let on_closed = context.aborted.child_token();
        Arc::new(Self {
            context,
            owner: caller.map(|caller| Owner { caller, session: NEXT.fetch_add(1, Relaxed) }),
            hello,
            link,
            description: OnceLock::new(),
            router: Router::default(),
            subscriptions: Subscriptions::default(),
            pause: Pause::default(),
            log_level: u8::MAX.into(),
            log_level_turn: ().into(),
            has_stream: false.into(),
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

    /// `None` during the handshake.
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
            Link::Http(route) => route.session_id.get().is_some(),
            Link::OldSse(_) | Link::Child(_) => true,
        }
    }

    /// Whether everything on it belongs to one caller, who may therefore see what names no request.
    pub fn is_private(&self) -> bool {
        self.owner.is_some() || self.context.user != User::Gateway
    }

    pub fn lease(self: Arc<Self>) -> Option<Lease> {
        let lease = Lease::new(self);
        (!lease.is_withdrawn()).then_some(lease)
    }

    pub fn is_busy(&self) -> bool {
        self.leases.load(SeqCst) > 0
    }

    pub fn is_withdrawn(&self) -> bool {
        self.withdrawn.load(SeqCst)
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
        self.withdrawn.store(true, SeqCst);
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
            self.context.notify(Notice::Ended(owner.clone()));
        }
        if matches!(self.link, Link::Http(_)) && self.is_stateful() && !self.lost.load(Relaxed) {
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
        if let Link::Child(outbox) = &self.link {
            _ = outbox.push(message.as_bytes(), None);
        } else if !self.on_closed.is_cancelled() {
            let lease = Lease::new(self.clone());
            self.in_background(|_| async move { lease.post(message).await });
        }
    }

    fn in_background<F>(self: &Arc<Self>, errand: impl FnOnce(Arc<Self>) -> F)
    where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let (context, errand) = (self.context.clone(), errand(self.clone()));
        self.context.spawn(async move {
            if let Some(Err(failure)) = context.aborted.run_until_cancelled(within(COURTESY, errand)).await {
                tracing::debug!(upstream = &*context.name, cause = %failure, "a message was not delivered");
            }
        });
    }
}

pub(crate) async fn within<T>(limit: Duration, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    tokio::time::timeout(limit, work).await.unwrap_or_else(|_| Err(Failure::timeout(limit)))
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
        if !self.used.load(Relaxed) {
            self.used.store(true, Relaxed);
        }
        if self.leases.fetch_sub(1, SeqCst) == 1 && self.retired.load(SeqCst) {
            self.close(Failure::stopped(), &[]);
        }
    }
}
