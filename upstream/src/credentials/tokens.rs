//! The gateway's own access token for one upstream. However many calls need a new one, it is fetched once.

use std::{
    collections::VecDeque,
    sync::{Arc, OnceLock, atomic::Ordering::Relaxed},
    time::{Duration, SystemTime},
};

use arc_swap::{ArcSwap, ArcSwapOption};
use config::{Flow, Login, Tokens, UpstreamOAuth};
use futures_util::future::BoxFuture;
use http::Uri;
use parking_lot::Mutex;
use tokio::{sync::OwnedMutexGuard, time::Instant};

use super::{
    code_flow::{Configured, servers},
    login::blocking,
    token_endpoint::{Grant, TokenEndpoint},
    web::{OAuthError, bearer},
};
use crate::{
    common::{Failure, FailureKind, Remedy},
    net::Token,
};

/// A token is renewed when a quarter of its life is left, but no sooner than this before its end.
const AHEAD: Duration = Duration::from_mins(1);
/// How long a failure is returned in place of a new attempt.
const AFTER_OUTAGE: Duration = Duration::from_secs(1);
const AFTER_REFUSAL: Duration = Duration::from_secs(5);
/// How long the replacement of a rejected token is kept if it is rejected as well.
const AFTER_FUTILE: Duration = Duration::from_secs(30);
const FOLLOW_INTERVAL: Duration = Duration::from_millis(250);

/// Replicas that share their sign-ins, each through its own file.
#[async_trait::async_trait]
pub trait Fleet: Send + Sync {
    /// Returns once a replica that is starting has the fleet's sign-ins, or has to do without.
    async fn caught_up(&self);

    /// Returns once no other replica will refresh, and the file is up to date. An error says why this one must not.
    async fn begin_refresh(&self, upstream: &str) -> Result<(), String>;

    /// Passes the file on, and then the turn.
    async fn end_refresh(&self, upstream: &str);
}

fn token_of(tokens: &Tokens, replaces_rejected: bool) -> Result<Token, OAuthError> {
    let ahead = |expires: SystemTime| (expires.duration_since(tokens.obtained).unwrap_or_default() / 4).min(AHEAD);
    Ok(Token {
        header: bearer(&tokens.access)?,
        renew_at: tokens.expires.map(|expires| expires - ahead(expires)),
        expires: tokens.expires,
        last_resort_until: replaces_rejected.then(|| Instant::now() + AFTER_FUTILE),
        has_worked: false.into(),
        is_rejected: false.into(),
    })
}

pub(crate) struct TokenSource {
    name: Arc<str>,
    urls: Vec<Uri>,
    oauth: UpstreamOAuth,
    configured: Configured,
    pub fleet: OnceLock<Arc<dyn Fleet>>,
    token: ArcSwapOption<Token>,
    /// Held during a renewal.
    state: Arc<tokio::sync::Mutex<State>>,
    /// The last few access tokens, to keep them out of logs.
    recent: Mutex<VecDeque<String>>,
    /// Finds the present access token, and the one before, with which calls may still be in flight.
    pub masker: ArcSwap<redact::JsonMasker>,
}

#[derive(Default)]
struct State {
    /// The last failure, and until when it is returned in place of a new attempt.
    failed: Option<(OAuthError, Instant)>,
    /// For client credentials, with the scope to ask for.
    discovered: Option<(TokenEndpoint, String)>,
    /// A refreshed login that could not be saved. The stored refresh token may no longer work.
    unsaved: Option<Login>,
    /// A refresh token that the issuer has declared invalid, with its words.
    revoked: Option<(String, OAuthError)>,
}

impl TokenSource {
    pub fn new(name: &Arc<str>, http: &config::Http, oauth: &UpstreamOAuth) -> Arc<Self> {
        Arc::new(Self {
            name: name.clone(),
            urls: http.urls.clone(),
            oauth: oauth.clone(),
            configured: Configured::for_upstream(http, oauth),
            fleet: OnceLock::new(),
            token: ArcSwapOption::empty(),
            state: Arc::default(),
            recent: Mutex::default(),
            masker: ArcSwap::default(),
        })
    }

    pub fn recent(&self) -> VecDeque<String> {
        self.recent.lock().clone()
    }

    /// A token that can be used now. Near its end, it is renewed in the background.
    pub fn current(self: &Arc<Self>) -> Option<Arc<Token>> {
        let now = SystemTime::now();
        let token = self.token.load_full().filter(|token| token.is_usable(now))?;
        if token.is_due(now)
            && let Ok(state) = self.state.clone().try_lock_owned()
            && state.cached_failure().is_none()
        {
            tokio::spawn(self.clone().renew(state));
        }
        Some(token)
    }

    /// A task does the work, so that a caller who hangs up cannot lose a rotated refresh token.
    pub async fn renewed(self: &Arc<Self>) -> Result<Arc<Token>, Failure> {
        let state = self.state.clone().lock_owned().await;
        let outcome =
            match (self.token.load_full().filter(|token| token.is_usable(SystemTime::now())), state.cached_failure()) {
                (Some(token), _) => Ok(token),
                (None, Some(error)) => Err(error),
                (None, None) => {
                    tokio::spawn(self.clone().renew(state)).await.map_err(|_| Failure::stopped().not_run())?
                }
            };
        outcome.map_err(|error| match error {
            OAuthError::Unavailable(cause) => {
                Failure::new(FailureKind::Unreachable, "the gateway could not get a token for it", cause)
            }
            refusal => self.unauthorized(&refusal.to_string()),
        })
    }

    fn unauthorized(&self, cause: &str) -> Failure {
        let (summary, advice) = match self.oauth.flow {
            Flow::ClientCredentials => {
                ("the gateway's client credentials for it are not accepted", "check its `oauth` settings".into())
            }
            Flow::AuthorizationCode => (
                "the gateway's operator has to sign in to it",
                format!("sign in with `toolweir upstream login {}`", self.name),
            ),
        };
        Failure::new(FailureKind::Unauthorized, summary, format!("{cause}; {advice}"))
    }

    /// Has the request sent again with a new token, unless this one was already the second try.
    pub fn rejected(&self, token: &Token, failure: Failure) -> Failure {
        let is_futile =
            !token.has_worked.load(Relaxed) && token.last_resort_until.is_some_and(|until| Instant::now() < until);
        if is_futile {
            return Failure { status: failure.status, ..self.unauthorized("it rejects a token that is new") };
        }
        token.is_rejected.store(true, Relaxed);
        failure.with_remedy(Remedy::Resend)
    }

    /// Boxed, since a token is fetched by the same code that sends the requests which need one.
    fn renew(self: Arc<Self>, state: OwnedMutexGuard<State>) -> BoxFuture<'static, Result<Arc<Token>, OAuthError>> {
        Box::pin(self.replace(state))
    }

    async fn replace(self: Arc<Self>, mut state: OwnedMutexGuard<State>) -> Result<Arc<Token>, OAuthError> {
        let held = self.token.load_full();
        let tokens = match self.oauth.flow {
            Flow::ClientCredentials => self.by_client_credentials(&mut state).await,
            Flow::AuthorizationCode => self.by_login(&mut state, held.as_deref()).await,
        };
        let outcome = tokens.and_then(|tokens| {
            let token = Arc::new(token_of(&tokens, held.is_some_and(|held| held.is_rejected.load(Relaxed)))?);
            let mut recent = self.recent.lock();
            recent.truncate(3);
            recent.push_front(tokens.access);
            self.masker.store(redact::JsonMasker::new(recent.iter().take(2).cloned()).into());
            self.token.store(Some(token.clone()));
            Ok(token)
        });
        state.failed = outcome.as_ref().err().map(|error| {
            tracing::debug!(upstream = &*self.name, cause = %error, "no new access token");
            let pause = if error.may_pass() { AFTER_OUTAGE } else { AFTER_REFUSAL };
            (error.clone(), Instant::now() + pause)
        });
        outcome
    }

    async fn by_client_credentials(&self, state: &mut State) -> Result<Tokens, OAuthError> {
        let (endpoint, scope) = match state.discovered.take() {
            Some(discovered) => discovered,
            None => self.discover().await?,
        };
        let grant = Grant::ClientCredentials { scope: &scope, params: &self.oauth.params };
        let (tokens, _) = endpoint.request(&self.configured.web, grant).await?;
        state.discovered = Some((endpoint, scope));
        Ok(tokens)
    }

    async fn discover(&self) -> Result<(TokenEndpoint, String), OAuthError> {
        let (oauth, web) = (&self.oauth, &self.configured.web);
        let url = self.urls.first().cloned().unwrap_or_default();
        let target = web.target(&url, oauth).await?;
        let (url, secret_in_body) = match &oauth.token_url {
            Some(url) => (url.clone(), false),
            None => web.issuer(&target.issuer).await.and_then(|it| Ok((it.token_url()?, it.wants_secret_in_body())))?,
        };
        let client_id = oauth.client_id.clone().unwrap_or_default();
        let client_secret = oauth.client_secret.clone();
        let endpoint = TokenEndpoint { url, resource: target.resource, client_id, client_secret, secret_in_body };
        Ok((endpoint, target.scopes.join(" ")))
    }

    /// Reads the stored login first: another process may have refreshed the login, replaced it or ended it.
    async fn by_login(&self, state: &mut State, held: Option<&Token>) -> Result<Tokens, OAuthError> {
        let is_good = |login: &Login| {
            token_of(&login.tokens, false).is_ok_and(|stored| {
                let now = SystemTime::now();
                let is_held = held.is_some_and(|held| held.header == stored.header);
                !is_held && stored.is_usable(now) && !(stored.is_due(now) && login.tokens.refresh.is_some())
            })
        };
        if let Some(fleet) = self.fleet.get() {
            fleet.caught_up().await;
        }
        let login = self.stored().await?;
        if is_good(&login) && state.unsaved.is_none() {
            return Ok(login.tokens);
        }
        let Some(fleet) = self.fleet.get() else {
            // A command beside a replica has no turn, and another replica may have used this refresh token by now.
            let logins = self.oauth.logins.clone();
            return match blocking(move || logins.standing()).await? {
                Some((_, false)) => Err(OAuthError::refused("only a running replica may refresh a cluster's sign-in")),
                _ => self.refresh_stored(state, is_good).await,
            };
        };
        fleet.begin_refresh(&self.name).await.map_err(OAuthError::Unavailable)?;
        let tokens = self.refresh_stored(state, is_good).await;
        fleet.end_refresh(&self.name).await;
        tokens
    }

    async fn refresh_stored(&self, state: &mut State, is_good: impl Fn(&Login) -> bool) -> Result<Tokens, OAuthError> {
        let logins = self.oauth.logins.clone();
        let lock = blocking(move || logins.lock()).await?;
        let stored = self.stored().await?;
        let mut login = state.unsaved.clone().filter(|unsaved| unsaved.id == stored.id).unwrap_or(stored);
        if !is_good(&login) {
            login.tokens = self.refresh(state, &login).await?;
        }
        let saved = state.unsaved.insert(login.clone()).clone();
        blocking(move || lock.save(Some(&saved))).await?;
        state.unsaved = None;
        Ok(login.tokens)
    }

    async fn stored(&self) -> Result<Login, OAuthError> {
        let logins = self.oauth.logins.clone();
        let login =
            blocking(move || logins.read()).await?.ok_or_else(|| OAuthError::refused("nobody has signed in"))?;
        let is_for_this = servers(&self.urls).iter().all(|server| login.servers.contains(server))
            && self.oauth.issuer.as_ref().is_none_or(|issuer| config::is_same_issuer(issuer, &login.issuer));
        is_for_this
            .then_some(login)
            .ok_or_else(|| OAuthError::refused("the stored sign-in is for another URL or issuer"))
    }

    async fn refresh(&self, state: &mut State, login: &Login) -> Result<Tokens, OAuthError> {
        let refresh = login.tokens.refresh.as_ref().ok_or_else(|| OAuthError::refused("the sign-in has ended"))?;
        if let Some((_, error)) = state.revoked.as_ref().filter(|(revoked, _)| revoked == refresh) {
            return Err(error.clone());
        }
        let granted = self.configured.refresh(login).await.inspect_err(|error| {
            if matches!(error, OAuthError::InvalidGrant(_)) {
                state.revoked = Some((refresh.clone(), error.clone()));
            }
        })?;
        Ok(granted.login.tokens)
    }

    /// Calls `on_change` whenever someone signs in or out.
    pub async fn follow(&self, on_change: impl Fn()) {
        if self.oauth.flow != Flow::AuthorizationCode {
            return;
        }
        let path = self.oauth.logins.path();
        let mut seen = None;
        let mut followed = self.login_id().await.ok().flatten();
        loop {
            tokio::time::sleep(FOLLOW_INTERVAL).await;
            let stamp = path.metadata().and_then(|file| Ok((file.modified()?, file.len()))).ok();
            if stamp == seen || config::is_open_for_writing(&path) {
                continue;
            }
            // A file that cannot be read now is tried again in the next round.
            let Ok(id) = self.login_id().await else { continue };
            seen = stamp;
            if id != followed {
                let mut state = self.state.lock().await;
                *state = State::default();
                followed = id;
                self.token.store(None);
                on_change();
            }
        }
    }

    async fn login_id(&self) -> Result<Option<String>, OAuthError> {
        let logins = self.oauth.logins.clone();
        Ok(blocking(move || logins.read()).await?.map(|login| login.id))
    }
}

impl State {
    fn cached_failure(&self) -> Option<OAuthError> {
        self.failed.as_ref().filter(|(_, until)| Instant::now() < *until).map(|(error, _)| error.clone())
    }
}
