//! What a reply is expected to be.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{self, SeqAccess, value::SeqAccessDeserializer},
};
use serde_json::Value;

use super::{
    OrShorthand, OrderedMap, Parsed,
    scalars::{Shorthand, word},
};

/// The kinds of outcome, and then the gateway's reasons for a refusal.
const WORDS: &[&str] = &[
    "ok",
    "tool_error",
    "error",
    "denied",
    "cancelled",
    "missing_key",
    "unknown_key",
    "expired_key",
    "revoked_key",
    "invalid_token",
    "not_granted",
    "read_only",
    "condition_failed",
    "not_approved",
    "approval_pending",
    "approval_rejected",
    "approval_required",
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
            reason => Self::Reason(reason),
        })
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
            Self::Reason(reason) => reason,
            Self::Code(code) => return code.fmt(f),
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Expect {
    #[serde(deserialize_with = "outcome")]
    pub outcome: Option<Outcome>,
    /// Part of the reply's text, or of the error's message.
    pub text: Option<String>,
    /// The least number of progress notifications that must arrive.
    pub progress: Option<usize>,
    /// What the reply must hold at each JSON path.
    pub json: OrderedMap<OrShorthand<Matcher>>,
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
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Matcher {
    #[serde(deserialize_with = "some_even_if_null")]
    pub equals: Option<Value>,
    pub contains: Option<Value>,
    pub matches: Option<Parsed<regex::Regex>>,
    pub exists: Option<bool>,
    pub count: Option<usize>,
    pub at_least: Option<f64>,
    pub at_most: Option<f64>,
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
