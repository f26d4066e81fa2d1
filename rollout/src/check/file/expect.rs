//! What a reply is expected to be.

use std::{fmt, ops::Deref};

use serde::{
    Deserialize, Deserializer,
    de::{self, SeqAccess, value::SeqAccessDeserializer},
};
use serde_json::Value;

use super::{
    OrShorthand, OrderedMap, Parsed, Time,
    scalars::{Shorthand, word},
    variables::fills,
};

/// The kinds of outcome, and then the gateway's reasons for a refusal.
const WORDS: &[&str] = &[
    "ok",
    "tool_error",
    "error",
    "denied",
    "cancelled",
    "result",
    "failed",
    "any",
    "missing_key",
    "unknown_key",
    "expired_key",
    "revoked_key",
    "invalid_token",
    "insufficient_scope",
    "not_granted",
    "read_only",
    "condition_failed",
    "not_approved",
    "approval_pending",
    "approval_rejected",
    "approval_required",
    "approval_used",
    "approval_limit",
    "not_connected",
    "sensitive_arguments",
    "ambiguous_arguments",
    "too_large",
    "rate_limited",
    "unknown_name",
    "unknown_method",
    "invalid_params",
    "missing_capability",
    "input_unanswered",
    "overloaded",
    "audit_unavailable",
    "upstream_rate_limited",
    "upstream_error",
    "upstream_unauthorized",
    "upstream_invalid",
    "upstream_lost",
    "upstream_unreachable",
    "upstream_timeout",
];

/// How a request ended, in the words that a checklist uses for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Ok,
    ToolError,
    /// Any JSON-RPC or HTTP error.
    Error,
    /// 401 or 403, as a code or a status.
    Denied,
    Cancelled,
    /// Any result, with or without `isError`.
    Result,
    /// An error, or a result with `isError`.
    Failed,
    /// Any reply.
    Any,
    Reason(&'static str),
    /// A JSON-RPC code or an HTTP status.
    Code(i64),
}

impl Outcome {
    pub fn named(word: &str) -> Option<Self> {
        Some(match *WORDS.iter().find(|known| known.eq_ignore_ascii_case(word))? {
            "ok" => Self::Ok,
            "tool_error" => Self::ToolError,
            "error" => Self::Error,
            "denied" => Self::Denied,
            "cancelled" => Self::Cancelled,
            "result" => Self::Result,
            "failed" => Self::Failed,
            "any" => Self::Any,
            reason => Self::Reason(reason),
        })
    }

    /// The gateway's reasons for a refusal.
    pub fn reasons() -> impl Iterator<Item = &'static str> + Clone {
        WORDS.iter().copied().filter(|word| matches!(Self::named(word), Some(Self::Reason(_))))
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ok => "ok",
            Self::ToolError => "tool_error",
            Self::Error => "error",
            Self::Denied => "denied",
            Self::Cancelled => "cancelled",
            Self::Result => "result",
            Self::Failed => "failed",
            Self::Any => "any",
            Self::Reason(reason) => reason,
            Self::Code(code) => return code.fmt(f),
        })
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Expect {
    #[serde(deserialize_with = "outcome")]
    pub outcome: Option<Outcome>,
    /// Part of the reply's text, or of the error's message.
    pub text: Option<String>,
    /// What that text must be as a whole.
    pub message: Option<OrShorthand<Matcher>>,
    pub faster_than: Option<Time>,
    /// The least number of progress notifications that must arrive.
    pub progress: Option<usize>,
    /// What the reply must hold at each JSON path.
    pub json: OrderedMap<OrShorthand<Matcher>>,
    /// The line that a failure names, in a plain-language file.
    #[serde(skip)]
    pub line: Option<u64>,
}
fills!(Expect: text, message, json);

/// What a step expects: one [`Expect`], or a list of them that must all hold.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "Expect")]
pub struct Expectations(pub(super) Vec<Expect>);
fills!(Expectations: 0);

impl Deref for Expectations {
    type Target = [Expect];

    fn deref(&self) -> &[Expect] {
        &self.0
    }
}

impl From<Expect> for Expectations {
    fn from(expect: Expect) -> Self {
        Self(vec![expect])
    }
}

impl Shorthand for Expectations {
    const EXPECTED: &str = Expect::EXPECTED;

    fn from_scalar<E: de::Error>(scalar: Value) -> Result<Self, E> {
        Expect::from_scalar(scalar).map(Self::from)
    }

    fn from_list<'de, A: SeqAccess<'de>>(list: A) -> Result<Self, A::Error> {
        let all = Vec::<OrShorthand<Expect>>::deserialize(SeqAccessDeserializer::new(list))?;
        Ok(Self(all.into_iter().map(|expect| expect.0).collect()))
    }
}

fn outcome<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Outcome>, D::Error> {
    OrShorthand::<Expect>::deserialize(from).map(|expect| expect.outcome)
}

impl Shorthand for Expect {
    const EXPECTED: &str = "an outcome such as ok, denied, read_only or -32602";

    fn from_scalar<E: de::Error>(scalar: Value) -> Result<Self, E> {
        let outcome = match scalar.as_i64() {
            Some(code) => Outcome::Code(code),
            None => {
                let word = word::<Self, E>(&scalar)?;
                let code = word.parse().ok().map(Outcome::Code);
                code.or(Outcome::named(word)).ok_or_else(|| E::unknown_variant(word, WORDS))?
            }
        };
        Ok(Self { outcome: Some(outcome), ..Self::default() })
    }
}

/// What the values at a JSON path must be. Every part that is given must hold.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Matcher {
    #[serde(deserialize_with = "some_even_if_null")]
    pub equals: Option<Value>,
    #[serde(deserialize_with = "some_even_if_null")]
    pub not_equals: Option<Value>,
    pub contains: Option<Value>,
    /// Like `contains`, but a number is no part of a text, and an object need only have the members that are given.
    #[serde(deserialize_with = "some_even_if_null")]
    pub includes: Option<Value>,
    pub matches: Option<Parsed<regex::Regex>>,
    pub exists: Option<bool>,
    pub count: Option<usize>,
    pub at_least: Option<f64>,
    pub at_most: Option<f64>,
    /// A list's items, or a text's characters.
    pub length: Option<usize>,
    pub schema: Option<Value>,
}
fills!(Matcher: equals, not_equals, contains, includes, schema);

/// Compiles a JSON Schema. One that is not valid in the current draft may be in draft 7, which many tools still write.
pub fn compile_schema(schema: &Value) -> Result<jsonschema::Validator, String> {
    let options = || jsonschema::options().should_validate_formats(true);
    let as_draft_7 = |error| options().with_draft(jsonschema::Draft::Draft7).build(schema).map_err(|_| error);
    options().build(schema).or_else(as_draft_7).map_err(|error| error.to_string())
}

fn some_even_if_null<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(from).map(Some)
}

impl Shorthand for Matcher {
    const EXPECTED: &str = "a value, or a test such as { contains: text }";

    fn from_scalar<E: de::Error>(scalar: Value) -> Result<Self, E> {
        Ok(Self { equals: Some(scalar), ..Self::default() })
    }

    fn from_list<'de, A: SeqAccess<'de>>(list: A) -> Result<Self, A::Error> {
        Self::from_scalar(Value::deserialize(SeqAccessDeserializer::new(list))?)
    }
}
