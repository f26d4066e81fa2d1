//! `/me`, and personal keys.

use super::*;

#[tokio::test]
async fn the_page_shows_each_person_their_own() {
    let company = Company::start(|it| it).await;
    let Company { rig, provider, .. } = &company;
    provider.set_groups("?o*", &["eng"]);
    let (ann, bob) = (Browser::of("ann"), Browser::of("bob"));
    let (hers, his) = (sign_in(rig, &ann).await, sign_in(rig, &bob).await);
    assert_eq!([company.outcome(&hers.access, "delete").await, company.outcome(&his.access, "find").await], ["ok"; 2]);
    let ids = [rig.audit_row("tool=delete").await, rig.audit_row("tool=find").await]
        .map(|row| row["id"].as_str().unwrap().to_owned());

    let page = bob.open(&rig.url("/me")).await;
    page.says(200, "crm__find").says(200, &ids[1]).says(200, &rig.url("/mcp")).says(200, "mcpServers");
    for hidden in ["crm__delete", &ids[0], &his.access, &his.refresh, "marker-", "TOOLWEIR_KEY"] {
        assert!(!page.reply.body().contains(hidden), "{hidden}");
    }
    Browser::of("?o*").open(&rig.url("/me")).await.says(200, "no calls yet");

    let her_session = ann.open(&rig.url("/me")).await.find(r#"name="id" value="(\w+)""#).remove(0);
    bob.submit(&page, "/me/clients/sign-out", &[("id", &her_session)]).await.says(200, "Editor");
    bob.submit(&page, "/me/clients/sign-out", &[("csrf", "forged")]).await.says(403, "out of date");
    bob.submit(&page, "/me/clients/sign-out", &[]).await.says(200, "None yet");
    assert_eq!(
        [company.outcome(&hers.access, "find").await, company.outcome(&his.access, "find").await],
        ["ok", "invalid_token"]
    );

    let cookies = bob.cookies.lock().clone();
    bob.submit(&page, "/me/sign-out", &[]).await.says(200, "Signed out");
    *bob.cookies.lock() = cookies;
    bob.submit(&page, "/me/keys", &[("name", "late"), ("lifetime", "1d")]).await.says(403, "You are signed out");
}

#[tokio::test]
async fn a_personal_key_expires_and_never_exceeds_its_owner() {
    let by_key = "upstreams = ['crm']\naccess = 'write'\nwhen = 'key == \"writer\"'";
    let company = Company::start(|it| it.grant("by-key", by_key).set("oauth", "grants = ['by-key']")).await;
    let rig = &company.rig;
    let (ann, bob) = (Browser::of("ann"), Browser::of("bob"));
    let narrow = ann.personal_key(rig, &[("grants", "read-all")]).await;
    assert_eq!([company.outcome(&narrow, "find").await, company.outcome(&narrow, "delete").await], ["ok", "read_only"]);
    let row = rig.audit_row("tool=find").await;
    assert_eq!((&row["actor"], &row["key"]), (&json!("ann"), &json!("personal:script")));
    let named_like_another = bob.personal_key(rig, &[("name", "writer")]).await;
    assert_eq!(company.outcome(&named_like_another, "delete").await, "condition_failed");

    let page = bob.open(&rig.url("/me")).await;
    assert!(!page.reply.body().contains("twp_"));
    let mistakes = [
        (("grants", "write-all"), 403, "only grants that you have"),
        (("lifetime", "91d"), 400, "must expire, within 90d"),
        (("lifetime", "0s"), 400, "must expire"),
        (("name", "<b>"), 400, "letters, digits"),
        (("name", "writer"), 400, "already have a key"),
    ];
    for (field, status, message) in mistakes {
        let csrf = page.find(r#"name="csrf" value="(\w+)""#).remove(0);
        bob.step(&rig.url("/me/keys"), Some(&[field, ("name", "new"), ("lifetime", "1d"), ("csrf", &csrf)]))
            .await
            .says(status, message);
    }
    bob.submit(&page, "/me/keys/revoke", &[]).await.says(200, "Personal keys");
    assert_eq!(company.outcome(&named_like_another, "find").await, "unknown_key");
    let brief = bob.personal_key(rig, &[("lifetime", "1s")]).await;
    until("its expiry", async || company.outcome(&brief, "find").await == "unknown_key").await;
    rig.reconfigure(|it| it.set("oauth", "key_lifetime = '0s'"));
    until("the end of all keys", async || company.outcome(&narrow, "find").await == "invalid_token").await;
    rig.audit_rows("method=person/*-key", 4).await;
    assert_nowhere(rig, &[&narrow, &brief]).await;
}

#[tokio::test]
async fn a_key_follows_its_owner_with_no_client_to_refresh() {
    let company = Company::start(|it| it.set("oauth", "token_lifetime = '1s'")).await;
    let Company { rig, provider, .. } = &company;
    let key = Browser::of("ann").personal_key(rig, &[]).await;
    provider.set_groups("ann", &["eng"]);
    until("the narrower grant", async || company.outcome(&key, "delete").await == "read_only").await;
    provider.directory().people.remove("ann");
    until("the key's end", async || company.outcome(&key, "find").await == "invalid_token").await;
    assert_eq!(provider.directory().replays, 0);
}
