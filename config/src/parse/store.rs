//! `[store]`.

use super::{
    cluster::strong_secret,
    field::{Field, Section},
};
use crate::{Config, Secret, Store};

pub(super) fn store(table: &Section) -> Store {
    let url = table.read("url", |field| {
        let url = Secret::new(field.secret()?.expose().trim());
        let is_postgres = ["postgres://", "postgresql://"].iter().any(|scheme| url.expose().starts_with(scheme));
        field.hidden().check(is_postgres.then_some(url).ok_or("expected postgres://user:password@host:5432/database"))
    });
    let key = table.read("key", strong_secret);
    let has = |key| table.field.child(key).is_some();
    Store {
        is_incomplete: has("url") != url.is_some() || has("key") != key.is_some(),
        url,
        key,
        previous_keys: table.read("previous_keys", |list| list.list(Field::secret)).unwrap_or_default(),
        ca: table.read("ca", Field::pem_file),
    }
}

/// Replicas that each kept their own SQLite file would each know other people.
pub(super) fn check_shared(root: &Field, config: &Config) {
    let has_url = root.child("store").and_then(|store| store.child("url")).is_some();
    if let (Some(cluster), Some(setting), false) = (root.child("cluster"), config.store_user(), has_url) {
        cluster.error_with(
            format_args!("needs `store.url`: `{setting}` keeps state that every replica must have"),
            || "add a PostgreSQL database: [store] url = { env = \"TOOLWEIR_STORE_URL\" }".into(),
        );
    }
}
