//! `/chaos`.

mod targets;

use std::str::FromStr;

use askama::Template;
use gateway::{ChaosError, View};
use policy::{FaultError, FaultKind, FaultSpec};

use super::{
    page_request::{PageRequest, PageResult, SignedIn},
    params::Params,
};
use crate::{
    FaultStatus, Problem,
    auth::Administrator,
    extract::Segment,
    form::{Mistakes, Notice},
    human,
};

#[derive(Template)]
#[template(path = "chaos.html")]
struct Chaos<'a> {
    v: &'a PageRequest,
    view: &'a View,
    config: &'a config::Config,
    faults: Vec<FaultStatus>,
    mistakes: &'a Mistakes,
}

fn render(v: &PageRequest, mistakes: &Mistakes) -> PageResult {
    let faults = v.admin.gateway.chaos.list().into_iter().map(FaultStatus::from).collect();
    let view = v.admin.gateway.view();
    mistakes.page(&Chaos { v, view: &view, config: view.config(), faults, mistakes })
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

/// The end of a fault does not free the calls that it has struck.
fn lingering(v: &PageRequest) -> Option<String> {
    let calls = v.admin.gateway.chaos.struck_calls();
    let verb = if calls == 1 { "is" } else { "are" };
    let calls = (calls > 0).then(|| human::count(calls, "call"))?;
    Some(format!("{calls} that a fault struck {verb} still running, and may yet fail or be late"))
}

pub(super) async fn show(v: SignedIn) -> PageResult {
    render(&v, &Mistakes::default())
}

pub(super) async fn add(v: SignedIn, by: Administrator) -> PageResult {
    let view = v.admin.gateway.view();
    let added = async { v.admin.gateway.chaos.add(read_spec(&view, &v.form)?, by.operator()).await.map_err(explain) };
    let spec = match added.await {
        Ok(fault) => fault.spec,
        Err(mistakes) => return render(&v, &mistakes),
    };
    let tool = spec.tool.as_ref().map(|tool| format!("the tool {tool} of ")).unwrap_or_default();
    let source = spec.upstream.as_deref().unwrap_or("every source");
    let key = spec.key.as_ref().map(|key| format!(", for the key {key}")).unwrap_or_default();
    let notice = Notice::new(format!("Added a {} fault on {tool}{source}{key}.", spec.kind));
    v.finish_with("/chaos", targets::warnings(&view, &spec).into_iter().fold(notice, Notice::warn))
}

pub(super) async fn remove(v: SignedIn, by: Administrator, Segment(id): Segment) -> PageResult {
    end(&v, Some(&id), &by).await
}

pub(super) async fn clear(v: SignedIn, by: Administrator) -> PageResult {
    end(&v, None, &by).await
}

async fn end(v: &PageRequest, id: Option<&str>, by: &Administrator) -> PageResult {
    let text = match v.admin.gateway.chaos.remove(id, by.operator()).await.len() {
        0 if id.is_some() => "That fault had already ended.".into(),
        0 => "Every fault had already ended.".into(),
        removed => format!("Removed {}.", human::count(removed, "fault")),
    };
    let notice = if lingering(v).is_some() {
        Notice::warning(text + " Calls that were already struck run their course.")
    } else {
        Notice::new(text)
    };
    v.finish_with("/chaos", notice)
}

fn explain(error: ChaosError) -> Mistakes {
    match error {
        ChaosError::Invalid(FaultError::Invalid { field, problem }) => {
            let field = if field == "probability" { "percent" } else { field };
            let problem = problem.replace("its whole `ttl`", "as long as it lasts");
            Mistakes::at(field, problem.strip_prefix("is wrong: ").map_or(format!("this {problem}"), String::from))
        }
        error => Problem::from(error).into(),
    }
}

fn read_spec(view: &View, form: &Params) -> Result<FaultSpec, Mistakes> {
    let mut fields = Fields { form, mistakes: Mistakes::default() };
    let percent = |text: &str| {
        let number = text.trim_end_matches('%').trim().parse().ok();
        number.filter(|it: &f64| (0.0..=100.0).contains(it)).ok_or("expected a percentage from 0 to 100".into())
    };
    let (upstream, tool) = targets::source_and_tool(view, form, &mut fields.mistakes);
    let spec = FaultSpec {
        kind: form.get("kind").parse().map_err(|why| Mistakes::at("kind", why))?,
        upstream,
        tool,
        key: targets::selector(form, "key"),
        method: targets::selector(form, "method"),
        probability: fields.read("percent", percent).map(|percent| percent / 100.0),
        seed: fields.read("seed", number),
        count: fields.read("count", number),
        ttl: fields.read("ttl", config::parse_duration),
        delay: fields.read("delay", config::parse_duration),
        jitter: fields.read("jitter", config::parse_duration),
        status: fields.read("status", number),
        retry_after: fields.read("retry_after", config::parse_duration),
        message: form.find("message").map(String::from),
        bytes: fields.read("bytes", number),
    };
    if spec.probability == Some(0.0) {
        fields.mistakes.add("percent", "at 0% the fault would strike nothing");
    }
    fields.mistakes.or(spec)
}

struct Fields<'a> {
    form: &'a Params,
    mistakes: Mistakes,
}

impl Fields<'_> {
    fn read<T>(&mut self, name: &str, parse: impl Fn(&str) -> Result<T, String>) -> Option<T> {
        self.mistakes.check(name, parse(self.form.find(name)?))
    }
}

fn number<T: FromStr>(text: &str) -> Result<T, String> {
    let is_number = text.bytes().all(|byte| byte.is_ascii_digit());
    text.parse().map_err(|_| if is_number { "this number is too large" } else { "expected a whole number" }.into())
}
