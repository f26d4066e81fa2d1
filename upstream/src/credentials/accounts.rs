//! A personal upstream: each caller reaches it under a credential of its own, in sessions of its own. The gateway has
//! no credential and no session there, so nothing that one caller is shown or refused says anything about another.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use arc_swap::ArcSwap;
use config::{CallerHeader, CallerSecrets, Secret};
use dashmap::DashMap;
use http::{HeaderMap, HeaderValue, Method};
use redact::{JsonMasker, Origin, Setting};
use tokio::time::Instant;

use crate::common::{Failure, FailureKind, Remedy, hide, masker};

pub(crate) struct Accounts {
    headers: Vec<CallerHeader>,
    secrets: ArcSwap<std::collections::BTreeMap<String, Secret>>,
    masker: ArcSwap<redact::Masker>,
    callers: DashMap<Arc<str>, Arc<Account>, foldhash::fast::RandomState>,
}

pub(crate) struct Account {
    key: Option<Arc<str>>,
    actor: Option<Arc<str>>,
    /// The caller's headers, or what is missing to make them, in words for the operator.
    headers: Result<HeaderMap, String>,
    /// The caller's secret has changed since, and may now be another user's.
    is_superseded: AtomicBool,
    created: Instant,
    /// Finds the caller's secrets, and those that they replaced, with which calls may still be in flight.
    pub masker: JsonMasker,
}

impl Accounts {
    pub fn new(headers: Vec<CallerHeader>) -> Self {
        Self { headers, secrets: ArcSwap::default(), masker: ArcSwap::default(), callers: DashMap::default() }
    }

    pub fn get(&self, caller: &str) -> Option<Arc<Account>> {
        self.callers.get(caller).map(|account| account.clone())
    }

    pub fn usable(&self, caller: Option<&str>) -> Result<Arc<Account>, Failure> {
        let account = caller.and_then(|caller| self.get(caller));
        let account = account.ok_or_else(|| no_credential("its credentials are the callers' own"))?;
        account.headers()?;
        Ok(account)
    }

    /// Takes every caller's secret out of `text`.
    pub fn hide(&self, text: &str) -> String {
        hide(text, &self.masker.load())
    }

    /// Opens an account for the caller. Returns whether that superseded one under another key or actor.
    pub fn introduce(&self, caller: &Arc<str>, key: &Option<Arc<str>>, actor: &Option<Arc<str>>) -> bool {
        let is_current = |account: &Account| account.key == *key && account.actor == *actor;
        if self.callers.get(caller).is_some_and(|account| is_current(&account)) {
            return false;
        }
        let mut account = self.callers.entry(caller.clone()).or_insert_with(|| self.open(key, actor, None));
        let has_changed = !is_current(&account);
        if has_changed {
            let current = self.open(key, actor, Some(&account));
            supersede(&mut account, current);
        }
        has_changed
    }

    /// Returns the callers whose accounts the new secrets superseded.
    pub fn set_secrets(&self, secrets: &CallerSecrets) -> Vec<Arc<str>> {
        // The masker comes first, so that no secret is in use before it is hidden.
        self.masker.store(Arc::new(masker(secrets.values().map(|secret| secret.expose().trim()))));
        self.secrets.store(secrets.clone());
        let mut changed = Vec::new();
        for mut account in self.callers.iter_mut() {
            if self.headers_of(account.key.as_deref(), account.actor.as_deref()) != account.headers {
                let current = self.open(&account.key, &account.actor, Some(&account));
                supersede(&mut account, current);
                changed.push(account.key().clone());
            }
        }
        changed
    }

    /// Drops the accounts that are over an hour old and that no session holds, and returns their callers.
    pub fn forget_unused(&self) -> Vec<Arc<str>> {
        let mut forgotten = Vec::new();
        self.callers.retain(|caller, account| {
            let is_unused = Arc::strong_count(account) == 1 && account.created.elapsed() >= Duration::from_hours(1);
            forgotten.extend(is_unused.then(|| caller.clone()));
            !is_unused
        });
        forgotten
    }

    fn open(&self, key: &Option<Arc<str>>, actor: &Option<Arc<str>>, before: Option<&Account>) -> Arc<Account> {
        let headers = self.headers_of(key.as_deref(), actor.as_deref());
        let values = headers.iter().chain(before.into_iter().flat_map(|it| &it.headers)).flat_map(HeaderMap::values);
        let secrets = values
            .flat_map(|value| self.headers.iter().filter_map(|it| value.to_str().ok()?.strip_prefix(&*it.prefix)));
        let masker = JsonMasker::new(
            secrets.flat_map(|value| Setting { name: "", value, origin: Origin::Secret }.credentials()),
        );
        let created = Instant::now();
        Arc::new(Account {
            masker,
            key: key.clone(),
            actor: actor.clone(),
            headers,
            is_superseded: false.into(),
            created,
        })
    }

    fn headers_of(&self, key: Option<&str>, actor: Option<&str>) -> Result<HeaderMap, String> {
        let secrets = self.secrets.load();
        let header = |header: &CallerHeader| {
            let name = header.secret_of(key, actor).ok_or("the caller has no key or actor for the secret's name")?;
            let secret = secrets.get(&name).ok_or_else(|| format!("store one with `toolweir secret set {name}`"))?;
            let value = HeaderValue::try_from([&header.prefix, secret.expose().trim()].concat());
            let mut value = value.map_err(|_| format!("the secret `{name}` holds a control character"))?;
            value.set_sensitive(true);
            Ok((header.name.clone(), value))
        };
        self.headers.iter().map(header).collect()
    }
}

fn supersede(account: &mut Arc<Account>, new: Arc<Account>) {
    std::mem::replace(account, new).is_superseded.store(true, Relaxed);
}

fn no_credential(cause: &str) -> Failure {
    Failure::new(
        FailureKind::Unauthorized,
        "it needs a credential of this caller's own, and the gateway has none",
        cause,
    )
}

impl Account {
    pub fn headers(&self) -> Result<&HeaderMap, Failure> {
        self.headers.as_ref().map_err(|cause| no_credential(cause))
    }

    pub fn present(&self, method: &Method, headers: &mut HeaderMap) -> Result<(), Failure> {
        if self.is_superseded.load(Relaxed) && method != Method::DELETE {
            return Err(no_credential("the caller's credential has changed").with_remedy(Remedy::Renew));
        }
        for (name, value) in self.headers()? {
            headers.insert(name, value.clone());
        }
        Ok(())
    }
}
