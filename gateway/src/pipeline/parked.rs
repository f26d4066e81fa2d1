//! A legacy upstream asks its question in the middle of a call, and a modern client can only be asked by ending its
//! request. So the call is parked here, still running, until the client comes back with the answer.

use std::{
    pin::pin,
    time::{Duration, Instant},
};

use dashmap::DashMap;
use mcp::{Message, Method, Node, rpc};
use upstream::{Event, Exchange, Question};

use super::{
    Request,
    input::State,
    relay::{Relay, Stop},
    trail::Ending,
};
use crate::{
    questions::MAX_OPEN,
    quota::Share,
    refusal::{Reason, Refusal},
};

/// A legacy server never says that more questions follow. Those that come this soon after the first go out with it.
const GATHER: Duration = Duration::from_millis(25);

/// Dropping it cancels the call.
pub(super) struct Parked {
    exchange: Exchange,
    /// Each with its name in `inputRequests`.
    questions: Vec<(String, Question)>,
    numbered: usize,
    /// It waits for the answers too: on stdio the questions may really be those of another of the caller's calls.
    response: Option<Message>,
}

impl Parked {
    /// No name is used twice in a call, so an old answer cannot pass for that to a new question.
    fn add(&mut self, question: Question) {
        let kind = match question.request.method() {
            Some(Method::Sample) => "sampling",
            Some(Method::ListRoots) => "roots",
            _ => "elicitation",
        };
        self.numbered += 1;
        let key = if self.numbered == 1 { kind.into() } else { format!("{kind}-{}", self.numbered) };
        self.questions.push((key, question));
    }

    fn withdraw(&mut self, cancelled: &Message) {
        let id = cancelled.param("requestId").map(rpc::canonical_id);
        self.questions.retain(|(_, question)| question.request.id().map(rpc::canonical_id) != id);
    }

    fn inputs(&self) -> impl Iterator<Item = (String, Method, &str)> {
        self.questions.iter().filter_map(|(key, Question { request, .. })| {
            Some((key.clone(), request.method()?, request.params().map_or("{}", Node::raw)))
        })
    }

    fn into_stop(mut self) -> Stop {
        match self.response.take_if(|_| self.questions.is_empty()) {
            Some(response) => Stop::Answered { response, server: self.exchange.revision() },
            None => Stop::Asking(Box::new(self)),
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
    /// Stops following a call at its first question.
    pub async fn hold(&mut self, exchange: Exchange, question: Question) -> Result<Stop, Refusal> {
        let mut call = Parked { exchange, questions: Vec::new(), numbered: self.numbered, response: None };
        call.add(question);
        self.gather(call).await
    }

    async fn gather(&mut self, mut call: Parked) -> Result<Stop, Refusal> {
        let until = Instant::now() + GATHER;
        // What has already arrived is taken however late it is, so only a count ends a flood.
        for _ in 0..4 * MAX_OPEN {
            if call.response.is_some() || call.questions.len() == MAX_OPEN {
                break;
            }
            let next = self.wait(pin!(tokio::time::timeout_at(until.into(), call.exchange.next()))).await?;
            let Ok(event) = next else { break };
            match event.map_err(|failure| self.target.failed(&failure))? {
                Event::Question(question) => self.ask(question).await?.into_iter().for_each(|it| call.add(it)),
                Event::Notification(notice) if notice.method() == Some(Method::Cancelled) => call.withdraw(&notice),
                Event::Notification(notice) => self.notify(&notice).await?,
                Event::Response(response) => call.response = Some(response),
            }
        }
        Ok(call.into_stop())
    }

    pub fn park(&self, mut call: Parked) -> Result<Ending, Refusal> {
        let Request { gateway, client, snapshot, .. } = self.request;
        let limits = &snapshot.config.limits;
        let share = gateway.quotas.parked.take(&client.caller.id, 1, limits.parked);
        let share = share.ok_or_else(|| self.no_room("too many calls are waiting for their caller's input"))?;
        let id = gateway.local_name();
        let ending = self.input_required(call.inputs(), Some(&State::Parked(id.clone())));
        // Or one caller's abandoned calls could shut everyone out of the upstream.
        call.exchange.step_aside();
        let expires = Instant::now() + limits.question_timeout;
        gateway.parked.0.insert(id, Waiting { call: call.into(), expires, _share: share });
        Ok(ending)
    }

    /// State works once. A question without an answer is asked again.
    pub async fn resume(&mut self, id: String) -> Result<Stop, Refusal> {
        let Some((_, waiting)) = self.request.gateway.parked.0.remove(&id) else {
            let message = "The call that this requestState names is not waiting here: it was resumed already, it \
                expired, or it lives on another gateway or one that restarted. It may have run in part.";
            return Err(Refusal::new(Reason::InvalidState, message));
        };
        let mut call = waiting.call.into_inner();
        drop(waiting._share);
        self.numbered = call.numbered;
        let answers = self.request.message.param("inputResponses");
        for (key, question) in std::mem::take(&mut call.questions) {
            match answers.and_then(|answers| answers.get(&key)).filter(|answer| answer.is_object()) {
                Some(answer) => self.deliver(question, answer).await?,
                None => call.questions.push((key, question)),
            }
        }
        if call.questions.is_empty() && call.response.is_none() {
            return self.follow(call.exchange).await;
        }
        self.gather(call).await
    }

    async fn deliver(&mut self, question: Question, answer: Node<'_>) -> Result<(), Refusal> {
        self.wait(pin!(question.responder.answer(Ok(answer.raw())))).await?.map_err(|mut failure| {
            failure.may_have_run = true;
            self.target.failed(&failure)
        })
    }
}
