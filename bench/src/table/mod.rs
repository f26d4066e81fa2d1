//! The table of scenarios, and `--hold`.

mod report;
mod subject;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use self::report::Row;
use self::subject::Subject;
use crate::fixture::Fixture;
use crate::gateway::Gateway;
use crate::load::{Load, Peer};
use crate::options::Options;
use crate::scenarios::{self, Scenario};
use crate::services::Missing;
use crate::statistics::median;
use crate::{held, interrupt, system};

const ROUND: Duration = Duration::from_millis(250);
const ROUNDS: u32 = 9;

pub fn table(options: &Options) -> Result<ExitCode> {
    let mut chosen = options.scenarios.clone();
    if chosen.is_empty() {
        chosen.extend(scenarios::ALL.iter().filter(|scenario| options.url.is_none() || scenario.is_portable()));
    }
    let mut code = ExitCode::SUCCESS;
    let mut notes = Vec::new();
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
    let fixture = Fixture::new(options, scenario, options.mock)?;
    let (server, load) = fixture.nginx()?;
    let mut nginx = Subject::warmed_up(load, server.pid(), false).context("nginx")?;
    let plain_fixture = (options.times_toolweir() && scenario.varies_call())
        .then(|| Fixture::new(options, &scenarios::CALL, None))
        .transpose()?;
    // The scenario's gateway runs between nginx and the plain one, so that its rounds touch both of theirs.
    let mut subjects = Vec::new();
    for fixture in [&fixture].into_iter().chain(&plain_fixture).filter(|_| !options.nginx_only) {
        let (gateway, load, pid) = start_target(options, fixture)?;
        subjects.push((Subject::warmed_up(load, pid, gateway.is_some())?, gateway));
    }

    let length = options.seconds.unwrap_or(ROUND);
    for _ in 0..options.rounds.unwrap_or(ROUNDS) {
        nginx.round(length).context("nginx")?;
        subjects.iter_mut().try_for_each(|(subject, _)| subject.round(length))?;
    }
    subjects.iter().try_for_each(|(subject, _)| subject.resume())?;
    subjects.iter_mut().try_for_each(|(subject, _)| subject.settle())?;

    let mut row = Row { nginx: nginx.figures(), ..Row::default() };
    if let Some((subject, gateway)) = subjects.first() {
        row.peak_megabytes = Some(subject.peak_megabytes()?);
        if let Some(gateway) = gateway {
            row.notes.extend(held::evidence(gateway)?);
            // Asked only now, since the query costs the gateway CPU.
            row.audited = Some(gateway.wait_until_audited(scenario.work.method(), subject.load.requests())?);
            row.notes.extend(fixture.evidence(subject.load.requests())?.into_iter().chain(gateway.first_warning()?));
        }
    }
    let mut figures = subjects.into_iter().map(|(subject, _)| subject.figures());
    row.gateway = figures.next().unwrap_or_default();
    row.plain = figures.next().unwrap_or_default();
    Ok(row)
}

/// What is compared with nginx: the gateway if it is ours, the load on it, and its process.
fn start_target(options: &Options, fixture: &Fixture) -> Result<(Option<Gateway>, Load, u32)> {
    if let (Some(url), Some(pid)) = (&options.url, options.pid) {
        ensure!(fixture.scenario.is_portable(), "it needs toolweir's own configuration");
        return Ok((None, fixture.load(Peer::Other, url, options.header.clone())?, pid));
    }
    let gateway = fixture.gateway(&options.binary()?)?;
    let load = fixture.load(Peer::Toolweir, &gateway.url, Vec::new())?;
    let pid = gateway.server.pid();
    Ok((Some(gateway), load, pid))
}

pub fn hold(options: &Options, scenario: &'static Scenario) -> Result<()> {
    let fixture = Fixture::new(options, scenario, options.mock)?;
    let (_gateway, mut load, pid) = start_target(options, &fixture)?;
    load.warm_up()?;
    println!("holding {} on process {pid}", scenario.name);
    let started = Instant::now();
    let cpu = system::cpu(pid)?;
    let requests = load.requests();
    while options.seconds.is_none_or(|length| started.elapsed() < length) {
        match load.run(ROUND) {
            Err(_) if interrupt::is_requested() => break,
            run => drop(run?),
        }
    }
    let calls = (load.requests() - requests) as f64;
    let cpu_us = (system::cpu(pid)? - cpu).as_secs_f64() * 1e6 / calls;
    println!("{:.0} calls/s, {cpu_us:.1} µs of CPU each", calls / started.elapsed().as_secs_f64());
    Ok(())
}

fn start_up(options: &Options) -> Result<String> {
    let mut millis = Vec::new();
    let mut megabytes = Vec::new();
    for _ in 0..options.rounds.unwrap_or(ROUNDS).min(5) {
        let fixture = Fixture::new(options, &scenarios::CALL, None)?;
        let gateway = fixture.gateway(&options.binary()?)?;
        std::thread::sleep(Duration::from_secs(1));
        millis.push(gateway.ready_after.as_secs_f64() * 1e3);
        megabytes.push(system::megabytes(gateway.server.pid(), "VmRSS")?);
    }
    let [millis, megabytes] = [millis, megabytes].map(|values| median(values.into_iter()).unwrap_or_default());
    Ok(format!("- Start to ready: {millis:.0} ms. Idle memory: {megabytes:.1} MB."))
}
