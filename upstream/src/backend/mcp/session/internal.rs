//! Requests of our own.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use bytes::Bytes;
use http::HeaderMap;
use mcp::{
    ClientInfo, Edits, ListKind, LogLevel, Message, Method, Revision, rpc,
    translate::{self, Outbound},
};

use super::{Lease, Session, context::result_of, request::PendingRequest, router::Role};
use crate::{
    backend::mcp::recovery::{check_shows_session_lost, with_resends},
    common::{Failure, FailureKind, within},
    model::Event,
};

/// The longest that a health check waits.
const CHECK_TIMEOUT: Duration = Duration::from_secs(5);

/// What a health check found.
pub(crate) enum CheckOutcome {
    Healthy,
    /// The server is there, but no longer knows this session or its revision.
    SessionLost,
    Failed(Failure),
}

/// A request of our own, before it has an id.
#[derive(Clone, Copy)]
pub(crate) struct InternalRequest<'a> {
    pub method: Method,
    pub params: &'a str,
    /// `None` for `initialize`.
    pub revision: Option<Revision>,
    pub client: ClientInfo<'a>,
}

impl Session {
    pub fn internal_request<'a>(&'a self, method: Method, params: &'a str) -> InternalRequest<'a> {
        InternalRequest { method, params, revision: self.revision(), client: self.identity.client() }
    }

    /// Whoever needs the session to last holds a lease: our own requests do not count as use.
    pub async fn begin(self: &Arc<Self>, internal: InternalRequest<'_>) -> Result<PendingRequest, Failure> {
        let InternalRequest { method, params, revision, client } = internal;
        let source = Message::parse(rpc::request("0", method, params));
        let source = source.map_err(|malformed| Failure::invalid(malformed.to_string()))?;
        let role = if method == Method::Listen { Role::Listen } else { Role::Internal };
        let mut request = PendingRequest::new(Lease::weak(self.clone()), revision, role);
        let to = Outbound { revision: revision.unwrap_or(Revision::LEGACY), id: request.id, client };
        let body = Bytes::from(translate::request(&source, Edits::new(), to));
        request.prepare(&source, &body, None, &HeaderMap::new()).await?;
        request.submit(&body).map(|()| request)
    }

    /// Makes a request of our own and returns its result. A JSON-RPC error is a failure.
    pub async fn ask(self: &Arc<Self>, method: Method, params: &str) -> Result<Message, Failure> {
        within(self.context.config.timeout, self.run(self.internal_request(method, params))).await
    }

    /// As `ask`, without a time limit.
    pub async fn run(self: &Arc<Self>, internal: InternalRequest<'_>) -> Result<Message, Failure> {
        with_resends(|| self.run_once(internal)).await
    }

    async fn run_once(self: &Arc<Self>, internal: InternalRequest<'_>) -> Result<Message, Failure> {
        let mut request = self.begin(internal).await?;
        loop {
            match request.next().await? {
                Event::Response(response) => {
                    return result_of(internal.method.as_str(), response, &self.context.credentials);
                }
                Event::Notification(_) | Event::Question(_) => {}
            }
        }
    }

    /// A server that has never passed the usual check may simply lack it, and is judged by a list instead.
    pub async fn check(self: &Arc<Self>) -> CheckOutcome {
        let observed = &self.context.observed;
        if !observed.is_checked_by_list.load(Relaxed) {
            // A child may exit on the request, which also drops this future.
            let is_risky = self.route().is_none() && !observed.answers_check.load(Relaxed);
            observed.is_checked_by_list.store(is_risky, Relaxed);
            let outcome = self.check_with(if self.is_modern() { Method::Discover } else { Method::Ping }).await;
            match &outcome {
                CheckOutcome::Healthy => {
                    observed.answers_check.store(true, Relaxed);
                    observed.is_checked_by_list.store(false, Relaxed);
                }
                CheckOutcome::Failed(failure)
                    if failure.kind == FailureKind::Unreachable || failure.status == Some(401) =>
                {
                    return outcome;
                }
                _ => {}
            }
            if observed.answers_check.load(Relaxed) {
                return outcome;
            }
        }
        let is_advertised = |kind: &ListKind| self.description().is_some_and(|it| it.has(&[kind.capability()]));
        let list = ListKind::ALL.into_iter().find(is_advertised).unwrap_or(ListKind::Tools);
        let outcome = self.check_with(list.method()).await;
        if matches!(outcome, CheckOutcome::Healthy) {
            observed.is_checked_by_list.store(true, Relaxed);
        }
        outcome
    }

    async fn check_with(self: &Arc<Self>, method: Method) -> CheckOutcome {
        let limit = self.context.config.timeout.min(CHECK_TIMEOUT);
        let Err(failure) = within(limit, self.run(self.internal_request(method, "{}"))).await else {
            return CheckOutcome::Healthy;
        };
        match failure.kind {
            _ if check_shows_session_lost(&failure) => CheckOutcome::SessionLost,
            // Another request has found it lost, which closed it under this one.
            _ if self.route().is_some() && self.lost.load(Relaxed) => CheckOutcome::SessionLost,
            // A server that turns the check down has still answered it.
            _ if failure.is_refusal() => CheckOutcome::Healthy,
            FailureKind::RateLimited { .. } | FailureKind::Overloaded => CheckOutcome::Healthy,
            _ => CheckOutcome::Failed(failure),
        }
    }

    /// Whether a legacy server has yet to be told to log at `level`.
    pub fn logs_less_than(&self, level: LogLevel) -> bool {
        (level as u8) < self.log_level.load(Relaxed) && !self.is_modern()
    }

    /// The level is never lowered: the gateway filters for each request.
    pub async fn raise_log_level(self: &Arc<Self>, level: LogLevel) {
        let _turn = self.log_level_turn.lock().await;
        if !self.logs_less_than(level) {
            return;
        }
        if self.description().is_some_and(|description| description.has(&["logging"])) {
            let params = format!(r#"{{"level":"{}"}}"#, level.as_str());
            _ = within(CHECK_TIMEOUT, self.ask(Method::SetLogLevel, &params)).await;
        }
        self.log_level.store(level as u8, Relaxed);
    }
}
