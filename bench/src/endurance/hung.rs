//! Whether calls that wait for one upstream slow down those to another.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tokio::task::JoinSet;

use super::{Testbed, agent::Agent};
use crate::gateway::Gateway;
use crate::scenarios::Era;
use crate::statistics::median;
use crate::{client, system};

const WAITING: u64 = 1000;
const CONNECTIONS: usize = 8;
const MAX_SLOWDOWN: f64 = 2.0;

pub fn hung(testbed: &Testbed, length: Duration, rounds: u32) -> Result<()> {
    let [hung, well] = system::free_addresses()?;
    let _labs = [testbed.lab(hung, "modern")?, testbed.lab(well, "modern")?];
    let gateway = testbed.gateway(&format!(
        "[upstreams.hung]\nurl = 'http://{hung}/mcp'\ntimeout = '10m'\n[upstreams.well]\nurl = 'http://{well}/mcp'\n"
    ))?;
    let mut alone = Vec::new();
    let mut beside = Vec::new();
    client::block_on(async {
        p99_micros(&gateway, Duration::from_secs(1)).await?;
        for _ in 0..rounds {
            alone.push(p99_micros(&gateway, length).await?);
            let mut agent = Agent::connect(&gateway.url, 1, Era::Modern).await?;
            let mut waiting = JoinSet::new();
            let params = json!({"name": "hung__slow_op", "arguments": {"delay_ms": 600_000}});
            (0..WAITING).for_each(|_| drop(waiting.spawn(agent.start("tools/call", params.clone()))));
            until_waiting(&gateway, WAITING).await?;
            beside.push(p99_micros(&gateway, length).await?);
            until_waiting(&gateway, WAITING).await.context("the hung calls ended early")?;
            drop(waiting);
            until_waiting(&gateway, 0).await?;
        }
        Ok(())
    })?;
    let [alone, beside] = [alone, beside].map(|values| median(values.into_iter()).unwrap_or_default());
    let slowdown = beside / alone;
    println!("p99 alone: {alone:.0} µs. Beside {WAITING} calls to a hung upstream: {beside:.0} µs ({slowdown:.2}x).");
    ensure!(slowdown <= MAX_SLOWDOWN, "that is over {MAX_SLOWDOWN}x");
    Ok(())
}

async fn until_waiting(gateway: &Gateway, calls: u64) -> Result<()> {
    for _ in 0..60 {
        tokio::time::sleep(Duration::from_millis(500)).await;
        if gateway.status().await?["upstreams"][0]["calls"] == calls {
            return Ok(());
        }
    }
    anyhow::bail!("the hung upstream never had {calls} calls: {}", gateway.status().await?["upstreams"])
}

async fn p99_micros(gateway: &Gateway, length: Duration) -> Result<f64> {
    let end = Instant::now() + length;
    let mut callers = JoinSet::new();
    for _ in 0..CONNECTIONS {
        let mut agent = Agent::connect(&gateway.url, 0, Era::Modern).await?;
        callers.spawn(async move {
            let mut times = Vec::new();
            while times.is_empty() || Instant::now() < end {
                let started = Instant::now();
                let response = agent.call("well__greet", json!({"name": "Ann"})).await?;
                times.push(started.elapsed());
                ensure!(response["result"].is_object(), "the healthy upstream's call failed: {response}");
            }
            Ok(times)
        });
    }
    let mut times = callers.join_all().await.into_iter().collect::<Result<Vec<_>>>()?.concat();
    times.sort();
    Ok(times[times.len() * 99 / 100].as_secs_f64() * 1e6)
}
