//! `/api/v1/audit`.

use std::sync::Arc;

use audit::{Page, Query, Row, Stats, StatsQuery, Tail};
use axum::{Json, extract::State};

use crate::{
    Problem,
    extract::{Pairs, Segment},
    state::Admin,
};

pub(super) async fn query(State(admin): State<Arc<Admin>>, Pairs(pairs): Pairs) -> Result<Json<Page>, Problem> {
    Ok(Json(admin.store.query(&Query::from_pairs(pairs)?).await?))
}

pub(super) async fn read(State(admin): State<Arc<Admin>>, Segment(id): Segment) -> Result<Json<Row>, Problem> {
    admin.audit_row(&id).await.map(Json)
}

pub(super) async fn stats(State(admin): State<Arc<Admin>>, Pairs(pairs): Pairs) -> Result<Json<Stats>, Problem> {
    Ok(Json(admin.store.stats(&StatsQuery::from_pairs(pairs)?).await?))
}

pub(super) async fn tail(State(admin): State<Arc<Admin>>, Pairs(pairs): Pairs) -> Result<Json<Tail>, Problem> {
    Ok(Json(admin.store.tail(&Query::from_pairs(pairs)?).await?))
}
