//! An MCP client that keeps its connections.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};

use crate::client::Reply;
use crate::gateway;
use crate::scenarios::Era;

/// A request that takes longer counts as unanswered.
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Agent {
    http: Client<HttpConnector, Full<Bytes>>,
    url: String,
    credential: String,
    era: Era,
    session: Option<String>,
    last_id: u64,
}

impl Agent {
    pub async fn connect(url: &str, key: usize, era: Era) -> Result<Self> {
        Self::holding(url, gateway::key(key), era).await
    }

    pub async fn holding(url: &str, credential: String, era: Era) -> Result<Self> {
        let mut tcp = HttpConnector::new();
        tcp.set_nodelay(true);
        let http = Client::builder(TokioExecutor::new()).build(tcp);
        let mut agent = Self { http, url: url.into(), credential, era, session: None, last_id: 0 };
        if era == Era::Legacy {
            let params = json!({"protocolVersion": era.revision(), "capabilities": {}, "clientInfo": info()});
            agent.session = Reply::read(agent.start("initialize", params).await?).await?.session;
        }
        Ok(agent)
    }

    pub async fn call(&mut self, tool: &str, arguments: Value) -> Result<Value> {
        self.ask("tools/call", json!({"name": tool, "arguments": arguments})).await
    }

    /// Sends a request and returns its JSON-RPC response, be that a result or an error. Any other reply fails.
    pub async fn ask(&mut self, method: &str, params: Value) -> Result<Value> {
        let exchange = async { Reply::read(self.start(method, params).await?).await };
        let reply = tokio::time::timeout(REPLY_TIMEOUT, exchange)
            .await
            .with_context(|| format!("{method} got no answer"))??;
        let response = reply.json()?;
        let is_answer = response["result"].is_object() || response["error"].is_object();
        ensure!(is_answer && response["id"] == self.last_id, "{method} got no response: {}", reply.describe());
        Ok(response)
    }

    /// Sends the request when it is first polled.
    pub fn start(
        &mut self,
        method: &str,
        mut params: Value,
    ) -> impl Future<Output = Result<http::Response<Incoming>>> + use<> {
        let mut request = http::Request::post(&self.url)
            .header("authorization", format!("Bearer {}", self.credential))
            .header("content-type", "application/json")
            .header("accept", "application/json, text/event-stream")
            .header("mcp-protocol-version", self.era.revision());
        if let Some(session) = &self.session {
            request = request.header("mcp-session-id", session);
        }
        if self.era == Era::Modern {
            request = request.header("mcp-method", method);
            if let Some(name) = params["name"].as_str() {
                request = request.header("mcp-name", name);
            }
            let meta = &mut params["_meta"];
            meta["io.modelcontextprotocol/protocolVersion"] = self.era.revision().into();
            meta["io.modelcontextprotocol/clientCapabilities"] = json!({});
            meta["io.modelcontextprotocol/clientInfo"] = info();
        }
        self.last_id += 1;
        let body = json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params});
        let http = self.http.clone();
        let request = request.body(body.to_string().into());
        async move { Ok(http.request(request?).await?) }
    }
}

/// `result`, or the reason of the error.
pub fn outcome(response: &Value) -> String {
    response.get("error").map_or("result", |error| error["data"]["reason"].as_str().unwrap_or("error")).into()
}

fn info() -> Value {
    json!({"name": "bench", "version": "1"})
}
