//! `toolweir key explain`.

use std::{path::Path, process::ExitCode};

use admin::row_text::meaning_of;
use anyhow::Context;
use config::{Config, PartialConfig};
use gateway::Explained;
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
    /// The key's name
    key: String,
    /// The tool, as UPSTREAM__NAME
    tool: String,
    /// The call's arguments, for conditions and the tool's schema: JSON, @FILE or -
    #[arg(long, value_name = "JSON", value_parser = arguments::parse)]
    args: Option<Box<RawValue>>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args, path: &Path) -> anyhow::Result<ExitCode> {
    let mut config = Config::load_without_upstream_secrets(path)?;
    if !config.keys.contains_key(&*args.key) && PartialConfig::read(path)?.has_store_url() {
        let store = Store::new(&config);
        let join = async { Ok(gateway::stored_keys::join(&mut config, &store?).await?) };
        block_on(join).context("the file has no key of that name, and the store's keys cannot be read")?;
    }
    let explained = gateway::explain(&config, &args.key, &args.tool, args.args.as_deref().map(RawValue::get))?;
    output::ignore_closed_pipe(if args.json { output::json(&explained) } else { show(&explained) })?;
    if explained.listed.is_none() {
        let Explained { upstream, access, .. } = &explained;
        output::note(format_args!(
            "note: `{upstream}` has never listed its tools, so this is taken for a {access} tool"
        ));
    }
    let is_conditional = |verdict: &_| matches!(verdict, Verdict::ConditionFalse | Verdict::ConditionError { .. });
    if !explained.allowed && args.args.is_none() && explained.grants.iter().any(|said| is_conditional(&said.verdict)) {
        output::note("note: a condition may read the call's arguments: give them with --args");
    }
    Ok(output::exit_code(explained.allowed))
}

fn show(explained: &Explained) -> anyhow::Result<()> {
    let Explained { key, upstream, access, grants, .. } = explained;
    let class = if explained.listed == Some(false) { String::new() } else { format!(", a {access} tool") };
    let call = format!("call {} on {upstream}{class}.", plain(&explained.tool));
    match explained.reason {
        None => output::styled(Colour::Green, &format!("Allowed: {key} may {call}"))?,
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
        return output::line("\nThe key has no grant.");
    }
    let mut table = Table::new(["GRANT", "VERDICT"]);
    grants.iter().for_each(|finding| table.row([&*finding.grant, &finding.verdict.to_string()]));
    output::line("")?;
    table.print()
}
