//! `[server]`, `[limits]`, `[log]` and `[admin]`.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use http::Uri;
use ipnet::IpNet;

use crate::Secret;

#[derive(Debug, Clone, PartialEq)]
pub struct Server {
    pub listen: SocketAddr,
    /// At least 1.
    pub threads: usize,
    /// May not exist yet: see [`crate::create_data_dir`].
    pub data_dir: PathBuf,
    pub public_url: Option<Uri>,
    /// Lower-case `scheme://host[:port]` as a browser sends it, or `*`. `public_url` is not among them.
    pub allowed_origins: Vec<String>,
    /// Lower-case `host` or `host:port`, or `*`. `public_url` is not among them.
    pub allowed_hosts: Vec<String>,
    pub trusted_proxies: Vec<IpNet>,
    pub tls: Option<ServerTls>,
    /// How long `/readyz` fails before the listener closes.
    pub shutdown_delay: Duration,
    /// How long calls in flight then have to finish.
    pub shutdown_timeout: Duration,
}

impl Default for Server {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 8800).into(),
            threads: std::thread::available_parallelism().map_or(1, usize::from),
            data_dir: ".toolweir".into(),
            public_url: None,
            allowed_origins: Vec::new(),
            allowed_hosts: Vec::new(),
            trusted_proxies: Vec::new(),
            tls: None,
            shutdown_delay: Duration::ZERO,
            shutdown_timeout: Duration::from_secs(30),
        }
    }
}

impl Server {
    /// Whether a request's `Host` is loopback, the host of `public_url`, or among `allowed_hosts`.
    pub fn is_known_host(&self, authority: &str) -> bool {
        let host = without_port(authority);
        let is_allowed = |allowed: &String| {
            allowed == "*" || allowed.eq_ignore_ascii_case(authority) || allowed.eq_ignore_ascii_case(host)
        };
        let public = self.public_url.as_ref().and_then(Uri::host);
        is_loopback_host(authority)
            || public.is_some_and(|public| public.eq_ignore_ascii_case(host))
            || self.allowed_hosts.iter().any(is_allowed)
    }
}

/// Whether `host` or `host:port` is `localhost` or a loopback address.
pub fn is_loopback_host(authority: &str) -> bool {
    let host = without_port(authority);
    host == "127.0.0.1"
        || host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

fn without_port(authority: &str) -> &str {
    let split = authority.rsplit_once(':').filter(|(_, port)| port.bytes().all(|byte| byte.is_ascii_digit()));
    split.map_or(authority, |(host, _)| host)
}

/// The PEM files of a listener's certificate and key.
#[derive(Debug, Clone, PartialEq)]
pub struct ServerTls {
    pub cert: PathBuf,
    pub key: PathBuf,
}

/// Sizes are in bytes. Every value is above zero.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Limits {
    pub max_request: usize,
    pub max_reply: usize,
    /// All requests and replies held in memory at once.
    pub max_buffered: usize,
    pub connections: usize,
    pub header_timeout: Duration,
    pub body_timeout: Duration,
    pub write_timeout: Duration,
    /// For a kept-alive connection between requests.
    pub idle_timeout: Duration,
    pub streams: usize,
    /// Calls in flight.
    pub calls: usize,
    /// Calls that wait for a caller's answer to an upstream's question.
    pub parked: usize,
    pub question_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_request: 16 << 20,
            max_reply: 64 << 20,
            max_buffered: 1 << 30,
            connections: 50_000,
            header_timeout: Duration::from_secs(10),
            body_timeout: Duration::from_secs(60),
            write_timeout: Duration::from_secs(60),
            idle_timeout: Duration::from_mins(5),
            streams: 40_000,
            calls: 20_000,
            parked: 4096,
            question_timeout: Duration::from_mins(10),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub struct Log {
    pub format: LogFormat,
    pub level: LogLevel,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum LogLevel {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
    Trace,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Admin {
    pub listen: SocketAddr,
    pub tls: Option<ServerTls>,
    /// The console's origin as browsers see it, with no `/` at its end. `None` is the listener's loopback address.
    pub public_url: Option<String>,
    /// The token that the file sets. [`crate::Config::admin_token`] gives the one in force.
    pub token: Option<Secret>,
    /// Why a configured `token` is `None`, after a load that did not require secrets.
    pub unresolved_token: Option<crate::Diagnostic>,
    /// Reads audit and status, and changes nothing.
    pub viewer_token: Option<Secret>,
    /// Whether the API may set commands, and `env` or `file` sources.
    pub allow_exec: bool,
}

impl Default for Admin {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 8801).into(),
            tls: None,
            public_url: None,
            token: None,
            unresolved_token: None,
            viewer_token: None,
            allow_exec: true,
        }
    }
}
