//! The gateway's side of [`approvals`]: links, audit rows and notices for requests and decisions.

mod webhook;

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use approvals::{Approvals, Decider, Notice, Request, State};
use audit::{Durability, Intent, Outcome, OutcomeKind};
use config::Config;
use tokio::{runtime::Handle, sync::Semaphore};

use crate::record::{ChangeLog, Operator};

#[derive(Debug, thiserror::Error)]
pub enum DecideError {
    #[error(transparent)]
    Refused(#[from] approvals::Error),
    #[error("the decision cannot be written to the audit log, so it was not made: {0}")]
    Unrecorded(#[from] audit::Unavailable),
}

/// What this replica has seen happen, for metrics.
#[derive(Clone, Copy)]
pub(crate) enum Event {
    Requested,
    Approved,
    Rejected,
    Used,
    NoticeLost,
}

impl Event {
    pub const ALL: [(Self, &str); 5] = [
        (Self::Requested, "requested"),
        (Self::Approved, "approved"),
        (Self::Rejected, "rejected"),
        (Self::Used, "used"),
        (Self::NoticeLost, "notice_lost"),
    ];
}

pub struct Inbox {
    pub approvals: Approvals,
    pub(crate) changes: ChangeLog,
    /// Gives the console's origin, which only the admin listener knows.
    console: OnceLock<Box<dyn Fn() -> String + Send + Sync>>,
    /// Runs what no call waits for.
    runtime: Handle,
    events: [AtomicU64; Event::ALL.len()],
    sending: Semaphore,
}

impl Inbox {
    pub(crate) fn new(approvals: Approvals, changes: ChangeLog) -> Self {
        let sending = Semaphore::new(webhook::AT_ONCE);
        Self {
            approvals,
            changes,
            console: OnceLock::new(),
            runtime: Handle::current(),
            events: Default::default(),
            sending,
        }
    }

    pub fn set_console(&self, origin: impl Fn() -> String + Send + Sync + 'static) {
        _ = self.console.set(Box::new(origin));
    }

    /// Where a request is decided: on `/me` if a person who signs in can approve it, and else in the console.
    pub fn link(&self, request: &Request) -> String {
        let snapshot = self.changes.snapshots.load_full();
        let is_for_people = |people: &&Arc<people::People>| {
            !people.settings().admins.is_empty()
                || request.approvers(&snapshot.config).any(|(_, approvers)| !approvers.administrators)
        };
        let path = format!("/approvals/{}", request.id);
        match snapshot.people.as_ref().filter(is_for_people) {
            Some(people) => people.site().url(&format!("/me{path}")),
            None => self.console.get().map(|origin| origin()).unwrap_or_default() + &path,
        }
    }

    /// The words that say who can approve a request.
    pub fn approvers(&self, request: &Request) -> Vec<String> {
        let config = self.changes.snapshots.config();
        let mut names: Vec<_> = request.approvers(&config).flat_map(|(_, approvers)| approvers.names()).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    /// Approves or rejects. Its row is on disk before any call can run.
    pub async fn decide(
        &self,
        id: &str,
        decider: Decider<'_>,
        by: Operator<'_>,
        approves: bool,
        reason: &str,
    ) -> Result<Request, DecideError> {
        let config = self.changes.snapshots.config();
        let ruling = self.approvals.rule(id, decider, approves, reason, &config).await?;
        let request = &ruling.request;
        let reason = request.state.decision().and_then(|decision| Some(format!(": {}", decision.reason.as_ref()?)));
        let detail = format!("{} the call of {}{}", request.state.name(), request.asker(), reason.unwrap_or_default());
        let method = if approves { "approval/approve" } else { "approval/reject" };
        let tool = redact::mask_uris(&request.tool, redact::HIDDEN);
        let intent = Intent { tool: &tool, ..intent(request, by, &config, method, &detail) };
        let row = self.changes.audit.begin(&intent, Durability::Disk).await?;
        let enacted = self.approvals.enact(ruling).await;
        match &enacted {
            Ok(_) => {
                self.count(if approves { Event::Approved } else { Event::Rejected });
                row.complete(&Outcome::default());
            }
            Err(error) => {
                row.complete(&Outcome { kind: OutcomeKind::Failed, detail: &error.to_string(), ..Outcome::default() });
            }
        }
        Ok(enacted?)
    }

    /// Writes a new request's row, and tells the webhook.
    pub(crate) fn announce(self: &Arc<Self>, request: Request, address: String, args_digest: String) {
        self.count(Event::Requested);
        let this = self.clone();
        self.runtime.spawn(async move {
            let config = this.changes.snapshots.config();
            let approvers = this.approvers(&request);
            let by = Operator { actor: request.actor.as_deref().unwrap_or_default(), address: &address };
            let detail = format!("asked for the approval of: {}", approvers.join(", "));
            let tool = redact::mask_uris(&request.tool, redact::HIDDEN);
            let intent = Intent {
                key: request.key.as_deref().unwrap_or_default(),
                tool: &tool,
                args_digest: &args_digest,
                ..intent(&request, by, &config, "approval/request", &detail)
            };
            if let Err(error) = this.changes.audit.record(&intent, &Outcome::default()).await {
                tracing::error!(%error, approval = %request.id, "a request for approval could not be recorded");
            }
            if config.approvals.webhook.is_some() {
                this.deliver(&request, &Notice::of(&request, &this.link(&request), &approvers)).await;
            }
        });
    }

    pub(crate) fn count(&self, event: Event) {
        self.events[event as usize].fetch_add(1, Relaxed);
    }

    pub(crate) fn counted(&self, event: Event) -> u64 {
        self.events[event as usize].load(Relaxed)
    }
}

fn intent<'a>(
    request: &'a Request,
    by: Operator<'a>,
    config: &'a Config,
    method: &'a str,
    detail: &'a str,
) -> Intent<'a> {
    let grant = if let State::Approved(_, seal) = &request.state { Some(&seal.grant) } else { request.grants.first() };
    Intent {
        approval: request.id.as_str(),
        grant: grant.map_or("", |grant| grant),
        ..by.intent(config, method, &request.upstream, detail)
    }
}
