//! `toolweir upstream test`.

use std::process::ExitCode;

use admin::registry::{Probe, Stage, Timings};

use crate::{
    Global,
    commands::entries::Named,
    output::{self, Colour},
    runtime::{StopSignals, block_on},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    named: Named,
    /// For a personal upstream: the person or key whose credential to use
    #[arg(long = "as", value_name = "SUBJECT")]
    acting_as: Option<String>,
}

/// A REST API may have thousands of tools. `--json` has them all.
const MAX_NAMED: usize = 100;

pub fn run(Args { named, acting_as }: Args, global: &Global) -> anyhow::Result<ExitCode> {
    let probe = block_on(async {
        let mut stop = StopSignals::new()?;
        // The child has a process group of its own, which Ctrl-C does not reach. Dropping the test ends it.
        tokio::select! {
            probe = named.test(global, acting_as) => probe,
            () = stop.requested() => anyhow::bail!("interrupted"),
        }
    })?;
    output::verdict(if named.target.json { output::json(&probe) } else { describe(&named.name, &probe) }, probe.ok)
}

fn describe(name: &str, probe: &Probe) -> anyhow::Result<()> {
    let (colour, verdict) = if probe.ok { (Colour::Green, "works") } else { (Colour::Red, "fails") };
    output::styled(colour, &format!("{name} {verdict}"))?;
    let stage = |stage: Stage, ms: Option<f64>| {
        let outcome = if probe.ok || stage < probe.stage { "ok" } else { "FAILED" };
        ms.map(|ms| format!("{outcome} in {ms:.1} ms")).unwrap_or_default()
    };
    let Timings { connect_ms, initialize_ms, tools_ms, .. } = probe.timings;
    let protocol =
        probe.protocol.zip(probe.era.as_ref()).map(|(revision, era)| format!("{} ({era})", revision.as_str()));
    let more = format!("and {} more", probe.tools.len().saturating_sub(MAX_NAMED));
    let named = probe.tools.iter().take(MAX_NAMED).map(|tool| &*tool.name);
    let tools: Vec<_> = named.chain((probe.tools.len() > MAX_NAMED).then_some(&*more)).collect();
    output::labelled_lines([
        ("connect", stage(Stage::Connect, connect_ms)),
        ("initialize", stage(Stage::Initialize, initialize_ms)),
        ("tools", stage(Stage::Tools, tools_ms)),
        ("server", probe.server.clone().unwrap_or_default()),
        ("protocol", protocol.unwrap_or_default()),
        ("offers", if probe.ok && tools.is_empty() { "no tools".into() } else { tools.join(", ") }),
        ("cause", probe.cause.clone().unwrap_or_default()),
    ])?;
    output::labelled_lines(probe.left_out.iter().map(|line| ("left out", line.clone())))?;
    output::labelled_lines(probe.stderr.iter().map(|line| ("stderr", line.clone())))
}
