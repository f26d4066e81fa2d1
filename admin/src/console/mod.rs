//! The console: pages rendered here, on the same functions as the API. `page_request` guards all but sign-in and the
//! assets.

mod approvals;
pub(crate) mod assets;
mod banner;
mod call;
mod chaos;
mod chart;
mod editor;
mod failing;
mod figures;
mod grants;
mod keys;
mod login;
pub(crate) mod logs;
mod matrix;
mod overview;
pub(crate) mod page_request;
pub(crate) mod params;
mod persons;
mod provider;
mod review;
mod running;
mod session;
mod sources;
pub(crate) mod stray;
mod tail;
mod timeline;
mod user;
mod wizard;
mod word_diff;

use std::sync::Arc;

use axum::{
    Router, middleware,
    response::Response,
    routing::{get, post},
};
use http::{HeaderValue, header};

pub(crate) use self::provider::CALLBACK;
use self::{figures::FiguresCache, session::Sessions};
use crate::{api, state::Admin};

const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// What the console keeps in memory. People's sessions are in the store.
#[derive(Default)]
pub(crate) struct Console {
    sessions: Sessions,
    figures: FiguresCache,
}

pub(crate) fn router(admin: Arc<Admin>) -> Router<Arc<Admin>> {
    let signed_in = Router::new()
        .route("/", get(overview::show))
        .route("/banner", get(banner::show))
        .route("/logout", post(login::sign_out))
        .route("/logs", get(logs::list))
        .route("/logs/export", get(api::export))
        .route("/logs/running", get(running::show))
        .route("/logs/{id}", get(call::show))
        .route("/timeline", get(timeline::show))
        .route("/sources", get(sources::list))
        .route("/sources/{name}", get(sources::show))
        .route("/sources/{name}/connection", get(sources::connection))
        .route("/sources/{name}/edit", get(wizard::edit).post(wizard::edit))
        .route("/sources/{name}/switch", post(sources::switch))
        .route("/sources/{name}/delete", post(sources::delete))
        .route("/review", get(review::show).post(review::approve))
        .route("/keys", get(keys::list))
        .route("/keys/{name}", get(keys::show))
        .route("/keys/{name}/edit", get(keys::edit).post(keys::edit))
        .route("/keys/{name}/rotate", post(keys::rotate))
        .route("/keys/{name}/revoke", post(keys::revoke))
        .route("/keys/{name}/delete", post(keys::delete))
        .route("/grants", get(grants::list))
        .route("/grants/{name}", get(grants::edit).post(grants::edit))
        .route("/grants/{name}/delete", post(grants::delete))
        .route("/approvals", get(approvals::list))
        .route("/approvals/{id}", get(approvals::show))
        .route("/approvals/{id}/approve", post(approvals::decide::<true>))
        .route("/approvals/{id}/reject", post(approvals::decide::<false>))
        .route("/people", get(persons::list))
        .route("/people/{subject}", get(persons::show))
        .route("/people/{subject}/sign-out", post(persons::sign_out))
        .route("/new/source", get(wizard::add).post(wizard::add))
        .route("/new/key", get(keys::add).post(keys::add))
        .route("/new/grant", get(grants::add).post(grants::add))
        .route("/matrix", get(matrix::show))
        .route("/matrix/why", get(matrix::explain))
        .route("/chaos", get(chaos::show).post(chaos::add))
        .route("/chaos/clear", post(chaos::clear))
        .route("/chaos/{id}/remove", post(chaos::remove))
        .route_layer(middleware::from_fn_with_state(admin, page_request::guard));
    let open = Router::new()
        .route("/login", get(login::show).post(login::sign_in))
        .route(provider::START, get(provider::set_out))
        .route(CALLBACK, get(provider::come_back))
        .route("/login/{code}", get(login::follow_link));
    open.merge(assets::router()).merge(signed_in).layer(middleware::map_response(add_security_headers))
}

async fn add_security_headers(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(CONTENT_SECURITY_POLICY));
    headers.insert(header::REFERRER_POLICY, HeaderValue::from_static("same-origin"));
    headers.insert("cross-origin-opener-policy", HeaderValue::from_static("same-origin"));
    response
}
