//! Who is asking, in terms that are the same for both eras.

use std::{borrow::Cow, sync::Arc};

use compact_str::CompactString;
use http::HeaderMap;
use mcp::{Capabilities, ClientInfo, Kind, LogLevel, Message, Method, Revision, headers, meta};
use policy::Caller;
use upstream::Peer;

use crate::{
    refusal::{Reason, Refusal, in_quotes},
    session::Session,
    snapshot::Source,
};

#[derive(Clone, Copy)]
pub(crate) struct Client<'a> {
    pub caller: &'a Arc<Caller>,
    /// The upstream in `/mcp/<upstream>`.
    pub endpoint: Option<&'a str>,
    pub revision: Revision,
    pub info: ClientInfo<'a>,
}

/// What a request says of its revision and its client.
pub(crate) struct Era<'a> {
    pub revision: Revision,
    pub info: ClientInfo<'a>,
}

impl<'a> Era<'a> {
    /// Also checks that the headers agree with the body.
    pub fn read(message: &'a Message, headers: &HeaderMap, session: Option<&'a Session>) -> Result<Self, Refusal> {
        let header = headers::single(headers, &headers::PROTOCOL_VERSION)?;
        let is_request = message.kind() == Kind::Request;
        let era = if let Some(version) = message.meta(meta::PROTOCOL_VERSION).filter(|_| is_request) {
            Self::modern(message, &version.as_str().unwrap_or_default(), header)?
        } else if message.method() == Some(Method::Initialize) && header != Some(Revision::MODERN.as_str()) {
            Self::initializing(message)
        } else {
            Self::without_meta(headers, session)?
        };
        if era.revision.is_modern() && is_request && message.meta(meta::PROTOCOL_VERSION).is_none() {
            return Err(missing(meta::PROTOCOL_VERSION));
        }
        if !message.is_response() {
            headers::check(headers, message, era.revision.is_modern() && is_request)?;
        }
        Ok(era)
    }

    fn modern(message: &'a Message, version: &str, header: Option<&str>) -> Result<Self, Refusal> {
        let capabilities = message.meta(meta::CLIENT_CAPABILITIES).filter(|capabilities| capabilities.is_object());
        let capabilities = capabilities.ok_or_else(|| missing(meta::CLIENT_CAPABILITIES))?.raw();
        headers::Mismatch::check(&headers::PROTOCOL_VERSION, header, header == Some(version), true)?;
        if version != Revision::MODERN.as_str() {
            return Err(unsupported(version));
        }
        let log_level = message.meta(meta::LOG_LEVEL).filter(|level| !level.is_null());
        let log_level = log_level.map(|level| log_level_of(level, "_meta's logLevel")).transpose()?;
        let info = message.meta(meta::CLIENT_INFO).filter(|info| info.is_object()).map(|info| info.raw());
        Ok(Self { revision: Revision::MODERN, info: ClientInfo { capabilities, info, log_level } })
    }

    /// A revision that we do not speak is answered with the newest that opens this way.
    fn initializing(message: &'a Message) -> Self {
        let asked = message.param("protocolVersion").and_then(|version| version.as_str()?.parse::<Revision>().ok());
        let object = |name| message.param(name).filter(|value| value.is_object()).map(|value| value.raw());
        let capabilities = object("capabilities").unwrap_or("{}");
        Self {
            revision: asked.unwrap_or(Revision::LEGACY).min(Revision::LEGACY),
            info: ClientInfo { capabilities, info: object("clientInfo"), log_level: None },
        }
    }

    /// Sessions are offered but not required: a script may simply post a call.
    pub fn without_meta(headers: &HeaderMap, session: Option<&'a Session>) -> Result<Self, Refusal> {
        let header = headers::single(headers, &headers::PROTOCOL_VERSION)?;
        let named = header.map(|version| version.parse::<Revision>().map_err(|_| unsupported(version))).transpose()?;
        Ok(match session {
            Some(session) => Self { revision: session.revision, info: session.info() },
            None => Self { revision: named.unwrap_or(Revision::V2025_03_26), info: ClientInfo::default() },
        })
    }
}

pub(crate) fn log_level_of(value: mcp::Node<'_>, name: &str) -> Result<LogLevel, Refusal> {
    let level = value.as_str().and_then(|level| LogLevel::parse(&level));
    level.ok_or_else(|| Refusal::invalid_param(name, "a log level, from \"debug\" to \"emergency\""))
}

fn missing(key: &str) -> Refusal {
    Refusal::new(Reason::MissingMeta, format!("A {} request needs \"{key}\" in params._meta.", Revision::MODERN))
}

fn unsupported(version: &str) -> Refusal {
    Refusal::new(
        Reason::UnsupportedVersion,
        format!("This gateway does not speak revision {} of MCP.", in_quotes(version)),
    )
    .with("supported", supported_versions())
    .with("requested", &version[..version.floor_char_boundary(200)])
}

/// Newest first.
pub(crate) fn supported_versions() -> Vec<&'static str> {
    Revision::ALL.iter().rev().map(|revision| revision.as_str()).collect()
}

impl<'a> Client<'a> {
    pub fn is_modern(&self) -> bool {
        self.revision.is_modern()
    }

    pub fn capabilities_for(&self, source: &Source) -> Cow<'a, str> {
        Capabilities::carried(self.info.capabilities, self.revision, source.config.forward_roots)
    }

    /// `capabilities` are those of [`Client::capabilities_for`].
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
    revision: Revision,
    capabilities: Arc<str>,
    info: Option<Arc<str>>,
    pub log_level: Option<LogLevel>,
}

impl OwnedClient {
    pub fn get(&self) -> Client<'_> {
        let info =
            ClientInfo { capabilities: &self.capabilities, info: self.info.as_deref(), log_level: self.log_level };
        Client { caller: &self.caller, endpoint: self.endpoint.as_deref(), revision: self.revision, info }
    }
}
