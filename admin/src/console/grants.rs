//! `/grants`.

use std::time::Duration;

use askama::Template;
use audit::{Filter, without_controls};
use axum::response::Response;
use config::{Config, Globs, Grant, KeyHash, Settings};
use gateway::{Difference, Fate, Proposal, WhatIf};
use serde_json::{Value, json};

use super::{
    editor::{self, Editor},
    figures::Uses,
    page_request::{PageRequest, PageResult, SignedIn, page, page_with_problem},
    params::{Pager, Params, is_found},
};
use crate::{
    Problem,
    auth::Administrator,
    extract::Segment,
    human, insight,
    registry::{Change, Kind},
};

const PAGE: usize = 50;
/// An audit store that is down must not keep anyone from taking access away.
const MAX_REVIEW_WAIT: Duration = Duration::from_secs(10);
const LISTS: [&str; 5] = ["upstreams", "tools", "except", "prompts", "resources"];

/// What a grant covers, in one line.
pub(super) fn scope(grant: &Grant) -> String {
    let list = |globs: &Globs| globs.patterns().join(", ");
    let kinds = [("tools", &grant.tools), ("prompts", &grant.prompts), ("resources", &grant.resources)];
    let named = kinds.iter().filter(|(_, globs)| !globs.is_empty());
    let what = if kinds.iter().all(|(_, globs)| list(globs) == "*") {
        "everything".into()
    } else {
        named.map(|(kind, globs)| format!("{kind} {}", list(globs))).collect::<Vec<_>>().join("; ")
    };
    let sources = Some(list(&grant.upstreams)).filter(|sources| sources != "*").unwrap_or("every source".into());
    let except = if grant.except.is_empty() { String::new() } else { format!(", except {}", list(&grant.except)) };
    let approval = grant.approval.as_ref().map(|by| format!(", once approved by {by}")).unwrap_or_default();
    format!(
        "{what} on {sources}{except}{}{approval}",
        if grant.when.is_some() { ", if its condition holds" } else { "" }
    )
}

#[derive(Template)]
#[template(path = "grants.html")]
struct Grants<'a> {
    v: &'a PageRequest,
    config: &'a Config,
    grants: Vec<&'a Grant>,
    /// About names that fit no known tool.
    warnings: Vec<String>,
    uses: Uses,
    pager: Pager,
}

impl Grants<'_> {
    fn holders(&self, grant: &Grant) -> String {
        human::count(self.config.keys.values().filter(|key| key.grants.contains(&grant.name)).count(), "key")
    }
}

pub(super) async fn list(v: SignedIn) -> PageResult {
    let uses = v.admin.console.figures.last_used(&v.admin.store).await;
    let config = v.admin.gateway.config();
    let mut grants: Vec<_> = config.grants.values().map(|grant| &**grant).collect();
    grants.retain(|grant| is_found(v.query.get("q"), &[&grant.name]));
    let pager = Pager::cut(&mut grants, PAGE, &v.path, &v.query, "page");
    page(&Grants { v: &v, config: &config, grants, warnings: v.admin.gateway.lints(), uses, pager })
}

#[derive(Template)]
#[template(path = "grant_form.html")]
struct GrantForm<'a> {
    v: &'a PageRequest,
    form: &'a Editor,
    problem: Option<&'a Problem>,
    review: Option<Review>,
}

/// What the form would have made of past calls.
struct Review {
    outcome: Result<WhatIf, Problem>,
    /// Of the change that was reviewed. Any other is reviewed afresh.
    digest: String,
}

pub(super) async fn add(v: SignedIn, by: Administrator) -> PageResult {
    respond(&v, &by, None).await
}

pub(super) async fn edit(v: SignedIn, by: Administrator, Segment(name): Segment) -> PageResult {
    respond(&v, &by, Some(name)).await
}

async fn respond(v: &PageRequest, by: &Administrator, name: Option<String>) -> PageResult {
    let mut form = Editor::open(v, Kind::Grant, name).await?;
    let (mut problem, mut review) = (None, None);
    if v.form.find("csrf").is_some() {
        match submit(v, by, &form).await {
            Ok(Submitted::Saved(response)) => return Ok(response),
            Ok(Submitted::ToReview(it)) => review = Some(it),
            Err(mistake) => problem = Some(mistake),
        }
    } else {
        let (kind, approvers) = approval_fields(form.before("approval"));
        form.values = form.values.with("approval", kind).with("approvers", approvers);
    }
    page_with_problem(problem.as_ref(), &GrantForm { v, form: &form, problem: problem.as_ref(), review })
}

enum Submitted {
    Saved(Response),
    ToReview(Review),
}

/// Saves the form, unless it would have decided past calls differently and that has not been shown yet.
async fn submit(v: &PageRequest, by: &Administrator, form: &Editor) -> Result<Submitted, Problem> {
    let patch = patch_of(form)?;
    let digest = KeyHash::of(json!([form.name(), patch]).to_string()).to_string();
    let change = form.change(patch);
    let only_looks = v.form.find("preview").is_some();
    if only_looks || v.form.get("reviewed") != digest {
        let previewed = change.clone();
        let config = v.admin.registry().off_thread(move |registry| registry.preview(previewed)).await?;
        let proposal = Proposal { config, is_in_place: false, only_new: true, limit: PAGE };
        let outcome =
            tokio::time::timeout(MAX_REVIEW_WAIT, v.admin.evidence().what_if(proposal, Filter::default())).await;
        let outcome = outcome.unwrap_or_else(|_| Err(Problem::unavailable("it did not answer in time")));
        if only_looks || !outcome.as_ref().is_ok_and(|report| report.lines == 0) {
            return Ok(Submitted::ToReview(Review { outcome, digest }));
        }
    }
    editor::apply(v, by, change).await.map(Submitted::Saved)
}

/// The class that colours a line of a review.
fn tone(line: &Difference) -> &'static str {
    match line.would_be {
        Some(Fate::Denied) => "bad",
        Some(Fate::Allowed) => "good",
        Some(Fate::Held) | None => "warn",
    }
}

fn rows_link(line: &Difference) -> String {
    let Difference { key, actor, upstream, tool, .. } = line;
    let link = Params::default().with("key", key.as_deref().unwrap_or_default());
    let link = link.with("actor", actor.as_deref().unwrap_or_default()).with("upstream", upstream).with("tool", tool);
    link.with("since", insight::WHAT_IF_SINCE).at("/logs")
}

fn patch_of(form: &Editor) -> Result<Settings, Problem> {
    let mut patch = form.patch(&["access", "when", "message"], &LISTS)?;
    let approval = match form.values.get("approval") {
        "" => Value::Null,
        "administrators" => true.into(),
        _ => json!({ "by": form.lines("approvers") }),
    };
    if approval_fields(&approval) != approval_fields(form.before("approval")) {
        patch.insert("approval".into(), approval);
    }
    Ok(patch)
}

/// A grant's `approval` as the form has it: the choice, and the approvers' lines.
fn approval_fields(approval: &Value) -> (&'static str, String) {
    match approval {
        Value::Bool(true) => ("administrators", String::new()),
        Value::Object(_) => ("named", editor::shown(&approval["by"])),
        _ => ("", String::new()),
    }
}

pub(super) async fn delete(v: SignedIn, by: Administrator, Segment(name): Segment) -> PageResult {
    editor::apply(&v, &by, Change::Delete { kind: Kind::Grant, name, if_match: None }).await
}
