//! The table of scenarios, and `--hold`.

mod report;
mod side;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use self::report::Row;
use self::side::Side;
use crate::gateway::Gateway;
use crate::load::{Load, Peer};
use crate::options::Options;
use crate::scenarios::{self, Scenario};
use crate::services::Missing;
use crate::stage::Stage;
use crate::statistics::median;
use crate::{interrupt, system};

const ROUND: Duration = Duration::from_millis(250);
const ROUNDS: u32 = 9;

pub fn table(options: &Options) -> Result<ExitCode> {
    let mut chosen = options.scenarios.clone();
    if chosen.is_empty() {
        chosen.extend(scenarios::ALL.iter().filter(|scenario| options.url.is_none() || scenario.is_portable()));
    }
    let (mut code, mut notes) = (ExitCode::SUCCESS, Vec::new());
    println!("{}", report::HEADER);
    for scenario @ Scenario { name, .. } in chosen {
        let measured = measure(options, scenario);
        interrupt::check()?;
        match measured {
            Ok(row) => {
                println!("{}", row.markdown(name));
                notes.extend(row.notes.iter().map(|note| format!("- `{name}`: {note}")));
            }
            Err(error) if error.is::<Missing>() && options.scenarios.is_empty() => println!("| {name} | {error} |"),
            Err(error) => {
                println!("| {name} | failed |");
                eprintln!("{name}: {error:#}");
                code = ExitCode::FAILURE;
            }
        }
    }
    if options.scenarios.is_empty() && options.times_toolweir() {
        notes.push(start_up(options)?);
    }
    if !notes.is_empty() {
        println!("\n{}", notes.join("\n"));
    }
    Ok(code)
}

fn measure(options: &Options, scenario: &'static Scenario) -> Result<Row> {
    let stage = Stage::new(options, scenario, options.mock)?;
    let (server, load) = stage.nginx()?;
    let mut nginx = Side::warmed_up(load, server.pid(), false).context("nginx")?;
    let plain_stage = (options.times_toolweir() && scenario.varies_call())
        .then(|| Stage::new(options, &scenarios::CALL, None))
        .transpose()?;
    // The scenario's gateway runs between nginx and the plain one, so that its rounds touch both of theirs.
    let mut subjects = Vec::new();
    for stage in [&stage].into_iter().chain(&plain_stage).filter(|_| !options.nginx_only) {
        let (gateway, load, pid) = subject(options, stage)?;
        subjects.push((Side::warmed_up(load, pid, gateway.is_some())?, gateway));
    }

    let length = options.seconds.unwrap_or(ROUND);
    for _ in 0..options.rounds.unwrap_or(ROUNDS) {
        nginx.round(length).context("nginx")?;
        subjects.iter_mut().try_for_each(|(side, _)| side.round(length))?;
    }
    subjects.iter().try_for_each(|(side, _)| side.resume())?;
    subjects.iter_mut().try_for_each(|(side, _)| side.settle())?;

    let mut row = Row { nginx: nginx.figures(), ..Row::default() };
    if let Some((side, gateway)) = subjects.first() {
        row.peak_megabytes = Some(side.peak_megabytes()?);
        if let Some(gateway) = gateway {
            // Asked only now, since the query costs the gateway CPU.
            row.audited = Some(gateway.wait_until_audited(scenario.work.method(), side.load.requests())?);
            row.notes.extend(stage.evidence(side.load.requests())?.into_iter().chain(gateway.first_warning()?));
        }
    }
    let mut figures = subjects.into_iter().map(|(side, _)| side.figures());
    (row.gateway, row.plain) = (figures.next().unwrap_or_default(), figures.next().unwrap_or_default());
    Ok(row)
}

/// What is compared with nginx: the gateway if it is ours, the load on it, and its process.
fn subject(options: &Options, stage: &Stage) -> Result<(Option<Gateway>, Load, u32)> {
    if let (Some(url), Some(pid)) = (&options.url, options.pid) {
        ensure!(stage.scenario.is_portable(), "it needs toolweir's own configuration");
        return Ok((None, stage.load(Peer::Other, url, options.header.clone())?, pid));
    }
    let gateway = stage.gateway(&options.binary()?)?;
    let (load, pid) = (stage.load(Peer::Toolweir, &gateway.url, Vec::new())?, gateway.server.pid());
    Ok((Some(gateway), load, pid))
}

pub fn hold(options: &Options, scenario: &'static Scenario) -> Result<()> {
    let stage = Stage::new(options, scenario, options.mock)?;
    let (_gateway, mut load, pid) = subject(options, &stage)?;
    load.warm_up()?;
    println!("holding {} on process {pid}", scenario.name);
    let (started, cpu, requests) = (Instant::now(), system::cpu(pid)?, load.requests());
    while options.seconds.is_none_or(|length| started.elapsed() < length) {
        match load.run(ROUND) {
            Err(_) if interrupt::asked() => break,
            run => drop(run?),
        }
    }
    let calls = (load.requests() - requests) as f64;
    let cpu_us = (system::cpu(pid)? - cpu).as_secs_f64() * 1e6 / calls;
    println!("{:.0} calls/s, {cpu_us:.1} µs of CPU each", calls / started.elapsed().as_secs_f64());
    Ok(())
}

fn start_up(options: &Options) -> Result<String> {
    let (mut millis, mut megabytes) = (Vec::new(), Vec::new());
    for _ in 0..options.rounds.unwrap_or(ROUNDS).min(5) {
        let stage = Stage::new(options, &scenarios::CALL, None)?;
        let gateway = stage.gateway(&options.binary()?)?;
        std::thread::sleep(Duration::from_secs(1));
        millis.push(gateway.ready_after.as_secs_f64() * 1e3);
        megabytes.push(system::megabytes(gateway.server.pid(), "VmRSS")?);
    }
    let [millis, megabytes] = [millis, megabytes].map(|values| median(values.into_iter()).unwrap_or_default());
    Ok(format!("- Start to ready: {millis:.0} ms. Idle memory: {megabytes:.1} MB."))
}
