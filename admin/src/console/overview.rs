//! `/`.

use askama::Template;
use audit::Summary;
use gateway::UpstreamStatus;

use super::{
    chart::{Chart, charts},
    figures::{Figures, RANGES, Window},
    page_request::{PageRequest, PageResult, SignedIn, page},
};
use crate::{Problem, Status, human, row_text};

const MOST_SOURCES: usize = 25;
const MOST_REASONS: usize = 6;
const MOST_WARNINGS: usize = 5;

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview<'a> {
    v: &'a PageRequest,
    window: Window,
    status: &'a Status,
    warnings: Vec<String>,
    /// If this and `problem` are both `None`, the figures are still being counted.
    charts: Option<[Chart; 4]>,
    problem: Option<&'a Problem>,
    is_idle: bool,
    sources: Vec<(&'a UpstreamStatus, Option<&'a Summary>)>,
    reasons: Vec<(&'a str, u64)>,
}

pub(super) async fn show(v: SignedIn) -> PageResult {
    let window = Window::of(&v.query);
    let count = v.admin.console.figures.get(&v.admin.store, window).await;
    let status = v.admin.status();
    let outcome = count.as_ref().map(|count| count.figures.as_ref());
    let figures = outcome.and_then(Result::ok);
    page(&Overview {
        v: &v,
        window,
        status: &status,
        warnings: status.warnings().take(MOST_WARNINGS).collect(),
        charts: figures.map(|figures| charts(window, figures)),
        problem: outcome.and_then(Result::err),
        is_idle: figures.is_some_and(|figures| figures.over_time.total.count == 0),
        sources: sources(&status, figures),
        reasons: figures.map(reasons).unwrap_or_default(),
    })
}

/// The upstreams to show, each with its traffic. Those that are not ready come first.
fn sources<'a>(status: &'a Status, figures: Option<&'a Figures>) -> Vec<(&'a UpstreamStatus, Option<&'a Summary>)> {
    let mut sources: Vec<_> = status.gateway.upstreams.iter().collect();
    sources.sort_by_key(|source| source.status == upstream::Status::Ready);
    let traffic = |name: &str| figures?.by_upstream.items.iter().find(|line| line.name.as_deref() == Some(name));
    let with_traffic = |source: &'a UpstreamStatus| (source, traffic(&source.name).map(|line| &line.summary));
    sources.into_iter().take(MOST_SOURCES).map(with_traffic).collect()
}

fn reasons(figures: &Figures) -> Vec<(&str, u64)> {
    let named = figures.by_reason.items.iter().filter_map(|line| Some((line.name.as_deref()?, line.summary.count)));
    named.take(MOST_REASONS).collect()
}
