//! Sending a caller's request, and sending it again when it certainly did not run.

use std::{
    sync::{Arc, Weak},
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::HeaderMap;
use mcp::{
    ClientInfo, Edits, LogLevel, Message, Method, Revision, meta,
    translate::{self, Outbound},
};
use tokio::time::Instant;

use super::{
    pool::SessionPool,
    recovery::MAX_RESENDS,
    session::{Lease, PendingRequest, Role, minted},
    task::TaskProbe,
};
use crate::{
    common::{Failure, FailureKind, Remedy},
    model::{AttemptInfo, BackendCall, Event, Peer},
};

pub(crate) struct McpCall {
    pub info: AttemptInfo,
    pool: Arc<SessionPool>,
    state: State,
    resends: u8,
    renewals: u8,
}

#[expect(clippy::large_enum_variant, reason = "the large variant is that of every call")]
enum State {
    Attempting(Attempt),
    Recovering(BoxFuture<'static, Result<Prepared, Failure>>),
    Failed,
}

/// A request on one session, with what it takes to make it again on another.
struct Attempt {
    request: PendingRequest,
    body: Bytes,
    headers: HeaderMap,
    log_level: Option<LogLevel>,
}

/// An attempt, and whether it is ready to be submitted.
type Prepared = (Attempt, Result<(), Failure>);

impl McpCall {
    pub async fn prepare(pool: &Arc<SessionPool>, session: Lease, call: BackendCall<'_>) -> Result<Self, Failure> {
        let caller = call.peer.caller;
        let prepared = Attempt::prepare(session, call).await;
        let info = prepared.0.request.info();
        let mut call = Self { info, pool: pool.clone(), state: State::Failed, resends: 0, renewals: 0 };
        call.adopt(prepared, caller).map(|()| call)
    }

    pub fn is_unsent(&self) -> bool {
        matches!(&self.state, State::Attempting(attempt) if attempt.request.is_unsent())
    }

    pub fn submit(&mut self, caller: &Arc<str>) -> Result<(), Failure> {
        let State::Attempting(attempt) = &mut self.state else { return Ok(()) };
        attempt.request.submit(&attempt.body).or_else(|failure| self.recover(failure, caller))
    }

    pub fn poll_next(&mut self, cx: &mut Context<'_>, caller: &Arc<str>) -> Poll<Result<Option<Event>, Failure>> {
        let retried = match &mut self.state {
            State::Attempting(attempt) => {
                let polled = attempt.request.poll_next(cx);
                self.info.status = attempt.request.status;
                match ready!(polled) {
                    Ok(event) => return Poll::Ready(Ok(Some(event))),
                    Err(failure) => self.recover(failure, caller),
                }
            }
            State::Recovering(next) => {
                let next = ready!(next.as_mut().poll(cx));
                self.state = State::Failed;
                next.and_then(|next| self.adopt(next, caller))
            }
            State::Failed => Err(Failure::stopped()),
        };
        Poll::Ready(retried.map(|()| None).or_else(|failure| self.response_in(failure).map(Some)))
    }

    pub fn task_probe(&self, id: &str) -> TaskProbe {
        let session =
            if let State::Attempting(it) = &self.state { Arc::downgrade(&it.request.lease) } else { Weak::new() };
        TaskProbe::new(session, id)
    }

    pub fn last_waiting(&self) -> Option<Instant> {
        if let State::Attempting(attempt) = &self.state { attempt.request.last_waiting() } else { None }
    }

    fn adopt(&mut self, (attempt, readiness): Prepared, caller: &Arc<str>) -> Result<(), Failure> {
        self.info = attempt.request.info();
        self.state = State::Attempting(attempt);
        readiness.or_else(|failure| self.recover(failure, caller))
    }

    /// Starts on another attempt, or gives `failure` back. A lost session gets one, and so does each further URL.
    fn recover(&mut self, failure: Failure, caller: &Arc<str>) -> Result<(), Failure> {
        let urls = self.pool.connector.origins.len();
        let (count, most) = match failure.remedy {
            Remedy::Resend => (&mut self.resends, MAX_RESENDS.into()),
            Remedy::Renew | Remedy::Verify => (&mut self.renewals, urls.max(1)),
            Remedy::None if failure.kind == FailureKind::Unreachable => (&mut self.renewals, urls.saturating_sub(1)),
            Remedy::None => (&mut self.renewals, 0),
        };
        match std::mem::replace(&mut self.state, State::Failed) {
            State::Attempting(attempt) if usize::from(*count) < most => {
                *count += 1;
                self.state = State::Recovering(Box::pin(attempt.repeat(failure, self.pool.clone(), caller.clone())));
                Ok(())
            }
            _ => Err(failure),
        }
    }

    /// A JSON-RPC error under HTTP 400 or 404 that turned out not to be about the session is the call's response.
    fn response_in(&self, mut failure: Failure) -> Result<Event, Failure> {
        let is_ours = |reply: &mut Box<Message>| minted(reply.id()) == Some(self.info.id);
        match failure.reply.take_if(|reply| matches!(failure.status, Some(400 | 404)) && is_ours(reply)) {
            Some(reply) => Ok(Event::Response(*reply)),
            None => Err(failure),
        }
    }
}

impl Attempt {
    async fn prepare(session: Lease, call: BackendCall<'_>) -> Prepared {
        let BackendCall { request: source, edits, name, headers, peer, .. } = call;
        let revision = session.revision().unwrap_or(Revision::MODERN);
        let log_level = peer.client.log_level;
        if let Some(level) = log_level.filter(|level| session.logs_less_than(*level)) {
            Box::pin(session.raise_log_level(level)).await;
        }
        let token = source.meta(meta::PROGRESS_TOKEN);
        let may_ask =
            !matches!(source.method(), Some(Method::GetTask | Method::CancelTask | Method::ListTasks | Method::Ping));
        let role = Role::Call { wants_logs: log_level.is_some(), may_ask, wants_progress: token.is_some() };
        let mut request = PendingRequest::new(session, Some(revision), role);
        let id = request.id;
        if !revision.is_modern()
            && source.param("task").is_some()
            && let Some(token) = token.filter(|token| token.raw().len() <= 256)
        {
            request.lease.router.remember_task_token(id, token.raw());
        }
        let body = Bytes::from(translate::request(source, edits, Outbound { revision, id, client: peer.client }));
        let readiness = request.prepare(source, &body, name, &headers).await;
        (Self { request, body, headers, log_level }, readiness)
    }

    /// Prepares the call again, on a new session if `failure` shows that this one is of no more use.
    async fn repeat(self, failure: Failure, pool: Arc<SessionPool>, caller: Arc<str>) -> Result<Prepared, Failure> {
        let Self { request, body, headers, log_level } = self;
        let session = Arc::clone(&request.lease);
        drop(request);
        if failure.remedy != Remedy::Resend && !pool.abandon_if_lost(&session, &failure).await {
            return Err(failure);
        }
        // The body is a valid request of the old session's era, and is translated from there.
        let request = Message::from_bytes(body.into()).map_err(|_| failure)?;
        let stated = |key| request.meta(key).map(|value| value.raw());
        let known = if session.is_private() { session.identity.client() } else { ClientInfo::default() };
        let capabilities = stated(meta::CLIENT_CAPABILITIES).unwrap_or(known.capabilities);
        let client = ClientInfo { capabilities, info: stated(meta::CLIENT_INFO).or(known.info), log_level };
        let peer = Peer { caller: &caller, client };
        let call = BackendCall { request: &request, edits: Edits::new(), name: None, definition: None, headers, peer };
        Ok(Self::prepare(pool.session_for(peer).await?, call).await)
    }
}
