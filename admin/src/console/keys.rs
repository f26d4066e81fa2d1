//! `/keys`.

use std::path::Path;

use askama::Template;
use config::{
    Config, Grant, Key,
    clients::{self, Client, GatewayTransport, KEY_VARIABLE},
};
use gateway::{Reach, View};

use super::{
    editor::{self, Editor},
    figures::Uses,
    grants,
    page_request::{PageRequest, PageResult, SignedIn, page, page_with_problem},
    params::{Pager, is_found},
};
use crate::{
    Problem,
    auth::Administrator,
    extract::Segment,
    registry::{Change, DEFAULT_OVERLAP, Kind},
};

const PAGE: usize = 50;

/// A key's state, and the class that colours it.
fn state(view: &View, name: &str) -> (&'static str, &'static str) {
    let refusal = view.key(name).and_then(|holder| holder.refusal);
    refusal.map_or(("active", "good"), |reason| (reason.trim_end_matches("_key"), "bad"))
}

#[derive(Template)]
#[template(path = "keys.html")]
struct Keys<'a> {
    v: &'a PageRequest,
    view: &'a View,
    keys: Vec<&'a Key>,
    uses: Uses,
    pager: Pager,
}

pub(super) async fn list(v: SignedIn) -> PageResult {
    let uses = v.admin.console.figures.last_used(&v.admin.store).await;
    let view = v.admin.gateway.view();
    let typed = v.query.get("q");
    let is_wanted = |key: &&Key| {
        is_found(typed, &[&key.name, key.actor.as_deref().unwrap_or_default()])
            || key.grants.iter().any(|grant| **grant == *typed)
    };
    let mut keys: Vec<_> = view.config().keys.values().map(|key| &**key).filter(is_wanted).collect();
    let pager = Pager::cut(&mut keys, PAGE, &v.path, &v.query, "page");
    page(&Keys { v: &v, view: &view, keys, uses, pager })
}

#[derive(Template)]
#[template(path = "key.html")]
struct KeyPage<'a> {
    v: &'a PageRequest,
    view: &'a View,
    key: &'a Key,
    uses: Uses,
}

impl KeyPage<'_> {
    /// The key itself, which only the first page after its creation or rotation shows.
    fn secret(&self) -> Option<&str> {
        let (name, secret) = self.v.notice.as_ref()?.key.as_ref()?;
        (**name == *self.key.name).then_some(secret)
    }

    /// How many tools it may call, of how many.
    fn reach(&self) -> (usize, usize) {
        let holder = self.view.key(&self.key.name);
        let may_call = |tool: &_| holder.as_ref().is_some_and(|it| !matches!(it.reach(*tool), Reach::Denied(_)));
        (self.view.tools().filter(may_call).count(), self.view.tools().count())
    }

    /// What goes into each client's list of servers.
    fn snippets(&self) -> Vec<(&'static str, String)> {
        let url = self.v.admin.status().url;
        // Claude Desktop speaks only stdio, and passes on neither variables nor its user's PATH.
        let bridge = GatewayTransport::Bridge {
            program: Path::new("/path/to/toolweir"),
            key_file: Some(Path::new("/path/to/agent.key")),
        };
        let snippet = |client| {
            let link = if client == Client::ClaudeDesktop { &bridge } else { &GatewayTransport::Http };
            let text = link.entry(client, "toolweir", &url).and_then(|entry| clients::print(client, &[entry]));
            (client.name(), text.unwrap_or_else(|error| error.to_string()))
        };
        Client::ALL.map(snippet).into()
    }
}

pub(super) async fn show(v: SignedIn, Segment(name): Segment) -> PageResult {
    let uses = v.admin.console.figures.last_used(&v.admin.store).await;
    let view = v.admin.gateway.view();
    let key = view.config().keys.get(&*name).ok_or_else(|| Problem::not_found("no key has that name"))?;
    page(&KeyPage { v: &v, view: &view, key, uses })
}

#[derive(Template)]
#[template(path = "key_form.html")]
struct KeyForm<'a> {
    v: &'a PageRequest,
    config: &'a Config,
    form: &'a Editor,
    problem: Option<&'a Problem>,
}

impl KeyForm<'_> {
    /// All grants. Those that the key holds come first and in its order, so that a browser sends them back unchanged.
    fn grants(&self) -> Vec<&Grant> {
        let held = self.form.lines("grants");
        let mut grants: Vec<_> = self.config.grants.values().map(|grant| &**grant).collect();
        grants.sort_by_cached_key(|grant| held.iter().position(|name| **name == *grant.name).unwrap_or(usize::MAX));
        grants
    }
}

pub(super) async fn add(v: SignedIn, by: Administrator) -> PageResult {
    respond(&v, &by, None).await
}

pub(super) async fn edit(v: SignedIn, by: Administrator, Segment(name): Segment) -> PageResult {
    respond(&v, &by, Some(name)).await
}

async fn respond(v: &PageRequest, by: &Administrator, name: Option<String>) -> PageResult {
    let form = Editor::open(v, Kind::Key, name).await?;
    let problem = match form.submit(v, by, &["actor", "expires", "rate_limit"], &["grants"]).await {
        Some(Ok(saved)) => return Ok(saved),
        outcome => outcome.and_then(Result::err),
    };
    let config = v.admin.gateway.config();
    let problem = problem.as_ref();
    page_with_problem(problem, &KeyForm { v, config: &config, form: &form, problem })
}

pub(super) async fn rotate(v: SignedIn, by: Administrator, Segment(name): Segment) -> PageResult {
    let overlap = v.form.find("overlap").map_or(Ok(DEFAULT_OVERLAP), config::parse_duration);
    editor::apply(&v, &by, Change::Rotate { name, overlap: overlap.map_err(Problem::bad_request)? }).await
}

pub(super) async fn revoke(v: SignedIn, by: Administrator, Segment(name): Segment) -> PageResult {
    editor::apply(&v, &by, Change::Revoke { name }).await
}

pub(super) async fn delete(v: SignedIn, by: Administrator, Segment(name): Segment) -> PageResult {
    editor::apply(&v, &by, Change::Delete { kind: Kind::Key, name, if_match: None }).await
}
