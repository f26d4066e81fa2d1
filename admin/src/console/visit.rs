//! One request by someone who is signed in: the guard that admits it, and the ways to answer it.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Instant,
};

use askama::Template;
use axum::{
    Extension,
    body::Body,
    extract::{Request, State},
    middleware::Next,
    response::{Html, IntoResponse, Redirect, Response},
};
use config::KeyHash;
use http::{HeaderMap, StatusCode, header};

use super::{
    params::Params,
    session::{Notice, Session},
};
use crate::{
    Problem,
    auth::{Administrator, Role},
    extract::read_body,
    listener::Peer,
    state::Admin,
};

pub(super) type Guest = Extension<Arc<Visit>>;
/// The guard turns a problem into a page.
pub(super) type Answer = Result<Response, Problem>;

/// Every page's template has it as `v`.
pub(super) struct Visit {
    pub admin: Arc<Admin>,
    pub path: String,
    pub query: Params,
    /// Empty unless this is a `POST`.
    pub form: Params,
    pub notice: Option<Notice>,
    id: KeyHash,
    session: Session,
}

impl Visit {
    pub fn is_admin(&self) -> bool {
        self.session.role == Role::Admin
    }

    pub fn csrf(&self) -> &str {
        self.session.csrf.expose()
    }

    /// Where in the navigation the page belongs.
    pub fn section(&self) -> &str {
        match self.path.trim_start_matches("/new").split('/').nth(1).unwrap_or_default() {
            "source" | "review" => "sources",
            "key" | "grant" | "grants" | "matrix" => "keys",
            section => section,
        }
    }

    /// Whether this page offers edits that a replica refuses.
    pub fn edits_in_vain(&self) -> bool {
        self.is_admin()
            && ["sources", "keys"].contains(&self.section())
            && self.admin.gateway.config().cluster.is_some()
    }

    pub fn live_faults(&self) -> usize {
        self.admin.gateway.faults().len()
    }

    /// Ends a change: the browser goes to `path`, where it is told `text`.
    pub fn done(&self, path: &str, text: impl Into<String>) -> Answer {
        self.tell(path, Notice { text: text.into(), key: None })
    }

    pub fn tell(&self, path: &str, notice: Notice) -> Answer {
        self.admin.console.sessions.swap_notice(self.id, Some(notice));
        Ok(Redirect::to(path).into_response())
    }

    pub fn sign_out(&self) {
        self.admin.console.sessions.close(self.id);
    }
}

pub(super) fn page(template: &impl Template) -> Answer {
    page_after(None, template)
}

/// A page that shows `problem` beside the form that caused it has its status.
pub(super) fn page_after(problem: Option<&Problem>, template: &impl Template) -> Answer {
    let html = template.render().map_err(Problem::internal)?;
    Ok((problem.map_or(StatusCode::OK, Problem::status_code), Html(html)).into_response())
}

/// Browsers send a host's cookies to all its ports, so the name tells two gateways on one machine apart.
pub(super) fn cookie_name(headers: &HeaderMap) -> String {
    let port = text(headers, "host").and_then(|host| host.rsplit_once(':')?.1.parse::<u16>().ok());
    port.map_or_else(|| "toolweir".into(), |port| format!("toolweir-{port}"))
}

pub(super) fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// Refuses a form that the browser says was sent from another origin.
pub(super) fn check_origin(headers: &HeaderMap) -> Result<(), Problem> {
    let is_ours = match (text(headers, "sec-fetch-site"), text(headers, "origin")) {
        (Some(site), _) => matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => origin.split_once("://").is_some_and(|(_, host)| Some(host) == text(headers, "host")),
        (None, None) => true,
    };
    is_ours.then_some(()).ok_or_else(|| Problem::new(StatusCode::FORBIDDEN, "this form was sent from another site"))
}

fn find_session(admin: &Admin, headers: &HeaderMap) -> Option<(KeyHash, Session)> {
    let (name, sessions) = (cookie_name(headers), &admin.console.sessions);
    let cookies = headers.get_all(header::COOKIE).iter().flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
    let values = cookies.filter_map(|cookie| cookie.trim_ascii().strip_prefix(name.as_bytes())?.strip_prefix(b"="));
    let (id, session) = values.map(KeyHash::of).find_map(|id| Some((id, sessions.find(id, Instant::now())?)))?;
    if admin.role_of(session.token.expose().as_bytes()) != Some(session.role) {
        sessions.close(id);
        return None;
    }
    Some((id, session))
}

#[derive(Template)]
#[template(path = "problem.html")]
struct ProblemPage<'a> {
    v: &'a Visit,
    problem: &'a Problem,
}

/// The middleware before every page. Only an admin's own form gets past it as a `POST`.
pub(super) async fn guard(
    State(admin): State<Arc<Admin>>,
    Extension(peer): Extension<Arc<Peer>>,
    request: Request,
    next: Next,
) -> Answer {
    let (mut parts, body) = request.into_parts();
    let (path, is_read) = (parts.uri.path().to_owned(), parts.method.is_safe());
    let query = Params::parse(parts.uri.query().unwrap_or_default().as_bytes());
    let Some((id, session)) = find_session(&admin, &parts.headers) else {
        let back = Some(query.at(&path)).filter(|back| is_read && back != "/").unwrap_or_default();
        return Ok(Redirect::to(&Params::default().with("next", back).at("/login")).into_response());
    };
    peer.is_known.store(true, Relaxed);
    let form = if is_read { Params::default() } else { Params::parse(&read_body(body, &admin).await?) };
    // A page that refreshes itself in another tab must not swallow the notice.
    let takes_notice = is_read && !parts.headers.contains_key("x-refresh");
    let notice = takes_notice.then(|| admin.console.sessions.swap_notice(id, None)).flatten();
    let visit = Arc::new(Visit { admin, path, query, form, notice, id, session });
    let response = if let Some(Err(problem)) = (!is_read).then(|| check_form(&visit, &parts.headers)) {
        problem.into_response()
    } else {
        if visit.is_admin() {
            parts.extensions.insert(Administrator::at(&peer));
        }
        parts.extensions.insert(visit.clone());
        next.run(Request::from_parts(parts, Body::empty())).await
    };
    match response.extensions().get::<Problem>() {
        Some(problem) => page_after(Some(problem), &ProblemPage { v: &visit, problem }),
        None => Ok(response),
    }
}

fn check_form(visit: &Visit, headers: &HeaderMap) -> Result<(), Problem> {
    check_origin(headers)?;
    let refused = |why| Err(Problem::new(StatusCode::FORBIDDEN, why));
    if !visit.session.csrf.is(visit.form.get("csrf").as_bytes()) {
        return refused("this form is from an earlier sign-in: go back, reload the page and try again");
    }
    if !visit.is_admin() && visit.path != "/logout" {
        return refused("a viewer can look, but not change: sign in with the admin token");
    }
    Ok(())
}
