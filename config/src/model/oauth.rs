//! `[oauth]`, and the credentials of upstreams that are more than a fixed header.

use std::{collections::BTreeMap, net::IpAddr, path::PathBuf, sync::Arc, time::Duration};

use http::Uri;

use super::Name;
use crate::{LoginFile, Rate, Secret};

/// What callers with an access token may do. Every grant named here is in [`super::Config::grants`].
#[derive(Debug, Clone, PartialEq)]
pub struct OAuth {
    pub trust: Arc<Trust>,
    /// The grants that every valid token gets.
    pub grants: Vec<Name>,
    pub scopes: BTreeMap<String, Vec<Name>>,
    pub groups: BTreeMap<String, Vec<Name>>,
    /// Counted for each subject apart.
    pub rate_limit: Option<Rate>,
    /// `None` leaves signing in to the provider alone.
    pub sign_in: Option<Arc<super::SignIn>>,
}

/// Which tokens are valid, and how they are read.
#[derive(Debug, Clone, PartialEq, Default)]
pub struct Trust {
    /// The `iss` claim, give or take a last `/`.
    pub issuer: String,
    /// The accepted `aud` claims, of which none ends in `/`.
    pub audiences: Vec<String>,
    pub jwks_url: Option<String>,
    pub jwks_refresh: Duration,
    pub ca: Option<PathBuf>,
    pub leeway: Duration,
    pub subject_claim: String,
    pub audience_claim: String,
    /// The claims that may hold scopes. The first that a token has counts.
    pub scope_claims: Vec<String>,
    pub group_claim: String,
    /// Set where an address opens a person's accounts, so that merely claiming one must not do.
    pub needs_verified_email: bool,
}

/// How the gateway gets access tokens for an upstream.
#[derive(Debug, Clone, PartialEq)]
pub struct UpstreamOAuth {
    pub flow: Flow,
    /// Whether each person signs in there, in place of the gateway's operator.
    pub per_caller: bool,
    /// Whether the upstream is a REST API, to which a POST in search of its issuer could be a write.
    pub is_for_rest: bool,
    pub client_id: Option<String>,
    /// Comes with `issuer` or `token_url`.
    pub client_secret: Option<Secret>,
    pub issuer: Option<String>,
    pub token_url: Option<String>,
    /// `None` takes those that the upstream names.
    pub scopes: Option<Vec<String>>,
    pub resource: ResourceIndicator,
    /// Added to the authorization request, or to a request for client credentials.
    pub params: BTreeMap<String, String>,
    /// Where the browser comes back to, on loopback. Without a port, any free one is taken.
    pub redirect_uri: Uri,
    /// A PEM file of certificates to trust for the authorization server.
    pub ca: Option<PathBuf>,
    pub old_login: LoginFile,
    /// The client's id or secret is configured but was left out, after a load that did not require secrets.
    pub is_incomplete: bool,
}

/// What is sent as `resource` (RFC 8707).
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ResourceIndicator {
    /// What the upstream's metadata says, or else its URL.
    Discovered,
    Named(String),
    Omitted,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    ClientCredentials,
    AuthorizationCode,
}

/// Issuers are compared exactly but for a last `/`, which some write in one place and not in another.
pub fn is_same_issuer(one: &str, other: &str) -> bool {
    one.strip_suffix('/').unwrap_or(one) == other.strip_suffix('/').unwrap_or(other)
}

/// Whether a URL leads to this machine.
pub fn is_loopback(url: &Uri) -> bool {
    url.host().is_some_and(|host| {
        host.eq_ignore_ascii_case("localhost")
            || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
    })
}

/// Whether what travels to and from a URL is safe from the network.
pub fn is_confidential(url: &Uri) -> bool {
    url.scheme_str() == Some("https") || is_loopback(url)
}
