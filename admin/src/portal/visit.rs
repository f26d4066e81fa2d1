//! The browser's cookies, and the person who is signed in with them.

use std::sync::Arc;

use axum::{
    body::Body,
    extract::{FromRequestParts, Request, State},
    middleware::Next,
    response::{IntoResponse, Redirect, Response},
};
use config::{KeyHash, Secret};
use gateway::Visitor;
use http::{HeaderMap, HeaderName, StatusCode, request::Parts};
use people::{People, Person, Place, Purpose, Site};

use super::{
    CALLBACK,
    trouble::{Page, Trouble},
};
use crate::{
    Problem,
    console::{page_request::check_origin, params::Params},
    cookie::{SiteCookie, csrf_token},
    extract::read_body,
    form::{self, Sender},
    state::Admin,
};

const MAX_TARGET: usize = 2000;

/// The portal's cookies.
#[derive(Clone, Copy)]
pub(super) enum Cookie {
    /// Random, and set before anyone has signed in. Consent and the provider's answer count only with it.
    Browser,
    Session,
}

impl Cookie {
    fn of(self, site: &Site) -> SiteCookie {
        let word = match self {
            Self::Browser => "browser",
            Self::Session => "me",
        };
        SiteCookie::new(site.endpoint(), word)
    }

    pub fn read(self, site: &Site, headers: &HeaderMap) -> Option<Secret> {
        self.of(site).read(headers)
    }

    /// With `None`, removes it.
    pub fn set(self, site: &Site, value: Option<&Secret>) -> [(HeaderName, String); 1] {
        self.of(site).set(value)
    }
}

pub(super) fn browser(site: &Site, headers: &HeaderMap) -> Result<Secret, Problem> {
    Cookie::Browser.of(site).read_or_generate(headers)
}

pub(super) fn check_form(headers: &HeaderMap, form: &Params, expected: Option<Secret>) -> Result<(), Problem> {
    check_origin(headers)?;
    let stale = || {
        Problem::new(
            StatusCode::FORBIDDEN,
            "this form is out of date, or the browser keeps no cookies: go back, reload the page and try again",
        )
    };
    expected.filter(|token| token.is(form.get("csrf").as_bytes())).map(drop).ok_or_else(stale)
}

/// Sends the browser to the provider.
pub(super) async fn to_provider(visitor: &Visitor, purpose: Purpose, headers: &HeaderMap) -> Page {
    let site = visitor.people.site();
    let browser = browser(site, headers)?;
    let url = visitor.people.begin(purpose, &site.url(CALLBACK), &browser, &visitor.address).await?;
    Ok((Cookie::Browser.set(site, Some(&browser)), Redirect::to(&url)).into_response())
}

/// A request by someone who is signed in. A `GET` by anyone else goes to the provider first, and then comes back. A
/// `POST` gets this far only from one of the session's own forms.
#[derive(Clone)]
pub(super) struct Visit {
    pub admin: Arc<Admin>,
    pub visitor: Visitor,
    pub person: Person,
    pub query: Params,
    /// Empty unless this is a `POST`.
    pub form: Params,
    /// The session's cookie.
    pub cookie: Secret,
    /// What this page's forms send as `once`.
    pub once: String,
}

impl Visit {
    pub fn people(&self) -> &Arc<People> {
        &self.visitor.people
    }

    pub fn site(&self) -> &Site {
        self.people().site()
    }

    pub fn csrf(&self) -> String {
        csrf_token(&self.cookie, "").expose().into()
    }

    pub fn as_sender(&self) -> Sender {
        Sender { session: KeyHash::of(self.cookie.expose()), subject: Some(self.person.subject.clone()) }
    }

    /// Writes the row of a change that the person has made.
    pub async fn record(&self, method: &str, upstream: &str, detail: &str) {
        self.admin.record_own(&self.visitor, &self.person.subject, method, upstream, detail).await;
    }

    /// Ends a change by going back to `/me`, at the section with this id.
    pub fn back_to(&self, section: &str) -> Page {
        Ok(Redirect::to(&self.site().url(&format!("/me#{section}"))).into_response())
    }

    async fn admit(head: &Parts, body: Body, admin: &Arc<Admin>) -> Result<Result<Self, Response>, Trouble> {
        let visitor = head.extensions.get::<Visitor>().cloned().ok_or_else(|| Problem::internal("no visitor"))?;
        let cookie = Cookie::Session.read(visitor.people.site(), &head.headers);
        let person = match &cookie {
            Some(cookie) => visitor.people.in_browser(cookie, Place::Portal).await?,
            None => None,
        };
        let is_read = head.method.is_safe();
        let Some((cookie, person)) = cookie.zip(person) else {
            if !is_read {
                return Err(Problem::new(StatusCode::FORBIDDEN, "you are signed out, so nothing was changed").into());
            }
            let target = Some(head.uri.to_string()).filter(|target| target.len() <= MAX_TARGET);
            return to_provider(&visitor, Purpose::Page(target.unwrap_or("/me".into())), &head.headers).await.map(Err);
        };
        let form = if is_read { Params::default() } else { Params::parse(&read_body(body, admin).await?) };
        if !is_read {
            check_form(&head.headers, &form, Some(csrf_token(&cookie, "")))?;
        }
        let query = Params::parse(head.uri.query().unwrap_or_default().as_bytes());
        Ok(Ok(Self { admin: admin.clone(), visitor, person, query, form, cookie, once: form::page_id()? }))
    }
}

/// The middleware before the pages of someone who is signed in.
pub(super) async fn guard(State(admin): State<Arc<Admin>>, request: Request, next: Next) -> Page {
    let (mut head, body) = request.into_parts();
    let visit = match Visit::admit(&head, body, &admin).await? {
        Ok(visit) => visit,
        Err(elsewhere) => return Ok(elsewhere),
    };
    let (is_read, path) = (head.method.is_safe(), head.uri.path().to_owned());
    let (sender, form) = (visit.as_sender(), visit.form.clone());
    head.extensions.insert(visit);
    let answer = next.run(Request::from_parts(head, Body::empty()));
    Ok(if is_read { answer.await } else { form::act_once(&admin, sender, (&path, &form), answer).await })
}

/// Extracts what [`guard`] has admitted.
impl<S: Sync> FromRequestParts<S> for Visit {
    type Rejection = Trouble;

    async fn from_request_parts(head: &mut Parts, _: &S) -> Result<Self, Trouble> {
        Ok(head.extensions.remove().ok_or_else(|| Problem::internal("no visit"))?)
    }
}
