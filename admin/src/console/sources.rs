//! `/sources`: the upstreams, and each one's tools.

use std::collections::HashMap;

use askama::Template;
use config::{Name, Transport};
use gateway::{ListedTool, UpstreamStatus, View};
use policy::manifest::{Finding, redact, visible};
use serde_json::Value;

use super::{
    editor::{self, shown},
    failing::rank,
    figures::Failures,
    page_request::{PageRequest, PageResult, SignedIn, page},
    params::{Pager, is_found},
};
use crate::{
    Problem,
    auth::Administrator,
    extract::Segment,
    human,
    manifest::{self, Review},
    registry::{Change, ConfigEntry, Kind, Settings},
};

const PAGE: usize = 50;
/// How many tools of all sources a search shows.
const FOUND: usize = 20;

struct Source {
    name: Name,
    transport: &'static str,
    /// `None` if it is disabled.
    status: Option<UpstreamStatus>,
    /// Its URL or command, less what may be secret. Viewers do not get it.
    address: String,
    /// The kinds in its `redact` and `redact_arguments`.
    redact: String,
    redact_arguments: String,
}

async fn sources(v: &PageRequest) -> Vec<Source> {
    let statuses = v.admin.gateway.status().upstreams.into_iter();
    let mut statuses: HashMap<_, _> = statuses.map(|status| (status.name.clone(), status)).collect();
    let registry = v.admin.registry();
    // While the file is broken, the page still shows what is in force.
    let entries = match v.is_admin() {
        true => registry.off_thread(|registry| registry.list(Kind::Upstream)).await.unwrap_or_default(),
        false => Vec::new(),
    };
    let address =
        |entry: &ConfigEntry| ["url", "command", "args"].map(|it| shown(entry.get(it))).join("\n").replace('\n', " ");
    let mut addresses: HashMap<_, _> = entries.iter().map(|entry| (entry.name(), address(entry))).collect();
    let config = v.admin.gateway.config();
    let sources = config.upstreams.values().map(|upstream| Source {
        name: upstream.name.clone(),
        transport: match &upstream.transport {
            Transport::Stdio(_) => "stdio",
            Transport::Http(http) if http.rest.is_some() => "REST",
            Transport::Http(_) => "HTTP",
        },
        status: statuses.remove(&upstream.name),
        address: addresses.remove(&*upstream.name).unwrap_or_default(),
        redact: upstream.redact.names().join(", "),
        redact_arguments: upstream.redact_arguments.names().join(", "),
    });
    sources.collect()
}

#[derive(Template)]
#[template(path = "sources.html")]
struct Sources<'a> {
    v: &'a PageRequest,
    sources: Vec<Source>,
    failures: Failures,
    pager: Pager,
    /// Those that the search box has found.
    tools: Vec<Tool<'a>>,
}

pub(super) async fn list(v: SignedIn) -> PageResult {
    let mut sources = sources(&v).await;
    sources.retain(|source| is_found(v.query.get("q"), &[&source.name]));
    let failures = v.admin.console.figures.failures(&v.admin.store).await;
    sources.sort_by_cached_key(|source| {
        (source.status.is_none(), source.status.as_ref().map(|status| rank(status, failures.of(&source.name))))
    });
    let pager = Pager::cut(&mut sources, PAGE, &v.path, &v.query, "page");
    let view = v.admin.gateway.view();
    let tools = search(&view, &v, None, FOUND).await.into_iter().map(Tool::from).collect();
    page(&Sources { v: &v, sources, failures, pager, tools })
}

/// The tools that the search box finds, best first.
async fn search<'a>(view: &'a View, v: &PageRequest, source: Option<&str>, limit: usize) -> Vec<ListedTool<'a>> {
    let Some(query) = v.query.find("q") else { return Vec::new() };
    view.search(query, source, limit).await
}

struct Tool<'a> {
    listed: ListedTool<'a>,
    description: String,
    definition: String,
}

/// Hidden characters are spelled out, and credentials masked.
impl<'a> From<ListedTool<'a>> for Tool<'a> {
    fn from(listed: ListedTool<'a>) -> Self {
        let members: Value = serde_json::from_str(listed.definition).unwrap_or_default();
        let description = redact(members["description"].as_str().unwrap_or_default());
        let description = description.lines().map(visible).collect::<Vec<_>>().join("\n");
        let definition = policy::manifest::Tool::parse(listed.definition);
        Self { listed, description, definition: definition.map_or_else(|error| error.to_string(), |it| it.shown()) }
    }
}

#[derive(Template)]
#[template(path = "source.html")]
struct SourcePage<'a> {
    v: &'a PageRequest,
    connection: Connection,
    tools: Vec<Tool<'a>>,
    pager: Pager,
    findings: Vec<Finding>,
    /// How many of its changes wait for approval.
    pending: usize,
}

impl SourcePage<'_> {
    /// What the scan found in `tool`, worst first.
    fn findings_in(&self, tool: &Tool<'_>) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.tool == tool.listed.name)
    }
}

pub(super) async fn show(v: SignedIn, Segment(name): Segment) -> PageResult {
    let connection = Connection::of(&v, &name).await?;
    let Review { locked, items, mut findings, .. } = manifest::review(&v.admin.gateway).await?;
    findings.retain(|finding| finding.upstream == name);
    let pending = items.iter().filter(|change| locked && change.upstream == name).count();
    let view = v.admin.gateway.view();
    let mut tools: Vec<_> =
        view.tools().filter(|tool| tool.upstream == name && is_found(v.query.get("q"), &[tool.name])).collect();
    // After the best of the search come the other names that hold what was typed, which may be part of a word.
    let best = search(&view, &v, Some(&name), PAGE).await;
    tools.retain(|tool| best.iter().all(|found| found.name != tool.name));
    tools.sort_unstable_by_key(|tool| tool.name);
    tools.splice(..0, best);
    let pager = Pager::cut(&mut tools, PAGE, &v.path, &v.query, "page");
    let tools = tools.into_iter().map(Tool::from).collect();
    page(&SourcePage { v: &v, connection, tools, pager, findings, pending })
}

/// The part of a source's page that stays current. The rest takes a scan of every tool.
#[derive(Template)]
#[template(path = "connection.html")]
struct Connection {
    source: Source,
    failures: Failures,
}

impl Connection {
    async fn of(v: &PageRequest, name: &str) -> Result<Self, Problem> {
        let source = sources(v).await.into_iter().find(|source| *source.name == *name);
        let source = source.ok_or_else(|| Problem::not_found("no source has that name"))?;
        Ok(Self { source, failures: v.admin.console.figures.failures(&v.admin.store).await })
    }
}

pub(super) async fn connection(v: SignedIn, Segment(name): Segment) -> PageResult {
    page(&Connection::of(&v, &name).await?)
}

pub(super) async fn switch(v: SignedIn, by: Administrator, Segment(name): Segment) -> PageResult {
    let enabled = if v.form.has("enabled", "true") { Value::Null } else { false.into() };
    let patch = Settings::from_iter([("enabled".into(), enabled)]);
    editor::apply(&v, &by, Change::Patch { kind: Kind::Upstream, name, patch, if_match: None }).await
}

pub(super) async fn delete(v: SignedIn, by: Administrator, Segment(name): Segment) -> PageResult {
    editor::apply(&v, &by, Change::Delete { kind: Kind::Upstream, name, if_match: None }).await
}
