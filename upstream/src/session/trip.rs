//! One request's way to the server and back, on any transport.

use std::{
    cell::Cell,
    collections::VecDeque,
    future::poll_fn,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderValue};
use mcp::{Kind, Message, Method, Revision, headers, meta, rpc};
use tokio::time::Instant;

use super::{
    Lease, Link, Role,
    inbound::{minted, unbatch},
};
use crate::{
    Event, Failure, FailureKind,
    clock::Pause,
    failure::Remedy,
    net::{Reply, Resumption, Route},
    recovery::blames_request,
};

/// An id that no other request of this process has. Each thread draws them from a block of its own.
pub(crate) fn mint_id() -> u64 {
    const BLOCK: u64 = 1024;
    static NEXT_BLOCK: AtomicU64 = AtomicU64::new(0);
    thread_local!(static LAST: Cell<u64> = const { Cell::new(0) });
    let last = LAST.get();
    let id = if last.is_multiple_of(BLOCK) { NEXT_BLOCK.fetch_add(BLOCK, Relaxed) } else { last } + 1;
    LAST.set(id);
    id
}

/// A request as it goes on the wire.
pub(crate) struct Request<'a> {
    pub id: u64,
    /// `None` for `initialize`.
    pub revision: Option<Revision>,
    pub role: Role,
    /// What `body` was made from.
    pub source: &'a Message,
    pub body: &'a Bytes,
    pub name: Option<&'a str>,
    pub headers: &'a HeaderMap,
}

impl Request<'_> {
    fn http_headers(&self, route: &Route) -> HeaderMap {
        let mut all = route.post_headers(self.revision);
        if self.revision.is_some_and(Revision::is_modern) {
            let method = match self.source.method() {
                Some(method) => HeaderValue::from_static(method.as_str()),
                None => headers::encode(&self.source.method_name()),
            };
            all.insert(headers::METHOD, method);
            if let Some(name) = self.name.map(Into::into).or_else(|| self.source.subject()?.as_str()) {
                all.insert(headers::NAME, headers::encode(&name));
            }
            for (name, value) in self.headers {
                all.append(name, value.clone());
            }
        }
        all
    }
}

/// Dropped before its response, it cancels the request.
pub(crate) struct Trip {
    pub lease: Lease,
    id: u64,
    role: Role,
    is_modern: bool,
    has_inbox: bool,
    /// Whether the server may still be working on it.
    is_open: bool,
    pub status: Option<u16>,
    reply: Option<Reply>,
    rare: Option<Box<Rare>>,
}

/// What few trips need.
#[derive(Default)]
struct Rare {
    /// The rest of a batch.
    backlog: VecDeque<Message>,
    pause: Pause,
    resumption: Resumption,
    resuming: Option<BoxFuture<'static, Result<Reply, Failure>>>,
}

impl Trip {
    pub async fn start(lease: Lease, request: Request<'_>) -> Result<Self, Failure> {
        let has_inbox = match &lease.link {
            Link::Http(_) => match request.role {
                Role::Call { wants_progress, .. } => {
                    lease.has_stream.load(Relaxed) && (wants_progress || lease.is_private())
                }
                Role::Errand | Role::Listen => false,
            },
            Link::OldSse(_) | Link::Child(_) => true,
        };
        if has_inbox {
            lease.router.open(request.id, request.role)?;
        }
        let (id, role, is_modern) = (request.id, request.role, request.revision.is_some_and(Revision::is_modern));
        let mut trip =
            Self { lease, id, role, is_modern, has_inbox, is_open: false, status: None, reply: None, rare: None };
        match &trip.lease.link {
            Link::Child(outbox) => outbox.push(request.body, Some(id))?,
            Link::Http(route) | Link::OldSse(route) => {
                let headers = request.http_headers(route);
                trip.reply = Some(route.start(http::Method::POST, headers, request.body.clone()).await?);
            }
        }
        // A handshake cannot be cancelled.
        trip.is_open = trip.lease.revision().is_some();
        Ok(trip)
    }

    /// The last time at which the server was waiting for an answer that may be about this request.
    pub fn last_paused(&self) -> Option<Instant> {
        let shared = self.lease.is_private().then(|| self.lease.pause.last()).flatten();
        shared.max(self.rare.as_ref().and_then(|rare| rare.pause.last()))
    }

    pub async fn next(&mut self) -> Result<Event, Failure> {
        poll_fn(|cx| self.poll_next(cx)).await
    }

    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Event, Failure>> {
        // The inbox goes first, so that what came before the response is not lost behind it.
        let mut outcome = if self.has_inbox { self.lease.router.poll(self.id, cx) } else { Poll::Pending };
        if outcome.is_pending() {
            outcome = self.poll_reply(cx);
        }
        match &outcome {
            Poll::Ready(Ok(Event::Response(_))) => {
                self.is_open = false;
                self.reply.iter_mut().for_each(Reply::release);
            }
            Poll::Ready(Err(failure)) if !failure.may_have_run || failure.status.is_some() => self.is_open = false,
            _ => {}
        }
        outcome
    }

    fn poll_reply(&mut self, cx: &mut Context<'_>) -> Poll<Result<Event, Failure>> {
        loop {
            let message = match self.rare.as_mut().and_then(|rare| rare.backlog.pop_front()) {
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
        if let Some(resuming) = self.rare.as_mut().and_then(|rare| rare.resuming.as_mut()) {
            let resumed = ready!(resuming.as_mut().poll(cx));
            self.rare().resuming = None;
            self.reply = Some(resumed?);
        }
        let (Some(reply), Some(route)) = (&mut self.reply, self.lease.route()) else { return Poll::Pending };
        let status = ready!(reply.poll_head(cx))?;
        self.status = Some(status.as_u16());
        if !status.is_success() {
            let error = ready!(reply.poll_error(cx));
            reply.release();
            let failure = route.failure_of(reply);
            return Poll::Ready(self.judge(failure, error).map(Some));
        }
        if matches!(self.lease.link, Link::OldSse(_)) {
            reply.release();
            self.reply = None;
            return Poll::Pending;
        }
        if !self.is_modern && self.lease.revision().is_none() {
            route.adopt_session_id(reply);
        }
        let was_stream = reply.is_stream();
        Poll::Ready(match ready!(reply.poll_next(cx)) {
            Ok(Some(event)) if event.name.is_none() => self.parse(event.data),
            Ok(Some(_)) => Ok(None),
            Ok(None) if was_stream => self.resume(Failure::lost("the stream ended without a response")),
            Ok(None) => Err(Failure::invalid(format!("HTTP {} with an empty body", status.as_u16()))),
            Err(failure) if failure.kind == FailureKind::Lost => self.resume(failure),
            Err(failure) => Err(failure),
        })
    }

    fn parse(&mut self, bytes: Vec<u8>) -> Result<Option<Message>, Failure> {
        let parsed = if Message::is_batch(&bytes) {
            unbatch(&bytes).map(|batch| self.rare().backlog.extend(batch)).map(|()| None)
        } else {
            Message::from_bytes(bytes).map(Some)
        };
        parsed.map_err(|malformed| Failure::invalid(malformed.to_string()))
    }

    /// Tells a JSON-RPC error that answers the request from an HTTP error that is about our connection.
    fn judge(&self, mut failure: Failure, error: Option<Message>) -> Result<Message, Failure> {
        let Some(error) = error else { return Err(failure) };
        let is_answer = matches!(failure.status, Some(400 | 404)) && minted(error.id()) == Some(self.id);
        match error.error_code() {
            Some(rpc::UNSUPPORTED_VERSION) if failure.status == Some(400) => failure.remedy = Remedy::Verify,
            Some(rpc::METHOD_NOT_FOUND | rpc::INVALID_PARAMS | rpc::HEADER_MISMATCH | rpc::MISSING_CAPABILITY)
                if is_answer && self.is_modern && self.role != Role::Errand =>
            {
                return Ok(error);
            }
            Some(code) if is_answer && blames_request(code) => failure.remedy = Remedy::Verify,
            _ => {}
        }
        Err(self.lease.context.explain(failure, error))
    }

    /// Takes up a legacy stream where it broke off, if the server gave us the means.
    fn resume(&mut self, failure: Failure) -> Result<Option<Message>, Failure> {
        let Some(reply) = self.reply.take_if(|reply| reply.is_stream() && !self.is_modern) else { return Err(failure) };
        let session = self.lease.session.clone();
        let rare = self.rare();
        let resume = rare.resumption.after(&reply, failure)?;
        rare.resuming = Some(Box::pin(async move {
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
                Err(self.lease.context.explain(failure, message))
            }
            Kind::Result | Kind::Error => Err(Failure::invalid("the response bears another request's id")),
            Kind::Request if self.is_modern => Err(Failure::invalid("a modern server sent a request")),
            Kind::Request => {
                let pause = self.rare().pause.clone();
                Ok(self.lease.question(message, &pause).map(Event::Question))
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

    fn rare(&mut self) -> &mut Rare {
        self.rare.get_or_insert_default()
    }
}

impl Drop for Trip {
    fn drop(&mut self) {
        if self.has_inbox {
            self.lease.router.close(self.id);
        }
        // Modern HTTP cancels by closing the connection, which dropping the reply does.
        if self.is_open && !(self.is_modern && self.lease.route().is_some()) {
            let params = format!(r#"{{"requestId":{},"reason":"The client stopped waiting."}}"#, self.id);
            self.lease.post_later(rpc::notification(Method::Cancelled, &params));
        }
    }
}
