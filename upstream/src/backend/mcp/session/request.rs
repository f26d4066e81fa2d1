//! One request and its reply, on any transport.

use std::{
    cell::Cell,
    collections::VecDeque,
    future::poll_fn,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, StatusCode};
use mcp::{Kind, Malformed, Message, Method, Revision, meta, rpc};
use tokio::time::Instant;

use super::{
    Lease, Link,
    context::explain,
    inbound::{minted, unbatch},
    router::Role,
};
use crate::{
    backend::mcp::{
        http::{Resumption, add_modern_headers},
        recovery::blames_request,
    },
    common::{Failure, FailureKind, Remedy},
    model::{AttemptInfo, Event, OpenQuestions},
    net::Reply,
};

/// An id that no other request of this process has. Each thread draws them from a block of its own.
fn mint_id() -> u64 {
    const BLOCK: u64 = 1024;
    static NEXT_BLOCK: AtomicU64 = AtomicU64::new(0);
    thread_local!(static LAST: Cell<u64> = const { Cell::new(0) });
    let last = LAST.get();
    let id = if last.is_multiple_of(BLOCK) { NEXT_BLOCK.fetch_add(BLOCK, Relaxed) } else { last } + 1;
    LAST.set(id);
    id
}

fn starts_like_object(bytes: &[u8]) -> bool {
    bytes.trim_ascii_start().starts_with(b"{")
}

/// A request and its reply. Dropped before its response, it cancels the request.
pub(crate) struct PendingRequest {
    pub lease: Lease,
    pub id: u64,
    role: Role,
    /// `None` for `initialize`.
    revision: Option<Revision>,
    has_inbox: bool,
    phase: Phase,
    /// False for a request of the handshake.
    is_cancellable: bool,
    pub status: Option<u16>,
    reply: Option<Reply>,
    extras: Option<Box<Extras>>,
}

#[derive(PartialEq, Eq)]
enum Phase {
    Prepared,
    /// The server may be working on it.
    Sent,
    Finished,
}

/// What few requests need, boxed to keep the others small.
#[derive(Default)]
struct Extras {
    /// The rest of a batch.
    backlog: VecDeque<Message>,
    questions: OpenQuestions,
    resumption: Resumption,
    resuming: Option<BoxFuture<'static, Result<Reply, Failure>>>,
}

impl PendingRequest {
    pub fn new(lease: Lease, revision: Option<Revision>, role: Role) -> Self {
        Self {
            id: mint_id(),
            is_cancellable: lease.revision().is_some(),
            lease,
            role,
            revision,
            has_inbox: false,
            phase: Phase::Prepared,
            status: None,
            reply: None,
            extras: None,
        }
    }

    pub fn info(&self) -> AttemptInfo {
        let url_index = self.lease.route().map(|route| route.origin.index);
        AttemptInfo { id: self.id, revision: self.revision.unwrap_or(Revision::LEGACY), status: self.status, url_index }
    }

    /// Waits for a token and a connection, or for room in a child's input. Nothing is sent before [`Self::submit`].
    /// `body` was made from `source`; `name` and `params` are for a modern server's `Mcp-Name` and `Mcp-Param-*`.
    pub async fn prepare(
        &mut self,
        source: &Message,
        body: &Bytes,
        name: Option<&str>,
        params: &HeaderMap,
    ) -> Result<(), Failure> {
        let session = &self.lease;
        if let Link::Child(outbox) = &session.link
            && matches!(self.role, Role::Call { .. })
            && outbox.is_congested()
        {
            let config = &session.context.config;
            Box::pin(outbox.room(config.timeout.min(config.deadline))).await?;
        }
        self.has_inbox = match (&session.link, self.role) {
            (Link::Http(_), Role::Call { wants_progress, .. }) => {
                session.has_stream.load(Relaxed)
                    && (wants_progress || session.is_private() || session.answers_on_stream.load(Relaxed))
            }
            (Link::Http(_), Role::Internal) => session.has_stream.load(Relaxed),
            (Link::Http(_), Role::Listen) => false,
            (Link::OldSse(_) | Link::Child(_), _) => true,
        };
        if self.has_inbox {
            session.router.open(self.id, self.role)?;
        }
        if let Some(route) = session.route() {
            let mut headers = route.post_headers(self.revision);
            if self.is_modern() {
                add_modern_headers(&mut headers, source, name, params);
            }
            self.reply = Some(route.start(http::Method::POST, headers, body.clone()).await?);
        }
        Ok(())
    }

    /// Hands the prepared request to a child. Over HTTP, it is written at the next poll.
    pub fn submit(&mut self, body: &[u8]) -> Result<(), Failure> {
        if let Link::Child(outbox) = &self.lease.link {
            outbox.push(body, Some(self.id))?;
            self.phase = Phase::Sent;
        }
        Ok(())
    }

    pub fn is_unsent(&self) -> bool {
        self.phase == Phase::Prepared
    }

    /// The last time at which the server was waiting for an answer that may be about this request.
    pub fn last_waiting(&self) -> Option<Instant> {
        let shared = self.lease.is_private().then(|| self.lease.questions.last_open()).flatten();
        shared.max(self.extras.as_ref().and_then(|extras| extras.questions.last_open()))
    }

    fn is_modern(&self) -> bool {
        self.revision.is_some_and(Revision::is_modern)
    }

    pub async fn next(&mut self) -> Result<Event, Failure> {
        poll_fn(|cx| self.poll_next(cx)).await
    }

    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Event, Failure>> {
        // The inbox goes first, so that what came before the response is not lost behind it.
        let routed = if self.has_inbox { ready!(self.lease.router.poll(self.id, cx)) } else { None };
        let mut outcome = routed.map_or(Poll::Pending, Poll::Ready);
        if outcome.is_pending() {
            if self.is_unsent() {
                self.phase = Phase::Sent;
            }
            outcome = self.poll_reply(cx);
        }
        match &outcome {
            Poll::Ready(Ok(Event::Response(_))) => {
                self.phase = Phase::Finished;
                self.reply.iter_mut().for_each(Reply::release);
            }
            Poll::Ready(Err(failure)) if !failure.may_have_run || failure.status.is_some() => {
                self.phase = Phase::Finished;
            }
            _ => {}
        }
        outcome
    }

    fn poll_reply(&mut self, cx: &mut Context<'_>) -> Poll<Result<Event, Failure>> {
        loop {
            let message = match self.extras.as_mut().and_then(|extras| extras.backlog.pop_front()) {
                Some(message) => Some(message),
                None => ready!(self.poll_message(cx))?,
            };
            if let Some(event) = message.map(|message| self.interpret(message)).transpose()?.flatten() {
                return Poll::Ready(Ok(event));
            }
        }
    }

    /// Takes one step, which may bring a message.
    fn poll_message(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Message>, Failure>> {
        if let Some(resuming) = self.extras.as_mut().and_then(|extras| extras.resuming.as_mut()) {
            let resumed = ready!(resuming.as_mut().poll(cx));
            self.extras().resuming = None;
            self.reply = Some(resumed?);
        }
        let (Some(reply), Some(route)) = (&mut self.reply, self.lease.route()) else { return Poll::Pending };
        let status = ready!(reply.poll_head(cx))?;
        if self.status.replace(status.as_u16()).is_none() {
            match self.revision {
                None if status.is_success() => route.adopt_session(reply),
                None => route.cookies.store(reply),
                Some(_) => route.update_cookies(reply),
            }
        }
        if !status.is_success() {
            let error = ready!(reply.poll_error(cx));
            reply.release();
            let failure = route.failure_of(reply);
            return Poll::Ready(self.response_or_failure(failure, error).map(Some));
        }
        if matches!(self.lease.link, Link::OldSse(_)) {
            reply.release();
            self.reply = None;
            return Poll::Pending;
        }
        let was_stream = reply.is_stream();
        let may_be_deferred = status == StatusCode::ACCEPTED && !was_stream && self.lease.has_stream.load(Relaxed);
        Poll::Ready(match ready!(reply.poll_next(cx)) {
            Ok(Some(event)) if event.name.is_some() => Ok(None),
            Ok(body) if may_be_deferred && !body.as_ref().is_some_and(|body| starts_like_object(&body.data)) => {
                // The inbox has yet to be polled if it is opened only now.
                cx.waker().wake_by_ref();
                self.await_on_stream().map(|()| None)
            }
            Ok(Some(event)) => self.parse(event.data, was_stream),
            Ok(None) if was_stream => self.resume(Failure::lost("the stream ended without a response")),
            Ok(None) => Err(Failure::invalid(format!("HTTP {} with an empty body", status.as_u16()))),
            Err(failure) if failure.kind == FailureKind::Lost => self.resume(failure),
            Err(failure) => Err(failure),
        })
    }

    /// Expects the response on the session's GET stream, since the server has only acknowledged the POST.
    fn await_on_stream(&mut self) -> Result<(), Failure> {
        self.reply = None;
        self.lease.answers_on_stream.store(true, Relaxed);
        if !std::mem::replace(&mut self.has_inbox, true) {
            self.lease.router.open(self.id, self.role)?;
        }
        Ok(())
    }

    fn parse(&mut self, bytes: Vec<u8>, is_event: bool) -> Result<Option<Message>, Failure> {
        let is_object = starts_like_object(&bytes);
        let parsed = if Message::is_batch(&bytes) {
            unbatch(&bytes).map(|batch| self.extras().backlog.extend(batch)).map(|()| None)
        } else {
            Message::from_bytes_lossy(bytes).map(Some)
        };
        parsed.or_else(|malformed| match malformed {
            // Streams also carry such events as `ping`, `[DONE]` and `{}`, and notifications with the `"params": []`
            // that PHP writes for none. None of those is a broken response.
            _ if is_event && (!is_object || matches!(malformed, Malformed::NoVersion | Malformed::BadParams)) => {
                Ok(None)
            }
            _ => Err(Failure::invalid(malformed.to_string())),
        })
    }

    /// Tells a JSON-RPC error that answers the request from an HTTP error that is about our connection.
    fn response_or_failure(&self, mut failure: Failure, error: Option<Message>) -> Result<Message, Failure> {
        let Some(error) = error else { return Err(failure) };
        let is_answer = matches!(failure.status, Some(400 | 404)) && minted(error.id()) == Some(self.id);
        match error.error_code() {
            Some(rpc::UNSUPPORTED_VERSION) if failure.status == Some(400) => failure.remedy = Remedy::Verify,
            Some(rpc::METHOD_NOT_FOUND | rpc::INVALID_PARAMS | rpc::HEADER_MISMATCH | rpc::MISSING_CAPABILITY)
                if is_answer && self.is_modern() && self.role != Role::Internal =>
            {
                return Ok(error);
            }
            Some(code) if is_answer && blames_request(code) => failure.remedy = Remedy::Verify,
            _ => {}
        }
        Err(explain(failure, error, &self.lease.context.credentials))
    }

    /// Takes up a legacy stream where it broke off, if the server gave us the means.
    fn resume(&mut self, failure: Failure) -> Result<Option<Message>, Failure> {
        let is_legacy = !self.is_modern();
        let Some(reply) = self.reply.take_if(|reply| reply.is_stream() && is_legacy) else { return Err(failure) };
        let session = self.lease.session.clone();
        let extras = self.extras();
        let resume = extras.resumption.after(&reply, failure)?;
        extras.resuming = Some(Box::pin(async move {
            resume.open(session.route().ok_or_else(Failure::stopped)?, session.revision()).await
        }));
        Ok(None)
    }

    /// What a message in this request's own reply means for it.
    fn interpret(&mut self, message: Message) -> Result<Option<Event>, Failure> {
        match message.kind() {
            Kind::Result | Kind::Error if minted(message.id()) == Some(self.id) => Ok(Some(Event::Response(message))),
            Kind::Error if message.id().is_none() => {
                let failure = Failure::new(FailureKind::Error, "it could not read the request", "");
                Err(explain(failure, message, &self.lease.context.credentials))
            }
            Kind::Result | Kind::Error => Err(Failure::invalid("the response bears another request's id")),
            Kind::Request if self.is_modern() => Err(Failure::invalid("a modern server sent a request")),
            Kind::Request => {
                let open = self.extras().questions.clone();
                Ok(self.lease.question(message, &open).map(Event::Question))
            }
            Kind::Notification if self.role == Role::Listen => Ok(Some(Event::Notification(message))),
            Kind::Notification
                if message.method() == Some(Method::Progress)
                    && minted(message.param(meta::PROGRESS_TOKEN)) != Some(self.id) =>
            {
                self.lease.receive(message);
                Ok(None)
            }
            Kind::Notification => Ok(self.lease.absorb(message).map(Event::Notification)),
        }
    }

    fn extras(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }
}

impl Drop for PendingRequest {
    fn drop(&mut self) {
        if self.has_inbox {
            self.lease.router.close(self.id);
        }
        // Modern HTTP cancels by closing the connection, which dropping the reply does.
        if self.phase == Phase::Sent && self.is_cancellable && !(self.is_modern() && self.lease.route().is_some()) {
            let params = format!(r#"{{"requestId":{},"reason":"The client stopped waiting."}}"#, self.id);
            self.lease.post_later(rpc::notification(Method::Cancelled, &params));
        }
    }
}
