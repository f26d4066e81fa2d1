//! A read-only look at the catalog in force, and at who may call what. For operators: it shows the policy.

use std::sync::Arc;

use config::{Access, Config, Name};
use jiff::Timestamp;
use mcp::ListKind;
use policy::{Caller, Kind};
use search::{Part, Query};

use crate::{
    admission::{Resolved, Usage, decide},
    catalog::Item,
    insight::renamed_in,
    snapshot::Snapshot,
};

/// One moment's state, which later changes leave alone.
pub struct View(pub(super) Arc<Snapshot>);

#[derive(Clone, Copy)]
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
    item: &'a Item,
}

impl<'a> ListedTool<'a> {
    fn new(upstream: &'a str, item: &'a Item) -> Option<Self> {
        let Item { name, kind: Kind::Tool { access }, is_withheld, .. } = item else { return None };
        let (exposed, definition) = (item.exposed.as_deref(), item.definition.get());
        Some(Self { upstream, name, exposed, access: *access, is_withheld: *is_withheld, definition, item })
    }
}

/// What a key's grants say of a tool, whatever the arguments.
#[derive(Debug, PartialEq, Eq)]
pub enum Reach {
    /// This grant allows it.
    Allowed(Name),
    /// If the arguments meet a grant's condition.
    Conditional(Name),
    /// Once a person approves the call.
    OnApproval(Name),
    /// With the reason, as in an audit row.
    Denied(&'static str),
}

/// One key or person, and what it may do.
pub struct Holder<'a> {
    caller: Arc<Caller>,
    config: &'a Config,
    /// Why it may do nothing at all: `expired_key` or `revoked_key`.
    pub refusal: Option<&'static str>,
}

impl View {
    pub fn config(&self) -> &Config {
        &self.0.config
    }

    /// The tools of the enabled upstreams, in the order of their names.
    pub fn tools(&self) -> impl Iterator<Item = ListedTool<'_>> {
        self.0.sources.iter().flat_map(|(upstream, source)| {
            let items = source.catalog.lists.get(ListKind::Tools).into_iter().flat_map(|list| &list.items);
            items.filter_map(|item| ListedTool::new(upstream, item))
        })
    }

    /// The prompts of the enabled upstreams: each one's upstream, and its own name.
    pub fn prompts(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.sources.iter().flat_map(|(upstream, source)| {
            let items = source.catalog.lists.get(ListKind::Prompts).into_iter().flat_map(|list| &list.items);
            items.map(|item| (&**upstream, &*item.name))
        })
    }

    /// The tools and prompts that agents see under an alias or a shortened name.
    pub fn renamed(&self) -> Vec<audit::Renamed> {
        self.0.sources.values().flat_map(|source| renamed_in(&source.config, &source.catalog)).collect()
    }

    /// The best `limit` of those tools, or of one upstream's, as `search_tools` ranks them for one who may use all.
    pub async fn search(&self, query: &str, upstream: Option<&str>, limit: usize) -> Vec<ListedTool<'_>> {
        let mut lists = Vec::new();
        for (name, source) in self.0.sources.iter().filter(|(name, _)| upstream.is_none_or(|it| it == &***name)) {
            if let Some(list) = source.catalog.lists.get(ListKind::Tools)
                && let Some(index) = list.index(&source.upstream).await
            {
                lists.push((name, list, index, vec![true; list.items.len()]));
            }
        }
        let parts: Vec<_> = lists.iter().map(|(_, _, index, visible)| Part { index, visible }).collect();
        let found = Query::new(query).search(&parts, limit).into_iter().filter_map(|hit| {
            let (upstream, list, ..) = lists[hit.part];
            ListedTool::new(upstream, list.items.get(hit.tool)?)
        });
        found.collect()
    }

    /// People's accounts, for each upstream that takes any.
    pub fn account_books(&self) -> impl Iterator<Item = &upstream::AccountBook> {
        self.0.sources.values().filter_map(|source| source.upstream.account_book())
    }

    pub fn key(&self, name: &str) -> Option<Holder<'_>> {
        let caller = self.0.policy.key(name)?;
        let refusal = self.0.policy.refresh(caller, Timestamp::now()).err().map(|denial| denial.reason.as_str());
        Some(Holder { caller: caller.clone(), config: self.config(), refusal })
    }

    /// `None` for someone who has no grant.
    pub fn person(&self, person: &people::Person) -> Option<Holder<'_>> {
        let caller = self.0.policy.bearer(self.0.people.as_ref()?.claims(person), Timestamp::now()).ok()?;
        let refusal = self.0.policy.refresh(&caller, Timestamp::now()).err().map(|denial| denial.reason.as_str());
        Some(Holder { caller, config: self.config(), refusal })
    }
}

impl Holder<'_> {
    /// Whether it has any grant on the upstream.
    pub fn reaches(&self, upstream: &str) -> bool {
        self.refusal.is_none() && self.caller.reaches(upstream)
    }

    pub fn reach(&self, tool: ListedTool<'_>) -> Reach {
        let resolved = Resolved { usage: Usage::Preview, ..Resolved::listed(tool.upstream, tool.item) };
        // Grants without a condition are asked first.
        let has_condition = |grant: &Name| self.config.grants.get(grant).is_some_and(|grant| grant.when.is_some());
        let needs_approval = |grant: &Name| self.config.grants.get(grant).is_some_and(|grant| grant.approval.is_some());
        match (self.refusal, decide(&self.caller, &resolved, None).map(|decided| decided.allowed.grant())) {
            (Some(reason), _) => Reach::Denied(reason),
            (_, Err(denial)) => Reach::Denied(denial.reason.as_str()),
            (_, Ok(grant)) if needs_approval(grant) => Reach::OnApproval(grant.clone()),
            (_, Ok(grant)) if has_condition(grant) => Reach::Conditional(grant.clone()),
            (_, Ok(grant)) => Reach::Allowed(grant.clone()),
        }
    }
}
