//! Callers who hold an access token.

use super::{assert_nowhere, issuer::*};
use crate::{
    rig::*,
    search::{SEARCH, through},
};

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
async fn tokens_are_read_as_real_providers_write_them() {
    let (_crm, issuer, setup) = set_up().await;
    let scopes = "'api://app/use' = ['read-all']\n'https://other.example/admin' = ['write-all']
        'api://one/both' = ['read-all']\n'api://two/both' = ['read-all']";
    let rig = setup.set("oauth.scopes", scopes).start().await;
    let entra = |scp| issuer.jwt(json!({"scope": null, "scp": scp}));
    let accepted = [
        ("Entra ID", entra("openid use")),
        ("Google", issuer.jwt(json!({"iss": format!("{}/", issuer.url)}))),
        ("Clerk", issuer.signed(1, json!({"alg": "EdDSA", "kid": "1", "oiat": 1_760_000_000, "x": {}}), json!({}))),
    ];
    for (provider, token) in accepted {
        assert_eq!(find(&rig, &token).await.status, 200, "{provider}");
    }
    let reply = find(&rig, &entra("admin both")).await;
    assert!(reply.expect_status(403).header("www-authenticate").unwrap().contains("api://app/use"));
    find(&rig, &issuer.jwt(json!({"iss": format!("{}//", issuer.url)}))).await.expect_status(401);
    let critical = json!({"alg": "EdDSA", "kid": "1", "crit": ["x"], "x": 1});
    find(&rig, &issuer.signed(1, critical, json!({}))).await.expect_status(401);

    let cognito = |client| issuer.jwt(json!({"aud": null, "client_id": client}));
    find(&rig, &cognito("robot")).await.expect_status(401);
    let settings = format!("issuer = '{}/'\naudience = 'robot'\nclaims.audience = 'client_id'", issuer.url);
    rig.reconfigure(|setup| setup.set("oauth", &settings));
    until("the claim to count", async || find(&rig, &cognito("robot")).await.status == 200).await;
    find(&rig, &cognito("other")).await.expect_status(401);
    find(&rig, &issuer.jwt(json!({"aud": "robot"}))).await.expect_status(401);
}

#[tokio::test]
async fn a_call_that_another_scope_allows_is_challenged_and_nothing_hidden_shows() {
    let (crm, issuer, setup) = set_up().await;
    let setup = setup
        .grant("notes", "upstreams = ['notes']")
        .grant("bos", "upstreams = ['crm']\naccess = 'write'\nwhen = 'actor == \"bo\"'")
        .set("oauth", "groups.staff = ['notes']")
        .set("oauth.scopes", "write = ['write-all']\nnotes = ['notes']\nbos = ['bos']");
    let rig = setup.start().await;
    let call = async |claims, path: &str, name: &str| {
        let reply = holding(&rig, &issuer.jwt(claims)).at(&rig.url(path)).call(name, json!({})).await;
        (reply.status, reply.reason(), reply.header("www-authenticate").map(String::from))
    };
    let challenged = |path: &str, scope: &str| {
        let url = format!("https://gateway.example/.well-known/oauth-protected-resource{path}");
        let challenge = format!(r#"Bearer error="insufficient_scope", resource_metadata="{url}", scope="{scope}""#);
        (403, "insufficient_scope".to_owned(), Some(challenge))
    };
    assert_eq!(call(json!({}), "/mcp", "crm__delete").await, challenged("/mcp", "read write"));
    let row = rig.audit_row("reason=insufficient_scope").await;
    assert_eq!([&row["actor"], &row["tool"], &row["decision"]], ["ann", "delete", "deny"]);
    assert_eq!(call(json!({"sub": "bo"}), "/mcp/crm", "delete").await, challenged("/mcp/crm", "bos read write"));
    assert_eq!(call(json!({"scope": "bos"}), "/mcp", "crm__delete").await, challenged("/mcp", "bos write"));

    // What exists gets the same answer as what does not.
    let outsider = || json!({"scope": "notes"});
    for name in ["crm__find", "crm__delete", "crm__nothing", "nowhere__find"] {
        assert_eq!(call(outsider(), "/mcp", name).await, challenged("/mcp", "notes read write"), "{name}");
    }
    assert_eq!(call(outsider(), "/mcp/crm", "find").await, challenged("/mcp/crm", "bos notes read write"));
    assert_eq!(call(outsider(), "/mcp/nowhere", "find").await, challenged("/mcp/nowhere", "notes read write"));

    let unscoped = json!({"scope": null, "realm": {"roles": ["staff"]}});
    assert_eq!(call(unscoped, "/mcp", "crm__find").await, (200, "not_granted".into(), None));
    assert_eq!(holding(&rig, &secret("reader")).call("crm__delete", json!({})).await.reason(), "read_only");
    assert!(crm.calls().is_empty());
    holding(&rig, &issuer.jwt(json!({"scope": "read write"}))).call("crm__delete", json!({})).await.result();
}

#[tokio::test]
async fn the_search_takes_tokens_for_the_gateway_or_for_itself() {
    let (_crm, issuer, setup) = set_up().await;
    let rig = setup.toml("[oauth.scopes]\nwrite = ['write-all']").start().await;
    let call = |audience: &str, tool: &str| {
        let token = issuer.jwt(json!({"aud": format!("{AUDIENCE}{audience}")}));
        through(&holding(&rig, &token).at(&rig.url(SEARCH)), "call_write_tool", tool, json!({}))
    };
    for audience in ["", "/_search"] {
        assert_eq!(call(audience, "crm__find").await.text(), "{}");
    }
    assert_eq!(call("/crm", "crm__find").await.expect_status(401).reason(), "invalid_token");
    let refused = call("", "crm__delete").await;
    let challenge = refused.expect_status(403).header("www-authenticate").unwrap();
    assert!(challenge.ends_with(r#"resource/mcp/_search", scope="read write""#), "{challenge}");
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
    for path in ["/mcp", "/mcp/crm", "/mcp/unknown", SEARCH] {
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
