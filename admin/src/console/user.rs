//! Who is at the console: the holder of a token, or a person who signed in through the provider.

use std::time::Instant;

use config::{KeyHash, Secret};
use http::{HeaderMap, StatusCode};
use people::{People, Person, Place};

use super::page_request::{cookie_name, cookies};
use crate::{
    Problem,
    auth::Role,
    cookie::{SiteCookie, csrf_token},
    form::Sender,
    state::Admin,
};

/// One session, as it stands at this request.
pub(super) struct User {
    /// The hash of the session's cookie.
    pub id: KeyHash,
    pub role: Role,
    pub csrf: Secret,
    /// `None` for a token.
    pub person: Option<Person>,
}

impl User {
    /// `None` if nobody is signed in. It fails for a person who no longer has a role.
    pub async fn find(admin: &Admin, headers: &HeaderMap) -> Result<Option<Self>, Problem> {
        if let Some(user) = Self::with_token(admin, headers) {
            return Ok(Some(user));
        }
        let Some(people) = admin.gateway.people() else { return Ok(None) };
        let Some(cookie) = person_cookie(admin).read(headers) else { return Ok(None) };
        let Some(person) = people.in_browser(&cookie, Place::Console).await? else { return Ok(None) };
        let role = role_of(&person, &people)?;
        Ok(Some(Self { id: KeyHash::of(cookie.expose()), role, csrf: csrf_token(&cookie, ""), person: Some(person) }))
    }

    pub fn as_sender(&self) -> Sender {
        Sender { session: self.id, subject: self.person.as_ref().map(|person| person.subject.clone()) }
    }

    fn with_token(admin: &Admin, headers: &HeaderMap) -> Option<Self> {
        let sessions = &admin.console.sessions;
        let (id, session) = cookies(headers, &cookie_name(headers))
            .map(KeyHash::of)
            .find_map(|id| Some((id, sessions.find(id, Instant::now())?)))?;
        if admin.role_of(session.token.expose().as_bytes()) != Some(session.role) {
            sessions.close(id);
            return None;
        }
        Some(Self { id, role: session.role, csrf: session.csrf, person: None })
    }
}

pub(super) fn role_of(person: &Person, people: &People) -> Result<Role, Problem> {
    Role::of(person, people.settings()).ok_or_else(|| {
        let subject = policy::manifest::visible(&person.subject);
        let detail = format!(
            "you are signed in as {subject}, who is neither an administrator nor a viewer. Ask the gateway's operator \
             to add you to oauth.admins or oauth.viewers."
        );
        Problem::new(StatusCode::FORBIDDEN, detail)
    })
}

/// The cookie of a person's session. Its name is the same on every replica.
pub(super) fn person_cookie(admin: &Admin) -> SiteCookie {
    SiteCookie::new(&admin.console_url(), "console")
}

/// Ends whichever sessions this browser has, of either kind.
pub(super) async fn close_sessions(admin: &Admin, headers: &HeaderMap) -> Result<(), Problem> {
    cookies(headers, &cookie_name(headers)).for_each(|cookie| admin.console.sessions.close(KeyHash::of(cookie)));
    match admin.gateway.people().zip(person_cookie(admin).read(headers)) {
        Some((people, cookie)) => Ok(people.close_browser(&cookie).await?),
        None => Ok(()),
    }
}
