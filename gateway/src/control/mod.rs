//! What operators see and change. Nothing here is on a request's path.

mod explain;
mod fixed;
mod history;
mod lint;
pub mod manifest;
mod metrics;
mod reload;
mod sign_outs;
mod status;
pub mod stored_keys;
mod view;

use std::sync::Arc;

use config::Config;
use tokio::sync::watch;

pub use self::{
    explain::{ExplainError, Explained, Who, explain},
    lint::lint,
    metrics::METRICS_TYPE,
    reload::{Reloaded, Reloader, SetupError},
    status::{Load, ManifestStatus, Status, UpstreamStatus},
    view::{Holder, ListedTool, Reach, View},
};
pub(crate) use self::{history::History, lint::Lints};
use crate::{
    chaos::Chaos,
    client::Quotas,
    cluster::Cluster,
    inbox::Inbox,
    listener::Tls,
    record::ChangeLog,
    snapshot::{Lifecycle, Snapshots},
    telemetry::Telemetry,
};

/// A running gateway, as the admin API reaches it.
pub struct Control {
    pub chaos: Arc<Chaos>,
    pub inbox: Arc<Inbox>,
    pub reloader: Arc<Reloader>,
    pub changes: ChangeLog,
    pub store: store::Store,
    pub(crate) snapshots: Arc<Snapshots>,
    pub(crate) lifecycle: Arc<Lifecycle>,
    pub(crate) quotas: Arc<Quotas>,
    pub(crate) telemetry: Arc<Telemetry>,
    pub(crate) cluster: Option<Arc<Cluster>>,
    pub(crate) lints: Lints,
}

impl Control {
    /// The configuration in force.
    pub fn config(&self) -> Arc<Config> {
        self.snapshots.config()
    }

    /// The catalog in force, and who may call what.
    pub fn view(&self) -> View {
        View(self.snapshots.load_full())
    }

    /// The admin listener's certificate, which follows its files.
    pub fn admin_tls(&self) -> watch::Receiver<Option<Arc<Tls>>> {
        self.reloader.admin_tls.subscribe()
    }

    /// `None` unless people sign in through the gateway.
    pub fn people(&self) -> Option<Arc<people::People>> {
        self.snapshots.load().people.clone()
    }

    /// What `/readyz` says.
    pub fn is_ready(&self) -> bool {
        self.lifecycle.is_ready()
    }

    pub fn status(&self) -> Status {
        let snapshot = self.snapshots.load();
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            node: snapshot.config.audit.node.clone(),
            ready: self.is_ready(),
            config_digest: snapshot.config.digest.clone(),
            config_error: self.reloader.error(),
            manifest: ManifestStatus { locked: snapshot.lock.is_on(), error: snapshot.lock.error.clone() },
            upstreams: snapshot.sources.values().map(|source| UpstreamStatus::of(source, &self.chaos.faults)).collect(),
            load: Load::of(&self.quotas),
            faults: self.chaos.list().len(),
            audit: self.changes.audit.status(),
            cluster: self.cluster.as_ref().map(|cluster| cluster.status(&snapshot, &self.lifecycle)),
            store: self.store.status(),
            stored_key_problems: snapshot.config.stored_key_problems.clone(),
        }
    }

    /// Each replica's name and its running calls, this one first. They are `None` where they are not known.
    pub fn running(&self) -> Vec<(Arc<str>, Option<audit::Running>)> {
        let own = (self.config().audit.node.clone(), self.changes.audit.running());
        [own].into_iter().chain(self.cluster.iter().flat_map(|cluster| cluster.running_elsewhere())).collect()
    }

    /// The page of `/metrics`. It names upstreams, but no caller, key, tool or address.
    pub fn metrics(&self) -> String {
        self.forget_removed_upstreams();
        metrics::page(&self.status(), &self.inbox, self.telemetry.meters.sum(), self.lifecycle.started)
    }

    /// What each enabled upstream was last seen to list, withheld tools included.
    pub fn offers(&self) -> Vec<manifest::Offer> {
        self.snapshots.load_full().sources.values().map(|source| manifest::Offer::of(source)).collect()
    }

    /// In a cluster, returns once the other replicas have had the time to take up what has changed on this one. False
    /// if Valkey is out of reach, and they will hear when it is back.
    pub async fn spread(&self) -> bool {
        match &self.cluster {
            Some(cluster) => cluster.spread().await,
            None => true,
        }
    }

    pub(crate) fn forget_removed_upstreams(&self) {
        let snapshot = self.snapshots.load();
        self.telemetry.meters.retain(|name| snapshot.sources.contains_key(name));
    }

    /// A warning for each name in the grants that fits nothing which the upstreams list.
    pub fn lints(&self) -> Vec<String> {
        self.lints.of(&self.snapshots.load_full())
    }
}
