//! Puts a configuration in force, at start and whenever its file changes. Only the upstreams that changed restart.

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use arc_swap::ArcSwapOption;
use audit::Unavailable;
use config::{Config, Name, Values, Watch};
use futures_util::future::join_all;
use parking_lot::Mutex;
use people::{Callers, People};
use policy::Policy;
use store::Store;
use tokio::{
    runtime::Handle,
    sync::{OwnedMutexGuard, watch},
    task::JoinError,
};
use upstream::{AccountBook, Upstream};

use super::{fixed::keep_fixed, history::History, sign_outs::SignOuts, stored_keys};
use crate::{
    catalog::Catalog,
    chaos::Chaos,
    cluster::Cluster,
    listener::{Tls, TlsError},
    listing::Lister,
    oauth::Issuer,
    record::Operator,
    snapshot::{Awaited, Lifecycle, Phase, Snapshots, Source},
};

/// How long, at start, lists wait for an upstream that was never seen, and for one whose saved catalog can stand in.
const FIRST_LIST: Duration = Duration::from_secs(3);
const FRESH_LIST: Duration = Duration::from_millis(500);
/// How long a call waits for the first list of its upstream, which may be a child that is slow to start.
const FIRST_CALL: Duration = Duration::from_secs(30);

/// Why a configuration cannot be put in force.
#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error(transparent)]
    Config(#[from] config::Error),
    #[error("{setting}: {cause}")]
    Tls { setting: &'static str, cause: TlsError },
    #[error("upstreams.{name}: {cause}")]
    Upstream { name: Name, cause: upstream::SetupError },
}

/// What came of an edit. No other reload happens until it is recorded or dropped.
pub struct Reloaded {
    /// Why the file is not in force.
    pub error: Option<String>,
    history: OwnedMutexGuard<History>,
}

impl Reloaded {
    /// Writes the edit's row, with the values that it changed.
    pub async fn record(
        mut self,
        by: Operator<'_>,
        method: &str,
        upstream: &str,
        summary: &str,
    ) -> Result<(), Unavailable> {
        self.history.record_edit(by, method, upstream, summary).await
    }
}

pub struct Reloader {
    /// Held for a whole reload, so that a new source gets the lock that is in force.
    files: Mutex<Files>,
    error: Mutex<Option<String>>,
    /// Where upstreams are supervised.
    runtime: Handle,
    /// Every upstream that may still have a call or a child, replaced ones included.
    started: Mutex<Vec<Weak<Upstream>>>,
    pub(crate) tls: Arc<ArcSwapOption<Tls>>,
    pub(super) admin_tls: watch::Sender<Option<Arc<Tls>>>,
    snapshots: Arc<Snapshots>,
    cluster: Option<Arc<Cluster>>,
    /// Held from a change until its row is written, so that no row has another's values.
    history: Arc<tokio::sync::Mutex<History>>,
    peers_revocations: Arc<Mutex<Values>>,
    chaos: Arc<Chaos>,
    lifecycle: Arc<Lifecycle>,
    store: Store,
    callers: Arc<Callers>,
    _sign_outs: Arc<SignOuts>,
    /// The address of the MCP listener.
    bound: SocketAddr,
}

struct Files {
    config: Watch,
    lock: Watch,
    /// The settings under which `toolweir.lock` was last read.
    lock_settings: config::Manifest,
    /// Whether `toolweir.lock` was open for writing when it was last due to be read.
    is_lock_unfinished: bool,
}

impl Reloader {
    /// `watch` and `lock` were last marked before `config` and the lock in force were read.
    pub(crate) fn new(
        (watch, lock): (Watch, Watch),
        config: &Config,
        history: History,
        chaos: Arc<Chaos>,
        lifecycle: Arc<Lifecycle>,
        store: Store,
        bound: SocketAddr,
    ) -> Self {
        let snapshots = Arc::downgrade(&chaos.snapshots);
        let end_streams = move || snapshots.upgrade().iter().for_each(|it| it.wake(|caller| caller.is_withdrawn()));
        Self {
            files: Files { config: watch, lock, lock_settings: config.manifest, is_lock_unfinished: false }.into(),
            error: None.into(),
            runtime: Handle::current(),
            started: Vec::new().into(),
            tls: Arc::default(),
            admin_tls: watch::Sender::new(None),
            snapshots: chaos.snapshots.clone(),
            _sign_outs: SignOuts::follow(chaos.snapshots.clone(), store.clone()),
            cluster: chaos.cluster.clone(),
            peers_revocations: history.peers_revocations(),
            history: Arc::new(history.into()),
            chaos,
            lifecycle,
            callers: Callers::new(store.clone(), end_streams),
            store,
            bound,
        }
    }

    /// Reads the configuration and the lock again if they have changed, and returns once they are in force or refused.
    pub async fn reload(self: &Arc<Self>) {
        self.reload_and_hold().await;
    }

    async fn reload_and_hold(self: &Arc<Self>) -> OwnedMutexGuard<History> {
        let mut history = self.history.clone().lock_owned().await;
        let this = self.clone();
        let follow = move || {
            let mut files = this.files.lock();
            if files.config.changed() {
                this.load(&mut files.config);
            }
            this.follow_lock(&mut files);
        };
        // The first row after a start is about the time before it.
        history.catch_up().await;
        _ = tokio::task::spawn_blocking(follow).await;
        history.catch_up().await;
        history
    }

    /// Records what was edited while no gateway ran.
    pub(crate) async fn record_start(&self) {
        self.history.lock().await.catch_up().await;
    }

    /// Runs `edit`, which changes the file, and puts the result in force. No reload comes between the two. The row is
    /// for the caller to write, who knows whose change it is.
    pub async fn reload_after<T: Send + 'static, E: Send + 'static>(
        self: &Arc<Self>,
        edit: impl FnOnce(&Arc<Config>) -> Result<T, E> + Send + 'static,
    ) -> Result<(Result<T, E>, Reloaded), JoinError> {
        let history = self.reload_and_hold().await;
        let this = self.clone();
        let work = move || {
            let watch = &mut this.files.lock().config;
            let edited = edit(&this.snapshots.config());
            if edited.is_ok() {
                this.load(watch);
            }
            (edited, Reloaded { error: this.error(), history })
        };
        tokio::task::spawn_blocking(work).await
    }

    /// Why the file as it stands is not in force.
    pub(crate) fn error(&self) -> Option<String> {
        self.error.lock().clone()
    }

    /// Puts in force the keys that other replicas have revoked.
    pub(crate) fn take_up_revocations(&self) {
        let _no_reload = self.files.lock();
        let before = self.snapshots.config();
        let theirs = self.cluster.iter().flat_map(|cluster| cluster.revoked());
        let new = Config {
            revoked: theirs.filter(|hash| !before.revoked.contains(hash)).collect(),
            ..Config::clone(&before)
        };
        self.peers_revocations.lock().extend(Values::revocations(&new));
        self.put_in_force(Config::clone(&before), None);
        for key in new.keys.values().filter(|key| new.revoked.contains(&key.hash)) {
            tracing::info!("another replica has revoked key {}", key.name);
        }
    }

    /// From now on, keeps the store's keys in force. Call it once the first configuration is.
    pub(crate) fn follow_stored_keys(self: &Arc<Self>) {
        if self.snapshots.config().store.url.is_some() {
            self.store.watch(self, |this, changes| {
                if stored_keys::are_among(changes) {
                    this.runtime.spawn(this.clone().take_up_stored_keys());
                }
            });
            self.runtime.spawn(self.clone().take_up_stored_keys());
        }
    }

    /// Returns once the keys that the store was last seen to hold are in force.
    pub async fn take_up_stored_keys(self: Arc<Self>) {
        let work = move || {
            let _no_reload = self.files.lock();
            let before = self.snapshots.config();
            let Ok(keys) = stored_keys::read(&self.store, before.stored_keys.as_deref()) else { return };
            if before.stored_keys.as_deref() != Some(&keys) {
                let changes = stored_keys::describe_changes(before.stored_keys.as_deref(), &keys);
                self.put_in_force(Config { stored_keys: Some(keys.into()), ..Config::clone(&before) }, None);
                changes.inspect(|it| tracing::info!("from the store: {it}"));
            }
        };
        _ = tokio::task::spawn_blocking(work).await;
    }

    /// Changes nothing unless everything can be changed.
    pub(crate) fn apply(&self, config: Config, at_start: bool) -> Result<(), SetupError> {
        sandbox::protect(&config.own_files);
        let tls = Tls::load(config.server.tls.as_ref(), &["h2", "http/1.1"], self.tls.load_full())
            .map_err(|cause| SetupError::Tls { setting: "server.tls", cause })?;
        let admin_tls = Tls::load(config.admin.tls.as_ref(), &["http/1.1"], self.admin_tls.borrow().clone())
            .map_err(|cause| SetupError::Tls { setting: "admin.tls", cause })?;
        let mut new = BTreeMap::new();
        for upstream in config.enabled_upstreams() {
            new.extend(self.prepare(upstream, &config, at_start)?.map(|source| (upstream.name.clone(), source)));
        }
        self.tls.store(tls);
        self.admin_tls.send_replace(admin_tls);
        if config.store.url.is_some() || config.store_user().is_some() {
            self.store.follow();
        }
        config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        for (name, source) in &new {
            source.catalog.lists.get(mcp::ListKind::Tools).inspect(|tools| tools.log_withheld(name));
        }
        if !config.chaos.enabled {
            self.chaos.end(None);
        }
        let staying = self.snapshots.load_full();
        for source in new.values().chain(staying.sources.values()) {
            source.upstream.set_caller_secrets(&config.caller_secrets);
        }
        self.put_in_force(config, Some(&new));
        let mut started = self.started.lock();
        started.retain(|upstream| upstream.strong_count() > 0);
        for lister in new.into_values().map(|source| source.lister.clone()) {
            started.push(Arc::downgrade(&lister.upstream));
            self.runtime.spawn(async move {
                tokio::select! {
                    () = lister.upstream.clone().supervise() => {}
                    () = lister.run() => {}
                }
            });
        }
        Ok(())
    }

    /// Ends every session and child, by force after `patience`.
    pub(crate) async fn stop_upstreams(&self, patience: Duration) {
        let upstreams: Vec<_> = self.started.lock().iter().filter_map(Weak::upgrade).collect();
        let mut stopped = std::pin::pin!(join_all(upstreams.iter().map(|upstream| upstream.shutdown())));
        if tokio::time::timeout(patience, &mut stopped).await.is_err() {
            upstreams.iter().for_each(|upstream| upstream.abort());
            stopped.await;
        }
    }

    fn load(&self, watch: &mut Watch) {
        if self.lifecycle.phase() == Phase::Draining {
            return;
        }
        let before = self.snapshots.config();
        let error = self.try_load(watch, &before).err().map(|error| error.to_string());
        if let Some(error) = &error {
            watch.retry_later();
            if self.error().as_ref() != Some(error) {
                tracing::error!("the configuration was not reloaded, and the last good one stays in force\n{error}");
            }
            // A key can be revoked whatever state the file is in.
            let revoked = watch.revoked().unwrap_or_else(|_| before.revoked.clone());
            if !revoked.is_subset(&before.revoked) {
                self.put_in_force(Config { revoked, ..Config::clone(&before) }, None);
            }
        }
        *self.error.lock() = error;
    }

    /// Logs nothing unless it succeeds, since a failure is retried again and again.
    fn try_load(&self, watch: &mut Watch, running: &Config) -> Result<(), SetupError> {
        let mut config = watch.load()?;
        let kept = keep_fixed(&mut config, running);
        config.stored_keys.clone_from(&running.stored_keys);
        self.apply(config, false)?;
        kept.iter().for_each(|name| tracing::warn!("{name} has changed, which takes effect at the next start"));
        Ok(())
    }

    /// Reads the lock again if it or its settings have changed.
    fn follow_lock(&self, files: &mut Files) {
        let before = self.snapshots.load_full();
        let settings = before.config.manifest;
        if std::mem::replace(&mut files.lock_settings, settings) == settings && !files.lock.changed() {
            return;
        }
        let marked = files.lock.mark();
        let was_unfinished = std::mem::replace(&mut files.is_lock_unfinished, marked.is_err());
        if let Err(error) = marked {
            if !was_unfinished {
                tracing::error!("the lock was not reloaded, and the last one stays in force: {error}");
            }
            files.lock.retry_later();
            return;
        }
        let lock = Arc::new(before.lock.after(&before.config));
        if lock.error.is_some() {
            files.lock.retry_later();
        }
        if lock == before.lock {
            return;
        }
        for source in before.sources.values().filter(|it| it.catalog.approved != lock.approved(it.name())) {
            source.lister.approve(lock.approved(source.name()));
        }
        self.snapshots.update(|snapshot| {
            for source in snapshot.sources.values_mut().map(Arc::make_mut) {
                source.catalog = source.lister.catalog();
            }
            snapshot.lock = lock.clone();
            true
        });
        match &lock.error {
            Some(error) => tracing::error!("every tool is withheld: {error}"),
            None => tracing::info!("{lock}"),
        }
    }

    /// A source that is built but not started. `None` if the one that is running can stay.
    fn prepare(
        &self,
        upstream: &Arc<config::Upstream>,
        config: &Config,
        at_start: bool,
    ) -> Result<Option<Arc<Source>>, SetupError> {
        let current = self.snapshots.load();
        let reply_limits = |config: &Config| (config.limits.max_reply, config.limits.max_buffered);
        let has_same_surroundings = reply_limits(&current.config) == reply_limits(config)
            && current.config.accounts_at(upstream) == config.accounts_at(upstream);
        let catalog = match current.sources.get(&upstream.name) {
            Some(it) if it.config == *upstream && has_same_surroundings => {
                return Ok(None);
            }
            Some(before) => before.catalog.reindexed(upstream),
            None => Catalog::load(&config.server.data_dir, upstream, current.lock.approved(&upstream.name)),
        };
        let catalog = Arc::new(if upstream.lists_by_caller() { catalog.impersonal() } else { catalog });
        let (by_lists, by_calls) = match catalog.about {
            Some(_) => (FRESH_LIST, FRESH_LIST),
            None => (FIRST_LIST, FIRST_CALL.min(upstream.timeout)),
        };
        let now = Instant::now();
        let awaited = Awaited { by_lists: if at_start { now + by_lists } else { now }, by_calls: now + by_calls };
        let book = AccountBook::new(config, upstream, &self.store);
        let lister = Lister::new(upstream, config, book, catalog.clone(), self.snapshots.publisher());
        let lister = lister.map_err(|cause| SetupError::Upstream { name: upstream.name.clone(), cause })?;
        if let Some(replaced) = current.sources.get(&upstream.name) {
            lister.upstream.share_turns_with(&replaced.upstream);
        }
        Ok(Some(Arc::new(Source {
            config: upstream.clone(),
            upstream: lister.upstream.clone(),
            lister: Arc::new(lister),
            catalog,
            awaited: (!upstream.lists_by_caller()).then_some(awaited),
            in_use: Arc::default(),
        })))
    }

    /// `new` are the sources to add or to put in place of those that run. With `None`, all stay as they are.
    fn put_in_force(&self, mut config: Config, new: Option<&BTreeMap<Name, Arc<Source>>>) {
        config.join_stored_keys();
        let reported = self.snapshots.config();
        let problems = config.stored_key_problems.iter().filter(|it| !reported.stored_key_problems.contains(it));
        problems.for_each(|problem| tracing::warn!("{problem}"));
        config.revoked.extend(self.cluster.iter().flat_map(|cluster| cluster.revoked()));
        let policy = Policy::new(&config, Some(&self.snapshots.load().policy));
        let issuer = Issuer::of(&config, self.snapshots.load().issuer.as_ref(), &self.runtime);
        let people =
            People::of(&config, self.bound, &self.callers, self.snapshots.load().people.as_ref(), &self.runtime);
        let mut replaced = Vec::new();
        self.snapshots.update(|snapshot| {
            if let Some(new) = new {
                let stays =
                    |name: &Name| !new.contains_key(name) && config.upstreams.get(name).is_some_and(|it| it.enabled);
                replaced.extend(snapshot.sources.extract_if(.., |name, _| !stays(name)));
                snapshot.sources.extend(new.clone());
            }
            snapshot.issuer = issuer;
            snapshot.people = people;
            snapshot.policy = Arc::new(policy);
            snapshot.config = Arc::new(config);
            true
        });
        for (_, source) in replaced {
            source.lister.mark_replaced();
            self.runtime.spawn(retire_when_unused(source));
        }
    }
}

/// A request that routed by an earlier snapshot may not have sent its call yet, so the upstream outlives those requests.
async fn retire_when_unused(source: Arc<Source>) {
    let upstream = source.upstream.clone();
    let users = Arc::downgrade(&source.in_use);
    drop(source);
    // Any long call keeps its whole snapshot. After this long, only calls to this upstream count, and it knows of those.
    let latest = Instant::now() + FIRST_CALL;
    while users.strong_count() > 0 && Instant::now() < latest {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    upstream.shutdown().await;
}
