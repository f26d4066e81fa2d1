//! The sets of tools that can be compared and scanned.

use std::{collections::BTreeSet, io, path::Path};

use anyhow::{Context, bail, ensure};
use config::{Config, LockFile, Name};
use futures_util::future::join_all;
use gateway::manifest::Offer;
use policy::manifest::{Manifest, Tool, read_listing};
use serde::Serialize;

use crate::{Global, output, runtime::block_on};

#[derive(Default)]
pub struct Side {
    offers: Vec<Offer>,
    /// A saved reply does not say whose it is.
    is_unnamed: bool,
    /// Upstreams about whose tools this side says nothing.
    unknown: BTreeSet<Name>,
    pub unreachable: Vec<Unreachable>,
}

#[derive(Serialize)]
pub struct Unreachable {
    upstream: Name,
    cause: String,
}

pub struct Sides<'a> {
    pub global: &'a Global,
    pub upstream: Option<&'a str>,
}

impl Sides<'_> {
    pub fn config(&self) -> anyhow::Result<Config> {
        Ok(Config::load(self.global.config_path()?)?)
    }

    pub fn read(&self, side: &str) -> anyhow::Result<Side> {
        match side {
            "live" => self.live(&self.config()?),
            "lock" => {
                let file = LockFile::beside(&self.global.config_path()?);
                let missing =
                    || format!("{} is missing: write it with `toolweir manifest approve`", file.path().display());
                self.of_text(&file.read()?.with_context(missing)?, true).context("toolweir.lock is damaged")
            }
            _ => {
                let text =
                    if side == "-" { io::read_to_string(io::stdin()) } else { config::read_text(Path::new(side)) };
                let read = || self.of_text(&text?, side.ends_with(".lock"));
                read().with_context(|| format!("cannot read {side}"))
            }
        }
    }

    fn of_text(&self, text: &str, is_lock: bool) -> anyhow::Result<Side> {
        if is_lock || Manifest::is_lock(text) {
            let lock = Manifest::parse(text)?;
            if let Some(name) = self.upstream.filter(|name| lock.tools_of(name).next().is_none()) {
                output::note(format_args!("note: the lock has no tool of `{name}`"));
            }
            return Ok(self.of_lock(&lock));
        }
        let offers = vec![offer(self.upstream.unwrap_or_default(), read_listing(text)?)];
        Ok(Side { offers, is_unnamed: self.upstream.is_none(), ..Side::default() })
    }

    pub fn of_lock(&self, lock: &Manifest) -> Side {
        let upstreams = lock.upstreams().filter(|name| self.wants(name));
        Side {
            offers: upstreams.map(|name| offer(name, lock.tools_of(name).cloned().collect())).collect(),
            ..Side::default()
        }
    }

    pub fn live(&self, config: &Config) -> anyhow::Result<Side> {
        if let Some(name) = self.upstream.filter(|name| !config.upstreams.contains_key(*name)) {
            let close = config::closest(name, config.upstreams.keys().map(|name| &**name));
            bail!(
                "no upstream is named `{name}`{}",
                close.map(|it| format!("; did you mean `{it}`?")).unwrap_or_default()
            );
        }
        let (mut side, mut asked) = (Side::default(), Vec::new());
        for upstream in config.upstreams.values().filter(|upstream| self.wants(&upstream.name)) {
            let why = match (upstream.enabled, upstream.is_personal()) {
                (false, _) => "it is disabled",
                (_, true) => "only its callers can list its tools, so approve them in the running gateway",
                _ => {
                    asked.push(upstream);
                    continue;
                }
            };
            output::note(format_args!("note: {} is left out: {why}", upstream.name));
            side.unknown.insert(upstream.name.clone());
        }
        let offers = block_on(async { Ok(join_all(asked.iter().map(|it| Offer::fetch(it, &config.limits))).await) })?;
        for (upstream, offer) in asked.into_iter().map(|upstream| upstream.name.clone()).zip(offers) {
            match offer {
                Ok(offer) => side.offers.push(offer),
                Err(cause) => {
                    output::note(format_args!(
                        "warning: {upstream} is unreachable, and left out: {}",
                        output::plain(&cause)
                    ));
                    side.unknown.insert(upstream.clone());
                    side.unreachable.push(Unreachable { upstream, cause });
                }
            }
        }
        Ok(side)
    }

    fn wants(&self, upstream: &str) -> bool {
        self.upstream.is_none_or(|only| only == upstream)
    }
}

fn offer(upstream: &str, tools: Vec<Tool>) -> Offer {
    Offer { upstream: upstream.into(), tools, others: Vec::new(), is_complete: true }
}

impl Side {
    pub fn tools(&self) -> impl Iterator<Item = (&str, &Tool)> {
        self.offers.iter().flat_map(Offer::all)
    }

    /// Both sides, less the upstreams that either knows nothing of. A saved reply stands for the other's only upstream.
    pub fn comparable(sides: [&Self; 2]) -> anyhow::Result<[Manifest; 2]> {
        let named = sides.iter().filter(|side| !side.is_unnamed);
        let names: BTreeSet<_> =
            named.flat_map(|side| side.offers.iter().map(|it| &it.upstream).chain(&side.unknown)).collect();
        let is_ambiguous = names.len() > 1 && sides.iter().any(|side| side.is_unnamed);
        ensure!(!is_ambiguous, "a saved reply holds the tools of one upstream: say which with --upstream");
        Ok(sides.map(|side| {
            let mut manifest = Manifest::default();
            for offer in &side.offers {
                let name = names.first().copied().filter(|_| side.is_unnamed).unwrap_or(&offer.upstream);
                manifest.set(name, offer.tools.iter().cloned());
            }
            manifest.retain(|name| !sides.iter().any(|side| side.unknown.contains(name)));
            manifest
        }))
    }
}
