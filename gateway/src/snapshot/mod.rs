//! Everything that a request reads, as one immutable value. A change makes a new one.

mod lifecycle;
mod store;

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use config::{Config, Name};
use mcp::{Capabilities, Revision};
use policy::{Caller, Faults, Policy};
use upstream::{FailureKind, Health, Upstream};

pub(crate) use self::{
    lifecycle::{Lifecycle, Phase},
    store::Snapshots,
};
use crate::{
    answer::connect_path,
    catalog::{Catalog, Item, List, ListCache, Lock},
    client::Client,
    listing::Lister,
    oauth::Issuer,
};

/// Clients refuse a name with brackets.
const HIDDEN_IN_NAME: &str = "hidden";

#[derive(Clone, Default)]
pub(crate) struct Snapshot {
    pub config: Arc<Config>,
    pub policy: Arc<Policy>,
    pub lock: Arc<Lock>,
    pub issuer: Option<Arc<Issuer>>,
    /// Set if people sign in through the gateway.
    pub people: Option<Arc<people::People>>,
    /// The enabled upstreams.
    pub sources: BTreeMap<Name, Arc<Source>>,
    /// Whether some upstream's credential differs by caller.
    pub has_personal: bool,
    /// Whether some source is still [`Source::awaited`].
    pub is_settling: bool,
    /// Set while a fault hides tools, which makes lists differ by key. The number changes with the faults.
    pub hiding: Option<(Arc<Faults>, u64)>,
    /// Passed on to the next snapshot, unless that changes a catalog or what is hidden.
    pub merged_lists: Arc<ListCache>,
}

impl Snapshot {
    /// The sources that the endpoint serves and the caller has a grant on.
    pub fn sources_of<'s>(&'s self, client: &Client<'_>) -> impl Iterator<Item = &'s Arc<Source>> {
        self.sources.values().filter(|source| source.serves(client.caller, client.endpoint))
    }

    /// Where a person connects their account at this upstream.
    pub fn connect_url(&self, upstream: &str, caller: &Caller) -> Option<String> {
        Some(self.people.as_ref()?.site().url(&connect_path(upstream, caller.person()?)))
    }

    /// Whether a fault withdraws this tool from this caller.
    pub fn hides(&self, caller: &Caller, upstream: &str, tool: &str) -> bool {
        let key = caller.key.as_deref();
        self.hiding.as_ref().is_some_and(|(faults, _)| faults.hides(key, upstream, tool, Instant::now()))
    }
}

/// An upstream, with what it is known to offer.
#[derive(Clone)]
pub(crate) struct Source {
    pub config: Arc<config::Upstream>,
    pub upstream: Arc<Upstream>,
    pub lister: Arc<Lister>,
    /// As the lister last published it.
    pub catalog: Arc<Catalog>,
    /// Set until the first attempt to list has ended.
    pub awaited: Option<Awaited>,
    /// Shared by every version of this source, to tell when no request can still route to it.
    pub in_use: Arc<()>,
}

/// How long requests wait for a new source's first list.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Awaited {
    pub by_lists: Instant,
    pub by_calls: Instant,
}

impl Source {
    pub fn name(&self) -> &Name {
        &self.config.name
    }

    pub fn serves(&self, caller: &Caller, endpoint: Option<&str>) -> bool {
        endpoint.is_none_or(|endpoint| endpoint == &**self.name()) && caller.reaches(self.name())
    }

    /// `None` until the upstream has first been reached.
    pub fn revision(&self) -> Option<Revision> {
        self.catalog.about.as_ref().map(|about| about.revision)
    }

    pub fn capabilities(&self) -> Capabilities<'_> {
        Capabilities::new(self.catalog.about.as_ref().map_or("{}", |about| about.capabilities.get()))
    }

    /// What a client is shown for a tool's or a prompt's name that holds a credential, or a word that is taken for one.
    pub fn masked_name(&self, client: &Client<'_>, name: &str) -> Option<String> {
        let mut json = mcp::json::quote(name);
        if self.upstream.mask_credentials(&client.caller.id, &mut json) == 0 {
            return None;
        }
        Some(mcp::json::unquote(&json)?.replace(redact::HIDDEN, HIDDEN_IN_NAME))
    }

    /// The one item that the client is shown under this [`Self::masked_name`].
    pub fn by_masked_name<'l>(&self, client: &Client<'_>, list: &'l List, name: &str) -> Option<&'l Item> {
        let items = if name.contains(HIDDEN_IN_NAME) { &list.items[..] } else { &[] };
        let mut found = items.iter().filter(|item| {
            item.offered_as(client.endpoint)
                .and_then(|it| self.masked_name(client, it))
                .is_some_and(|masked| masked == name)
        });
        found.next().filter(|_| found.next().is_none())
    }

    /// An upstream that answers health checks is still down if it will not list its tools, or if a fault drops it for all.
    pub fn health(&self, faults: &Faults) -> Health {
        use upstream::Status::{Connecting, Ready, Unauthorized, Unreachable};
        let health = self.upstream.health();
        match (health.status, faults.outage_since(self.name(), Instant::now()), self.lister.tools_failure()) {
            (Unreachable, ..) => health,
            (_, Some(since), _) => {
                Health { status: Unreachable, since, cause: Some("an injected fault".into()), ..health }
            }
            (Ready, _, Some(failure)) => {
                let status = if failure.kind == FailureKind::Unauthorized { Unauthorized } else { Unreachable };
                Health { status, cause: Some(format!("tools/list failed: {failure}")), ..health }
            }
            (Ready, ..) if self.awaited.is_some() => Health { status: Connecting, ..health },
            _ => health,
        }
    }
}
