//! Revoked keys. The set only grows, and every replica keeps all of it in its own deny-list.

use std::sync::{Arc, Weak};

use config::{Config, DenyList, KeyHash};
use serde::{Deserialize, Serialize};

use super::{Cluster, ledger::Record};
use crate::snapshot::Snapshots;

/// Puts [`Cluster::revoked`] in force. It may block.
pub(crate) type OnRevocation = Arc<dyn Fn() + Send + Sync>;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Revoked([u8; 32]);

impl Record for Revoked {
    const TOPIC: &str = "revoked";

    fn name(&self) -> String {
        KeyHash(self.0).to_string()
    }
}

impl Cluster {
    pub fn revoked(&self) -> Vec<KeyHash> {
        self.revocations.select(|Revoked(hash)| Some(KeyHash(*hash)))
    }
}

#[derive(Default)]
pub(super) struct Revocations {
    offered: Weak<Config>,
    /// Whether the deny-list on disk lacks some, and whether that has been logged.
    is_unsaved: bool,
    has_failed: bool,
}

impl Revocations {
    pub fn offer(&mut self, cluster: &Cluster, config: &Arc<Config>) {
        if !std::mem::replace(&mut self.offered, Arc::downgrade(config)).ptr_eq(&self.offered) {
            config.revoked.iter().for_each(|hash| cluster.revocations.offer(Revoked(hash.0)));
        }
    }

    /// In memory first: a full disk must not keep a leaked key working.
    pub async fn take_up(&mut self, cluster: &Cluster, snapshots: &Arc<Snapshots>, put_in_force: &OnRevocation) {
        self.offer(cluster, &snapshots.config());
        let known = self.offered.upgrade().map_or(0, |config| config.revoked.len());
        let is_news = cluster.revocations.len() > known;
        self.is_unsaved |= is_news;
        if !self.is_unsaved {
            return;
        }
        let snapshots = snapshots.clone();
        let put_in_force = put_in_force.clone();
        let save = tokio::task::spawn_blocking(move || {
            if is_news {
                put_in_force();
            }
            let config = snapshots.config();
            let names: std::collections::HashMap<_, _> =
                config.keys.values().map(|key| (key.hash, &*key.name)).collect();
            let named = config.revoked.iter().map(|hash| (*hash, names.get(hash).copied().unwrap_or_default()));
            DenyList::new(&config.server.data_dir).extend(named)
        });
        let Ok(saved) = save.await else { return };
        if let (Err(error), false) = (&saved, self.has_failed) {
            tracing::error!(%error, "another replica's revocation is in force here, but not yet on disk");
        }
        self.is_unsaved = saved.is_err();
        self.has_failed = saved.is_err();
    }
}
