//! `/logs`: the audit log. The URL holds the API's own filters.

use askama::Template;
use audit::{Filter, Id, OutcomeKind, Page, Query, Row, without_controls};
use axum::{
    extract::RawQuery,
    response::{IntoResponse, Redirect},
};
use jiff::Timestamp;

use super::{
    chart::ERRORS,
    page_request::{PageRequest, PageResult, SignedIn, page_with_problem},
    params::Params,
    running::RunningCalls,
    tail::{self, Tail},
};
use crate::{Problem, human, row_text};

const PAGE: &str = "50";
/// How many characters of a caller's text a table shows.
const LONGEST_LABEL: usize = 80;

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
    /// `None` unless the page is live.
    tail: Option<Tail>,
    /// `None` on pages of the past.
    running: Option<RunningCalls>,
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

    /// A link to the same rows whenever it is opened. `None` if this page's own is one.
    fn pinned_link(&self) -> Option<String> {
        let Filter { since, until, .. } = Filter::from_pairs(self.filter.0.clone()).ok()?;
        // Whole seconds read better. The end is rounded up, so that the newest row stays in.
        let until = until.or(Timestamp::from_second(Timestamp::now().as_second() + 1).ok());
        let mut pinned = self.v.query.without(&["live"]);
        for (name, time) in [("since", since), ("until", until)] {
            if let Some(time) = time.filter(|_| pinned.get(name).parse::<Timestamp>().is_err()) {
                pinned = pinned.with(name, format_args!("{time:.0}"));
            }
        }
        (pinned.0 != self.v.query.0).then(|| pinned.at("/logs"))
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
    let asked = tail::without_cursors(&v.query).without(&["live", "newer"]);
    let filter = asked.without(&["cursor", "limit"]);
    let query = Query::from_pairs(asked.with("limit", asked.find("limit").unwrap_or(PAGE)).0);
    let log = v.admin.log(v.user.role);
    if let (Ok(query), Some(_)) = (&query, v.query.find("newer")) {
        let cursor = log.previous_cursor(query).await?.unwrap_or_default();
        return Ok(Redirect::to(&asked.with("cursor", cursor).at("/logs")).into_response());
    }
    let is_live = v.query.find("live").is_some() && query.is_ok();
    let is_present = query.is_ok() && asked.find("cursor").or(asked.find("until")).is_none();
    let running = (is_live || is_present).then(|| RunningCalls::matching(&v, &filter, is_live));
    let read = async {
        if is_live {
            let (items, tail) = tail::read(&v, &filter, &query?).await?;
            return Ok((Page { items, next: None }, Some(tail)));
        }
        Ok::<_, Problem>((log.query(&query?).await?, None))
    };
    let ((rows, tail), problem) = match read.await {
        Ok(found) => (found, None),
        // A tail keeps asking until the store is back.
        Err(problem) => {
            let tail = is_live.then(|| Tail { next: v.query.at("/logs"), skipped: None });
            ((Page::default(), tail), Some(problem))
        }
    };
    let problem = problem.as_ref();
    page_with_problem(problem, &Logs { v: &v, filter, rows, tail, running, problem })
}

/// The audit id in `text`, which may be a whole pasted error message. A word of 20 letters can pass for an id, so the
/// one after `audit` is preferred.
fn find_id(text: &str) -> Option<Id> {
    let first = |text: &str| text.split(|c: char| !c.is_ascii_alphanumeric()).find_map(|word| word.parse().ok());
    text.rsplit_once("audit").and_then(|(_, rest)| first(rest)).or_else(|| first(text))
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

/// As [`plain`], and short enough for a table's cell.
pub(super) fn label(text: &Option<String>) -> String {
    human::shortened(&plain(text), LONGEST_LABEL).into()
}
