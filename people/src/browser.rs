//! Browsers in which someone is signed in.

use std::time::Duration;

use config::Secret;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use store::Record;

use crate::{Error, People, Person, digest, random};

pub const BROWSER_LIFETIME: Duration = Duration::from_hours(12);
const MAX_BROWSERS: u32 = 20;

/// Which pages a cookie opens. The two may share a host name, and one's cookie must be worth nothing at the other.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Place {
    Portal,
    Console,
}

/// Stored under the digest of its cookie.
#[derive(Serialize, Deserialize)]
pub(crate) struct BrowserSession {
    pub subject: String,
    epoch: u64,
    place: Place,
    expires: Timestamp,
}

impl Record for BrowserSession {
    const KIND: &'static str = "browser";
    const IS_MIRRORED: bool = true;

    fn owner(&self) -> &str {
        &self.subject
    }

    fn expires(&self) -> Option<Timestamp> {
        Some(self.expires)
    }
}

impl People {
    /// Starts a session for someone who has just signed in, and returns its cookie's value.
    pub async fn open_browser(&self, person: &Person, place: Place) -> Result<Secret, Error> {
        let cookie = random("")?;
        let expires = Timestamp::now() + BROWSER_LIFETIME;
        let session = BrowserSession { subject: person.subject.clone(), epoch: person.epoch, place, expires };
        self.store.put_among(&digest(cookie.expose()), &session, MAX_BROWSERS).await?;
        Ok(cookie)
    }

    /// Who is signed in with this cookie, as they stand now.
    pub async fn in_browser(&self, cookie: &Secret, place: Place) -> Result<Option<Person>, Error> {
        // A page must show what was just done on another replica. While the store is down, memory will do.
        let caught_up = self.store.catch_up().await;
        let found = self.store.peek::<BrowserSession>(&digest(cookie.expose()))?.filter(|it| it.record.place == place);
        let Some(session) = found.map(|found| found.record) else { return Ok(caught_up.map(|()| None)?) };
        let is_current = |person: &Person| {
            person.epoch == session.epoch && !person.has_lapsed && Timestamp::now() < person.trusted_until()
        };
        Ok(self.person(&session.subject)?.filter(is_current))
    }

    pub async fn close_browser(&self, cookie: &Secret) -> Result<(), Error> {
        Ok(self.store.remove::<BrowserSession>(&digest(cookie.expose()), None).await.map(drop)?)
    }
}
