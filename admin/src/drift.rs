//! Sets of tools to compare, scan and approve, with no gateway running: a lock, a saved list, or what upstreams offer.

use std::collections::{BTreeSet, HashSet};

use config::{Config, Name};
use futures_util::future::join_all;
use gateway::manifest::{Offer, edit_lock};
use policy::manifest::{Change, Finding, Manifest, Tool, diff, scan};
use serde::Serialize;

use crate::Problem;

/// One set of tools. In its constructors, `only` narrows it to one upstream.
#[derive(Default)]
pub struct ToolSet {
    offers: Vec<Offer>,
    /// A saved reply does not say whose it is.
    is_unnamed: bool,
    /// Upstreams that were not asked, with the reason.
    pub skipped: Vec<(Name, &'static str)>,
    pub unreachable: Vec<Unreachable>,
}

/// An upstream that would not list its tools.
#[derive(Serialize)]
pub struct Unreachable {
    pub upstream: Name,
    pub cause: String,
}

impl ToolSet {
    /// The tools that a lock approves.
    pub fn locked(lock: &Manifest, only: Option<&str>) -> Self {
        let upstreams = lock.upstreams().filter(|name| only.is_none_or(|only| only == *name));
        let offers = upstreams.map(|name| offer(name, lock.tools_of(name).cloned().collect())).collect();
        Self { offers, ..Self::default() }
    }

    /// The tools of a saved `tools/list` reply.
    pub fn saved(tools: Vec<Tool>, only: Option<&str>) -> Self {
        Self { offers: vec![offer(only.unwrap_or_default(), tools)], is_unnamed: only.is_none(), ..Self::default() }
    }

    /// The tools that the enabled upstreams offer now, for which it connects to each.
    pub async fn live(config: &Config, only: Option<&str>) -> Result<Self, Problem> {
        if let Some(name) = only.filter(|name| !config.upstreams.contains_key(*name)) {
            let hint = config::name_hint(name, config.upstreams.keys().map(|name| &**name));
            return Err(Problem::not_found(format_args!("no upstream is named `{name}`{hint}")));
        }
        let mut side = Self::default();
        let mut asked = Vec::new();
        for upstream in config.upstreams.values().filter(|upstream| only.is_none_or(|only| *only == *upstream.name)) {
            let why = match (upstream.enabled, upstream.is_personal()) {
                (false, _) => "it is disabled",
                (_, true) => "only its callers can list its tools, so approve them in the running gateway",
                _ => {
                    asked.push(upstream);
                    continue;
                }
            };
            side.skipped.push((upstream.name.clone(), why));
        }
        let offers = join_all(asked.iter().map(|upstream| Offer::fetch(upstream, &config.limits))).await;
        for (upstream, offer) in asked.into_iter().zip(offers) {
            match offer {
                Ok(offer) => side.offers.push(offer),
                Err(cause) => side.unreachable.push(Unreachable { upstream: upstream.name.clone(), cause }),
            }
        }
        Ok(side)
    }

    /// Every tool with the name of its upstream.
    pub fn tools(&self) -> impl Iterator<Item = (&str, &Tool)> {
        self.offers.iter().flat_map(Offer::all)
    }

    /// Upstreams about whose tools this side says nothing.
    fn unknown(&self) -> impl Iterator<Item = &Name> {
        self.skipped.iter().map(|(name, _)| name).chain(self.unreachable.iter().map(|it| &it.upstream))
    }
}

fn offer(upstream: &str, tools: Vec<Tool>) -> Offer {
    Offer { upstream: upstream.into(), tools, others: Vec::new(), is_complete: true }
}

/// How two sides differ, less the upstreams that either knows nothing of.
pub struct Drift {
    pub changes: Vec<Change>,
    before: Manifest,
    pub after: Manifest,
}

impl Drift {
    /// Compares two sets. A saved reply names no upstream, so it stands for the other set's only one.
    pub fn between(old: &ToolSet, new: &ToolSet) -> Result<Self, Problem> {
        let named = [old, new].into_iter().filter(|side| !side.is_unnamed);
        let names: BTreeSet<_> =
            named.flat_map(|side| side.offers.iter().map(|it| &it.upstream).chain(side.unknown())).collect();
        if names.len() > 1 && (old.is_unnamed || new.is_unnamed) {
            return Err(Problem::bad_request(
                "a saved reply holds the tools of one upstream: say which with --upstream",
            ));
        }
        let [before, after] = [old, new].map(|side| {
            let mut manifest = Manifest::default();
            for offer in &side.offers {
                let name = names.first().copied().filter(|_| side.is_unnamed).unwrap_or(&offer.upstream);
                manifest.set(name, offer.tools.iter().cloned());
            }
            manifest.retain(|name| old.unknown().chain(new.unknown()).all(|unknown| **unknown != *name));
            manifest
        });
        Ok(Self { changes: diff(&before, &after), before, after })
    }

    /// Keeps the changes to these tools, named with or without their upstream. With none named, it keeps all.
    pub fn narrow(&mut self, names: &[String]) -> Result<(), Problem> {
        let is =
            |name: &str, upstream: &str, tool: &str| name == tool || name.split_once("__") == Some((upstream, tool));
        for name in names {
            if !self.before.tools().chain(self.after.tools()).any(|(upstream, tool)| is(name, upstream, tool.name())) {
                return Err(Problem::not_found(format_args!("no upstream that answered has a tool named `{name}`")));
            }
        }
        self.changes.retain(|it| names.is_empty() || names.iter().any(|name| is(name, &it.upstream, &it.tool)));
        Ok(())
    }

    /// What the scan finds in those of `side`'s tools that have changed.
    pub fn findings(&self, side: &ToolSet) -> Vec<Finding> {
        let changed: HashSet<_> = self.changes.iter().map(|change| (&change.upstream, &change.tool)).collect();
        let mut findings = scan(side.tools());
        findings.retain(|finding| changed.contains(&(&finding.upstream, &finding.tool)));
        findings
    }

    /// Writes these changes to the lock, whatever the upstreams offer by now.
    pub fn approve(&self, config: &Config) -> Result<(), Problem> {
        edit_lock(config, |lock, _| {
            for Change { upstream, tool, .. } in &self.changes {
                match self.after.get(upstream, tool) {
                    Some(tool) => lock.insert(upstream, tool.clone()),
                    None => lock.remove(upstream, tool),
                }
            }
            Ok(())
        })
    }
}
