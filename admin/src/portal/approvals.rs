//! `/me/approvals/ID`: one request, for its approvers and for the person whose call it is.

use askama::Template;
use axum::response::{IntoResponse, Redirect};
use gateway::Operator;
use people::Site;

use super::{
    trouble::{Page, page},
    visit::Visit,
};
use crate::{
    extract::Segment,
    inbox::{ApprovalRequest, in_browser},
};

const MOST_SHOWN: usize = 100;

#[derive(Template)]
#[template(path = "portal/approval.html")]
struct One<'a> {
    v: &'a Visit,
    site: &'a Site,
    request: ApprovalRequest,
}

/// The oldest of the undecided requests that the person may see. `None` while the store is down.
pub(super) async fn pending(v: &Visit) -> Option<Vec<ApprovalRequest>> {
    let by = Some(in_browser(&v.person));
    let requests = v.admin.approval_requests(by).await.ok()?;
    let pending = requests.iter().filter(|request| matches!(request.state, approvals::State::Pending));
    Some(pending.take(MOST_SHOWN).map(|request| v.admin.summary(request, by)).collect())
}

pub(super) async fn show(Segment(id): Segment, v: Visit) -> Page {
    let request = v.admin.approval_request(&id, Some(in_browser(&v.person))).await?;
    page(&One { v: &v, site: v.site(), request })
}

pub(super) async fn decide<const APPROVES: bool>(Segment(id): Segment, v: Visit) -> Page {
    let by = Operator { actor: &v.person.subject, address: &v.visitor.address };
    let request = v.admin.decide(&id, (Some(&v.person), by), APPROVES, v.form.get("reason")).await?;
    Ok(Redirect::to(&v.site().url(&format!("/me/approvals/{}", request.id))).into_response())
}
