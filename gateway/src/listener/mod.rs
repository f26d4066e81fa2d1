//! Accepts connections and serves them on single-threaded workers, so that only a call with long work to do moves between
//! threads.

mod closing;
mod connection;
mod deadlines;
mod frontend;
mod portal;
mod tls;
mod wire;

use std::{
    io,
    net::{IpAddr, SocketAddr},
    pin::pin,
    sync::Arc,
    thread,
    time::Duration,
};

use config::DescriptorLimit;
use tokio::{net::TcpListener, sync::mpsc};
use upstream::offload;

pub(crate) use self::frontend::Frontend;
use self::{connection::Connection, deadlines::Deadlines};
pub use self::{
    portal::{Portal, Visitor},
    tls::{Tls, TlsError},
};
use crate::{client::Share, snapshot::Phase, web::stages};

pub(crate) const BACKLOG: u32 = 4096;

/// Most systems start a process with 1,024 descriptors, and let it ask for far more.
pub(crate) fn raise_descriptor_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::debug!(%error, "the limit on open files stays as it is");
    }
}

struct Accepted {
    socket: std::net::TcpStream,
    peer: IpAddr,
    share: Share,
}

/// The worker threads. They, and whatever still runs on them, end when this is dropped.
pub(crate) struct Workers {
    inboxes: Vec<mpsc::Sender<Accepted>>,
    threads: Vec<thread::JoinHandle<()>>,
}

impl Workers {
    pub fn start(frontend: &Arc<Frontend>, count: usize, is_replica: bool) -> io::Result<Self> {
        let mut workers = Self { inboxes: Vec::new(), threads: Vec::new() };
        for index in 0..count {
            let (inbox, accepted) = mpsc::channel(BACKLOG as usize);
            let runtime = stages::runtime()?;
            let frontend = frontend.clone();
            let thread = thread::Builder::new().name(format!("gateway-{index}")).stack_size(offload::STACK_BYTES);
            workers.threads.push(thread.spawn(move || {
                runtime.block_on(work(frontend, accepted, is_replica));
                runtime.shutdown_background();
            })?);
            workers.inboxes.push(inbox);
        }
        Ok(workers)
    }

    /// Deals connections to the workers in turn until `stop`, and then those that have already arrived.
    pub async fn accept<T>(&self, frontend: &Frontend, listener: TcpListener, stop: impl Future<Output = T>) -> T {
        let mut inboxes = self.inboxes.iter().cycle();
        let mut deal = async |(socket, peer)| {
            if let Some((accepted, inbox)) = take_place(frontend, socket, peer).zip(inboxes.next()) {
                drop(inbox.send(accepted).await);
            }
        };
        let mut stop = pin!(async {
            let outcome = stop.await;
            closing::ignore_new_connections(&listener);
            tokio::time::sleep(closing::LAST_HANDSHAKES).await;
            outcome
        });
        let mut is_failing = false;
        let outcome = loop {
            let next = tokio::select! {
                next = listener.accept() => next.and_then(|(socket, peer)| Ok((socket.into_std()?, peer))),
                outcome = &mut stop => break outcome,
            };
            let was_failing = std::mem::replace(&mut is_failing, next.is_err());
            match next {
                Ok(connection) => deal(connection).await,
                Err(error) => {
                    if !was_failing {
                        tracing::warn!(%error, "cannot accept a connection");
                    }
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        };
        // The kernel is asked, since the runtime may not have heard of the last ones yet.
        let backlog = || socket2::SockRef::from(&listener).accept().ok();
        for (socket, peer) in std::iter::from_fn(backlog).take(BACKLOG as usize) {
            if let (Ok(()), Some(peer)) = (socket.set_nonblocking(true), peer.as_socket()) {
                deal((socket.into(), peer)).await;
            }
        }
        outcome
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.inboxes.clear();
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}

/// Counts the connection against `limits.connections` and the limit on open files, or turns it away.
fn take_place(frontend: &Frontend, socket: std::net::TcpStream, peer: SocketAddr) -> Option<Accepted> {
    const FULL: &[u8] =
        b"HTTP/1.1 503 Too Many Connections\r\nretry-after: 1\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";
    let peer = peer.ip().to_canonical();
    let snapshot = frontend.snapshots.load();
    let config = &snapshot.config;
    let limit = config.limits.connections;
    // Behind a proxy, or on loopback, one address stands for many callers.
    let shared = peer.is_loopback() || config.server.trusted_proxies.iter().any(|net| net.contains(&peer));
    let own_limit = if shared { limit } else { limit.div_ceil(2) };
    let take = || frontend.quotas.connections.take_up_to(&network_of(peer), 1, limit, own_limit);
    let Some(share) = DescriptorLimit::current().admits_caller(&socket).then(take).flatten() else {
        let _ = io::Write::write(&mut &socket, FULL);
        return None;
    };
    Some(Accepted { socket, peer, share })
}

/// One IPv6 host can use every address of its /64.
fn network_of(peer: IpAddr) -> IpAddr {
    match peer {
        IpAddr::V4(_) => peer,
        IpAddr::V6(ip) => IpAddr::V6((ip.to_bits() >> 64 << 64).into()),
    }
}

async fn work(frontend: Arc<Frontend>, mut accepted: mpsc::Receiver<Accepted>, is_replica: bool) {
    let mut deadlines = Deadlines::new(is_replica);
    let mut ticks = tokio::time::interval(deadlines::TICK);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let mut phases = frontend.lifecycle.draining.subscribe();
    loop {
        tokio::select! {
            next = accepted.recv() => {
                let Some(Accepted { socket, peer, share }) = next else { return };
                let connection = Connection::new(frontend.clone(), peer, share);
                let activity = connection.activity();
                deadlines.watch(activity, tokio::spawn(connection.serve(socket)).abort_handle());
                continue;
            }
            _ = ticks.tick(), if !deadlines.is_empty() => {}
            _ = phases.changed() => {}
        }
        deadlines.enforce(&frontend.snapshots.load().config.limits, frontend.lifecycle.phase() == Phase::Draining);
    }
}
