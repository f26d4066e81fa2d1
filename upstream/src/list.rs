//! An upstream's lists.

use std::{sync::Arc, time::Duration};

use foldhash::HashSet;
use mcp::{ListKind, rpc};
use serde_json::value::RawValue;

use crate::{
    Failure, FailureKind, Owner, Upstream,
    failure::Remedy,
    session::{Checkup, Session, within},
};

const MAX_PAGES: usize = 10_000;

/// All pages of one list.
#[derive(Debug, Default)]
pub struct Listing {
    pub items: Vec<Box<RawValue>>,
    /// The shortest of the pages' cache hints.
    pub ttl: Option<Duration>,
    /// Whether the server's capabilities name the list. If not, it was not asked for and is empty.
    pub is_advertised: bool,
    /// Whether the server will announce changes to the list.
    pub is_announced: bool,
}

impl Upstream {
    /// Every page of a list, from our own connection or from `owner`'s. One that is not advertised is empty.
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
        outcome.inspect_err(|_| self.context.doubt.notify_one())
    }

    pub(crate) async fn is_worth_renewing(&self, session: &Arc<Session>, failure: &Failure) -> bool {
        match failure.remedy {
            Remedy::Renew => true,
            Remedy::Verify => matches!(session.check().await, Checkup::Estranged),
            Remedy::Resend => false,
            Remedy::None => failure.kind == FailureKind::Unreachable && self.context.origins.len() > 1,
        }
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
