//! Behaviour tests, as the file writes them.

use mcp::{ListKind, LogLevel};
use policy::FaultSpec;
use serde::{Deserialize, de};
use serde_json::{Map, Value};
use serde_saphyr::Spanned;

use super::{
    Expectations, Matcher, Name, OrShorthand, OrderedMap, Time,
    scalars::{Shorthand, word},
    variables::fills,
};

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Test {
    pub name: String,
    pub key: Option<Name>,
    pub client: Option<Name>,
    /// Why the test is left out.
    pub skip: Option<String>,
    #[serde(default)]
    pub require: Require,
    #[serde(default)]
    pub variables: Map<String, Value>,
    #[serde(default)]
    pub answers: Answers,
    pub steps: Vec<Spanned<Step>>,
    #[serde(default)]
    pub cleanup: Vec<Spanned<Step>>,
}

impl Test {
    pub fn all_steps(&self) -> impl Iterator<Item = &Spanned<Step>> {
        self.steps.iter().chain(&self.cleanup)
    }
}

/// What the server must offer, or else the test is skipped.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Require {
    /// All of these, each written as `resources.subscribe` is.
    pub capabilities: Vec<Name>,
    /// One of these revisions.
    pub protocols: Vec<Name>,
}

/// What the client says when the server asks. It declares only what it can answer.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Answers {
    pub roots: Option<Vec<OrShorthand<Root>>>,
    pub sampling: Option<OrShorthand<Sample>>,
    /// The answer to `elicitation/create`: a form's content, `accept`, `decline` or `cancel`.
    pub elicitation: Option<Spanned<Value>>,
}
fills!(Answers: roots, sampling, elicitation);

impl Answers {
    /// Takes the answers that `newer` has, and keeps the others.
    pub fn update(&mut self, newer: Self) {
        self.roots = newer.roots.or(self.roots.take());
        self.sampling = newer.sampling.or(self.sampling.take());
        self.elicitation = newer.elicitation.or(self.elicitation.take());
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Root {
    pub uri: String,
    pub name: Option<String>,
}
fills!(Root: uri, name);

impl Shorthand for Root {
    const EXPECTED: &str = "a URI, or { uri, name }";

    fn from_scalar<E: de::Error>(scalar: Value) -> Result<Self, E> {
        Ok(Self { uri: word::<Self, E>(&scalar)?.into(), name: None })
    }
}

/// What the client's model answers.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sample {
    pub text: String,
    pub model: Option<String>,
}
fills!(Sample: text, model);

impl Shorthand for Sample {
    const EXPECTED: &str = "the model's text, or { text, model }";

    fn from_scalar<E: de::Error>(scalar: Value) -> Result<Self, E> {
        Ok(Self { text: super::variables::as_text(&scalar), model: None })
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Step {
    pub(super) call: Option<String>,
    pub(super) read: Option<String>,
    pub(super) prompt: Option<String>,
    pub(super) send: Option<String>,
    pub(super) list: Option<List>,
    pub(super) subscribe: Option<String>,
    pub(super) unsubscribe: Option<String>,
    pub(super) log_level: Option<Level>,
    pub(super) wait: Option<String>,
    pub(super) next: Option<String>,
    pub(super) quiet: Option<String>,
    pub(super) task: Option<TaskVerb>,
    pub(super) answer: Option<Answers>,
    pub(super) inject: Option<FaultSpec>,
    pub(super) remove_faults: bool,
    /// The key for this step, in place of the test's.
    pub key: Option<Name>,
    pub args: Map<String, Value>,
    /// The task to act on, in place of the latest.
    pub task_id: Option<String>,
    pub as_task: bool,
    /// Whether paths find the progress notifications at `$.progress`.
    pub with_progress: bool,
    pub cancel_after: Option<Time>,
    pub within: Option<Time>,
    /// Whether it runs after a failure too, as the steps under `cleanup` do.
    pub always: bool,
    pub expect: OrShorthand<Expectations>,
    /// What the request's audit row must hold, by field.
    pub audit: OrderedMap<OrShorthand<Matcher>>,
    /// Names for the values at JSON paths, which later steps write as `${name}`.
    pub save: OrderedMap<Name>,
}
fills!(Step: call, read, prompt, send, subscribe, unsubscribe, answer, args, task_id, expect, audit);

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum List {
    Tools,
    Prompts,
    Resources,
    Templates,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Level(LogLevel);

impl TryFrom<String> for Level {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let unknown = "the log levels are debug, info, notice, warning, error, critical, alert and emergency";
        LogLevel::parse(&name.to_ascii_lowercase()).map(Self).ok_or(unknown)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TaskVerb {
    Get,
    Wait,
    Cancel,
}

#[derive(Clone, Copy)]
pub enum Action<'a> {
    Call(&'a str),
    Read(&'a str),
    Prompt(&'a str),
    Send(&'a str),
    List(ListKind),
    Subscribe(&'a str),
    Unsubscribe(&'a str),
    LogLevel(LogLevel),
    Wait(&'a str),
    Next(&'a str),
    Quiet(&'a str),
    Task(TaskVerb),
    Answer(&'a Answers),
    Inject(&'a FaultSpec),
    RemoveFaults,
}

impl<'a> Action<'a> {
    /// The notification that it listens for.
    pub fn notification(self) -> Option<&'a str> {
        match self {
            Self::Wait(name) | Self::Next(name) | Self::Quiet(name) => Some(name),
            _ => None,
        }
    }

    /// Whether it only prepares for later steps, and so has no reply.
    pub fn is_preparation(self) -> bool {
        matches!(self, Self::Answer(_) | Self::Inject(_) | Self::RemoveFaults)
    }
}

impl Step {
    /// The one thing that the step does, or what is wrong with it.
    pub fn action(&self) -> Result<Action<'_>, &'static str> {
        let list = self.list.map(|list| match list {
            List::Tools => ListKind::Tools,
            List::Prompts => ListKind::Prompts,
            List::Resources => ListKind::Resources,
            List::Templates => ListKind::Templates,
        });
        let actions = [
            self.call.as_deref().map(Action::Call),
            self.read.as_deref().map(Action::Read),
            self.prompt.as_deref().map(Action::Prompt),
            self.send.as_deref().map(Action::Send),
            list.map(Action::List),
            self.subscribe.as_deref().map(Action::Subscribe),
            self.unsubscribe.as_deref().map(Action::Unsubscribe),
            self.log_level.map(|level| Action::LogLevel(level.0)),
            self.wait.as_deref().map(Action::Wait),
            self.next.as_deref().map(Action::Next),
            self.quiet.as_deref().map(Action::Quiet),
            self.task.map(Action::Task),
            self.answer.as_ref().map(Action::Answer),
            self.inject.as_ref().map(Action::Inject),
            self.remove_faults.then_some(Action::RemoveFaults),
        ];
        let mut actions = actions.into_iter().flatten();
        match (actions.next(), actions.next()) {
            (_, Some(_)) => Err("a step does one thing: start the next with a `-` of its own"),
            (None, _) => Err("a step needs one of call, read, prompt, send, list, subscribe, unsubscribe, log_level, \
                wait, next, quiet, task, answer, inject and remove_faults"),
            (Some(action), _) => self.misplaced_setting(action).map_or(Ok(action), Err),
        }
    }

    fn misplaced_setting(&self, action: Action<'_>) -> Option<&'static str> {
        let is_call = matches!(action, Action::Call(_));
        let takes_args = is_call || matches!(action, Action::Prompt(_) | Action::Send(_));
        let has_row = (takes_args || matches!(action, Action::Read(_))) && self.cancel_after.is_none();
        Some(if !is_call && (self.as_task || self.with_progress || self.cancel_after.is_some()) {
            "`as_task`, `with_progress` and `cancel_after` go with `call`"
        } else if !takes_args && !self.args.is_empty() {
            "`args` go with `call`, `prompt` or `send`"
        } else if !matches!(action, Action::Task(_)) && self.task_id.is_some() {
            "`task_id` goes with `task`"
        } else if !has_row && !self.audit.is_empty() {
            "the audit log is checked only after a call that is not cancelled, a read, a prompt or a sent request"
        } else if action.is_preparation() && !(self.expect.is_empty() && self.save.is_empty()) {
            "this step has no reply to check or to save from"
        } else if matches!(action, Action::Quiet(_)) && self.within.is_none() {
            "`quiet` needs `within`: for how long?"
        } else {
            return None;
        })
    }
}
