//! `/matrix`: which key can call which tool, and why.

use askama::Template;
use config::Name;
use gateway::{Explained, Holder, ListedTool, Reach};
use serde_json::value::RawValue;

use super::{
    page_request::{PageRequest, PageResult, SignedIn, page, page_with_problem},
    params::{Pager, Params, is_found},
};
use crate::{Problem, problem::blocking, row_text};

const TOOLS: usize = 40;
const KEYS: usize = 24;

#[derive(Template)]
#[template(path = "matrix.html")]
struct Matrix<'a> {
    v: &'a PageRequest,
    keys: Vec<(&'a Name, Holder<'a>)>,
    tools: Vec<(String, ListedTool<'a>)>,
    key_pages: Pager,
    tool_pages: Pager,
}

/// A cell's class, its mark, and the same in words.
fn cell(holder: &Holder<'_>, tool: &ListedTool<'_>) -> (&'static str, &'static str, String) {
    match holder.reach(*tool) {
        Reach::Allowed(grant) => ("good", "✓", format!("allowed by {grant}")),
        Reach::Conditional(grant) => ("warn", "if", format!("allowed by {grant}, if its condition holds")),
        Reach::Denied(reason) => ("", "·", format!("denied, {}", row_text::meaning_of(reason))),
    }
}

fn why(key: &str, tool: &str) -> String {
    Params::default().with("key", key).with("tool", tool).at("/matrix/why")
}

pub(super) async fn show(v: SignedIn) -> PageResult {
    let view = v.admin.gateway.view();
    let mut keys: Vec<_> = view.config().keys.keys().filter(|name| is_found(v.query.get("key"), &[name])).collect();
    let full_name =
        |tool: ListedTool<'_>| tool.exposed.map_or_else(|| format!("{}__{}", tool.upstream, tool.name), Into::into);
    let mut tools: Vec<_> = view.tools().map(|tool| (full_name(tool), tool)).collect();
    tools.retain(|(name, _)| is_found(v.query.get("tool"), &[name]));
    tools.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    let key_pages = Pager::cut(&mut keys, KEYS, &v.path, &v.query, "key_page");
    let tool_pages = Pager::cut(&mut tools, TOOLS, &v.path, &v.query, "page");
    let keys = keys.into_iter().filter_map(|name| Some((name, view.key(name)?))).collect();
    page(&Matrix { v: &v, keys, tools, key_pages, tool_pages })
}

#[derive(Template)]
#[template(path = "why.html")]
struct Why<'a> {
    v: &'a PageRequest,
    explained: Option<&'a Explained>,
    problem: Option<&'a Problem>,
}

pub(super) async fn explain(v: SignedIn) -> PageResult {
    let config = v.admin.gateway.config();
    let query = v.query.clone();
    let work = move || {
        let arguments = query.find("args").map(serde_json::from_str::<&RawValue>).transpose();
        let arguments =
            arguments.map_err(|error| Problem::bad_request(format!("the arguments are not JSON: {error}")))?;
        gateway::explain(&config, query.get("key"), query.get("tool"), arguments.map(RawValue::get))
            .map_err(Problem::bad_request)
    };
    let outcome = blocking(work).await;
    let explained = outcome.as_ref().ok();
    let problem = outcome.as_ref().err();
    page_with_problem(problem, &Why { v: &v, explained, problem })
}
