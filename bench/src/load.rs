//! Rounds of wrk against one process.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::requests::{Caller, Peer, Plan};
use crate::system::{self, Cores, pinned};

/// Ids have nine digits, and each round starts in a range of its own.
const IDS_PER_ROUND: usize = 10_000_000;

#[derive(Clone, Copy)]
pub struct Round {
    pub cpu_us: f64,
    pub per_second: f64,
    pub p50_us: f64,
    pub p99_us: f64,
}

pub struct Load {
    pub pid: u32,
    /// Replies so far, the two probes of [`Caller::plan`] included.
    pub replies: u64,
    /// At most this many more requests were in flight when wrk stopped.
    pub unanswered: u64,
    url: String,
    connections: usize,
    plan: Plan,
    script: PathBuf,
    requests: PathBuf,
    cores: Cores,
    quiet: Duration,
    runs: usize,
}

impl Load {
    pub fn new(caller: Caller, pid: u32, dir: &Path, cores: Cores) -> Result<Self> {
        let (url, connections) = (caller.url.to_owned(), caller.scenario.connections);
        // The gateway stores a row within a second; nginx puts nothing off.
        let quiet = Duration::from_millis(if caller.peer == Peer::Nginx { 100 } else { 1100 });
        let (plan, script, requests) = (caller.plan()?, dir.join("load.lua"), dir.join(format!("requests-{pid}")));
        std::fs::write(&script, include_str!("load.lua"))?;
        std::fs::write(&requests, &plan.requests)?;
        Ok(Self { pid, replies: 2, unanswered: 0, url, connections, plan, script, requests, cores, quiet, runs: 0 })
    }

    pub fn warm_up(&mut self) -> Result<()> {
        self.round(1).map(drop)
    }

    pub fn round(&mut self, seconds: u32) -> Result<Round> {
        let before = system::cpu(self.pid)?;
        let [replies, micros, p50_us, p99_us] = self.wrk(seconds)?;
        let cpu = system::settled_cpu(self.pid, self.quiet)? - before;
        Ok(Round { cpu_us: cpu.as_secs_f64() * 1e6 / replies, per_second: replies * 1e6 / micros, p50_us, p99_us })
    }

    /// Replies, microseconds, p50 and p99.
    pub fn wrk(&mut self, seconds: u32) -> Result<[f64; 4]> {
        let first_id = (11 + self.runs % 80) * IDS_PER_ROUND;
        self.runs += 1;
        let output = pinned(self.cores.other, "wrk")
            .args(["-t1", "--timeout=30s", &format!("-c{}", self.connections), &format!("-d{seconds}s"), "-s"])
            .arg(&self.script)
            .args([&self.url, "--"])
            .arg(&self.requests)
            .args([&self.plan.status.to_string(), self.plan.text])
            .args([self.plan.least_bytes.to_string(), first_id.to_string()])
            .output()?;
        let printed = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
        let line = printed.lines().find_map(|line| line.strip_prefix("RESULT "));
        let figures = line.with_context(|| format!("wrk failed: {printed}"))?.split(' ').map(str::parse);
        let [replies, micros, p50, p99, failed] = figures.collect::<Result<Vec<f64>, _>>()?[..] else {
            bail!("wrk printed {printed}")
        };
        ensure!(failed == 0.0 && replies > 0.0, "{failed} of {replies} replies were wrong or lost:\n{printed}");
        self.replies += replies as u64;
        self.unanswered += self.connections as u64;
        Ok([replies, micros, p50, p99])
    }
}
