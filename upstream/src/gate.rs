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

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::Failure;

pub(crate) struct Gate {
    max_inside: usize,
    max_queued: usize,
    inside: AtomicUsize,
    queued: AtomicUsize,
    lanes: Mutex<VecDeque<Lane>>,
}

/// One caller's waiting calls; never empty.
struct Lane {
    caller: Arc<str>,
    waiting: VecDeque<oneshot::Sender<()>>,
}

impl Gate {
    pub fn new(max_inside: usize, max_queued: usize) -> Self {
        Self { max_inside, max_queued, inside: 0.into(), queued: 0.into(), lanes: Mutex::default() }
    }

    pub fn inside(&self) -> usize {
        self.inside.load(SeqCst)
    }

    pub fn queued(&self) -> usize {
        self.queued.load(SeqCst)
    }

    /// Whoever enters must `leave`.
    pub fn try_enter(&self) -> bool {
        self.queued() == 0 && self.take_place()
    }

    pub async fn enter(&self, caller: &Arc<str>) -> Result<(), Failure> {
        let full = || Failure::overloaded("it has too many calls in flight", "see max_concurrent and max_queued");
        let mut waiter = Waiter { gate: self, caller, turn: self.join(caller).ok_or_else(full)? };
        (&mut waiter.turn).await.map_err(|_| full())
    }

    pub fn leave(&self) {
        self.inside.fetch_sub(1, SeqCst);
        if self.queued() > 0 {
            self.let_in(&mut self.lanes.lock());
        }
    }

    fn take_place(&self) -> bool {
        self.inside.fetch_update(SeqCst, SeqCst, |inside| (inside < self.max_inside).then_some(inside + 1)).is_ok()
    }

    fn join(&self, caller: &Arc<str>) -> Option<oneshot::Receiver<()>> {
        let mut lanes = self.lanes.lock();
        let own = lanes.iter().position(|lane| lane.caller == *caller);
        if self.queued() >= self.max_queued {
            let share = own.map_or(0, |own| lanes[own].waiting.len());
            let longest = lanes.iter_mut().map(|lane| &mut lane.waiting).max_by_key(|waiting| waiting.len());
            longest.filter(|longest| longest.len() > share + 1)?.pop_back();
        } else {
            self.queued.fetch_add(1, SeqCst);
        }
        let (sender, turn) = oneshot::channel();
        match own {
            Some(own) => lanes[own].waiting.push_back(sender),
            None => lanes.push_back(Lane { caller: caller.clone(), waiting: [sender].into() }),
        }
        // A place may have come free before `queued` showed us.
        self.let_in(&mut lanes);
        Some(turn)
    }

    fn let_in(&self, lanes: &mut VecDeque<Lane>) {
        while let Some(lane) = lanes.front_mut()
            && self.take_place()
        {
            self.queued.fetch_sub(1, SeqCst);
            if lane.waiting.pop_front().is_none_or(|waiter| waiter.send(()).is_err()) {
                self.inside.fetch_sub(1, SeqCst);
            }
            if lane.waiting.is_empty() {
                lanes.pop_front();
            } else {
                lanes.rotate_left(1);
            }
        }
    }
}

/// Gives up its place in the queue, or the turn that it never took, when dropped.
struct Waiter<'a> {
    gate: &'a Gate,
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
            return self.gate.leave();
        }
        let mut lanes = self.gate.lanes.lock();
        let Some(own) = lanes.iter().position(|lane| lane.caller == *self.caller) else { return };
        let waiting = &mut lanes[own].waiting;
        let before = waiting.len();
        waiting.retain(|waiter| !waiter.is_closed());
        self.gate.queued.fetch_sub(before - waiting.len(), SeqCst);
        if waiting.is_empty() {
            lanes.remove(own);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_newcomer_displaces_the_greediest_caller_and_gets_the_next_turn_but_one() {
        let gate = Gate::new(1, 3);
        let (ann, bob) = (Arc::from("ann"), Arc::from("bob"));
        assert!(gate.try_enter());
        let mut anns = [(); 3].map(|()| Box::pin(gate.enter(&ann)));
        assert!(anns.iter_mut().all(|call| call.now_or_never().is_none()));
        assert!(gate.enter(&ann).now_or_never().unwrap().is_err());
        let mut bobs = Box::pin(gate.enter(&bob));
        assert!((&mut bobs).now_or_never().is_none());
        assert!((&mut anns[2]).now_or_never().unwrap().is_err());

        gate.leave();
        assert!((&mut anns[0]).now_or_never().unwrap().is_ok());
        gate.leave();
        assert!((&mut bobs).now_or_never().unwrap().is_ok());
        assert_eq!((gate.inside(), gate.queued()), (1, 1));
    }

    #[test]
    fn abandoned_waits_leak_no_place() {
        let (gate, ann) = (Gate::new(1, 2), Arc::from("ann"));
        assert!(gate.try_enter());
        let mut calls = [(); 2].map(|()| Box::pin(gate.enter(&ann)));
        assert!(calls.iter_mut().all(|call| call.now_or_never().is_none()));
        gate.leave();
        drop(calls);
        assert_eq!((gate.inside(), gate.queued()), (0, 0));
    }
}
