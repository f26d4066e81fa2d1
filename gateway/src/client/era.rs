//! Reads a request's revision and client: from `_meta` in the modern era, and from its session in the legacy one.

use http::HeaderMap;
use mcp::{ClientInfo, Kind, LogLevel, Message, Method, Revision, headers, meta};

use super::Session;
use crate::answer::{Reason, Refusal, in_quotes};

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

/// The revisions that the gateway speaks, newest first.
pub(crate) fn supported_versions() -> Vec<&'static str> {
    Revision::ALL.iter().rev().map(|revision| revision.as_str()).collect()
}
