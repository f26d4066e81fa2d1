//! The lists of an upstream whose credential differs by caller. They are fetched for each caller, in its own session,
//! when it first needs them. The catalog holds none, so a caller without lists of its own sees nothing.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use mcp::ListKind;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use upstream::{Description, Failure, FailureKind, offload};

use super::Lister;
use crate::{catalog::About, client::Client};

/// How long a list waits for a caller's first lists. If they come later, its stream hears of a change.
const FIRST_LIST: Duration = Duration::from_secs(3);
/// How soon a caller's lists are fetched again: after a success, and after a failure.
const LISTS_LAST: Duration = Duration::from_secs(30);
const FAILURE_LASTS: Duration = Duration::from_secs(1);
/// How long a call that would fail waits for the store, and for a person who has opened the page. Clients wait 60 s.
const CAUGHT_UP_WITHIN: Duration = Duration::from_millis(250);
const CONNECTED_WITHIN: Duration = Duration::from_secs(45);

/// The attempts to fetch one caller's lists under its present credential.
#[derive(Default)]
pub(super) struct Attempts {
    /// Held during a fetch.
    turn: tokio::sync::Mutex<()>,
    /// When the last one ended, and how it failed.
    last: Mutex<Option<(Instant, Option<Failure>)>>,
}

impl Lister {
    /// Tells the upstream of the caller, and returns whether all that the caller's calls need is at hand.
    pub fn introduce(&self, client: &Client<'_>) -> bool {
        self.upstream.introduce(&client.caller.id, &client.caller.holder());
        match self.upstream.config().lists_by_caller() {
            true => self.own_list(ListKind::Tools, client).is_some(),
            false => self.upstream.credential_failure(&client.caller.id).is_none(),
        }
    }

    /// Gives a caller that has no credential here the time to get one: the store may not have been read yet, the account
    /// may just have been connected on another replica, or the person `is_connecting` it right now.
    pub async fn await_account(&self, client: &Client<'_>, is_call: bool, is_connecting: bool) {
        self.introduce(client);
        let failure = || self.upstream.credential_failure(&client.caller.id);
        let Some(first) = failure().filter(|_| client.caller.person().is_some()) else { return };
        let patience = match first.kind {
            FailureKind::Unreachable => FIRST_LIST,
            _ if is_call => CAUGHT_UP_WITHIN,
            _ => return,
        };
        let _ = timeout(patience, self.upstream.catch_up_with_store()).await;
        let latest = Instant::now() + CONNECTED_WITHIN.min(self.upstream.config().timeout);
        while is_connecting && failure().is_some_and(|it| it.is_unconnected) && Instant::now() < latest {
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// Makes sure that the upstream knows the caller, and that the caller's lists are at hand for a request that
    /// `wants_lists`, or that `is_call` to this upstream.
    pub async fn prepare_for(self: &Arc<Self>, client: Client<'_>, wants_lists: bool, is_call: bool) {
        let caller = client.caller;
        let has_lists = self.introduce(&client);
        let is_wanted = self.upstream.config().lists_by_caller() && (wants_lists || (is_call && !has_lists));
        if !is_wanted || self.upstream.credential_failure(&caller.id).is_some() {
            return;
        }
        let attempts = self.schedule.personal.entry(caller.id.clone()).or_default().clone();
        if !attempts.is_due(has_lists) {
            return;
        }
        let patience = match self.failure_for(&caller.id) {
            _ if is_call => Some(self.upstream.config().timeout),
            None if !has_lists => Some(FIRST_LIST),
            _ => None,
        };
        let lister = self.clone();
        let client = client.owned();
        let fetch = tokio::spawn(offload::movable(async move {
            let _turn = attempts.turn.lock().await;
            if attempts.is_due(lister.own_list(ListKind::Tools, &client.get()).is_some()) {
                let failure = lister.fetch_for(client.get()).await.err();
                *attempts.last.lock() = Some((Instant::now(), failure));
            }
        }));
        if let Some(patience) = patience {
            let _ = timeout(patience, fetch).await;
        }
    }

    /// Why the caller has no credential here, or why its lists could not be fetched the last time.
    pub fn failure_for(&self, caller: &str) -> Option<Failure> {
        let last = || self.schedule.personal.get(caller)?.last.lock().as_ref()?.1.clone();
        self.upstream.credential_failure(caller).or_else(last)
    }

    async fn fetch_for(&self, client: Client<'_>) -> Result<(), Failure> {
        let capabilities = client.capabilities_for(self.upstream.config());
        let peer = client.peer(&capabilities);
        let (owner, description) = self.upstream.open_for(peer).await?;
        // What it says of itself is shown to every caller, and instructions may be written for one.
        let mut description = Description { instructions: None, ..Description::clone(&description) };
        let mask = |json| self.upstream.mask_credentials(&client.caller.id, json);
        description.server_info.as_mut().map(mask);
        // A person chooses their token, and must not be able to take a capability from everyone by naming it.
        if mask(&mut description.capabilities) == 0 {
            self.describe(About::from(&description));
        }
        let listings = join_all(ListKind::ALL.map(|kind| self.upstream.list(kind, Some(&owner)))).await;
        let mut listings: Vec<_> = ListKind::ALL.into_iter().zip(listings).collect();
        // With its tools, a caller counts as having all its lists.
        listings.sort_by_key(|(kind, _)| *kind == ListKind::Tools);
        let mut outcome = Ok(());
        for (kind, listing) in listings {
            outcome = listing.map(|listing| self.store(kind, Some(&owner), listing.items));
        }
        // The notice that the session has ended may have come before its lists.
        if self.upstream.owner_of(peer).as_ref() != Some(&owner) {
            self.forget(&owner);
        }
        self.save().await;
        outcome
    }
}

impl Attempts {
    fn is_due(&self, has_lists: bool) -> bool {
        match &*self.last.lock() {
            Some((at, Some(_))) => at.elapsed() >= FAILURE_LASTS,
            Some((at, None)) => !has_lists || at.elapsed() >= LISTS_LAST,
            None => true,
        }
    }
}
