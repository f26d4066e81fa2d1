//! Calls to a modern upstream that needs input (`input_required`), and the state that a client carries between rounds.
//!
//! A modern client answers for itself, and only the state is sealed. For a legacy client the gateway plays the rounds: it
//! sends each question as a real request and repeats the call with the answers.

use std::{pin::pin, time::Duration};

use audit::OutcomeKind;
use futures_util::future::try_join_all;
use mcp::{Document, Edits, Message, Method, Node, Revision, json, rpc, translate};
use serde::{Deserialize, Serialize};
use upstream::{Failure, FailureKind};

use super::{Request, relay::Relay, route::Target, trail::Ending};
use crate::{
    questions::{self, Asked},
    refusal::{Reason, Refusal},
    seal::Purpose,
    snapshot::Source,
};

const MAX_ROUNDS: u32 = 32;
const MAX_STATE: usize = 1 << 20;
/// Before repeating a call whose upstream asked nothing, and only wants to be called again.
const POLL_PAUSE: Duration = Duration::from_millis(100);

/// What `requestState` holds.
#[derive(Serialize, Deserialize)]
pub(super) enum State {
    Upstream(String),
    Parked(String),
}

pub(super) enum Continuation {
    Round(Round),
    Parked(String),
}

/// What one request to the upstream carries beyond the call itself.
#[derive(Default)]
pub(super) struct Round {
    number: u32,
    /// The upstream's own.
    state: Option<String>,
    /// Raw answers that the gateway collected.
    answers: Option<String>,
}

impl Round {
    pub fn apply<'e>(&'e self, request: &Message, source: &Source, edits: &mut Edits<'e>) {
        let Some(params) = request.params() else { return };
        match &self.state {
            Some(state) => edits.set(params, "requestState", json::quote(state)),
            None => edits.unset(params, "requestState"),
        }
        match (&self.answers, params.get("inputResponses")) {
            (Some(answers), _) => edits.set(params, "inputResponses", answers.as_str()),
            // Roots could be volunteered without ever being asked for.
            (None, Some(answers)) if !source.config.forward_roots => {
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

impl Target<'_> {
    pub fn may_ask_for_input(&self) -> bool {
        matches!(self.method, Method::CallTool | Method::GetPrompt | Method::ReadResource)
    }
}

impl Request<'_> {
    /// State opens only for the caller, and the tool, prompt or resource, that it was made for.
    fn holder(&self, target: &Target<'_>) -> String {
        [&*self.client.caller.id, target.method.as_str(), target.source.name(), &target.name].join("\n")
    }

    /// As a raw JSON string.
    pub fn seal(&self, target: &Target<'_>, state: &State) -> String {
        let lifetime = self.snapshot.config.limits.question_timeout;
        json::quote(&self.gateway.sealer.seal_for(lifetime, Purpose::RequestState, &self.holder(target), state))
    }

    pub fn continuation(&self, target: &Target<'_>) -> Result<Continuation, Refusal> {
        let Some(token) = self.message.param("requestState").filter(|token| !token.is_null()) else {
            return Ok(Continuation::Round(Round::default()));
        };
        let open = |token: &str| self.gateway.sealer.open_unexpired(Purpose::RequestState, &self.holder(target), token);
        match token.as_str().and_then(|token| open(&token)) {
            Some(State::Upstream(state)) => Ok(Continuation::Round(Round { state: Some(state), ..Round::default() })),
            Some(State::Parked(id)) => {
                self.gateway.check_is_local(&id, "The call that this requestState names is waiting")?;
                Ok(Continuation::Parked(id))
            }
            None => Err(Refusal::new(
                Reason::InvalidState,
                "requestState has expired, was altered, or belongs to another caller or call. Start the call again without it.",
            )),
        }
    }
}

/// One entry of `inputRequests`.
struct Input {
    key: String,
    method: Method,
    params: String,
}

impl Relay<'_, '_, '_> {
    pub fn needs_round(&self, response: &Message, server: Revision) -> bool {
        server.is_modern()
            && !self.request.client.is_modern()
            && response.result().and_then(|result| result.text_of("resultType")).as_deref() == Some("input_required")
    }

    pub async fn next_round(&mut self, response: &Message, last: Round) -> Result<Round, Refusal> {
        let result = response.result().unwrap_or(response.root());
        if last.number == MAX_ROUNDS {
            return Err(self.invalid("it kept asking for input"));
        }
        let (state, inputs) = (self.state_of(result)?, self.inputs_of(result)?);
        let answers = if inputs.is_empty() {
            self.wait(pin!(tokio::time::sleep(POLL_PAUSE * last.number))).await?;
            None
        } else {
            Some(self.collect(&inputs).await?)
        };
        self.check_still_granted()?;
        self.progress.next_round();
        Ok(Round { number: last.number + 1, state, answers })
    }

    /// A person can take minutes to answer, and the next round is a new call to the upstream.
    fn check_still_granted(&self) -> Result<(), Refusal> {
        let (Request { gateway, client, message, .. }, now) = (self.request, jiff::Timestamp::now());
        let snapshot = gateway.snapshot.load();
        let caller = snapshot.policy.refresh(client.caller, now).map_err(super::unauthenticated)?;
        self.target.permit(caller, message).map(drop)
    }

    async fn collect(&mut self, inputs: &[Input]) -> Result<String, Refusal> {
        let (Request { gateway, client, snapshot, .. }, upstream) = (self.request, self.target.source.name());
        let unanswered = |why: &str| {
            let message = format!("The upstream \"{upstream}\" needs input, and {why}. The call did not finish.");
            Refusal::new(Reason::Unanswered, message).with("upstream", &**upstream)
        };
        if !self.can_ask() {
            return Err(unanswered("the client takes no event stream on which to be asked"));
        }
        let (mut answers, mut ids) = (Vec::new(), Vec::new());
        for Input { key, method, params } in inputs {
            let asked = Asked::new(gateway, &client.caller.id);
            let params = translate::question_params(params, client.revision, asked.id());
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
        let (client, source) = (&self.request.client, self.target.source);
        match inputs.iter().find_map(|input| questions::missing_capability(client, source, input.method, &input.params))
        {
            None => Ok(inputs),
            Some(needed) => {
                let message =
                    format!("The upstream \"{}\" needs a client with the capability {needed}.", source.name());
                let needed = serde_json::from_str::<serde_json::Value>(needed).unwrap_or_default();
                Err(Refusal::new(Reason::MissingCapability, message).with("requiredCapabilities", needed))
            }
        }
    }

    fn state_of(&self, result: Node<'_>) -> Result<Option<String>, Refusal> {
        let state = result.get("requestState").filter(|state| !state.is_null());
        let text =
            |state: Node<'_>| state.as_str().filter(|text| text.len() <= MAX_STATE).map(|text| text.into_owned());
        state
            .map(|state| text(state).ok_or_else(|| self.invalid("its requestState is no string of up to 1 MiB")))
            .transpose()
    }

    pub fn seal_state(&self, result: Node<'_>, edits: &mut Edits<'_>) -> Result<(), Refusal> {
        if let Some(state) = self.state_of(result)? {
            edits.set(result, "requestState", self.request.seal(self.target, &State::Upstream(state)));
        }
        Ok(())
    }

    /// 2025-11-25's error for "send the user to these pages and call again" is, to a modern client, `input_required`.
    pub fn ask_to_visit(&self, response: &Message) -> Option<Ending> {
        let client = &self.request.client;
        if response.error_code()? != rpc::URL_ELICITATION_REQUIRED
            || !client.is_modern()
            || !self.target.may_ask_for_input()
        {
            return None;
        }
        let pages = Document::shallow(response.error()?.at(&["data", "elicitations"])?.raw()).ok()?;
        let pages = || pages.root().children().map(Node::raw);
        let can_visit =
            |page| questions::missing_capability(client, self.target.source, Method::Elicit, page).is_none();
        let inputs = pages().enumerate().map(|(index, page)| (format!("url-{}", index + 1), Method::Elicit, page));
        (pages().next().is_some() && pages().all(can_visit)).then(|| self.input_required(inputs, None))
    }

    pub fn input_required<'p>(
        &self,
        inputs: impl Iterator<Item = (String, Method, &'p str)>,
        state: Option<&State>,
    ) -> Ending {
        let entry = |(key, method, params): (String, Method, &str)| {
            let params = translate::question_params(params, Revision::MODERN, &key);
            format!(r#""{key}":{{"method":"{}","params":{params}}}"#, method.as_str())
        };
        let inputs = inputs.map(entry).collect::<Vec<_>>().join(",");
        let state = state.map(|state| format!(r#","requestState":{}"#, self.request.seal(self.target, state)));
        let result =
            format!(r#"{{"resultType":"input_required","inputRequests":{{{inputs}}}{}}}"#, state.unwrap_or_default());
        Ending { outcome: OutcomeKind::InputRequired, ..self.request.raw_result(&result) }
    }

    fn invalid(&self, summary: &'static str) -> Refusal {
        self.target.failed(&Failure::new(FailureKind::Invalid, summary, ""))
    }
}
