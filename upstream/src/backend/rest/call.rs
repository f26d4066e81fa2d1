//! One call as an HTTP request. It is sent again only when it certainly did not run.

use std::{
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri, header};
use mcp::{Message, Revision, rpc, translate};
use openapi::Api;

use super::RestApi;
use crate::{
    common::{Failure, FailureKind, Remedy},
    credentials::Credential,
    model::{AttemptInfo, BackendCall, Event},
    net::Reply,
};

/// How many requests one call may take, with redirects and new tokens.
const MAX_ATTEMPTS: u8 = 6;

pub(crate) struct RestCall {
    pub info: AttemptInfo,
    state: State,
}

#[expect(clippy::large_enum_variant, reason = "the large variant is that of every call")]
enum State {
    Attempting(Attempt),
    Preparing(BoxFuture<'static, Result<Attempt, Failure>>),
    /// No request is needed. It holds the response.
    Answered(String),
    Over,
}

/// A request, apart from what each attempt adds: the URL and the credential.
struct Outgoing {
    rest: Arc<RestApi>,
    api: Arc<Api>,
    method: Method,
    path: String,
    query: String,
    headers: Vec<(HeaderName, HeaderValue)>,
    body: Bytes,
    attempts: u8,
}

struct Attempt {
    /// Boxed, or it would make every call larger, also to an MCP server.
    outgoing: Box<Outgoing>,
    /// The index of the URL.
    endpoint: usize,
    target: Uri,
    credential: Credential,
    reply: Reply,
    is_sent: bool,
}

enum Step {
    Response(String),
    /// The request did not run. It is to go to this target of the same URL, or else to whichever URL works.
    Again(Option<Uri>),
}

impl RestCall {
    pub async fn prepare(rest: &Arc<RestApi>, call: BackendCall<'_>) -> Result<Self, Failure> {
        let mut info = AttemptInfo { id: 0, revision: Revision::LEGACY, status: None, url_index: None };
        let answered = |response| Ok(Self { info, state: State::Answered(response) });
        let refused = |text: &str| answered(rpc::result("0", &translate::tool_error(text)));
        if call.request.method() != Some(mcp::Method::CallTool) {
            let error = rpc::error_object(rpc::METHOD_NOT_FOUND, "A REST API has only tools.", None);
            return answered(rpc::error(Some("0"), &error));
        }
        let api = rest.described.api.load_full().ok_or_else(|| Failure::stopped().not_run())?;
        // The gateway learns of a new description a moment after we do. Until then, it admits calls by the old one.
        let is_admitted = |it: &&openapi::Operation| call.definition.is_none_or(|admitted| *admitted == *it.definition);
        let Some(operation) = call.name.and_then(|name| api.operation(name)).filter(is_admitted) else {
            return refused("The API's description has just changed, so nothing was sent. List the tools again.");
        };
        let openapi::Request { path, query, headers, body } =
            match api.request(operation, call.request.param("arguments")) {
                Ok(request) => request,
                Err(error) => return refused(&format!("Nothing was sent: {error}.")),
            };
        let method = operation.method.clone();
        let outgoing =
            Outgoing { rest: rest.clone(), api, method, path, query, headers, body: body.into(), attempts: 0 };
        let attempt = Box::new(outgoing).prepare(call.peer.caller, None).await?;
        info.url_index = Some(attempt.endpoint);
        Ok(Self { info, state: State::Attempting(attempt) })
    }

    pub fn is_unsent(&self) -> bool {
        matches!(&self.state, State::Attempting(attempt) if !attempt.is_sent)
    }

    pub fn poll_next(&mut self, cx: &mut Context<'_>, caller: &Arc<str>) -> Poll<Result<Option<Event>, Failure>> {
        let step = match &mut self.state {
            State::Attempting(attempt) => {
                let step = attempt.poll(cx, caller);
                self.info.status = attempt.reply.status().map(|status| status.as_u16());
                ready!(step)?
            }
            State::Preparing(next) => {
                let attempt = ready!(next.as_mut().poll(cx));
                self.state = State::Over;
                self.info.url_index = attempt.as_ref().ok().map(|attempt| attempt.endpoint);
                self.state = State::Attempting(attempt?);
                return Poll::Ready(Ok(None));
            }
            State::Answered(response) => Step::Response(std::mem::take(response)),
            State::Over => return Poll::Ready(Err(Failure::stopped())),
        };
        Poll::Ready(match (step, std::mem::replace(&mut self.state, State::Over)) {
            (Step::Response(text), _) => {
                Message::parse(text).map(|it| Some(Event::Response(it))).map_err(|it| Failure::invalid(it.to_string()))
            }
            (Step::Again(target), State::Attempting(Attempt { outgoing, endpoint, .. })) => {
                let (caller, redirect) = (caller.clone(), target.map(|target| (endpoint, target)));
                self.state = State::Preparing(Box::pin(async move { outgoing.prepare(&caller, redirect).await }));
                self.info.status = None;
                Ok(None)
            }
            (Step::Again(_), _) => Err(Failure::stopped()),
        })
    }
}

impl Outgoing {
    /// Waits for a token and a connection. A URL that takes no connection gives way to the next.
    async fn prepare(mut self: Box<Self>, caller: &str, redirect: Option<(usize, Uri)>) -> Result<Attempt, Failure> {
        self.attempts += 1;
        let Self { rest, api, method, .. } = &*self;
        let credential = rest.credentials.of(Some(caller))?;
        let mut others = if redirect.is_some() { 0 } else { rest.endpoints.len() - 1 };
        loop {
            let preferred = || match &rest.endpoints[..] {
                [_] => None,
                several => several.iter().min_by_key(|it| it.origin.recent_failure()).map(|it| it.origin.index),
            };
            let index = redirect.as_ref().map(|(index, _)| *index).or_else(preferred).unwrap_or(0);
            let endpoint = &rest.endpoints[index];
            let target = redirect.as_ref().map(|(_, target)| target.clone());
            let target = target.or_else(|| endpoint.target(endpoint.base(api), &self.path, &self.query));
            let target =
                target.ok_or_else(|| Failure::new(FailureKind::Invalid, "the URL is not valid", "").not_run())?;
            let mut headers = HeaderMap::with_capacity(endpoint.origin.headers.len() + self.headers.len() + 1);
            let own = self.headers.iter().map(|(name, value)| (name, value));
            for (name, value) in own.chain(&endpoint.origin.headers) {
                headers.insert(name, value.clone());
            }
            // To a credential, DELETE would mean the end of an MCP session, for which an old token will do.
            let token = credential.present(&Method::POST, &mut headers).await?;
            match endpoint.origin.request(method.clone(), target.clone(), headers, self.body.clone(), rest.limits).await
            {
                Ok(reply) => {
                    let mut reply = reply.opaque();
                    reply.token = token;
                    return Ok(Attempt { outgoing: self, endpoint: index, target, credential, reply, is_sent: false });
                }
                Err(failure) => {
                    endpoint.origin.note_failure();
                    others = others.checked_sub(1).ok_or(failure)?;
                }
            }
        }
    }
}

impl Attempt {
    fn poll(&mut self, cx: &mut Context<'_>, caller: &str) -> Poll<Result<Step, Failure>> {
        self.is_sent = true;
        let may_repeat = self.outgoing.attempts < MAX_ATTEMPTS;
        let again_or = |failure: Failure| match failure.remedy {
            Remedy::Resend if may_repeat => Ok(Step::Again(None)),
            _ => Err(failure),
        };
        let status = match ready!(self.reply.poll_head(cx)) {
            Ok(status) => status,
            Err(failure) => return Poll::Ready(again_or(failure)),
        };
        // A token can be renewed, and a person can connect again. Of a fixed credential, the API's own words say more.
        if status == StatusCode::UNAUTHORIZED
            && matches!(self.credential, Credential::OAuth(_) | Credential::Personal(_))
        {
            self.reply.release();
            let failure = Failure::from_status(status.as_u16(), None);
            return Poll::Ready(again_or(self.credential.rejected(self.reply.token.as_ref(), failure)));
        }
        if may_repeat && let Some(target) = self.redirect(status) {
            self.reply.release();
            return Poll::Ready(Ok(Step::Again(Some(target))));
        }
        let Outgoing { rest, method, .. } = &*self.outgoing;
        let limit = rest.settings.max_result.min(rest.limits.each);
        let wanted =
            self.reply.headers().map_or(0, |headers| openapi::Reply { method, status, headers, limit }.wanted());
        let body = ready!(self.reply.poll_start(cx, wanted))?;
        let headers = self.reply.headers().ok_or_else(Failure::stopped)?;
        let hide = |mut json| {
            rest.credentials.mask(caller, &mut json);
            rest.config.redact.scrub(json, redact::Form::Json)
        };
        let result = openapi::Reply { method, status, headers, limit }.result(&body, hide);
        // Under `max_buffered` a reply has room for two copies at a time.
        drop(body);
        Poll::Ready(Ok(Step::Response(rpc::result("0", &result))))
    }

    /// Where the request is to go instead. Only 307 and 308 say that a write has not run, and the credential goes
    /// nowhere but below the API's URL.
    fn redirect(&self, status: StatusCode) -> Option<Uri> {
        let Outgoing { rest, api, method, .. } = &*self.outgoing;
        if !(matches!(status.as_u16(), 307 | 308) || (matches!(status.as_u16(), 301..=303) && method.is_safe())) {
            return None;
        }
        let endpoint = &rest.endpoints[self.endpoint];
        endpoint.follow(&self.target, self.reply.header(&header::LOCATION)?.as_bytes(), endpoint.base(api))
    }
}
