//! Sets of tools to compare, scan and approve, with no gateway running: a lock, a saved list, or what upstreams offer.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use config::{Config, Name};
use futures_util::future::join_all;
use gateway::manifest::{Offer, edit_lock};
use policy::manifest::{Change, Finding, Manifest, Tool, diff, scan};
use serde::Serialize;
use upstream::Acting;

use crate::{CallersTool, Problem};

/// One set of tools. In its constructors, `only` narrows it to one upstream.
#[derive(Default)]
pub struct ToolSet {
    offers: Vec<Offer>,
    /// A saved reply does not say whose it is.
    is_unnamed: bool,
    /// Upstreams that were not asked, with the reason.
    pub skipped: Vec<(Name, &'static str)>,
    pub unreachable: Vec<Unreachable>,
    /// Tools that callers are shown in several definitions, of which the set has the latest.
    pub ambiguous: BTreeSet<String>,
}

/// Where the tools of personal upstreams come from, which the gateway cannot list as itself.
pub enum Personal<'a> {
    /// They are asked as this person or key.
    As(&'a str),
    /// What a running gateway has seen in its callers' sessions.
    Listed(Vec<CallersTool>),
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
    pub async fn live(config: &Config, only: Option<&str>, personal: Personal<'_>) -> Result<Self, Problem> {
        if let Some(name) = only.filter(|name| !config.upstreams.contains_key(*name)) {
            let hint = config::name_hint(name, config.upstreams.keys().map(|name| &**name));
            return Err(Problem::not_found(format_args!("no upstream is named `{name}`{hint}")));
        }
        let mut side = Self::default();
        let mut asked = Vec::new();
        for upstream in config.upstreams.values().filter(|upstream| only.is_none_or(|only| *only == *upstream.name)) {
            match &personal {
                _ if !upstream.enabled => side.skipped.push((upstream.name.clone(), "it is disabled")),
                Personal::Listed(tools) if upstream.lists_by_caller() => side.add_listed(&upstream.name, tools),
                _ => asked.push(upstream),
            }
        }
        let name = if let Personal::As(name) = personal { Some(name) } else { None };
        let fetch = async |upstream: &&Arc<config::Upstream>| {
            let acting = Acting::new(config, upstream, name).map_err(|error| error.to_string())?;
            Offer::fetch(upstream, &config.limits, &acting).await
        };
        let offers = join_all(asked.iter().map(fetch)).await;
        for (upstream, offer) in asked.into_iter().zip(offers) {
            match offer {
                Ok(offer) => side.offers.push(offer),
                Err(cause) => side.unreachable.push(Unreachable { upstream: upstream.name.clone(), cause }),
            }
        }
        Ok(side)
    }

    fn add_listed(&mut self, upstream: &Name, listed: &[CallersTool]) {
        let listed = listed.iter().filter(|it| *it.upstream == **upstream);
        let mut names = HashSet::new();
        let tools = listed.filter_map(|it| Tool::parse(&it.definition).ok());
        let (tools, others): (Vec<_>, Vec<_>) = tools.partition(|tool| names.insert(tool.name().to_owned()));
        self.ambiguous.extend(others.iter().map(|tool| format!("{upstream}__{}", tool.name())));
        if tools.is_empty() {
            let why = "no caller has listed its tools in a running gateway; to ask it as one, use --as";
            self.skipped.push((upstream.clone(), why));
        } else {
            self.offers.push(Offer { upstream: upstream.clone(), tools, others, is_complete: false });
        }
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
        let [before, mut after] = [old, new].map(|side| {
            let mut manifest = Manifest::default();
            for offer in &side.offers {
                let name = names.first().copied().filter(|_| side.is_unnamed).unwrap_or(&offer.upstream);
                manifest.set(name, offer.tools.iter().cloned());
            }
            manifest.retain(|name| old.unknown().chain(new.unknown()).all(|unknown| **unknown != *name));
            manifest
        });
        // A tool that one caller is not shown may still be there for others.
        for Offer { upstream, .. } in new.offers.iter().filter(|offer| !offer.is_complete) {
            for tool in before.tools_of(upstream) {
                if after.get(upstream, tool.name()).is_none() {
                    after.insert(upstream, tool.clone());
                }
            }
        }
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
