//! Plain requests to authorization servers, over the client that reaches upstreams.

use std::{fmt, path::PathBuf, sync::Arc, time::Duration};

use bytes::Bytes;
use config::UpstreamTls;
use http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header};
use serde_json::Value;

use crate::{
    common::{Failure, FailureKind, Redactor, ReplyLimits, within},
    net::{Origin, PublicAddresses},
};

const CONNECT_WITHIN: Duration = Duration::from_secs(5);
const ANSWER_WITHIN: Duration = Duration::from_secs(20);
const BOM: &[u8] = "\u{feff}".as_bytes();
const MAX_FROM_STRANGERS: usize = 64 << 10;
const LIMITS: ReplyLimits = ReplyLimits { each: 1 << 20, together: usize::MAX / 2 };

/// Why a step of OAuth failed, in words that hold no secret.
#[derive(Clone, Debug, thiserror::Error)]
pub enum OAuthError {
    /// Trying again may help.
    #[error("{0}")]
    Unavailable(String),
    /// The code or refresh token is dead, and only a new sign-in helps.
    #[error("{0}")]
    InvalidGrant(String),
    /// The issuer does not accept the client. One that registered itself has to register anew.
    #[error("{0}")]
    InvalidClient(String),
    /// Any other refusal: someone has to act.
    #[error("{0}")]
    Refused(String),
}

impl OAuthError {
    /// Whether it is an outage, and no refusal.
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::Unavailable(_))
    }

    /// As the failure of a call under a person's account, or of any call during an outage.
    pub(super) fn into_failure(self) -> Failure {
        match self {
            Self::Unavailable(cause) => {
                Failure::new(FailureKind::Unreachable, "the gateway could not get a token for it", cause)
            }
            Self::InvalidGrant(cause) => Failure::unconnected(cause),
            Self::InvalidClient(cause) | Self::Refused(cause) => {
                Failure::new(FailureKind::Unauthorized, "the gateway cannot use this person's account there", cause)
            }
        }
    }

    /// The message may quote a server.
    pub(super) fn refused(message: impl fmt::Display) -> Self {
        Self::Refused(Redactor::default().clean(message.to_string().as_bytes()))
    }
}

impl From<OAuthError> for String {
    fn from(error: OAuthError) -> Self {
        error.to_string()
    }
}

/// Reaches https URLs, and loopback ones for work that began on loopback. It follows no redirect.
#[derive(Clone)]
pub struct Web {
    allows_loopback: bool,
    /// Whether strangers choose its URLs.
    is_exposed: bool,
    tls: UpstreamTls,
    /// An upstream, whose own settings hold for its own origin.
    upstream: Option<(Uri, UpstreamTls)>,
}

pub(super) struct Response {
    pub status: StatusCode,
    pub challenge: Option<String>,
    pub location: Option<String>,
    /// Null unless the body is JSON.
    pub json: Value,
}

impl Web {
    /// `start` is the URL that the operator gave.
    pub fn new(start: &str, ca: Option<PathBuf>) -> Self {
        let allows_loopback = start.parse().is_ok_and(|url| config::is_loopback(&url));
        Self { allows_loopback, is_exposed: false, tls: UpstreamTls { ca, identity: None }, upstream: None }
    }

    /// For URLs that anyone may name. It reaches only public addresses, and takes only small answers.
    pub fn for_strangers() -> Self {
        Self { is_exposed: true, ..Self::new("", None) }
    }

    pub(super) fn for_upstream(http: &config::Http, oauth: &config::UpstreamOAuth) -> Self {
        let upstream = http.urls.first().map(|url| (url.clone(), http.tls.clone()));
        let given = oauth.token_url.clone().or(oauth.issuer.clone()).or(http.urls.first().map(Uri::to_string));
        let mut web = Self { upstream, ..Self::new(&given.unwrap_or_default(), oauth.ca.clone()) };
        web.allows_loopback |= http.urls.first().is_some_and(config::is_loopback);
        web
    }

    /// A remote server's metadata must not be able to aim us at this machine.
    pub fn permit(&self, url: &str) -> Result<Uri, OAuthError> {
        let is_allowed = |url: &Uri| match url.scheme_str() {
            Some("http" | "https") if config::is_loopback(url) => self.allows_loopback,
            scheme => scheme == Some("https"),
        };
        let refusal = || OAuthError::refused(format_args!("{} is not a remote https URL", without_query(url)));
        url.parse().ok().filter(is_allowed).ok_or_else(refusal)
    }

    /// The JSON object at a URL.
    pub async fn document(&self, url: &str) -> Result<Value, OAuthError> {
        self.get(url, HeaderMap::new()).await
    }

    /// The JSON object at a URL that wants an access token, such as a `userinfo_endpoint`.
    pub async fn document_with_token(&self, url: &str, token: &str) -> Result<Value, OAuthError> {
        self.get(url, HeaderMap::from_iter([(header::AUTHORIZATION, bearer(token)?)])).await
    }

    /// Sends `body` to a URL that is a secret, which the error therefore leaves out.
    pub async fn deliver(&self, url: &str, headers: HeaderMap, body: Bytes) -> Result<(), OAuthError> {
        const NAME: &str = "the receiver";
        match self.send(Method::POST, url, headers, body).await {
            Ok(Response { status, .. }) if status.is_success() => Ok(()),
            Ok(Response { status, .. }) => Err(unexpected(NAME, status, "")),
            Err(OAuthError::Unavailable(cause)) => {
                Err(OAuthError::Unavailable(cause.replace(without_query(url), NAME)))
            }
            Err(_) => Err(OAuthError::refused("its URL, or the proxy's, cannot be used")),
        }
    }

    async fn get(&self, url: &str, headers: HeaderMap) -> Result<Value, OAuthError> {
        let Response { status, json, .. } = self.send(Method::GET, url, headers, Bytes::new()).await?;
        match status {
            StatusCode::OK if json.is_object() => Ok(json),
            StatusCode::OK => Err(OAuthError::refused(format_args!("{} gave no JSON object", without_query(url)))),
            _ => Err(unexpected(url, status, "")),
        }
    }

    pub(super) async fn send(
        &self,
        method: Method,
        url: &str,
        own: HeaderMap,
        body: Bytes,
    ) -> Result<Response, OAuthError> {
        let uri = self.permit(url)?;
        let same_origin = |(upstream, _): &&(Uri, _)| upstream.authority() == uri.authority();
        let tls = self.upstream.as_ref().filter(same_origin).map_or(&self.tls, |(_, tls)| tls).clone();
        let origins = Origin::all(&config::Http { urls: vec![uri], tls, ..Default::default() }, CONNECT_WITHIN);
        let mut origin = origins.map_err(OAuthError::refused)?.remove(0);
        let mut limits = LIMITS;
        if self.is_exposed {
            let private = || OAuthError::refused(format_args!("{} is not at a public address", without_query(url)));
            let addresses = PublicAddresses::of(&origin.url).await.ok_or_else(private)?;
            Arc::get_mut(&mut origin).ok_or_else(private)?.pinned = Some(addresses);
            limits.each = MAX_FROM_STRANGERS;
        }
        let mut headers = origin.headers.clone();
        headers.insert(header::ACCEPT, HeaderValue::from_static(mcp::headers::JSON));
        headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
        headers.extend(own);
        let exchange = async {
            let mut reply = origin.request(method, origin.target(), headers, body, limits).await?;
            let status = reply.head().await?;
            let [challenge, location] = [header::WWW_AUTHENTICATE, header::LOCATION]
                .map(|name| reply.header(&name).and_then(|value| value.to_str().ok()).map(String::from));
            let body = if reply.is_stream() { None } else { reply.next().await? };
            let parse = |text: &[u8]| serde_json::from_slice(text.strip_prefix(BOM).unwrap_or(text)).ok();
            let json = body.and_then(|body| parse(&body.data)).unwrap_or_default();
            Ok::<_, Failure>(Response { status, challenge, location, json })
        };
        let failed = |failure| OAuthError::Unavailable(format!("{}: {failure}", without_query(url)));
        within(ANSWER_WITHIN, exchange).await.map_err(failed)
    }
}

pub(super) fn unexpected(url: &str, status: StatusCode, detail: &str) -> OAuthError {
    let error =
        OAuthError::refused(format_args!("{} answered with HTTP {}{detail}", without_query(url), status.as_u16()));
    let will_pass = status.is_server_error() || matches!(status.as_u16(), 408 | 429);
    if will_pass { OAuthError::Unavailable(error.into()) } else { error }
}

pub(super) fn bearer(token: &str) -> Result<HeaderValue, OAuthError> {
    let value = HeaderValue::try_from(format!("Bearer {token}"));
    let mut value = value.map_err(|_| OAuthError::refused("the token holds a control character"))?;
    value.set_sensitive(true);
    Ok(value)
}

pub(super) fn without_query(url: &str) -> &str {
    url.split(['?', '#']).next().unwrap_or(url)
}
