//! Puts a configuration in force, at start and whenever its file changes. Only the upstreams that changed restart.

mod changes;

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use config::{Config, LockFile, Name, Watch};
use futures_util::future::join_all;
use parking_lot::Mutex;
use policy::Policy;
use tokio::{runtime::Handle, sync::mpsc, task::JoinError};
use upstream::{Notice, Upstream};

use self::changes::{describe_changes, keep_fixed};
use crate::{
    Gateway, Operator, Phase, StartError,
    catalog::{Catalog, Keeper},
    listener::Tls,
    oauth::Issuer,
    snapshot::{Awaited, Source},
};

/// How long, at start, lists wait for an upstream that was never seen, and for one whose saved catalog can stand in.
const FIRST_LIST: Duration = Duration::from_secs(3);
const FRESH_LIST: Duration = Duration::from_millis(500);
/// How long a call waits for the first list of its upstream, which may be a child that is slow to start.
const FIRST_CALL: Duration = Duration::from_secs(30);

pub(crate) struct Reloader {
    watch: Mutex<Watch>,
    /// Of `toolweir.lock`, with the settings under which it was last read.
    lock_watch: Mutex<(Watch, config::Manifest)>,
    error: Mutex<Option<String>>,
    /// Where upstreams are supervised.
    runtime: Handle,
    /// Every upstream that may still have a call or a child, replaced ones included.
    started: Mutex<Vec<Weak<Upstream>>>,
}

impl Reloader {
    pub fn new(watch: Watch, config: &Config) -> Self {
        let mut lock = Watch::new(LockFile::beside(&config.path).path());
        lock.mark();
        let (error, started) = Default::default();
        Self {
            watch: watch.into(),
            lock_watch: (lock, config.manifest).into(),
            error,
            runtime: Handle::current(),
            started,
        }
    }

    pub fn error(&self) -> Option<String> {
        self.error.lock().clone()
    }

    /// Ends every session and child, by force after `patience`.
    pub async fn stop_upstreams(&self, patience: Duration) {
        let upstreams: Vec<_> = self.started.lock().iter().filter_map(Weak::upgrade).collect();
        let mut stopped = std::pin::pin!(join_all(upstreams.iter().map(|upstream| upstream.shutdown())));
        if tokio::time::timeout(patience, &mut stopped).await.is_err() {
            upstreams.iter().for_each(|upstream| upstream.abort());
            stopped.await;
        }
    }
}

/// What came of an edit.
pub struct Reloaded {
    pub changes: Option<String>,
    /// Why the file is not in force.
    pub error: Option<String>,
}

/// A source that is built but not started.
struct Prepared {
    source: Arc<Source>,
    notices: Option<mpsc::Receiver<Notice>>,
}

impl Gateway {
    /// Reads the configuration and the lock again if they have changed, and returns once they are in force or refused.
    pub async fn reload(self: &Arc<Self>) {
        let gateway = self.clone();
        let follow = move || {
            // Held for both, so that a new source gets the lock that is in force.
            let mut watch = gateway.reloader.watch.lock();
            (gateway.follow(&mut watch), gateway.follow_lock())
        };
        let (config, lock) = tokio::task::spawn_blocking(follow).await.unwrap_or_default();
        self.record_reload("config/reload", config).await;
        self.record_reload("manifest/reload", lock).await;
    }

    fn follow_lock(&self) -> Option<String> {
        let ((watch, read_under), settings) = (&mut *self.reloader.lock_watch.lock(), self.config().manifest);
        if std::mem::replace(read_under, settings) == settings && !watch.changed() {
            return None;
        }
        watch.mark();
        self.load_lock()
    }

    /// Runs `edit`, which changes the file, and puts the result in force. No reload comes between the two, and none is
    /// recorded for it: that is for the caller, who knows whose change it is.
    pub async fn reload_after<T: Send + 'static, E: Send + 'static>(
        self: &Arc<Self>,
        edit: impl FnOnce(&Config) -> Result<T, E> + Send + 'static,
    ) -> Result<(Result<T, E>, Reloaded), JoinError> {
        let gateway = self.clone();
        let work = move || {
            let mut watch = gateway.reloader.watch.lock();
            let earlier = gateway.follow(&mut watch);
            let edited = edit(&gateway.config());
            let changes = edited.is_ok().then(|| gateway.load(&mut watch)).flatten();
            (earlier, edited, Reloaded { changes, error: gateway.reloader.error() })
        };
        let (earlier, edited, reloaded) = tokio::task::spawn_blocking(work).await?;
        self.record_reload("config/reload", earlier).await;
        Ok((edited, reloaded))
    }

    async fn record_reload(&self, method: &str, changes: Option<String>) {
        let Some(detail) = changes else { return };
        let by = Operator { actor: "configuration file", address: "" };
        if let Err(error) = self.record_change(by, method, "", &detail).await {
            tracing::error!(%error, "a reload could not be recorded");
        }
    }

    fn follow(self: &Arc<Self>, watch: &mut Watch) -> Option<String> {
        watch.changed().then(|| self.load(watch))?
    }

    /// Says what changed.
    fn load(self: &Arc<Self>, watch: &mut Watch) -> Option<String> {
        if self.phase() == Phase::Draining {
            return None;
        }
        let before = self.config();
        let applied =
            watch.load().map_err(StartError::from).and_then(|config| self.apply(keep_fixed(config, &before), false));
        let error = applied.err().map(|error| error.to_string());
        if let Some(error) = &error {
            tracing::error!("the configuration was not reloaded, and the last good one stays in force\n{error}");
            // A key can be revoked whatever state the file is in.
            let revoked = watch.revoked().unwrap_or_else(|_| before.revoked.clone());
            if revoked != before.revoked {
                self.put_in_force(Config { revoked, ..Config::clone(&before) }, None);
            }
        }
        *self.reloader.error.lock() = error;
        let changes = describe_changes(&before, &self.config());
        changes.inspect(|changes| tracing::info!("configuration reloaded: {changes}"))
    }

    /// Puts in force the keys that other replicas have revoked.
    pub(crate) fn take_up_revocations(&self) {
        let (_no_reload, before) = (self.reloader.watch.lock(), self.config());
        self.put_in_force(Config::clone(&before), None);
        describe_changes(&before, &self.config()).inspect(|changes| tracing::info!("another replica has {changes}"));
    }

    /// Changes nothing unless everything can be changed.
    pub(crate) fn apply(self: &Arc<Self>, config: Config, at_start: bool) -> Result<(), StartError> {
        let tls = config.server.tls.as_ref().map(|files| Tls::load(files, self.tls.load().as_deref())).transpose()?;
        let mut prepared = BTreeMap::new();
        for upstream in config.enabled_upstreams() {
            prepared.insert(upstream.name.clone(), self.prepare(upstream, &config, at_start)?);
        }
        match tls {
            Some(None) => {}
            changed => self.tls.store(changed.flatten().map(Arc::new)),
        }
        config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        if !config.chaos.enabled {
            self.end_faults(None);
        }
        self.put_in_force(config, Some(&prepared));
        for Prepared { source, notices } in prepared.into_values() {
            let Some(notices) = notices else { continue };
            let (keeper, upstream) = (Keeper::new(self.clone(), &source), source.upstream.clone());
            self.reloader.started.lock().push(Arc::downgrade(&upstream));
            self.reloader.runtime.spawn(async move {
                tokio::select! {
                    () = upstream.supervise() => {}
                    () = keeper.run(notices) => {}
                }
            });
        }
        self.reloader.started.lock().retain(|upstream| upstream.strong_count() > 0);
        Ok(())
    }

    fn prepare(
        &self,
        upstream: &Arc<config::Upstream>,
        config: &Config,
        at_start: bool,
    ) -> Result<Prepared, StartError> {
        let current = self.snapshot.load();
        let same_limits = (current.config.limits.max_reply, current.config.limits.max_buffered)
            == (config.limits.max_reply, config.limits.max_buffered);
        let before = current.sources.get(&upstream.name);
        if let Some(source) = before.filter(|source| source.config == *upstream && same_limits) {
            return Ok(Prepared { source: source.clone(), notices: None });
        }
        let catalog = match before {
            Some(before) => before.catalog.reshelved(upstream),
            None => Catalog::load(&self.data_dir, upstream, current.lock.approved(&upstream.name)),
        };
        catalog.shelves.get(mcp::ListKind::Tools).iter().for_each(|tools| tools.log_withheld(&upstream.name));
        let catalog = if upstream.is_personal() { catalog.impersonal() } else { catalog };
        let now = Instant::now();
        let (by_lists, by_calls) = match catalog.about {
            Some(_) => (FRESH_LIST, FRESH_LIST),
            None => (FIRST_LIST, FIRST_CALL.min(upstream.timeout)),
        };
        let awaited = Awaited { by_lists: if at_start { now + by_lists } else { now }, by_calls: now + by_calls };
        let (sender, notices) = mpsc::channel(64);
        let started = Upstream::new(upstream.clone(), &config.limits, sender);
        let source = Source {
            config: upstream.clone(),
            upstream: started.map_err(|cause| StartError::Upstream { name: upstream.name.clone(), cause })?,
            catalog: Arc::new(catalog),
            own: Default::default(),
            list_failure: None,
            awaited: (!upstream.is_personal()).then_some(awaited),
            in_use: Arc::default(),
        };
        if let Some(cluster) = &self.cluster {
            source.upstream.join(cluster.clone());
        }
        Ok(Prepared { source: Arc::new(source), notices: Some(notices) })
    }

    fn put_in_force(&self, mut config: Config, sources: Option<&BTreeMap<Name, Prepared>>) {
        config.revoked.extend(self.cluster.iter().flat_map(|cluster| cluster.revoked()));
        let policy = Policy::new(&config, Some(&self.snapshot.load().policy));
        let issuer = Issuer::of(&config, self.snapshot.load().issuer.as_ref(), &self.reloader.runtime);
        for Prepared { source, .. } in sources.into_iter().flat_map(BTreeMap::values) {
            source.upstream.set_caller_secrets(&config.caller_secrets);
        }
        let mut replaced = BTreeMap::new();
        self.update(|snapshot| {
            (snapshot.issuer, snapshot.has_personal) = (issuer, config.enabled_upstreams().any(|it| it.is_personal()));
            (snapshot.config, snapshot.policy) = (Arc::new(config), Arc::new(policy));
            let Some(sources) = sources else { return true };
            replaced = std::mem::take(&mut snapshot.sources);
            for (name, Prepared { source, notices }) in sources {
                // A source that stays may have a newer catalog by now.
                let staying = notices.is_none().then(|| replaced.remove(name)).flatten();
                snapshot.sources.insert(name.clone(), staying.unwrap_or_else(|| source.clone()));
            }
            true
        });
        for source in replaced.into_values() {
            self.reloader.runtime.spawn(retire_when_unused(source));
        }
    }
}

/// A request that routed by an earlier snapshot may not have sent its call yet, so the upstream outlives those requests.
async fn retire_when_unused(source: Arc<Source>) {
    let (upstream, users) = (source.upstream.clone(), Arc::downgrade(&source.in_use));
    drop(source);
    // Any long call keeps its whole snapshot. After this long, only calls to this upstream count, and it knows of those.
    let latest = Instant::now() + FIRST_CALL;
    while users.strong_count() > 0 && Instant::now() < latest {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    upstream.shutdown().await;
}
