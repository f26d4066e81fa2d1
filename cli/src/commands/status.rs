//! `toolweir status`.

use std::process::ExitCode;

use admin::{ClientError, Status};
use gateway::{Replica, UpstreamStatus};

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
    output::verdict(if args.json { output::json(&status) } else { show(&status) }, status.gateway.ready)
}

fn are_all_connecting(upstreams: &[UpstreamStatus]) -> bool {
    !upstreams.is_empty() && upstreams.iter().all(|it| it.status == upstream::Status::Connecting)
}

/// The gateway takes traffic whatever state its upstreams are in, so "ready" alone could promise too much.
fn state(gateway: &gateway::Status) -> String {
    use upstream::Status::{Connecting, Ready, Unauthorized, Unreachable};
    let count = |status| gateway.upstreams.iter().filter(|it| it.status == status).count();
    let unready = [Connecting, Unreachable, Unauthorized].into_iter().filter(|status| count(*status) > 0);
    let unready: Vec<_> =
        unready.map(|it| format!("{} {}", human::count(count(it), "upstream"), it.as_str())).collect();
    match (gateway.ready, unready.join(", ")) {
        (is_ready, _) if are_all_connecting(&gateway.upstreams) => {
            format!("{} every upstream is still connecting", if is_ready { "running, but" } else { "NOT ready:" })
        }
        (false, _) => "NOT ready".into(),
        (true, unready) if unready.is_empty() => "ready".into(),
        (true, unready) if count(Ready) == 0 => format!("running, but can reach no upstream: {unready}"),
        (true, unready) => format!("ready, with {unready}"),
    }
}

fn show(status: &Status) -> anyhow::Result<()> {
    let Status { url, chaos, gateway, .. } = status;
    let load = &gateway.load;
    let audit = &gateway.audit;
    let state = state(gateway);
    output::line(format_args!("toolweir {} on {} is {state}\n", gateway.version, gateway.node))?;
    let load = [(load.calls, "call"), (load.streams, "stream"), (load.connections, "connection")];
    let free = audit.free_disk_bytes.map(|free| format!(", {} of disk free", human::bytes(free))).unwrap_or_default();
    let push = audit.push.as_ref().map(|push| human::count(push.waiting_rows as usize, "row") + " waiting");
    let faults = human::count(gateway.faults, "live fault");
    output::labelled_lines([
        ("Endpoint", url.clone()),
        ("Config", gateway.config_digest.to_string()),
        ("Load", load.map(|(count, what)| human::count(count, what)).join(", ")),
        ("Audit", format!("{}, {} waiting{free}", audit.store, human::count(audit.backlog_rows as usize, "record"))),
        ("Push", push.unwrap_or_default()),
        ("Store", gateway.store.as_ref().map(super::store::summary).unwrap_or_default()),
        ("Chaos", if *chaos { format!("on, {faults}") } else { "off".into() }),
    ])?;
    if gateway.upstreams.is_empty() {
        output::line("\nNo upstream is enabled.")?;
    } else {
        output::line("")?;
        upstreams(&gateway.upstreams).print()?;
    }
    if let Some(cluster) = &gateway.cluster {
        output::line("")?;
        replicas(&cluster.replicas).print()?;
    }
    status.warnings().try_for_each(|warning| output::line(format_args!("\nwarning: {warning}")))
}

fn upstreams(upstreams: &[UpstreamStatus]) -> Table {
    let mut table =
        Table::new(["UPSTREAM", "STATUS", "FOR", "PROTOCOL", "TOOLS", "CALLS", "QUEUED", "SANDBOX", "CAUSE"]);
    for upstream in upstreams {
        table.row([
            &*upstream.name,
            upstream.status.as_str(),
            &human::age(upstream.since),
            upstream.protocol.map_or("", |revision| revision.as_str()),
            &upstream.tools.to_string(),
            &upstream.calls.to_string(),
            &upstream.queued.to_string(),
            upstream.sandbox.as_deref().unwrap_or_default(),
            upstream.cause.as_deref().unwrap_or_default(),
        ]);
    }
    table
}

fn replicas(replicas: &[Replica]) -> Table {
    let mut table = Table::new(["REPLICA", "STATUS", "UP FOR", "VERSION", "CONFIG", "DIFFERS IN"]);
    for replica in replicas {
        table.row([
            &*format!("{}{}", replica.node, if replica.this { " (this one)" } else { "" }),
            if replica.ready { "ready" } else { "not ready" },
            &human::age(replica.started),
            &replica.version,
            &replica.config_digest,
            &replica.differs.join(", "),
        ]);
    }
    table
}
