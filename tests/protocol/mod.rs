//! All of MCP through the gateway, in every pair of eras and on every transport.

mod bad_input;
mod batches;
mod calls;
mod changes;
mod exact_bytes;
mod questions;
mod resources;
mod tasks;

use std::ops::Deref;

use crate::rig::*;

const CANCELLED: &str = "notifications/cancelled";
const PROGRESS: &str = "notifications/progress";
const LOG: &str = "notifications/message";

const KINDS: [(&str, Era, Transport); 5] = [
    ("http", Era::Modern, Transport::Json),
    ("stdio", Era::Modern, Transport::Stdio),
    ("legacy-http", Era::Legacy, Transport::Json),
    ("legacy-stdio", Era::Legacy, Transport::Stdio),
    ("old-sse", Era::Legacy, Transport::OldSse),
];

struct Upstream {
    name: &'static str,
    era: Era,
    transport: Transport,
    mock: Mock,
}

impl Upstream {
    /// A tool's or a prompt's name on `/mcp`.
    fn named(&self, name: &str) -> String {
        format!("{}__{name}", self.name)
    }

    fn uri(&self, uri: &str) -> String {
        format!("toolweir://{}/{uri}", self.name)
    }
}

impl Deref for Upstream {
    type Target = Mock;

    fn deref(&self) -> &Mock {
        &self.mock
    }
}

/// One gateway in front of the same server in each era and on each transport.
async fn fleet(
    script: impl Fn(MockBuilder, Era) -> MockBuilder,
    configure: impl FnOnce(Setup) -> Setup,
) -> (Rig, [Upstream; 5]) {
    let upstreams = KINDS.map(|(name, era, transport)| {
        let mock = script(Mock::builder(era).transport(transport), era).start();
        Upstream { name, era, transport, mock }
    });
    let setup = upstreams.iter().fold(Rig::builder(), |setup, upstream| setup.upstream(upstream.name, upstream));
    let rig = configure(setup.standard_keys()).start().await;
    for upstream in &upstreams {
        let client = rig.client_at(&format!("/mcp/{}", upstream.name), Era::Modern, "writer").await;
        until("the lists", async || client.request("tools/list", json!({})).await.json()["error"].is_null()).await;
    }
    (rig, upstreams)
}

/// Each client era with each upstream. Says which, for a failing test's output.
fn pairs(upstreams: &[Upstream]) -> impl Iterator<Item = (Era, &Upstream)> {
    let all = upstreams.iter().flat_map(|upstream| Era::BOTH.map(|era| (era, upstream)));
    all.inspect(|(era, upstream)| println!("{era:?} client, upstream {}", upstream.name))
}

pub async fn capable_client(rig: &Rig, era: Era, key: &str, capabilities: Value) -> Client {
    Client::new(era, &rig.url("/mcp")).bearer(&secret(key)).capabilities(capabilities).connect().await
}

fn with_everything(mock: MockBuilder) -> MockBuilder {
    let capabilities = json!({
        "tools": {"listChanged": true}, "prompts": {"listChanged": true}, "logging": {}, "completions": {},
        "resources": {"listChanged": true, "subscribe": true},
    });
    mock.describe("capabilities", capabilities)
}
