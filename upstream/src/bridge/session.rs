//! A legacy client's session: its id, its GET stream, and what it takes to open it again.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use mcp::{Document, Message, Method, Node, Revision, rpc};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{
    Bridge, MAX_MESSAGE,
    outgoing::Outgoing,
    relay::{parse_message, read_reply},
};
use crate::{
    backend::mcp::{GetStream, OpenError, Route, check_shows_session_lost, is_session_lost},
    common::{Failure, ReplyLimits},
    credentials::Credential,
    net::Origin,
};

const LIMITS: ReplyLimits = ReplyLimits { each: MAX_MESSAGE, together: 4 * MAX_MESSAGE };
const MAX_BACKOFF: Duration = Duration::from_secs(5);
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(30);
const DELETE_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_SETTINGS: usize = 10_000;

pub(super) struct Session {
    pub route: Route,
    /// The client's `initialize` request, which a renewal sends again. A modern client has none.
    pub initialize: Option<Outgoing>,
    revision: OnceLock<Revision>,
    /// The params of the requests that set the log level and the subscriptions, by method and URI.
    settings: Mutex<BTreeMap<(Method, String), String>>,
    stream_started: OnceLock<()>,
    closed: CancellationToken,
}

impl Session {
    pub fn new(origin: &Arc<Origin>, initialize: Option<Outgoing>) -> Arc<Self> {
        Arc::new(Self {
            route: Route::new(origin.clone(), LIMITS, Credential::Fixed),
            initialize,
            revision: OnceLock::new(),
            settings: Mutex::default(),
            stream_started: OnceLock::new(),
            closed: CancellationToken::new(),
        })
    }

    pub fn revision(&self) -> Option<Revision> {
        self.revision.get().copied()
    }

    /// Takes the revision from the response to `initialize`. Returns `None` if the response is an error.
    fn negotiate(&self, response: Document) -> Option<()> {
        let response = Message::parse(response.text()).ok()?;
        if let Some(revision) = response.result()?.text_of("protocolVersion").and_then(|name| name.parse().ok()) {
            _ = self.revision.set(revision);
        }
        Some(())
    }

    /// Notes a change of the log level or a subscription, if `request` made one, for a renewal to restore.
    pub fn record_setting(&self, request: &Outgoing, response: Node<'_>) {
        let Some((message, method)) = request.message.as_ref().zip(request.method()) else { return };
        let uri = || message.param("uri").and_then(Node::as_str).unwrap_or_default().into_owned();
        match (method, message.params().filter(|_| response.get("result").is_some())) {
            (Method::Unsubscribe, Some(_)) => _ = self.settings.lock().remove(&(Method::Subscribe, uri())),
            (Method::Subscribe | Method::SetLogLevel, Some(params)) if self.settings.lock().len() < MAX_SETTINGS => {
                self.settings.lock().insert((method, uri()), params.raw().into());
            }
            _ => {}
        }
    }

    pub async fn end(&self) {
        self.closed.cancel();
        if self.route.session_id.get().is_some() {
            _ = timeout(DELETE_TIMEOUT, self.route.end_session(self.revision())).await;
        }
    }
}

impl Bridge {
    pub(super) async fn initialize(&self, request: &Outgoing) {
        let _handshake = self.handshake.lock().await;
        let session = Session::new(&self.origin, Some(request.clone()));
        let sent = self.post(&session, request).await.inspect(|reply| session.route.adopt_session(reply));
        // The session is in place before the response, since the server may first ask something of the client.
        let previous = std::mem::replace(&mut *self.session.lock(), session.clone());
        match self.relay(&session, request, sent).await.and_then(|response| session.negotiate(response)) {
            Some(()) => previous.end().await,
            None => *self.session.lock() = previous,
        }
    }

    pub(super) async fn initialized(self: &Arc<Self>, notification: &Outgoing) {
        let _handshake = self.handshake.lock().await;
        let session = self.session();
        let sent = self.post(&session, notification).await;
        self.relay(&session, notification, sent).await;
        self.start_stream(session);
    }

    /// If `failure` shows that the server has forgotten `old`, returns a new one. Concurrent calls share it.
    pub(super) async fn renew_if_lost(self: &Arc<Self>, old: &Arc<Session>, failure: &Failure) -> Option<Arc<Session>> {
        let ping = async { self.request(old, Method::Ping, "{}").await.is_err_and(|it| check_shows_session_lost(&it)) };
        if old.route.session_id.get().is_none() || !is_session_lost(failure, ping).await {
            return None;
        }
        let _handshake = self.handshake.lock().await;
        if Arc::ptr_eq(old, &self.session()) {
            let session = timeout(RENEWAL_TIMEOUT, self.reopen(old)).await.ok()??;
            *self.session.lock() = session.clone();
            old.closed.cancel();
            self.start_stream(session);
        }
        Some(self.session())
    }

    /// Repeats the client's handshake and settings on a new session. The client sees none of it.
    async fn reopen(&self, old: &Session) -> Option<Arc<Session>> {
        let request = old.initialize.as_ref()?;
        let session = Session::new(&self.origin, Some(request.clone()));
        let reply = self.post(&session, request).await.ok()?;
        session.route.adopt_session(&reply);
        session.negotiate(read_reply(&session, request, reply, &mut request.ids.clone(), |_| {}).await.ok()??)?;
        session.route.post(session.revision(), rpc::notification(Method::Initialized, "{}").into()).await.ok()?;
        let settings = old.settings.lock().clone();
        for ((method, _), params) in &settings {
            _ = self.request(&session, *method, params).await;
        }
        *session.settings.lock() = settings;
        Some(session)
    }

    fn start_stream(self: &Arc<Self>, session: Arc<Session>) {
        if session.initialize.is_some() && session.stream_started.set(()).is_ok() {
            let this = self.clone();
            tokio::spawn(async move { session.closed.run_until_cancelled(this.follow_stream(&session)).await });
        }
    }

    /// Keeps the GET stream open, if the server offers one, and passes its messages to the client.
    async fn follow_stream(self: &Arc<Self>, session: &Arc<Session>) {
        let mut stream = GetStream::default();
        loop {
            let started = Instant::now();
            match stream.open(&session.route, session.revision()).await {
                Ok(mut reply) => {
                    while let Ok(Some(bytes)) = reply.next_message().await {
                        parse_message(bytes).inspect(|message| self.emit(message.text()));
                    }
                    stream.ended(&reply);
                }
                Err(OpenError::NotOffered) => return,
                Err(OpenError::SessionRejected(failure)) => _ = self.renew_if_lost(session, &failure).await,
                Err(OpenError::Transient(_)) => {}
            }
            let backoff = self.stream_backoff.lock().after(started.elapsed(), MAX_BACKOFF);
            sleep(stream.pause(backoff)).await;
        }
    }
}
