//! Fetches a list, page by page.

use std::{
    hash::BuildHasher,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use foldhash::{HashSet, quality::RandomState};
use mcp::{ListKind, Message, rpc};
use serde_json::value::RawValue;

use super::{pool::SessionPool, session::Session};
use crate::{
    common::{Failure, FailureKind, Remedy, within},
    model::{Listing, Owner},
};

const MAX_PAGES: usize = 10_000;
/// A filter can empty a page in the middle of a list, but this many in a row mean that the list is over.
const MAX_EMPTY_PAGES: usize = 100;
/// How long a server that advertises no tools gets to list some all the same.
const UNADVERTISED_TIMEOUT: Duration = Duration::from_secs(2);

/// Every page of a list, from our own connection or from `owner`'s. Our own is replaced once if it was lost, or had to
/// make way for a caller's.
pub(crate) async fn list(pool: &Arc<SessionPool>, kind: ListKind, owner: Option<&Owner>) -> Result<Listing, Failure> {
    if let Some(owner) = owner {
        let session = pool.table.owned_by(owner).await.ok_or_else(|| Failure::lost("that session has ended"))?;
        return fetch(&session, kind).await;
    }
    let session = pool.own_session().await?;
    match fetch(&session, kind).await {
        Err(failure) if pool.has_made_way(&session) || pool.abandon_if_lost(&session, &failure).await => {
            fetch(&*pool.own_session().await?, kind).await
        }
        outcome => outcome,
    }
}

async fn fetch(session: &Arc<Session>, kind: ListKind) -> Result<Listing, Failure> {
    let context = &session.context;
    let has_unadvertised_tools = &context.observed.has_unadvertised_tools;
    let is_expected = session.description().is_some_and(|description| description.has(&[kind.capability()]))
        || (kind == ListKind::Tools && has_unadvertised_tools.load(Relaxed));
    let listing = if is_expected {
        match within(context.config.timeout, pages(session, kind)).await {
            // Many servers that have resources know nothing of templates.
            Err(failure) if failure.code() == Some(rpc::METHOD_NOT_FOUND) => Listing::default(),
            outcome => outcome?,
        }
    } else if kind == ListKind::Tools
        && !context.inspects()
        && let Ok(listing) = within(UNADVERTISED_TIMEOUT, pages(session, kind)).await
        && !listing.items.is_empty()
    {
        has_unadvertised_tools.store(true, Relaxed);
        listing
    } else {
        return Ok(Listing::default());
    };
    Ok(Listing { is_advertised: true, is_announced: session.announces(kind), ..listing })
}

/// Follows the cursors until there is none, or until it is plain that they lead to nothing new.
async fn pages(session: &Arc<Session>, kind: ListKind) -> Result<Listing, Failure> {
    let limit = session.context.limits.each;
    let mut listing = Listing::default();
    let mut page = session.ask(kind.method(), "{}").await?;
    let mut items = items_of(&page, kind)?;
    let mut bytes = 0;
    let mut cursors = HashSet::default();
    let mut seen = HashSet::default();
    let hasher = RandomState::default();
    let mut empty_pages = 0;
    for _ in 0..MAX_PAGES {
        bytes += page.text().len();
        if bytes > limit {
            return Err(Failure::too_large(limit));
        }
        empty_pages = if items.is_empty() { empty_pages + 1 } else { 0 };
        let is_repeat = !items.is_empty() && items.iter().all(|item| seen.contains(&hasher.hash_one(item.get())));
        if is_repeat || empty_pages > MAX_EMPTY_PAGES {
            return Ok(listing);
        }
        seen.extend(items.iter().map(|item| hasher.hash_one(item.get())));
        listing.items.extend(items);
        let member = |name| page.result()?.get(name);
        let ttl =
            member("ttlMs").and_then(|ttl| ttl.as_i64()).map(|ttl| Duration::from_millis(ttl.max(0).unsigned_abs()));
        listing.ttl = listing.ttl.into_iter().chain(ttl).min();
        let cursor = member("nextCursor").filter(|cursor| cursor.is_string()).map(|cursor| cursor.raw().to_owned());
        let Some(cursor) = cursor.filter(|cursor| cursors.insert(cursor.clone())) else { return Ok(listing) };
        let next = session.ask(kind.method(), &format!(r#"{{"cursor":{cursor}}}"#)).await;
        (items, page) = match next.and_then(|next| Ok((items_of(&next, kind)?, next))) {
            Ok(next) => next,
            Err(failure) if leads_nowhere(&cursor, &failure) => return Ok(listing),
            Err(failure) => return Err(failure),
        };
    }
    Err(Failure::invalid(format!("the list has over {MAX_PAGES} pages")))
}

fn items_of(page: &Message, kind: ListKind) -> Result<Vec<Box<RawValue>>, Failure> {
    let items = page.result().and_then(|result| result.get(kind.member()));
    // Go writes an empty list as null.
    let items = items.and_then(|items| serde_json::from_str::<Option<Vec<_>>>(items.raw()).ok());
    let items = items.ok_or_else(|| Failure::invalid(format!("the result has no array {:?}", kind.member())))?;
    Ok(items.unwrap_or_default())
}

/// Whether `failure` shows that the server has no page for its own raw `cursor`. Many write `""` to mean none. Passing
/// trouble must not count, or it would cut the list short.
fn leads_nowhere(cursor: &str, failure: &Failure) -> bool {
    let is_rejected = failure.is_refusal() || failure.status == Some(500) || failure.kind == FailureKind::Invalid;
    failure.code() == Some(rpc::INVALID_PARAMS) || (cursor == r#""""# && is_rejected && failure.remedy != Remedy::Renew)
}
