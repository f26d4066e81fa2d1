//! A person's own accounts at upstreams: the pages behind the link in an error, and their section of `/me`.

use askama::Template;
use axum::{
    extract::{Path, RawQuery},
    response::{IntoResponse, Redirect},
};
use config::{ConnectBy, Holder};
use gateway::View;
use http::StatusCode;
use people::Site;
use upstream::{
    AccountBook, AccountSummary, Returned, Visitor,
    oauth::{Callback, OAuthError},
};

use super::{
    trouble::{Page, Trouble},
    visit::Visit,
};
use crate::{Problem, form::Mistakes};

/// One upstream, as it stands for the person.
pub(super) struct Account<'a> {
    pub name: &'a str,
    /// The stems of the secrets to paste. It has none where people sign in.
    pub stems: Vec<&'a str>,
    stored: Result<Option<AccountSummary>, OAuthError>,
    /// Whether the operator has stored a token for this person.
    is_provided: bool,
    /// Someone who has lost their access can still disconnect.
    pub is_reached: bool,
}

impl<'a> Account<'a> {
    /// Those that the person may connect, or has connected.
    pub fn all(v: &Visit, view: &'a View) -> Vec<Self> {
        let all = view.account_books().map(|book| Self::of(v, view, book));
        all.filter(|account| account.is_reached || account.summary().is_some()).collect()
    }

    fn of(v: &Visit, view: &View, book: &'a AccountBook) -> Self {
        let (upstream, subject) = (book.upstream(), &*v.person.subject);
        let secrets = upstream.caller_secrets();
        let names = secrets.iter().map(|secret| secret.name_for(&Holder::Person(subject.into())));
        let mut are_stored = names.map(|name| name.is_some_and(|it| view.config().caller_secrets.contains_key(&it)));
        Self {
            name: &upstream.name,
            is_provided: !secrets.is_empty() && are_stored.all(|is_stored| is_stored),
            stems: secrets.iter().map(|secret| &*secret.stem).collect(),
            stored: book.summary(subject),
            is_reached: reaches(v, view, &upstream.name),
        }
    }

    pub fn summary(&self) -> Option<&AccountSummary> {
        self.stored.as_ref().ok()?.as_ref()
    }

    pub fn is_connected(&self) -> bool {
        self.summary().is_some_and(|summary| summary.ended.is_none())
    }

    /// A tone, and words.
    pub fn state(&self) -> (&'static str, &'static str) {
        match &self.stored {
            Err(_) => ("warn", "Cannot be read now"),
            Ok(Some(_)) if self.is_connected() => ("good", "Connected"),
            Ok(Some(_)) => ("bad", "No longer works"),
            Ok(None) if self.is_provided => ("good", "Set up by the operator"),
            Ok(None) => ("warn", "Not connected"),
        }
    }
}

#[derive(Template)]
#[template(path = "portal/connect.html")]
struct Connect<'a> {
    v: &'a Visit,
    site: &'a Site,
    account: Account<'a>,
    mistakes: &'a Mistakes,
}

/// Where the link in an error leads. Opening it changes nothing.
pub(super) async fn show(Path(name): Path<String>, v: Visit) -> Page {
    if v.query.find("for").is_some_and(|mark| mark != gateway::link_mark(&v.person.subject)) {
        let detail = format!(
            "this link was made for someone else, and you are signed in as {}. Nothing was connected. If your own \
             application gave it to you, sign out on your page and open it again",
            policy::manifest::visible(&v.person.subject)
        );
        return Err(Problem::new(StatusCode::FORBIDDEN, detail).into());
    }
    render(&v, &granted(&v, &name, None)?, &Mistakes::default())
}

fn render(v: &Visit, book: &AccountBook, mistakes: &Mistakes) -> Page {
    let account = Account::of(v, &v.admin.gateway.view(), book);
    Ok(mistakes.page(&Connect { v, site: v.site(), account, mistakes })?)
}

pub(super) async fn begin(Path(name): Path<String>, v: Visit) -> Page {
    let book = granted(&v, &name, Some(ConnectBy::SigningIn))?;
    let url = book.begin_connecting(visitor(&v, &callback_url(&v, &name))).await.map_err(trouble(&name))?;
    Ok(Redirect::to(&url).into_response())
}

pub(super) async fn come_back(Path(name): Path<String>, RawQuery(query): RawQuery, v: Visit) -> Page {
    let book = granted(&v, &name, Some(ConnectBy::SigningIn))?;
    let callback = Callback::parse(&query.unwrap_or_default());
    let returned = book.finish_connecting(visitor(&v, &callback_url(&v, &name)), &callback).await;
    let onward = match returned.map_err(trouble(&name))? {
        Returned::Connected => page_url(&v, &name),
        Returned::NeedsConsent(url) => url,
        Returned::Unexpected => {
            let detail = "this answer was used before, is over ten minutes old, or belongs to another browser";
            return Err(Problem::bad_request(format_args!("{detail}, so it connected nothing")).into());
        }
    };
    connected(&v, &book, "connected their own account").await?;
    Ok(Redirect::to(&onward).into_response())
}

pub(super) async fn paste(Path(name): Path<String>, v: Visit) -> Page {
    let book = granted(&v, &name, Some(ConnectBy::PastingToken))?;
    let mut mistakes = Mistakes::default();
    for field in book.upstream().caller_secrets().iter().map(|secret| format!("token.{}", secret.stem)) {
        mistakes.check(&field, book.check_token(config::Secret::from_text(v.form.get(&field)).expose()));
    }
    if !mistakes.is_empty() {
        return render(&v, &book, &mistakes);
    }
    book.paste(&v.person.subject, |stem| v.form.get(&format!("token.{stem}"))).await.map_err(trouble(&name))?;
    connected(&v, &book, "gave their own token").await?;
    Ok(Redirect::to(&page_url(&v, &name)).into_response())
}

pub(super) async fn disconnect(Path(name): Path<String>, v: Visit) -> Page {
    if let Some(book) = book(&v.admin.gateway.view(), &name)
        && book.disconnect(&v.person.subject).await.map_err(trouble(&name))?
    {
        v.record("person/disconnect", &name, "disconnected their own account").await;
    }
    v.back_to("accounts")
}

/// Records an account that has just been stored, or takes it back if the person was signed out meanwhile.
async fn connected(v: &Visit, book: &AccountBook, detail: &str) -> Result<(), Trouble> {
    let name = &*book.upstream().name;
    if v.people().is_signed_out(&v.person)? {
        book.disconnect(&v.person.subject).await.map_err(trouble(name))?;
        return Err(Problem::new(StatusCode::FORBIDDEN, "you have been signed out, so nothing was connected").into());
    }
    v.record("person/connect", name, detail).await;
    Ok(())
}

fn book(view: &View, name: &str) -> Option<AccountBook> {
    view.account_books().find(|book| *book.upstream().name == *name).cloned()
}

fn reaches(v: &Visit, view: &View, name: &str) -> bool {
    view.person(&v.person).is_some_and(|holder| holder.reaches(name))
}

/// An upstream that does not exist looks like one that is not granted.
fn granted(v: &Visit, name: &str, by: Option<ConnectBy>) -> Result<AccountBook, Problem> {
    let view = v.admin.gateway.view();
    let book = book(&view, name).filter(|book| by.is_none() || book.upstream().connect_by() == by);
    book.filter(|_| reaches(v, &view, name)).ok_or_else(|| {
        Problem::new(StatusCode::FORBIDDEN, "you have access to no such server at which to connect an account")
    })
}

fn page_url(v: &Visit, name: &str) -> String {
    v.site().url(&format!("/me/connect/{name}"))
}

/// Each upstream has its own, so that one's issuer cannot be handed the code of another's.
fn callback_url(v: &Visit, name: &str) -> String {
    page_url(v, name) + "/callback"
}

fn visitor<'a>(v: &'a Visit, redirect_uri: &'a str) -> Visitor<'a> {
    Visitor { subject: &v.person.subject, session: v.cookie.expose(), redirect_uri }
}

fn trouble(upstream: &str) -> impl Fn(OAuthError) -> Trouble {
    move |error| {
        tracing::warn!(upstream, cause = %error, "a person could not change their account");
        // The cause of an outage names hosts, and is in the log.
        match error.may_pass() {
            true => Problem::unavailable("the server or the gateway's store cannot be reached; try again in a moment"),
            false => Problem::bad_request(format_args!("nothing was changed: {error}")),
        }
        .into()
    }
}
