//! The access token of the gateway, or of one person, for one upstream. However many calls need a new one, it is fetched
//! once.

use std::{
    collections::VecDeque,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, SystemTime},
};

use arc_swap::{ArcSwap, ArcSwapOption};
use config::{Edition, Flow, Tokens, UpstreamOAuth};
use futures_util::future::BoxFuture;
use http::Uri;
use parking_lot::Mutex;
use tokio::{
    sync::{OnceCell, OwnedMutexGuard},
    task::JoinHandle,
    time::{Instant, timeout},
};

use super::{
    book::{AccountBook, GATEWAY},
    code_flow::Configured,
    refresh::{Refresh, Refreshed},
    token_endpoint::{Grant, TokenEndpoint},
    web::{OAuthError, bearer},
};
use crate::{
    common::{Failure, FailureKind, Remedy, Shutdown},
    net::Token,
};

/// A token is renewed when a quarter of its life is left, but no sooner than this before its end.
const AHEAD: Duration = Duration::from_mins(1);
/// How long a failure is returned in place of a new attempt.
const AFTER_OUTAGE: Duration = Duration::from_secs(1);
const AFTER_REFUSAL: Duration = Duration::from_secs(5);
/// How long the replacement of a rejected token is kept if it is rejected as well.
const AFTER_FUTILE: Duration = Duration::from_secs(30);
/// How long new tokens wait to be stored before they are used.
const STORED_WITHIN: Duration = Duration::from_secs(2);

/// What all of an upstream's token sources share.
pub(super) struct Issuer {
    name: Arc<str>,
    url: Uri,
    oauth: UpstreamOAuth,
    configured: Configured,
    book: Option<AccountBook>,
    shutdown: Arc<Shutdown>,
    old_login_taken_over: OnceCell<()>,
}

impl Issuer {
    /// `None` for an upstream without `oauth`.
    pub fn of(upstream: &config::Upstream, book: Option<AccountBook>, shutdown: &Arc<Shutdown>) -> Option<Arc<Self>> {
        let config::Transport::Http(http) = &upstream.transport else { return None };
        let oauth = http.oauth.as_deref()?;
        Some(Arc::new(Self {
            name: upstream.name.clone(),
            url: http.urls.first().cloned().unwrap_or_default(),
            oauth: oauth.clone(),
            configured: Configured::for_upstream(http, oauth),
            book,
            shutdown: shutdown.clone(),
            old_login_taken_over: OnceCell::new(),
        }))
    }

    fn book(&self) -> Result<&AccountBook, OAuthError> {
        self.book.as_ref().ok_or_else(|| OAuthError::refused("this command does not read the gateway's sign-ins"))
    }

    async fn discover(&self) -> Result<(TokenEndpoint, String), OAuthError> {
        let (oauth, web) = (&self.oauth, &self.configured.web);
        let target = web.target(&self.url, oauth).await?;
        let (url, secret_in_body) = match &oauth.token_url {
            Some(url) => (url.clone(), false),
            None => web.issuer(&target.issuer).await.and_then(|it| Ok((it.token_url()?, it.wants_secret_in_body())))?,
        };
        let client_id = oauth.client_id.clone().unwrap_or_default();
        let client_secret = oauth.client_secret.clone();
        let endpoint = TokenEndpoint { url, resource: target.resource, client_id, client_secret, secret_in_body };
        Ok((endpoint, target.scopes.join(" ")))
    }
}

pub(crate) struct TokenSource {
    issuer: Arc<Issuer>,
    /// Whose it is, unless it is the gateway's, and the time of the one sign-in that it serves. A later one may be another
    /// user's, whose token must not reach this one's sessions.
    person: Option<(Arc<str>, i64)>,
    token: ArcSwapOption<Token>,
    /// Locked while the token is replaced.
    held: Mutex<Held>,
    /// Locked during a renewal.
    renewal: Arc<tokio::sync::Mutex<Renewal>>,
    /// Finds the present access token, and the one before, with which calls may still be in flight.
    pub masker: ArcSwap<redact::JsonMasker>,
}

#[derive(Default)]
struct Held {
    /// Which state of the stored sign-in the token is from.
    edition: Option<Edition>,
    /// The last few access tokens, to keep them out of logs.
    recent: VecDeque<String>,
    /// The last failure, and until when it is returned in place of a new attempt.
    failed: Option<(OAuthError, Instant)>,
}

#[derive(Default)]
struct Renewal {
    /// For client credentials, with the scope to ask for.
    discovered: Option<Box<(TokenEndpoint, String)>>,
    /// Stores the last refresh. Until it has, the stored refresh token is spent.
    saving: Option<JoinHandle<()>>,
}

impl TokenSource {
    pub(super) fn new(issuer: Arc<Issuer>, person: Option<(Arc<str>, i64)>) -> Arc<Self> {
        let (token, held, renewal, masker) = Default::default();
        Arc::new(Self { issuer, person, token, held, renewal, masker })
    }

    /// Shows `visit` the last few access tokens.
    pub fn for_each_recent(&self, visit: impl FnMut(&str)) {
        self.held.lock().recent.iter().map(String::as_str).for_each(visit);
    }

    /// A token that can be used now. Near its end, it is renewed in the background.
    pub fn current(self: &Arc<Self>) -> Option<Arc<Token>> {
        let now = SystemTime::now();
        let token = self.token.load_full().filter(|token| token.is_usable(now))?;
        if token.is_due(now) {
            self.start_renewal();
        }
        Some(token)
    }

    /// Starts to renew a token that is near its end, so that no call will have to wait. Returns whether it did.
    pub fn renew_if_due(self: &Arc<Self>) -> bool {
        let now = SystemTime::now();
        self.token.load().as_ref().is_some_and(|token| token.is_usable(now) && token.is_due(now))
            && self.start_renewal()
    }

    /// The last token, however old.
    pub fn last(&self) -> Option<Arc<Token>> {
        self.token.load_full()
    }

    /// A task does the work, so that a caller who hangs up cannot lose a rotated refresh token.
    pub async fn renewed(self: &Arc<Self>) -> Result<Arc<Token>, Failure> {
        let renewal = self.renewal.clone().lock_owned().await;
        let outcome = match (self.usable(), self.cached_failure()) {
            (Some(token), _) => Ok(token),
            (None, Some(error)) => Err(error),
            (None, None) => {
                tokio::spawn(self.clone().renew(renewal)).await.map_err(|_| Failure::stopped().not_run())?
            }
        };
        outcome.map_err(|error| self.failure(error))
    }

    /// Has the request sent again with a new token, unless there can be none or this one was already the second try.
    pub fn rejected(&self, token: &Token, failure: Failure) -> Failure {
        let is_futile =
            !token.has_worked.load(Relaxed) && token.last_resort_until.is_some_and(|until| Instant::now() < until);
        if is_futile || !token.is_renewable {
            let cause =
                if is_futile { "it rejects a token that is new" } else { "it rejects the sign-in's only token" };
            return Failure { status: failure.status, ..self.failure(OAuthError::InvalidGrant(cause.into())) };
        }
        token.is_rejected.store(true, Relaxed);
        failure.with_remedy(Remedy::Resend)
    }

    /// Follows the stored sign-in as it stands in memory, and returns the edition that is then in use.
    pub fn take_up(&self) -> Result<Edition, OAuthError> {
        let book = self.issuer.book()?;
        let mut held = self.held.lock();
        let mut follow = || {
            let account = book.peek(self.owner())?;
            let account = account.filter(|it| self.person.as_ref().is_none_or(|(_, since)| *since == it.edition.since));
            let login = book.login_in(account.as_ref())?;
            let stored = account.as_ref().map(|it| it.edition).unwrap_or_default();
            if let Some(ours) = held.edition.filter(|ours| ours.since == stored.since && *ours >= stored) {
                return Ok(ours);
            }
            self.install(&mut held, Some(stored), &login.tokens).map(|_| stored)
        };
        follow().inspect_err(|_| {
            self.token.store(None);
            held.edition = None;
        })
    }

    /// Moves the gateway's sign-in into the store, if an earlier release has left it in a file.
    pub async fn take_over_old_login(&self) -> Result<(), OAuthError> {
        let book = self.issuer.book()?;
        self.issuer.old_login_taken_over.get_or_try_init(|| book.take_over_old_login()).await.copied()
    }

    fn owner(&self) -> &str {
        self.person.as_ref().map_or(GATEWAY, |(subject, _)| subject)
    }

    fn usable(&self) -> Option<Arc<Token>> {
        self.token.load_full().filter(|token| token.is_usable(SystemTime::now()))
    }

    fn cached_failure(&self) -> Option<OAuthError> {
        self.held.lock().failed.as_ref().filter(|(_, until)| Instant::now() < *until).map(|(error, _)| error.clone())
    }

    fn failure(&self, error: OAuthError) -> Failure {
        if self.person.is_some() || error.may_pass() {
            return error.into_failure();
        }
        let (summary, advice) = match self.issuer.oauth.flow {
            Flow::ClientCredentials => {
                ("the gateway's client credentials for it are not accepted", "check its `oauth` settings".into())
            }
            Flow::AuthorizationCode => (
                "the gateway's operator has to sign in to it",
                format!("sign in with `toolweir upstream login {}`", self.issuer.name),
            ),
        };
        Failure::new(FailureKind::Unauthorized, summary, format!("{error}; {advice}"))
    }

    fn start_renewal(self: &Arc<Self>) -> bool {
        let renewal = self.renewal.clone().try_lock_owned().ok().filter(|_| self.cached_failure().is_none());
        renewal.map(|renewal| tokio::spawn(self.clone().renew(renewal))).is_some()
    }

    /// Boxed, since a token is fetched by the same code that sends the requests which need one.
    fn renew(
        self: Arc<Self>,
        mut renewal: OwnedMutexGuard<Renewal>,
    ) -> BoxFuture<'static, Result<Arc<Token>, OAuthError>> {
        Box::pin(async move {
            let outcome = match self.issuer.oauth.flow {
                Flow::ClientCredentials => self.by_client_credentials(&mut renewal).await,
                Flow::AuthorizationCode => self.by_login(&mut renewal).await,
            };
            self.held.lock().failed = outcome.as_ref().err().map(|error| {
                tracing::debug!(upstream = &*self.issuer.name, cause = %error, "no new access token");
                let pause = if error.may_pass() { AFTER_OUTAGE } else { AFTER_REFUSAL };
                (error.clone(), Instant::now() + pause)
            });
            outcome
        })
    }

    fn install(&self, held: &mut Held, edition: Option<Edition>, tokens: &Tokens) -> Result<Arc<Token>, OAuthError> {
        let ahead = |expires: SystemTime| (expires.duration_since(tokens.obtained).unwrap_or_default() / 4).min(AHEAD);
        let is_renewable = edition.is_none() || tokens.refresh.is_some();
        let replaces_rejected = held.edition.map(|it| it.since) == edition.map(|it| it.since)
            && self.last().is_some_and(|last| last.is_rejected.load(Relaxed));
        let token = Arc::new(Token {
            header: bearer(&tokens.access)?,
            renew_at: tokens.expires.filter(|_| is_renewable).map(|expires| expires - ahead(expires)),
            expires: tokens.expires,
            is_renewable,
            last_resort_until: replaces_rejected.then(|| Instant::now() + AFTER_FUTILE),
            has_worked: false.into(),
            is_rejected: false.into(),
        });
        held.edition = edition;
        held.failed = None;
        held.recent.truncate(3);
        held.recent.push_front(tokens.access.clone());
        self.masker.store(redact::JsonMasker::new(held.recent.iter().take(2).cloned()).into());
        self.token.store(Some(token.clone()));
        Ok(token)
    }

    async fn by_client_credentials(&self, renewal: &mut Renewal) -> Result<Arc<Token>, OAuthError> {
        let Issuer { oauth, configured, .. } = &*self.issuer;
        let discovered = match renewal.discovered.take() {
            Some(discovered) => discovered,
            None => self.issuer.discover().await?.into(),
        };
        let (endpoint, scope) = &*discovered;
        let grant = Grant::ClientCredentials { scope, params: &oauth.params };
        let (tokens, _) = endpoint.request(&configured.web, grant).await?;
        renewal.discovered = Some(discovered);
        self.install(&mut self.held.lock(), None, &tokens)
    }

    async fn by_login(&self, renewal: &mut Renewal) -> Result<Arc<Token>, OAuthError> {
        let Issuer { configured, shutdown, .. } = &*self.issuer;
        let book = self.issuer.book()?;
        let mut due = self.usable().filter(|token| token.is_due(SystemTime::now()));
        if self.person.is_none() {
            self.take_over_old_login().await?;
        }
        // The store may not have been read yet, and the sign-in may have been made a moment ago.
        if self.take_up().is_err() {
            book.store.catch_up().await?;
        }
        // Each further round means that another replica has just changed the account.
        for _ in 0..3 {
            let edition = self.take_up()?;
            if let Some(token) = self.usable().filter(|token| due.take().is_none_or(|due| !Arc::ptr_eq(&due, token))) {
                return Ok(token);
            }
            if !renewal.is_saved().await {
                return Err(OAuthError::Unavailable("the store has yet to take the last refresh".into()));
            }
            let refresh = Refresh { book, configured, shutdown, owner: self.owner(), edition };
            let Some(Refreshed { edition: new, tokens, saving }) = refresh.run().await? else { continue };
            renewal.saving = saving;
            renewal.is_saved().await;
            // The tokens that are stored have been taken up by now. These are for when the store is down.
            let is_taken_up = self.take_up()? != edition;
            let mut held = self.held.lock();
            match self.last() {
                Some(token) if is_taken_up => return Ok(token),
                _ if held.edition == Some(edition) => return self.install(&mut held, Some(new), &tokens),
                _ => {}
            }
        }
        Err(OAuthError::Unavailable("the sign-in keeps changing".into()))
    }
}

impl Renewal {
    /// Waits a moment for the last refresh to be stored.
    async fn is_saved(&mut self) -> bool {
        if let Some(saving) = &mut self.saving
            && timeout(STORED_WITHIN, saving).await.is_ok()
        {
            self.saving = None;
        }
        self.saving.is_none()
    }
}
