//! Hands the requests of people's browsers, and of clients that sign in, to the code that serves pages.

use std::sync::Arc;

use bytes::Bytes;
use config::Config;
use futures_util::future::BoxFuture;
use http::{Request, Response, header};
use people::People;
use pingora_core::protocols::http::ServerSession;

use crate::{
    answer::Answer,
    web::{Peer, is_our_host, read_body},
};

/// Answers a whole request, off the threads that serve calls.
pub type Portal = Box<dyn Fn(Visitor, Request<Bytes>) -> BoxFuture<'static, Response<Bytes>> + Send + Sync>;

/// Where a request to the portal comes from, and the sign-in that was in force when it came.
#[derive(Clone)]
pub struct Visitor {
    pub people: Arc<People>,
    /// Past any trusted proxies.
    pub address: String,
}

pub(super) async fn relay(
    portal: &Portal,
    people: Arc<People>,
    config: &Config,
    peer: &Peer,
    http: &mut ServerSession,
) -> Answer {
    let head = http.req_header();
    let visitor = Visitor { people, address: peer.caller(&head.headers, &config.server).into_owned() };
    let mut request = Request::new(());
    (*request.method_mut(), *request.uri_mut()) = (head.method.clone(), head.uri.clone());
    *request.headers_mut() = head.headers.clone();
    // HTTP/2 has the host in the URI.
    if let Some(host) = head.uri.authority().and_then(|host| host.as_str().parse().ok()) {
        request.headers_mut().insert(header::HOST, host);
    }
    let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok());
    if !is_our_host(host.unwrap_or_default(), &config.server) {
        return Answer::text(
            403,
            "This Host is not allowed. The gateway's operator can add it to server.allowed_hosts.\n",
        );
    }
    let body = match read_body(http, &config.limits, None).await {
        Ok((body, _)) => body,
        Err(refusal) => return Answer::text(refusal.reason.mapping().status, refusal.cause()),
    };
    let (head, body) = portal(visitor, request.map(|()| body.into())).await.into_parts();
    let headers = head.headers.iter().filter(|(name, _)| **name != header::CONTENT_LENGTH);
    let headers = headers.map(|(name, value)| (name.clone(), value.clone())).collect();
    Answer { content_type: "", headers, ..Answer::empty(head.status.as_u16()) }.followed_by(body)
}
