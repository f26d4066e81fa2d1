//! One configured server, as the gateway uses it.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use config::{CallerSecrets, Holder};
use mcp::{ListKind, Message};
use policy::Effect;
use tokio::time::{Instant, sleep};

use crate::{
    backend::{
        Backend,
        mcp::{ClientOptions, SessionPool},
    },
    common::{Failure, SetupError, Shutdown},
    credentials::{Account, AccountBook, Accounts, Credentials},
    exchange::{Dispatcher, Exchange},
    guards::{ConcurrencyLimit, Health, HealthMonitor, Permit, Status, Topic, WriteTurns, fault},
    model::{Call, Description, Interest, Listing, Notice, NoticeSink, Owner, Peer, Watch},
};

/// How long the breaker remembers a failure after its cooldown.
const BREAKER_MEMORY: Duration = Duration::from_mins(5);
const EXPIRY_INTERVAL: Duration = Duration::from_secs(10);

/// One of the gateway's servers. It is aborted once it and its exchanges have all been dropped.
pub struct Upstream {
    pub(crate) dispatcher: Arc<Dispatcher>,
    pub(crate) backend: Backend,
    pub(crate) credentials: Arc<Credentials>,
    pub(crate) on_notice: NoticeSink,
}

impl Upstream {
    /// Reads the files that TLS needs, and does not yet reach the server. `book` has the gateway's sign-in there, or
    /// people's accounts.
    ///
    /// `on_notice` is called synchronously, from any thread. It may call [`Self::status`], [`Self::health`] and
    /// [`Self::credential_failure`], and none of those three calls it. Any other method may, and
    /// so may dropping an [`Exchange`], a [`Watch`] or a question.
    pub fn new(
        config: Arc<config::Upstream>,
        limits: &config::Limits,
        book: Option<AccountBook>,
        on_notice: impl Fn(Notice) + Send + Sync + 'static,
    ) -> Result<Arc<Self>, SetupError> {
        Self::assemble(config, limits, book, None, on_notice).map(Arc::new)
    }

    /// With `client`, the upstream serves that one client in place of the gateway's callers.
    pub(crate) fn assemble(
        config: Arc<config::Upstream>,
        limits: &config::Limits,
        book: Option<AccountBook>,
        client: Option<ClientOptions>,
        on_notice: impl Fn(Notice) + Send + Sync + 'static,
    ) -> Result<Self, SetupError> {
        let on_notice: NoticeSink = Arc::new(on_notice);
        let health = Arc::new(HealthMonitor::new(&config, on_notice.clone()));
        let shutdown = Arc::new(Shutdown::new());
        let credentials = Arc::new(Credentials::new(&config, book, &shutdown));
        let backend = Backend::new(&config, limits, client, &credentials, &health, &shutdown, &on_notice)?;
        let limit = ConcurrencyLimit::new(config.max_concurrent, config.max_queued);
        Ok(Self {
            dispatcher: Arc::new(Dispatcher {
                writes: WriteTurns::new(&config).into(),
                config,
                limit,
                credentials: credentials.clone(),
                health,
                shutdown,
            }),
            backend,
            credentials,
            on_notice,
        })
    }

    /// The settings that it was made from.
    pub fn config(&self) -> &Arc<config::Upstream> {
        &self.dispatcher.config
    }

    /// Sends a caller's request, under the name that `permit` allows.
    ///
    /// Waits for a place, a session and a connection, but not for any answer. The request leaves at the latest when the
    /// exchange is first polled. A request that the [`Permit`] does not cover fails as not permitted.
    pub fn send<'a>(
        &'a self,
        permit: &'a Permit<'_>,
        call: Call<'a>,
    ) -> impl Future<Output = Result<Exchange, Failure>> + 'a {
        self.dispatcher.send(&self.backend, Some(permit), call)
    }

    /// Subscribes to resources and tasks, and returns once the upstream has accepted. If it refuses one, the failure
    /// has its `reply`. A topic that its [`Permit`] does not cover fails as not permitted.
    pub async fn watch(self: &Arc<Self>, peer: Peer<'_>, topics: &[Topic]) -> Result<Watch, Failure> {
        let mut interest = Interest::default();
        for topic in topics {
            topic.check(peer.caller, &self.config().name)?;
            match &topic.task_id {
                Some(id) => interest.task_ids.push(id.clone()),
                None => interest.uris.push(topic.permit.action().name.into()),
            }
        }
        self.backend.watch(peer, interest).await
    }

    /// Hears the logs, questions and task messages of the caller's own session, whenever it has one. Starts none.
    pub async fn watch_unsolicited(self: &Arc<Self>, peer: Peer<'_>) -> Watch {
        let watch = self.backend.watch(peer, Interest { unsolicited: true, ..Interest::default() }).await;
        watch.unwrap_or_else(|_| Watch::new(self.dispatcher.shutdown.stopping.clone()))
    }

    /// Acts a fault out for a request that has no exchange and an empty result, such as a subscription.
    pub async fn inject_fault(&self, effect: Effect, peer: Peer<'_>) -> Result<(), Failure> {
        if effect == Effect::ForgetSession {
            self.backend.forget_session(peer);
        }
        fault::act_out(&effect, self.config().timeout).await
    }

    /// What the server says of itself on the gateway's own connection, which is opened if need be.
    pub async fn describe(&self) -> Result<Arc<Description>, Failure> {
        self.backend.describe().await
    }

    /// Opens the peer's own session, and returns what the server says of itself there.
    pub async fn open_for(&self, peer: Peer<'_>) -> Result<(Owner, Arc<Description>), Failure> {
        self.backend.describe_for(peer).await
    }

    /// Every page of a list, from the gateway's own connection or from `owner`'s.
    pub async fn list(&self, kind: ListKind, owner: Option<&Owner>) -> Result<Listing, Failure> {
        let listing = self.backend.list(kind, owner).await;
        if listing.is_err() && owner.is_none() {
            self.dispatcher.health.request_check();
        }
        listing
    }

    /// Spares a server that was last found to be legacy the probe for its era, which some log at length. It is probed
    /// again if it refuses the handshake, or no longer gives this raw `serverInfo`.
    pub fn recall_legacy(&self, server_info: Option<String>) {
        self.backend.sessions().inspect(|sessions| sessions.connector.recall_legacy(server_info));
    }

    /// The operations of a REST API that cannot be tools, each with its reason.
    pub fn left_out(&self) -> Vec<String> {
        self.backend.rest().map(|rest| rest.left_out()).unwrap_or_default()
    }

    /// Whether listing without an owner would start a process. That may have to wait until a caller's has ended.
    pub fn is_dormant(&self) -> bool {
        self.backend.sessions().is_some_and(SessionPool::is_dormant)
    }

    /// The sessions that callers have to themselves.
    pub fn owners(&self) -> Vec<Owner> {
        self.backend.sessions().map(SessionPool::owners).unwrap_or_default()
    }

    /// Passes a notification to the caller's own legacy session, if it has one.
    pub async fn notify(&self, peer: Peer<'_>, notification: &Message) {
        if let Some(sessions) = self.backend.sessions() {
            sessions.notify(peer, notification).await;
        }
    }

    /// The session that would serve this peer, if it has one of its own. Asking counts as using it.
    pub fn owner_of(&self, peer: Peer<'_>) -> Option<Owner> {
        self.backend.sessions()?.private_session(peer).inspect(|session| session.mark_used())?.owner.clone()
    }

    /// Masks the credentials that this upstream is given for `caller` in a JSON text that it has sent, and counts them.
    pub fn mask_credentials(&self, caller: &str, json: &mut String) -> usize {
        self.credentials.mask(caller, json)
    }

    /// Whether writes have lately waited long for their turn under `concurrent_writes`.
    pub fn have_writes_waited(&self) -> bool {
        self.dispatcher.writes.load().as_ref().is_some_and(|writes| writes.have_waited_long())
    }

    /// Has its writes take turns with those of the upstream that it replaces, whose calls may still be running.
    pub fn share_turns_with(&self, replaced: &Self) {
        if self.config().concurrent_writes == replaced.config().concurrent_writes {
            self.dispatcher.writes.store(replaced.dispatcher.writes.load_full());
        }
    }

    /// Says whose credentials a caller uses at a personal upstream. Until then, it has none.
    pub fn introduce(&self, caller: &Arc<str>, holder: &Holder) {
        self.end_sessions_of(self.credentials.accounts().and_then(|accounts| accounts.introduce(caller, holder)));
    }

    /// Gives a personal upstream its callers' secrets. Ends the sessions of those whose secret changed, and no others.
    pub fn set_caller_secrets(&self, secrets: &CallerSecrets) {
        self.end_sessions_of(
            self.credentials.accounts().into_iter().flat_map(|accounts| accounts.set_secrets(secrets)),
        );
    }

    /// Ends a caller's own sessions and children now, with the calls that run in them.
    pub fn dismiss(&self, caller: &str) {
        self.backend.sessions().inspect(|sessions| sessions.end_those_of(caller, true));
    }

    /// Why a caller that was introduced to a personal upstream has no credential there.
    pub fn credential_failure(&self, caller: &str) -> Option<Failure> {
        self.credentials.accounts()?.with(caller, |account| Account::failure(account))?
    }

    /// People's stored accounts, if it takes any.
    pub fn account_book(&self) -> Option<&AccountBook> {
        self.credentials.book.as_ref().filter(|_| self.config().is_personal())
    }

    /// Returns once it knows of every account that any replica has stored, or the store is found to be down.
    pub async fn catch_up_with_store(&self) {
        if let Some(book) = &self.credentials.book {
            _ = book.store.catch_up().await;
        }
    }

    /// The status alone, which is cheaper than [`Self::health`].
    pub fn status(&self) -> Status {
        self.dispatcher.health.status()
    }

    /// The status with its cause, and the load.
    pub fn health(&self) -> Health {
        let Dispatcher { limit, health, .. } = &*self.dispatcher;
        let sessions = self.backend.sessions().map_or(0, SessionPool::callers_sessions);
        let revision = self.backend.revision();
        let report = health.report();
        let cause = report.cause.or_else(|| self.backend.obstacle()).or_else(|| limit.obstacle());
        Health { cause, revision, calls: limit.in_flight(), queued: limit.queued(), sessions, ..report }
    }

    /// Keeps the upstream connected and checked, and expires what is idle. Runs until shutdown.
    pub async fn supervise(self: Arc<Self>) {
        let Dispatcher { health, shutdown, .. } = &*self.dispatcher;
        health.is_supervised.store(true, Relaxed);
        let duties = async {
            tokio::join!(self.follow_accounts(), self.keep_tokens_fresh(), self.backend.supervise(), self.expire())
        };
        shutdown.stopping.run_until_cancelled(duties).await;
        health.is_supervised.store(false, Relaxed);
    }

    /// Ends supervision and watches, lets the exchanges in flight finish, then ends sessions and children.
    /// The runtimes that made calls must still be running.
    pub async fn shutdown(&self) {
        let Dispatcher { limit, shutdown, .. } = &*self.dispatcher;
        shutdown.stopping.cancel();
        while limit.in_flight() + limit.queued() > 0 && !shutdown.aborted.is_cancelled() {
            sleep(Duration::from_millis(10)).await;
        }
        shutdown.drained.cancel();
        self.backend.sessions().inspect(|sessions| sessions.retire_all());
        shutdown.tasks.close();
        shutdown.tasks.wait().await;
    }

    /// Kills children and closes sessions now, and fails exchanges within a second. A `shutdown` that is under way, or
    /// that follows, returns once the children are reaped.
    pub fn abort(&self) {
        self.dispatcher.shutdown.aborted.cancel();
    }

    /// Forgets old failures and unused accounts.
    async fn expire(&self) {
        loop {
            sleep(EXPIRY_INTERVAL).await;
            if let Some(cutoff) = Instant::now().checked_sub(self.config().breaker.cooldown + BREAKER_MEMORY) {
                self.dispatcher.health.breaker.forget_before(cutoff);
            }
            let forgotten = self.credentials.accounts().into_iter().flat_map(Accounts::forget_unused);
            forgotten.for_each(|caller| (self.on_notice)(Notice::CredentialChanged(caller)));
        }
    }
}

impl std::fmt::Debug for Upstream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Upstream").field("name", &self.config().name).finish_non_exhaustive()
    }
}
