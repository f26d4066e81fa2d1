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
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::Credentials;
use crate::{Description, Failure, FailureKind, Owner, Peer, Upstream, failure::Remedy};

/// How soon a caller's lists are fetched again: after a success, and after a failure.
const LISTS_LAST: Duration = Duration::from_secs(30);
const FAILURE_LASTS: Duration = Duration::from_secs(1);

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
    /// Held while its lists are fetched.
    turn: Arc<tokio::sync::Mutex<()>>,
    /// When they last were, and how that failed.
    listed: Mutex<Option<(Instant, Option<Failure>)>>,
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
        let (is_superseded, turn, listed) = Default::default();
        let (headers, created) = (self.headers_of(key.as_deref(), actor.as_deref()), Instant::now());
        Arc::new(Account { key, actor, headers, is_superseded, turn, listed, created })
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

/// The right to fetch one caller's lists.
pub struct ListingTurn {
    account: Arc<Account>,
    _turn: tokio::sync::OwnedMutexGuard<()>,
}

impl ListingTurn {
    pub fn end(self, failure: Option<Failure>) {
        *self.account.listed.lock() = Some((Instant::now(), failure));
    }
}

/// These do nothing for an upstream that is not personal.
impl Upstream {
    fn accounts(&self) -> Option<&Accounts> {
        if let Credentials::Personal(accounts) = &self.context.credentials { Some(accounts) } else { None }
    }

    fn account(&self, caller: &str) -> Option<Arc<Account>> {
        self.accounts()?.callers.get(caller).map(|account| account.clone())
    }

    /// Ends the sessions of those callers whose secret has changed, and no others.
    pub fn set_caller_secrets(&self, secrets: &CallerSecrets) {
        let Some(accounts) = self.accounts() else { return };
        accounts.secrets.store(secrets.clone());
        for mut entry in accounts.callers.iter_mut() {
            let (caller, account) = entry.pair_mut();
            if accounts.headers_of(account.key.as_deref(), account.actor.as_deref()) != account.headers {
                self.supersede(caller, account, accounts.open(account.key.clone(), account.actor.clone()));
            }
        }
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
            self.supersede(caller, &mut account, open());
        }
    }

    fn supersede(&self, caller: &str, account: &mut Arc<Account>, new: Arc<Account>) {
        std::mem::replace(account, new).is_superseded.store(true, Relaxed);
        self.table.sessions_of(caller).iter().for_each(|session| session.retire());
    }

    /// Why the caller has no lists, or why they could not be fetched the last time.
    pub fn failure_for(&self, caller: &str) -> Option<Failure> {
        let account = self.account(caller)?;
        let missing = account.headers.as_ref().err().map(|cause| no_credential(cause));
        missing.or_else(|| account.listed.lock().as_ref()?.1.clone())
    }

    /// Whether fetching the caller's lists is worth it now.
    pub fn is_due_for_listing(&self, caller: &str, has_lists: bool) -> bool {
        self.account(caller).filter(|account| account.headers.is_ok()).is_some_and(|account| {
            match &*account.listed.lock() {
                Some((at, Some(_))) => at.elapsed() >= FAILURE_LASTS,
                Some((at, None)) => !has_lists || at.elapsed() >= LISTS_LAST,
                None => true,
            }
        })
    }

    pub async fn listing_turn(&self, caller: &str) -> Option<ListingTurn> {
        let account = self.account(caller)?;
        Some(ListingTurn { _turn: account.turn.clone().lock_owned().await, account })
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
            // An account that nothing holds has no session and no listing under way.
            let is_kept = |account: &Arc<Account>| {
                Arc::strong_count(account) > 1 || account.created.elapsed() < Duration::from_hours(1)
            };
            self.accounts().inspect(|accounts| accounts.callers.retain(|_, account| is_kept(account)));
            sleep(Duration::from_millis(200)).await;
            _ = timeout(pause, self.context.doubt.notified()).await;
        }
    }
}
