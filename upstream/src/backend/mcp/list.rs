//! Fetches a list, page by page.

use std::{sync::Arc, time::Duration};

use foldhash::HashSet;
use mcp::{ListKind, rpc};

use super::{pool::SessionPool, session::Session};
use crate::{
    common::{Failure, within},
    model::{Listing, Owner},
};

const MAX_PAGES: usize = 10_000;

/// Every page of a list, from our own connection or from `owner`'s. Our own is replaced once if it was lost.
pub(crate) async fn list(pool: &Arc<SessionPool>, kind: ListKind, owner: Option<&Owner>) -> Result<Listing, Failure> {
    if let Some(owner) = owner {
        let session = pool.table.owned_by(owner).await.ok_or_else(|| Failure::lost("that session has ended"))?;
        return fetch(&session, kind).await;
    }
    let session = pool.own_session().await?;
    match fetch(&session, kind).await {
        Err(failure) if pool.abandon_if_lost(&session, &failure).await => {
            fetch(&*pool.own_session().await?, kind).await
        }
        outcome => outcome,
    }
}

async fn fetch(session: &Arc<Session>, kind: ListKind) -> Result<Listing, Failure> {
    if !session.description().is_some_and(|description| description.has(&[kind.capability()])) {
        return Ok(Listing::default());
    }
    let listing = match within(session.context.config.timeout, pages(session, kind)).await {
        // Many servers that have resources know nothing of templates.
        Err(failure) if failure.code() == Some(rpc::METHOD_NOT_FOUND) => Listing::default(),
        outcome => outcome?,
    };
    Ok(Listing { is_advertised: true, is_announced: session.announces(kind), ..listing })
}

async fn pages(session: &Arc<Session>, kind: ListKind) -> Result<Listing, Failure> {
    let limit = session.context.limits.each;
    let mut listing = Listing::default();
    let mut params = "{}".to_owned();
    let mut bytes = 0;
    let mut cursors = HashSet::default();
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
