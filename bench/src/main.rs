//! Times the gateway beside nginx relaying the same bytes. Run it through `bench/run`.

mod client;
mod endurance;
mod jwt;
mod load;
mod mock;
mod payload;
mod relays;
mod report;
mod requests;
mod scenarios;
mod system;

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgGroup, Parser};
use tempfile::TempDir;

use crate::endurance::Site;
use crate::load::Load;
use crate::mock::Mock;
use crate::relays::Gateway;
use crate::report::{Row, median};
use crate::requests::{Caller, Peer};
use crate::scenarios::Scenario;
use crate::system::{Cores, Server};

/// Times the gateway beside nginx relaying the same bytes, each on one core.
#[derive(Parser)]
#[command(name = "bench/run", bin_name = "bench/run")]
#[command(group = ArgGroup::new("endurance").conflicts_with_all(["scenarios", "url", "nginx_only", "hold"]))]
struct Options {
    /// The scenarios to run [default: all]
    #[arg(value_name = "SCENARIO", value_parser = scenarios::named)]
    scenarios: Vec<&'static Scenario>,
    /// Name the scenarios
    #[arg(long)]
    list: bool,
    /// The length of a round, or of the soak (then 600 by default)
    #[arg(long, default_value_t = 3, default_value_if("soak", "true", "600"), value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// Rounds for each side; the table shows medians
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Time this build of toolweir
    #[arg(long, value_name = "PATH", group = "subject")]
    binary: Option<PathBuf>,
    /// Time a running gateway whose one upstream is http://<--mock>/mcp
    #[arg(long, requires_all = ["pid", "mock"], group = "subject")]
    url: Option<String>,
    /// That gateway's process; pin it to the last core yourself
    #[arg(long, requires = "url")]
    pid: Option<u32>,
    /// A header for that gateway, such as 'Authorization: Bearer KEY'
    #[arg(long, requires = "url", value_name = "NAME: VALUE", value_parser = header)]
    header: Vec<(String, String)>,
    /// Where the mock upstream listens [default: a free port]
    #[arg(long, value_name = "ADDR")]
    mock: Option<SocketAddr>,
    /// Time only nginx
    #[arg(long, group = "subject")]
    nginx_only: bool,
    /// Keep one scenario's load on the gateway until interrupted, for a profiler
    #[arg(long, value_name = "SCENARIO", value_parser = scenarios::named, conflicts_with_all = ["scenarios", "nginx_only"])]
    hold: Option<&'static Scenario>,
    /// Run mixed traffic with faults, reloads and killed upstreams, and check that nothing is lost or leaks
    #[arg(long, group = "endurance")]
    soak: bool,
    /// Time one upstream's p99 while 1,000 calls wait for another
    #[arg(long, group = "endurance")]
    hung: bool,
    /// Time the bridge's start, and what it adds to a call
    #[arg(long, group = "endurance")]
    bridge: bool,
    /// Time a reload with 10,000 keys
    #[arg(long, group = "endurance")]
    reload: bool,
    /// Measure the memory that this many idle streams take
    #[arg(long, group = "endurance", value_name = "COUNT", num_args = 0..=1, default_missing_value = "10000")]
    idle_streams: Option<NonZeroU32>,
    #[arg(long, hide = true, value_parser = scenarios::named, requires = "mock")]
    serve_http: Option<&'static Scenario>,
    #[arg(long, hide = true, value_parser = scenarios::named)]
    serve_stdio: Option<&'static Scenario>,
}

impl Options {
    fn binary(&self) -> Result<PathBuf> {
        Ok(self.binary.clone().unwrap_or(std::env::current_exe()?.with_file_name("toolweir")))
    }
}

fn header(text: &str) -> Result<(String, String), &'static str> {
    text.split_once(':').map(|(name, value)| (name.into(), value.trim().into())).ok_or("expected NAME: VALUE")
}

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    if let (Some(scenario), Some(address)) = (options.serve_http, options.mock) {
        client::block_on(Mock::new(scenario).serve_http(address))?;
    } else if let Some(scenario) = options.serve_stdio {
        Mock::new(scenario).serve_stdio()?;
    } else if options.list {
        scenarios::ALL.iter().for_each(|scenario| println!("{}", scenario.name));
    } else if let Some(scenario) = options.hold {
        hold(&options, scenario)?;
    } else if options.soak {
        endurance::soak(&Site::new(&options.binary()?)?, options.seconds)?;
    } else if options.hung {
        endurance::hung(&Site::new(&options.binary()?)?, options.seconds, options.rounds)?;
    } else if options.bridge {
        endurance::bridge(&Site::new(&options.binary()?)?)?;
    } else if options.reload {
        endurance::reload(&Site::new(&options.binary()?)?, options.rounds)?;
    } else if let Some(count) = options.idle_streams {
        endurance::idle_streams(&Site::new(&options.binary()?)?, count.get())?;
    } else {
        return table(&options);
    }
    Ok(ExitCode::SUCCESS)
}

fn table(options: &Options) -> Result<ExitCode> {
    let mut chosen = options.scenarios.clone();
    if chosen.is_empty() {
        chosen.extend(scenarios::ALL.iter().filter(|scenario| options.url.is_none() || scenario.is_portable()));
    }
    let mut code = ExitCode::SUCCESS;
    println!("{}", report::HEADER);
    for scenario in chosen {
        match measure(options, scenario) {
            Ok(row) => println!("{}", row.markdown(scenario.name)),
            Err(error) => {
                println!("| {} | failed |", scenario.name);
                eprintln!("{}: {error:#}", scenario.name);
                code = ExitCode::FAILURE;
            }
        }
    }
    if options.url.is_none() && !options.nginx_only {
        start_up(options)?;
    }
    Ok(code)
}

fn measure(options: &Options, scenario: &Scenario) -> Result<Row> {
    let stage = Stage::new(options, scenario)?;
    let (nginx, url) = relays::start_nginx(stage.mock, stage.dir.path(), stage.cores)?;
    let mut baseline = stage.load(Peer::Nginx, &url, nginx.pid()).context("nginx")?;
    let (gateway, mut load) =
        if options.nginx_only { (None, None) } else { stage.subject().map(|(g, l)| (g, Some(l)))? };
    load.iter_mut().chain([&mut baseline]).try_for_each(Load::warm_up)?;

    let mut row = Row::default();
    for _ in 0..options.rounds {
        row.gateway.extend(load.as_mut().map(|load| load.round(options.seconds)).transpose()?);
        row.nginx.push(baseline.round(options.seconds).context("nginx")?);
    }
    if let Some(load) = &load {
        row.peak_megabytes = Some(system::megabytes(load.pid, "VmHWM")?);
        row.audited = gateway.map(|gateway| audited(&gateway, scenario, load)).transpose()?;
    }
    Ok(row)
}

/// The audit count, which must cover every reply and no more than was sent. It is asked for only after the last round,
/// since the query costs the gateway CPU.
fn audited(gateway: &Gateway, scenario: &Scenario, load: &Load) -> Result<u64> {
    let mut count = 0;
    // Folded rows are stored when their window closes.
    for _ in 0..15 {
        count = gateway.audited(requests::method(scenario))?;
        if (load.replies..=load.replies + load.unanswered).contains(&count) {
            return Ok(count);
        }
        std::thread::sleep(Duration::from_secs(1));
    }
    bail!("the audit log counts {count} requests, but {} were answered", load.replies)
}

fn hold(options: &Options, scenario: &Scenario) -> Result<()> {
    let stage = Stage::new(options, scenario)?;
    let (_gateway, mut load) = stage.subject()?;
    println!("holding {} on process {}; Ctrl-C stops", scenario.name, load.pid);
    loop {
        let [replies, micros, ..] = load.wrk(60)?;
        eprintln!("{:.0} calls/s", replies * 1e6 / micros);
    }
}

fn start_up(options: &Options) -> Result<()> {
    let (mut millis, mut megabytes) = (Vec::new(), Vec::new());
    for _ in 0..options.rounds {
        let stage = Stage::new(options, &scenarios::ALL[0])?;
        let gateway = stage.gateway()?;
        std::thread::sleep(Duration::from_secs(1));
        millis.push(gateway.ready_after.as_secs_f64() * 1e3);
        megabytes.push(system::megabytes(gateway.server.pid(), "VmRSS")?);
    }
    let [millis, megabytes] = [millis, megabytes].map(|values| median(values.into_iter()).unwrap_or_default());
    println!("\nStart to ready: {millis:.0} ms. Idle memory: {megabytes:.1} MB.");
    Ok(())
}

/// A scenario's mock and scratch folder.
struct Stage<'a> {
    options: &'a Options,
    scenario: &'a Scenario,
    cores: Cores,
    mock: SocketAddr,
    _server: Server,
    dir: TempDir,
}

impl<'a> Stage<'a> {
    fn new(options: &'a Options, scenario: &'a Scenario) -> Result<Self> {
        let (this, cores) = (std::env::current_exe()?, Cores::allowed()?);
        let dir = system::scratch()?;
        let mock = options.mock.unwrap_or(system::free_addresses::<1>()?[0]);
        drop(std::net::TcpListener::bind(mock).with_context(|| format!("the mock cannot listen on {mock}"))?);
        let mut command = system::pinned(cores.other, &this);
        command.args(["--serve-http", scenario.name, "--mock", &mock.to_string()]);
        let server = Server::spawn(&mut command, &dir.path().join("mock.log"))?.listening(mock)?;
        Ok(Self { options, scenario, cores, mock, _server: server, dir })
    }

    fn gateway(&self) -> Result<Gateway> {
        Gateway::start(&self.options.binary()?, self.scenario, self.mock, self.dir.path(), self.cores)
    }

    /// The load on what is compared with nginx, and the gateway if it is ours.
    fn subject(&self) -> Result<(Option<Gateway>, Load)> {
        if let (Some(url), Some(pid)) = (&self.options.url, self.options.pid) {
            ensure!(self.scenario.is_portable(), "it needs toolweir's own configuration");
            return Ok((None, self.load(Peer::Other, url, pid)?));
        }
        let gateway = self.gateway()?;
        let load = self.load(Peer::Toolweir, &gateway.url, gateway.server.pid())?;
        Ok((Some(gateway), load))
    }

    fn load(&self, peer: Peer, url: &str, pid: u32) -> Result<Load> {
        let headers = if peer == Peer::Other { self.options.header.clone() } else { Vec::new() };
        Load::new(Caller { scenario: self.scenario, peer, url, headers }, pid, self.dir.path(), self.cores)
    }
}
