//! How people sign in: the settings of `[oauth]` that make the gateway an authorization server.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crate::Secret;

/// The gateway's own client at the company's OpenID provider, and what it gives those who sign in.
#[derive(Debug, Clone, PartialEq)]
pub struct SignIn {
    pub client_id: String,
    pub client_secret: Secret,
    /// What the provider is asked for. `None` picks from the scopes that it lists.
    pub provider_scopes: Option<Vec<String>>,
    /// Further parameters of the request that sends a browser to the provider.
    pub params: BTreeMap<String, String>,
    /// Hosts whose clients' metadata documents may be fetched from a private address. In lower case.
    pub private_client_hosts: Vec<String>,
    pub admins: Members,
    pub viewers: Members,
    /// All whom a grant's `approval` names. They may sign in with no grant of their own.
    pub approvers: Members,
    /// How long an access token lasts, and so how often a person's groups are read again.
    pub token_lifetime: Duration,
    /// How long a refresh token lasts unused.
    pub refresh_lifetime: Duration,
    /// How long a refresh token still works after its first use.
    pub refresh_grace: Duration,
    /// The longest that a personal key may last. Zero allows none.
    pub key_lifetime: Duration,
}

/// People, by their groups or their subjects.
#[derive(Debug, Clone, PartialEq, Default)]
pub struct Members {
    pub groups: BTreeSet<String>,
    pub subjects: BTreeSet<String>,
}

impl Members {
    pub fn is_empty(&self) -> bool {
        self.groups.is_empty() && self.subjects.is_empty()
    }

    pub fn include(&self, subject: &str, groups: &[String]) -> bool {
        self.subjects.contains(subject) || groups.iter().any(|group| self.groups.contains(group))
    }
}
