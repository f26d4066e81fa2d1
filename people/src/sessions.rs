//! A client that someone has signed in with, and its tokens.
//!
//! A token is the session's id, a number, and a keyed hash of both under the session's own secret. The number is an
//! access token's expiry, or a refresh token's place in the series. So one small record can tell every token that it
//! ever gave from a forgery, and an old refresh token from the current one.

use std::{sync::Arc, time::Duration};

use config::Secret;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use store::{Record, Stored};

use crate::{
    Client, Error, People, Person,
    authorization::{Code, challenge_of},
    digest, random,
};

pub(crate) const ACCESS: &str = "twt_";
const REFRESH: &str = "twr_";
/// For one person. Past it, the session that has been idle longest ends.
const MAX_SESSIONS: u32 = 100;
/// How many refresh tokens of one session can be within their grace at once.
const MAX_IN_GRACE: usize = 16;

/// It has no `Debug`, since it holds a secret.
#[derive(Clone, Serialize, Deserialize)]
pub struct Session {
    pub subject: String,
    pub client: Client,
    /// The one endpoint that its tokens are good for, an upstream's or `_search`, or `None` for the whole gateway.
    pub endpoint: Option<String>,
    pub created: Timestamp,
    pub refreshed: Timestamp,
    pub expires: Timestamp,
    pub(crate) epoch: u64,
    secret: String,
    /// That of the code which began it.
    challenge: String,
    /// The number of the current refresh token.
    generation: u64,
    /// When each of the last few was replaced, the latest first.
    replaced: Vec<Timestamp>,
}

impl Record for Session {
    const KIND: &'static str = "session";
    const IS_MIRRORED: bool = true;

    fn owner(&self) -> &str {
        &self.subject
    }

    fn expires(&self) -> Option<Timestamp> {
        Some(self.expires)
    }
}

/// The parameters of a request to the token or the revocation endpoint.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct TokenRequest {
    pub client_id: Option<String>,
    pub client_secret: Option<String>,
    grant_type: String,
    code: String,
    code_verifier: String,
    redirect_uri: Option<String>,
    refresh_token: String,
    resource: Option<String>,
    token: String,
}

/// What a client is given.
pub struct Tokens {
    pub access: Secret,
    pub lifetime: Duration,
    /// `None` if the provider could not be asked about the person at a refresh.
    pub refresh: Option<Secret>,
    /// Set if this begins the session.
    pub new_session: Option<Session>,
}

/// A token taken apart. Nothing in it has been checked.
pub(crate) struct Presented<'a> {
    text: &'a str,
    prefix: &'static str,
    pub session: &'a str,
    pub number: u64,
}

impl<'a> Presented<'a> {
    pub fn parse(prefix: &'static str, text: &'a str) -> Option<Self> {
        let rest = text
            .strip_prefix(prefix)
            .filter(|rest| rest.len() == 76 && rest.bytes().all(|it| it.is_ascii_hexdigit()))?;
        Some(Self { text, prefix, session: &rest[..24], number: u64::from_str_radix(&rest[24..36], 16).ok()? })
    }

    pub fn is_from(&self, session: &Session) -> bool {
        let genuine = session.token(self.prefix, self.session, self.number);
        constant_time_eq::constant_time_eq(genuine.expose().as_bytes(), self.text.as_bytes())
    }
}

impl Session {
    /// A session that begins now, and has no PKCE challenge.
    fn new(person: &Person, client: Client, endpoint: Option<String>, lasts: Duration) -> Result<Self, Error> {
        let now = Timestamp::now();
        Ok(Self {
            subject: person.subject.clone(),
            client,
            endpoint,
            created: now,
            refreshed: now,
            expires: now + lasts,
            epoch: person.epoch,
            secret: random("")?.expose().into(),
            challenge: String::new(),
            generation: 0,
            replaced: Vec::new(),
        })
    }

    /// A session with no sign-in behind it, as its id, its record and an access token. Benchmarks fill a store with these.
    pub fn synthetic(person: &Person, lasts: Duration) -> Result<(String, Self, Secret), Error> {
        let client =
            Client { id: "synthetic".into(), name: "Synthetic".into(), redirect_uris: Vec::new(), secret: None };
        let (id, session) = (session_id(random("")?.expose()), Self::new(person, client, None, lasts)?);
        let token = session.access_token(&id, lasts);
        Ok((id, session, token))
    }

    fn token(&self, prefix: &str, id: &str, number: u64) -> Secret {
        let head = format!("{prefix}{id}{number:012x}");
        let key = blake3::derive_key("toolweir session tokens 1", self.secret.as_bytes());
        Secret::new(format!("{head}{}", hex::encode(&blake3::keyed_hash(&key, head.as_bytes()).as_bytes()[..20])))
    }

    fn access_token(&self, id: &str, lifetime: Duration) -> Secret {
        self.token(ACCESS, id, (Timestamp::now() + lifetime).as_millisecond().unsigned_abs())
    }

    /// Whether the refresh token of this number may be used at `now`. One that was just replaced may, since a client
    /// with several windows refreshes in each. All of them are given the same successor, so the series never forks.
    fn accepts(&self, number: u64, now: Timestamp, grace: Duration) -> bool {
        match self.generation.checked_sub(number).map(usize::try_from) {
            Some(Ok(0)) => true,
            Some(Ok(age)) => self.replaced.get(age - 1).is_some_and(|replaced| now < *replaced + grace),
            _ => false,
        }
    }

    fn rotate(&mut self, now: Timestamp, lasts: Duration) {
        self.generation += 1;
        self.replaced.insert(0, now);
        self.replaced.truncate(MAX_IN_GRACE);
        self.replaced.retain(|replaced| now < *replaced + Duration::from_mins(5));
        (self.refreshed, self.expires) = (now, now + lasts);
    }
}

impl People {
    /// Answers a request to the token endpoint.
    pub async fn token(self: &Arc<Self>, request: &TokenRequest, address: &str) -> Result<Tokens, Error> {
        match &*request.grant_type {
            "authorization_code" => self.redeem(request, address).await,
            "refresh_token" => self.refresh(request).await,
            _ => Err(Error::invalid(
                "unsupported_grant_type",
                "the grant_type must be authorization_code or refresh_token",
            )),
        }
    }

    /// Ends the session of an access or refresh token (RFC 7009), and returns it. Any other text ends nothing.
    pub async fn revoke(&self, request: &TokenRequest) -> Result<Option<Session>, Error> {
        let Some(token) = [ACCESS, REFRESH].into_iter().find_map(|prefix| Presented::parse(prefix, &request.token))
        else {
            return Ok(None);
        };
        let found = self.store.find::<Session>(token.session).await?.filter(|found| token.is_from(&found.record));
        let Some(Stored { id, record: session, .. }) = found else { return Ok(None) };
        Ok(self.store.remove::<Session>(&id, None).await?.then_some(session))
    }

    /// Ends one of a person's own sessions, and returns it.
    pub async fn end_session(&self, person: &Person, id: &str) -> Result<Option<Session>, Error> {
        let found = self.store.get::<Session>(id).await?.filter(|found| found.record.subject == person.subject);
        let Some(found) = found else { return Ok(None) };
        Ok(self.store.remove::<Session>(id, None).await?.then_some(found.record))
    }

    async fn redeem(&self, request: &TokenRequest, address: &str) -> Result<Tokens, Error> {
        self.throttles.returns.count(address)?;
        let id = session_id(&request.code);
        let challenge = challenge_of(&request.code_verifier);
        let Some(Code { authorization, subject, epoch, .. }) = self.store.take::<Code>(&digest(&request.code)).await?
        else {
            // Two parties have had both the code and its verifier, and the first may be the thief.
            if self.store.get::<Session>(&id).await?.is_some_and(|session| session.record.challenge == challenge) {
                self.store.remove::<Session>(&id, None).await?;
            }
            return Err(dead("the code is unknown, has been used or has expired"));
        };
        authenticate(&authorization.client, request)?;
        if request.code_verifier.is_empty() || challenge != authorization.challenge {
            return Err(dead("the code_verifier does not fit the code_challenge"));
        }
        if request.redirect_uri.as_ref().is_some_and(|uri| *uri != authorization.redirect_uri) {
            return Err(dead("the redirect_uri is not the one that the code was sent to"));
        }
        let endpoint = self.narrowed(&authorization.endpoint, request)?;
        let person = self.store.get::<Person>(&subject).await?.map(|found| found.record);
        let person = person.filter(|person| person.epoch == epoch && !person.has_lapsed).ok_or_else(signed_out)?;
        let lasts = if person.can_be_rechecked() { self.lasts() } else { self.settings.token_lifetime };
        let session = Session { challenge, ..Session::new(&person, authorization.client, endpoint, lasts)? };
        self.keep_registration(&session.client).await?;
        self.store.put_among(&id, &session, MAX_SESSIONS).await?;
        Ok(Tokens { new_session: Some(session.clone()), ..self.tokens(&id, &session, &person) })
    }

    async fn refresh(self: &Arc<Self>, request: &TokenRequest) -> Result<Tokens, Error> {
        let arrived = Timestamp::now();
        let token =
            Presented::parse(REFRESH, &request.refresh_token).ok_or_else(|| dead("that is not a refresh token"))?;
        let known = self.store.find::<Session>(token.session).await?;
        let known = known.map(|found| found.record).filter(|session| token.is_from(session)).ok_or_else(signed_out)?;
        authenticate(&known.client, request)?;
        if self.narrowed(&known.endpoint, request)? != known.endpoint {
            return Err(Error::invalid("invalid_target", "a refresh cannot change the resource"));
        }
        self.throttles.refreshes.count(&known.subject).map_err(Error::TooMany)?;
        _ = self.store.catch_up().await;
        let person = self.recheck(&known.subject).await?.filter(|person| person.epoch == known.epoch);
        let Some(person) = person.filter(|person| !self.grants_of(person).is_empty()) else {
            _ = self.store.remove::<Session>(token.session, None).await;
            return Err(signed_out());
        };
        if Timestamp::now() >= person.trusted_until() {
            return Err(Error::Provider("the sign-in provider has not vouched for this person for a day".into()));
        }
        Ok(self.tokens(token.session, &self.advance(&token, arrived).await?, &person))
    }

    /// The session once this refresh token has been used. While the store is down, the token stays as it is.
    async fn advance(&self, token: &Presented<'_>, arrived: Timestamp) -> Result<Session, Error> {
        loop {
            let found = match self.store.get::<Session>(token.session).await {
                Err(store::Error::Unavailable(_)) => self.store.peek(token.session)?,
                found => found?,
            };
            let Stored { id, version, record: session } = found.ok_or_else(signed_out)?;
            // A later number than we know of was given by a replica that could still write, or before a restore.
            let generation = session.generation.max(token.number);
            let session = Session { generation, ..session };
            if !session.accepts(token.number, arrived, self.settings.refresh_grace) {
                self.store.remove::<Session>(&id, None).await?;
                return Err(Error::Replayed { subject: session.subject, client: session.client.name });
            }
            if token.number < generation {
                return Ok(session);
            }
            let mut next = session.clone();
            next.rotate(Timestamp::now(), self.lasts());
            match self.store.put_if(&id, &next, Some(version)).await {
                Ok(Some(_)) if next.refreshed.as_second() / 86_400 == session.refreshed.as_second() / 86_400 => {
                    return Ok(next);
                }
                // Once a day is enough to keep the registration.
                Ok(Some(_)) => return Ok(self.keep_registration(&next.client).await.map_or(next.clone(), |()| next)),
                Ok(None) => {}
                Err(store::Error::Unavailable(_)) => return Ok(session),
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// How long a session lasts without a refresh.
    fn lasts(&self) -> Duration {
        self.settings.refresh_lifetime.max(self.settings.token_lifetime)
    }

    fn tokens(&self, id: &str, session: &Session, person: &Person) -> Tokens {
        let lifetime = self.settings.token_lifetime;
        Tokens {
            access: session.access_token(id, lifetime),
            lifetime,
            refresh: person.can_be_rechecked().then(|| session.token(REFRESH, id, session.generation)),
            new_session: None,
        }
    }

    /// The request's resource, which may be no wider than the one that was granted.
    fn narrowed(&self, granted: &Option<String>, request: &TokenRequest) -> Result<Option<String>, Error> {
        let Some(resource) = &request.resource else { return Ok(granted.clone()) };
        let asked = self.site.scope_of(resource).ok_or_else(|| self.wrong_resource())?;
        let is_within = granted.is_none() || asked == *granted;
        is_within
            .then_some(asked)
            .ok_or_else(|| Error::invalid("invalid_target", "the resource is not the one that was granted"))
    }
}

/// It follows from the code, so that a second use of the code can find the session.
fn session_id(code: &str) -> String {
    digest(format!("session {code}"))[..24].into()
}

fn authenticate(client: &Client, request: &TokenRequest) -> Result<(), Error> {
    if request.client_id.as_ref().is_some_and(|id| *id != client.id) {
        return Err(dead("that was given to another client"));
    }
    let is_genuine = client.secret.is_none() || client.secret == request.client_secret.as_ref().map(digest);
    is_genuine.then_some(()).ok_or_else(|| Error::invalid("invalid_client", "the client_secret is missing or wrong"))
}

fn dead(why: &str) -> Error {
    Error::invalid("invalid_grant", why)
}

fn signed_out() -> Error {
    dead("the session has ended; sign in again")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn session() -> (String, Session, Secret) {
        Session::synthetic(&Person::new("https://id.test", "ann", Vec::new()), Duration::from_mins(1)).unwrap()
    }

    #[test]
    fn a_token_with_any_character_changed_is_no_token() {
        let ((_, ours, token), (_, theirs, _)) = (session(), session());
        let is_from =
            |text: &str, prefix, session| Presented::parse(prefix, text).is_some_and(|it| it.is_from(session));
        let token = token.expose();
        assert!(is_from(token, ACCESS, &ours) && !is_from(token, ACCESS, &theirs));
        assert!(!is_from(&token.replace(ACCESS, REFRESH), REFRESH, &ours));
        for at in 0..token.len() {
            for other in ["0", "f", "F", "é", "+", ""] {
                let changed = [&token[..at], other, &token[at + 1..]].concat();
                assert_eq!(is_from(&changed, ACCESS, &ours), changed == token, "{changed}");
            }
        }
    }

    #[test]
    fn a_refresh_token_works_until_its_grace_ends() {
        let mut random = fastrand::Rng::with_seed(4901);
        let grace = Duration::from_secs(30);
        let (_, mut session, _) = session();
        let mut now = session.created;
        let mut replaced = Vec::new();
        for _ in 0..300 {
            now += Duration::from_secs(random.u64(2..40));
            if random.bool() {
                session.rotate(now, grace);
                replaced.push(now);
            }
            for number in 0..=replaced.len() {
                let expected = replaced.get(number).is_none_or(|at| now < *at + grace);
                assert_eq!(session.accepts(number as u64, now, grace), expected);
            }
        }
    }
}
