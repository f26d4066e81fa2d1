//! The lists of an upstream whose credential differs by caller. They are fetched for each caller, in its own session,
//! when it first needs them. The catalog holds none, so a caller without lists of its own sees nothing.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use mcp::{ListKind, Message, Method};
use tokio::time::timeout;
use upstream::Failure;

use super::{About, Catalog, Keeper};
use crate::{Gateway, client::Client, snapshot::Source};

/// How long a list waits for a caller's first lists. If they come later, its stream hears of a change.
const FIRST_LIST: Duration = Duration::from_secs(3);

impl Catalog {
    /// Without what was learned under a credential that all callers shared.
    pub fn impersonal(self) -> Self {
        Self { seen_writing: self.seen_writing, approved: self.approved, ..Self::default() }
    }
}

/// Makes sure that the personal upstreams which `message` depends on know the caller, and that their lists are at hand.
/// `called` is the upstream that the message names.
pub(crate) async fn prepare(gateway: &Arc<Gateway>, client: Client<'_>, message: &Message, called: Option<&str>) {
    let (snapshot, caller) = (gateway.snapshot.load_full(), client.caller);
    let wants_lists = match message.method() {
        Some(Method::Initialize | Method::Discover) => client.endpoint.is_some(),
        Some(Method::CallTool) => called.is_none(),
        method => method.and_then(Method::list).is_some(),
    };
    let mut fetches = Vec::new();
    for source in snapshot.sources_of(&client).filter(|source| source.config.is_personal()) {
        source.upstream.introduce(&caller.id, &caller.key, &caller.actor);
        let (is_called, has_lists) = (called == Some(source.name()), has_lists(source, client));
        if (wants_lists || (is_called && !has_lists)) && source.upstream.is_due_for_listing(&caller.id, has_lists) {
            let patience = match source.upstream.failure_for(&caller.id) {
                _ if is_called => source.config.timeout,
                None if !has_lists => FIRST_LIST,
                _ => Duration::ZERO,
            };
            let (keeper, client) = (Keeper::new(gateway.clone(), source), client.owned());
            let fetch = tokio::spawn(async move { keeper.fetch_for(client.get()).await });
            fetches.extend((!patience.is_zero()).then(|| timeout(patience, fetch)));
        }
    }
    join_all(fetches).await;
}

fn has_lists(source: &Source, client: Client<'_>) -> bool {
    source.shelf(ListKind::Tools, &client).is_some()
}

impl Keeper {
    async fn fetch_for(&self, client: Client<'_>) {
        let Some(turn) = self.upstream.listing_turn(&client.caller.id).await else { return };
        let Some(source) = self.current() else { return };
        if self.upstream.is_due_for_listing(&client.caller.id, has_lists(&source, client)) {
            turn.end(self.list_for(client, &source).await.err());
        }
    }

    async fn list_for(&self, client: Client<'_>, source: &Source) -> Result<(), Failure> {
        let capabilities = client.capabilities_for(source);
        let peer = client.peer(&capabilities);
        let (owner, description) = self.upstream.open_for(peer).await?;
        // What it says of itself is shown to every caller, and instructions may be written for one.
        self.describe(About { instructions: None, ..About::from(&*description) });
        let listings = join_all(ListKind::ALL.map(|kind| self.upstream.list(kind, Some(&owner)))).await;
        let mut listings: Vec<_> = ListKind::ALL.into_iter().zip(listings).collect();
        // With its tools, a caller counts as having all its lists.
        listings.sort_by_key(|(kind, _)| *kind == ListKind::Tools);
        let mut outcome = Ok(());
        for (kind, listing) in listings {
            outcome = listing.map(|listing| self.shelve(kind, Some(&owner), listing.items));
        }
        // The notice that the session has ended may have come before its lists.
        if self.upstream.owner_of(peer).as_ref() != Some(&owner) {
            self.update(|source| source.own.remove(&owner).is_some());
        }
        if self.current().is_some_and(|now| !Arc::ptr_eq(&now.catalog.seen_writing, &source.catalog.seen_writing)) {
            self.save().await;
        }
        outcome
    }
}
