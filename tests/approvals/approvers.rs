//! Who may decide, and where.

use super::*;
use crate::people::{Browser, Company, Landed, administrators::enter, sign_in};

const DELETE: &str = "crm__delete";

/// The writes of `eng` and of the key `bobs` wait for `approval`. `ann` and `zoe` are administrators, and `fay` of
/// `finance` has no grant.
async fn company(approval: &str) -> Company {
    let company = Company::start(|setup| {
        let setup = setup.grant("ask", ASK_FIRST).set("grants.ask", &format!("approval = {approval}"));
        let setup = setup.key("bobs", &["ask"]).set("keys.bobs", "actor = 'bob'").set("approvals", "wait = '0s'");
        setup.set("oauth", "admins = ['ops']").set("oauth.groups", "eng = ['ask']\nops = ['read-all']\nfinance = []")
    })
    .await;
    company.provider.set_groups("fay", &["finance"]);
    company.provider.set_groups("zoe", &["ops"]);
    company
}

fn delete(client: &Client, id: u32) -> Request {
    client.call(DELETE, json!({"id": id}))
}

/// Asks to approve as a page's form would, whether or not the page has the button.
async fn force(browser: &Browser, page: &Landed) -> Landed {
    let csrf = page.find(r#"name="csrf" value="([^"]+)""#).remove(0);
    assert!(!page.reply.body().contains("Approve this call"));
    browser.step(&format!("{}/approve", page.url), Some(&[("csrf", &csrf)])).await
}

#[tokio::test]
async fn an_administrator_approves_in_the_console_but_never_their_own_call() {
    let Company { rig, crm, .. } = &company("true").await;
    let (ann, zoe) = (Browser::of("ann"), Browser::of("zoe"));
    let agent = sign_in(rig, &ann).await.client(rig);
    let script = Client::new(Era::Modern, &rig.url("/mcp")).bearer(&ann.personal_key(rig, &[("grants", "ask")]).await);
    enter(&ann, &rig.admin_url("/")).await;
    let ids = [id_of(&delete(&agent, 1).await), id_of(&delete(&script, 2).await)];
    for id in &ids {
        for url in [rig.admin_url(&format!("/approvals/{id}")), rig.url(&format!("/me/approvals/{id}"))] {
            force(&ann, &ann.open(&url).await).await.says(403, "a call of their own");
        }
    }

    let inbox = enter(&zoe, &rig.admin_url("/approvals")).await;
    assert_eq!(inbox.find(r#"href="/approvals/(\w+)""#), ids);
    let page = zoe.open(&rig.admin_url(&format!("/approvals/{}", ids[0]))).await;
    zoe.submit(&page, "/approve", &[("csrf", "forged")]).await.reply.expect_status(403);
    assert_eq!(id_of(&delete(&agent, 1).await), ids[0]);
    zoe.submit(&page, "/approve", &[]).await.says(200, "ann asks to call delete on crm");
    delete(&agent, 1).await.text();
    assert_eq!((crm.calls().len(), &rig.audit_row("method=approval/approve").await["actor"]), (1, &json!("zoe")));
}

#[tokio::test]
async fn a_named_group_decides_on_its_own_page() {
    let Company { rig, crm, provider } = &company("{ by = ['finance'] }").await;
    provider.set_groups("bob", &["eng", "finance"]);
    provider.set_groups("dan", &["eng"]);
    let key = rig.client(Era::Modern, "bobs").await;
    let reply = delete(&key, 1).await;
    let (id, link) = (id_of(&reply), reply.at("/error/data/approval_url").as_str().unwrap().to_owned());

    let [bob, dan, fay, zoe] = ["bob", "dan", "fay", "zoe"].map(Browser::of);
    force(&bob, &bob.open(&link).await).await.says(403, "or of their own key");
    force(&zoe, &zoe.open(&link).await).await.says(403, "not among this call");
    decide(rig, &id, "approve").await.expect_status(403);
    dan.open(&link).await.says(404, "No request has that id");
    assert!(!dan.open(&rig.url("/me")).await.says(200, "Nothing is waiting").reply.body().contains(&id));

    fay.open(&rig.url("/me")).await.says(200, &link);
    fay.submit(&fay.open(&link).await, "/approve", &[]).await.says(200, "Approved. It runs once");
    delete(&key, 1).await.text();
    let next = fay.open(&rig.url(&format!("/me/approvals/{}", id_of(&delete(&key, 1).await)))).await;
    next.says(200, "The very same call was approved before");
    fay.submit(&next, "/reject", &[("reason", "Once is enough.")]).await.says(200, "rejected");
    assert_eq!(delete(&key, 1).await.at("/error/data/approval_reason"), "Once is enough.");
    assert_eq!(crm.calls().len(), 1);
}

#[tokio::test]
async fn by_caller_takes_that_person_in_a_browser() {
    let Company { rig, crm, .. } = &company("{ by = ['caller'] }").await;
    let (bob, zoe) = (Browser::of("bob"), Browser::of("zoe"));
    let held = sign_in(rig, &bob).await;
    for client in [held.client(rig), rig.client(Era::Modern, "bobs").await] {
        let id = id_of(&delete(&client, 1).await);
        let link = rig.url(&format!("/me/approvals/{id}"));
        // The agent has the link and the person's token.
        for url in [format!("{link}/approve"), rig.admin_url(&format!("/api/v1/approvals/{id}/approve"))] {
            Request::new("POST", &url).header("authorization", &format!("Bearer {}", held.access)).await;
        }
        decide(rig, &id, "approve").await.expect_status(403);
        force(&zoe, &zoe.open(&link).await).await.reply.expect_status(403);
        assert_eq!(id_of(&delete(&client, 1).await), id);

        bob.submit(&bob.open(&link).await, "/approve", &[]).await.says(200, "Approved");
        delete(&client, 1).await.text();
    }
    reconfigure(rig, |setup| setup.remove("keys.bobs.actor")).await;
    assert_eq!(delete(&rig.client(Era::Modern, "bobs").await, 1).await.reason(), "approval_required");
    assert_eq!(crm.calls().len(), 2);
}

#[tokio::test]
async fn a_viewer_sees_no_arguments_and_the_admin_token_can_be_kept_from_approving() {
    const VIEWER: &str = "viewer-token-0123456789abcdef0123456789";
    let (_pay, rig, client) = start(|setup| {
        setup.set("admin", &format!("viewer_token = '{VIEWER}'")).set("approvals", "admin_token = false")
    })
    .await;
    let id = id_of(&client.call(REFUND, json!({"to": "marker-account"})).await);
    let as_viewer = |request: Request| request.header("authorization", &format!("Bearer {VIEWER}"));
    for path in ["/api/v1/approvals".into(), format!("/api/v1/approvals/{id}")] {
        let shown = as_viewer(rig.admin("GET", &path)).await;
        assert!(shown.body().contains(&id) && !shown.body().contains("marker"), "{shown:?}");
    }
    let vic = Browser::of("vic");
    let login = vic.open(&rig.admin_url(&format!("/approvals/{id}"))).await;
    let page = vic.submit(&login, "/login", &[("token", VIEWER)]).await;
    assert!(!page.says(200, "a viewer sees no arguments").reply.body().contains("marker"));
    force(&vic, &page).await.reply.expect_status(403);
    as_viewer(decide(&rig, &id, "reject")).await.expect_status(403);
    assert!(decide(&rig, &id, "approve").await.expect_status(403).body().contains("approvals.admin_token"));
    assert!(rig.log().contains("can be approved by nobody"));
}
