//! The gateway's life: start, routine upkeep, and a stop that loses no call.

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use config::{Config, LockFile, Watch};
use tokio::{
    net::{TcpListener, TcpSocket},
    time::{sleep, timeout},
};

use crate::{
    admission::Admission,
    catalog::lock::{Lock, LockError},
    chaos::Chaos,
    client::{ParkedCalls, Questions, Quotas, Sealer, Sessions, Tasks},
    cluster::{Cluster, ClusterError, LocalState, Membership},
    control::{Control, History, Lints, Reloader, SetupError},
    inbox::Inbox,
    listener::{self, Frontend, Portal, Workers},
    pipeline::{Forwarder, LegacySessions, Pipeline, Stores, Subscriber},
    record::{ChangeLog, Recorder},
    snapshot::{Lifecycle, Phase, Snapshot, Snapshots},
    streams::{Streams, Subscriptions},
    telemetry::{Telemetry, TelemetryError},
};

const UPKEEP: Duration = Duration::from_millis(250);
/// How long children and sessions get to end by themselves, once no call is left.
const UPSTREAMS_STOP_WITHIN: Duration = Duration::from_secs(5);
/// How long the callers of calls that were cut short get to hear so.
const ERRORS_SENT_WITHIN: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Config(#[from] config::Error),
    #[error("cannot listen on {address}: {cause}\n  help: stop what is using it, or change `{setting}`")]
    Listen { address: SocketAddr, setting: &'static str, cause: io::Error },
    #[error(transparent)]
    Lock(#[from] LockError),
    #[error(transparent)]
    Setup(#[from] SetupError),
    #[error(transparent)]
    Audit(#[from] audit::Error),
    #[error(transparent)]
    Telemetry(#[from] TelemetryError),
    #[error("[cluster]: {0}")]
    Cluster(#[from] ClusterError),
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error("cannot start the gateway's threads: {0}")]
    Threads(io::Error),
}

/// A busy port fails here, at once. `setting` names the address in the error.
pub fn bind(address: SocketAddr, setting: &'static str) -> Result<(TcpListener, SocketAddr), StartError> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let bound = socket.local_addr()?;
        Ok((socket.listen(listener::BACKLOG)?, bound))
    };
    listen().map_err(|cause| StartError::Listen { address, setting, cause })
}

/// A gateway that is bound and finding its upstreams.
pub struct Server {
    control: Arc<Control>,
    frontend: Arc<Frontend>,
    listener: TcpListener,
    address: SocketAddr,
    workers: Workers,
    membership: Option<Membership>,
}

impl Server {
    /// `config` is what `watch` has loaded. The current runtime does the upkeep, and requests get threads of their own.
    pub fn start(watch: Watch, config: Config) -> Result<Self, StartError> {
        let mut lock_watch = Watch::new(LockFile::beside(&config.path).path());
        config::once_written(|| lock_watch.mark())?;
        let lock = Arc::new(Lock::at_start(&config)?);
        let (listener, address) = bind(config.server.listen, "server.listen")?;
        listener::raise_descriptor_limit();
        outlive_file_size_limit();
        let telemetry = Arc::new(Telemetry::from_env(&config.audit.node)?);
        config::create_data_dir(&config.server.data_dir)?;
        let is_first_start = !audit::snapshot::has_journal(&config.server.data_dir);
        let audit = audit::Log::open(&config.audit, &config.server.data_dir)?;
        let secret = config.sealing_secret()?;
        let store = store::Store::new(&config)?;
        if store::Store::has_something_to_import(&config) {
            tracing::warn!(
                "data_dir has a store from before `store.url` was set; move its records with `toolweir store import`"
            );
        }
        let cluster = config.cluster.as_ref().map(Cluster::new);
        let (cluster, driver) = cluster.transpose()?.unzip();
        let sealer = Sealer::new(secret.expose().as_bytes(), cluster.as_ref().map_or("", |cluster| &cluster.instance));

        let snapshots = Arc::new(Snapshots::new(Snapshot {
            config: Arc::new(Config { server: config.server.clone(), ..Config::default() }),
            lock,
            ..Snapshot::default()
        }));
        store.watch(&snapshots, Snapshots::wake_owners);
        let joined = cluster.as_ref().map(|cluster| cluster.joined.subscribe());
        let lifecycle = Arc::new(Lifecycle::new(snapshots.clone(), audit.clone(), joined));
        let changes = ChangeLog { audit, snapshots: snapshots.clone() };
        let faults = Arc::default();
        let chaos = Arc::new(Chaos {
            faults,
            snapshots: snapshots.clone(),
            cluster: cluster.clone(),
            changes: changes.clone(),
            struck: Arc::default(),
        });
        let reloader = Arc::new(Reloader::new(
            (watch, lock_watch),
            &config,
            History::new(changes.clone(), &config.server.data_dir, is_first_start),
            chaos.clone(),
            lifecycle.clone(),
            store.clone(),
            address,
        ));
        let quotas = Arc::new(Quotas::new());
        let inbox = Arc::new(Inbox::new(approvals::Approvals::new(store.clone(), &secret), changes.clone()));
        let control = Arc::new(Control {
            inbox,
            chaos,
            reloader,
            changes,
            store,
            snapshots,
            lifecycle,
            quotas,
            telemetry,
            cluster,
            lints: Lints::default(),
        });
        let frontend = Arc::new(frontend(&control, Arc::new(sealer)));

        let workers =
            Workers::start(&frontend, config.server.threads, driver.is_some()).map_err(StartError::Threads)?;
        control.reloader.apply(config, true)?;
        control.reloader.follow_stored_keys();
        let reloader = control.reloader.clone();
        let local = LocalState {
            snapshots: control.snapshots.clone(),
            lifecycle: control.lifecycle.clone(),
            faults: control.chaos.faults.clone(),
            sessions: frontend.pipeline.legacy.sessions.clone(),
            audit: control.changes.audit.clone(),
            on_revocation: Arc::new(move || reloader.take_up_revocations()),
        };
        let membership = driver.map(|driver| driver.start(local)).transpose().map_err(StartError::Threads)?;
        Ok(Self { control, frontend, listener, address, workers, membership })
    }

    pub fn control(&self) -> &Arc<Control> {
        &self.control
    }

    /// Has `portal` answer for the pages and the authorization server, whenever people sign in through the gateway.
    pub fn serve_portal(&self, portal: Portal) {
        _ = self.frontend.portal.set(portal);
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The URL of `/mcp`, as it is bound.
    pub fn url(&self) -> String {
        format!("{}://{}/mcp", if self.frontend.tls.load().is_some() { "https" } else { "http" }, self.address)
    }

    /// Serves until `stop`, then finishes the calls in flight. A second `stop` gives up on them.
    pub async fn run(self, mut stop: impl AsyncFnMut()) {
        let Self { control, frontend, listener, workers, membership, .. } = self;
        let Control { lifecycle, quotas, .. } = &*control;
        control.reloader.record_start().await;
        // Connections wait in the backlog, or a key that was revoked while this replica was down would work for a moment.
        if let Some(cluster) = &control.cluster {
            cluster.joined().await;
        }
        // If the store is down, the file's keys are served meanwhile.
        if control.config().lacks_stored_keys() && control.store.catch_up().await.is_ok() {
            control.reloader.clone().take_up_stored_keys().await;
        }
        let stores = &frontend.pipeline.forwarder.stores;
        let upkeep = tokio::spawn(upkeep(control.clone(), stores.clone()));
        let serve = async {
            stop().await;
            tracing::info!("stopping");
            lifecycle.enter(Phase::Leaving);
            timeout(control.config().server.shutdown_delay, stop()).await.is_ok()
        };
        let hurried = workers.accept(&frontend, listener, serve).await;
        lifecycle.enter(Phase::Draining);
        if !hurried {
            tokio::select! {
                _ = timeout(control.config().server.shutdown_timeout, drained(quotas)) => {}
                () = stop() => {}
            }
        }
        upkeep.abort();
        stores.parked.cancel_all();
        let calls = quotas.calls.used();
        if calls > 0 {
            tracing::warn!(calls, "ending the calls that did not finish in time");
        }
        control.reloader.stop_upstreams(if calls > 0 { Duration::ZERO } else { UPSTREAMS_STOP_WITHIN }).await;
        if calls > 0 {
            let _ = timeout(ERRORS_SENT_WITHIN, drained(quotas)).await;
        }
        if let Some(membership) = membership {
            membership.end().await;
        }
        let _ = tokio::task::spawn_blocking(|| drop(workers)).await;
        tokio::join!(control.changes.audit.close(), control.telemetry.close());
    }
}

/// Builds the request path, and gives each of its components what it uses.
fn frontend(control: &Control, sealer: Arc<Sealer>) -> Frontend {
    let snapshots = || control.snapshots.clone();
    let quotas = || control.quotas.clone();
    let chaos = || control.chaos.clone();
    let sessions = Arc::new(Sessions::new(sealer.clone(), quotas()));
    let tasks = Arc::new(Tasks::new(sealer.clone(), quotas()));
    let questions = Arc::new(Questions::new(sealer.clone(), quotas(), tasks.clone()));
    let parked = Arc::<ParkedCalls>::default();
    let admission = Arc::new(Admission {
        snapshots: snapshots(),
        cluster: control.cluster.clone(),
        quotas: quotas(),
        sealer: sealer.clone(),
        parked: parked.clone(),
        inbox: control.inbox.clone(),
        lifecycle: control.lifecycle.clone(),
        chaos: chaos(),
    });
    let streams = Arc::new(Streams {
        subscriptions: Subscriptions { snapshots: snapshots(), quotas: quotas() },
        lifecycle: control.lifecycle.clone(),
        tasks: tasks.clone(),
        questions: questions.clone(),
    });
    let pipeline = Pipeline {
        snapshots: snapshots(),
        quotas: quotas(),
        recorder: Recorder { audit: control.changes.audit.clone(), telemetry: control.telemetry.clone() },
        legacy: LegacySessions {
            sessions: sessions.clone(),
            questions: questions.clone(),
            cluster: control.cluster.clone(),
        },
        subscriber: Subscriber { admission: admission.clone(), chaos: chaos(), sessions: sessions.clone(), streams },
        forwarder: Forwarder {
            admission,
            chaos: chaos(),
            stores: Stores { sealer, quotas: quotas(), sessions, tasks, questions, parked },
        },
    };
    let tls = control.reloader.tls.clone();
    Frontend {
        pipeline,
        snapshots: snapshots(),
        lifecycle: control.lifecycle.clone(),
        quotas: quotas(),
        tls,
        portal: OnceLock::new(),
    }
}

async fn drained(quotas: &Quotas) {
    while quotas.connections.used() > 0 {
        sleep(Duration::from_millis(5)).await;
    }
}

/// A write past `RLIMIT_FSIZE` raises a signal that ends the process. Once it is handled, the write fails like any other.
fn outlive_file_size_limit() {
    use tokio::signal::unix::{SignalKind, signal};
    // The handler outlasts the stream.
    if let Err(error) = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw())) {
        tracing::debug!(%error, "a limit on file size would end the gateway");
    }
}

async fn upkeep(control: Arc<Control>, stores: Stores) {
    let faults = &control.chaos.faults;
    let mut faults_shown = faults.generation();
    for round in 0u64.. {
        sleep(UPKEEP).await;
        control.reloader.reload().await;
        let now = Instant::now();
        faults.expire(now);
        if std::mem::replace(&mut faults_shown, faults.generation()) != faults_shown {
            control.snapshots.show_faults(faults);
        }
        stores.parked.cancel_expired(now);
        if round % 240 == 239 {
            stores.sessions.forget_idle(now);
            stores.tasks.forget_old(now);
            control.quotas.forget_unused();
            control.snapshots.forget_closed_watchers();
            control.forget_removed_upstreams();
        }
    }
}
