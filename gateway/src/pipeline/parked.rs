//! A legacy upstream asks its question in the middle of a call, and a modern client can only be asked by ending its
//! request. So the call is parked here, still running, until the client comes back with the answer.

use std::time::Instant;

use dashmap::DashMap;
use mcp::{Method, Node};
use upstream::{Exchange, Question};

use super::{
    Request,
    input::State,
    relay::{Relay, Stop},
    trail::Ending,
};
use crate::{
    quota::Share,
    refusal::{Reason, Refusal},
};

/// Dropping it cancels the call.
pub(super) struct Parked {
    pub question: Question,
    pub exchange: Exchange,
}

impl Parked {
    fn method(&self) -> Method {
        self.question.request.method().unwrap_or(Method::Elicit)
    }

    /// The question's name in `inputRequests`.
    fn key(&self) -> &'static str {
        match self.method() {
            Method::Sample => "sampling",
            Method::ListRoots => "roots",
            _ => "elicitation",
        }
    }
}

struct Waiting {
    /// Locked only to be `Sync`: whoever removes the entry owns the call.
    call: parking_lot::Mutex<Parked>,
    expires: Instant,
    _share: Share,
}

#[derive(Default)]
pub(crate) struct ParkedCalls(DashMap<String, Waiting>);

impl ParkedCalls {
    pub fn cancel_expired(&self, now: Instant) {
        self.0.retain(|_, waiting| now < waiting.expires);
    }

    pub fn cancel_all(&self) {
        self.0.clear();
    }
}

impl Relay<'_, '_, '_> {
    pub fn park(&self, call: Parked) -> Result<Ending, Refusal> {
        let Request { gateway, client, snapshot, .. } = self.request;
        let limits = &snapshot.config.limits;
        let share = gateway.quotas.parked.take(&client.caller.id, 1, limits.parked);
        let share = share.ok_or_else(|| self.no_room("too many calls are waiting for their caller's input"))?;
        let id = gateway.sealer.unguessable();
        let params = call.question.request.params().map_or("{}", Node::raw);
        let input = (call.key().to_owned(), call.method(), params);
        let ending = self.input_required([input].into_iter(), Some(&State::Parked(id.clone())));
        let expires = Instant::now() + limits.question_timeout;
        gateway.parked.0.insert(id, Waiting { call: call.into(), expires, _share: share });
        Ok(ending)
    }

    /// State works once. Without the answer, the question is asked again.
    pub async fn resume(&mut self, id: String) -> Result<Stop, Refusal> {
        let Some((_, waiting)) = self.request.gateway.parked.0.remove(&id) else {
            let message = "The call that this requestState names is not waiting here: it was resumed already, it \
                expired, or it lives on another gateway or one that restarted. It may have run in part.";
            return Err(Refusal::new(Reason::InvalidState, message));
        };
        let call = waiting.call.into_inner();
        drop(waiting._share);
        let answer = self.request.message.param("inputResponses").and_then(|answers| answers.get(call.key()));
        let Some(answer) = answer.filter(|answer| answer.is_object()) else { return Ok(Stop::Asking(Box::new(call))) };
        let delivered = self.wait(std::pin::pin!(call.question.responder.answer(Ok(answer.raw())))).await?;
        delivered.map_err(|mut failure| {
            failure.may_have_run = true;
            self.target.failed(&failure)
        })?;
        self.follow(call.exchange).await
    }
}
