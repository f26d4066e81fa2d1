//! What an open stream costs while nothing happens on it.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;

use super::{KEYS, Testbed, agent::Agent};
use crate::scenarios::Era;
use crate::{client, system};

const MAX_KILOBYTES: f64 = 50.0;

pub fn idle_streams(testbed: &Testbed, count: u32) -> Result<()> {
    let [address] = system::free_addresses()?;
    let _lab = testbed.lab(address, "modern")?;
    let gateway = testbed.gateway(&format!("[upstreams.lab]\nurl = 'http://{address}/mcp'\n"))?;
    let settled_megabytes = async || {
        tokio::time::sleep(Duration::from_secs(2)).await;
        system::megabytes(gateway.server.pid(), "VmRSS")
    };
    let (before, after) = client::block_on(async {
        let before = settled_megabytes().await?;
        let mut streams = Vec::new();
        for key in 0..KEYS {
            let mut agent = Agent::connect(&gateway.url, key, Era::Modern).await?;
            for _ in (key..count as usize).step_by(KEYS) {
                let params = json!({"notifications": {"toolsListChanged": true}});
                streams.push(agent.start("subscriptions/listen", params).await?);
            }
        }
        let after = settled_megabytes().await?;
        let open = &gateway.status().await?["load"]["streams"];
        ensure!(*open == count, "the gateway holds {open} of the {count} streams");
        Ok((before, after))
    })?;
    let each = (after - before) * 1e3 / f64::from(count);
    println!("Memory idle: {before:.1} MB. With {count} idle streams: {after:.1} MB, or {each:.1} KB for each.");
    ensure!(each <= MAX_KILOBYTES, "that is over {MAX_KILOBYTES} KB");
    Ok(())
}
