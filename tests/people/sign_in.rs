//! From a client that knows only the URL to its first token.

use axum::{Json, Router, response::Redirect, routing::get};

use super::*;

fn register(rig: &Rig, metadata: Value) -> Request {
    Request::new("POST", &rig.url("/oauth/register")).json(&metadata)
}

#[tokio::test]
async fn a_client_finds_its_way_from_the_url_and_acts_as_its_user() {
    let company = Company::start(|it| it.set("oauth.scopes", "read = ['read-all']")).await;
    let rig = &company.rig;
    let refused = Client::new(Era::Modern, &rig.url("/mcp")).call("crm__find", json!({})).await;
    let challenge = refused.expect_status(401).header("www-authenticate").unwrap();
    assert!(!challenge.contains("scope="), "{challenge}");
    let resource = Request::get(challenge.split("resource_metadata=\"").nth(1).unwrap().trim_end_matches('"')).await;
    assert_eq!(resource.at("/authorization_servers"), json!([rig.url("")]));
    let server = Request::get(&rig.url("/.well-known/oauth-authorization-server")).await;
    assert_eq!(server.header("access-control-allow-origin"), Some("*"));
    assert_eq!(
        (server.at("/issuer"), server.at("/token_endpoint")),
        (rig.url("").into(), rig.url("/oauth/token").into())
    );
    assert_eq!(server.at("/client_id_metadata_document_supported"), true);

    let app = App::register(rig).await;
    let answer =
        Browser::of("bob").consent(&app.authorization_url(rig, &[("resource", &rig.url("/mcp"))])).await.answer();
    assert_eq!((&*answer["state"], &answer["iss"]), (" a&b ", &rig.url("")));
    let bob = app.holding(&app.redeem(rig, &answer["code"], &[]).await);
    let ann = sign_in(rig, &Browser::of("ann")).await;
    assert_eq!(company.outcome(&bob.access, "delete").await, "read_only");
    assert_eq!(company.outcome(&ann.access, "delete").await, "ok");
    assert_eq!(company.outcome(&secret("reader"), "find").await, "ok");
    assert_eq!(rig.audit_row("tool=delete&decision=allow").await["actor"], "ann");
    assert_eq!(company.crm.calls()[0].header("authorization"), None);
    assert!(rig.audit_row("method=person/sign-in&actor=bob").await["detail"].as_str().unwrap().contains("Editor"));
    let asked = company.provider.directory().authorizations[0].clone();
    assert_eq!((&*asked["scope"], asked.get("prompt")), ("openid profile email groups offline_access", None));
    assert_nowhere(rig, &["marker-", &ann.access, &ann.refresh, &answer["code"]]).await;
}

#[tokio::test]
async fn consent_comes_first_shows_the_destination_and_cannot_be_framed_or_forged() {
    let Company { rig, provider, crm: _crm } = Company::start(|it| it).await;
    let name = "<script>alert(1)</script>\u{202e}\n";
    let registered = register(&rig, json!({"client_name": name, "redirect_uris": ["https://app.example/back"]})).await;
    let app = App { id: registered.at("/client_id").as_str().unwrap().into() };
    let url = app.authorization_url(&rig, &[("redirect_uri", "https://app.example/back")]);
    let (ann, mallory) = (Browser::of("ann"), Browser::of("bob"));
    sign_in(&rig, &ann).await;
    let page = ann.open(&url).await;
    page.says(200, "<strong>app.example</strong>").says(200, r"&#60;script&#62;alert(1)&#60;/script&#62;\u202e");
    assert!(page.reply.header("content-security-policy").unwrap().contains("frame-ancestors 'none'"));
    assert_eq!(page.reply.header("x-frame-options"), Some("DENY"));

    let token = |page: &Landed| page.find(r#"name="csrf" value="(\w+)""#).remove(0);
    let of_another_browser = token(&mallory.open(&url).await);
    let of_another_client = token(&ann.open(&App::register(&rig).await.authorization_url(&rig, &[])).await);
    for csrf in ["", &of_another_browser, &of_another_client] {
        ann.step(&url, Some(&[("csrf", csrf), ("decision", "allow")])).await.says(403, "out of date");
    }
    let from_elsewhere = post_form(&url, &[("csrf", &token(&page))]).header("sec-fetch-site", "cross-site").await;
    assert!(from_elsewhere.expect_status(403).body().contains("another site"));
    let denied = ann.submit(&page, "/oauth/authorize", &[("decision", "deny")]).await;
    assert!(denied.url.starts_with("https://app.example/back?error=access_denied"), "{}", denied.url);
    assert_eq!(provider.directory().authorizations.len(), 1);
}

#[tokio::test]
async fn the_callback_works_once_and_only_in_the_browser_that_consented() {
    let company = Company::start(|it| it).await;
    let rig = &company.rig;
    let (app, ann, bob) = (App::register(rig).await, Browser::of("ann"), Browser::of("bob"));
    bob.open(&app.authorization_url(rig, &[])).await;
    let to_provider = ann.press(&ann.open(&app.authorization_url(rig, &[])).await, "/oauth/authorize", &[]).await.url;
    for victim in [bob, Browser::of("bob")] {
        victim.open(&to_provider).await.says(403, "another browser");
    }
    let callback = ann.step(&to_provider, None).await.url;
    let code = ann.open(&callback).await.answer()["code"].clone();
    ann.open(&callback).await.says(400, "has been used");
    ann.open(&to_provider).await.says(400, "has been used");

    let held = app.holding(&app.redeem(rig, &code, &[]).await);
    assert_eq!(
        app.redeem(rig, &code, &[("code_verifier", "guess")]).await.expect_status(400).at("/error"),
        "invalid_grant"
    );
    assert_eq!(
        company.outcome(&held.access, "find").await,
        "ok",
        "whoever has only seen the code cannot end the session"
    );
    assert_eq!(app.redeem(rig, &code, &[]).await.expect_status(400).at("/error"), "invalid_grant");
    assert_eq!(company.outcome(&held.access, "find").await, "invalid_token");
}

#[tokio::test]
async fn a_request_needs_pkce_its_own_redirect_uri_and_our_resource() {
    let Company { rig, provider, crm: _crm } = Company::start(|it| it).await;
    let (app, ann) = (App::register(&rig).await, Browser::of("ann"));
    let told = [
        (("code_challenge", ""), "invalid_request"),
        (("code_challenge", "short"), "invalid_request"),
        (("code_challenge_method", ""), "invalid_request"),
        (("code_challenge_method", "plain"), "invalid_request"),
        (("response_type", "token"), "unsupported_response_type"),
        (("resource", "https://other.example/mcp"), "invalid_target"),
    ];
    for (change, error) in told {
        assert_eq!(ann.open(&app.authorization_url(&rig, &[change])).await.answer()["error"], error, "{change:?}");
    }
    for uri in [
        "http://127.0.0.1:1/back/",
        "http://127.0.0.1:1/back?x",
        "https://evil.example/back",
        "http://localhost:1/back",
    ] {
        ann.step(&app.authorization_url(&rig, &[("redirect_uri", uri)]), None).await.says(400, "redirect_uri");
    }
    ann.open(&app.authorization_url(&rig, &[("redirect_uri", "http://127.0.0.1:50123/back")]))
        .await
        .says(200, "this computer");
    ann.open(&app.authorization_url(&rig, &[("client_id", "no\0body")])).await.says(400, "registration is unknown");
    ann.open(&format!("{}&code_challenge_method=plain", app.authorization_url(&rig, &[]))).await.says(400, "twice");
    assert!(provider.directory().authorizations.is_empty());

    let other = App::register(&rig).await;
    let hash = challenge(VERIFIER);
    let wrong = [
        ("code_verifier", ""),
        ("code_verifier", &hash),
        ("client_id", &other.id),
        ("redirect_uri", "http://127.0.0.1:2/back"),
    ];
    for change in wrong {
        let reply = app.redeem(&rig, &app.code(&rig, &ann, &[]).await, &[change]).await;
        assert_eq!(reply.expect_status(400).at("/error"), "invalid_grant", "{change:?}");
    }
}

#[tokio::test]
async fn a_client_with_a_secret_must_show_it() {
    let company = Company::start(|it| it).await;
    let rig = &company.rig;
    let metadata = json!({"redirect_uris": [REDIRECT_URI], "token_endpoint_auth_method": "client_secret_basic"});
    let registered = register(rig, metadata).await.json();
    let (app, secret) =
        (App { id: registered["client_id"].as_str().unwrap().into() }, registered["client_secret"].as_str().unwrap());
    let redeem = async |changes| app.redeem(rig, &app.code(rig, &Browser::of("ann"), &[]).await, changes);
    assert_eq!(redeem(&[]).await.await.expect_status(401).at("/error"), "invalid_client");
    let basic = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, format!("{}:{secret}", app.id));
    redeem(&[("client_id", "")]).await.header("authorization", &format!("Basic {basic}")).await.expect_status(200);
    let in_body = [("client_secret", secret)];
    app.holding(&redeem(&in_body).await.await).renew(rig).await.expect_status(401);
    assert_nowhere(rig, &[secret]).await;
}

#[tokio::test]
async fn a_metadata_document_stands_for_a_client_but_not_at_a_private_address() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    let (sender, mut fetches) = tokio::sync::mpsc::channel(64);
    let document = json!({"client_id": format!("{origin}/app.json"), "client_name": "Inhouse", "redirect_uris": ["http://127.0.0.1/back"]});
    let serve = get(async move || {
        sender.try_send(()).unwrap();
        Json(document)
    });
    let routes = Router::new().route("/moved.json", get(Redirect::temporary("/app.json"))).fallback(serve);
    tokio::spawn(axum::serve(listener, routes).into_future());
    let company = Company::start(|it| it).await;
    let (rig, ann) = (&company.rig, Browser::of("ann"));
    let open = async |id: String| ann.open(&App { id }.authorization_url(rig, &[])).await;
    for origin in
        [origin.clone(), origin.replace("http", "https"), origin.replace("http://127.0.0.1", "https://localhost")]
    {
        open(format!("{origin}/app.json")).await.says(400, "public address");
    }
    assert!(fetches.try_recv().is_err());

    rig.reconfigure(|it| it.set("oauth", "private_client_hosts = ['127.0.0.1']"));
    rig.wait_for_log("configuration reloaded").await;
    open(format!("{origin}/copy.json")).await.says(400, "another client_id");
    open(format!("{origin}/moved.json")).await.says(400, "no redirect");
    open(format!("{origin}/x/../app.json")).await.says(400, "plain https URL");
    open(format!("{origin}/app.json")).await.says(200, "published by <strong>127.0.0.1</strong>");
    let app = App { id: format!("{origin}/app.json") };
    let held = app.holding(&app.redeem(rig, &app.code(rig, &ann, &[]).await, &[]).await);
    assert_eq!(company.outcome(&held.renewed(rig).await.access, "find").await, "ok");
}

#[tokio::test]
async fn strangers_are_held_to_a_size_and_a_rate() {
    let company = Company::start(|it| it.set("server", "trusted_proxies = ['127.0.0.1']")).await;
    let rig = &company.rig;
    let sized = |size| json!({"redirect_uris": [REDIRECT_URI], "client_name": "x".repeat(size)});
    assert_eq!(register(rig, sized(10_000)).await.at("/client_name").as_str().unwrap().len(), 200);
    assert_eq!(register(rig, sized(20_000)).await.expect_status(400).at("/error"), "invalid_client_metadata");
    register(rig, sized(70_000)).await.expect_status(413);
    for uris in
        [json!([]), json!(["javascript:alert(1)"]), json!(["http://app.example/"]), json!(vec![REDIRECT_URI; 17])]
    {
        assert_eq!(
            register(rig, json!({"redirect_uris": uris})).await.expect_status(400).at("/error"),
            "invalid_redirect_uri"
        );
    }
    let from = |address: String| register(rig, sized(1)).header("x-forwarded-for", &address);
    let mut count = 0;
    let limited = eventually("a refusal", async || {
        count += 1;
        Some(from(format!("2001:db8::{count:x}")).await).filter(|reply| reply.status == 429)
    })
    .await;
    assert!(count > 120 && limited.header("retry-after").is_some());
    from("192.0.2.1".into()).await.expect_status(201);
}

#[tokio::test]
async fn a_provider_that_is_down_refuses_or_errs_gives_a_page_that_says_so() {
    let company = Company::start(|it| it).await;
    let Company { rig, provider, .. } = &company;
    let app = App::register(rig).await;
    let url = app.authorization_url(rig, &[]);
    Browser::of("stranger")
        .consent(&url)
        .await
        .says(403, "provider refused: access_denied")
        .says(403, "back?error=access_denied");
    Browser::of("eve").consent(&url).await.says(403, "none of your groups has access");
    let flaws = [
        (json!({"iss": "https://other.example"}), "another issuer"),
        (json!({"aud": ["other"]}), "another client"),
        (json!({"aud": ["gateway", "other"], "azp": "other"}), "another client"),
        (json!({"exp": 1}), "has expired"),
        (json!({"nonce": "other"}), "another sign-in"),
    ];
    for (claims, flaw) in flaws {
        provider.directory().id_token = claims;
        Browser::of("ann").consent(&url).await.says(503, flaw);
    }
    provider.directory().id_token = Value::Null;
    let held = sign_in(rig, &Browser::of("ann")).await;
    provider.directory().is_down = true;
    let page = eventually("our own page", async || {
        Some(Browser::of("bob").consent(&url).await).filter(|it| it.url.starts_with(&rig.url("")))
    })
    .await;
    page.says(503, "provider is unavailable");
    assert_eq!(company.outcome(&held.renewed(rig).await.access, "delete").await, "ok");
}

#[tokio::test]
async fn claims_and_a_refresh_token_are_had_from_providers_that_hold_them_back() {
    let company = Company::start(|it| it.set("oauth.claims", "subject = 'email'")).await;
    let Company { rig, provider, .. } = &company;
    provider.directory().has_thin_tokens = true;
    provider.directory().needs_consent = true;
    let held = sign_in(rig, &Browser::of("ann")).await.renewed(rig).await;
    assert_eq!(company.outcome(&held.access, "delete").await, "ok");
    assert_eq!(rig.audit_row("tool=delete").await["actor"], "ann@example.com");
    sign_in(rig, &Browser::of("ann")).await;
    let prompts: Vec<_> = provider.directory().authorizations.iter().map(|it| it.contains_key("prompt")).collect();
    assert_eq!(prompts, [false, true, false]);

    provider.directory().gives_no_refresh_token = true;
    let bob = Browser::of("bob");
    assert_eq!(sign_in(rig, &bob).await.refresh, "", "without one of the provider's, groups cannot be read again");
    bob.open(&rig.url("/me")).await.says(200, "Personal keys need");
    rig.wait_for_log("gave no refresh token").await;
}

#[tokio::test]
async fn an_address_that_is_unverified_or_has_changed_hands_inherits_nothing() {
    let company = Company::start(|it| it.set("oauth.claims", "subject = 'email'")).await;
    let Company { rig, provider, .. } = &company;
    let key = Browser::of("ann").personal_key(rig, &[]).await;
    let impostor = json!({"sub": "new", "email": "ann@example.com", "email_verified": false, "groups": ["eng"]});
    provider.directory().people.insert("new".into(), impostor);
    Browser::of("new").open(&rig.url("/me")).await.says(403, "not verified");
    assert_eq!(company.outcome(&key, "find").await, "ok");
    rig.audit_row("method=tools/call&actor=ann@example.com").await;
    provider.directory().people.get_mut("new").unwrap()["email_verified"] = true.into();
    let page = Browser::of("new").open(&rig.url("/me")).await;
    assert!(!page.says(200, "You have made no calls yet").reply.body().contains(">script"));
    assert_eq!(company.outcome(&key, "find").await, "unknown_key");
}

#[tokio::test]
async fn settings_that_cannot_work_are_refused() {
    let oauth = "[oauth]\nissuer = 'https://id.example'\n";
    let client = format!("{oauth}client_id = 'a'\nclient_secret = 'b'\n");
    let cases = [
        (format!("{oauth}client_id = 'a'"), "needs `client_secret`"),
        (format!("{oauth}audience = 'a'\nadmins = ['ops']"), "needs `oauth.client_id`"),
        (format!("{client}[server]\nlisten = '0.0.0.0:0'"), "needs `server.public_url`"),
        (format!("{client}[server]\npublic_url = 'http://mcp.example/mcp'"), "needs an https"),
        (format!("{client}provider_scopes = ['email']"), "must hold `openid`"),
        (format!("{client}token_lifetime = '2d'"), "at most 1d"),
        (format!("{client}[cluster]\nurl = 'redis://valkey'\nsecret = '0123456789abcdef'"), "needs `store.url`"),
        ("[store]\nurl = 'mysql://db'".into(), "expected postgres://"),
        ("[store]\nkey = 'short'".into(), "short enough to guess"),
    ];
    for (toml, complaint) in cases {
        let output = Rig::builder().toml(&toml).stopped().cli(&["validate"]).await;
        assert!(output.code != 0 && output.stderr.contains(complaint), "{toml}\n{output:?}");
    }
}
