//! Ends the upstream sessions and children of people who are signed out, on whichever replica that was done.

use std::sync::Arc;

use people::Person;
use store::{Changes, Record, Store};
use tokio::runtime::Handle;

use crate::snapshot::Snapshots;

/// It works for as long as it is kept.
pub(super) struct SignOuts {
    snapshots: Arc<Snapshots>,
    store: Store,
    /// Where the requests go that end sessions.
    runtime: Handle,
}

impl SignOuts {
    pub fn follow(snapshots: Arc<Snapshots>, store: Store) -> Arc<Self> {
        let this = Arc::new(Self { snapshots, store, runtime: Handle::current() });
        this.store.watch(&this, |this, changes| this.take_up(changes));
        this
    }

    fn take_up(&self, changes: &Changes) {
        let snapshot = self.snapshots.load_full();
        let (Changes::These(changes), Some(oauth)) = (changes, &snapshot.config.oauth) else { return };
        let _runtime = self.runtime.enter();
        for subject in changes.iter().filter(|change| change.kind == Person::KIND).map(|change| &change.id) {
            if self.store.peek::<Person>(subject).is_ok_and(|found| found.is_none_or(|it| it.record.has_lapsed)) {
                let caller = policy::bearer_id(&oauth.trust.issuer, subject);
                snapshot.sources.values().for_each(|source| source.upstream.dismiss(&caller));
            }
        }
    }
}
