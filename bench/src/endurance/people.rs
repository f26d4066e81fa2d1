//! What a store full of people costs at the start, and while they do nothing.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;

use super::{Testbed, agent::Agent};
use crate::people::{self, ACCOUNTS, COUNT, TOKEN_LENGTH};
use crate::scenarios::Era;
use crate::statistics::median;
use crate::{client, gateway::Gateway, system};

const MAX_MILLIS: f64 = 1000.0;

pub fn people(testbed: &Testbed, rounds: u32) -> Result<()> {
    let [address] = system::free_addresses()?;
    let _lab = testbed.lab(address, "modern")?;
    let start = || testbed.gateway(&people::settings(address));
    let settled_megabytes = |gateway: &Gateway| {
        std::thread::sleep(Duration::from_secs(3));
        system::megabytes(gateway.server.pid(), "VmRSS")
    };
    let empty = settled_megabytes(&start()?)?;
    let tokens = people::fill(testbed.dir.path(), address, COUNT)?;

    let (mut millis, mut megabytes) = (Vec::new(), Vec::new());
    for token in tokens.iter().rev().take(rounds as usize) {
        let started = Instant::now();
        let gateway = start()?;
        let tool = format!("{}__greet", people::upstream_name(0));
        let reply = client::block_on(async {
            Agent::holding(&gateway.url, token.clone(), Era::Modern).await?.call(&tool, json!({"name": "Ada"})).await
        })?;
        millis.push(started.elapsed().as_secs_f64() * 1e3);
        ensure!(reply["result"]["content"][0]["text"] == "Hello, Ada!", "the first call got {reply}");
        megabytes.push(settled_megabytes(&gateway)?);
    }
    let [millis, full] = [millis, megabytes].map(|values| median(values.into_iter()).unwrap_or_default());
    let each = (full - empty) * 1e3 / COUNT as f64;
    println!("{COUNT} people with {ACCOUNTS} accounts each, and tokens of {TOKEN_LENGTH} characters:");
    println!("The first call with a person's own account is answered {millis:.0} ms after the start.");
    println!("Memory with an empty store: {empty:.1} MB. With them idle: {full:.1} MB, or {each:.1} KB for each.");
    ensure!(millis <= MAX_MILLIS, "the start takes over {MAX_MILLIS} ms");
    Ok(())
}
