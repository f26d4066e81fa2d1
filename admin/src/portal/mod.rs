//! What people and their clients see on the MCP listener: the authorization server, and `/me`.
//!
//! Handlers only translate: the rules are in the `people` crate. `endpoints` answers clients in JSON, `consent`,
//! `accounts` and `me` are pages, `visit` knows who is at the browser, and `trouble` is the page for what went wrong.

mod accounts;
mod approvals;
mod consent;
mod endpoints;
mod me;
mod trouble;
mod visit;

use std::sync::Arc;

use axum::{
    Extension, Router,
    body::Body,
    middleware,
    response::{IntoResponse, Redirect, Response},
    routing::{get, post},
};
use bytes::Bytes;
use gateway::{Operator, Portal, Visitor};
use http::{HeaderValue, Request, StatusCode, Uri, header};
use http_body_util::BodyExt;
use tokio::runtime::Handle;
use tower_service::Service;

use crate::{api, console, state::Admin};

/// Where the provider sends browsers back to.
pub(crate) const CALLBACK: &str = "/oauth/callback";

/// It has no `form-action`, which browsers also apply to where a form's answer redirects: the provider, then the client.
const CONTENT_SECURITY_POLICY: &str =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; base-uri 'none'; frame-ancestors 'none'";

/// Serves the portal on `runtime`. A request that has begun is finished even if its client leaves.
pub(crate) fn handler(admin: Arc<Admin>, runtime: Handle) -> Portal {
    let router = router(admin);
    Box::new(move |visitor, request| {
        let answer = runtime.spawn(answer(router.clone(), visitor, request));
        Box::pin(async {
            answer.await.ok().flatten().unwrap_or_else(|| {
                let mut failure = http::Response::new(Bytes::new());
                *failure.status_mut() = StatusCode::INTERNAL_SERVER_ERROR;
                failure
            })
        })
    })
}

async fn answer(mut router: Router, visitor: Visitor, request: Request<Bytes>) -> Option<http::Response<Bytes>> {
    let mut request = request.map(Body::from);
    // A proxy that serves us below a path may or may not take it off.
    let target = request.uri().path_and_query()?.as_str();
    let own = target.strip_prefix(visitor.people.site().prefix()).filter(|rest| rest.starts_with('/'));
    *request.uri_mut() = Uri::try_from(own.unwrap_or(target)).ok()?;
    request.extensions_mut().insert(visitor);
    let (head, body) = router.call(request).await.ok()?.into_parts();
    Some(http::Response::from_parts(head, body.collect().await.ok()?.to_bytes()))
}

fn router(admin: Arc<Admin>) -> Router {
    let to_me = async |visitor: Extension<Visitor>| Redirect::to(&visitor.people.site().url("/me"));
    let pages = Router::new()
        .route("/me", get(me::show))
        .route("/me/connect/{name}", get(accounts::show).post(accounts::begin))
        .route("/me/connect/{name}/callback", get(accounts::come_back))
        .route("/me/connect/{name}/token", post(accounts::paste))
        .route("/me/connect/{name}/disconnect", post(accounts::disconnect))
        .route("/me/approvals/{id}", get(approvals::show))
        .route("/me/approvals/{id}/approve", post(approvals::decide::<true>))
        .route("/me/approvals/{id}/reject", post(approvals::decide::<false>))
        .route("/me/keys", post(me::create_key))
        .route("/me/keys/revoke", post(me::revoke_key))
        .route("/me/clients/sign-out", post(me::end_session))
        .route("/me/sign-out", post(me::sign_out))
        .route_layer(middleware::from_fn_with_state(admin.clone(), visit::guard))
        .route("/", get(to_me))
        .route("/me/", get(to_me))
        .route("/oauth/authorize", get(consent::ask).post(consent::decide))
        .route(CALLBACK, get(consent::come_back))
        .route_layer(middleware::from_fn(trouble::render));
    pages
        .merge(endpoints::routes())
        .merge(console::assets::router())
        .fallback(trouble::not_found)
        .layer(middleware::map_response(add_security_headers))
        .layer(middleware::map_response(api::forbid_caching_and_sniffing))
        .with_state(admin)
}

async fn add_security_headers(response: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::X_FRAME_OPTIONS, "DENY"),
        (header::REFERRER_POLICY, "same-origin"),
    ];
    (headers.map(|(name, value)| (name, HeaderValue::from_static(value))), response).into_response()
}

impl Admin {
    /// Writes the row of something that a person has done for themselves.
    async fn record_own(&self, visitor: &Visitor, subject: &str, method: &str, upstream: &str, detail: &str) {
        let by = Operator { actor: subject, address: &visitor.address };
        if let Err(error) = self.gateway.changes.record(by, method, upstream, detail).await {
            tracing::error!(%error, subject, method, detail, "a person's change could not be recorded");
        }
    }
}
