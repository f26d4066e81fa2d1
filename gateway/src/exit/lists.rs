//! The list that a caller sees: of all its upstreams, and only what it may use.

use std::{hash::BuildHasher, sync::Arc};

use bytes::Bytes;
use foldhash::quality::FixedState;
use mcp::{Edits, ListKind};
use policy::Action;

use super::{Exit, Payload};
use crate::{
    catalog::{Audience, Cached, Item, List},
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
/// Closes a result and its response. A cached list ends with it, so that the list is sent without a copy.
pub(crate) const RESULT_END: &str = "}}";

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
        let render = || {
            let text = self.render() + RESULT_END;
            self.snapshot.merged_lists.charge(text.len());
            text.into()
        };
        self.cached().text.get_or_init(render).clone()
    }

    /// Changes when the text does, and costs far less.
    pub fn digest(&self) -> u64 {
        let of = |(source, item, name): (&Source, &Item, &str)| {
            FixedState::default().hash_one((name, item.digest, source.revision(), source.catalog.serves_resources))
        };
        *self.cached().digest.get_or_init(|| self.usable().map(of).fold(0, u64::wrapping_add))
    }

    /// One upstream's part of it. `None` if the upstream has never given this list.
    pub fn part_of<'s>(&'s self, source: &'s Source) -> Option<&'s List> {
        let own = self.own.iter().find(|(name, _)| *name == &**source.name()).map(|(_, list)| list);
        own.or(source.catalog.lists.get(self.kind)).map(|list| &**list)
    }

    /// What the source offers, and for each whether the caller may use it.
    pub fn items<'s>(&'s self, source: &'s Source) -> impl Iterator<Item = (&'s Item, bool)> {
        let caller = self.client.caller;
        let upstream = &**source.name();
        let items = self.part_of(source).into_iter().flat_map(|list| &list.items);
        let shown = items.filter(|it| self.kind != ListKind::Tools || !self.snapshot.hides(caller, upstream, &it.name));
        shown.map(move |item| match self.kind {
            _ if item.is_withheld => (item, false),
            ListKind::Templates => (item, caller.may_list_template(upstream, &item.name)),
            _ => (
                item,
                caller.may_list(Action { upstream, kind: item.kind, name: &item.name, arguments: None, schema: None }),
            ),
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

    fn render(&self) -> String {
        let definitions = self.usable().filter_map(|(source, item, name)| {
            let document = Item::outline(item.served()).ok()?;
            let payload = Payload::Definition { definition: document.root(), kind: self.kind, name };
            Some((name, Exit { source, client: self.client }.pass(payload, Edits::new()).text))
        });
        let mut definitions: Vec<_> = definitions.collect();
        if self.kind == ListKind::Tools && self.client.endpoint.is_none() {
            definitions.push((LIST_TOOLSETS, LIST_TOOLSETS_DEFINITION.into()));
        }
        definitions.sort_unstable_by_key(|(name, _)| *name);
        format!("[{}]", definitions.into_iter().map(|(_, definition)| definition).collect::<Vec<_>>().join(","))
    }
}
