//! The configuration as the rest of toolweir sees it: checked, with defaults filled in, paths
//! absolute and secrets resolved. Nothing here needs checking again.

mod access;
mod approvals;
mod audit;
mod oauth;
mod people;
mod personal;
mod rest;
mod sandbox;
mod server;
mod upstream;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
};

pub(crate) use self::personal::{Piece, Template};
pub use self::{
    access::{Access, Anonymous, Grant, Key},
    approvals::{Approvals, Approvers},
    audit::{Audit, AuditPush, AuditSync, ClickHouse, PushFormat},
    oauth::{Flow, OAuth, ResourceIndicator, Trust, UpstreamOAuth, is_confidential, is_loopback, is_same_issuer},
    people::{Members, SignIn},
    personal::{CallerHeader, CallerSecret, CallerSecrets, CallerValues, ConnectBy, Holder, OwnSecrets, Placeholder},
    rest::{OpenApi, Operations, Rest},
    sandbox::{OwnFiles, Sandbox},
    server::{Admin, Limits, Log, LogFormat, LogLevel, Server, ServerTls, is_loopback_host},
    upstream::{
        Breaker, Capture, ClientIdentity, Http, HttpTransport, Isolation, Stdio, Transport, Upstream, UpstreamTls,
    },
};
use crate::{KeyHash, Secret, StoredKeys, Values};

/// The name of an upstream, a grant or a key.
pub type Name = Arc<str>;

/// One loaded `toolweir.toml`.
#[derive(Debug, Clone, PartialEq, Default)]
pub struct Config {
    /// Absolute, with symlinks left in place so that a swap is followed.
    pub path: PathBuf,
    /// Sixteen hex digits that change with the file's settings. No secret goes into them.
    pub digest: Arc<str>,
    /// Empty unless a [`Watch`](crate::Watch) has loaded it: only a gateway records changes.
    pub values: Arc<Values>,
    pub server: Server,
    pub limits: Limits,
    pub log: Log,
    pub admin: Admin,
    /// Disabled upstreams too: see [`Config::enabled_upstreams`].
    pub upstreams: BTreeMap<Name, Arc<Upstream>>,
    pub grants: BTreeMap<Name, Arc<Grant>>,
    /// The file's, and after [`Config::join_stored_keys`] the store's too.
    pub keys: BTreeMap<Name, Arc<Key>>,
    /// `None` until a gateway has read them, which it does only with `store.url`.
    pub stored_keys: Option<Arc<StoredKeys>>,
    /// Why some of those are not in force, or only in part.
    pub stored_key_problems: Vec<String>,
    /// `None` refuses requests that carry no credential.
    pub anonymous: Option<Anonymous>,
    /// `None` accepts no access tokens.
    pub oauth: Option<OAuth>,
    /// Kept apart from the upstreams that use them, so that a new one restarts none.
    pub caller_secrets: CallerSecrets,
    pub approvals: Approvals,
    pub chaos: Chaos,
    pub manifest: Manifest,
    pub audit: Audit,
    /// `None` for a gateway that runs alone.
    pub cluster: Option<Cluster>,
    pub store: Store,
    /// In a cluster, changes with the secrets that replicas must agree on. It could be used to guess them.
    pub secrets_digest: Option<Secret>,
    /// The deny-list in `data_dir`.
    pub revoked: BTreeSet<KeyHash>,
    /// What children are kept away from.
    pub own_files: Arc<OwnFiles>,
    /// What is legal but probably a mistake, ready to print.
    pub warnings: Vec<crate::Diagnostic>,
}

impl Config {
    /// The upstreams that are served, in order of name.
    pub fn enabled_upstreams(&self) -> impl Iterator<Item = &Arc<Upstream>> {
        self.upstreams.values().filter(|upstream| upstream.enabled)
    }

    /// The grants whose calls wait for a person, each with who that may be.
    pub fn approval_grants(&self) -> impl Iterator<Item = (&Name, &Approvers)> {
        self.grants.iter().filter_map(|(name, grant)| Some((name, grant.approval.as_ref()?)))
    }

    /// How people sign in, if the gateway is an authorization server.
    pub fn sign_in(&self) -> Option<&Arc<SignIn>> {
        self.oauth.as_ref()?.sign_in.as_ref()
    }

    /// The first setting that keeps state in the [`Store`]. With none, and no `store.url`, the store is never opened.
    pub fn store_user(&self) -> Option<String> {
        let login = || self.enabled_upstreams().find(|upstream| upstream.has_own_login());
        let user = self.sign_in().map(|_| "oauth.client_id".into());
        let user = user.or_else(|| Some(format!("upstreams.{}.oauth", login()?.name)));
        user.or_else(|| Some(format!("grants.{}.approval", self.approval_grants().next()?.0)))
    }

    /// Whose accounts at this upstream the [`Store`] has: those of the people at this issuer, or if that is empty, the
    /// gateway's own.
    pub fn accounts_at(&self, upstream: &Upstream) -> Option<&str> {
        let oauth = self.oauth.as_ref().filter(|oauth| oauth.sign_in.is_some() && upstream.connect_by().is_some());
        oauth.map(|oauth| &*oauth.trust.issuer).or(upstream.has_own_login().then_some(""))
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Cluster {
    /// The URL of Valkey or Redis. It may hold a password.
    pub url: Secret,
    pub secret: Secret,
    /// A PEM file of certificates to trust.
    pub ca: Option<PathBuf>,
}

/// Where people's sign-ins and accounts are kept.
#[derive(Debug, Clone, PartialEq, Default)]
pub struct Store {
    /// The URL of PostgreSQL, which may hold a password. `None` is SQLite in `data_dir`.
    pub url: Option<Secret>,
    /// Encrypts what is written. `None` takes [`Config::sealing_secret`].
    pub key: Option<Secret>,
    /// These only decrypt.
    pub previous_keys: Vec<Secret>,
    /// A PEM file of certificates to trust.
    pub ca: Option<PathBuf>,
    /// The URL or a key is configured but was left out, after a load that did not require secrets.
    pub is_incomplete: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub struct Chaos {
    pub enabled: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub struct Manifest {
    /// Whether a missing `toolweir.lock` is an error.
    pub required: bool,
}
