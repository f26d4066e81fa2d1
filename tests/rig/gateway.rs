//! A gateway in a temporary folder.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::{ADMIN_TOKEN, Client, Era, Output, Process, Request, Setup, eventually, run, secret, toolweir, until};

/// Dereferences to the gateway's [`Process`], for `log`, `wait_for_log`, `signal`, `kill`, `exited` and `pid`.
pub struct Rig {
    // Declared first, so that the gateway ends before its folder goes.
    process: Option<Process>,
    dir: TempDir,
    env: Vec<(String, String)>,
    origin: String,
    admin_origin: String,
}

impl Rig {
    pub fn builder() -> Setup {
        Setup::new()
    }

    pub(super) fn new(setup: Setup) -> Rig {
        let dir = TempDir::new().unwrap();
        let env = setup.env.clone();
        let rig = Rig { process: None, dir, env, origin: String::new(), admin_origin: String::new() };
        rig.save(&setup);
        rig
    }

    /// Kills the gateway if it runs, starts it on the same files and waits for `/readyz`. The ports and the log are
    /// new: move a client over with [`Client::at`].
    pub async fn restart(&mut self) {
        self.spawn().await;
        let ready = async || Request::get(&self.admin_url("/readyz")).try_send().await.is_ok_and(|r| r.status == 200);
        until("/readyz", ready).await;
    }

    /// [`Rig::restart`] without the wait for `/readyz`.
    pub async fn spawn(&mut self) {
        self.process = None;
        self.process = Some(Process::spawn(self.command(&["serve", "-c", self.config_path().to_str().unwrap()])));
        self.origin = self.origin_after("MCP endpoint:").await;
        self.admin_origin = self.origin_after("admin API:").await;
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn config_path(&self) -> PathBuf {
        self.dir().join("toolweir.toml")
    }

    pub fn config_text(&self) -> String {
        std::fs::read_to_string(self.config_path()).unwrap()
    }

    /// Replaces the configuration atomically, with any text. Wait for the effect with [`until`].
    pub fn write_config(&self, text: &str) {
        let draft = self.dir().join("toolweir.toml.draft");
        std::fs::write(&draft, text).unwrap();
        std::fs::rename(draft, self.config_path()).unwrap();
    }

    /// Edits the configuration: `rig.reconfigure(|setup| setup.remove("keys.reader"))`.
    pub fn reconfigure(&self, edit: impl FnOnce(Setup) -> Setup) {
        self.save(&edit(Setup::parse(&self.config_text())));
    }

    fn save(&self, setup: &Setup) {
        for (name, content) in &setup.files {
            std::fs::write(self.dir().join(name), content).unwrap();
        }
        self.write_config(&setup.text());
    }

    /// A URL on the MCP listener.
    pub fn url(&self, path: &str) -> String {
        format!("{}{path}", self.origin)
    }

    pub fn admin_url(&self, path: &str) -> String {
        format!("{}{path}", self.admin_origin)
    }

    /// A client of `/mcp` that holds the named key and has done its era's handshake.
    pub async fn client(&self, era: Era, key: &str) -> Client {
        self.client_at("/mcp", era, key).await
    }

    pub async fn client_at(&self, path: &str, era: Era, key: &str) -> Client {
        Client::new(era, &self.url(path)).bearer(&secret(key)).connect().await
    }

    /// A request with the admin token: `rig.admin("POST", "/api/v1/faults").json(&fault).await`.
    pub fn admin(&self, method: &str, path: &str) -> Request {
        Request::new(method, &self.admin_url(path)).header("authorization", &format!("Bearer {ADMIN_TOKEN}"))
    }

    /// Adds a fault and returns the API's description of it.
    pub async fn add_fault(&self, fault: Value) -> Value {
        self.admin("POST", "/api/v1/faults").json(&fault).await.expect_status(201).json()
    }

    pub async fn faults(&self) -> Vec<Value> {
        self.admin("GET", "/api/v1/faults").await.at("/items").as_array().unwrap().clone()
    }

    /// The status of the first upstream.
    pub async fn upstream(&self) -> Value {
        self.admin("GET", "/api/v1/status").await.at("/upstreams/0")
    }

    /// Waits until the first upstream is `ready`, say, and returns its whole status.
    pub async fn upstream_becomes(&self, status: &str) -> Value {
        eventually(status, async || Some(self.upstream().await).filter(|it| it["status"] == status)).await
    }

    /// The audit rows that match a query such as `tool=find&decision=deny` right now, newest first, from all pages.
    pub async fn audit(&self, query: &str) -> Vec<Value> {
        let mut rows = Vec::new();
        let mut cursor = String::new();
        loop {
            let path = format!("/api/v1/audit?limit=1000{cursor}&{query}");
            let page = self.admin("GET", path.trim_end_matches('&')).await.expect_status(200).json();
            rows.extend_from_slice(page["items"].as_array().unwrap());
            match &page["next"] {
                Value::Null => return rows,
                next => cursor = format!("&cursor={}", next.to_string().trim_matches('"')),
            }
        }
    }

    /// Waits until at least `count` finished rows match, and returns them, newest first.
    pub async fn audit_rows(&self, query: &str, count: usize) -> Vec<Value> {
        eventually(&format!("{count} audit rows with {query}"), async || {
            let mut rows = self.audit(query).await;
            rows.retain(|row| !row["outcome"].is_null());
            (rows.len() >= count).then_some(rows)
        })
        .await
    }

    /// Waits for a matching row, which must be the only one.
    pub async fn audit_row(&self, query: &str) -> Value {
        let mut rows = self.audit_rows(query, 1).await;
        assert_eq!(rows.len(), 1, "{rows:#?}");
        rows.remove(0)
    }

    /// The binary in the rig's folder, where it finds `./toolweir.toml`.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = toolweir(self.dir(), args);
        command.envs(self.env.iter().cloned());
        command
    }

    pub async fn cli(&self, args: &[&str]) -> Output {
        run(self.command(args)).await
    }
}

impl Deref for Rig {
    type Target = Process;

    fn deref(&self) -> &Process {
        self.process.as_ref().expect("the gateway was never started")
    }
}
