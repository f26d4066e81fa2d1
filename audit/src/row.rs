//! The published row, and the names of its fields.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Id, record::Record};

macro_rules! fields {
    ($(#[$doc:meta])* $visibility:vis enum $name:ident { $($variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $visibility enum $name {
            $($variant,)*
        }

        impl $name {
            pub const ALL: [Self; [$($text),*].len()] = [$(Self::$variant),*];

            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }
        }
    };
}

fields! {
    /// A row's text fields. The journal numbers them in this order, so new ones go last.
    pub enum Field {
        Kind = "kind",
        Node = "node",
        ConfigDigest = "config_digest",
        TraceId = "trace_id",
        RequestId = "request_id",
        Key = "key",
        Actor = "actor",
        Client = "client",
        Address = "address",
        Protocol = "protocol",
        Session = "session",
        Method = "method",
        Upstream = "upstream",
        Tool = "tool",
        Access = "access",
        ArgsDigest = "args_digest",
        Decision = "decision",
        Grant = "grant",
        Reason = "reason",
        Outcome = "outcome",
        Fault = "fault",
        Detail = "detail",
        Arguments = "arguments",
        Result = "result",
        Redacted = "redacted",
        Approval = "approval",
        FaultId = "fault_id",
    }
}

fields! {
    /// A row's numeric fields. The journal numbers them in this order, so new ones go last.
    pub(crate) enum Number {
        Count = "count",
        UpstreamStatus = "upstream_status",
        ErrorCode = "error_code",
        TotalUs = "total_us",
        UpstreamUs = "upstream_us",
        GatewayUs = "gateway_us",
        RequestBytes = "request_bytes",
        ResponseBytes = "response_bytes",
    }
}

impl Number {
    /// All but `count`. These may be absent.
    pub const MEASURES: &[Self] = Self::ALL.split_at(1).1;
}

impl Field {
    /// Those that a store made by release 0.1.0 lacks. A writer adds them, and until then they read as absent.
    pub(crate) const ADDED: &[Self] = Self::ALL.split_at(Self::Result as usize + 1).1;

    /// Longer text is cut to this many bytes, ending in `…`.
    pub const fn max_len(self) -> usize {
        match self {
            Self::Arguments | Self::Result => 4 << 20,
            Self::Tool | Self::Detail | Self::Redacted => 1024,
            Self::Key | Self::Actor | Self::Node | Self::Grant => 256,
            _ => 128,
        }
    }
}

/// One request or administrative change. What does not apply is null.
#[derive(Debug, Clone, PartialEq, Eq, Default, Serialize, Deserialize, ToSchema)]
pub struct Row {
    #[schema(value_type = String)]
    pub id: Id,
    #[schema(value_type = String)]
    pub time: Timestamp,
    /// `request` or `admin`.
    pub kind: String,
    /// How many requests the row stands for.
    pub count: u64,
    pub node: Option<String>,
    pub config_digest: Option<String>,
    pub trace_id: Option<String>,
    pub request_id: Option<String>,
    pub key: Option<String>,
    pub actor: Option<String>,
    pub client: Option<String>,
    pub address: Option<String>,
    pub protocol: Option<String>,
    pub session: Option<String>,
    pub method: Option<String>,
    pub upstream: Option<String>,
    pub tool: Option<String>,
    pub access: Option<String>,
    pub args_digest: Option<String>,
    /// `allow` or `deny`.
    pub decision: String,
    pub grant: Option<String>,
    pub reason: Option<String>,
    /// How it ended, such as `ok` or `tool_error`, or else `running`.
    pub outcome: String,
    pub upstream_status: Option<u16>,
    pub error_code: Option<i64>,
    pub fault: Option<String>,
    pub total_us: Option<u64>,
    pub upstream_us: Option<u64>,
    pub gateway_us: Option<u64>,
    pub request_bytes: Option<u64>,
    pub response_bytes: Option<u64>,
    pub detail: Option<String>,
    pub arguments: Option<String>,
    pub result: Option<String>,
    /// How many matches of each kind were redacted, as in `cards=2,secrets=1`.
    pub redacted: Option<String>,
    /// The id of a request for approval. That request, its decision and its calls all have it.
    pub approval: Option<String>,
    /// The id of the injected fault, whose kind is in `fault`.
    pub fault_id: Option<String>,
}

impl Row {
    /// The outcome of a call that has not ended. No store has such a row, but [`Store::get`](crate::Store::get) finds it.
    pub const RUNNING: &str = "running";

    /// Who made the request, if they came with a token or a personal key. Any other key may have an actor too.
    pub fn person(&self) -> Option<&str> {
        self.actor.as_deref().filter(|_| self.key.as_ref().is_none_or(|key| key.starts_with("personal:")))
    }

    /// A text field chosen at run time. `None` where it does not apply.
    pub fn text(&self, field: Field) -> Option<&str> {
        match field {
            Field::Kind => Some(&self.kind),
            Field::Node => self.node.as_deref(),
            Field::ConfigDigest => self.config_digest.as_deref(),
            Field::TraceId => self.trace_id.as_deref(),
            Field::RequestId => self.request_id.as_deref(),
            Field::Key => self.key.as_deref(),
            Field::Actor => self.actor.as_deref(),
            Field::Client => self.client.as_deref(),
            Field::Address => self.address.as_deref(),
            Field::Protocol => self.protocol.as_deref(),
            Field::Session => self.session.as_deref(),
            Field::Method => self.method.as_deref(),
            Field::Upstream => self.upstream.as_deref(),
            Field::Tool => self.tool.as_deref(),
            Field::Access => self.access.as_deref(),
            Field::ArgsDigest => self.args_digest.as_deref(),
            Field::Decision => Some(&self.decision),
            Field::Grant => self.grant.as_deref(),
            Field::Reason => self.reason.as_deref(),
            Field::Outcome => Some(&self.outcome),
            Field::Fault => self.fault.as_deref(),
            Field::Detail => self.detail.as_deref(),
            Field::Arguments => self.arguments.as_deref(),
            Field::Result => self.result.as_deref(),
            Field::Redacted => self.redacted.as_deref(),
            Field::Approval => self.approval.as_deref(),
            Field::FaultId => self.fault_id.as_deref(),
        }
    }
}

impl From<&Record<'_>> for Row {
    fn from(record: &Record<'_>) -> Self {
        let text = |field| Some(record[field]).filter(|text: &&str| !text.is_empty()).map(str::to_owned);
        let unsigned = |number: Number| record[number].map(|value| value as u64);
        Self {
            id: record.id,
            time: record.id.time(),
            kind: record[Field::Kind].into(),
            count: record.count(),
            node: text(Field::Node),
            config_digest: text(Field::ConfigDigest),
            trace_id: text(Field::TraceId),
            request_id: text(Field::RequestId),
            key: text(Field::Key),
            actor: text(Field::Actor),
            client: text(Field::Client),
            address: text(Field::Address),
            protocol: text(Field::Protocol),
            session: text(Field::Session),
            method: text(Field::Method),
            upstream: text(Field::Upstream),
            tool: text(Field::Tool),
            access: text(Field::Access),
            args_digest: text(Field::ArgsDigest),
            decision: record[Field::Decision].into(),
            grant: text(Field::Grant),
            reason: text(Field::Reason),
            outcome: record[Field::Outcome].into(),
            upstream_status: record[Number::UpstreamStatus].map(|status| status as u16),
            error_code: record[Number::ErrorCode],
            fault: text(Field::Fault),
            total_us: unsigned(Number::TotalUs),
            upstream_us: unsigned(Number::UpstreamUs),
            gateway_us: unsigned(Number::GatewayUs),
            request_bytes: unsigned(Number::RequestBytes),
            response_bytes: unsigned(Number::ResponseBytes),
            detail: text(Field::Detail),
            arguments: text(Field::Arguments),
            result: text(Field::Result),
            redacted: text(Field::Redacted),
            approval: text(Field::Approval),
            fault_id: text(Field::FaultId),
        }
    }
}
