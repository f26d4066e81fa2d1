//! List changes that a server has announced and the catalog has yet to take in.
//!
//! A tool may add others, and an agent may list them the moment that tool returns. The server itself would show them.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use foldhash::HashMap;
use mcp::ListKind;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use crate::{Owner, Upstream};

/// How long after an announcement a list may wait for it, however slow the server is.
const PATIENCE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(crate) struct Announced {
    changes: Mutex<HashMap<(Option<Owner>, ListKind), Change>>,
    /// Spares most lists the lock.
    any: AtomicBool,
    taken_in: Notify,
}

struct Change {
    first: Instant,
    last: Instant,
}

impl Announced {
    pub fn note(&self, owner: Option<Owner>, kind: ListKind) {
        let (mut changes, now) = (self.changes.lock(), Instant::now());
        changes.entry((owner, kind)).or_insert(Change { first: now, last: now }).last = now;
        self.any.store(true, Relaxed);
    }

    fn worth_waiting_until(&self, caller: &str, kind: ListKind) -> Option<Instant> {
        let is_theirs = |owner: &Option<Owner>| owner.as_ref().is_none_or(|owner| &*owner.caller == caller);
        let changes = self.changes.lock();
        let awaited = changes.iter().filter(|((owner, changed), _)| *changed == kind && is_theirs(owner));
        awaited.map(|(_, change)| change.first + PATIENCE).max()
    }
}

impl Upstream {
    pub fn has_announced_changes(&self) -> bool {
        self.context.announced.any.load(Relaxed)
    }

    /// Waits, briefly, until the changes to this caller's list that were announced have been taken in.
    pub async fn caught_up(&self, caller: &str, kind: ListKind) {
        let announced = &self.context.announced;
        let Some(until) = announced.worth_waiting_until(caller, kind).filter(|until| Instant::now() < *until) else {
            return;
        };
        loop {
            let taken_in = announced.taken_in.notified();
            if announced.worth_waiting_until(caller, kind).is_none()
                || tokio::time::timeout_at(until, taken_in).await.is_err()
            {
                return;
            }
        }
    }

    /// The keeper of the catalog is done with a fetch of this list that it began at `started`.
    pub fn taken_in(&self, owner: Option<Owner>, kind: ListKind, started: Instant) {
        let announced = &self.context.announced;
        let (mut changes, key) = (announced.changes.lock(), (owner, kind));
        if changes.get(&key).is_some_and(|change| change.last <= started) {
            changes.remove(&key);
        }
        announced.any.store(!changes.is_empty(), Relaxed);
        announced.taken_in.notify_waiters();
    }
}
