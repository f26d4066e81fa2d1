//! `/api/v1/faults`.

use std::sync::Arc;

use axum::{Json, extract::State, response::IntoResponse};
use http::{StatusCode, header};
use policy::{FaultId, FaultSpec, LiveFault};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::{
    List, Problem,
    auth::Administrator,
    extract::{Body, Segment},
    human,
    state::Admin,
};

/// A live fault: its settings, with defaults filled in, and how far it has got.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = Fault)]
pub struct FaultStatus {
    #[schema(value_type = String)]
    pub id: FaultId,
    #[serde(flatten)]
    #[schema(inline)]
    pub spec: FaultSpec,
    pub hits: u64,
    pub time_left_ms: u64,
}

/// Text for the tables of commands and the console.
impl FaultStatus {
    /// The patterns for the upstream, the tool and the key.
    pub fn targets(&self) -> [&str; 3] {
        [&self.spec.upstream, &self.spec.tool, &self.spec.key].map(|glob| glob.as_deref().unwrap_or("*"))
    }

    /// The hits so far, as `3`, or as `3/10` if the fault has a count.
    pub fn hit_count(&self) -> String {
        self.spec.count.map_or_else(|| self.hits.to_string(), |count| format!("{}/{count}", self.hits))
    }

    /// The time until it expires, such as `4m30s`.
    pub fn time_left(&self) -> String {
        human::micros(self.time_left_ms.saturating_mul(1000))
    }

    /// The settings that have no column of their own in a table of faults, as `name=value` words.
    pub fn settings(&self) -> String {
        let FaultSpec { jitter, probability, .. } = self.spec;
        let is_random = jitter.is_some_and(|jitter| !jitter.is_zero()) || probability.is_some_and(|p| p < 1.0);
        let spec = serde_json::to_value(&self.spec).unwrap_or_default();
        let shown = spec.as_object().into_iter().flatten().filter(|(name, _)| match name.as_str() {
            "kind" | "upstream" | "tool" | "key" | "count" | "ttl" => false,
            "probability" | "seed" => is_random,
            _ => true,
        });
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        shown.map(|(name, value)| format!("{name}={}", text(value))).collect::<Vec<_>>().join(" ")
    }
}

/// A warning, if a fault's `pattern` matches none of the `names` of what `noun` stands for.
pub fn unmatched_selector<'a>(noun: &str, pattern: &str, names: impl Iterator<Item = &'a str>) -> Option<String> {
    let globs = config::Globs::new([pattern]).ok()?;
    let names: Vec<_> = names.map(|name| (!globs.matches(name)).then_some(name)).collect::<Option<_>>()?;
    let hint = config::closest(pattern, names).map(|name| format!(" Did you mean `{name}`?")).unwrap_or_default();
    Some(format!("no {noun} matches `{pattern}`, so that fault strikes nothing.{hint}"))
}

impl From<LiveFault> for FaultStatus {
    fn from(LiveFault { id, spec, hits, time_left }: LiveFault) -> Self {
        Self { id, spec, hits, time_left_ms: time_left.as_millis() as u64 }
    }
}

pub(super) async fn list(State(admin): State<Arc<Admin>>) -> Json<List<FaultStatus>> {
    Json(admin.gateway.chaos.list().into_iter().map(FaultStatus::from).collect())
}

pub(super) async fn read(State(admin): State<Arc<Admin>>, Segment(id): Segment) -> Result<Json<FaultStatus>, Problem> {
    let fault = admin.gateway.chaos.list().into_iter().find(|fault| *fault.id == id);
    fault.map(|fault| Json(fault.into())).ok_or_else(not_live)
}

pub(super) async fn add(
    State(admin): State<Arc<Admin>>,
    by: Administrator,
    Body(spec): Body<FaultSpec>,
) -> Result<impl IntoResponse, Problem> {
    let fault = FaultStatus::from(admin.gateway.chaos.add(spec, by.operator()).await?);
    Ok((StatusCode::CREATED, [(header::LOCATION, format!("/api/v1/faults/{}", fault.id))], Json(fault)))
}

pub(super) async fn remove(
    State(admin): State<Arc<Admin>>,
    by: Administrator,
    Segment(id): Segment,
) -> Result<StatusCode, Problem> {
    let removed = admin.gateway.chaos.remove(Some(&id), by.operator()).await;
    if removed.is_empty() { Err(not_live()) } else { Ok(StatusCode::NO_CONTENT) }
}

pub(super) async fn clear(State(admin): State<Arc<Admin>>, by: Administrator) -> StatusCode {
    admin.gateway.chaos.remove(None, by.operator()).await;
    StatusCode::NO_CONTENT
}

fn not_live() -> Problem {
    Problem::not_found("no live fault has that id: it may have expired or used up its count")
}
