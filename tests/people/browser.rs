//! Someone's browser, and an application that they sign in with.

use std::{collections::BTreeMap, sync::Arc};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use parking_lot::Mutex;
use regex::Regex;
use url::{Url, form_urlencoded};

use crate::{oauth::issuer::Fields, rig::*};

/// Nothing listens there: a browser stops when it is sent to it.
pub const REDIRECT_URI: &str = "http://127.0.0.1:1/back";
pub const VERIFIER: &str = "a-verifier-of-the-length-that-pkce-asks-for-0123";
/// A `server.public_url` that stays the same when a gateway restarts. See [`Browser::reaching`].
pub const PUBLIC: &str = "https://mcp.example";

pub fn challenge(verifier: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(ring::digest::digest(&ring::digest::SHA256, verifier.as_bytes()))
}

pub fn encoded(fields: &[(&str, &str)]) -> String {
    form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish()
}

pub fn with_query(url: &str, fields: &[(&str, &str)]) -> String {
    format!("{url}?{}", encoded(fields))
}

pub fn post_form(url: &str, fields: &[(&str, &str)]) -> Request {
    Request::new("POST", url).header("content-type", "application/x-www-form-urlencoded").body(encoded(fields))
}

/// It keeps cookies for all hosts together, and tells the provider who its user is.
#[derive(Clone)]
pub struct Browser {
    pub person: String,
    pub cookies: Arc<Mutex<BTreeMap<String, String>>>,
    /// Where [`PUBLIC`] leads.
    origin: String,
}

/// Where a browser has ended up. `reply` is the page, or the redirect that was not followed.
pub struct Landed {
    pub url: String,
    pub reply: Reply,
}

impl Landed {
    /// The query that the application is given.
    #[track_caller]
    pub fn answer(&self) -> Fields {
        assert!(self.reply.status == 303, "{} {}", self.url, self.reply.body());
        Url::parse(&self.url).unwrap().query_pairs().into_owned().collect()
    }

    /// The first group of each match in the page.
    pub fn find(&self, pattern: &str) -> Vec<String> {
        Regex::new(pattern)
            .unwrap()
            .captures_iter(self.reply.body())
            .map(|found| found[1].replace("&#38;", "&"))
            .collect()
    }

    #[track_caller]
    pub fn says(&self, status: u16, text: &str) -> &Self {
        assert!(
            self.reply.status == status && self.reply.body().contains(text),
            "{} {}",
            self.reply.status,
            self.reply.body()
        );
        self
    }
}

impl Browser {
    pub fn of(person: &str) -> Browser {
        Browser { person: person.into(), cookies: Arc::default(), origin: PUBLIC.into() }
    }

    /// The same browser, for which [`PUBLIC`] leads to `rig`.
    pub fn reaching(&self, rig: &Rig) -> Browser {
        Browser { origin: rig.url(""), ..self.clone() }
    }

    /// The same browser, for which [`PUBLIC`] leads to the admin listener of `rig`.
    pub fn at_console(&self, rig: &Rig) -> Browser {
        Browser { origin: rig.admin_url(""), ..self.clone() }
    }

    /// One request, whose redirect is not followed.
    pub async fn step(&self, url: &str, form: Option<&[(&str, &str)]>) -> Landed {
        let real = url.split('#').next().unwrap().replacen(PUBLIC, &self.origin, usize::from(url.starts_with(PUBLIC)));
        assert!(real.starts_with("http://127.0.0.1:") && !real.starts_with("http://127.0.0.1:1/"), "{real}");
        let request = form.map_or_else(|| Request::get(&real), |fields| post_form(&real, fields));
        let cookies = self.cookies.lock().iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>();
        let reply = request.header("x-person", &self.person).header("cookie", &cookies.join("; ")).await;
        for cookie in reply.headers.get_all("set-cookie") {
            let (name, value) = cookie.to_str().unwrap().split(';').next().unwrap().split_once('=').unwrap();
            self.cookies.lock().insert(name.into(), value.into());
        }
        let url = reply.header("location").map_or(url.into(), |to| Url::parse(url).unwrap().join(to).unwrap().into());
        Landed { url, reply }
    }

    /// Follows redirects to a page, or to an application.
    pub async fn follow(&self, mut landed: Landed) -> Landed {
        let is_served = |url: &str| {
            url.starts_with(PUBLIC) || (url.starts_with("http://127.0.0.1:") && !url.starts_with("http://127.0.0.1:1/"))
        };
        while landed.reply.header("location").is_some() && is_served(&landed.url) {
            landed = self.step(&landed.url, None).await;
        }
        landed
    }

    pub async fn open(&self, url: &str) -> Landed {
        self.follow(self.step(url, None).await).await
    }

    /// Sends the page's first form whose path ends with `action`, with its hidden fields and these. No redirect is followed.
    pub async fn press(&self, page: &Landed, action: &str, fields: &[(&str, &str)]) -> Landed {
        let forms = Regex::new(r#"(?s)<form[^>]* action="([^"]*)"(.*?)</form>"#).unwrap();
        let form =
            forms.captures_iter(page.reply.body()).find(|form| form[1].split('?').next().unwrap().ends_with(action));
        let form = form.unwrap_or_else(|| panic!("no form for {action} in {}", page.reply.body()));
        let hidden = Regex::new(r#"type="hidden" name="([^"]*)" value="([^"]*)""#).unwrap();
        let hidden = hidden.captures_iter(form.get(2).unwrap().as_str()).map(|field| field.extract::<2>().1.into());
        let all: Vec<_> = fields.iter().copied().chain(hidden).collect();
        let url = Url::parse(&page.url).unwrap().join(&form[1].replace("&#38;", "&")).unwrap();
        self.step(url.as_str(), Some(&all)).await
    }

    pub async fn submit(&self, page: &Landed, action: &str, fields: &[(&str, &str)]) -> Landed {
        self.follow(self.press(page, action, fields).await).await
    }

    /// Opens an authorization URL, allows the application, and goes on to wherever that leads.
    pub async fn consent(&self, url: &str) -> Landed {
        self.submit(&self.open(url).await, "/oauth/authorize", &[("decision", "allow")]).await
    }

    /// Makes a personal key on `/me`.
    pub async fn personal_key(&self, rig: &Rig, fields: &[(&str, &str)]) -> String {
        let fields = [fields, &[("name", "script"), ("lifetime", "1d")]].concat();
        self.submit(&self.open(&rig.url("/me")).await, "/me/keys", &fields)
            .await
            .says(200, "twp_")
            .find("(twp_[0-9a-f]+)")
            .remove(0)
    }
}

/// An application that has registered itself.
#[derive(Clone)]
pub struct App {
    pub id: String,
}

/// What an application holds once someone has signed in with it.
#[derive(Clone)]
pub struct Held {
    pub app: App,
    pub access: String,
    pub refresh: String,
}

impl App {
    pub async fn register(rig: &Rig) -> App {
        let metadata =
            json!({"client_name": "Editor", "redirect_uris": [REDIRECT_URI], "token_endpoint_auth_method": "none"});
        let reply = Request::new("POST", &rig.url("/oauth/register")).json(&metadata).await;
        App { id: reply.expect_status(201).at("/client_id").as_str().unwrap().into() }
    }

    /// A good request, with these parameters changed. An empty value leaves one out.
    pub fn authorization_url(&self, rig: &Rig, changes: &[(&str, &str)]) -> String {
        let challenge = challenge(VERIFIER);
        let usual = [
            ("response_type", "code"),
            ("client_id", &self.id),
            ("redirect_uri", REDIRECT_URI),
            ("state", " a&b "),
            ("code_challenge", &challenge),
            ("code_challenge_method", "S256"),
        ];
        with_query(&rig.url("/oauth/authorize"), &changed(&usual, changes))
    }

    pub fn redeem(&self, rig: &Rig, code: &str, changes: &[(&str, &str)]) -> Request {
        let usual = [
            ("grant_type", "authorization_code"),
            ("client_id", &self.id),
            ("code", code),
            ("code_verifier", VERIFIER),
            ("redirect_uri", REDIRECT_URI),
        ];
        post_form(&rig.url("/oauth/token"), &changed(&usual, changes))
    }

    pub async fn code(&self, rig: &Rig, browser: &Browser, changes: &[(&str, &str)]) -> String {
        let answer = browser.reaching(rig).consent(&self.authorization_url(rig, changes)).await.answer();
        answer.get("code").unwrap_or_else(|| panic!("{answer:?}")).clone()
    }

    #[track_caller]
    pub fn holding(&self, reply: &Reply) -> Held {
        let text = |name: &str| reply.expect_status(200).json()[name].as_str().unwrap_or_default().to_owned();
        Held { app: self.clone(), access: text("access_token"), refresh: text("refresh_token") }
    }
}

fn changed<'a>(usual: &[(&'a str, &'a str)], changes: &[(&'a str, &'a str)]) -> Vec<(&'a str, &'a str)> {
    let all: BTreeMap<_, _> = usual.iter().chain(changes).copied().collect();
    all.into_iter().filter(|(_, value)| !value.is_empty()).collect()
}

/// The whole way: a new application registers, and the browser's user signs in with it.
pub async fn sign_in(rig: &Rig, browser: &Browser) -> Held {
    let app = App::register(rig).await;
    app.holding(&app.redeem(rig, &app.code(rig, browser, &[]).await, &[]).await)
}

impl Held {
    pub fn renew(&self, rig: &Rig) -> Request {
        let fields = [("grant_type", "refresh_token"), ("client_id", &self.app.id), ("refresh_token", &self.refresh)];
        post_form(&rig.url("/oauth/token"), &fields)
    }

    pub async fn renewed(&self, rig: &Rig) -> Held {
        self.app.holding(&self.renew(rig).await)
    }

    pub fn client(&self, rig: &Rig) -> Client {
        Client::new(Era::Modern, &rig.url("/mcp")).bearer(&self.access)
    }
}
