//! Accepts the admin API's connections. Idle and slow ones cannot keep an operator or a probe out.

use std::{
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::Router;
use config::DescriptorLimit;
use gateway::{Control, Tls};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    task::AbortHandle,
};
use tower_service::Service;

const MAX_HEAD: usize = 64 << 10;

/// The other end of a connection. Every request carries it as an extension.
pub(crate) struct Peer {
    pub address: IpAddr,
    pub has_tls: bool,
    /// Whether it has shown a valid token.
    pub is_authenticated: AtomicBool,
}

pub(crate) async fn serve(listener: TcpListener, gateway: Arc<Control>, router: Router) {
    let mut open: Vec<(Arc<Peer>, AbortHandle)> = Vec::new();
    let mut is_failing = false;
    loop {
        let (socket, address) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                if !std::mem::replace(&mut is_failing, true) {
                    tracing::warn!(%error, "the admin API cannot accept a connection");
                }
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        is_failing = false;
        open.retain(|(_, task)| !task.is_finished());
        if open.len() >= DescriptorLimit::current().admin_connections() {
            let oldest_anonymous = open.iter().position(|(peer, _)| !peer.is_authenticated.load(Relaxed));
            open.remove(oldest_anonymous.unwrap_or(0)).1.abort();
            // The socket closes when its task is next polled.
            tokio::task::yield_now().await;
        }
        let tls = gateway.admin_tls().borrow().clone();
        let peer = Arc::new(Peer {
            address: address.ip().to_canonical(),
            has_tls: tls.is_some(),
            is_authenticated: false.into(),
        });
        let header_timeout = gateway.config().limits.header_timeout;
        let task = tokio::spawn(serve_connection(socket, tls, peer.clone(), router.clone(), header_timeout));
        open.push((peer, task.abort_handle()));
    }
}

async fn serve_connection(
    socket: TcpStream,
    tls: Option<Arc<Tls>>,
    peer: Arc<Peer>,
    router: Router,
    header_timeout: Duration,
) {
    let _ = socket.set_nodelay(true);
    let Some(tls) = tls else { return serve_requests(socket, peer, router, header_timeout).await };
    match tokio::time::timeout(header_timeout, tls.acceptor.accept(socket)).await {
        Ok(Ok(stream)) => serve_requests(stream, peer, router, header_timeout).await,
        Ok(Err(error)) => tracing::debug!(%error, "a TLS handshake with the admin listener failed"),
        Err(_) => {}
    }
}

async fn serve_requests(
    socket: impl AsyncRead + AsyncWrite + Unpin,
    peer: Arc<Peer>,
    router: Router,
    header_timeout: Duration,
) {
    let answer = service_fn(move |mut request: http::Request<Incoming>| {
        request.extensions_mut().insert(peer.clone());
        router.clone().call(request)
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(header_timeout).max_buf_size(MAX_HEAD);
    if let Err(error) = http.serve_connection(TokioIo::new(socket), answer).await {
        tracing::trace!(%error, "an admin connection ended");
    }
}
