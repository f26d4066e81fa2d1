//! What the gateway tells the log. Empty text means "does not apply"; long text is cut to [`Field::max_len`].

use std::time::Duration;

use crate::{
    record::Record,
    row::{Field, Number},
};

/// What a row is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Kind {
    #[default]
    Request,
    /// A change made by an administrator: never folded, and on disk before it is acknowledged.
    Admin,
}

impl Kind {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Request => "request",
            Self::Admin => "admin",
        }
    }
}

/// Whether the gateway let a request through.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Decision {
    #[default]
    Allow,
    Deny,
}

impl Decision {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Deny => "deny",
        }
    }
}

/// How a request ended, as the `outcome` column names it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub enum OutcomeKind {
    #[default]
    Ok,
    ToolError,
    Invalid,
    Failed,
    Cancelled,
    Refused,
    InputRequired,
    /// The gateway stopped before the call ended.
    Unknown,
}

impl OutcomeKind {
    pub const ALL: [Self; 8] = [
        Self::Ok,
        Self::ToolError,
        Self::Invalid,
        Self::Failed,
        Self::Cancelled,
        Self::Refused,
        Self::InputRequired,
        Self::Unknown,
    ];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::ToolError => "tool_error",
            Self::Invalid => "invalid",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::Refused => "refused",
            Self::InputRequired => "input_required",
            Self::Unknown => "unknown",
        }
    }
}

/// What is known before a request runs.
///
/// A caller with neither `key` nor `actor` is anonymous. Set those two only from a credential that was verified: each
/// value gets its own allowance of rows.
#[derive(Debug, Clone, Copy, Default)]
pub struct Intent<'a> {
    pub kind: Kind,
    pub config_digest: &'a str,
    pub trace_id: &'a str,
    pub request_id: &'a str,
    pub key: &'a str,
    pub actor: &'a str,
    pub client: &'a str,
    /// An IP address, without a port.
    pub address: &'a str,
    pub protocol: &'a str,
    /// A digest, never the session's id.
    pub session: &'a str,
    pub method: &'a str,
    pub upstream: &'a str,
    pub tool: &'a str,
    /// `read` or `write`.
    pub access: &'a str,
    /// From [`Log::args_digest`](crate::Log::args_digest).
    pub args_digest: &'a str,
    pub decision: Decision,
    pub grant: &'a str,
    pub reason: &'a str,
    /// The reason in a person's words, or what an administrator changed.
    pub detail: &'a str,
    pub request_bytes: u64,
    /// From [`capture`](crate::capture).
    pub arguments: &'a str,
    /// The id of a request for approval.
    pub approval: &'a str,
}

impl<'a> Intent<'a> {
    pub(crate) fn fill(&self, record: &mut Record<'a>) {
        record[Field::Kind] = self.kind.name();
        record[Field::ConfigDigest] = self.config_digest;
        record[Field::TraceId] = self.trace_id;
        record[Field::RequestId] = self.request_id;
        record[Field::Key] = self.key;
        record[Field::Actor] = self.actor;
        record[Field::Client] = self.client;
        record[Field::Address] = self.address;
        record[Field::Protocol] = self.protocol;
        record[Field::Session] = self.session;
        record[Field::Method] = self.method;
        record[Field::Upstream] = self.upstream;
        record[Field::Tool] = self.tool;
        record[Field::Access] = self.access;
        record[Field::ArgsDigest] = self.args_digest;
        record[Field::Decision] = self.decision.name();
        record[Field::Grant] = self.grant;
        record[Field::Reason] = self.reason;
        record[Field::Detail] = self.detail;
        record[Field::Arguments] = self.arguments;
        record[Field::Approval] = self.approval;
        record[Number::RequestBytes] = Some(self.request_bytes as i64);
    }
}

/// How a request ended.
#[derive(Debug, Clone, Copy, Default)]
pub struct Outcome<'a> {
    pub kind: OutcomeKind,
    /// Unless empty, replaces the intent's, as does `detail`.
    pub reason: &'a str,
    pub detail: &'a str,
    pub fault: &'a str,
    pub fault_id: &'a str,
    pub upstream_status: Option<u16>,
    pub error_code: Option<i64>,
    pub total: Duration,
    /// The part of `total` spent waiting for the upstream. The rest is the gateway's.
    pub upstream: Option<Duration>,
    pub response_bytes: u64,
    /// From [`capture`](crate::capture).
    pub result: &'a str,
    /// The matches of each kind, as in `cards=2,secrets=1`.
    pub redacted: &'a str,
}

impl<'a> Outcome<'a> {
    pub(crate) fn fill(&self, record: &mut Record<'a>) {
        record[Field::Outcome] = self.kind.name();
        record[Field::Fault] = self.fault;
        record[Field::FaultId] = self.fault_id;
        record[Field::Result] = self.result;
        record[Field::Redacted] = self.redacted;
        for (field, text) in [(Field::Reason, self.reason), (Field::Detail, self.detail)] {
            if !text.is_empty() {
                record[field] = text;
            }
        }
        let micros = |time: Duration| i64::try_from(time.as_micros()).unwrap_or(i64::MAX);
        let total = micros(self.total);
        let upstream = self.upstream.map(micros);
        record[Number::UpstreamStatus] = self.upstream_status.map(i64::from);
        record[Number::ErrorCode] = self.error_code;
        record[Number::TotalUs] = Some(total);
        record[Number::UpstreamUs] = upstream;
        record[Number::GatewayUs] = Some((total - upstream.unwrap_or(0)).max(0));
        record[Number::ResponseBytes] = Some(self.response_bytes as i64);
    }
}
