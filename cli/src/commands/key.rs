//! `toolweir key`.

use std::{process::ExitCode, time::Duration};

use admin::registry::{Applied, Change, DEFAULT_OVERLAP, Kind, Registry, Settings};
use anyhow::{Context, anyhow};
use config::Rate;
use jiff::Timestamp;
use serde_json::json;

use super::entries::{Named, RawSettings, Target, cell, last_used_cell};
use crate::{Global, output};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a key and print it, once; only its hash is kept
    Create {
        #[command(flatten)]
        options: KeyOptions,
        /// Change no file: print the entry to add on stdout, and the key on stderr
        #[arg(long)]
        print: bool,
        #[command(flatten)]
        named: Named,
    },
    /// List the keys with their grants and status
    List(Target),
    /// Print a key's settings and status
    Show(Named),
    /// Change the given settings; --grant replaces the old grants
    Update {
        #[command(flatten)]
        options: KeyOptions,
        #[command(flatten)]
        raw: RawSettings,
        #[command(flatten)]
        named: Named,
    },
    /// Replace a key and print the new one, once
    Rotate {
        /// For how long the old key still works; 0 ends it now [default: 24h]
        #[arg(long, value_name = "DURATION", value_parser = config::parse_duration)]
        overlap: Option<Duration>,
        #[command(flatten)]
        named: Named,
    },
    /// Say whether a key or a person may call a tool, and why, grant by grant
    Explain(super::key_explain::Args),
    /// Refuse a key, given by name or as sha256:…, even if the configuration is read-only or invalid
    Revoke(Named),
    /// Remove a key's entry from the file or the store
    Remove(Named),
}

#[derive(clap::Args)]
struct KeyOptions {
    /// What the key may do; repeat it, or separate names with commas
    #[arg(long = "grant", value_name = "GRANT", value_delimiter = ',')]
    grants: Vec<String>,
    /// Who answers for the key's calls in the audit log
    #[arg(long)]
    actor: Option<String>,
    /// A duration such as 90d, or a date or time (UTC unless it has an offset)
    #[arg(long, value_name = "WHEN", value_parser = |text: &str| config::parse_expiry(text, Timestamp::now()))]
    expires: Option<Timestamp>,
    /// Calls allowed, such as 600/m
    #[arg(long, value_name = "RATE")]
    rate_limit: Option<Rate>,
}

impl KeyOptions {
    fn settings(&self) -> Settings {
        let settings = [
            ("grants", self.grants.iter().map(|grant| grant.trim()).collect()),
            ("actor", json!(self.actor)),
            ("expires", json!(self.expires)),
            ("rate_limit", json!(self.rate_limit.map(|rate| rate.to_string()))),
        ];
        settings.into_iter().map(|(name, value)| (name.into(), value)).collect()
    }
}

pub fn run(args: Args, global: &Global) -> anyhow::Result<ExitCode> {
    match args.action {
        Action::Create { options, print: true, named } => print_entry(&options, &named, global),
        Action::Create { options, named, .. } => create(&options, &named, global),
        Action::List(target) => list(&target, global),
        Action::Show(named) => named.show(global, Kind::Key),
        Action::Update { options, raw, named } => {
            named.patch(global, Kind::Key, raw.apply_to(options.settings().into())?)
        }
        Action::Rotate { overlap, named } => rotate(overlap.unwrap_or(DEFAULT_OVERLAP), &named, global),
        Action::Explain(args) => return super::key_explain::run(&args, &global.config_path()?),
        Action::Revoke(Named { name, target }) => target.change(global, "Revoked", Change::Revoke { name }),
        Action::Remove(named) => named.remove(global, Kind::Key),
    }?;
    Ok(ExitCode::SUCCESS)
}

fn list(target: &Target, global: &Global) -> anyhow::Result<()> {
    const HEADER: [&str; 8] = ["NAME", "STATUS", "GRANTS", "ACTOR", "EXPIRES", "RATE", "LAST-USED", "WHERE"];
    const SETTINGS: [&str; 8] = ["name", "status", "grants", "actor", "expires", "rate_limit", "last_used", "kept_in"];
    let keys = target.entries(global, Kind::Key)?;
    let columns = HEADER.len() - usize::from(keys.iter().all(|key| key.get("kept_in").is_null()));
    target.print(keys, &HEADER[..columns], |key| {
        let column = |name: &&str| if *name == "last_used" { last_used_cell(key) } else { cell(key.get(name), ",") };
        SETTINGS[..columns].iter().map(column).collect()
    })
}

fn create(options: &KeyOptions, named: &Named, global: &Global) -> anyhow::Result<()> {
    let mut entry = options.settings();
    entry.insert("name".into(), named.name.clone().into());
    let created = named.target.apply(global, Change::Create { kind: Kind::Key, entry }).map_err(|error| {
        let is_read_only = error.to_string().ends_with("is read-only, so nothing was changed");
        if is_read_only { anyhow!("{error}; --print gives the entry to add by hand") } else { error }
    })?;
    show_once(created, named, "")
}

fn rotate(overlap: Duration, named: &Named, global: &Global) -> anyhow::Result<()> {
    let rotated = named.target.apply(global, Change::Rotate { name: named.name.clone(), overlap })?;
    let old = match rotated.entry.get("previous_expires").as_str() {
        Some(until) => format!(" The old one ends at {until}, unless it is revoked or expired."),
        None => " The old one no longer works.".into(),
    };
    show_once(rotated, named, &old)
}

fn show_once(Applied { mut entry, key, .. }: Applied, named: &Named, remark: &str) -> anyhow::Result<()> {
    let name = &named.name;
    let key = key.context("the gateway's answer has no key")?;
    entry.0.insert("key".into(), key.expose().into());
    let shown = if named.target.json { output::json(&entry) } else { output::line(key.expose()) };
    // A closed pipe is an error here, unlike elsewhere: nobody has seen the key, and it cannot be shown again.
    shown.map_err(|cause| anyhow!("the key `{name}` was not shown: {cause:#}"))?;
    output::note(format_args!("The new key `{name}` is shown only this once.{remark}"));
    if entry.get("status") == "expired" {
        output::note("warning: the key has already expired");
    }
    Ok(())
}

fn print_entry(options: &KeyOptions, named: &Named, global: &Global) -> anyhow::Result<()> {
    let (entry, secret) = Registry::at(&global.config_path()?)?.propose_key(&named.name, options.settings())?;
    let text = entry.to_toml(Kind::Key)?;
    if named.target.json {
        return output::json(
            &json!({"name": named.name, "hash": entry.get("hash"), "key": secret.expose(), "entry": text}),
        );
    }
    // The blank line lets the entry be appended to a file whose last line is unfinished.
    output::line(format_args!("\n{}", text.trim()))?;
    output::note(format_args!("Add that entry to the file. The key is shown only this once:\n{}", secret.expose()));
    Ok(())
}
