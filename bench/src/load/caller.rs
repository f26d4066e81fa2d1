//! The requests of a scenario, and the check of one reply in full.

use anyhow::{Context, Result, ensure};
use http::HeaderMap;
use serde_json::{Value, json};

use super::Target;
use super::plan::{ID, Plan, Template};
use crate::client::{Headers, Reply};
use crate::scenarios::{Era, Operation, Policy, Scenario, Setup, Shape, Transport};
use crate::{gateway, payload, people};

/// What the load is sent to, which decides the credentials, the tools' names and the expected replies.
#[derive(Clone, Copy, PartialEq)]
pub enum Peer {
    Nginx,
    Toolweir,
    Other,
}

pub struct Caller {
    pub scenario: &'static Scenario,
    pub peer: Peer,
    pub target: Target,
    pub headers: Headers,
    pub credentials: Vec<String>,
}

impl Caller {
    /// Does the handshake, checks one reply against the mock's payload, and lays the load out.
    pub(super) async fn plan(&mut self) -> Result<Plan> {
        let scenario = self.scenario;
        self.open().await?;
        let listed = self.listed_name().await?;
        // A scenario with many keys, tools or upstreams spreads its calls over them; the others keep one key on one
        // tool.
        let spread = |count: usize| if count >= 200 && self.peer != Peer::Other { count } else { 1 };
        let upstreams = spread(scenario.upstreams);
        let tools = spread(scenario.tools);
        let keys = spread(scenario.keys);
        let upstreams = if tools > 1 { scenario.upstreams } else { upstreams };
        let upstream_name =
            if scenario.setup == Setup::OwnAccount { people::upstream_name } else { gateway::upstream_name };
        let request = |index: usize| {
            let tool = payload::tool_name(index / upstreams % tools);
            let name = listed.clone().unwrap_or_else(|| format!("{}__{tool}", upstream_name(index % upstreams)));
            self.work(&name, index % keys)
        };

        let (status, text) = match (self.peer, scenario.policy) {
            (Peer::Toolweir, Policy::Denied) => (200, "not_granted"),
            (Peer::Toolweir, Policy::RateLimited) => (429, "rate_limited"),
            _ => (200, payload::END_MARKER),
        };
        // One call goes first to use up a rate limit, so that the next is answered as those of the load will be.
        self.send(request(0)).await?;
        let reply = self.send(request(0)).await?;
        ensure!(reply.status == status && reply.body.contains(text), "{}", reply.describe());
        if text == payload::END_MARKER {
            self.check(&reply).with_context(|| reply.describe())?;
        }
        let mut probes = 2;
        if self.peer == Peer::Toolweir && scenario.request.shape == Shape::Rows {
            self.prove_schema_is_checked(request(0)).await?;
            probes += 1;
        }
        let requests = (0..keys.max(upstreams * tools)).map(request);
        let template = |(headers, body): (Headers, String)| Ok(Template::new(self.header_map(&headers)?, &body));
        let requests = requests.map(template).collect::<Result<_>>()?;
        // Ids and counters in a reply vary in width.
        Ok(Plan { requests, probes, status, text, min_bytes: reply.body.len().saturating_sub(32) })
    }

    /// Shows that arguments are really validated. The gateway forwards a call that is too costly to validate, and that
    /// would make it look fast.
    async fn prove_schema_is_checked(&self, (headers, body): (Headers, String)) -> Result<()> {
        let (before, after) = body.rsplit_once(r#""state":""#).context("the arguments have no rows")?;
        let reply = self.send((headers, format!(r#"{before}"state":"not-{after}"#))).await?;
        ensure!(reply.json()?["result"]["isError"] == true, "a wrong last row passed: {}", reply.describe());
        Ok(())
    }

    fn check(&self, reply: &Reply) -> Result<()> {
        let scenario = self.scenario;
        let message = reply.json()?;
        ensure!(message["id"] == ID.parse::<u64>()?, "the id changed");
        let got = &message["result"];
        let sent = payload::result(scenario);
        let intact = match scenario.work {
            Operation::Search if self.peer == Peer::Toolweir => got["structuredContent"]["tools"][4].is_object(),
            Operation::Call if self.peer == Peer::Toolweir && scenario.setup == Setup::Redact => {
                ["content", "structuredContent"]
                    .map(|it| (got[it].to_string(), sent[it].to_string()))
                    .iter()
                    .all(|(got, sent)| differs_only_in_markers(got, sent))
            }
            Operation::Call | Operation::Search => {
                ["content", "structuredContent"].iter().all(|member| got[member] == sent[member])
            }
            Operation::Read => got["contents"][0]["text"] == sent["contents"][0]["text"],
            Operation::List => {
                let upstreams = if self.peer == Peer::Toolweir { scenario.upstreams } else { 1 };
                reply.body.matches(payload::END_MARKER).count() >= scenario.tools * upstreams
            }
        };
        ensure!(intact, "the result is not the mock's");
        let progress = reply.body.matches("notifications/progress").count();
        ensure!(scenario.transport != Transport::Sse || progress == payload::PROGRESS_EVENTS, "progress was lost");
        Ok(())
    }

    async fn open(&mut self) -> Result<()> {
        if self.scenario.client == Era::Modern {
            return Ok(());
        }
        let info = json!({"name": "bench", "version": "1"});
        let params = json!({"protocolVersion": Era::Legacy.revision(), "capabilities": {}, "clientInfo": info});
        let session = self.send(self.message("initialize", params, 0)).await?.session;
        self.headers.extend(session.map(|id| ("mcp-session-id".into(), id)));
        let initialized = json!({"jsonrpc": "2.0", "method": "notifications/initialized"});
        self.send((self.message("", json!({}), 0).0, initialized.to_string())).await.map(drop)
    }

    /// What the peer calls the resource or tool, where only its list can tell.
    async fn listed_name(&self) -> Result<Option<String>> {
        let (method, pointer) = match (self.peer, self.scenario.work) {
            (_, Operation::Read) => ("resources/list", "/result/resources/0/uri"),
            (Peer::Other, Operation::Call) => ("tools/list", "/result/tools/0/name"),
            _ => return Ok(None),
        };
        let reply = self.send(self.message(method, json!({}), 0)).await?;
        let name = reply.json()?.pointer(pointer).and_then(Value::as_str).map(String::from);
        name.with_context(|| format!("{method} is empty: {}", reply.describe())).map(Some)
    }

    fn work(&self, name: &str, key: usize) -> (Headers, String) {
        let scenario = self.scenario;
        let call = |arguments: Value| {
            let mut params = json!({"name": name, "arguments": arguments});
            if scenario.behind_search {
                params = json!({"name": "call_read_tool", "arguments": params});
            }
            if scenario.transport == Transport::Sse {
                params["_meta"]["progressToken"] = json!(ID);
            }
            self.message(scenario.work.method(), params, key)
        };
        match scenario.work {
            Operation::Call => call(scenario.request.arguments(|empty| call(empty).1.len())),
            Operation::Read => self.message(scenario.work.method(), json!({"uri": name}), key),
            Operation::List => self.message(scenario.work.method(), json!({}), key),
            Operation::Search => {
                let params = json!({"name": "search_tools", "arguments": {"query": payload::QUERY}});
                self.message(scenario.work.method(), params, key)
            }
        }
    }

    fn message(&self, method: &str, mut params: Value, key: usize) -> (Headers, String) {
        let era = self.scenario.client;
        let mut headers = self.headers.clone();
        let mut add = |name: &str, value: &str| headers.push((name.into(), value.into()));
        add("accept", "application/json, text/event-stream");
        add("mcp-protocol-version", era.revision());
        if self.peer != Peer::Other {
            add("authorization", &format!("Bearer {}", self.credentials[key]));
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

    fn header_map(&self, headers: &Headers) -> Result<HeaderMap> {
        let host = self.target.host().map(|host| ("host", host));
        let given = headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let all = host.into_iter().chain([("content-type", "application/json")]).chain(given);
        all.map(|(name, value)| Ok((name.parse::<http::HeaderName>()?, value.parse()?))).collect()
    }

    async fn send(&self, (headers, body): (Headers, String)) -> Result<Reply> {
        let request = (self.header_map(&headers)?, body.into());
        let mut reply = Vec::new();
        let head = self.target.post(&mut self.target.connect().await?, request, &mut reply).await?;
        Reply::new(&head, reply)
    }
}

/// Whether `got` is `sent` with a short stretch gone wherever it has a marker.
fn differs_only_in_markers(got: &str, sent: &str) -> bool {
    const LONGEST_MATCH: usize = 128;
    let mut rest = sent;
    let is_in_order = got.split("[redacted:").enumerate().all(|(index, piece)| {
        let piece = if index == 0 { piece } else { piece.split_once(']').map_or(piece, |(_, after)| after) };
        // The marker for a number brings quotes of its own.
        let piece = piece.trim_matches(['"', '\\']);
        let found = rest.find(piece).filter(|at| *at <= LONGEST_MATCH);
        found.inspect(|at| rest = &rest[at + piece.len()..]).is_some()
    });
    is_in_order && rest.is_empty()
}
