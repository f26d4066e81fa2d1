//! What each upstream offers, kept so that no list and no handshake waits for one. `listing` keeps it current.

mod cache;
mod list;
pub(crate) mod lock;
mod mend;
mod saved;
mod searchable;
pub(crate) mod uri;

use std::{collections::BTreeSet, sync::Arc};

use mcp::{Capabilities, ListKind, Revision};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub(crate) use self::{
    cache::{Audience, Cached, ListCache, Searchable},
    list::{Item, List},
    lock::{Approved, Lock},
};

#[derive(Clone, Default)]
pub(crate) struct Catalog {
    /// `None` until the upstream has first been reached.
    pub about: Option<Arc<About>>,
    pub serves_resources: bool,
    pub lists: Lists,
    /// Tools that have been seen without `readOnlyHint`. Gaining it later does not make them read tools.
    pub seen_writing: Arc<BTreeSet<Box<str>>>,
    /// Set once a saved catalog could not be read. Any tool may then have been seen writing.
    pub has_lost_history: bool,
    /// What every list of tools, the callers' own included, has been checked against.
    pub approved: Approved,
    /// How often all those lists have been classified anew.
    pub reviews: u64,
}

impl Catalog {
    pub fn set_about(&mut self, about: Arc<About>) {
        self.serves_resources = Capabilities::new(about.capabilities.get()).has(&["resources"]);
        self.about = Some(about);
    }

    /// Remembers the tools that lack `readOnlyHint`. Returns whether any was new.
    pub fn note_writers(&mut self, tools: &List) -> bool {
        let new = tools.items.iter().filter(|tool| !tool.read_only_hint && !self.seen_writing.contains(&tool.name));
        let new: Vec<_> = new.map(|tool| tool.name.clone()).collect();
        let has_new = !new.is_empty();
        if has_new {
            Arc::make_mut(&mut self.seen_writing).extend(new);
        }
        has_new
    }

    /// Whether callers are shown the same by both.
    pub fn lists_like(&self, other: &Self) -> bool {
        let id = |catalog: &Self, kind| catalog.lists.get(kind).map(|list| list.id);
        self.reviews == other.reviews
            && self.about.as_ref().map(Arc::as_ptr) == other.about.as_ref().map(Arc::as_ptr)
            && ListKind::ALL.into_iter().all(|kind| id(self, kind) == id(other, kind))
    }

    /// Without what was learned under a credential that all callers shared.
    pub fn impersonal(self) -> Self {
        Self {
            seen_writing: self.seen_writing,
            has_lost_history: self.has_lost_history,
            approved: self.approved,
            ..Self::default()
        }
    }
}

/// What an upstream says of itself.
#[derive(Serialize, Deserialize)]
pub(crate) struct About {
    pub revision: Revision,
    pub capabilities: Box<RawValue>,
    pub server_info: Option<Box<RawValue>>,
    pub instructions: Option<String>,
    /// Whether `protocol` chose the revision, which then says nothing of what else the upstream speaks.
    #[serde(default)]
    pub is_pinned: bool,
}

impl From<&upstream::Description> for About {
    fn from(description: &upstream::Description) -> Self {
        let raw = |text: &String| RawValue::from_string(text.clone()).ok();
        Self {
            revision: description.revision,
            capabilities: raw(&description.capabilities).unwrap_or_default(),
            server_info: description.server_info.as_ref().and_then(raw),
            instructions: description.instructions.clone(),
            is_pinned: false,
        }
    }
}

/// Up to one list of each kind.
#[derive(Clone, Default)]
pub(crate) struct Lists([Option<Arc<List>>; 4]);

impl Lists {
    pub fn get(&self, kind: ListKind) -> Option<&Arc<List>> {
        self.0[kind as usize].as_ref()
    }

    pub fn set(&mut self, kind: ListKind, list: Option<Arc<List>>) {
        self.0[kind as usize] = list;
    }
}
