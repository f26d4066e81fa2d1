//! Inboxes for the requests whose messages come by a stream that they share with others.

use std::{
    collections::VecDeque,
    sync::Weak,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    common::{Failure, Remedy, offload},
    model::Event,
};

/// How long, and how many, messages with no recipient wait for the caller's next call.
pub(crate) const HOLD: Duration = Duration::from_secs(2);
const MAX_HELD: usize = 16;
/// How many tasks' progress tokens are remembered.
const MAX_REMEMBERED: usize = 256;
/// An inbox can take a burst of small messages, however low the limit on one reply.
const ROOM_AT_LEAST: usize = 8 << 20;

/// What a request is, for the messages that do not say which request they are about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// One of our own. It gets only what bears its id.
    Internal,
    /// `subscriptions/listen`.
    Listen,
    Call {
        wants_logs: bool,
        may_ask: bool,
        wants_progress: bool,
    },
}

/// Events are never dropped under the lock: an unanswered question acts on its session.
#[derive(Default)]
pub(crate) struct Router(Mutex<State>);

#[derive(Default)]
struct State {
    inboxes: HashMap<u64, Inbox>,
    opened: u64,
    held: VecDeque<(Instant, Event)>,
    /// Our progress token and the client's, for requests that may have become tasks.
    task_tokens: VecDeque<(u64, Box<str>)>,
    ended: Option<Failure>,
}

struct Inbox {
    role: Role,
    order: u64,
    events: VecDeque<Event>,
    weight: usize,
    /// Reported once the events have been taken.
    failure: Option<Box<Failure>>,
    /// The ids of the questions that it was given, each with a marker that lives while the question is open.
    asked: Vec<(Box<str>, Weak<()>)>,
    waker: Option<Waker>,
}

impl Inbox {
    fn push(&mut self, event: Event, limit: usize) -> Result<(), Event> {
        if self.failure.is_some() {
            return Err(event);
        }
        if self.weight > limit.max(ROOM_AT_LEAST) {
            let failure = Failure::overloaded("it sent more than the client read", "see limits.max_reply");
            self.fail(Failure { may_have_run: true, ..failure });
            return Err(event);
        }
        match &event {
            Event::Response(_) => self.role = Role::Internal,
            Event::Question(question) => {
                self.asked.retain(|(_, open)| open.strong_count() > 0);
                self.asked.push((question.id().into(), question.while_open()));
            }
            Event::Notification(_) => {}
        }
        self.weight += event.weight();
        self.events.push_back(event);
        self.wake();
        Ok(())
    }

    fn fail(&mut self, failure: Failure) {
        self.role = Role::Internal;
        self.failure.get_or_insert_with(|| Box::new(failure));
        self.wake();
    }

    fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }

    /// How likely it is that a message that names no request is about this one. The latest call wins among equals.
    fn claim(&self, event: &Event) -> Option<(bool, bool, u64)> {
        let Role::Call { wants_logs, may_ask, .. } = self.role else { return None };
        match event {
            Event::Question(_) => {
                let is_free = self.asked.iter().all(|(_, open)| open.strong_count() == 0);
                may_ask.then_some((true, is_free, self.order))
            }
            _ => {
                let cancelled = event.message().param("requestId").map(mcp::rpc::canonical_id);
                Some((
                    cancelled.is_some_and(|id| self.asked.iter().any(|(asked, _)| **asked == *id)),
                    wants_logs,
                    self.order,
                ))
            }
        }
    }
}

impl Router {
    pub fn open(&self, id: u64, role: Role) -> Result<(), Failure> {
        let mut state = self.0.lock();
        if let Some(failure) = &state.ended {
            return Err(failure.clone().with_remedy(Remedy::Renew));
        }
        state.opened += 1;
        let mut inbox = Inbox {
            role,
            order: state.opened,
            events: VecDeque::new(),
            weight: 0,
            failure: None,
            asked: Vec::new(),
            waker: None,
        };
        while let Some((_, event)) = state.held.pop_front_if(|(_, event)| inbox.claim(event).is_some()) {
            _ = inbox.push(event, usize::MAX);
        }
        state.inboxes.insert(id, inbox);
        Ok(())
    }

    pub fn close(&self, id: u64) {
        let inbox = self.0.lock().inboxes.remove(&id);
        drop(inbox);
    }

    /// `None` if the inbox is empty; the task is woken when that changes. Pending while the task leaves its worker.
    pub fn poll(&self, id: u64, cx: &mut Context<'_>) -> Poll<Option<Result<Event, Failure>>> {
        let mut state = self.0.lock();
        let Some(inbox) = state.inboxes.get_mut(&id) else { return Poll::Ready(Some(Err(Failure::stopped()))) };
        ready!(offload::poll_leave_if(cx, inbox.weight > offload::LARGE));
        if let Some(event) = inbox.events.pop_front() {
            inbox.weight -= event.weight();
            return Poll::Ready(Some(Ok(event)));
        }
        if let Some(failure) = &inbox.failure {
            return Poll::Ready(Some(Err(Failure::clone(failure))));
        }
        inbox.waker = Some(cx.waker().clone());
        Poll::Ready(None)
    }

    /// Gives the event back if that request is over. An inbox that holds over `limit` bytes fails.
    pub fn deliver(&self, id: u64, event: Event, limit: usize) -> Result<(), Event> {
        match self.0.lock().inboxes.get_mut(&id) {
            Some(inbox) => inbox.push(event, limit),
            None => Err(event),
        }
    }

    /// Delivers to the call in flight that the event is most likely about. Only for a session that has one caller.
    pub fn attribute(&self, event: Event, limit: usize) -> Result<(), Event> {
        let mut state = self.0.lock();
        let claims = state.inboxes.values_mut().filter_map(|inbox| Some((inbox.claim(&event)?, inbox)));
        match claims.max_by_key(|(claim, _)| *claim) {
            Some((_, inbox)) => inbox.push(event, limit),
            None => Err(event),
        }
    }

    /// Returns whether that request is in flight.
    pub fn fail(&self, id: u64, failure: Failure) -> bool {
        self.0.lock().inboxes.get_mut(&id).map(|inbox| inbox.fail(failure)).is_some()
    }

    /// The request in flight, if there is just one.
    pub fn only_request(&self) -> Option<u64> {
        let state = self.0.lock();
        let mut requests = state.inboxes.iter().filter(|(_, inbox)| inbox.role != Role::Listen);
        requests.next().filter(|_| requests.next().is_none()).map(|(id, _)| *id)
    }

    pub fn has_requests(&self) -> bool {
        self.0.lock().inboxes.values().any(|inbox| inbox.role != Role::Listen)
    }

    /// Keeps the event for the next call, if there is room.
    pub fn hold(&self, event: Event) -> Result<(), Event> {
        let mut state = self.0.lock();
        if state.ended.is_some() || state.held.len() >= MAX_HELD {
            return Err(event);
        }
        state.held.push_back((Instant::now(), event));
        Ok(())
    }

    pub fn take_expired(&self) -> Vec<Event> {
        let mut state = self.0.lock();
        std::iter::from_fn(|| state.held.pop_front_if(|(since, _)| since.elapsed() >= HOLD))
            .map(|held| held.1)
            .collect()
    }

    pub fn remember_task_token(&self, ours: u64, theirs: &str) {
        let tokens = &mut self.0.lock().task_tokens;
        tokens.truncate(MAX_REMEMBERED - 1);
        tokens.push_front((ours, theirs.into()));
    }

    pub fn task_token(&self, ours: u64) -> Option<String> {
        self.0.lock().task_tokens.iter().find(|(token, _)| *token == ours).map(|(_, theirs)| theirs.to_string())
    }

    /// Fails every request. Returns whether this is the first time.
    pub fn end(&self, failure: Failure, unsent: &[u64]) -> bool {
        let mut state = self.0.lock();
        if state.ended.is_some() {
            return false;
        }
        for (id, inbox) in &mut state.inboxes {
            let failure = failure.clone();
            inbox.fail(if unsent.contains(id) { failure.with_remedy(Remedy::Renew) } else { failure });
        }
        state.ended = Some(failure);
        let held = std::mem::take(&mut state.held);
        drop(state);
        drop(held);
        true
    }

    pub fn failure(&self) -> Option<Failure> {
        self.0.lock().ended.clone()
    }
}
