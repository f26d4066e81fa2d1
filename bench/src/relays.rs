//! The two things that are timed: the gateway and nginx.

use std::fmt::Write;
use std::net::SocketAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::client::{self, Reply};
use crate::scenarios::{Policy, Scenario, Transport};
use crate::system::{self, Cores, Server, pinned};

pub fn upstream_name(index: usize) -> String {
    format!("up{index:03}")
}

pub fn key(index: usize) -> String {
    format!("tw_bench_{index:034}")
}

pub struct Gateway {
    pub server: Server,
    pub url: String,
    pub ready_after: Duration,
    admin: SocketAddr,
}

const ADMIN_TOKEN: &str = "bench-admin-token-0123456789abcdef0123456789";

impl Gateway {
    pub fn start(binary: &Path, scenario: &Scenario, mock: SocketAddr, dir: &Path, cores: Cores) -> Result<Self> {
        let gateway =
            Self::with_settings(binary, &(upstreams(scenario, mock, cores)? + &access(scenario, mock)?), dir, cores)?;
        if scenario.policy == Policy::Chaos {
            gateway.add_fault(&json!({"kind": "timeout", "tool": "never_called_*"}))?;
        }
        Ok(gateway)
    }

    /// `settings` is the configuration apart from the listeners.
    pub fn with_settings(binary: &Path, settings: &str, dir: &Path, cores: Cores) -> Result<Self> {
        let ([listen, admin], path) = (system::free_addresses()?, dir.join("toolweir.toml"));
        let listeners = format!(
            "[server]\nlisten = '{listen}'\nthreads = 1\n[admin]\nlisten = '{admin}'\ntoken = '{ADMIN_TOKEN}'\n"
        );
        std::fs::write(&path, listeners + settings)?;

        let started = Instant::now();
        let mut server =
            Server::spawn(pinned(cores.timed, binary).args(["serve", "-c"]).arg(path), &dir.join("gateway.log"))?;
        let readyz = format!("http://{admin}/readyz");
        server.wait_until(|| client::send(&readyz, &Vec::new(), None).is_ok_and(|reply| reply.status == 200))?;
        Ok(Self { server, url: format!("http://{listen}/mcp"), ready_after: started.elapsed(), admin })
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

    async fn admin(&self, path: &str, body: Option<String>) -> Result<Reply> {
        let headers = vec![("authorization".into(), format!("Bearer {ADMIN_TOKEN}"))];
        client::fetch(&format!("http://{}/api/v1/{path}", self.admin), &headers, body).await
    }
}

fn upstreams(scenario: &Scenario, mock: SocketAddr, cores: Cores) -> Result<String> {
    let source = match scenario.transport {
        Transport::Stdio => {
            let args = json!(["-c", cores.other.to_string(), std::env::current_exe()?, "--serve-stdio", scenario.name]);
            format!("command = 'taskset'\nargs = {args}")
        }
        _ => format!("url = 'http://{mock}/mcp'"),
    };
    let protocol = scenario.upstream.revision();
    let room = format!("max_concurrent = {}\n", scenario.connections.max(1024));
    let table = |index| format!("[upstreams.{}]\n{source}\nprotocol = '{protocol}'\n{room}", upstream_name(index));
    Ok((0..scenario.upstreams).map(table).collect())
}

fn access(scenario: &Scenario, mock: SocketAddr) -> Result<String> {
    let oauth = crate::jwt::settings(mock);
    let (grant, limit) = match scenario.policy {
        Policy::Plain => ("", ""),
        Policy::Condition => (r#"when = 'args.repo.startsWith("acme/") && args.limit <= 50'"#, ""),
        Policy::Denied => ("except = ['search_*']", ""),
        Policy::RateLimited => ("", "rate_limit = '1/h'"),
        Policy::Write => ("access = 'write'", ""),
        Policy::Token => (&*oauth, ""),
        Policy::Chaos => ("[chaos]\nenabled = true", ""),
    };
    Ok(format!("[grants.bench]\nupstreams = ['up*']\n{grant}\n{}", keys(scenario.keys, limit)?))
}

/// Each has the grant `bench`.
pub fn keys(count: usize, limit: &str) -> Result<String> {
    let mut toml = String::new();
    for index in 0..count {
        let hash = hex::encode(ring::digest::digest(&ring::digest::SHA256, key(index).as_bytes()));
        writeln!(
            toml,
            "[keys.k{index}]\nhash = 'sha256:{hash}'\nactor = 'k{index}@example.com'\ngrants = ['bench']\n{limit}"
        )?;
    }
    Ok(toml)
}

/// nginx at its best: one process, kept-alive upstream connections, no log and no temporary files.
pub fn start_nginx(mock: SocketAddr, dir: &Path, cores: Cores) -> Result<(Server, String)> {
    let [listen] = system::free_addresses()?;
    let temp =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path temp;")).join(" ");
    let config = format!(
        "daemon off; master_process off; pid nginx.pid; error_log stderr warn;
         events {{ worker_connections 16384; }}
         http {{
           access_log off; {temp}
           keepalive_requests 1000000000; client_max_body_size 16m; client_body_buffer_size 2m;
           upstream mock {{ server {mock}; keepalive 8192; keepalive_requests 1000000000; }}
           server {{
             listen {listen} backlog=8192;
             location / {{
               proxy_pass http://mock; proxy_http_version 1.1; proxy_set_header Connection '';
               proxy_buffers 32 64k; proxy_max_temp_file_size 0;
             }}
           }}
         }}"
    );
    std::fs::write(dir.join("nginx.conf"), config)?;
    let server = Server::spawn(
        pinned(cores.timed, "nginx").arg("-p").arg(dir).args(["-c", "nginx.conf"]),
        &dir.join("nginx.log"),
    )?;
    Ok((server.listening(listen)?, format!("http://{listen}/mcp")))
}
