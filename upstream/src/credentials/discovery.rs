//! Finds a server's authorization server (RFC 9728), and that server's endpoints (RFC 8414, OpenID Connect).

use bytes::Bytes;
use config::ResourceIndicator;
use http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header};
use serde::{Deserialize, de::DeserializeOwned};
use url::Url;

use super::web::{OAuthError, Response, Web, bearer, without_query};

/// The path of a protected resource's metadata (RFC 9728).
pub const RESOURCE_METADATA: &str = "/.well-known/oauth-protected-resource";

/// What an authorization server publishes about itself.
#[derive(Clone, Deserialize, Default)]
#[serde(default)]
pub struct IssuerMetadata {
    pub issuer: String,
    pub jwks_uri: Option<String>,
    pub userinfo_endpoint: Option<String>,
    pub revocation_endpoint: Option<String>,
    pub(super) authorization_endpoint: Option<String>,
    pub(super) token_endpoint: Option<String>,
    pub(super) registration_endpoint: Option<String>,
    pub(super) scopes_supported: Option<Vec<String>>,
    pub(super) code_challenge_methods_supported: Option<Vec<String>>,
    pub(super) token_endpoint_auth_methods_supported: Option<Vec<String>>,
    pub(super) authorization_response_iss_parameter_supported: Option<bool>,
}

pub(super) fn lists(list: &Option<Vec<String>>, wanted: &str) -> bool {
    list.iter().flatten().any(|listed| listed == wanted)
}

impl IssuerMetadata {
    /// HTTP Basic is the standard's default.
    pub(super) fn wants_secret_in_body(&self) -> bool {
        let methods = &self.token_endpoint_auth_methods_supported;
        lists(methods, "client_secret_post") && !lists(methods, "client_secret_basic")
    }

    /// The page for signing in and the token endpoint, if the authorization code flow can be used with them.
    pub(super) fn code_flow_endpoints(&self, web: &Web) -> Result<(Url, String), OAuthError> {
        // Entra ID and Cognito take S256, and publish no list.
        let methods = &self.code_challenge_methods_supported;
        if methods.is_some() && !lists(methods, "S256") {
            return Err(OAuthError::refused("the issuer does not offer PKCE with S256, which signing in needs"));
        }
        // The URL is checked as a browser will read it.
        let page = self.authorization_endpoint.as_deref().and_then(|page| Url::parse(page).ok());
        let page = page.filter(|page| page.username().is_empty() && page.password().is_none());
        let page = page.ok_or_else(|| OAuthError::refused("the issuer names no usable page for signing in"))?;
        web.permit(page.as_str())?;
        let token_url = self.token_url()?;
        web.permit(&token_url)?;
        Ok((page, token_url))
    }

    pub(super) fn token_url(&self) -> Result<String, OAuthError> {
        self.token_endpoint.clone().ok_or_else(|| OAuthError::refused("the issuer names no token endpoint"))
    }
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct ResourceMetadata {
    resource: Option<String>,
    authorization_servers: Vec<String>,
    scopes_supported: Option<Vec<String>>,
}

/// What to ask for, and whom.
pub(super) struct Target {
    pub issuer: String,
    pub resource: Option<String>,
    pub scopes: Vec<String>,
}

impl Web {
    /// Fetches an authorization server's metadata.
    pub async fn issuer(&self, issuer: &str) -> Result<IssuerMetadata, OAuthError> {
        self.metadata(issuer, false).await
    }

    /// Fetches an OpenID provider's metadata. One that also has an RFC 8414 document may leave UserInfo out of it.
    pub(super) async fn provider(&self, issuer: &str) -> Result<IssuerMetadata, OAuthError> {
        self.metadata(issuer, true).await
    }

    async fn metadata(&self, issuer: &str, prefers_openid: bool) -> Result<IssuerMetadata, OAuthError> {
        let (origin, path) = split(&self.permit(issuer)?);
        let mut urls = vec![
            format!("{origin}/.well-known/oauth-authorization-server{path}"),
            format!("{origin}/.well-known/openid-configuration{path}"),
            format!("{origin}{path}/.well-known/openid-configuration"),
        ];
        urls.dedup();
        if prefers_openid {
            urls.reverse();
        }
        let metadata: IssuerMetadata = self.first_of(urls).await?;
        if !config::is_same_issuer(&metadata.issuer, issuer) {
            let found = metadata.issuer;
            let message =
                format!("the issuer calls itself {found:?}, not {issuer:?}; if that is right, set it as `issuer`");
            return Err(OAuthError::refused(message));
        }
        Ok(metadata)
    }

    /// What the configuration says, and for the rest what the upstream does.
    pub(super) async fn target(&self, server: &Uri, oauth: &config::UpstreamOAuth) -> Result<Target, OAuthError> {
        let (origin, path) = split(server);
        let own = format!("{origin}{path}");
        let (metadata, scopes) = match oauth {
            config::UpstreamOAuth { token_url: Some(_), .. } => Default::default(),
            _ => self.protected_resource(server, oauth.is_for_rest).await?,
        };
        let resource = match (&oauth.resource, metadata.resource) {
            (ResourceIndicator::Omitted, _) => None,
            (ResourceIndicator::Named(resource), _) => Some(resource.clone()),
            (ResourceIndicator::Discovered, Some(named)) if covers(&named, server) => Some(named),
            (ResourceIndicator::Discovered, None) => Some(own),
            (ResourceIndicator::Discovered, Some(named)) => {
                let message = format!("the upstream calls itself {named:?}; if that is right, set it as `resource`");
                return Err(OAuthError::refused(message));
            }
        };
        Ok(Target {
            // Before protected resource metadata, a server was its own issuer.
            issuer: oauth.issuer.clone().or(metadata.authorization_servers.into_iter().next()).unwrap_or(origin),
            scopes: oauth.scopes.clone().or(scopes).or(metadata.scopes_supported).unwrap_or_default(),
            resource,
        })
    }

    /// The server's metadata, empty if it has none, and the scopes in its challenge.
    async fn protected_resource(
        &self,
        server: &Uri,
        is_rest: bool,
    ) -> Result<(ResourceMetadata, Option<Vec<String>>), OAuthError> {
        let (origin, path) = split(server);
        let answer = self.knock(server, is_rest, None).await?;
        let challenge = answer.challenge.unwrap_or_default();
        let named = parameter(&challenge, "resource_metadata").map(String::from);
        let mut urls: Vec<_> =
            named.into_iter().chain([&*path, ""].map(|path| [&origin, RESOURCE_METADATA, path].concat())).collect();
        urls.dedup();
        let scopes = parameter(&challenge, "scope").map(|scope| scope.split_whitespace().map(String::from).collect());
        match self.first_of(urls).await {
            Err(OAuthError::Refused(_)) => Ok((ResourceMetadata::default(), scopes)),
            found => Ok((found?, scopes)),
        }
    }

    /// Sends a harmless request, to see how the server challenges it.
    async fn knock(&self, server: &Uri, is_rest: bool, token: Option<&str>) -> Result<Response, OAuthError> {
        let headers = [(header::CONTENT_TYPE, mcp::headers::JSON), (header::ACCEPT, mcp::headers::ACCEPT_BOTH)];
        let headers = HeaderMap::from_iter(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
        let ping = Bytes::from_static(br#"{"jsonrpc":"2.0","id":0,"method":"ping"}"#);
        let (method, mut headers, body) =
            if is_rest { (Method::GET, HeaderMap::new(), Bytes::new()) } else { (Method::POST, headers, ping) };
        headers.extend(token.map(bearer).transpose()?.map(|token| (header::AUTHORIZATION, token)));
        let answer = self.send(method, &server.to_string(), headers, body).await;
        // The path may hold a token.
        answer.map_err(|_| OAuthError::Unavailable(format!("{} could not be reached", split(server).0)))
    }

    /// Follows an MCP server's refusal of `token`, or of no token, as a client does before it opens a browser. Returns
    /// the page for signing in, and tells `note` of each step on the way. It registers no client.
    pub async fn follow_challenge(
        &self,
        server: &Uri,
        token: Option<&str>,
        note: impl Fn(String),
    ) -> Result<String, OAuthError> {
        let refuse = |why: &str| OAuthError::refused(why);
        self.permit(&split(server).0)?;
        let Response { status, challenge, .. } = self.knock(server, false, token).await?;
        let challenge = challenge.unwrap_or_default();
        note(format!("HTTP {} with WWW-Authenticate: {challenge}", status.as_u16()));
        if status != StatusCode::UNAUTHORIZED {
            return Err(refuse(&format!("got HTTP {}, and only a 401 starts a sign-in", status.as_u16())));
        }
        let url = parameter(&challenge, "resource_metadata");
        let url = url.ok_or_else(|| refuse("the 401 names no `resource_metadata` in `WWW-Authenticate`"))?;
        let ResourceMetadata { resource, authorization_servers, .. } = self.first_of(vec![url.into()]).await?;
        let resource = resource.unwrap_or_default();
        note(format!("the resource {resource:?} has the authorization servers {authorization_servers:?}"));
        if resource.is_empty() || !covers(&resource, server) {
            return Err(refuse(&format!("the metadata is for {resource:?}, so clients of this URL will refuse it")));
        }
        let issuer = authorization_servers.first().ok_or_else(|| refuse("the metadata names no issuer"))?;
        let (page, _) = self.issuer(issuer).await?.code_flow_endpoints(self)?;
        Ok(page.into())
    }

    async fn first_of<T: DeserializeOwned>(&self, urls: Vec<String>) -> Result<T, OAuthError> {
        let mut errors = Vec::new();
        for url in urls {
            let malformed = |_| OAuthError::refused(format_args!("{url} holds malformed metadata"));
            match self.document(&url).await.and_then(|document| serde_json::from_value(document).map_err(malformed)) {
                Ok(found) => return Ok(found),
                Err(error) => errors.push(error),
            }
        }
        let telling = errors.into_iter().min_by_key(|error| !error.may_pass());
        Err(telling.unwrap_or_else(|| OAuthError::refused("there is no metadata")))
    }
}

/// Whether `server` is at or under `resource`. One that could name any resource could be sent another server's tokens.
fn covers(resource: &str, server: &Uri) -> bool {
    let (origin, path) = split(server);
    format!("{origin}{path}/").starts_with(&format!("{}/", without_query(resource).trim_end_matches('/')))
}

/// The origin, and the path without a last `/`.
fn split(url: &Uri) -> (String, String) {
    let authority = url.authority().map_or("", |authority| authority.as_str());
    (format!("{}://{authority}", url.scheme_str().unwrap_or_default()), url.path().trim_end_matches('/').into())
}

/// One parameter of a `WWW-Authenticate` header, quoted or not.
fn parameter<'a>(challenge: &'a str, name: &str) -> Option<&'a str> {
    let mut rest = challenge;
    loop {
        let (before, after) = rest.split_once('=')?;
        let (value, next) = match after.trim_start().strip_prefix('"') {
            Some(quoted) => quoted.split_once('"')?,
            None => after.split_once(',').unwrap_or((after, "")),
        };
        if before.trim_end().rsplit([' ', ',']).next()?.eq_ignore_ascii_case(name) {
            return Some(value.trim());
        }
        rest = next;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_a_challenge() {
        let challenge = r#"Bearer error_description="no scope=x, sorry", Scope="a b",resource_metadata=https://h/m"#;
        assert_eq!(parameter(challenge, "scope"), Some("a b"));
        assert_eq!(parameter(challenge, "resource_metadata"), Some("https://h/m"));
        assert_eq!(parameter(challenge, "metadata"), None);
    }

    #[test]
    fn a_remote_server_can_name_only_remote_https() {
        let cases =
            [("https://id.example", true, true), ("http://id.example", false, false), ("file:///x", false, false)];
        let local =
            [("http://127.0.0.1:1", false, true), ("https://localhost", false, true), ("http://[::1]", false, true)];
        for (url, from_remote, from_local) in cases.into_iter().chain(local) {
            assert_eq!(Web::new("https://mcp.example", None).permit(url).is_ok(), from_remote, "{url}");
            assert_eq!(Web::new("http://localhost:1", None).permit(url).is_ok(), from_local, "{url}");
        }
    }
}
