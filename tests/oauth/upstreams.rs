//! The gateway's own tokens for an upstream.

use std::path::{Path, PathBuf};

use futures_util::future::join_all;

use super::{assert_nowhere, issuer::*};
use crate::rig::*;

async fn set_up(era: Era, oauth: impl Fn(&str) -> String) -> (Mock, Issuer, Rig) {
    let crm = Mock::builder(era).tool("find").start();
    let issuer = Issuer::start(&crm).await;
    let setup = Rig::builder().upstream_url("crm", &format!("{}/mcp", issuer.url)).standard_keys().chaos();
    let rig = setup
        .set("upstreams.crm", &format!("health_interval = '1h'\noauth = {{ {} }}", oauth(&issuer.url)))
        .start()
        .await;
    (crm, issuer, rig)
}

async fn until_status(rig: &Rig, status: &str) -> String {
    rig.upstream_becomes(status).await["cause"].to_string()
}

/// Plays the browser, and returns how the command ended.
async fn login(rig: &Rig) -> (bool, String) {
    let command = Process::spawn(rig.command(&["upstream", "login", "crm"]));
    let query = command.wait_for_log("/authorize?").await;
    let page = command.log().lines().find(|line| line.contains(&query)).unwrap().to_owned();
    assert!(query.contains("scope=crm") && query.contains("client_id=registered"), "{query}");
    let back = Request::get(&page).await.header("location").unwrap().to_owned();
    Request::get(&back.replace("state=", "state=x")).await.expect_status(400);
    Request::get(&back).await.expect_status(200);
    let ended = command.exited().await;
    command.wait_for_log("igned in").await;
    (ended.success(), command.log())
}

#[tokio::test]
async fn client_credentials_are_renewed_once_for_all_calls() {
    for era in Era::BOTH {
        let oauth =
            |issuer: &str| format!("issuer = '{issuer}', client_id = 'robot', client_secret = '{CLIENT_SECRET}'");
        let (crm, issuer, rig) = set_up(era, oauth).await;
        let client = rig.client(Era::Modern, "reader").await;
        assert_eq!(client.call("crm__find", json!({})).await.text(), "{}");
        assert_eq!(issuer.books().token_requests[0]["scope"], "crm");

        rig.add_fault(json!({"kind": "revoke", "count": 1})).await;
        assert_eq!(client.call("crm__find", json!({})).await.reason(), "upstream_unauthorized");
        client.call("crm__find", json!({})).await.result();
        assert_eq!(issuer.books().token_requests.len(), 1);

        issuer.books().access.clear();
        for reply in join_all((0..20).map(|_| client.call("crm__find", json!({})).send())).await {
            reply.result();
        }
        assert_eq!((issuer.books().token_requests.len(), crm.calls().len()), (2, 22));

        rig.reconfigure(|setup| setup.set("upstreams.crm.oauth", "client_secret = 'marker-wrong'"));
        assert!(until_status(&rig, "unauthorized").await.contains("invalid_grant"));
        assert_nowhere(&rig, "marker").await;
    }
}

#[tokio::test]
async fn a_sign_in_is_taken_up_refreshed_and_missed() {
    let (crm, issuer, mut rig) = set_up(Era::Modern, |_| String::new()).await;
    assert!(until_status(&rig, "unauthorized").await.contains("toolweir upstream login crm"));
    issuer.books().calls_itself = "https://other.example".into();
    let (succeeded, said) = login(&rig).await;
    assert!(!succeeded && said.contains("`iss`") && issuer.books().token_requests.is_empty(), "{said}");

    issuer.books().calls_itself = issuer.url.clone();
    issuer.books().lifetime = 2;
    let (succeeded, said) = login(&rig).await;
    assert!(succeeded && !said.contains("marker"), "{said}");
    issuer.books().lifetime = 3600;
    until_status(&rig, "ready").await;

    // The token ends, and one refresh serves every call, with no 401 first.
    sleep_ms(2000).await;
    let client = rig.client(Era::Modern, "reader").await;
    until("the tools", async || client.tool_names().await.len() == 2).await;
    join_all((0..10).map(|_| client.call("crm__find", json!({})).send()))
        .await
        .iter()
        .for_each(|reply| drop(reply.result()));
    let requests = issuer.books().token_requests.len();
    assert!(
        crm.calls()
            .iter()
            .all(|call| call.header("authorization") == Some(&format!("Bearer marker-access-{requests}")))
    );
    assert!(requests >= 2);

    issuer.books().access.clear();
    rig.restart().await;
    let client = rig.client(Era::Modern, "reader").await;
    client.call("crm__find", json!({})).await.result();
    assert_eq!(issuer.books().token_requests.len(), requests + 1);

    issuer.books().access = Vec::new();
    issuer.books().refresh = None;
    let reply = client.call("crm__find", json!({})).await;
    assert!(reply.reason() == "upstream_unauthorized" && reply.body().contains("sign in"), "{}", reply.body());
    assert!(until_status(&rig, "unauthorized").await.contains("toolweir upstream login crm"));
    assert_eq!(issuer.books().token_requests.len(), requests + 2);
    rig.audit_row("reason=upstream_unauthorized").await;
    assert_nowhere(&rig, "marker").await;

    assert!(login(&rig).await.0);
    until_status(&rig, "ready").await;
    rig.cli(&["upstream", "logout", "crm"]).await.success();
    assert!(until_status(&rig, "unauthorized").await.contains("nobody has signed in"));
    assert!(rig.cli(&["upstream", "logout", "crm"]).await.stderr.contains("nobody is signed in"));

    assert!(login(&rig).await.0);
    until_status(&rig, "ready").await;
    let elsewhere = Mock::builder(Era::Modern).start();
    rig.reconfigure(|setup| setup.upstream("crm", &elsewhere));
    assert!(until_status(&rig, "unauthorized").await.contains("another URL"));
    assert!(elsewhere.seen("*").is_empty());
}

/// Makes the rig's store this file. Gateways with one file and one key share their state as replicas do.
pub fn use_store(rig: &Rig, file: &Path) {
    let folder = rig.dir().join(".toolweir");
    std::fs::create_dir_all(&folder).unwrap();
    std::os::unix::fs::symlink(file, folder.join("draft")).unwrap();
    std::fs::rename(folder.join("draft"), folder.join("store.db")).unwrap();
}

/// Gateways that are not started yet, and the file of their common store, in `folder`.
pub fn share_store<const N: usize>(setups: [Setup; N], folder: &Path) -> ([Rig; N], PathBuf) {
    let file = folder.join("store.db");
    std::fs::write(&file, "").unwrap();
    let rigs = setups.map(|setup| setup.set("store", "key = '0123456789abcdef0123456789abcdef'").stopped());
    rigs.iter().for_each(|rig| use_store(rig, &file));
    (rigs, file)
}

fn fleet<const N: usize>(issuer: &Issuer, folder: &Path) -> ([Rig; N], PathBuf) {
    let setup = |()| {
        let setup = Rig::builder().upstream_url("crm", &format!("{}/mcp", issuer.url)).standard_keys();
        setup.set("upstreams.crm", "health_interval = '1h'\noauth = {}")
    };
    share_store([(); N].map(setup), folder)
}

async fn find(rig: &Rig) -> Reply {
    rig.client(Era::Modern, "reader").await.call("crm__find", json!({})).await
}

async fn until_found(rig: &Rig) {
    until("a call to work", async || find(rig).await.json()["result"].is_object()).await;
}

#[tokio::test]
async fn gateways_that_share_a_store_use_each_refresh_token_once() {
    let crm = Mock::builder(Era::Modern).tool("find").start();
    let issuer = Issuer::start(&crm).await;
    let shared = tempfile::tempdir().unwrap();
    let (mut rigs, file) = fleet::<3>(&issuer, shared.path());
    join_all(rigs.iter_mut().map(Rig::restart)).await;
    let refreshes = || issuer.books().token_requests.len() - 1;

    // With no call, tokens are refreshed before they end.
    issuer.books().lifetime = 8;
    assert!(login(&rigs[0]).await.0);
    issuer.books().lifetime = 3600;
    join_all(rigs.iter().map(until_found)).await;
    until("a refresh", async || refreshes() == 1).await;

    for round in 2..5 {
        let newest = format!("Bearer marker-access-{round}");
        for rig in &rigs {
            let has_newest = async || crm.calls().last().unwrap().header("authorization") == Some(&newest);
            until("the newest token", async || find(rig).await.result().is_object() && has_newest().await).await;
        }
        issuer.books().access.clear();
        let replies = join_all(rigs.iter().cycle().take(15).map(find)).await;
        replies.iter().for_each(|reply| drop(reply.result()));
        assert_eq!(refreshes(), round);
    }

    // A gateway without its store goes on, and spends no refresh token whose successor it could not keep.
    use_store(&rigs[0], shared.path());
    rigs[0].wait_for_log("the store is unavailable").await;
    find(&rigs[0]).await.result();
    issuer.books().access.clear();
    assert_eq!((find(&rigs[0]).await.reason(), refreshes()), ("upstream_unreachable".into(), 4));
    use_store(&rigs[0], &file);
    until_found(&rigs[0]).await;
    assert_eq!(refreshes(), 5);

    rigs[1].cli(&["upstream", "logout", "crm"]).await.success();
    join_all(rigs.iter().map(|rig| until_status(rig, "unauthorized"))).await;
}

#[tokio::test]
async fn the_newest_of_the_replicas_old_files_moves_into_the_store() {
    let crm = Mock::builder(Era::Modern).tool("find").start();
    let issuer = Issuer::start(&crm).await;
    let shared = tempfile::tempdir().unwrap();
    let ([mut rig], _) = fleet(&issuer, shared.path());
    let file = rig.dir().join(".toolweir/login-crm.json");
    let write = |since: u64, refreshes: u64| {
        let access = format!("marker-{since}-{refreshes}");
        issuer.books().access.push(access.clone());
        let login = json!({
            "id": since.to_string(), "servers": [format!("{}/mcp", issuer.url)], "resource": null, "issuer": issuer.url,
            "token_url": "", "client_id": "", "secret_in_body": false,
            "tokens": {"access": access, "obtained": std::time::UNIX_EPOCH},
        });
        let text = json!({"version": 1, "edition": {"since": since, "refreshes": refreshes}, "login": login});
        std::fs::write(&file, text.to_string()).unwrap();
    };
    for ((since, refreshes), winner) in
        [((5, 2), "5-2"), ((5, 1), "5-2"), ((5, 3), "5-3"), ((4, 9), "5-3"), ((6, 0), "6-0")]
    {
        write(since, refreshes);
        rig.restart().await;
        until("the file to go", async || !file.exists()).await;
        until_found(&rig).await;
        assert_eq!(crm.calls().last().unwrap().header("authorization").unwrap(), format!("Bearer marker-{winner}"));
    }

    // The file stays for as long as the store cannot take it, and a sign-out is newer than any file.
    rig.cli(&["upstream", "logout", "crm"]).await.success();
    write(7, 0);
    use_store(&rig, shared.path());
    rig.spawn().await;
    assert!(until_status(&rig, "unreachable").await.contains("store") && file.exists());
    use_store(&rig, &shared.path().join("store.db"));
    assert!(until_status(&rig, "unauthorized").await.contains("nobody has signed in") && !file.exists());
}

#[tokio::test]
async fn an_imported_server_needs_only_a_sign_in() {
    let crm = Mock::builder(Era::Modern).tool("find").start();
    let issuer = Issuer::start(&crm).await;
    let list = |url: String| json!({"mcpServers": {"crm": {"type": "http", "url": url}}}).to_string();
    let setup = Rig::builder().standard_keys().file("here.json", list(format!("{}/mcp", issuer.url)));
    let rig = setup.file("moved.json", list(crm.url())).start().await;
    let import = async |file| {
        rig.cli(&["upstream", "import", file, "--overwrite"]).await.success();
        rig.config_text().contains("oauth")
    };
    assert!(!import("here.json").await);
    let tested = rig.cli(&["upstream", "test", "crm"]).await;
    assert!(tested.code == 1 && tested.stdout.contains("toolweir upstream login crm"), "{tested:?}");
    let timed_out = rig.cli(&["upstream", "login", "crm", "--timeout", "1ms"]).await;
    assert!(timed_out.code == 1 && !rig.config_text().contains("oauth"), "{timed_out:?}");
    assert!(login(&rig).await.0);
    let client = rig.client(Era::Modern, "reader").await;
    until("the tools", async || client.tool_names().await.len() == 2).await;
    assert!(import("here.json").await, "the sign-in is lost");
    assert!(!import("moved.json").await, "its tokens would go to another server");
}

#[tokio::test]
async fn an_imported_oauth_client_signs_in_at_the_redirect_uri_that_it_is_registered_with() {
    let crm = Mock::builder(Era::Modern).tool("find").start();
    let issuer = Issuer::start(&crm).await;
    let entry = json!({"httpUrl": format!("{}/mcp", issuer.url), "oauth": {"clientId": "mine", "scopes": ["crm"]}});
    let list = json!({"mcpServers": {"crm": entry}}).to_string();
    let rig = Rig::builder().standard_keys().file("settings.json", list).start().await;
    rig.cli(&["upstream", "import", "settings.json"]).await.success();
    rig.wait_for_log("added upstream crm").await;
    let command = Process::spawn(rig.command(&["upstream", "login", "crm"]));
    let query = command.wait_for_log("/authorize?").await;
    assert!(query.contains("client_id=mine"), "{query}");
    let page = command.log().lines().find(|line| line.contains(&query)).unwrap().to_owned();
    let back = Request::get(&page).await.header("location").unwrap().to_owned();
    assert!(back.starts_with("http://localhost:") && back.contains("/oauth/callback?"), "{back}");
    Request::get(&back.replace("localhost", "127.0.0.1")).await.expect_status(200);
    assert!(command.exited().await.success(), "{}", command.log());
    until_status(&rig, "ready").await;
}

#[tokio::test]
async fn the_lab_takes_client_credentials_that_no_client_file_gets() {
    let scratch = tempfile::tempdir().unwrap();
    let lab = Process::spawn(toolweir(scratch.path(), &["lab", "--listen", "127.0.0.1:0"]));
    let origin = lab.origin_after("lab servers:").await;
    let oauth = format!("token_url = '{origin}/oauth/token'\nclient_id = 'lab-client'\nclient_secret = 'lab-secret'");
    let setup = Rig::builder().upstream_url("lab", &format!("{origin}/secure/mcp")).set("upstreams.lab.oauth", &oauth);
    let rig = setup.standard_keys().start().await;
    until_status(&rig, "ready").await;
    assert!(rig.client(Era::Legacy, "reader").await.tool_names().await.len() > 1);
    let direct = rig.cli(&["client", "claude-code", "--direct"]).await;
    assert!(direct.stderr.contains("client credentials") && !direct.stdout.contains("secure"), "{direct:?}");
}
