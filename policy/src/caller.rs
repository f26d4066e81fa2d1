//! Whoever has authenticated, and what they may do.

use std::{
    cell::Cell,
    sync::Arc,
    time::{Duration, Instant},
};

use config::{Holder, Key, KeyHash, Name};
use jiff::Timestamp;

use crate::{
    Action, Allowed, Counted, Decision, Denial, Explanation, Finding, Held, Hindsight, Kind, Lease, Reason, Replay,
    Verdict,
    grant::{Grant, fingerprint},
    limit::Limiter,
    token::{Bearer, Claims},
};

/// A caller under one [`crate::Policy`]. After a reload, [`crate::Policy::refresh`] gives its successor.
#[derive(Debug)]
pub struct Caller {
    /// What sessions and state are bound to: the same across reloads, restarts and replicas, and
    /// different for a key made anew under an old name.
    pub id: Arc<str>,
    /// The key's name; `None` for a caller that is not a key.
    pub key: Option<Name>,
    pub actor: Option<Arc<str>>,
    pub expires: Option<Timestamp>,
    pub(crate) credential: Credential,
    pub(crate) bearer: Option<Box<Bearer>>,
    pub(crate) limiter: Option<Arc<Limiter>>,
    view: Arc<View>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Credential {
    None,
    Key(KeyHash),
    Token,
}

/// Shared by callers with the same grants, who see the same lists. It is a digest of those grants,
/// so a reload changes it only if it changes them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct ViewId(u128);

#[derive(Debug)]
pub(crate) struct View {
    id: ViewId,
    /// Those without a condition come first, so that arguments are parsed only when they matter. Those
    /// with `approval` come last, so that a call which another grant allows never meets them.
    grants: Vec<Arc<Grant>>,
}

impl View {
    pub fn new(mut grants: Vec<Arc<Grant>>) -> Self {
        grants.sort_by_key(|grant| (grant.approvers().is_some(), grant.is_conditional()));
        Self { id: ViewId(fingerprint(grants.iter().map(|grant| grant.fingerprint.to_be_bytes()))), grants }
    }
}

impl Caller {
    pub(crate) fn for_key(key: &Key, view: Arc<View>, limiter: Option<Arc<Limiter>>) -> Self {
        Self {
            id: format!("key:{}:{:016x}", key.name, fingerprint([key.hash.0]) as u64).into(),
            key: Some(key.name.clone()),
            actor: key.actor.clone(),
            expires: key.expires,
            credential: Credential::Key(key.hash),
            bearer: None,
            limiter,
            view,
        }
    }

    pub(crate) fn for_token(id: Arc<str>, bearer: Bearer, view: Arc<View>, limiter: Option<Arc<Limiter>>) -> Self {
        Self {
            id,
            key: None,
            actor: Some(bearer.claims.subject.clone()),
            expires: Some(bearer.claims.expires),
            credential: Credential::Token,
            bearer: Some(Box::new(bearer)),
            limiter,
            view,
        }
    }

    pub(crate) fn anonymous(view: Arc<View>, limiter: Option<Arc<Limiter>>) -> Self {
        Self {
            id: "anonymous".into(),
            key: None,
            actor: None,
            expires: None,
            credential: Credential::None,
            bearer: None,
            limiter,
            view,
        }
    }

    /// The subject of a caller who signed in, or holds a personal key. An operator's key is nobody, whatever its `actor`.
    pub fn person(&self) -> Option<&Arc<str>> {
        self.claims().map(|claims| &claims.subject)
    }

    /// What the token says, for a caller who holds one.
    pub fn claims(&self) -> Option<&Arc<Claims>> {
        self.bearer.as_ref().map(|bearer| &bearer.claims)
    }

    pub fn is_withdrawn(&self) -> bool {
        self.claims().is_some_and(|claims| claims.is_withdrawn())
    }

    /// The name of an operator's key or a personal key, for the audit log.
    pub fn key_label(&self) -> Option<&str> {
        self.key.as_deref().or_else(|| self.claims()?.label())
    }

    /// Whose credentials and files it uses at a personal upstream.
    pub fn holder(&self) -> Holder {
        match (self.person(), &self.key) {
            (Some(subject), _) => Holder::Person(subject.clone()),
            (None, Some(name)) => Holder::Key { name: name.clone(), actor: self.actor.clone() },
            (None, None) => Holder::Anonymous,
        }
    }

    pub fn view(&self) -> ViewId {
        self.view.id
    }

    /// Asks each grant, with its condition.
    pub fn decide<'a>(&'a self, action: Action<'a>) -> Decision<'a> {
        self.conclude(action, false, self.verdicts(action))
    }

    /// [`Caller::decide`], showing its work.
    pub fn explain<'a>(&'a self, action: Action<'a>) -> Explanation<'a> {
        let verdicts: Vec<_> = self.verdicts(action).collect();
        let grants = verdicts.iter().map(|(grant, verdict)| {
            let approvers = grant.approvers().filter(|_| *verdict == Verdict::Allows);
            let verdict = approvers.map_or_else(|| verdict.clone(), |it| Verdict::NeedsApproval { by: it.names() });
            Finding { grant: grant.name().clone(), verdict }
        });
        Explanation { grants: grants.collect(), decision: self.conclude(action, false, verdicts.into_iter()) }
    }

    /// For a request that follows from a call or leads up to one, and has no arguments for a condition to read: a poll
    /// of a task, or a completion. It is denied only for what [`Caller::may_list`] leaves out.
    pub fn decide_follow_up<'a>(&'a self, action: Action<'a>) -> Decision<'a> {
        match self.conclude(action, true, self.view.grants.iter().map(|grant| (&**grant, grant.covers(action)))) {
            // All that follows from a tool is its task, which the approval of the call that started it covers.
            Decision::Hold(held) if matches!(action.kind, Kind::Tool { .. }) => Decision::Allow(held.first),
            decision => decision,
        }
    }

    /// What a call would get with the best of arguments, for operators. A denial is certain. Its proof is that of a
    /// follow-up, so no call can be sent with it.
    pub fn preview<'a>(&'a self, action: Action<'a>) -> Decision<'a> {
        self.conclude(action, true, self.view.grants.iter().map(|grant| (&**grant, grant.preview(self, action))))
    }

    /// [`Caller::decide`] for a past call, of whose arguments only a part may be known.
    pub fn replay<'a>(&'a self, action: Action<'a>, hindsight: Hindsight<'_>) -> Replay<'a> {
        let (lacks_arguments, open) = (Cell::new(false), Cell::new(None));
        let assuming = |is_met: bool| {
            let verdicts = self.view.grants.iter().map(|grant| {
                let verdict = grant.judge_past(self, action, hindsight.hidden).unwrap_or_else(|condition| {
                    lacks_arguments.set(true);
                    let known = (hindsight.met)(condition);
                    open.set(open.get().or(known.is_none().then(|| grant.name())));
                    if known.unwrap_or(is_met) { Verdict::Allows } else { Verdict::ConditionFalse }
                });
                (&**grant, verdict)
            });
            self.conclude(action, true, verdicts)
        };
        let worst = assuming(false);
        let best = open.get().map(|grant| (assuming(true), grant));
        Replay { worst, best, lacks_arguments: lacks_arguments.get() }
    }

    /// The grants that allow this if their conditions hold, in the order in which they are asked.
    pub fn grants_covering(&self, action: Action<'_>) -> impl Iterator<Item = &config::Grant> {
        self.view.grants.iter().filter(move |grant| grant.covers(action) == Verdict::Allows).map(|grant| grant.config())
    }

    /// For a completion of a resource template.
    pub fn decide_template<'a>(&'a self, upstream: &'a str, uri_template: &'a str) -> Decision<'a> {
        let action = Action { upstream, kind: Kind::Resource, name: uri_template, arguments: None, schema: None };
        let covering = self.view.grants.iter().filter(|grant| grant.covers_template(upstream, uri_template));
        self.conclude(action, true, covering.map(|grant| (&**grant, Verdict::Allows)))
    }

    /// Counts one call against the rate limit.
    pub fn count(&self, now: Instant) -> Result<Counted, Denial> {
        self.limiter.as_ref().map_or(Ok(()), |limiter| limiter.count(now)).map_err(|wait| self.limited(wait))?;
        Ok(Counted(()))
    }

    /// For a caller with no rate limit, whose calls then need no clock.
    pub fn unlimited(&self) -> Option<Counted> {
        self.limiter.is_none().then_some(Counted(()))
    }

    /// The denial that [`Caller::count`] would give, without counting anything.
    pub fn past_limit(&self, now: Instant) -> Option<Denial> {
        self.limiter.as_ref()?.peek(now).map(|wait| self.limited(wait))
    }

    /// This replica's share of the rate limit, if there is one.
    pub fn lease(&self) -> Option<&Arc<Lease>> {
        self.limiter.as_ref().map(|limiter| &limiter.lease)
    }

    /// The denial of a call that would have to `wait` for the rate limit.
    pub fn limited(&self, wait: Duration) -> Denial {
        Denial {
            detail: self.limiter.as_ref().map(|limiter| format!("the limit is {}", limiter.rate)),
            retry_after: Some(wait),
            ..Reason::RateLimited.into()
        }
    }

    /// Whether lists show this tool, prompt or resource. Conditions are left for the call.
    pub fn may_list(&self, action: Action<'_>) -> bool {
        self.view.grants.iter().any(|grant| grant.covers(action) == Verdict::Allows)
    }

    /// Whether the template could expand to a URI that the caller may read.
    pub fn may_list_template(&self, upstream: &str, uri_template: &str) -> bool {
        self.view.grants.iter().any(|grant| grant.covers_template(upstream, uri_template))
    }

    /// Whether the caller has any grant on the upstream.
    pub fn reaches(&self, upstream: &str) -> bool {
        self.view.grants.iter().any(|grant| grant.reaches(upstream))
    }

    fn verdicts(&self, action: Action<'_>) -> impl Iterator<Item = (&Grant, Verdict)> {
        self.view.grants.iter().map(move |grant| (&**grant, grant.judge(self, action)))
    }

    /// The first grant that allows outright, or else all that allow after an approval, or else the one that came closest.
    fn conclude<'a>(
        &'a self,
        action: Action<'a>,
        is_follow_up: bool,
        verdicts: impl Iterator<Item = (&'a Grant, Verdict)>,
    ) -> Decision<'a> {
        let mut closest = None;
        let mut best = Verdict::OtherUpstream;
        let mut messages = Vec::new();
        let mut holding = Vec::new();
        let allowed = |grant| Allowed { caller: &self.id, grant, action, is_follow_up };
        for (grant, verdict) in verdicts {
            if verdict == Verdict::Allows {
                let Some(approvers) = grant.approvers() else { return Decision::Allow(allowed(grant.name())) };
                holding.push((grant.name(), approvers));
                continue;
            }
            if let Some(message) = grant.message().filter(|_| verdict != Verdict::OtherUpstream) {
                messages.push((verdict.reason(), message));
            }
            if verdict.closeness() > best.closeness() {
                closest = Some(grant);
                best = verdict;
            }
        }
        if let Some(&(first, _)) = holding.first() {
            return Decision::Hold(Held { first: allowed(first), grants: holding });
        }
        let denial = best.deny(closest.map(Grant::name));
        Decision::Deny(Denial { message: join_messages(&messages, denial.reason), ..denial })
    }
}

/// The messages of all grants that refused for `reason`. The closest grant's alone would differ between a name that is
/// withheld and one that does not exist.
fn join_messages(messages: &[(Reason, &str)], reason: Reason) -> Option<String> {
    const MAX_MESSAGES: usize = 3;
    let mut chosen = Vec::new();
    for (_, message) in messages.iter().filter(|(given_for, _)| *given_for == reason) {
        if chosen.len() < MAX_MESSAGES && !chosen.contains(message) {
            chosen.push(*message);
        }
    }
    (!chosen.is_empty()).then(|| chosen.join(" "))
}
