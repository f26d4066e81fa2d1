//! A legacy upstream asks its question in the middle of a call, and a modern client can only be asked by ending its
//! request. So the call is parked here, still running, until the client comes back with the answer.

use std::time::Instant;

use dashmap::DashMap;
use mcp::{Message, Method, Node, rpc};
use parking_lot::Mutex;
use policy::Counted;
use upstream::{Exchange, Question};

use super::Share;
use crate::answer::{Reason, Refusal};

/// Dropping it cancels the call.
pub(crate) struct ParkedCall {
    pub exchange: Exchange,
    /// Each with its name in `inputRequests`.
    pub questions: Vec<(String, Question)>,
    /// How many of this call's questions have been given a name.
    pub numbered: usize,
    /// It waits for the answers too: on stdio the questions may really be those of another of the caller's calls.
    pub response: Option<Message>,
}

impl ParkedCall {
    /// No name is used twice in a call, so an old answer cannot pass for that to a new question.
    pub fn add(&mut self, question: Question) {
        let kind = match question.request.method() {
            Some(Method::Sample) => "sampling",
            Some(Method::ListRoots) => "roots",
            _ => "elicitation",
        };
        self.numbered += 1;
        let key = if self.numbered == 1 { kind.into() } else { format!("{kind}-{}", self.numbered) };
        self.questions.push((key, question));
    }

    pub fn withdraw(&mut self, cancelled: &Message) {
        let id = cancelled.param("requestId").map(rpc::canonical_id);
        self.questions.retain(|(_, question)| question.request.id().map(rpc::canonical_id) != id);
    }

    /// The name, method and raw params of each question.
    pub fn inputs(&self) -> impl Iterator<Item = (String, Method, &str)> {
        self.questions.iter().filter_map(|(key, Question { request, .. })| {
            Some((key.clone(), request.method()?, request.params().map_or("{}", Node::raw)))
        })
    }
}

struct Waiting {
    /// Locked only to be `Sync`: whoever removes the entry owns the call.
    call: Mutex<Box<ParkedCall>>,
    counted: Option<Counted>,
    expires: Instant,
    _share: Share,
}

#[derive(Default)]
pub(crate) struct ParkedCalls(DashMap<String, Waiting>);

impl ParkedCalls {
    pub fn park(&self, id: String, call: Box<ParkedCall>, counted: Counted, expires: Instant, share: Share) {
        self.0.insert(id, Waiting { call: call.into(), counted: Some(counted), expires, _share: share });
    }

    /// The call was counted against the rate limit when it began, which pays for one attempt to resume it.
    pub fn take_count(&self, id: &str) -> Result<Option<Counted>, Refusal> {
        self.0.get_mut(id).map(|mut waiting| waiting.counted.take()).ok_or_else(not_waiting)
    }

    /// The attempt was turned away for no fault of the caller's, so the next is paid for too.
    pub fn return_count(&self, id: &str, counted: Counted) {
        if let Some(mut waiting) = self.0.get_mut(id) {
            waiting.counted = Some(counted);
        }
    }

    pub fn resume(&self, id: &str) -> Result<Box<ParkedCall>, Refusal> {
        self.0.remove(id).map(|(_, waiting)| waiting.call.into_inner()).ok_or_else(not_waiting)
    }

    pub fn cancel_expired(&self, now: Instant) {
        self.0.retain(|_, waiting| now < waiting.expires);
    }

    pub fn cancel_all(&self) {
        self.0.clear();
    }
}

fn not_waiting() -> Refusal {
    let message = "The call that this requestState names is not waiting here: it was resumed already, it expired, or \
        it lives on another gateway or one that restarted. It may have run in part.";
    Refusal::new(Reason::InvalidState, message)
}
