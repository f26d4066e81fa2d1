//! REST APIs as upstreams.

mod api;
mod bad_input;
mod calls;
mod credentials;
mod descriptions;
mod operators;
mod properties;
mod replies;

pub use self::api::Api;
use crate::rig::*;

const NOTES: &str = include_str!("notes.yaml");

/// The upstream `api`, with `description` in the file `api.yaml`.
fn described(api: &Api, description: &str) -> Setup {
    let setup = Rig::builder().standard_keys().file("api.yaml", description);
    setup.set("upstreams.api", &format!("openapi = 'api.yaml'\nurl = '{}/v2'", api.url))
}

/// A client that may write, on the endpoint where tools have their own names.
async fn writer(rig: &Rig) -> Client {
    rig.client_at("/mcp/api", Era::Modern, "writer").await
}

async fn start(description: &str) -> (Api, Rig, Client) {
    let api = Api::start().await;
    let rig = described(&api, description).start().await;
    rig.upstream_becomes("ready").await;
    let client = writer(&rig).await;
    (api, rig, client)
}

fn openapi(paths: Value) -> String {
    json!({"openapi": "3.0.3", "paths": paths}).to_string()
}

/// The text of a result that must be an error.
#[track_caller]
fn complaint(reply: &Reply) -> String {
    assert_eq!(reply.result()["isError"], true, "{}", reply.body());
    reply.text()
}

async fn tool(client: &Client, name: &str) -> Value {
    client.tools().await.into_iter().find(|tool| tool["name"] == name).unwrap_or_else(|| panic!("no {name}"))
}
