//! Writing `toolweir.toml`.

use serde_json::json;
use toml_edit::{DocumentMut, TableLike};

use super::{Mock, Rig};

pub const ADMIN_TOKEN: &str = "rig-admin-token-0123456789abcdef0123456789";

/// The secret of the key that [`Setup::key`] made under this name.
pub fn secret(key: &str) -> String {
    format!("tw_{key}_0123456789abcdef0123456789abcdef")
}

/// A configuration in the making. Every method merges into what is there, so a later value replaces an earlier one.
#[must_use]
pub struct Setup {
    document: DocumentMut,
    pub(super) env: Vec<(String, String)>,
    pub(super) files: Vec<(String, Vec<u8>)>,
}

impl Setup {
    /// One thread, free ports and [`ADMIN_TOKEN`]. Audit rows do not fold, or they would depend on the machine's speed.
    pub fn new() -> Setup {
        Setup::parse("")
            .set("server", "listen = '127.0.0.1:0'\nthreads = 1")
            .set("admin", &format!("listen = '127.0.0.1:0'\ntoken = '{ADMIN_TOKEN}'"))
            .set("audit", "fold_above = '1000000/s'")
    }

    pub fn parse(toml: &str) -> Setup {
        let document = toml.parse().unwrap_or_else(|error| panic!("the test's own TOML is invalid: {error}"));
        Setup { document, env: Vec::new(), files: Vec::new() }
    }

    /// Any TOML.
    pub fn toml(mut self, toml: &str) -> Setup {
        merge(self.document.as_table_mut(), Setup::parse(&format!("{toml}\n")).document.as_table());
        self
    }

    /// Settings of one table: `.set("upstreams.crm", "timeout = '1s'")`.
    pub fn set(self, table: &str, settings: &str) -> Setup {
        self.toml(&format!("[{table}]\n{settings}"))
    }

    /// Removes a table or setting: `.remove("keys.reader")`.
    pub fn remove(mut self, path: &str) -> Setup {
        let mut names: Vec<_> = path.split('.').collect();
        let last = names.pop().unwrap();
        let parent = names.into_iter().fold(self.document.as_item_mut(), |item, name| &mut item[name]);
        parent.as_table_like_mut().and_then(|table| table.remove(last)).unwrap_or_else(|| panic!("no {path}"));
        self
    }

    pub fn upstream(self, name: &str, mock: &Mock) -> Setup {
        self.set(&format!("upstreams.{name}"), &mock.toml())
    }

    pub fn upstream_url(self, name: &str, url: &str) -> Setup {
        self.set(&format!("upstreams.{name}"), &format!("url = '{url}'"))
    }

    /// `.grant("search", "upstreams = ['crm']\ntools = ['search_*']")`.
    pub fn grant(self, name: &str, settings: &str) -> Setup {
        self.set(&format!("grants.{name}"), settings)
    }

    /// A key whose secret is [`secret`]`(name)` and whose actor is `<name>@example.com`.
    pub fn key(self, name: &str, grants: &[&str]) -> Setup {
        let hash = hex::encode(ring::digest::digest(&ring::digest::SHA256, secret(name).as_bytes()));
        let settings = format!("hash = 'sha256:{hash}'\nactor = '{name}@example.com'\ngrants = {}", json!(grants));
        self.set(&format!("keys.{name}"), &settings)
    }

    /// The keys `reader` and `writer`, with the grants `read-all` and `write-all` on every upstream.
    pub fn standard_keys(self) -> Setup {
        self.grant("read-all", "upstreams = ['*']")
            .grant("write-all", "upstreams = ['*']\naccess = 'write'")
            .key("reader", &["read-all"])
            .key("writer", &["write-all"])
    }

    pub fn chaos(self) -> Setup {
        self.set("chaos", "enabled = true")
    }

    /// A variable for the gateway and for [`Rig::cli`].
    pub fn env(mut self, name: &str, value: &str) -> Setup {
        self.env.push((name.into(), value.into()));
        self
    }

    /// A file beside the configuration.
    pub fn file(mut self, name: &str, content: impl Into<Vec<u8>>) -> Setup {
        self.files.push((name.into(), content.into()));
        self
    }

    pub fn text(&self) -> String {
        self.document.to_string()
    }

    /// Writes the files into a temporary folder, and starts nothing.
    pub fn stopped(self) -> Rig {
        Rig::new(self)
    }

    /// Starts the gateway and waits for `/readyz`.
    pub async fn start(self) -> Rig {
        let mut rig = self.stopped();
        rig.restart().await;
        rig
    }
}

fn merge(into: &mut dyn TableLike, from: &dyn TableLike) {
    for (name, item) in from.iter() {
        match (into.get_mut(name).and_then(|old| old.as_table_like_mut()), item.as_table_like()) {
            (Some(old), Some(new)) => merge(old, new),
            _ => drop(into.insert(name, item.clone())),
        }
    }
}
