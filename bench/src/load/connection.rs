//! Connections that stay open from round to round.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::{HeaderMap, Request, Uri, response::Parts};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::scenarios::Wire;

/// Callers that share one HTTP/2 connection.
const STREAMS_PER_CONNECTION: usize = 8;
/// The HTTP/2 window, so large that flow control delays no reply.
const WINDOW: u32 = 16 << 20;

pub struct Target {
    url: Uri,
    /// What a request names: the URL over HTTP/2, and otherwise its path.
    resource: Uri,
    wire: Wire,
    tls: Option<TlsConnector>,
}

pub enum Connection {
    Http1(http1::SendRequest<Full<Bytes>>),
    Http2(h2::client::SendRequest<Bytes>),
}

impl Target {
    pub fn new(url: &str, wire: Wire, tls: Option<TlsConnector>) -> Result<Self> {
        let url: Uri = url.parse()?;
        ensure!(tls.is_some() || url.scheme_str() == Some("http"), "{url} does not start with http://");
        let path = url.path_and_query().map_or("/", |path| path.as_str()).parse()?;
        Ok(Self { resource: if wire == Wire::Http2 { url.clone() } else { path }, url, wire, tls })
    }

    /// The `Host` header, where one is needed.
    pub fn host(&self) -> Option<&str> {
        self.url.authority().filter(|_| self.wire != Wire::Http2).map(|authority| authority.as_str())
    }

    /// A connection for one more caller.
    pub async fn connect_after(&self, others: &[Connection]) -> Result<Connection> {
        match others.last() {
            Some(Connection::Http2(shared)) if !others.len().is_multiple_of(STREAMS_PER_CONNECTION) => {
                Ok(Connection::Http2(shared.clone()))
            }
            _ => self.connect().await,
        }
    }

    pub async fn connect(&self) -> Result<Connection> {
        let host = self.url.host().unwrap_or_default();
        let socket = TcpStream::connect(format!("{host}:{}", self.url.port_u16().unwrap_or(80))).await;
        let socket = socket.with_context(|| format!("cannot connect to {}", self.url))?;
        socket.set_nodelay(true)?;
        match &self.tls {
            Some(tls) => self.handshake(tls.connect(host.to_owned().try_into()?, socket).await?).await,
            None => self.handshake(socket).await,
        }
    }

    async fn handshake(&self, io: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Result<Connection> {
        if self.wire == Wire::Http2 {
            let mut builder = h2::client::Builder::new();
            builder.initial_window_size(WINDOW).initial_connection_window_size(WINDOW);
            let (sender, connection) = builder.handshake(io).await?;
            tokio::spawn(connection);
            return Ok(Connection::Http2(sender));
        }
        let (sender, connection) = http1::handshake(TokioIo::new(io)).await?;
        tokio::spawn(connection);
        Ok(Connection::Http1(sender))
    }

    /// Sends one POST, appends the reply's body to `reply`, and returns its head.
    pub async fn post(
        &self,
        connection: &mut Connection,
        (mut headers, body): (HeaderMap, Bytes),
        reply: &mut Vec<u8>,
    ) -> Result<Parts> {
        // Some gateways close a connection after so many requests.
        if let Connection::Http1(sender) = connection
            && sender.ready().await.is_err()
        {
            *connection = self.connect().await?;
        }
        headers.insert(http::header::CONTENT_LENGTH, body.len().into());
        let mut request = Request::post(self.resource.clone()).body(())?;
        *request.headers_mut() = headers;
        match connection {
            Connection::Http1(sender) => {
                let (head, mut body) = sender.send_request(request.map(|()| body.into())).await?.into_parts();
                while let Some(frame) = body.frame().await {
                    reply.extend_from_slice(&frame?.into_data().unwrap_or_default());
                }
                Ok(head)
            }
            Connection::Http2(sender) => {
                std::future::poll_fn(|context| sender.poll_ready(context)).await?;
                let (response, mut stream) = sender.send_request(request, false)?;
                stream.send_data(body, true)?;
                let (head, mut body) = response.await?.into_parts();
                while let Some(data) = body.data().await.transpose()? {
                    body.flow_control().release_capacity(data.len())?;
                    reply.extend_from_slice(&data);
                }
                Ok(head)
            }
        }
    }
}
