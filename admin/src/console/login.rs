//! The sign-in page, signing in with a token, and signing out.

use std::{sync::Arc, time::Instant};

use askama::Template;
use axum::{
    Extension,
    body::Body,
    extract::{RawQuery, State},
    response::{AppendHeaders, IntoResponse, Redirect},
};
use config::Secret;
use http::{HeaderMap, StatusCode, Uri, header};

use super::{
    page_request::{self, PageResult, SignedIn},
    params::Params,
    provider,
    session::LIFETIME,
    user::{close_sessions, person_cookie},
};
use crate::{
    Problem,
    auth::Role,
    extract::{Segment, read_body},
    form::Mistakes,
    listener::Peer,
    state::Admin,
};

/// In a page's query, it says that a form from there was turned away because its session had ended.
pub(super) const UNSENT: &str = "unsent";

#[derive(Template)]
#[template(path = "login.html")]
struct Login<'a> {
    next: &'a str,
    mistakes: &'a Mistakes,
    /// The link that signs a person in through the provider.
    provider: Option<String>,
}

impl Login<'_> {
    fn is_after_unsent(&self) -> bool {
        Params::parse(self.next.split_once('?').unwrap_or_default().1.as_bytes()).find(UNSENT).is_some()
    }
}

pub(super) fn form(admin: &Admin, next: &str, problem: Option<&Problem>) -> PageResult {
    render(admin, next, &problem.cloned().map(Mistakes::from).unwrap_or_default())
}

fn render(admin: &Admin, next: &str, mistakes: &Mistakes) -> PageResult {
    mistakes.page(&Login { next, mistakes, provider: provider::link(admin, next) })
}

/// Where to go after signing in, for someone whose form for `path` came too late.
pub(super) fn after_unsent(path: &str, headers: &HeaderMap) -> String {
    // The banner's Clear all is on every page, but only one lists the faults that are still there.
    let from = page_request::text(headers, "referer").filter(|_| !path.starts_with("/chaos"));
    let from = from.and_then(|url| url.parse::<Uri>().ok());
    // A form that came back with a mistake may be at an address that has no page.
    let section = format!("/{}", path.split('/').nth(1).filter(|first| *first != "new").unwrap_or_default());
    let from = from.filter(|from| from.path() != path || path.starts_with("/new/") || path.ends_with("/edit"));
    let query = Params::parse(from.as_ref().and_then(Uri::query).unwrap_or_default().as_bytes());
    query.with(UNSENT, 1).at(from.as_ref().map_or(&section, |from| from.path()))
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
        let page = render(&admin, next, &Mistakes::at("token", detail).with_status(StatusCode::TOO_MANY_REQUESTS))?;
        return Ok(([(header::RETRY_AFTER, seconds)], page).into_response());
    }
    let Some(role) = admin.role_of(token.as_bytes()) else {
        sessions.note_failure(peer.address, Instant::now());
        tracing::info!(address = %peer.address, "a sign-in to the console failed");
        let mistakes = Mistakes::at("token", "That is neither the admin nor the viewer token.");
        return render(&admin, next, &mistakes.with_status(StatusCode::UNAUTHORIZED));
    };
    start_session(&admin, role, Secret::new(token), &peer, &headers, next).await
}

pub(super) async fn follow_link(
    State(admin): State<Arc<Admin>>,
    Extension(peer): Extension<Arc<Peer>>,
    Segment(code): Segment,
    headers: HeaderMap,
) -> PageResult {
    let token = admin.console.sessions.use_link(&code, Instant::now());
    match token.and_then(|token| Some((admin.role_of(token.expose().as_bytes())?, token))) {
        Some((role, token)) => start_session(&admin, role, token, &peer, &headers, "/?range=5m").await,
        None => {
            let detail = "That link has been used or has expired. Sign in with a token.";
            form(&admin, "", Some(&Problem::new(StatusCode::UNAUTHORIZED, detail)))
        }
    }
}

pub(super) async fn sign_out(v: SignedIn, Extension(peer): Extension<Arc<Peer>>, headers: HeaderMap) -> PageResult {
    let closed = close_sessions(&v.admin, &headers).await;
    // The cookies go even while the store is down, for the sake of a shared computer.
    let answer = match closed {
        Ok(()) => Redirect::to("/login").into_response(),
        Err(_) => {
            let detail = "This browser is signed out. The store is down, so a copy of its cookie would still work.";
            form(&v.admin, "", Some(&Problem::unavailable(detail)))?
        }
    };
    let [of_person] = person_cookie(&v.admin).set(None);
    Ok((AppendHeaders([(header::SET_COOKIE, cookie(&peer, &headers, "", 0)), of_person]), answer).into_response())
}

async fn start_session(
    admin: &Admin,
    role: Role,
    token: Secret,
    peer: &Peer,
    headers: &HeaderMap,
    next: &str,
) -> PageResult {
    // The new cookie replaces the old, whose session no sign-out could then find. A token must work while the store is
    // down; a person's cookie stays in the browser, so signing out tries it again.
    _ = close_sessions(admin, headers).await;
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
