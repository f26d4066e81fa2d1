//! Clients that register themselves (RFC 7591).

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use store::Record;

use crate::{Client, Error, People, digest, random};

const UNUSED_LIFETIME: Duration = Duration::from_hours(24);
const MAX_UNUSED: u32 = 5000;
/// Some clients register anew at each connection. One that is signed in renews its place each day.
const MAX_USED: u32 = 100_000;
/// A client that comes back with a forgotten id can only show the person an error, so this outlasts any refresh token.
const USED_LIFETIME: Duration = Duration::from_hours(400 * 24);

/// Those that nobody has signed in with are a kind of their own, so that strangers can crowd out only each other.
#[derive(Serialize, Deserialize)]
struct Registration<const IS_USED: bool> {
    client: Client,
    expires: Timestamp,
}

impl<const IS_USED: bool> Record for Registration<IS_USED> {
    const KIND: &'static str = if IS_USED { "client" } else { "unused-client" };

    fn expires(&self) -> Option<Timestamp> {
        Some(self.expires)
    }
}

impl People {
    /// Registers a client, and returns the answer that RFC 7591 gives it.
    pub async fn register(&self, metadata: &Value, address: &str) -> Result<Value, Error> {
        self.throttles.registrations.count(address)?;
        let mut client = Client::from_metadata(random("")?.expose()[..32].into(), metadata)?;
        let now = Timestamp::now();
        let mut answer = json!({
            "client_id": client.id,
            "client_id_issued_at": now.as_second(),
            "client_name": client.name,
            "redirect_uris": client.redirect_uris,
            "grant_types": ["authorization_code", "refresh_token"],
            "response_types": ["code"],
            "token_endpoint_auth_method": "none",
        });
        if let Some(method @ ("client_secret_basic" | "client_secret_post")) =
            metadata["token_endpoint_auth_method"].as_str()
        {
            let secret = random("twc_")?;
            client.secret = Some(digest(secret.expose()));
            answer["token_endpoint_auth_method"] = method.into();
            answer["client_secret"] = secret.expose().into();
            answer["client_secret_expires_at"] = 0.into();
        }
        let registration = Registration::<false> { client, expires: now + UNUSED_LIFETIME };
        self.store.put_among(&registration.client.id, &registration, MAX_UNUSED).await?;
        Ok(answer)
    }

    pub(crate) async fn registered_client(&self, id: &str, address: &str) -> Result<Client, Error> {
        self.throttles.returns.count(address)?;
        if let Some(used) = self.store.get::<Registration<true>>(id).await? {
            return Ok(used.record.client);
        }
        let unused = self.store.get::<Registration<false>>(id).await?;
        unused.map(|unused| unused.record.client).ok_or_else(|| {
            let help = "remove the server from the application, or clear its saved sign-in, and add it again";
            Error::invalid(
                "invalid_client",
                format!("this application's registration is unknown or has expired: {help}"),
            )
        })
    }

    /// Keeps the registration of a client that someone is signed in with.
    pub(crate) async fn keep_registration(&self, client: &Client) -> Result<(), Error> {
        if client.publisher().is_none() {
            let registration =
                Registration::<true> { client: client.clone(), expires: Timestamp::now() + USED_LIFETIME };
            self.store.put_among(&client.id, &registration, MAX_USED).await?;
        }
        Ok(())
    }
}
