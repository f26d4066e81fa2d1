//! `/grants`.

use askama::Template;
use config::{Config, Globs, Grant};
use serde_json::{Value, json};

use super::{
    editor::{self, Editor},
    page_request::{PageRequest, PageResult, SignedIn, page, page_with_problem},
    params::{Pager, is_found},
};
use crate::{
    Problem,
    auth::Administrator,
    extract::Segment,
    human,
    registry::{Change, Kind},
};

const PAGE: usize = 50;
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
    pager: Pager,
}

impl Grants<'_> {
    fn holders(&self, grant: &Grant) -> String {
        human::count(self.config.keys.values().filter(|key| key.grants.contains(&grant.name)).count(), "key")
    }
}

pub(super) async fn list(v: SignedIn) -> PageResult {
    let config = v.admin.gateway.config();
    let mut grants: Vec<_> = config.grants.values().map(|grant| &**grant).collect();
    grants.retain(|grant| is_found(v.query.get("q"), &[&grant.name]));
    let pager = Pager::cut(&mut grants, PAGE, &v.path, &v.query, "page");
    page(&Grants { v: &v, config: &config, grants, warnings: v.admin.gateway.lints(), pager })
}

#[derive(Template)]
#[template(path = "grant_form.html")]
struct GrantForm<'a> {
    v: &'a PageRequest,
    form: &'a Editor,
    problem: Option<&'a Problem>,
}

pub(super) async fn add(v: SignedIn, by: Administrator) -> PageResult {
    respond(&v, &by, None).await
}

pub(super) async fn edit(v: SignedIn, by: Administrator, Segment(name): Segment) -> PageResult {
    respond(&v, &by, Some(name)).await
}

async fn respond(v: &PageRequest, by: &Administrator, name: Option<String>) -> PageResult {
    let mut form = Editor::open(v, Kind::Grant, name).await?;
    let mut problem = None;
    if v.form.find("csrf").is_some() {
        match save(v, by, &form).await {
            Ok(saved) => return Ok(saved),
            Err(mistake) => problem = Some(mistake),
        }
    } else {
        let (kind, approvers) = approval_fields(form.before("approval"));
        form.values = form.values.with("approval", kind).with("approvers", approvers);
    }
    page_with_problem(problem.as_ref(), &GrantForm { v, form: &form, problem: problem.as_ref() })
}

async fn save(v: &PageRequest, by: &Administrator, form: &Editor) -> PageResult {
    let mut patch = form.patch(&["access", "when", "message"], &LISTS)?;
    let approval = match form.values.get("approval") {
        "" => Value::Null,
        "administrators" => true.into(),
        _ => json!({ "by": form.lines("approvers") }),
    };
    if approval_fields(&approval) != approval_fields(form.before("approval")) {
        patch.insert("approval".into(), approval);
    }
    editor::apply(v, by, form.change(patch)).await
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
