//! Keeps one upstream's catalog current. Each upstream has its own keeper, so a slow one delays no other.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};
use mcp::ListKind;
use serde_json::value::RawValue;
use tokio::sync::{Mutex, mpsc, oneshot};
use upstream::{Failure, Notice, Owner, Upstream};

use super::{About, Catalog, Shelf};
use crate::{Gateway, snapshot::Source};

/// Bounds the work that an upstream can cause by announcing changes without pause.
const BETWEEN_LISTINGS: Duration = Duration::from_millis(50);
/// How long an upstream whose tools are known still counts as starting, for its other lists to come.
const OTHER_LISTS_WITHIN: Duration = Duration::from_secs(2);

type Kinds = BTreeSet<ListKind>;
/// Whose lists: a caller's own session's, or with `None` the catalog's.
type Whose = Option<Owner>;

pub(crate) struct Keeper {
    gateway: Arc<Gateway>,
    config: Arc<config::Upstream>,
    pub(super) upstream: Arc<Upstream>,
    /// What is on disk. Held while saving, so that an older catalog cannot overwrite a newer one.
    saved: Mutex<Weak<Catalog>>,
}

impl Keeper {
    pub fn new(gateway: Arc<Gateway>, source: &Source) -> Self {
        let saved = Mutex::new(Arc::downgrade(&source.catalog));
        Self { gateway, config: source.config.clone(), upstream: source.upstream.clone(), saved }
    }

    pub async fn run(self, mut notices: mpsc::Receiver<Notice>) {
        let mut stale = HashMap::<Whose, Kinds>::new();
        let (mut busy, mut ended) = (HashSet::<Whose>::new(), HashSet::<Owner>::new());
        let mut listings = FuturesUnordered::new();
        loop {
            for (whose, kinds) in stale.extract_if(|whose, _| busy.insert(whose.clone())) {
                listings.push(self.refresh(whose, kinds));
            }
            for owner in ended.extract_if(|owner| !busy.contains(&Some(owner.clone()))) {
                self.update(|source| source.own.remove(&owner).is_some());
            }
            tokio::select! {
                notice = notices.recv() => match notice {
                    Some(Notice::Changed { owner, kind, .. }) => stale.entry(owner).or_default().extend(affected(kind)),
                    Some(Notice::Ended { owner, .. }) => drop(ended.insert(owner)),
                    None => return,
                },
                Some(whose) = listings.next() => drop(busy.remove(&whose)),
            }
        }
    }

    /// What was known of a list that fails stays in force. The upstream says when to try again.
    async fn refresh(&self, whose: Whose, kinds: Kinds) -> Whose {
        let started = tokio::time::Instant::now();
        match &whose {
            None if self.config.is_personal() => {}
            None => self.refresh_catalog(&kinds).await,
            Some(owner) => self.refresh_own(owner, &kinds).await,
        }
        kinds.into_iter().for_each(|kind| self.upstream.taken_in(whose.clone(), kind, started));
        self.save().await;
        tokio::time::sleep(BETWEEN_LISTINGS).await;
        whose
    }

    async fn refresh_catalog(&self, kinds: &Kinds) {
        let about = match self.upstream.describe().await {
            Ok(description) => About::from(&*description),
            Err(failure) => return self.settle(Some(failure)),
        };
        self.describe(about);
        let list = |kind: ListKind| async move {
            let listed = self.upstream.list(kind, None).await.map(|listing| self.shelve(kind, None, listing.items));
            if let Err(failure) = &listed {
                tracing::warn!(upstream = &*self.config.name, %failure, "{} failed", kind.method().as_str());
            }
            listed.err()
        };
        let (listed_others, others_listed) = oneshot::channel::<()>();
        let others = async {
            join_all(kinds.iter().copied().filter(|kind| *kind != ListKind::Tools).map(list).collect::<Vec<_>>()).await;
            drop(listed_others);
        };
        // Only without its tools does an upstream count as down, and no other list holds them back for long.
        let tools = async {
            if kinds.contains(&ListKind::Tools) {
                let failure = list(ListKind::Tools).await;
                let _ = tokio::time::timeout(OTHER_LISTS_WITHIN, others_listed).await;
                self.settle(failure);
                self.save().await;
            }
        };
        tokio::join!(tools, others);
    }

    pub(super) fn describe(&self, about: About) {
        self.update(|source| {
            let text = |about: &About| serde_json::to_string(about).ok();
            let changed = source.catalog.about.as_deref().and_then(text) != text(&about);
            if changed {
                Arc::make_mut(&mut source.catalog).set_about(Arc::new(about));
            }
            changed
        });
    }

    async fn refresh_own(&self, owner: &Owner, kinds: &Kinds) {
        for &kind in kinds {
            if let Ok(listing) = self.upstream.list(kind, Some(owner)).await {
                self.shelve(kind, Some(owner), listing.items);
            }
        }
    }

    pub(super) fn shelve(&self, kind: ListKind, owner: Option<&Owner>, items: Vec<Box<RawValue>>) {
        let Some(source) = self.current() else { return };
        let digest = Some(Shelf::digest_of(&items));
        let common = source.catalog.shelves.get(kind);
        let own = owner.and_then(|owner| source.own.get(owner)?.get(kind));
        if own.or(common).map(|shelf| shelf.digest) == digest {
            return;
        }
        // Thousands of callers may have the same list. One that has since been found to write is shelved anew.
        let twin = || {
            let is_current = |shelf: &Shelf| {
                !shelf.entries.iter().any(|it| it.read_only_hint && source.catalog.seen_writing.contains(&it.name))
            };
            source
                .own
                .values()
                .filter_map(|it| it.get(kind))
                .find(|it| Some(it.digest) == digest)
                .filter(|it| is_current(it))
                .cloned()
        };
        let mut shelf = (common.map(|shelf| shelf.digest) != digest)
            .then(|| twin().unwrap_or_else(|| Arc::new(Shelf::new(kind, items, &self.config, &source.catalog))));
        for why in shelf.iter().flat_map(|shelf| &shelf.rejected).take(20) {
            tracing::warn!(upstream = &*self.config.name, "left out: {why}");
        }
        let (checked_against, writers) = (&source.catalog.approved, &source.catalog.seen_writing);
        self.update(|source| {
            if let Some(tools) = shelf.as_mut().filter(|_| kind == ListKind::Tools) {
                // The lock, or what is known to write, may have changed while the shelf was built.
                if source.catalog.approved != *checked_against || source.catalog.seen_writing.len() != writers.len() {
                    *tools = Arc::new(tools.reviewed(&self.config, &source.catalog));
                }
                tools.log_withheld(&self.config.name);
                Arc::make_mut(&mut source.catalog).note_writers(tools);
            }
            match owner {
                None => Arc::make_mut(&mut source.catalog).shelves.set(kind, shelf),
                Some(owner) => source.own.entry(owner.clone()).or_default().set(kind, shelf),
            }
            source.own.retain(|_, shelves| !shelves.is_empty());
            true
        });
    }

    fn settle(&self, failure: Option<Failure>) {
        self.update(|source| {
            let changed = source.awaited.take().is_some() || source.list_failure.is_some() || failure.is_some();
            source.list_failure = failure.map(Arc::new);
            changed
        });
    }

    pub(super) async fn save(&self) {
        let mut saved = self.saved.lock().await;
        let Some(catalog) = self.current().map(|source| source.catalog.clone()) else { return };
        let (data_dir, name, now) = (self.gateway.data_dir.clone(), self.config.name.clone(), Arc::downgrade(&catalog));
        if saved.ptr_eq(&now) {
            return;
        }
        match tokio::task::spawn_blocking(move || catalog.save(&data_dir, &name)).await {
            Ok(Err(error)) => tracing::warn!(upstream = &*self.config.name, %error, "cannot save the catalog"),
            _ => *saved = now,
        }
    }

    /// `None` once a reload has replaced the upstream.
    pub(super) fn current(&self) -> Option<Arc<Source>> {
        let source = self.gateway.snapshot.load().sources.get(&self.config.name).cloned();
        source.filter(|source| Arc::ptr_eq(&source.upstream, &self.upstream))
    }

    /// `change` says whether it changed anything.
    pub(super) fn update(&self, change: impl FnOnce(&mut Source) -> bool) {
        self.gateway.update(|snapshot| {
            let source = snapshot.sources.get_mut(&self.config.name);
            let source = source.filter(|source| Arc::ptr_eq(&source.upstream, &self.upstream));
            source.is_some_and(|source| change(Arc::make_mut(source)))
        });
    }
}

/// One notification stands for both resources and their templates.
fn affected(kind: Option<ListKind>) -> impl Iterator<Item = ListKind> {
    ListKind::ALL.into_iter().filter(move |other| kind.is_none_or(|kind| kind.changed() == other.changed()))
}
