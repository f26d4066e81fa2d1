//! `[cluster]`, and what it asks of the rest of the file.

use std::collections::HashSet;

use super::{
    digest,
    field::{Field, Section},
};
use crate::{Cluster, Config, Secret};

/// Whoever holds something that was sealed with a secret can try guesses offline.
const SHORTEST_SECRET: usize = 16;
/// What replicas on one host cannot have in common.
const OWN_SETTINGS: [(&str, &str); 5] =
    [("server", "listen"), ("server", "threads"), ("server", "data_dir"), ("admin", "listen"), ("audit", "node")];

pub(super) fn cluster(table: &Section, root: &Field, config: &Config) -> Cluster {
    let url = table.require("url", "\"redis://valkey:6379\"").and_then(|field| {
        let url = Secret::new(field.secret()?.expose().trim());
        field.hidden().check(check_url(url.expose()).map(|()| url))
    });
    let secret =
        table.require("secret", "{ env = \"TOOLWEIR_CLUSTER_SECRET\" }").and_then(|field| strong_secret(&field));
    if root.child("admin").and_then(|admin| admin.child("token")).is_none() {
        table.field.error_with("needs `admin.token`: each replica would generate a different one", || {
            "add token = { env = \"TOOLWEIR_ADMIN_TOKEN\" } under [admin], with the same value on every replica".into()
        });
    }
    if config.audit.clickhouse.is_none() {
        table.field.warn("keeps the audit log in SQLite, so each replica shows only the calls that it served", || {
            Some("add [audit.clickhouse] to have every replica's rows in one place".into())
        });
    }
    own_settings(root).for_each(|field| field.keep_out_of_digest());
    Cluster { url: url.unwrap_or_default(), secret: secret.unwrap_or_default(), ca: table.read("ca", Field::pem_file) }
}

pub(super) fn strong_secret(field: &Field) -> Option<Secret> {
    let secret = field.secret()?;
    if secret.expose().len() < SHORTEST_SECRET {
        field.hidden().error_with("is short enough to guess", || {
            format!("use at least {SHORTEST_SECRET} random characters, as from `openssl rand -hex 32`")
        });
    }
    Some(secret)
}

fn own_settings<'a>(root: &Field<'a>) -> impl Iterator<Item = Field<'a>> {
    OWN_SETTINGS.iter().filter_map(|(table, key)| root.child(table)?.child(key))
}

pub(super) fn own_offsets(root: &Field) -> HashSet<usize> {
    own_settings(root).filter_map(|field| Some(field.value?.span()?.start)).collect()
}

/// A digest of the secrets that replicas must agree on: those in the file, those that it takes from the store, and the
/// admin tokens. Variables and files are left out, since a platform may give each replica a credential of its own.
pub(super) fn secrets_digest(root: &Field, document: &toml_edit::Table, config: &Config) -> Secret {
    let own = own_offsets(root);
    let store = root.context.stored.get().and_then(|it| it.as_ref().ok());
    let named = root.context.named_secrets.borrow();
    let stored = named.iter().filter_map(|name| store?.get(name));
    let admin = [&config.admin.token, &config.admin.viewer_token].into_iter().flatten();
    Secret::new(digest::of(document, &own, stored.chain(admin).chain(config.caller_secrets.values())))
}

fn check_url(text: &str) -> Result<(), &'static str> {
    const EXPECTED: &str = "expected a URL such as redis://user:password@host:6379/0, with rediss:// for TLS, \
        and any of `/?#@` in a password percent-encoded";
    let url: http::Uri = text.parse().map_err(|_| EXPECTED)?;
    let scheme = url.scheme_str().unwrap_or_default().to_ascii_lowercase();
    let authority = url.authority().filter(|authority| !authority.host().is_empty()).ok_or(EXPECTED)?;
    let database = url.path().trim_matches('/');
    let is_plain = url.query().is_none() && !text.contains('#');
    if !["redis", "rediss", "valkey", "valkeys"].contains(&scheme.as_str()) || !is_plain {
        Err(EXPECTED)
    } else if !authority.as_str().ends_with(authority.host()) && authority.port_u16().is_none() {
        Err("the port must be a number up to 65535")
    } else if !database.is_empty() && database.parse::<u16>().is_err() {
        Err("its path must be a database's number, and a `/` in a password is written %2F")
    } else {
        Ok(())
    }
}
