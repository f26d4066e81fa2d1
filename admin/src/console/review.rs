//! `/review`: the changes that wait for approval, and what the scan finds.

use askama::Template;
use policy::manifest::{Change, Finding, Grade, Severity, visible};

use super::{
    page_request::{PageRequest, PageResult, SignedIn, page},
    params::Pager,
};
use crate::{
    Problem,
    auth::Administrator,
    human,
    manifest::{self, Approval},
};

const PAGE: usize = 25;

#[derive(Template)]
#[template(path = "review.html")]
struct Review<'a> {
    v: &'a PageRequest,
    locked: bool,
    /// One page of the pending changes. Without a lock it is all of them: the first approval must cover every tool.
    changes: Vec<Change>,
    change_pages: Option<Pager>,
    findings: Vec<Finding>,
    finding_pages: Pager,
}

/// A form's name for exactly the definition that is shown.
fn approval(change: &Change) -> String {
    let upstream = change.upstream.clone();
    let tool = change.tool.clone();
    let approval = Approval { upstream, tool, digest: change.digest.map(|digest| digest.to_string()) };
    serde_json::to_string(&approval).unwrap_or_default()
}

fn grade_tone(grade: &Grade) -> &'static str {
    match grade {
        Grade::Compatible => "good",
        Grade::Review => "warn",
        Grade::Breaking => "bad",
    }
}

pub(super) fn severity_tone(severity: &Severity) -> &'static str {
    match severity {
        Severity::Low => "quiet",
        Severity::Medium => "warn",
        Severity::High => "bad",
    }
}

pub(super) async fn show(v: SignedIn) -> PageResult {
    let manifest::Review { locked, items: mut changes, mut findings, .. } = manifest::review(&v.admin.gateway).await?;
    if let Some(source) = v.query.find("source") {
        changes.retain(|change| !locked || change.upstream == source);
        findings.retain(|finding| finding.upstream == source);
    }
    let change_pages = locked.then(|| Pager::cut(&mut changes, PAGE, &v.path, &v.query, "page"));
    let finding_pages = Pager::cut(&mut findings, PAGE, &v.path, &v.query, "finding_page");
    page(&Review { v: &v, locked, changes, change_pages, findings, finding_pages })
}

pub(super) async fn approve(v: SignedIn, by: Administrator) -> PageResult {
    let approvals: Result<Vec<Approval>, _> = v.form.all("change").map(serde_json::from_str).collect();
    let approvals = approvals.map_err(Problem::bad_request)?;
    let count = human::count(approvals.len(), "tool");
    manifest::approve(&v.admin.gateway, approvals, by.operator()).await?;
    v.finish("/review", format!("Approved {count}."))
}
