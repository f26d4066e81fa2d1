//! Servers that bend the specification, and work with the official clients. They must work behind the gateway too.

mod cookies;
mod definitions;
mod environment;
mod handshakes;
mod lists;
mod processes;
mod replies;
mod slow_calls;

use crate::rig::*;

/// A gateway with `mock` as the upstream `u`.
fn setup(mock: &Mock) -> Setup {
    Rig::builder().upstream("u", mock).standard_keys()
}

/// A legacy server with the tool `t`.
fn legacy(transport: Transport) -> MockBuilder {
    Mock::builder(Era::Legacy).transport(transport).tool("t")
}

async fn call_as(rig: &Rig, key: &str) -> Reply {
    rig.client(Era::Modern, key).await.call("u__t", json!({})).await
}

/// Starts a gateway, and asserts that the tool `t` can be called through it.
async fn assert_works(mock: &Mock) -> Rig {
    let rig = setup(mock).start().await;
    rig.upstream_becomes("ready").await;
    assert_eq!(call_as(&rig, "reader").await.text(), "{}");
    rig
}
