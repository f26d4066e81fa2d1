//! Whether large replies stay within `max_buffered`, and the memory of large requests goes back to the system.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;
use tokio::task::JoinSet;

use super::bulk::{ROW, array};
use super::heavy::{self, HeavyCaller, SOURCES, Skimmed, call};
use super::{KEYS, Testbed, verdict};
use crate::{client, system};

const CALLERS: usize = 30;
const MAX_BUFFERED: usize = 256 << 20;
const MAX_PEAK_MEGABYTES: f64 = MAX_BUFFERED as f64 * 1.25 / 1e6;
const REQUEST_BYTES: usize = 15 << 20;
const MAX_RESTING_MEGABYTES: f64 = 60.0;
const RESTS_WITHIN: Duration = Duration::from_secs(15);

pub fn memory(testbed: &Testbed, rounds: u32) -> Result<()> {
    let (_bulk, _, upstreams) = heavy::upstreams(testbed)?;
    println!("| Input | Memory | Target | |\n|---|---|---|---|");
    let mut missed = Vec::new();
    for source in SOURCES {
        if peak_under_replies(testbed, &upstreams, source, rounds)? > MAX_PEAK_MEGABYTES {
            missed.push(format!("replies from {source} take over {MAX_PEAK_MEGABYTES:.0} MB"));
        }
    }
    if rest_after_requests(testbed, &upstreams)? >= MAX_RESTING_MEGABYTES {
        missed.push(format!("memory is not under {MAX_RESTING_MEGABYTES} MB after {RESTS_WITHIN:?}"));
    }
    ensure!(missed.is_empty(), "{}", missed.join("; "));
    Ok(())
}

fn peak_under_replies(testbed: &Testbed, upstreams: &str, source: &str, rounds: u32) -> Result<f64> {
    let gateway = testbed.gateway(&format!("[limits]\nmax_buffered = {MAX_BUFFERED}\n{upstreams}"))?;
    let mut callers = callers(&gateway.url);
    if source == "sse" {
        callers = callers.into_iter().map(HeavyCaller::streaming).collect();
    }
    let replies = client::block_on(all_at_once(&callers, call(&format!("{source}__give"), "").into(), rounds))?;
    let (served, refused): (Vec<_>, Vec<_>) = replies.into_iter().partition(Skimmed::has_rows);
    for reply in &refused {
        ensure!(reply.start.contains("overloaded"), "{source} gave neither rows nor `overloaded`: {}", reply.start);
    }
    let peak = system::megabytes(gateway.server.pid(), "VmHWM")?;
    let (served, refused) = (served.len(), refused.len());
    println!(
        "| {CALLERS} callers of 60 MiB replies from {source}: {served} served, {refused} refused \
         | {peak:.0} MB at most | {MAX_PEAK_MEGABYTES:.0} MB | {} |",
        verdict(peak <= MAX_PEAK_MEGABYTES)
    );
    ensure!(served > 0, "a gateway that serves none would look small");
    Ok(peak)
}

/// The callers' connections stay open during the rest.
fn rest_after_requests(testbed: &Testbed, upstreams: &str) -> Result<f64> {
    let gateway = testbed.gateway(upstreams)?;
    let megabytes = |field| system::megabytes(gateway.server.pid(), field);
    let (idle, callers) = (megabytes("VmRSS")?, callers(&gateway.url));
    client::block_on(async {
        for reply in all_at_once(&callers, call("json__take", &array(ROW, REQUEST_BYTES)).into(), 1).await? {
            ensure!(reply.start.contains("Taken."), "a large request got {}", reply.start);
        }
        let started = Instant::now();
        while megabytes("VmRSS")? >= MAX_RESTING_MEGABYTES && started.elapsed() < RESTS_WITHIN {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        let (peak, resting, waited) = (megabytes("VmHWM")?, megabytes("VmRSS")?, started.elapsed());
        println!(
            "| {CALLERS} requests of 15 MiB | {idle:.0} MB before, {peak:.0} MB at most, {resting:.0} MB after {waited:.1?} \
             | Under {MAX_RESTING_MEGABYTES} MB within {RESTS_WITHIN:?} | {} |",
            verdict(resting < MAX_RESTING_MEGABYTES)
        );
        Ok(resting)
    })
}

fn callers(url: &str) -> Vec<HeavyCaller> {
    (0..CALLERS).map(|number| HeavyCaller::with_key(url, number % KEYS)).collect()
}

/// Each caller sends `body` so many times, one after the other.
async fn all_at_once(callers: &[HeavyCaller], body: Bytes, times: u32) -> Result<Vec<Skimmed>> {
    let mut running = JoinSet::new();
    for (caller, body) in callers.iter().map(|caller| (caller.clone(), body.clone())) {
        running.spawn(async move {
            let mut replies = Vec::new();
            for _ in 0..times {
                replies.push(caller.post(body.clone()).await?);
            }
            Ok(replies)
        });
    }
    Ok(running.join_all().await.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}
