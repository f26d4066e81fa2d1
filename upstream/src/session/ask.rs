//! Requests of our own.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use bytes::Bytes;
use http::HeaderMap;
use mcp::{
    ClientInfo, Edits, LogLevel, Message, Method, Revision, rpc,
    translate::{self, Outbound},
};

use super::{Lease, Request, Role, Session, Trip, mint_id, within};
use crate::{
    Event, Failure, FailureKind,
    recovery::{check_shows_session_lost, with_resends},
};

/// The longest that a health check waits.
const CHECK_TIMEOUT: Duration = Duration::from_secs(5);

/// What a health check found.
pub(crate) enum Checkup {
    Well,
    /// The server is there, but no longer knows this session or its revision.
    Estranged,
    Failed(Failure),
}

/// A request of our own, before it has an id.
#[derive(Clone, Copy)]
pub(crate) struct Errand<'a> {
    pub method: Method,
    pub params: &'a str,
    /// `None` for `initialize`.
    pub revision: Option<Revision>,
    pub client: ClientInfo<'a>,
}

impl Session {
    pub fn errand<'a>(&'a self, method: Method, params: &'a str) -> Errand<'a> {
        Errand { method, params, revision: self.revision(), client: self.hello.client() }
    }

    /// Whoever needs the session to last holds a lease: errands do not count as use.
    pub async fn begin(self: &Arc<Self>, errand: Errand<'_>) -> Result<Trip, Failure> {
        let Errand { method, params, revision, client } = errand;
        let source = Message::parse(rpc::request("0", method, params));
        let source = source.map_err(|malformed| Failure::invalid(malformed.to_string()))?;
        let (id, role) = (mint_id(), if method == Method::Listen { Role::Listen } else { Role::Errand });
        let to = Outbound { revision: revision.unwrap_or(Revision::LEGACY), id, client };
        let body = Bytes::from(translate::request(&source, Edits::new(), to));
        let request =
            Request { id, revision, role, source: &source, body: &body, name: None, headers: &HeaderMap::new() };
        Trip::start(Lease::weak(self.clone()), request).await
    }

    /// Returns a result. A JSON-RPC error is a failure.
    pub async fn ask(self: &Arc<Self>, method: Method, params: &str) -> Result<Message, Failure> {
        within(self.context.config.timeout, self.run(self.errand(method, params))).await
    }

    /// As `ask`, without a time limit.
    pub(super) async fn run(self: &Arc<Self>, errand: Errand<'_>) -> Result<Message, Failure> {
        with_resends(|| self.run_once(errand)).await
    }

    async fn run_once(self: &Arc<Self>, errand: Errand<'_>) -> Result<Message, Failure> {
        let mut trip = self.begin(errand).await?;
        loop {
            match trip.next().await? {
                Event::Response(response) => return self.context.result_of(errand.method.as_str(), response),
                Event::Notification(_) | Event::Question(_) => {}
            }
        }
    }

    pub async fn check(self: &Arc<Self>) -> Checkup {
        let method = if self.is_modern() { Method::Discover } else { Method::Ping };
        let limit = self.context.config.timeout.min(CHECK_TIMEOUT);
        let Err(failure) = within(limit, self.run(self.errand(method, "{}"))).await else { return Checkup::Well };
        match failure.kind {
            _ if check_shows_session_lost(&failure) => Checkup::Estranged,
            // A server that turns the check down has still answered it.
            _ if failure.is_refusal() => Checkup::Well,
            FailureKind::RateLimited { .. } | FailureKind::Overloaded => Checkup::Well,
            _ => Checkup::Failed(failure),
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
