//! `toolweir status`.

use std::process::ExitCode;

use admin::{ClientError, Status};
use gateway::UpstreamStatus;
use jiff::Timestamp;

use crate::{
    Global,
    connect::{AdminArgs, NotRunning},
    human,
    output::{self, Table},
    runtime::block_on,
};

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    admin: AdminArgs,
}

pub fn run(args: Args, global: &Global) -> anyhow::Result<ExitCode> {
    let is_down = |error: &anyhow::Error| {
        error.is::<NotRunning>() || matches!(error.downcast_ref(), Some(ClientError::Unreachable { .. }))
    };
    let status = match block_on(async { Ok(args.admin.client(global)?.status().await?) }) {
        Err(error) if is_down(&error) => {
            output::note(error);
            return Ok(ExitCode::FAILURE);
        }
        status => status?,
    };
    if args.json { output::json(&status) } else { show(&status) }?;
    Ok(if status.gateway.ready { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn show(Status { url, chaos, gateway }: &Status) -> anyhow::Result<()> {
    let (load, audit) = (&gateway.load, &gateway.audit);
    let state = if gateway.ready { "ready" } else { "NOT ready" };
    output::line(format_args!("toolweir {} on {} is {state}\n", gateway.version, gateway.node))?;
    let load = [(load.calls, "call"), (load.streams, "stream"), (load.connections, "connection")];
    let free = audit.free_disk_bytes.map(|free| format!(", {} of disk free", human::bytes(free))).unwrap_or_default();
    let faults = human::count(gateway.faults, "live fault");
    output::facts([
        ("Endpoint", url.clone()),
        ("Config", gateway.config_digest.to_string()),
        ("Load", load.map(|(count, what)| human::count(count, what)).join(", ")),
        ("Audit", format!("{}, {} waiting{free}", audit.store, human::count(audit.backlog_rows as usize, "record"))),
        ("Chaos", if *chaos { format!("on, {faults}") } else { "off".into() }),
    ])?;
    if gateway.upstreams.is_empty() {
        output::line("\nNo upstream is enabled.")?;
    } else {
        output::line("")?;
        upstreams(&gateway.upstreams).print()?;
    }
    warnings(gateway).try_for_each(|warning| output::line(format_args!("\nwarning: {warning}")))
}

fn upstreams(upstreams: &[UpstreamStatus]) -> Table {
    let mut table = Table::new(["UPSTREAM", "STATUS", "FOR", "PROTOCOL", "TOOLS", "CALLS", "QUEUED", "CAUSE"]);
    for upstream in upstreams {
        let age = upstream.since.duration_until(Timestamp::now()).as_micros();
        table.row([
            &*upstream.name,
            upstream.status.as_str(),
            &human::micros(age.try_into().unwrap_or(0)),
            upstream.protocol.map_or("", |revision| revision.as_str()),
            &upstream.tools.to_string(),
            &upstream.calls.to_string(),
            &upstream.queued.to_string(),
            upstream.cause.as_deref().unwrap_or_default(),
        ]);
    }
    table
}

fn warnings(gateway: &gateway::Status) -> impl Iterator<Item = String> {
    let audit = &gateway.audit;
    let own = [
        audit.refusing.map(|why| format!("calls are refused, as {why}")),
        audit.store_error.as_ref().map(|error| format!("rows are not reaching the store: {}", output::plain(error))),
        audit.disk_low.then(|| "the disk is nearly full: add space, or set `audit.retention`".into()),
        (audit.damaged > 0).then(|| "part of the audit journal was damaged and set aside: see the log".into()),
        gateway.config_error.as_ref().map(|error| format!("the configuration file is not in force\n{error}")),
    ];
    let rejected = gateway
        .upstreams
        .iter()
        .flat_map(|upstream| upstream.rejected.iter().map(|why| format!("{}: {}", upstream.name, output::plain(why))));
    own.into_iter().flatten().chain(rejected)
}
