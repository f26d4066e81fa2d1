//! What each upstream offers, kept so that no list and no handshake waits for one.

mod approval;
mod keeper;
mod lists;
pub(crate) mod personal;
mod saved;
mod shelf;

use std::{collections::BTreeSet, sync::Arc};

use mcp::{Capabilities, ListKind, Revision};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub(crate) use self::{
    approval::{Approved, Lock},
    keeper::Keeper,
    lists::{LIST_TOOLSETS, ListCache, Lists},
    shelf::{Entry, Shelf},
};

#[derive(Clone, Default)]
pub(crate) struct Catalog {
    /// `None` until the upstream has first been reached.
    pub about: Option<Arc<About>>,
    pub serves_resources: bool,
    pub shelves: Shelves,
    /// Tools that have been seen without `readOnlyHint`. Gaining it later does not make them read tools.
    pub seen_writing: Arc<BTreeSet<Box<str>>>,
    /// What every list of tools, the callers' own included, has been checked against.
    pub approved: Approved,
}

impl Catalog {
    fn set_about(&mut self, about: Arc<About>) {
        self.serves_resources = Capabilities::new(about.capabilities.get()).has(&["resources"]);
        self.about = Some(about);
    }

    fn note_writers(&mut self, tools: &Shelf) {
        let new = tools.entries.iter().filter(|tool| !tool.read_only_hint && !self.seen_writing.contains(&tool.name));
        let new: Vec<_> = new.map(|tool| tool.name.clone()).collect();
        if !new.is_empty() {
            Arc::make_mut(&mut self.seen_writing).extend(new);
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
}

impl From<&upstream::Description> for About {
    fn from(description: &upstream::Description) -> Self {
        let raw = |text: &String| RawValue::from_string(text.clone()).ok();
        Self {
            revision: description.revision,
            capabilities: raw(&description.capabilities).unwrap_or_default(),
            server_info: description.server_info.as_ref().and_then(raw),
            instructions: description.instructions.clone(),
        }
    }
}

/// Up to one list of each kind.
#[derive(Clone, Default)]
pub(crate) struct Shelves([Option<Arc<Shelf>>; 4]);

impl Shelves {
    pub fn get(&self, kind: ListKind) -> Option<&Arc<Shelf>> {
        self.0[kind as usize].as_ref()
    }

    fn set(&mut self, kind: ListKind, shelf: Option<Arc<Shelf>>) {
        self.0[kind as usize] = shelf;
    }

    fn is_empty(&self) -> bool {
        self.0.iter().all(Option::is_none)
    }
}
