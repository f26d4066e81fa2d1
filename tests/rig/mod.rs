//! The test rig: a running gateway, a raw client and a scriptable upstream. The client and the upstream share no code
//! with the product, so that a mistake in it cannot cancel itself out.
//!
//! ```ignore
//! use crate::rig::*;
//!
//! #[tokio::test]
//! async fn a_call_reaches_its_upstream() {
//!     for (client_era, upstream_era) in Era::PAIRS {
//!         let crm = Mock::builder(upstream_era).tool("find").write_tool("delete").start();
//!         let rig = Rig::builder().upstream("crm", &crm).standard_keys().start().await;
//!         let client = rig.client(client_era, "reader").await;
//!
//!         assert_eq!(client.call("crm__find", json!({"id": 7})).await.text(), r#"{"id":7}"#);
//!         assert_eq!(client.call("crm__delete", json!({})).await.reason(), "read_only");
//!         assert_eq!(crm.calls().len(), 1);
//!         assert_eq!(rig.audit_row("tool=delete").await["decision"], "deny");
//!     }
//! }
//! ```
//!
//! | To | See |
//! |---|---|
//! | Write the configuration | [`Setup`] |
//! | Reload, signal or restart the gateway; use its commands, admin API and audit log | [`Rig`] |
//! | Send any message, header or bytes | [`Client`], [`Request`] |
//! | Read the answer, whole or event by event | [`Reply`], [`Stream`] |
//! | Script an upstream and see what it received | [`MockBuilder`], [`Call`], [`Mock`] |
//! | Make certificates | [`Authority`] |
//! | Run the binary without a gateway | [`toolweir`], [`run`], [`Process`] |

mod clickhouse;
mod client;
mod gateway;
mod mock;
mod process;
mod reply;
mod request;
mod selftest;
mod setup;
mod tls;

use std::path::{Path, PathBuf};
use std::time::Duration;

pub use clickhouse::ClickHouse;
pub use client::Client;
pub use gateway::Rig;
pub use mock::{Call, Child, Mock, MockBuilder, Seen, Transport, read_tool, write_tool};
pub use process::{Output, Process, run, toolweir};
pub use reply::{Reply, Stream};
pub use request::Request;
pub use rustix::process::Signal;
pub use serde_json::{Value, json};
pub use setup::{ADMIN_TOKEN, Setup, secret};
pub use tls::Authority;

/// How long the rig waits for anything. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Era {
    Legacy,
    Modern,
}

impl Era {
    pub const BOTH: [Era; 2] = [Era::Legacy, Era::Modern];
    /// Every (client, upstream) combination.
    pub const PAIRS: [(Era, Era); 4] = [
        (Era::Modern, Era::Modern),
        (Era::Modern, Era::Legacy),
        (Era::Legacy, Era::Modern),
        (Era::Legacy, Era::Legacy),
    ];

    /// The era's latest revision.
    pub fn revision(self) -> &'static str {
        match self {
            Era::Legacy => "2025-11-25",
            Era::Modern => "2026-07-28",
        }
    }
}

/// The name of one of the protocol's own `_meta` keys.
pub fn meta_key(name: &str) -> String {
    format!("io.modelcontextprotocol/{name}")
}

pub fn files_under(dir: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

/// Copies the files under `from` to the same places under `to`. Those that exist are overwritten in place.
pub fn copy_files(from: &Path, to: &Path) {
    for file in files_under(from) {
        let copy = to.join(file.strip_prefix(from).unwrap());
        std::fs::create_dir_all(copy.parent().unwrap()).unwrap();
        std::fs::copy(file, copy).unwrap();
    }
}

/// Polls until `probe` gives a value: `eventually("a row", async || rows().await.pop()).await`.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    within(what, async {
        loop {
            match probe().await {
                Some(value) => return value,
                None => sleep_ms(10).await,
            }
        }
    })
    .await
}

/// Polls until `condition` holds: `until("a cancellation", async || mock.seen(CANCELLED).len() == 1).await`.
pub async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    eventually(what, async || condition().await.then_some(())).await
}

/// Awaits `future`, and fails the test rather than hang.
pub async fn within<T>(what: &str, future: impl IntoFuture<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

/// For delays in scripts. To wait for something to happen, use [`eventually`] or [`until`].
pub async fn sleep_ms(millis: u64) {
    tokio::time::sleep(Duration::from_millis(millis)).await;
}
