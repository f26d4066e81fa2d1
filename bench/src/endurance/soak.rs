//! Mixed traffic while faults come and go, the configuration changes and upstreams are killed.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::agent::{Agent, outcome};
use super::features::{self, FEATURES, Uses};
use super::{KEYS, Testbed};
use crate::gateway::Gateway;
use crate::scenarios::Era;
use crate::system::Server;
use crate::{client, people, system};

const AGENTS: usize = 32;
const THINK_TIME: Duration = Duration::from_millis(5);
const DISTURB_EVERY: Duration = Duration::from_millis(500);
/// Long enough for faults to expire and kept-alive connections to close.
const SETTLE_TIME: Duration = Duration::from_secs(6);
const ERAS: [&str; 2] = ["modern", "legacy"];
const UPSTREAMS: [&str; 3] = ["modern", "legacy", "child"];
const FAULTS: &str = "timeout rate_limit drop latency status revoke tool_error lose_reply cut_stream slow_stream corrupt \
                      forget_session hide_tool";

/// Answers, by method and then by `result` or the reason of the error.
type Answers = BTreeMap<&'static str, BTreeMap<String, u64>>;

/// What the gateway holds at rest.
#[derive(Debug)]
struct Footprint {
    megabytes: f64,
    descriptors: usize,
    processes: usize,
}

struct Soak<'a> {
    testbed: &'a Testbed,
    gateway: Gateway,
    labs: [(SocketAddr, Option<Server>); 2],
    disturbances: usize,
    answers: Answers,
    /// The people's access tokens.
    tokens: Vec<String>,
    /// For each of [`FEATURES`], how often it was used, and how often it worked.
    uses: [(u64, u64); FEATURES.len()],
}

/// Runs the soak in five periods. The first fills caches and pools; after it, the gateway's footprint must not grow.
pub fn soak(testbed: &Testbed, length: Duration) -> Result<()> {
    let mut soak = Soak::start(testbed)?;
    let warm = soak.run_period(length / 5)?;
    let mut last = None;
    for _ in 0..4 {
        last = Some(soak.run_period(length / 5)?);
    }
    let last = last.context("nothing was measured")?;
    for (method, answers) in &soak.answers {
        let answered = answers.values().sum::<u64>();
        let recorded = soak.gateway.audited(method)?;
        println!("{method}: {answered} answered, {recorded} recorded {answers:?}");
        ensure!(answered == recorded, "the audit log does not account for every {method}");
        ensure!(answers.get("result").is_some_and(|results| results * 4 > answered), "too few of {method} worked");
    }
    for (feature, (used, worked)) in FEATURES.iter().zip(soak.uses) {
        println!("{}: {worked} of {used} calls worked", feature.name);
        ensure!(worked * 4 > used, "too few calls with {} worked", feature.name);
    }
    println!("The signed log is intact: {} rows verified.", soak.verify_log()?);
    ensure!(last.megabytes <= warm.megabytes * 1.1 + 8.0, "memory grew from {warm:?} to {last:?}");
    // The audit log's own files come and go.
    ensure!(last.descriptors <= warm.descriptors + 4, "descriptors grew from {warm:?} to {last:?}");
    ensure!(last.processes <= warm.processes, "processes grew from {warm:?} to {last:?}");
    println!("The soak passed, with {} disturbances.", soak.disturbances);
    Ok(())
}

impl<'a> Soak<'a> {
    fn start(testbed: &'a Testbed) -> Result<Self> {
        let [modern, legacy] = system::free_addresses()?;
        let labs = [(modern, Some(testbed.lab(modern, ERAS[0])?)), (legacy, Some(testbed.lab(legacy, ERAS[1])?))];
        let child = json!(["-c", testbed.cores.other.to_string(), testbed.binary, "lab", "--stdio"]);
        let tokens = people::fill(testbed.dir.path(), modern, features::PEOPLE)?;
        let gateway = testbed.gateway(&format!(
            "[upstreams.modern]\nmax_queued = 1000\ntimeout = '1s'\nurl = 'http://{modern}/mcp'\n\
             [upstreams.legacy]\nmax_queued = 1000\ntimeout = '1s'\nurl = 'http://{legacy}/mcp'\n\
             [upstreams.child]\nmax_queued = 1000\ntimeout = '1s'\ncommand = 'taskset'\nargs = {child}\n{}",
            features::settings(modern)
        ))?;
        Ok(Self { testbed, gateway, labs, disturbances: 0, answers: Answers::new(), tokens, uses: Default::default() })
    }

    /// Runs traffic and disturbances for `length`, lets the gateway settle, and measures its footprint.
    fn run_period(&mut self, length: Duration) -> Result<Footprint> {
        let end = Instant::now() + length;
        let (url, admin, tokens) = (self.gateway.url.clone(), self.gateway.admin, self.tokens.clone());
        let all = async move { tokio::try_join!(traffic(&url, end), use_features(&url, admin, &tokens, end)) };
        let traffic = std::thread::spawn(|| client::block_on(all));
        while Instant::now() < end && !traffic.is_finished() {
            self.disturb()?;
            std::thread::sleep(DISTURB_EVERY);
        }
        let (answers, uses) = traffic.join().ok().context("the traffic panicked")??;
        answers.iter().for_each(|(method, response)| self.note(method, response, 1));
        for (index, Uses { outcomes, worked }) in uses.into_iter().enumerate() {
            outcomes.iter().for_each(|(outcome, count)| self.note("tools/call", outcome, *count));
            self.uses[index].0 += outcomes.values().sum::<u64>();
            self.uses[index].1 += worked;
        }
        self.restart_labs()?;
        std::thread::sleep(SETTLE_TIME / 2);
        client::block_on(self.call_everything())?;
        std::thread::sleep(SETTLE_TIME);
        let pid = self.gateway.server.pid();
        let footprint = Footprint {
            megabytes: system::megabytes(pid, "RssAnon")?,
            descriptors: std::fs::read_dir(format!("/proc/{pid}/fd"))?.count(),
            processes: system::children(pid)?.len(),
        };
        let Footprint { megabytes, descriptors, processes } = footprint;
        let answered: u64 = self.answers.values().flat_map(BTreeMap::values).sum();
        println!("After {answered} requests: {megabytes:.1} MB, {descriptors} descriptors, {processes} processes.");
        Ok(footprint)
    }

    fn note(&mut self, method: &'static str, outcome: &str, count: u64) {
        *self.answers.entry(method).or_default().entry(outcome.into()).or_default() += count;
    }

    /// Holds the stored rows to their signed checkpoints, and returns how many there are.
    fn verify_log(&self) -> Result<u64> {
        let mut verify = system::pinned(self.testbed.cores.other, &self.testbed.binary);
        verify.args(["audit", "verify", "--json", "-c"]).arg(self.testbed.dir.path().join("toolweir.toml"));
        let output = verify.output()?;
        let said = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes)).concat();
        ensure!(output.status.success(), "the signed log fails its verification: {said}");
        let report: Value = serde_json::from_slice(&output.stdout)?;
        let verified = report["verified"].as_u64().filter(|rows| *rows > 0 && report["not_covered"] == 0);
        verified.with_context(|| format!("the checkpoints do not cover the log: {said}"))
    }

    fn disturb(&mut self) -> Result<()> {
        self.restart_labs()?;
        let round = self.disturbances / 6;
        let step = self.disturbances % 6;
        self.disturbances += 1;
        match step {
            1 => self.reconfigure(UPSTREAMS[round % UPSTREAMS.len()]),
            3 => self.kill_child(round),
            5 => {
                self.labs[round % ERAS.len()].1 = None;
                Ok(())
            }
            _ => self.add_fault(round * 3 + step / 2),
        }
    }

    fn restart_labs(&mut self) -> Result<()> {
        for ((address, server), era) in self.labs.iter_mut().zip(ERAS).filter(|((_, server), _)| server.is_none()) {
            *server = Some(self.testbed.lab(*address, era)?);
        }
        Ok(())
    }

    fn add_fault(&self, number: usize) -> Result<()> {
        let kind = FAULTS.split(' ').cycle().nth(number).unwrap_or_default();
        let mut fault = json!({"kind": kind, "ttl": "1s"});
        match kind {
            "hide_tool" => fault["tool"] = "greet".into(),
            _ => {
                fault["probability"] = 0.05.into();
                fault["seed"] = number.into();
            }
        }
        self.gateway.add_fault(&fault)
    }

    /// Changes one of the upstream's settings, which replaces it.
    fn reconfigure(&self, upstream: &str) -> Result<()> {
        let [path, draft] = ["toolweir.toml", "draft.toml"].map(|name| self.testbed.dir.path().join(name));
        let text = std::fs::read_to_string(&path)?;
        let setting = format!("[upstreams.{upstream}]\nmax_queued = ");
        let (before, after) = text.split_once(&setting).context("the setting is gone")?;
        let rest = after.trim_start_matches(|c: char| c.is_ascii_digit());
        std::fs::write(&draft, format!("{before}{setting}{}{rest}", 1000 + self.disturbances))?;
        Ok(std::fs::rename(draft, path)?)
    }

    fn kill_child(&self, number: usize) -> Result<()> {
        let is_lab =
            |pid: &i32| std::fs::read_to_string(format!("/proc/{pid}/cmdline")).is_ok_and(|it| it.contains("--stdio"));
        let labs: Vec<_> = system::children(self.gateway.server.pid())?.into_iter().filter(is_lab).collect();
        if let Some(pid) = labs.iter().cycle().nth(number).and_then(|pid| Pid::from_raw(*pid)) {
            // It may have just ended by itself.
            let _ = kill_process(pid, Signal::KILL);
        }
        Ok(())
    }

    /// Every upstream must work again for every key, which also leaves the same sessions open at each rest.
    async fn call_everything(&mut self) -> Result<()> {
        for key in 0..KEYS {
            let mut agent = Agent::connect(&self.gateway.url, key, Era::Modern).await?;
            for upstream in UPSTREAMS {
                for attempt in 1.. {
                    let response = agent.call(&format!("{upstream}__greet"), json!({"name": "Ann"})).await?;
                    self.note("tools/call", &outcome(&response), 1);
                    if response["result"].is_object() {
                        break;
                    }
                    ensure!(attempt < 20, "{upstream} has not recovered: {response}");
                    tokio::time::sleep(Duration::from_millis(500)).await;
                }
            }
        }
        Ok(())
    }
}

/// Runs the agents until `end`, and returns the method and outcome of every request.
async fn traffic(url: &str, end: Instant) -> Result<Vec<(&'static str, String)>> {
    let mut agents = JoinSet::new();
    for number in 0..AGENTS {
        let era = if number < AGENTS / 2 { Era::Modern } else { Era::Legacy };
        let mut agent = Agent::connect(url, number % KEYS, era).await?;
        agents.spawn(async move {
            let mut answers = Vec::new();
            for turn in (number..).take_while(|_| Instant::now() < end) {
                let (method, params) = request(turn);
                answers.push((method, outcome(&agent.ask(method, params).await?)));
                tokio::time::sleep(THINK_TIME).await;
            }
            Ok(answers)
        });
    }
    Ok(agents.join_all().await.into_iter().collect::<Result<Vec<_>>>()?.concat())
}

/// Runs an agent for each feature until `end`, while someone decides on approvals.
async fn use_features(url: &str, admin: SocketAddr, tokens: &[String], end: Instant) -> Result<Vec<Uses>> {
    let agents = try_join_all(FEATURES.iter().map(|feature| feature.exercise(url, tokens, end)));
    tokio::select! {
        uses = agents => uses,
        Err(error) = features::approve(admin) => Err(error),
    }
}

fn request(turn: usize) -> (&'static str, Value) {
    let (method, name, arguments) = match turn % 10 {
        0 => return ("tools/list", json!({})),
        1 => ("prompts/get", "summarize", json!({"text": "x".repeat(turn % 7 * 20_000)})),
        2 => ("tools/call", "slow_op", json!({"delay_ms": 20})),
        3 => ("tools/call", "delete_record", json!({"id": turn.to_string()})),
        4 => ("tools/call", "fail", json!({})),
        5 => ("tools/call", "no_such_tool", json!({})),
        _ => ("tools/call", "greet", json!({"name": turn.to_string()})),
    };
    let name = format!("{}__{name}", UPSTREAMS[turn % UPSTREAMS.len()]);
    (method, json!({"name": name, "arguments": arguments, "_meta": {"progressToken": turn}}))
}
