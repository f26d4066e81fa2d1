//! The audit log through its public API.
//!
//! Tests with `clickhouse` in their names are ignored, and need `TOOLWEIR_TEST_CLICKHOUSE=http://USER:PASSWORD@HOST:PORT`.
#![allow(clippy::unwrap_used)]

/// Runs each `async fn(Rig)` on both stores.
macro_rules! on_both_stores {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[tokio::test]
            async fn sqlite() {
                super::$name(crate::rig::Rig::sqlite()).await;
            }

            #[tokio::test]
            #[ignore = "needs ClickHouse"]
            async fn clickhouse() {
                super::$name(crate::rig::Rig::clickhouse()).await;
            }
        }
    )*};
}

mod delivery;
mod queries;
mod rig;
mod stores;
mod writing;
