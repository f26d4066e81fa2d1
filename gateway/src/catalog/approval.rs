//! Which tools `toolweir.lock` approves. A tool is checked when it is shelved, so a call only reads a flag.

use std::{collections::BTreeMap, sync::Arc};

use config::{Config, LockFile, Name};
use foldhash::HashMap;
use mcp::ListKind;
use policy::manifest::{Digest, Manifest, Tool, redact, visible};

use super::{Catalog, Shelf};
use crate::{
    Gateway,
    manifest::{LockError, read_lock, read_required_lock},
    snapshot::Source,
};

/// One upstream's approved definitions, by name. `None` where there is no lock, and every tool is served.
pub(crate) type Approved = Option<Arc<HashMap<Box<str>, Digest>>>;

/// The lock that is in force.
#[derive(Default, PartialEq)]
pub(crate) struct Lock {
    upstreams: Option<BTreeMap<Name, Approved>>,
    /// Why nothing is approved.
    pub error: Option<String>,
    /// For replicas to compare. Empty without a usable lock.
    pub digest: String,
}

impl Lock {
    pub fn at_start(config: &Config) -> Result<Self, LockError> {
        Ok(read_required_lock(config)?.as_ref().map(Self::of).unwrap_or_default())
    }

    fn of(manifest: &Manifest) -> Self {
        let digests = |upstream| manifest.tools_of(upstream).map(|tool| (tool.name().into(), tool.digest())).collect();
        let upstreams = manifest.upstreams().map(|upstream| (upstream.into(), Some(Arc::new(digests(upstream)))));
        let approvals: String =
            manifest.tools().map(|(upstream, tool)| format!("{upstream} {}\n", tool.digest())).collect();
        let digest = blake3::hash(approvals.as_bytes()).to_hex()[..16].into();
        Self { upstreams: Some(upstreams.collect()), error: None, digest }
    }

    /// Losing the lock must not let every tool through.
    fn after(&self, config: &Config) -> Self {
        let error = match read_lock(config) {
            Ok(Some(manifest)) => return Self::of(&manifest),
            Ok(None) if config.manifest.required => LockError::Required(LockFile::beside(&config.path).path().into()),
            Ok(None) if self.is_on() => LockError::Gone,
            Ok(None) => return Self::default(),
            Err(error) => error,
        };
        Self { upstreams: Some(BTreeMap::new()), error: Some(error.to_string()), digest: String::new() }
    }

    pub fn is_on(&self) -> bool {
        self.upstreams.is_some()
    }

    pub fn approved(&self, upstream: &str) -> Approved {
        self.upstreams.as_ref().map(|upstreams| upstreams.get(upstream).cloned().flatten().unwrap_or_default())
    }
}

/// `None` without a lock.
pub(super) fn is_approved(approved: &Approved, definition: &str) -> Option<bool> {
    let approved = approved.as_ref()?;
    Some(Tool::parse(definition).is_ok_and(|tool| approved.get(tool.name()) == Some(&tool.digest())))
}

impl Gateway {
    /// Reads the lock again and puts it in force. Says what has changed.
    pub(crate) fn load_lock(&self) -> Option<String> {
        let before = self.snapshot.load_full();
        let lock = Arc::new(before.lock.after(&before.config));
        if lock == before.lock {
            return None;
        }
        self.update(|snapshot| {
            for source in snapshot.sources.values_mut() {
                let approved = lock.approved(source.name());
                if source.catalog.approved != approved {
                    Arc::make_mut(source).approve(approved);
                }
            }
            snapshot.lock = lock.clone();
            true
        });
        if let Some(error) = &lock.error {
            tracing::error!("every tool is withheld: {error}");
            return Some("the lock is unusable, so every tool is withheld".into());
        }
        let counts = lock.upstreams.iter().flat_map(BTreeMap::values).flatten().map(|tools| tools.len());
        let change = format!("toolweir.lock is in force, with approved tools: {}", counts.sum::<usize>());
        tracing::info!("{change}");
        Some(change)
    }
}

impl Source {
    /// Takes another replica's word that these have been seen as write tools.
    pub fn add_writers(&mut self, tools: Vec<Box<str>>) {
        Arc::make_mut(&mut Arc::make_mut(&mut self.catalog).seen_writing).extend(tools);
        self.approve(self.catalog.approved.clone());
    }

    fn approve(&mut self, approved: Approved) {
        let catalog = Arc::make_mut(&mut self.catalog);
        catalog.approved = approved;
        let rules = catalog.clone();
        // Callers with the same list go on sharing one shelf.
        let mut reviewed = HashMap::default();
        for shelves in self.own.values_mut().chain([&mut catalog.shelves]) {
            let Some(shelf) = shelves.get(ListKind::Tools) else { continue };
            let shelf = reviewed.entry(shelf.digest).or_insert_with(|| {
                let shelf = Arc::new(shelf.reviewed(&self.config, &rules));
                shelf.log_withheld(&self.config.name);
                shelf
            });
            shelves.set(ListKind::Tools, Some(shelf.clone()));
        }
    }

    /// The catalog's tools, then each different list of a caller's own.
    pub fn tool_shelves(&self) -> impl Iterator<Item = &Arc<Shelf>> {
        let mut seen = foldhash::HashSet::default();
        let all = [&self.catalog.shelves].into_iter().chain(self.own.values());
        all.filter_map(|shelves| shelves.get(ListKind::Tools)).filter(move |shelf| seen.insert(shelf.digest))
    }
}

impl Shelf {
    /// The same tools under the catalog's approvals.
    pub(super) fn reviewed(&self, upstream: &config::Upstream, catalog: &Catalog) -> Self {
        let items = self.entries.iter().map(|entry| entry.definition.clone()).collect();
        let mut shelf = Self::new(ListKind::Tools, items, upstream, catalog);
        (shelf.rejected, shelf.digest) = (self.rejected.clone(), self.digest);
        shelf
    }

    /// Their names, safe to show.
    pub fn withheld(&self) -> impl Iterator<Item = String> {
        self.entries.iter().filter(|entry| entry.is_withheld).map(|entry| visible(&redact(&entry.name)).into_owned())
    }

    pub fn log_withheld(&self, upstream: &str) {
        let (count, tools) = (self.withheld().count(), self.withheld().take(20).collect::<Vec<_>>().join(", "));
        if count > 0 {
            tracing::warn!(
                upstream,
                count,
                tools,
                "new or changed tools are withheld until `toolweir manifest approve`"
            );
        }
    }
}
