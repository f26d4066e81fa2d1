//! Reads a checklist, and reports its mistakes at their lines.

use std::{fmt::Display, path::Path};

use config::{Diagnostic, Secret, Severity};
use policy::{Fault, FaultSpec};
use serde_json_path::JsonPath;
use serde_saphyr::{Error as YamlError, Location, Spanned, UserMessageFormatter};

use super::{Action, Agent, Call, Checklist, Drill, Expect, KeySource, NO_KEY, Name, Profile, Test};
use crate::check::{Endpoint, redact::Redactor};

/// Those that have a short name. Any other is written in full, with `notifications/`.
const NOTIFICATIONS: [&str; 7] = [
    "message",
    "progress",
    "resources/updated",
    "resources/list_changed",
    "tools/list_changed",
    "prompts/list_changed",
    "tasks/status",
];

impl Checklist {
    /// Also reads the keys that the file names.
    pub fn load(path: &Path) -> Result<Self, config::Error> {
        let text =
            config::read_text(path).map_err(|cause| config::Error::Io { action: "read", path: path.into(), cause })?;
        let text = text.trim_start_matches('\u{feff}');
        let mistakes = Mistakes { path, text, report: config::Report::new(path, text) };
        let options =
            serde_saphyr::options! { strict_booleans: true, coerce_quoted_scalars: true, with_snippet: false };
        let read = serde_saphyr::from_str_with_options::<Option<Self>>(text, options);
        match &read {
            Ok(Some(_)) => {}
            // Or a file that lost its content would pass, having checked next to nothing.
            Ok(None) => {
                mistakes.add_at(None, "the checklist is empty", Some("`toolweir check --init` drafts one".into()))
            }
            Err(error) => mistakes.add_unreadable(error),
        }
        let mut list = read.ok().flatten().unwrap_or_default();
        list.folder = path.parent().unwrap_or(path).into();
        for (name, source) in list.keys.iter() {
            match source.read(&list.folder) {
                _ if name.value == NO_KEY => mistakes.add(name, "`none` is built in: it sends no key", None),
                Ok(secret) => list.secrets.push((name.value.clone(), secret)),
                Err(why) => mistakes.add(name, format_args!("the key `{}` is missing: {why}", name.value), None),
            }
        }
        Review { list: &list, mistakes: &mistakes }.all();
        mistakes.report.finish().map(|_| list)
    }

    /// The endpoint that the file names, if it names one.
    pub fn endpoint(&self) -> Option<Endpoint> {
        let command = self.command.as_ref().map(|it| Endpoint::Command { words: it.value.clone(), cwd: self.path("") });
        command.or_else(|| Endpoint::url(&self.url.as_ref()?.value).ok())
    }
}

impl KeySource {
    /// A relative path starts at `folder`. Neither name is repeated in an error: it may be the key, written by mistake.
    pub fn read(&self, folder: &Path) -> Result<Secret, String> {
        let text = match self {
            Self::Env(name) => std::env::var(name).map_err(|_| "its variable is not set".to_owned())?,
            Self::File(file) => {
                config::read_text(&folder.join(file)).map_err(|error| format!("its file cannot be read: {error}"))?
            }
        };
        match Secret::from_text(&text).expose().trim() {
            "" => Err("it is empty".into()),
            key if http::HeaderValue::from_str(key).is_err() => Err("it must be one line of text".into()),
            key => Ok(Secret::new(key)),
        }
    }
}

struct Mistakes<'a> {
    path: &'a Path,
    text: &'a str,
    report: config::Report<'a>,
}

impl Mistakes<'_> {
    fn add<T>(&self, at: &Spanned<T>, message: impl Display, help: Option<String>) {
        self.add_at(Some(at.referenced), message, help);
    }

    /// Shows no excerpt, since a line can hold a secret anywhere.
    fn add_at(&self, at: Option<Location>, message: impl Display, help: Option<String>) {
        let (line, column) = at.map_or((1, 1), |at| (at.line().max(1) as usize, at.column().max(1) as usize));
        self.report.add(Severity::Error, || Diagnostic {
            severity: Severity::Error,
            message: Redactor::default().clean(&message.to_string()),
            help,
            place: Some(config::Place { file: self.path.into(), line, column, excerpt: None }),
        });
    }

    fn add_unreadable(&self, error: &YamlError) {
        let at = error.location();
        let (message, help) = match error.original_error() {
            YamlError::SerdeUnknownField { field, expected, .. } => {
                (format!("unknown setting `{field}`"), suggest(field, expected.iter().copied()))
            }
            YamlError::SerdeUnknownVariant { variant, expected, .. } => {
                (format!("`{variant}` is not known here"), suggest(variant, expected.iter().copied()))
            }
            YamlError::SerdeMissingField { field, .. } => (format!("`{field}` is missing"), None),
            YamlError::Message { msg, .. } => (msg.clone(), None),
            other => {
                let said = other.render_with_formatter(&UserMessageFormatter);
                let said = said.rsplit_once(" at line ").map_or(&*said, |(said, _)| said);
                (format!("this cannot be read: {said}"), at.and_then(|at| self.hint(at, said)).map(String::from))
            }
        };
        self.add_at(at, message, help);
    }

    fn hint(&self, at: Location, said: &str) -> Option<&'static str> {
        let line = self.text.lines().nth((at.line() as usize).checked_sub(1)?)?;
        Some(if line.starts_with('\t') || line.trim_start_matches(' ').starts_with('\t') {
            "indent with spaces, not tabs"
        } else if line.contains('\u{a0}') {
            "the line holds a no-break space; type a plain one"
        } else if line.contains(['“', '”', '‘', '’']) {
            "use straight quotes in place of curly ones"
        } else if said.contains("duplicate") {
            "keep one of the two"
        } else if line.trim_end().ends_with(':') {
            "nothing is under this name: indent what belongs to it, or remove the line"
        } else if said.contains("sequence") || said.contains("list") {
            "write a list as [a, b], or as lines that start with `- `"
        } else {
            "check the indentation, and quote text that holds `: ` or ` #`, or starts with a bracket"
        })
    }

    fn must_know<'n>(&self, name: &Name, what: &str, known: impl Iterator<Item = &'n str> + Clone) {
        if !known.clone().any(|known| known == name.value) {
            self.add(name, format_args!("no {what} is named `{}`", name.value), suggest(&name.value, known));
        }
    }
}

fn suggest<'a>(typed: &str, known: impl Iterator<Item = &'a str> + Clone) -> Option<String> {
    let all = known.clone().collect::<Vec<_>>().join(", ");
    let closest = config::closest(typed, known).map(|name| format!("did you mean `{name}`?"));
    closest.or((!all.is_empty()).then(|| format!("the choices are: {all}")))
}

/// Finds what the types cannot: names that lead nowhere, and settings that do not go together.
struct Review<'a> {
    list: &'a Checklist,
    mistakes: &'a Mistakes<'a>,
}

impl Review<'_> {
    fn all(&self) {
        let Self { list, mistakes } = self;
        self.endpoint();
        list.key.iter().chain(&list.discovery.read_only_keys).for_each(|key| self.key(key));
        list.matrix.clients.iter().for_each(|client| self.client(client));
        for (name, _) in list.clients.iter().flat_map(|(_, profile)| profile.headers.iter()) {
            if name.value.parse::<http::HeaderName>().is_err() {
                mistakes.add(name, "this cannot be the name of a header", None);
            }
        }
        for row in &list.matrix.calls {
            if row.expect.is_empty() {
                mistakes.add(&row.call, "this call expects nothing", Some("give keys, as in { none: denied }".into()));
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
        let Self { list, mistakes } = self;
        if let Some(url) = &list.url
            && let Err(why) = Endpoint::url(&url.value)
        {
            mistakes.add(url, why, None);
        }
        let Some(command) = &list.command else { return };
        self.command(command);
        if list.url.is_some() {
            mistakes.add(command, "give `url` or `command`, not both", None);
        } else if !list.keys.is_empty() {
            mistakes.add(command, "a command takes no `keys`: it finds its credentials in the environment", None);
        }
    }

    fn command(&self, words: &Spanned<Vec<String>>) {
        if words.value.is_empty() {
            self.mistakes.add(words, "the command is empty", Some("write it as [program, argument, …]".into()));
        }
    }

    fn key(&self, key: &Name) {
        self.mistakes.must_know(key, "key", self.list.keys.names().chain([NO_KEY]));
    }

    fn client(&self, client: &Name) {
        self.mistakes.must_know(client, "client", self.list.clients.names().chain(Profile::BUILT_IN));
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
            self.mistakes.add(path, format_args!("this is no JSON path: {error}"), Some(help.into()));
        }
    }

    fn drill(&self, drill: &Drill) {
        self.mistakes.must_know(&drill.source, "source", self.list.sources.names());
        self.expect(&drill.expect);
        let spec = &drill.fault.value.0;
        let FaultSpec { upstream, tool, key, method, probability, count, ttl, .. } = spec;
        let selects = [upstream, tool, key, method].iter().any(|selector| selector.is_some());
        if selects || probability.is_some() || count.is_some() || ttl.is_some() {
            let help = "a drill always strikes its source's canary, for the canary's key alone, and then ends";
            self.mistakes.add(&drill.fault, "a drill's fault takes only `kind` and its options", Some(help.into()));
        } else if let Err(error) = Fault::new(spec.clone()) {
            self.mistakes.add(&drill.fault, error, None);
        }
    }

    fn test(&self, test: &Test) {
        test.key.iter().for_each(|key| self.key(key));
        test.client.iter().for_each(|client| self.client(client));
        if let Some(answer) = &test.answers.elicitation
            && !(answer.value.is_object() || matches!(answer.value.as_str(), Some("decline" | "cancel")))
        {
            self.mistakes.add(
                answer,
                "expected the form's content, such as { confirm: true }, decline or cancel",
                None,
            );
        }
        let mut has_task = false;
        for step in test.steps.iter().chain(&test.cleanup) {
            has_task |= step.value.as_task;
            match step.value.action() {
                Err(why) => self.mistakes.add(step, why, None),
                Ok(Action::Task(_)) if !has_task => {
                    self.mistakes.add(step, "there is no task yet", Some("start one with `as_task: true`".into()));
                }
                // A misspelt name would make `quiet` pass.
                Ok(Action::Wait(name) | Action::Quiet(name)) if !name.starts_with("notifications/") => {
                    let name = Name::new(name.into(), step.referenced, step.defined);
                    self.mistakes.must_know(&name, "notification", NOTIFICATIONS.into_iter());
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
                self.mistakes.add(share, "a score is from 0 to 1, such as 0.8", None);
            } else if expect.tools.is_none() {
                self.mistakes.add(share, "a score needs `tools`: which ones should the agent choose?", None);
            }
        }
    }
}
