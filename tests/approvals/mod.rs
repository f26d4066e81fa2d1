//! Calls that wait for a person.

mod approvers;
mod holding;
mod one_call;
mod operators;
mod webhook;

use crate::rig::*;

const REFUND: &str = "pay__refund";
const PENDING: &str = "approval_pending";
const ASK_FIRST: &str = "upstreams = ['*']\naccess = 'write'\napproval = true";

fn refund_tool(description: &str) -> Value {
    let mut tool = write_tool("refund");
    tool["description"] = json!(description);
    tool
}

fn payments(era: Era) -> MockBuilder {
    Mock::builder(era).tool("balance").define(refund_tool("Pays money back."))
}

/// The keys `agent` and `other` read freely, and their writes are held for `wait`.
fn gateway(pay: &Mock, wait: &str) -> Setup {
    let setup = Rig::builder().upstream("pay", pay).standard_keys().grant("ask", ASK_FIRST);
    let setup = setup.key("agent", &["read-all", "ask"]).key("other", &["read-all", "ask"]);
    setup.set("approvals", &format!("wait = '{wait}'"))
}

/// A gateway that answers at once, and a client of it.
async fn start(change: impl FnOnce(Setup) -> Setup) -> (Mock, Rig, Client) {
    let pay = payments(Era::Modern).start();
    let rig = change(gateway(&pay, "0s")).start().await;
    let client = rig.client(Era::Modern, "agent").await;
    (pay, rig, client)
}

fn refund(client: &Client, amount: u32) -> Request {
    client.call(REFUND, json!({"amount": amount}))
}

/// A refund with exactly this text as its arguments.
fn refund_as(client: &Client, arguments: &str) -> Request {
    client.call(REFUND, json!("ARGS")).replace(r#""ARGS""#, arguments)
}

/// The id of the request that a reply says is pending.
#[track_caller]
fn id_of(reply: &Reply) -> String {
    assert_eq!(reply.reason(), PENDING, "{}", reply.body());
    reply.at("/error/data/approval_id").as_str().unwrap().into()
}

async fn pending(rig: &Rig) -> Vec<Value> {
    rig.admin("GET", "/api/v1/approvals").await.at("/items").as_array().unwrap().clone()
}

async fn until_held(rig: &Rig, calls: usize) {
    until("the held calls", async || rig.admin("GET", "/api/v1/status").await.at("/load/held") == calls).await;
}

/// Sends a call that will be held, and returns its request's id once that is in the inbox.
async fn hold(rig: &Rig, call: Request) -> (String, tokio::task::JoinHandle<Reply>) {
    let reply = tokio::spawn(call.send());
    (eventually("a request", async || pending(rig).await.pop()).await["id"].as_str().unwrap().into(), reply)
}

fn decide(rig: &Rig, id: &str, verdict: &str) -> Request {
    rig.admin("POST", &format!("/api/v1/approvals/{id}/{verdict}"))
}

async fn approve(rig: &Rig, id: &str) {
    decide(rig, id, "approve").await.expect_status(200);
}

async fn request(rig: &Rig, id: &str) -> Reply {
    rig.admin("GET", &format!("/api/v1/approvals/{id}")).await
}

/// Edits the configuration, and waits until the edit is in force.
async fn reconfigure(rig: &Rig, edit: impl FnOnce(Setup) -> Setup) {
    let digest = async || rig.admin("GET", "/api/v1/status").await.at("/config_digest");
    let before = digest().await;
    rig.reconfigure(edit);
    until("the reload", async || digest().await != before).await;
}
