//! A read-only look at the catalog in force, and at who may call what. For operators: it shows the policy.

use std::sync::Arc;

use config::{Access, Config, Name};
use jiff::Timestamp;
use mcp::ListKind;
use policy::{Action, Caller, Decision, Kind, Reason};

use crate::{Gateway, snapshot::Snapshot};

/// One moment's state, which later changes leave alone.
pub struct View(Arc<Snapshot>);

#[derive(Debug, Clone, Copy)]
pub struct ListedTool<'a> {
    pub upstream: &'a str,
    /// The upstream's own name for it.
    pub name: &'a str,
    /// Its name on `/mcp`. `None` if that collides with another's.
    pub exposed: Option<&'a str>,
    pub access: Access,
    /// Whether it waits for approval.
    pub is_withheld: bool,
    /// Raw JSON.
    pub definition: &'a str,
}

/// What a key's grants say of a tool, whatever the arguments.
#[derive(Debug, PartialEq, Eq)]
pub enum Reach {
    /// By this grant.
    Allowed(Name),
    /// If the arguments meet a grant's condition.
    Conditional(Name),
    /// With the reason, as in an audit row.
    Denied(&'static str),
}

/// One key.
pub struct Holder<'a> {
    caller: &'a Caller,
    config: &'a Config,
    /// Why it may do nothing at all: `expired_key` or `revoked_key`.
    pub refusal: Option<&'static str>,
}

impl Gateway {
    pub fn view(&self) -> View {
        View(self.snapshot.load_full())
    }
}

impl View {
    pub fn config(&self) -> &Config {
        &self.0.config
    }

    /// Of the enabled upstreams, in the order of their names.
    pub fn tools(&self) -> impl Iterator<Item = ListedTool<'_>> {
        self.0.sources.iter().flat_map(|(upstream, source)| {
            let entries = source.catalog.shelves.get(ListKind::Tools).into_iter().flat_map(|shelf| &shelf.entries);
            entries.filter_map(|entry| {
                let Kind::Tool { access } = entry.kind else { return None };
                let (name, exposed, definition) = (&*entry.name, entry.exposed.as_deref(), entry.definition.get());
                Some(ListedTool { upstream, name, exposed, access, is_withheld: entry.is_withheld, definition })
            })
        })
    }

    pub fn key(&self, name: &str) -> Option<Holder<'_>> {
        let (policy, config) = (&self.0.policy, self.config());
        let caller = policy.key(name)?;
        let refusal = policy.refresh(caller, Timestamp::now()).err().map(|denial| denial.reason.as_str());
        Some(Holder { caller, config, refusal })
    }
}

impl Holder<'_> {
    pub fn reach(&self, tool: ListedTool<'_>) -> Reach {
        let ListedTool { upstream, name, access, .. } = tool;
        let action = Action { upstream, kind: Kind::Tool { access }, name, arguments: None };
        // Grants without a condition are asked first.
        let has_condition = |grant: &Name| self.config.grants.get(grant).is_some_and(|grant| grant.when.is_some());
        match (self.refusal, self.caller.decide_follow_up(action)) {
            (Some(reason), _) => Reach::Denied(reason),
            (_, Decision::Deny(denial)) => Reach::Denied(denial.reason.as_str()),
            _ if tool.is_withheld => Reach::Denied(Reason::NotApproved.as_str()),
            (_, Decision::Allow(permit)) if has_condition(permit.grant()) => Reach::Conditional(permit.grant().clone()),
            (_, Decision::Allow(permit)) => Reach::Allowed(permit.grant().clone()),
        }
    }
}
