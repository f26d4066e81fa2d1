//! The connection test: connect, shake hands and list the tools, once.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use mcp::{Document, ListKind, Revision};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};

use crate::{
    acting::Acting,
    backend::mcp::StderrTail,
    common::{Failure, FailureKind, within},
    credentials::Credentials,
    net::Origin,
    upstream::Upstream,
};

/// The time limit for all stages together. The upstream's own time limits hold too.
const TIME_LIMIT: Duration = Duration::from_mins(1);
/// How long the session or child gets to end before it is killed.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);

/// A step of the test.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    /// Opening a connection, TLS included, or starting the child.
    #[default]
    Connect,
    /// The handshake, or reading a REST API's description.
    Initialize,
    Tools,
}

/// How a test went. Its text may be the server's, with secrets and control characters taken out.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Probe {
    pub ok: bool,
    /// The last stage that was begun: on failure, the one that failed.
    pub stage: Stage,
    /// `modern` or `legacy`.
    pub era: Option<String>,
    pub protocol: Option<Revision>,
    /// The name and version that the server gives.
    pub server: Option<String>,
    pub timings: Timings,
    pub tools: Vec<ProbedTool>,
    /// The operations of a REST API that cannot be tools, each with its reason.
    #[serde(default)]
    pub left_out: Vec<String>,
    pub cause: Option<String>,
    /// A child's last lines, on failure.
    pub stderr: Vec<String>,
}

/// How long each stage took. A stage that was not begun has no time.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Timings {
    pub connect_ms: Option<f64>,
    pub initialize_ms: Option<f64>,
    pub tools_ms: Option<f64>,
    pub total_ms: f64,
}

/// A tool that the test found.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ProbedTool {
    pub name: String,
    pub description: String,
    /// The server's own `readOnlyHint`.
    pub read_only: bool,
}

/// Reaches the server as the gateway would, on a connection or child of its own, which is gone on return.
pub async fn probe(config: Arc<config::Upstream>, limits: &config::Limits, acting: &Acting) -> Probe {
    let upstream = match Upstream::new(config, limits, acting.book.clone(), drop) {
        Ok(upstream) => upstream,
        Err(error) => return Probe { cause: Some(error.to_string()), ..Probe::default() },
    };
    upstream.dispatcher.health.is_muted.store(true, Relaxed);
    let mut run = Run { upstream: &upstream, begun: vec![Instant::now()], probe: Probe::default() };
    let outcome = within(TIME_LIMIT, run.stages(acting)).await;
    let probe = run.conclude(outcome);
    if !probe.ok || timeout(SHUTDOWN_TIMEOUT, upstream.shutdown()).await.is_err() {
        upstream.abort();
        upstream.shutdown().await;
    }
    probe
}

struct Run<'a> {
    upstream: &'a Upstream,
    /// When each stage so far began.
    begun: Vec<Instant>,
    probe: Probe,
}

impl Run<'_> {
    async fn stages(&mut self, acting: &Acting) -> Result<(), Failure> {
        let Upstream { backend, credentials, .. } = self.upstream;
        if !backend.origins().is_empty() {
            Origin::reach_any(backend.origins()).await?;
            self.begun.push(Instant::now());
        }
        let (owner, description) = self.upstream.open_as(acting).await?;
        if let Some(rest) = backend.rest() {
            rest.check_credential(acting.caller.as_ref().map(|_| Acting::CALLER)).await?;
            self.probe.left_out = rest.unused_base().into_iter().chain(rest.left_out()).collect();
        } else {
            self.probe.protocol = Some(description.revision);
            self.probe.era = Some(if description.revision.is_modern() { "modern" } else { "legacy" }.into());
        }
        self.note_start_of_child();
        self.begun.push(Instant::now());
        self.probe.server = description.server_info.as_deref().and_then(|info| server_of(credentials, info));
        let listing = self.upstream.list(ListKind::Tools, owner.as_ref()).await?;
        self.probe.tools = listing.items.iter().filter_map(|tool| tool_of(credentials, tool.get())).collect();
        Ok(())
    }

    fn last_child(&self) -> Option<StderrTail> {
        self.upstream.backend.sessions()?.connector.last_child.lock().clone()
    }

    /// A child is started by the handshake.
    fn note_start_of_child(&mut self) {
        if self.begun.len() == 1 {
            self.begun.extend(self.last_child().map(|child| child.started));
        }
    }

    fn conclude(mut self, outcome: Result<(), Failure>) -> Probe {
        self.note_start_of_child();
        let stage = [Stage::Connect, Stage::Initialize, Stage::Tools][self.begun.len() - 1];
        let end = Instant::now();
        self.begun.push(end);
        let ms = |from: Instant, to: Instant| (to - from).as_micros() as f64 / 1000.0;
        let [connect_ms, initialize_ms, tools_ms] =
            [0, 1, 2].map(|stage| Some(ms(*self.begun.get(stage)?, *self.begun.get(stage + 1)?)));
        let timings = Timings { connect_ms, initialize_ms, tools_ms, total_ms: ms(self.begun[0], end) };
        let Err(failure) = outcome else { return Probe { ok: true, stage, timings, ..self.probe } };
        let stderr = self.last_child().map(|child| child.lines()).unwrap_or_default();
        // A failed handshake is worded for calls, to which it means an upstream that cannot be reached.
        let is_outage = failure.kind == FailureKind::Unreachable && stage > Stage::Connect;
        let cause = if is_outage && !failure.cause.is_empty() { failure.cause } else { failure.to_string() };
        Probe { stage, timings, cause: Some(cause), stderr, ..self.probe }
    }
}

fn server_of(credentials: &Credentials, info: &str) -> Option<String> {
    let info = Document::shallow(info).ok()?;
    let name = info.root().text_of("name")?;
    let version = info.root().text_of("version").unwrap_or_default();
    Some(credentials.clean(format!("{name} {version}").as_bytes()))
}

fn tool_of(credentials: &Credentials, tool: &str) -> Option<ProbedTool> {
    let tool: serde_json::Value = serde_json::from_str(tool).ok()?;
    Some(ProbedTool {
        name: credentials.clean(tool["name"].as_str()?.as_bytes()),
        description: credentials.clean(tool["description"].as_str().unwrap_or_default().as_bytes()),
        read_only: tool["annotations"]["readOnlyHint"] == true,
    })
}
