//! Whether one caller's large or slow requests delay another's small ones on the same worker.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use serde_json::json;

use super::bulk::{ROW, array};
use super::heavy::{self, HeavyCaller, Skimmed, call};
use super::{Testbed, agent::Agent, verdict};
use crate::gateway::{self, Gateway};
use crate::scenarios::Era;
use crate::{client, system};

const MAX_P99: Duration = Duration::from_millis(20);
/// The other caller's calls are due at this interval, so a stall counts for each call that it delays.
const INTERVAL: Duration = Duration::from_millis(5);
/// Just under `limits.max_request`.
const REQUEST_BYTES: usize = (16 << 20) - 16_384;
/// Just under the size at which a request leaves its worker.
const LARGEST_ON_WORKER: usize = 380 << 10;
const HEAVY_KEY: &str = "tw_bench_heavy";

struct Case {
    name: &'static str,
    body: fn() -> String,
    is_answered: fn(&Skimmed) -> bool,
}

const fn taken(name: &'static str, body: fn() -> String) -> Case {
    Case { name, body, is_answered: |reply| reply.start.contains("Taken.") }
}

const fn given(name: &'static str, body: fn() -> String) -> Case {
    Case { name, body, is_answered: Skimmed::has_rows }
}

const CASES: [Case; 16] = [
    taken("16 MiB of small values", || call("json__take", &array("0", REQUEST_BYTES))),
    taken("16 MiB of nested values", || call("json__take", &array("[[[[[[[[0]]]]]]]]", REQUEST_BYTES))),
    taken("16 MiB to a child", || call("stdio__take", &array(ROW, REQUEST_BYTES))),
    taken("16 MiB, searched and captured", || call("careful__take", &array(ROW, REQUEST_BYTES))),
    taken("16 MiB in a batch of 100", || batch(&call("json__take", &array("0", REQUEST_BYTES / 100 - 200)))),
    taken("380 KiB under a condition", || call("counted__take", &array(ROW, LARGEST_ON_WORKER))),
    taken("380 KiB, searched and captured", || call("careful__take", &array(ROW, LARGEST_ON_WORKER))),
    taken("A slow schema", || call("json__check", &array("0", 64 << 10))),
    Case {
        name: "A slow condition",
        body: || call("pairs__take", &array("0", 64 << 10)),
        is_answered: |reply| reply.start.contains("condition_failed"),
    },
    given("A 60 MiB reply as JSON", || call("json__give", "")),
    given("A 60 MiB reply as SSE", || call("sse__give", "")),
    given("A 60 MiB reply from a child", || call("stdio__give", "")),
    given("A 60 MiB reply from a REST API", || call("rest__give", "")),
    given("A 60 MiB reply, masked, redacted and captured", || call("careful__give", "")),
    given("A 60 MiB reply in a batch", || format!("[{}]", call("json__give", ""))),
    Case {
        name: "A list of 5,000 tools",
        body: || r#"{"jsonrpc":"2.0","id":1,"method":"tools/list"}"#.into(),
        is_answered: |reply| reply.bytes > 10_000_000,
    },
];

fn batch(element: &str) -> String {
    let numbered = |id| element.replacen(r#""id":1"#, &format!(r#""id":{id}"#), 1);
    format!("[{}]", (1..=100).map(numbered).collect::<Vec<_>>().join(","))
}

pub fn fairness(testbed: &Testbed, length: Duration) -> Result<()> {
    let [lab] = system::free_addresses()?;
    let _lab = testbed.lab(lab, "modern")?;
    let (_bulk, bulk, sources) = heavy::upstreams(testbed)?;
    let gateway = testbed.gateway(&format!(
        "{sources}[upstreams.light]\nurl = 'http://{lab}/mcp'\n\
         [upstreams.many]\nurl = 'http://{bulk}/many'\n\
         [upstreams.pairs]\nurl = 'http://{bulk}/json'\n\
         [upstreams.counted]\nurl = 'http://{bulk}/json'\n\
         [upstreams.careful]\nurl = 'http://{bulk}/json'\nheaders.Authorization = 'Bearer Zq3xV8mK2pL9wR4tY7nB1cD6'\n\
         redact = ['secrets', 'cards', 'iban', 'ssn', 'email']\nredact_arguments = ['secrets', 'cards']\n\
         capture = {{ arguments = true, results = true }}\n\
         [grants.plain]\nupstreams = ['json', 'sse', 'stdio', 'rest', 'many', 'careful']\n\
         [grants.pairs]\nupstreams = ['pairs']\nwhen = 'args.rows.all(a, args.rows.all(b, a == b))'\n\
         [grants.counted]\nupstreams = ['counted']\nwhen = '!(1 in args.rows)'\n\
         [keys.heavy]\nhash = 'sha256:{}'\ngrants = ['plain', 'pairs', 'counted']\n",
        gateway::hash(HEAVY_KEY)
    ))?;
    println!(
        "| The heavy caller | Its calls | The worker's CPU for each | The helpers' | The other's p99 | Its worst | Under 20 ms |"
    );
    println!("|---|--:|--:|--:|--:|--:|---|");
    let end = Instant::now() + length;
    let [p99, worst] = client::block_on(time_other(&gateway.url, || Instant::now() >= end))?;
    println!("| Is silent | | | | {p99:.1?} | {worst:.1?} | |");
    let mut missed = Vec::new();
    for case in &CASES {
        if run(case, &gateway, length).context(case.name)? >= MAX_P99 {
            missed.push(case.name);
        }
    }
    ensure!(missed.is_empty(), "the other caller's p99 is not under {MAX_P99:?} beside: {}", missed.join("; "));
    Ok(())
}

/// Prints the case's row, and returns the other caller's p99.
fn run(case: &Case, gateway: &Gateway, length: Duration) -> Result<Duration> {
    let body = Bytes::from((case.body)());
    let call_until = async |end| {
        let caller = HeavyCaller::new(&gateway.url, HEAVY_KEY.into());
        let mut calls = 0;
        while calls == 0 || Instant::now() < end {
            let reply = caller.post(body.clone()).await?;
            ensure!((case.is_answered)(&reply), "the reply has {} bytes: {}", reply.bytes, reply.start);
            calls += 1;
        }
        Ok(calls)
    };
    let (times, calls) = std::thread::scope(|scope| {
        let heavy = scope.spawn(|| {
            rustix::process::nice(heavy::NICENESS)?;
            client::block_on(call_until(Instant::now() + length))
        });
        (client::block_on(time_other(&gateway.url, || heavy.is_finished())), heavy.join())
    });
    let ([p99, worst], calls) = (times?, calls.ok().context("the heavy caller panicked")??);

    // One more call, with nobody beside it, shows which threads do its work.
    let cpu = |threads| system::cpu_of_threads(gateway.server.pid(), threads);
    let before = [cpu("gateway-")?, cpu("helper")?];
    client::block_on(call_until(Instant::now()))?;
    let [worker, helpers] = [cpu("gateway-")? - before[0], cpu("helper")? - before[1]];
    let verdict = verdict(p99 < MAX_P99);
    println!("| {} | {calls} | {worker:.1?} | {helpers:.1?} | {p99:.1?} | {worst:.1?} | {verdict} |", case.name);
    Ok(p99)
}

/// The p99 and the worst time of small calls, each from when it was due.
async fn time_other(url: &str, is_over: impl Fn() -> bool) -> Result<[Duration; 2]> {
    let mut agent = Agent::connect(url, 0, Era::Modern).await?;
    let mut schedule = tokio::time::interval(INTERVAL);
    let mut times = Vec::new();
    while times.is_empty() || !is_over() {
        let due = schedule.tick().await;
        let response = agent.call("light__greet", json!({"name": "Ann"})).await?;
        times.push(due.elapsed());
        ensure!(response["result"].is_object(), "the other caller's call failed: {response}");
    }
    // Calls that are overdue at the end count with what they have waited so far.
    let behind = schedule.tick().await.elapsed();
    times.extend(std::iter::successors(Some(behind), |wait| wait.checked_sub(INTERVAL)));
    times.sort();
    Ok([times[times.len() * 99 / 100], times[times.len() - 1]])
}
