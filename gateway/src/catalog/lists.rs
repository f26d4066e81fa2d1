//! The lists that a caller sees. Each is serialized once for all callers with the same grants.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Instant,
};

use bytes::Bytes;
use compact_str::CompactString;
use config::Name;
use dashmap::DashMap;
use mcp::{
    Edits, ListKind, json,
    translate::{self, Crossing},
};
use policy::{Action, Faults, ViewId};
use upstream::Owner;

use super::Entry;
use crate::{
    client::Client,
    snapshot::{Snapshot, Source},
};

pub(crate) const LIST_TOOLSETS: &str = "list_toolsets";
const LIST_TOOLSETS_DEFINITION: &str = concat!(
    r#"{"name":"list_toolsets","title":"List toolsets","description":"Names each server behind this gateway that you "#,
    r#"have access to, whether it is reachable, how many of its tools you can use and how many are withheld from you. "#,
    r#"Call it when a tool that you expect is missing or failing.","inputSchema":{"type":"object","properties":{}},"#,
    r#""annotations":{"readOnlyHint":true,"openWorldHint":false}}"#,
);
const MAX_CACHED_BYTES: usize = 64 << 20;

#[derive(Clone)]
pub(crate) struct Rendered {
    /// The end of a response: the array of definitions, and the braces that close the result and the message.
    pub ending: Bytes,
    pub digest: blake3::Hash,
}

/// All that a list depends on, within one snapshot.
#[derive(PartialEq, Eq, Hash)]
struct Audience {
    view: ViewId,
    endpoint: Option<CompactString>,
    kind: ListKind,
    modern: bool,
    sessions: Vec<Owner>,
    hidden_from: Option<Name>,
}

/// Belongs to one snapshot, so a copy starts empty.
pub(crate) struct ListCache {
    rendered: DashMap<Audience, Rendered, foldhash::fast::RandomState>,
    bytes: AtomicUsize,
}

impl Default for ListCache {
    fn default() -> Self {
        Self { rendered: DashMap::with_hasher_and_shard_amount(Default::default(), 8), bytes: AtomicUsize::new(0) }
    }
}

impl Clone for ListCache {
    fn clone(&self) -> Self {
        Self::default()
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Lists<'a> {
    pub snapshot: &'a Snapshot,
    pub faults: &'a Faults,
    pub client: &'a Client<'a>,
}

impl<'a> Lists<'a> {
    pub fn get(self, kind: ListKind) -> Rendered {
        let Self { snapshot, client, .. } = self;
        let audience = Audience {
            view: client.caller.view(),
            endpoint: client.endpoint.map(Into::into),
            kind,
            modern: client.is_modern(),
            sessions: snapshot.sources.values().filter_map(|source| source.owner(client)).collect(),
            hidden_from: client.caller.key.clone().filter(|_| snapshot.is_hiding),
        };
        if let Some(cached) = snapshot.lists.rendered.get(&audience) {
            return cached.clone();
        }
        let ending = Bytes::from(self.render(kind) + "}}");
        let rendered = Rendered { digest: blake3::hash(&ending), ending };
        if snapshot.lists.bytes.fetch_add(rendered.ending.len() + 256, Relaxed) < MAX_CACHED_BYTES {
            snapshot.lists.rendered.insert(audience, rendered.clone());
        }
        rendered
    }

    /// What the source offers of `kind`, and for each whether the caller may use it.
    pub fn entries(self, source: &'a Source, kind: ListKind) -> impl Iterator<Item = (&'a Entry, bool)> {
        let (caller, upstream, now) = (self.client.caller, &**source.name(), Instant::now());
        let hidden = move |entry: &Entry| {
            kind == ListKind::Tools && self.faults.hides(caller.key.as_deref(), upstream, &entry.name, now)
        };
        let entries = source.shelf(kind, self.client).into_iter().flat_map(|shelf| &shelf.entries);
        entries.filter(move |entry| !hidden(entry)).map(move |entry| match kind {
            _ if entry.is_withheld => (entry, false),
            ListKind::Templates => (entry, caller.may_list_template(upstream, &entry.name)),
            _ => (entry, caller.may_list(Action { upstream, kind: entry.kind, name: &entry.name, arguments: None })),
        })
    }

    fn render(self, kind: ListKind) -> String {
        let mut items: Vec<(&str, String)> = Vec::new();
        for source in self.snapshot.sources_of(self.client) {
            let usable = self.entries(source, kind).filter_map(|(entry, usable)| usable.then_some(entry));
            items.extend(usable.filter_map(|entry| self.definition(source, entry, kind)));
        }
        if kind == ListKind::Tools && self.client.endpoint.is_none() {
            items.push((LIST_TOOLSETS, LIST_TOOLSETS_DEFINITION.into()));
        }
        items.sort_unstable_by_key(|(name, _)| *name);
        format!("[{}]", items.into_iter().map(|(_, definition)| definition).collect::<Vec<_>>().join(","))
    }

    /// The name that the client knows it by, and its definition for that client.
    fn definition(self, source: &Source, entry: &'a Entry, kind: ListKind) -> Option<(&'a str, String)> {
        let (document, mut edits) = (Entry::outline(&entry.definition).ok()?, Edits::new());
        let (root, prefixed) = (document.root(), self.client.endpoint.is_none());
        let name = if prefixed { entry.exposed.as_deref()? } else { &entry.name };
        match (kind, source.rewriter(self.client)) {
            (ListKind::Resources | ListKind::Templates, Some(rewriter)) => rewriter.item(root, &mut edits),
            (ListKind::Tools | ListKind::Prompts, rewriter) if prefixed => {
                edits.set(root, "name", json::quote(name));
                rewriter.into_iter().for_each(|rewriter| rewriter.app_page(root, &mut edits));
            }
            _ => {}
        }
        if let (ListKind::Tools, Some(about)) = (kind, &source.catalog.about) {
            translate::tool(root, Crossing { server: about.revision, client: self.client.revision }, &mut edits);
        }
        Some((name, edits.apply(root)))
    }
}
