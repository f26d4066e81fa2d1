//! The requests of a scenario, and the check of one reply in full.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::client::{self, Headers, Reply};
use crate::scenarios::{Era, Policy, Scenario, Transport, Work};
use crate::{payload, relays};

/// Stands where `load.lua` puts an id of the same width.
const ID: &str = "100000000";

#[derive(Clone, Copy, PartialEq)]
pub enum Peer {
    Nginx,
    Toolweir,
    Other,
}

/// What `load.lua` sends, and what it demands of each reply.
pub struct Plan {
    pub requests: String,
    pub status: u16,
    pub text: &'static str,
    pub least_bytes: usize,
}

pub struct Caller<'a> {
    pub scenario: &'a Scenario,
    pub peer: Peer,
    pub url: &'a str,
    pub headers: Headers,
}

pub fn method(scenario: &Scenario) -> &'static str {
    match scenario.work {
        Work::Call => "tools/call",
        Work::Read => "resources/read",
        Work::List => "tools/list",
    }
}

impl Caller<'_> {
    /// Does the handshake, checks one reply against the mock's payload, and lays the load out.
    pub fn plan(mut self) -> Result<Plan> {
        let scenario = self.scenario;
        self.open()?;
        let listed = self.listed_name()?;
        // A growth row spreads its calls over all that grew; the others keep one key on one tool.
        let spread = |count: usize| if count >= 200 && self.peer != Peer::Other { count } else { 1 };
        let (upstreams, tools, keys) = (spread(scenario.upstreams), spread(scenario.tools), spread(scenario.keys));
        let upstreams = if tools > 1 { scenario.upstreams } else { upstreams };
        let request = |index: usize| {
            let tool = payload::tool_name(index / upstreams % tools);
            let name =
                listed.clone().unwrap_or_else(|| format!("{}__{tool}", relays::upstream_name(index % upstreams)));
            self.work(&name, index % keys)
        };

        let (status, text) = match (self.peer, scenario.policy) {
            (Peer::Toolweir, Policy::Denied) => (200, "not_granted"),
            (Peer::Toolweir, Policy::RateLimited) => (429, "rate_limited"),
            _ => (200, payload::MARK),
        };
        // The first call uses a rate limit up.
        self.send(request(0))?;
        let reply = self.send(request(0))?;
        ensure!(reply.status == status && reply.body.contains(text), "{}", reply.describe());
        if text == payload::MARK {
            self.check(&reply).with_context(|| reply.describe())?;
        }
        let uri: http::Uri = self.url.parse()?;
        let requests = (0..keys.max(upstreams * tools)).map(|index| wire(&uri, request(index))).collect();
        // Ids and counters in a reply vary in width.
        Ok(Plan { requests, status, text, least_bytes: reply.body.len().saturating_sub(32) })
    }

    fn check(&self, reply: &Reply) -> Result<()> {
        let (scenario, message) = (self.scenario, reply.json()?);
        ensure!(message["id"] == ID.parse::<u64>()?, "the id changed");
        let (got, sent) = (&message["result"], payload::result(scenario));
        let intact = match scenario.work {
            Work::Call => ["content", "structuredContent"].iter().all(|member| got[member] == sent[member]),
            Work::Read => got["contents"][0]["text"] == sent["contents"][0]["text"],
            Work::List => {
                let upstreams = if self.peer == Peer::Toolweir { scenario.upstreams } else { 1 };
                reply.body.matches(payload::MARK).count() >= scenario.tools * upstreams
            }
        };
        ensure!(intact, "the result is not the mock's");
        let progress = reply.body.matches("notifications/progress").count();
        ensure!(scenario.transport != Transport::Sse || progress == payload::PROGRESS_EVENTS, "progress was lost");
        Ok(())
    }

    fn open(&mut self) -> Result<()> {
        if self.scenario.client == Era::Modern {
            return Ok(());
        }
        let info = json!({"name": "bench", "version": "1"});
        let params = json!({"protocolVersion": Era::Legacy.revision(), "capabilities": {}, "clientInfo": info});
        let session = self.send(self.message("initialize", params, 0))?.session;
        self.headers.extend(session.map(|id| ("mcp-session-id".into(), id)));
        let initialized = json!({"jsonrpc": "2.0", "method": "notifications/initialized"});
        self.send((self.message("", json!({}), 0).0, initialized.to_string())).map(drop)
    }

    /// What the peer calls the resource or tool, where only its list can tell.
    fn listed_name(&self) -> Result<Option<String>> {
        let (method, pointer) = match (self.peer, self.scenario.work) {
            (_, Work::Read) => ("resources/list", "/result/resources/0/uri"),
            (Peer::Other, Work::Call) => ("tools/list", "/result/tools/0/name"),
            _ => return Ok(None),
        };
        let reply = self.send(self.message(method, json!({}), 0))?;
        let name = reply.json()?.pointer(pointer).and_then(Value::as_str).map(String::from);
        name.with_context(|| format!("{method} is empty: {}", reply.describe())).map(Some)
    }

    fn work(&self, name: &str, key: usize) -> (Headers, String) {
        let scenario = self.scenario;
        let call = |arguments: Value| {
            let mut params = json!({"name": name, "arguments": arguments});
            if scenario.transport == Transport::Sse {
                params["_meta"]["progressToken"] = json!(ID);
            }
            self.message(method(scenario), params, key)
        };
        match scenario.work {
            Work::Call => call(scenario.request.arguments(|empty| call(empty).1.len())),
            Work::Read => self.message(method(scenario), json!({"uri": name}), key),
            Work::List => self.message(method(scenario), json!({}), key),
        }
    }

    fn message(&self, method: &str, mut params: Value, key: usize) -> (Headers, String) {
        let (era, mut headers) = (self.scenario.client, self.headers.clone());
        let mut add = |name: &str, value: &str| headers.push((name.into(), value.into()));
        add("accept", "application/json, text/event-stream");
        add("mcp-protocol-version", era.revision());
        if self.peer != Peer::Other {
            let credential = if self.scenario.policy == Policy::Token { crate::jwt::token() } else { relays::key(key) };
            add("authorization", &format!("Bearer {credential}"));
        }
        if era == Era::Modern {
            add("mcp-method", method);
            params["name"].as_str().or(params["uri"].as_str()).inspect(|name| add("mcp-name", name));
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = json!(era.revision());
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = json!({});
        }
        let params = self.scenario.request.write(&params);
        (headers, format!(r#"{{"jsonrpc":"2.0","id":{ID},"method":"{method}","params":{params}}}"#))
    }

    fn send(&self, (headers, body): (Headers, String)) -> Result<Reply> {
        client::send(self.url, &headers, Some(body))
    }
}

/// A request as `load.lua` reads it: byte 2 where an id goes, byte 1 at the end.
fn wire(uri: &http::Uri, (headers, body): (Headers, String)) -> String {
    let headers: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    format!(
        "POST {} HTTP/1.1\r\nhost: {}\r\ncontent-type: application/json\r\ncontent-length: {}\r\n{headers}\r\n{}\u{1}",
        uri.path_and_query().map_or("/", |path| path.as_str()),
        uri.authority().map_or("", |authority| authority.as_str()),
        body.len(),
        body.replace(ID, "\u{2}"),
    )
}
