//! `toolweir key explain`.

use std::{path::Path, process::ExitCode};

use admin::row_text::meaning_of;
use anyhow::Context;
use config::{Config, PartialConfig};
use gateway::{Explained, Who};
use policy::Verdict;
use serde_json::value::RawValue;
use store::Store;

use crate::{
    arguments,
    output::{self, Colour, Table, plain},
    runtime::block_on,
};

#[derive(clap::Args)]
pub struct Args {
    /// The key's name, or the subject of a person who has signed in
    key: String,
    /// The tool, as UPSTREAM__NAME
    tool: String,
    /// The call's arguments, for conditions and the tool's schema: JSON, @FILE or -
    #[arg(long, value_name = "JSON", value_parser = arguments::parse)]
    args: Option<Box<RawValue>>,
    /// Take KEY for a person's subject, even if a key has that name
    #[arg(long)]
    person: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args, path: &Path) -> anyhow::Result<ExitCode> {
    let mut config = Config::load_without_upstream_secrets(path)?;
    let is_in_file = !args.person && config.keys.contains_key(&*args.key);
    let has_store = config.sign_in().is_some() || PartialConfig::read(path)?.has_store_url();
    let store = (has_store && !is_in_file).then(|| read_store(&mut config)).transpose();
    let store = store.context("that is no key of the file, and the store cannot be read")?;
    let who = Who::find(&config, store.as_ref(), &args.key, args.person)?;
    let explained = gateway::explain(&config, &who, &args.tool, args.args.as_deref().map(RawValue::get))?;
    output::ignore_closed_pipe(if args.json { output::json(&explained) } else { show(&explained) })?;
    if explained.listed.is_none() {
        let Explained { upstream, access, .. } = &explained;
        let is_personal = config.upstreams.get(upstream).is_some_and(|it| it.lists_by_caller());
        let why = if is_personal { "lists its tools only to each caller" } else { "has never listed its tools" };
        output::note(format_args!("note: `{upstream}` {why}, so this is taken for a {access} tool"));
    }
    let is_conditional = |verdict: &_| matches!(verdict, Verdict::ConditionFalse | Verdict::ConditionError { .. });
    if !explained.allowed && args.args.is_none() && explained.grants.iter().any(|said| is_conditional(&said.verdict)) {
        output::note("note: a condition may read the call's arguments: give them with --args");
    }
    Ok(output::exit_code(explained.allowed))
}

/// Fills the store's mirror, and gives `config` the stored keys.
fn read_store(config: &mut Config) -> anyhow::Result<Store> {
    let store = Store::new(config)?;
    block_on(async { Ok(gateway::stored_keys::join(config, &store).await?) })?;
    Ok(store)
}

fn show(explained: &Explained) -> anyhow::Result<()> {
    let Explained { key, upstream, access, grants, is_person, .. } = explained;
    let key = plain(key);
    let class = if explained.listed == Some(false) { String::new() } else { format!(", a {access} tool") };
    let call = format!("call {} on {upstream}{class}.", plain(&explained.tool));
    match explained.reason {
        None => output::styled(Colour::Green, &format!("Allowed: {key} may {call}"))?,
        Some(_) if explained.needs_approval() => {
            output::styled(Colour::Yellow, &format!("Held: once a person approves, {key} may {call}"))?
        }
        Some(reason) => {
            output::styled(Colour::Red, &format!("Denied: {key} may not {call}"))?;
            output::line("")?;
            output::labelled_lines([
                ("Why", meaning_of(reason)),
                ("Detail", explained.detail.clone().unwrap_or_default()),
                ("Message", explained.message.clone().unwrap_or_default()),
            ])?;
        }
    }
    if grants.is_empty() {
        return output::line(if *is_person { "\nThey have no grant." } else { "\nThe key has no grant." });
    }
    let mut table = Table::new(["GRANT", "VERDICT"]);
    grants.iter().for_each(|finding| table.row([&*finding.grant, &finding.verdict.to_string()]));
    output::line("")?;
    table.print()
}
