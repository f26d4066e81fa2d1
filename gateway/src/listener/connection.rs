//! One client connection, as a pingora application.

use std::{io, net::IpAddr, sync::Arc};

use async_trait::async_trait;
use pingora_core::{
    ErrorType,
    apps::{HttpServerApp, HttpServerOptions, ReusedHttpStream, ServerApp},
    protocols::{Stream, http::ServerSession},
    server::ShutdownWatch,
};
use tokio::net::TcpStream;
use upstream::offload;

use super::{
    frontend::Frontend,
    wire::{ClientSocket, HEAD_TOO_LARGE, MAX_HEAD},
};
use crate::{
    client::Share,
    snapshot::Phase,
    web::{self, Activity, ConnectionState, stages::end_of_stage},
};

pub(super) struct Connection {
    frontend: Arc<Frontend>,
    peer: web::Peer,
    options: HttpServerOptions,
    _share: Share,
}

impl Connection {
    pub fn new(frontend: Arc<Frontend>, peer: IpAddr, share: Share) -> Arc<Self> {
        let mut options = HttpServerOptions::default();
        // To pingora a `ClientSocket` is always in the clear, so the preface selects HTTP/2 under TLS too.
        options.h2c = true;
        options.h2_idle_timeout = Some(frontend.snapshots.load().config.limits.idle_timeout);
        Arc::new(Self { frontend, peer: web::Peer::new(peer), options, _share: share })
    }

    pub fn activity(&self) -> Arc<Activity> {
        self.peer.activity.clone()
    }

    pub async fn serve(self: Arc<Self>, socket: std::net::TcpStream) {
        match Box::pin(self.open(socket)).await {
            Ok(stream) => drop(self.process_new(stream, &self.frontend.lifecycle.draining.subscribe()).await),
            Err(error) => {
                tracing::debug!(%error, peer = self.peer.text, "a connection failed before its first request")
            }
        }
    }

    async fn open(&self, socket: std::net::TcpStream) -> io::Result<Stream> {
        socket.set_nodelay(true)?;
        let socket = TcpStream::from_std(socket)?;
        Ok(match self.frontend.tls.load_full() {
            Some(tls) => Box::new(ClientSocket::new(tls.acceptor.accept(socket).await?, self.activity())),
            None => Box::new(ClientSocket::new(socket, self.activity())),
        })
    }

    /// Answers the requests of an HTTP/1 connection one after the other, or the one request of an HTTP/2 stream.
    async fn answer_all(&self, mut http: ServerSession) -> Option<()> {
        loop {
            self.answer(&mut http).await?;
            let (stream, pipelined) = http.finish().await.ok()??.into_parts();
            offload::come_back().await;
            self.peer.activity.set(ConnectionState::Idle);
            http = ServerSession::new_http1(stream);
            if let Some(start) = pipelined {
                http.set_pipelined_prefix(start);
            }
        }
    }

    /// Reads one request and answers it. `None` if the connection is of no more use.
    async fn answer(&self, http: &mut ServerSession) -> Option<()> {
        // `Deadlines` stands in for pingora's timers, whose limit on a head starts again with each byte.
        http.set_read_timeout(None);
        http.set_keepalive(Some(0));
        // Otherwise, the look for a client that has gone would swallow the first byte of its next request.
        http.set_pipelining_enabled(true);
        match http.read_request().await {
            Ok(true) => self.peer.activity.set(ConnectionState::Serving),
            Ok(false) => return None,
            Err(error) => {
                Box::pin(refuse_head(http, error)).await;
                return None;
            }
        }
        let _stream = http.is_http2().then(|| self.peer.activity.open_stream());
        end_of_stage().await;
        if http.is_http2() {
            http.set_write_timeout(Some(self.frontend.snapshots.load().config.limits.write_timeout));
        } else if self.frontend.lifecycle.phase() > Phase::Serving {
            http.set_keepalive(None);
        }
        self.frontend.serve(&self.peer, http).await.ok()
    }
}

#[async_trait]
impl HttpServerApp for Connection {
    async fn process_new_http(self: &Arc<Self>, http: ServerSession, _: &ShutdownWatch) -> Option<ReusedHttpStream> {
        // Were pingora to call us again for each request, it would allocate and copy this future each time.
        let this = self.clone();
        offload::movable(async move { _ = this.answer_all(http).await }).await;
        None
    }

    fn server_options(&self) -> Option<&HttpServerOptions> {
        Some(&self.options)
    }
}

/// The error is neither logged nor sent: it quotes the head, key and all.
async fn refuse_head(http: &mut ServerSession, error: pingora_core::BError) {
    let (status, text) = match error.root_cause().downcast_ref::<io::Error>() {
        Some(cause) if cause.kind() == HEAD_TOO_LARGE => {
            (431, format!("The request's headers are over the limit of {MAX_HEAD} bytes.\n"))
        }
        _ if error.etype == ErrorType::InvalidHTTPHeader => {
            (400, "The request is not valid HTTP, or has over 256 headers.\n".into())
        }
        _ => return,
    };
    if http.respond_error_with_body(status, text.into()).await.is_ok() {
        http.shutdown().await;
    }
}
