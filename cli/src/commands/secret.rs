//! `toolweir secret`.

use std::{
    io::{self, IsTerminal, Read},
    process::ExitCode,
};

use admin::List;
use anyhow::{Context, ensure};
use config::{PartialConfig, Secret, SecretStore};
use serde_json::json;

use crate::{Global, output};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Store a value, read from standard input, for use as { secret = "NAME" }
    Set {
        name: String,
        /// Caught here so that the usage error does not repeat it.
        #[arg(hide = true)]
        value: Option<String>,
    },
    /// List the names of stored secrets
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Delete a secret
    Remove { name: String },
}

pub fn run(args: Args, global: &Global) -> anyhow::Result<ExitCode> {
    // The file is invalid until the secrets that it names are stored.
    let store = SecretStore::new(&PartialConfig::read(global.config_path()?)?.data_dir()?);
    match args.action {
        Action::Set { name, value } => {
            ensure!(value.is_none(), "give the value on standard input: other users can see a command's arguments");
            store.set(&name, &read_value()?)?;
            output::note(format_args!("Stored. Use it as {{ secret = \"{name}\" }}."));
        }
        Action::List { json: true } => {
            output::json(&List::from_iter(store.read()?.into_keys().map(|name| json!({"name": name}))))?;
        }
        Action::List { json: false } => store.read()?.into_keys().try_for_each(output::line)?,
        Action::Remove { name } => {
            store.remove(&name)?;
            output::note(format_args!("Removed the secret `{name}`."));
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Reads a secret from standard input, without echo if that is a terminal.
pub fn read_value() -> anyhow::Result<Secret> {
    let text = if io::stdin().is_terminal() {
        rpassword::prompt_password("Value (not shown): ")
    } else {
        // Enough past the limit that a longer value is refused rather than cut.
        io::read_to_string(io::stdin().take(2 * SecretStore::MAX_VALUE as u64))
    };
    Ok(Secret::from_text(&text.context("cannot read the value")?))
}
