//! A caller with very large requests and replies, and a gateway in front of [`bulk`] for it to call.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use serde_json::json;

use super::{Testbed, bulk};
use crate::gateway;
use crate::system::{self, Server};

/// The heavy caller and its upstream share a core with whatever is timed beside them, and must give way to it.
pub const NICENESS: i32 = 10;
const REPLY_TIMEOUT: Duration = Duration::from_mins(5);
const KEPT_BYTES: usize = 1024;

/// The upstreams that give a large reply, one for each way in which it can come.
pub const SOURCES: [&str; 4] = ["json", "sse", "stdio", "rest"];

/// Starts [`bulk`], and returns it with its address and the tables of [`SOURCES`].
pub fn upstreams(testbed: &Testbed) -> Result<(Server, SocketAddr, String)> {
    let [address] = system::free_addresses()?;
    let (runner, niceness) = (std::env::current_exe()?, NICENESS.to_string());
    let mut command = system::pinned(testbed.cores.other, "nice");
    command.args(["-n", &niceness]).arg(&runner).args(["--serve-bulk", "--mock", &address.to_string()]);
    let server = Server::spawn(&mut command, &testbed.dir.path().join("bulk.log"))?.listening(address)?;
    let child = json!(["-c", testbed.cores.other.to_string(), "nice", "-n", niceness, runner, "--serve-bulk"]);
    let sources = [
        format!("url = 'http://{address}/json'"),
        format!("url = 'http://{address}/sse'"),
        format!("command = 'taskset'\nargs = {child}"),
        format!("url = 'http://{address}/rest'\nopenapi = 'http://{address}/openapi.json'\nmax_result = '64MiB'"),
    ];
    let table = |(name, source)| format!("[upstreams.{name}]\ntimeout = '5m'\n{source}\n");
    Ok((server, address, SOURCES.into_iter().zip(sources).map(table).collect()))
}

/// A call with `rows`, which is raw JSON. With no `_meta` it is in 2025-03-26, the one revision that has batches.
pub fn call(tool: &str, rows: &str) -> String {
    let arguments = if rows.is_empty() { String::new() } else { format!(r#""rows":{rows}"#) };
    format!(
        r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"name":"{tool}","arguments":{{{arguments}}}}}}}"#
    )
}

/// It keeps its connections.
#[derive(Clone)]
pub struct HeavyCaller {
    http: Client<HttpConnector, Full<Bytes>>,
    url: String,
    key: String,
    accept: &'static str,
}

/// What is kept of a reply.
pub struct Skimmed {
    pub start: String,
    pub bytes: usize,
}

impl Skimmed {
    /// Whether it is all of `give`'s rows. Redaction makes them a little shorter.
    pub fn has_rows(&self) -> bool {
        self.bytes > bulk::REPLY_BYTES / 2
    }
}

impl HeavyCaller {
    pub fn new(url: &str, key: String) -> Self {
        let http = Client::builder(TokioExecutor::new()).build_http();
        Self { http, url: url.into(), key, accept: "application/json, text/event-stream" }
    }

    pub fn with_key(url: &str, key: usize) -> Self {
        Self::new(url, gateway::key(key))
    }

    /// Has every reply sent as a stream of events.
    pub fn streaming(self) -> Self {
        Self { accept: "text/event-stream", ..self }
    }

    pub async fn post(&self, body: Bytes) -> Result<Skimmed> {
        let request = http::Request::post(&self.url)
            .header("authorization", format!("Bearer {}", self.key))
            .header("content-type", "application/json")
            .header("accept", self.accept);
        let exchange = async {
            let mut reply = self.http.request(request.body(body.into())?).await?.into_body();
            let (mut start, mut bytes) = (Vec::new(), 0);
            while let Some(frame) = reply.frame().await {
                let data = frame?.into_data().unwrap_or_default();
                start.extend(data.iter().take(KEPT_BYTES - start.len()));
                bytes += data.len();
            }
            Ok(Skimmed { start: String::from_utf8_lossy(&start).into(), bytes })
        };
        tokio::time::timeout(REPLY_TIMEOUT, exchange).await.context("a large call got no answer")?
    }
}
