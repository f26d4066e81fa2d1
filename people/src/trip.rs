//! A browser's trip to the provider and back.

use std::time::Duration;

use config::Secret;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use store::Record;
use upstream::oauth::{CONSENT, Callback, OAuthError, Pending, random_state};

use crate::{Authorization, Error, People, Person, digest, label};

/// How long someone has to sign in at the provider.
pub const TRIP_LIFETIME: Duration = Duration::from_mins(10);
/// More than one replica lets start in that time.
const MAX_TRIPS: u32 = 15_000;

/// What someone signs in for.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Purpose {
    /// They have consented to this.
    Client(Box<Authorization>),
    /// To see the page at this path.
    Page(String),
}

/// How a trip ended.
#[expect(clippy::large_enum_variant, reason = "it is returned once for each sign-in, and never kept")]
pub enum Returned {
    SignedIn(Person, Purpose),
    Failed(Error, Purpose),
    /// The provider gives a refresh token only after asking the person. The browser goes to this URL for that.
    Again(String),
}

#[derive(Serialize, Deserialize)]
struct Trip {
    purpose: Purpose,
    redirect_uri: String,
    /// The digest of the cookie of the browser that set out.
    browser: String,
    nonce: String,
    pending: Pending,
    is_second: bool,
    expires: Timestamp,
}

impl Record for Trip {
    const KIND: &'static str = "trip";

    fn expires(&self) -> Option<Timestamp> {
        Some(self.expires)
    }
}

impl People {
    /// Returns the provider's URL for a browser, which comes back to `redirect_uri`. `browser` is a random cookie of
    /// that browser's, without which the trip cannot be finished.
    pub async fn begin(
        &self,
        purpose: Purpose,
        redirect_uri: &str,
        browser: &Secret,
        address: &str,
    ) -> Result<String, Error> {
        self.throttles.trips.count(address)?;
        self.set_out(purpose, redirect_uri, browser, false).await
    }

    /// Takes the provider's answer, which is the `query` of a request to `redirect_uri`. It works once.
    pub async fn finish(
        &self,
        query: &str,
        redirect_uri: &str,
        browser: Option<&Secret>,
        address: &str,
    ) -> Result<Returned, Error> {
        self.throttles.returns.count(address)?;
        let callback = Callback::parse(query);
        let id = digest(callback.state.as_deref().unwrap_or_default());
        let used = || Error::invalid("invalid_request", "this sign-in has been used or has expired; start it again");
        let trip =
            self.store.get::<Trip>(&id).await?.filter(|it| it.record.redirect_uri == redirect_uri).ok_or_else(used)?;
        let Some(browser) = browser.filter(|cookie| digest(cookie.expose()) == trip.record.browser) else {
            let why = "this sign-in was started in another browser, or this one keeps no cookies; start it again here";
            return Err(Error::Refused(why.into()));
        };
        if !self.store.remove::<Trip>(&id, Some(trip.version)).await? {
            return Err(used());
        }
        let Trip { purpose, nonce, pending, is_second, .. } = trip.record;
        let admitted = async {
            let granted =
                pending.finish(&self.provider.client, &callback).await.map_err(|error| match &callback.error {
                    Some(_) => Error::Refused(format!("the sign-in provider refused: {}", said(&callback))),
                    None => failure(error),
                })?;
            let identity = self.provider.identity(&granted, Some(&nonce)).await.map_err(failure)?;
            // Google gives a refresh token for `access_type`, but only when it has just asked the person.
            let may_give_more = granted.needs_consent || self.settings.params.contains_key("access_type");
            Ok((self.admit(identity, granted.login).await?, may_give_more))
        };
        Ok(match admitted.await {
            Ok((person, true)) if !person.can_be_rechecked() && !is_second => {
                Returned::Again(self.set_out(purpose, redirect_uri, browser, true).await?)
            }
            Ok((person, _)) => {
                if !person.can_be_rechecked() {
                    tracing::warn!(
                        "the provider gave no refresh token, so people must sign in again every `oauth.token_lifetime`; \
                         allow the client refresh tokens, and see `oauth.provider_scopes` and `oauth.params`"
                    );
                }
                Returned::SignedIn(person, purpose)
            }
            Err(error) => Returned::Failed(error, purpose),
        })
    }

    async fn set_out(
        &self,
        purpose: Purpose,
        redirect_uri: &str,
        browser: &Secret,
        is_second: bool,
    ) -> Result<String, Error> {
        let flow = self.provider.flow(true).await.map_err(failure)?;
        let client = flow.register(redirect_uri).await.map_err(failure)?;
        let (state, nonce) = (random_state(), random_state());
        let extra: Vec<_> = [("nonce", &*nonce)].into_iter().chain(is_second.then_some(CONSENT)).collect();
        let (url, pending) = flow.begin(&client, &state, &extra).map_err(failure)?;
        let trip = Trip {
            purpose,
            redirect_uri: redirect_uri.into(),
            browser: digest(browser.expose()),
            nonce,
            pending,
            is_second,
            expires: Timestamp::now() + TRIP_LIFETIME,
        };
        self.store.put_among(&digest(&state), &trip, MAX_TRIPS).await?;
        Ok(url)
    }
}

fn said(callback: &Callback) -> String {
    label(&[&callback.error, &callback.error_description].into_iter().flatten().cloned().collect::<Vec<_>>().join(": "))
}

fn failure(error: OAuthError) -> Error {
    tracing::warn!(cause = %error, "a sign-in failed at the provider");
    match error {
        OAuthError::Unavailable(cause) => Error::Provider(format!("the sign-in provider is unavailable: {cause}")),
        OAuthError::InvalidGrant(cause) => Error::Refused(format!("the sign-in provider refused: {cause}")),
        OAuthError::InvalidClient(cause) => Error::Provider(format!(
            "the sign-in provider refuses the gateway's `oauth.client_id` or `oauth.client_secret`: {cause}"
        )),
        OAuthError::Refused(cause) => Error::Provider(format!("the sign-in provider's answer cannot be used: {cause}")),
    }
}
