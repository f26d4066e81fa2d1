//! `/api/v1/audit`.

use std::sync::Arc;

use audit::{Filter, Page, Query, Row, Stats, StatsQuery, Tail};
use axum::{Extension, Json, extract::State};
use config::Settings;
use gateway::{LastUsed, Proposal, Unused, WhatIf};

use crate::{
    Problem,
    auth::Role,
    extract::{Body, Pairs, Segment},
    insight,
    problem::blocking,
    state::Admin,
};

pub(super) async fn query(
    State(admin): State<Arc<Admin>>,
    Extension(role): Extension<Role>,
    Pairs(pairs): Pairs,
) -> Result<Json<Page>, Problem> {
    Ok(Json(admin.log(role).query(&Query::from_pairs(pairs)?).await?))
}

pub(super) async fn read(
    State(admin): State<Arc<Admin>>,
    Extension(role): Extension<Role>,
    Segment(id): Segment,
) -> Result<Json<Row>, Problem> {
    admin.audit_row(role, &id).await.map(Json)
}

pub(super) async fn stats(
    State(admin): State<Arc<Admin>>,
    Extension(role): Extension<Role>,
    Pairs(pairs): Pairs,
) -> Result<Json<Stats>, Problem> {
    Ok(Json(admin.log(role).stats(&StatsQuery::from_pairs(pairs)?).await?))
}

pub(super) async fn tail(
    State(admin): State<Arc<Admin>>,
    Extension(role): Extension<Role>,
    Pairs(pairs): Pairs,
) -> Result<Json<Tail>, Problem> {
    Ok(Json(admin.log(role).tail(&Query::from_pairs(pairs)?).await?))
}

/// Room for a file with 100,000 keys.
const MAX_PROPOSAL: usize = 32 << 20;

pub(super) async fn what_if(
    State(admin): State<Arc<Admin>>,
    Extension(role): Extension<Role>,
    Pairs(mut pairs): Pairs,
    Body(proposed): Body<Settings, MAX_PROPOSAL>,
) -> Result<Json<WhatIf>, Problem> {
    let mut take = |name: &str| pairs.extract_if(.., |pair| pair.0 == name).last().map(|(_, value)| value);
    let only_new = take("only_new").map_or(Ok(false), |flag| flag.to_ascii_lowercase().parse());
    let only_new = only_new.map_err(|_| Problem::bad_request("`only_new`: expected true or false"))?;
    let limit = take("limit").map_or(Ok(100), |limit| limit.parse());
    let limit = limit.map_err(|_| Problem::bad_request("`limit`: expected a number"))?;
    let filter = Filter::from_pairs(pairs)?;
    let evidence = insight::Evidence { log: admin.log(role), ..admin.evidence() };
    let current = evidence.config.clone();
    let config = blocking(move || insight::with_access_of(&current, proposed)).await?;
    evidence.what_if(Proposal { config, is_in_place: false, only_new, limit }, filter).await.map(Json)
}

pub(super) async fn unused(State(admin): State<Arc<Admin>>, Pairs(pairs): Pairs) -> Result<Json<Unused>, Problem> {
    if pairs.iter().any(|(name, _)| name != "since" && name != "tz") {
        return Err(Problem::bad_request("this takes only `since` and `tz`: a filter would hide what is used"));
    }
    let since = insight::default_since(&mut Filter::from_pairs(pairs)?, insight::UNUSED_SINCE)?;
    admin.evidence().unused(since).await.map(Json)
}

pub(super) async fn last_used(State(admin): State<Arc<Admin>>) -> Result<Json<LastUsed>, Problem> {
    Ok(Json(LastUsed::from(&admin.store.latest().await?)))
}
