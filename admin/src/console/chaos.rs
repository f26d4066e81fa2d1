//! `/chaos`.

use std::{fmt::Display, str::FromStr};

use askama::Template;
use policy::{FaultKind, FaultSpec};

use super::{
    page_request::{PageRequest, PageResult, SignedIn, page_with_problem},
    params::Params,
};
use crate::{FaultStatus, Problem, auth::Administrator, extract::Segment, human};

#[derive(Template)]
#[template(path = "chaos.html")]
struct Chaos<'a> {
    v: &'a PageRequest,
    config: &'a config::Config,
    faults: Vec<FaultStatus>,
    problem: Option<&'a Problem>,
}

fn render(v: &PageRequest, problem: Option<&Problem>) -> PageResult {
    let faults = v.admin.gateway.chaos.list().into_iter().map(FaultStatus::from).collect();
    page_with_problem(problem, &Chaos { v, config: &v.admin.gateway.config(), faults, problem })
}

/// The label and example of each of [`FaultKind::OPTIONS`].
fn option_text(option: &str) -> (&'static str, &'static str) {
    match option {
        "delay" => ("Delay", "1s"),
        "jitter" => ("Jitter", "none"),
        "status" => ("HTTP status", "500"),
        "retry_after" => ("Retry after", "1s"),
        "message" => ("Message", "The tool failed."),
        _ => ("Bytes", "16"),
    }
}

pub(super) async fn show(v: SignedIn) -> PageResult {
    render(&v, None)
}

pub(super) async fn add(v: SignedIn, by: Administrator) -> PageResult {
    let added = async { Ok(v.admin.gateway.chaos.add(read_spec(&v.form)?, by.operator()).await?) };
    match added.await {
        Ok(fault) => v.finish("/chaos", format!("Added a {} fault.", fault.spec.kind)),
        Err(problem) => render(&v, Some(&problem)),
    }
}

pub(super) async fn remove(v: SignedIn, by: Administrator, Segment(id): Segment) -> PageResult {
    end(&v, Some(&id), &by).await
}

pub(super) async fn clear(v: SignedIn, by: Administrator) -> PageResult {
    end(&v, None, &by).await
}

async fn end(v: &PageRequest, id: Option<&str>, by: &Administrator) -> PageResult {
    let removed = v.admin.gateway.chaos.remove(id, by.operator()).await;
    v.finish("/chaos", format!("Removed {}.", human::count(removed.len(), "fault")))
}

fn read_spec(form: &Params) -> Result<FaultSpec, Problem> {
    let text = |name| form.find(name).map(String::from);
    let duration = |name| read(form, name, config::parse_duration);
    let percent = |text: &str| {
        let number = text.trim_end_matches('%').trim().parse().ok();
        number.filter(|number: &f64| (0.0..=100.0).contains(number)).ok_or("expected a percentage from 0 to 100")
    };
    Ok(FaultSpec {
        kind: form.get("kind").parse().map_err(Problem::bad_request)?,
        upstream: text("upstream"),
        tool: text("tool"),
        key: text("key"),
        method: text("method"),
        probability: read(form, "percent", percent)?.map(|percent| percent / 100.0),
        seed: read(form, "seed", FromStr::from_str)?,
        count: read(form, "count", FromStr::from_str)?,
        ttl: duration("ttl")?,
        delay: duration("delay")?,
        jitter: duration("jitter")?,
        status: read(form, "status", FromStr::from_str)?,
        retry_after: duration("retry_after")?,
        message: text("message"),
        bytes: read(form, "bytes", FromStr::from_str)?,
    })
}

fn read<T, E: Display>(form: &Params, name: &str, parse: impl Fn(&str) -> Result<T, E>) -> Result<Option<T>, Problem> {
    form.find(name).map(parse).transpose().map_err(|why| Problem::bad_request(format_args!("`{name}`: {why}")))
}
