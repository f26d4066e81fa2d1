//! How soon an edit to a file with many keys is in force.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;

use super::{Testbed, agent::Agent};
use crate::client;
use crate::gateway;
use crate::scenarios::Era;
use crate::statistics::median;

const KEYS: usize = 10_000;
const MAX_MILLIS: f64 = 1000.0;

pub fn reload(testbed: &Testbed, rounds: u32) -> Result<()> {
    let dir = testbed.dir.path();
    let mut keys = gateway::keys(KEYS, "")?;
    let settings = format!("[grants.bench]\nupstreams = ['*']\n{keys}");
    let gateway = testbed.configured(&settings)?;
    let [path, draft] = ["toolweir.toml", "draft.toml"].map(|name| dir.join(name));
    let mut millis = Vec::new();
    for new in KEYS..KEYS + rounds as usize {
        let more = gateway::keys(new + 1, "")?;
        std::fs::write(&draft, std::fs::read_to_string(&path)? + &more[keys.len()..])?;
        keys = more;
        let started = Instant::now();
        std::fs::rename(&draft, &path)?;
        client::block_on(async {
            let mut agent = Agent::connect(&gateway.url, new, Era::Modern).await?;
            while agent.start("tools/list", json!({})).await?.status() != 200 {
                ensure!(started.elapsed() < Duration::from_mins(1), "the new key never worked");
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            Ok(())
        })?;
        millis.push(started.elapsed().as_secs_f64() * 1e3);
    }
    let millis = median(millis.into_iter()).unwrap_or_default();
    println!("With {KEYS} keys, a new one works {millis:.0} ms after the file is saved.");
    ensure!(millis <= MAX_MILLIS, "that is over {MAX_MILLIS} ms");
    Ok(())
}
