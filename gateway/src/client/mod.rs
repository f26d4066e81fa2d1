//! Who is asking, in terms that are the same for both eras, and what the gateway holds for them between requests.

mod era;
mod parked;
pub(crate) mod questions;
mod quota;
mod seal;
mod session;
pub(crate) mod tasks;

use std::{borrow::Cow, sync::Arc};

use compact_str::CompactString;
use mcp::{Capabilities, ClientInfo, LogLevel, Message, Revision};
use policy::Caller;
use upstream::Peer;

pub(crate) use self::{
    era::{Era, log_level_of, supported_versions},
    parked::{ParkedCall, ParkedCalls},
    questions::{OpenQuestions, Questions},
    quota::{CallerId, Quota, Quotas, Share},
    seal::{Purpose, Sealer},
    session::{InFlight, Session, SessionId, SessionState, Sessions, UpstreamEvent},
    tasks::{Task, Tasks},
};

/// An authenticated caller, with the endpoint and the revision that it uses.
#[derive(Clone, Copy)]
pub(crate) struct Client<'a> {
    pub caller: &'a Arc<Caller>,
    /// The upstream in `/mcp/<upstream>`.
    pub endpoint: Option<&'a str>,
    /// Whether it uses `/mcp/_search`, which is `/mcp` with its tools behind a search.
    pub is_search: bool,
    pub revision: Revision,
    pub info: ClientInfo<'a>,
}

impl<'a> Client<'a> {
    pub fn is_modern(&self) -> bool {
        self.revision.is_modern()
    }

    /// What follows `/mcp/` in its path.
    pub fn resource(&self) -> Option<&'a str> {
        if self.is_search { Some(config::SEARCH_ENDPOINT) } else { self.endpoint }
    }

    /// The client's capabilities that this upstream is told of.
    pub fn capabilities_for(&self, upstream: &config::Upstream) -> Cow<'a, str> {
        Capabilities::forwardable(self.info.capabilities, self.revision, upstream.forward_roots)
    }

    /// On whose behalf an upstream is called. `capabilities` are those of [`Client::capabilities_for`].
    pub fn peer<'p>(&'p self, capabilities: &'p str) -> Peer<'p> {
        Peer { caller: &self.caller.id, client: ClientInfo { capabilities, ..self.info } }
    }

    /// Whether the client wants this log message. A modern client must ask; a legacy one hears all until it sets a level.
    pub fn wants_log(&self, message: &Message) -> bool {
        let level = message.param("level").and_then(|level| LogLevel::parse(&level.as_str()?));
        self.info.log_level.map_or(!self.is_modern(), |least| level >= Some(least))
    }

    pub fn owned(self) -> OwnedClient {
        OwnedClient {
            caller: self.caller.clone(),
            endpoint: self.endpoint.map(Into::into),
            is_search: self.is_search,
            revision: self.revision,
            capabilities: self.info.capabilities.into(),
            info: self.info.info.map(Into::into),
            log_level: self.info.log_level,
        }
    }
}

/// A [`Client`] that outlives its request.
#[derive(Clone)]
pub(crate) struct OwnedClient {
    pub caller: Arc<Caller>,
    endpoint: Option<CompactString>,
    is_search: bool,
    revision: Revision,
    capabilities: Arc<str>,
    info: Option<Arc<str>>,
    pub log_level: Option<LogLevel>,
}

impl OwnedClient {
    pub fn get(&self) -> Client<'_> {
        let info =
            ClientInfo { capabilities: &self.capabilities, info: self.info.as_deref(), log_level: self.log_level };
        Client {
            caller: &self.caller,
            endpoint: self.endpoint.as_deref(),
            is_search: self.is_search,
            revision: self.revision,
            info,
        }
    }
}
