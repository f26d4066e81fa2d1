//! What all sessions with one server have in common, and how they introduce themselves.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize},
};

use config::{Isolation, Transport};
use mcp::{ClientInfo, LogLevel, Message};

use crate::{
    backend::mcp::http::HttpQuirks,
    common::{Failure, FailureKind, ReplyLimits, Shutdown},
    credentials::Credentials,
    guards::HealthMonitor,
    model::{NoticeSink, Watchers},
};

const OUR_INFO: &str = concat!(r#"{"name":"toolweir","version":""#, env!("CARGO_PKG_VERSION"), r#""}"#);

/// How a [`Client`](crate::Client) presents itself. `capabilities` and `info` are raw JSON objects.
#[derive(Clone, Debug, Default)]
pub struct ClientOptions {
    pub capabilities: Option<String>,
    pub info: Option<String>,
    pub log_level: Option<LogLevel>,
    /// Whether to ask a modern server for list changes, which the client then reports.
    pub listen: bool,
    pub quirks: HttpQuirks,
    /// For a user who judges the server: a handshake that names no revision of ours is kept rather than refused, and
    /// resource updates that nobody subscribed to are passed on.
    pub inspects: bool,
}

impl ClientOptions {
    /// What the gateway declares by default when it lists a server's tools.
    pub const CATALOG_CAPABILITIES: &str = r#"{"sampling":{},"elicitation":{"form":{},"url":{}}}"#;

    pub(crate) fn client_info(&self) -> ClientInfo<'_> {
        let capabilities = self.capabilities.as_deref().unwrap_or("{}");
        ClientInfo { capabilities, info: self.info.as_deref().or(Some(OUR_INFO)), log_level: self.log_level }
    }
}

/// How a client introduces itself, in raw JSON.
#[derive(Clone, Debug)]
pub(crate) struct ClientIdentity {
    pub capabilities: Box<str>,
    pub info: Box<str>,
}

impl ClientIdentity {
    pub fn new(client: ClientInfo<'_>) -> Self {
        Self { capabilities: client.capabilities.into(), info: client.info.unwrap_or(OUR_INFO).into() }
    }

    pub fn client(&self) -> ClientInfo<'_> {
        ClientInfo { capabilities: &self.capabilities, info: Some(&self.info), log_level: None }
    }
}

/// What a session needs from the upstream that it belongs to.
pub(crate) struct SessionContext {
    pub config: Arc<config::Upstream>,
    pub limits: ReplyLimits,
    /// Set where one client, to whom everything on the connection belongs, takes the place of the gateway's callers.
    pub client: Option<ClientOptions>,
    pub credentials: Arc<Credentials>,
    pub health: Arc<HealthMonitor>,
    pub shutdown: Arc<Shutdown>,
    pub on_notice: NoticeSink,
    pub watchers: Arc<Watchers>,
    /// How many sessions have an owner and are not withdrawn.
    pub callers_sessions: AtomicUsize,
    pub observed: Observed,
}

/// What the server has shown of the parts of the protocol that servers often leave out.
#[derive(Default)]
pub(crate) struct Observed {
    /// It has answered `ping`, or in the modern era `server/discover`, as a health check.
    pub answers_check: AtomicBool,
    /// It has failed that check and never passed it, so a list is asked for instead.
    pub is_checked_by_list: AtomicBool,
    /// It has listed tools that its capabilities do not name.
    pub has_unadvertised_tools: AtomicBool,
}

impl SessionContext {
    pub fn isolates_callers(&self) -> bool {
        self.client.is_none() && self.config.isolation == Isolation::Caller
    }

    /// Whether the gateway's own connection is a process that serves no calls, and so runs only to be listed.
    pub fn lists_on_demand(&self) -> bool {
        self.isolates_callers() && matches!(self.config.transport, Transport::Stdio(_))
    }

    /// See [`ClientOptions::inspects`].
    pub fn inspects(&self) -> bool {
        self.client.as_ref().is_some_and(|client| client.inspects)
    }

    /// How our own connection introduces itself. Some servers list a tool only to clients that could answer its
    /// questions.
    pub fn own_identity(&self) -> ClientIdentity {
        let capabilities = match (&self.client, self.config.isolation, self.config.forward_roots) {
            (Some(client), ..) => return ClientIdentity::new(client.client_info()),
            (None, Isolation::Shared, _) => "{}",
            (None, Isolation::Caller, false) => ClientOptions::CATALOG_CAPABILITIES,
            (None, Isolation::Caller, true) => r#"{"sampling":{},"elicitation":{"form":{},"url":{}},"roots":{}}"#,
        };
        ClientIdentity::new(ClientInfo { capabilities, ..ClientInfo::default() })
    }
}

/// Turns a JSON-RPC error into a failure.
pub(crate) fn result_of(method: &str, response: Message, credentials: &Credentials) -> Result<Message, Failure> {
    if response.result().is_some() {
        return Ok(response);
    }
    Err(explain(Failure::new(FailureKind::Error, format!("it refused {method}"), ""), response, credentials))
}

/// Attaches the upstream's JSON-RPC error to a failure.
pub(crate) fn explain(failure: Failure, reply: Message, credentials: &Credentials) -> Failure {
    let text = reply.error().and_then(|error| error.text_of("message")).unwrap_or_default();
    let said = format!("{} ({})", credentials.clean(text.as_bytes()), reply.error_code().unwrap_or_default());
    // What to do about a refused credential must not be lost.
    let has_advice = failure.kind == FailureKind::Unauthorized && !failure.cause.is_empty();
    let cause = if has_advice { format!("{said}; {}", failure.cause) } else { said };
    Failure { cause, reply: Some(Box::new(reply)), ..failure }
}
