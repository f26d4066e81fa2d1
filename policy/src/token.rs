//! Callers who hold an access token. Whether a token is genuine has been settled before it comes here.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use config::{Config, Name, OAuth, Trust};
use foldhash::HashMap;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;

use crate::{
    Caller, Denial, Reason,
    caller::View,
    grant::{Grant, fingerprint},
    limit::Limiter,
    scopes::Scopes,
};

/// What a verified token says.
#[derive(Debug)]
pub struct Claims {
    /// What it was verified against.
    pub trust: Arc<Trust>,
    pub subject: Arc<str>,
    /// Leeway included.
    pub expires: Timestamp,
    pub scopes: Vec<String>,
    pub groups: Vec<String>,
    /// `None` for a token that the provider made.
    pub issued: Option<Issued>,
}

/// What goes with a token or a personal key that the gateway itself gave out.
#[derive(Debug)]
pub struct Issued {
    /// A personal key's name in audit rows. It is not the caller's `key`, which rules trust, since its owner chose it.
    label: Option<Name>,
    /// The only grants that it may use, of those that its owner has.
    grants: Option<Vec<Name>>,
    is_withdrawn: AtomicBool,
}

impl Issued {
    pub fn new(personal_key: Option<&str>, grants: Option<Vec<Name>>) -> Self {
        Self { label: personal_key.map(|name| format!("personal:{name}").into()), grants, is_withdrawn: false.into() }
    }
}

/// What a token's [`Caller`] has that a key's has not.
#[derive(Debug)]
pub(crate) struct Bearer {
    pub claims: Arc<Claims>,
    edition: u64,
    /// The same token under later rules. No policy lists these callers, so each keeps its successor alive.
    successor: OnceLock<Arc<Caller>>,
}

/// The [`Caller::id`] of all of one subject's tokens and personal keys.
pub fn bearer_id(issuer: &str, subject: &str) -> Arc<str> {
    format!("token:{:016x}:{subject}", fingerprint([issuer.as_bytes()]) as u64).into()
}

/// `[oauth]`, compiled.
#[derive(Debug, Default)]
pub(crate) struct Tokens {
    oauth: Option<OAuth>,
    grants: BTreeMap<Name, Arc<Grant>>,
    pub scopes: Scopes,
    /// Goes up with each reload that changes what a token gets.
    edition: u64,
    limiters: Arc<Mutex<Limiters>>,
}

impl Tokens {
    pub fn new(config: &Config, previous: Option<&Self>) -> Self {
        let mapped = config
            .oauth
            .iter()
            .flat_map(|oauth| oauth.scopes.values().chain(oauth.groups.values()).chain([&oauth.grants]));
        let compiled = |name: &Name| Some((name.clone(), Arc::new(Grant::new(config.grants.get(name)?))));
        let grants: BTreeMap<_, _> = mapped.flatten().filter_map(compiled).collect();
        let prints = |grants: &BTreeMap<Name, Arc<Grant>>| grants.values().map(|it| it.fingerprint).collect::<Vec<_>>();
        let has_changed = |before: &Self| before.oauth != config.oauth || prints(&before.grants) != prints(&grants);
        Self {
            edition: previous.map_or(0, |before| before.edition + u64::from(has_changed(before))),
            limiters: previous.map(|before| before.limiters.clone()).unwrap_or_default(),
            oauth: config.oauth.clone(),
            scopes: config.oauth.as_ref().map(|oauth| Scopes::new(oauth, &grants)).unwrap_or_default(),
            grants,
        }
    }

    pub fn caller(&self, claims: Arc<Claims>, now: Timestamp) -> Result<Arc<Caller>, Denial> {
        let oauth = self
            .oauth
            .as_ref()
            .filter(|oauth| oauth.trust == claims.trust && (claims.issued.is_none() || oauth.sign_in.is_some()));
        let oauth =
            oauth.ok_or_else(|| claims.refuse(Reason::InvalidToken, "the gateway's OAuth settings have changed"))?;
        let scoped = self.scopes.among(&claims.scopes).filter_map(|scope| oauth.scopes.get(&scope.name));
        let grouped = claims.groups.iter().filter_map(|group| oauth.groups.get(group));
        let names = scoped.chain(grouped).chain([&oauth.grants]).flatten();
        let only = claims.issued.as_ref().and_then(|issued| issued.grants.as_ref());
        let names = names.filter(|name| only.is_none_or(|only| only.contains(name)));
        let grants: BTreeMap<_, _> = names.filter_map(|name| self.grants.get_key_value(name)).collect();
        if grants.is_empty() {
            return Err(claims.refuse(Reason::InsufficientScope, "none of its scopes or groups has a grant"));
        }
        let id = bearer_id(&oauth.trust.issuer, &claims.subject);
        let limiter = self.limiters.lock().of(&id, oauth, now);
        let bearer = Bearer { claims, edition: self.edition, successor: OnceLock::new() };
        let view = View::new(grants.into_values().cloned().collect());
        Ok(Arc::new(Caller::for_token(id, bearer, Arc::new(view), limiter)))
    }

    pub fn refresh<'a>(&self, mut caller: &'a Arc<Caller>, now: Timestamp) -> Result<&'a Arc<Caller>, Denial> {
        while let Some(bearer) = &caller.bearer {
            if now >= bearer.claims.expires {
                return Err(bearer.claims.refuse(Reason::InvalidToken, "it has expired"));
            }
            if bearer.claims.is_withdrawn() {
                return Err(bearer
                    .claims
                    .refuse(Reason::InvalidToken, "it was revoked, or its owner's groups have changed"));
            }
            if bearer.edition >= self.edition {
                break;
            }
            caller = match bearer.successor.get() {
                Some(successor) => successor,
                None => self.caller(bearer.claims.clone(), now).map(|made| bearer.successor.get_or_init(|| made))?,
            };
        }
        Ok(caller)
    }
}

impl Claims {
    pub fn refuse(&self, reason: Reason, detail: &str) -> Denial {
        Denial { actor: Some(self.subject.clone()), detail: Some(detail.into()), ..reason.into() }
    }

    /// Ends a token or key that the gateway gave out, for every caller made from these claims.
    pub fn withdraw(&self) {
        self.issued.iter().for_each(|issued| issued.is_withdrawn.store(true, Relaxed));
    }

    pub fn is_withdrawn(&self) -> bool {
        self.issued.as_ref().is_some_and(|issued| issued.is_withdrawn.load(Relaxed))
    }

    pub(crate) fn label(&self) -> Option<&str> {
        self.issued.as_ref()?.label.as_deref()
    }
}

/// The claim of this name, or else the one at this dotted path.
pub fn claim<'a>(payload: &'a Value, name: &str) -> Option<&'a Value> {
    payload.get(name).or_else(|| name.split('.').try_fold(payload, |value, member| value.get(member)))
}

/// Whether the subject is an address that the provider does not vouch for, going by its `email_verified` claim.
pub fn is_unverified(trust: &Trust, email_verified: Option<&Value>) -> bool {
    trust.needs_verified_email && email_verified.is_some_and(|it| *it == false || it == "false")
}

/// A string, or those of a list.
pub fn claim_texts(value: Option<&Value>) -> impl Iterator<Item = &str> {
    let values = value.map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
    values.into_iter().flatten().filter_map(Value::as_str)
}

/// One for each subject, so that a new token brings no new allowance.
#[derive(Debug, Default)]
struct Limiters {
    /// Each with the time since which no caller is known to hold it.
    all: HashMap<Arc<str>, (Arc<Limiter>, Option<Timestamp>)>,
    prune_at: usize,
}

impl Limiters {
    fn of(&mut self, id: &Arc<str>, oauth: &OAuth, now: Timestamp) -> Option<Arc<Limiter>> {
        let limiter = Limiter::carry_over(oauth.rate_limit, self.all.get(id).map(|(limiter, _)| limiter))?;
        self.all.insert(id.clone(), (limiter.clone(), None));
        if self.all.len() > self.prune_at {
            self.all.retain(|_, (limiter, unheld)| {
                Arc::strong_count(limiter) > 1
                    || now.duration_since(*unheld.get_or_insert(now)).unsigned_abs() < limiter.rate.per
            });
            self.prune_at = 1024 + self.all.len() * 5 / 4;
        }
        Some(limiter)
    }
}
