//! The seam between what guards a call and the protocol that carries it: describe, list, call and watch.
//!
//! A new kind of server is a folder beside `mcp` and a variant of each enum here. It takes and returns MCP messages,
//! presents the upstream's credentials, and reports its own checks to the health monitor. These are enums and not
//! traits so that a call is never boxed.

pub(crate) mod mcp;
pub(crate) mod rest;

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use ::mcp::{ListKind, Revision};
use tokio::time::Instant;

use self::{
    mcp::{ClientOptions, Lease, McpCall, SessionContext, SessionPool, TaskProbe},
    rest::{RestApi, RestCall},
};
use crate::{
    common::{Failure, FailureKind, ReplyLimits, SetupError, Shutdown},
    credentials::Credentials,
    guards::HealthMonitor,
    model::{AttemptInfo, BackendCall, Description, Event, Interest, Listing, NoticeSink, Owner, Peer, Watch},
    net::Origin,
};

pub(crate) enum Backend {
    /// MCP over HTTP or over a child's standard streams.
    Mcp(Arc<SessionPool>),
    Rest(Arc<RestApi>),
}

impl Backend {
    pub fn new(
        config: &Arc<config::Upstream>,
        limits: &config::Limits,
        client: Option<ClientOptions>,
        credentials: &Arc<Credentials>,
        health: &Arc<HealthMonitor>,
        shutdown: &Arc<Shutdown>,
        on_notice: &NoticeSink,
    ) -> Result<Self, SetupError> {
        let limits = ReplyLimits { each: limits.max_reply, together: limits.max_buffered };
        if let config::Transport::Http(http @ config::Http { rest: Some(rest), .. }) = &config.transport {
            return RestApi::new(config, (http, rest), limits, credentials, health, on_notice).map(Self::Rest);
        }
        let context = SessionContext {
            config: config.clone(),
            limits,
            client,
            credentials: credentials.clone(),
            health: health.clone(),
            shutdown: shutdown.clone(),
            on_notice: on_notice.clone(),
            watchers: Arc::default(),
            callers_sessions: 0.into(),
            observed: Default::default(),
        };
        SessionPool::new(context).map(Self::Mcp)
    }

    pub async fn describe(&self) -> Result<Arc<Description>, Failure> {
        match self {
            Self::Mcp(pool) => pool.own_session().await?.description().cloned().ok_or_else(Failure::stopped),
            Self::Rest(rest) => rest.describe().await,
        }
    }

    /// As `describe`, under the caller's own credential.
    pub async fn describe_for(&self, peer: Peer<'_>) -> Result<(Owner, Arc<Description>), Failure> {
        let Self::Mcp(pool) = self else { return Err(only_tools()) };
        let session = pool.session_for(peer).await?;
        session.owner.clone().zip(session.description().cloned()).ok_or_else(Failure::stopped)
    }

    pub async fn list(&self, kind: ListKind, owner: Option<&Owner>) -> Result<Listing, Failure> {
        match self {
            Self::Mcp(pool) => mcp::list(pool, kind, owner).await,
            Self::Rest(rest) => rest.list(kind).await,
        }
    }

    /// What the peer's calls go over, if that takes no waiting.
    pub fn connection(&self, peer: Peer<'_>) -> Option<BackendConnection<'_>> {
        match self {
            Self::Mcp(pool) => Some(BackendConnection::Mcp(pool, pool.open_session(peer)?)),
            Self::Rest(rest) => rest.is_described().then_some(BackendConnection::Rest(rest)),
        }
    }

    pub async fn connect(&self, peer: Peer<'_>) -> Result<BackendConnection<'_>, Failure> {
        match self {
            Self::Mcp(pool) => Ok(BackendConnection::Mcp(pool, pool.session_for(peer).await?)),
            Self::Rest(rest) => rest.api().await.map(|_| BackendConnection::Rest(rest)),
        }
    }

    /// At an MCP server, only a subscription to a resource or a task can fail.
    pub async fn watch(&self, peer: Peer<'_>, interest: Interest) -> Result<Watch, Failure> {
        let Self::Mcp(pool) = self else { return Err(only_tools()) };
        mcp::watch(pool, peer, interest).await
    }

    /// Runs health checks until it is dropped.
    pub async fn supervise(&self) {
        match self {
            Self::Mcp(pool) => mcp::supervise(pool).await,
            Self::Rest(rest) => rest.supervise().await,
        }
    }

    /// The server's URLs. A child process has none.
    pub fn origins(&self) -> &[Arc<Origin>] {
        match self {
            Self::Mcp(pool) => &pool.connector.origins,
            Self::Rest(rest) => &rest.origins,
        }
    }

    /// The revision that its messages were last in.
    pub fn revision(&self) -> Option<Revision> {
        self.sessions()?.connector.revision()
    }

    /// `None` for a backend that keeps no state for callers.
    pub fn sessions(&self) -> Option<&SessionPool> {
        if let Self::Mcp(pool) = self { Some(pool) } else { None }
    }

    /// Why some of what the server has is not served, though it is up.
    pub fn obstacle(&self) -> Option<String> {
        match self {
            Self::Mcp(pool) => pool.obstacle(),
            Self::Rest(rest) => rest.obstacle(),
        }
    }

    pub fn rest(&self) -> Option<&RestApi> {
        if let Self::Rest(rest) = self { Some(rest) } else { None }
    }

    /// Has the peer's own session or child, if it has one, replaced at its next call.
    pub fn forget_session(&self, peer: Peer<'_>) {
        self.sessions().and_then(|sessions| sessions.private_session(peer)).inspect(|session| session.retire());
    }
}

fn only_tools() -> Failure {
    Failure::new(FailureKind::Error, "it is a REST API, which has only tools", "").not_run()
}

/// What one call goes over.
pub(crate) enum BackendConnection<'a> {
    Mcp(&'a Arc<SessionPool>, Lease),
    Rest(&'a Arc<RestApi>),
}

impl BackendConnection<'_> {
    /// Whether it is a process of the caller's own, of which the upstream's health says nothing.
    pub fn is_callers_process(&self) -> bool {
        matches!(self, Self::Mcp(_, session) if session.is_callers_process())
    }

    /// Waits for all that the request needs, such as a token and a socket, and sends nothing yet.
    pub async fn call(self, call: BackendCall<'_>) -> Result<InFlight, Failure> {
        match self {
            Self::Mcp(pool, session) => McpCall::prepare(pool, session, call).await.map(InFlight::Mcp),
            Self::Rest(rest) => RestCall::prepare(rest, call).await.map(InFlight::Rest),
        }
    }
}

/// One call. Dropped unfinished, it cancels the request.
pub(crate) enum InFlight {
    Mcp(McpCall),
    Rest(RestCall),
}

impl InFlight {
    /// Whether an attempt is prepared and has not left. It must then be submitted before the next poll.
    pub fn is_unsent(&self) -> bool {
        match self {
            Self::Mcp(call) => call.is_unsent(),
            Self::Rest(call) => call.is_unsent(),
        }
    }

    /// Lets the prepared attempt leave, now or at the next poll, without any further wait.
    pub fn submit(&mut self, caller: &Arc<str>) -> Result<(), Failure> {
        match self {
            Self::Mcp(call) => call.submit(caller),
            Self::Rest(_) => Ok(()),
        }
    }

    /// The next event. `None` means that the request certainly did not run, and that another attempt may be prepared.
    pub fn poll_next(&mut self, cx: &mut Context<'_>, caller: &Arc<str>) -> Poll<Result<Option<Event>, Failure>> {
        match self {
            Self::Mcp(call) => call.poll_next(cx, caller),
            Self::Rest(call) => call.poll_next(cx, caller),
        }
    }

    pub fn attempt(&self) -> AttemptInfo {
        match self {
            Self::Mcp(call) => call.info,
            Self::Rest(call) => call.info,
        }
    }

    /// The means to ask about a task that this call has started.
    pub fn task_probe(&self, id: &str) -> Option<TaskProbe> {
        if let Self::Mcp(call) = self { Some(call.task_probe(id)) } else { None }
    }

    /// The last time at which the server was waiting for the client's answer to a question.
    pub fn last_waiting(&self) -> Option<Instant> {
        if let Self::Mcp(call) = self { call.last_waiting() } else { None }
    }
}
