//! What surrounds one scenario's gateway: the mock, other servers, a certificate and a scratch folder.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Context, Result};
use tempfile::TempDir;
use tokio_rustls::TlsConnector;

use crate::client::Headers;
use crate::gateway::{self, Gateway};
use crate::load::{Caller, Load, Peer, Target};
use crate::options::Options;
use crate::scenarios::{Policy, Scenario, Setup, Wire};
use crate::services::{ClickHouse, Valkey};
use crate::system::{self, Cores, Server, pinned};
use crate::{client, held, jwt, nginx, people, tls};

pub struct Fixture {
    pub scenario: &'static Scenario,
    pub mock: SocketAddr,
    cores: Cores,
    tls: Option<TlsConnector>,
    valkey: Option<Valkey>,
    clickhouse: Option<ClickHouse>,
    /// What each caller presents.
    credentials: Vec<String>,
    _mock: Server,
    dir: TempDir,
}

impl Fixture {
    pub fn new(options: &Options, scenario: &'static Scenario, mock: Option<SocketAddr>) -> Result<Self> {
        let cores = Cores::claim()?;
        let dir = system::scratch()?;
        let valkey = (scenario.setup == Setup::Cluster).then(|| Valkey::start(dir.path(), cores)).transpose()?;
        let clickhouse = (scenario.setup == Setup::ClickHouse)
            .then(|| ClickHouse::start(options.clickhouse.as_ref(), dir.path(), cores))
            .transpose()?;
        let tls = (scenario.wire != Wire::Plain).then(|| tls::set_up(scenario.wire, dir.path())).transpose()?;

        let mock = mock.unwrap_or(system::free_addresses::<1>()?[0]);
        drop(std::net::TcpListener::bind(mock).with_context(|| format!("the mock cannot listen on {mock}"))?);
        let mut command = pinned(cores.other, std::env::current_exe()?);
        command.args(["--serve-http", scenario.name, "--mock", &mock.to_string()]);
        let server = Server::spawn(&mut command, &dir.path().join("mock.log"))?.listening(mock)?;
        let credentials = match scenario.policy {
            Policy::Token => vec![jwt::token()],
            Policy::Person => people::fill(dir.path(), mock, people::COUNT)?,
            _ => (0..scenario.keys).map(gateway::key).collect(),
        };
        Ok(Self { scenario, mock, cores, tls, valkey, clickhouse, credentials, _mock: server, dir })
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn nginx(&self) -> Result<(Server, Load)> {
        let (server, url) = nginx::start(self.scenario.wire, self.mock, self.dir(), self.cores)?;
        Ok((server, self.load(Peer::Nginx, &url, Vec::new()).context("nginx")?))
    }

    pub fn gateway(&self, binary: &Path) -> Result<Gateway> {
        let Self { scenario, cores, mock, .. } = *self;
        let (mut command, mut settings) = match scenario.setup {
            Setup::TwoThreads => {
                (pinned(format!("{},{}", cores.second, cores.timed), binary), "threads = 2\n".to_owned())
            }
            _ => (pinned(cores.timed, binary), "threads = 1\n".to_owned()),
        };
        if scenario.setup == Setup::Otlp {
            command.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{mock}"));
        }
        if self.tls.is_some() {
            settings += &format!("tls = {{ cert = '{}', key = '{}' }}\n", tls::CERT, tls::KEY);
        }
        settings.extend(self.valkey.as_ref().map(Valkey::settings));
        settings.extend(self.clickhouse.as_ref().map(ClickHouse::settings));
        settings.extend([gateway::upstreams(scenario, mock, cores)?, gateway::access(scenario, mock)?]);
        let mut gateway = Gateway::start(command, scenario.wire, &settings, self.dir())?;
        if scenario.policy == Policy::Chaos {
            gateway.add_fault(&serde_json::json!({"kind": "timeout", "tool": "never_called_*"}))?;
        }
        if scenario.policy == Policy::BesideHeld {
            gateway.held = held::open(&gateway)?;
        }
        Ok(gateway)
    }

    pub fn load(&self, peer: Peer, url: &str, headers: Headers) -> Result<Load> {
        let path = if peer == Peer::Toolweir && self.scenario.behind_search { "/_search" } else { "" };
        let target = Target::new(&[url, path].concat(), self.scenario.wire, self.tls.clone())?;
        Load::new(Caller { scenario: self.scenario, peer, target, headers, credentials: self.credentials.clone() })
    }

    /// How much work reached the collector or Valkey, since a gateway that skips it would look cheap.
    pub fn evidence(&self, requests: u64) -> Result<Option<String>> {
        Ok(if let Some(valkey) = &self.valkey {
            Some(format!("Valkey ran {} commands for {requests} calls", valkey.commands()?))
        } else if self.scenario.setup == Setup::Otlp {
            let spans = client::send(&format!("http://{}/v1/traces", self.mock), &Vec::new(), None)?.body;
            Some(format!("the collector got the spans of {spans} of {requests} calls"))
        } else {
            None
        })
    }
}
