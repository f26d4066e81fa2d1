//! The gateway's state, for operators.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use config::{Access, Name};
use jiff::Timestamp;
use mcp::{ListKind, Revision};
use policy::{Faults, Kind};
use serde::{Deserialize, Serialize};

use crate::{client::Quotas, cluster::ClusterStatus, snapshot::Source};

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
    /// `None` unless the configuration uses the store.
    #[serde(default)]
    pub store: Option<store::Status>,
    /// The store's keys that are not in force, or only in part, each with the reason.
    #[serde(default)]
    pub stored_key_problems: Vec<String>,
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
    /// Definitions that are served with a defect mended, each with the place.
    #[serde(default)]
    pub mended: Vec<String>,
    /// The tools that wait for approval.
    #[serde(default)]
    pub not_approved: BTreeSet<String>,
    /// Tools that say that they only read, and count as write all the same. By their own names and those on `/mcp`.
    #[serde(default)]
    pub overruled: Vec<String>,
    /// Tools that count as read only because `read_tools` names them: each one's own name, and its name on `/mcp`.
    #[serde(default)]
    pub read_tools: BTreeMap<String, Option<String>>,
    /// Whether writes have lately waited long for their turn.
    #[serde(default)]
    pub writes_wait: bool,
    /// Whether its saved catalog was damaged, so that no read-only hint is trusted.
    #[serde(default)]
    pub hints_distrusted: bool,
    pub calls: usize,
    pub queued: usize,
    pub sessions: usize,
    /// For a child process: `off`, `unavailable`, or `on` and what it limits, as in `on, no network`.
    #[serde(default)]
    pub sandbox: Option<String>,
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
    /// Calls that wait for a person's approval.
    #[serde(default)]
    pub held: usize,
    pub buffered_bytes: usize,
}

impl Load {
    pub(super) fn of(quotas: &Quotas) -> Self {
        Self {
            connections: quotas.connections.used(),
            calls: quotas.calls.used(),
            streams: quotas.streams.used(),
            parked: quotas.parked.used(),
            held: quotas.held.used(),
            buffered_bytes: quotas.buffered.used(),
        }
    }
}

impl UpstreamStatus {
    pub(super) fn of(source: &Source, faults: &Faults) -> Self {
        let health = source.health(faults);
        let lists = ListKind::ALL.iter().filter_map(|kind| source.catalog.lists.get(*kind));
        let tool_lists = source.lister.tool_lists();
        let tools = tool_lists.iter().flat_map(|list| &list.items);
        let named = tools.clone().filter(|it| !it.read_only_hint && it.kind == Kind::Tool { access: Access::Read });
        let overruled = tools.filter(|it| it.read_only_hint && it.kind == Kind::Tool { access: Access::Write });
        Self {
            name: source.name().clone(),
            status: health.status,
            since: health.since.try_into().unwrap_or_default(),
            cause: health.cause,
            protocol: health.revision,
            tools: tool_lists.first().map_or(0, |tools| tools.items.len()),
            rejected: lists.clone().flat_map(|list| list.rejected.clone()).chain(source.upstream.left_out()).collect(),
            mended: lists.flat_map(|list| list.mended()).collect(),
            not_approved: tool_lists.iter().flat_map(|list| list.withheld()).collect(),
            overruled: overruled
                .flat_map(|it| [&it.name].into_iter().chain(&it.exposed))
                .map(|it| it.to_string())
                .collect(),
            read_tools: named.map(|it| (it.name.to_string(), it.exposed.as_deref().map(Into::into))).collect(),
            writes_wait: source.upstream.have_writes_waited(),
            hints_distrusted: source.catalog.has_lost_history && source.catalog.approved.is_none(),
            calls: health.calls,
            queued: health.queued,
            sessions: health.sessions,
            sandbox: match &source.config.transport {
                config::Transport::Stdio(child) => Some(sandbox::describe(child)),
                config::Transport::Http(_) => None,
            },
        }
    }
}
