//! Searches the tools that one caller may list.

use config::Access;
use mcp::ListKind;
use policy::Kind;
use search::{Hit, Part};

use crate::{admission::Request, catalog::Item, exit::MergedList, snapshot::Source};

pub(super) struct Finder<'a> {
    list: MergedList<'a>,
    sources: Vec<&'a Source>,
}

/// A tool that the caller may use.
pub(super) struct Found<'a> {
    pub source: &'a Source,
    pub item: &'a Item,
    /// Its name on `/mcp`.
    pub name: &'a str,
}

impl<'a> Finder<'a> {
    /// For all the caller's upstreams, or for one of them.
    pub fn new(request: &Request<'a>, upstream: Option<&str>) -> Self {
        let Request { snapshot, client, .. } = *request;
        let sources = snapshot.sources.values().filter(|source| source.serves(client.caller, upstream));
        Self { list: MergedList::new(snapshot, client, ListKind::Tools), sources: sources.map(|it| &**it).collect() }
    }

    pub async fn find(&self, rank: impl FnOnce(&[Part<'_>]) -> Vec<Hit>) -> Vec<Found<'_>> {
        let searchable = self.list.searchable().await;
        let (mut parts, mut lists) = (Vec::new(), Vec::new());
        for source in &self.sources {
            if source.lister.schedule.awaits_demand() {
                source.lister.schedule.note_demand();
            }
            if let Some(list) = self.list.part_of(source)
                && let Some(visible) = searchable.get(&list.id)
                && let Some(index) = list.index(&source.upstream).await
            {
                parts.push(Part { index, visible });
                lists.push((*source, list));
            }
        }
        let found = rank(&parts).into_iter().filter_map(|hit| {
            let (source, list) = lists[hit.part];
            Found::new(source, list.items.get(hit.tool)?)
        });
        found.collect()
    }

    /// The tool that the upstream knows by this name. Whether the caller may use it is not asked.
    pub fn get<'s>(&'s self, source: &'s Source, name: &str) -> Option<Found<'s>> {
        Found::new(source, self.list.part_of(source)?.by_name(name)?)
    }

    /// The upstreams whose tools are not known, as when one is down or the caller has no account there.
    pub fn unlisted(&self) -> impl Iterator<Item = &str> {
        self.sources.iter().filter(|source| self.list.part_of(source).is_none()).map(|source| &**source.name())
    }
}

impl<'a> Found<'a> {
    fn new(source: &'a Source, item: &'a Item) -> Option<Self> {
        Some(Self { source, item, name: item.exposed.as_deref()? })
    }

    /// The call tool that runs it.
    pub fn call_with(&self) -> &'static str {
        crate::exit::call_tool(if let Kind::Tool { access } = self.item.kind { access } else { Access::Write })
    }
}
