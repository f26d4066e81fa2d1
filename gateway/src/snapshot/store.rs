//! Holds the snapshot in force, and wakes those callers whom a new one concerns.

use std::sync::Arc;

use arc_swap::{ArcSwap, Guard};
use config::{Config, Name};
use dashmap::DashMap;
use foldhash::HashSet;
use jiff::Timestamp;
use parking_lot::Mutex;
use policy::{Caller, FaultKind, Faults};
use store::Changes;
use tokio::sync::watch;

use super::{Snapshot, Source};
use crate::{
    client::CallerId,
    listing::{Change, Lister, Publish},
};

pub(crate) struct Snapshots {
    current: ArcSwap<Snapshot>,
    /// Held by whoever makes the next snapshot. Requests never take it.
    updating: Mutex<()>,
    /// Two tokens of one subject have the same id, and may have different grants.
    watchers: DashMap<CallerId, Vec<Watcher>, foldhash::fast::RandomState>,
}

struct Watcher {
    caller: Arc<Caller>,
    signal: watch::Sender<()>,
}

impl Snapshots {
    pub fn new(first: Snapshot) -> Self {
        Self { current: ArcSwap::from_pointee(first), updating: Mutex::new(()), watchers: DashMap::default() }
    }

    /// For a quick look. What is kept across a wait comes from [`Snapshots::load_full`].
    pub fn load(&self) -> Guard<Arc<Snapshot>> {
        self.current.load()
    }

    pub fn load_full(&self) -> Arc<Snapshot> {
        self.current.load_full()
    }

    pub fn config(&self) -> Arc<Config> {
        self.load().config.clone()
    }

    /// Signals each change to the caller's credential or grants, to an upstream that it reaches, or to its own lists.
    pub fn watch(&self, caller: &Arc<Caller>) -> watch::Receiver<()> {
        let mut watchers = self.watchers.entry(caller.id.clone()).or_default();
        if let Some(watcher) = watchers.iter().rfind(|watcher| Arc::ptr_eq(&watcher.caller, caller)) {
            return watcher.signal.subscribe();
        }
        let (signal, changes) = watch::channel(());
        watchers.push(Watcher { caller: caller.clone(), signal });
        changes
    }

    /// Wakes the watchers that `is_concerned` picks, and forgets those that have left.
    pub fn wake(&self, is_concerned: impl Fn(&Arc<Caller>) -> bool) {
        self.watchers.retain(|_, watchers| {
            watchers.retain(|watcher| !watcher.signal.is_closed());
            watchers.iter().filter(|it| is_concerned(&it.caller)).for_each(|it| it.signal.send_replace(()));
            !watchers.is_empty()
        });
    }

    /// Wakes the people whose records in the store have changed, since their tools come and go with their accounts.
    pub fn wake_owners(self: &Arc<Self>, changes: &Changes) {
        let owners: Option<HashSet<_>> = match changes {
            _ if !self.load().has_personal => return,
            Changes::All => None,
            Changes::These(changes) => Some(changes.iter().map(|change| &*change.owner).collect()),
        };
        self.wake(|caller| {
            caller.person().is_some_and(|it| owners.as_ref().is_none_or(|owners| owners.contains(&**it)))
        });
    }

    pub fn forget_closed_watchers(&self) {
        self.wake(|_| false);
    }

    /// Publishes a new snapshot, if `change` says that it changed anything.
    pub fn update(&self, change: impl FnOnce(&mut Snapshot) -> bool) {
        let _updating = self.updating.lock();
        let before = self.load_full();
        let mut after = Snapshot::clone(&before);
        if !change(&mut after) {
            return;
        }
        after.is_settling = after.sources.values().any(|source| source.awaited.is_some());
        after.has_personal = after.sources.values().any(|source| source.config.is_personal());
        let changed = changed_sources(&before, &after);
        let hides_otherwise = before.hiding.as_ref().map(|it| it.1) != after.hiding.as_ref().map(|it| it.1);
        let lists_differ = hides_otherwise || !changed.is_empty();
        if lists_differ {
            after.merged_lists = Arc::default();
        }
        let policy = after.policy.clone();
        self.current.store(Arc::new(after));
        if lists_differ || !Arc::ptr_eq(&policy, &before.policy) {
            let now = Timestamp::now();
            self.wake(|caller| match (before.policy.refresh(caller, now), policy.refresh(caller, now)) {
                (Ok(was), Ok(is)) if !hides_otherwise && was.view() == is.view() && was.expires == is.expires => {
                    changed.iter().any(|upstream| is.reaches(upstream))
                }
                _ => true,
            });
        }
    }

    /// Hidden tools show in lists, so a change among the faults may need a new snapshot.
    pub fn show_faults(&self, faults: &Arc<Faults>) {
        self.update(|snapshot| {
            let generation = faults.generation();
            let live = faults.list(std::time::Instant::now());
            let hides = live.iter().any(|fault| fault.spec.kind == FaultKind::HideTool);
            std::mem::replace(&mut snapshot.hiding, hides.then(|| (faults.clone(), generation))).is_some() || hides
        });
    }

    /// Where a [`Lister`] reports its changes.
    pub fn publisher(self: &Arc<Self>) -> Publish {
        let snapshots = Arc::downgrade(self);
        Box::new(move |lister, change| snapshots.upgrade().into_iter().for_each(|it| it.apply(lister, &change)))
    }

    fn apply(&self, lister: &Lister, change: &Change) {
        if let Change::OwnLists(caller) = change {
            let watchers = self.watchers.get(caller);
            return watchers.iter().flat_map(|all| all.iter()).for_each(|watcher| watcher.signal.send_replace(()));
        }
        self.update(|snapshot| {
            // A reload may have replaced the upstream since.
            let source = snapshot.sources.get_mut(&lister.upstream.config().name);
            let Some(source) = source.filter(|source| std::ptr::eq(&*source.lister, lister)) else { return false };
            let source = Arc::make_mut(source);
            if let Change::Settled = change {
                return source.awaited.take().is_some();
            }
            source.catalog = lister.catalog();
            true
        });
    }
}

/// The upstreams that were added, removed or replaced, that have ended their start, or that list something else.
fn changed_sources(before: &Snapshot, after: &Snapshot) -> Vec<Name> {
    let is_alike = |was: &Source, is: &Source| {
        Arc::ptr_eq(&was.lister, &is.lister) && was.awaited == is.awaited && was.catalog.lists_like(&is.catalog)
    };
    let changed =
        after.sources.iter().filter(|(name, is)| !before.sources.get(*name).is_some_and(|was| is_alike(was, is)));
    let removed = before.sources.keys().filter(|name| !after.sources.contains_key(*name));
    changed.map(|(name, _)| name).chain(removed).cloned().collect()
}

#[cfg(test)]
mod tests {
    use config::{Globs, Grant, Key, KeyHash, Stdio, Transport};
    use policy::Policy;

    use super::*;

    /// Each key has a grant on the upstream of its own name.
    fn policy_of(keys: &[&str]) -> Arc<Policy> {
        let mut config = Config::default();
        for name in keys.iter().copied().map(Name::from) {
            let grant = Grant { name: name.clone(), upstreams: Globs::new([&*name]).unwrap(), ..Grant::default() };
            let key =
                Key { name: name.clone(), hash: KeyHash::of(&*name), grants: vec![name.clone()], ..Key::default() };
            config.grants.insert(name.clone(), grant.into());
            config.keys.insert(name, key.into());
        }
        Policy::new(&config, None).into()
    }

    #[test]
    fn a_change_costs_only_the_callers_whom_it_concerns() {
        let snapshots =
            Arc::new(Snapshots::new(Snapshot { policy: policy_of(&["ann", "bob"]), ..Snapshot::default() }));
        let config = Arc::new(config::Upstream::new("ann", Transport::Stdio(Stdio::default())));
        let lister =
            Arc::new(Lister::new(&config, &Config::default(), None, Arc::default(), snapshots.publisher()).unwrap());
        let upstream = lister.upstream.clone();
        let source = Source {
            config,
            upstream,
            lister: lister.clone(),
            catalog: Arc::default(),
            awaited: None,
            in_use: Arc::default(),
        };
        snapshots.update(|it| it.sources.insert("ann".into(), source.into()).is_none());

        let callers = ["ann", "bob"].map(|name| snapshots.load().policy.key(name).unwrap().clone());
        let set_keys =
            |keys| snapshots.update(|it| !Arc::ptr_eq(&std::mem::replace(&mut it.policy, policy_of(keys)), &it.policy));
        // Who is woken, and whether the cached lists are kept.
        let effect = |change: &dyn Fn()| {
            let watchers = callers.each_ref().map(|caller| snapshots.watch(caller));
            let cache = snapshots.load().merged_lists.clone();
            change();
            (watchers.map(|it| it.has_changed().unwrap()), Arc::ptr_eq(&cache, &snapshots.load().merged_lists))
        };
        assert_eq!(effect(&|| set_keys(&["ann", "bob", "cat"])), ([false, false], true));
        assert_eq!(
            effect(&|| snapshots.apply(&lister, &Change::OwnLists(callers[1].id.clone()))),
            ([false, true], true)
        );
        assert_eq!(effect(&|| lister.add_writers(vec!["put".into()])), ([true, false], false));
        assert_eq!(effect(&|| set_keys(&["ann"])), ([false, true], true));
    }
}
