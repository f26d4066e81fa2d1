//! `/logs`: the audit log, and one row of it. The URL holds the API's own filters.

use std::time::Duration;

use askama::Template;
use audit::{Id, OutcomeKind, Page, Query, Row, without_controls};
use axum::{
    extract::RawQuery,
    response::{IntoResponse, Redirect},
};

use super::{
    chart::ERRORS,
    page_request::{PageRequest, PageResult, SignedIn, page, page_with_problem},
    params::Params,
};
use crate::{Problem, extract::Segment, human, row_text};

const PAGE: &str = "50";

/// Ready-made filters. Choosing one replaces the fields that any of them sets.
const VIEWS: [(&str, &str); 6] = [
    ("All", ""),
    ("Tool calls", "method=tools/call"),
    ("Denied", "decision=deny"),
    ("Errors", ERRORS),
    ("Injected", "faulted=true"),
    ("Changes", "kind=admin"),
];
const VIEW_FIELDS: [&str; 5] = ["method", "decision", "outcome", "faulted", "kind"];

/// The filter form's text fields: name, label and example.
const FIELDS: [(&str, &str, &str); 4] =
    [("key", "Key", "any"), ("upstream", "Source", "any"), ("tool", "Tool", "search_*"), ("since", "Since", "2h")];
const MORE_FIELDS: [(&str, &str, &str); 7] = [
    ("until", "Until", "2027-06-01 12:00"),
    ("actor", "Actor", "*@example.com"),
    ("client", "Client", "claude-*"),
    ("method", "Method", "tools/call"),
    ("reason", "Reason", "upstream_*"),
    ("slower_than", "Slower than", "500ms"),
    ("trace_id", "Trace id", ""),
];

#[derive(Template)]
#[template(path = "logs.html")]
struct Logs<'a> {
    v: &'a PageRequest,
    filter: Params,
    rows: Page,
    problem: Option<&'a Problem>,
}

impl Logs<'_> {
    /// Each ready-made filter's label and link, and whether it is the one in force.
    fn views(&self) -> [(&'static str, String, bool); 6] {
        let rest = self.v.query.without(&VIEW_FIELDS).without(&["cursor"]);
        let chosen = || self.filter.0.iter().filter(|(name, _)| VIEW_FIELDS.contains(&name.as_str()));
        VIEWS.map(|(label, query)| {
            let view = Params::parse(query.as_bytes()).0;
            let is_shown = chosen().eq(&view);
            (label, Params([rest.0.clone(), view].concat()).at("/logs"), is_shown)
        })
    }

    /// The same caller and time, with none of the filters that would leave gaps in a story.
    fn timeline_link(&self) -> String {
        let is_kept = |(name, _): &&(String, String)| ["key", "actor", "since", "until", "tz"].contains(&name.as_str());
        Params(self.filter.0.iter().filter(is_kept).cloned().collect()).at("/timeline")
    }

    /// What the form shows in a field: nothing if the URL has several values for it.
    fn value(&self, name: &str) -> &str {
        if self.filter.all(name).count() == 1 { self.filter.get(name) } else { "" }
    }

    /// The URL's parameters that the form has no field for, and must pass on.
    fn hidden(&self) -> impl Iterator<Item = &(String, String)> {
        let has_field = |name: &str| FIELDS.iter().chain(&MORE_FIELDS).any(|field| field.0 == name);
        let kept = self.v.query.0.iter().filter(|(name, _)| name != "cursor" && name != "id");
        kept.filter(move |(name, _)| !has_field(name) || self.value(name).is_empty())
    }

    /// Each filter in force, with its values and the link that removes it.
    fn chips(&self) -> Vec<(&str, String, String)> {
        let mut names: Vec<_> = self.filter.0.iter().map(|(name, _)| name.as_str()).collect();
        names.sort_unstable();
        names.dedup();
        let values = |name| self.filter.all(name).collect::<Vec<_>>().join(", ");
        names
            .into_iter()
            .map(|name| (name, values(name), self.v.query.without(&[name, "cursor"]).at("/logs")))
            .collect()
    }
}

pub(super) async fn list(v: SignedIn, RawQuery(sent): RawQuery) -> PageResult {
    if let Some(id) = find_id(v.query.get("id")) {
        return Ok(Redirect::to(&format!("/logs/{id}")).into_response());
    }
    // A form sends its empty fields too, which a link in a ticket can do without.
    if sent.is_some_and(|sent| sent.split('&').any(|pair| pair.ends_with('='))) {
        return Ok(Redirect::to(&v.query.at("/logs")).into_response());
    }
    let asked = v.query.without(&["live"]).with("limit", v.query.find("limit").unwrap_or(PAGE));
    let (rows, problem) = match async { v.admin.log(v.user.role).query(&Query::from_pairs(asked.0)?).await }.await {
        Ok(rows) => (rows, None),
        Err(error) => (Page::default(), Some(Problem::from(error))),
    };
    let filter = v.query.without(&["live", "cursor", "limit"]);
    let problem = problem.as_ref();
    page_with_problem(problem, &Logs { v: &v, filter, rows, problem })
}

/// The audit id in `text`, which may be a whole pasted error message. A word of 20 letters can pass for an id, so the
/// one after `audit` is preferred.
fn find_id(text: &str) -> Option<Id> {
    let first = |text: &str| text.split(|c: char| !c.is_ascii_alphanumeric()).find_map(|word| word.parse().ok());
    text.rsplit_once("audit").and_then(|(_, rest)| first(rest)).or_else(|| first(text))
}

#[derive(Template)]
#[template(path = "call.html")]
struct Call<'a> {
    v: &'a PageRequest,
    row: &'a Row,
}

impl Call<'_> {
    fn facts(&self) -> impl Iterator<Item = (&'static str, String)> {
        row_text::facts(self.row).into_iter().filter(|(_, text)| !text.is_empty())
    }

    /// The microseconds spent upstream and in the gateway, and the first as a percentage.
    fn split(&self) -> Option<(u64, u64, f64)> {
        let total = self.row.total_us.filter(|_| self.row.kind != "admin")?;
        let upstream = self.row.upstream_us.unwrap_or(0);
        Some((upstream, self.row.gateway_us.unwrap_or(total), upstream as f64 / total.max(1) as f64 * 100.0))
    }

    fn related(&self) -> Vec<(&'static str, String)> {
        let Row { approval, key, upstream, tool, trace_id, session, args_digest, .. } = self.row;
        let links: [(_, &[(_, _)]); 6] = [
            ("This approval's request, decision and calls", &[("approval", approval)]),
            ("This key's requests", &[("key", key)]),
            ("Calls to this tool", &[("upstream", upstream), ("tool", tool)]),
            ("Calls with the same arguments", &[("tool", tool), ("args_digest", args_digest)]),
            ("This trace", &[("trace_id", trace_id)]),
            ("This session", &[("session", session)]),
        ];
        let link = |fields: &[(&str, &Option<String>)]| {
            fields.iter().try_fold(Params::default(), |link, (name, value)| Some(link.with(name, value.as_ref()?)))
        };
        let rows = links.into_iter().filter_map(|(label, fields)| Some((label, link(fields)?.at("/logs"))));
        self.timeline_link()
            .map(|link| ("What this caller did before and after", link))
            .into_iter()
            .chain(rows)
            .collect()
    }

    fn timeline_link(&self) -> Option<String> {
        const AROUND: Duration = Duration::from_mins(15);
        let Row { key, actor, time, kind, .. } = self.row;
        let [since, until] =
            [time.checked_sub(AROUND), time.checked_add(AROUND)].map(|it| it.ok().map(|it| format!("{it:.0}")));
        // Personal keys of different people can have one name.
        let key = key.as_ref().filter(|key| !key.starts_with("personal:")).map(|key| ("key", key));
        let (field, name) = key.or(actor.as_ref().map(|actor| ("actor", actor))).filter(|_| kind != "admin")?;
        Some(Params::default().with(field, name).with("since", since?).with("until", until?).at("/timeline"))
    }
}

pub(super) async fn show(v: SignedIn, Segment(id): Segment) -> PageResult {
    page(&Call { v: &v, row: &v.admin.audit_row(v.user.role, &id).await? })
}

/// The class that colours a row's ending.
pub(crate) fn tone(row: &Row) -> &'static str {
    match row_text::outcome(row) {
        "ok" => "good",
        "denied" => "warn",
        Row::RUNNING => "quiet",
        ending if [OutcomeKind::Cancelled, OutcomeKind::InputRequired].map(OutcomeKind::name).contains(&ending) => {
            "quiet"
        }
        _ => "bad",
    }
}

/// A caller's text without control characters, which could reorder the text around it.
pub(crate) fn plain(text: &Option<String>) -> String {
    without_controls(text.clone().unwrap_or_default())
}
