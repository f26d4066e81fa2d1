//! One caller's stretch of time as a story, for `audit timeline` and the console.

use std::{collections::BTreeSet, time::Duration};

use audit::{Field, Filter, Id, MAX_LIMIT, Page, Query, Row};
use jiff::{Timestamp, tz::TimeZone};
use serde::Serialize;

use crate::{human, insight::default_since, row_text};

pub const DEFAULT_SINCE: &str = "24h";
pub const DEFAULT_PAUSE: Duration = Duration::from_secs(30);
const MAX_ROWS: usize = 10_000;
/// In characters, for arguments and a tool's error.
const MAX_QUOTE: usize = 300;

#[derive(Debug, Serialize)]
pub struct Timeline {
    /// Who, when, and how much went wrong, in one sentence.
    pub summary: String,
    /// Oldest first.
    pub steps: Vec<Step>,
    /// Set if there were too many rows: those before this time are left out.
    pub cut_at: Option<Timestamp>,
    #[serde(skip)]
    pub zone: TimeZone,
}

/// A request and its repeats, or something that happened between two.
#[derive(Debug, Serialize)]
pub struct Step {
    pub time: Timestamp,
    /// An outcome, `denied`, `held`, `approved`, `rejected`, or for what is no request `pause` or `note`.
    pub kind: String,
    pub text: String,
    /// Such as why it was denied, its arguments, or the tool's error.
    pub details: Vec<String>,
    /// How many requests it stands for.
    pub count: u64,
    /// The kind of injected fault.
    pub fault: Option<String>,
    /// Of its first row.
    pub id: Option<Id>,
}

impl Timeline {
    /// Reads the rows of the `key` or `actor` in `filter` through `page`. A gap of `pause` or more is told.
    pub async fn read<E, F>(mut filter: Filter, pause: Duration, page: impl Fn(Query) -> F) -> Result<Self, E>
    where
        E: From<audit::Error>,
        F: Future<Output = Result<Page, E>>,
    {
        let who = filter.patterns(Field::Key).chain(filter.patterns(Field::Actor)).collect::<Vec<_>>().join(", ");
        if who.is_empty() {
            return Err(audit::Error::Query("a timeline is one caller's: give a `key` or an `actor`".into()).into());
        }
        let since = default_since(&mut filter, DEFAULT_SINCE)?;
        let (zone, until) = (filter.zone(), filter.until);
        let (mut rows, is_cut) = newest(filter, &page).await?;
        let cut_at = rows.last().filter(|_| is_cut).map(|row| row.time);

        // A decision is a row of whoever made it.
        let approvals: BTreeSet<_> = rows.iter().filter_map(|row| row.approval.clone()).collect();
        if !approvals.is_empty() {
            let mut decisions = Filter::default().with(Field::Method, APPROVE).with(Field::Method, REJECT);
            (decisions.since, decisions.until) = (cut_at.or(Some(since)), until);
            let (decisions, _) = newest(decisions, &page).await?;
            rows.extend(
                decisions.into_iter().filter(|row| row.approval.as_ref().is_some_and(|it| approvals.contains(it))),
            );
        }
        // A call that was told to wait stands for its request for approval.
        let is_pending = |row: &&Row| row.reason.as_deref() == Some(PENDING);
        let told: BTreeSet<_> = rows.iter().filter(is_pending).map(|row| row.approval.clone()).collect();
        rows.retain(|row| row.method.as_deref() != Some(REQUEST) || !told.contains(&row.approval));
        rows.sort_unstable_by_key(|row| row.id);
        rows.dedup_by_key(|row| row.id);
        Ok(Self { summary: summary(&who, &rows, since, until, &zone), steps: steps(rows, pause), cut_at, zone })
    }

    /// The steps of each day, under its name.
    pub fn days(&self) -> impl Iterator<Item = (String, &[Step])> {
        let date = move |step: &Step| self.zone.to_datetime(step.time).date();
        let days = self.steps.chunk_by(move |a, b| date(a) == date(b));
        days.map(move |steps| (date(&steps[0]).strftime("%A, %F").to_string(), steps))
    }

    pub fn clock(&self, step: &Step) -> String {
        if step.id.is_some() { self.zone.to_datetime(step.time).strftime("%T").to_string() } else { String::new() }
    }
}

const PENDING: &str = "approval_pending";
const REQUEST: &str = "approval/request";
const APPROVE: &str = "approval/approve";
const REJECT: &str = "approval/reject";

/// Up to [`MAX_ROWS`], newest first and with their payloads shortened, and whether there are more.
async fn newest<E, F>(filter: Filter, page: &impl Fn(Query) -> F) -> Result<(Vec<Row>, bool), E>
where
    F: Future<Output = Result<Page, E>>,
{
    let (mut rows, mut cursor) = (Vec::new(), None);
    loop {
        let Page { items, next } = page(Query { filter: filter.clone(), limit: MAX_LIMIT, cursor }).await?;
        let short = |text: &str| human::shortened(text, MAX_QUOTE).into_owned();
        rows.extend(items.into_iter().map(|row| Row {
            arguments: row.arguments.as_deref().map(short),
            result: row_text::error_text(&row).as_deref().map(short),
            ..row
        }));
        if next.is_none() || rows.len() >= MAX_ROWS {
            return Ok((rows, next.is_some()));
        }
        cursor = next;
    }
}

fn summary(who: &str, rows: &[Row], since: Timestamp, until: Option<Timestamp>, zone: &TimeZone) -> String {
    let time = |time: Timestamp| time.to_zoned_datetime(zone.clone()).strftime("%F %R %Z").to_string();
    let span =
        until.map_or_else(|| format!("since {}", time(since)), |end| format!("from {} to {}", time(since), time(end)));
    let count = |test: &dyn Fn(&Row) -> bool| -> u64 {
        rows.iter().filter(|row| is_request(row) && test(row)).map(|row| row.count).sum()
    };
    let approvals: BTreeSet<_> = rows.iter().filter_map(|row| row.approval.as_ref()).collect();
    let parts = [
        (count(&|row| kind(row) == "denied"), "denied"),
        (approvals.len() as u64, "held for approval"),
        (count(&|row| ["tool_error", "invalid", "failed", "refused", "unknown"].contains(&kind(row))), "failed"),
        (count(&|row| row.fault.is_some()), "hit by an injected fault"),
    ];
    let parts: String =
        parts.iter().filter(|(count, _)| *count > 0).map(|(count, how)| format!(", {count} {how}")).collect();
    match count(&|_| true) {
        0 => format!("{who} made no request {span}."),
        all => format!("{who} made {} {span}{parts}.", human::count(all as usize, "request")),
    }
}

fn is_request(row: &Row) -> bool {
    row.kind != "admin"
}

/// A handshake or a list that went well, which is told in few words.
fn is_routine(row: &Row) -> bool {
    is_request(row) && row.tool.is_none() && row_text::outcome(row) == "ok" && row.fault.is_none()
}

fn kind(row: &Row) -> &str {
    match (row.method.as_deref(), row.reason.as_deref()) {
        (_, Some(PENDING)) => "held",
        _ if is_request(row) || row.outcome != "ok" => row_text::outcome(row),
        (Some(REQUEST), _) => "held",
        (Some(APPROVE), _) => "approved",
        (Some(REJECT), _) => "rejected",
        _ => "ok",
    }
}

fn end(row: &Row) -> Timestamp {
    row.time.checked_add(Duration::from_micros(row.total_us.unwrap_or(0))).unwrap_or(row.time)
}

fn micros_between(from: Timestamp, to: Timestamp) -> u64 {
    from.duration_until(to).as_micros().try_into().unwrap_or(0)
}

fn steps(mut rows: Vec<Row>, pause: Duration) -> Vec<Step> {
    let is_pause = |from, to| u128::from(micros_between(from, to)) >= pause.as_micros().max(1);
    // Some clients shake hands before every call, which would hide their repeats. Once after each pause is enough.
    let (mut told, mut last) = (BTreeSet::new(), None);
    rows.retain(|row| {
        if last.replace(end(row)).is_some_and(|last| is_pause(last, row.time)) {
            told.clear();
        }
        !is_routine(row) || told.insert((row.method.clone(), row.client.clone()))
    });
    let repeats = |a: &Row, b: &Row| {
        let same = |fields: &[Field]| fields.iter().all(|field| a.text(*field) == b.text(*field));
        use Field::*;
        let is_alike =
            same(&[Method, Upstream, Tool, Decision, Outcome, Reason, Fault, Approval]) && a.result == b.result;
        is_request(a)
            && same(&[Kind, Key, Actor, Address, ConfigDigest])
            && (is_routine(a) && is_routine(b) || is_alike && same(&[Client]))
            && !is_pause(end(a), b.time)
    };
    let mut steps = Vec::new();
    let mut busy_until = None::<Timestamp>;
    let (mut using, mut digest) = (String::new(), None);
    for run in rows.chunk_by(repeats) {
        let first = &run[0];
        let mut aside = |time, kind: &str, text| {
            steps.push(Step { time, kind: kind.into(), text, details: Vec::new(), count: 0, fault: None, id: None });
        };
        if let Some(from) = busy_until.filter(|from| is_pause(*from, first.time)) {
            aside(from, "pause", format!("A pause of {}.", human::micros(micros_between(from, first.time))));
        }
        if let Some(now) = first.config_digest.as_ref()
            && digest.replace(now).is_some_and(|before| before != now)
        {
            aside(first.time, "note", "The gateway's configuration changed.".into());
        }
        // Not every request says which client it is from.
        let named = run.iter().find(|row| row.client.is_some()).or(using.is_empty().then_some(first));
        if let Some(now) = named.filter(|row| is_request(row)).map(row_text::who).filter(|now| *now != using) {
            aside(first.time, "note", format!("As {now}."));
            using = now;
        }
        steps.push(step(run));
        busy_until = run.iter().map(end).chain(busy_until).max();
    }
    steps
}

/// `run` is a row and its repeats.
fn step(run: &[Row]) -> Step {
    let (first, last) = (&run[0], &run[run.len() - 1]);
    let count = run.iter().map(|row| row.count).sum();
    let has_same_arguments = run.iter().all(|row| row.args_digest == first.args_digest);
    let mut details = Vec::new();
    let text = if !is_request(first) {
        details.extend(first.detail.clone());
        row_text::headline(first)
    } else if is_routine(first) {
        format!("Sent {}.", run.iter().filter_map(|row| row.method.as_deref()).collect::<Vec<_>>().join(", "))
    } else {
        details.extend(first.reason.as_deref().map(row_text::meaning_of));
        let says_more = first.fault.is_none() && !matches!(first.reason.as_deref(), Some("not_granted" | "read_only"));
        details.extend(first.detail.clone().filter(|_| says_more));
        details.extend(first.fault.as_ref().map(|kind| format!("The fault {kind} was injected by chaos mode.")));
        details.extend(first.result.as_ref().map(|text| format!("It answered: {text}")));
        let label = if has_same_arguments { "Arguments" } else { "First arguments" };
        details.extend(first.arguments.as_ref().map(|arguments| format!("{label}: {arguments}")));
        let mut deed = row_text::deed(first);
        deed[..1].make_ascii_uppercase();
        let took = human::micros(micros_between(first.time, run.iter().map(end).max().unwrap_or(last.time)));
        let arguments = match (&first.args_digest, has_same_arguments) {
            (_, false) => ", with different arguments",
            (Some(_), true) => ", with the same arguments",
            (None, true) => "",
        };
        match count {
            1 if first.upstream_us.is_none() => format!("{deed}."),
            1 => format!("{deed}, which took {took}."),
            _ => format!("{deed} {count} times in {took}{arguments}."),
        }
    };
    let count = if is_request(first) { count } else { 0 };
    Step {
        time: first.time,
        kind: kind(first).into(),
        text,
        details,
        count,
        fault: first.fault.clone(),
        id: Some(first.id),
    }
}
