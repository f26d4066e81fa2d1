//! The cap on calls in flight, and the queue before it.
//!
//! Callers take turns, and a full queue makes room for a newcomer at the cost of whoever has most in it.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::common::Failure;

const QUEUE_FULL: &str = "it has too many calls in flight; raising `max_concurrent` or `max_queued` makes room";

pub(crate) struct ConcurrencyLimit {
    max_running: usize,
    max_queued: usize,
    running: AtomicUsize,
    queued: AtomicUsize,
    exempt: AtomicUsize,
    queue: Mutex<Queue>,
}

/// How a call is counted. Whoever gets one must [`ConcurrencyLimit::release`] it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    Running,
    /// In flight but outside the limit: a call that a fault keeps waiting must not make others queue.
    Exempt,
    Released,
}

#[derive(Default)]
struct Queue {
    waiting: HashMap<Arc<str>, VecDeque<oneshot::Sender<()>>>,
    /// The keys of `waiting`, in the order of their turns. A caller with nothing left is removed at its turn.
    turns: VecDeque<Arc<str>>,
}

impl ConcurrencyLimit {
    pub fn new(max_running: usize, max_queued: usize) -> Self {
        Self { max_running, max_queued, running: 0.into(), queued: 0.into(), exempt: 0.into(), queue: Mutex::default() }
    }

    pub fn in_flight(&self) -> usize {
        self.running.load(SeqCst) + self.exempt.load(SeqCst)
    }

    pub fn queued(&self) -> usize {
        self.queued.load(SeqCst)
    }

    /// Why a further call would be refused, for operators.
    pub fn obstacle(&self) -> Option<String> {
        let is_full = self.running.load(SeqCst) >= self.max_running && self.queued() >= self.max_queued;
        is_full.then(|| QUEUE_FULL.into())
    }

    pub fn try_acquire(&self) -> Option<Place> {
        (self.queued() == 0 && self.take_place()).then_some(Place::Running)
    }

    pub async fn acquire(&self, caller: &Arc<str>) -> Result<Place, Failure> {
        let full = || Failure::overloaded(QUEUE_FULL, "");
        let mut waiter = Waiter { limit: self, caller, turn: self.join(caller).ok_or_else(full)? };
        (&mut waiter.turn).await.map(|()| Place::Running).map_err(|_| full())
    }

    /// Trades `place` for one outside the limit.
    pub fn exempt(&self, place: Place) -> Place {
        self.exempt.fetch_add(1, SeqCst);
        self.release(place);
        Place::Exempt
    }

    pub fn release(&self, place: Place) {
        match place {
            Place::Running => _ = self.running.fetch_sub(1, SeqCst),
            Place::Exempt => _ = self.exempt.fetch_sub(1, SeqCst),
            Place::Released => return,
        }
        if self.queued() > 0 {
            self.let_in(&mut self.queue.lock());
        }
    }

    fn take_place(&self) -> bool {
        self.running.fetch_update(SeqCst, SeqCst, |running| (running < self.max_running).then_some(running + 1)).is_ok()
    }

    fn join(&self, caller: &Arc<str>) -> Option<oneshot::Receiver<()>> {
        let queue = &mut *self.queue.lock();
        if self.queued() >= self.max_queued {
            let share = queue.waiting.get(caller).map_or(0, VecDeque::len);
            let longest = queue.waiting.values_mut().max_by_key(|calls| calls.len());
            longest.filter(|longest| longest.len() > share + 1)?.pop_back();
        } else {
            self.queued.fetch_add(1, SeqCst);
        }
        if !queue.waiting.contains_key(caller) {
            queue.turns.push_back(caller.clone());
        }
        let (sender, turn) = oneshot::channel();
        queue.waiting.entry(caller.clone()).or_default().push_back(sender);
        // A place may have come free before `queued` showed us.
        self.let_in(queue);
        Some(turn)
    }

    fn let_in(&self, Queue { waiting, turns }: &mut Queue) {
        while let Some(caller) = turns.front() {
            let Some(calls) = waiting.get_mut(caller).filter(|calls| !calls.is_empty()) else {
                waiting.remove(caller);
                turns.pop_front();
                continue;
            };
            if !self.take_place() {
                return;
            }
            self.queued.fetch_sub(1, SeqCst);
            if calls.pop_front().is_none_or(|waiter| waiter.send(()).is_err()) {
                self.running.fetch_sub(1, SeqCst);
            }
            turns.rotate_left(1);
        }
    }
}

/// Gives up its place in the queue, or the turn that it never took, when dropped.
struct Waiter<'a> {
    limit: &'a ConcurrencyLimit,
    caller: &'a Arc<str>,
    turn: oneshot::Receiver<()>,
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        if self.turn.is_terminated() {
            return;
        }
        self.turn.close();
        if self.turn.try_recv().is_ok() {
            return self.limit.release(Place::Running);
        }
        let mut queue = self.limit.queue.lock();
        let Some(waiting) = queue.waiting.get_mut(self.caller) else { return };
        let before = waiting.len();
        waiting.retain(|waiter| !waiter.is_closed());
        self.limit.queued.fetch_sub(before - waiting.len(), SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_newcomer_displaces_the_greediest_caller_and_gets_the_next_turn_but_one() {
        let limit = ConcurrencyLimit::new(1, 3);
        let [ann, bob] = ["ann", "bob"].map(Arc::from);
        assert!(limit.try_acquire().is_some());
        let mut anns = [(); 3].map(|()| Box::pin(limit.acquire(&ann)));
        assert!(anns.iter_mut().all(|call| call.now_or_never().is_none()));
        assert!(limit.acquire(&ann).now_or_never().unwrap().is_err());
        let mut bobs = Box::pin(limit.acquire(&bob));
        assert!((&mut bobs).now_or_never().is_none());
        assert!((&mut anns[2]).now_or_never().unwrap().is_err());

        limit.release(Place::Running);
        assert!((&mut anns[0]).now_or_never().unwrap().is_ok());
        limit.release(Place::Running);
        assert!((&mut bobs).now_or_never().unwrap().is_ok());
        assert_eq!((limit.in_flight(), limit.queued()), (1, 1));
    }

    #[test]
    fn abandoned_waits_leak_no_place() {
        let limit = ConcurrencyLimit::new(1, 2);
        let ann = Arc::from("ann");
        assert!(limit.try_acquire().is_some());
        let mut calls = [(); 2].map(|()| Box::pin(limit.acquire(&ann)));
        assert!(calls.iter_mut().all(|call| call.now_or_never().is_none()));
        limit.release(Place::Running);
        drop(calls);
        assert_eq!((limit.in_flight(), limit.queued()), (0, 0));
    }
}
