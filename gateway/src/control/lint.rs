//! Holds the names in grants against the catalogs, with [`policy::lint`].

use std::{collections::BTreeMap, sync::Arc};

use config::Config;
use mcp::ListKind;
use parking_lot::Mutex;
use policy::{Access, Kind, Offer, Offered};

use crate::{
    catalog::{Catalog, List},
    snapshot::Snapshot,
};

/// A warning for each name in `config` that fits nothing in the saved catalogs. It starts no upstream.
pub fn lint(config: &Config) -> Vec<String> {
    let known = config.enabled_upstreams().map(|upstream| {
        let catalog = Catalog::load(&config.server.data_dir, upstream, None);
        Known::new(upstream, &catalog, Vec::new())
    });
    warnings(config, &known.collect::<Vec<_>>())
}

/// The warnings for a running gateway, kept until the file or a list changes.
#[derive(Default)]
pub(crate) struct Lints(Mutex<Option<(Basis, Vec<String>)>>);

/// The configuration's digest, and the ids of the lists.
type Basis = (Arc<str>, Vec<u64>);

impl Lints {
    pub(super) fn of(&self, snapshot: &Snapshot) -> Vec<String> {
        let sources = snapshot.sources.values();
        let known: Vec<_> = sources.map(|it| Known::new(&it.config, &it.catalog, it.lister.tool_lists())).collect();
        let lists = known.iter().flat_map(|known| known.tools.values().chain(&known.prompts));
        let basis = (snapshot.config.digest.clone(), lists.map(|list| list.id).collect());
        let mut last = self.0.lock();
        last.take_if(|(last_basis, _)| *last_basis != basis);
        last.get_or_insert_with(|| (basis, warnings(&snapshot.config, &known))).1.clone()
    }
}

/// What one upstream has listed.
struct Known<'a> {
    upstream: &'a config::Upstream,
    /// By id, since many callers' own sessions may have the same list.
    tools: BTreeMap<u64, Arc<List>>,
    prompts: Option<Arc<List>>,
    has_resources: bool,
}

impl<'a> Known<'a> {
    fn new(upstream: &'a config::Upstream, catalog: &Catalog, own_tools: Vec<Arc<List>>) -> Self {
        let tools = own_tools.into_iter().chain(catalog.lists.get(ListKind::Tools).cloned());
        Self {
            upstream,
            tools: tools.map(|list| (list.id, list)).collect(),
            prompts: catalog.lists.get(ListKind::Prompts).cloned(),
            has_resources: catalog.serves_resources,
        }
    }
}

fn warnings(config: &Config, known: &[Known<'_>]) -> Vec<String> {
    let offers = known.iter().map(|known| Offer {
        upstream: known.upstream,
        tools: (!known.tools.is_empty()).then(|| offered(known.tools.values())),
        prompts: offered(known.prompts.iter()),
        has_resources: known.has_resources,
    });
    policy::lint(config, &offers.collect::<Vec<_>>())
}

fn offered<'a>(lists: impl Iterator<Item = &'a Arc<List>>) -> Vec<Offered<'a>> {
    let items = lists.flat_map(|list| &list.items);
    items
        .map(|item| {
            let access = if let Kind::Tool { access } = item.kind { access } else { Access::Read };
            Offered { name: &item.name, exposed: item.exposed.as_deref(), schema: item.schema.as_ref(), access }
        })
        .collect()
}
