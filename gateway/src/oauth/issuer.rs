//! The issuer's signing keys, kept current, and the tokens that they have verified.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use arc_swap::ArcSwapOption;
use config::{Config, Trust};
use dashmap::DashMap;
use jiff::Timestamp;
use policy::{Caller, Denial, Policy};
use tokio::{runtime::Handle, sync::Mutex, time::Instant};
use upstream::oauth::Web;

use super::jwt::{self, Endpoints, Flaw, Key};
use crate::answer::Refusal;

/// Anyone can send a token that names an unknown key, so those cause at most one fetch in this time.
const REFETCH_GAP: Duration = Duration::from_secs(5);
const FETCH_WITHIN: Duration = Duration::from_secs(10);
const MAX_CACHED: usize = 65_536;

pub(crate) struct Issuer {
    trust: Arc<Trust>,
    /// `None` until the first fetch succeeds.
    keys: ArcSwapOption<KeySet>,
    /// Held during a fetch.
    fetches: Mutex<Fetches>,
}

#[derive(Default)]
struct Fetches {
    last_ended: Option<Instant>,
    last_on_demand: Option<Instant>,
    failure: Option<String>,
}

/// The cache lives and dies with the keys, so a key that is withdrawn takes its tokens with it.
struct KeySet {
    keys: Vec<Key>,
    verified: DashMap<[u8; 32], Verified, foldhash::fast::RandomState>,
}

struct Verified {
    caller: Arc<Caller>,
    endpoints: Endpoints,
}

impl Issuer {
    /// Keeps `before`, and its keys, unless the settings have changed. The first fetch runs in the background.
    pub fn of(config: &Config, before: Option<&Arc<Self>>, runtime: &Handle) -> Option<Arc<Self>> {
        let trust = &config.oauth.as_ref()?.trust;
        if let Some(before) = before.filter(|before| before.trust == *trust) {
            return Some(before.clone());
        }
        let source = |trust: &Trust| (trust.issuer.clone(), trust.jwks_url.clone(), trust.ca.clone());
        let same_source = before.filter(|before| source(&before.trust) == source(trust));
        let keys = same_source.and_then(|before| before.keys.load_full()).map(|set| KeySet::new(set.keys.clone()));
        let issuer = Arc::new(Self { trust: trust.clone(), keys: keys.into(), fetches: Mutex::default() });
        runtime.spawn(keep_current(Arc::downgrade(&issuer)));
        Some(issuer)
    }

    /// `None` for a token that has yet to be verified.
    pub fn cached(
        &self,
        policy: &Policy,
        token: &[u8],
        endpoint: Option<&str>,
        now: Timestamp,
    ) -> Option<Result<Arc<Caller>, Denial>> {
        let keys = self.keys.load();
        let verified = keys.as_ref()?.verified.get(blake3::hash(token).as_bytes())?;
        verified.endpoints.include(endpoint).then(|| policy.refresh(&verified.caller, now).cloned())
    }

    /// Fetching keys takes time, so `policy` is asked for only once the token is known to be good.
    pub async fn verify(
        &self,
        token: &[u8],
        endpoint: Option<&str>,
        policy: impl FnOnce() -> Arc<Policy>,
    ) -> Result<Arc<Caller>, Refusal> {
        let check = |set: &Option<Arc<KeySet>>| {
            jwt::verify(token, set.as_ref().map_or(&[], |set| &set.keys), &self.trust, endpoint, Timestamp::now())
        };
        let asked = Instant::now();
        let mut set = self.keys.load_full();
        let mut outcome = check(&set);
        if let Err(Flaw::UnknownKey) = outcome {
            let failure = self.refetch(asked).await;
            set = self.keys.load_full();
            if set.is_none() {
                return Err(Refusal::issuer_unreachable(failure));
            }
            outcome = check(&set);
        }
        let (claims, endpoints) = outcome.map_err(|flaw| Refusal::unauthenticated(flaw.into()))?;
        let caller = policy().bearer(claims, Timestamp::now()).map_err(Refusal::unauthenticated)?;
        set.inspect(|set| set.remember(token, Verified { caller: caller.clone(), endpoints }));
        Ok(caller)
    }

    /// All who wait here share one fetch. Returns why the last one failed.
    async fn refetch(&self, asked: Instant) -> Option<String> {
        let mut fetches = self.fetches.lock().await;
        if fetches.last_ended < Some(asked) && fetches.last_on_demand.is_none_or(|at| at.elapsed() >= REFETCH_GAP) {
            self.fetch(&mut fetches).await;
            fetches.last_on_demand = fetches.last_ended;
        }
        fetches.failure.clone()
    }

    /// A failure leaves the last good keys in force.
    async fn fetch(&self, fetches: &mut Fetches) {
        let downloaded = tokio::time::timeout(FETCH_WITHIN, self.download()).await;
        let issuer = &*self.trust.issuer;
        let outcome = downloaded.unwrap_or_else(|_| Err("it did not answer".into()));
        match &outcome {
            Ok(keys) if self.keys.load().as_ref().is_none_or(|set| set.keys != *keys) => {
                self.keys.store(Some(KeySet::new(keys.clone())));
                tracing::info!(issuer, keys = keys.len(), "fetched the issuer's keys");
            }
            Err(cause) if fetches.failure.as_ref() != Some(cause) => {
                tracing::warn!(issuer, cause, "cannot fetch the issuer's keys; any fetched before stay in force");
            }
            _ => {}
        }
        fetches.failure = outcome.err();
        fetches.last_ended = Some(Instant::now());
    }

    async fn download(&self) -> Result<Vec<Key>, String> {
        let Trust { issuer, jwks_url, ca, .. } = &*self.trust;
        let web = Web::new(jwks_url.as_ref().unwrap_or(issuer), ca.clone());
        let url = match jwks_url {
            Some(url) => url.clone(),
            None => web.issuer(issuer).await?.jwks_uri.ok_or("its metadata has no jwks_uri; set oauth.jwks_url")?,
        };
        jwt::keys(&web.document(&url).await?)
    }
}

async fn keep_current(issuer: Weak<Issuer>) {
    let mut retry = Duration::from_millis(500);
    while let Some(issuer) = issuer.upgrade() {
        let pause = {
            let mut fetches = issuer.fetches.lock().await;
            issuer.fetch(&mut fetches).await;
            retry = if fetches.failure.is_some() {
                (retry * 2).min(Duration::from_secs(30))
            } else {
                Duration::from_millis(500)
            };
            fetches.failure.as_ref().map_or(Duration::MAX, |_| retry).min(issuer.trust.jwks_refresh)
        };
        issuer.keys.load().iter().for_each(|set| set.forget_expired());
        drop(issuer);
        tokio::time::sleep(pause).await;
    }
}

impl KeySet {
    fn new(keys: Vec<Key>) -> Arc<Self> {
        Arc::new(Self { keys, verified: DashMap::default() })
    }

    fn remember(&self, token: &[u8], verified: Verified) {
        if self.verified.len() >= MAX_CACHED {
            // A quarter goes, at random, so that making room is rare.
            self.verified.retain(|_, _| fastrand::u8(..4) > 0);
            self.forget_expired();
        }
        self.verified.insert(*blake3::hash(token).as_bytes(), verified);
    }

    fn forget_expired(&self) {
        let now = Some(Timestamp::now());
        self.verified.retain(|_, verified| verified.caller.expires > now);
    }
}
