//! `toolweir upstream import`.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use admin::List;
use config::clients::{Client, ImportOptions, Imported, Outcome, ServerList};

use super::import_api;
use crate::{Global, output};

#[derive(clap::Args)]
pub struct Args {
    /// Such as .mcp.json, .vscode/mcp.json, ~/.codex/config.toml or openapi.yaml
    file: PathBuf,
    /// The client that wrote the file [default: told from its name and shape]
    #[arg(long, value_name = "CLIENT")]
    from: Option<Client>,
    /// Import only these servers; repeat it, or separate names with commas
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    only: Vec<String>,
    /// Replace upstreams that have the same names
    #[arg(long)]
    overwrite: bool,
    /// Say what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, global: &Global) -> anyhow::Result<ExitCode> {
    let options = ImportOptions { overwrite: args.overwrite, dry_run: args.dry_run, only: args.only };
    let is_api = args.from.is_none() && import_api::is_description(&args.file);
    let report = match is_api {
        true => vec![import_api::import(&args.file, &global.config_path()?, &options)?],
        false => ServerList::read(&args.file, args.from)?.import(&global.config_path()?, &options)?,
    };
    let printed = if args.json { output::json(&List::from_iter(&report)) } else { output::line(describe(&report)) };
    if args.dry_run {
        output::note("Nothing was changed.");
    } else if !is_api {
        advise(&report, &args.file);
    }
    output::verdict(printed, report.iter().all(|entry| entry.outcome != Outcome::Failed))
}

/// A line for each entry, with its notes below it.
pub fn describe(report: &[Imported]) -> String {
    let mut lines = Vec::new();
    for Imported { entry, upstream, outcome, secrets, notes } in report {
        let outcome = format!("{outcome:?}").to_lowercase();
        let renamed = upstream.as_ref().filter(|name| *name != entry).map(|name| format!(" as {name}"));
        lines.push(format!("{outcome:9} {}{}", output::plain(entry), renamed.unwrap_or_default()));
        let stored = (!secrets.is_empty()).then(|| format!("in the secret store: {}", secrets.join(", ")));
        lines.extend(notes.iter().chain(&stored).map(|note| format!("{:11} {}", "", output::plain(note))));
    }
    lines.join("\n")
}

/// Prints what the user still has to do after an import from `file`.
pub fn advise(report: &[Imported], file: &Path) {
    if report.iter().any(|entry| entry.outcome == Outcome::Disabled) {
        output::note("To serve a disabled upstream, do what its note says and remove its `enabled = false`.");
    }
    if report.iter().any(|entry| entry.upstream.is_some()) {
        let tokens = if report.iter().any(|entry| !entry.secrets.is_empty()) { " and their tokens" } else { "" };
        output::note(format_args!(
            "{} still holds these servers{tokens}: remove them there, or the agent can go around the gateway.",
            file.display()
        ));
    }
}
