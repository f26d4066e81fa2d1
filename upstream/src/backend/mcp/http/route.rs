//! Where one session's HTTP requests go, and what they carry.

use std::{
    future::poll_fn,
    sync::{Arc, OnceLock},
};

use arc_swap::ArcSwap;
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Uri, header};
use mcp::{Revision, headers};
use url::Url;

use super::cookies::CookieJar;
use crate::{
    backend::mcp::recovery::{blames_request, with_resends},
    common::{Failure, Remedy, ReplyLimits},
    credentials::{Credential, Credentials},
    net::{Origin, Reply, StreamPosition},
};

/// The ways in which real clients' HTTP requests differ from ours.
#[derive(Clone, Debug, Default)]
pub struct HttpQuirks {
    /// The `Accept` of a POST.
    pub accept: Option<HeaderValue>,
    /// Sends no `MCP-Protocol-Version`.
    pub omits_version: bool,
}

pub(crate) struct Route {
    pub quirks: HttpQuirks,
    pub origin: Arc<Origin>,
    pub session_id: OnceLock<HeaderValue>,
    pub cookies: CookieJar,
    /// The path and query.
    target: ArcSwap<Uri>,
    limits: ReplyLimits,
    credential: Credential,
    /// Keeps secrets out of the server's challenge. Without it, the challenge is not quoted.
    pub credentials: Option<Arc<Credentials>>,
}

impl Route {
    pub fn new(origin: Arc<Origin>, limits: ReplyLimits, credential: Credential) -> Self {
        let target = ArcSwap::from_pointee(origin.target());
        Self {
            quirks: HttpQuirks::default(),
            origin,
            session_id: OnceLock::new(),
            cookies: CookieJar::default(),
            target,
            limits,
            credential,
            credentials: None,
        }
    }

    /// Sends further requests to `reference`. Another origin is refused, since our credential would go there.
    pub fn move_to(&self, reference: &[u8]) -> Option<()> {
        let here = Url::parse(&format!("{}{}", self.origin.label, self.target.load())).ok()?;
        let there = here.join(str::from_utf8(reference).ok()?).ok().filter(|there| there.origin() == here.origin())?;
        let target = there[url::Position::BeforePath..url::Position::AfterQuery].parse().ok()?;
        self.target.store(Arc::new(target));
        Some(())
    }

    /// Moves to where a redirect points. Returns whether it did.
    fn follow(&self, redirect: &Reply) -> bool {
        redirect.header(&header::LOCATION).and_then(|to| self.move_to(to.as_bytes())).is_some()
    }

    /// Whether the server can tell this session from others, by an id or by a cookie.
    pub fn is_stateful(&self) -> bool {
        self.session_id.get().is_some() || self.cookies.is_used()
    }

    /// Takes the cookies from a reply after the handshake. A route without state takes none: all callers may share it,
    /// and one caller's cookie would go out with the others' calls.
    pub fn update_cookies(&self, reply: &Reply) {
        if self.is_stateful() {
            self.cookies.store(reply);
        }
    }

    /// Takes the session id and the cookies, if any, from the reply to `initialize`.
    pub fn adopt_session(&self, reply: &Reply) {
        self.cookies.store(reply);
        let Some(id) = reply.header(&headers::SESSION_ID) else { return };
        // A copy lets go of the connection's read buffer.
        let mut id = HeaderValue::from_bytes(id.as_bytes()).unwrap_or_else(|_| id.clone());
        id.set_sensitive(true);
        _ = self.session_id.set(id);
    }

    /// The headers of a POST.
    pub fn post_headers(&self, revision: Option<Revision>) -> HeaderMap {
        let mut headers = self.headers(revision, headers::ACCEPT_BOTH);
        headers.insert(header::CONTENT_TYPE, const { HeaderValue::from_static(headers::JSON) });
        if let Some(accept) = self.quirks.accept.clone() {
            headers.insert(header::ACCEPT, accept);
        }
        headers
    }

    fn headers(&self, revision: Option<Revision>, accept: &'static str) -> HeaderMap {
        let mut headers = HeaderMap::with_capacity(self.origin.headers.len() + 8);
        for (name, value) in &self.origin.headers {
            headers.append(name, value.clone());
        }
        headers.insert(header::ACCEPT, HeaderValue::from_static(accept));
        if let Some(revision) = revision.filter(|_| !self.quirks.omits_version) {
            headers.insert(headers::PROTOCOL_VERSION, HeaderValue::from_static(revision.as_str()));
        }
        if let Some(id) = self.session_id.get() {
            headers.insert(headers::SESSION_ID, id.clone());
        }
        headers
    }

    /// The request is written when the reply is first polled.
    pub async fn start(&self, method: Method, mut headers: HeaderMap, body: Bytes) -> Result<Reply, Failure> {
        let token = self.credential.present(&method, &mut headers).await?;
        self.cookies.present(&mut headers);
        let mut reply =
            self.origin.request(method, Uri::clone(&self.target.load()), headers, body, self.limits).await?;
        reply.token = token;
        Ok(reply)
    }

    /// What a reply with a status other than 2xx means.
    pub fn failure_of(&self, reply: &Reply) -> Failure {
        let status = reply.status().map_or(0, |status| status.as_u16());
        let mut failure = Failure::from_status(status, reply.retry_after());
        match status {
            307 | 308 if self.follow(reply) => failure.remedy = Remedy::Resend,
            300..400 => failure.cause = "only a 307 or 308 within the same origin is followed".into(),
            401 => failure = self.credential.rejected(reply.token.as_ref(), failure),
            404 if self.session_id.get().is_some() => failure.remedy = Remedy::Renew,
            400 | 404 | 405 => failure.remedy = Remedy::Verify,
            _ => {}
        }
        // It says why, as in which scope is missing.
        if let (401 | 403, Some(credentials)) = (status, &self.credentials)
            && let Some(challenge) = reply.header(&header::WWW_AUTHENTICATE)
        {
            let said =
                format!("it answered HTTP {status} with the challenge `{}`", credentials.clean(challenge.as_bytes()));
            failure.cause = if failure.cause.is_empty() { said } else { format!("{}; {said}", failure.cause) };
        }
        failure
    }

    /// Sends a notification or a response.
    pub async fn post(&self, revision: Option<Revision>, body: Bytes) -> Result<(), Failure> {
        self.fetch(Method::POST, self.post_headers(revision), body).await.map(|mut reply| reply.release())
    }

    pub async fn open_stream(&self, revision: Option<Revision>, from: &StreamPosition) -> Result<Reply, Failure> {
        let mut headers = self.headers(revision, headers::EVENT_STREAM);
        if let Some(event) = &from.event {
            headers.insert(headers::LAST_EVENT_ID, event.clone());
        }
        self.fetch(Method::GET, headers, Bytes::new()).await.and_then(require_stream)
    }

    /// Opens the stream that is the whole of an HTTP+SSE session. As a GET, it follows any redirect within the origin.
    pub async fn open_old_sse(&self) -> Result<Reply, Failure> {
        with_resends(|| async {
            let mut reply = self.start(Method::GET, self.headers(None, headers::EVENT_STREAM), Bytes::new()).await?;
            let status = reply.head().await?;
            self.cookies.store(&reply);
            match status.as_u16() {
                200..=299 => require_stream(reply),
                301..=303 if self.follow(&reply) => {
                    Err(Failure::from_status(status.as_u16(), None).with_remedy(Remedy::Resend))
                }
                _ => Err(self.failure_of(&reply)),
            }
        })
        .await
    }

    pub async fn end_session(&self, revision: Option<Revision>) -> Result<(), Failure> {
        let headers = self.headers(revision, headers::ACCEPT_BOTH);
        self.fetch(Method::DELETE, headers, Bytes::new()).await.map(|mut reply| reply.release())
    }

    /// POSTs a message and waits for a successful reply to begin. A failure carries the server's JSON-RPC error.
    pub async fn post_for_reply(&self, headers: HeaderMap, body: Bytes) -> Result<Reply, Failure> {
        with_resends(|| async {
            let mut reply = self.start(Method::POST, headers.clone(), body.clone()).await?;
            let Err(mut failure) = self.success(&mut reply).await else { return Ok(reply) };
            failure.reply = poll_fn(|cx| reply.poll_error(cx)).await.map(Box::new);
            if failure.remedy == Remedy::Renew && failure.code().is_some_and(blames_request) {
                failure.remedy = Remedy::Verify;
            }
            Err(failure)
        })
        .await
    }

    /// Waits for a successful reply to begin. The body of any other is discarded.
    async fn fetch(&self, method: Method, headers: HeaderMap, body: Bytes) -> Result<Reply, Failure> {
        with_resends(|| async {
            let mut reply = self.start(method.clone(), headers.clone(), body.clone()).await?;
            self.success(&mut reply).await.inspect_err(|_| reply.release())?;
            Ok(reply)
        })
        .await
    }

    /// Waits for the head of `reply`, and fails unless its status is 2xx.
    async fn success(&self, reply: &mut Reply) -> Result<(), Failure> {
        let status = reply.head().await?;
        self.update_cookies(reply);
        if status.is_success() { Ok(()) } else { Err(self.failure_of(reply)) }
    }
}

fn require_stream(reply: Reply) -> Result<Reply, Failure> {
    if reply.is_stream() { Ok(reply) } else { Err(Failure::invalid("it answered a GET with no event stream")) }
}
