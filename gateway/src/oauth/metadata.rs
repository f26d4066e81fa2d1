//! Protected resource metadata (RFC 9728), and the challenges that point to it.

use config::{Config, OAuth};
use http::{HeaderMap, Method, header, uri::Authority};
use people::People;
use pingora_http::RequestHeader;
use serde_json::json;
use upstream::oauth::RESOURCE_METADATA;

use crate::{
    answer::{Answer, Reason, Refusal},
    web::Arrival,
};

/// An MCP endpoint's URL as clients know it.
struct Resource {
    origin: String,
    path: String,
}

impl Resource {
    fn new(config: &Config, host: Option<Authority>, endpoint: Option<&str>) -> Option<Self> {
        let origin = match &config.server.public_url {
            Some(url) => format!("{}://{}", url.scheme_str()?, url.authority()?),
            None => format!("{}://{}", if config.server.tls.is_some() { "https" } else { "http" }, host?),
        };
        let is_name = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        let path = [Some(public_path(config)), endpoint].into_iter().flatten().collect::<Vec<_>>().join("/");
        endpoint.is_none_or(is_name).then_some(Self { origin, path })
    }
}

pub(crate) fn host_of(headers: &HeaderMap) -> Option<Authority> {
    headers.get(header::HOST)?.to_str().ok()?.parse().ok()
}

fn authority(head: &RequestHeader) -> Option<Authority> {
    head.uri.authority().cloned().or_else(|| host_of(&head.headers))
}

fn public_path(config: &Config) -> &str {
    config.server.public_url.as_ref().map_or("/mcp", |url| url.path().trim_end_matches('/'))
}

/// Clients that sign in through the gateway get grants by groups, and have no scope to ask for.
fn scopes(oauth: &OAuth) -> Vec<&str> {
    oauth.scopes.keys().map(String::as_str).filter(|_| oauth.sign_in.is_none()).collect()
}

/// `None` for any other request. Every upstream's name has an answer, so that a stranger cannot learn which exist.
pub(crate) fn metadata(config: &Config, people: Option<&People>, head: &RequestHeader) -> Option<Answer> {
    let oauth = config.oauth.as_ref()?;
    let path = head.uri.path().strip_prefix(RESOURCE_METADATA)?.trim_end_matches('/');
    let endpoint = ["/mcp", public_path(config)].into_iter().find_map(|base| match path.strip_prefix(base) {
        None | Some("") if path.is_empty() || path == base => Some(None),
        rest => rest?.strip_prefix('/').map(Some),
    })?;
    let Resource { origin, path } = Resource::new(config, authority(head), endpoint)?;
    let mut document = json!({
        "resource": origin + &path,
        "authorization_servers": [people.map_or_else(|| oauth.trust.issuer.clone(), |people| people.site().issuer())],
        "bearer_methods_supported": ["header"],
    });
    if !scopes(oauth).is_empty() {
        document["scopes_supported"] = scopes(oauth).into();
    }
    let answer = match head.method {
        Method::GET => Answer::json(200, document.to_string()),
        Method::OPTIONS => Answer::empty(204).with(header::ACCESS_CONTROL_ALLOW_HEADERS, "*"),
        _ => Answer::empty(405).with(header::ALLOW, "GET"),
    };
    Some(answer.with(header::ACCESS_CONTROL_ALLOW_ORIGIN, "*"))
}

/// Adds to a refusal of the caller's credential where to get a better one.
pub(crate) fn challenge(refusal: Refusal, config: &Config, arrival: &Arrival<'_>, head: &RequestHeader) -> Refusal {
    let (Some(oauth), Reason::Denied(_)) = (&config.oauth, refusal.reason) else { return refusal };
    refusal.challenging(parameters(config, authority(head), arrival.resource(), &scopes(oauth)))
}

/// The parameters of `WWW-Authenticate` that say where to get a token, and with which scopes.
pub(crate) fn parameters(config: &Config, host: Option<Authority>, endpoint: Option<&str>, scopes: &[&str]) -> String {
    let metadata = Resource::new(config, host, endpoint)
        .map(|Resource { origin, path }| format!(r#"resource_metadata="{origin}{RESOURCE_METADATA}{path}""#));
    let scope = (!scopes.is_empty()).then(|| format!(r#"scope="{}""#, scopes.join(" ")));
    metadata.into_iter().chain(scope).collect::<Vec<_>>().join(", ")
}
