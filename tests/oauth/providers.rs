//! Signing in to upstreams whose providers each bend the rules in their own way.

use super::{assert_nowhere, issuer::*};
use crate::rig::*;

/// An upstream, and its provider.
struct Site {
    _crm: Mock,
    issuer: Issuer,
}

impl Site {
    async fn with(quirk: Quirk) -> Site {
        let crm = Mock::builder(Era::Modern).tool("find").start();
        let issuer = Issuer::start(&crm).await;
        issuer.books().quirk = Some(quirk);
        Site { _crm: crm, issuer }
    }

    async fn plain() -> Site {
        Site::with(|_, _| {}).await
    }

    fn publishes(&self, name: &str, value: Value) {
        self.issuer.books().metadata[name] = value;
    }

    /// The settings of a client that was registered beforehand.
    fn robot(&self) -> String {
        format!("issuer = '{}'\nclient_id = 'robot'\nclient_secret = '{CLIENT_SECRET}'", self.issuer.url)
    }

    fn setup(&self, oauth: &str) -> Setup {
        let setup = Rig::builder().upstream_url("crm", &format!("{}/mcp", self.issuer.url)).standard_keys();
        setup.set("upstreams.crm", "health_interval = '1h'").set("upstreams.crm.oauth", oauth)
    }

    /// Runs `upstream login`, and plays the browser. Returns the gateway, yet to be started, or what the command said.
    async fn login(&self, oauth: &str) -> Result<Rig, String> {
        let rig = self.setup(&format!("flow = 'authorization_code'\n{oauth}")).stopped();
        let command = Process::spawn(rig.command(&["upstream", "login", "crm"]));
        let page = || command.log().lines().find(|line| line.starts_with(&self.issuer.url)).map(String::from);
        until("a URL or the end", async || page().is_some() || !command.is_running()).await;
        let mut next = page();
        while let Some(url) = next {
            next =
                Request::get(&url.replace("//localhost:", "//127.0.0.1:")).await.header("location").map(String::from);
        }
        if command.exited().await.success() {
            return Ok(rig);
        }
        until("its last words", async || {
            ["Not signed in", "cannot sign in"].iter().any(|it| command.log().contains(it))
        })
        .await;
        Err(command.log())
    }

    async fn refuses(&self, oauth: &str, words: &str) {
        let said = self.login(oauth).await.err().unwrap_or_else(|| panic!("signed in, in place of: {words}"));
        assert!(said.contains(words) && !said.contains("marker"), "{said}");
    }

    /// Signs in, calls a tool, and calls it again once the access token has to be refreshed.
    async fn works(&self, oauth: &str) -> Rig {
        let mut rig = self.login(oauth).await.unwrap_or_else(|said| panic!("{said}"));
        rig.restart().await;
        rig.upstream_becomes("ready").await;
        find(&rig).await.result();
        self.issuer.books().access.clear();
        find(&rig).await.result();
        assert_eq!(self.issuer.books().token_requests.last().unwrap()["grant_type"], "refresh_token");
        rig
    }
}

async fn find(rig: &Rig) -> Reply {
    rig.client(Era::Modern, "reader").await.call("crm__find", json!({})).await
}

fn refuse(answer: &mut Value, error: &str, description: &str) {
    answer["error"] = error.into();
    answer["error_description"] = description.into();
    answer.as_object_mut().unwrap().retain(|name, _| !name.ends_with("_token") && name != "client_id");
}

#[tokio::test]
async fn only_a_list_of_pkce_methods_that_lacks_s256_is_refused() {
    let site = Site::plain().await;
    site.publishes("code_challenge_methods_supported", json!(["plain"]));
    site.refuses("", "S256").await;
    site.issuer.books().metadata.as_object_mut().unwrap().remove("code_challenge_methods_supported");
    site.works("").await;
    assert_eq!(site.issuer.books().authorization["code_challenge_method"], "S256");
}

#[tokio::test]
async fn entra_id_takes_no_resource_no_registration_and_no_forced_consent() {
    let site = Site::with(|asked, answer| {
        if asked.form.contains_key("resource") {
            refuse(answer, "invalid_request", "AADSTS9010010: the resource does not match the scopes");
        } else if asked.form.contains_key("prompt") {
            refuse(answer, "access_denied", "AADSTS90094: an administrator has to consent");
        }
    })
    .await;
    site.publishes("registration_endpoint", Value::Null);
    site.publishes("scopes_supported", json!(["openid", "offline_access"]));
    site.issuer.books().scope = "api://app/use";
    site.refuses("", "set `oauth.client_id`").await;
    site.refuses("client_id = 'app'", "set `oauth.resource = false`").await;
    let unattended = site.setup(&site.robot()).stopped().cli(&["upstream", "test", "crm"]).await;
    assert!(unattended.stdout.contains("set `oauth.resource = false`"), "{unattended:?}");
    site.issuer.books().resource = None;
    site.works("client_id = 'app'\nresource = false").await;
    assert_eq!(site.issuer.books().authorization["scope"], "api://app/use offline_access");
}

#[tokio::test]
async fn consent_is_asked_for_once_offline_access_has_been_ignored() {
    let site = Site::with(|asked, answer| {
        if asked.path == "/token" && !asked.books.authorization.contains_key("prompt") {
            answer["refresh_token"] = Value::Null;
        }
    })
    .await;
    site.publishes("scopes_supported", json!(["offline_access"]));
    site.works("").await;
    assert_eq!(site.issuer.books().authorization["prompt"], "consent");
}

#[tokio::test]
async fn google_and_auth0_get_their_own_parameters() {
    let site = Site::with(|asked, answer| match asked.form.get("grant_type").map(String::as_str) {
        Some("client_credentials") if !asked.form.contains_key("audience") => refuse(answer, "access_denied", "none"),
        Some(_) if !asked.books.authorization.contains_key("access_type") => answer["refresh_token"] = Value::Null,
        _ => {}
    })
    .await;
    site.works("params = { access_type = 'offline', hd = 'a&b=c d' }").await;
    assert_eq!(site.issuer.books().authorization["hd"], "a&b=c d");
    let unattended = site.setup(&format!("{}\nparams.audience = 'crm'", site.robot())).stopped();
    unattended.cli(&["upstream", "test", "crm"]).await.success();
}

#[tokio::test]
async fn an_issuer_may_differ_in_its_last_slash_alone() {
    let site = Site::plain().await;
    let url = site.issuer.url.clone();
    site.issuer.books().resource_metadata["authorization_servers"] = json!([format!("{url}/")]);
    site.works("").await;
    site.publishes("issuer", json!(format!("{url}/")));
    site.works(&site.robot()).await;
    site.publishes("issuer", json!(format!("{url}/tenant")));
    site.refuses("", "set it as `issuer`").await;
}

#[tokio::test]
async fn slack_redirects_only_to_localhost_and_has_its_own_token_type() {
    let site = Site::with(|asked, answer| match asked.path {
        "/authorize" if !asked.form["redirect_uri"].starts_with("http://localhost:") => {
            refuse(answer, "invalid_request", "bad redirect");
        }
        "/token" => answer["token_type"] = "user".into(),
        _ => {}
    })
    .await;
    site.refuses("", "bad redirect").await;
    site.works("redirect_host = 'localhost'").await;
    assert!(site.issuer.books().authorization["redirect_uri"].ends_with("/callback"));
}

#[tokio::test]
async fn the_client_id_is_in_the_body_for_the_python_sdk_and_not_for_okta() {
    let python: Quirk = |asked, answer| {
        if asked.path == "/token" && !asked.form.contains_key("client_id") {
            refuse(answer, "unauthorized_client", "Missing client_id");
        }
    };
    let okta: Quirk = |asked, answer| {
        if asked.has_basic && asked.form.contains_key("client_id") {
            refuse(answer, "invalid_request", "more than one client credential");
        }
    };
    for quirk in [python, okta] {
        let site = Site::with(quirk).await;
        site.works(&site.robot()).await;
    }
}

#[tokio::test]
async fn scopes_are_registered_where_the_issuer_lets_them_be() {
    let clerk: Quirk = |asked, answer| {
        if asked.path == "/authorize" && asked.books.registration["scope"] != asked.form["scope"] {
            refuse(answer, "invalid_scope", "not registered");
        }
    };
    let knows_only_its_own: Quirk = |asked, answer| {
        if asked.path == "/register" && asked.books.registration["scope"].is_string() {
            refuse(answer, "invalid_client_metadata", "unknown scope");
        }
    };
    for quirk in [clerk, knows_only_its_own] {
        let site = Site::with(quirk).await;
        site.publishes("scopes_supported", json!(["offline_access"]));
        site.works("").await;
        assert_eq!(site.issuer.books().authorization["scope"], "crm offline_access");
    }
}

#[tokio::test]
async fn offline_access_is_never_asked_for_alone() {
    let site = Site::plain().await;
    site.publishes("scopes_supported", json!(["offline_access"]));
    for scope in ["", "offline_access"] {
        site.issuer.books().scope = scope;
        site.works("").await;
        let books = site.issuer.books();
        assert_eq!((books.authorization.get("scope"), books.registration.get("scope")), (None, None));
    }
}

#[tokio::test]
async fn token_replies_may_bend_the_rules() {
    let quirks: [Quirk; 4] = [
        |_, answer| answer["expires_in"] = " 3600 ".into(),
        |_, answer| answer["expires_in"] = 1e18.into(),
        |_, answer| answer["expires_in"] = (-1).into(),
        |_, answer| {
            let odd = json!({"token_type": null, "expires_in": null, "scope": ["crm"], "id_token": 7, "status": 201});
            answer.as_object_mut().unwrap().extend(odd.as_object().unwrap().clone());
        },
    ];
    for quirk in quirks {
        let site = Site::plain().await;
        let rig = site.works("").await;
        site.issuer.books().quirk = Some(quirk);
        site.issuer.books().access.clear();
        let before = site.issuer.books().token_requests.len();
        find(&rig).await.result();
        find(&rig).await.result();
        assert_eq!(site.issuer.books().token_requests.len(), before + 1);
    }
    let bound = Site::with(|_, answer| answer["token_type"] = "DPoP".into()).await;
    bound.refuses("", "not a bearer token").await;
}

#[tokio::test]
async fn github_refuses_a_refresh_token_with_200() {
    let site = Site::plain().await;
    let rig = site.works("").await;
    site.issuer.books().quirk = Some(|_, answer| *answer = json!({"error": "bad_refresh_token", "status": 200}));
    site.issuer.books().access.clear();
    assert_eq!(find(&rig).await.reason(), "upstream_unauthorized");
    assert!(rig.upstream_becomes("unauthorized").await["cause"].to_string().contains("upstream login crm"));
}

#[tokio::test]
async fn an_upstream_cannot_choose_where_credentials_or_the_browser_go() {
    let (site, other) = (Site::plain().await, Site::plain().await);
    let url = site.issuer.url.clone();
    site.issuer.books().resource_metadata["authorization_servers"] = json!([other.issuer.url]);
    site.publishes("token_endpoint", json!(format!("{url}/moved?to=/token")));
    site.publishes("authorization_endpoint", json!(format!("{url}/authorize?p=1&code_challenge_method=plain")));
    site.works(&site.robot()).await;
    let asked = site.issuer.books().authorization.clone();
    assert_eq!([&asked["p"], &asked["code_challenge_method"]], ["1", "S256"]);

    site.publishes("token_endpoint", json!(format!("{url}/moved?to={}/token", other.issuer.url)));
    site.refuses(&site.robot(), "HTTP 307").await;
    assert!(other.issuer.books().token_requests.is_empty());

    for page in ["javascript:alert(1)", "file:///page", "a:$(echo)", &url.replace("//", "//id.example@")] {
        site.publishes("authorization_endpoint", json!(page));
        site.refuses(&site.robot(), "cannot sign in").await;
    }
}

#[tokio::test]
async fn the_upstreams_challenge_is_in_the_row_without_the_token() {
    let site = Site::plain().await;
    site.issuer.books().access.push("marker-fixed-token".into());
    let setup = site.setup("").remove("upstreams.crm.oauth");
    let rig = setup.set("upstreams.crm", "headers.Authorization = 'Bearer marker-fixed-token'").start().await;
    find(&rig).await.result();
    site.issuer.books().access.clear();
    let reply = find(&rig).await;
    assert!(reply.header("www-authenticate").is_none() && !reply.body().contains("about-mcp"), "{}", reply.body());
    let row = rig.audit_row("reason=upstream_unauthorized").await.to_string();
    assert!(row.contains(r#"scope=\"crm\", error_description=\"bad token [hidden]\""#), "{row}");
    assert_nowhere(&rig, "marker").await;
}
