//! Signing in to the console through the company's provider.

use std::sync::Arc;

use axum::{
    Extension,
    extract::{RawQuery, State},
    response::{IntoResponse, Redirect},
};
use gateway::Operator;
use http::HeaderMap;
use people::{People, Place, Purpose, Returned};

use super::{
    login::{form, own_page},
    page_request::PageResult,
    params::Params,
    user::{close_sessions, person_cookie, role_of},
};
use crate::{Problem, cookie::SiteCookie, listener::Peer, state::Admin};

pub(super) const START: &str = "/login/provider";
/// Where the provider sends browsers back to.
pub(crate) const CALLBACK: &str = "/login/callback";

impl Admin {
    /// `None` unless some people may sign in to the console.
    pub fn console_people(&self) -> Option<Arc<People>> {
        self.gateway.people().filter(|it| !it.settings().admins.is_empty() || !it.settings().viewers.is_empty())
    }
}

/// It names the console's own address, since the provider's answer counts only with a cookie that was set there. It is a
/// link and no form, whose redirect to the provider `form-action` would stop.
pub(super) fn link(admin: &Admin, next: &str) -> Option<String> {
    admin.console_people().map(|_| admin.console_url() + &Params::default().with("next", next).at(START))
}

pub(super) async fn set_out(
    State(admin): State<Arc<Admin>>,
    Extension(peer): Extension<Arc<Peer>>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
) -> PageResult {
    let query = Params::parse(query.unwrap_or_default().as_bytes());
    let next = own_page(query.get("next"));
    let setting_out = async {
        let (people, cookie) = (people(&admin)?, browser_cookie(&admin));
        let browser = cookie.read_or_generate(&headers)?;
        let (purpose, address) = (Purpose::Page(next.into()), peer.address.to_string());
        let url = people.begin(purpose, &(admin.console_url() + CALLBACK), &browser, &address).await?;
        Ok((cookie.set(Some(&browser)), Redirect::to(&url)).into_response())
    };
    setting_out.await.or_else(|problem| form(&admin, next, Some(&problem)))
}

pub(super) async fn come_back(
    State(admin): State<Arc<Admin>>,
    Extension(peer): Extension<Arc<Peer>>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
) -> PageResult {
    let outcome = sign_in(&admin, &peer.address.to_string(), &query.unwrap_or_default(), &headers).await;
    outcome.or_else(|problem| form(&admin, "", Some(&problem)))
}

async fn sign_in(admin: &Admin, address: &str, query: &str, headers: &HeaderMap) -> PageResult {
    let people = people(admin)?;
    let browser = browser_cookie(admin).read(headers);
    let (person, next) =
        match people.finish(query, &(admin.console_url() + CALLBACK), browser.as_ref(), address).await? {
            Returned::SignedIn(person, Purpose::Page(next)) => (person, next),
            Returned::SignedIn(..) => return Err(Problem::bad_request("this sign-in was not started at the console")),
            Returned::Again(url) => return Ok(Redirect::to(&url).into_response()),
            Returned::Failed(error, _) => return Err(error.into()),
        };
    let subject = &person.subject;
    let role = role_of(&person, &people)
        .inspect_err(|_| tracing::info!(subject, "someone with no role came to the console"))?;
    close_sessions(admin, headers).await?;
    let cookie = people.open_browser(&person, Place::Console).await?;
    // An administrator must be able to get in when the audit log is what needs mending.
    let (by, detail) = (Operator { actor: subject, address }, format!("signed in to the console as {}", role.as_str()));
    if let Err(error) = admin.gateway.changes.record(by, "console/sign-in", "", &detail).await {
        tracing::error!(%error, subject, "a sign-in to the console could not be recorded");
    }
    Ok((person_cookie(admin).set(Some(&cookie)), Redirect::to(own_page(&next))).into_response())
}

fn people(admin: &Admin) -> Result<Arc<People>, Problem> {
    let nobody =
        || Problem::not_found("nobody signs in here through a provider until `oauth.admins` or `oauth.viewers` is set");
    admin.console_people().ok_or_else(nobody)
}

fn browser_cookie(admin: &Admin) -> SiteCookie {
    SiteCookie::new(&admin.console_url(), "console-browser")
}
