//! Someone who has signed in, and keeping what we know of them true.

use std::{
    collections::BTreeSet,
    sync::{Arc, Weak},
    time::Duration,
};

use config::{Login, Name};
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use store::{Record, Stored};
use upstream::oauth::OAuthError;

use crate::{Error, People, PersonalKey, Session, browser::BrowserSession, provider::Identity};

/// How long the provider's last word holds while it cannot be asked again.
const TRUSTED_FOR: Duration = Duration::from_hours(24);
/// The same when it gave no refresh token, and so can never be asked.
const TRUSTED_ONCE_FOR: Duration = Duration::from_hours(1);
/// Someone is forgotten, with their accounts, this long after their last refresh token could have been used.
const FORGOTTEN_AFTER: Duration = Duration::from_hours(90 * 24);
/// Clients give a token request about 10 s.
const RECHECK_WAIT: Duration = Duration::from_secs(5);
const RECHECKS_AT_ONCE: usize = 4;

/// Stored under their subject. It has no `Debug`, since it holds the provider's refresh token.
#[derive(Clone, Serialize, Deserialize)]
pub struct Person {
    /// Their `actor` in grants' conditions and in the audit log.
    pub subject: String,
    /// What the provider calls them, as one line.
    pub name: Option<String>,
    pub groups: Vec<String>,
    pub first_sign_in: Timestamp,
    pub last_sign_in: Timestamp,
    /// When the provider last vouched for them and their groups.
    pub confirmed: Timestamp,
    /// The provider has since refused to: they have left, or its own session has run out. Nothing that they hold works.
    pub has_lapsed: bool,
    issuer: String,
    account: Option<String>,
    /// Sessions name it. It is new after each lapse, so that signing in again brings none of them back.
    pub(crate) epoch: u64,
    /// One for all their clients, since some providers keep only the newest refresh token.
    login: Option<Login>,
    /// Whether the UserInfo endpoint has answered for them. Gitea refreshes a disabled account's tokens, and refuses only there.
    #[serde(default)]
    has_user_info: bool,
}

impl Record for Person {
    const KIND: &'static str = "person";
    const IS_MIRRORED: bool = true;

    fn owner(&self) -> &str {
        &self.subject
    }
}

/// What one person holds here, apart from their upstream accounts.
pub struct Holdings {
    pub sessions: Vec<Stored<Session>>,
    pub keys: Vec<Stored<PersonalKey>>,
}

impl Person {
    /// Someone who signed in a moment ago, without a refresh token.
    pub fn new(issuer: &str, subject: &str, groups: Vec<String>) -> Self {
        let now = Timestamp::now();
        Self {
            subject: subject.into(),
            name: None,
            groups,
            first_sign_in: now,
            last_sign_in: now,
            confirmed: now,
            has_lapsed: false,
            issuer: issuer.into(),
            account: None,
            epoch: fastrand::u64(..),
            login: None,
            has_user_info: false,
        }
    }

    /// The same subject at an earlier `oauth.issuer` is someone else.
    pub fn is_from(&self, issuer: &str) -> bool {
        config::is_same_issuer(&self.issuer, issuer)
    }

    /// Whether the provider can be asked about them without their browser.
    pub fn can_be_rechecked(&self) -> bool {
        self.login.is_some()
    }

    /// Until when their keys and browser sessions work if nothing more is heard from the provider.
    pub(crate) fn trusted_until(&self) -> Timestamp {
        self.confirmed + if self.can_be_rechecked() { TRUSTED_FOR } else { TRUSTED_ONCE_FOR }
    }
}

impl People {
    /// Everyone who is known, in order of subject.
    pub fn list(&self) -> Result<Vec<Person>, Error> {
        let all = self.store.peek_all::<Person>()?.into_iter().map(|found| found.record);
        let mut all: Vec<_> = all.filter(|person| self.is_ours(person)).collect();
        all.sort_unstable_by(|a, b| a.subject.cmp(&b.subject));
        Ok(all)
    }

    /// One person, from memory.
    pub fn person(&self, subject: &str) -> Result<Option<Person>, Error> {
        Ok(self.store.peek::<Person>(subject)?.map(|found| found.record).filter(|person| self.is_ours(person)))
    }

    /// Whether they have been signed out since `person` was read. What was stored for them meanwhile must be removed,
    /// or it would work at the next sign-in.
    pub fn is_signed_out(&self, person: &Person) -> Result<bool, Error> {
        Ok(self.person(&person.subject)?.is_none_or(|now| now.epoch != person.epoch))
    }

    /// Their signed-in clients and their keys, the newest first.
    pub async fn holdings(&self, person: &Person) -> Result<Holdings, Error> {
        let mut sessions = self.store.list::<Session>(Some(&person.subject)).await?;
        sessions.retain(|session| session.record.epoch == person.epoch && !person.has_lapsed);
        sessions.sort_by_key(|session| std::cmp::Reverse(session.record.refreshed));
        let mut keys = self.store.list::<PersonalKey>(Some(&person.subject)).await?;
        keys.sort_by_key(|key| std::cmp::Reverse(key.record.created));
        Ok(Holdings { sessions, keys })
    }

    /// Ends all that someone holds, upstream accounts too, and forgets them. They may sign in again if the provider
    /// lets them. Returns the kind of each record that was removed.
    pub async fn sign_out(&self, subject: &str) -> Result<Vec<String>, Error> {
        Ok(self.store.remove_owned(subject).await?)
    }

    /// The grants that their groups give them.
    pub fn grants_of(&self, person: &Person) -> BTreeSet<&Name> {
        let grouped = person.groups.iter().filter_map(|group| self.oauth.groups.get(group)).flatten();
        self.oauth.grants.iter().chain(grouped).filter(|_| !person.has_lapsed).collect()
    }

    /// Stores what a sign-in has shown. Someone with no grant and no role is turned away, and takes no room.
    pub(crate) async fn admit(&self, identity: Identity, login: Login) -> Result<Person, Error> {
        let Identity { account, subject, name, groups, has_user_info } = identity;
        let subject = subject.ok_or_else(|| {
            let claim = &self.oauth.trust.subject_claim;
            Error::Provider(format!("the sign-in provider gave no usable `{claim}` claim; see `oauth.claims.subject`"))
        })?;
        let has_user_info = has_user_info == Some(true);
        let new = Person {
            name,
            account,
            login: kept(login),
            has_user_info,
            ..Person::new(&self.oauth.trust.issuer, &subject, groups)
        };
        let roles = [&self.settings.admins, &self.settings.viewers, &self.settings.approvers];
        let has_role = roles.iter().any(|role| role.include(&subject, &new.groups));
        let is_welcome = has_role || !self.grants_of(&new).is_empty();
        loop {
            let found = self.store.get::<Person>(&subject).await?;
            let version = found.as_ref().map(|found| found.version);
            let person = match found.map(|found| found.record) {
                None if !is_welcome => break,
                None => new.clone(),
                // A name or an address has passed to someone else, who must not inherit the accounts.
                Some(old) if !self.is_ours(&old) || old.account != new.account => {
                    self.sign_out(&subject).await?;
                    continue;
                }
                Some(old) if old.has_lapsed => Person { first_sign_in: old.first_sign_in, ..new.clone() },
                Some(Person { first_sign_in, epoch, login, .. }) => {
                    Person { first_sign_in, epoch, login: new.login.clone().or(login), ..new.clone() }
                }
            };
            match self.store.put_if(&subject, &person, version).await? {
                Some(_) if is_welcome => return Ok(person),
                Some(_) => break,
                None => {}
            }
        }
        tracing::info!(subject, groups = ?new.groups, "someone signed in whose groups have no grant");
        Err(self.no_access(&subject))
    }

    pub(crate) fn no_access(&self, subject: &str) -> Error {
        let subject = crate::label(subject);
        Error::Refused(format!(
            "you are signed in as {subject}, but none of your groups has access; ask the gateway's operator"
        ))
    }

    /// Asks the provider about someone now, and returns them as they then stand. If it or the store is down or slow,
    /// that is what was last known.
    pub(crate) async fn recheck(self: &Arc<Self>, subject: &str) -> Result<Option<Person>, Error> {
        // In a task of its own, since a refresh token that was used must be saved even if nobody waits any longer.
        let task = tokio::spawn(self.clone().ask_provider(subject.into(), Timestamp::now(), RECHECK_WAIT));
        _ = tokio::time::timeout(RECHECK_WAIT, task).await;
        self.person(subject)
    }

    /// Does nothing if they have been confirmed since `since`. Returns false if asking failed.
    async fn ask_provider(self: Arc<Self>, subject: String, since: Timestamp, patience: Duration) -> bool {
        let asking = async {
            let Some(_lease) = self.store.lease(&format!("person {subject}"), patience).await? else { return Ok(()) };
            let Some(Stored { record: mut person, version, .. }) = self.store.get::<Person>(&subject).await? else {
                return Ok(());
            };
            let Some(login) = person.login.as_ref().filter(|_| person.confirmed < since && self.is_ours(&person))
            else {
                return Ok(());
            };
            let asked = Timestamp::now();
            let answer = match self.provider.client.refresh(login).await {
                Ok(granted) => {
                    let identity = self.provider.identity(&granted, None).await;
                    person.login = kept(granted.login);
                    identity
                }
                Err(error @ OAuthError::InvalidGrant(_)) => Err(error),
                Err(error) => return Err(Error::Provider(error.into())),
            };
            let outcome = person.take_in(answer, asked);
            self.store.insist(&subject, &person, version).await?;
            outcome
        };
        let failed = |error: &Error| tracing::warn!(subject, cause = %error, "cannot read a person's groups again; the last known stay in force");
        asking.await.inspect_err(failed).is_ok()
    }

    /// Rechecks those who hold a key or a browser session, since no refresh does it for them, and forgets those who
    /// have long been away. It ends with `people`.
    pub(crate) async fn keep_current(people: Weak<Self>) {
        while let Some(people) = people.upgrade() {
            if people.store.catch_up().await.is_ok() {
                _ = people.look_after().await;
            }
            people.callers.forget_expired();
            let pause = (people.settings.token_lifetime / 4).clamp(Duration::from_millis(250), Duration::from_mins(1));
            drop(people);
            tokio::time::sleep(pause).await;
        }
    }

    async fn look_after(self: &Arc<Self>) -> Result<(), Error> {
        let people = self.clone();
        // Opening thousands of records would hold up the runtime.
        let (due, away) =
            tokio::task::spawn_blocking(move || people.in_need()).await.unwrap_or(Ok(Default::default()))?;
        let since = Timestamp::now() - self.settings.token_lifetime;
        let ask = |subject| tokio::spawn(self.clone().ask_provider(subject, since, Duration::ZERO));
        let mut outcomes = stream::iter(due).map(ask).buffer_unordered(RECHECKS_AT_ONCE);
        // A provider that is down is left in peace until the next round.
        let mut failures = 0;
        while failures < RECHECKS_AT_ONCE
            && let Some(outcome) = outcomes.next().await
        {
            failures = if outcome.unwrap_or(false) { 0 } else { failures + 1 };
        }
        for subject in away {
            self.sign_out(&subject).await?;
            tracing::info!(subject, "forgot a person who has long been away");
        }
        Ok(())
    }

    /// Who is due to be rechecked, in random order so that replicas share the work, and who is to be forgotten.
    fn in_need(&self) -> Result<(Vec<String>, Vec<String>), Error> {
        let keys = self.store.peek_all::<PersonalKey>()?.into_iter().map(|key| key.record.subject);
        let browsers = self.store.peek_all::<BrowserSession>()?.into_iter().map(|session| session.record.subject);
        let holders: BTreeSet<_> = keys.chain(browsers).collect();
        let now = Timestamp::now();
        let (mut due, mut away) = (Vec::new(), Vec::new());
        for Stored { record: person, .. } in self.store.peek_all::<Person>()? {
            let is_watched = person.can_be_rechecked() && self.is_ours(&person) && holders.contains(&person.subject);
            if is_watched && person.confirmed + self.settings.token_lifetime < now {
                due.push(person.subject);
            } else if person.confirmed + self.settings.refresh_lifetime + FORGOTTEN_AFTER < now {
                away.push(person.subject);
            }
        }
        fastrand::shuffle(&mut due);
        Ok((due, away))
    }

    fn is_ours(&self, person: &Person) -> bool {
        person.is_from(&self.oauth.trust.issuer)
    }
}

impl Person {
    /// Applies what the provider said at a refresh. An error means that it said nothing either way.
    fn take_in(&mut self, answer: Result<Identity, OAuthError>, asked: Timestamp) -> Result<(), Error> {
        let is_same = |new: &Identity| {
            (new.account.is_none() || new.account == self.account)
                && new.subject.as_ref().is_none_or(|it| *it == self.subject)
        };
        let cause = match answer {
            Ok(Identity { has_user_info: Some(false), .. }) if self.has_user_info => {
                "its UserInfo endpoint no longer answers for them".into()
            }
            Ok(identity) if is_same(&identity) => {
                self.has_user_info |= identity.has_user_info == Some(true);
                self.name = identity.name.or(self.name.take());
                self.groups = identity.groups;
                self.confirmed = asked;
                return Ok(());
            }
            Ok(_) => "it now knows them by another subject".into(),
            Err(OAuthError::InvalidGrant(cause)) => cause,
            Err(error) => return Err(Error::Provider(error.into())),
        };
        tracing::info!(subject = self.subject, cause, "the provider no longer vouches for a person, who is signed out");
        (self.has_lapsed, self.login) = (true, None);
        Ok(())
    }
}

/// Only the refresh token is of further use.
fn kept(mut login: Login) -> Option<Login> {
    login.tokens.access = String::new();
    login.tokens.refresh.is_some().then_some(login)
}
