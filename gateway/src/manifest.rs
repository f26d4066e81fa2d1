//! The two sides of an approval: the lock on disk, and the tools that upstreams offer.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use config::{Config, LockFile, Name};
use foldhash::HashSet;
use mcp::ListKind;
use policy::manifest::{Manifest, Tool, Unreadable};
use upstream::Upstream;

use crate::{
    Gateway,
    catalog::{Catalog, Shelf},
};

#[derive(Debug, thiserror::Error)]
pub enum LockError {
    #[error(transparent)]
    File(#[from] config::Error),
    #[error("{} is damaged: {cause}; restore it, or delete it and run `toolweir manifest approve`", .path.display())]
    Damaged { path: PathBuf, cause: Unreadable },
    #[error("`manifest.required` is set and {} is missing: write it with `toolweir manifest approve`", .0.display())]
    Required(PathBuf),
    #[error("toolweir.lock is gone: restore it, run `toolweir manifest approve`, or restart to serve without one")]
    Gone,
}

/// `None` if there is no lock beside the configuration.
pub fn read_lock(config: &Config) -> Result<Option<Manifest>, LockError> {
    let file = LockFile::beside(&config.path);
    file.read()?.map(|text| parse(file.path(), &text)).transpose()
}

/// As [`read_lock`], but a gateway would not start on what this refuses.
pub fn read_required_lock(config: &Config) -> Result<Option<Manifest>, LockError> {
    match read_lock(config)? {
        None if config.manifest.required => Err(LockError::Required(LockFile::beside(&config.path).path().into())),
        lock => Ok(lock),
    }
}

/// Changes the lock as it is by now, or writes the first. `change` is told whether there is one.
pub fn edit_lock<E: From<LockError> + From<config::Error>>(
    config: &Config,
    change: impl FnOnce(&mut Manifest, bool) -> Result<(), E>,
) -> Result<(), E> {
    let file = LockFile::beside(&config.path);
    file.edit(|text| {
        let mut manifest = text.map(|text| parse(file.path(), text)).transpose()?.unwrap_or_default();
        change(&mut manifest, text.is_some())?;
        Ok(manifest.render())
    })
}

fn parse(path: &Path, text: &str) -> Result<Manifest, LockError> {
    Manifest::parse(text).map_err(|cause| LockError::Damaged { path: path.into(), cause })
}

/// What one upstream lists.
#[derive(Debug)]
pub struct Offer {
    pub upstream: Name,
    /// Those that a gateway can serve.
    pub tools: Vec<Tool>,
    /// Those that it leaves out, or that only some callers' sessions have.
    pub others: Vec<Tool>,
    /// Whether a tool that is in neither is known to be gone.
    pub is_complete: bool,
}

impl Offer {
    /// Asks the upstream as a gateway would, which may change what it lists. No gateway needs to run.
    pub async fn fetch(upstream: &Arc<config::Upstream>, limits: &config::Limits) -> Result<Self, String> {
        let notices = tokio::sync::mpsc::channel(1).0;
        let server = Upstream::new(upstream.clone(), limits, notices).map_err(|error| error.to_string())?;
        let listing = server.list(ListKind::Tools, None).await;
        server.shutdown().await;
        let items = listing.map_err(|failure| failure.to_string())?.items;
        let mut others: Vec<_> = items.iter().filter_map(|item| Tool::parse(item.get()).ok()).collect();
        let tools: Vec<_> = tools_on(&Shelf::new(ListKind::Tools, items, upstream, &Catalog::default())).collect();
        let mut served: HashSet<_> = tools.iter().map(Tool::digest).collect();
        others.retain(|tool| !served.remove(&tool.digest()));
        Ok(Self { upstream: upstream.name.clone(), tools, others, is_complete: true })
    }

    pub fn all(&self) -> impl Iterator<Item = (&str, &Tool)> {
        self.tools.iter().chain(&self.others).map(|tool| (&*self.upstream, tool))
    }
}

fn tools_on(shelf: &Shelf) -> impl Iterator<Item = Tool> {
    shelf.entries.iter().filter_map(|entry| Tool::parse(entry.definition.get()).ok())
}

impl Gateway {
    /// What each enabled upstream was last seen to list, withheld tools included.
    pub fn offers(&self) -> Vec<Offer> {
        let snapshot = self.snapshot.load_full();
        let offers = snapshot.sources.values().map(|source| {
            let is_complete = source.catalog.shelves.get(ListKind::Tools).is_some();
            let mut shelves = source.tool_shelves();
            let tools: Vec<_> = shelves.by_ref().take(is_complete.into()).flat_map(|shelf| tools_on(shelf)).collect();
            let mut seen: HashSet<_> = tools.iter().map(Tool::digest).collect();
            let others = shelves.flat_map(|shelf| tools_on(shelf)).filter(|tool| seen.insert(tool.digest())).collect();
            Offer { upstream: source.name().clone(), tools, others, is_complete }
        });
        offers.collect()
    }
}
