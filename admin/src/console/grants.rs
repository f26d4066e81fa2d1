//! `/grants`.

use askama::Template;
use config::{Config, Globs, Grant};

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
    format!("{what} on {sources}{except}{}", if grant.when.is_some() { ", if its condition holds" } else { "" })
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
    let form = Editor::open(v, Kind::Grant, name).await?;
    let problem = match form.submit(v, by, &["access", "when", "message"], &LISTS).await {
        Some(Ok(saved)) => return Ok(saved),
        outcome => outcome.and_then(Result::err),
    };
    page_with_problem(problem.as_ref(), &GrantForm { v, form: &form, problem: problem.as_ref() })
}

pub(super) async fn delete(v: SignedIn, by: Administrator, Segment(name): Segment) -> PageResult {
    editor::apply(&v, &by, Change::Delete { kind: Kind::Grant, name, if_match: None }).await
}
