//! The one owner of an upstream's lists: it decides when to fetch them, and nothing else changes them. Each upstream
//! has its own [`Lister`], so a slow one delays no other.

mod own;
mod personal;
mod schedule;

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use arc_swap::ArcSwap;
use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};
use mcp::ListKind;
use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::{sync::oneshot, time::Instant};
use upstream::{AccountBook, Failure, Owner, SetupError, Upstream};

use self::{
    own::OwnLists,
    schedule::{Kinds, Schedule},
};
use crate::{
    catalog::{About, Approved, Catalog, List},
    client::{CallerId, Client},
};

/// Bounds the work that an upstream can cause by announcing changes without pause.
const BETWEEN_LISTINGS: Duration = Duration::from_millis(50);
/// How long an upstream whose tools are known still counts as starting, for its other lists to come.
const OTHER_LISTS_WITHIN: Duration = Duration::from_secs(2);

/// What a [`Lister`] tells those who read its lists.
pub(crate) enum Change {
    /// [`Lister::catalog`] is a new one.
    Catalog,
    /// An attempt to list the tools has ended, either way.
    Settled,
    /// Only this caller's own lists have changed.
    OwnLists(CallerId),
}

pub(crate) type Publish = Box<dyn Fn(&Lister, Change) + Send + Sync>;

pub(crate) struct Lister {
    pub upstream: Arc<Upstream>,
    pub schedule: Arc<Schedule>,
    catalog: ArcSwap<Catalog>,
    /// Held while any list changes, a caller's own included, so that each is checked against the latest lock.
    editing: Mutex<()>,
    own: OwnLists,
    /// Why the last attempt to list the tools failed, if it did.
    failure: Mutex<Option<Failure>>,
    publish: Publish,
    data_dir: PathBuf,
    /// What is on disk. Held while saving, so that an older catalog cannot overwrite a newer one.
    saved: tokio::sync::Mutex<Weak<Catalog>>,
    is_replaced: AtomicBool,
}

impl Lister {
    /// Makes the upstream too, and reaches nothing until [`Lister::run`].
    pub fn new(
        upstream: &Arc<config::Upstream>,
        config: &config::Config,
        book: Option<AccountBook>,
        catalog: Arc<Catalog>,
        publish: Publish,
    ) -> Result<Self, SetupError> {
        let schedule = Arc::new(Schedule::default());
        let notified = schedule.clone();
        let upstream = Upstream::new(upstream.clone(), &config.limits, book, move |notice| notified.note(notice))?;
        if let Some(about) = catalog.about.as_ref().filter(|about| !about.revision.is_modern() && !about.is_pinned) {
            upstream.recall_legacy(about.server_info.as_ref().map(|info| info.get().into()));
        }
        Ok(Self {
            upstream,
            schedule,
            // One of its two files may be missing, so a catalog that knows of write tools is saved once in any case.
            saved: if catalog.seen_writing.is_empty() { Arc::downgrade(&catalog) } else { Weak::new() }.into(),
            catalog: catalog.into(),
            editing: Mutex::new(()),
            own: OwnLists::default(),
            failure: None.into(),
            publish,
            data_dir: config.server.data_dir.clone(),
            is_replaced: false.into(),
        })
    }

    /// Fetches what is stale, one fetch at a time for each session, for as long as it is polled.
    pub async fn run(&self) {
        let mut stale = HashMap::<Option<Owner>, Kinds>::new();
        let mut busy = HashSet::new();
        let mut ended = Vec::new();
        let mut fetches = FuturesUnordered::new();
        loop {
            for (owner, kinds) in stale.extract_if(|owner, _| busy.insert(owner.clone())) {
                fetches.push(self.refresh(owner, kinds));
            }
            // A fetch that is under way could put the lists back.
            ended
                .extract_if(.., |owner: &mut Owner| !busy.contains(&Some(owner.clone())))
                .for_each(|it| self.forget(&it));
            tokio::select! {
                work = self.schedule.next(&self.upstream) => {
                    work.stale.into_iter().for_each(|(owner, kinds)| stale.entry(owner).or_default().extend(kinds));
                    ended.extend(work.ended);
                }
                Some(owner) = fetches.next() => drop(busy.remove(&owner)),
            }
        }
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.load_full()
    }

    /// The list of the client's own session, where that differs from the catalog's.
    pub fn own_list(&self, kind: ListKind, client: &Client<'_>) -> Option<Arc<List>> {
        if self.own_list_changes() == 0 {
            return None;
        }
        let capabilities = client.capabilities_for(self.upstream.config());
        self.own.get(&self.upstream.owner_of(client.peer(&capabilities))?, kind)
    }

    /// How often any caller's own list has changed. While this stands still, nobody need look theirs up again.
    pub fn own_list_changes(&self) -> u64 {
        self.own.changes()
    }

    /// The catalog's tools, or at a personal upstream those that were listed last. Then each different list of a caller's.
    pub fn tool_lists(&self) -> Vec<Arc<List>> {
        let common = self.catalog().lists.get(ListKind::Tools).cloned().or_else(|| self.own.last_tools.lock().clone());
        let mut seen = HashSet::new();
        common.into_iter().chain(self.own.tools()).filter(|list| seen.insert(list.digest)).collect()
    }

    pub fn tools_failure(&self) -> Option<Failure> {
        self.failure.lock().clone()
    }

    /// Why the caller has no list of this kind.
    pub fn absence(&self, kind: ListKind, caller: &str) -> Failure {
        let failure = self.failure_for(caller).or_else(|| self.tools_failure()).or_else(|| self.schedule.failure(kind));
        failure.unwrap_or_else(|| Failure::unreachable("it has not answered yet")).not_run()
    }

    /// Checks every list of tools against what the lock now approves. It publishes nothing, so that the caller can put
    /// all upstreams' catalogs in one snapshot.
    pub fn approve(&self, approved: Approved) {
        self.review(|catalog| catalog.approved = approved);
    }

    /// Takes another replica's word that these have been seen as write tools.
    pub fn add_writers(&self, tools: Vec<Box<str>>) {
        self.review(|catalog| Arc::make_mut(&mut catalog.seen_writing).extend(tools));
        (self.publish)(self, Change::Catalog);
    }

    /// A reload has made a successor, whose saved catalog this one must not overwrite.
    pub fn mark_replaced(&self) {
        self.is_replaced.store(true, Relaxed);
    }

    pub fn is_replaced(&self) -> bool {
        self.is_replaced.load(Relaxed)
    }

    fn review(&self, change: impl FnOnce(&mut Catalog)) {
        let _editing = self.editing.lock();
        let mut catalog = Catalog::clone(&self.catalog());
        change(&mut catalog);
        catalog.reviews += 1;
        // Callers with the same list go on sharing it.
        let mut reviewed = HashMap::new();
        let mut review = |tools: &Arc<List>| {
            reviewed.entry(tools.digest).or_insert_with(|| tools.reviewed(self.upstream.config(), &catalog)).clone()
        };
        self.own.replace_tools(&mut review);
        let common = catalog.lists.get(ListKind::Tools).map(review);
        catalog.lists.set(ListKind::Tools, common);
        self.catalog.store(Arc::new(catalog));
    }

    /// Fetches the lists of a caller's own session, or with no `owner` the catalog's. One that fails stays as it was.
    async fn refresh(&self, owner: Option<Owner>, kinds: Kinds) -> Option<Owner> {
        let started = Instant::now();
        match &owner {
            None if self.upstream.config().lists_by_caller() => {}
            None => self.refresh_catalog(&kinds).await,
            Some(owner) => {
                for &kind in &kinds {
                    if let Ok(listing) = self.upstream.list(kind, Some(owner)).await {
                        self.store(kind, Some(owner), listing.items);
                    }
                }
            }
        }
        self.schedule.taken_in(owner.as_ref(), &kinds, started);
        self.save().await;
        tokio::time::sleep(BETWEEN_LISTINGS).await;
        owner
    }

    async fn refresh_catalog(&self, kinds: &Kinds) {
        match self.upstream.describe().await {
            Ok(description) => self.describe(About::from(&*description)),
            Err(failure) => return self.settle(Some(failure)),
        }
        let list = |kind: ListKind| async move {
            let listed = self.upstream.list(kind, None).await;
            self.schedule.plan_next(kind, &listed);
            let failure = listed.map(|listing| self.store(kind, None, listing.items)).err()?;
            tracing::warn!(upstream = &*self.upstream.config().name, %failure, "{} failed", kind.method().as_str());
            Some(failure)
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

    fn describe(&self, about: About) {
        let about = About { is_pinned: self.upstream.config().protocol.is_some(), ..about };
        let text = |about: &About| serde_json::to_string(about).ok();
        self.edit(|catalog| {
            let has_changed = catalog.about.as_deref().and_then(text) != text(&about);
            catalog.set_about(Arc::new(about));
            has_changed
        });
    }

    fn store(&self, kind: ListKind, owner: Option<&Owner>, definitions: Vec<Box<RawValue>>) {
        let config = self.upstream.config();
        let catalog = self.catalog();
        let digest = List::digest_of(&definitions);
        let common = catalog.lists.get(kind).map(|list| list.digest);
        if owner.and_then(|owner| self.own.get(owner, kind)).map(|list| list.digest).or(common) == Some(digest) {
            return;
        }
        let index = || {
            let list = List::new(kind, definitions, config, &catalog);
            list.rejected.iter().take(20).for_each(|why| tracing::warn!(upstream = &*config.name, "left out: {why}"));
            list.mended().take(20).for_each(|what| tracing::warn!(upstream = &*config.name, "mended: {what}"));
            list.log_withheld(&config.name);
            Arc::new(list)
        };
        // A caller whose list is the catalog's needs none of its own.
        let mut list = (common != Some(digest)).then(|| self.own.with_digest(kind, digest).unwrap_or_else(index));
        self.edit(|catalog| {
            let mut has_changed = owner.is_none();
            if let Some(tools) = list.as_mut().filter(|_| kind == ListKind::Tools) {
                *tools = tools.reviewed(config, catalog);
                has_changed |= catalog.note_writers(tools);
            }
            match owner {
                None => catalog.lists.set(kind, list),
                Some(owner) => {
                    if kind == ListKind::Tools && config.lists_by_caller() {
                        *self.own.last_tools.lock() = list.clone();
                    }
                    self.own.set(owner, kind, list);
                }
            }
            has_changed
        });
        owner.inspect(|owner| (self.publish)(self, Change::OwnLists(owner.caller.clone())));
    }

    /// Drops the lists of a session that has ended.
    fn forget(&self, owner: &Owner) {
        if self.own.remove(owner) {
            (self.publish)(self, Change::OwnLists(owner.caller.clone()));
        }
    }

    fn settle(&self, failure: Option<Failure>) {
        *self.failure.lock() = failure;
        (self.publish)(self, Change::Settled);
    }

    /// Publishes a changed copy of the catalog, if `change` says that it changed anything.
    fn edit(&self, change: impl FnOnce(&mut Catalog) -> bool) {
        let _editing = self.editing.lock();
        let mut catalog = Catalog::clone(&self.catalog());
        if change(&mut catalog) {
            self.catalog.store(Arc::new(catalog));
            (self.publish)(self, Change::Catalog);
        }
    }

    async fn save(&self) {
        let mut saved = self.saved.lock().await;
        let catalog = self.catalog();
        let current = Arc::downgrade(&catalog);
        if saved.ptr_eq(&current) || self.is_replaced() {
            return;
        }
        let data_dir = self.data_dir.clone();
        let name = self.upstream.config().name.clone();
        match tokio::task::spawn_blocking(move || catalog.save(&data_dir, &name)).await {
            Ok(Err(error)) => {
                tracing::warn!(upstream = &*self.upstream.config().name, %error, "cannot save the catalog")
            }
            _ => *saved = current,
        }
    }
}
