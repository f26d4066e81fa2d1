//! An upstream's lists, and when to fetch them again.

use std::{sync::Arc, time::Duration};

use foldhash::HashSet;
use mcp::{ListKind, rpc};
use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::time::Instant;

use crate::{
    Failure, FailureKind, Owner, Upstream,
    backoff::Backoff,
    failure::Remedy,
    recovery::is_session_lost,
    session::{Checkup, Session, within},
};

const MAX_PAGES: usize = 10_000;
/// However short its time to live, a list is fetched no more often than this.
const FRESH_AT_LEAST: Duration = Duration::from_secs(2);
/// How often a list with no time to live is fetched: where changes are not announced, and in case one was missed.
const POLL: Duration = Duration::from_secs(30);
const POLL_ANNOUNCED: Duration = Duration::from_mins(10);

#[derive(Debug, Default)]
pub struct Listing {
    pub items: Vec<Box<RawValue>>,
    /// The shortest of the pages' cache hints.
    pub ttl: Option<Duration>,
}

/// When each of our own connection's lists goes stale.
#[derive(Default)]
pub(crate) struct Schedule(Mutex<[Plan; 4]>);

#[derive(Default)]
struct Plan {
    due: Option<Instant>,
    backoff: Backoff,
    /// Why the last fetch failed, if it did.
    failure: Option<Failure>,
}

impl Schedule {
    fn fetched(&self, kind: ListKind, fresh_for: Duration) {
        let fresh_for = fresh_for.mul_f32(1.0 + fastrand::f32() / 10.0);
        self.0.lock()[kind as usize] = Plan { due: Some(Instant::now() + fresh_for), ..Plan::default() };
    }

    fn failed(&self, kind: ListKind, failure: &Failure) {
        let Plan { due, backoff, failure: last } = &mut self.0.lock()[kind as usize];
        *last = Some(failure.clone());
        let asked = match failure.kind {
            FailureKind::RateLimited { retry_after: Some(wait) } => wait.min(POLL_ANNOUNCED),
            _ => Duration::ZERO,
        };
        *due = Some(Instant::now() + backoff.next(POLL).max(asked));
    }

    pub fn take_due(&self, now: Instant) -> Vec<ListKind> {
        let mut schedule = self.0.lock();
        ListKind::ALL
            .into_iter()
            .filter(|kind| schedule[*kind as usize].due.take_if(|due| *due <= now).is_some())
            .collect()
    }
}

impl Upstream {
    /// Every page of a list, from our own connection or from `owner`'s. One that is not advertised is empty.
    ///
    /// A [`Notice::Changed`](crate::Notice) follows when our own connection's list goes stale, or is worth another try.
    pub async fn list(&self, kind: ListKind, owner: Option<&Owner>) -> Result<Listing, Failure> {
        if let Some(owner) = owner {
            let session = self.table.owned_by(owner).await.ok_or_else(|| Failure::lost("that session has ended"))?;
            return fetch(&session, kind).await;
        }
        let mut session = self.own_session().await?;
        let mut outcome = fetch(&session, kind).await;
        if let Err(failure) = &outcome
            && self.is_worth_renewing(&session, failure).await
        {
            self.abandon(&session, failure);
            session = self.own_session().await?;
            outcome = fetch(&session, kind).await;
        }
        match &outcome {
            Ok(listing) if advertises(&session, kind) => {
                let longest = if session.announces(kind) { POLL_ANNOUNCED } else { POLL };
                let ttl = listing.ttl.filter(|ttl| !ttl.is_zero());
                self.schedule.fetched(kind, ttl.map_or(longest, |ttl| ttl.clamp(FRESH_AT_LEAST, POLL_ANNOUNCED)));
            }
            Ok(_) => {}
            Err(failure) => {
                self.schedule.failed(kind, failure);
                self.context.doubt.notify_one();
            }
        }
        outcome
    }

    pub fn last_failure_of(&self, kind: ListKind) -> Option<Failure> {
        self.schedule.0.lock()[kind as usize].failure.clone()
    }

    pub(crate) async fn is_worth_renewing(&self, session: &Arc<Session>, failure: &Failure) -> bool {
        if failure.remedy == Remedy::None {
            return failure.kind == FailureKind::Unreachable && self.context.origins.len() > 1;
        }
        is_session_lost(failure, async { matches!(session.check().await, Checkup::Estranged) }).await
    }
}

fn advertises(session: &Session, kind: ListKind) -> bool {
    session.description().is_some_and(|description| description.has(&[kind.capability()]))
}

async fn fetch(session: &Arc<Session>, kind: ListKind) -> Result<Listing, Failure> {
    if !advertises(session, kind) {
        return Ok(Listing::default());
    }
    match within(session.context.config.timeout, pages(session, kind)).await {
        // Many servers that have resources know nothing of templates.
        Err(failure) if failure.code() == Some(rpc::METHOD_NOT_FOUND) => Ok(Listing::default()),
        outcome => outcome,
    }
}

async fn pages(session: &Arc<Session>, kind: ListKind) -> Result<Listing, Failure> {
    let (mut listing, mut params, mut bytes) = (Listing::default(), "{}".to_owned(), 0);
    let (mut cursors, limit) = (HashSet::default(), session.context.limits.each);
    for _ in 0..MAX_PAGES {
        let page = session.ask(kind.method(), &params).await?;
        bytes += page.text().len();
        if bytes > limit {
            return Err(Failure::too_large(limit));
        }
        let member = |name| page.result()?.get(name);
        // Go writes an empty list as null.
        let items = member(kind.member()).and_then(|items| serde_json::from_str::<Option<Vec<_>>>(items.raw()).ok());
        let items = items.ok_or_else(|| Failure::invalid(format!("the result has no array {:?}", kind.member())))?;
        listing.items.extend(items.unwrap_or_default());
        let ttl =
            member("ttlMs").and_then(|ttl| ttl.as_i64()).map(|ttl| Duration::from_millis(ttl.max(0).unsigned_abs()));
        listing.ttl = listing.ttl.into_iter().chain(ttl).min();
        let Some(cursor) = member("nextCursor").filter(|cursor| cursor.is_string()) else { return Ok(listing) };
        if !cursors.insert(cursor.raw().to_owned()) {
            return Err(Failure::invalid("the list's cursors go in a circle"));
        }
        params = format!(r#"{{"cursor":{}}}"#, cursor.raw());
    }
    Err(Failure::invalid(format!("the list has over {MAX_PAGES} pages")))
}
