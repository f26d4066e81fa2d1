//! The endpoint's tools, and which of them only read.

use std::{collections::HashSet, rc::Rc, sync::Arc};

use mcp::ListKind;
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use upstream::ClientOptions;

use super::{
    Check, Endpoint,
    connection::{Connection, Listing, has_read_only_hint, name_of},
    evidence::{EvidenceLog, Stop},
    file::{DEFAULT_CLIENT, Outcome},
    run::{MISSING_NAME, Run},
};

/// What a run learns of the tools once, for all its checks.
#[derive(Default)]
pub(super) struct Catalog {
    /// The default key's.
    lister: OnceCell<Result<Rc<Connection>, Stop>>,
    tools: OnceCell<(Check, Result<Arc<Listing>, Stop>)>,
    gateway: OnceCell<Option<Gateway>>,
    is_gateway: OnceCell<bool>,
}

impl Catalog {
    pub async fn close(&self) {
        if let Some(Ok(lister)) = self.lister.get() {
            lister.close().await;
        }
    }
}

/// What the admin API says, with tools under the names that they have on the endpoint under test.
pub(super) struct Gateway {
    pub has_chaos: bool,
    /// Tools that only read, though they lack the hint.
    reads: HashSet<String>,
    /// Tools that write, though they have the hint.
    writes: HashSet<String>,
}

impl Gateway {
    fn new(status: admin::Status, endpoint: &Endpoint) -> Self {
        let public = status.url.parse::<http::Uri>().unwrap_or_default();
        // What follows `/mcp` in the URL. Two upstreams may use one name for tools of which only one reads.
        let suffix = match endpoint {
            Endpoint::Url(url) => ["/mcp", public.path()].into_iter().find_map(|base| {
                let suffix = url.path().strip_prefix(base.trim_end_matches('/'))?;
                (suffix.is_empty() || suffix.starts_with('/')).then(|| suffix.trim_matches('/'))
            }),
            Endpoint::Command { .. } => None,
        };
        let mut upstreams = status.gateway.upstreams;
        let only = upstreams.iter().position(|upstream| Some(&*upstream.name) == suffix);
        let (reads, writes) = match only.map(|index| upstreams.swap_remove(index)) {
            Some(only) => (only.read_tools.into_keys().collect(), only.overruled.into_iter().collect()),
            None => {
                let merged = upstreams.iter().filter(|_| suffix == Some(""));
                let reads = merged.flat_map(|upstream| upstream.read_tools.values().flatten().cloned()).collect();
                (reads, upstreams.into_iter().flat_map(|upstream| upstream.overruled).collect())
            }
        };
        Self { has_chaos: status.chaos, reads, writes }
    }
}

/// Whether `tool` only reads, by the gateway's word if there is one, and otherwise by its own.
fn only_reads(tool: &Value, gateway: Option<&Gateway>) -> bool {
    match has_read_only_hint(tool) {
        true => gateway.is_none_or(|gateway| !gateway.writes.contains(name_of(tool))),
        false => gateway.is_some_and(|gateway| gateway.reads.contains(name_of(tool))),
    }
}

impl Run<'_> {
    /// A new connection that is only for lists.
    ///
    /// Some servers list a tool only to a client that could answer its questions. So this one declares what the gateway
    /// declares when it makes its catalog and its lock. The connections that make calls declare nothing, and through a
    /// gateway their list may shrink at their first call.
    pub fn new_lister(&self, key: &str) -> Result<Connection, Stop> {
        let capabilities = Some(ClientOptions::CATALOG_CAPABILITIES.into());
        Connection::new(self, key, DEFAULT_CLIENT, ClientOptions { capabilities, ..ClientOptions::default() })
    }

    /// The connection on which the default key's tools are listed.
    pub async fn lister(&self) -> Result<&Connection, Stop> {
        let open = async || {
            let lister = Rc::new(self.new_lister(self.list.default_key())?);
            if lister.handshake(self, &self.log()).await.is_ok_and(|reply| reply.is(Outcome::Ok)) {
                return Ok(lister);
            }
            // A server that takes a lock or a port cannot be started twice.
            lister.close().await;
            self.default_connection()
        };
        self.catalog.lister.get_or_init(|| Box::pin(open())).await.as_deref().map_err(Stop::clone)
    }

    /// The tools that the default key sees, and the check that listed them. They are listed once for the run.
    pub async fn listing(&self) -> &(Check, Result<Arc<Listing>, Stop>) {
        let list = async || {
            let log = self.log();
            let listed = async { self.lister().await?.list(self, &log, ListKind::Tools).await }.await;
            let seen = listed.as_ref().map(|it| format!("tools: {}, pages: {}", it.items.len(), it.pages));
            (log.conclude("the list ends, with no cursor repeated", seen.map_err(Stop::clone)), listed.map(Arc::new))
        };
        self.catalog.tools.get_or_init(|| Box::pin(list())).await
    }

    pub async fn tools(&self) -> Result<&Arc<Listing>, Stop> {
        self.listing().await.1.as_ref().map_err(|stop| stop.as_blocker("the tools could not be listed"))
    }

    /// The tools that `key` sees.
    pub async fn tools_of(&self, key: &str, log: &EvidenceLog<'_>) -> Result<Arc<Listing>, Stop> {
        if key == self.list.default_key() {
            return self.listing().await.1.clone();
        }
        self.list_anew(key, log).await.map(Arc::new)
    }

    /// Lists the tools on a connection of their own.
    pub async fn list_anew(&self, key: &str, log: &EvidenceLog<'_>) -> Result<Listing, Stop> {
        let lister = self.new_lister(key)?;
        let listed = lister.list(self, log, ListKind::Tools).await;
        lister.close().await;
        listed
    }

    /// `None` if there is no admin API to ask.
    pub async fn gateway(&self) -> Option<&Gateway> {
        let ask = async || {
            let status = self.bounded(self.timeout(), self.admin().ok()?.status()).await.ok()?.ok()?;
            Some(Gateway::new(status, &self.target.endpoint))
        };
        self.catalog.gateway.get_or_init(|| Box::pin(ask())).await.as_ref()
    }

    /// Those of `tools` that only read.
    pub async fn read_only_tools<'t>(&self, tools: &'t Listing) -> Vec<&'t Value> {
        let gateway = self.gateway().await;
        tools.items.iter().filter(|tool| only_reads(tool, gateway)).collect()
    }

    pub async fn is_read_only(&self, name: &str) -> bool {
        let Ok(tools) = self.tools().await else { return false };
        let gateway = self.gateway().await;
        tools.items.iter().find(|tool| name_of(tool) == name).is_some_and(|tool| only_reads(tool, gateway))
    }

    /// Whether the endpoint is a gateway whose admin API we cannot ask. It may count any tool as a write.
    pub async fn is_gateway_without_admin(&self) -> bool {
        // At `/mcp/<upstream>` a gateway looks like its upstream, but its refusals carry an audit id. If the probe gets
        // no reply, we assume a gateway, which is the safe side.
        let refuses_like_a_gateway = async || {
            let params = json!({"name": MISSING_NAME});
            let reply =
                async { self.default_connection()?.request(self, &self.log(), "prompts/get", params).await }.await;
            reply.ok().is_none_or(|reply| reply.root()["data"]["audit_id"].is_string())
        };
        self.gateway().await.is_none() && *self.catalog.is_gateway.get_or_init(refuses_like_a_gateway).await
    }
}
