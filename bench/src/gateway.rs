//! A running toolweir, and its configuration.

use std::fmt::Write;
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::client::{self, Reply};
use crate::scenarios::{Policy, Scenario, Setup, Transport, Wire};
use crate::system::{self, Cores, Server};

pub fn upstream_name(index: usize) -> String {
    format!("up{index:03}")
}

pub fn key(index: usize) -> String {
    format!("tw_bench_{index:034}")
}

pub fn hash(key: &str) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, key.as_bytes()))
}

pub struct Gateway {
    pub server: Server,
    pub url: String,
    pub ready_after: Duration,
    pub admin: SocketAddr,
    /// The connections of calls that wait for approval.
    pub held: Vec<TcpStream>,
    /// The length of its log when it became ready.
    logged_at_start: usize,
}

pub const ADMIN_TOKEN: &str = "bench-admin-token-0123456789abcdef0123456789";

impl Gateway {
    /// Starts a gateway and waits until it is ready. `toolweir` is the command that runs the binary. `settings`
    /// continues the table `[server]`, which already has its listener.
    pub fn start(mut toolweir: Command, wire: Wire, settings: &str, dir: &Path) -> Result<Self> {
        let [listen, admin] = system::free_addresses()?;
        let path = dir.join("toolweir.toml");
        let listeners =
            format!("[admin]\nlisten = '{admin}'\ntoken = '{ADMIN_TOKEN}'\n[server]\nlisten = '{listen}'\n");
        std::fs::write(&path, listeners + settings)?;

        let started = Instant::now();
        let mut server = Server::spawn(toolweir.args(["serve", "-c"]).arg(path), &dir.join("gateway.log"))?;
        let readyz = format!("http://{admin}/readyz");
        server.wait_until(|| client::send(&readyz, &Vec::new(), None).is_ok_and(|reply| reply.status == 200))?;
        let ready_after = started.elapsed();
        let logged_at_start = server.log()?.len();
        Ok(Self { server, url: wire.url(listen), ready_after, admin, held: Vec::new(), logged_at_start })
    }

    pub fn add_fault(&self, fault: &Value) -> Result<()> {
        let reply = client::block_on(self.admin("faults", Some(fault.to_string())))?;
        ensure!(reply.status == 201, "cannot add a fault: {}", reply.describe());
        Ok(())
    }

    pub async fn status(&self) -> Result<Value> {
        self.admin("status", None).await?.json()
    }

    /// How many requests with this method the audit store accounts for.
    pub fn audited(&self, method: &str) -> Result<u64> {
        let reply = client::block_on(self.admin(&format!("audit/stats?method={method}"), None))?;
        reply.json()?["total"]["count"].as_u64().with_context(|| format!("no audit count: {}", reply.describe()))
    }

    /// Waits until the audit store counts exactly `requests`, and fails otherwise. The wait is for folded rows too,
    /// which are stored only when their window closes.
    pub fn wait_until_audited(&self, method: &str, requests: u64) -> Result<u64> {
        let started = Instant::now();
        loop {
            let count = self.audited(method)?;
            if count == requests {
                return Ok(count);
            }
            let may_come = count < requests && started.elapsed() < Duration::from_secs(30);
            ensure!(may_come, "the audit log counts {count} requests, but {requests} were answered");
            crate::interrupt::check()?;
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    /// The first warning or error that the gateway has logged since it became ready.
    pub fn first_warning(&self) -> Result<Option<String>> {
        let log = self.server.log()?.split_off(self.logged_at_start);
        let warning = log.lines().find(|line| line.contains("WARN") || line.contains("ERROR"));
        Ok(warning.map(|line| format!("the gateway logged `{line}`")))
    }

    async fn admin(&self, path: &str, body: Option<String>) -> Result<Reply> {
        admin(self.admin, path, body).await
    }
}

/// A request to the admin API at `address`.
pub async fn admin(address: SocketAddr, path: &str, body: Option<String>) -> Result<Reply> {
    let headers = vec![("authorization".into(), format!("Bearer {ADMIN_TOKEN}"))];
    client::fetch(&format!("http://{address}/api/v1/{path}"), &headers, body).await
}

pub fn upstreams(scenario: &Scenario, mock: SocketAddr, cores: Cores) -> Result<String> {
    let source = match scenario.transport {
        Transport::Stdio => {
            let args = json!(["-c", cores.other.to_string(), std::env::current_exe()?, "--serve-stdio", scenario.name]);
            format!("command = 'taskset'\nargs = {args}")
        }
        Transport::Rest => format!("url = 'http://{mock}/rest'\nopenapi = 'http://{mock}/openapi.json'"),
        _ if scenario.setup == Setup::Credential => {
            format!("url = 'http://{mock}/mcp'\nheaders.Authorization = 'Bearer Zq3xV8mK2pL9wR4tY7nB1cD6fG0hJ5sA'")
        }
        _ if scenario.setup == Setup::Redact => {
            format!("url = 'http://{mock}/mcp'\nredact = ['secrets', 'cards', 'iban', 'ssn', 'email']")
        }
        _ => format!("url = 'http://{mock}/mcp'"),
    };
    let protocol = match scenario.transport {
        Transport::Rest => String::new(),
        _ => format!("protocol = '{}'\n", scenario.upstream.revision()),
    };
    let room = format!("max_concurrent = {}\n", scenario.connections.max(1024));
    let table = |index| format!("[upstreams.{}]\n{source}\n{protocol}{room}", upstream_name(index));
    Ok((0..scenario.upstreams).map(table).collect())
}

pub fn access(scenario: &Scenario, mock: SocketAddr) -> Result<String> {
    let oauth = crate::jwt::settings(mock);
    let people = crate::people::settings(mock);
    let held = crate::held::settings();
    let (grant, limit) = match scenario.policy {
        Policy::Plain => ("", ""),
        Policy::Condition => (r#"when = 'args.repo.startsWith("acme/") && args.limit <= 50'"#, ""),
        Policy::Denied => ("except = ['search_*']", ""),
        Policy::RateLimited => ("", "rate_limit = '1/h'"),
        Policy::Limited => ("", "rate_limit = '6000000/m'"),
        Policy::Write => ("access = 'write'", ""),
        Policy::Token => (&*oauth, ""),
        Policy::Person => (&*people, ""),
        Policy::Chaos => ("[chaos]\nenabled = true", ""),
        Policy::BesideHeld => (&*held, ""),
    };
    let count = if scenario.policy == Policy::Person { 0 } else { scenario.keys };
    Ok(format!("[grants.bench]\nupstreams = ['up*']\n{grant}\n{}", keys(count, limit)?))
}

/// TOML for `count` keys, each with the grant `bench` and the line `limit`.
pub fn keys(count: usize, limit: &str) -> Result<String> {
    let mut toml = String::new();
    for index in 0..count {
        let hash = hash(&key(index));
        writeln!(
            toml,
            "[keys.k{index}]\nhash = 'sha256:{hash}'\nactor = 'k{index}@example.com'\ngrants = ['bench']\n{limit}"
        )?;
    }
    Ok(toml)
}
