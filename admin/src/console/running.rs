//! The calls that are running, on every replica. The live tail asks `/logs/running` for this part of its page.

use std::sync::Arc;

use askama::Template;
use audit::{Filter, Id, Row};

use super::{
    logs::{label, plain},
    page_request::{PageRequest, PageResult, SignedIn, page},
    params::Params,
};
use crate::{human, row_text};

const MOST_SHOWN: usize = 10;
/// The filters that can be applied to a call before it ends.
const KNOWN: [&str; 8] = ["key", "actor", "method", "upstream", "tool", "kind", "decision", "node"];

#[derive(Template)]
#[template(path = "running.html")]
pub(super) struct RunningCalls {
    /// Where to ask for them again, if the page is live.
    link: Option<String>,
    /// Those that match the filter, oldest first.
    rows: Vec<Row>,
    /// How many there are, matching or not.
    total: usize,
    /// Whether the page has a filter that these rows may not meet.
    is_wider: bool,
    has_replicas: bool,
    /// The gateways that cannot tell now.
    silent: Vec<Arc<str>>,
}

impl RunningCalls {
    pub fn matching(v: &PageRequest, asked: &Params, is_live: bool) -> Self {
        let filter = Filter::from_pairs(asked.0.clone()).unwrap_or_default();
        let replicas = v.admin.gateway.running();
        let link = is_live.then(|| asked.at("/logs/running"));
        let (is_wider, has_replicas) = (!asked.without(&KNOWN).0.is_empty(), replicas.len() > 1);
        let mut found = Self { link, rows: Vec::new(), total: 0, is_wider, has_replicas, silent: Vec::new() };
        for (node, running) in replicas {
            let Some(running) = running else {
                found.silent.push(node);
                continue;
            };
            found.total += running.count;
            found.rows.extend(running.calls.iter().filter_map(|call| call.row(&node, &filter)));
        }
        found.rows.sort_unstable_by_key(|row| row.id);
        found.rows.truncate(MOST_SHOWN);
        found
    }
}

pub(super) async fn show(v: SignedIn) -> PageResult {
    page(&RunningCalls::matching(&v, &v.query, true))
}

/// The row of a call that any replica is running.
pub(super) fn find(v: &PageRequest, id: &str) -> Option<Row> {
    let id: Id = id.parse().ok()?;
    let mut replicas = v.admin.gateway.running().into_iter();
    replicas
        .find_map(|(node, running)| running?.calls.iter().find(|call| call.id == id)?.row(&node, &Filter::default()))
}
