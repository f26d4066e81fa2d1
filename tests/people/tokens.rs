//! What our tokens are good for, and how they end.

use super::*;
use crate::search::{SEARCH, names, through};

#[tokio::test]
async fn a_token_is_good_only_for_the_resource_that_it_was_asked_for() {
    let wiki = Mock::builder(Era::Modern).tool("find").start();
    let company = Company::start(|it| it.upstream("wiki", &wiki)).await;
    let rig = &company.rig;
    let (app, ann) = (App::register(rig).await, Browser::of("ann"));
    let (crm, whole) = (rig.url("/mcp/crm"), rig.url("/mcp"));
    let for_crm = [("resource", &*crm)];
    let widened = app.redeem(rig, &app.code(rig, &ann, &for_crm).await, &[("resource", &whole)]).await;
    assert_eq!(widened.expect_status(400).at("/error"), "invalid_target");
    for (asked, redeemed) in [(&for_crm[..], &[][..]), (&[], &for_crm)] {
        let held = app.holding(&app.redeem(rig, &app.code(rig, &ann, asked).await, redeemed).await).renewed(rig).await;
        // The second round finds the token in the cache.
        for (path, status) in [("/mcp/crm", 200), ("/mcp/wiki", 401), ("/mcp", 401), (SEARCH, 401)].repeat(2) {
            held.client(rig).at(&rig.url(path)).call("find", json!({})).await.expect_status(status);
        }
        let fields = [("grant_type", "refresh_token"), ("refresh_token", &held.refresh), ("resource", &whole)];
        assert_eq!(post_form(&rig.url("/oauth/token"), &fields).await.at("/error"), "invalid_target");
    }
    assert!(wiki.calls().is_empty());
}

#[tokio::test]
async fn a_client_signs_in_for_the_search() {
    let company = Company::start(|it| it).await;
    let rig = &company.rig;
    let (app, ann) = (App::register(rig).await, Browser::of("ann"));
    let metadata = Request::get(&rig.url(&format!("/.well-known/oauth-protected-resource{SEARCH}"))).await.json();
    let resource = [("resource", metadata["resource"].as_str().unwrap())];
    assert_eq!(resource[0].1, rig.url(SEARCH));
    ann.open(&app.authorization_url(rig, &resource)).await.says(200, "every tool that you may use here");
    let held = app.holding(&app.redeem(rig, &app.code(rig, &ann, &resource).await, &resource).await).renewed(rig).await;
    let whole = sign_in(rig, &ann).await;
    let key = ann.personal_key(rig, &[]).await;
    for credential in [&held.access, &whole.access, &key] {
        let client = Client::new(Era::Modern, &rig.url(SEARCH)).bearer(credential);
        assert_eq!(names(&client, "find").await, ["crm__find"]);
        assert_eq!(through(&client, "call_read_tool", "crm__find", json!({})).await.text(), "{}");
    }
    ann.open(&rig.url("/me")).await.says(200, &rig.url(SEARCH));
}

#[tokio::test]
async fn a_credential_that_fails_falls_back_to_no_other() {
    let company =
        Company::start(|it| it.set("anonymous", "grants = ['write-all']").set("oauth", "token_lifetime = '2s'")).await;
    let held = sign_in(&company.rig, &Browser::of("ann")).await;
    let forged = format!("{}{}", &held.access[..held.access.len() - 4], "0000");
    let wrong = [
        (&*forged, "invalid_token"),
        ("twt_", "invalid_token"),
        ("twp_0", "unknown_key"),
        (&held.refresh, "unknown_key"),
    ];
    for (credential, reason) in wrong {
        assert_eq!(company.outcome(credential, "find").await, reason);
    }
    until("its expiry", async || company.outcome(&held.access, "find").await == "invalid_token").await;
    assert_eq!(Held { refresh: held.access.clone(), ..held }.renew(&company.rig).await.at("/error"), "invalid_grant");
}

#[tokio::test]
async fn refreshes_within_the_grace_all_succeed_and_a_later_replay_ends_the_family() {
    let company = Company::start(|it| it).await;
    let rig = &company.rig;
    let (first, other) = (sign_in(rig, &Browser::of("ann")).await, sign_in(rig, &Browser::of("ann")).await);
    let racing: Vec<_> = (0..8).map(|_| tokio::spawn(first.renew(rig).send())).collect();
    let mut successors = Vec::new();
    for reply in racing {
        let held = first.app.holding(&reply.await.unwrap());
        assert_eq!(company.outcome(&held.access, "find").await, "ok");
        successors.push(held);
    }
    assert!(successors.iter().all(|held| held.refresh == successors[0].refresh && held.refresh != first.refresh));
    assert_eq!(company.provider.directory().replays, 0);

    rig.reconfigure(|it| it.set("oauth", "refresh_grace = '0s'"));
    rig.wait_for_log("configuration reloaded").await;
    let latest = successors[0].renewed(rig).await;
    assert_eq!(first.renew(rig).await.expect_status(400).at("/error"), "invalid_grant");
    assert_eq!(latest.renew(rig).await.expect_status(400).at("/error"), "invalid_grant");
    assert_eq!(company.outcome(&latest.access, "find").await, "invalid_token");
    assert_eq!(company.outcome(&other.renewed(rig).await.access, "find").await, "ok");
    assert_eq!(rig.audit_row("method=person/replay").await["actor"], "ann");
}

#[tokio::test]
async fn groups_are_read_again_at_each_refresh_and_someone_who_leaves_loses_all() {
    let company = Company::start(|it| it).await;
    let Company { rig, provider, .. } = &company;
    let ann = Browser::of("ann");
    let (held, other, key) = (sign_in(rig, &ann).await, sign_in(rig, &ann).await, ann.personal_key(rig, &[]).await);
    let all = async |tool| [company.outcome(&other.access, tool).await, company.outcome(&key, tool).await];
    assert_eq!(all("delete").await, ["ok"; 2]);
    provider.set_groups("ann", &["eng"]);
    let held = held.renewed(rig).await;
    assert_eq!(company.outcome(&held.access, "delete").await, "read_only");
    assert_eq!(all("delete").await, ["read_only"; 2]);

    provider.directory().people.remove("ann");
    assert_eq!(held.renew(rig).await.expect_status(400).at("/error"), "invalid_grant");
    assert_eq!(all("find").await, ["invalid_token"; 2]);
    ann.open(&rig.url("/me")).await.says(403, "provider refused");

    provider.set_groups("ann", &["eng"]);
    ann.open(&rig.url("/me")).await.says(200, "None yet");
    assert_eq!(all("find").await, ["invalid_token", "ok"], "her key waits for her, and her sessions do not");
}

#[tokio::test]
async fn someone_for_whom_only_the_user_info_endpoint_stops_answering_has_left() {
    let company = Company::start(|it| it).await;
    let Company { rig, provider, .. } = &company;
    let show = |status: Option<u16>| provider.directory().user_info_page = status.map(|it| it.try_into().unwrap());
    for refusal in [200, 401, 403] {
        show(None);
        let held = sign_in(rig, &Browser::of("ann")).await;
        show(Some(503));
        let held = held.renewed(rig).await;
        show(Some(refusal));
        assert_eq!(held.renew(rig).await.expect_status(400).at("/error"), "invalid_grant");
        assert_eq!(company.outcome(&held.access, "find").await, "invalid_token");
    }
    // Some providers' endpoint never takes the access token.
    let held = sign_in(rig, &Browser::of("bob")).await.renewed(rig).await;
    assert_eq!(company.outcome(&held.access, "find").await, "ok");
}

#[tokio::test]
async fn a_change_of_grants_holds_for_tokens_that_exist() {
    let company = Company::start(|it| it).await;
    let rig = &company.rig;
    let held = sign_in(rig, &Browser::of("ann")).await;
    assert_eq!(company.outcome(&held.access, "delete").await, "ok");
    rig.reconfigure(|it| it.remove("oauth.groups.ops"));
    until("the narrower grant", async || company.outcome(&held.access, "delete").await == "read_only").await;
    let mut stream = held.client(rig).listen(&[]).await;
    rig.reconfigure(|it| it.remove("oauth.client_id").remove("oauth.client_secret").set("oauth", "audience = 'a'"));
    while stream.try_next().await.is_some() {}
    assert_eq!(company.outcome(&held.access, "find").await, "unknown_key");
    Request::get(&rig.url("/me")).await.expect_status(404);
}

#[tokio::test]
async fn revoking_either_token_ends_the_session_and_its_streams() {
    let company = Company::start(|it| it).await;
    let rig = &company.rig;
    let revoke = async |token: &str| post_form(&rig.url("/oauth/revoke"), &[("token", token)]).await.status;
    for by_access in [true, false] {
        let held = sign_in(rig, &Browser::of("ann")).await;
        let mut stream = held.client(rig).listen(&[]).await;
        let held = held.renewed(rig).await;
        assert_eq!([revoke("nonsense").await, revoke(&format!("{}0000", &held.refresh[..76])).await], [200; 2]);
        company.crm.set_tools(vec![read_tool("find"), read_tool(&format!("new_{by_access}"))]);
        company.crm.notify("notifications/tools/list_changed", json!({})).await;
        stream.next_of("notifications/tools/list_changed").await;

        assert_eq!(revoke(if by_access { &held.access } else { &held.refresh }).await, 200);
        assert_eq!(company.outcome(&held.access, "find").await, "invalid_token");
        held.renew(rig).await.expect_status(400);
        while stream.try_next().await.is_some() {}
    }
}

#[tokio::test]
async fn every_step_may_follow_a_restart_behind_a_proxy_with_a_path() {
    let mut company = Company::start(|it| it.set("server", &format!("public_url = '{PUBLIC}/tools/mcp'"))).await;
    let rig = &mut company.rig;
    let server = Request::get(&rig.url("/.well-known/oauth-authorization-server/tools")).await;
    assert_eq!(server.at("/authorization_endpoint"), format!("{PUBLIC}/tools/oauth/authorize"));
    let (app, ann) = (App::register(rig).await, Browser::of("ann"));
    rig.restart().await;
    let page = ann.open(&app.authorization_url(rig, &[]).replace("/oauth/", "/tools/oauth/")).await;
    assert!(page.reply.header("set-cookie").is_some_and(|it| it.starts_with("__Host-") && it.ends_with("; Secure")));
    Request::get(&rig.url(&page.find(r#"stylesheet" href="([^"]+)"#)[0])).await.expect_status(200);
    let to_provider = ann.press(&page, "/tools/oauth/authorize", &[]).await;
    rig.restart().await;
    let code = ann.reaching(rig).follow(to_provider).await.answer()["code"].clone();
    rig.restart().await;
    let held = app.holding(&app.redeem(rig, &code, &[]).await);
    rig.restart().await;
    held.client(rig).call("crm__find", json!({})).await.result();
    held.renewed(rig).await;
}

#[tokio::test]
async fn calls_and_refreshes_go_on_while_the_store_is_down() {
    let mut company = Company::start(|it| it).await;
    let ann = Browser::of("ann");
    let (held, key) = (sign_in(&company.rig, &ann).await, ann.personal_key(&company.rig, &[]).await);
    let database = rusqlite::Connection::open(company.rig.dir().join(".toolweir/store.db")).unwrap();
    database.busy_timeout(PATIENCE).unwrap();
    database
        .execute_batch(
            "BEGIN IMMEDIATE; ALTER TABLE toolweir_store RENAME TO away; CREATE TABLE toolweir_store (x); COMMIT",
        )
        .unwrap();
    company.rig.wait_for_log("the store is unavailable").await;
    let renewed = held.renewed(&company.rig).await;
    assert_eq!(
        (&renewed.refresh, company.provider.directory().refreshes),
        (&held.refresh, 0),
        "nothing that rotates is spent"
    );
    for credential in [&held.access, &renewed.access, &key] {
        assert_eq!(company.outcome(credential, "find").await, "ok");
    }
    ann.open(&company.rig.url("/me")).await.says(200, "cannot reach its store");
    Browser::of("bob").open(&company.rig.url("/me")).await.says(503, "cannot reach its store");

    company.rig.spawn().await;
    assert_eq!(
        company.outcome(&key, "find").await,
        "store_unavailable",
        "a 401 would make the client drop a good token"
    );
    database
        .execute_batch("BEGIN IMMEDIATE; DROP TABLE toolweir_store; ALTER TABLE away RENAME TO toolweir_store; COMMIT")
        .unwrap();
    until("the store's return", async || company.outcome(&key, "find").await == "ok").await;
    assert_ne!(held.renewed(&company.rig).await.refresh, held.refresh);
}
