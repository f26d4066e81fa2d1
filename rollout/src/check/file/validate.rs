//! Finds the mistakes that deserializing cannot: undefined names, and settings that do not go together.

use std::{cell::RefCell, collections::HashSet};

use audit::Row;
use jsonschema::Draft;
use policy::{Fault, FaultSpec};
use serde_json::json;
use serde_json_path::JsonPath;
use serde_saphyr::Spanned;

use super::{
    Action, Agent, Answers, Call, Checklist, Drill, Expect, LEGACY_FIRST_CLIENT, Matcher, NO_KEY, Name, Profile, Step,
    Test, compile_schema, diagnostics::Diagnostics, steps::Require, variables::has_reference,
};
use crate::check::{Endpoint, known_failures};

/// The notifications that have a short name. Any other is written in full, with `notifications/`.
const NOTIFICATIONS: [&str; 7] = [
    "message",
    "progress",
    "resources/updated",
    "resources/list_changed",
    "tools/list_changed",
    "prompts/list_changed",
    "tasks/status",
];

const CAPABILITIES: [&str; 8] =
    ["tools", "resources", "prompts", "logging", "completions", "tasks", "extensions", "experimental"];

/// What the protocol has under those. A server may declare others of its own.
const SUBCAPABILITIES: [&str; 7] = [
    "tools.listChanged",
    "resources.listChanged",
    "resources.subscribe",
    "prompts.listChanged",
    "tasks.list",
    "tasks.cancel",
    "tasks.requests",
];

const CLIENT_CAPABILITIES: [&str; 3] = ["roots", "sampling", "elicitation"];

pub(super) struct Validator<'a> {
    list: &'a Checklist,
    diagnostics: &'a Diagnostics<'a>,
    /// The schemas that have been compiled. A table repeats each for every row.
    schemas: RefCell<HashSet<String>>,
}

impl<'a> Validator<'a> {
    pub fn new(list: &'a Checklist, diagnostics: &'a Diagnostics<'a>) -> Self {
        Self { list, diagnostics, schemas: RefCell::default() }
    }

    pub fn all(&self) {
        let Self { list, diagnostics, .. } = self;
        self.endpoint();
        list.key.iter().chain(&list.discovery.read_only_keys).for_each(|key| self.key(key));
        list.matrix.people.iter().for_each(|key| self.key(key));
        for name in &list.known_failures {
            let check = Name::new(known_failures::split(&name.value).0.into(), name.referenced, name.defined);
            diagnostics.require_known(&check, "check", known_failures::EXCUSABLE.into_iter());
        }
        list.matrix.clients.iter().for_each(|client| self.client(client));
        for (name, _) in list.clients.iter().flat_map(|(_, profile)| profile.headers.iter()) {
            if name.value.parse::<http::HeaderName>().is_err() {
                diagnostics.add(name, "this cannot be the name of a header", None);
            }
        }
        for row in &list.matrix.calls {
            if row.expect.is_empty() {
                diagnostics.add(
                    &row.call,
                    "this call expects nothing",
                    Some("give keys, as in { none: denied }".into()),
                );
            }
            for (key, expect) in row.expect.iter() {
                self.key(key);
                self.expect(expect);
            }
        }
        let sources =
            list.sources.iter().flat_map(|(_, it)| [Some(&it.canary), it.denied.as_ref(), it.malformed.as_ref()]);
        sources.flatten().chain(&list.trust).for_each(|call| self.call(call));
        list.drills.iter().for_each(|drill| self.drill(drill));
        list.behaviour.iter().for_each(|test| self.test(test));
        list.agents.iter().for_each(|agent| self.agent(agent));
    }

    fn endpoint(&self) {
        let Self { list, diagnostics, .. } = self;
        if let Some(url) = &list.url
            && let Err(why) = Endpoint::url(&url.value)
        {
            diagnostics.add(url, why, None);
        }
        list.token_from.iter().for_each(|words| self.command(words));
        for (name, value) in list.headers.iter() {
            if name.value.parse::<http::HeaderName>().is_err() || value.parse::<http::HeaderValue>().is_err() {
                diagnostics.add(name, "a header is a name without spaces, and one line of text", None);
            }
        }
        let Some(command) = &list.command else {
            let variables = list.env.iter().take(1);
            return variables
                .for_each(|(name, _)| diagnostics.add(name, "`env` is for a server that is a command", None));
        };
        self.command(command);
        if !list.headers.is_empty() || list.token_from.is_some() {
            diagnostics.add(command, "a command takes no headers and no token", Some("give it `env`".into()));
        }
        if list.url.is_some() {
            diagnostics.add(command, "give `url` or `command`, not both", None);
        } else if !list.keys.is_empty() {
            diagnostics.add(command, "a command takes no `keys`: it finds its credentials in the environment", None);
        }
    }

    fn command(&self, words: &Spanned<Vec<String>>) {
        if words.value.is_empty() {
            self.diagnostics.add(words, "the command is empty", Some("write it as [program, argument, …]".into()));
        }
    }

    fn key(&self, key: &Name) {
        let named = self.list.named_secrets.iter().map(|(name, _)| name.as_str());
        self.diagnostics.require_known(key, "key", self.list.keys.names().chain(named).chain([NO_KEY]));
    }

    fn client(&self, client: &Name) {
        self.diagnostics.require_known(client, "client", self.list.clients.names().chain(Profile::BUILT_IN));
    }

    fn call(&self, call: &Call) {
        call.key.iter().for_each(|key| self.key(key));
        self.expect(&call.expect);
    }

    fn expect(&self, expect: &Expect) {
        for (path, matcher) in expect.json.iter() {
            self.json_path(path);
            self.matcher(path, matcher);
        }
    }

    fn matcher<T>(&self, at: &Spanned<T>, matcher: &Matcher) {
        let Some(schema) = &matcher.schema else { return };
        // JSON Schema ignores the names that it does not know.
        let is_keyword = |name: &String| [Draft::Draft7, Draft::Draft202012].iter().any(|it| it.is_known_keyword(name));
        if schema.as_object().is_some_and(|members| !members.is_empty() && !members.keys().any(is_keyword)) {
            let help = "a schema has keywords such as `type`, `required` and `properties`";
            self.diagnostics.add(at, "every value fits this schema", Some(help.into()));
        }
        let text = schema.to_string();
        // One with `${name}` in it is whole only when its step runs.
        if !has_reference(&text)
            && self.schemas.borrow_mut().insert(text)
            && let Err(why) = compile_schema(schema)
        {
            self.diagnostics.add(at, format_args!("this pattern or schema is not valid: {why}"), None);
        }
    }

    fn json_path(&self, path: &Name) {
        if let Err(error) = JsonPath::parse(&path.value) {
            let help = "a path looks like $.content[0].text, or $['odd-name']";
            self.diagnostics.add(path, format_args!("this is no JSON path: {error}"), Some(help.into()));
        }
    }

    fn drill(&self, drill: &Drill) {
        self.diagnostics.require_known(&drill.source, "source", self.list.sources.names());
        self.expect(&drill.expect);
        let spec = &drill.fault.value.0;
        let FaultSpec { upstream, tool, key, method, probability, count, ttl, .. } = spec;
        let selects = [upstream, tool, key, method].iter().any(|selector| selector.is_some());
        if selects || probability.is_some() || count.is_some() || ttl.is_some() {
            let help = "a drill always strikes its source's canary, for the canary's key alone, and then ends";
            self.diagnostics.add(&drill.fault, "a drill's fault takes only `kind` and its options", Some(help.into()));
        } else if let Err(error) = Fault::new(spec.clone()) {
            self.diagnostics.add(&drill.fault, error, None);
        }
    }

    fn test(&self, test: &Test) {
        test.key.iter().for_each(|key| self.key(key));
        test.client.iter().filter(|it| it.value != LEGACY_FIRST_CLIENT).for_each(|client| self.client(client));
        self.require(&test.require);
        self.answers(&test.answers);
        let mut has_task = false;
        for step in test.all_steps() {
            has_task |= step.value.as_task;
            self.step(step, has_task);
        }
    }

    /// A misspelt requirement would skip its test for ever.
    fn require(&self, require: &Require) {
        for capability in &require.capabilities {
            let name = &*capability.value;
            let first = name.split('.').next().unwrap_or_default();
            let help = match first {
                _ if name.contains(char::is_whitespace) => Some("put commas between the names".into()),
                _ if CLIENT_CAPABILITIES.contains(&first) => Some("only a client declares this one".into()),
                _ if CAPABILITIES.contains(&first) => misspelling(name, &SUBCAPABILITIES),
                _ => config::did_you_mean(first, CAPABILITIES),
            };
            if help.is_some() {
                self.diagnostics.add(capability, format_args!("a server has no capability `{name}`"), help);
            }
        }
        for protocol in require.protocols.iter().filter(|it| it.value.parse::<jiff::civil::Date>().is_err()) {
            self.diagnostics.add(protocol, "a protocol revision is a date, such as 2025-11-25", None);
        }
        let is_unspoken =
            |it: &Name| it.value.parse::<jiff::civil::Date>().is_ok() && it.value.parse::<mcp::Revision>().is_err();
        if let Some(first) = require.protocols.first().filter(|_| require.protocols.iter().all(is_unspoken)) {
            self.diagnostics.add(first, "toolweir speaks no such revision, so the test would never run", None);
        }
    }

    fn answers(&self, answers: &Answers) {
        if let Some(answer) = &answers.elicitation
            && !(answer.value.is_object() || matches!(answer.value.as_str(), Some("accept" | "decline" | "cancel")))
        {
            let expected = "expected the form's content, such as { confirm: true }, accept, decline or cancel";
            self.diagnostics.add(answer, expected, None);
        }
    }

    fn step(&self, at: &Spanned<Step>, has_task: bool) {
        let step = &at.value;
        match step.action() {
            Err(why) => self.diagnostics.add(at, why, None),
            Ok(Action::Task(_)) if !has_task && step.task_id.is_none() => {
                let how = if self.list.is_plain { "`Call tool \"…\" as a task`" } else { "`as_task: true`" };
                self.diagnostics.add(at, "there is no task yet", Some(format!("start one with {how}")));
            }
            Ok(Action::Answer(answers)) => self.answers(answers),
            Ok(Action::Inject(fault)) => self.injected_fault(at, fault),
            // A misspelt name would make `quiet` pass.
            Ok(action) => match action.notification().map(|name| (name, name.strip_prefix("notifications/"))) {
                Some((name, None)) => {
                    let name = Name::new(name.into(), at.referenced, at.defined);
                    self.diagnostics.require_known(&name, "notification", NOTIFICATIONS.into_iter());
                }
                Some((name, Some(short))) if matches!(action, Action::Quiet(_)) => {
                    if let Some(help) = misspelling(short, &NOTIFICATIONS) {
                        self.diagnostics.add(at, format_args!("no notification is named `{name}`"), Some(help));
                    }
                }
                _ => {}
            },
        }
        step.key.iter().for_each(|key| self.key(key));
        for expect in step.expect.iter() {
            self.expect(expect);
            expect.message.iter().for_each(|matcher| self.matcher(at, matcher));
        }
        for (field, matcher) in step.audit.iter() {
            let row = json!(Row::default());
            let fields = row.as_object().into_iter().flatten().map(|(name, _)| name.as_str()).collect::<Vec<_>>();
            self.diagnostics.require_known(field, "field of an audit row", fields.into_iter());
            self.matcher(field, matcher);
        }
        step.save.iter().for_each(|(_, path)| self.json_path(path));
    }

    fn injected_fault(&self, at: &Spanned<Step>, fault: &FaultSpec) {
        if fault.key.is_some() || fault.ttl.is_some() {
            let help = "it strikes the step's own key, and ends with the test";
            self.diagnostics.add(at, "a test's fault takes no `key` and no `ttl`", Some(help.into()));
        } else if fault.upstream.is_none() {
            self.diagnostics.add(at, "a test's fault needs an `upstream`", None);
        } else if let Some(own) = fault.tool.as_ref().zip(fault.upstream.as_ref()).and_then(unprefixed) {
            let help = format!("write the upstream's own name for it, `{own}`");
            self.diagnostics.add(at, "a fault's `tool` has no prefix, so this one would strike nothing", Some(help));
        } else if let Err(error) = Fault::new(fault.clone()) {
            self.diagnostics.add(at, error, None);
        }
    }

    fn agent(&self, agent: &Agent) {
        agent.key.iter().for_each(|key| self.key(key));
        self.command(&agent.run);
        let expect = &agent.expect;
        for share in [&expect.min_precision, &expect.min_recall, &expect.min_f1].into_iter().flatten() {
            if !(0.0..=1.0).contains(&share.value) {
                self.diagnostics.add(share, "a score is from 0 to 1, such as 0.8", None);
            } else if expect.tools.is_none() {
                self.diagnostics.add(share, "a score needs `tools`: which ones should the agent choose?", None);
            }
        }
    }
}

fn unprefixed<'a>((tool, upstream): (&'a String, &String)) -> Option<&'a str> {
    tool.strip_prefix(upstream)?.strip_prefix("__")
}

/// A hint, if `typed` is nearly one of `known`. It is stricter than most, since a server may have names of its own.
fn misspelling(typed: &str, known: &[&str]) -> Option<String> {
    let is_near = |name: &&&str| {
        name.len().abs_diff(typed.len()) <= 2 && strsim::osa_distance(&name.to_lowercase(), &typed.to_lowercase()) <= 2
    };
    known.iter().find(is_near).filter(|_| !known.contains(&typed)).map(|name| format!("did you mean `{name}`?"))
}
