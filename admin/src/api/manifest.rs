//! `/api/v1/manifest`.

use std::sync::Arc;

use axum::{Json, extract::State};

use crate::{
    List, Problem,
    auth::Administrator,
    extract::Body,
    manifest::{self, Approval, Review},
    state::Admin,
};

pub(super) async fn read(State(admin): State<Arc<Admin>>) -> Result<Json<Review>, Problem> {
    manifest::review(&admin.gateway).await.map(Json)
}

pub(super) async fn approve(
    State(admin): State<Arc<Admin>>,
    by: Administrator,
    Body(approvals): Body<List<Approval>>,
) -> Result<Json<Review>, Problem> {
    manifest::approve(&admin.gateway, approvals.items, by.operator()).await?;
    manifest::review(&admin.gateway).await.map(Json)
}
