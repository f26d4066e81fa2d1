//! One configuration's callers, compiled.

use std::sync::Arc;

use config::{Config, KeyHash, Name};
use foldhash::{HashMap, HashSet};
use jiff::Timestamp;

use crate::{
    Caller, Denial, Reason, Wish,
    caller::{Credential, View},
    grant::Grant,
    limit::Limiter,
    token::{Claims, Tokens},
};

/// Immutable, apart from the rate limiters, which it shares with the policy that it replaces.
#[derive(Debug, Default)]
pub struct Policy {
    keys: HashMap<KeyHash, Arc<Caller>>,
    /// Keys that a rotation has replaced.
    retiring: HashMap<KeyHash, Arc<Caller>>,
    anonymous: Option<Arc<Caller>>,
    revoked: HashSet<KeyHash>,
    tokens: Tokens,
}

impl Policy {
    pub fn new(config: &Config, previous: Option<&Policy>) -> Self {
        let mut views = Views::new(config);
        let limiter = |credential, rate| {
            let before = previous.and_then(|policy| policy.find(credential)).and_then(|caller| caller.limiter.as_ref());
            Limiter::carry_over(rate, before)
        };
        let mut retiring = HashMap::default();
        let keys = config.keys.values().map(|key| {
            // Old and new key share one rate limit.
            let known =
                key.previous.map(|(hash, _)| hash).filter(|hash| previous.is_some_and(|it| it.keys.contains_key(hash)));
            let limiter = limiter(Credential::Key(known.unwrap_or(key.hash)), key.rate_limit);
            if let Some((hash, until)) = key.previous {
                let expires = Some(key.expires.map_or(until, |expires| expires.min(until)));
                let old = config::Key { hash, expires, ..config::Key::clone(key) };
                retiring.insert(hash, Arc::new(Caller::for_key(&old, views.of(&key.grants), limiter.clone())));
            }
            (key.hash, Arc::new(Caller::for_key(key, views.of(&key.grants), limiter)))
        });
        let keys = keys.collect();
        let anonymous = config.anonymous.as_ref().map(|anonymous| {
            Arc::new(Caller::anonymous(views.of(&anonymous.grants), limiter(Credential::None, anonymous.rate_limit)))
        });
        let tokens = Tokens::new(config, previous.map(|policy| &policy.tokens));
        Self { keys, retiring, anonymous, tokens, revoked: config.revoked.iter().copied().collect() }
    }

    /// `None` is a request with no credential at all. A wrong one never falls back to anonymous.
    pub fn authenticate(&self, credential: Option<&[u8]>, now: Timestamp) -> Result<&Arc<Caller>, Denial> {
        self.verify(credential.map_or(Credential::None, |key| Credential::Key(KeyHash::of(key))), now)
    }

    /// Whoever holds the key with this hash. Not for the request path, where the key itself must be shown.
    pub fn holder(&self, hash: KeyHash, now: Timestamp) -> Result<&Arc<Caller>, Denial> {
        self.verify(Credential::Key(hash), now)
    }

    /// The caller that a verified access token stands for. Keep it, and [`Policy::refresh`] it.
    pub fn bearer(&self, claims: Claims, now: Timestamp) -> Result<Arc<Caller>, Denial> {
        self.tokens.caller(Arc::new(claims), now)
    }

    /// A caller from an earlier policy or time, as it stands now: for open streams and parked calls.
    pub fn refresh<'a>(&'a self, caller: &'a Arc<Caller>, now: Timestamp) -> Result<&'a Arc<Caller>, Denial> {
        if caller.bearer.is_some() {
            return self.tokens.refresh(caller, now);
        }
        let current = self.verify(caller.credential, now)?;
        if current.id == caller.id { Ok(current) } else { Err(Reason::UnknownKey.into()) }
    }

    /// The scopes to ask for, if one that the caller's token lacks would grant the wish. A token without any scope did
    /// not get its access that way, and is not sent for one.
    pub fn scopes_granting(&self, caller: &Caller, wish: Wish<'_>) -> Option<Vec<&str>> {
        let claimed = Some(&caller.bearer.as_ref()?.claims.scopes).filter(|scopes| !scopes.is_empty())?;
        self.tokens.scopes.granting(wish, caller, claimed)
    }

    /// A key by name, even if expired or revoked ([`Policy::refresh`] tells). Not for the request path.
    pub fn key(&self, name: &str) -> Option<&Arc<Caller>> {
        self.keys.values().find(|caller| caller.key.as_deref() == Some(name))
    }

    fn find(&self, credential: Credential) -> Option<&Arc<Caller>> {
        match credential {
            Credential::None => self.anonymous.as_ref(),
            Credential::Key(hash) => self.keys.get(&hash).or_else(|| self.retiring.get(&hash)),
            Credential::Token => None,
        }
    }

    fn verify(&self, credential: Credential, now: Timestamp) -> Result<&Arc<Caller>, Denial> {
        let found = self.find(credential);
        let reason = match (credential, found) {
            (Credential::Key(hash), _) if self.revoked.contains(&hash) => Reason::RevokedKey,
            (_, Some(caller)) if caller.expires.is_some_and(|expires| now >= expires) => Reason::ExpiredKey,
            (_, Some(caller)) => return Ok(caller),
            (Credential::Key(_), None) => Reason::UnknownKey,
            (Credential::None, None) => Reason::MissingKey,
            (Credential::Token, None) => Reason::InvalidToken,
        };
        let (key, actor) = found.map(|caller| (caller.key.clone(), caller.actor.clone())).unwrap_or_default();
        Err(Denial { key, actor, ..reason.into() })
    }
}

/// Compiles each grant once, and each set of grants once.
struct Views<'a> {
    grants: HashMap<&'a str, Arc<Grant>>,
    made: HashMap<Vec<&'a str>, Arc<View>>,
}

impl<'a> Views<'a> {
    fn new(config: &'a Config) -> Self {
        let grants = config.grants.iter().map(|(name, grant)| (&**name, Arc::new(Grant::new(grant)))).collect();
        Self { grants, made: HashMap::default() }
    }

    fn of(&mut self, names: &'a [Name]) -> Arc<View> {
        let mut names: Vec<&str> = names.iter().map(|name| &**name).collect();
        names.sort_unstable();
        names.dedup();
        let view = self.made.entry(names).or_insert_with_key(|names| {
            Arc::new(View::new(names.iter().filter_map(|name| self.grants.get(name).cloned()).collect()))
        });
        Arc::clone(view)
    }
}
