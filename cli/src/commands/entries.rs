//! What `upstream`, `key` and `grant` share: the file, or a gateway elsewhere, and how entries are shown.

use std::time::Duration;

use admin::registry::{Applied, Change, ConfigEntry, Kind, Probe, Registry, Settings, Tester, patched};
use anyhow::Context;
use config::{Config, PartialConfig};
use gateway::LastUsed;
use jiff::tz::TimeZone;
use serde_json::{Value, json};

use super::audit::insight::last_used;
use crate::{
    Global,
    connect::AdminArgs,
    output::{self, Table},
    runtime::block_on,
};

/// An audit store that is down must not hold up a list for long.
const MAX_LOG_WAIT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Target {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    admin: AdminArgs,
}

#[derive(clap::Args)]
pub struct Named {
    pub name: String,
    #[command(flatten)]
    pub target: Target,
}

/// Any setting of the file, whether or not it has an option of its own.
#[derive(clap::Args)]
pub struct RawSettings {
    /// A setting as the file writes it, such as timeout=30s or 'tls.ca = "ca.pem"'; repeat it for more
    #[arg(long, value_name = "SETTING=VALUE")]
    set: Vec<String>,
    /// Put a setting back to its default; repeat it for more
    #[arg(long, value_name = "SETTING")]
    unset: Vec<String>,
}

impl RawSettings {
    /// The members of `options` that were given, with `--unset` and then `--set` applied on top.
    pub fn apply_to(&self, options: Value) -> anyhow::Result<Settings> {
        let mut settings = options.as_object().cloned().unwrap_or_default();
        settings.retain(|_, value| !value.is_null() && *value != json!([]) && *value != json!({}));
        for path in &self.unset {
            settings = patched(settings, config::parse_setting(path, None)?);
        }
        for assignment in &self.set {
            let (path, value) =
                assignment.split_once('=').ok_or_else(|| anyhow::anyhow!("--set takes SETTING=VALUE"))?;
            settings = patched(settings, config::parse_setting(path, Some(value))?);
        }
        Ok(settings)
    }
}

/// Where entries are read and changed: in the local file, or through a gateway's admin API.
enum Backend {
    File(Registry),
    Remote(admin::Client),
}

impl Target {
    fn backend(&self, global: &Global, kind: Kind) -> anyhow::Result<Backend> {
        if let Some(client) = self.admin.remote()? {
            return Ok(Backend::Remote(client));
        }
        let path = global.config_path()?;
        // Keys may then be in the store. The gateway knows both kinds, and records who changes them.
        if kind == Kind::Key && PartialConfig::read(&path)?.has_store_url() {
            match self.admin.client(global) {
                Ok(client) => return Ok(Backend::Remote(client)),
                Err(error) => {
                    output::note(format_args!("note: this reaches only the file's keys, not the store's: {error:#}"))
                }
            }
        }
        Ok(Backend::File(Registry::at(&path)?))
    }

    pub fn entries(&self, global: &Global, kind: Kind) -> anyhow::Result<Vec<ConfigEntry>> {
        let mut entries = match self.backend(global, kind)? {
            Backend::File(registry) => registry.list(kind)?,
            Backend::Remote(client) => block_on(async { Ok(client.entries(kind).await?) })?,
        };
        self.add_last_used(global, kind, &mut entries);
        Ok(entries)
    }

    /// Gives keys and grants a `last_used`, which is null if the log has no use of them. Without a log they get none.
    fn add_last_used(&self, global: &Global, kind: Kind, entries: &mut [ConfigEntry]) {
        if kind == Kind::Upstream || entries.is_empty() {
            return;
        }
        let read = async {
            if let Some(client) = self.admin.remote()? {
                return anyhow::Ok(client.last_used().await?);
            }
            let config = Config::load_without_upstream_secrets(global.config_path()?).ok();
            let config = config.context("the configuration has mistakes")?;
            Ok(LastUsed::from(&audit::Store::open(&config.audit, &config.server.data_dir)?.latest().await?))
        };
        match block_on(async { tokio::time::timeout(MAX_LOG_WAIT, read).await.context("the audit log is slow")? }) {
            Ok(LastUsed { keys, grants, .. }) => {
                let times = if kind == Kind::Key { keys } else { grants };
                for entry in entries {
                    let time = json!(times.get(entry.name()));
                    entry.0.insert("last_used".into(), time);
                }
            }
            Err(error) => output::note(format_args!("note: the last use is not known: {error:#}")),
        }
    }

    pub fn is_remote(&self) -> anyhow::Result<bool> {
        Ok(self.admin.remote()?.is_some())
    }

    pub fn list<const N: usize>(
        &self,
        global: &Global,
        kind: Kind,
        header: [&str; N],
        row: impl Fn(&ConfigEntry) -> [String; N],
    ) -> anyhow::Result<()> {
        self.print(self.entries(global, kind)?, &header, |entry| row(entry).into())
    }

    pub fn print(
        &self,
        entries: Vec<ConfigEntry>,
        header: &[&str],
        row: impl Fn(&ConfigEntry) -> Vec<String>,
    ) -> anyhow::Result<()> {
        if self.json {
            return output::json(&admin::List::from_iter(entries));
        }
        let mut table = Table::new(header);
        entries.iter().for_each(|entry| table.row(row(entry)));
        table.print()
    }

    /// Applies a change and prints its warnings. Reporting the change itself is left to the caller.
    pub fn apply(&self, global: &Global, change: Change) -> anyhow::Result<Applied> {
        let applied = match self.backend(global, change.kind())? {
            Backend::File(registry) => registry.apply(change)?,
            Backend::Remote(client) => block_on(async { Ok(client.change(change).await?) })?,
        };
        applied.warnings.iter().for_each(|warning| output::note(format_args!("warning: {warning}")));
        Ok(applied)
    }

    /// Applies a change and reports it, with `done` as the verb, such as `Added`.
    pub fn change(&self, global: &Global, done: &str, change: Change) -> anyhow::Result<()> {
        let what = format!("{done} the {} `{}`.", change.kind().noun(), change.name());
        let applied = self.apply(global, change)?;
        output::note(what);
        if self.json { output::json(&applied.entry) } else { Ok(()) }
    }
}

impl Named {
    pub fn show(&self, global: &Global, kind: Kind) -> anyhow::Result<()> {
        let mut entry = match self.target.backend(global, kind)? {
            Backend::File(registry) => registry.get(kind, &self.name)?,
            Backend::Remote(client) => block_on(async { Ok(client.entry(kind, &self.name).await?) })?,
        };
        self.target.add_last_used(global, kind, std::slice::from_mut(&mut entry));
        if self.target.json {
            return output::json(&entry);
        }
        let comment = entry.0.contains_key("last_used").then(|| format!("\n# last used: {}", last_used_cell(&entry)));
        entry.0.remove("last_used");
        output::line(format_args!("{}{}", entry.to_toml(kind)?.trim(), comment.unwrap_or_default()))
    }

    pub fn create(&self, global: &Global, kind: Kind, mut entry: Settings) -> anyhow::Result<()> {
        entry.insert("name".into(), self.name.clone().into());
        self.target.change(global, "Added", Change::Create { kind, entry })
    }

    pub fn patch(&self, global: &Global, kind: Kind, patch: Settings) -> anyhow::Result<()> {
        anyhow::ensure!(!patch.is_empty(), "nothing to change: `--help` lists the options");
        self.target.change(global, "Changed", Change::Patch { kind, name: self.name.clone(), patch, if_match: None })
    }

    pub fn remove(&self, global: &Global, kind: Kind) -> anyhow::Result<()> {
        self.target.change(global, "Removed", Change::Delete { kind, name: self.name.clone(), if_match: None })
    }

    pub async fn test(&self, global: &Global, acting_as: Option<String>) -> anyhow::Result<Probe> {
        Ok(match self.target.backend(global, Kind::Upstream)? {
            Backend::File(registry) => registry.test(&self.name, None, Tester::Command { acting_as }).await?,
            Backend::Remote(_) if acting_as.is_some() => {
                anyhow::bail!("--as works on the file, and not with --admin-url")
            }
            Backend::Remote(client) => client.test_upstream(&self.name).await?,
        })
    }
}

/// Empty if it is not known.
pub fn last_used_cell(entry: &ConfigEntry) -> String {
    let time = entry.0.get("last_used").map(|time| time.as_str().and_then(|time| time.parse().ok()));
    time.map(|time| last_used(time, &TimeZone::UTC)).unwrap_or_default()
}

/// A setting in a table's cell.
pub fn cell(value: &Value, separator: &str) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(list) => list.iter().map(|element| cell(element, separator)).collect::<Vec<_>>().join(separator),
        Value::Object(source) => match ["shown", "join"].iter().find_map(|part| source.get(*part)) {
            Some(part) => cell(part, ""),
            None => cell(&value["prefix"], "") + "…",
        },
        other => other.to_string(),
    }
}
