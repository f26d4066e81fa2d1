//! `/matrix`: which key or person can call which tool, and why.

use askama::Template;
use gateway::{Explained, Holder, ListedTool, Reach, Who};
use policy::manifest::visible;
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
    columns: Vec<Column<'a>>,
    tools: Vec<(String, ListedTool<'a>)>,
    key_pages: Pager,
    tool_pages: Pager,
}

/// A key or a person.
struct Column<'a> {
    name: &'a str,
    is_person: bool,
    /// `None` for a person with no grant.
    holder: Option<Holder<'a>>,
}

impl Column<'_> {
    /// A cell's class, its mark, and the same in words.
    fn cell(&self, tool: &ListedTool<'_>) -> (&'static str, &'static str, String) {
        match self.holder.as_ref().map_or(Reach::Denied("not_granted"), |holder| holder.reach(*tool)) {
            Reach::Allowed(grant) => ("good", "✓", format!("allowed by {grant}")),
            Reach::Conditional(grant) => ("warn", "if", format!("allowed by {grant}, if its condition holds")),
            Reach::OnApproval(grant) => ("warn", "ask", format!("allowed by {grant}, once a person approves the call")),
            Reach::Denied(reason) => ("", "·", format!("denied, {}", row_text::meaning_of(reason))),
        }
    }

    fn why(&self, tool: &str) -> String {
        Params::default()
            .with(if self.is_person { "person" } else { "key" }, self.name)
            .with("tool", tool)
            .at("/matrix/why")
    }
}

/// `key` in the query searches keys and people, and `person` picks one person.
pub(super) async fn show(v: SignedIn) -> PageResult {
    let (typed, only) = (v.query.get("key"), v.query.find("person"));
    // Keys can be compared while the store is away.
    let mut people = v.admin.find_people(only.unwrap_or(typed)).await.unwrap_or_default();
    people.retain(|person| only.is_none_or(|subject| subject == person.subject));
    let view = v.admin.gateway.view();
    let keys = view.config().keys.keys().filter(|name| only.is_none() && is_found(typed, &[name]));
    let people = people.iter().map(|person| (&*person.subject, Some(person)));
    let mut callers: Vec<_> = keys.map(|name| (&**name, None)).chain(people).collect();
    let full_name =
        |tool: ListedTool<'_>| tool.exposed.map_or_else(|| format!("{}__{}", tool.upstream, tool.name), Into::into);
    let mut tools: Vec<_> = view.tools().map(|tool| (full_name(tool), tool)).collect();
    tools.retain(|(name, _)| is_found(v.query.get("tool"), &[name]));
    tools.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    let key_pages = Pager::cut(&mut callers, KEYS, &v.path, &v.query, "key_page");
    let tool_pages = Pager::cut(&mut tools, TOOLS, &v.path, &v.query, "page");
    let columns = callers.into_iter().map(|(name, person)| {
        let holder = person.map_or_else(|| view.key(name), |person| view.person(person));
        Column { name, is_person: person.is_some(), holder }
    });
    page(&Matrix { v: &v, columns: columns.collect(), tools, key_pages, tool_pages })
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
    let (query, store) = (v.query.clone(), v.admin.gateway.store.clone());
    let work = move || {
        let arguments = query.find("args").map(serde_json::from_str::<&RawValue>).transpose();
        let arguments =
            arguments.map_err(|error| Problem::bad_request(format!("the arguments are not JSON: {error}")))?;
        let person = query.find("person");
        let who = Who::find(&config, Some(&store), person.unwrap_or(query.get("key")), person.is_some());
        gateway::explain(&config, &who.map_err(Problem::bad_request)?, query.get("tool"), arguments.map(RawValue::get))
            .map_err(Problem::bad_request)
    };
    let outcome = blocking(work).await;
    let explained = outcome.as_ref().ok();
    let problem = outcome.as_ref().err().filter(|_| !v.query.0.is_empty());
    page_with_problem(problem, &Why { v: &v, explained, problem })
}
