//! `/api/v1/approvals`.

use std::sync::Arc;

use approvals::{Decider, Request};
use axum::{Extension, Json, extract::State};

use crate::{
    List, Problem,
    auth::{Administrator, Role},
    extract::{MaybeBody, Pairs, Segment},
    inbox::{ApprovalDecision, ApprovalRequest},
    state::Admin,
};

/// Each item may hold 64 KiB of arguments, and costs a look in the database.
const MAX_LIMIT: usize = 100;

type App = State<Arc<Admin>>;
type One = Result<Json<ApprovalRequest>, Problem>;

fn decider(role: Role) -> Option<Decider<'static>> {
    (role == Role::Admin).then_some(Decider::AdminToken)
}

/// Sorts as the list does, so requests that come and go between two pages shift nothing.
fn cursor_of(request: &Request) -> String {
    format!("{:020}{}", request.created.as_nanosecond(), request.id)
}

pub(super) async fn list(
    State(admin): App,
    Extension(role): Extension<Role>,
    Pairs(pairs): Pairs,
) -> Result<Json<List<ApprovalRequest>>, Problem> {
    let (mut status, mut after, mut limit) = ("pending".to_owned(), "", MAX_LIMIT);
    for (name, value) in pairs.iter().filter(|(_, value)| !value.is_empty()) {
        match name.as_str() {
            "status" => status = value.trim().to_ascii_lowercase(),
            "cursor" => after = value,
            "limit" => {
                let given = value.trim().parse().ok().filter(|limit| (1..=MAX_LIMIT).contains(limit));
                limit =
                    given.ok_or_else(|| Problem::bad_request(format_args!("`limit` must be from 1 to {MAX_LIMIT}")))?;
            }
            _ => return Err(Problem::bad_request("this list takes only `status`, `limit` and `cursor`")),
        }
    }
    if status != "all" && !approvals::State::NAMES.contains(&&*status) {
        return Err(Problem::bad_request(format_args!("`status` must be all, {}", approvals::State::NAMES.join(", "))));
    }
    let mut requests = admin.approval_requests(decider(role)).await?;
    requests.retain(|request| (status == "all" || request.state.name() == status) && *cursor_of(request) > *after);
    let next = (requests.len() > limit).then(|| cursor_of(&requests[limit - 1]));
    let mut items = Vec::new();
    for request in requests.iter().take(limit) {
        items.push(admin.with_details(request, decider(role)).await?);
    }
    Ok(Json(List { items, next }))
}

pub(super) async fn read(State(admin): App, Extension(role): Extension<Role>, Segment(id): Segment) -> One {
    admin.approval_request(&id, decider(role)).await.map(Json)
}

pub(super) async fn decide<const APPROVES: bool>(
    State(admin): App,
    by: Administrator,
    Segment(id): Segment,
    MaybeBody(body): MaybeBody<ApprovalDecision>,
) -> One {
    let reason = body.and_then(|body| body.reason).unwrap_or_default();
    admin.decide(&id, (None, by.operator()), APPROVES, &reason).await.map(Json)
}
