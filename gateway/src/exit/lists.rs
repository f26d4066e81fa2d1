//! The list that a caller sees: of all its upstreams, and only what it may use.

use std::{hash::BuildHasher, sync::Arc};

use bytes::Bytes;
use foldhash::quality::FixedState;
use mcp::ListKind;
use policy::Action;
use upstream::offload;

use super::{
    Exit,
    own_tools::{LIST_TOOLSETS, LIST_TOOLSETS_DEFINITION, search_list},
};
use crate::{
    catalog::{Audience, Cached, Item, List, Searchable},
    client::Client,
    snapshot::{Snapshot, Source},
};

/// Closes a result and its response. A cached list ends with it, so that the list is sent without a copy.
pub(crate) const RESULT_END: &str = "}}";

/// Asking the grants about more items than this can take a worker too long, as each may run a condition.
const MANY_ITEMS: usize = 1000;

pub(crate) struct MergedList<'a> {
    snapshot: &'a Snapshot,
    client: &'a Client<'a>,
    kind: ListKind,
    /// The lists of the client's own sessions, read once so that all that follows sees the same.
    own: Vec<(&'a str, Arc<List>)>,
}

impl<'a> MergedList<'a> {
    pub fn new(snapshot: &'a Snapshot, client: &'a Client<'a>, kind: ListKind) -> Self {
        let own = snapshot.sources.iter().filter_map(|(name, it)| Some((&**name, it.lister.own_list(kind, client)?)));
        Self { snapshot, client, kind, own: own.collect() }
    }

    /// The array of definitions, and [`RESULT_END`].
    pub fn text(&self) -> Bytes {
        if self.is_behind_search() {
            return (search_list() + RESULT_END).into();
        }
        let cached = self.cached();
        if let Some(text) = cached.text.get() {
            return text.clone();
        }
        let (text, is_callers_own) = self.render();
        if is_callers_own {
            return text.into();
        }
        let keep = || {
            self.snapshot.merged_lists.charge(text.len());
            text.into()
        };
        cached.text.get_or_init(keep).clone()
    }

    /// Leaves the worker if it would take long to make or send [`MergedList::text`].
    pub async fn leave_if_large(&self) {
        let bytes: usize = self.parts().map(|list| list.bytes).sum();
        if (bytes > offload::LARGE || self.is_long()) && !self.is_behind_search() {
            let size = self.cached().text.get().map_or(usize::MAX, Bytes::len);
            offload::leave_if_large(size).await;
        }
    }

    /// Leaves the worker if it would take long to go through the items.
    pub async fn leave_if_long(&self) {
        if self.is_long() {
            offload::leave().await;
        }
    }

    fn is_long(&self) -> bool {
        self.parts().map(|list| list.items.len()).sum::<usize>() > MANY_ITEMS
    }

    fn parts(&self) -> impl Iterator<Item = &Arc<List>> {
        self.snapshot.sources.values().filter_map(|source| self.part_of(source))
    }

    /// Changes when the text does, and costs far less.
    pub fn digest(&self) -> u64 {
        if self.is_behind_search() {
            return 0;
        }
        let of = |(source, item, name): (&Source, &Item, &str)| {
            let form = (source.revision(), source.catalog.serves_resources, &source.config.redact);
            FixedState::default().hash_one((name, item.digest, form))
        };
        *self.cached().digest.get_or_init(|| self.usable().map(of).fold(0, u64::wrapping_add))
    }

    /// The tools that a search may find: those that `/mcp` would list, and a client would show to its model.
    pub async fn searchable(&self) -> Arc<Searchable> {
        let cached = self.cached();
        if cached.searchable.get().is_none() {
            self.leave_if_long().await;
        }
        let of = |source: &Arc<Source>| {
            let list = self.part_of(source)?;
            let is_found =
                |it: &Item| it.exposed.is_some() && !it.is_for_apps && self.may_use(source, it) == Some(true);
            let found: Box<[bool]> = list.items.iter().map(is_found).collect();
            self.snapshot.merged_lists.charge(found.len());
            found.contains(&true).then_some((list.id, found))
        };
        let all = || Arc::new(self.snapshot.sources_of(self.client).filter_map(of).collect());
        cached.searchable.get_or_init(all).clone()
    }

    /// Whether the client is given the search tools in place of this list.
    fn is_behind_search(&self) -> bool {
        self.client.is_search && self.kind == ListKind::Tools
    }

    /// One upstream's part of it. `None` if the upstream has never given this list.
    pub fn part_of<'s>(&'s self, source: &'s Source) -> Option<&'s Arc<List>> {
        let own = self.own.iter().find(|(name, _)| *name == &**source.name()).map(|(_, list)| list);
        own.or(source.catalog.lists.get(self.kind))
    }

    /// What the source offers, and for each whether the caller may use it.
    pub fn items<'s>(&'s self, source: &'s Source) -> impl Iterator<Item = (&'s Item, bool)> {
        let items = self.part_of(source).into_iter().flat_map(|list| &list.items);
        items.filter_map(move |item| Some((item, self.may_use(source, item)?)))
    }

    /// `None` if a fault hides the item.
    fn may_use(&self, source: &Source, item: &Item) -> Option<bool> {
        let (caller, upstream, name) = (self.client.caller, &**source.name(), &*item.name);
        Some(match self.kind {
            ListKind::Tools if self.snapshot.hides(caller, upstream, name) => return None,
            _ if item.is_withheld => false,
            ListKind::Templates => caller.may_list_template(upstream, name),
            _ => caller.may_list(Action { upstream, kind: item.kind, name, arguments: None, schema: None }),
        })
    }

    fn cached(&self) -> Arc<Cached> {
        let Self { snapshot, client, .. } = self;
        snapshot.merged_lists.get(Audience {
            view: client.caller.view(),
            endpoint: client.endpoint.map(Into::into),
            kind: self.kind,
            is_modern: client.is_modern(),
            own_lists: self.own.iter().map(|(_, list)| list.id).collect(),
            hidden_from: snapshot.hiding.as_ref().and_then(|_| client.caller.key.clone()),
        })
    }

    /// Each item that the caller may use, with the name that it has on the client's endpoint.
    fn usable(&self) -> impl Iterator<Item = (&Source, &Item, &str)> {
        self.snapshot.sources_of(self.client).flat_map(move |source| {
            self.items(source)
                .filter(|(_, is_usable)| *is_usable)
                .filter_map(move |(item, _)| Some((&**source, item, item.offered_as(self.client.endpoint)?)))
        })
    }

    /// Also says whether a credential was masked that may be the caller's own. People choose theirs, and must not be able
    /// to hide a word in everyone's list.
    fn render(&self) -> (String, bool) {
        let mut is_callers_own = false;
        let definitions = self.usable().filter_map(|(source, item, name)| {
            let passed = Exit { source, client: self.client }.definition(item, self.kind, name)?;
            is_callers_own |=
                source.config.is_personal() && (passed.masked > 0 || source.masked_name(self.client, name).is_some());
            Some((name, passed.text))
        });
        let mut definitions: Vec<_> = definitions.collect();
        if self.kind == ListKind::Tools && self.client.endpoint.is_none() {
            definitions.push((LIST_TOOLSETS, LIST_TOOLSETS_DEFINITION.into()));
        }
        definitions.sort_unstable_by_key(|(name, _)| *name);
        let definitions: Vec<_> = definitions.into_iter().map(|(_, definition)| definition).collect();
        (format!("[{}]{RESULT_END}", definitions.join(",")), is_callers_own)
    }
}
