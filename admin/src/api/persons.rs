//! `/api/v1/people`.

use std::sync::Arc;

use axum::{Json, extract::State};

use crate::{
    List, Problem,
    auth::Administrator,
    extract::{Pairs, Segment},
    persons::{PersonDetails, PersonSummary, SignedOut},
    state::Admin,
};

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;

type App = State<Arc<Admin>>;

/// The cursor is the last subject of the page before, so people who come and go meanwhile shift nobody.
pub(super) async fn list(State(admin): App, Pairs(pairs): Pairs) -> Result<Json<List<PersonSummary>>, Problem> {
    let (mut typed, mut after, mut limit) = ("", "", DEFAULT_LIMIT);
    for (name, value) in pairs.iter().filter(|(_, value)| !value.is_empty()) {
        match name.as_str() {
            "q" => typed = value.trim(),
            "cursor" => after = value,
            "limit" => {
                let given = value.trim().parse().ok().filter(|limit| (1..=MAX_LIMIT).contains(limit));
                limit =
                    given.ok_or_else(|| Problem::bad_request(format_args!("`limit` must be from 1 to {MAX_LIMIT}")))?;
            }
            _ => return Err(Problem::bad_request("this list takes only `q`, `limit` and `cursor`")),
        }
    }
    let found = admin.find_people(typed).await?;
    let rest = &found[found.partition_point(|person| *person.subject <= *after)..];
    let next = (rest.len() > limit).then(|| rest[limit - 1].subject.clone());
    Ok(Json(List { items: admin.summaries(&rest[..rest.len().min(limit)]), next }))
}

pub(super) async fn read(State(admin): App, Segment(subject): Segment) -> Result<Json<PersonDetails>, Problem> {
    admin.person_details(&subject).await.map(Json)
}

pub(super) async fn sign_out(
    State(admin): App,
    by: Administrator,
    Segment(subject): Segment,
) -> Result<Json<SignedOut>, Problem> {
    admin.sign_out(by.operator(), subject).await.map(Json)
}
