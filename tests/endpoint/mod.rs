//! The MCP endpoint as a whole: what it serves, refuses and records, and how it starts, reloads and stops.

mod access;
mod admission;
mod bad_input;
mod catalog;
mod crash;
mod descriptors;
mod eras;
mod errors;
mod fairness;
mod leaks;
mod limits;
mod listener;
mod raw;
mod records;
mod reload;
mod revocation;
mod rules;
mod stopping;
mod unfinished;
mod writes;

use tokio::sync::watch;

use crate::rig::*;

/// An upstream with the read tool `find` and the write tool `delete`.
fn crm(era: Era) -> MockBuilder {
    Mock::builder(era).tool("find").write_tool("delete")
}

/// The same, with the read tool `wait`, whose calls are answered once `true` is sent.
fn crm_that_waits(era: Era, transport: Transport) -> (Mock, watch::Sender<bool>) {
    let (release, released) = watch::channel(false);
    let mock = crm(era).transport(transport).tool("wait").on_call("wait", move |call| {
        let mut released = released.clone();
        async move {
            let _ = released.wait_for(|released| *released).await;
            call.text("waited").await;
        }
    });
    (mock.start(), release)
}

/// The mock as the upstream `crm`, with the keys `reader` and `writer`.
fn setup(mock: &Mock) -> Setup {
    Rig::builder().upstream("crm", mock).standard_keys()
}

fn find(client: &Client) -> Request {
    client.call("crm__find", json!({}))
}

fn wait(client: &Client) -> tokio::task::JoinHandle<Reply> {
    tokio::spawn(client.call("crm__wait", json!({})).send())
}

/// The reason for a refusal, or `ok`.
fn verdict(reply: &Reply) -> String {
    if reply.json()["result"].is_null() { reply.reason() } else { "ok".into() }
}

async fn until_verdict(request: Request, expected: &str) {
    until(expected, async || verdict(&request.clone().await) == expected).await;
}

/// The finished row that a refusal names.
async fn row_of(rig: &Rig, refusal: &Reply) -> Value {
    let id = refusal.at("/error/data/audit_id");
    let row = async || rig.audit("").await.into_iter().find(|row| row["id"] == id);
    eventually(&format!("the row of {refusal:?}"), row).await
}

/// Asserts the members that `expected` has.
#[track_caller]
fn assert_has(actual: &Value, expected: Value) {
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(&actual[name], value, "{name} in {actual:#}");
    }
}
