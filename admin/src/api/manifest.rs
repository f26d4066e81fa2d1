//! `/api/v1/manifest`.

use std::sync::Arc;

use axum::{Json, extract::State};

use crate::{
    List, Problem,
    auth::Administrator,
    extract::Body,
    manifest::{self, Approval, CallersTool, Review},
    state::Admin,
};

pub(super) async fn read(State(admin): State<Arc<Admin>>) -> Result<Json<Review>, Problem> {
    manifest::review(&admin.gateway).await.map(Json)
}

/// Nothing in a definition is masked here, so viewers may not read it.
pub(super) async fn listed(State(admin): State<Arc<Admin>>, _: Administrator) -> Json<List<CallersTool>> {
    Json(manifest::callers_tools(&admin.gateway).into_iter().collect())
}

pub(super) async fn approve(
    State(admin): State<Arc<Admin>>,
    by: Administrator,
    Body(approvals): Body<List<Approval>>,
) -> Result<Json<Review>, Problem> {
    manifest::approve(&admin.gateway, approvals.items, by.operator()).await?;
    manifest::review(&admin.gateway).await.map(Json)
}
