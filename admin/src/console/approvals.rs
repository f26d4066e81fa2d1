//! `/approvals`: the calls that wait for a person.

use approvals::{Decider, State};
use askama::Template;

use super::{
    page_request::{PageRequest, PageResult, SignedIn, page},
    params::Pager,
};
use crate::{
    auth::Administrator,
    extract::Segment,
    inbox::{ApprovalRequest, in_browser},
};

const PAGE: usize = 50;

fn decider(v: &PageRequest) -> Option<Decider<'_>> {
    v.is_admin().then(|| v.user.person.as_ref().map_or(Decider::AdminToken, in_browser))
}

#[derive(Template)]
#[template(path = "approvals.html")]
struct Inbox<'a> {
    v: &'a PageRequest,
    pending: Vec<ApprovalRequest>,
    pager: Pager,
    /// The latest, newest first.
    decided: Vec<ApprovalRequest>,
}

pub(super) async fn list(v: SignedIn) -> PageResult {
    let requests = v.admin.approval_requests(decider(&v)).await?;
    let (mut pending, mut decided): (Vec<_>, Vec<_>) =
        requests.iter().partition(|it| matches!(it.state, State::Pending));
    let pager = Pager::cut(&mut pending, PAGE, &v.path, &v.query, "page");
    decided.sort_unstable_by_key(|request| std::cmp::Reverse(request.state.decision().map(|decision| decision.time)));
    let [pending, decided] =
        [pending, decided].map(|list| list.into_iter().take(PAGE).map(|it| v.admin.summary(it, decider(&v))).collect());
    page(&Inbox { v: &v, pending, pager, decided })
}

#[derive(Template)]
#[template(path = "approval.html")]
struct One<'a> {
    v: &'a PageRequest,
    request: ApprovalRequest,
}

pub(super) async fn show(v: SignedIn, Segment(id): Segment) -> PageResult {
    page(&One { v: &v, request: v.admin.approval_request(&id, decider(&v)).await? })
}

pub(super) async fn decide<const APPROVES: bool>(v: SignedIn, by: Administrator, Segment(id): Segment) -> PageResult {
    let by = (v.user.person.as_ref(), by.operator());
    let request = v.admin.decide(&id, by, APPROVES, v.form.get("reason")).await?;
    v.finish("/approvals", format!("{}: {}.", request.status, request.headline()))
}
