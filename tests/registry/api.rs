//! What the admin API changes.

use futures_util::future::join_all;

use super::*;

#[tokio::test]
async fn each_change_is_in_force_at_once_and_audited_once() {
    let crm = crm();
    let rig = Rig::builder().start().await;
    let upstream = json!({"name": "crm", "url": crm.url(), "headers": bearer("crm", "first-token"), "timeout": "30s"});
    let created = api(&rig, "POST upstreams", upstream).await;
    assert_eq!(created.expect_status(201).header("location"), Some("/api/v1/upstreams/crm"));
    let mut entry = created.json();
    assert_eq!(entry["headers"]["Authorization"], json!({"secret": "crm", "configured": true, "prefix": "Bearer "}));
    assert_eq!(read(&rig, "upstreams").await, json!({"items": [entry], "next": null}));
    api(&rig, "POST grants", json!({"name": "read", "upstreams": ["crm"]})).await.expect_status(201);
    let key = api(&rig, "POST keys", json!({"name": "bot", "grants": ["read"], "expires": "90d"})).await;
    let key = key.expect_status(201).json()["key"].as_str().unwrap().to_owned();
    assert!(!read(&rig, "keys").await.to_string().contains(&key) && !rig.config_text().contains(&key));

    for (value, sent) in [(Value::Null, "first-token"), (json!(""), "first-token"), (json!("new-token"), "new-token")] {
        entry["headers"]["Authorization"]["value"] = value;
        api(&rig, "PUT upstreams/crm", entry.clone()).await.expect_status(200);
        find(&rig, &key).await.result();
        assert_eq!(crm.calls().pop().unwrap().header("authorization").unwrap(), format!("Bearer {sent}"));
    }
    assert_eq!(api(&rig, "PATCH upstreams/crm", json!({"enabled": false})).await.json()["timeout"], "30s");
    assert_eq!(find(&rig, &key).await.reason(), "not_granted");
    refuses(&rig, "DELETE grants/read", Value::Null, 409, "keys.bot").await;
    for path in ["keys/bot", "grants/read", "upstreams/crm"] {
        api(&rig, &format!("DELETE {path}"), Value::Null).await.expect_status(204);
        refuses(&rig, &format!("GET {path}"), Value::Null, 404, "there is no").await;
    }
    assert_eq!(find(&rig, &key).await.reason(), "unknown_key");

    let rows = rig.audit_rows("kind=admin", 10).await;
    assert!(rows.iter().all(|row| row["actor"] == "admin" && row["address"] == "127.0.0.1"), "{rows:#?}");
    let methods: Vec<_> = rows.iter().rev().map(|row| row["method"].as_str().unwrap()).collect();
    let updates = ["upstreams/update"; 4].join(" ");
    let expected =
        format!("upstreams/create grants/create keys/create {updates} keys/delete grants/delete upstreams/delete");
    assert_eq!(methods.join(" "), expected);
}

#[tokio::test]
async fn comments_and_hidden_literals_survive_being_written_back() {
    let rig = Rig::builder().start().await;
    let entries = r#"
# About all upstreams.

# About old.
[upstreams.old]
command = "server"
args = ["--token", "literal-1", "--verbose"] # Keep this.
env = { LOG = "debug", DB_PASSWORD = "literal-2", HOST = { env = "UNSET", default = "literal-3" } }
enabled = false

[upstreams.web]
url = "https://web.example/mcp?api_key=literal-4"
timeout = "5s" # And this.
enabled = false
headers.X-Api-Key = "Bearer literal-5"
headers.file = "blue"
oauth = { issuer = "https://id.example", client_id = "me", client_secret = "literal-6" }
"#;
    let before = (rig.config_text() + entries).replace('\n', "\r\n");
    rig.write_config(&before);
    for name in ["old", "web"] {
        let entry = read(&rig, &format!("upstreams/{name}")).await;
        assert!(!entry.to_string().contains("literal-"), "{entry}");
        api(&rig, &format!("PUT upstreams/{name}"), entry).await.expect_status(200);
    }
    assert_eq!(rig.config_text(), before);
    let mut old = read(&rig, "upstreams/old").await;
    assert_eq!((&old["env"]["LOG"], &old["args"][2]), (&json!("debug"), &json!("--verbose")));
    old["args"].as_array_mut().unwrap().insert(0, json!("first"));
    api(&rig, "PUT upstreams/old", old.clone()).await.expect_status(200);
    assert!(rig.config_text().contains(r#"["first", "--token", "literal-1", "--verbose"] # Keep this."#));
    old["env"]["LOG"] = old["env"]["DB_PASSWORD"].clone();
    refuses(&rig, "PUT upstreams/old", old, 400, "would show a hidden value").await;

    api(&rig, "PATCH upstreams/web", json!({"timeout": "6s"})).await.expect_status(200);
    api(&rig, "DELETE upstreams/old", Value::Null).await.expect_status(204);
    let text = rig.config_text();
    assert!(text.contains("\"6s\" # And this.\r\n") && text.contains("# About all"), "{text}");
    assert!(!text.contains("upstreams.old") && !text.contains("About old"), "{text}");
}

#[tokio::test]
async fn rotation_overlaps_and_revocation_ends_both_keys() {
    let crm = crm();
    let rig = Rig::builder().upstream("crm", &crm).standard_keys().start().await;
    let rotate = async |body| api(&rig, "POST keys/reader/rotate", body).await.at("/key").as_str().unwrap().to_owned();
    let first = secret("reader");
    let stale = read(&rig, "keys/reader").await;
    let second = rotate(Value::Null).await;
    refuses(&rig, "PUT keys/reader", stale, 409, "rotate").await;
    api(&rig, "PUT keys/reader", json!({"grants": ["write-all"]})).await.expect_status(200);
    for key in [&first, &second] {
        find(&rig, key).await.result();
    }
    let third = rotate(json!({"overlap": "1s"})).await;
    until("the overlap to end", async || find(&rig, &second).await.status == 401).await;
    assert_eq!(find(&rig, &second).await.reason(), "expired_key");
    let fourth = rotate(json!({"overlap": "0s"})).await;
    assert_eq!(find(&rig, &third).await.reason(), "unknown_key");

    let fifth = rotate(json!({"overlap": "1h"})).await;
    std::fs::set_permissions(rig.config_path(), std::os::unix::fs::PermissionsExt::from_mode(0o444)).unwrap();
    refuses(&rig, "POST keys/reader/rotate", Value::Null, 409, "read-only").await;
    refuses(&rig, "PATCH upstreams/crm", json!({"headers": bearer("crm", "token")}), 409, "read-only").await;
    assert_eq!(api(&rig, "POST keys/reader/revoke", Value::Null).await.at("/status"), "revoked");
    for key in [&fourth, &fifth] {
        assert_eq!(find(&rig, key).await.reason(), "revoked_key");
    }
    rig.write_config(&(rig.config_text() + "broken ="));
    refuses(&rig, "DELETE keys/writer", Value::Null, 409, "corrected first").await;
    api(&rig, "POST keys/writer/revoke", Value::Null).await.expect_status(200);
    assert_eq!(find(&rig, &secret("writer")).await.reason(), "revoked_key");
}

#[tokio::test]
async fn concurrent_edits_lose_nothing() {
    let rig = Rig::builder().standard_keys().grant("shared", "upstreams = ['*']\ntools = ['first']").start().await;
    let names = |stem: &'static str| (0..6).map(move |n| format!("{stem}{n}"));
    let by_api = names("api").map(async |name| api(&rig, "POST keys", json!({"name": name})).await.status);
    let by_command = names("cli").map(async |name| rig.cli(&["key", "create", &name]).await.code);
    let racing = names("").map(async |_| api(&rig, "POST keys", json!({"name": "same"})).await.status);
    let append = names("tool").map(async |tool| {
        loop {
            let read = api(&rig, "GET grants/shared", Value::Null).await;
            let mut grant = read.json();
            grant["tools"].as_array_mut().unwrap().push(json!(tool));
            let reply = api(&rig, "PUT grants/shared", grant).header("if-match", read.header("etag").unwrap()).await;
            if reply.status != 412 {
                return reply.status;
            }
        }
    });
    let (by_api, by_command, mut racing, appended) =
        tokio::join!(join_all(by_api), join_all(by_command), join_all(racing), join_all(append));
    racing.sort();
    assert_eq!((by_api, by_command, appended), (vec![201; 6], vec![0; 6], vec![200; 6]));
    assert_eq!(racing, [201, 409, 409, 409, 409, 409]);
    assert_eq!(read(&rig, "keys").await["items"].as_array().unwrap().len(), 2 + 6 + 6 + 1);
    assert_eq!(read(&rig, "grants/shared").await["tools"].as_array().unwrap().len(), 7);
    api(&rig, "DELETE grants/shared", Value::Null).header("if-match", "\"stale\"").await.expect_status(412);
}
