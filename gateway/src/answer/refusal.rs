//! Every way in which the gateway itself ends a request, and what it then tells the caller.

use std::{borrow::Cow, time::Duration};

use http::header;
use mcp::{Malformed, headers::Mismatch, rpc, translate};
use policy::Denial;
use serde_json::{Map, Value};
use upstream::{Failure, FailureKind};

use super::{
    Answer,
    reason::{Mapping, Reason},
};

/// Boxed, so that results on the request path stay small.
#[derive(Clone, Debug)]
pub(crate) struct Refusal(Box<Details>);

#[derive(Clone, Debug)]
pub(crate) struct Details {
    pub reason: Reason,
    /// For a model and a person: what happened, whether the call ran, and whether to try again.
    pub message: Cow<'static, str>,
    /// For the audit log alone.
    cause: Option<String>,
    pub denial: Option<Denial>,
    pub upstream_status: Option<u16>,
    /// For `WWW-Authenticate`: where to get a token.
    challenge: Option<String>,
    /// In place of the reason's own error code.
    code: Option<i64>,
    retryable: bool,
    retry_after: Option<Duration>,
    data: Map<String, Value>,
    /// For a refusal that is told as a tool's result: the response, up to its first block of content.
    opening: Option<String>,
}

impl std::ops::Deref for Refusal {
    type Target = Details;

    fn deref(&self) -> &Details {
        &self.0
    }
}

pub(super) const NOT_RUN: &str = "The call did not run.";

impl Refusal {
    pub fn new(reason: Reason, message: impl Into<Cow<'static, str>>) -> Self {
        Self(Box::new(Details {
            reason,
            message: message.into(),
            cause: None,
            denial: None,
            upstream_status: None,
            challenge: None,
            code: None,
            retryable: false,
            retry_after: None,
            data: Map::new(),
            opening: None,
        }))
    }

    /// Adds a member to `error.data`.
    pub fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.0.data.insert(name.into(), value.into());
        self
    }

    pub(super) fn with_code(mut self, code: i64) -> Self {
        self.0.code = Some(code);
        self
    }

    /// Adds to the message.
    pub(super) fn followed_by(mut self, text: &str) -> Self {
        self.0.message.to_mut().push_str(text);
        self
    }

    /// The upstream at which the person has to connect an account.
    pub fn unconnected_upstream(&self) -> Option<&str> {
        self.data.get("upstream").filter(|_| self.reason == Reason::NotConnected)?.as_str()
    }

    /// The id of the request for approval that this is about.
    pub fn approval(&self) -> Option<&str> {
        self.0.data.get("approval_id")?.as_str()
    }

    /// Has the row name this grant as the one that came closest.
    pub fn under(mut self, grant: &config::Name) -> Self {
        self.0.denial.get_or_insert_with(|| policy::Reason::ApprovalRequired.into()).grant = Some(grant.clone());
        self
    }

    pub(super) fn retryable(mut self, after: Option<Duration>) -> Self {
        self.0.retryable = true;
        self.0.retry_after = after;
        self
    }

    /// Adds the parameters of `WWW-Authenticate` that say where to get a token.
    pub fn challenging(mut self, parameters: String) -> Self {
        self.0.challenge = Some(parameters).filter(|parameters| !parameters.is_empty());
        self
    }

    /// Says in place of this denial which scopes would lift it. What the operator has to say is kept.
    pub fn for_want_of(mut self, scopes: &[&str]) -> Self {
        let scopes = scopes.join(" ");
        let advice = self.operator_advice();
        self.0.reason = Reason::Denied(policy::Reason::InsufficientScope);
        self.0.message =
            format!("The access token's scopes do not allow this. {NOT_RUN} Get one with \"{scopes}\".{advice}").into();
        self
    }

    /// Not a 401, which would make clients throw a good token away.
    pub fn issuer_unreachable(cause: Option<String>) -> Self {
        let message = format!("The gateway cannot reach the issuer to check the token. {NOT_RUN} Retry in a moment.");
        Self::new(Reason::IssuerUnreachable, message).retryable(Some(Duration::from_secs(5))).because(cause)
    }

    /// Not a 401 either: the credential may be one that the store holds.
    pub fn store_unavailable() -> Self {
        let message =
            format!("The gateway cannot read its store to check the credential. {NOT_RUN} Retry in a moment.");
        Self::new(Reason::StoreUnavailable, message).retryable(Some(Duration::from_secs(5)))
    }

    /// For a token or a personal key of the gateway's own, of which it cannot tell whether it is good.
    pub fn unverifiable(error: people::Error) -> Self {
        match error {
            people::Error::Store(cause) => Self::store_unavailable().because(Some(cause.to_string())),
            error => Self::issuer_unreachable(Some(error.to_string())),
        }
    }

    pub fn cancelled() -> Self {
        Self::new(Reason::Cancelled, "The caller cancelled the request or hung up.")
    }

    pub fn needs_stream() -> Self {
        Self::new(Reason::NotAcceptable, "Accept must allow text/event-stream.")
    }

    pub fn invalid_param(name: &str, expected: &str) -> Self {
        Self::new(Reason::InvalidParams, format!("params.{name} must be {expected}."))
    }

    /// `what` completes "too many …".
    pub fn overloaded(what: &str) -> Self {
        let message = format!("The gateway holds too many {what}. {NOT_RUN} Retry in a moment.");
        Self::new(Reason::Upstream(FailureKind::Overloaded), message).retryable(Some(Duration::from_secs(1)))
    }

    pub fn audit_unavailable() -> Self {
        let message = format!("The gateway cannot write its audit log, so it serves nothing. {NOT_RUN} Retry later.");
        Self::new(Reason::AuditUnavailable, message).retryable(None)
    }

    /// `subject` is the name as the caller knows it.
    pub fn denied(denial: Denial, subject: &str) -> Self {
        use policy::Reason as Policy;
        const STOP: &str = "Do not retry; ask the gateway's operator for access.";
        let subject = in_quotes(subject);
        let detail = denial.detail.as_ref().map(|detail| format!(" ({detail})")).unwrap_or_default();
        let mut message: String = match denial.reason {
            Policy::MissingKey => "No key was sent. Send one as `Authorization: Bearer <key>` or `X-Agent-Key`.".into(),
            Policy::UnknownKey => format!("The key is not known to this gateway. {STOP}"),
            Policy::ExpiredKey => format!("The key has expired. {STOP}"),
            Policy::RevokedKey => format!("The key has been revoked. {STOP}"),
            Policy::InvalidToken => format!("The access token is not valid{detail}. {NOT_RUN} Get a new one."),
            Policy::InsufficientScope => format!("The access token allows nothing here{detail}. {NOT_RUN} {STOP}"),
            Policy::NotGranted => format!("This key has no grant for {subject}. {NOT_RUN} {STOP}"),
            Policy::ReadOnly if !detail.is_empty() => {
                format!("{subject} counts as a write tool{detail}, and this key may only read. {NOT_RUN} {STOP}")
            }
            Policy::ReadOnly => format!("{subject} can write, and this key may only read. {NOT_RUN} {STOP}"),
            Policy::ConditionFailed => format!(
                "This key may not use {subject} with these arguments{detail}. {NOT_RUN} Do not retry with the same arguments."
            ),
            Policy::NotApproved => format!(
                "{subject} is new or has changed, and is withheld until the gateway's operator approves it. {NOT_RUN} Do not retry."
            ),
            Policy::ApprovalRequired => format!("{subject} needs a person's approval{detail}. {NOT_RUN}"),
            Policy::AmbiguousArguments => {
                format!(
                    "The arguments could be read in two ways{detail}. {NOT_RUN} Send each name once, in its own case."
                )
            }
            Policy::RateLimited => {
                format!("This key is calling too fast{detail}. {NOT_RUN} {}", retry_advice(denial.retry_after))
            }
        };
        message.extend(denial.message.as_deref().map(operator_says));
        let refusal = Self::new(Reason::Denied(denial.reason), message);
        let mut refusal = if denial.retry_after.is_some() { refusal.retryable(denial.retry_after) } else { refusal };
        refusal.0.denial = Some(denial);
        refusal
    }

    /// The caller's credential is missing, wrong or no longer in force.
    pub fn unauthenticated(denial: Denial) -> Self {
        Self::denied(denial, "")
    }

    /// Also the answer for what does not exist, so that a caller cannot tell the two apart.
    pub fn not_granted(subject: &str) -> Self {
        Self::denied(policy::Reason::NotGranted.into(), subject)
    }

    /// `harmless` says that running the call twice changes nothing.
    pub fn failed(failure: &Failure, upstream: &str, harmless: bool) -> Self {
        let retry_after = match failure.kind {
            FailureKind::RateLimited { retry_after } => Some(retry_after.unwrap_or(Duration::from_secs(1))),
            _ => failure.retry_after,
        };
        let lasting = failure.kind == FailureKind::Unauthorized
            || (failure.kind == FailureKind::Error && failure.status.is_some_and(|status| status < 500));
        let retryable = !lasting && (harmless || !failure.may_have_run);
        let advice = match (retryable, lasting) {
            (true, _) => retry_advice(retry_after),
            (false, true) => "Do not retry; tell the gateway's operator.".into(),
            (false, false) => "Do not repeat it before checking whether it took effect.".into(),
        };
        let ran = if failure.may_have_run { "The call may have run." } else { NOT_RUN };
        let message = format!("The upstream \"{upstream}\" failed: {}. {ran} {advice}", failure.summary);
        let refusal = if failure.is_unconnected {
            let state = "needs the user's own account, which is not connected or no longer works";
            Self::new(Reason::NotConnected, format!("The upstream \"{upstream}\" {state}. {ran}"))
        } else {
            Self::new(Reason::Upstream(failure.kind), message)
        };
        let refusal = refusal.with("upstream", upstream);
        let mut refusal = if retryable { refusal.retryable(retry_after) } else { refusal };
        // An experiment reads from the row how long the caller was told to wait.
        let told = refusal.retry_after.filter(|_| failure.status.is_some());
        let told = told.map(|wait| format!(". Retry in {} s.", wait.as_millis() as f64 / 1000.0));
        refusal.0.cause = Some(format!("{failure}{}", told.unwrap_or_default()));
        refusal.0.upstream_status = failure.status;
        refusal
    }

    /// `argument` holds a match of `kind`, which `redact_arguments` keeps from the upstream.
    pub fn sensitive(upstream: &str, kind: &str, argument: &str) -> Self {
        let message = format!(
            "{} holds a match for \"{kind}\", which may not be sent to the upstream \"{upstream}\". Nothing was sent. \
             Do not retry with that value, in any form.",
            in_quotes(argument)
        );
        let argument = &argument[..argument.floor_char_boundary(128)];
        Self::new(Reason::SensitiveArguments, message).with("kind", kind).with("argument", argument)
    }

    /// Has it told as a failed tool's result, in a response that starts with `opening`.
    pub fn into_tool_error(mut self, opening: String) -> Self {
        self.0.opening = Some(opening);
        self
    }

    pub fn is_tool_error(&self) -> bool {
        self.opening.is_some()
    }

    /// Tells the caller this in place of the message. The audit log is told what it was before.
    pub fn reworded(mut self, message: String) -> Self {
        let before = std::mem::replace(&mut self.0.message, message.into());
        self.0.cause.get_or_insert_with(|| before.into());
        self
    }

    /// What the grants that refused have to say, as a sentence to append. It may be empty.
    pub fn operator_advice(&self) -> String {
        self.denial.as_ref().and_then(|denial| denial.message.as_deref()).map(operator_says).unwrap_or_default()
    }

    /// What the audit log is told.
    pub fn cause(&self) -> &str {
        self.0.cause.as_deref().unwrap_or(&self.message)
    }

    /// Keeps `cause` for the audit log in place of the message.
    pub fn because(mut self, cause: Option<String>) -> Self {
        self.0.cause = cause;
        self
    }

    fn bearer_challenge(&self, why: policy::Reason) -> String {
        let error = match why {
            policy::Reason::MissingKey => None,
            policy::Reason::InsufficientScope => Some(r#"error="insufficient_scope""#),
            _ => Some(r#"error="invalid_token""#),
        };
        let parameters: Vec<_> = error.into_iter().chain(self.challenge.as_deref()).collect();
        format!("Bearer {}", parameters.join(", ")).trim_end().into()
    }

    /// The JSON-RPC error with its HTTP status. `id` is the request's raw id, if that was readable.
    pub fn answer(&self, id: Option<&str>, audit_id: Option<&str>, is_in_session: bool) -> Answer {
        let Mapping { name, code, status, .. } = self.reason.mapping();
        if self.reason == Reason::Cancelled {
            return Answer::empty(status);
        }
        // SDKs show only the message, and that is what people paste when they ask for help.
        let message =
            audit_id.map_or_else(|| self.message.to_string(), |id| format!("{} Audit id: {id}", self.message));
        if let Some(opening) = &self.opening {
            return Answer::json(200, [opening, &*translate::text_block(&message), r#"],"isError":true}}"#].concat());
        }
        // A client matches a 200 to its request by the id, and without one would wait, or take it for success.
        let status = match (status, id) {
            (200, None) => u16::try_from(code).unwrap_or(400),
            _ => status,
        };
        let mut data = self.data.clone();
        data.insert("reason".into(), name.into());
        data.insert("retryable".into(), self.retryable.into());
        data.extend(audit_id.map(|id| ("audit_id".into(), id.into())));
        let wait_ms = self.retry_after.map(|wait| wait.as_micros().div_ceil(1000) as u64);
        data.extend(wait_ms.map(|wait| ("retry_after_ms".into(), wait.into())));
        let error = rpc::error_object(self.code.unwrap_or(code), &message, Some(&Value::Object(data).to_string()));
        // Some SDKs end a whole session at one 429.
        let answer = Answer::json(
            if status == 429 && is_in_session && id.is_some() { 200 } else { status },
            rpc::error(id, &error),
        );
        match (status, self.reason) {
            (429 | 503, _) => answer.with(header::RETRY_AFTER, whole_seconds(self.retry_after.unwrap_or_default())),
            (401 | 403, Reason::Denied(why)) => answer.with(header::WWW_AUTHENTICATE, self.bearer_challenge(why)),
            _ => answer,
        }
    }
}

impl From<Malformed> for Refusal {
    fn from(malformed: Malformed) -> Self {
        let reason = if malformed.code() == rpc::PARSE_ERROR { Reason::ParseError } else { Reason::InvalidRequest };
        Self::new(reason, format!("The request was refused: {malformed}."))
    }
}

impl From<Mismatch> for Refusal {
    fn from(mismatch: Mismatch) -> Self {
        Self::new(Reason::HeaderMismatch, format!("The request was refused: {mismatch}."))
    }
}

fn operator_says(advice: &str) -> String {
    format!(" The gateway's operator says: {advice}")
}

/// Clients do not wait for `Retry-After`, but they show the message to their model.
fn retry_advice(wait: Option<Duration>) -> String {
    wait.map_or("It is safe to retry.".into(), |wait| format!("Retry in {} s.", whole_seconds(wait)))
}

fn whole_seconds(wait: Duration) -> u64 {
    (wait.as_millis().div_ceil(1000) as u64).max(1)
}

/// A caller's text, quoted and short enough for a message.
pub(crate) fn in_quotes(text: &str) -> String {
    format!("{:?}", &text[..text.floor_char_boundary(200)])
}
