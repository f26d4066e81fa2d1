//! `toolweir manifest`. No gateway needs to run: these commands ask the upstreams themselves.

mod report;
mod side;

use std::{
    io::{self, IsTerminal},
    process::ExitCode,
};

use admin::{
    drift::{Drift, ToolSet},
    human::count,
};
use anyhow::ensure;
use config::LockFile;
use gateway::manifest::read_lock;
use policy::manifest::{self, Severity};
use serde_json::json;

use self::side::Sides;
use crate::{Global, output};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// Only this upstream; a saved tools/list reply is taken to be its list
    #[arg(long, global = true, value_name = "NAME")]
    upstream: Option<String>,
    /// Ask personal upstreams as this person or key, in place of taking what the running gateway's callers have listed
    #[arg(long = "as", global = true, value_name = "SUBJECT")]
    acting_as: Option<String>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show what the upstreams' tools have become, and write them to toolweir.lock
    Approve {
        /// Do not ask
        #[arg(short, long)]
        yes: bool,
        /// Only this tool, by the upstream's own name or as UPSTREAM__NAME; may be repeated
        #[arg(long = "tool", value_name = "NAME")]
        tools: Vec<String>,
    },
    /// Grade the differences between two sets of tools, and exit 1 if there is any
    Diff {
        /// `lock`, `live`, or a file: a lock or a saved tools/list reply (`-` for standard input)
        #[arg(default_value = "lock")]
        old: String,
        /// As OLD
        #[arg(default_value = "live")]
        new: String,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Look for poisoned, leaky or mislabelled tool definitions
    Scan {
        /// `lock`, `live`, or a file: a lock or a saved tools/list reply (`-` for standard input)
        #[arg(default_value = "live")]
        file: String,
        /// Exit 1 on a finding of this severity or worse
        #[arg(long, value_name = "SEVERITY", default_value = "high", ignore_case = true)]
        fail_on: Threshold,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Threshold {
    Low,
    Medium,
    High,
    Never,
}

pub fn run(args: Args, global: &Global) -> anyhow::Result<ExitCode> {
    let sides = Sides { global, upstream: args.upstream.as_deref(), acting_as: args.acting_as.as_deref() };
    match args.command {
        Command::Approve { yes, tools } => approve(&sides, &tools, yes),
        Command::Diff { old, new, json } => diff(&sides, &old, &new, json),
        Command::Scan { file, fail_on, json } => scan(&sides, &file, fail_on, json),
    }
}

fn diff(sides: &Sides<'_>, old: &str, new: &str, json: bool) -> anyhow::Result<ExitCode> {
    let old = sides.read(old)?;
    let new = sides.read(new)?;
    let Drift { changes, after, .. } = Drift::between(&old, &new)?;
    let unreachable: Vec<_> = old.unreachable.iter().chain(&new.unreachable).collect();
    let printed = if json {
        output::json(&json!({"drift": !changes.is_empty(), "changes": changes, "unreachable": unreachable}))
    } else {
        report::changes(&changes, after.tools().count())
    };
    output::verdict(printed, changes.is_empty() && unreachable.is_empty())
}

fn scan(sides: &Sides<'_>, file: &str, fail_on: Threshold, json: bool) -> anyhow::Result<ExitCode> {
    let side = sides.read(file)?;
    let findings = manifest::scan(side.tools());
    let tools = side.tools().count();
    let least = [Severity::Low, Severity::Medium, Severity::High].get(fail_on as usize);
    let has_failed = findings.iter().any(|finding| least.is_some_and(|least| finding.detection.severity >= *least));
    let printed = if json {
        output::json(&json!({"tools": tools, "findings": findings, "unreachable": side.unreachable}))
    } else {
        report::findings(&findings, tools)
    };
    output::verdict(printed, !has_failed && side.unreachable.is_empty())
}

fn approve(sides: &Sides<'_>, only: &[String], yes: bool) -> anyhow::Result<ExitCode> {
    ensure!(
        yes || io::stdin().is_terminal(),
        "there is no terminal to ask on: review the changes in one, or pass --yes"
    );
    let config = sides.config()?;
    let lock = read_lock(&config)?;
    let is_first = lock.is_none();
    let locked = ToolSet::locked(&lock.unwrap_or_default(), sides.upstream);
    let live = sides.live(&config)?;
    let mut drift = Drift::between(&locked, &live)?;
    drift.narrow(only)?;
    let changes = &drift.changes;
    let is_whole = live.unreachable.is_empty();
    if changes.is_empty() && !(is_first && is_whole) {
        output::note("Nothing to approve.");
        return Ok(output::exit_code(is_whole));
    }
    let shown = report::changes(changes, drift.after.tools().count()).and_then(|()| output::line(""));
    output::ignore_closed_pipe(shown.and_then(|()| report::findings(&drift.findings(&live), changes.len())))?;
    if is_first {
        output::note("Once the lock exists, every tool that is not in it is withheld.");
    }
    if !yes && !confirm(&format!("Approve {}? [y/N]", count(changes.len(), "change")))? {
        output::note("Nothing was approved.");
        return Ok(ExitCode::FAILURE);
    }
    drift.approve(&config)?;
    let file = LockFile::beside(&config.path);
    output::note(format_args!("Approved {} in {}", count(changes.len(), "change"), file.path().display()));
    Ok(output::exit_code(is_whole))
}

fn confirm(question: &str) -> io::Result<bool> {
    output::note(question);
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}
