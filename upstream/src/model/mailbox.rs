//! Where a session leaves messages for the watches that want them.

use std::{
    collections::{BTreeMap, VecDeque},
    hash::BuildHasher,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use foldhash::{HashMap, fast::RandomState};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::call::Event;

/// One watch's events. It allocates nothing while none is waiting.
#[derive(Default)]
pub(crate) struct Mailbox {
    /// The events, and their total weight.
    queue: Mutex<(VecDeque<Event>, usize)>,
    filled: Notify,
}

impl Mailbox {
    const MAX_WEIGHT: usize = 1 << 20;

    /// Many watchers share the stream that feeds them, so one who falls far behind loses its oldest events.
    /// They are returned, to be dropped outside any lock.
    pub fn push(&self, event: Event) -> Vec<Event> {
        let (events, weight) = &mut *self.queue.lock();
        let mut lost = Vec::new();
        while let Some(oldest) = events.pop_front_if(|_| *weight > Self::MAX_WEIGHT) {
            *weight -= oldest.weight();
            lost.push(oldest);
        }
        *weight += event.weight();
        events.push_back(event);
        self.filled.notify_one();
        lost
    }

    pub async fn pop(&self) -> Event {
        loop {
            {
                let (events, weight) = &mut *self.queue.lock();
                if let Some(event) = events.pop_front() {
                    *weight -= event.weight();
                    return event;
                }
                events.shrink_to_fit();
            }
            self.filled.notified().await;
        }
    }
}

/// A caller, and a digest of its client's capabilities: what picks a session.
type Audience = (Option<Arc<str>>, u64);

/// One watch's entry among the [`Watchers`], which is removed on drop.
pub(crate) struct Registration {
    watchers: Arc<Watchers>,
    audience: Audience,
    number: u64,
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut audiences = self.watchers.audiences.lock();
        let Some(members) = audiences.get_mut(&self.audience) else { return };
        members.remove(&self.number);
        if members.is_empty() {
            audiences.remove(&self.audience);
        }
    }
}

/// The watches that want unsolicited messages.
#[derive(Default)]
pub(crate) struct Watchers {
    audiences: Mutex<HashMap<Audience, BTreeMap<u64, Arc<Mailbox>>>>,
    digest: RandomState,
    joined: AtomicU64,
}

impl Watchers {
    pub fn join(self: Arc<Self>, caller: Option<Arc<str>>, capabilities: &str, mailbox: Arc<Mailbox>) -> Registration {
        let audience = (caller, self.digest.hash_one(capabilities));
        let number = self.joined.fetch_add(1, Relaxed);
        self.audiences.lock().entry(audience.clone()).or_default().insert(number, mailbox);
        Registration { watchers: self, audience, number }
    }

    /// A notification goes to all of the audience, and a question to its newest member. Without one, the event comes
    /// back.
    pub fn deliver(&self, caller: Option<Arc<str>>, capabilities: &str, event: Event) -> Result<(), Event> {
        let audiences = self.audiences.lock();
        let Some(members) = audiences.get(&(caller, self.digest.hash_one(capabilities))) else { return Err(event) };
        let lost: Vec<_> = match (event, members.last_key_value()) {
            (Event::Notification(message), _) => {
                members.values().flat_map(|mailbox| mailbox.push(Event::Notification(message.clone()))).collect()
            }
            (event, Some((_, newest))) => newest.push(event),
            (event, None) => return Err(event),
        };
        drop(audiences);
        drop(lost);
        Ok(())
    }
}
