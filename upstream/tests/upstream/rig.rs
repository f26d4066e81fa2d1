//! An upstream under test, and ways to call it.

use std::{
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use mcp::{ClientInfo, Edits, Message, Method};
use policy::{Access, Action, Caller, Decision, Effect, Kind, Policy};
use serde_json::Value;
use tokio::sync::mpsc;
use toolweir_upstream::{Call, Event, Exchange, Failure, Notice, Peer, Permit, Topic, Upstream};

const PATIENCE: Duration = Duration::from_secs(30);
pub const TOOL: Kind = Kind::Tool { access: Access::Read };

/// The keys `ann`, `bob` and `eve`, which may use everything.
static POLICY: LazyLock<Policy> = LazyLock::new(|| {
    let all = || config::Globs::new(["*"]).unwrap();
    let grant = config::Grant { name: "all".into(), upstreams: all(), ..Default::default() };
    let key = |name: &str| {
        let hash = config::KeyHash::of(name);
        let key = config::Key { name: name.into(), hash, grants: vec!["all".into()], ..Default::default() };
        (name.into(), Arc::new(key))
    };
    let grants = [("all".into(), Arc::new(grant))].into_iter().collect();
    let keys = ["ann", "bob", "eve"].into_iter().map(key).collect();
    Policy::new(&config::Config { grants, keys, ..Default::default() }, None)
});

pub struct Rig {
    pub upstream: Arc<Upstream>,
    notices: mpsc::Receiver<Notice>,
    recorded: tokio::sync::OnceCell<(audit::Recorded, audit::Log, tempfile::TempDir)>,
}

impl Rig {
    pub fn new(config: config::Upstream) -> Self {
        let (sender, notices) = mpsc::channel(1024);
        let limits = config::Limits { max_reply: 1 << 20, ..Default::default() };
        let upstream =
            Upstream::new(Arc::new(config), &limits, None, move |notice| _ = sender.try_send(notice)).unwrap();
        tokio::spawn(upstream.clone().supervise());
        Self { upstream, notices, recorded: Default::default() }
    }

    pub fn action<'a>(&'a self, kind: Kind, name: &'a str) -> Action<'a> {
        Action { upstream: &self.upstream.config().name, kind, name, arguments: None, schema: None }
    }

    /// All of a rig's permits share one audit row.
    pub async fn permit<'a>(&self, decision: Decision<'a>) -> Permit<'a> {
        let record = async || {
            let folder = tempfile::tempdir().unwrap();
            let log = audit::Log::open(&Default::default(), folder.path()).unwrap();
            (log.begin(&Default::default(), audit::Durability::Os).await.unwrap(), log, folder)
        };
        let Decision::Allow(allowed) = decision else { panic!("{decision:?}") };
        Permit::new(allowed, &key("ann").count(Instant::now()).unwrap(), &self.recorded.get_or_init(record).await.0)
    }

    pub async fn resource(&self, caller: &str, uri: &str) -> Topic {
        let permit = self.permit(key(caller).decide(self.action(Kind::Resource, uri))).await;
        Topic { permit: permit.into_owned(), task_id: None }
    }

    pub async fn send(&self, caller: &str, tool: &str, fault: Option<Effect>) -> Result<Exchange, Failure> {
        let params = format!("{{\"name\":\"{tool}\",\n\"_meta\":{{\"progressToken\":\"theirs\"}}}}");
        let permit = self.permit(key(caller).decide(self.action(TOOL, tool))).await;
        soon(self.upstream.send(&permit, Call { fault, ..call(caller, &request(Method::CallTool, &params)) })).await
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

pub fn key(name: &str) -> &'static Caller {
    POLICY.key(name).unwrap()
}

pub fn peer(caller: &str) -> Peer<'static> {
    Peer { caller: &key(caller).id, client: ClientInfo::default() }
}

pub fn request(method: Method, params: &str) -> Message {
    Message::parse(mcp::rpc::request("1", method, params)).unwrap()
}

pub fn call<'a>(caller: &str, request: &'a Message) -> Call<'a> {
    Call {
        request,
        edits: Edits::new(),
        headers: Default::default(),
        peer: peer(caller),
        fault: None,
        task_id: None,
        definition: None,
        still_allowed: &|| true,
    }
}

/// The next event, for a caller who keeps its access.
pub async fn next(exchange: &mut Exchange) -> Result<Event, Failure> {
    soon(exchange.next(&|| true)).await
}

pub fn json(message: &Message) -> Value {
    serde_json::from_str(message.text()).unwrap()
}

/// The response.
pub async fn finish(mut exchange: Exchange) -> Result<Value, Failure> {
    loop {
        if let Event::Response(response) = next(&mut exchange).await? {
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
