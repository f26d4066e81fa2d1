//! An MCP client that hides nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde_json::{Value, json};

use super::request::{Pool, pool};
use super::{Era, Request, Stream, meta_key};

/// Makes correct requests of its era, which a test may then spoil. Ids count up from 1; the handshake uses 0.
#[derive(Clone)]
pub struct Client {
    pub era: Era,
    /// The legacy session id, sent with every request.
    pub session: Option<String>,
    /// The result of `initialize`, after [`Client::connect`] in the legacy era.
    pub server: Value,
    url: String,
    revision: String,
    capabilities: Value,
    headers: Vec<(String, String)>,
    last_id: Arc<AtomicU64>,
    pool: Pool,
}

impl Client {
    pub fn new(era: Era, url: &str) -> Client {
        Client {
            era,
            session: None,
            server: Value::Null,
            url: url.into(),
            revision: era.revision().into(),
            capabilities: json!({}),
            headers: Vec::new(),
            last_id: Arc::default(),
            pool: pool(),
        }
    }

    /// The same client, session and all, at another URL.
    pub fn at(&self, url: &str) -> Client {
        Client { url: url.into(), ..self.clone() }
    }

    pub fn revision(self, revision: &str) -> Client {
        Client { revision: revision.into(), ..self }
    }

    pub fn capabilities(self, capabilities: Value) -> Client {
        Client { capabilities, ..self }
    }

    /// A header for every request.
    pub fn header(mut self, name: &str, value: &str) -> Client {
        self.headers.push((name.into(), value.into()));
        self
    }

    pub fn bearer(self, token: &str) -> Client {
        self.header("authorization", &format!("Bearer {token}"))
    }

    /// Does the era's handshake, if it has one.
    pub async fn connect(mut self) -> Client {
        if self.era == Era::Legacy {
            let reply = self.initialize().await;
            self.session = reply.header("mcp-session-id").map(String::from);
            self.server = reply.result();
            self.revision = self.server["protocolVersion"].as_str().unwrap().into();
            self.notify("notifications/initialized", json!({})).await.expect_status(202);
        }
        self
    }

    pub fn initialize(&self) -> Request {
        let params = json!({"protocolVersion": self.revision, "capabilities": self.capabilities, "clientInfo": info()});
        let message = json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params});
        self.post(message.to_string()).without("mcp-protocol-version").without("mcp-session-id")
    }

    pub fn call(&self, tool: &str, arguments: Value) -> Request {
        self.request("tools/call", json!({"name": tool, "arguments": arguments}))
    }

    pub fn request(&self, method: &str, mut params: Value) -> Request {
        if self.era == Era::Modern {
            let meta = &mut params["_meta"];
            meta[meta_key("protocolVersion")] = json!(self.revision);
            meta[meta_key("clientCapabilities")] = self.capabilities.clone();
            meta[meta_key("clientInfo")] = info();
        }
        self.notify(method, params).id(self.last_id.fetch_add(1, Ordering::Relaxed) + 1)
    }

    pub fn notify(&self, method: &str, params: Value) -> Request {
        let request = self.post(json!({"jsonrpc": "2.0", "method": method, "params": params}).to_string());
        if self.era == Era::Legacy {
            return request;
        }
        let name = match method {
            "tools/call" | "prompts/get" => params["name"].as_str(),
            "resources/read" => params["uri"].as_str(),
            _ => params["taskId"].as_str(),
        };
        let request = request.header("mcp-method", method);
        match name {
            Some(name) => request.header("mcp-name", &header_value(name)),
            None => request,
        }
    }

    /// Answers a request that the server sent.
    pub fn answer(&self, request: &Value, result: Value) -> Request {
        self.post(json!({"jsonrpc": "2.0", "id": request["id"], "result": result}).to_string())
    }

    /// Any bytes, with the headers that do not depend on them.
    pub fn post(&self, body: impl Into<Bytes>) -> Request {
        self.http("POST").header("content-type", "application/json").body(body)
    }

    /// A request with no body: `client.http("DELETE")`.
    pub fn http(&self, method: &str) -> Request {
        let mut request = Request::on(self.pool.clone(), method, &self.url)
            .header("accept", "application/json, text/event-stream")
            .header("mcp-protocol-version", &self.revision);
        if let Some(session) = &self.session {
            request = request.header("mcp-session-id", session);
        }
        self.headers.iter().fold(request, |request, (name, value)| request.header(name, value))
    }

    /// Opens the era's stream of list changes and of updates to `resources`: the GET stream, or
    /// `subscriptions/listen` with its acknowledgement already taken.
    pub async fn listen(&self, resources: &[&str]) -> Stream {
        if self.era == Era::Legacy {
            let stream = self.http("GET").header("accept", "text/event-stream").stream().await;
            assert_eq!(stream.status, 200);
            for uri in resources {
                self.request("resources/subscribe", json!({"uri": uri})).await.result();
            }
            return stream;
        }
        let wanted = json!({"toolsListChanged": true, "promptsListChanged": true, "resourcesListChanged": true,
                            "resourceSubscriptions": resources});
        let mut stream = self.request("subscriptions/listen", json!({"notifications": wanted})).stream().await;
        assert_eq!(stream.next().await["method"], "notifications/subscriptions/acknowledged");
        stream
    }

    /// The tools' definitions, from all pages.
    pub async fn tools(&self) -> Vec<Value> {
        let mut tools = Vec::new();
        let mut params = json!({});
        loop {
            let page = self.request("tools/list", params).await.result();
            tools.extend_from_slice(page["tools"].as_array().unwrap());
            let Some(cursor) = page["nextCursor"].as_str() else { return tools };
            params = json!({"cursor": cursor});
        }
    }

    pub async fn tool_names(&self) -> Vec<String> {
        self.tools().await.iter().map(|tool| tool["name"].as_str().unwrap().into()).collect()
    }
}

fn info() -> Value {
    json!({"name": "rig", "version": "1"})
}

fn header_value(text: &str) -> String {
    let plain = text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) && text.trim() == text;
    if plain && !text.starts_with("=?base64?") {
        return text.into();
    }
    format!("=?base64?{}?=", BASE64_STANDARD.encode(text))
}
