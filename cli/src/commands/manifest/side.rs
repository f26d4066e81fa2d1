//! The sets of tools that a command line can name.

use std::{io, path::Path};

use admin::drift::{Personal, ToolSet, Unreachable};
use anyhow::Context;
use config::{Config, LockFile};
use policy::manifest::{Manifest, read_listing};

use crate::{Global, connect::AdminArgs, output, runtime::block_on};

pub struct Sides<'a> {
    pub global: &'a Global,
    pub upstream: Option<&'a str>,
    pub acting_as: Option<&'a str>,
}

impl Sides<'_> {
    pub fn config(&self) -> anyhow::Result<Config> {
        Ok(Config::load(self.global.config_path()?)?)
    }

    /// Reads the tools that `side` names: `live`, `lock`, a file, or `-` for standard input.
    pub fn read(&self, side: &str) -> anyhow::Result<ToolSet> {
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

    fn of_text(&self, text: &str, is_lock: bool) -> anyhow::Result<ToolSet> {
        if is_lock || Manifest::is_lock(text) {
            let lock = Manifest::parse(text)?;
            if let Some(name) = self.upstream.filter(|name| lock.tools_of(name).next().is_none()) {
                output::note(format_args!("note: the lock has no tool of `{name}`"));
            }
            return Ok(ToolSet::locked(&lock, self.upstream));
        }
        Ok(ToolSet::saved(read_listing(text)?, self.upstream))
    }

    pub fn live(&self, config: &Config) -> anyhow::Result<ToolSet> {
        let side = block_on(async { Ok(ToolSet::live(config, self.upstream, self.personal(config).await?).await?) })?;
        for name in &side.ambiguous {
            let what = "in several definitions; a lock holds one, and the others stay withheld";
            output::note(format_args!("note: callers are shown {} {what}", output::plain(name)));
        }
        side.skipped.iter().for_each(|(name, why)| output::note(format_args!("note: {name} is left out: {why}")));
        for Unreachable { upstream, cause } in &side.unreachable {
            output::note(format_args!("warning: {upstream} is unreachable, and left out: {}", output::plain(cause)));
        }
        Ok(side)
    }

    async fn personal(&self, config: &Config) -> anyhow::Result<Personal<'_>> {
        if let Some(name) = self.acting_as {
            return Ok(Personal::As(name));
        }
        let is_wanted = |name: &str| self.upstream.is_none_or(|only| only == name);
        let is_needed = config.enabled_upstreams().any(|it| it.lists_by_caller() && is_wanted(&it.name));
        let gateway = is_needed.then(|| AdminArgs::default().client(self.global).ok()).flatten();
        let Some(gateway) = gateway else { return Ok(Personal::Listed(Vec::new())) };
        Ok(Personal::Listed(
            gateway.callers_tools().await.context("cannot ask the gateway what its callers have listed")?,
        ))
    }
}
