//! People who sign in through the company's provider, and the gateway as their clients' authorization server.
//!
//! [`People`] has all the rules, and keeps all its state in the store, so each step may run on another replica. It
//! serves no HTTP: the admin crate's portal does, and the gateway asks it who holds a token.
//!
//! - A client is known by its `registration` or its metadata `document`. It asks for an `authorization`.
//! - The browser makes a `trip` to the `provider`, whose word on who came is kept as a `person`.
//! - A person then holds `sessions` for their clients, personal `keys`, and `browser` sessions.
//! - `callers` turns a token into a caller, and takes that back when the store says so.

mod authorization;
mod browser;
mod callers;
mod client;
mod document;
mod keys;
mod person;
mod provider;
mod registration;
mod sessions;
mod site;
mod trip;

use std::{net::SocketAddr, num::NonZeroU32, sync::Arc, time::Duration};

use config::{Config, KeyHash, OAuth, Rate, Secret, SignIn};
use policy::Throttle;
use store::Store;
use tokio::runtime::Handle;

pub use self::{
    authorization::{Authorization, AuthorizationRequest, Rejected},
    browser::{BROWSER_LIFETIME, Place},
    callers::Callers,
    client::Client,
    keys::{NewKey, PersonalKey},
    person::{Holdings, Person},
    sessions::{Session, TokenRequest, Tokens},
    site::Site,
    trip::{Purpose, Returned, TRIP_LIFETIME},
};
use self::{document::Documents, provider::Provider};

/// Why a step was not taken. No message holds a token.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] store::Error),
    /// The provider is down, or its answer makes no sense.
    #[error("{0}")]
    Provider(String),
    /// The request is sound, and the answer is no.
    #[error("{0}")]
    Refused(String),
    /// The request is wrong. `code` is OAuth's name for the mistake.
    #[error("{description}")]
    Invalid { code: &'static str, description: String },
    /// A refresh token was used again, so two parties may hold it. The session has been ended.
    #[error("this refresh token was already used, so the session has been ended; sign in again")]
    Replayed { subject: String, client: String },
    #[error("there are too many requests; try again in {}s", .0.as_secs() + 1)]
    TooMany(Duration),
}

impl Error {
    fn invalid(code: &'static str, description: impl Into<String>) -> Self {
        Self::Invalid { code, description: description.into() }
    }
}

/// Sign-in under one version of `[oauth]`.
pub struct People {
    oauth: OAuth,
    settings: Arc<SignIn>,
    site: Site,
    store: Store,
    provider: Provider,
    documents: Documents,
    callers: Arc<Callers>,
    throttles: Arc<Throttles>,
}

impl People {
    /// `None` unless `config` has people sign in. `before` is kept if nothing that concerns it has changed. `bound` is
    /// the MCP listener's address, and `runtime` does the upkeep.
    pub fn of(
        config: &Config,
        bound: SocketAddr,
        callers: &Arc<Callers>,
        before: Option<&Arc<Self>>,
        runtime: &Handle,
    ) -> Option<Arc<Self>> {
        let oauth = config.oauth.clone()?;
        let settings = oauth.sign_in.clone()?;
        let site = Site::of(&config.server, bound);
        if let Some(before) = before.filter(|before| before.oauth == oauth && before.site == site) {
            return Some(before.clone());
        }
        if before.is_none_or(|before| before.settings.key_lifetime != settings.key_lifetime) {
            callers.withdraw_keys();
        }
        let people = Arc::new(Self {
            provider: Provider::new(&oauth, &settings),
            documents: Documents::default(),
            store: callers.store.clone(),
            callers: callers.clone(),
            throttles: before.map(|before| before.throttles.clone()).unwrap_or_default(),
            oauth,
            settings,
            site,
        });
        runtime.spawn(Self::keep_current(Arc::downgrade(&people)));
        Some(people)
    }

    pub fn site(&self) -> &Site {
        &self.site
    }

    pub fn settings(&self) -> &SignIn {
        &self.settings
    }
}

/// How often each step that a stranger can start may run on one replica. A whole office may share one address.
struct Throttles {
    registrations: Shared,
    documents: Shared,
    trips: Shared,
    /// Callbacks and codes, each of which costs a look in the database.
    returns: Shared,
    /// For each person, since each refresh is a request to the provider.
    refreshes: Throttle,
}

impl Default for Throttles {
    fn default() -> Self {
        Self {
            registrations: Shared::per_minute(120, 600),
            documents: Shared::per_minute(60, 300),
            trips: Shared::per_minute(300, 1200),
            returns: Shared::per_minute(600, 6000),
            refreshes: per_minute(300),
        }
    }
}

/// A limit for each address, within one for all.
struct Shared {
    each: Throttle,
    all: Throttle,
}

impl Shared {
    fn per_minute(each: u32, all: u32) -> Self {
        Self { each: per_minute(each), all: per_minute(all) }
    }

    fn count(&self, address: &str) -> Result<(), Error> {
        // One machine usually has a whole /64.
        let network = address.parse().map(|ip: std::net::Ipv6Addr| format!("{:x}", ip.to_bits() >> 64));
        self.each.count(network.as_deref().unwrap_or(address)).and_then(|()| self.all.count("")).map_err(Error::TooMany)
    }
}

fn per_minute(count: u32) -> Throttle {
    Throttle::new(Rate { count: NonZeroU32::new(count).unwrap_or(NonZeroU32::MIN), per: Duration::from_mins(1) })
}

/// A new secret of 256 bits that starts with `prefix`.
fn random(prefix: &str) -> Result<Secret, Error> {
    config::generate_secret(prefix).map_err(|error| store::Error::Unavailable(error.to_string()).into())
}

/// The id of the record that a secret stands for. The store then holds nothing that can be presented.
fn digest(secret: impl AsRef<[u8]>) -> String {
    hex::encode(KeyHash::of(secret).0)
}

/// Outside text as one line of bounded length, with nothing hidden in it.
fn label(text: &str) -> String {
    let text = text.trim();
    policy::manifest::visible(&text[..text.floor_char_boundary(200)]).into()
}
