//! Finds a grant with `approval` beside one that allows the same tools outright. Grants add up, so nobody is asked.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use config::{Config, Name};

use crate::{
    Action, Kind, Offer, Verdict,
    grant::Grant,
    manifest::{redact, visible},
    text::quoted,
};

/// One sentence for each such pair of grants that some caller holds.
pub(crate) fn shadowed_approvals(config: &Config, offers: &[Offer<'_>]) -> Vec<String> {
    let guarded: BTreeSet<_> = config.approval_grants().map(|(name, _)| name).collect();
    if guarded.is_empty() {
        return Vec::new();
    }
    let mut pairs = BTreeMap::new();
    for (holder, held) in holders(config) {
        for first in held.iter().filter(|name| guarded.contains(*name)) {
            for second in held.iter().filter(|name| !guarded.contains(*name)) {
                pairs.entry((*first, *second)).or_insert_with(|| holder.clone());
            }
        }
    }
    let warning = |((guarded, open), holder): ((&Name, &Name), String)| {
        let tool = bypassed(config.grants.get(guarded)?, config.grants.get(open)?, offers)?;
        Some(format!(
            "`grants.{guarded}.approval` asks nobody about {} for `{holder}`, since `grants.{open}` allows it outright; \
             leave it out there with `except`",
            quoted(&visible(&redact(tool))),
        ))
    };
    pairs.into_iter().filter_map(warning).collect()
}

/// Each setting that gives grants, with all that its callers then hold.
fn holders(config: &Config) -> Vec<(String, Vec<&Name>)> {
    let keys = config.keys.values().map(|key| (format!("keys.{}", key.name), key.grants.iter().collect()));
    let anonymous = config.anonymous.iter().map(|anonymous| ("anonymous".into(), anonymous.grants.iter().collect()));
    let mut holders: Vec<_> = keys.chain(anonymous).collect();
    if let Some(oauth) = &config.oauth {
        holders.push(("oauth.grants".into(), oauth.grants.iter().collect()));
        for (table, given) in [("groups", &oauth.groups), ("scopes", &oauth.scopes)] {
            for (name, grants) in given {
                holders.push((format!("oauth.{table}.{name}"), grants.iter().chain(&oauth.grants).collect()));
            }
        }
    }
    holders
}

/// A tool that `guarded` names in full and `open` allows, or any tool if `open` allows all of them. Otherwise the
/// overlap is the usual way to let reads pass and have writes wait.
fn bypassed<'a>(guarded: &Arc<config::Grant>, open: &Arc<config::Grant>, offers: &[Offer<'a>]) -> Option<&'a str> {
    let compiled = [Grant::new(guarded), Grant::new(open.when.is_none().then_some(open)?)];
    let mut covered = Vec::new();
    for offer in offers {
        for tool in offer.tools.iter().flatten() {
            let kind = Kind::Tool { access: tool.access };
            let action =
                Action { upstream: &offer.upstream.name, kind, name: tool.name, arguments: None, schema: None };
            let [is_guarded, is_open] = compiled.each_ref().map(|grant| grant.covers(action) == Verdict::Allows);
            covered.extend(is_guarded.then_some((tool.name, is_open)));
        }
    }
    let is_void = covered.iter().all(|(_, is_open)| *is_open);
    let is_named = |name: &str| guarded.tools.patterns().iter().any(|pattern| pattern == name);
    covered.into_iter().find(|(name, is_open)| *is_open && (is_void || is_named(name))).map(|(name, _)| name)
}
