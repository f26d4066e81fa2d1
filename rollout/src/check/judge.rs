//! Compares a reply with what the file expects.

use std::{fmt, time::Duration};

use config::format_duration;
use serde_json::Value;
use serde_json_path::JsonPath;

use super::{
    evidence::{Stop, Verdict, abbreviated_list, millis, require},
    file::{Expect, Matcher, Outcome, compile_schema},
};

pub(super) enum Answer {
    Result(Value),
    /// `error` is null where the HTTP error had no JSON-RPC in it.
    Error {
        status: Option<u16>,
        error: Value,
    },
    /// The check cancelled the request on purpose.
    Cancelled,
}

pub(super) struct Reply {
    pub answer: Answer,
    pub took: Duration,
    /// The request's trace id.
    pub trace: String,
    pub progress: Vec<f64>,
    /// Where paths start, if a step adds to what the server answered.
    pub extended_root: Option<Value>,
}

impl Reply {
    pub fn new(answer: Answer) -> Self {
        Self { answer, took: Duration::ZERO, trace: String::new(), progress: Vec::new(), extended_root: None }
    }

    /// Where JSON paths start: at the result, or at the error.
    pub fn root(&self) -> &Value {
        self.extended_root.as_ref().unwrap_or(match &self.answer {
            Answer::Result(value) | Answer::Error { error: value, .. } => value,
            Answer::Cancelled => &Value::Null,
        })
    }

    /// The result, or a failed check if the reply is anything else.
    pub fn result(&self) -> Result<&Value, Stop> {
        require!(matches!(self.answer, Answer::Result(_)), "got {self}");
        Ok(self.root())
    }

    /// The most specific outcome that fits.
    pub fn outcome(&self) -> Outcome {
        match &self.answer {
            Answer::Result(result) if result["isError"] == true => Outcome::ToolError,
            Answer::Result(_) => Outcome::Ok,
            Answer::Cancelled => Outcome::Cancelled,
            Answer::Error { status, error } => {
                let reason = error["data"]["reason"].as_str().and_then(Outcome::named);
                let code = error["code"].as_i64().or(status.map(i64::from)).map(Outcome::Code);
                reason.filter(|it| matches!(it, Outcome::Reason(_))).or(code).unwrap_or(Outcome::Error)
            }
        }
    }

    /// Whether the reply fits `expected`, which may be broader than [`Reply::outcome`], as `error` and `denied` are.
    pub fn is(&self, expected: Outcome) -> bool {
        match (&self.answer, expected) {
            (Answer::Error { .. }, Outcome::Error) | (Answer::Result(_), Outcome::Result) | (_, Outcome::Any) => true,
            // A mistyped key is refused everything, which says nothing about the grants of the one that was meant.
            (Answer::Error { error, .. }, Outcome::Denied | Outcome::Failed)
                if error["data"]["reason"] == "unknown_key" =>
            {
                false
            }
            (_, Outcome::Failed) => self.is(Outcome::Error) || self.is(Outcome::ToolError),
            (Answer::Error { .. }, Outcome::Denied) => self.is(Outcome::Code(401)) || self.is(Outcome::Code(403)),
            (Answer::Error { status, error }, Outcome::Code(code)) => {
                error["code"] == code || status.map(i64::from) == Some(code)
            }
            _ => self.outcome() == expected,
        }
    }

    /// The text that a person or a model would read: the error's message, or the result's text blocks.
    pub fn text(&self) -> String {
        let root = self.root();
        if let Some(message) = root["message"].as_str().or(root["data"].as_str()) {
            return message.into();
        }
        let root = root.get("result").unwrap_or(root);
        let parts = ["content", "contents", "messages"].into_iter().filter_map(|name| root[name].as_array()).flatten();
        let texts = parts.filter_map(|part| {
            [part, &part["content"], &part["resource"]].into_iter().find_map(|it| it["text"].as_str())
        });
        texts.collect::<Vec<_>>().join("\n")
    }

    /// Checks the reply against `expect`. `default_outcome` is expected where the file names none.
    pub fn judge(&self, expect: &Expect, default_outcome: Outcome) -> Verdict {
        let expected = expect.outcome.unwrap_or(default_outcome);
        match expected {
            Outcome::Result => {
                require!(self.is(expected), "expected a result, got {self}");
            }
            Outcome::Failed => {
                require!(self.is(expected), "expected an error, got {self}");
            }
            _ => {
                require!(self.is(expected), "expected {expected}, got {self}");
            }
        }
        let waits = self.root()["resultType"] == "input_required";
        require!(!waits, "the server asked for input, and the checklist has no answer for it");
        if let Some(part) = &expect.text {
            require!(self.text().contains(part), "expected the text {part:?}, got {:?}", self.text());
        }
        if let Some(matcher) = &expect.message {
            matcher.check("the message", &[&self.message_for(matcher).into()])?;
        }
        if let Some(limit) = expect.faster_than {
            require!(
                self.took <= limit.0,
                "expected it within {}, took {} ms",
                format_duration(limit.0),
                millis(self.took)
            );
        }
        if let Some(fewest) = expect.progress {
            let count = self.progress.len();
            require!(count >= fewest, "expected at least {fewest} progress notifications, got {count}");
            require!(self.progress.is_sorted_by(|a, b| a < b), "progress must rise, but went {:?}", self.progress);
        }
        for (path, matcher) in expect.json.iter() {
            matcher.check(&path.value, &select(&path.value, self.root()))?;
        }
        Ok(self.outcome().to_string())
    }

    /// Checks the reply against each of `all`. `default_outcome` is expected unless one of them names an outcome.
    pub fn judge_all(&self, all: &[Expect], default_outcome: Outcome) -> Verdict {
        let names_outcome = all.iter().any(|expect| expect.outcome.is_some());
        let seen = self.judge(&Expect::default(), if names_outcome { Outcome::Any } else { default_outcome })?;
        for expect in all {
            self.judge(expect, Outcome::Any).map_err(|stop| match expect.line {
                Some(line) => Stop::Failed(format!("line {line}: {}", stop.why())),
                None => stop,
            })?;
        }
        Ok(seen)
    }

    /// The TypeScript SDK puts `MCP error CODE: ` before each message that it receives, so tests that were written
    /// with it may expect that.
    fn message_for(&self, matcher: &Matcher) -> String {
        let text = self.text();
        let prefix = format!("MCP error {}: ", self.root()["code"]);
        let mut wanted = [&matcher.equals, &matcher.includes, &matcher.schema].into_iter().flatten();
        let wants_prefix = wanted.any(|it| it.to_string().contains(prefix.trim_end_matches([':', ' '])));
        if wants_prefix && matcher.unmet(&[&text.as_str().into()]).is_some() { prefix + &text } else { text }
    }
}

impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.outcome(), self.text()) {
            (Outcome::Ok, _) => f.write_str("ok"),
            (outcome, text) if text.is_empty() => outcome.fmt(f),
            (outcome, text) => write!(f, "{outcome} ({text})"),
        }
    }
}

/// The values at a JSON path. An invalid path gives none, but the file's paths were validated when it was read.
pub(super) fn select<'a>(path: &str, root: &'a Value) -> Vec<&'a Value> {
    JsonPath::parse(path).map(|path| path.query(root).all()).unwrap_or_default()
}

impl Matcher {
    /// Fails the check unless the values that were `found` for `subject` fit.
    pub(super) fn check(&self, subject: &str, found: &[&Value]) -> Result<(), Stop> {
        let Some(wanted) = self.unmet(found) else { return Ok(()) };
        let got = if found.is_empty() { "nothing".into() } else { abbreviated_list(found) };
        Err(Stop::Failed(format!("expected {subject} {wanted}, got {got}")))
    }

    /// The first part that does not hold. Of several values, one must fit `contains` or `includes`, and all must fit the rest.
    fn unmet(&self, found: &[&Value]) -> Option<String> {
        let all = |fits: &dyn Fn(&Value) -> bool| !found.is_empty() && found.iter().all(|value| fits(value));
        let length = match found {
            [Value::Array(items)] => items.len(),
            _ => found.len(),
        };
        let exists = self.exists.unwrap_or(self.count.is_none());
        let parts = [
            self.equals.as_ref().map(|to| (all(&|value| json_eq(value, to)), format!("to be {to}"))),
            self.not_equals
                .as_ref()
                .map(|to| (all(&|value| !json_eq(value, to)), format!("to be there, and not {to}"))),
            self.includes
                .as_ref()
                .map(|part| (found.iter().any(|it| json_includes(it, part)), format!("to contain {part}"))),
            self.length
                .map(|length| (all(&|it| length_of(it) == Some(length)), format!("to have a length of {length}"))),
            self.schema.as_ref().and_then(|schema| unmet_schema(schema, found)).map(|wanted| (false, wanted)),
            self.contains
                .as_ref()
                .map(|part| (found.iter().any(|it| json_contains(it, part)), format!("to contain {part}"))),
            self.matches.as_ref().map(|pattern| {
                (
                    all(&|value| value.as_str().is_some_and(|it| pattern.0.is_match(it))),
                    format!("to match {}", pattern.0),
                )
            }),
            self.at_least.map(|least| (all(&|it| it.as_f64() >= Some(least)), format!("to be at least {least}"))),
            self.at_most
                .map(|most| (all(&|it| it.as_f64().is_some_and(|it| it <= most)), format!("to be at most {most}"))),
            self.count.map(|count| (length == count, format!("to count {count}, not {length}"))),
            exists.then(|| (!found.is_empty(), "to exist".into())),
            (self.exists == Some(false)).then(|| (found.is_empty(), "not to exist".into())),
        ];
        parts.into_iter().flatten().find(|(holds, _)| !holds).map(|(_, wanted)| wanted)
    }
}

fn length_of(value: &Value) -> Option<usize> {
    value.as_array().map(Vec::len).or(value.as_str().map(|text| text.chars().count()))
}

fn unmet_schema(schema: &Value, found: &[&Value]) -> Option<String> {
    let validator = match compile_schema(schema) {
        Ok(validator) => validator,
        Err(why) => return Some(format!("to fit a pattern or schema that is not valid ({why})")),
    };
    let error = found.iter().find_map(|value| validator.validate(value).err())?;
    Some(match (error.schema_path().as_str(), schema["type"].as_str()) {
        ("/type", Some(kind)) => format!("to be of type {kind}"),
        ("/pattern", _) => format!("to match {}", schema["pattern"].as_str().unwrap_or_default()),
        _ => format!("to fit the schema (at `{}/`, {error})", error.instance_path()),
    })
}

/// Equality in which 1 and 1.0 are the same number.
fn json_eq(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => a.as_f64() == b.as_f64(),
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| json_eq(a, b)),
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(name, a)| b.get(name).is_some_and(|b| json_eq(a, b)))
        }
        _ => a == b,
    }
}

fn json_contains(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (Value::String(whole), Value::String(part)) => whole.contains(part),
        (Value::String(whole), Value::Number(part)) => whole.contains(&part.to_string()),
        (Value::Array(items), _) => items.iter().any(|item| json_eq(item, part)),
        _ => json_eq(whole, part),
    }
}

fn json_includes(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (Value::String(whole), Value::String(part)) => whole.contains(part),
        (Value::Array(items), _) => items.iter().any(|item| has_all_of(item, part)),
        _ => has_all_of(whole, part),
    }
}

/// Equality, except that `whole` may have more members in an object, and more items at the end of a list.
fn has_all_of(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (Value::Object(whole), Value::Object(part)) => {
            part.iter().all(|(name, part)| whole.get(name).is_some_and(|whole| has_all_of(whole, part)))
        }
        (Value::Array(whole), Value::Array(part)) => {
            whole.len() >= part.len() && whole.iter().zip(part).all(|(whole, part)| has_all_of(whole, part))
        }
        _ => json_eq(whole, part),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::check::file::OrShorthand;

    #[test]
    fn each_matcher_can_hold_and_fail() {
        let root = json!({"n": 2.0, "name": "weir", "tags": ["a", "b"], "nothing": null});
        for (path, holds, fails) in [
            ("$.n", "2", "3"),
            ("$.n", "{at_least: 2, at_most: 2}", "{at_most: 1}"),
            ("$.name", "{contains: ei}", "{at_least: 0}"),
            ("$.name", "{matches: ^w}", "{matches: ^e}"),
            ("$.tags", "[a, b]", "{contains: c}"),
            ("$.tags", "{count: 2}", "{count: 1}"),
            ("$.tags[*]", "{contains: b}", "b"),
            ("$.nothing", "null", "{exists: false}"),
            ("$.absent", "{exists: false}", "null"),
            ("$.absent", "{count: 0}", "{}"),
        ] {
            let unmet =
                |yaml| serde_saphyr::from_str::<OrShorthand<Matcher>>(yaml).unwrap().unmet(&select(path, &root));
            assert_eq!(unmet(holds), None, "{path} {holds}");
            assert!(unmet(fails).is_some(), "{path} {fails}");
        }
    }
}
