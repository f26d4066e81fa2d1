//! The live tail of `/logs`. Each answer holds the rows that have ended since the last, and the URL to ask next.

use audit::{Glance, Query, Row};
use jiff::SignedDuration;

use super::{page_request::PageRequest, params::Params};

/// The most rows in one answer. The page asks once a second.
const MOST_ROWS: usize = 500;
/// A cursor's name in the URL starts with this.
const CURSOR: &str = "after.";

pub(super) struct Tail {
    pub next: String,
    /// How many rows there was no room for, and a link to them.
    pub skipped: Option<(u64, String)>,
}

pub(super) fn without_cursors(query: &Params) -> Params {
    Params(query.0.iter().filter(|(name, _)| !name.starts_with(CURSOR)).cloned().collect())
}

/// The new rows, or for a tail that is just starting, the first page of `query`.
pub(super) async fn read(v: &PageRequest, filter: &Params, query: &Query) -> audit::Result<(Vec<Row>, Tail)> {
    let log = v.admin.log(v.user.role);
    // A balancer may send each request to another replica, and where each has a log of its own, each needs a cursor.
    let name = format!("{CURSOR}{}", v.lone_log().unwrap_or_default());
    let cursor = v.query.find(&name).map(String::from);
    let Glance { mut items, skipped, next } =
        log.glance(&Query { filter: query.filter.clone(), limit: MOST_ROWS, cursor }).await?;
    if without_cursors(&v.query).0.len() == v.query.0.len() {
        // It is read after the cursor, so a row may come twice, but none is missed. The page drops repeats.
        items = log.query(query).await?.items;
    }
    let skipped = items.last().filter(|_| skipped > 0).map(|first| {
        let took = SignedDuration::from_micros(first.total_us.unwrap_or(0).try_into().unwrap_or(0));
        (skipped, filter.with("until", first.time.checked_add(took).unwrap_or(first.time)).at("/logs"))
    });
    Ok((items, Tail { next: v.query.with(&name, next).at("/logs"), skipped }))
}
