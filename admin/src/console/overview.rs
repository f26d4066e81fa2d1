//! `/`.

use std::cmp::Reverse;

use askama::Template;
use audit::Summary;
use gateway::UpstreamStatus;

use super::{
    chart::{Chart, ERRORS, charts},
    failing::rank,
    figures::{Failures, Figures, RANGES, Window},
    page_request::{PageRequest, PageResult, SignedIn, page},
    params::Params,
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
    /// How old the figures are, if they are not current.
    staleness: Option<String>,
    is_idle: bool,
    failures: &'a Failures,
    sources: Vec<(&'a UpstreamStatus, Option<&'a Summary>)>,
    reasons: Vec<(&'a str, u64)>,
}

impl Overview<'_> {
    fn errors_link(&self, source: &str) -> String {
        Params([self.window.filter().0, Params::parse(ERRORS.as_bytes()).0].concat())
            .with("upstream", source)
            .at("/logs")
    }
}

pub(super) async fn show(v: SignedIn) -> PageResult {
    let window = Window::of(&v.query);
    let (cache, store) = (&v.admin.console.figures, &v.admin.store);
    let (count, failures) = tokio::join!(cache.get(store, window), cache.failures(store));
    let status = v.admin.status();
    let outcome = count.as_ref().map(|count| count.figures.as_ref());
    let figures = outcome.and_then(Result::ok);
    page(&Overview {
        v: &v,
        window,
        status: &status,
        warnings: status.warnings().collect(),
        charts: figures.map(|figures| charts(window, figures)),
        problem: outcome.and_then(Result::err),
        is_idle: figures.is_some_and(|figures| figures.over_time.total.count == 0),
        staleness: count.as_ref().and_then(|count| count.staleness()),
        failures: &failures,
        sources: sources(&status, figures, &failures),
        reasons: figures.map(reasons).unwrap_or_default(),
    })
}

/// The upstreams to show, each with its traffic: all that have something wrong, worst first, then those with errors,
/// then those in use.
fn sources<'a>(
    status: &'a Status,
    figures: Option<&'a Figures>,
    failures: &Failures,
) -> Vec<(&'a UpstreamStatus, Option<&'a Summary>)> {
    let traffic = |name: &str| figures?.by_upstream.items.iter().find(|line| line.name.as_deref() == Some(name));
    let with_traffic = |source: &'a UpstreamStatus| (source, traffic(&source.name).map(|line| &line.summary));
    let mut sources: Vec<_> = status.gateway.upstreams.iter().map(with_traffic).collect();
    let rank = |source: &UpstreamStatus| rank(source, failures.of(&source.name));
    let percent_failed = |traffic: &Summary| (traffic.errors * 100).div_ceil(traffic.count.max(1));
    sources.sort_by_cached_key(|(source, traffic)| (rank(source), Reverse(traffic.map(percent_failed))));
    let troubled = sources.partition_point(|(source, _)| rank(source).0.is_some());
    sources.truncate(troubled.max(MOST_SOURCES));
    sources
}

fn reasons(figures: &Figures) -> Vec<(&str, u64)> {
    let named = figures.by_reason.items.iter().filter_map(|line| Some((line.name.as_deref()?, line.summary.count)));
    named.take(MOST_REASONS).collect()
}
