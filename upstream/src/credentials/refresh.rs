//! Refreshes a stored sign-in once for all replicas: an issuer that rotates refresh tokens ends the sign-in when it sees
//! one twice.

use std::{sync::Arc, time::Duration};

use config::{Edition, Tokens};
use store::{Lease, Stored};
use tokio::{task::JoinHandle, time::Instant};

use super::{
    book::{Access, AccountBook, StoredAccount},
    code_flow::Configured,
    web::OAuthError,
};
use crate::common::Shutdown;

/// Longer than a request to an issuer takes.
const TURN_WITHIN: Duration = Duration::from_secs(25);
/// How long a gateway that has to stop goes on trying to store new tokens.
const LAST_TRIES: Duration = Duration::from_secs(5);

pub(super) struct Refresh<'a> {
    pub book: &'a AccountBook,
    pub configured: &'a Configured,
    pub shutdown: &'a Arc<Shutdown>,
    pub owner: &'a str,
    /// That of the tokens which no longer do.
    pub edition: Edition,
}

pub(super) struct Refreshed {
    pub edition: Edition,
    pub tokens: Tokens,
    /// Ends once they are stored.
    pub saving: Option<JoinHandle<()>>,
}

impl Refresh<'_> {
    /// `None` if the account has changed meanwhile, as the store's copy in memory then shows.
    pub async fn run(&self) -> Result<Option<Refreshed>, OAuthError> {
        // A gateway that stopped between the issuer's answer and the store's would lose the sign-in.
        let _delays_shutdown = self.shutdown.tasks.token();
        let lease = match self.take_turn().await {
            Ok(Some(lease)) => lease,
            Ok(None) => return Err(OAuthError::Unavailable("another replica is still refreshing the sign-in".into())),
            Err(outage) => return self.without_store(outage.into()).await.map(Some),
        };
        let is_due = |it: &Stored<StoredAccount>| {
            it.record.edition.since == self.edition.since && it.record.edition <= self.edition
        };
        let outcome = match self.book.get(self.owner).await.map(|stored| stored.filter(is_due)) {
            Ok(Some(stored)) => match self.ask_issuer(&stored.record).await {
                Ok(next) => return self.keep(stored, next, lease).await.map(Some),
                Err(error) => Err(error),
            },
            Ok(None) => self.book.store.catch_up().await.map(|()| None).map_err(OAuthError::from),
            Err(error) => Err(error),
        };
        lease.release().await;
        outcome
    }

    async fn take_turn(&self) -> Result<Option<Lease>, store::Error> {
        let latest = Instant::now() + TURN_WITHIN;
        loop {
            let lease = self.book.lease(self.owner, Duration::from_secs(1)).await?;
            if lease.is_some() || Instant::now() >= latest || self.shutdown.drained.is_cancelled() {
                return Ok(lease);
            }
        }
    }

    /// Only a refresh token that is known to work twice can be used when its successor could not be stored.
    async fn without_store(&self, outage: OAuthError) -> Result<Refreshed, OAuthError> {
        let account = self.book.peek(self.owner)?;
        let account = account.filter(|it| it.keeps_refresh_token && it.edition.since == self.edition.since);
        let login = self.book.login_in(Some(account.as_ref().ok_or(outage)?))?;
        Ok(Refreshed {
            edition: self.edition,
            tokens: self.configured.refresh(login).await?.login.tokens,
            saving: None,
        })
    }

    /// The account with new tokens, or ended if the issuer will never give any.
    async fn ask_issuer(&self, account: &StoredAccount) -> Result<StoredAccount, OAuthError> {
        let login = self.book.login_in(Some(account))?;
        let mut next = account.clone();
        match self.configured.refresh(login).await {
            Ok(granted) => {
                next.edition.refreshes = self.edition.refreshes + 1;
                next.keeps_refresh_token = granted.login.tokens.refresh == login.tokens.refresh;
                next.access = Access::Login(granted.login.into());
            }
            Err(OAuthError::InvalidGrant(cause)) => next.access = Access::Ended(cause),
            // A configured client's secret can be corrected, but one that registered itself is gone for good.
            Err(OAuthError::InvalidClient(cause)) if !self.configured.has_client() => {
                self.book.forget_client(&login.client_id).await;
                next.access = Access::Ended(cause);
            }
            Err(error) => return Err(error),
        }
        Ok(next)
    }

    /// A task stores the account, and holds the lease until it has.
    async fn keep(
        &self,
        before: Stored<StoredAccount>,
        next: StoredAccount,
        lease: Lease,
    ) -> Result<Refreshed, OAuthError> {
        let renewed = self.book.login_in(Some(&next)).map(|login| (next.edition, login.tokens.clone()));
        let (book, owner, shutdown) = (self.book.clone(), self.owner.to_owned(), self.shutdown.clone());
        let saving = self.shutdown.tasks.spawn(async move {
            let given_up = async {
                shutdown.aborted.cancelled().await;
                tokio::time::sleep(LAST_TRIES).await;
                Err(OAuthError::Unavailable("the store did not answer before the gateway stopped".into()))
            };
            let saved = tokio::select! {
                saved = save(&book, &owner, before, &next) => saved,
                failed = given_up => failed,
            };
            if let Err(cause) = saved {
                tracing::error!(upstream = &*book.upstream.name, %cause, "a refreshed sign-in was not stored");
            }
            lease.release().await;
        });
        renewed.map(|(edition, tokens)| Refreshed { edition, tokens, saving: Some(saving) })
    }
}

/// Writes `next` over `before`, but not over a later sign-in or sign-out.
async fn save(
    book: &AccountBook,
    owner: &str,
    mut before: Stored<StoredAccount>,
    next: &StoredAccount,
) -> Result<(), OAuthError> {
    while book.store.insist(&before.id, next, before.version).await?.is_none() {
        // The same record may have been written again, as when it is encrypted with a new key.
        let is_same = |now: &Stored<StoredAccount>| now.record.edition == before.record.edition;
        match book.get(owner).await?.filter(is_same) {
            Some(now) => before = now,
            None => break,
        }
    }
    Ok(())
}
