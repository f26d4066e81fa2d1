//! Finds the mistakes that deserializing cannot: undefined names, and settings that do not go together.

use policy::{Fault, FaultSpec};
use serde_json_path::JsonPath;
use serde_saphyr::Spanned;

use super::{Action, Agent, Call, Checklist, Drill, Expect, NO_KEY, Name, Profile, Test, diagnostics::Diagnostics};
use crate::check::Endpoint;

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

pub(super) struct Validator<'a> {
    pub list: &'a Checklist,
    pub diagnostics: &'a Diagnostics<'a>,
}

impl Validator<'_> {
    pub fn all(&self) {
        let Self { list, diagnostics } = self;
        self.endpoint();
        list.key.iter().chain(&list.discovery.read_only_keys).for_each(|key| self.key(key));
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
        let Self { list, diagnostics } = self;
        if let Some(url) = &list.url
            && let Err(why) = Endpoint::url(&url.value)
        {
            diagnostics.add(url, why, None);
        }
        let Some(command) = &list.command else { return };
        self.command(command);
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
        self.diagnostics.require_known(key, "key", self.list.keys.names().chain([NO_KEY]));
    }

    fn client(&self, client: &Name) {
        self.diagnostics.require_known(client, "client", self.list.clients.names().chain(Profile::BUILT_IN));
    }

    fn call(&self, call: &Call) {
        call.key.iter().for_each(|key| self.key(key));
        self.expect(&call.expect);
    }

    fn expect(&self, expect: &Expect) {
        expect.json.iter().for_each(|(path, _)| self.json_path(path));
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
        test.client.iter().for_each(|client| self.client(client));
        if let Some(answer) = &test.answers.elicitation
            && !(answer.value.is_object() || matches!(answer.value.as_str(), Some("decline" | "cancel")))
        {
            self.diagnostics.add(
                answer,
                "expected the form's content, such as { confirm: true }, decline or cancel",
                None,
            );
        }
        let mut has_task = false;
        for step in test.steps.iter().chain(&test.cleanup) {
            has_task |= step.value.as_task;
            match step.value.action() {
                Err(why) => self.diagnostics.add(step, why, None),
                Ok(Action::Task(_)) if !has_task => {
                    self.diagnostics.add(step, "there is no task yet", Some("start one with `as_task: true`".into()));
                }
                // A misspelt name would make `quiet` pass.
                Ok(Action::Wait(name) | Action::Quiet(name)) if !name.starts_with("notifications/") => {
                    let name = Name::new(name.into(), step.referenced, step.defined);
                    self.diagnostics.require_known(&name, "notification", NOTIFICATIONS.into_iter());
                }
                Ok(_) => {}
            }
            self.expect(&step.value.expect);
            step.value.save.iter().for_each(|(_, path)| self.json_path(path));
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
