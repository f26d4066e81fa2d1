//! The two sides of an approval: the lock on disk, and the tools that upstreams offer.

use std::sync::Arc;

use config::Name;
use foldhash::HashSet;
use mcp::ListKind;
use policy::manifest::Tool;
use upstream::{Acting, Upstream};

pub use crate::catalog::lock::{LockError, edit_lock, read_lock, read_required_lock};
use crate::{
    catalog::{Catalog, List},
    snapshot::Source,
};

/// What one upstream lists.
#[derive(Debug)]
pub struct Offer {
    pub upstream: Name,
    /// Those that a gateway can serve.
    pub tools: Vec<Tool>,
    /// Those that it leaves out, or that only some callers' sessions have.
    pub others: Vec<Tool>,
    /// Whether a tool that is in neither is known to be gone.
    pub is_complete: bool,
}

impl Offer {
    /// Asks the upstream as a gateway would, which may change what it lists. No gateway needs to run.
    pub async fn fetch(
        upstream: &Arc<config::Upstream>,
        limits: &config::Limits,
        acting: &Acting,
    ) -> Result<Self, String> {
        let server =
            Upstream::new(upstream.clone(), limits, acting.book.clone(), drop).map_err(|error| error.to_string())?;
        let listing = async { server.list(ListKind::Tools, server.open_as(acting).await?.0.as_ref()).await }.await;
        server.shutdown().await;
        let items = listing.map_err(|failure| failure.to_string())?.items;
        let mut others: Vec<_> = items.iter().filter_map(|item| Tool::parse(item.get()).ok()).collect();
        let tools: Vec<_> = tools_on(&List::new(ListKind::Tools, items, upstream, &Catalog::default())).collect();
        let mut served: HashSet<_> = tools.iter().map(Tool::digest).collect();
        others.retain(|tool| !served.remove(&tool.digest()));
        Ok(Self { upstream: upstream.name.clone(), tools, others, is_complete: !upstream.lists_by_caller() })
    }

    pub fn all(&self) -> impl Iterator<Item = (&str, &Tool)> {
        self.tools.iter().chain(&self.others).map(|tool| (&*self.upstream, tool))
    }

    pub(super) fn of(source: &Source) -> Self {
        let common = source.catalog.lists.get(ListKind::Tools);
        let tools: Vec<_> = common.into_iter().flat_map(|list| tools_on(list)).collect();
        let mut seen: HashSet<_> = tools.iter().map(Tool::digest).collect();
        let lists = source.lister.tool_lists();
        let own = lists.iter().filter(|list| common.is_none_or(|common| common.id != list.id));
        let others = own.flat_map(|list| tools_on(list)).filter(|tool| seen.insert(tool.digest())).collect();
        Self { upstream: source.name().clone(), tools, others, is_complete: common.is_some() }
    }
}

fn tools_on(list: &List) -> impl Iterator<Item = Tool> {
    list.items.iter().filter_map(|item| Tool::parse(item.definition.get()).ok())
}
