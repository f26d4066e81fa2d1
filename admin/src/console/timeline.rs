//! `/timeline`: one caller's stretch of time as a story. The URL holds the filters of `/logs`, and `pause`.

use askama::Template;
use audit::{Filter, without_controls};

use super::page_request::{PageRequest, PageResult, SignedIn, page_with_problem};
use crate::{
    Problem,
    timeline::{DEFAULT_PAUSE, DEFAULT_SINCE, Step, Timeline},
};

/// The form's fields: name, label and example.
const FIELDS: [(&str, &str, &str); 5] = [
    ("key", "Key", "support-bot"),
    ("actor", "Or person", "ada@example.com"),
    ("since", "Since", "yesterday 15:00"),
    ("until", "Until", "now"),
    ("tz", "Time zone", "UTC"),
];

#[derive(Template)]
#[template(path = "timeline.html")]
struct TimelinePage<'a> {
    v: &'a PageRequest,
    timeline: Option<&'a Timeline>,
    problem: Option<&'a Problem>,
}

impl TimelinePage<'_> {
    /// The URL's parameters that the form has no field for, and must pass on.
    fn hidden(&self) -> impl Iterator<Item = &(String, String)> {
        self.v.query.0.iter().filter(|(name, _)| FIELDS.iter().all(|field| field.0 != name))
    }

    fn rows_link(&self) -> String {
        let since = self.v.query.find("since").unwrap_or(DEFAULT_SINCE);
        self.v.query.without(&["pause"]).with("since", since).at("/logs")
    }
}

/// The class that colours a step.
fn tone(step: &Step) -> &'static str {
    match step.kind.as_str() {
        "ok" | "approved" => "good",
        "denied" | "held" | "rejected" => "warn",
        "cancelled" | "input_required" => "quiet",
        _ => "bad",
    }
}

fn plain(text: &str) -> String {
    without_controls(text.into())
}

pub(super) async fn show(v: SignedIn) -> PageResult {
    let has_caller = v.query.find("key").or(v.query.find("actor")).is_some();
    let outcome = if has_caller { Some(read(&v).await) } else { None };
    let timeline = outcome.as_ref().and_then(|outcome| outcome.as_ref().ok());
    let problem = outcome.as_ref().and_then(|outcome| outcome.as_ref().err());
    page_with_problem(problem, &TimelinePage { v: &v, timeline, problem })
}

async fn read(v: &PageRequest) -> Result<Timeline, Problem> {
    let pause = v.query.find("pause").map_or(Ok(DEFAULT_PAUSE), config::parse_duration);
    let pause = pause.map_err(|why| Problem::bad_request(format_args!("`pause`: {why}")))?;
    let filter = Filter::from_pairs(v.query.without(&["pause"]).0)?;
    let store = &v.admin.log(v.user.role);
    Ok(Timeline::read(filter, pause, |query| async move { store.query(&query).await }).await?)
}
