//! What is asked, and the answers.

use std::{fmt, sync::Arc, time::Duration};

use config::{Access, Approvers, Name};
use mcp::Node;
use serde::Serialize;

use crate::Schema;

/// One use of a tool, prompt or resource.
#[derive(Debug, Clone, Copy)]
pub struct Action<'a> {
    pub upstream: &'a str,
    pub kind: Kind,
    /// The upstream's own name or URI.
    pub name: &'a str,
    pub arguments: Option<Arguments<'a>>,
    /// Says which arguments can meet a condition. With `None` all can, so a call that is sent on must have it.
    pub schema: Option<&'a Schema>,
}

/// The JSON of a call's arguments.
#[derive(Debug, Clone, Copy)]
pub enum Arguments<'a> {
    Raw(&'a str),
    /// In a parsed message, whose outline spares a second pass over the text.
    Outlined(Node<'a>),
}

impl<'a> Arguments<'a> {
    pub fn raw(self) -> &'a str {
        match self {
            Self::Raw(raw) => raw,
            Self::Outlined(node) => node.raw(),
        }
    }

    /// The arguments, if they are an object of which the outline holds every part.
    pub(crate) fn whole(self) -> Option<Node<'a>> {
        match self {
            Self::Outlined(node) if node.is_object() && node.is_whole() => Some(node),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Tool { access: Access },
    Prompt,
    Resource,
}

#[derive(Debug)]
#[must_use]
pub enum Decision<'a> {
    Allow(Allowed<'a>),
    Hold(Held<'a>),
    Deny(Denial),
}

/// Proof that a grant allows one caller one action. Only a [`crate::Caller`]'s decision makes one.
#[derive(Debug, Clone, Copy)]
pub struct Allowed<'a> {
    pub(crate) caller: &'a Arc<str>,
    pub(crate) grant: &'a Name,
    pub(crate) action: Action<'a>,
    pub(crate) is_follow_up: bool,
}

impl<'a> Allowed<'a> {
    /// The [`crate::Caller::id`] of whoever was allowed.
    pub fn caller(&self) -> &'a Arc<str> {
        self.caller
    }

    pub fn grant(&self) -> &'a Name {
        self.grant
    }

    pub fn action(&self) -> Action<'a> {
        self.action
    }

    /// Whether conditions were left aside, so that it covers a completion or a task's poll and never the call itself.
    pub fn is_follow_up(&self) -> bool {
        self.is_follow_up
    }
}

/// Proof that grants allow one caller one action once a person approves it. No [`Allowed`] can be had from it.
#[derive(Debug)]
pub struct Held<'a> {
    pub(crate) first: Allowed<'a>,
    pub(crate) grants: Vec<(&'a Name, &'a Approvers)>,
}

impl<'a> Held<'a> {
    pub fn caller(&self) -> &'a Arc<str> {
        self.first.caller
    }

    /// The first of [`Held::grants`].
    pub fn grant(&self) -> &'a Name {
        self.first.grant
    }

    /// Grants add up, so an approver of any of these will do.
    pub fn grants(&self) -> &[(&'a Name, &'a Approvers)] {
        &self.grants
    }

    pub fn action(&self) -> Action<'a> {
        self.first.action
    }

    /// As [`Allowed::is_follow_up`].
    pub fn is_follow_up(&self) -> bool {
        self.first.is_follow_up
    }

    /// The denial of a request that cannot wait. `why` is a short clause for the caller.
    pub fn deny(&self, why: &str) -> Denial {
        Denial { grant: Some(self.grant().clone()), detail: Some(why.into()), ..Reason::ApprovalRequired.into() }
    }
}

/// Proof that a request was counted against its caller's rate limit.
#[derive(Debug)]
pub struct Counted(pub(crate) ());

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Denial {
    pub reason: Reason,
    /// The grant that came closest. For the audit log, not for the caller.
    pub grant: Option<Name>,
    /// A short clause that the caller may see. It may name an argument, but holds no value.
    pub detail: Option<String>,
    /// What the operator tells the caller: the `message` of each grant that refused for this reason.
    pub message: Option<String>,
    /// Set for an expired or revoked key, where there is no [`crate::Caller`] to ask. Likewise `actor`.
    pub key: Option<Name>,
    pub actor: Option<Arc<str>>,
    /// Set for [`Reason::RateLimited`].
    pub retry_after: Option<Duration>,
}

/// `Reason::NotGranted.into()` answers an unknown name: the caller cannot tell it from a withheld one.
impl From<Reason> for Denial {
    fn from(reason: Reason) -> Self {
        Self { reason, grant: None, detail: None, message: None, key: None, actor: None, retry_after: None }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Reason {
    MissingKey,
    UnknownKey,
    ExpiredKey,
    RevokedKey,
    InvalidToken,
    /// A valid token that has no grant at all, or lacks a scope that would allow the call.
    InsufficientScope,
    NotGranted,
    ReadOnly,
    ConditionFailed,
    /// The tool is new, or has changed, since `toolweir.lock` was written.
    NotApproved,
    /// Only grants with `approval` allow it, and it cannot wait for a person.
    ApprovalRequired,
    AmbiguousArguments,
    RateLimited,
}

impl Reason {
    /// As in `error.data.reason` and the audit log.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::MissingKey => "missing_key",
            Self::UnknownKey => "unknown_key",
            Self::ExpiredKey => "expired_key",
            Self::RevokedKey => "revoked_key",
            Self::InvalidToken => "invalid_token",
            Self::InsufficientScope => "insufficient_scope",
            Self::NotGranted => "not_granted",
            Self::ReadOnly => "read_only",
            Self::ConditionFailed => "condition_failed",
            Self::NotApproved => "not_approved",
            Self::ApprovalRequired => "approval_required",
            Self::AmbiguousArguments => "ambiguous_arguments",
            Self::RateLimited => "rate_limited",
        }
    }
}

/// A decision with what each of the caller's grants had to say. For operators: it shows the policy.
#[derive(Debug)]
pub struct Explanation<'a> {
    pub decision: Decision<'a>,
    pub grants: Vec<Finding>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub grant: Name,
    #[serde(flatten)]
    pub verdict: Verdict,
}

/// What one grant says of one action. Later variants come closer to allowing it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "verdict", rename_all = "snake_case")]
pub enum Verdict {
    OtherUpstream,
    NotCovered,
    UnsafeUri,
    Excepted,
    ReadOnly,
    /// No call to this tool can meet the condition, which reads an `argument` that the tool's schema does not declare.
    UndeclaredArgument {
        argument: String,
    },
    ConditionFalse,
    /// `cause` may hold values from the condition or the arguments; `detail` never does.
    ConditionError {
        cause: String,
        #[serde(skip)]
        detail: Option<String>,
    },
    Ambiguous {
        cause: String,
    },
    /// Only in a [`Finding`]: the grant has `approval`, and would otherwise allow it.
    NeedsApproval {
        by: Vec<String>,
    },
    Allows,
}

impl Verdict {
    pub(crate) fn closeness(&self) -> u8 {
        match self {
            Self::OtherUpstream => 0,
            Self::NotCovered => 1,
            Self::UnsafeUri => 2,
            Self::Excepted => 3,
            Self::ReadOnly => 4,
            Self::UndeclaredArgument { .. } => 5,
            Self::ConditionFalse => 6,
            Self::ConditionError { .. } => 7,
            Self::Ambiguous { .. } => 8,
            Self::NeedsApproval { .. } | Self::Allows => 9,
        }
    }

    /// The reason of a denial in which this verdict came closest.
    pub(crate) fn reason(&self) -> Reason {
        match self {
            Self::ReadOnly => Reason::ReadOnly,
            Self::UndeclaredArgument { .. } | Self::ConditionFalse | Self::ConditionError { .. } => {
                Reason::ConditionFailed
            }
            Self::Ambiguous { .. } => Reason::AmbiguousArguments,
            _ => Reason::NotGranted,
        }
    }

    pub(crate) fn deny(self, grant: Option<&Name>) -> Denial {
        let reason = self.reason();
        let detail = match self {
            // Naming the argument would invite the caller to add it.
            Self::UndeclaredArgument { .. } => Some("no arguments can meet the condition for this tool".into()),
            Self::ConditionError { detail, .. } => detail,
            Self::Ambiguous { cause } => Some(cause),
            _ => None,
        };
        Denial { grant: grant.cloned(), detail, ..reason.into() }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OtherUpstream => f.write_str("is for other upstreams"),
            Self::NotCovered => f.write_str("has no pattern that matches the name"),
            Self::UnsafeUri => f.write_str("cannot tell where the URI leads: it has a `..` segment or a NUL"),
            Self::Excepted => f.write_str("leaves the name out with `except`"),
            Self::ReadOnly => f.write_str("gives read access, and this is a write tool"),
            Self::UndeclaredArgument { argument } => {
                write!(f, "has a condition on {argument}, which this tool does not take")
            }
            Self::ConditionFalse => f.write_str("has a condition that is false"),
            Self::ConditionError { cause, .. } => write!(f, "has a condition that failed: {cause}"),
            Self::Ambiguous { cause } => write!(f, "has a condition, and the arguments are ambiguous: {cause}"),
            Self::NeedsApproval { by } => write!(f, "allows it once approved by: {}", by.join(", ")),
            Self::Allows => f.write_str("allows it"),
        }
    }
}
