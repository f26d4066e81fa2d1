//! The routes. Handlers only translate: the work is done by the gateway and the audit store.

mod approvals;
mod audit;
mod export;
mod faults;
mod manifest;
mod openapi;
mod persons;
mod registry;
mod status;

use std::sync::Arc;

use axum::{
    Router, middleware,
    response::Response,
    routing::{get, post},
};
use http::{HeaderValue, Method, StatusCode, header};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub(crate) use self::export::export;
pub use self::{
    faults::{FaultStatus, unmatched_selector},
    status::{Status, store_warnings},
};
use crate::{Problem, auth, state::Admin};

pub(crate) const NO_ROUTE: &str = "there is nothing at this path: the API is under /api/v1/";

/// The shape of every list.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct List<T> {
    pub items: Vec<T>,
    /// Pass it as `cursor` to get the next page. Null on the last page.
    pub next: Option<String>,
}

impl<T> FromIterator<T> for List<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self { items: items.into_iter().collect(), next: None }
    }
}

pub(crate) fn router(admin: Arc<Admin>) -> Router {
    let with_token = Router::new()
        .route("/api/v1/status", get(status::read))
        .route("/api/v1/audit", get(audit::query))
        .route("/api/v1/audit/export", get(export::export))
        .route("/api/v1/audit/stats", get(audit::stats))
        .route("/api/v1/audit/tail", get(audit::tail))
        .route("/api/v1/audit/what-if", post(audit::what_if))
        .route("/api/v1/audit/unused", get(audit::unused))
        .route("/api/v1/audit/last-used", get(audit::last_used))
        .route("/api/v1/audit/{id}", get(audit::read))
        .route("/api/v1/manifest", get(manifest::read).post(manifest::approve))
        .route("/api/v1/manifest/listed", get(manifest::listed))
        .route("/api/v1/faults", get(faults::list).post(faults::add).delete(faults::clear))
        .route("/api/v1/faults/{id}", get(faults::read).delete(faults::remove))
        .route("/api/v1/approvals", get(approvals::list))
        .route("/api/v1/approvals/{id}", get(approvals::read))
        .route("/api/v1/approvals/{id}/approve", post(approvals::decide::<true>))
        .route("/api/v1/approvals/{id}/reject", post(approvals::decide::<false>))
        .route("/api/v1/people", get(persons::list))
        .route("/api/v1/people/{subject}", get(persons::read))
        .route("/api/v1/people/{subject}/sign-out", post(persons::sign_out))
        .route("/api/v1/openapi.json", get(openapi::read))
        .merge(registry::routes())
        .route_layer(middleware::from_fn_with_state(admin.clone(), auth::authenticate));
    Router::new()
        .route("/healthz", get(status::health))
        .route("/readyz", get(status::readiness))
        .route("/metrics", get(status::metrics))
        .merge(with_token)
        .merge(crate::console::router(admin.clone()))
        .fallback(async || Problem::not_found(NO_ROUTE))
        .method_not_allowed_fallback(async |method: Method| {
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, format_args!("this path does not take {method}"))
        })
        .layer(middleware::from_fn(crate::console::stray::as_page))
        .layer(middleware::map_response(forbid_caching_and_sniffing))
        .with_state(admin)
}

pub(crate) async fn forbid_caching_and_sniffing(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
