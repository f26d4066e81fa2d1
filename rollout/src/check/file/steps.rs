//! Behaviour tests, as the file writes them.

use mcp::{ListKind, LogLevel};
use serde::Deserialize;
use serde_json::{Map, Value};
use serde_saphyr::Spanned;

use super::{Expect, Name, OrShorthand, OrderedMap, Time};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Test {
    pub name: String,
    pub key: Option<Name>,
    pub client: Option<Name>,
    #[serde(default)]
    pub answers: Answers,
    pub steps: Vec<Spanned<Step>>,
    #[serde(default)]
    pub cleanup: Vec<Spanned<Step>>,
}

/// What the client says when the server asks. It declares only what it can answer.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Answers {
    /// The URIs with which to answer `roots/list`.
    pub roots: Option<Vec<String>>,
    /// The text with which to answer `sampling/createMessage`.
    pub sampling: Option<String>,
    /// The answer to `elicitation/create`: a form's content, `decline` or `cancel`.
    pub elicitation: Option<Spanned<Value>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Step {
    call: Option<String>,
    read: Option<String>,
    prompt: Option<String>,
    list: Option<List>,
    subscribe: Option<String>,
    unsubscribe: Option<String>,
    log_level: Option<Level>,
    wait: Option<String>,
    quiet: Option<String>,
    task: Option<TaskVerb>,
    pub args: Map<String, Value>,
    pub as_task: bool,
    pub cancel_after: Option<Time>,
    pub within: Option<Time>,
    pub expect: OrShorthand<Expect>,
    /// Names for the values at JSON paths, which later steps write as `${name}`.
    pub save: OrderedMap<Name>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum List {
    Tools,
    Prompts,
    Resources,
    Templates,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
struct Level(LogLevel);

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
    List(ListKind),
    Subscribe(&'a str),
    Unsubscribe(&'a str),
    LogLevel(LogLevel),
    Wait(&'a str),
    Quiet(&'a str),
    Task(TaskVerb),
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
            list.map(Action::List),
            self.subscribe.as_deref().map(Action::Subscribe),
            self.unsubscribe.as_deref().map(Action::Unsubscribe),
            self.log_level.map(|level| Action::LogLevel(level.0)),
            self.wait.as_deref().map(Action::Wait),
            self.quiet.as_deref().map(Action::Quiet),
            self.task.map(Action::Task),
        ];
        let mut actions = actions.into_iter().flatten();
        match (actions.next(), actions.next()) {
            (_, Some(_)) => Err("a step does one thing: start the next with a `-` of its own"),
            (None, _) => Err(
                "a step needs one of call, read, prompt, list, subscribe, unsubscribe, log_level, wait, quiet and task",
            ),
            (Some(action @ Action::Call(_)), _) => Ok(action),
            _ if self.as_task || self.cancel_after.is_some() => Err("`as_task` and `cancel_after` go with `call`"),
            (Some(action @ Action::Prompt(_)), _) => Ok(action),
            _ if !self.args.is_empty() => Err("`args` go with `call` or `prompt`"),
            (Some(Action::Quiet(_)), _) if self.within.is_none() => Err("`quiet` needs `within`: for how long?"),
            (Some(action), _) => Ok(action),
        }
    }
}
