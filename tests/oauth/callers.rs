//! Callers who hold an access token.

use super::{assert_nowhere, issuer::*};
use crate::rig::*;

async fn set_up() -> (Mock, Issuer, Setup) {
    let crm = Mock::builder(Era::Modern).tool("find").write_tool("delete").start();
    let issuer = Issuer::start(&crm).await;
    let oauth = "leeway = 0\nscopes.read = ['read-all']\ngroups.admins = ['write-all']\nclaims.groups = 'realm.roles'";
    let setup =
        Rig::builder().upstream("crm", &crm).standard_keys().set("server", &format!("public_url = '{AUDIENCE}'"));
    let setup = setup.set("oauth", &format!("issuer = '{}'\n{oauth}", issuer.url));
    (crm, issuer, setup)
}

fn holding(rig: &Rig, token: &str) -> Client {
    Client::new(Era::Modern, &rig.url("/mcp")).bearer(token)
}

async fn find(rig: &Rig, token: &str) -> Reply {
    holding(rig, token).call("crm__find", json!({})).await
}

#[tokio::test]
async fn scopes_and_groups_give_grants_and_flawed_tokens_give_nothing() {
    let (crm, issuer, setup) = set_up().await;
    let rig = setup.set("anonymous", "grants = ['read-all']").start().await;
    let reader = issuer.jwt(json!({}));
    let admin = issuer.jwt(json!({"sub": "bo", "scope": null, "realm": {"roles": ["admins"]}}));
    assert_eq!(find(&rig, &reader).await.text(), "{}");
    assert_eq!(holding(&rig, &reader).call("crm__delete", json!({})).await.reason(), "read_only");
    assert_eq!(holding(&rig, &admin).call("crm__delete", json!({})).await.text(), "{}");
    assert_eq!(rig.audit_row("tool=delete&decision=allow").await["actor"], "bo");
    assert_eq!(find(&rig, &secret("reader")).await.text(), "{}");
    assert!(crm.seen("*").iter().all(|seen| seen.header("authorization").is_none()));

    let narrow = issuer.jwt(json!({"aud": ["other", format!("{AUDIENCE}/crm")], "scope": null, "scp": ["read"]}));
    assert_eq!(holding(&rig, &narrow).at(&rig.url("/mcp/crm")).call("find", json!({})).await.text(), "{}");
    let flawed = [
        (narrow, "another audience"),
        (issuer.jwt(json!({"aud": format!("{AUDIENCE}x")})), "another audience"),
        (issuer.jwt(json!({"aud": null})), "another audience"),
        (issuer.jwt(json!({"iss": "https://other.example"})), "another issuer"),
        (issuer.jwt(json!({"exp": now() - 5})), "expired"),
        (issuer.jwt(json!({"exp": null})), "no expiry"),
        (issuer.jwt(json!({"nbf": now() + 600})), "not valid yet"),
        (issuer.jwt(json!({"nbf": "0"})), "not valid yet"),
        (issuer.jwt(json!({"sub": null})), "no subject"),
        (issuer.jwt(json!({"cnf": {"jkt": "x"}})), "bound to a key"),
        (issuer.signed(2, json!({"alg": "EdDSA", "kid": "1"}), json!({})), "signature is wrong"),
        (issuer.signed(1, json!({"alg": "none"}), json!({})), "not a JWT"),
        (issuer.signed(1, json!({"alg": "HS256", "kid": "shared"}), json!({})), "not a JWT"),
        (issuer.signed(1, json!({"alg": "ES256", "kid": "1"}), json!({})), "not one of the issuer's"),
    ];
    for (token, why) in &flawed {
        let reply = find(&rig, token).await;
        assert_eq!((reply.status, &*reply.reason()), (401, "invalid_token"), "{why}");
        assert!(reply.body().contains(why), "{why}: {}", reply.body());
        assert!(
            reply
                .header("www-authenticate")
                .unwrap()
                .starts_with(r#"Bearer error="invalid_token", resource_metadata="#)
        );
    }
    let rows = rig.audit_rows("reason=invalid_token", 5).await;
    assert!(
        rows.iter().any(|row| row["actor"] == "ann" && row["detail"].as_str().unwrap().contains("expired")),
        "{rows:?}"
    );

    let reply = find(&rig, &issuer.jwt(json!({"scope": "openid"}))).await;
    assert_eq!((reply.status, &*reply.reason()), (403, "insufficient_scope"));
    assert!(reply.header("www-authenticate").unwrap().contains(r#"error="insufficient_scope""#));
    assert_eq!(crm.calls().len(), 4);
    assert_nowhere(&rig, "eyJ").await;
}

#[tokio::test]
async fn clients_are_told_where_to_get_a_token() {
    let (_crm, issuer, setup) = set_up().await;
    let rig = setup.start().await;
    let metadata = |path: &str| Request::get(&rig.url(&format!("/.well-known/oauth-protected-resource{path}")));
    let challenge = async |path| {
        Client::new(Era::Legacy, &rig.url(path))
            .initialize()
            .await
            .expect_status(401)
            .header("www-authenticate")
            .unwrap()
            .to_owned()
    };
    for path in ["/mcp", "/mcp/crm", "/mcp/unknown"] {
        let url = format!("https://gateway.example/.well-known/oauth-protected-resource{path}");
        assert_eq!(challenge(path).await, format!(r#"Bearer resource_metadata="{url}", scope="read""#));
        let document = metadata(path).await.json();
        assert_eq!(document["resource"], format!("https://gateway.example{path}"));
        assert_eq!(
            [&document["authorization_servers"], &document["scopes_supported"]],
            [&json!([issuer.url]), &json!(["read"])]
        );
    }
    assert_eq!(metadata("").await.at("/resource"), AUDIENCE);
    metadata("/mcpx").await.expect_status(404);

    let token = issuer.jwt(json!({}));
    find(&rig, &token).await.result();
    rig.reconfigure(|setup| setup.remove("oauth"));
    until("a plain 404", async || metadata("/mcp").await.status == 404).await;
    assert_eq!(challenge("/mcp").await, "Bearer");
    assert_eq!(find(&rig, &token).await.reason(), "unknown_key");
}

#[tokio::test]
async fn keys_rotate_and_outlast_the_issuer() {
    let (_crm, issuer, setup) = set_up().await;
    issuer.books().is_down = true;
    let rig = setup.start().await;
    let by =
        |seed: u8, id: u64| issuer.signed(seed, json!({"alg": "EdDSA", "kid": seed.to_string()}), json!({"jti": id}));
    assert_eq!(find(&rig, &by(1, 0)).await.expect_status(503).reason(), "issuer_unreachable");
    issuer.books().is_down = false;
    until("the first keys", async || find(&rig, &by(1, 0)).await.status == 200).await;

    // A change of settings starts anew, so no earlier refetch holds the next one back.
    let fetched = issuer.books().key_fetches;
    rig.reconfigure(|setup| setup.set("oauth", "jwks_refresh = '1h'"));
    until("a fetch", async || issuer.books().key_fetches > fetched).await;
    issuer.books().keys.push(2);
    let fetched = issuer.books().key_fetches;
    let started = std::time::Instant::now();
    let tokens: Vec<_> = (0..40).map(|id| by(if id < 20 { 2 } else { 9 }, id)).collect();
    let replies = futures_util::future::join_all(tokens.iter().map(|token| find(&rig, token))).await;
    assert_eq!(replies.iter().map(|reply| reply.status).collect::<Vec<_>>(), [[200; 20], [401; 20]].concat());
    assert!(issuer.books().key_fetches - fetched <= 1 + started.elapsed().as_secs() as usize / 5);

    issuer.books().is_down = true;
    let fetched = issuer.books().key_fetches;
    rig.reconfigure(|setup| setup.set("oauth", "jwks_refresh = '100ms'"));
    until("failed fetches", async || issuer.books().key_fetches > fetched + 1).await;
    let old = by(1, 1);
    find(&rig, &old).await.result();
    issuer.books().keys = vec![2];
    issuer.books().is_down = false;
    until("a withdrawn key's token to fail", async || find(&rig, &old).await.status == 401).await;
    find(&rig, &by(2, 1)).await.result();
}

#[tokio::test]
async fn sessions_and_limits_belong_to_the_subject_and_streams_to_the_token() {
    let (_crm, issuer, setup) = set_up().await;
    let rig = setup.set("oauth", "rate_limit = '2/h'").start().await;
    let legacy = |claims| Client::new(Era::Legacy, &rig.url("/mcp")).bearer(&issuer.jwt(claims));
    let first = legacy(json!({})).connect().await;
    first.call("crm__find", json!({})).await.result();
    let mut renewed = legacy(json!({"jti": 2}));
    let mut other = legacy(json!({"sub": "bo"}));
    renewed.session = first.session.clone();
    other.session = first.session.clone();
    renewed.call("crm__find", json!({})).await.result();
    assert_eq!(renewed.call("crm__find", json!({})).await.reason(), "rate_limited");
    assert_eq!(other.call("crm__find", json!({})).await.reason(), "unknown_session");
    find(&rig, &issuer.jwt(json!({"sub": "bo"}))).await.result();

    let mut stream = first.listen(&[]).await;
    rig.reconfigure(|setup| setup.set("oauth", "scopes.read = ['write-all']"));
    stream.next_of("notifications/tools/list_changed").await;
    assert!(first.tool_names().await.contains(&"crm__delete".into()));

    let (brief, stream) = eventually("a stream", async || {
        let brief = issuer.jwt(json!({"exp": now() + 2}));
        let listen = holding(&rig, &brief).request("subscriptions/listen", json!({"notifications": {}}));
        Some((brief, listen.stream().await)).filter(|(_, stream)| stream.status == 200)
    })
    .await;
    stream.finish().await;
    assert_eq!(find(&rig, &brief).await.reason(), "invalid_token");
}
