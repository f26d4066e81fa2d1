//! The servers that some scenarios need beside the mock. Their CPU is not counted.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::client;
use crate::system::{self, Cores, Server, pinned};

/// A program that a scenario needs, and how to get it.
#[derive(Debug, thiserror::Error)]
#[error("needs {0}")]
pub struct Missing(&'static str);

fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

pub struct Valkey {
    address: SocketAddr,
    _server: Server,
}

impl Valkey {
    pub fn start(dir: &Path, cores: Cores) -> Result<Self> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let folders = || std::env::split_paths(&path).chain([in_checkout("target/interop/valkey/bin")]);
        let find = |name| folders().map(|dir| dir.join(name)).find(|file| file.is_file());
        let program = (find("valkey-server").or_else(|| find("redis-server")))
            .ok_or(Missing("valkey-server or redis-server on the PATH: apt-get install redis-server"))?;
        let [address] = system::free_addresses()?;
        let mut command = pinned(cores.other, program);
        command.args(["--bind", "127.0.0.1", "--save", "", "--port", &address.port().to_string()]).current_dir(dir);
        Ok(Self { address, _server: Server::spawn(&mut command, &dir.join("valkey.log"))?.listening(address)? })
    }

    pub fn settings(&self) -> String {
        format!("[cluster]\nurl = 'redis://{}'\nsecret = 'bench-secret-0123456789abcdef0123456789'\n", self.address)
    }

    /// How many commands it has run, those of scripts included.
    pub fn commands(&self) -> Result<u64> {
        let mut socket = TcpStream::connect(self.address)?;
        let mut stats = String::new();
        socket.write_all(b"INFO stats\r\nQUIT\r\n")?;
        socket.read_to_string(&mut stats)?;
        let count = stats.lines().find_map(|line| line.strip_prefix("total_commands_processed:"));
        Ok(count.context("Valkey counts no commands")?.parse()?)
    }
}

/// A database of its own, dropped at the end.
pub struct ClickHouse {
    url: String,
    user: String,
    password: String,
    database: String,
    _server: Option<Server>,
}

impl ClickHouse {
    /// Uses the server at `given`, or else starts one of our own.
    pub fn start(given: Option<&url::Url>, dir: &Path, cores: Cores) -> Result<Self> {
        let (mut url, server) = match given {
            Some(url) => (url.clone(), None),
            None => Self::spawn(dir, cores).map(|(url, server)| (url, Some(server)))?,
        };
        let decode = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
        let user = decode(if url.username().is_empty() { "default" } else { url.username() });
        let password = decode(url.password().unwrap_or_default());
        _ = (url.set_username(""), url.set_password(None));
        let database = format!("toolweir_bench_{:x}", fastrand::u32(..));
        let this = Self { url: url.into(), user, password, database, _server: server };
        this.ask("SELECT 1")?;
        Ok(this)
    }

    fn spawn(dir: &Path, cores: Cores) -> Result<(url::Url, Server)> {
        let installed = std::fs::read_dir(in_checkout("target/interop")).into_iter().flatten().flatten();
        let engine = (installed.filter(|entry| entry.file_name().to_string_lossy().starts_with("clickhouse-")))
            .map(|entry| entry.path())
            .find(|engine| engine.join(".installed").exists())
            .ok_or(Missing("ClickHouse: give --clickhouse URL, or install it with tests/interop/run clickhouse"))?;
        let [address] = system::free_addresses()?;
        let mut command = pinned(cores.other, engine.join("bin/python"));
        command.arg(in_checkout("tests/interop/clickhouse_server.py")).arg("--dir").arg(dir.join("clickhouse"));
        command.args(["--port", &address.port().to_string(), "--password", "bench"]);
        let server = Server::spawn(&mut command, &dir.join("clickhouse.log"))?.listening(address)?;
        Ok((format!("http://gateway:bench@{address}").parse()?, server))
    }

    pub fn settings(&self) -> String {
        let [url, database, user] = [&self.url, &self.database, &self.user].map(|text| json!(text));
        let password =
            if self.password.is_empty() { String::new() } else { format!("password = {}", json!(self.password)) };
        format!("[audit.clickhouse]\nurl = {url}\ndatabase = {database}\nuser = {user}\n{password}\n")
    }

    fn ask(&self, sql: &str) -> Result<()> {
        let headers =
            vec![("x-clickhouse-user".into(), self.user.clone()), ("x-clickhouse-key".into(), self.password.clone())];
        let reply = client::send(&self.url, &headers, Some(sql.into()))?;
        ensure!(reply.status == 200, "ClickHouse refused {sql}: {}", reply.describe());
        Ok(())
    }
}

impl Drop for ClickHouse {
    fn drop(&mut self) {
        _ = self.ask(&format!("DROP DATABASE IF EXISTS {}", self.database));
    }
}
