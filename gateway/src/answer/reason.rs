//! The one table that gives each refusal its name, error code, HTTP status and outcome.

use audit::OutcomeKind;
use mcp::rpc;
use upstream::FailureKind;

use super::Unapproved;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    Denied(policy::Reason),
    ForeignOrigin,
    NotAcceptable,
    RequestTimeout,
    TooLarge,
    ParseError,
    InvalidRequest,
    MissingMeta,
    HeaderMismatch,
    UnsupportedVersion,
    UnknownSession,
    UnknownMethod {
        modern: bool,
    },
    InvalidParams,
    UnknownName,
    InvalidArguments,
    WrongCallTool,
    SensitiveArguments,
    InvalidState,
    WrongReplica,
    MissingCapability,
    Unanswered,
    /// The person has no working account at the upstream.
    NotConnected,
    Unapproved(Unapproved),
    Upstream(FailureKind),
    AuditUnavailable,
    IssuerUnreachable,
    StoreUnavailable,
    Cancelled,
}

/// How a [`Reason`] shows to the caller and in the audit log.
pub(crate) struct Mapping {
    pub name: &'static str,
    pub code: i64,
    pub status: u16,
    pub outcome: OutcomeKind,
}

impl Reason {
    pub fn mapping(self) -> Mapping {
        use OutcomeKind::{Cancelled, Failed, Invalid, Refused};
        use policy::Reason as Policy;
        let (name, code, status, outcome) = match self {
            Self::Denied(why @ (Policy::MissingKey | Policy::UnknownKey | Policy::ExpiredKey | Policy::RevokedKey)) => {
                (why.as_str(), 401, 401, Refused)
            }
            Self::Denied(
                why @ (Policy::NotGranted | Policy::ReadOnly | Policy::ConditionFailed | Policy::NotApproved),
            ) => (why.as_str(), 403, 200, Refused),
            Self::Denied(why @ Policy::AmbiguousArguments) => (why.as_str(), rpc::INVALID_REQUEST, 400, Invalid),
            Self::Denied(why @ Policy::InvalidToken) => (why.as_str(), 401, 401, Refused),
            Self::Denied(why @ Policy::InsufficientScope) => (why.as_str(), 403, 403, Refused),
            Self::StoreUnavailable => ("store_unavailable", 503, 503, Refused),
            Self::IssuerUnreachable => ("issuer_unreachable", 503, 503, Refused),
            Self::Denied(why @ Policy::RateLimited) => (why.as_str(), 429, 429, Refused),
            Self::Denied(why @ Policy::ApprovalRequired) => (why.as_str(), 403, 200, Refused),
            Self::Unapproved(Unapproved::Pending) => ("approval_pending", 428, 200, Refused),
            Self::Unapproved(Unapproved::Rejected) => ("approval_rejected", 403, 200, Refused),
            Self::Unapproved(Unapproved::Used) => ("approval_used", 409, 200, Refused),
            Self::Unapproved(Unapproved::TooMany) => ("approval_limit", 429, 200, Refused),
            Self::Unapproved(Unapproved::TooLarge) => ("too_large", 413, 200, Refused),
            Self::Unapproved(Unapproved::StoreDown) => ("store_unavailable", 503, 200, Refused),
            Self::ForeignOrigin => ("foreign_origin", 403, 403, Refused),
            Self::NotAcceptable => ("not_acceptable", 406, 406, Invalid),
            Self::RequestTimeout => ("request_timeout", 408, 408, Invalid),
            Self::TooLarge => ("too_large", 413, 413, Refused),
            Self::ParseError => ("parse_error", rpc::PARSE_ERROR, 400, Invalid),
            Self::InvalidRequest => ("invalid_request", rpc::INVALID_REQUEST, 400, Invalid),
            Self::MissingMeta => ("missing_meta", rpc::INVALID_PARAMS, 400, Invalid),
            Self::HeaderMismatch => ("header_mismatch", rpc::HEADER_MISMATCH, 400, Invalid),
            Self::UnsupportedVersion => ("unsupported_version", rpc::UNSUPPORTED_VERSION, 400, Invalid),
            Self::UnknownSession => ("unknown_session", 404, 404, Refused),
            // To a legacy client, 404 means that its session is gone.
            Self::UnknownMethod { modern } => {
                ("unknown_method", rpc::METHOD_NOT_FOUND, if modern { 404 } else { 200 }, Invalid)
            }
            Self::InvalidParams => ("invalid_params", rpc::INVALID_PARAMS, 200, Invalid),
            Self::UnknownName => ("unknown_name", rpc::INVALID_PARAMS, 200, Invalid),
            Self::InvalidArguments => ("invalid_arguments", rpc::INVALID_PARAMS, 200, Invalid),
            Self::WrongCallTool => ("wrong_call_tool", rpc::INVALID_PARAMS, 200, Invalid),
            Self::SensitiveArguments => ("sensitive_arguments", 403, 200, Refused),
            Self::InvalidState => ("invalid_state", rpc::INVALID_PARAMS, 200, Invalid),
            Self::WrongReplica => ("wrong_replica", 421, 200, Failed),
            Self::MissingCapability => ("missing_capability", rpc::MISSING_CAPABILITY, 200, Failed),
            Self::NotConnected => ("not_connected", 403, 200, Refused),
            Self::Unanswered => ("input_unanswered", 424, 200, Failed),
            Self::Upstream(FailureKind::RateLimited { .. }) => ("upstream_rate_limited", 429, 429, Failed),
            Self::Upstream(FailureKind::Error) => ("upstream_error", 502, 200, Failed),
            Self::Upstream(FailureKind::Unauthorized) => ("upstream_unauthorized", 502, 200, Failed),
            Self::Upstream(FailureKind::Invalid) => ("upstream_invalid", 502, 200, Failed),
            Self::Upstream(FailureKind::Lost) => ("upstream_lost", 502, 200, Failed),
            Self::Upstream(FailureKind::Unreachable) => ("upstream_unreachable", 503, 200, Failed),
            Self::Upstream(FailureKind::Overloaded) => ("overloaded", 503, 200, Refused),
            Self::Upstream(FailureKind::Timeout) => ("upstream_timeout", 504, 200, Failed),
            Self::Upstream(FailureKind::NotPermitted) => (Policy::NotGranted.as_str(), 403, 200, Refused),
            Self::AuditUnavailable => ("audit_unavailable", 503, 200, Refused),
            Self::Cancelled => ("cancelled", 0, 202, Cancelled),
        };
        Mapping { name, code, status, outcome }
    }
}
