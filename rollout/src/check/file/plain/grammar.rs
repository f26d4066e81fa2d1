//! Every statement of the language.

use serde_json::{Value, json};
use serde_saphyr::Location;

use super::{
    Mistake, form, placed,
    unknown::{SNAPSHOTS, refusal},
    values::{self, Members, unquote},
};
use crate::check::file::{
    Answers, Matcher, OrShorthand, Outcome, Step, TaskVerb, Time,
    steps::{List, Sample},
};

pub enum Statement {
    Setting(Setting),
    Test(String),
    Flow(String),
    InTest(InTest),
}

/// What holds for the whole file.
pub enum Setting {
    Version,
    Suite(String),
    Command(Vec<String>),
    Url(String),
    ServerOptions(Members),
    Timeout(Time),
    Redact(Vec<String>),
    ClientBehavior(Members),
    Keys(Members),
    Key(String),
    Client(String),
}

/// What a test or a flow is made of.
pub enum InTest {
    /// A flow's inputs, each with its default.
    Inputs(Vec<(String, Option<Value>)>),
    Id,
    Skip(String),
    Variables(Members),
    Rows(Vec<Members>),
    Capabilities(Vec<String>),
    Protocols(Vec<String>),
    Key(String),
    Client(String),
    Section {
        cleans_up: bool,
    },
    Flow(String, Members),
    Step(Box<Step>),
    LogLevel(String),
    Inject {
        kind: String,
        upstream: String,
        options: Members,
    },
    /// It is about the action before it.
    Clause(Box<Clause>),
}

#[derive(Clone)]
pub enum Clause {
    Outcome(Outcome),
    Because(String),
    Message(Matcher),
    FasterThan(Time),
    Field(String, Matcher),
    Audit(Vec<(String, Matcher)>),
    Save { path: String, name: String },
    Deadline(Time),
}

/// A line that has a statement's form.
pub struct Found<'a> {
    pub at: Location,
    pub captures: Vec<&'a str>,
    /// The indented lines under it, if it has any.
    pub block: Members,
}

impl Found<'_> {
    fn text(&self, place: usize) -> String {
        self.captures[place].into()
    }

    fn name(&self) -> Option<String> {
        Some(self.text(0))
    }

    fn unquoted(&self, place: usize) -> String {
        unquote(self.captures[place]).into()
    }

    fn value(&self, place: usize) -> Option<Value> {
        Some(values::value(self.captures[place]))
    }

    fn time(&self, place: usize) -> Result<Time, Mistake> {
        Ok(self.captures[place].parse::<Time>()?)
    }

    fn number<T: std::str::FromStr>(&self, place: usize) -> Result<T, Mistake> {
        Ok(self.captures[place].parse().map_err(|_| "this number is out of range")?)
    }

    /// A call of the tool that the line names.
    fn call(self) -> Step {
        Step { call: self.name(), args: self.block, ..Step::default() }
    }

    fn field(&self, matcher: Matcher) -> Built {
        clause(Clause::Field(self.text(0), matcher))
    }
}

type Built = Result<Statement, Mistake>;
pub type Build = fn(Found<'_>) -> Built;

fn setting(setting: Setting) -> Built {
    Ok(Statement::Setting(setting))
}

fn in_test(statement: InTest) -> Built {
    Ok(Statement::InTest(statement))
}

fn clause(clause: Clause) -> Built {
    in_test(InTest::Clause(clause.into()))
}

fn action(step: Step) -> Built {
    in_test(InTest::Step(step.into()))
}

macro_rules! step {
    ($($field:ident: $value:expr),+) => { action(Step { $($field: $value,)+ ..Step::default() }) };
}

macro_rules! matcher {
    ($field:ident: $value:expr) => {
        Matcher { $field: $value, ..Matcher::default() }
    };
}

/// How long `Wait for notification` waits unless it says.
const NOTIFICATION_TIMEOUT: Time = Time(std::time::Duration::from_secs(5));

/// The first form that fits a line counts. [`form`] explains their notation.
pub const FORMS: &[(&str, Build)] = &[
    // The file's settings
    ("MCP Test …", |it| match it.captures[0] {
        "1" => setting(Setting::Version),
        _ => Err(Mistake::new("this version of the language is not known", "the only one is `MCP Test 1`")),
    }),
    ("Suite: …", |it| setting(Setting::Suite(it.unquoted(0)))),
    ("Server: …", |it| match it.unquoted(0) {
        url if url.starts_with("http://") || url.starts_with("https://") => setting(Setting::Url(url)),
        _ => setting(Setting::Command(values::command(it.captures[0])?)),
    }),
    ("MCP URL: …", |it| setting(Setting::Url(it.unquoted(0)))),
    ("Connect to: …", |it| setting(Setting::Url(it.unquoted(0)))),
    ("Server options: BLOCK", |it| setting(Setting::ServerOptions(it.block))),
    ("Default timeout: TIME", |it| setting(Setting::Timeout(it.time(0)?))),
    ("Redact: …", |it| setting(Setting::Redact(values::list(it.captures[0])))),
    ("Client behavior:/behaviour: BLOCK", |it| setting(Setting::ClientBehavior(it.block))),
    ("Keys: BLOCK", |it| setting(Setting::Keys(it.block))),
    // Tests and flows
    ("Test:/Scenario: …", |it| match it.unquoted(0) {
        name if name.trim().is_empty() => Err("a test needs a name".into()),
        name => Ok(Statement::Test(name)),
    }),
    ("Flow: …", |it| Ok(Statement::Flow(it.unquoted(0)))),
    ("Inputs: …", |it| in_test(InTest::Inputs(inputs(it.captures[0])))),
    ("Use flow \"…\" [with:] BLOCK", |it| in_test(InTest::Flow(it.text(0), it.block))),
    ("[Test] Id: …", |_| in_test(InTest::Id)),
    ("Skip: …", |it| in_test(InTest::Skip(it.unquoted(0)))),
    ("Skip/Skip:", |_| in_test(InTest::Skip("the file says so".into()))),
    ("Variables: BLOCK", |it| in_test(InTest::Variables(it.block))),
    ("For each row:", |_| in_test(InTest::Rows(Vec::new()))),
    ("Require: …", |it| in_test(InTest::Capabilities(values::list(it.captures[0])))),
    ("Given [the] server supports: …", |it| in_test(InTest::Capabilities(values::list(it.captures[0])))),
    ("Require protocol: …", |it| in_test(InTest::Protocols(values::list(it.captures[0])))),
    ("Setup:", |_| in_test(InTest::Section { cleans_up: false })),
    ("Steps:/Step:/Actions:/Action:", |_| in_test(InTest::Section { cleans_up: false })),
    ("Cleanup:", |_| in_test(InTest::Section { cleans_up: true })),
    ("Use key \"…\"", |it| in_test(InTest::Key(it.text(0)))),
    ("Use client \"…\"", |it| in_test(InTest::Client(it.text(0)))),
    // Actions
    ("[When] [I] Call [the] tool \"…\" [with:] BLOCK", |it| action(it.call())),
    ("[When] [I] Call [the] tool \"…\" with progress [with:] BLOCK", |it| {
        action(Step { with_progress: true, ..it.call() })
    }),
    ("[When] [I] Call [the] tool \"…\" with progress and cancel after TIME [with:] BLOCK", |it| {
        action(Step { with_progress: true, cancel_after: Some(it.time(1)?), ..it.call() })
    }),
    ("[When] [I] Call [the] tool \"…\" as a task [with:] BLOCK", |it| action(Step { as_task: true, ..it.call() })),
    ("[When] [I] Read [the] resource \"…\"", |it| step!(read: it.name())),
    ("[When] [I] Get [the] prompt \"…\" [with:] BLOCK", |it| step!(prompt: it.name(), args: it.block)),
    ("[When] [I] Send \"…\" [with:] BLOCK", |it| step!(send: it.name(), args: it.block)),
    ("Subscribe to resource \"…\"", |it| step!(subscribe: it.name())),
    ("Unsubscribe from resource \"…\"", |it| step!(unsubscribe: it.name())),
    ("Wait for notification \"…\" within TIME", |it| step!(next: it.name(), within: Some(it.time(1)?))),
    ("Wait for notification \"…\"", |it| step!(next: it.name(), within: Some(NOTIFICATION_TIMEOUT))),
    ("Expect no notification \"…\" within TIME", |it| step!(quiet: it.name(), within: Some(it.time(1)?))),
    ("Set log level to …", |it| in_test(InTest::LogLevel(it.unquoted(0)))),
    ("List all tools", |_| step!(list: Some(List::Tools))),
    ("List all prompts", |_| step!(list: Some(List::Prompts))),
    ("List all resources", |_| step!(list: Some(List::Resources))),
    ("List all resource templates", |_| step!(list: Some(List::Templates))),
    ("List tasks", |_| step!(send: Some("tasks/list".into()))),
    ("Get task \"…\"", |it| step!(task: Some(TaskVerb::Get), task_id: it.name())),
    ("Cancel task \"…\"", |it| step!(task: Some(TaskVerb::Cancel), task_id: it.name())),
    ("Wait for task \"…\"", |it| step!(task: Some(TaskVerb::Wait), task_id: it.name())),
    ("Get the task", |_| step!(task: Some(TaskVerb::Get))),
    ("Cancel the task", |_| step!(task: Some(TaskVerb::Cancel))),
    ("Wait for the task", |_| step!(task: Some(TaskVerb::Wait))),
    ("When the server asks for input, respond \"…\" [with:] BLOCK", |it| {
        let elicitation = Some(placed(elicitation(it.captures[0], Some(it.block).filter(|it| !it.is_empty()))?, it.at));
        step!(answer: Some(Answers { elicitation, ..Answers::default() }))
    }),
    ("When the server requests sampling, respond \"…\"", |it| {
        let sampling = Some(OrShorthand(Sample { text: it.text(0), model: None }));
        step!(answer: Some(Answers { sampling, ..Answers::default() }))
    }),
    ("Inject fault \"…\" on \"…\" [with:] BLOCK", |it| {
        in_test(InTest::Inject { kind: it.text(0), upstream: it.text(1), options: it.block })
    }),
    ("Remove the faults/fault", |_| step!(remove_faults: true)),
    // What is said of the action before
    ("Expect/Then [it] succeeds/succeed", |_| clause(Clause::Outcome(Outcome::Ok))),
    ("Expect/Then an error", |_| clause(Clause::Outcome(Outcome::Failed))),
    ("Expect/Then error", |_| clause(Clause::Outcome(Outcome::Failed))),
    ("Expect/Then error code N", |it| clause(Clause::Outcome(Outcome::Code(it.number(0)?)))),
    ("Expect/Then error message equals …", |it| {
        clause(Clause::Message(matcher!(equals: Some(it.unquoted(0).into()))))
    }),
    ("Expect/Then error message contains …", |it| {
        clause(Clause::Message(matcher!(includes: Some(it.unquoted(0).into()))))
    }),
    ("Expect/Then error message matches …", |it| clause(Clause::Message(pattern(it.captures[0])))),
    ("Expect/Then it is cancelled/canceled", |_| clause(Clause::Outcome(Outcome::Cancelled))),
    ("Expect/Then it is denied", |_| clause(Clause::Outcome(Outcome::Denied))),
    ("Expect/Then it is denied because \"…\"", |it| clause(Clause::Because(it.text(0)))),
    ("Expect/Then it fails because \"…\"", |it| clause(Clause::Because(it.text(0)))),
    ("Expect/Then the call to finish within TIME", |it| clause(Clause::FasterThan(it.time(0)?))),
    ("Expect/Then call to finish within TIME", |it| clause(Clause::FasterThan(it.time(0)?))),
    ("Expect/Then the audit log shows …", |it| clause(Clause::Audit(audit_fields(it.captures[0])?))),
    ("Expect/Then the audit log shows: BLOCK", |it| {
        let fields = it.block.into_iter().map(|(field, value)| (field, matcher!(equals: Some(value))));
        clause(Clause::Audit(fields.collect()))
    }),
    ("Expect/Then [the] \"…\" equals …", |it| it.field(matcher!(equals: it.value(1)))),
    ("Expect/Then [the] \"…\" does not equal …", |it| it.field(not_equal(it.captures[1])?)),
    ("Expect/Then [the] \"…\" contains …", |it| it.field(matcher!(includes: it.value(1)))),
    ("Expect/Then [the] \"…\" exists", |it| it.field(matcher!(exists: Some(true)))),
    ("Expect/Then [the] \"…\" does not exist", |it| it.field(matcher!(exists: Some(false)))),
    ("Expect/Then [the] \"…\" has N items/item/results/result/entries/entry", |it| {
        it.field(matcher!(length: Some(it.number(1)?)))
    }),
    ("Expect/Then [the] \"…\" is a/an …", |it| it.field(of_type(it.captures[1])?)),
    ("Expect/Then [the] \"…\" is …", |it| match it.captures[1] {
        rest if form::starts_with(rest, "not") => Err(Mistake::new("there is no `is not`", "write `does not equal`")),
        _ => it.field(matcher!(equals: it.value(1))),
    }),
    ("Expect/Then [the] \"…\" matches schema: BLOCK", |it| it.field(matcher!(schema: Some(it.block.clone().into())))),
    ("Expect/Then [the] \"…\" matches …", |it| match it.captures[1] {
        rest if form::starts_with(rest, "snapshot") => Err(refusal("Expect … matches snapshot", SNAPSHOTS)),
        rest if form::starts_with(rest, "schema") || form::starts_with(rest, "schema:") => {
            Err("write `matches schema:`, with the schema on indented lines under it".into())
        }
        rest => it.field(pattern(rest)),
    }),
    ("Save/Remember \"…\" as \"…\"", |it| clause(Clause::Save { path: it.text(0), name: it.text(1) })),
    ("Wait up to TIME", |it| clause(Clause::Deadline(it.time(0)?))),
];

/// The form that a line has, what builds its statement, and what stands in its placeholders.
pub fn form_of(line: &str) -> Option<(&'static str, Build, Vec<&str>)> {
    FORMS.iter().find_map(|(form, build)| Some((*form, *build, form::captures(form, line)?)))
}

fn inputs(text: &str) -> Vec<(String, Option<Value>)> {
    let input = |text: &str| match text.split_once('=') {
        Some((name, default)) => (name.trim().into(), Some(values::value(default.trim()))),
        None => (text.into(), None),
    };
    values::split(text, ',').into_iter().filter(|text| !text.is_empty()).map(input).collect()
}

/// The checklist's way to write an answer to a form.
pub fn elicitation(action: &str, content: Option<Members>) -> Result<Value, Mistake> {
    match (&*action.to_ascii_lowercase(), content) {
        ("accept", Some(content)) => Ok(content.into()),
        ("decline" | "cancel", Some(_)) => Err("only `accept` takes the form's values".into()),
        (action @ ("accept" | "decline" | "cancel"), None) => Ok(action.into()),
        _ => Err("the answer is `accept`, `decline` or `cancel`".into()),
    }
}

/// A schema's `pattern` is a regular expression as JavaScript reads it, which is what these files are written for.
fn pattern(text: &str) -> Matcher {
    matcher!(schema: Some(json!({"type": "string", "pattern": unquote(text)})))
}

fn of_type(name: &str) -> Result<Matcher, Mistake> {
    const TYPES: [&str; 7] = ["string", "number", "integer", "boolean", "object", "array", "null"];
    let known = TYPES.iter().find(|known| known.eq_ignore_ascii_case(name));
    let unknown =
        || Mistake::new(format!("the types are {}", TYPES.join(", ")), "to compare with a text, put it in quotes");
    Ok(matcher!(schema: Some(json!({"type": known.ok_or_else(unknown)?}))))
}

/// Nothing equals a value that is garbled, such as `"a" or "b"`, so the expectation would always hold.
fn not_equal(text: &str) -> Result<Matcher, Mistake> {
    let is_one_text = form::quoted(text).is_some_and(|(_, after)| after.is_empty());
    if text.starts_with(['“', '”', '‘', '’']) {
        return Err("use straight quotes in place of curly ones".into());
    }
    let is_bare = !text.starts_with(['"', '\'', '[', '{']);
    let joins_values = is_bare && text.split_whitespace().any(|word| matches!(word, "or" | "and"));
    if joins_values || (!is_one_text && values::yaml::<Value>(text).is_err()) {
        return Err(Mistake::new("this is not one value", "give each value an `Expect` of its own"));
    }
    Ok(matcher!(not_equals: Some(values::value(text))))
}

/// Reads such as `decision "deny" and reason "read_only"`.
fn audit_fields(text: &str) -> Result<Vec<(String, Matcher)>, Mistake> {
    let mut words = Vec::new();
    let mut rest = text;
    while !rest.is_empty() {
        let bare = || rest.find(|it: char| it.is_whitespace() || it == ',').unwrap_or(rest.len());
        let (word, after) = rest.split_at(form::quoted(rest).map_or_else(bare, |(_, after)| rest.len() - after.len()));
        words.push(word);
        rest = after.trim_start_matches(|it: char| it.is_whitespace() || it == ',');
    }
    let is = |word: &str, keyword: &str| word.eq_ignore_ascii_case(keyword);
    let mut words = words.into_iter().filter(|word| !is(word, "and"));
    let mut fields = Vec::new();
    while let Some(field) = words.next() {
        let matcher = match words.next() {
            Some(verb) if is(verb, "contains") => words.next().map(|it| matcher!(includes: Some(values::value(it)))),
            Some(verb) if is(verb, "is") || is(verb, "equals") => {
                words.next().map(|it| matcher!(equals: Some(values::value(it))))
            }
            value => value.map(|it| matcher!(equals: Some(values::value(it)))),
        };
        let help = "write it as `Expect the audit log shows decision \"deny\" and reason \"read_only\"`";
        let matcher = matcher.ok_or_else(|| Mistake::new("each field of the audit row needs its value", help))?;
        fields.push((unquote(field).to_ascii_lowercase(), matcher));
    }
    if fields.is_empty() { Err("name a field of the audit row, and its value".into()) } else { Ok(fields) }
}
