//! `/review`: the changes that wait for approval, and what the scan finds.

use std::{cmp::Reverse, collections::HashMap};

use askama::Template;
use policy::manifest::{Change, Detail, Finding, Grade, Severity, visible};

use super::{
    page_request::{PageRequest, PageResult, SignedIn, page},
    params::Pager,
    word_diff::{self, Marked},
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
    changes: Vec<Pending<'a>>,
    change_pages: Option<Pager>,
    /// How many changes the source's filter hides.
    elsewhere: usize,
    findings: Vec<&'a Finding>,
    finding_pages: Pager,
}

impl Review<'_> {
    /// What to know before approving all of `changes`.
    fn warning(&self) -> Option<String> {
        let suspects = self.changes.iter().filter(|pending| !pending.findings.is_empty()).count();
        (suspects > 0).then(|| format!("The scan has findings in {suspects} of them."))
    }
}

/// A change, with what the scan finds in its tool, worst first.
struct Pending<'a> {
    change: Change,
    findings: Vec<&'a Finding>,
}

/// The value before and after. Where there are both, the words that differ are marked.
fn marked(detail: &Detail) -> [Option<Marked>; 2] {
    match [&detail.before, &detail.after] {
        [Some(before), Some(after)] => word_diff::mark(before, after).map(Some),
        values => values.map(|value| Some(vec![(false, value.clone()?)])),
    }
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
    let manifest::Review { locked, items, findings, .. } = manifest::review(&v.admin.gateway).await?;
    let mut by_tool = HashMap::<_, Vec<_>>::new();
    for finding in &findings {
        by_tool.entry((finding.upstream.clone(), finding.tool.clone())).or_default().push(finding);
    }
    let with_findings = |change: Change| {
        let findings = by_tool.get(&(change.upstream.clone(), change.tool.clone())).cloned().unwrap_or_default();
        Pending { change, findings }
    };
    let mut changes: Vec<_> = items.into_iter().map(with_findings).collect();
    changes.sort_by_key(|pending| Reverse(pending.findings.first().map(|worst| worst.detection.severity)));
    let mut findings = Vec::from_iter(&findings);
    let unfiltered = changes.len();
    if let Some(source) = v.query.find("source") {
        changes.retain(|pending| !locked || pending.change.upstream == source);
        findings.retain(|finding| finding.upstream == source);
    }
    let elsewhere = unfiltered - changes.len();
    let change_pages = locked.then(|| Pager::cut(&mut changes, PAGE, &v.path, &v.query, "page"));
    let finding_pages = Pager::cut(&mut findings, PAGE, &v.path, &v.query, "finding_page");
    page(&Review { v: &v, locked, changes, change_pages, elsewhere, findings, finding_pages })
}

pub(super) async fn approve(v: SignedIn, by: Administrator) -> PageResult {
    let approvals: Result<Vec<Approval>, _> = v.form.all("change").map(serde_json::from_str).collect();
    let approvals = approvals.map_err(Problem::bad_request)?;
    let count = human::count(approvals.len(), "tool");
    manifest::approve(&v.admin.gateway, approvals, by.operator()).await?;
    v.finish(&v.query.at("/review"), format!("Approved {count}."))
}
