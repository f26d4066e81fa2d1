//! `toolweir grant`.

use std::process::ExitCode;

use admin::registry::{ConfigEntry, Kind, Settings};
use serde_json::json;

use super::entries::{Named, RawSettings, Target, cell, last_used_cell};
use crate::Global;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the grants
    List(Target),
    /// Print a grant's settings
    Show(Named),
    /// Add a grant, which reads and does not write unless told so
    Create(Edit),
    /// Change the given settings; a list replaces the old one
    Update(Edit),
    /// Remove a grant that nothing uses
    Remove(Named),
}

#[derive(clap::Args)]
struct Edit {
    /// Upstreams that it covers; repeat it, or separate globs with commas
    #[arg(long = "upstream", alias = "upstreams", value_name = "GLOB", value_delimiter = ',')]
    upstreams: Vec<String>,
    /// Tools that it covers, by the upstream's own names
    #[arg(long = "tool", alias = "tools", value_name = "GLOB", value_delimiter = ',')]
    tools: Vec<String>,
    /// Prompts that it covers
    #[arg(long = "prompt", alias = "prompts", value_name = "GLOB", value_delimiter = ',')]
    prompts: Vec<String>,
    /// Resources that it covers, by URI; repeat it for more
    #[arg(long = "resource", alias = "resources", value_name = "GLOB")]
    resources: Vec<String>,
    /// What it leaves out
    #[arg(long, value_name = "GLOB", value_delimiter = ',')]
    except: Vec<String>,
    /// Write includes read
    #[arg(long, value_parser = ["read", "write"])]
    access: Option<String>,
    /// A CEL condition on each call
    #[arg(long, value_name = "CONDITION")]
    when: Option<String>,
    /// Hold each call until an administrator approves it
    #[arg(long)]
    approval: bool,
    /// Hold each call until this group or subject approves it, or `caller`; repeat it for more
    #[arg(long = "approver", value_name = "NAME", conflicts_with = "approval")]
    approvers: Vec<String>,
    /// What a refused agent is told that it may do
    #[arg(long, value_name = "TEXT")]
    message: Option<String>,
    #[command(flatten)]
    raw: RawSettings,
    #[command(flatten)]
    named: Named,
}

impl Edit {
    fn settings(&self) -> anyhow::Result<Settings> {
        let named = (!self.approvers.is_empty()).then(|| json!({ "by": self.approvers }));
        self.raw.apply_to(json!({
            "approval": named.or(self.approval.then_some(true.into())),
            "upstreams": self.upstreams, "tools": self.tools, "prompts": self.prompts, "resources": self.resources,
            "except": self.except, "access": self.access, "when": self.when, "message": self.message,
        }))
    }
}

pub fn run(args: Args, global: &Global) -> anyhow::Result<ExitCode> {
    const COLUMNS: [&str; 10] =
        ["NAME", "ACCESS", "UPSTREAMS", "TOOLS", "PROMPTS", "RESOURCES", "EXCEPT", "APPROVAL", "LAST-USED", "WHEN"];
    match args.action {
        Action::List(target) => {
            target.list(global, Kind::Grant, COLUMNS, |grant| COLUMNS.map(|name| column(grant, &name.to_lowercase())))
        }
        Action::Show(named) => named.show(global, Kind::Grant),
        Action::Create(edit) => edit.named.create(global, Kind::Grant, edit.settings()?),
        Action::Update(edit) => edit.named.patch(global, Kind::Grant, edit.settings()?),
        Action::Remove(named) => named.remove(global, Kind::Grant),
    }?;
    Ok(ExitCode::SUCCESS)
}

/// A grant's setting as a table cell, with its default filled in.
fn column(grant: &ConfigEntry, setting: &str) -> String {
    const COVERED: [&str; 3] = ["tools", "prompts", "resources"];
    match setting {
        "last-used" => last_used_cell(grant),
        "access" if grant.get(setting).is_null() => "read".into(),
        "approval" if grant.get(setting) == true => "administrators".into(),
        "approval" => cell(&grant.get(setting)["by"], ","),
        _ if COVERED.contains(&setting) && COVERED.iter().all(|kind| grant.get(kind).is_null()) => "*".into(),
        _ => cell(grant.get(setting), ","),
    }
}
