//! Follows the store's copy in memory, so that a call which waits costs the database nothing.

use std::{hash::BuildHasher, sync::Arc};

use foldhash::{HashMap, fast::RandomState};
use jiff::Timestamp;
use parking_lot::Mutex;
use store::{Change, Changes, Record, Store};
use tokio::sync::watch;

use crate::{Request, State};

const TURNS: usize = 64;

pub(crate) struct Board {
    store: Store,
    /// When each undecided request expires, by its caller and its record.
    pending: Mutex<HashMap<String, HashMap<String, Timestamp>>>,
    /// By record.
    waiting: Mutex<HashMap<Box<str>, watch::Sender<()>>>,
    turns: [tokio::sync::Mutex<()>; TURNS],
    hasher: RandomState,
}

/// Hears of changes to one call's request.
pub struct Watching {
    board: Arc<Board>,
    slot: Box<str>,
    changes: watch::Receiver<()>,
}

impl Board {
    pub fn following(store: &Store) -> Arc<Self> {
        let board = Arc::new(Self {
            store: store.clone(),
            pending: Mutex::default(),
            waiting: Mutex::default(),
            turns: std::array::from_fn(|_| tokio::sync::Mutex::new(())),
            hasher: RandomState::default(),
        });
        store.watch(&board, |board, changes| match changes {
            Changes::All => board.start_over(),
            Changes::These(these) => these.iter().filter(|it| it.kind == Request::KIND).for_each(|it| board.note(it)),
        });
        board
    }

    fn start_over(&self) {
        let mut pending = HashMap::<_, HashMap<_, _>>::default();
        for found in self.store.peek_all::<Request>().unwrap_or_default() {
            if let Request { state: State::Pending, caller, expires, .. } = found.record {
                pending.entry(caller.to_string()).or_default().insert(found.id, expires);
            }
        }
        *self.pending.lock() = pending;
        self.waiting.lock().values().for_each(|waiting| waiting.send_replace(()));
    }

    fn note(&self, Change { id, owner, .. }: &Change) {
        let request = self.store.peek::<Request>(id).ok().flatten().map(|found| found.record);
        let mut pending = self.pending.lock();
        match request.filter(|request| matches!(request.state, State::Pending)) {
            Some(request) => pending.entry(owner.clone()).or_default().insert(id.clone(), request.expires),
            None => pending.get_mut(owner).and_then(|own| own.remove(id)),
        };
        drop(pending);
        self.waiting.lock().get(&**id).inspect(|waiting| waiting.send_replace(()));
    }

    /// Also forgets those that have expired.
    pub fn pending(&self) -> usize {
        let now = Timestamp::now();
        let mut pending = self.pending.lock();
        pending.retain(|_, own| count_live(own, now) > 0);
        pending.values().map(|own| own.len()).sum()
    }

    pub fn pending_of(&self, caller: &str) -> usize {
        self.pending.lock().get_mut(caller).map_or(0, |own| count_live(own, Timestamp::now()))
    }

    /// One caller's writes take turns on this replica. A burst of repeats is then one write, and none slips past the limit.
    pub async fn turn(&self, caller: &str) -> tokio::sync::MutexGuard<'_, ()> {
        self.turns[self.hasher.hash_one(caller) as usize % TURNS].lock().await
    }

    pub fn watch(self: &Arc<Self>, slot: &str) -> Watching {
        let changes = self.waiting.lock().entry(slot.into()).or_default().subscribe();
        Watching { board: self.clone(), slot: slot.into(), changes }
    }
}

fn count_live(requests: &mut HashMap<String, Timestamp>, now: Timestamp) -> usize {
    requests.retain(|_, expires| now < *expires);
    requests.len()
}

impl Watching {
    pub async fn changed(&mut self) {
        // The sender stays for as long as anyone watches.
        _ = self.changes.changed().await;
    }
}

impl Drop for Watching {
    fn drop(&mut self) {
        let mut waiting = self.board.waiting.lock();
        // The receiver goes while the lock is held, so that the last of several to leave knows that it is.
        self.changes = watch::channel(()).1;
        if waiting.get(&self.slot).is_some_and(|sender| sender.is_closed()) {
            waiting.remove(&self.slot);
        }
    }
}
