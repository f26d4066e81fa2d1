//! `toolweir fault`.

use std::{collections::BTreeSet, process::ExitCode, time::Duration};

use admin::{
    Client, FaultStatus, List,
    registry::{ConfigEntry, Kind},
};
use config::parse_duration;
use policy::{FaultKind, FaultSpec};

use crate::{
    Global,
    connect::AdminArgs,
    human,
    output::{self, Table},
    runtime::block_on,
};

fn kinds_help() -> String {
    let kinds = FaultKind::ALL.map(|kind| {
        let flags: Vec<_> = kind.options().map(|option| format!("--{}", option.replace('_', "-"))).collect();
        let flags = if flags.is_empty() { String::new() } else { format!(" ({})", flags.join(", ")) };
        format!("  {:16}{}{flags}\n", kind.as_str(), kind.meaning())
    });
    let example = "toolweir fault add timeout --upstream github --tool 'search_*' --probability 0.2 --ttl 5m";
    format!("Kinds, by what the upstream seems to do:\n{}\nExample:\n  {example}", kinds.concat())
}

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    admin: AdminArgs,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make an upstream seem to fail, and print the fault's id
    #[command(after_help = kinds_help())]
    Add(Box<Add>),
    /// List the live faults with their hits and time left
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// End faults by their ids
    Remove {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
    },
    /// End every fault
    Clear,
    /// Run an experiment: timed phases of faults, then a report on each client
    Run(super::fault_run::Args),
}

#[derive(clap::Args)]
struct Add {
    /// One of the kinds below
    kind: FaultKind,
    /// Only these upstreams [default: all]
    #[arg(long, value_name = "GLOB")]
    upstream: Option<String>,
    /// Only these tools, by the upstream's own names
    #[arg(long, value_name = "GLOB")]
    tool: Option<String>,
    /// Only the calls of the keys with these names
    #[arg(long, value_name = "GLOB")]
    key: Option<String>,
    /// Only these methods, such as tools/call
    #[arg(long, value_name = "GLOB")]
    method: Option<String>,
    /// The share of selected calls to strike, from 0 to 1 [default: 1]
    #[arg(long, value_parser = parse_probability)]
    probability: Option<f64>,
    /// The same seed and calls give the same faults
    #[arg(long)]
    seed: Option<u64>,
    /// End after so many hits
    #[arg(long)]
    count: Option<u64>,
    /// End after so long [default: 10m]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    ttl: Option<Duration>,
    /// The latency, or the pause between a slow stream's pieces
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    delay: Option<Duration>,
    /// Up to this much more latency
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    jitter: Option<Duration>,
    /// The HTTP status [default: 500]
    #[arg(long)]
    status: Option<u16>,
    /// What Retry-After says
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    retry_after: Option<Duration>,
    /// The text of a tool error
    #[arg(long)]
    message: Option<String>,
    /// How much a cut stream lets through, or the size of a slow stream's pieces
    #[arg(long)]
    bytes: Option<usize>,
    /// Print the fault as JSON
    #[arg(long)]
    json: bool,
}

/// JSON has no NaN, which would arrive as no probability at all and strike every call.
fn parse_probability(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|share| (0.0..=1.0).contains(share)).ok_or("expected a number from 0 to 1, such as 0.2")
}

pub fn run(args: Args, global: &Global) -> anyhow::Result<ExitCode> {
    let client = args.admin.client(global)?;
    block_on(async {
        match args.action {
            Action::Add(args) => add(&client, *args).await?,
            Action::List { json } => list(client.faults().await?, json)?,
            Action::Remove { ids } => return remove(&client, &ids).await,
            Action::Run(args) => return super::fault_run::run(&client, args).await,
            Action::Clear => {
                let live = client.faults().await?.len();
                client.clear_faults().await?;
                output::note(format_args!("Removed {}.", human::count(live, "fault")));
            }
        }
        Ok(ExitCode::SUCCESS)
    })
}

async fn add(client: &Client, args: Add) -> anyhow::Result<()> {
    let spec = FaultSpec {
        kind: args.kind,
        upstream: args.upstream,
        tool: args.tool,
        key: args.key,
        method: args.method,
        probability: args.probability,
        seed: args.seed,
        count: args.count,
        ttl: args.ttl,
        delay: args.delay,
        jitter: args.jitter,
        status: args.status,
        retry_after: args.retry_after,
        message: args.message,
        bytes: args.bytes,
    };
    let fault = client.add_fault(&spec).await?;
    warn_of_unmatched_selectors(client, [&spec]).await;
    if args.json {
        return output::json(&fault);
    }
    output::line(&fault.id)?;
    let FaultSpec { kind, upstream, tool, key, count, ttl, .. } = &fault.spec;
    let upstream = upstream.as_deref().unwrap_or("every upstream");
    let tool = tool.as_ref().map(|tool| format!("the tool {tool} of ")).unwrap_or_default();
    let key = key.as_ref().map(|key| format!(", for the key {key}")).unwrap_or_default();
    let hits = count.map(|count| format!("{} or ", human::count(count as usize, "hit"))).unwrap_or_default();
    let ttl = ttl.map(config::format_duration).unwrap_or_default();
    output::note(format_args!("Added a {kind} fault on {tool}{upstream}{key}. It ends by itself after {hits}{ttl}."));
    Ok(())
}

/// Warns of selectors that match no upstream or key. It is no error, since one may be about to be added, and a failed
/// look-up is ignored.
pub(super) async fn warn_of_unmatched_selectors(client: &Client, specs: impl IntoIterator<Item = &FaultSpec> + Clone) {
    for (kind, noun) in [(Kind::Upstream, "upstream"), (Kind::Key, "key")] {
        let selector = |spec: &FaultSpec| if noun == "key" { spec.key.clone() } else { spec.upstream.clone() };
        let patterns: BTreeSet<_> = specs.clone().into_iter().filter_map(selector).collect();
        if patterns.is_empty() {
            continue;
        }
        let Ok(entries) = client.entries(kind).await else { continue };
        for pattern in patterns {
            if let Some(warning) = admin::unmatched_selector(noun, &pattern, entries.iter().map(ConfigEntry::name)) {
                output::note(format_args!("warning: {warning}"));
            }
        }
    }
}

fn list(faults: Vec<FaultStatus>, json: bool) -> anyhow::Result<()> {
    if json {
        return output::json(&List::from_iter(faults));
    }
    if faults.is_empty() {
        output::note("No fault is live.");
        return Ok(());
    }
    let mut table = Table::new(["ID", "KIND", "UPSTREAM", "TOOL", "KEY", "HITS", "LEFT", "SETTINGS"]);
    for fault in &faults {
        let [upstream, tool, key] = fault.targets();
        let kind = fault.spec.kind.as_str();
        table.row([&*fault.id, kind, upstream, tool, key, &fault.hit_count(), &fault.time_left(), &fault.settings()]);
    }
    table.print()
}

async fn remove(client: &Client, ids: &[String]) -> anyhow::Result<ExitCode> {
    let mut code = ExitCode::SUCCESS;
    for id in ids {
        if client.remove_fault(id).await? {
            output::note(format_args!("Removed the fault {id}."));
        } else {
            output::note(format_args!("No live fault has the id `{id}`: it may have ended by itself."));
            code = ExitCode::FAILURE;
        }
    }
    Ok(code)
}
