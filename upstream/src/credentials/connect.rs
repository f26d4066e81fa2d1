//! How a person connects an account and disconnects it. Any replica can take any step.

use std::{collections::BTreeMap, time::Duration};

use config::KeyHash;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use store::Record;

use super::{
    book::{Access, AccountBook, StoredAccount},
    code_flow::{CONSENT, Callback, Client, CodeFlow, Configured, Pending, random_state, settings},
    web::OAuthError,
};

const ATTEMPT_LASTS: Duration = Duration::from_mins(10);
const ATTEMPTS_PER_PERSON: u32 = 8;
const REGISTERED_WITHIN: Duration = Duration::from_secs(25);

/// The client that registered itself at an upstream's issuer, for all people and all replicas.
#[derive(Serialize, Deserialize)]
struct Registration(Client);

impl Record for Registration {
    const KIND: &'static str = "upstream_client";
}

/// A sign-in that waits for a person's browser.
#[derive(Serialize, Deserialize)]
struct Attempt {
    subject: String,
    pending: Pending,
    expires: Timestamp,
}

impl Record for Attempt {
    const KIND: &'static str = "account_attempt";

    fn owner(&self) -> &str {
        &self.subject
    }

    fn expires(&self) -> Option<Timestamp> {
        Some(self.expires)
    }
}

/// A person in one browser, on the way to an upstream's issuer or back.
#[derive(Clone, Copy)]
pub struct Visitor<'a> {
    pub subject: &'a str,
    /// Tells this browser's session from every other.
    pub session: &'a str,
    pub redirect_uri: &'a str,
}

/// What came of a browser's return.
pub enum Returned {
    Connected,
    /// Connected until the token ends. For a refresh token, the browser has to go on to this URL.
    NeedsConsent(String),
    /// No sign-in of this browser waits for that answer.
    Unexpected,
}

impl AccountBook {
    /// The URL of the issuer's page, for the visitor's browser.
    pub async fn begin_connecting(&self, visitor: Visitor<'_>) -> Result<String, OAuthError> {
        self.send_to_issuer(visitor, &[]).await
    }

    /// Takes the issuer's answer, once, and only from the visitor who began.
    pub async fn finish_connecting(&self, visitor: Visitor<'_>, callback: &Callback) -> Result<Returned, OAuthError> {
        let id = self.attempt_id(visitor, callback.state.as_deref().unwrap_or_default());
        let Some(Attempt { pending, .. }) = self.store.take(&id).await? else { return Ok(Returned::Unexpected) };
        let client_id = pending.client_id().to_owned();
        let granted = pending.finish(&self.configured()?, callback).await;
        if let Err(OAuthError::InvalidClient(_)) = granted {
            self.forget_client(&client_id).await;
        }
        let granted = granted?;
        self.save_login(visitor.subject, granted.login).await?;
        let onward = if granted.needs_consent { self.send_to_issuer(visitor, &[CONSENT]).await.ok() } else { None };
        Ok(onward.map_or(Returned::Connected, Returned::NeedsConsent))
    }

    /// Stores a person's tokens. `given` has one for the stem of each of the upstream's secrets.
    pub async fn paste<'t>(&self, subject: &str, given: impl Fn(&str) -> &'t str) -> Result<(), OAuthError> {
        let mut tokens = BTreeMap::new();
        for secret in self.upstream.caller_secrets() {
            let token = config::Secret::from_text(given(&secret.stem));
            self.check_token(token.expose()).map_err(OAuthError::refused)?;
            tokens.insert(secret.stem.clone(), token.expose().into());
        }
        Ok(self.store.put(&self.id(subject), &self.pasted(subject, tokens)).await?)
    }

    /// Removes a person's account, and then asks its issuer to revoke it. Returns whether there was one.
    pub async fn disconnect(&self, subject: &str) -> Result<bool, OAuthError> {
        let account = self.get(subject).await.ok().flatten();
        let was_there = self.store.remove::<StoredAccount>(&self.id(subject), None).await?;
        if let (Some(Access::Login(login)), Ok(configured)) = (account.map(|it| it.record.access), self.configured())
            && let Err(cause) = configured.revoke(&login).await
        {
            tracing::warn!(upstream = &*self.upstream.name, %cause, "a disconnected account's tokens were not revoked");
        }
        Ok(was_there)
    }

    /// Has the next person register anew, if this is still the registered client.
    pub(super) async fn forget_client(&self, client_id: &str) {
        if let Ok(Some(stored)) = self.store.get::<Registration>(&self.upstream.name).await
            && stored.record.0.id == client_id
        {
            _ = self.store.remove::<Registration>(&stored.id, Some(stored.version)).await;
        }
    }

    async fn send_to_issuer(&self, visitor: Visitor<'_>, extra: &[(&str, &str)]) -> Result<String, OAuthError> {
        let flow = CodeFlow::discover(&self.upstream).await?;
        let client = self.client(&flow, visitor.redirect_uri).await?;
        let state = random_state();
        let (url, pending) = flow.begin(&client, &state, extra)?;
        let attempt = Attempt { subject: visitor.subject.into(), pending, expires: Timestamp::now() + ATTEMPT_LASTS };
        self.store.put_among(&self.attempt_id(visitor, &state), &attempt, ATTEMPTS_PER_PERSON).await?;
        Ok(url)
    }

    /// Another browser, person or upstream looks under another id, and so can neither finish an attempt nor use it up.
    fn attempt_id(&self, Visitor { subject, session, .. }: Visitor<'_>, state: &str) -> String {
        KeyHash::of(serde_json::json!([&*self.upstream.name, subject, session, state]).to_string()).to_string()
    }

    async fn client(&self, flow: &CodeFlow, redirect_uri: &str) -> Result<Client, OAuthError> {
        if flow.configured.has_client() {
            return flow.register(redirect_uri).await;
        }
        let name = &*self.upstream.name;
        let registered = async || match self.store.get::<Registration>(name).await {
            Err(store::Error::Unreadable) => Ok(None),
            stored => stored.map(|it| it.map(|it| it.record.0).filter(|client| flow.accepts(client, redirect_uri))),
        };
        if let Some(client) = registered().await? {
            return Ok(client);
        }
        let lease = self.store.lease(&format!("client {name}"), REGISTERED_WITHIN).await?;
        let _lease = lease.ok_or_else(|| OAuthError::Unavailable("another replica is still registering".into()))?;
        if let Some(client) = registered().await? {
            return Ok(client);
        }
        let registration = Registration(flow.register(redirect_uri).await?);
        self.store.put(name, &registration).await?;
        Ok(registration.0)
    }

    fn configured(&self) -> Result<Configured, OAuthError> {
        settings(&self.upstream).map(|(http, oauth)| Configured::for_upstream(http, oauth))
    }
}
