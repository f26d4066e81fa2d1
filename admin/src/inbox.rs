//! Requests for approval as approvers see them, for the API, the console and `/me`.

use std::sync::Arc;

use approvals::{Decider, MAX_DEPTH, Request, State};
use audit::{Field, Row};
use gateway::{DecideError, Operator};
use http::StatusCode;
use jiff::Timestamp;
use policy::manifest::{Canonical, visible};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use crate::{Problem, human, row_text, state::Admin};

const RECENT_CALLS: usize = 10;

/// One call that waits for a person, or did. In every text, hidden characters are written as `\u` escapes.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ApprovalRequest {
    pub id: String,
    /// `pending`, `approved`, `rejected` or `used`.
    pub status: String,
    /// The page on which it is decided.
    pub url: String,
    /// Who asks, in words.
    pub caller: String,
    pub key: Option<String>,
    pub actor: Option<String>,
    pub method: String,
    pub upstream: String,
    /// The upstream's own name for the tool or prompt, or a resource's URI.
    pub tool: String,
    pub description: Option<String>,
    /// With members sorted, and numbers as they were written. Null for a viewer, and once rejected or used.
    #[schema(value_type = Option<Object>)]
    pub arguments: Option<Box<RawValue>>,
    pub grants: Vec<String>,
    /// Groups and subjects, `administrators` or `caller`.
    pub approvers: Vec<String>,
    /// Why whoever reads this cannot approve it. Null if they can.
    pub cannot_approve: Option<String>,
    #[schema(value_type = String)]
    pub created: Timestamp,
    #[schema(value_type = String)]
    pub expires: Timestamp,
    pub decided_by: Option<String>,
    #[schema(value_type = Option<String>)]
    pub decided: Option<Timestamp>,
    pub reason: Option<String>,
    /// When an earlier approval of the very same call was used.
    #[schema(value_type = Option<String>)]
    pub last_used: Option<Timestamp>,
    /// The caller's last calls, newest first. Null in a list, and while the audit log cannot be read.
    pub recent_calls: Option<Vec<RecentCall>>,
}

/// What an approver may know of a call: no arguments, and no result.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct RecentCall {
    pub id: String,
    #[schema(value_type = String)]
    pub time: Timestamp,
    pub upstream: String,
    pub tool: String,
    pub outcome: String,
    pub reason: Option<String>,
}

/// The body of a decision.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ApprovalDecision {
    /// Kept in the audit log. The caller is told that of a rejection.
    pub reason: Option<String>,
}

impl ApprovalRequest {
    pub fn is_pending(&self) -> bool {
        self.status == State::Pending.name()
    }

    /// Whether it can still be rejected.
    pub fn is_open(&self) -> bool {
        self.is_pending() || self.status == "approved"
    }

    pub fn indented_arguments(&self) -> Option<String> {
        let raw = self.arguments.as_ref()?.get();
        Some(Canonical::parse(raw, MAX_DEPTH).map_or_else(|_| visible(raw).into(), |parsed| parsed.indented()))
    }

    /// What it says, under labels. A fact that does not apply is empty.
    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let ago = |time: Timestamp| format!("{} ago, at {} UTC", human::age(time), time.strftime("%F %T"));
        let verdict = if self.status == "rejected" { "Rejected" } else { "Approved" };
        let decision = self.decided_by.as_ref().zip(self.decided).map(|(by, time)| format!("by {by}, {}", ago(time)));
        let repeat = self.last_used.map(|time| format!("the same call was approved before, and used {}", ago(time)));
        vec![
            ("Who", self.caller.clone()),
            ("Asked", ago(self.created)),
            ("Repeat", repeat.unwrap_or_default()),
            ("Grants", self.grants.join(", ")),
            ("Approvers", self.approvers.join(", ")),
            (verdict, decision.unwrap_or_default()),
            ("Reason", self.reason.clone().unwrap_or_default()),
            ("Expires", if self.status == "used" { String::new() } else { format!("in {}", self.time_left()) }),
            ("Id", self.id.clone()),
        ]
    }

    pub fn time_left(&self) -> String {
        human::micros(Timestamp::now().duration_until(self.expires).as_micros().try_into().unwrap_or(0))
    }

    /// One sentence that says who asks for what.
    pub fn headline(&self) -> String {
        let verb = match mcp::Method::parse(&self.method) {
            Some(mcp::Method::GetPrompt) => "get the prompt",
            Some(mcp::Method::ReadResource) => "read",
            _ => "call",
        };
        format!("{} asks to {verb} {} on {}", self.caller, self.tool, self.upstream)
    }

    /// The class that colours its status.
    pub(crate) fn tone(&self) -> &'static str {
        match self.status.as_str() {
            "pending" => "warn",
            "rejected" => "bad",
            _ => "good",
        }
    }
}

pub(crate) fn in_browser(person: &people::Person) -> Decider<'_> {
    Decider::Person { subject: &person.subject, groups: &person.groups }
}

/// `by` is `None` for a viewer, who sees every request but no arguments.
impl Admin {
    /// A gateway that has never had a use for its store has no request, and is not made to open one.
    fn has_no_inbox(&self) -> bool {
        self.gateway.config().store_user().is_none() && self.gateway.store.status().is_none()
    }

    /// The requests that `by` may see, oldest first.
    pub(crate) async fn approval_requests(&self, by: Option<Decider<'_>>) -> Result<Vec<Request>, Problem> {
        if self.has_no_inbox() {
            return Ok(Vec::new());
        }
        let config = self.gateway.config();
        let mut requests = self.gateway.inbox.approvals.requests().await?;
        requests.retain(|request| by.is_none_or(|by| by.may_see(request, &config)));
        Ok(requests)
    }

    /// With all that an approver needs.
    pub(crate) async fn approval_request(&self, id: &str, by: Option<Decider<'_>>) -> Result<ApprovalRequest, Problem> {
        if self.has_no_inbox() {
            return Err(approvals::Error::NotFound.into());
        }
        let request = self.gateway.inbox.approvals.request(id).await?;
        if by.is_some_and(|by| !by.may_see(&request, &self.gateway.config())) {
            return Err(approvals::Error::NotFound.into());
        }
        let (shown, recent_calls) = tokio::join!(self.with_details(&request, by), self.calls_before(&request));
        Ok(ApprovalRequest { recent_calls, ..shown? })
    }

    /// It goes through even if whoever asked stops waiting, so that its row is completed.
    pub(crate) async fn decide(
        self: &Arc<Self>,
        id: &str,
        (person, by): (Option<&people::Person>, Operator<'_>),
        approves: bool,
        reason: &str,
    ) -> Result<ApprovalRequest, Problem> {
        if self.has_no_inbox() {
            return Err(approvals::Error::NotFound.into());
        }
        let (admin, person) = (self.clone(), person.cloned());
        let [id, reason, actor, address] = [id, reason, by.actor, by.address].map(str::to_owned);
        let task = async move {
            let decider = person.as_ref().map_or(Decider::AdminToken, in_browser);
            let by = Operator { actor: &actor, address: &address };
            let request = admin.gateway.inbox.decide(&id, decider, by, approves, &reason).await?;
            Ok(admin.summary(&request, Some(decider)))
        };
        tokio::spawn(task).await.map_err(Problem::internal)?
    }

    pub(crate) async fn with_details(
        &self,
        request: &Request,
        by: Option<Decider<'_>>,
    ) -> Result<ApprovalRequest, Problem> {
        let mut shown = self.summary(request, by);
        if by.is_none() || !shown.is_open() {
            return Ok(shown);
        }
        let Some(details) = self.gateway.inbox.approvals.details(request).await? else {
            // It was decided a moment ago. Nobody is offered a button for arguments that they cannot see.
            return Ok(ApprovalRequest { cannot_approve: Some("its arguments are gone".into()), ..shown });
        };
        let canonical = details.arguments.map(|raw| Canonical::parse(&raw, MAX_DEPTH)).transpose();
        let compact = canonical.map_err(Problem::internal)?.map(|parsed| RawValue::from_string(parsed.compact()));
        shown.arguments = compact.transpose().map_err(Problem::internal)?;
        shown.description = details.description.map(|text| text.lines().map(visible).collect::<Vec<_>>().join("\n"));
        Ok(shown)
    }

    /// Without the description, the arguments and the last calls.
    pub(crate) fn summary(&self, request: &Request, by: Option<Decider<'_>>) -> ApprovalRequest {
        let shown = |text: &str| visible(text).into_owned();
        let decision = request.state.decision();
        let cannot_approve = match (by, &request.state) {
            (None, _) => Some("a viewer sees no arguments, and decides nothing".into()),
            (Some(by), State::Pending) => {
                by.may_approve(request, &self.gateway.config()).err().map(|it| it.to_string())
            }
            (_, state) => Some(approvals::Error::Settled(state.name()).to_string()),
        };
        let tool =
            if by.is_some() { (&*request.tool).into() } else { redact::mask_uris(&request.tool, redact::HIDDEN) };
        ApprovalRequest {
            id: request.id.to_string(),
            status: request.state.name().into(),
            url: self.gateway.inbox.link(request),
            caller: shown(&request.asker()),
            key: request.key.as_deref().map(shown),
            actor: request.actor.as_deref().map(shown),
            method: request.method.clone(),
            upstream: request.upstream.clone(),
            tool: shown(&tool),
            description: None,
            arguments: None,
            grants: request.grants.iter().map(ToString::to_string).collect(),
            approvers: self.gateway.inbox.approvers(request),
            cannot_approve,
            created: request.created,
            expires: request.expires,
            decided_by: decision.map(|decision| shown(&decision.by)),
            decided: decision.map(|decision| decision.time),
            reason: decision.and_then(|decision| decision.reason.clone()),
            last_used: request.last_run.as_ref().map(|(_, time)| *time),
            recent_calls: None,
        }
    }

    /// The caller's last calls, less the repeats of this one.
    async fn calls_before(&self, request: &Request) -> Option<Vec<RecentCall>> {
        let rows = match request
            .operator_key()
            .map(|key| (Field::Key, key))
            .or(request.actor.as_deref().map(|it| (Field::Actor, it)))
        {
            Some((field, name)) => self.recent_calls_by(field, name).await?,
            None => Vec::new(),
        };
        let others = rows.iter().filter(|row| row.approval.as_deref() != Some(request.id.as_str()));
        Some(others.take(RECENT_CALLS).map(RecentCall::from).collect())
    }
}

impl From<&Row> for RecentCall {
    fn from(row: &Row) -> Self {
        let shown = |text: Option<&str>| visible(text.unwrap_or_default()).into_owned();
        Self {
            id: row.id.to_string(),
            time: row.time,
            upstream: shown(row.upstream.as_deref()),
            tool: shown(row_text::subject(row).as_deref()),
            outcome: row_text::outcome(row).into(),
            reason: row.reason.clone(),
        }
    }
}

impl From<approvals::Error> for Problem {
    fn from(error: approvals::Error) -> Self {
        match error {
            approvals::Error::Store(error) => error.into(),
            approvals::Error::NotFound => Self::not_found(error),
            approvals::Error::Forbidden(_) => Self::new(StatusCode::FORBIDDEN, error),
            approvals::Error::Settled(_) => Self::conflict(error),
            approvals::Error::LongReason => Self::bad_request(error),
        }
    }
}

impl From<DecideError> for Problem {
    fn from(error: DecideError) -> Self {
        match error {
            DecideError::Refused(error) => error.into(),
            DecideError::Unrecorded(_) => Self::unavailable(error),
        }
    }
}
