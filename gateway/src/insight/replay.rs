//! Deciding one past request again, as far as its row allows.

use audit::tally::Verdict;
use config::Name;
use policy::{Caller, Hindsight, Kind, Reason};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Rules,
    asked::Asked,
    suspects::{Credential, Side, Suspects},
};
use crate::admission::{Granted, Resolved, authorize_past};

/// What becomes of a call. A further grant can only move it up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    Denied,
    /// It waits for a person's approval.
    Held,
    Allowed,
}

impl Fate {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Denied => "denied",
            Self::Held => "held",
            Self::Allowed => "allowed",
        }
    }
}

/// How a request was decided at the time.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Past {
    pub fate: Fate,
    pub has_run: bool,
    /// Whether it met the condition of the row's grant.
    met_its_grant: bool,
    /// Whether a condition, and not the lack of a grant, stood in its way.
    failed_conditions: bool,
}

impl Past {
    pub const APPROVED: Self = Self { fate: Fate::Held, has_run: true, met_its_grant: true, failed_conditions: true };

    /// `None` for a request that was turned away for another cause than access, such as a rate limit or a wrong name.
    pub fn of(verdict: &Verdict) -> Option<Self> {
        let past = |fate, met_its_grant, failed_conditions| {
            Some(Self { fate, has_run: fate == Fate::Allowed, met_its_grant, failed_conditions })
        };
        match verdict.reason.as_str() {
            _ if !verdict.is_request => None,
            "not_granted" | "read_only" => past(Fate::Denied, false, false),
            "condition_failed" | "ambiguous_arguments" | "insufficient_scope" => past(Fate::Denied, false, true),
            "not_approved" => past(Fate::Denied, true, false),
            "approval_required" => past(Fate::Denied, true, true),
            "approval_pending" | "approval_rejected" | "approval_used" | "approval_limit" => {
                past(Fate::Held, true, true)
            }
            "unknown_name" | "invalid_arguments" | "invalid_params" | "wrong_call_tool" => None,
            _ if verdict.is_allowed => past(Fate::Allowed, true, false),
            _ => None,
        }
    }
}

/// What a row lacks for a decision.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Gap {
    /// Those that the condition of this grant reads.
    Arguments(Name),
    Claims,
    Token,
    Name,
}

/// The least and the most that a request can get.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Bounds {
    pub least: Fate,
    pub most: Fate,
    /// With the least: why it is denied, and the grant that decides or comes closest.
    pub reason: Option<Reason>,
    pub grant: Option<Name>,
    /// Says something only if the least is not the most.
    pub gap: Option<Gap>,
    /// Whether the call's arguments would have been asked.
    pub lacks_arguments: bool,
}

impl Bounds {
    fn denied(reason: Reason) -> Self {
        let fate = Fate::Denied;
        Self { least: fate, most: fate, reason: Some(reason), grant: None, gap: None, lacks_arguments: false }
    }

    pub fn certain(&self) -> Option<Fate> {
        (self.least == self.most).then_some(self.least)
    }

    fn reach(&mut self, other: &Self) {
        self.lacks_arguments |= other.lacks_arguments;
        if other.most > self.most {
            self.most = other.most;
            self.gap = other.gap.clone().filter(|_| other.certain().is_none()).or(Some(Gap::Claims));
        }
    }
}

/// One past request.
#[derive(Clone, Copy)]
pub(super) struct Case<'a> {
    pub current: &'a Rules,
    pub suspects: &'a Suspects,
    pub asked: &'a Asked<'a>,
    /// On each [`Side`], unless that lacks the upstream.
    pub resolved: &'a [Option<Resolved<'a>>; 2],
    pub past: Past,
    /// The row's grant, if the configuration in force may speak for the one that decided the row.
    pub precedent: Option<&'a str>,
    /// As captured, with the names of those whose values are hidden.
    pub arguments: Option<(&'a str, &'a [String])>,
}

impl Case<'_> {
    pub fn decide(&self, side: Side) -> Bounds {
        let mut alternatives = self.suspects.one_of.iter().map(|it| self.decide_for(it, side, self.past));
        let mut bounds = alternatives.next().unwrap_or(Bounds::denied(Reason::UnknownKey));
        for mut other in alternatives {
            if other.least < bounds.least {
                std::mem::swap(&mut other, &mut bounds);
            }
            bounds.reach(&other);
        }
        // Had the caller held this claim as well, the conditions of its grants would have been asked too.
        let past = Past { failed_conditions: self.past.failed_conditions || !self.past.met_its_grant, ..self.past };
        for credential in &self.suspects.perhaps {
            if bounds.most == Fate::Allowed {
                break;
            }
            let is_ruled_out = || self.decide_for(credential, Side::Current, past).least > self.past.fate;
            if self.precedent.is_none() || !is_ruled_out() {
                bounds.reach(&self.decide_for(credential, side, past));
            }
        }
        if self.suspects.is_in_doubt && matches!(side, Side::Proposed) && bounds.most > Fate::Denied {
            bounds = Bounds { most: bounds.most, gap: Some(Gap::Token), ..Bounds::denied(Reason::InvalidToken) };
        }
        // What was masked may be what a pattern looks for, so a grant that comes close may or may not cover it.
        if bounds.grant.is_some() && bounds.certain().is_some_and(|it| it != self.past.fate) && self.asked.is_masked() {
            let (least, most) = (bounds.least.min(self.past.fate), bounds.most.max(self.past.fate));
            bounds = Bounds { least, most, gap: Some(Gap::Name), ..bounds };
        }
        bounds
    }

    fn decide_for(&self, credential: &Credential, side: Side, past: Past) -> Bounds {
        let (caller, mut resolved) = match (&credential[side as usize], self.resolved[side as usize]) {
            (Ok(caller), Some(resolved)) => (caller, resolved),
            (Err(reason), _) => return Bounds::denied(*reason),
            (_, None) => return Bounds::denied(Reason::NotGranted),
        };
        let (arguments, hidden) = match resolved.action.kind {
            // No condition sees a resource's arguments.
            Kind::Resource => (None, Some(&[][..])),
            _ => self.arguments.unzip(),
        };
        resolved.action.arguments = arguments.map(policy::Arguments::Raw);
        let met = |condition: &str| self.met(condition, credential, caller, past);
        let replayed = authorize_past(caller, &resolved, Hindsight { hidden, met: &met });
        let rule = |granted: Result<Granted<'_>, policy::Denial>| {
            let granted = if self.asked.can_wait() { granted } else { granted?.outright().map(Granted::Outright) }?;
            let fate = if matches!(granted, Granted::Outright(_)) { Fate::Allowed } else { Fate::Held };
            Ok((fate, granted.grant().clone()))
        };
        let (least, reason, grant) = match rule(replayed.worst) {
            Ok((fate, grant)) => (fate, None, Some(grant)),
            Err(policy::Denial { reason, grant, .. }) => (Fate::Denied, Some(reason), grant),
        };
        let (most, gap) = match replayed.best {
            Some((best, open)) => {
                (rule(best).map_or(Fate::Denied, |(fate, _)| fate), Some(Gap::Arguments(open.clone())))
            }
            None => (least, None),
        };
        Bounds { least, most, reason, grant, gap, lacks_arguments: replayed.lacks_arguments }
    }

    /// Whether the call met a condition, if the configuration in force has one with the same text that it was put to.
    fn met(&self, condition: &str, credential: &Credential, caller: &Caller, past: Past) -> Option<bool> {
        let grant = self.precedent?;
        let earlier = credential[Side::Current as usize].as_ref().ok();
        let is_same_caller = earlier.is_none_or(|earlier| {
            (earlier.key == caller.key || !condition.contains("key"))
                && (earlier.actor == caller.actor || !condition.contains("actor"))
        });
        let has_it =
            |grant: &config::Grant| is_same_caller && grant.when.as_ref().is_some_and(|it| *it.source == *condition);
        if past.met_its_grant && self.current.config.grants.get(grant).is_some_and(|grant| has_it(grant)) {
            return Some(true);
        }
        // Grants with `approval` are asked last, so a call that was held has failed only the others.
        let was_failed = |grant: &config::Grant| has_it(grant) && (!past.met_its_grant || grant.approval.is_none());
        let action = self.resolved[Side::Current as usize]?.action;
        (past.failed_conditions && earlier?.grants_covering(action).any(was_failed)).then_some(false)
    }
}
