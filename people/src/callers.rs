//! From one of our tokens or a personal key to a caller.
//!
//! A credential is looked up in the store's mirror once, and its caller is then kept under its hash. When the store
//! changes, callers whose session, key or groups are no longer the same are withdrawn, which also ends their streams.

use std::sync::{Arc, Weak};

use config::{SignIn, Trust};
use dashmap::DashMap;
use foldhash::fast::RandomState;
use jiff::Timestamp;
use policy::{Caller, Claims, Denial, Issued, Policy, Reason};
use store::{Changes, Record, Store};

use crate::{
    Error, People, Person, PersonalKey, Session, digest,
    keys::KEY,
    sessions::{ACCESS, Presented},
};

const MAX_CACHED: usize = 65_536;

/// The callers of one gateway, over all reloads.
pub struct Callers {
    pub(crate) store: Store,
    cached: DashMap<[u8; 32], Cached, RandomState>,
    /// By subject, whoever is still in use: in the cache, or by a stream or a call.
    live: DashMap<Arc<str>, Vec<Live>, RandomState>,
    on_withdrawal: Box<dyn Fn() + Send + Sync>,
}

struct Cached {
    caller: Arc<Caller>,
    endpoint: Option<String>,
}

struct Live {
    claims: Weak<Claims>,
    basis: Basis,
    epoch: u64,
}

/// The id of the record that a caller rests on.
enum Basis {
    Session(String),
    Key(String),
}

impl Callers {
    /// `on_withdrawal` is called after callers have been withdrawn.
    pub fn new(store: Store, on_withdrawal: impl Fn() + Send + Sync + 'static) -> Arc<Self> {
        let on_withdrawal = Box::new(on_withdrawal);
        let callers = Arc::new(Self { store, cached: DashMap::default(), live: DashMap::default(), on_withdrawal });
        callers.store.watch(&callers, Self::notice);
        callers
    }

    fn notice(self: &Arc<Self>, changes: &Changes) {
        let mut withdrawn = 0;
        match changes {
            Changes::All => self.live.iter().for_each(|live| withdrawn += self.review(&live)),
            Changes::These(changes) => {
                let kinds = [Person::KIND, Session::KIND, PersonalKey::KIND];
                for change in changes.iter().filter(|change| kinds.contains(&&*change.kind)) {
                    withdrawn += self.live.get(&*change.owner).map_or(0, |live| self.review(&live));
                }
            }
        }
        if withdrawn > 0 {
            (self.on_withdrawal)();
        }
    }

    /// Withdraws those of one person's callers that no longer hold, and counts them.
    fn review(&self, all: &[Live]) -> usize {
        let in_use =
            || all.iter().filter_map(|live| Some((live, live.claims.upgrade().filter(|it| !it.is_withdrawn())?)));
        let Some((_, any)) = in_use().next() else { return 0 };
        let person = self.store.peek::<Person>(&any.subject).ok().flatten().map(|found| found.record);
        let holds = |live: &Live, claims: &Claims| {
            let is_there = match &live.basis {
                Basis::Session(id) => self.store.holds::<Session>(id),
                Basis::Key(id) => self.store.holds::<PersonalKey>(id),
            };
            is_there
                && person
                    .as_ref()
                    .is_some_and(|it| it.epoch == live.epoch && !it.has_lapsed && it.groups == claims.groups)
        };
        in_use().filter(|(live, claims)| !holds(live, claims)).map(|(_, claims)| claims.withdraw()).count()
    }

    /// Has each personal key checked afresh at its next use.
    pub(crate) fn withdraw_keys(&self) {
        for all in &self.live {
            let keys = all.iter().filter(|live| matches!(live.basis, Basis::Key(_)));
            keys.filter_map(|live| live.claims.upgrade()).for_each(|claims| claims.withdraw());
        }
    }

    pub(crate) fn forget_expired(&self) {
        let now = Some(Timestamp::now());
        self.cached.retain(|_, cached| cached.caller.expires > now && !cached.caller.is_withdrawn());
        self.live.retain(|_, all| {
            all.retain(|live| live.claims.strong_count() > 0);
            !all.is_empty()
        });
    }

    fn remember(&self, credential: &[u8], cached: Cached, basis: Basis, epoch: u64) {
        if self.cached.len() >= MAX_CACHED {
            // A quarter goes, at random, so that making room is rare.
            self.cached.retain(|_, _| fastrand::u8(..4) > 0);
        }
        if let Some(claims) = cached.caller.claims() {
            let mut all = self.live.entry(claims.subject.clone()).or_default();
            all.retain(|live| live.claims.strong_count() > 0);
            all.push(Live { claims: Arc::downgrade(claims), basis, epoch });
            // The store may have changed since it was read, when there was nothing here to withdraw.
            self.review(&all[all.len() - 1..]);
        }
        self.cached.insert(*blake3::hash(credential).as_bytes(), cached);
    }
}

impl People {
    /// Whether a credential has the form of one of ours.
    pub fn has_issued(credential: &[u8]) -> bool {
        credential.starts_with(ACCESS.as_bytes()) || credential.starts_with(KEY.as_bytes())
    }

    /// The caller of a credential that has been verified and still holds.
    pub fn cached(
        &self,
        policy: &Policy,
        credential: &[u8],
        endpoint: Option<&str>,
        now: Timestamp,
    ) -> Option<Arc<Caller>> {
        let cached = self.callers.cached.get(blake3::hash(credential).as_bytes())?;
        is_within(&cached.endpoint, endpoint).then(|| policy.refresh(&cached.caller, now).ok().cloned())?
    }

    /// Checks a credential against the store's mirror. It waits only if the mirror does not know it. The outer error
    /// says that there is no telling, since the store is down.
    pub async fn verify(
        &self,
        credential: &[u8],
        endpoint: Option<&str>,
        policy: impl FnOnce() -> Arc<Policy>,
    ) -> Result<Result<Arc<Caller>, Denial>, Error> {
        let refuse = |reason: Reason, subject: Option<&str>, detail: &str| {
            Ok(Err(Denial { actor: subject.map(Arc::from), detail: Some(detail.into()), ..reason.into() }))
        };
        let text = std::str::from_utf8(credential).unwrap_or_default();
        let (basis, subject, epoch, expires, only, key) = if let Some(token) = Presented::parse(ACCESS, text) {
            let expires = Timestamp::from_millisecond(token.number as i64).unwrap_or_default();
            if Timestamp::now() >= expires {
                let session =
                    self.store.peek::<Session>(token.session).ok().flatten().filter(|it| token.is_from(&it.record));
                return refuse(Reason::InvalidToken, session.as_ref().map(|it| &*it.record.subject), "it has expired");
            }
            let found = self.store.find::<Session>(token.session).await?.filter(|found| token.is_from(&found.record));
            let Some(found) = found else {
                return refuse(Reason::InvalidToken, None, "its session is unknown or has ended");
            };
            let Session { subject, epoch, endpoint, .. } = found.record;
            (Basis::Session(found.id), subject, Some(epoch), expires, endpoint, None)
        } else if text.starts_with(KEY) {
            let Some(found) = self.store.find::<PersonalKey>(&digest(text)).await? else {
                return refuse(Reason::UnknownKey, None, "the personal key is unknown, has expired or was revoked");
            };
            // A shorter `key_lifetime` holds for the keys that exist, too.
            let expires = found.record.expires.min(found.record.created + self.settings.key_lifetime);
            (Basis::Key(found.id), found.record.subject.clone(), None, expires, None, Some(found.record))
        } else {
            return refuse(Reason::InvalidToken, None, "it is malformed");
        };
        let invalid = |detail| refuse(Reason::InvalidToken, Some(&subject), detail);
        let person =
            self.person(&subject)?.filter(|person| !person.has_lapsed && epoch.is_none_or(|it| it == person.epoch));
        let Some(person) = person else { return invalid("its owner must sign in again") };
        let now = Timestamp::now();
        if now >= expires {
            return invalid("it has expired");
        } else if key.is_some() && now >= person.trusted_until() {
            return Err(Error::Provider("the sign-in provider has not vouched for the key's owner for a day".into()));
        } else if !is_within(&only, endpoint) {
            return invalid("it is meant for another audience");
        }
        let claims = Claims {
            expires: if key.is_some() { expires.min(person.trusted_until()) } else { expires },
            issued: Some(Issued::new(
                key.as_ref().map(|key| &*key.name),
                key.as_ref().and_then(|key| key.grants.clone()),
            )),
            ..self.claims(&person)
        };
        let caller = policy().bearer(claims, now);
        if let Ok(caller) = &caller {
            self.callers.remember(credential, Cached { caller: caller.clone(), endpoint: only }, basis, person.epoch);
        }
        Ok(caller)
    }

    /// What a token of this person's would say now. [`Policy::bearer`] turns it into what they may do.
    pub fn claims(&self, person: &Person) -> Claims {
        person.claims(&self.oauth.trust, &self.settings)
    }
}

impl Person {
    /// As [`People::claims`], for a command that has only the configuration.
    pub fn claims(&self, trust: &Arc<Trust>, settings: &SignIn) -> Claims {
        Claims {
            trust: trust.clone(),
            subject: self.subject.as_str().into(),
            expires: if self.has_lapsed { Timestamp::MIN } else { Timestamp::now() + settings.token_lifetime },
            scopes: Vec::new(),
            groups: self.groups.clone(),
            issued: Some(Issued::new(None, None)),
        }
    }
}

fn is_within(granted: &Option<String>, endpoint: Option<&str>) -> bool {
    granted.as_deref().is_none_or(|granted| Some(granted) == endpoint)
}
