//! Each person's own account at an upstream.

use futures_util::future::join_all;

use super::*;
use crate::{
    oauth::{
        issuer::Issuer,
        upstreams::{share_store, use_store},
    },
    search::{SEARCH, names, through},
};

const TOKEN: &str = "marker-Zq3xV8mKpasted";

/// A provider, and the upstream `crm` behind an issuer of its own.
struct World {
    provider: Provider,
    issuer: Issuer,
    crm: Mock,
}

impl World {
    /// `whoami` gives the end of the token, and `leak` all of it: in a result, an error or a challenge.
    async fn start(era: Era) -> World {
        let token = |call: &Call| call.header("authorization").unwrap().replace("Bearer ", "");
        let crm = (Mock::builder(era).tool("whoami").tool("leak"))
            .on_call("whoami", move |call| async move { call.text(token(&call).rsplit('-').next().unwrap()).await })
            .on_call("leak", move |call| async move {
                let said = format!("bad token {}", token(&call));
                match call.arguments()["in"].as_str() {
                    Some("error") => call.error(-32000, &said).await,
                    Some("challenge") => {
                        let challenge = format!(r#"Bearer error="insufficient_scope", error_description="{said}""#);
                        call.head(403, &[("www-authenticate", &challenge), ("content-length", "0")]).await
                    }
                    _ => call.text(&token(&call)).await,
                }
            })
            .start();
        World { provider: Provider::start().await, issuer: Issuer::start(&crm).await, crm }
    }

    fn gateway(&self) -> Setup {
        let setup = self.provider.gateway().upstream_url("crm", &format!("{}/mcp", self.issuer.url));
        setup.set("upstreams.crm", "oauth.per_caller = true")
    }

    fn with_pasted_tokens(&self) -> Setup {
        let header = "headers.Authorization = { secret = 'crm.{actor}', prefix = 'Bearer ' }";
        self.gateway().remove("upstreams.crm.oauth").set("upstreams.crm", header)
    }

    fn refreshes(&self) -> usize {
        self.issuer.books().token_requests.iter().filter(|form| form["grant_type"] == "refresh_token").count()
    }
}

async fn whoami(client: &Client) -> Reply {
    client.call("crm__whoami", json!({})).await
}

/// The link in the error of a call, which must be refused for want of an account.
async fn link(client: &Client) -> String {
    let reply = whoami(client).await;
    assert_eq!(reply.reason(), "not_connected");
    let url = reply.at("/error/data/connect_url").as_str().unwrap().to_owned();
    assert!(reply.error()["message"].as_str().unwrap().contains(&format!(" {url} ")), "{}", reply.body());
    url
}

async fn connect(browser: &Browser, link: &str) {
    browser.submit(&browser.open(link).await, "/me/connect/crm", &[]).await.says(200, "return to your application");
}

/// Goes as far as the issuer's answer, and returns the URL that would deliver it.
async fn callback(browser: &Browser, link: &str) -> String {
    let to_issuer = browser.press(&browser.open(link).await, "/me/connect/crm", &[]).await;
    browser.step(&to_issuer.url, None).await.url
}

async fn paste(browser: &Browser, rig: &Rig, token: &str) -> Landed {
    browser.submit(&browser.open(&rig.url("/me")).await, "/crm/token", &[("token.crm.", token)]).await
}

async fn disconnect(browser: &Browser, rig: &Rig) {
    browser.submit(&browser.open(&rig.url("/me")).await, "/crm/disconnect", &[]).await.says(200, "Your access");
}

async fn toolset(client: &Client) -> Value {
    client.call("list_toolsets", json!({})).await.at("/result/structuredContent/toolsets/0")
}

#[tokio::test]
async fn two_people_connect_their_accounts_and_each_acts_as_themselves() {
    for (era, upstream_era) in Era::PAIRS {
        let world = World::start(upstream_era).await;
        let rig = world.gateway().set("keys.reader", "actor = 'ann'").start().await;
        let browsers = ["ann", "bob"].map(Browser::of);
        let mut clients = Vec::new();
        for (number, browser) in (1..).zip(&browsers) {
            let access = sign_in(&rig, browser).await.access;
            let client = Client::new(era, &rig.url("/mcp")).bearer(&access).connect().await;
            let mut stream = client.listen(&[]).await;
            assert_eq!(client.tool_names().await, ["list_toolsets"]);
            let url = link(&client).await;
            let shown = toolset(&client).await;
            assert_eq!([&shown["account"], &shown["connect_url"]], ["not_connected", &url]);

            connect(browser, &url).await;
            stream.next_of("notifications/tools/list_changed").await;
            assert_eq!(client.tool_names().await, ["crm__leak", "crm__whoami", "list_toolsets"]);
            assert_eq!(whoami(&client).await.text(), number.to_string());
            assert_eq!(client.call("crm__leak", json!({})).await.text(), "[hidden]");
            assert_eq!(toolset(&client).await["account"], "connected");
            clients.push(client);
        }
        assert_eq!(world.issuer.books().registrations, 1);
        let key = browsers[0].personal_key(&rig, &[]).await;
        assert_eq!(whoami(&Client::new(Era::Modern, &rig.url("/mcp")).bearer(&key)).await.text(), "1");
        let refused = whoami(&rig.client(era, "reader").await).await;
        assert!(refused.reason() == "upstream_unauthorized" && refused.body().contains("an operator's key never gets"));
        assert!(rig.cli(&["upstream", "test", "crm", "--as", "bob"]).await.success().contains("whoami"));
        assert!(rig.cli(&["person", "show", "bob"]).await.success().contains("sign-in"));
        assert!(rig.cli(&["key", "explain", "bob", "crm__whoami"]).await.stderr.contains("only to each caller"));
        assert!(rig.cli(&["upstream", "login", "crm"]).await.stderr.contains("each person connects"));

        disconnect(&browsers[1], &rig).await;
        link(&clients[1]).await;
        assert_eq!(clients[1].tool_names().await, ["list_toolsets"]);
        assert_eq!(whoami(&clients[0]).await.text(), "1");
        assert_eq!(world.issuer.books().revoked, ["marker-refresh-2", "marker-access-2"]);
        assert_eq!(rig.audit_row("method=person/disconnect&upstream=crm").await["actor"], "bob");
        rig.audit_row("method=person/connect&actor=ann").await;
        assert!(!browsers[0].open(&rig.url("/me")).await.says(200, "Connected").reply.body().contains("marker"));
        assert_nowhere(&rig, &["marker-access", "marker-refresh", "marker-code"]).await;
    }
}

#[tokio::test]
async fn a_persons_token_is_masked_in_the_upstreams_errors_and_challenges() {
    for is_pasted in [false, true] {
        let world = World::start(Era::Modern).await;
        let rig = if is_pasted { world.with_pasted_tokens() } else { world.gateway() }.start().await;
        let ann = Browser::of("ann");
        let client = sign_in(&rig, &ann).await.client(&rig);
        if is_pasted {
            world.issuer.books().access.push(TOKEN.into());
            paste(&ann, &rig, TOKEN).await.says(200, "Connected");
        } else {
            connect(&ann, &link(&client).await).await;
        }
        assert_eq!(client.call("crm__leak", json!({"in": "error"})).await.error()["message"], "bad token [hidden]");
        let failed = client.call("crm__leak", json!({"in": "challenge"})).await;
        assert!(!failed.body().contains("marker"), "{}", failed.body());
        let row = rig.audit_row(&format!("reason={}", failed.reason())).await.to_string();
        assert!(row.contains("bad token [hidden]"), "{row}");
        assert_nowhere(&rig, &["marker-access", TOKEN]).await;
    }
}

#[tokio::test]
async fn a_client_that_opens_pages_is_asked_to() {
    let world = World::start(Era::Modern).await;
    let rig = world.gateway().start().await;
    let ann = Browser::of("ann");
    let access = sign_in(&rig, &ann).await.access;
    let client = |era, elicitation| {
        Client::new(era, &rig.url("/mcp")).bearer(&access).capabilities(json!({"elicitation": elicitation})).connect()
    };
    let url = link(&client(Era::Modern, json!({"form": {}})).await).await;

    let legacy = client(Era::Legacy, json!({"url": {}})).await;
    let (error, page) = (whoami(&legacy).await.error(), "/data/elicitations/0");
    assert_eq!((&error["code"], &error.pointer(page).unwrap()["url"]), (&json!(-32042), &json!(link(&legacy).await)));
    assert!(error.pointer(page).unwrap()["elicitationId"].is_string());

    let modern = client(Era::Modern, json!({"url": {}})).await;
    let asked = modern.call("crm__not_yet_known", json!({})).await.result();
    let (name, question) = asked["inputRequests"].as_object().unwrap().iter().next().unwrap();
    assert_eq!(
        [&asked["resultType"], &question["params"]["mode"], &question["params"]["url"]],
        ["input_required", "url", &url]
    );
    let retry = |action: &str| {
        modern.request("tools/call", json!({"name": "crm__whoami", "inputResponses": {name: {"action": action}}}))
    };
    assert_eq!(retry("decline").await.reason(), "not_connected");
    // A client retries as soon as it has opened the page.
    let (reply, ()) = tokio::join!(retry("accept").send(), async {
        sleep_ms(500).await;
        connect(&ann, &url).await
    });
    assert_eq!(reply.text(), "1");
    assert!(!world.crm.calls()[0].body().contains("inputResponses"));
    let listed = modern.at(&rig.url("/mcp/crm")).tool_names().await;
    assert_eq!(listed, ["leak", "whoami"]);
}

#[tokio::test]
async fn a_search_leads_to_the_link_and_finds_only_the_tools_of_ones_own_account() {
    let world = World::start(Era::Modern).await;
    let rig = world.gateway().start().await;
    let [ann, bob] = ["ann", "bob"].map(Browser::of);
    let (held, other) = (sign_in(&rig, &ann).await, sign_in(&rig, &bob).await);
    let url = link(&held.client(&rig)).await;
    let [client, other] = [held, other].map(|it| it.client(&rig).at(&rig.url(SEARCH)));
    let call = |client| through(client, "call_write_tool", "crm__whoami", json!({}));
    assert!(client.call("search_tools", json!({"query": "whoami"})).await.text().contains("Not searched: crm"));
    assert_eq!(toolset(&client).await["connect_url"], url);
    assert_eq!(call(&client).await.at("/error/data/connect_url"), url);

    connect(&ann, &url).await;
    assert_eq!(names(&client, "whoami").await, ["crm__whoami"]);
    assert_eq!(call(&client).await.text(), "1");
    assert!(names(&other, "whoami").await.is_empty());
    assert_eq!(call(&other).await.reason(), "not_connected");
}

#[tokio::test]
async fn only_the_person_whom_a_link_is_for_can_use_it_and_only_in_one_browser() {
    let world = World::start(Era::Modern).await;
    let setup = world.gateway().grant("other", "upstreams = ['wiki']").set("oauth.groups", "sales = ['other']");
    let rig = setup.upstream("wiki", &world.crm).start().await;
    let [ann, bob, eve, second] = ["ann", "bob", "eve", "ann"].map(Browser::of);
    let client = sign_in(&rig, &ann).await.client(&rig);
    let url = link(&client).await;
    assert!(
        !url.contains("ann") && Request::get(&url).await.header("location").unwrap().starts_with(&world.provider.url)
    );
    bob.open(&url).await.says(403, "made for someone else");
    second.open(&url).await.says(200, "Not connected");
    ann.step(&url, Some(&[("csrf", "forged")])).await.says(403, "out of date");
    assert_eq!(world.issuer.books().registrations, 0);

    world.provider.set_groups("eve", &["sales"]);
    let page = eve.open(&rig.url("/me")).await;
    let csrf = page.find(r#"name="csrf" value="(\w+)""#).remove(0);
    assert!(!page.reply.body().contains("crm"));
    for path in ["crm", "wiki", "nothing"].map(|name| rig.url(&format!("/me/connect/{name}"))) {
        eve.open(&path).await.says(403, "no such server");
        eve.step(&path, Some(&[("csrf", &csrf)])).await.says(403, "no such server");
    }

    let back = callback(&ann, &url).await;
    for stranger in [&bob, &second] {
        stranger.open(&back).await.says(400, "belongs to another browser");
    }
    assert!(world.issuer.books().token_requests.is_empty());
    ann.open(&back).await.says(200, "Connected");
    ann.open(&back).await.says(400, "used before");
    assert_eq!(whoami(&client).await.text(), "1");

    // Attempts are bounded, a refusal is shown as text, and neither touches the account that works.
    let oldest = callback(&ann, &url).await;
    for _ in 0..8 {
        callback(&ann, &url).await;
    }
    ann.open(&oldest).await.says(400, "connected nothing");
    let refused = callback(&ann, &url).await.replace("code=marker-code", "error=%3Cb%3Edenied");
    assert!(!ann.open(&refused).await.says(400, "denied").reply.body().contains("<b>"));
    assert_eq!(whoami(&client).await.text(), "1");

    // Grants count again when the browser comes back.
    let back = callback(&ann, &url).await;
    rig.reconfigure(|setup| setup.set("oauth.groups", "eng = ['other']\nops = ['other']"));
    rig.wait_for_log("configuration reloaded").await;
    ann.open(&back).await.says(403, "no such server");
    ann.open(&rig.url("/me")).await.says(200, "no longer have access");
    disconnect(&ann, &rig).await;
}

#[tokio::test]
async fn an_account_is_connected_refreshed_once_and_lost_across_gateways() {
    let world = World::start(Era::Legacy).await;
    let shared = tempfile::tempdir().unwrap();
    let setup = || world.gateway().set("server", &format!("public_url = '{PUBLIC}/mcp'"));
    let (mut rigs, file) = share_store([(); 3].map(|()| setup()), shared.path());
    join_all(rigs.iter_mut().map(Rig::restart)).await;
    let ann = Browser::of("ann");
    let held = sign_in(&rigs[0], &ann).await;
    let clients = rigs.each_ref().map(|rig| held.client(rig));
    let url = link(&clients[2]).await;
    let mut stream = clients[2].listen(&[]).await;

    world.issuer.books().lifetime = 8;
    ann.reaching(&rigs[1]).open(&callback(&ann.reaching(&rigs[0]), &url).await).await.says(200, "Connected");
    world.issuer.books().lifetime = 3600;
    whoami(&clients[0]).await.result();
    stream.next_of("notifications/tools/list_changed").await;
    join_all(clients.iter().map(whoami)).await.iter().for_each(|reply| drop(reply.result()));
    until("a refresh that no call asked for", async || world.refreshes() == 1).await;
    for client in &clients {
        until("the new token", async || whoami(client).await.text() == "2").await;
    }

    world.issuer.books().access.clear();
    let replies = join_all(clients.iter().cycle().take(12).map(whoami)).await;
    assert!(replies.iter().all(|reply| reply.text() == "3") && world.refreshes() == 2);

    use_store(&rigs[0], shared.path());
    rigs[0].wait_for_log("the store is unavailable").await;
    assert_eq!(whoami(&clients[0]).await.text(), "3");
    use_store(&rigs[0], &file);
    rigs[0].wait_for_log("the store is back").await;

    // Once the issuer has ended the grant, no gateway asks it again.
    world.issuer.books().access.clear();
    world.issuer.books().refresh = None;
    for client in &clients {
        assert_eq!(link(client).await, url);
    }
    assert_eq!(world.refreshes(), 3);
    let browser = ann.reaching(&rigs[2]);
    browser.open(&url).await.says(200, "No longer works");
    connect(&browser, &url).await;
    assert_eq!(whoami(&clients[1]).await.text(), "5");
    assert_eq!(world.issuer.books().registrations, 1);

    // A request that comes before the store has been read waits for it.
    rigs[0].spawn().await;
    assert_eq!(whoami(&held.client(&rigs[0])).await.text(), "5");
    assert_nowhere(&rigs[2], &["marker-access", "marker-refresh"]).await;
}

#[tokio::test]
async fn a_pasted_token_wins_over_the_operators_and_never_falls_back_to_it() {
    let world = World::start(Era::Modern).await;
    let rig = world.with_pasted_tokens().set("keys.reader", "actor = 'ann'").start().await;
    world.issuer.books().access = vec![TOKEN.into(), "marker-operators".into()];
    let ann = Browser::of("ann");
    let client = sign_in(&rig, &ann).await.client(&rig);
    ann.open(&link(&client).await).await.says(200, "Your token");
    crate::oauth::personal::store(&rig, json!({"crm.ann": "marker-operators"}));
    until("the secret", async || client.tool_names().await.len() == 3).await;
    ann.open(&rig.url("/me")).await.says(200, "Set up by the operator");

    for bad in ["short", "marker-two\r\nX-Lines: 1", "marker-tökén", &"x".repeat(9000)] {
        assert!(!paste(&ann, &rig, bad).await.says(400, "A token ").reply.body().contains("marker"));
    }
    assert_eq!(whoami(&client).await.text(), "operators");
    paste(&ann, &rig, &format!("\u{feff} {TOKEN}\r\n")).await.says(200, "Connected");
    assert_eq!(whoami(&client).await.text(), "Zq3xV8mKpasted");
    assert_eq!(client.call("crm__leak", json!({})).await.text(), "[hidden]");
    assert_eq!(whoami(&rig.client(Era::Modern, "reader").await).await.text(), "operators");

    world.issuer.books().access.remove(0);
    link(&client).await;
    disconnect(&ann, &rig).await;
    assert_eq!(whoami(&client).await.text(), "operators");

    // A token goes only to the URL for which it was given.
    paste(&ann, &rig, TOKEN).await.says(200, "Connected");
    let elsewhere = Mock::builder(Era::Modern).tool("whoami").start();
    rig.reconfigure(|setup| setup.upstream("crm", &elsewhere));
    rig.wait_for_log("changed upstream crm").await;
    link(&client).await;
    assert!(elsewhere.seen("*").is_empty());
    rig.audit_rows("reason=not_connected", 3).await;
    assert_nowhere(&rig, &[TOKEN]).await;
}

#[tokio::test]
async fn the_same_subject_at_another_provider_is_someone_else() {
    let world = World::start(Era::Modern).await;
    let rig = world.gateway().start().await;
    let ann = Browser::of("ann");
    connect(&ann, &link(&sign_in(&rig, &ann).await.client(&rig)).await).await;
    let other = format!("issuer = '{}'\naudience = '{}'", world.issuer.url, crate::oauth::issuer::AUDIENCE);
    rig.reconfigure(|setup| setup.set("oauth", &other));
    rig.wait_for_log("configuration reloaded").await;
    link(&Client::new(Era::Modern, &rig.url("/mcp")).bearer(&world.issuer.jwt(json!({"groups": ["eng"]})))).await;
}

#[tokio::test]
async fn a_jwt_with_an_unverified_address_gets_nobodys_account() {
    let world = World::start(Era::Modern).await;
    let oauth = format!("issuer = '{}'\naudience = '{}'", world.issuer.url, crate::oauth::issuer::AUDIENCE);
    let rig = world.gateway().set("oauth", &oauth).set("oauth.claims", "subject = 'email'").start().await;
    let client = |verified: Value| {
        let claims = json!({"email": "ann@example.com", "email_verified": verified, "groups": ["eng"]});
        Client::new(Era::Modern, &rig.url("/mcp")).bearer(&world.issuer.jwt(claims))
    };
    link(&client(json!(true))).await;
    for unverified in [json!(false), json!("false")] {
        assert!(whoami(&client(unverified)).await.expect_status(401).body().contains("not verified"));
    }
}

#[tokio::test]
async fn an_account_that_arrives_after_a_sign_out_is_not_kept() {
    let world = World::start(Era::Modern).await;
    let meeting = std::sync::Arc::new(tokio::sync::Barrier::new(2));
    let held = meeting.clone();
    let slow = axum::routing::post(async move || {
        held.wait().await;
        held.wait().await;
        axum::Json(json!({"access_token": "marker-late"}))
    });
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    world.issuer.books().metadata["token_endpoint"] = format!("http://{}/", listener.local_addr().unwrap()).into();
    tokio::spawn(axum::serve(listener, axum::Router::new().route("/", slow)).into_future());

    let rig = world.gateway().start().await;
    let ann = Browser::of("ann");
    let back = callback(&ann, &link(&sign_in(&rig, &ann).await.client(&rig)).await).await;
    let (page, ()) = tokio::join!(ann.open(&back), async {
        meeting.wait().await;
        rig.admin("POST", "/api/v1/people/ann/sign-out").json(&json!({})).await.expect_status(200);
        meeting.wait().await;
    });
    page.says(403, "nothing was connected");
    assert_eq!(world.issuer.books().revoked, ["marker-late"]);
    Browser::of("ann").open(&rig.url("/me")).await.says(200, "Not connected");
}

#[tokio::test]
async fn disconnecting_or_being_signed_out_ends_a_persons_children() {
    let provider = Provider::start().await;
    let child = || Mock::builder(Era::Modern).transport(Transport::Stdio).tool("whoami").tool("hang");
    let [crm, wiki] = [(); 2].map(|()| child().on_call("hang", async |call| call.closed().await).start());
    let setup = provider.gateway().upstream("crm", &crm).upstream("wiki", &wiki);
    let token = "env.LOGIN = { join = ['me:', { secret = 'crm.{actor}' }] }";
    let rig = setup.set("upstreams.crm", token).set("upstreams.wiki", "cwd = 'people/{actor}'").start().await;
    let [ann, bob] = ["ann", "bob"].map(Browser::of);
    let clients = [sign_in(&rig, &ann).await.client(&rig), sign_in(&rig, &bob).await.client(&rig)];
    for bad in ["--marker-option", "marker; echo"] {
        paste(&ann, &rig, bad).await.says(400, "only letters");
    }
    paste(&ann, &rig, TOKEN).await.says(200, "Connected");
    let hang = clients[0].call("crm__hang", json!({})).send();
    let (reply, ()) = tokio::join!(hang, async {
        crm.wait_for("tools/call", 1).await;
        disconnect(&ann, &rig).await
    });
    assert_eq!((&*reply.reason(), &crm.children()[0].env["LOGIN"]), ("upstream_lost", &format!("me:{TOKEN}")));
    let running = |mock: &Mock| mock.children().into_iter().filter(Child::exists).collect::<Vec<_>>();
    until("the child to end", async || running(&crm).is_empty()).await;

    paste(&ann, &rig, TOKEN).await.says(200, "Connected");
    paste(&bob, &rig, TOKEN).await.says(200, "Connected");
    for client in &clients {
        until("the tools", async || client.tool_names().await.len() == 5).await;
    }
    rig.admin("POST", "/api/v1/people/ann/sign-out").json(&json!({})).await.expect_status(200);
    until("her children to end", async || [&crm, &wiki].iter().all(|mock| running(mock).len() == 1)).await;
    assert!(running(&wiki)[0].env["PWD"].ends_with("/bob"));
    link(&sign_in(&rig, &Browser::of("ann")).await.client(&rig)).await;
}

#[tokio::test]
async fn what_one_person_gives_as_a_token_is_not_hidden_in_anothers_list() {
    let provider = Provider::start().await;
    let crm = Mock::builder(Era::Modern).tool("find_Zq3xV8mK").start();
    let setup = provider.gateway().upstream("crm", &crm);
    let rig = setup.set("upstreams.crm", "headers.X-Token.secret = 'crm.{actor}'").start().await;
    provider.set_groups("ann", &["eng"]);
    for (person, token, shown) in [("ann", "Zq3xV8mK", "crm__find_hidden"), ("bob", TOKEN, "crm__find_Zq3xV8mK")] {
        let browser = Browser::of(person);
        let client = sign_in(&rig, &browser).await.client(&rig);
        paste(&browser, &rig, token).await.says(200, "Connected");
        assert_eq!(client.tool_names().await[0], shown);
        assert_eq!(names(&client.at(&rig.url(SEARCH)), "Zq3xV8mK").await, [shown]);
    }
}

#[tokio::test]
async fn a_person_connects_their_own_account_at_a_rest_api() {
    let (world, api) = (World::start(Era::Modern).await, crate::rest::Api::start().await);
    let description = json!({"openapi": "3.1.0", "paths": {"/me": {"get": {"operationId": "whoami"}}}});
    let rest = format!("openapi = '{}'\nurl = '{}'", api.describe(&description.to_string()), api.url);
    let issuer = &world.issuer.url;
    let oauth = format!("issuer = '{issuer}'\nresource = '{issuer}/mcp'\nscopes = ['crm']");
    for is_pasted in [true, false] {
        let setup =
            if is_pasted { world.with_pasted_tokens() } else { world.gateway().set("upstreams.crm.oauth", &oauth) };
        let rig = setup.set("upstreams.crm", &rest).start().await;
        let browser = Browser::of("ann");
        let client = sign_in(&rig, &browser).await.client(&rig);
        assert_eq!(client.tool_names().await, ["crm__whoami", "list_toolsets"]);
        let url = link(&client).await;
        match is_pasted {
            true => drop(paste(&browser, &rig, TOKEN).await),
            false => connect(&browser, &url).await,
        }
        assert!(api.lines().iter().all(|line| line.starts_with("GET ")));
        assert_eq!(whoami(&client).await.text(), "Bearer [hidden]");
        let token = if is_pasted { TOKEN.into() } else { world.issuer.books().access[0].clone() };
        assert_eq!(api.only().header("authorization"), Some(&*format!("Bearer {token}")));
        disconnect(&browser, &rig).await;
        until("its end", async || whoami(&client).await.body().contains("not_connected")).await;
        api.take();
    }
}

#[tokio::test]
async fn nobody_is_asked_to_approve_a_call_until_its_account_is_connected() {
    let (world, api) = (World::start(Era::Modern).await, crate::rest::Api::start().await);
    let ask_first = |setup: Setup| setup.set("grants.read-all", "approval = true").set("approvals", "wait = '0s'");
    // A REST API's tools are listed with no account.
    let description = json!({"openapi": "3.1.0", "paths": {"/me": {"get": {"operationId": "whoami"}}}});
    let rest = format!("openapi = '{}'\nurl = '{}'", api.describe(&description.to_string()), api.url);
    let rig = ask_first(world.with_pasted_tokens()).set("upstreams.crm", &rest).start().await;
    link(&sign_in(&rig, &Browser::of("bob")).await.client(&rig)).await;

    let rig = ask_first(world.gateway()).start().await;
    let bob = Browser::of("bob");
    let client = sign_in(&rig, &bob).await.client(&rig);
    connect(&bob, &link(&client).await).await;
    let answers = json!({"toolweir-connect": {"action": "accept"}, "unseen": {"action": "accept"}});
    let call = client.call("crm__whoami", json!({})).edit(|message| message["params"]["inputResponses"] = answers);
    let id = call.clone().await.at("/error/data/approval_id");
    rig.admin("POST", &format!("/api/v1/approvals/{}/approve", id.as_str().unwrap())).await.expect_status(200);
    assert_eq!(call.await.text(), "1");
    assert!(world.crm.calls()[0].params()["inputResponses"].is_null());
}
