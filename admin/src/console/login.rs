//! The sign-in page, signing in with a token, and signing out.

use std::{sync::Arc, time::Instant};

use askama::Template;
use axum::{
    Extension,
    body::Body,
    extract::{RawQuery, State},
    response::{IntoResponse, Redirect},
};
use config::Secret;
use http::{HeaderMap, StatusCode, header};

use super::{
    page_request::{self, PageResult, SignedIn, page_with_problem},
    params::Params,
    provider,
    session::LIFETIME,
    user::{close_sessions, person_cookie},
};
use crate::{
    Problem,
    auth::Role,
    extract::{Segment, read_body},
    listener::Peer,
    state::Admin,
};

#[derive(Template)]
#[template(path = "login.html")]
struct Login<'a> {
    next: &'a str,
    problem: Option<&'a Problem>,
    /// The link that signs a person in through the provider.
    provider: Option<String>,
}

pub(super) fn form(admin: &Admin, next: &str, problem: Option<&Problem>) -> PageResult {
    page_with_problem(problem, &Login { next, problem, provider: provider::link(admin, next) })
}

impl Admin {
    pub fn sign_in_link(&self) -> Result<Secret, Problem> {
        let token = self.gateway.config().admin_token().map_err(Problem::internal)?;
        let code = self.console.sessions.make_link(token, Instant::now()).map_err(Problem::internal)?;
        Ok(Secret::new(format!("{}/login/{}", self.console_url(), code.expose())))
    }
}

pub(super) async fn show(State(admin): State<Arc<Admin>>, RawQuery(query): RawQuery) -> PageResult {
    form(&admin, Params::parse(query.unwrap_or_default().as_bytes()).get("next"), None)
}

pub(super) async fn sign_in(
    State(admin): State<Arc<Admin>>,
    Extension(peer): Extension<Arc<Peer>>,
    headers: HeaderMap,
    body: Body,
) -> PageResult {
    page_request::check_origin(&headers)?;
    let fields = Params::parse(&read_body(body, &admin).await?);
    let sessions = &admin.console.sessions;
    let next = fields.get("next");
    let token = fields.get("token");
    if let Some(wait) = sessions.wait(peer.address, Instant::now()) {
        let seconds = wait.as_secs() + 1;
        let detail = format!("Too many failed sign-ins. Try again in {seconds}s.");
        let page = form(&admin, next, Some(&Problem::new(StatusCode::TOO_MANY_REQUESTS, detail)))?;
        return Ok(([(header::RETRY_AFTER, seconds)], page).into_response());
    }
    let Some(role) = admin.role_of(token.as_bytes()) else {
        sessions.note_failure(peer.address, Instant::now());
        tracing::info!(address = %peer.address, "a sign-in to the console failed");
        let problem = Problem::new(StatusCode::UNAUTHORIZED, "That is neither the admin nor the viewer token.");
        return form(&admin, next, Some(&problem));
    };
    start_session(&admin, role, Secret::new(token), &peer, &headers, next)
}

pub(super) async fn follow_link(
    State(admin): State<Arc<Admin>>,
    Extension(peer): Extension<Arc<Peer>>,
    Segment(code): Segment,
    headers: HeaderMap,
) -> PageResult {
    let token = admin.console.sessions.use_link(&code, Instant::now());
    match token.and_then(|token| Some((admin.role_of(token.expose().as_bytes())?, token))) {
        Some((role, token)) => start_session(&admin, role, token, &peer, &headers, "/?range=5m"),
        None => {
            let detail = "That link has been used or has expired. Sign in with a token.";
            form(&admin, "", Some(&Problem::new(StatusCode::UNAUTHORIZED, detail)))
        }
    }
}

pub(super) async fn sign_out(v: SignedIn, Extension(peer): Extension<Arc<Peer>>, headers: HeaderMap) -> PageResult {
    let closed = close_sessions(&v.admin, &headers).await;
    if v.user.person.is_none() {
        return Ok(([(header::SET_COOKIE, cookie(&peer, &headers, "", 0))], Redirect::to("/login")).into_response());
    }
    // The cookie goes even while the store is down, for the sake of a shared computer.
    let answer = match closed {
        Ok(()) => Redirect::to("/login").into_response(),
        Err(_) => {
            let detail = "This browser is signed out. The store is down, so a copy of its cookie would still work.";
            form(&v.admin, "", Some(&Problem::unavailable(detail)))?
        }
    };
    Ok((person_cookie(&v.admin).set(None), answer).into_response())
}

fn start_session(admin: &Admin, role: Role, token: Secret, peer: &Peer, headers: &HeaderMap, next: &str) -> PageResult {
    let value = admin.console.sessions.open(role, token, Instant::now()).map_err(Problem::internal)?;
    let cookie = cookie(peer, headers, value.expose(), LIFETIME.as_secs());
    Ok(([(header::SET_COOKIE, cookie)], Redirect::to(own_page(next))).into_response())
}

/// `next` if it is a page of the console, and else the overview.
pub(super) fn own_page(next: &str) -> &str {
    const LONGEST: usize = 4096;
    let is_local = next.starts_with('/')
        && !next.starts_with("//")
        && next.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    if is_local && next.len() <= LONGEST { next } else { "/" }
}

/// The `Set-Cookie` value of a session. It is `SameSite=Lax`, so that a link in a ticket opens signed in; no `GET`
/// changes anything.
fn cookie(peer: &Peer, headers: &HeaderMap, value: &str, seconds: u64) -> String {
    let says_https = |name| page_request::text(headers, name).is_some_and(|text| text.starts_with("https"));
    let secure = if peer.has_tls || says_https("origin") || says_https("x-forwarded-proto") { "; Secure" } else { "" };
    format!("{}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}", page_request::cookie_name(headers))
}
