//! The lists of callers' own sessions. They are in no snapshot, so a change to one caller's costs the others nothing.

use std::{
    collections::HashMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use dashmap::DashMap;
use mcp::ListKind;
use parking_lot::Mutex;
use upstream::Owner;

use crate::catalog::{List, Lists};

#[derive(Default)]
pub(super) struct OwnLists {
    sessions: DashMap<Owner, Lists, foldhash::fast::RandomState>,
    /// Thousands of callers may have the same list, which is then kept once.
    by_digest: Mutex<HashMap<(ListKind, blake3::Hash), Weak<List>>>,
    /// What a personal upstream has last listed to anyone. It outlasts the session, for the operator to approve.
    pub last_tools: Mutex<Option<Arc<List>>>,
    /// Goes up after each change. Most upstreams never have any, and their calls look no further than this.
    changes: AtomicU64,
}

impl OwnLists {
    pub fn changes(&self) -> u64 {
        self.changes.load(SeqCst)
    }

    pub fn get(&self, owner: &Owner, kind: ListKind) -> Option<Arc<List>> {
        self.sessions.get(owner)?.get(kind).cloned()
    }

    pub fn with_digest(&self, kind: ListKind, digest: blake3::Hash) -> Option<Arc<List>> {
        self.by_digest.lock().get(&(kind, digest))?.upgrade()
    }

    pub fn tools(&self) -> Vec<Arc<List>> {
        self.sessions.iter().filter_map(|lists| lists.get(ListKind::Tools).cloned()).collect()
    }

    pub fn set(&self, owner: &Owner, kind: ListKind, list: Option<Arc<List>>) {
        if let Some(list) = &list {
            let mut by_digest = self.by_digest.lock();
            if by_digest.len() == by_digest.capacity() {
                by_digest.retain(|_, list| list.strong_count() > 0);
            }
            by_digest.insert((kind, list.digest), Arc::downgrade(list));
        }
        self.sessions.entry(owner.clone()).or_default().set(kind, list);
        self.changes.fetch_add(1, SeqCst);
    }

    /// Returns whether the session had any.
    pub fn remove(&self, owner: &Owner) -> bool {
        self.sessions.remove(owner).inspect(|_| _ = self.changes.fetch_add(1, SeqCst)).is_some()
    }

    pub fn replace_tools(&self, mut replace: impl FnMut(&Arc<List>) -> Arc<List>) {
        self.last_tools.lock().iter_mut().for_each(|tools| *tools = replace(tools));
        for mut lists in self.sessions.iter_mut() {
            let tools = lists.get(ListKind::Tools).map(&mut replace);
            lists.set(ListKind::Tools, tools);
            self.changes.fetch_add(1, SeqCst);
        }
    }
}
