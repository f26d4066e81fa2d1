//! What a request's head says: where it is going, where it comes from, and what it can be answered with.

use std::{
    borrow::Cow,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Instant,
};

use compact_str::CompactString;
use config::Server;
use http::{HeaderMap, HeaderName, HeaderValue, header};
use mcp::headers::{EVENT_STREAM, JSON, is_media_type};
use pingora_http::RequestHeader;

use super::Activity;

const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");

/// The other end of a connection.
pub(crate) struct Peer {
    ip: IpAddr,
    pub text: String,
    pub activity: Arc<Activity>,
}

impl Peer {
    pub fn new(ip: IpAddr) -> Self {
        Self { ip, text: ip.to_string(), activity: Arc::default() }
    }

    /// The caller's address: the nearest hop that is not a trusted proxy. What lies beyond it is the caller's own claim.
    pub fn caller(&self, headers: &HeaderMap, server: &Server) -> Cow<'_, str> {
        let trusted = |ip: &IpAddr| server.trusted_proxies.iter().any(|net| net.contains(ip));
        if !trusted(&self.ip) {
            return Cow::Borrowed(&self.text);
        }
        let lines = headers.get_all(FORWARDED_FOR).iter().rev().map(|line| line.to_str().unwrap_or_default());
        let mut nearest = self.ip;
        for hop in lines.flat_map(|line| line.rsplit(',')).map(str::trim) {
            let Ok(ip) = hop.parse().or_else(|_| hop.parse().map(|hop: SocketAddr| hop.ip())) else { break };
            nearest = ip.to_canonical();
            if !trusted(&nearest) {
                break;
            }
        }
        Cow::Owned(nearest.to_string())
    }
}

/// The forms of reply that a client takes.
#[derive(Clone, Copy)]
pub(crate) struct Accepts {
    pub json: bool,
    pub events: bool,
}

impl Accepts {
    fn read(first: Option<&HeaderValue>, headers: &HeaderMap) -> Self {
        if first.is_none_or(|accept| accept == mcp::headers::ACCEPT_BOTH || accept.is_empty()) {
            return Self { json: true, events: true };
        }
        let ranges = || headers.get_all(header::ACCEPT).iter().flat_map(|line| line.as_bytes().split(|&b| b == b','));
        let takes = |types: [&str; 3]| ranges().any(|range| types.iter().any(|kind| is_media_type(range, kind)));
        Self { json: takes([JSON, "*/*", "application/*"]), events: takes([EVENT_STREAM, "*/*", "text/*"]) }
    }
}

/// The first of each header that an [`Arrival`] is made from. One walk over a head is cheaper than seven look-ups.
#[derive(Default)]
struct Picked<'a> {
    host: Option<&'a HeaderValue>,
    origin: Option<&'a HeaderValue>,
    accept: Option<&'a HeaderValue>,
    authorization: Option<&'a HeaderValue>,
    agent_key: Option<&'a HeaderValue>,
    traceparent: Option<&'a HeaderValue>,
    tracestate: Option<&'a HeaderValue>,
}

impl<'a> From<&'a HeaderMap> for Picked<'a> {
    fn from(headers: &'a HeaderMap) -> Self {
        let mut picked = Self::default();
        for (name, value) in headers {
            let place = match name.as_str() {
                "host" => &mut picked.host,
                "origin" => &mut picked.origin,
                "accept" => &mut picked.accept,
                "authorization" => &mut picked.authorization,
                "x-agent-key" => &mut picked.agent_key,
                "traceparent" => &mut picked.traceparent,
                "tracestate" => &mut picked.tracestate,
                _ => continue,
            };
            place.get_or_insert(value);
        }
        picked
    }
}

/// A request to an MCP endpoint, before its body.
pub(crate) struct Arrival<'a> {
    pub started: Instant,
    /// The upstream in `/mcp/<upstream>`.
    pub endpoint: Option<CompactString>,
    /// Whether the path is `/mcp/_search`.
    pub is_search: bool,
    pub address: Cow<'a, str>,
    pub traceparent: Option<HeaderValue>,
    pub tracestate: Option<HeaderValue>,
    pub accepts: Accepts,
    /// Names the header that shows the request to come from a web page that was not invited.
    pub foreign: Option<HeaderName>,
    /// An origin that the operator allows, whose pages may read the reply.
    pub cors_origin: Option<HeaderValue>,
    authorization: Option<HeaderValue>,
    agent_key: Option<HeaderValue>,
}

impl<'a> Arrival<'a> {
    /// `None` if the path is no MCP endpoint.
    pub fn read(head: &RequestHeader, peer: &'a Peer, server: &Server) -> Option<Self> {
        let mut endpoint: Option<CompactString> = match head.uri.path().strip_prefix("/mcp")? {
            "" | "/" => None,
            rest => {
                let name = rest.strip_prefix('/')?;
                let name = name.strip_suffix('/').unwrap_or(name);
                // What is longer could be a key that was pasted into the URL, and must not reach the audit log.
                Some((name.len() <= config::MAX_UPSTREAM_NAME && !name.contains('/')).then_some(name)?.into())
            }
        };
        let is_search = endpoint.take_if(|name| *name == config::SEARCH_ENDPOINT).is_some();
        let headers = &head.headers;
        let Picked { host, origin, accept, authorization, agent_key, traceparent, tracestate } = Picked::from(headers);
        let cors_origin = origin.filter(|origin| is_listed(&server.allowed_origins, origin.to_str().unwrap_or("?")));
        let host = head.uri.authority().map(|host| host.as_str()).or_else(|| host?.to_str().ok());
        let foreign = if !is_our_host(host.unwrap_or_default(), server) {
            Some(header::HOST)
        } else if cors_origin.is_none() && origin.is_some_and(|origin| !is_our_origin(origin, server)) {
            Some(header::ORIGIN)
        } else {
            None
        };
        Some(Self {
            started: Instant::now(),
            endpoint,
            is_search,
            address: peer.caller(headers, server),
            traceparent: traceparent.cloned(),
            tracestate: tracestate.cloned(),
            accepts: Accepts::read(accept, headers),
            foreign,
            cors_origin: cors_origin.cloned(),
            authorization: authorization.cloned(),
            agent_key: agent_key.cloned(),
        })
    }

    /// What follows `/mcp/` in the path. A token may be meant for that alone.
    pub fn resource(&self) -> Option<&str> {
        if self.is_search { Some(config::SEARCH_ENDPOINT) } else { self.endpoint.as_deref() }
    }

    /// `X-Agent-Key` wins, since an ingress may use `Authorization` for itself. Any other scheme than `Bearer` is a wrong
    /// credential, not an absent one.
    pub fn credential(&self) -> Option<&[u8]> {
        if let Some(key) = &self.agent_key {
            return Some(key.as_bytes().trim_ascii());
        }
        let value = self.authorization.as_ref()?.as_bytes();
        Some(match value.split_at_checked("bearer ".len()) {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case(b"bearer ") => token.trim_ascii(),
            _ => b"",
        })
    }
}

fn is_listed(allowed: &[String], value: &str) -> bool {
    allowed.iter().any(|allowed| allowed == "*" || allowed.eq_ignore_ascii_case(value))
}

/// On loopback, a foreign name is a web page that has pointed its own domain at us. Elsewhere we cannot know our names.
pub(crate) fn is_our_host(authority: &str, server: &Server) -> bool {
    server.is_known_host(authority) || (server.allowed_hosts.is_empty() && !server.listen.ip().is_loopback())
}

fn is_our_origin(origin: &HeaderValue, server: &Server) -> bool {
    let Some((scheme, authority)) = origin.to_str().ok().and_then(|origin| origin.split_once("://")) else {
        return false;
    };
    let is_public =
        |url: &http::Uri| url.scheme_str() == Some(scheme) && url.authority().is_some_and(|own| own == authority);
    (server.listen.ip().is_loopback() && config::is_loopback_host(authority))
        || server.public_url.as_ref().is_some_and(is_public)
}
