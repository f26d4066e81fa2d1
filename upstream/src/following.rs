//! Keeps an upstream's sessions in step with its accounts: in the store, in the secret store, and over time.

use std::{collections::HashSet, future::pending, sync::Arc, time::Duration};

use parking_lot::Mutex;
use store::Changes;
use tokio::{runtime::Handle, time::sleep};

use crate::{
    credentials::{AccountBook, GATEWAY, Superseded},
    model::Notice,
    upstream::Upstream,
};

const RENEWAL_INTERVAL: Duration = Duration::from_secs(1);

struct Follower {
    upstream: Arc<Upstream>,
    book: AccountBook,
    /// Where the requests go that end sessions.
    runtime: Handle,
    /// When the gateway's own sign-in was made, if it has one. `None` until the store has been read.
    login: Mutex<Option<Option<i64>>>,
}

impl Upstream {
    /// Takes up each change to the stored accounts, for as long as it is polled.
    pub(crate) async fn follow_accounts(self: &Arc<Self>) {
        let Some(book) = self.credentials.book.clone() else { return };
        let follower = Follower { upstream: self.clone(), book, runtime: Handle::current(), login: None.into() };
        let follower = Arc::new(follower);
        follower.book.store.watch(&follower, |follower, changes| follower.take_up(changes));
        follower.take_up(&Changes::All);
        // This replica's file may be newer than the sign-in that is stored, and must not wait until that fails.
        while let Some(source) = self.credentials.token_source()
            && source.take_over_old_login().await.is_err()
        {
            sleep(RENEWAL_INTERVAL).await;
        }
        pending().await
    }

    /// Renews tokens ahead of their end, also between calls.
    pub(crate) async fn keep_tokens_fresh(&self) {
        while self.config().oauth().is_some() {
            sleep(RENEWAL_INTERVAL).await;
            self.credentials.token_source().inspect(|source| _ = source.renew_if_due());
            self.credentials.accounts().inspect(|accounts| accounts.renew_due());
        }
    }

    pub(crate) fn end_sessions_of(&self, superseded: impl IntoIterator<Item = Superseded>) {
        for Superseded { caller, is_disconnected } in superseded {
            self.backend.sessions().inspect(|sessions| sessions.end_those_of(&caller, is_disconnected));
            (self.on_notice)(Notice::CredentialChanged(caller));
        }
    }
}

impl Follower {
    fn take_up(&self, changes: &Changes) {
        let owners: Option<HashSet<_>> = match changes {
            Changes::All => None,
            Changes::These(changes) => Some(changes.iter().filter_map(|it| self.book.owner_in(it)).collect()),
        };
        if owners.as_ref().is_some_and(HashSet::is_empty) {
            return;
        }
        let has_changed = |owner: &str| owners.as_ref().is_none_or(|owners| owners.contains(owner));
        let _runtime = self.runtime.enter();
        let upstream = &self.upstream;
        if let Some(accounts) = upstream.credentials.accounts() {
            upstream.end_sessions_of(accounts.review(|holder| holder.person().is_some_and(|it| has_changed(it))));
        }
        let Some(source) = upstream.credentials.token_source().filter(|_| has_changed(GATEWAY)) else { return };
        let mut login = self.login.lock();
        let since = match source.take_up() {
            Err(outage) if outage.may_pass() => return,
            edition => edition.ok().map(|edition| edition.since),
        };
        // A new sign-in may be another user's, so it takes new sessions.
        if login.replace(since).is_some_and(|before| before != since) {
            upstream.backend.sessions().inspect(|sessions| sessions.retire_all());
            upstream.dispatcher.health.request_check();
        }
    }
}
