//! The configuration's messages, which name settings by their path in the file, in the words of a form.

use super::Form;
use crate::{
    Problem,
    form::{Mistakes, sentence},
    registry::Kind,
};

/// The settings whose field has another name on the page.
const LABELS: [(&str, &str); 8] = [
    ("upstreams", "sources"),
    ("when", "condition"),
    ("url", "URL"),
    ("args", "arguments"),
    ("cwd", "working folder"),
    ("env", "variables"),
    ("openapi", "OpenAPI description"),
    ("rate_limit", "rate limit"),
];

/// Advice on how to write the file, and what a form says in its place.
const PHRASES: [(&str, &str); 5] = [
    (r#"write ["a", "b"], or "{a,b}" with no space"#, "put each on a line of its own, or write `{a,b}` with no space"),
    ("in one string", "in one"),
    ("put its arguments in `args`", "put the rest under Arguments"),
    ("`<upstream>__`", "`source__` in front"),
    ("`by` names people", "it names people"),
];

pub(super) fn noun(kind: Kind) -> &'static str {
    if kind == Kind::Upstream { "source" } else { kind.noun() }
}

fn label(setting: &str) -> &str {
    LABELS.iter().find(|(name, _)| *name == setting).map_or(setting, |(_, label)| label)
}

/// Splits "`keys.bot.expires` is not valid" into `expires` and the rest. The setting is empty for the entry itself.
pub(super) fn located<'a>(kind: Kind, name: &str, message: &'a str) -> Option<(&'a str, &'a str)> {
    let (within, rest) = message.strip_prefix(&format!("`{}.{name}", kind.section()))?.split_once("` ")?;
    let setting = if within.is_empty() { within } else { within.strip_prefix('.')?.split('.').next()? };
    Some((setting, rest))
}

/// What stands in backticks is a name, and stays.
fn reworded(text: &str) -> String {
    let text = text.split_once("; define it as [").map_or(text, |(before, _)| before);
    let text = PHRASES.iter().fold(text.to_owned(), |text, (file, form)| text.replace(file, form));
    let plain = |part: &str| part.replace("an upstream", "a source").replace("upstream", "source");
    let parts = text.split('`').enumerate().map(|(at, part)| if at % 2 == 0 { plain(part) } else { part.into() });
    Vec::from_iter(parts).join("`")
}

/// The field that a line of a refusal is about, and what to say there.
fn at_field(form: &Form, name: &str, line: &str) -> Option<(&'static str, String)> {
    if line.contains("cannot go to a new address") && !line.contains("callers'") {
        return Some(("url", "what is saved as a secret cannot go to a new address: type it in again".into()));
    }
    if line.contains("`command`, `args`, `cwd` and `env` cannot be set") {
        return Some(("command", "commands cannot be set in this console, since `admin.allow_exec` is false".into()));
    }
    let Some((setting, rest)) = located(form.kind, name, line) else {
        return (line.starts_with("a name ") || line.starts_with("the name ")).then(|| ("name", line.into()));
    };
    let field = match setting {
        "" if rest == "already exists" => return Some(("name", format!("another {} has this name", noun(form.kind)))),
        "" => return rest.strip_prefix("has the name ").map(|rest| ("name", format!("this is the name {rest}"))),
        "headers" if rest.contains("header's value") => "token",
        "headers" => "header",
        "env" => "variable",
        _ => form.fields.iter().find(|field| **field == setting)?,
    };
    // A condition's variables keep their names.
    let text = rest.strip_prefix("is not valid: ").map_or_else(|| format!("this {rest}"), String::from);
    Some((field, if field == "when" { text } else { reworded(&text) }))
}

/// A refusal has one mistake on each line.
pub(super) fn mistakes(form: &Form, name: &str, problem: Problem) -> Mistakes {
    let mut mistakes = Mistakes::default().with_status(problem.status_code());
    let mut general = Vec::new();
    for line in problem.detail.lines() {
        match at_field(form, name, line) {
            Some((field, text)) => mistakes.add(field, text),
            None => general.push(line),
        }
    }
    mistakes.general = (!general.is_empty()).then(|| sentence(&general.join("\n")));
    mistakes
}

pub(super) fn warning(kind: Kind, name: &str, message: &str) -> String {
    match located(kind, name, message) {
        Some(("", rest)) => format!("the {} {}", noun(kind), reworded(rest)),
        Some((setting, rest)) => format!("{} {}", label(setting), reworded(rest)),
        None => message.into(),
    }
}

/// `summary` reads as `changed upstream crm: cwd, env; stored secret crm-token`.
pub(super) fn summary(summary: &str) -> String {
    let mut parts = summary.splitn(3, ' ');
    let [verb, noun, rest] = [(); 3].map(|()| parts.next().unwrap_or_default());
    let (changed, secrets) = rest.split_at(rest.find(';').unwrap_or(rest.len()));
    let changed = changed.split_once(": ").map_or(changed.into(), |(name, settings)| {
        format!("{name}: {}", Vec::from_iter(settings.split(", ").map(label)).join(", "))
    });
    sentence(&format!("{verb} {} {changed}{secrets}", reworded(noun)))
}
