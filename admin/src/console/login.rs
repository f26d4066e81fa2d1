//! Signing in and out.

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
    params::Params,
    session::LIFETIME,
    visit::{self, Answer, Guest, page_after},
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
}

fn form(next: &str, problem: Option<&Problem>) -> Answer {
    page_after(problem, &Login { next, problem })
}

impl Admin {
    pub fn sign_in_link(&self) -> Result<Secret, Problem> {
        let token = self.gateway.config().admin_token().map_err(Problem::internal)?;
        let code = self.console.sessions.make_link(token, Instant::now()).map_err(Problem::internal)?;
        Ok(Secret::new(format!("{}/login/{}", self.endpoints.admin, code.expose())))
    }
}

pub(super) async fn show(RawQuery(query): RawQuery) -> Answer {
    form(Params::parse(query.unwrap_or_default().as_bytes()).get("next"), None)
}

pub(super) async fn sign_in(
    State(admin): State<Arc<Admin>>,
    Extension(peer): Extension<Arc<Peer>>,
    headers: HeaderMap,
    body: Body,
) -> Answer {
    visit::check_origin(&headers)?;
    let fields = Params::parse(&read_body(body, &admin).await?);
    let (sessions, next, token) = (&admin.console.sessions, fields.get("next"), fields.get("token"));
    if let Some(wait) = sessions.wait(peer.address, Instant::now()) {
        let seconds = wait.as_secs() + 1;
        let detail = format!("Too many failed sign-ins. Try again in {seconds}s.");
        let page = form(next, Some(&Problem::new(StatusCode::TOO_MANY_REQUESTS, detail)))?;
        return Ok(([(header::RETRY_AFTER, seconds)], page).into_response());
    }
    let Some(role) = admin.role_of(token.as_bytes()) else {
        sessions.note_failure(peer.address, Instant::now());
        tracing::info!(address = %peer.address, "a sign-in to the console failed");
        let problem = Problem::new(StatusCode::UNAUTHORIZED, "That is neither the admin nor the viewer token.");
        return form(next, Some(&problem));
    };
    enter(&admin, role, Secret::new(token), &headers, next)
}

pub(super) async fn follow_link(State(admin): State<Arc<Admin>>, Segment(code): Segment, headers: HeaderMap) -> Answer {
    let token = admin.console.sessions.use_link(&code, Instant::now());
    match token.and_then(|token| Some((admin.role_of(token.expose().as_bytes())?, token))) {
        Some((role, token)) => enter(&admin, role, token, &headers, "/?range=5m"),
        None => {
            let detail = "That link has been used or has expired. Sign in with a token.";
            form("", Some(&Problem::new(StatusCode::UNAUTHORIZED, detail)))
        }
    }
}

pub(super) async fn sign_out(v: Guest, headers: HeaderMap) -> Answer {
    v.sign_out();
    Ok(([(header::SET_COOKIE, cookie(&headers, "", 0))], Redirect::to("/login")).into_response())
}

fn enter(admin: &Admin, role: Role, token: Secret, headers: &HeaderMap, next: &str) -> Answer {
    let value = admin.console.sessions.open(role, token, Instant::now()).map_err(Problem::internal)?;
    let is_local = next.starts_with('/')
        && !next.starts_with("//")
        && next.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    let cookie = cookie(headers, value.expose(), LIFETIME.as_secs());
    Ok(([(header::SET_COOKIE, cookie)], Redirect::to(if is_local { next } else { "/" })).into_response())
}

/// `Lax`, so that a link in a ticket opens signed in. No `GET` changes anything.
fn cookie(headers: &HeaderMap, value: &str, seconds: u64) -> String {
    let says_https = |name| visit::text(headers, name).is_some_and(|text| text.starts_with("https"));
    let secure = if says_https("origin") || says_https("x-forwarded-proto") { "; Secure" } else { "" };
    format!("{}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}", visit::cookie_name(headers))
}
