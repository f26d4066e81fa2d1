//! The HTTP side of the MCP listener: paths, verbs and probes. What MCP makes of a request is the pipeline's business.

mod body;
mod cork;
mod head;
mod reply;

use std::sync::Arc;

use http::{HeaderValue, Method, header};
use pingora_core::protocols::http::ServerSession;

pub(crate) use self::{
    body::{UNCOUNTED, read_body},
    cork::Cork,
    head::{Arrival, Peer},
    reply::{Answer, Gone, HttpReply, Part, Reply},
};
use crate::{Gateway, pipeline};

/// Answers one request whose head has been read.
pub(crate) async fn serve(gateway: &Arc<Gateway>, peer: &Peer, http: &mut ServerSession) -> Result<(), Gone> {
    let head = http.req_header();
    let Some(arrival) = Arrival::read(head, peer, &gateway.snapshot.load().config.server) else {
        let answer = match head.uri.path() {
            "/healthz" => Answer::text(200, "ok\n"),
            "/readyz" if gateway.is_ready() => Answer::text(200, "ready\n"),
            "/readyz" => Answer::text(503, "not ready\n"),
            _ => crate::oauth::metadata(&gateway.config(), head)
                .unwrap_or_else(|| Answer::text(404, "Not found. The MCP endpoints are /mcp and /mcp/<upstream>.\n")),
        };
        return Box::pin(HttpReply::plain(http, peer).finish(answer)).await;
    };
    let verb = head.method.clone();
    let mut reply = HttpReply::new(http, peer, &arrival);
    match verb {
        Method::POST => pipeline::post(gateway, &arrival, reply).await,
        Method::GET | Method::DELETE => Box::pin(pipeline::session_verb(gateway, &arrival, verb, reply)).await,
        Method::OPTIONS if arrival.cors_origin.is_some() => {
            let answer = preflight(reply.headers());
            Box::pin(reply.finish(answer)).await
        }
        _ => Box::pin(reply.finish(Answer::not_allowed())).await,
    }
}

fn preflight(headers: &http::HeaderMap) -> Answer {
    let wanted = headers.get(header::ACCESS_CONTROL_REQUEST_HEADERS).cloned();
    Answer::empty(204)
        .with(header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST, DELETE")
        .with(header::ACCESS_CONTROL_ALLOW_HEADERS, wanted.unwrap_or(HeaderValue::from_static("")))
        .with(header::ACCESS_CONTROL_MAX_AGE, "600")
}
