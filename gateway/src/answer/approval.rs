//! What a caller is told when a call that needs a person's approval does not run.

use std::time::Duration;

use approvals::{Decision, Id, Request, Unfit};

use super::{Reason, Refusal, in_quotes, refusal::NOT_RUN};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unapproved {
    Pending,
    Rejected,
    Used,
    TooMany,
    TooLarge,
    StoreDown,
}

/// `subject` is the name as the caller knows it.
impl Refusal {
    pub fn approval_pending(subject: &str, request: &Request, link: &str) -> Self {
        let message = format!(
            "{} is waiting for a person's approval. {NOT_RUN} Give the user this link, where it can be approved: {link} \
             Then repeat the same call later, with exactly the same arguments. Other arguments need a new approval.",
            in_quotes(subject)
        );
        Self::about(Unapproved::Pending, &request.id, message)
            .with("approval_url", link)
            .with("approval_expires", request.expires.to_string())
            .retryable(None)
            .because(Some("Nobody had decided yet.".into()))
    }

    pub fn approval_rejected(subject: &str, id: &Id, Decision { by, reason, .. }: &Decision) -> Self {
        let said = reason.as_ref().map(|reason| format!(" The approver says: {reason}")).unwrap_or_default();
        let message =
            format!("A person has rejected this call of {}. {NOT_RUN} Do not retry.{said}", in_quotes(subject));
        Self::about(Unapproved::Rejected, id, message)
            .with("approval_reason", reason.clone())
            .because(Some(format!("Rejected by {by}.")))
    }

    pub fn approval_used(subject: &str, id: &Id) -> Self {
        let message = format!(
            "This call of {} was approved once, and another request with the same arguments has used that approval. \
             This one did not run. Do not repeat it unless it should happen a second time, which takes a new approval.",
            in_quotes(subject)
        );
        Self::about(Unapproved::Used, id, message)
    }

    pub fn approval_limit(limit: usize) -> Self {
        let message = format!(
            "This caller already has {limit} calls that wait for approval, so nobody was asked about this one. \
             {NOT_RUN} Retry once some of those have been decided."
        );
        Self::new(Reason::Unapproved(Unapproved::TooMany), message).retryable(None)
    }

    pub fn unfit_for_approval(subject: &str, unfit: &Unfit) -> Self {
        let reason = match unfit {
            Unfit::Ambiguous(_) => Reason::Denied(policy::Reason::AmbiguousArguments),
            Unfit::TooLarge | Unfit::LongName | Unfit::TooDeep => Reason::Unapproved(Unapproved::TooLarge),
        };
        let subject = in_quotes(subject);
        Self::new(reason, format!("{subject} needs a person's approval, and {unfit}. {NOT_RUN} Do not retry as it is."))
    }

    pub fn approvals_unavailable(cause: &store::Error) -> Self {
        let message = format!(
            "This call needs a person's approval, and the gateway cannot use the store that keeps approvals. \
             {NOT_RUN} Retry in a moment."
        );
        Self::new(Reason::Unapproved(Unapproved::StoreDown), message)
            .retryable(Some(Duration::from_secs(5)))
            .because(Some(cause.to_string()))
    }

    fn about(why: Unapproved, id: &Id, message: String) -> Self {
        Self::new(Reason::Unapproved(why), message).with("approval_id", id.as_str())
    }
}
