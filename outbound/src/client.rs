//! Connectors, and the pooled HTTP client.

use std::{sync::Arc, time::Duration};

use config::{KeyHash, UpstreamTls};
use hyper::body::Body;
use hyper_rustls::HttpsConnector;
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};

use crate::{
    pinned::trusting_only,
    tls::{TlsError, client_config, trusting_nobody},
};

/// Connects to an `http` or `https` URL directly, with no proxy.
pub type Connector = HttpsConnector<HttpConnector>;

/// Sends bodies of type `B`, and follows no redirect. Clones share the pool.
pub type Client<B> = legacy::Client<Connector, B>;

/// How to connect to one server.
#[derive(Debug, Clone, Copy)]
pub struct Options<'a> {
    /// `None` for plain HTTP: no certificate is read, and no `https` server is trusted.
    pub tls: Option<&'a UpstreamTls>,
    /// `None` leaves the limit to the caller's own deadline.
    pub connect_timeout: Option<Duration>,
}

impl Options<'_> {
    /// A client that keeps an idle connection for `idle_timeout`. That should be shorter than the server keeps it, or
    /// a request can race with the server's close.
    pub fn client<B>(self, idle_timeout: Duration) -> Result<Client<B>, TlsError>
    where
        B: Body<Data: Send> + Send,
    {
        Ok(pooled(self.connector("http/1.1")?, idle_timeout))
    }

    /// As [`Options::client`], but in place of `tls` it trusts the one certificate with this SHA-256.
    pub fn pinned_client<B>(self, fingerprint: KeyHash, idle_timeout: Duration) -> Result<Client<B>, TlsError>
    where
        B: Body<Data: Send> + Send,
    {
        Ok(pooled((tcp_connector(self.connect_timeout), trusting_only(fingerprint)?).into(), idle_timeout))
    }

    /// A connector that offers the protocol `alpn`, such as `h2`, in its TLS handshakes.
    pub fn connector(self, alpn: &str) -> Result<Connector, TlsError> {
        let mut tls = match self.tls {
            Some(files) => Arc::unwrap_or_clone(client_config(files)?),
            None => trusting_nobody()?,
        };
        tls.alpn_protocols = vec![alpn.into()];
        Ok(HttpsConnector::from((tcp_connector(self.connect_timeout), tls)))
    }
}

fn pooled<B: Body<Data: Send> + Send>(connector: Connector, idle_timeout: Duration) -> Client<B> {
    let mut pool = legacy::Client::builder(TokioExecutor::new());
    pool.pool_timer(TokioTimer::new()).pool_idle_timeout(idle_timeout).build(connector)
}

/// Opens the TCP connection for a URL of any scheme, with Nagle's algorithm off. The timeout is shared out among a
/// name's addresses, so that a dead one leaves time for the rest.
pub fn tcp_connector(connect_timeout: Option<Duration>) -> HttpConnector {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(connect_timeout);
    tcp
}
