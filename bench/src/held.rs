//! Calls that wait for a person's approval while others are timed.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::gateway::{self, Gateway};
use crate::scenarios::Era;
use crate::{client, interrupt, payload};

const CALLS: usize = 5000;
const KEY: &str = "tw_bench_held";

pub fn settings() -> String {
    format!(
        "[approvals]\nwait = '1h'\nmax_pending = {CALLS}\n[grants.ask]\nupstreams = ['up*']\napproval = true\n\
         [keys.held]\nhash = 'sha256:{}'\ngrants = ['ask']",
        gateway::hash(KEY)
    )
}

/// Each call has a connection and a request of its own, and is sent progress.
pub fn open(gateway: &Gateway) -> Result<Vec<TcpStream>> {
    let url: http::Uri = gateway.url.parse()?;
    let host = url.authority().context("the gateway's URL has no host")?.as_str();
    let (name, revision) =
        (format!("{}__{}", gateway::upstream_name(0), payload::tool_name(0)), Era::Modern.revision());
    let hold = |number: usize| {
        interrupt::check()?;
        let meta = json!({
            "progressToken": number,
            "io.modelcontextprotocol/protocolVersion": revision,
            "io.modelcontextprotocol/clientCapabilities": {},
        });
        let params =
            json!({"name": name, "arguments": {"repo": "acme/web", "query": number.to_string()}, "_meta": meta});
        let body = json!({"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params}).to_string();
        let request = format!(
            "POST /mcp HTTP/1.1\r\nhost: {host}\r\nauthorization: Bearer {KEY}\r\ncontent-type: application/json\r\n\
             accept: application/json, text/event-stream\r\nmcp-protocol-version: {revision}\r\n\
             mcp-method: tools/call\r\nmcp-name: {name}\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        );
        let mut connection = TcpStream::connect(host)?;
        connection.set_read_timeout(Some(Duration::from_secs(30)))?;
        connection.write_all(request.as_bytes())?;
        let mut lines = BufReader::new(&connection).lines().map_while(Result::ok);
        ensure!(lines.any(|line| line.contains("notifications/progress")), "call {number} was not held");
        Ok(connection)
    };
    (0..CALLS).map(hold).collect()
}

/// Fails unless they are all still held, since a gateway that had let them go would look cheap.
pub fn evidence(gateway: &Gateway) -> Result<Option<String>> {
    if gateway.held.is_empty() {
        return Ok(None);
    }
    let held = client::block_on(gateway.status())?["load"]["held"].take();
    ensure!(held == CALLS, "the gateway holds {held} of the {CALLS} calls");
    Ok(Some(format!("{held} calls waited for approval throughout")))
}
