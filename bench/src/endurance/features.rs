//! The soak's agents that each use one feature, and the person who approves.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::agent::Agent;
use crate::scenarios::Era;
use crate::{gateway, people};

/// How many people call by turns.
pub const PEOPLE: usize = 8;
const ASKER_KEY: &str = "tw_bench_asker";
const THINK_TIME: Duration = Duration::from_millis(20);
/// The store keeps each request for approval for an hour, which at a faster pace would look like a leak.
const DECIDE_EVERY: Duration = Duration::from_millis(500);

enum Who {
    Key,
    People,
    /// A key whose every call needs approval.
    Asker,
}

pub struct Feature {
    pub name: &'static str,
    who: Who,
    /// What follows `/mcp`.
    path: &'static str,
    /// The tool and the arguments of the call in a turn.
    call: fn(usize) -> (String, Value),
    /// What a result holds when the feature has worked.
    proof: &'static str,
}

/// No response may hold it, whatever goes wrong.
const REDACTED: &str = "ann@example.com";

pub static FEATURES: [Feature; 8] = [
    Feature {
        name: "people's tokens",
        who: Who::People,
        path: "",
        call: |_| ("legacy__greet".into(), json!({"name": "Ann"})),
        proof: "Hello, Ann!",
    },
    Feature {
        name: "own accounts",
        who: Who::People,
        path: "",
        call: |turn| (people::upstream_name(turn % people::ACCOUNTS) + "__greet", json!({"name": "Ann"})),
        proof: "Hello, Ann!",
    },
    Feature {
        name: "approvals",
        who: Who::Asker,
        path: "",
        call: |_| ("modern__delete_record".into(), json!({"id": fastrand::u64(..).to_string()})),
        proof: "Deleted record",
    },
    Feature {
        name: "redaction",
        who: Who::Key,
        path: "",
        call: |_| ("redacted__greet".into(), json!({"name": REDACTED})),
        proof: "Hello, [redacted:email]!",
    },
    Feature {
        name: "a REST API",
        who: Who::Key,
        path: "",
        call: |_| ("rest__getInvoice".into(), json!({"id": 2})),
        proof: "Grace",
    },
    Feature {
        name: "tool search",
        who: Who::Key,
        path: "/_search",
        call: |_| ("search_tools".into(), json!({"query": "weather forecast", "upstream": "modern"})),
        proof: "modern__get_forecast",
    },
    Feature {
        name: "calls of found tools",
        who: Who::Key,
        path: "/_search",
        call: |_| ("call_read_tool".into(), json!({"name": "modern__greet", "arguments": {"name": "Ann"}})),
        proof: "Hello, Ann!",
    },
    Feature {
        name: "large calls",
        who: Who::Key,
        path: "",
        call: |turn| {
            let tool = ["modern__greet", "legacy__greet", "child__greet"][turn % 3];
            (tool.into(), json!({"name": "x".repeat(500_000) + "Ann"}))
        },
        proof: "xAnn!",
    },
];

/// What the features need, beside the upstreams `modern`, `legacy` and `child`. `lab` is the first of those.
pub fn settings(lab: SocketAddr) -> String {
    format!(
        "[upstreams.redacted]\ntimeout = '1s'\nurl = 'http://{lab}/mcp'\nredact = ['secrets', 'email']\n\
         [upstreams.rest]\ntimeout = '1s'\nurl = 'http://{lab}/rest'\nopenapi = 'http://{lab}/rest/openapi.yaml'\n\
         [approvals]\nwait = '3s'\n\
         [grants.ask]\nupstreams = ['modern']\naccess = 'write'\napproval = true\n\
         [keys.asker]\nhash = 'sha256:{}'\ngrants = ['ask']\n{}",
        gateway::hash(ASKER_KEY),
        // A `timeout` fault holds a call for its upstream's whole timeout, and the agents give up before the default.
        people::settings(lab).replace("oauth.per_caller", "timeout = '1s'\noauth.per_caller")
    )
}

/// How many calls ended in each way, and how many of them showed the feature at work.
#[derive(Default)]
pub struct Uses {
    pub outcomes: BTreeMap<String, u64>,
    pub worked: u64,
}

impl Feature {
    /// Calls until `end`. `tokens` are the people's.
    pub async fn exercise(&self, url: &str, tokens: &[String], end: Instant) -> Result<Uses> {
        let credentials = match self.who {
            Who::Key => &[gateway::key(0)],
            Who::People => tokens,
            Who::Asker => &[ASKER_KEY.into()],
        };
        let mut agents = Vec::new();
        for credential in credentials {
            agents.push(Agent::holding(&format!("{url}{}", self.path), credential.clone(), Era::Modern).await?);
        }
        let mut uses = Uses::default();
        for turn in (0..).take_while(|_| Instant::now() < end) {
            let (tool, arguments) = (self.call)(turn);
            let response = agents[turn % credentials.len()].call(&tool, arguments).await?;
            let text = response.to_string();
            ensure!(!text.contains(REDACTED), "{tool} let through what it should redact: {text}");
            uses.worked += u64::from(response["result"].is_object() && text.contains(self.proof));
            *uses.outcomes.entry(super::agent::outcome(&response)).or_default() += 1;
            tokio::time::sleep(THINK_TIME).await;
        }
        Ok(uses)
    }
}

/// Rejects every fourth request and approves the others. It returns only with an error.
pub async fn approve(admin: SocketAddr) -> Result<()> {
    let mut verdicts = ["approve", "approve", "approve", "reject"].into_iter().cycle();
    loop {
        tokio::time::sleep(DECIDE_EVERY).await;
        let pending = gateway::admin(admin, "approvals", None).await?.json()?;
        for (request, verdict) in pending["items"].as_array().into_iter().flatten().zip(&mut verdicts) {
            let path = format!("approvals/{}/{verdict}", request["id"].as_str().unwrap_or_default());
            let reply = gateway::admin(admin, &path, Some("{}".into())).await?;
            // A reload may have withdrawn the request meanwhile.
            ensure!(matches!(reply.status, 200 | 409), "cannot {verdict} a call: {}", reply.describe());
        }
    }
}
