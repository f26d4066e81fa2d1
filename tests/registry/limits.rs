//! What the admin API refuses.

use super::*;
use crate::admin_api::VIEWER_TOKEN;

#[tokio::test]
async fn a_mistake_changes_nothing() {
    let (crm, setup) = crate::admin_api::crm();
    let url = crm.url();
    let rig = setup.file("junk.pem", "junk").start().await;
    api(&rig, "PATCH upstreams/crm", json!({"headers": bearer("crm", "token")})).await.expect_status(200);
    let https = url.replace("http:", "https:");
    let cases = [
        ("POST upstreams", json!({"name": "CRM", "url": url}), 409, "already exists"),
        ("POST upstreams", json!({"name": "Toolweir", "url": url}), 400, "reserved"),
        ("POST upstreams", json!({"name": "a__b", "url": url}), 400, "`__`"),
        ("POST upstreams", json!({"url": url}), 400, "needs a `name`"),
        ("POST upstreams", json!([]), 400, "JSON object"),
        (
            "POST upstreams",
            json!({"name": "b", "url": url, "headers": bearer("new", "")}),
            400,
            "not in the secret store",
        ),
        (
            "POST upstreams",
            json!({"name": "b", "url": url, "headers": bearer("crm", "other")}),
            409,
            "in use elsewhere",
        ),
        ("POST upstreams", json!({"name": "b", "url": url, "headers": bearer("a b", "x")}), 400, "secret's name"),
        ("POST upstreams", json!({"name": "b", "url": https, "tls": {"ca": "junk.pem"}}), 400, "junk.pem"),
        ("PUT upstreams/crm", json!({"url": url, "timeuot": "1s", "headers": bearer("crm", "new")}), 400, "`timeout`"),
        ("PUT upstreams/crm", json!({"url": url, "headers": bearer("crm", "a\nb")}), 400, "line break"),
        ("PUT upstreams/crm", json!({"url": {"hidden": "/nothing"}}), 400, "does not have"),
        ("PUT upstreams/crm", json!({"name": "other", "url": url}), 400, "cannot change"),
        ("PUT upstreams/cmr", json!({"url": url}), 404, "did you mean `crm`"),
        ("POST keys", json!({"name": "..", "grants": []}), 400, "dots"),
        ("POST keys", json!({"name": "k", "grants": ["nothing"]}), 400, "does not exist"),
        ("POST grants", json!({"name": "g", "upstreams": ["*"], "when": "("}), 400, "when"),
        ("POST keys/reader/rotate", json!({"overlap": "soon"}), 400, "overlap"),
        ("POST keys/nobody/revoke", Value::Null, 404, "nobody"),
    ];
    for (request, body, status, detail) in cases {
        refuses(&rig, request, body, status, detail).await;
    }
    for request in ["GET upstreams", "GET upstreams/crm", "POST upstreams/crm/test", "DELETE grants/read-all"] {
        let viewed = api(&rig, request, Value::Null).header("authorization", &format!("Bearer {VIEWER_TOKEN}"));
        viewed.await.expect_status(403);
        api(&rig, request, Value::Null).without("authorization").await.expect_status(401);
    }
    for (request, shown) in [("GET keys", "read-all"), ("GET keys/reader", "active"), ("GET grants", "upstreams")] {
        let viewed = api(&rig, request, Value::Null).header("authorization", &format!("Bearer {VIEWER_TOKEN}")).await;
        let body = viewed.expect_status(200).body();
        assert!(body.contains(shown) && !body.contains("sha256:"), "{body}");
    }
}

#[tokio::test]
async fn without_allow_exec_nothing_runs_or_is_read_and_secrets_stay_with_their_address() {
    let other = crm();
    let crm = crm();
    let setup = Rig::builder().upstream("crm", &crm).set("admin", "allow_exec = false").env("OURS", "our-value");
    let setup = setup.set("upstreams.crm", "headers = { X-Ours.env = 'OURS', X-Api-Key = 'literal-key' }");
    let rig = setup.set("upstreams.child", "command = 'true'\nenabled = false").file("token", "text").start().await;
    api(&rig, "PATCH upstreams/crm", json!({"headers": bearer("crm", "token")})).await.expect_status(200);
    api(&rig, "PATCH upstreams/child", json!({"timeout": "5s"})).await.expect_status(200);

    let header = |source| json!({"name": "new", "url": other.url(), "headers": {"X-A": source}});
    let entries = [
        json!({"name": "new", "command": "true"}),
        json!({"name": "new", "url": {"env": "OURS"}}),
        json!({"name": "new", "url": other.url(), "tls": {"ca": "token"}}),
        json!({"name": "new", "url": other.url(), "oauth": {"client_id": {"file": "token"}}}),
        header(json!({"env": "OURS"})),
        header(json!({"join": ["a", {"file": "token"}]})),
        header(json!({"secret": "s", "value": "v", "default": {"env": "OURS"}})),
        header(json!({"secret": "crm"})),
        header(json!({"secret": "c{key}"})),
        json!({"name": "new", "url": other.url(), "oauth": {"ca": "token"}}),
    ];
    for entry in entries {
        refuses(&rig, "POST upstreams", entry.clone(), 403, "allow_exec").await;
        refuses(&rig, "POST upstreams/new/test", entry, 403, "allow_exec").await;
    }
    refuses(&rig, "PATCH upstreams/child", json!({"env": {"A": {"inherit": true}}}), 403, "allow_exec").await;
    let mut moved = json!({"url": other.url()});
    for (name, detail) in [("X-Ours", "variable"), ("X-Api-Key", "hidden"), ("Authorization", "stored secret")] {
        refuses(&rig, "PATCH upstreams/crm", moved.clone(), 403, detail).await;
        moved["headers"][name] = Value::Null;
    }
    assert_eq!(other.seen("*").len(), 0);
    moved["headers"]["Authorization"] = bearer("crm", "token")["Authorization"].take();
    moved["headers"]["file"] = json!("a header's name is no source");
    api(&rig, "PATCH upstreams/crm", moved).await.expect_status(200);
    api(&rig, "POST upstreams", header(json!({"secret": "crm"}))).await.expect_status(201);

    // Nor can one upstream move another whose address they share.
    let stored = |url: &str| json!({"secret": "address", "value": url});
    api(&rig, "PATCH upstreams/crm", json!({"url": stored(&crm.url()), "headers": null})).await.expect_status(200);
    api(&rig, "PUT upstreams/new", json!({"url": stored("")})).await.expect_status(200);
    refuses(&rig, "PUT upstreams/new", json!({"url": stored(&other.url())}), 403, "address or command of `crm`").await;
}
