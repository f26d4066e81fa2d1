//! A client's sign-in as the browser sees it: consent, the provider, and the way back.

use std::sync::Arc;

use askama::Template;
use axum::{
    Extension,
    extract::{RawQuery, State},
    response::{IntoResponse, Redirect},
};
use bytes::Bytes;
use gateway::Visitor;
use http::HeaderMap;
use people::{Authorization, Error, People, Place, Purpose, Rejected, Returned, Site};

use super::{
    CALLBACK,
    endpoints::fields,
    trouble::{Page, Trouble, page},
    visit::{Cookie, browser, check_form, to_provider},
};
use crate::{console::params::Params, cookie::csrf_token, state::Admin};

#[derive(Template)]
#[template(path = "portal/consent.html")]
struct Consent<'a> {
    site: &'a Site,
    asked: &'a Authorization,
    query: &'a str,
    csrf: &'a str,
}

/// Asked for every client and every time: the provider remembers only that the person trusts the gateway.
pub(super) async fn ask(Extension(visitor): Extension<Visitor>, RawQuery(query): RawQuery, headers: HeaderMap) -> Page {
    let (site, query) = (visitor.people.site(), query.unwrap_or_default());
    let asked = match checked(&visitor, &query).await {
        Ok(asked) => asked,
        Err(answer) => return answer,
    };
    let browser = browser(site, &headers)?;
    // The token covers what was shown, so the form cannot be sent for another client or place.
    let csrf = csrf_token(&browser, &shown(&asked));
    let html = page(&Consent { site, asked: &asked, query: &query, csrf: csrf.expose() })?;
    Ok((Cookie::Browser.set(site, Some(&browser)), html).into_response())
}

pub(super) async fn decide(
    Extension(visitor): Extension<Visitor>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
    body: Bytes,
) -> Page {
    let (people, form) = (&visitor.people, Params::parse(&body));
    let asked = match checked(&visitor, &query.unwrap_or_default()).await {
        Ok(asked) => asked,
        Err(answer) => return answer,
    };
    let browser = Cookie::Browser.read(people.site(), &headers);
    check_form(&headers, &form, browser.map(|browser| csrf_token(&browser, &shown(&asked))))?;
    if form.get("decision") == "deny" {
        return Ok(Redirect::to(&people.refusal_url(&asked, &Error::Refused(String::new()))).into_response());
    }
    let back = Some(people.refusal_url(&asked, &Error::Provider(String::new())));
    to_provider(&visitor, Purpose::Client(asked.into()), &headers).await.map_err(|trouble| Trouble { back, ..trouble })
}

pub(super) async fn come_back(
    State(admin): State<Arc<Admin>>,
    Extension(visitor): Extension<Visitor>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
) -> Page {
    let (people, site) = (&visitor.people, visitor.people.site());
    let browser = Cookie::Browser.read(site, &headers);
    let returned =
        people.finish(&query.unwrap_or_default(), &site.url(CALLBACK), browser.as_ref(), &visitor.address).await?;
    let (person, purpose) = match returned {
        Returned::SignedIn(person, purpose) => (person, purpose),
        Returned::Again(url) => return Ok(Redirect::to(&url).into_response()),
        Returned::Failed(error, Purpose::Client(asked)) => return Err(with_way_back(people, &asked, error)),
        Returned::Failed(error, Purpose::Page(_)) => return Err(error.into()),
    };
    let url = match purpose {
        Purpose::Client(asked) => people
            .grant(Authorization::clone(&asked), &person)
            .await
            .map_err(|error| with_way_back(people, &asked, error))?,
        Purpose::Page(path) => {
            admin.record_own(&visitor, &person.subject, "person/sign-in", "", "signed in to their own page").await;
            site.url(&path)
        }
    };
    if let Some(earlier) = Cookie::Session.read(site, &headers) {
        people.close_browser(&earlier).await?;
    }
    let cookie = people.open_browser(&person, Place::Portal).await?;
    Ok((Cookie::Session.set(site, Some(&cookie)), Redirect::to(&url)).into_response())
}

/// The request, or the answer to one that is wrong. Only a program on the person's own machine is told unasked.
async fn checked(visitor: &Visitor, query: &str) -> Result<Authorization, Page> {
    let people = &visitor.people;
    let request = fields(query.as_bytes()).map_err(|error| Err(error.into()))?;
    people.authorization(request, &visitor.address).await.map_err(|Rejected { error, authorization }| {
        match authorization {
            Some(asked) if asked.is_local() => Ok(Redirect::to(&people.refusal_url(&asked, &error)).into_response()),
            Some(asked) => Err(with_way_back(people, &asked, error)),
            None => Err(error.into()),
        }
    })
}

fn with_way_back(people: &People, asked: &Authorization, error: Error) -> Trouble {
    Trouble { back: Some(people.refusal_url(asked, &error)), ..error.into() }
}

fn shown(asked: &Authorization) -> String {
    format!("{} {} {}", asked.client.id, asked.redirect_uri, asked.endpoint.as_deref().unwrap_or("*"))
}
