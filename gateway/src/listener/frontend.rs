//! The MCP listener's paths and verbs. What MCP makes of a request is the pipeline's business.

use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwapOption;
use http::{HeaderValue, Method, header};
use pingora_core::protocols::http::ServerSession;

use super::{
    portal::{self, Portal},
    tls::Tls,
};
use crate::{
    answer::Answer,
    client::Quotas,
    oauth,
    pipeline::Pipeline,
    snapshot::{Lifecycle, Snapshots},
    web::{Arrival, Gone, HttpReply, Peer},
};

/// What every connection is served with.
pub(crate) struct Frontend {
    pub pipeline: Pipeline,
    pub snapshots: Arc<Snapshots>,
    pub lifecycle: Arc<Lifecycle>,
    pub quotas: Arc<Quotas>,
    pub tls: Arc<ArcSwapOption<Tls>>,
    pub portal: OnceLock<Portal>,
}

impl Frontend {
    /// Answers one request whose head has been read.
    pub(super) async fn serve(&self, peer: &Peer, http: &mut ServerSession) -> Result<(), Gone> {
        let head = http.req_header();
        let Some(arrival) = Arrival::read(head, peer, &self.snapshots.load().config.server) else {
            return Box::pin(self.serve_other(peer, http)).await;
        };
        let verb = head.method.clone();
        let mut reply = HttpReply::new(http, peer, &arrival);
        match verb {
            Method::POST => self.pipeline.post(&arrival, reply).await,
            Method::GET | Method::DELETE => Box::pin(self.pipeline.session_verb(&arrival, verb, reply)).await,
            Method::OPTIONS if arrival.cors_origin.is_some() => {
                let answer = preflight(reply.headers());
                Box::pin(reply.finish(answer)).await
            }
            _ => Box::pin(reply.finish(Answer::not_allowed())).await,
        }
    }

    /// Answers a request that is for no MCP endpoint.
    async fn serve_other(&self, peer: &Peer, http: &mut ServerSession) -> Result<(), Gone> {
        let (config, people) = (self.snapshots.config(), self.snapshots.load().people.clone());
        let head = http.req_header();
        let own = match head.uri.path() {
            "/healthz" => Some(Answer::text(200, "ok\n")),
            "/readyz" if self.lifecycle.is_ready() => Some(Answer::text(200, "ready\n")),
            "/readyz" => Some(Answer::text(503, "not ready\n")),
            _ => oauth::metadata(&config, people.as_deref(), head),
        };
        let answer = match (own, self.portal.get().zip(people)) {
            (Some(answer), _) => answer,
            (None, Some((portal, people))) => portal::relay(portal, people, &config, peer, http).await,
            (None, None) => {
                Answer::text(404, "Not found. The MCP endpoints are /mcp, /mcp/_search and /mcp/<upstream>.\n")
            }
        };
        HttpReply::plain(http, peer).finish(answer).await
    }
}

fn preflight(headers: &http::HeaderMap) -> Answer {
    let wanted = headers.get(header::ACCESS_CONTROL_REQUEST_HEADERS).cloned();
    Answer::empty(204)
        .with(header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST, DELETE")
        .with(header::ACCESS_CONTROL_ALLOW_HEADERS, wanted.unwrap_or(HeaderValue::from_static("")))
        .with(header::ACCESS_CONTROL_MAX_AGE, "600")
}
