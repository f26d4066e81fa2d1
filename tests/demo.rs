//! `toolweir demo`.

use std::process::Command;

use crate::{
    people::{App, Browser, Landed, REDIRECT_URI, VERIFIER, challenge, post_form, with_query},
    rig::*,
};

fn demo(scratch: &tempfile::TempDir, args: &[&str]) -> Command {
    let mut command = toolweir(scratch.path(), args);
    command.env("TMPDIR", scratch.path());
    command
}

#[tokio::test]
async fn the_printed_commands_work_and_nothing_is_left() {
    let scratch = tempfile::Builder::new().prefix("it's a folder ").tempdir().unwrap();
    let serving = Process::spawn(demo(&scratch, &["demo"]));
    serving.wait_for_log("Ctrl-C stops it").await;
    let log = serving.log();
    let pasted = log.lines().filter(|line| line.starts_with("  cd ") || line.starts_with("  ./toolweir "));
    let pasted: Vec<_> = pasted.collect();
    assert!(pasted.len() > 5, "{log}");
    let mut shell = Command::new("/bin/sh");
    shell.env_clear().args(["-ec", &pasted.join("\n")]);
    assert!(run(shell).await.success().contains("first record"));

    let fact = async |label| serving.wait_for_log(label).await.trim().to_owned();
    let agent = Client::new(Era::Legacy, &fact("  Endpoint").await).bearer(&fact("  Full key").await).connect().await;
    assert!(agent.call("store__db_purge", json!({})).await.text().starts_with("Purged"));

    let link = fact("  Console").await;
    let signed_in = Request::get(&link).await;
    let cookie = signed_in.expect_status(303).header("set-cookie").unwrap().split(';').next().unwrap();
    Request::get(&link).await.expect_status(401);
    let logs = format!("{}/logs?client=demo-agent*&method=tools/call", link.split_once("/login").unwrap().0);
    until("traffic", async || Request::get(&logs).header("cookie", cookie).await.body().contains("class=\"row")).await;

    // The usual ports are taken by now, so this one needs others.
    let once = run(demo(&scratch, &["demo", "--once"])).await;
    for shown in [
        "Hello, Ada!",
        "error 403 read_only",
        "(injected rate_limit)",
        "reader called delete_record on shop",
        "error 428 approval_pending",
        "Approved: intern@example.com (key careful) asks to call delete_record",
    ] {
        assert!(once.success().contains(shown), "{shown}: {once:#?}");
    }
    serving.signal(Signal::INT);
    assert!(serving.exited().await.success());
    assert_eq!(scratch.path().read_dir().unwrap().count(), 0);
}

/// Picks someone on one of the lab's sign-in pages.
async fn pick(browser: &Browser, page: Landed) -> Landed {
    browser.open(&page.find(&format!(r#"href="([^"]+)">{} "#, browser.person))[0]).await
}

#[tokio::test]
async fn made_up_people_sign_in_and_connect_their_own_accounts() {
    let scratch = tempfile::tempdir().unwrap();
    let serving = Process::spawn(demo(&scratch, &["demo"]));
    let url = async |label| serving.wait_for_log(label).await.split_whitespace().next().unwrap().to_owned();
    let (endpoint, me) = (url("  URL to add").await, url("  Your page").await);
    let oauth = |path| endpoint.replace("/mcp", &format!("/oauth/{path}"));
    let metadata = json!({"redirect_uris": [REDIRECT_URI], "token_endpoint_auth_method": "none"});
    let registered = Request::new("POST", &oauth("register")).json(&metadata).await;
    let app = App { id: registered.at("/client_id").as_str().unwrap().into() };
    let client = [("client_id", &*app.id), ("redirect_uri", REDIRECT_URI)];

    for (name, may_write) in [("Ada", true), ("Bo", false)] {
        let (browser, challenge) = (Browser::of(name), challenge(VERIFIER));
        let asked = [("response_type", "code"), ("code_challenge", &challenge), ("code_challenge_method", "S256")];
        let provider = browser.consent(&with_query(&oauth("authorize"), &[&client[..], &asked].concat())).await;
        let code = pick(&browser, provider).await.answer()["code"].clone();
        let proof = [("grant_type", "authorization_code"), ("code", &code), ("code_verifier", VERIFIER)];
        let held = app.holding(&post_form(&oauth("token"), &[&client[..], &proof].concat()).await);
        let refresh = [client[0], ("grant_type", "refresh_token"), ("refresh_token", &held.refresh)];
        let held = app.holding(&post_form(&oauth("token"), &refresh).await);

        let agent = Client::new(Era::Modern, &endpoint).bearer(&held.access);
        assert_eq!(agent.call("store__db_purge", json!({})).await.json()["error"].is_null(), may_write);
        assert_eq!(agent.call("notes__whoami", json!({})).await.reason(), "not_connected");
        let notes = browser.submit(&browser.open(&me).await, "/me/connect/notes", &[]).await;
        pick(&browser, notes).await.says(200, "Connected");
        let expected = format!("You are signed in to Notes as {}@example.com.", name.to_lowercase());
        assert_eq!(agent.call("notes__whoami", json!({})).await.text(), expected);
    }
    let cy = Browser::of("Cy");
    pick(&cy, cy.open(&me).await).await.says(403, "none of your groups has access");
    serving.signal(Signal::INT);
    assert!(serving.exited().await.success());
}
