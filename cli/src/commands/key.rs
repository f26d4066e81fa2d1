//! `toolweir key`.

use std::{path::Path, process::ExitCode};

use anyhow::{Context, anyhow, ensure};
use config::{Config, DenyList, Draft, Error, Key, KeyHash, Rate, Salvage, Secret, Secrets};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    Global,
    output::{self, Table},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a key and print it, once; only its hash is kept
    Create(Create),
    /// List the keys with their grants and status
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Say whether a key may call a tool, and why, grant by grant
    Explain(super::key_explain::Args),
    /// Refuse a key from now on, even if the configuration is read-only or invalid
    Revoke {
        /// The key's name, or its hash as sha256:…
        name: String,
    },
}

#[derive(clap::Args)]
struct Create {
    name: String,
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
    /// Change no file: print the entry to add on stdout, and the key on stderr
    #[arg(long)]
    print: bool,
    /// Print the key and its settings as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, global: &Global) -> anyhow::Result<ExitCode> {
    let path = global.config_path()?;
    match args.action {
        Action::Create(args) => create(&args, &path)?,
        Action::List { json } => list(&Config::load_without_upstream_secrets(path)?, json)?,
        Action::Explain(args) => return super::key_explain::run(&args, &path),
        Action::Revoke { name } => revoke(&name, &path)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn create(args: &Create, path: &Path) -> anyhow::Result<()> {
    let secret = config::generate_key()?;
    let key = Key {
        name: args.name.as_str().into(),
        hash: KeyHash::of(secret.expose()),
        actor: args.actor.as_deref().map(Into::into),
        grants: args.grants.iter().map(|grant| grant.trim().into()).collect(),
        expires: args.expires,
        rate_limit: args.rate_limit,
        previous: None,
    };
    let add = |draft: &mut Draft| draft.add_key(&key);
    let apply = if args.print { config::preview } else { config::edit };
    let config = match apply(path, Secrets::Optional, add) {
        Err(error @ Error::ReadOnly(_)) => return Err(anyhow!("{error}; --print gives the entry to add by hand")),
        edited => edited?,
    };

    // Here a closed pipe is no quiet ending: nobody has seen the key.
    show(args, &key, &secret, &config).map_err(|cause| anyhow!("the key `{}` was not shown: {cause:#}", key.name))?;
    if key.grants.is_empty() {
        output::note("warning: the key has no --grant, so it can call nothing");
    }
    if status(&key, &config) == "expired" {
        output::note("warning: the key has already expired");
    }
    Ok(())
}

fn show(args: &Create, key: &Key, secret: &Secret, config: &Config) -> anyhow::Result<()> {
    if args.json {
        let mut created = to_json(key, config);
        created["key"] = secret.expose().into();
        created["entry"] = key.to_toml()?.into();
        output::json(&created)?;
    } else if args.print {
        // The blank line lets the entry be appended to a file whose last line is unfinished.
        output::line(format_args!("\n{}", key.to_toml()?.trim()))?;
        output::note(format_args!("Add that entry to the file. The key is shown only this once:\n{}", secret.expose()));
    } else {
        output::line(secret.expose())?;
        output::note(format_args!("Created the key `{}`. It is shown only this once.", key.name));
    }
    Ok(())
}

fn list(config: &Config, json: bool) -> anyhow::Result<()> {
    if json {
        let items: Vec<_> = config.keys.values().map(|key| to_json(key, config)).collect();
        return output::json(&json!({"items": items, "next": null}));
    }
    let mut table = Table::new(["NAME", "STATUS", "GRANTS", "ACTOR", "EXPIRES", "RATE"]);
    for key in config.keys.values() {
        table.row([
            &*key.name,
            status(key, config),
            &key.grants.join(","),
            key.actor.as_deref().unwrap_or_default(),
            &key.expires.map(|time| time.to_string()).unwrap_or_default(),
            &key.rate_limit.map(|rate| rate.to_string()).unwrap_or_default(),
        ]);
    }
    table.print()
}

fn revoke(name: &str, path: &Path) -> anyhow::Result<()> {
    let file = Salvage::read(path)?;
    let hashes = name.parse().map(|hash| vec![hash]).or_else(|_| file.key_hashes(name));
    ensure!(hashes.is_ok() || !name.starts_with("tw_"), "give the key's name or hash, not the key itself");
    let deny_list = DenyList::new(&file.data_dir()?);
    let mut newly = false;
    for hash in hashes? {
        newly |= deny_list.revoke(hash, name).context("the key is NOT revoked")?;
    }
    let outcome = if newly { "is revoked" } else { "was already revoked" };
    output::note(format_args!("The key `{name}` {outcome}, in {}.", deny_list.path().display()));
    Ok(())
}

fn status(key: &Key, config: &Config) -> &'static str {
    if config.revoked.contains(&key.hash) {
        "revoked"
    } else if key.expires.is_some_and(|time| time <= Timestamp::now()) {
        "expired"
    } else {
        "active"
    }
}

fn to_json(key: &Key, config: &Config) -> Value {
    json!({
        "name": key.name,
        "status": status(key, config),
        "hash": key.hash.to_string(),
        "actor": key.actor,
        "grants": key.grants,
        "expires": key.expires,
        "rate_limit": key.rate_limit.map(|rate| rate.to_string()),
    })
}
