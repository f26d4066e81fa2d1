//! Parks a legacy upstream's call at a question for a modern client, and resumes it with the answer.

use std::{
    pin::pin,
    time::{Duration, Instant},
};

use mcp::{Method, Node};
use policy::Counted;
use upstream::{Event, Exchange, Question};

use super::{Relay, Stop};
use crate::{
    admission::{Request, RequestState},
    answer::Refusal,
    client::{ParkedCall, questions::MAX_OPEN},
    record::Response,
};

/// A legacy server never says that more questions follow. Those that come this soon after the first go out with it.
const GATHER: Duration = Duration::from_millis(25);

impl Relay<'_, '_> {
    /// Stops following a call at its first question.
    pub(super) async fn hold(&mut self, exchange: Exchange, question: Question) -> Result<Stop, Refusal> {
        let mut parked =
            Box::new(ParkedCall { exchange, questions: Vec::new(), numbered: self.numbered, response: None });
        parked.add(question);
        self.gather(parked).await
    }

    async fn gather(&mut self, mut parked: Box<ParkedCall>) -> Result<Stop, Refusal> {
        let call = self.call;
        let still_allowed = || call.is_still_allowed();
        let until = Instant::now() + GATHER;
        // What has already arrived is taken however late it is, so only a count ends a flood.
        for _ in 0..4 * MAX_OPEN {
            if parked.response.is_some() || parked.questions.len() == MAX_OPEN {
                break;
            }
            let next =
                self.wait(pin!(tokio::time::timeout_at(until.into(), parked.exchange.next(&still_allowed)))).await?;
            let Ok(event) = next else { break };
            match event.map_err(|failure| call.failed(&failure))? {
                Event::Question(question) => self.ask(question).await?.into_iter().for_each(|it| parked.add(it)),
                Event::Notification(notice) if notice.method() == Some(Method::Cancelled) => parked.withdraw(&notice),
                Event::Notification(notice) => self.notify(&notice).await?,
                Event::Response(response) => parked.response = Some(response),
            }
        }
        Ok(match parked.response.take_if(|_| parked.questions.is_empty()) {
            Some(response) => Stop::Answered { response, server: parked.exchange.revision() },
            None => Stop::Asking(parked),
        })
    }

    pub(super) fn park(&self, mut parked: Box<ParkedCall>, counted: Counted) -> Result<Response, Refusal> {
        let Request { client, snapshot, .. } = *self.call.request;
        let limits = &snapshot.config.limits;
        let share = self.stores.quotas.parked.take(&client.caller.id, 1, limits.parked);
        let share = share.ok_or_else(|| self.no_room("too many calls are waiting for their caller's input"))?;
        let id = self.stores.sealer.local_name();
        let response = self.input_required(parked.inputs(), Some(&RequestState::Parked(id.clone())));
        // Or one caller's abandoned calls could shut everyone out of the upstream.
        parked.exchange.release_place();
        self.stores.parked.park(id, parked, counted, Instant::now() + limits.question_timeout, share);
        Ok(response)
    }

    /// A call resumes once. A question without an answer is asked again.
    pub(super) async fn resume(&mut self, id: &str) -> Result<Stop, Refusal> {
        let mut parked = self.stores.parked.resume(id)?;
        self.numbered = parked.numbered;
        let answers = self.call.request.message.param("inputResponses");
        for (key, question) in std::mem::take(&mut parked.questions) {
            match answers.and_then(|answers| answers.get(&key)).filter(|answer| answer.is_object()) {
                Some(answer) => self.deliver(question, answer).await?,
                None => parked.questions.push((key, question)),
            }
        }
        if parked.questions.is_empty() && parked.response.is_none() {
            return self.follow(parked.exchange).await;
        }
        self.gather(parked).await
    }

    async fn deliver(&mut self, question: Question, answer: Node<'_>) -> Result<(), Refusal> {
        self.wait(pin!(question.responder.answer(Ok(answer.raw())))).await?.map_err(|mut failure| {
            failure.may_have_run = true;
            self.call.failed(&failure)
        })
    }
}
