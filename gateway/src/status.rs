//! The gateway's state, for operators.

use std::{collections::BTreeSet, sync::Arc, time::Instant};

use config::{Access, Name};
use jiff::Timestamp;
use mcp::{ListKind, Revision};
use policy::Kind;
use serde::{Deserialize, Serialize};
use upstream::FailureKind;

use crate::{ClusterStatus, Gateway, snapshot::Source};

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    pub node: Arc<str>,
    pub ready: bool,
    pub config_digest: Arc<str>,
    /// Why the file as it stands is not in force.
    pub config_error: Option<String>,
    #[serde(default)]
    pub manifest: ManifestStatus,
    pub upstreams: Vec<UpstreamStatus>,
    pub load: Load,
    pub faults: usize,
    pub audit: audit::Status,
    /// `None` for a gateway that runs alone.
    #[serde(default)]
    pub cluster: Option<ClusterStatus>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct UpstreamStatus {
    pub name: Name,
    pub status: upstream::Status,
    pub since: Timestamp,
    pub cause: Option<String>,
    pub protocol: Option<Revision>,
    pub tools: usize,
    /// Definitions that are not served, each with its reason.
    pub rejected: Vec<String>,
    /// The tools that wait for approval.
    #[serde(default)]
    pub not_approved: BTreeSet<String>,
    /// Tools that say that they only read, and count as write all the same. By their own names and those on `/mcp`.
    #[serde(default)]
    pub overruled: Vec<String>,
    pub calls: usize,
    pub queued: usize,
    pub sessions: usize,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ManifestStatus {
    /// Whether tools need approval.
    pub locked: bool,
    /// Why `toolweir.lock` is unusable, which withholds every tool.
    pub error: Option<String>,
}

/// What counts against `[limits]`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Load {
    pub connections: usize,
    pub calls: usize,
    pub streams: usize,
    pub parked: usize,
    pub buffered_bytes: usize,
}

impl Gateway {
    pub fn status(&self) -> Status {
        let (snapshot, quotas, now) = (self.snapshot.load(), &self.quotas, Instant::now());
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            node: snapshot.config.audit.node.clone(),
            ready: self.is_ready(),
            config_digest: snapshot.config.digest.clone(),
            config_error: self.reloader.error(),
            manifest: ManifestStatus { locked: snapshot.lock.is_on(), error: snapshot.lock.error.clone() },
            upstreams: snapshot.sources.values().map(|source| self.status_of(source, now)).collect(),
            load: Load {
                connections: quotas.connections.used(),
                calls: quotas.calls.used(),
                streams: quotas.streams.used(),
                parked: quotas.parked.used(),
                buffered_bytes: quotas.buffered.used(),
            },
            faults: self.faults().len(),
            audit: self.audit.status(),
            cluster: self.cluster.as_ref().map(|cluster| cluster.status(self)),
        }
    }

    fn status_of(&self, source: &Source, now: Instant) -> UpstreamStatus {
        let (health, shelves) = (self.health_of(source, now), &source.catalog.shelves);
        UpstreamStatus {
            name: source.name().clone(),
            status: health.status,
            since: health.since.try_into().unwrap_or_default(),
            cause: health.cause,
            protocol: health.revision,
            tools: shelves.get(ListKind::Tools).map_or(0, |tools| tools.entries.len()),
            rejected: ListKind::ALL
                .iter()
                .filter_map(|kind| shelves.get(*kind))
                .flat_map(|shelf| shelf.rejected.clone())
                .collect(),
            not_approved: source.tool_shelves().flat_map(|shelf| shelf.withheld()).collect(),
            overruled: (source.tool_shelves().flat_map(|shelf| &shelf.entries))
                .filter(|tool| tool.read_only_hint && matches!(tool.kind, Kind::Tool { access: Access::Write }))
                .flat_map(|tool| std::iter::once(&tool.name).chain(&tool.exposed).map(|name| name.to_string()))
                .collect(),
            calls: health.calls,
            queued: health.queued,
            sessions: health.sessions,
        }
    }

    /// An upstream that answers health checks is still down if it will not list its tools, or if a fault drops it for all.
    pub(crate) fn health_of(&self, source: &Source, now: Instant) -> upstream::Health {
        use upstream::Status::{Connecting, Ready, Unauthorized, Unreachable};
        let mut health = source.upstream.health();
        if let Some(since) = self.faults.outage_since(source.name(), now).filter(|_| health.status != Unreachable) {
            (health.status, health.since, health.cause) = (Unreachable, since, Some("an injected fault".into()));
        } else if let (Ready, Some(failure)) = (health.status, &source.list_failure) {
            health.status = if failure.kind == FailureKind::Unauthorized { Unauthorized } else { Unreachable };
            health.cause = Some(format!("tools/list failed: {failure}"));
        } else if health.status == Ready && source.awaited.is_some() {
            health.status = Connecting;
        }
        health
    }
}
