//! Who may see, approve and reject a request. The grants are read as they are now.

use config::{Approvers, Config, Name};
use policy::Held;
use serde::{Deserialize, Serialize};

use crate::{Error, Request};

/// Someone at the inbox.
#[derive(Debug, Clone, Copy)]
pub enum Decider<'a> {
    /// Whoever holds the shared admin token. It has no name and is in no group.
    AdminToken,
    /// Signed in with a browser. No token or key stands for a person here, since their agent could hold it too.
    Person { subject: &'a str, groups: &'a [String] },
}

/// The grant under which a call was approved, as its `approval` then was. A change to that voids the approval.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Seal {
    pub grant: Name,
    approvers: String,
}

impl Seal {
    fn of(grant: &Name, Approvers { administrators, caller, members }: &Approvers) -> Self {
        let rule = serde_json::json!([administrators, caller, members.groups, members.subjects]).to_string();
        Self { grant: grant.clone(), approvers: blake3::hash(rule.as_bytes()).to_hex()[..16].into() }
    }

    /// Whether it is good for a call that the grants hold so.
    pub fn releases(&self, held: &Held<'_>) -> bool {
        held.grants().iter().any(|(grant, approvers)| Self::of(grant, approvers) == *self)
    }
}

impl Request {
    /// Those of its grants that still hold calls, each with its approvers.
    pub fn approvers<'a>(&'a self, config: &'a Config) -> impl Iterator<Item = (&'a Name, &'a Approvers)> {
        self.grants.iter().filter_map(|name| Some((name, config.grants.get(name)?.approval.as_ref()?)))
    }
}

impl Decider<'_> {
    /// As audit rows name them.
    pub fn name(&self) -> &str {
        match self {
            Self::AdminToken => "admin",
            Self::Person { subject, .. } => subject,
        }
    }

    /// Administrators, the caller's own person and the approvers see a request. Whoever sees one may reject it.
    pub fn may_see(&self, request: &Request, config: &Config) -> bool {
        self.is_administrator(config) || self.is_caller(request) || self.may_approve(request, config).is_ok()
    }

    pub fn may_approve(&self, request: &Request, config: &Config) -> Result<Seal, Error> {
        let admitted = request.approvers(config).find(|(_, approvers)| self.is_among(approvers, request, config));
        let seal = admitted.map(|(grant, approvers)| Seal::of(grant, approvers));
        seal.ok_or_else(|| Error::Forbidden(self.why_not(request, config)))
    }

    fn is_among(&self, approvers: &Approvers, request: &Request, config: &Config) -> bool {
        match *self {
            Self::AdminToken => approvers.administrators && config.approvals.admin_token,
            Self::Person { .. } if self.may_be_caller(request) => approvers.caller && self.is_caller(request),
            Self::Person { subject, groups } => {
                approvers.members.include(subject, groups)
                    || (approvers.administrators && self.is_administrator(config))
            }
        }
    }

    fn is_administrator(&self, config: &Config) -> bool {
        let Self::Person { subject, groups } = self else { return true };
        config.sign_in().is_some_and(|sign_in| sign_in.admins.include(subject, groups))
    }

    /// Whether the call came from this person's client or personal key, or from a key with them as its `actor`.
    fn is_caller(&self, request: &Request) -> bool {
        matches!(self, Self::Person { subject, .. } if request.actor.as_deref() == Some(*subject))
    }

    /// An `actor` is typed by hand, and a slip in its letter case must not let its owner approve.
    fn may_be_caller(&self, request: &Request) -> bool {
        let Self::Person { subject, .. } = self else { return false };
        request.actor.as_ref().is_some_and(|actor| actor.to_lowercase() == subject.to_lowercase())
    }

    fn why_not(&self, request: &Request, config: &Config) -> String {
        let rules: Vec<_> = request.approvers(config).map(|(_, approvers)| approvers).collect();
        let named = rules.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        match self {
            _ if rules.is_empty() => "no grant asks for this approval any more".into(),
            Self::AdminToken if rules.iter().any(|rule| rule.administrators) => {
                "the admin token approves nothing here: sign in as an administrator, or set `approvals.admin_token`"
                    .into()
            }
            Self::AdminToken => format!("the admin token is nobody in particular, and this call is for: {named}"),
            _ if self.may_be_caller(request) => "nobody approves a call of their own, or of their own key".into(),
            Self::Person { .. } => format!("you are not among this call's approvers: {named}"),
        }
    }
}
