//! A legacy client's session: its id, its stream, and what it takes to open it again.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use mcp::{Message, Method, Node, Revision, headers, rpc};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{
    Bridge, MAX_MESSAGE,
    outgoing::Outgoing,
    relay::{json, own_request},
};
use crate::{
    Failure,
    backoff::Backoff,
    context::ReplyLimits,
    failure::Remedy,
    net::{Bookmark, Origin, Reply, Route},
};

const LIMITS: ReplyLimits = ReplyLimits { each: MAX_MESSAGE, together: 4 * MAX_MESSAGE };
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(30);
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_SETTINGS: usize = 10_000;

pub(super) struct Session {
    pub route: Route,
    /// The client's `initialize`. A modern client has none.
    pub opening: Option<Outgoing>,
    revision: OnceLock<Revision>,
    /// The params of the requests that set its log level and subscriptions.
    settings: Mutex<BTreeMap<(Method, String), String>>,
    listening: OnceLock<()>,
    replaced: CancellationToken,
}

impl Session {
    pub fn new(origin: &Arc<Origin>, opening: Option<Outgoing>) -> Arc<Self> {
        Arc::new(Self {
            route: Route::new(origin.clone(), LIMITS, crate::credentials::Credential::Fixed),
            opening,
            revision: OnceLock::new(),
            settings: Mutex::default(),
            listening: OnceLock::new(),
            replaced: CancellationToken::new(),
        })
    }

    pub fn revision(&self) -> Option<Revision> {
        self.revision.get().copied()
    }

    pub fn adopt_id(&self, reply: &Reply) {
        if let Some(id) = reply.header(&headers::SESSION_ID).filter(|_| self.opening.is_some()) {
            _ = self.route.session_id.set(id.clone());
        }
    }

    /// Reads the answer to `initialize`. `None` if it is a refusal.
    fn agree(&self, answer: &str) -> Option<()> {
        let answer = Message::parse(answer).ok()?;
        if let Some(revision) = answer.result()?.text_of("protocolVersion").and_then(|name| name.parse().ok()) {
            _ = self.revision.set(revision);
        }
        Some(())
    }

    pub fn remember(&self, request: &Outgoing, answer: Node<'_>) {
        let Some((message, method)) = request.message.as_ref().zip(request.method()) else { return };
        let uri = || message.param("uri").and_then(Node::as_str).unwrap_or_default().into_owned();
        match (method, message.params().filter(|_| answer.get("result").is_some())) {
            (Method::Unsubscribe, Some(_)) => _ = self.settings.lock().remove(&(Method::Subscribe, uri())),
            (Method::Subscribe | Method::SetLogLevel, Some(params)) if self.settings.lock().len() < MAX_SETTINGS => {
                self.settings.lock().insert((method, uri()), params.raw().into());
            }
            _ => {}
        }
    }

    pub async fn end(&self) {
        self.replaced.cancel();
        if self.route.session_id.get().is_some() {
            _ = timeout(FAREWELL_TIMEOUT, self.route.end_session(self.revision())).await;
        }
    }
}

impl Bridge {
    pub(super) async fn initialize(&self, request: &Outgoing) {
        let _turn = self.turn.lock().await;
        let session = Session::new(&self.origin, Some(request.clone()));
        let sent = self.post(&session, request).await.inspect(|reply| session.adopt_id(reply));
        // In place before the answer, since the server may first ask something of the client.
        let previous = std::mem::replace(&mut *self.session.lock(), session.clone());
        let mut agreed = None;
        self.relay(&session, request, sent, |answer| agreed = session.agree(answer.raw())).await;
        match agreed {
            Some(()) => previous.end().await,
            None => *self.session.lock() = previous,
        }
    }

    pub(super) async fn initialized(self: &Arc<Self>, notice: &Outgoing) {
        let _turn = self.turn.lock().await;
        let session = self.session();
        let sent = self.post(&session, notice).await;
        self.relay(&session, notice, sent, |_| {}).await;
        self.start_listening(session);
    }

    /// Whether `failure` says that the server has forgotten the session.
    pub(super) async fn is_lost(&self, session: &Session, failure: &Failure) -> bool {
        match failure.remedy {
            Remedy::Renew => failure.code() != Some(rpc::METHOD_NOT_FOUND),
            // Some servers answer an unknown session with 400, as they do a bad request.
            Remedy::Verify if session.route.session_id.get().is_some() => {
                let Some(ping) = own_request(Method::Ping, "{}") else { return false };
                self.ask(session, &ping).await.is_err_and(|failure| matches!(failure.status, Some(400 | 404)))
            }
            _ => false,
        }
    }

    /// Opens a session in place of `lost`, unless another call already has.
    pub(super) async fn renew(self: &Arc<Self>, lost: &Arc<Session>) -> Option<Arc<Session>> {
        let _turn = self.turn.lock().await;
        if Arc::ptr_eq(lost, &self.session()) {
            let session = timeout(RENEWAL_TIMEOUT, self.reopen(lost)).await.ok()??;
            *self.session.lock() = session.clone();
            lost.replaced.cancel();
            self.start_listening(session);
        }
        Some(self.session())
    }

    async fn reopen(&self, lost: &Session) -> Option<Arc<Session>> {
        let session = Session::new(&self.origin, lost.opening.clone());
        session.agree(&self.ask(&session, lost.opening.as_ref()?).await.ok()?)?;
        session.route.post(session.revision(), rpc::notification(Method::Initialized, "{}").into()).await.ok()?;
        let settings = lost.settings.lock().clone();
        for ((method, _), params) in &settings {
            _ = self.ask(&session, &own_request(*method, params)?).await;
        }
        *session.settings.lock() = settings;
        Some(session)
    }

    fn start_listening(self: &Arc<Self>, session: Arc<Session>) {
        if session.opening.is_some() && session.listening.set(()).is_ok() {
            let this = self.clone();
            tokio::spawn(async move { session.replaced.run_until_cancelled(this.listen(&session)).await });
        }
    }

    /// Keeps the stream of unsolicited messages open, if the server has one.
    async fn listen(self: &Arc<Self>, session: &Arc<Session>) {
        let (mut bookmark, mut backoff, mut has_stream) = (Bookmark::default(), Backoff::default(), false);
        loop {
            let since = Instant::now();
            match session.route.open_stream(session.revision(), &bookmark).await {
                Ok(mut reply) => {
                    has_stream = true;
                    while let Ok(Some(event)) = reply.next().await {
                        let message = event.name.is_none().then(|| json(event.data)).flatten();
                        message.inspect(|message| self.emit(message.text()));
                    }
                    reply.mark(&mut bookmark);
                }
                Err(failure) if has_stream && self.is_lost(session, &failure).await => _ = self.renew(session).await,
                Err(failure) if !has_stream && has_no_stream(&failure) => return,
                Err(failure) if failure.is_refusal() => bookmark.event = None,
                Err(_) => {}
            }
            sleep(backoff.after(since.elapsed(), LONGEST_PAUSE).max(bookmark.retry.unwrap_or_default())).await;
        }
    }
}

fn has_no_stream(failure: &Failure) -> bool {
    failure.is_refusal()
        || failure.kind == crate::FailureKind::Invalid
        || matches!(failure.status, Some(401 | 403 | 501))
}
