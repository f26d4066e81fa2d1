//! The tools that some replica has seen as write tools. Without them, a new replica would take a tool that has since
//! gained `readOnlyHint` for a read tool, and let read-only keys call it.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use config::Name;
use serde::{Deserialize, Serialize};

use super::{Cluster, ledger::Record};
use crate::snapshot::Snapshot;

/// An upstream can make up names without end.
const MOST_SHARED: usize = 20_000;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Writer {
    upstream: Name,
    tool: Box<str>,
}

impl Record for Writer {
    const TOPIC: &str = "writers";

    fn name(&self) -> String {
        format!("{} {}", self.upstream, self.tool)
    }
}

type Tools = Arc<BTreeSet<Box<str>>>;

#[derive(Default)]
pub(super) struct Writers {
    /// Each upstream's write tools when they were last compared with the ledger, and that ledger's length then.
    compared: HashMap<Name, (Tools, usize)>,
}

impl Writers {
    pub fn compare(&mut self, cluster: &Cluster, snapshot: &Snapshot) {
        let ledger = &cluster.writers;
        self.compared.retain(|name, _| snapshot.sources.contains_key(name));
        for (upstream, source) in &snapshot.sources {
            let ours = &source.catalog.seen_writing;
            if self.compared.get(upstream).is_some_and(|(then, all)| Arc::ptr_eq(then, ours) && *all == ledger.len()) {
                continue;
            }
            for tool in ours.iter().take_while(|_| ledger.len() < MOST_SHARED) {
                ledger.offer(Writer { upstream: upstream.clone(), tool: tool.clone() });
            }
            let theirs: Vec<_> =
                ledger.select(|it| (it.upstream == *upstream && !ours.contains(&it.tool)).then(|| it.tool.clone()));
            if theirs.is_empty() {
                self.compared.insert(upstream.clone(), (ours.clone(), ledger.len()));
            } else {
                // The next round compares again, since a reload may just have replaced this lister.
                source.lister.add_writers(theirs);
            }
        }
    }
}
