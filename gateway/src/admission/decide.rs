//! Whether a caller may do what it asks. This part reads no clock and changes nothing.

use config::{Access, Name};
use mcp::{ListKind, Node};
use policy::{Action, Allowed, ArgumentError, Arguments, Caller, Decision, Denial, Held, Hindsight, Kind, Reason};

use crate::catalog::{Item, List};

/// A call that a condition refuses counts against the rate limit if its arguments are longer than this.
pub(super) const COSTLY_ARGUMENTS: usize = 4096;

pub(super) const CANNOT_WAIT: &str = "a completion or a subscription cannot wait for one, so do not retry";

const UNMARKED: &str = "only because it has no `readOnlyHint`, and is not among the upstream's `read_tools`";

/// What is asked, in the upstream's own terms.
#[derive(Clone, Copy)]
pub(crate) struct Resolved<'a> {
    pub action: Action<'a>,
    pub usage: Usage,
    pub listing: Listing<'a>,
    pub arguments: Option<Node<'a>>,
    /// Set for a call through a call tool: what that one may run.
    pub wrapper: Option<Access>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Usage {
    Call,
    /// Leads up to a call or follows from one, and has no arguments for a condition or a schema to judge.
    FollowUp,
    /// Completes a resource template.
    Template,
    /// Asks, for an operator, whether any call could be allowed.
    Preview,
}

/// What the upstream's list says of a name.
#[derive(Clone, Copy)]
pub(crate) enum Listing<'a> {
    Listed(&'a Item),
    /// Listed, but a fault hides it from this caller.
    Hidden(&'a Item),
    Missing,
    /// The upstream has never given the list.
    NoList,
    /// Resources and tasks need not be listed: templates and links name more than any list.
    NotNeeded,
}

/// How the grants allow a request.
pub(crate) enum Granted<'a> {
    Outright(Allowed<'a>),
    IfApproved(Held<'a>),
}

impl<'a> Granted<'a> {
    pub fn grant(&self) -> &'a Name {
        match self {
            Self::Outright(allowed) => allowed.grant(),
            Self::IfApproved(held) => held.grant(),
        }
    }

    /// For what cannot wait for a person.
    pub fn outright(self) -> Result<Allowed<'a>, Denial> {
        match self {
            Self::Outright(allowed) => Ok(allowed),
            Self::IfApproved(held) => Err(held.deny(CANNOT_WAIT)),
        }
    }
}

/// A request that the grants allow, and what keeps it from being sent all the same.
pub(crate) struct Decided<'a> {
    pub allowed: Granted<'a>,
    pub defect: Option<Defect>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Defect {
    UnknownName,
    NoList,
    /// A write tool was called through `call_read_tool`.
    WrongCallTool,
    ArgumentsNotAnObject,
    /// How the arguments fail the tool's schema.
    InvalidArguments(String),
}

impl<'a> Resolved<'a> {
    /// A tool or prompt, by its name on `/mcp` or, with no `exposed`, by the upstream's own. `bare` has no prefix.
    ///
    /// A name that is not listed is resolved all the same, so that grants speak before it is called unknown.
    pub fn named(
        upstream: &'a config::Upstream,
        kind: ListKind,
        list: Option<&'a List>,
        exposed: Option<&str>,
        bare: &'a str,
    ) -> Self {
        if let Some(item) = list.and_then(|list| exposed.map_or_else(|| list.by_name(bare), |it| list.by_exposed(it))) {
            return Self::listed(&upstream.name, item);
        }
        // An alias stands for its tool even when that is not listed, or a denial would show whether it is.
        let aliased = upstream.aliases.iter().find(|(_, alias)| exposed.is_some() && &***alias == bare);
        let name = aliased.map_or(bare, |(own, _)| own);
        let kind = if kind == ListKind::Tools { Kind::Tool { access: Access::Read } } else { Kind::Prompt };
        let is_renamed = exposed.is_some() && aliased.is_none() && upstream.aliases.contains_key(bare);
        let listing = if list.is_some() || is_renamed { Listing::Missing } else { Listing::NoList };
        Self {
            listing,
            ..Self::unlisted(
                Action { upstream: &upstream.name, kind, name, arguments: None, schema: None },
                Usage::Call,
            )
        }
    }

    pub fn listed(upstream: &'a str, item: &'a Item) -> Self {
        let action =
            Action { upstream, kind: item.kind, name: &item.name, arguments: None, schema: item.schema.as_ref() };
        Self { listing: Listing::Listed(item), ..Self::unlisted(action, Usage::Call) }
    }

    pub fn unlisted(action: Action<'a>, usage: Usage) -> Self {
        Self { action, usage, listing: Listing::NotNeeded, arguments: None, wrapper: None }
    }

    pub fn with_arguments(self, arguments: Option<Node<'a>>) -> Self {
        let arguments = arguments.filter(|arguments| !arguments.is_null());
        // Nothing upstream reads a resource's arguments, so a condition must not either.
        let read = arguments.filter(|_| self.action.kind != Kind::Resource).map(Arguments::Outlined);
        Self { action: Action { arguments: read, ..self.action }, arguments, ..self }
    }

    /// The same call of a tool or prompt whose definition is now `item`.
    pub(super) fn with_item(self, item: &'a Item) -> Self {
        Self {
            action: Action { kind: item.kind, schema: item.schema.as_ref(), ..self.action },
            listing: Listing::Listed(item),
            ..self
        }
    }

    pub fn item(&self) -> Option<&'a Item> {
        match self.listing {
            Listing::Listed(item) | Listing::Hidden(item) => Some(item),
            Listing::Missing | Listing::NoList | Listing::NotNeeded => None,
        }
    }

    /// Whether a write is asked for through the call tool that the client trusts only to read.
    pub(super) fn has_wrong_wrapper(&self) -> bool {
        self.wrapper == Some(Access::Read) && self.action.kind == Kind::Tool { access: Access::Write }
    }

    /// Whether reaching this denial may have taken real work, which a caller must not get without limit.
    pub(super) fn was_costly(&self, denial: &Denial) -> bool {
        matches!(denial.reason, Reason::ConditionFailed | Reason::AmbiguousArguments)
            && self.action.arguments.is_some_and(|arguments| arguments.raw().len() > COSTLY_ARGUMENTS)
    }
}

/// `past_limit` is the denial of a caller that has used up its rate limit.
pub(crate) fn decide<'a>(
    caller: &'a Caller,
    resolved: &Resolved<'a>,
    past_limit: Option<Denial>,
) -> Result<Decided<'a>, Denial> {
    let allowed = authorize(caller, resolved, past_limit)?;
    Ok(Decided { allowed, defect: defect_of(resolved) })
}

/// Asks the grants, then the lock, then the rate limit.
pub(super) fn authorize<'a>(
    caller: &'a Caller,
    resolved: &Resolved<'a>,
    past_limit: Option<Denial>,
) -> Result<Granted<'a>, Denial> {
    let action = resolved.action;
    let decision = match resolved.usage {
        Usage::Template => caller.decide_template(action.upstream, action.name),
        Usage::Preview => caller.preview(action),
        // A caller past its limit is refused whatever a condition says, so none is run for it.
        Usage::Call if past_limit.is_none() => caller.decide(action),
        Usage::Call | Usage::FollowUp => caller.decide_follow_up(action),
    };
    after_grants(decision, resolved, past_limit)
}

/// A [`policy::Replay`], after the lock.
pub(crate) struct Replayed<'a> {
    pub worst: Result<Granted<'a>, Denial>,
    pub best: Option<(Result<Granted<'a>, Denial>, &'a Name)>,
    pub lacks_arguments: bool,
}

/// [`authorize`] for a past request, without the rate limit.
pub(crate) fn authorize_past<'a>(
    caller: &'a Caller,
    resolved: &Resolved<'a>,
    hindsight: Hindsight<'_>,
) -> Replayed<'a> {
    if resolved.usage != Usage::Call {
        return Replayed { worst: authorize(caller, resolved, None), best: None, lacks_arguments: false };
    }
    let policy::Replay { worst, best, lacks_arguments } = caller.replay(resolved.action, hindsight);
    let best = best.map(|(decision, grant)| (after_grants(decision, resolved, None), grant));
    Replayed { worst: after_grants(worst, resolved, None), best, lacks_arguments }
}

fn after_grants<'a>(
    decision: Decision<'a>,
    resolved: &Resolved<'a>,
    past_limit: Option<Denial>,
) -> Result<Granted<'a>, Denial> {
    let allowed = match decision {
        Decision::Allow(allowed) => Granted::Outright(allowed),
        Decision::Hold(held) => Granted::IfApproved(held),
        Decision::Deny(denial @ Denial { reason: Reason::ReadOnly, .. })
            if resolved.item().is_some_and(|item| item.is_unmarked) =>
        {
            return Err(Denial { detail: Some(UNMARKED.into()), ..denial });
        }
        Decision::Deny(denial) => return Err(denial),
    };
    let withheld = resolved.item().is_some_and(|item| item.is_withheld).then(|| Reason::NotApproved.into());
    match withheld.or(past_limit) {
        Some(denial) => Err(Denial { grant: Some(allowed.grant().clone()), ..denial }),
        None => Ok(allowed),
    }
}

fn defect_of(resolved: &Resolved<'_>) -> Option<Defect> {
    match resolved.listing {
        Listing::Missing | Listing::Hidden(_) => return Some(Defect::UnknownName),
        Listing::NoList => return Some(Defect::NoList),
        Listing::Listed(item) if item.is_for_apps && resolved.wrapper.is_some() => return Some(Defect::UnknownName),
        Listing::Listed(_) if resolved.has_wrong_wrapper() => return Some(Defect::WrongCallTool),
        Listing::Listed(_) | Listing::NotNeeded => {}
    }
    if resolved.arguments.is_some_and(|arguments| !arguments.is_object()) {
        return Some(Defect::ArgumentsNotAnObject);
    }
    let item = resolved.item().filter(|item| item.validates && resolved.usage == Usage::Call)?;
    match item.schema.as_ref()?.check(resolved.arguments.map(Arguments::Outlined)) {
        Err(ArgumentError::Invalid(problem)) => Some(Defect::InvalidArguments(problem)),
        Ok(()) | Err(ArgumentError::Unchecked(_)) => None,
    }
}

/// Whether the grants, as they are by now, let a caller hear of this resource, or of a task that this tool started.
pub(crate) fn may_hear(caller: &Caller, action: Action<'_>) -> bool {
    let usage = if action.kind == Kind::Resource { Usage::Call } else { Usage::FollowUp };
    authorize(caller, &Resolved::unlisted(action, usage), None).and_then(Granted::outright).is_ok()
}
