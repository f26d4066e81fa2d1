//! A gateway, lab upstreams and keys in a scratch folder, and a tour that runs real commands against them.

mod traffic;

use std::{
    fs::{self, Permissions},
    net::{Ipv4Addr, SocketAddr},
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
    process::Stdio,
    time::Duration,
};

use admin::{Client, Endpoints, Service};
use anyhow::{Context, ensure};
use audit::{Field, Filter, Row};
use config::{Config, KeyHash, Secret, Watch};
use tempfile::TempDir;

use crate::lab::{Eras, Lab};

/// What to try next, in the scratch folder.
pub const SUGGESTIONS: [&str; 9] = [
    "./toolweir status",
    "./toolweir tools call store__db_get --args '{\"key\": \"alpha\"}' --key-file reader.key",
    "./toolweir tools call billing__listInvoices --args '{\"status\": \"open\"}' --key-file reader.key",
    "./toolweir key explain full store__db_purge",
    "./toolweir fault add latency --upstream shop --delay 300ms",
    "./toolweir tools call shop__get_forecast --args '{\"city\": \"Oslo\"}' --key-file full.key",
    "./toolweir fault clear",
    "./toolweir audit stats --by upstream --method tools/call",
    "./toolweir check rollout.yaml --html report.html",
];

const ANY_PORT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

/// Shows the tour as it goes.
pub trait Narrator {
    fn chapter(&mut self, title: &str) -> anyhow::Result<()>;
    fn ran(&mut self, command: &str, printed: &str) -> anyhow::Result<()>;
}

/// A running demo. Dropping it stops the lab and removes the scratch folder.
pub struct Demo {
    pub endpoints: Endpoints,
    pub full_key: Secret,
    pub reader_key: Secret,
    /// A link that signs in to the console, and works once.
    pub sign_in_link: Secret,
    admin: Client,
    folder: TempDir,
    _lab: Lab,
}

impl Demo {
    /// Starts the lab and sets up the scratch folder, into which `binary` is linked as `./toolweir`. The caller runs
    /// the service that is returned.
    pub async fn start(binary: &Path) -> anyhow::Result<(Self, Service)> {
        let mut folder = tempfile::Builder::new();
        let folder = folder.prefix("toolweir-demo-").permissions(Permissions::from_mode(0o700)).tempdir();
        let folder = folder.context("cannot make a scratch folder")?;
        let lab = Lab::start(ANY_PORT, Eras::Both).await.context("cannot start the lab servers")?;
        let full_key = config::generate_key()?;
        let reader_key = config::generate_key()?;
        symlink(binary, folder.path().join("toolweir"))?;
        fs::write(folder.path().join("rollout.yaml"), include_str!("../../../examples/rollout.yaml"))?;
        let mut settings = include_str!("demo.toml")
            .replace("{shop}", &lab.url("/mcp"))
            .replace("{store}", &lab.url("/mcp-b"))
            .replace("{billing}", &lab.url("/rest"))
            .replace("{notes}", &lab.url("/notes/mcp"))
            .replace("{provider}", &lab.url("/id"));
        let mut keys = vec![("full", full_key.clone()), ("reader", reader_key.clone())];
        for name in ["careful", "shop-only", "expired", "agent"] {
            keys.push((name, config::generate_key()?));
        }
        for (name, key) in keys {
            fs::write(folder.path().join(format!("{name}.key")), format!("{}\n", key.expose()))?;
            settings = settings.replace(&format!("{{{name}}}"), &KeyHash::of(key.expose()).to_string());
        }
        let path = folder.path().join(config::FILE_NAME);
        let defaults = Config::default();
        let service = serve(&path, &settings, defaults.server.listen, defaults.admin.listen)
            .or_else(|_| serve(&path, &settings, ANY_PORT, ANY_PORT))?;
        let endpoints = service.endpoints();
        let admin = Client::local(&endpoints, &service.gateway().config().admin_token()?)?;
        let sign_in_link = service.sign_in_link()?;
        Ok((Self { endpoints, full_key, reader_key, sign_in_link, admin, folder, _lab: lab }, service))
    }

    /// The shell command that goes to the scratch folder.
    pub fn enter_command(&self) -> String {
        format!("cd {}", admin::human::quoted(self.folder.path()))
    }

    /// Runs the tour's commands and shows them through `narrator`. Fails if one does not end as the tour says it will.
    pub async fn tour(&self, narrator: &mut impl Narrator) -> anyhow::Result<()> {
        const GREET: &str = r#"tools call shop__greet --args '{"name": "Ada"}' --key-file reader.key"#;
        const DELETE: &str = r#"tools call shop__delete_record --args '{"id": "7"}' --key-file reader.key"#;
        let chapters: [(&str, &[(&str, i32)]); 4] = [
            (
                "All three upstreams' tools come from one endpoint. A key sees only what it may use.",
                &[("tools list --key-file reader.key", 0)],
            ),
            ("An allowed call goes through.", &[(GREET, 0)]),
            ("A write with the read-only key is denied, and never reaches the server.", &[(DELETE, 1)]),
            (
                "Inject a fault: for one call, the server seems to be rate limiting.",
                &[("fault add rate_limit --upstream shop --count 1", 0), (GREET, 1)],
            ),
        ];
        for (title, commands) in chapters {
            narrator.chapter(title)?;
            for (command, code) in commands {
                self.run(narrator, command, *code).await?;
            }
        }
        let denied = self.denied_call().await?;
        narrator.chapter("Every call is in the audit log, allowed or not.")?;
        self.run(narrator, "audit query --method tools/call", 0).await?;
        narrator.chapter("The id in an error leads to the whole story.")?;
        self.run(narrator, &format!("audit show {}", denied.id), 0).await?;
        self.approve_a_call(narrator).await
    }

    async fn approve_a_call(&self, narrator: &mut impl Narrator) -> anyhow::Result<()> {
        const DELETE: &str = r#"tools call shop__delete_record --args '{"id": "7"}' --key-file careful.key"#;
        narrator.chapter("A third key may write, but only once a person has looked at the call.")?;
        self.run(narrator, DELETE, 1).await?;
        let id = self.admin.approvals("pending").await?.pop().context("no call waits for approval")?.id;
        self.run(narrator, &format!("approval show {id}"), 0).await?;
        narrator.chapter("Approve it, and that very call runs, once.")?;
        self.run(narrator, &format!("approval approve {id}"), 0).await?;
        self.run(narrator, DELETE, 0).await
    }

    /// Makes calls with both keys for about five minutes.
    pub async fn make_traffic(&self) -> anyhow::Result<()> {
        traffic::make(&self.endpoints.mcp, &self.full_key, &self.reader_key).await
    }

    /// Runs a command through a shell, exactly as it is shown, and checks its exit code.
    async fn run(&self, narrator: &mut impl Narrator, arguments: &str, expected: i32) -> anyhow::Result<()> {
        let command = format!("./toolweir {arguments}");
        let mut shell = tokio::process::Command::new("/bin/sh");
        shell.arg("-c").arg(format!("exec {command} 2>&1")).current_dir(&self.folder).stdin(Stdio::null());
        let output = shell.env_clear().kill_on_drop(true).output().await.context("cannot run /bin/sh")?;
        narrator.ran(&command, &String::from_utf8_lossy(&output.stdout))?;
        ensure!(output.status.code() == Some(expected), "that command should have exited with {expected}");
        Ok(())
    }

    /// Waits until the tour's three calls are stored, and returns the one that was denied.
    async fn denied_call(&self) -> anyhow::Result<Row> {
        let calls = Filter::default().with(Field::Method, "tools/call").into();
        let stored = async {
            loop {
                let rows = self.admin.audit(&calls).await?.items;
                if rows.len() >= 3 {
                    return rows.into_iter().find(|row| row.decision == "deny").context("no call was denied");
                }
                tokio::time::sleep(Duration::from_millis(25)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(30), stored).await.context("the calls did not reach the audit log")?
    }
}

fn serve(path: &Path, settings: &str, listen: SocketAddr, admin: SocketAddr) -> anyhow::Result<Service> {
    fs::write(path, settings.replace("{listen}", &listen.to_string()).replace("{admin}", &admin.to_string()))?;
    let mut watch = Watch::new(path);
    let config = watch.load()?;
    Ok(Service::start(watch, config)?)
}
