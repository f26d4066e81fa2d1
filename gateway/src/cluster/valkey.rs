//! The connection to Valkey.

use std::{io, sync::Arc};

use futures_util::future::BoxFuture;
use redis::{
    AsyncConnectionConfig, ConnectionAddr, ConnectionInfo, FromRedisValue, IntoConnectionInfo, RedisError,
    ScriptInvocation, aio::MultiplexedConnection,
};
use rustls::pki_types::ServerName;
use store::Cipher;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tokio_rustls::TlsConnector;

use super::PATIENCE;

/// No record is larger, and the scripts pass on nothing that is.
pub(super) const MAX_RECORD: usize = 128 << 10;

#[derive(Debug, thiserror::Error)]
pub enum ClusterError {
    #[error("`cluster.url` is not the URL of a Valkey")]
    Url,
    #[error(transparent)]
    Tls(#[from] outbound::TlsError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Valkey(#[from] RedisError),
    #[error("it closed the connection")]
    Closed,
    #[error("it answers too slowly, or not at all")]
    Slow,
    #[error("it holds more under `{0}` than a fleet writes")]
    TooMuch(&'static str),
}

/// It has no `Debug`, since it holds the password.
pub(super) struct Address {
    info: ConnectionInfo,
    host: String,
    port: u16,
    tls: Option<TlsConnector>,
    cipher: Arc<Cipher>,
}

/// What moves a connection's bytes. It ends with the connection.
type Driver = BoxFuture<'static, ()>;

impl Address {
    pub fn new(settings: &config::Cluster) -> Result<Self, ClusterError> {
        let info = settings.url.expose().into_connection_info().map_err(|_| ClusterError::Url)?;
        let (host, port, tls) = match info.addr() {
            ConnectionAddr::Tcp(host, port) => (host.clone(), *port, None),
            ConnectionAddr::TcpTls { host, port, .. } => {
                let trust = config::UpstreamTls { ca: settings.ca.clone(), identity: None };
                (host.clone(), *port, Some(outbound::client_config(&trust)?.into()))
            }
            _ => return Err(ClusterError::Url),
        };
        Ok(Self { info, host, port, tls, cipher: Arc::new(Cipher::new(&settings.secret)) })
    }

    pub async fn connect(&self) -> Result<(Valkey, Driver), ClusterError> {
        let socket = TcpStream::connect((&*self.host, self.port)).await?;
        socket.set_nodelay(true)?;
        let Some(tls) = &self.tls else { return self.greet(socket).await };
        let name = ServerName::try_from(self.host.clone()).map_err(|_| ClusterError::Url)?;
        self.greet(tls.connect(name, socket).await?).await
    }

    async fn greet(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> Result<(Valkey, Driver), ClusterError> {
        let settings = AsyncConnectionConfig::new().set_response_timeout(Some(PATIENCE));
        let (connection, driver) =
            MultiplexedConnection::new_with_config(self.info.redis_settings(), stream, settings).await?;
        // The braces are a hash tag. In cluster mode, a script may only use keys that have the same one.
        let prefix = format!("toolweir:{{{}}}:", self.cipher.name(b"fleet"));
        let cipher = self.cipher.clone();
        Ok((Valkey { connection, prefix, cipher }, Box::pin(driver)))
    }

    /// A server's error can quote the command that it did not like.
    pub fn describe(&self, error: &ClusterError) -> String {
        let text = match error {
            ClusterError::Valkey(error) if error.is_timeout() => ClusterError::Slow.to_string(),
            error => error.to_string(),
        };
        let text = self.info.redis_settings().password().iter().fold(text, |text, it| text.replace(it, redact::HIDDEN));
        audit::without_controls(text[..text.floor_char_boundary(300)].into())
    }
}

pub(super) struct Valkey {
    connection: MultiplexedConnection,
    /// Comes from the secret, so fleets with different secrets never meet.
    prefix: String,
    pub cipher: Arc<Cipher>,
}

impl Valkey {
    pub fn key(&self, name: impl std::fmt::Display) -> String {
        format!("{}{name}", self.prefix)
    }

    pub async fn run<T: FromRedisValue>(&self, script: &ScriptInvocation<'_>) -> Result<T, ClusterError> {
        Ok(script.invoke_async(&mut self.connection.clone()).await?)
    }

    pub async fn send<T: FromRedisValue>(&self, commands: &redis::Pipeline) -> Result<T, ClusterError> {
        Ok(commands.query_async(&mut self.connection.clone()).await?)
    }
}
