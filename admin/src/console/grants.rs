//! `/grants`.

use std::time::Duration;

use askama::Template;
use audit::{Filter, without_controls};
use axum::response::Response;
use config::{Config, Globs, Grant, KeyHash, Settings};
use gateway::{Difference, Fate, Proposal, WhatIf};
use http::StatusCode;
use serde_json::{Value, json};

use super::{
    editor::{self, Editor, Form, references},
    figures::Uses,
    page_request::{PageRequest, PageResult, SignedIn, page},
    params::{Pager, Params, is_found},
};
use crate::{
    Problem,
    auth::Administrator,
    extract::Segment,
    form::{Mistakes, sentence},
    human, insight,
    registry::{Change, Kind},
};

const PAGE: usize = 50;
/// An audit store that is down must not keep anyone from taking access away.
const MAX_REVIEW_WAIT: Duration = Duration::from_secs(10);
const LISTS: [&str; 5] = ["upstreams", "tools", "except", "prompts", "resources"];
const FORM: Form = Form {
    kind: Kind::Grant,
    fields: &[
        "access",
        "upstreams",
        "tools",
        "except",
        "prompts",
        "resources",
        "when",
        "approval",
        "approvers",
        "message",
    ],
    shown: |entry, field| match field {
        "approval" => approval_fields(entry.get("approval")).0.into(),
        "approvers" => approval_fields(entry.get("approval")).1,
        // The form's choice for reading sends nothing, as the default needs no setting.
        "access" if is_writing(entry.get("access")) => "write".into(),
        "access" => String::new(),
        _ => editor::setting(entry, field),
    },
};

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
    review: Option<Review>,
}

impl GrantForm<'_> {
    /// The form's own address. It is also the answer to a deletion that was refused.
    fn address(&self) -> String {
        self.form.saved.as_ref().map_or("/new/grant".into(), |saved| format!("/grants/{}", saved.name()))
    }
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
    let mut form = Editor::open(v, &FORM, name).await?;
    let mut review = None;
    if form.is_ready() {
        match submit(v, by, &form).await {
            Ok(Submitted::Saved(response)) => return Ok(response),
            Ok(Submitted::ToReview(it)) => review = Some(it),
            Err(mistakes) => form.mistakes = mistakes,
        }
    }
    form.mistakes.page(&GrantForm { v, form: &form, review })
}

enum Submitted {
    Saved(Response),
    ToReview(Review),
}

/// Saves the form, unless it would have decided past calls differently and that has not been shown yet.
async fn submit(v: &PageRequest, by: &Administrator, form: &Editor) -> Result<Submitted, Mistakes> {
    let patch = patch_of(v, form)?;
    let digest = KeyHash::of(json!([form.name(), patch]).to_string()).to_string();
    let only_looks = v.form.find("preview").is_some();
    if only_looks || v.form.get("reviewed") != digest {
        let previewed = form.change(patch.clone());
        let config = v.admin.registry().off_thread(move |registry| registry.preview(previewed)).await;
        let config = config.map_err(|problem| form.explain(problem))?;
        let proposal = Proposal { config, is_in_place: false, only_new: true, limit: PAGE };
        let outcome =
            tokio::time::timeout(MAX_REVIEW_WAIT, v.admin.evidence().what_if(proposal, Filter::default())).await;
        let outcome = outcome.unwrap_or_else(|_| Err(Problem::unavailable("it did not answer in time")));
        if only_looks || !outcome.as_ref().is_ok_and(|report| report.lines == 0) {
            return Ok(Submitted::ToReview(Review { outcome, digest }));
        }
    }
    form.save(v, by, patch).await.map(Submitted::Saved)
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

fn patch_of(v: &PageRequest, form: &Editor) -> Result<Settings, Mistakes> {
    let mut mistakes = form.check_name(v);
    let mut patch = form.patch(&["when", "message"], &LISTS, &mut mistakes);
    if form.values.find("upstreams").is_none() {
        mistakes.add("upstreams", "name at least one source, or enter `*` for all of them");
    }
    mistakes.check("when", patch.get("when").and_then(Value::as_str).map(config::Condition::new).transpose());
    let writes = form.values.has("access", "write");
    if writes != is_writing(form.before("access")) {
        patch.insert("access".into(), if writes { "write" } else { "read" }.into());
    }
    let approval = match form.values.get("approval") {
        "" => Value::Null,
        "administrators" => true.into(),
        _ => {
            let approvers = approvers(form);
            if approvers.is_empty() {
                mistakes.add("approvers", "name at least one group or person");
            }
            json!({ "by": approvers })
        }
    };
    if approval_fields(&approval) != approval_fields(form.before("approval")) {
        patch.insert("approval".into(), approval);
    }
    mistakes.or(patch)
}

fn is_writing(access: &Value) -> bool {
    access.as_str().is_some_and(|access| access.trim().eq_ignore_ascii_case("write"))
}

/// Commas separate names, except in a saved one and in a directory's name such as `cn=finance,ou=groups`.
fn approvers(form: &Editor) -> Vec<&str> {
    let (_, saved) = approval_fields(form.before("approval"));
    let names = form.lines("approvers").into_iter().flat_map(|line| {
        let is_one = line.contains('=') || saved.lines().any(|name| name == line);
        line.split(move |letter| letter == ',' && !is_one)
    });
    names.map(str::trim).filter(|name| !name.is_empty()).collect()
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
    let holders = references::to(&v, Kind::Grant, &name);
    if holders.is_empty() {
        return editor::apply(&v, &by, Change::Delete { kind: Kind::Grant, name, if_match: None }).await;
    }
    let holders = Vec::from_iter(holders.iter().map(|clause| sentence(clause))).join(" ");
    let detail = format!("the grant is in use, so it was not deleted. {holders} Take it away there first");
    let mut form = Editor::open(&v, &FORM, Some(name)).await?;
    form.mistakes = Problem::new(StatusCode::CONFLICT, detail).into();
    form.mistakes.page(&GrantForm { v: &v, form: &form, review: None })
}
