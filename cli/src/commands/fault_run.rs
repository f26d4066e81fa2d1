//! `toolweir fault run`.

use std::{path::PathBuf, process::ExitCode, time::Duration};

use config::format_duration;
use rollout::experiment::{self, Caller, ClientReport, Ending, Experiment, Progress, Report, Tally};

use crate::{
    human,
    output::{self, Table},
    runtime::{EXIT_INTERRUPTED, StopSignals},
};

#[derive(clap::Args)]
pub struct Args {
    /// The phases and their faults, in TOML
    file: PathBuf,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(admin: &admin::Client, args: Args) -> anyhow::Result<ExitCode> {
    let experiment = Experiment::load(&args.file)?;
    let mut shown = None;
    super::fault::warn_of_unmatched_selectors(admin, experiment.phases.iter().flat_map(|phase| &phase.faults)).await;
    let show = |progress: Progress<'_>| {
        // About ten lines for each phase.
        let gap = (progress.phase.duration.as_secs() / 10).clamp(1, 60);
        let step = Some((progress.number, progress.elapsed.as_secs() / gap));
        if std::mem::replace(&mut shown, step) != step {
            output::note(describe(progress, experiment.phases.len()));
        }
    };
    let mut stop = StopSignals::new()?.or_hangup()?;
    let report = experiment::run(&experiment, admin, stop.requested(), show).await?;
    output::ignore_closed_pipe(if args.json { output::json(&report) } else { print(&report) })?;
    warn(&experiment, &report);
    let (remark, code) = match report.ending {
        Ending::Completed if report.misses.is_empty() => return Ok(ExitCode::SUCCESS),
        Ending::Completed => {
            report.misses.iter().for_each(|miss| output::note(format_args!("missed: {}", output::plain(miss))));
            (format!("Failed: {} missed.", human::count(report.misses.len(), "expectation")), ExitCode::FAILURE)
        }
        Ending::Aborted(why) => (format!("Aborted: {why}."), ExitCode::FAILURE),
        Ending::Interrupted => ("Interrupted.".into(), EXIT_INTERRUPTED.into()),
        Ending::Failed(why) => anyhow::bail!("the experiment was stopped: {why}"),
    };
    output::note(remark);
    Ok(code)
}

fn describe(Progress { number, phase, elapsed, tally }: Progress<'_>, phases: usize) -> String {
    let title = format!("[{}/{phases}] {}", number + 1, output::plain(&phase.name));
    let length = format_duration(phase.duration);
    if elapsed.as_secs() == 0 {
        let kinds: Vec<_> = phase.faults.iter().map(|fault| fault.kind.as_str()).collect();
        return format!(
            "{title}: {length} with {}",
            if kinds.is_empty() { "no fault".into() } else { kinds.join(", ") }
        );
    }
    let Tally { calls, errors, faulted, .. } = tally;
    let elapsed = format_duration(Duration::from_secs(elapsed.as_secs()));
    format!("{title}: {elapsed} of {length}, {calls} calls, {faulted} faulted, {errors} errors")
}

fn print(report: &Report) -> anyhow::Result<()> {
    let mut table = Table::new([
        "PHASE", "KEY", "CLIENT", "CALLS", "FAULTED", "ERRORS", "P99", "RETRIES", "TOO-SOON", "REWRITES", "RECOVERY",
    ]);
    for phase in &report.phases {
        let nobody = phase.clients.is_empty().then(ClientReport::default);
        for line in phase.clients.iter().chain(&nobody) {
            let Tally { calls, faulted, errors, .. } = line.tally;
            let Caller { key, actor, client } = &line.caller;
            let names = [Some(&phase.name), actor.as_ref().or(key.as_ref()), client.as_ref()];
            let names = names.map(|it| it.cloned().unwrap_or_default());
            let recovery = match (line.recovery_us, line.recovered) {
                (None, Some(false)) => "never".into(),
                (time, _) => time.map(human::micros).unwrap_or_default(),
            };
            let cells = (names.into_iter())
                .chain([calls, faulted, errors].map(|count| count.to_string()))
                .chain([if calls > 0 { human::micros(line.p99_us) } else { String::new() }])
                .chain([line.retries, line.ignored_retry_after, line.repeated_writes].map(|count| count.to_string()));
            table.row(cells.chain([recovery]));
        }
    }
    table.print()?;
    output::note("TOO-SOON: calls made before Retry-After was up. REWRITES: writes repeated after a lost reply.");
    Ok(())
}

fn warn(experiment: &Experiment, report: &Report) {
    for (planned, phase) in experiment.phases.iter().zip(&report.phases) {
        if !planned.faults.is_empty() && phase.tally().faulted == 0 {
            let name = &phase.name;
            output::note(format_args!(
                "warning: no fault struck a call in {name:?}: check its selectors and the traffic"
            ));
        }
    }
    for id in &report.faults_left {
        output::note(format_args!("warning: the fault {id} could not be removed; it expires by itself"));
    }
}
