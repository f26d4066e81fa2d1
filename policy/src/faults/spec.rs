//! A fault as the admin API and experiment files write it.

use std::{fmt, str::FromStr, time::Duration};

use serde::{Deserialize, Serialize, de::IntoDeserializer};
use utoipa::ToSchema;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultKind {
    Timeout,
    RateLimit,
    Drop,
    Latency,
    Status,
    Revoke,
    ToolError,
    LoseReply,
    CutStream,
    SlowStream,
    Corrupt,
    ForgetSession,
    HideTool,
}

impl FaultKind {
    pub const ALL: [Self; 13] = [
        Self::Timeout,
        Self::RateLimit,
        Self::Drop,
        Self::Latency,
        Self::Status,
        Self::Revoke,
        Self::ToolError,
        Self::LoseReply,
        Self::CutStream,
        Self::SlowStream,
        Self::Corrupt,
        Self::ForgetSession,
        Self::HideTool,
    ];

    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Timeout => "timeout",
            Self::RateLimit => "rate_limit",
            Self::Drop => "drop",
            Self::Latency => "latency",
            Self::Status => "status",
            Self::Revoke => "revoke",
            Self::ToolError => "tool_error",
            Self::LoseReply => "lose_reply",
            Self::CutStream => "cut_stream",
            Self::SlowStream => "slow_stream",
            Self::Corrupt => "corrupt",
            Self::ForgetSession => "forget_session",
            Self::HideTool => "hide_tool",
        }
    }

    /// What the upstream seems to do.
    pub const fn meaning(self) -> &'static str {
        match self {
            Self::Timeout => "never answer",
            Self::RateLimit => "answer 429",
            Self::Drop => "be unreachable",
            Self::Latency => "answer late",
            Self::Status => "answer with an HTTP error",
            Self::Revoke => "reject the gateway's credential",
            Self::ToolError => "return isError",
            Self::LoseReply => "run the call, then lose the connection",
            Self::CutStream => "die part-way through its reply",
            Self::SlowStream => "drip its reply",
            Self::Corrupt => "run the call and answer with invalid JSON-RPC",
            Self::ForgetSession => "have restarted",
            Self::HideTool => "withdraw a tool",
        }
    }

    /// The fields that only some kinds take, with those kinds.
    pub const OPTIONS: [(&str, &[Self]); 6] = [
        ("delay", &[Self::Latency, Self::SlowStream]),
        ("jitter", &[Self::Latency]),
        ("status", &[Self::Status]),
        ("retry_after", &[Self::RateLimit, Self::Status]),
        ("message", &[Self::ToolError]),
        ("bytes", &[Self::CutStream, Self::SlowStream]),
    ];

    pub fn options(self) -> impl Iterator<Item = &'static str> {
        Self::OPTIONS.into_iter().filter(move |(_, kinds)| kinds.contains(&self)).map(|(field, _)| field)
    }
}

impl fmt::Display for FaultKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// For the command line, so `rate-limit` is taken too.
impl FromStr for FaultKind {
    type Err = serde::de::value::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::spelled(text)
    }
}

impl FaultKind {
    /// In any letter case, and with `-` for `_`.
    pub fn spelled<E: serde::de::Error>(text: &str) -> Result<Self, E> {
        Self::deserialize(text.to_ascii_lowercase().replace('-', "_").into_deserializer())
    }
}

fn any_spelling<'de, D: serde::Deserializer<'de>>(from: D) -> Result<FaultKind, D::Error> {
    FaultKind::spelled(&String::deserialize(from)?)
}

/// A fault as it was asked for, not yet checked. Only `kind` is required.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct FaultSpec {
    #[serde(deserialize_with = "any_spelling")]
    #[schema(value_type = String)]
    pub kind: FaultKind,
    /// A glob, as are `tool`, `key` and `method`. Absent selects all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upstream: Option<String>,
    /// Matches the upstream's own name for a tool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub probability: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seed: Option<u64>,
    /// The fault ends after so many hits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none", with = "duration")]
    #[schema(value_type = Option<String>)]
    pub ttl: Option<Duration>,
    /// For `latency`, and between the pieces of `slow_stream`.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "duration")]
    #[schema(value_type = Option<String>)]
    pub delay: Option<Duration>,
    /// For `latency`: up to this much is added to `delay`.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "duration")]
    #[schema(value_type = Option<String>)]
    pub jitter: Option<Duration>,
    /// For `status`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// For `rate_limit` and `status`.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "duration")]
    #[schema(value_type = Option<String>)]
    pub retry_after: Option<Duration>,
    /// For `tool_error`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// How much `cut_stream` lets through, or the size of each piece of `slow_stream`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<usize>,
}

impl FaultSpec {
    /// For every request, with every default.
    pub fn new(kind: FaultKind) -> Self {
        Self {
            kind,
            upstream: None,
            tool: None,
            key: None,
            method: None,
            probability: None,
            seed: None,
            count: None,
            ttl: None,
            delay: None,
            jitter: None,
            status: None,
            retry_after: None,
            message: None,
            bytes: None,
        }
    }
}

mod duration {
    use std::{fmt, time::Duration};

    use serde::{Deserializer, Serialize, Serializer, de};

    pub fn serialize<S: Serializer>(duration: &Option<Duration>, to: S) -> Result<S::Ok, S::Error> {
        duration.map(config::format_duration).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
        from.deserialize_any(Text)
    }

    struct Text;

    impl de::Visitor<'_> for Text {
        type Value = Option<Duration>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a duration with its unit, such as \"500ms\", \"30s\" or \"10m\"")
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
            config::parse_duration(text).map(Some).map_err(E::custom)
        }

        fn visit_unit<E: de::Error>(self) -> Result<Self::Value, E> {
            Ok(None)
        }
    }
}
