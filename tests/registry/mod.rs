//! Upstreams, keys and grants through the admin API and the commands, and the connection test.

mod api;
mod commands;
mod connection;
mod limits;
mod openapi;

use crate::rig::*;

/// `request` is such as `PUT upstreams/crm`. A null body is left out.
pub fn api(rig: &Rig, request: &str, body: Value) -> Request {
    let (method, path) = request.split_once(' ').unwrap();
    let request = rig.admin(method, &format!("/api/v1/{path}"));
    if body.is_null() { request } else { request.json(&body) }
}

pub async fn read(rig: &Rig, path: &str) -> Value {
    rig.admin("GET", &format!("/api/v1/{path}")).await.expect_status(200).json()
}

/// A refusal also leaves the file and the secret store as they were.
async fn refuses(rig: &Rig, request: &str, body: Value, status: u16, detail: &str) {
    let state = || (rig.config_text(), std::fs::read(rig.dir().join(".toolweir/secrets.json")).ok());
    let before = state();
    let reply = api(rig, request, body.clone()).await;
    let said = reply.json()["detail"].to_string();
    assert!(reply.status == status && said.contains(detail), "{request} {body}: {}", reply.body());
    assert_eq!(state(), before);
}

fn bearer(secret: &str, value: &str) -> Value {
    json!({"Authorization": {"secret": secret, "value": value, "prefix": "Bearer "}})
}

/// Calls `crm__find` on a modern client.
async fn find(rig: &Rig, key: &str) -> Reply {
    Client::new(Era::Modern, &rig.url("/mcp")).bearer(key).call("crm__find", json!({})).await
}

fn crm() -> Mock {
    Mock::builder(Era::Modern).tool("find").start()
}
