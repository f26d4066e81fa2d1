//! An upstream under test, and ways to call it.

use std::{sync::Arc, time::Duration};

use mcp::{ClientInfo, Edits, Message};
use serde_json::Value;
use tokio::sync::mpsc;
use toolweir_upstream::{Call, Event, Exchange, Failure, Fault, Notice, Peer, Upstream};

const PATIENCE: Duration = Duration::from_secs(30);

pub struct Rig {
    pub upstream: Arc<Upstream>,
    pub notices: mpsc::Receiver<Notice>,
}

impl Rig {
    pub fn new(config: config::Upstream) -> Self {
        let (sender, notices) = mpsc::channel(1);
        let limits = config::Limits { max_reply: 1 << 20, ..Default::default() };
        let upstream = Upstream::new(Arc::new(config), &limits, sender).unwrap();
        tokio::spawn(upstream.clone().supervise());
        Self { upstream, notices }
    }

    pub async fn send(&self, caller: &str, tool: &str, fault: Option<Fault>) -> Result<Exchange, Failure> {
        let params = format!("{{\"name\":\"{tool}\",\n\"_meta\":{{\"progressToken\":\"theirs\"}}}}");
        let request = Message::parse(mcp::rpc::request("1", mcp::Method::CallTool, &params)).unwrap();
        let (caller, headers) = (caller.into(), Default::default());
        let call =
            Call { request: &request, edits: Edits::new(), name: Some(tool), headers, peer: peer(&caller), fault };
        soon(self.upstream.send(call)).await
    }

    pub async fn call(&self, caller: &str, tool: &str) -> Result<Value, Failure> {
        finish(self.send(caller, tool, None).await?).await
    }

    pub async fn notice(&mut self, wanted: impl Fn(&Notice) -> bool) -> Notice {
        loop {
            let notice = soon(self.notices.recv()).await.unwrap();
            if wanted(&notice) {
                return notice;
            }
        }
    }
}

pub fn peer(caller: &Arc<str>) -> Peer<'_> {
    Peer { caller, client: ClientInfo::default() }
}

pub fn json(message: &Message) -> Value {
    serde_json::from_str(message.text()).unwrap()
}

/// The response.
pub async fn finish(mut exchange: Exchange) -> Result<Value, Failure> {
    loop {
        if let Event::Response(response) = soon(exchange.next()).await? {
            return Ok(json(&response));
        }
    }
}

/// Also proves that the future can go to another thread.
pub async fn soon<T>(work: impl Future<Output = T> + Send) -> T {
    tokio::time::timeout(PATIENCE, work).await.expect("it took too long")
}

pub async fn until(condition: impl Fn() -> bool + Sync) {
    soon(async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    })
    .await;
}
