//! The gateway's life: start, routine upkeep, and a stop that loses no call.

use std::{
    io,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use config::{Config, Name, Watch};
use tokio::{
    net::{TcpListener, TcpSocket},
    time::{sleep, timeout},
};

use crate::{
    Gateway, Phase, TlsError,
    cluster::{Cluster, ClusterError, Membership},
    listener::{self, Workers},
    reload::Reloader,
    seal::Sealer,
    snapshot::Snapshot,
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
    Lock(#[from] crate::manifest::LockError),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error("upstreams.{name}: {cause}")]
    Upstream { name: Name, cause: upstream::SetupError },
    #[error(transparent)]
    Audit(#[from] audit::Error),
    #[error(transparent)]
    Telemetry(#[from] TelemetryError),
    #[error("[cluster]: {0}")]
    Cluster(#[from] ClusterError),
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
    gateway: Arc<Gateway>,
    listener: TcpListener,
    address: SocketAddr,
    workers: Workers,
    membership: Option<Membership>,
}

impl Server {
    /// `config` is what `watch` has loaded. The current runtime does the upkeep, and requests get threads of their own.
    pub fn start(watch: Watch, config: Config) -> Result<Self, StartError> {
        let reloader = Reloader::new(watch, &config);
        let lock = crate::catalog::Lock::at_start(&config)?;
        let (listener, address) = bind(config.server.listen, "server.listen")?;
        listener::raise_descriptor_limit();
        outlive_file_size_limit();
        let telemetry = Telemetry::from_env(&config.audit.node)?;
        config::create_data_dir(&config.server.data_dir)?;
        let audit = audit::Log::open(&config.audit, &config.server.data_dir)?;
        let sealer = Sealer::new(config.sealing_secret()?.expose().as_bytes());
        let empty = Snapshot::empty(Config { server: config.server.clone(), ..Config::default() }, lock);
        let cluster = config.cluster.as_ref().map(|cluster| Cluster::new(cluster, &config.server.data_dir));
        let (cluster, duty) = cluster.transpose()?.unzip();
        let gateway = Arc::new(Gateway::new(empty, reloader, audit, sealer, telemetry, cluster));
        let workers = Workers::start(&gateway, config.server.threads).map_err(StartError::Threads)?;
        gateway.apply(config, true)?;
        let membership = duty.map(|duty| duty.start(gateway.clone())).transpose().map_err(StartError::Threads)?;
        Ok(Self { gateway, listener, address, workers, membership })
    }

    pub fn gateway(&self) -> &Arc<Gateway> {
        &self.gateway
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Of `/mcp`, as it is bound.
    pub fn url(&self) -> String {
        format!("{}://{}/mcp", if self.gateway.tls.load().is_some() { "https" } else { "http" }, self.address)
    }

    /// Serves until `stop`, then finishes the calls in flight. A second `stop` gives up on them.
    pub async fn run(self, mut stop: impl AsyncFnMut()) {
        let Self { gateway, listener, workers, membership, .. } = self;
        // Connections wait in the backlog, or a key that was revoked while this replica was down would work for a moment.
        if let Some(cluster) = &gateway.cluster {
            cluster.joined().await;
        }
        let upkeep = tokio::spawn(upkeep(gateway.clone()));
        let serve = async {
            stop().await;
            tracing::info!("stopping");
            gateway.enter(Phase::Leaving);
            timeout(gateway.config().server.shutdown_delay, stop()).await.is_ok()
        };
        let hurried = workers.accept(&gateway, listener, serve).await;
        gateway.enter(Phase::Draining);
        if !hurried {
            tokio::select! {
                _ = timeout(gateway.config().server.shutdown_timeout, drained(&gateway)) => {}
                () = stop() => {}
            }
        }
        upkeep.abort();
        gateway.parked.cancel_all();
        let calls = gateway.quotas.calls.used();
        if calls > 0 {
            tracing::warn!(calls, "ending the calls that did not finish in time");
        }
        gateway.reloader.stop_upstreams(if calls > 0 { Duration::ZERO } else { UPSTREAMS_STOP_WITHIN }).await;
        if calls > 0 {
            let _ = timeout(ERRORS_SENT_WITHIN, drained(&gateway)).await;
        }
        if let Some(membership) = membership {
            membership.end().await;
        }
        let _ = tokio::task::spawn_blocking(|| drop(workers)).await;
        tokio::join!(gateway.audit.close(), gateway.telemetry.close());
    }
}

async fn drained(gateway: &Gateway) {
    while gateway.quotas.connections.used() > 0 {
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

async fn upkeep(gateway: Arc<Gateway>) {
    let mut faults_shown = gateway.faults.generation();
    for round in 0u64.. {
        sleep(UPKEEP).await;
        gateway.reload().await;
        let now = Instant::now();
        gateway.faults.expire(now);
        if std::mem::replace(&mut faults_shown, gateway.faults.generation()) != faults_shown {
            gateway.show_faults();
        }
        gateway.parked.cancel_expired(now);
        if round % 240 == 239 {
            gateway.sessions.forget_idle(now);
            gateway.legacy_tasks.forget_old(now);
            gateway.quotas.forget_unused();
            gateway.forget_removed_upstreams();
        }
    }
}
