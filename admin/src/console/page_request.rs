//! A request for a page by someone who is signed in: the guard that admits it, and the ways to answer it.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use askama::Template;
use axum::{
    Extension,
    body::Body,
    extract::{Request, State},
    middleware::Next,
    response::{Html, IntoResponse, Redirect, Response},
};
use http::{HeaderMap, StatusCode, header};

use super::{login, params::Params, user::User};
use crate::{
    Problem,
    auth::{Administrator, Role},
    extract::read_body,
    form::{self, Notice},
    human,
    listener::Peer,
    state::Admin,
};

/// Extracts the request that [`guard`] has admitted.
pub(super) type SignedIn = Extension<Arc<PageRequest>>;
/// What a page's handler returns. [`guard`] renders a problem as a page.
pub(super) type PageResult = Result<Response, Problem>;

/// One request for a page, with its session. Every page's template has it as `v`.
pub(super) struct PageRequest {
    pub admin: Arc<Admin>,
    pub path: String,
    pub query: Params,
    /// Empty unless this is a `POST`.
    pub form: Params,
    pub notice: Option<Notice>,
    pub user: User,
    /// What this page's forms send as `once`. A refresh has none, so that what it shows changes only with the facts.
    pub once: String,
}

impl PageRequest {
    pub fn is_admin(&self) -> bool {
        self.user.role == Role::Admin
    }

    /// Whether a page that is already open has asked for its live parts.
    pub fn is_refresh(&self) -> bool {
        self.once.is_empty()
    }

    pub fn csrf(&self) -> &str {
        self.user.csrf.expose()
    }

    /// Where in the navigation the page belongs.
    pub fn section(&self) -> &str {
        match self.path.trim_start_matches("/new").split('/').nth(1).unwrap_or_default() {
            "timeline" => "logs",
            "source" | "review" => "sources",
            "key" | "grant" | "grants" | "matrix" => "keys",
            section => section,
        }
    }

    /// The navigation leaves out what this gateway has no use for.
    pub fn has_section(&self, section: &str) -> bool {
        match section {
            "people" => self.admin.gateway.people().is_some(),
            "approvals" => self.admin.gateway.config().approval_grants().next().is_some(),
            _ => true,
        }
    }

    /// Whether this page offers edits that a replica refuses.
    pub fn edits_are_refused(&self) -> bool {
        let config = self.admin.gateway.config();
        let is_about_keys = self.path.starts_with("/keys") || ["/new/key", "/matrix"].contains(&&*self.path);
        self.is_admin()
            && ["sources", "keys"].contains(&self.section())
            && config.cluster.is_some()
            && !(is_about_keys && config.store.url.is_some())
    }

    /// This replica's name, if there are others and its audit log lacks their rows.
    pub fn lone_log(&self) -> Option<Arc<str>> {
        let config = self.admin.gateway.config();
        (config.cluster.is_some() && config.audit.clickhouse.is_none()).then(|| config.audit.node.clone())
    }

    pub fn live_faults(&self) -> usize {
        self.admin.gateway.chaos.list().len()
    }

    /// Ends a change: redirects to `path`, whose page shows `text`.
    pub fn finish(&self, path: &str, text: impl Into<String>) -> PageResult {
        self.finish_with(path, Notice::new(text))
    }

    /// As [`Self::finish`], with a notice that may hold a new key. [`guard`] keeps it for the next page.
    pub fn finish_with(&self, path: &str, notice: Notice) -> PageResult {
        Ok((Extension(notice), Redirect::to(path)).into_response())
    }
}

pub(super) fn page(template: &impl Template) -> PageResult {
    page_with_problem(None, template)
}

/// Renders a page that may show `problem` beside the form that caused it. The response then has the problem's status.
pub(super) fn page_with_problem(problem: Option<&Problem>, template: &impl Template) -> PageResult {
    let html = template.render().map_err(Problem::internal)?;
    Ok((problem.map_or(StatusCode::OK, Problem::status_code), Html(html)).into_response())
}

/// Browsers send a host's cookies to all its ports, so the name tells two gateways on one machine apart.
pub(super) fn cookie_name(headers: &HeaderMap) -> String {
    let port = text(headers, "host").and_then(|host| host.rsplit_once(':')?.1.parse::<u16>().ok());
    port.map_or_else(|| "toolweir".into(), |port| format!("toolweir-{port}"))
}

pub(crate) fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// The values of the cookies of this name.
pub(crate) fn cookies<'a>(headers: &'a HeaderMap, name: &'a str) -> impl Iterator<Item = &'a [u8]> {
    let all = headers.get_all(header::COOKIE).iter().flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
    all.filter_map(move |cookie| cookie.trim_ascii().strip_prefix(name.as_bytes())?.strip_prefix(b"="))
}

/// Refuses a form that the browser says was sent from another origin.
pub(crate) fn check_origin(headers: &HeaderMap) -> Result<(), Problem> {
    let is_ours = match (text(headers, "sec-fetch-site"), text(headers, "origin")) {
        (Some(site), _) => matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => origin.split_once("://").is_some_and(|(_, host)| Some(host) == text(headers, "host")),
        (None, None) => true,
    };
    is_ours.then_some(()).ok_or_else(|| Problem::new(StatusCode::FORBIDDEN, "this form was sent from another site"))
}

#[derive(Template)]
#[template(path = "problem.html")]
struct ProblemPage<'a> {
    v: &'a PageRequest,
    problem: &'a Problem,
}

/// The middleware before every page. Only an admin's own form gets past it as a `POST`.
pub(super) async fn guard(
    State(admin): State<Arc<Admin>>,
    Extension(peer): Extension<Arc<Peer>>,
    request: Request,
    next: Next,
) -> PageResult {
    let (mut parts, body) = request.into_parts();
    let path = parts.uri.path().to_owned();
    let is_read = parts.method.is_safe();
    let query = Params::parse(parts.uri.query().unwrap_or_default().as_bytes());
    let back = || Some(query.at(&path)).filter(|back| is_read && back != "/").unwrap_or_default();
    let user = match User::find(&admin, &parts.headers).await {
        Ok(Some(user)) => user,
        Ok(None) => {
            let next = if is_read || path == "/logout" { back() } else { login::after_unsent(&path, &parts.headers) };
            return Ok(Redirect::to(&Params::default().with("next", next).at("/login")).into_response());
        }
        Err(problem) => return login::form(&admin, &back(), Some(&problem)),
    };
    peer.is_authenticated.store(true, Relaxed);
    let form = if is_read { Params::default() } else { Params::parse(&read_body(body, &admin).await?) };
    // A page that refreshes itself in another tab must not swallow the notice.
    let takes_notice = is_read && !parts.headers.contains_key("x-refresh");
    let notice =
        if takes_notice { admin.forms.notices.take(&admin.gateway.store, &user.as_sender()).await } else { None };
    let once = if is_read && !takes_notice { String::new() } else { form::page_id()? };
    let page_request = Arc::new(PageRequest { admin: admin.clone(), path, query, form, notice, user, once });
    let response = if let Some(Err(problem)) = (!is_read).then(|| check_form(&page_request, &parts.headers)) {
        problem.into_response()
    } else {
        if page_request.is_admin() {
            parts.extensions.insert(Administrator::at(&peer, page_request.user.person.as_ref()));
        }
        parts.extensions.insert(page_request.user.role);
        parts.extensions.insert(page_request.clone());
        let answer = next.run(Request::from_parts(parts, Body::empty()));
        let PageRequest { user, path, query, form, .. } = &*page_request;
        if !is_read {
            form::act_once(&admin, user.as_sender(), (path, form), answer).await
        } else if query.find(login::UNSENT).is_some() {
            admin.forms.notices.leave(&admin.gateway.store, &user.as_sender(), unsent(&page_request)).await;
            Redirect::to(login::own_page(&query.without(&[login::UNSENT]).at(path))).into_response()
        } else {
            answer.await
        }
    };
    match response.extensions().get::<Problem>() {
        Some(problem) => page_with_problem(Some(problem), &ProblemPage { v: &page_request, problem }),
        None => Ok(response),
    }
}

/// For someone who sent a form after their session had ended, and has signed in again.
fn unsent(v: &PageRequest) -> Notice {
    let faults = Some(v.live_faults()).filter(|faults| *faults > 0 && v.section() == "chaos");
    let faults = faults.map(|faults| format!(" Chaos is still active, with {}.", human::count(faults, "live fault")));
    Notice::warning(format!("Your session had ended, so what you sent changed nothing.{}", faults.unwrap_or_default()))
}

fn check_form(page_request: &PageRequest, headers: &HeaderMap) -> Result<(), Problem> {
    check_origin(headers)?;
    let refused = |why| Err(Problem::new(StatusCode::FORBIDDEN, why));
    if !page_request.user.csrf.is(page_request.form.get("csrf").as_bytes()) {
        return refused(
            "this form is from an earlier sign-in, so nothing was changed: go back, reload the page and try again",
        );
    }
    if !page_request.is_admin() && page_request.path != "/logout" {
        return refused("a viewer can look, but not change: sign in as an administrator");
    }
    Ok(())
}
