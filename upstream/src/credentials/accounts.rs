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
use tokio::time::{Instant, sleep, timeout};

use super::Credentials;
use crate::{Description, Failure, FailureKind, Notice, Owner, Peer, Upstream, failure::Remedy};

pub(crate) struct Accounts {
    headers: Vec<CallerHeader>,
    secrets: ArcSwap<std::collections::BTreeMap<String, Secret>>,
    callers: DashMap<Arc<str>, Arc<Account>, foldhash::fast::RandomState>,
}

pub(crate) struct Account {
    key: Option<Arc<str>>,
    actor: Option<Arc<str>>,
    /// Or else what is missing, for the operator.
    headers: Result<HeaderMap, String>,
    /// The caller's secret has changed since, and may now be another user's.
    is_superseded: AtomicBool,
    created: Instant,
}

impl Accounts {
    pub fn new(headers: Vec<CallerHeader>) -> Self {
        Self { headers, secrets: ArcSwap::default(), callers: DashMap::default() }
    }

    pub fn secrets(&self) -> CallerSecrets {
        self.secrets.load_full()
    }

    pub fn usable(&self, caller: Option<&str>) -> Result<Arc<Account>, Failure> {
        let account = caller.and_then(|caller| self.callers.get(caller)).map(|account| account.clone());
        let account = account.ok_or_else(|| no_credential("its credentials are the callers' own"))?;
        account.headers.as_ref().map_err(|cause| no_credential(cause))?;
        Ok(account)
    }

    fn open(&self, key: Option<Arc<str>>, actor: Option<Arc<str>>) -> Arc<Account> {
        let (headers, created) = (self.headers_of(key.as_deref(), actor.as_deref()), Instant::now());
        Arc::new(Account { key, actor, headers, is_superseded: false.into(), created })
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
    pub fn present(&self, method: &Method, headers: &mut HeaderMap) -> Result<(), Failure> {
        if self.is_superseded.load(Relaxed) && method != Method::DELETE {
            return Err(no_credential("the caller's credential has changed").with_remedy(Remedy::Renew));
        }
        for (name, value) in self.headers.as_ref().map_err(|cause| no_credential(cause))? {
            headers.insert(name, value.clone());
        }
        Ok(())
    }
}

/// These do nothing for an upstream that is not personal.
impl Upstream {
    fn accounts(&self) -> Option<&Accounts> {
        if let Credentials::Personal(accounts) = &self.context.credentials { Some(accounts) } else { None }
    }

    /// Ends the sessions of those callers whose secret has changed, and no others.
    pub fn set_caller_secrets(&self, secrets: &CallerSecrets) {
        let Some(accounts) = self.accounts() else { return };
        accounts.secrets.store(secrets.clone());
        let mut changed = Vec::new();
        for mut entry in accounts.callers.iter_mut() {
            let (caller, account) = entry.pair_mut();
            if accounts.headers_of(account.key.as_deref(), account.actor.as_deref()) != account.headers {
                supersede(account, accounts.open(account.key.clone(), account.actor.clone()));
                changed.push(caller.clone());
            }
        }
        changed.iter().for_each(|caller| self.credential_changed(caller));
    }

    /// Says whose secrets a caller uses. Until then, it has none.
    pub fn introduce(&self, caller: &Arc<str>, key: &Option<Arc<str>>, actor: &Option<Arc<str>>) {
        let Some(accounts) = self.accounts() else { return };
        let is_current = |account: &Account| account.key == *key && account.actor == *actor;
        if accounts.callers.get(caller).is_some_and(|account| is_current(&account)) {
            return;
        }
        let open = || accounts.open(key.clone(), actor.clone());
        let mut account = accounts.callers.entry(caller.clone()).or_insert_with(open);
        if !is_current(&account) {
            supersede(&mut account, open());
            drop(account);
            self.credential_changed(caller);
        }
    }

    fn credential_changed(&self, caller: &Arc<str>) {
        self.table.sessions_of(caller).iter().for_each(|session| session.retire());
        self.context.notify(Notice::CredentialChanged(caller.clone()));
    }

    /// Why the caller has no credential of its own, if it was introduced and has none.
    pub fn credential_failure(&self, caller: &str) -> Option<Failure> {
        self.accounts()?.callers.get(caller)?.headers.as_ref().err().map(|cause| no_credential(cause))
    }

    /// Opens the peer's own session.
    pub async fn open_for(&self, peer: Peer<'_>) -> Result<(Owner, Arc<Description>), Failure> {
        let session = self.session_for(peer).await?;
        session.owner.clone().zip(session.description().cloned()).ok_or_else(Failure::stopped)
    }

    /// Stands in for health checks: with no credential, all that we can ask is whether it takes connections.
    pub(crate) async fn watch_reachability(&self) {
        loop {
            let mut outage = None;
            for origin in &self.context.origins {
                outage = origin.reach().await.err();
                if outage.is_none() {
                    break;
                }
            }
            let pause = if outage.is_some() { Duration::from_secs(1) } else { self.config().health_interval };
            self.standing.set(outage);
            // An account that nothing holds has no session.
            let is_kept = |account: &Arc<Account>| {
                Arc::strong_count(account) > 1 || account.created.elapsed() < Duration::from_hours(1)
            };
            let mut forgotten = Vec::new();
            if let Some(accounts) = self.accounts() {
                accounts.callers.retain(|caller, account| {
                    let keep = is_kept(account);
                    forgotten.extend((!keep).then(|| caller.clone()));
                    keep
                });
            }
            forgotten.into_iter().for_each(|caller| self.context.notify(Notice::CredentialChanged(caller)));
            sleep(Duration::from_millis(200)).await;
            _ = timeout(pause, self.context.doubt.notified()).await;
        }
    }
}
