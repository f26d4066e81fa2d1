//! How soon the bridge answers its first call, and what it adds to each.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{Testbed, agent::Agent};
use crate::scenarios::Era;
use crate::statistics::median;
use crate::{client, system};

const STARTS: usize = 21;
const CALLS: usize = 2000;
const MAX_START_MILLIS: f64 = 10.0;
const MAX_ADDED_MILLIS: f64 = 0.3;

pub fn bridge(testbed: &Testbed) -> Result<()> {
    let [address] = system::free_addresses()?;
    let _lab = testbed.lab(address, "modern")?;
    let url = format!("http://{address}/mcp");
    let mut starts = Vec::new();
    let mut direct = Vec::new();
    let mut bridged = Vec::new();
    for _ in 0..STARTS {
        let started = Instant::now();
        let mut bridge = Bridge::spawn(testbed, &url)?;
        bridge.call()?;
        starts.push(started.elapsed());
    }
    let mut bridge = Bridge::spawn(testbed, &url)?;
    client::block_on(async {
        let mut agent = Agent::connect(&url, 0, Era::Modern).await?;
        // The two kinds of call alternate, so that a drift in the machine's speed affects both alike.
        for _ in 0..CALLS {
            let started = Instant::now();
            let response = agent.call("greet", json!({"name": "Ann"})).await?;
            direct.push(started.elapsed());
            ensure!(response["result"].is_object(), "the direct call failed: {response}");
            let started = Instant::now();
            bridge.call()?;
            bridged.push(started.elapsed());
        }
        Ok(())
    })?;
    let [start, direct, bridged] = [starts, direct, bridged]
        .map(|times| median(times.iter().map(|time| time.as_secs_f64() * 1e3)).unwrap_or_default());
    println!(
        "Start to first answer: {start:.1} ms. A call: {direct:.3} ms direct, {bridged:.3} ms through the bridge."
    );
    ensure!(start <= MAX_START_MILLIS, "the start takes over {MAX_START_MILLIS} ms");
    ensure!(bridged - direct <= MAX_ADDED_MILLIS, "it adds over {MAX_ADDED_MILLIS} ms");
    Ok(())
}

struct Bridge {
    child: Child,
    answers: BufReader<ChildStdout>,
    request: String,
}

impl Bridge {
    fn spawn(testbed: &Testbed, url: &str) -> Result<Self> {
        let mut command = Command::new(&testbed.binary);
        let mut child = command.args(["bridge", "--url", url]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let meta = json!({
            "io.modelcontextprotocol/protocolVersion": Era::Modern.revision(),
            "io.modelcontextprotocol/clientCapabilities": {},
        });
        let params = json!({"name": "greet", "arguments": {"name": "Ann"}, "_meta": meta});
        let request = format!("{}\n", json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}));
        Ok(Self { answers: BufReader::new(child.stdout.take().context("it has no output")?), child, request })
    }

    fn call(&mut self) -> Result<()> {
        self.child.stdin.as_mut().context("it has no input")?.write_all(self.request.as_bytes())?;
        let mut line = String::new();
        self.answers.read_line(&mut line)?;
        ensure!(line.parse::<Value>()?["result"].is_object(), "the call through the bridge failed: {line}");
        Ok(())
    }
}

impl Drop for Bridge {
    /// `wait` closes the bridge's input, which makes it exit.
    fn drop(&mut self) {
        _ = self.child.wait();
    }
}
