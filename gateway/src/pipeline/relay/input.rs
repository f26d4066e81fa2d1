//! Calls to a modern upstream that needs input (`input_required`).
//!
//! A modern client answers for itself, and only the state is sealed. For a legacy client the gateway plays the rounds: it
//! sends each question as a real request and repeats the call with the answers.

use std::{pin::pin, time::Duration};

use audit::OutcomeKind;
use futures_util::future::try_join_all;
use mcp::{Document, Edits, Message, Method, Node, Revision, json, rpc};
use upstream::{Failure, FailureKind};

use super::{Call, Relay};
use crate::{
    admission::{Request, RequestState},
    answer::{Answer, Reason, Refusal, answer_about_link},
    client::questions,
    exit::Payload,
    record::Response,
};

const MAX_ROUNDS: u32 = 32;
const MAX_STATE: usize = 1 << 20;
/// Before repeating a call whose upstream asked nothing, and only wants to be called again.
const POLL_PAUSE: Duration = Duration::from_millis(100);

/// What one request to the upstream carries beyond the call itself.
#[derive(Default)]
pub(super) struct Round {
    number: u32,
    /// The `requestState` as the upstream wrote it.
    state: Option<String>,
    /// Raw answers that the gateway collected.
    answers: Option<String>,
}

impl Round {
    pub fn with_state(state: String) -> Self {
        Self { state: Some(state), ..Self::default() }
    }

    pub fn apply<'e>(&'e self, request: &Message, upstream: &config::Upstream, edits: &mut Edits<'e>) {
        let Some(params) = request.params() else { return };
        match &self.state {
            Some(state) => edits.set(params, "requestState", json::quote(state)),
            None => edits.unset(params, "requestState"),
        }
        match (&self.answers, params.get("inputResponses")) {
            (Some(answers), _) => edits.set(params, "inputResponses", answers.as_str()),
            (None, Some(_)) if answer_about_link(request).is_some() => edits.unset(params, "inputResponses"),
            // Roots could be volunteered without ever being asked for.
            (None, Some(answers)) if !upstream.forward_roots => {
                answers.children().filter(|answer| holds_roots(*answer)).for_each(|roots| edits.remove(roots));
            }
            _ => {}
        }
    }
}

fn holds_roots(answer: Node<'_>) -> bool {
    let is_roots = |member: Node<'_>| json::same_folded(&member.name(), "roots");
    Document::shallow(answer.raw()).is_ok_and(|answer| answer.root().children().any(is_roots))
}

impl Call<'_> {
    pub(super) fn may_ask_for_input(&self) -> bool {
        matches!(self.target.ask.method, Method::CallTool | Method::GetPrompt | Method::ReadResource)
    }

    /// The capability, as raw JSON, that the client lacks to be asked this.
    fn missing_capability(&self, method: Method, params: &str) -> Option<&'static str> {
        questions::missing_capability(self.request.client, &self.target.source.config, method, params)
    }
}

/// One entry of `inputRequests`.
struct Input {
    key: String,
    method: Method,
    params: String,
}

impl Relay<'_, '_> {
    pub(super) fn needs_round(&self, response: &Message, server: Revision) -> bool {
        server.is_modern()
            && !self.call.request.client.is_modern()
            && response.result().and_then(|result| result.text_of("resultType")).as_deref() == Some("input_required")
    }

    pub(super) async fn next_round(&mut self, response: &Message, last: Round) -> Result<Round, Refusal> {
        let result = response.result().unwrap_or(response.root());
        if last.number == MAX_ROUNDS {
            return Err(self.invalid("it kept asking for input"));
        }
        let state = self.state_of(result)?;
        let inputs = self.inputs_of(result)?;
        let answers = if inputs.is_empty() {
            self.wait(pin!(tokio::time::sleep(POLL_PAUSE * last.number))).await?;
            None
        } else {
            Some(self.collect(&inputs).await?)
        };
        self.progress.next_round();
        Ok(Round { number: last.number + 1, state, answers })
    }

    async fn collect(&mut self, inputs: &[Input]) -> Result<String, Refusal> {
        let Request { client, snapshot, .. } = *self.call.request;
        let upstream = self.call.target.source.name();
        let unanswered = |why: &str| {
            let message = format!("The upstream \"{upstream}\" needs input, and {why}. The call did not finish.");
            Refusal::new(Reason::Unanswered, message).with("upstream", &**upstream)
        };
        if !self.can_ask() {
            return Err(unanswered("the client takes no event stream on which to be asked"));
        }
        let mut answers = Vec::new();
        let mut ids = Vec::new();
        for Input { key, method, params } in inputs {
            let asked = self.stores.questions.open(&client.caller.id, &self.call.target.source.config);
            let params = self.call.pass(Payload::Question { params, id: asked.id() }, Edits::new());
            self.tell(rpc::request(&json::quote(asked.id()), *method, &params)).await?;
            ids.push(json::quote(asked.id()));
            answers.push(async {
                let answer = asked.answer(snapshot.config.limits.question_timeout).await;
                let answer = answer.ok_or_else(|| unanswered("the client did not answer in time"))?;
                let result = answer.result().ok_or_else(|| unanswered("the client answered with an error"))?;
                Ok::<_, Refusal>(format!("{}:{}", json::quote(key), result.raw()))
            });
        }
        let answers = self.wait(pin!(try_join_all(answers))).await.flatten();
        if answers.is_err() {
            self.withdraw(ids).await;
        }
        Ok(format!("{{{}}}", answers?.join(",")))
    }

    fn inputs_of(&self, result: Node<'_>) -> Result<Vec<Input>, Refusal> {
        let read = |entry: Node<'_>| {
            let request = Document::shallow(entry.raw()).ok()?;
            let method = Method::parse(&request.root().text_of("method")?);
            let method =
                method.filter(|method| matches!(method, Method::Elicit | Method::Sample | Method::ListRoots))?;
            let params = request.root().get("params").filter(|params| params.is_object()).map_or("{}", Node::raw);
            Some(Input { key: entry.name().into_owned(), method, params: params.into() })
        };
        let inputs: Option<Vec<_>> =
            result.get("inputRequests").into_iter().flat_map(Node::children).map(read).collect();
        let inputs = inputs.filter(|inputs| inputs.len() <= questions::MAX_OPEN);
        let inputs = inputs.ok_or_else(|| self.invalid("it asked for input that cannot be put to a client"))?;
        match inputs.iter().find_map(|input| self.call.missing_capability(input.method, &input.params)) {
            None => Ok(inputs),
            Some(needed) => {
                let message = format!(
                    "The upstream \"{}\" needs a client with the capability {needed}.",
                    self.call.target.source.name()
                );
                let needed = serde_json::from_str::<serde_json::Value>(needed).unwrap_or_default();
                Err(Refusal::new(Reason::MissingCapability, message).with("requiredCapabilities", needed))
            }
        }
    }

    pub(super) fn state_of(&self, result: Node<'_>) -> Result<Option<String>, Refusal> {
        let state = result.get("requestState").filter(|state| !state.is_null());
        let text =
            |state: Node<'_>| state.as_str().filter(|text| text.len() <= MAX_STATE).map(|text| text.into_owned());
        state
            .map(|state| text(state).ok_or_else(|| self.invalid("its requestState is no string of up to 1 MiB")))
            .transpose()
    }

    /// 2025-11-25's error for "send the user to these pages and call again" is, to a modern client, `input_required`.
    pub(super) fn ask_to_visit(&self, response: &Message) -> Option<Response> {
        if response.error_code()? != rpc::URL_ELICITATION_REQUIRED
            || !self.call.request.client.is_modern()
            || !self.call.may_ask_for_input()
        {
            return None;
        }
        let pages = Document::shallow(response.error()?.at(&["data", "elicitations"])?.raw()).ok()?;
        let pages = || pages.root().children().map(Node::raw);
        let can_visit = |page| self.call.missing_capability(Method::Elicit, page).is_none();
        let inputs = pages().enumerate().map(|(index, page)| (format!("url-{}", index + 1), Method::Elicit, page));
        (pages().next().is_some() && pages().all(can_visit)).then(|| self.input_required(inputs, None))
    }

    pub(super) fn input_required<'p>(
        &self,
        inputs: impl Iterator<Item = (String, Method, &'p str)>,
        state: Option<&RequestState>,
    ) -> Response {
        let entry = |(key, method, params): (String, Method, &str)| {
            let params = self.call.pass(Payload::Question { params, id: &key }, Edits::new());
            format!(r#""{key}":{{"method":"{}","params":{params}}}"#, method.as_str())
        };
        let inputs = inputs.map(entry).collect::<Vec<_>>().join(",");
        let state = self.seal(state).map(|state| format!(r#","requestState":{state}"#));
        let result =
            format!(r#"{{"resultType":"input_required","inputRequests":{{{inputs}}}{}}}"#, state.unwrap_or_default());
        let answer = Answer::json(200, rpc::result(self.call.request.id(), &result));
        Response { outcome: OutcomeKind::InputRequired, ..answer.into() }
    }

    fn invalid(&self, summary: &'static str) -> Refusal {
        self.call.failed(&Failure::new(FailureKind::Invalid, summary, ""))
    }
}
