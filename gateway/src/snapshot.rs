//! Everything that a request reads, as one immutable value. A change makes a new one.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use config::{Config, Name};
use foldhash::HashMap;
use mcp::{Capabilities, ListKind};
use policy::Policy;
use upstream::{Failure, Owner, Upstream};

use crate::{
    catalog::{Catalog, ListCache, Lock, Shelf, Shelves},
    client::Client,
    uri::Rewriter,
};

#[derive(Clone)]
pub(crate) struct Snapshot {
    pub config: Arc<Config>,
    pub policy: Arc<Policy>,
    pub lock: Arc<Lock>,
    pub issuer: Option<Arc<crate::oauth::Issuer>>,
    /// Whether some upstream's credential differs by caller.
    pub has_personal: bool,
    /// The enabled upstreams.
    pub sources: BTreeMap<Name, Arc<Source>>,
    /// Whether some source is still [`Source::awaited`].
    pub is_settling: bool,
    /// Whether a fault hides tools, which makes lists differ by key.
    pub is_hiding: bool,
    pub lists: ListCache,
}

impl Snapshot {
    pub fn empty(config: Config, lock: Lock) -> Self {
        let (policy, sources, lists) = Default::default();
        Self {
            config: Arc::new(config),
            policy,
            lock: Arc::new(lock),
            issuer: None,
            has_personal: false,
            sources,
            is_settling: false,
            is_hiding: false,
            lists,
        }
    }

    /// The sources that the client's endpoint serves and its caller has a grant on.
    pub fn sources_of<'s>(&'s self, client: &Client<'_>) -> impl Iterator<Item = &'s Arc<Source>> {
        self.sources.values().filter(|source| {
            client.endpoint.is_none_or(|endpoint| endpoint == &**source.name()) && client.caller.reaches(source.name())
        })
    }
}

/// An upstream, with what it is known to offer.
#[derive(Clone)]
pub(crate) struct Source {
    pub config: Arc<config::Upstream>,
    pub upstream: Arc<Upstream>,
    pub catalog: Arc<Catalog>,
    /// The lists of callers' own sessions, where they differ from the catalog's.
    pub own: HashMap<Owner, Shelves>,
    /// Why the last attempt to list failed, if it did.
    pub list_failure: Option<Arc<Failure>>,
    /// Set until the first attempt to list has ended.
    pub awaited: Option<Awaited>,
    /// Shared by every version of this source, to tell when no request can still route to it.
    pub in_use: Arc<()>,
}

/// How long requests wait for a new source's first list.
#[derive(Clone, Copy)]
pub(crate) struct Awaited {
    pub by_lists: Instant,
    pub by_calls: Instant,
}

impl Source {
    pub fn name(&self) -> &Name {
        &self.config.name
    }

    /// The client's own session, if that has lists of its own.
    pub fn owner(&self, client: &Client<'_>) -> Option<Owner> {
        if self.own.is_empty() {
            return None;
        }
        let owner = self.upstream.owner_of(client.peer(&client.capabilities_for(self)))?;
        self.own.contains_key(&owner).then_some(owner)
    }

    /// `None` if the upstream has never given this list.
    pub fn shelf(&self, kind: ListKind, client: &Client<'_>) -> Option<&Shelf> {
        let own = self.owner(client).and_then(|owner| self.own.get(&owner)?.get(kind));
        own.or(self.catalog.shelves.get(kind)).map(|shelf| &**shelf)
    }

    /// Why a list is missing.
    pub fn absence(&self, kind: ListKind, client: &Client<'_>) -> Failure {
        let starting = || Failure::unreachable("it has not answered yet");
        let failure = self.list_failure.as_deref().cloned().or_else(|| self.upstream.last_failure_of(kind));
        self.upstream.failure_for(&client.caller.id).or(failure).unwrap_or_else(starting).not_run()
    }

    pub fn capabilities(&self) -> Capabilities<'_> {
        Capabilities::new(self.catalog.about.as_ref().map_or("{}", |about| about.capabilities.get()))
    }

    /// On `/mcp/<upstream>` URIs stay as they are. So do the links of an upstream that serves no resources, which only
    /// the client can follow.
    pub fn rewriter(&self, client: &Client<'_>) -> Option<Rewriter<'_>> {
        (client.endpoint.is_none() && self.catalog.serves_resources).then(|| Rewriter { upstream: self.name() })
    }
}
