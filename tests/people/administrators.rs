//! People sign in to the console.

use super::*;

/// `ann` is an administrator by her group, and `vic` a viewer by his subject, with no grant.
pub fn with_roles(setup: Setup) -> Setup {
    setup.set("oauth", "admins = ['ops']\nviewers = ['subject:vic']").chaos()
}

/// Opens `url`, and follows the sign-in page's link.
pub async fn enter(browser: &Browser, url: &str) -> Landed {
    let link = browser.open(url).await.find(r#"href="([^"]*/login/provider[^"]*)""#).remove(0);
    browser.open(&link).await
}

#[tokio::test]
async fn each_person_gets_their_role_and_rows_name_them() {
    let Company { rig, provider, .. } = &Company::start(with_roles).await;
    provider.set_groups("vic", &[]);
    let callback = rig.admin_url("/login/callback");
    assert!(rig.log().contains(&callback));

    let ann = Browser::of("ann");
    let page = enter(&ann, &rig.admin_url("/keys/reader")).await;
    page.says(200, ">ANN</bdi>").says(200, r#"<span class="tag">admin</span>"#);
    assert_eq!(page.url, rig.admin_url("/keys/reader"));
    assert_eq!(provider.directory().authorizations[0]["redirect_uri"], callback);
    ann.submit(&page, "/rotate", &[("csrf", "forged")]).await.says(403, "earlier sign-in");
    let key = ann.submit(&page, "/rotate", &[]).await.says(200, "Copy the key now").find("(tw_[0-9a-f]+)").remove(0);
    assert!(!ann.open(&page.url).await.reply.body().contains(&key));
    for method in ["console/sign-in", "keys/rotate"] {
        assert_eq!(rig.audit_row(&format!("method={method}")).await["actor"], "ann");
    }
    let cookies = ann.cookies.lock().clone();
    assert_nowhere(rig, &cookies.values().map(String::as_str).chain([&*key]).collect::<Vec<_>>()).await;

    let vic = Browser::of("vic");
    let overview = enter(&vic, &rig.admin_url("/")).await;
    let csrf = overview.says(200, r#"<span class="tag">viewer</span>"#).find(r#"name="csrf" value="(\w+)""#).remove(0);
    for path in ["/keys/writer/revoke", "/people/ann/sign-out"] {
        vic.step(&rig.admin_url(path), Some(&[("csrf", &csrf)])).await.says(403, "a viewer can look");
    }
    vic.open(&rig.admin_url("/sources/crm/edit")).await.says(403, "Forbidden");

    let bob = Browser::of("bob");
    enter(&bob, &rig.admin_url("/")).await.says(403, "as bob, who is neither an administrator nor a viewer");
    enter(&Browser::of("eve"), &rig.admin_url("/")).await.says(403, "none of your groups has access");
    enter(&Browser::of("stranger"), &rig.admin_url("/")).await.says(403, "access_denied");
    bob.open(&rig.admin_url("/keys")).await.says(200, "Sign in to the console");
    let by_token =
        bob.submit(&bob.open(&rig.admin_url("/keys/writer")).await, "/login", &[("token", ADMIN_TOKEN)]).await;
    bob.submit(&by_token, "/revoke", &[]).await.says(200, "Revoked key writer");
    assert_eq!(rig.audit_row("method=keys/revoke").await["actor"], "admin");

    ann.submit(&page, "/logout", &[]).await.says(200, "Sign in to the console");
    *ann.cookies.lock() = cookies;
    ann.open(&page.url).await.says(200, "Sign in to the console");
    provider.directory().is_down = true;
    enter(&ann, &rig.admin_url("/")).await.reply.expect_status(503);
    vic.open(&rig.admin_url("/keys")).await.says(200, "reader");
}

#[tokio::test]
async fn a_sign_in_counts_once_in_its_own_browser_and_only_at_the_console() {
    let Company { rig, .. } = &Company::start(with_roles).await;
    let (ann, other) = (Browser::of("ann"), Browser::of("ann"));
    let to_provider = ann.step(&with_query(&rig.admin_url("/login/provider"), &[("next", "//evil.test")]), None).await;
    let back = ann.step(&to_provider.url, None).await.url;
    other.open(&back).await.says(403, "another browser");
    ann.open(&back.replace(&rig.admin_url("/login/callback"), &rig.url("/oauth/callback")))
        .await
        .says(400, "has been used");
    assert_eq!(ann.open(&back).await.says(200, "Overview").url, rig.admin_url("/"));
    ann.open(&back).await.says(400, "has been used");

    // The cookie of her own page opens no console, and the console's opens no API.
    other.open(&rig.url("/me")).await.says(200, "Your access");
    let own_page = other.cookies.lock().iter().find(|(name, _)| name.contains("-me-")).unwrap().1.clone();
    let name = format!("toolweir-console-{}", rig.admin_url("").rsplit(':').next().unwrap());
    assert!(ann.cookies.lock().contains_key(&name));
    other.cookies.lock().insert(name, own_page);
    other.open(&rig.admin_url("/")).await.says(200, "Sign in to the console");
    ann.open(&rig.admin_url("/api/v1/status")).await.reply.expect_status(401);

    rig.reconfigure(|setup| setup.remove("oauth.admins").remove("oauth.viewers"));
    until("the link to go", async || !other.open(&rig.admin_url("/")).await.reply.body().contains("/provider")).await;
    other.open(&rig.admin_url("/login/provider")).await.says(404, "oauth.admins");
}

#[tokio::test]
async fn the_role_follows_the_groups_and_the_configuration() {
    let Company { rig, provider, .. } =
        &Company::start(|it| with_roles(it).set("oauth", "token_lifetime = '1s'")).await;
    let ann = Browser::of("ann");
    enter(&ann, &rig.admin_url("/")).await.says(200, "Overview");
    let comes_to_say =
        async |text| until(text, async || ann.open(&rig.admin_url("/keys")).await.reply.body().contains(text)).await;
    provider.set_groups("ann", &["eng"]);
    comes_to_say("neither an administrator nor a viewer").await;
    rig.reconfigure(|setup| setup.set("oauth", "viewers = ['eng']"));
    comes_to_say(r#"<span class="tag">viewer</span>"#).await;
    provider.directory().people.remove("ann");
    comes_to_say("Sign in to the console").await;
    assert_eq!(rig.admin("GET", "/api/v1/people/ann").await.at("/status"), "lapsed");
    let explained = rig.cli(&["key", "explain", "ann", "crm__find"]).await;
    assert!(explained.code == 1 && explained.stdout.contains("no longer vouches"), "{explained:?}");
}

#[tokio::test]
async fn a_session_moves_between_gateways_and_outlives_them() {
    let shared = |setup| {
        with_roles(setup)
            .set("admin", &format!("public_url = '{PUBLIC}/'"))
            .set("store", "key = 'shared-0123456789abcdef'")
    };
    let Company { rig: mut one, provider, crm } = Company::start(shared).await;
    let store = one.dir().join(".toolweir/store.db");
    until("the store", async || store.exists()).await;
    let mut two = shared(provider.gateway().upstream("crm", &crm)).stopped();
    std::fs::create_dir(two.dir().join(".toolweir")).unwrap();
    std::os::unix::fs::symlink(store, two.dir().join(".toolweir/store.db")).unwrap();
    two.restart().await;

    let ann = Browser::of("ann");
    let to_provider = ann.at_console(&one).step(&format!("{PUBLIC}/login/provider?next=/keys/reader"), None).await;
    let signed_in = ann.at_console(&two).step(&ann.step(&to_provider.url, None).await.url, None).await;
    let cookie = signed_in.reply.header("set-cookie").unwrap();
    assert!(cookie.starts_with("__Host-") && cookie.ends_with("HttpOnly; SameSite=Lax; Secure"), "{cookie}");
    let page = ann.at_console(&one).follow(signed_in).await;
    let rotated = ann.at_console(&two).press(page.says(200, "Rotate"), "/rotate", &[]).await;
    one.restart().await;
    two.restart().await;
    let key = ann.at_console(&one).follow(rotated).await.says(200, "Copy the key now").find("(tw_[0-9a-f]+)").remove(0);
    assert!(two.config_text().contains(&config::KeyHash::of(&key).to_string()));
    assert!(!ann.at_console(&two).open(&page.url).await.says(200, ">ANN<").reply.body().contains(&key));

    two.cli(&["person", "sign-out", "ann"]).await.success();
    ann.at_console(&one).open(&page.url).await.says(200, "Sign in to the console");
}

#[tokio::test]
async fn the_consoles_address_is_a_confidential_origin() {
    for (url, mistake) in [("http://admin.example", "must be https"), ("https://admin.example/console", "no path")] {
        let rig = Rig::builder().set("admin", &format!("public_url = '{url}'")).stopped();
        assert!(rig.cli(&["validate"]).await.stderr.contains(mistake), "{url}");
    }
}
