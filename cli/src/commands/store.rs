//! `toolweir store`. It goes to the database itself, whether or not a gateway runs.

use std::process::ExitCode;

use config::Config;
use serde_json::json;
use store::{Status, Store, Tally};

use crate::{Global, human::count, output, runtime::block_on};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Say whether the database answers, and whether the configured keys open its records
    Status,
    /// Encrypt every record with the current key, so that `store.previous_keys` can go; gateways may keep running
    Rekey {
        /// Delete the records that no configured key opens
        #[arg(long)]
        discard_unreadable: bool,
    },
    /// Move the records of data_dir's SQLite store to the database of `store.url`
    Import,
}

pub fn run(args: Args, global: &Global) -> anyhow::Result<ExitCode> {
    let config = Config::load_without_upstream_secrets(global.config_path()?)?;
    let store = Store::new(&config)?;
    match args.action {
        Action::Status => status(&store, args.json),
        Action::Rekey { discard_unreadable } => rekey(&store, discard_unreadable, args.json),
        Action::Import => import(&store, &config, args.json),
    }
}

/// The store's state on one line.
pub fn summary(status: &Status) -> String {
    let state = if status.error.is_some() { "OUT OF REACH".into() } else { count(status.records, "record") };
    format!("{}, {state}", status.backend)
}

fn status(store: &Store, json: bool) -> anyhow::Result<ExitCode> {
    let failure = block_on(async { Ok(store.catch_up().await.err()) })?;
    let mut status = store.status().ok_or_else(|| anyhow::anyhow!("the store was not opened"))?;
    status.error = status.error.or(failure.map(|error| error.to_string()));
    let show = || {
        output::line(summary(&status))?;
        admin::store_warnings(&status).try_for_each(|warning| output::line(format_args!("\nwarning: {warning}")))
    };
    output::verdict(if json { output::json(&status) } else { show() }, status.error.is_none() && status.unreadable == 0)
}

fn rekey(store: &Store, discard: bool, json: bool) -> anyhow::Result<ExitCode> {
    let Tally { done: encrypted, unreadable } = block_on(async { Ok(store.rekey(discard).await?) })?;
    output::note(format_args!("Encrypted {} with the current key.", count(encrypted, "record")));
    match (unreadable, count(unreadable, "record")) {
        (0, _) => {}
        (_, records) if discard => output::note(format_args!("Deleted {records} that no configured key opens.")),
        (_, records) => output::note(format_args!(
            "Left {records} that no configured key opens: add the old key to `store.previous_keys`, or give them up with \
             --discard-unreadable."
        )),
    }
    let (left, discarded) = if discard { (0, unreadable) } else { (unreadable, 0) };
    let result = json!({"encrypted": encrypted, "unreadable": left, "discarded": discarded});
    output::verdict(if json { output::json(&result) } else { Ok(()) }, left == 0)
}

fn import(store: &Store, config: &Config, json: bool) -> anyhow::Result<ExitCode> {
    let Tally { done, unreadable } = block_on(async { Ok(store.import(config).await?) })?;
    output::note(format_args!("Moved {} to PostgreSQL.", count(done, "record")));
    if unreadable > 0 {
        let records = count(unreadable, "record");
        output::note(format_args!(
            "Left {records} that no configured key opens: add the old key to `store.previous_keys`."
        ));
    }
    let result = json!({"moved": done, "unreadable": unreadable});
    output::verdict(if json { output::json(&result) } else { Ok(()) }, unreadable == 0)
}
