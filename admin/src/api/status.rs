//! `/healthz`, `/readyz`, `/metrics` and `/api/v1/status`.

use std::sync::Arc;

use axum::{Json, extract::State, response::IntoResponse};
use http::{HeaderMap, StatusCode, header};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::openapi::described::GatewayStatus;
use crate::{Problem, state::Admin};

/// The gateway's state.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Status {
    /// The MCP endpoint's URL: `server.public_url`, or else where it listens.
    pub url: String,
    /// Whether faults may be added.
    pub chaos: bool,
    /// Patterns and argument names in the configuration that fit no known tool.
    #[serde(default)]
    pub unmatched: Vec<String>,
    #[serde(flatten)]
    #[schema(value_type = GatewayStatus, inline)]
    pub gateway: gateway::Status,
}

fn push_warning(push: &audit::PushStatus) -> Option<String> {
    let rows = |rows: u64| crate::human::count(rows as usize, "row");
    let lag = format!("{} behind, by {} s", rows(push.waiting_rows), push.lag_seconds);
    match &push.error {
        Some(error) => Some(format!("the audit push fails, and is {lag}: {error}")),
        None if push.lag_seconds >= audit::PushStatus::WARNING_LAG_SECONDS => Some(format!("the audit push is {lag}")),
        None => {
            (push.skipped_rows > 0).then(|| format!("the audit push skipped {}: see the log", rows(push.skipped_rows)))
        }
    }
}

impl Status {
    /// What needs an operator's attention, one message each. Only the one about the configuration has several lines.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let gateway = &self.gateway;
        let audit = &self.gateway.audit;
        let own = [
            audit.refusing.map(|why| format!("calls are refused, as {why}")),
            audit.store_error.as_ref().map(|error| format!("rows are not reaching the store: {error}")),
            audit.retention_error.as_ref().map(|error| format!("`audit.retention` is not in force: {error}")),
            audit.push.as_ref().and_then(push_warning),
            audit.disk_low.then(|| "the disk is nearly full: add space, or set `audit.retention`".into()),
            (audit.damaged > 0).then(|| "part of the audit journal was damaged and set aside: see the log".into()),
            audit.last_incident.as_ref().map(|what| format!("earlier, {what}")),
            gateway.manifest.error.as_ref().map(|error| format!("every tool is withheld: {error}")),
        ];
        let config =
            gateway.config_error.as_ref().map(|error| format!("the configuration file is not in force\n{error}"));
        let upstreams = gateway.upstreams.iter();
        let rejected = upstreams.flat_map(|source| source.rejected.iter().map(|why| format!("{}: {why}", source.name)));
        let mended = gateway.upstreams.iter().filter(|source| !source.mended.is_empty()).map(|source| {
            let definitions = crate::human::count(source.mended.len(), "invalid definition");
            let places = source.mended.join("; ");
            format!("{}: {definitions} mended: {}", source.name, crate::human::shortened(&places, 200))
        });
        let waiting = gateway.upstreams.iter().filter(|source| !source.not_approved.is_empty()).map(|source| {
            let names = Vec::from_iter(source.not_approved.iter().map(String::as_str)).join(", ");
            let tools = crate::human::count(source.not_approved.len(), "tool");
            let names = crate::human::shortened(&names, 200);
            format!("{}: {tools} withheld until `toolweir manifest approve`: {names}", source.name)
        });
        let slow = gateway.upstreams.iter().filter(|source| source.writes_wait).map(|source| {
            let advice = "raise `concurrent_writes` if the server is safe with several, or name its `read_tools`";
            format!("{}: writes wait long for their turn: {advice}", source.name)
        });
        let damaged = gateway.upstreams.iter().filter(|source| source.hints_distrusted).map(|source| {
            let advice = "review them with `toolweir manifest approve`, or name its `read_tools`";
            format!("{}: its saved catalog was damaged, so its tools count as write tools: {advice}", source.name)
        });
        let cluster = gateway.cluster.iter().flat_map(cluster_warnings);
        own.into_iter()
            .flatten()
            .chain(gateway.store.iter().flat_map(store_warnings))
            .chain(cluster)
            .chain(gateway.stored_key_problems.iter().cloned())
            .chain(rejected)
            .chain(mended)
            .chain(waiting)
            .chain(self.unmatched.iter().cloned())
            .chain(slow)
            .chain(damaged)
            .map(audit::without_controls)
            .chain(config)
    }
}

/// What is wrong with the store, one message each.
pub fn store_warnings(store: &store::Status) -> impl Iterator<Item = String> + use<> {
    let down = store.error.as_ref().map(|cause| {
        format!(
            "the store is out of reach ({cause}). Calls go on with what was last read from it; nobody can sign in, and \
             no stored key can change, until it is back"
        )
    });
    let unreadable = (store.unreadable > 0).then(|| {
        format!(
            "the store has {} that no configured key opens: add the old key to `store.previous_keys`, or run \
             `toolweir store rekey --discard-unreadable`",
            crate::human::count(store.unreadable, "record")
        )
    });
    down.into_iter().chain(unreadable)
}

fn cluster_warnings(cluster: &gateway::ClusterStatus) -> impl Iterator<Item = String> {
    let down = cluster.error.as_ref().map(|cause| {
        format!(
            "Valkey is out of reach ({cause}). Calls go on under each replica's own rate limits, and faults and \
             revocations reach the other replicas when it is back"
        )
    });
    let skewed: Vec<_> = cluster.skewed().map(|it| format!("{} ({})", it.node, it.differs.join(", "))).collect();
    let skew = (!skewed.is_empty())
        .then(|| format!("replicas differ from this one: {}", crate::human::shortened(&skewed.join(", "), 300)));
    let twins = cluster.replicas.windows(2).find(|pair| pair[0].node == pair[1].node).map(|pair| {
        format!("several replicas are named {}: give each its own `audit.node`, to tell their rows apart", pair[0].node)
    });
    [down, skew, twins].into_iter().flatten()
}

impl Admin {
    /// The gateway's status, with its endpoint's URL and whether chaos mode is on.
    pub fn status(&self) -> Status {
        let config = self.gateway.config();
        let url = config.server.public_url.as_ref().map_or_else(|| self.endpoints().mcp, ToString::to_string);
        Status { url, chaos: config.chaos.enabled, unmatched: self.gateway.lints(), gateway: self.gateway.status() }
    }
}

pub(super) async fn read(State(admin): State<Arc<Admin>>) -> Json<Status> {
    Json(admin.status())
}

pub(super) async fn health() -> &'static str {
    "ok\n"
}

pub(super) async fn readiness(State(admin): State<Arc<Admin>>) -> Result<&'static str, Problem> {
    let not_ready = || Problem::unavailable("the gateway is not ready for calls");
    admin.gateway.is_ready().then_some("ok\n").ok_or_else(not_ready)
}

/// It needs no token, so on loopback it checks `Host`: a foreign name is a web page that has pointed its domain at us.
pub(super) async fn metrics(State(admin): State<Arc<Admin>>, headers: HeaderMap) -> Result<impl IntoResponse, Problem> {
    let config = admin.gateway.config();
    let public = config.admin.public_url.as_deref().and_then(|url| url.split_once("://")).map(|(_, host)| host);
    let is_known = |host: &http::HeaderValue| {
        host.to_str().is_ok_and(|host| config.server.is_known_host(host) || Some(host) == public)
    };
    if config.admin.listen.ip().to_canonical().is_loopback() && !headers.get_all(header::HOST).iter().all(is_known) {
        let detail = "this `Host` is not the gateway's: ask for localhost, or add the name to `server.allowed_hosts`";
        return Err(Problem::new(StatusCode::FORBIDDEN, detail));
    }
    Ok(([(header::CONTENT_TYPE, gateway::METRICS_TYPE)], admin.gateway.metrics()))
}
