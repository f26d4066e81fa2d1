//! The command line.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{ArgGroup, Parser};

use crate::scenarios::{self, Scenario};

/// Times the gateway beside nginx relaying the same bytes, each on one core.
#[derive(Parser)]
#[command(name = "bench/run", bin_name = "bench/run")]
#[command(group = ArgGroup::new("instead").conflicts_with_all(["scenarios", "url", "nginx_only", "hold"]))]
pub struct Options {
    /// The scenarios to run [default: all]
    #[arg(value_name = "SCENARIO", value_parser = scenarios::named)]
    pub scenarios: Vec<&'static Scenario>,
    /// Name the scenarios
    #[arg(long)]
    pub list: bool,
    /// The length of a round [default: 0.25; 3 for --fairness and --hung], or of all of --hold or --soak [default: no end; 600]
    #[arg(long, value_parser = seconds)]
    pub seconds: Option<Duration>,
    /// Rounds for each side [default: 9; 3 for --commands, --hung, --memory, --people and --reload]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    pub rounds: Option<u32>,
    /// Time this build of toolweir
    #[arg(long, value_name = "PATH", group = "subject")]
    pub binary: Option<PathBuf>,
    /// Time a running gateway whose one upstream is http://<--mock>/mcp
    #[arg(long, requires_all = ["pid", "mock"], group = "subject")]
    pub url: Option<String>,
    /// That gateway's process; pin it to the last core yourself
    #[arg(long, requires = "url")]
    pub pid: Option<u32>,
    /// A header for that gateway, such as 'Authorization: Bearer KEY'
    #[arg(long, requires = "url", value_name = "NAME: VALUE", value_parser = header)]
    pub header: Vec<(String, String)>,
    /// Where the mock upstream listens [default: a free port]
    #[arg(long, value_name = "ADDR")]
    pub mock: Option<SocketAddr>,
    /// A ClickHouse for the scenario of that name, as http://USER:PASSWORD@HOST:8123 [default: that of tests/interop]
    #[arg(long, value_name = "URL")]
    pub clickhouse: Option<url::Url>,
    /// Time only nginx
    #[arg(long, group = "subject")]
    pub nginx_only: bool,
    /// Keep one scenario's load on the gateway, for a profiler
    #[arg(long, value_name = "SCENARIO", value_parser = scenarios::named, conflicts_with_all = ["scenarios", "nginx_only"])]
    pub hold: Option<&'static Scenario>,
    /// Time `check` and every other command, on setups of three sizes; or only those that start with a word
    #[arg(long, group = "instead", value_name = "WORD", num_args = 0..=1, default_missing_value = "")]
    pub commands: Option<String>,
    /// Store no more audit rows than this for --commands
    #[arg(long, value_name = "COUNT", requires = "commands")]
    pub most_rows: Option<usize>,
    /// Run mixed traffic with faults, reloads and killed upstreams, and check that nothing is lost or leaks
    #[arg(long, group = "instead")]
    pub soak: bool,
    /// Time one upstream's p99 while 1,000 calls wait for another
    #[arg(long, group = "instead")]
    pub hung: bool,
    /// Time one caller's p99 while another on its worker has very large or slow calls
    #[arg(long, group = "instead")]
    pub fairness: bool,
    /// Measure the memory that very large replies take, and what stays after very large requests
    #[arg(long, group = "instead")]
    pub memory: bool,
    /// Time the bridge's start, and what it adds to a call
    #[arg(long, group = "instead")]
    pub bridge: bool,
    /// Time a reload with 10,000 keys
    #[arg(long, group = "instead")]
    pub reload: bool,
    /// Count how often the search finds the right tool: a JSON file of tools, and a CSV file of queries
    #[arg(long, group = "instead", num_args = 2, value_names = ["TOOLS", "QUERIES"], action = clap::ArgAction::Set)]
    pub search_quality: Vec<PathBuf>,
    /// Time the start with 10,000 people in the store, and measure the memory that they take
    #[arg(long, group = "instead")]
    pub people: bool,
    /// Measure the memory that this many idle streams take
    #[arg(long, group = "instead", value_name = "COUNT", num_args = 0..=1, default_missing_value = "10000")]
    pub idle_streams: Option<NonZeroU32>,
    #[arg(long, hide = true, value_parser = scenarios::named, requires = "mock")]
    pub serve_http: Option<&'static Scenario>,
    #[arg(long, hide = true, value_parser = scenarios::named)]
    pub serve_stdio: Option<&'static Scenario>,
    /// On --mock, or else on stdio.
    #[arg(long, hide = true)]
    pub serve_bulk: bool,
}

impl Options {
    pub fn binary(&self) -> Result<PathBuf> {
        let path = self.binary.clone().unwrap_or(std::env::current_exe()?.with_file_name("toolweir"));
        path.canonicalize().with_context(|| format!("there is no {}", path.display()))
    }

    pub fn times_toolweir(&self) -> bool {
        self.url.is_none() && !self.nginx_only
    }
}

fn header(text: &str) -> Result<(String, String), &'static str> {
    text.split_once(':').map(|(name, value)| (name.into(), value.trim().into())).ok_or("expected NAME: VALUE")
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let length = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f32(seconds).ok());
    length.filter(|length| (0.001..1e6).contains(&length.as_secs_f32())).ok_or("expected seconds, such as 0.5")
}
