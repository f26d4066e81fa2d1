//! From a row's target back to the request that admission decides.

use std::borrow::Cow;

use audit::tally::Target;
use config::Access;
use mcp::{ListKind, Method};
use policy::{Action, Kind};

use super::Rules;
use crate::{
    admission::{Listing, Resolved, Usage, split_name},
    catalog::uri,
};

/// One use of a tool, prompt, resource or task, as a row has it.
pub(super) struct Asked<'a> {
    pub upstream: &'a str,
    /// The upstream's own name or URI, or what followed the prefix of a name that led to no upstream.
    pub name: Cow<'a, str>,
    /// Set for a name that led to no upstream.
    exposed: Option<&'a str>,
    pub method: Method,
    /// `None` if it led to no upstream, and then its row has nothing of its arguments.
    pub access: Option<Access>,
}

impl<'a> Asked<'a> {
    /// `None` for a request that takes no grant, or whose row does not say what it was about.
    pub fn of(target: &'a Target) -> Option<Self> {
        use Method::*;
        let method = Method::parse(&target.method).filter(|_| !target.tool.is_empty())?;
        let access = [Access::Read, Access::Write].into_iter().find(|access| access.as_str() == target.access);
        let (upstream, name, exposed) = match (method, target.upstream.as_str()) {
            (CallTool | GetPrompt, "" | config::SEARCH_ENDPOINT) => {
                split_name(&target.tool).map(|(upstream, bare)| (upstream, bare.into(), Some(&*target.tool)))?
            }
            (ReadResource | Subscribe, "" | config::SEARCH_ENDPOINT) => {
                uri::resolve(&target.tool).map(|(upstream, uri)| (upstream, uri, None))?
            }
            (CallTool | GetPrompt | ReadResource | Subscribe, upstream) => (upstream, (&target.tool).into(), None),
            (Complete | Listen | GetTask | UpdateTask | CancelTask | TaskResult, upstream) if access.is_some() => {
                (upstream, (&target.tool).into(), None)
            }
            _ => return None,
        };
        Some(Self { upstream, name, exposed, method, access })
    }

    /// Whether it could be held for a person.
    pub fn can_wait(&self) -> bool {
        matches!(self.method, Method::CallTool | Method::GetPrompt | Method::ReadResource)
    }

    /// Whether the row has less than the whole name, as for a URI with a password.
    pub fn is_masked(&self) -> bool {
        self.name.ends_with('…') || self.name.contains(redact::HIDDEN) || self.name.contains("[redacted")
    }

    /// `None` if `rules` serve no such upstream. `current` are the rules in force.
    pub fn resolve<'r>(&'r self, rules: &'r Rules, current: &Rules) -> Option<Resolved<'r>> {
        let catalog = rules.catalogs.get(self.upstream)?;
        let upstream = rules.config.upstreams.get(self.upstream)?;
        let list = |kind| catalog.lists.get(kind).map(|list| &**list);
        let named = |kind| Resolved::named(upstream, kind, list(kind), self.exposed, &self.name);
        let tool = || {
            let mut resolved = named(ListKind::Tools);
            if resolved.item().is_none() {
                // No saved list has it, so the row stands in for its hint, unless `read_tools` had the last word.
                let name = resolved.action.name;
                let was_named =
                    current.config.upstreams.get(self.upstream).is_some_and(|it| it.read_tools.matches(name));
                let hint = self.access == Some(Access::Read) && !was_named;
                resolved.action.kind = Kind::Tool { access: policy::access(upstream, name, hint, false) };
            }
            resolved
        };
        let task = || Resolved { usage: Usage::FollowUp, listing: Listing::NotNeeded, ..tool() };
        let resource = |usage| {
            let (upstream, name) = (&*upstream.name, &*self.name);
            Resolved::unlisted(Action { upstream, kind: Kind::Resource, name, arguments: None, schema: None }, usage)
        };
        // A completion and a subscription can each be about two kinds of thing, and the row has only the name.
        let is_a = |kind| named(kind).item().is_some() || !self.name.contains([':', '{']);
        Some(match self.method {
            Method::CallTool => tool(),
            Method::GetPrompt => named(ListKind::Prompts),
            Method::Complete if is_a(ListKind::Prompts) => {
                Resolved { usage: Usage::FollowUp, ..named(ListKind::Prompts) }
            }
            Method::Complete => resource(Usage::Template),
            Method::Listen if is_a(ListKind::Tools) => task(),
            Method::ReadResource | Method::Subscribe | Method::Listen => resource(Usage::Call),
            _ => task(),
        })
    }
}
