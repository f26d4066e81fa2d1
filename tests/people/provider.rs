//! The company's OpenID provider. It takes the browser's word for who is there, and rotates refresh tokens strictly.

use std::{collections::HashMap, sync::Arc};

use axum::{
    Form, Json, Router,
    extract::{Query, Request as Incoming, State},
    middleware::{self, Next},
    response::{IntoResponse, Redirect, Response},
    routing::{get, post},
};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use http::{HeaderMap, StatusCode};
use parking_lot::{Mutex, MutexGuard};

use super::browser::{challenge, with_query};
use crate::{
    oauth::issuer::{Fields, now},
    rig::*,
};

pub const CLIENT_SECRET: &str = "marker-provider-secret";

#[derive(Default)]
pub struct Directory {
    /// Each person's claims, by name. Whoever is taken out has left the company.
    pub people: HashMap<String, Value>,
    pub is_down: bool,
    /// Whether ID tokens hold no more than `sub`, and the rest is at the UserInfo endpoint.
    pub has_thin_tokens: bool,
    /// If set, the UserInfo endpoint gives a web page with this status.
    pub user_info_page: Option<StatusCode>,
    /// Whether a refresh token is given only for `prompt=consent`.
    pub needs_consent: bool,
    pub gives_no_refresh_token: bool,
    /// Members that replace those of every ID token.
    pub id_token: Value,
    pub authorizations: Vec<Fields>,
    pub refreshes: usize,
    /// How often a refresh token came a second time.
    pub replays: usize,
    /// Who each code or token is for, with the request that began it. A used refresh token has no request.
    issued: HashMap<String, (String, Option<Fields>)>,
    serial: usize,
}

#[derive(Clone)]
pub struct Provider {
    pub url: String,
    directory: Arc<Mutex<Directory>>,
}

impl Provider {
    /// It knows `ann` in the groups `eng` and `ops`, `bob` in `eng`, and `eve` in none.
    pub async fn start() -> Provider {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let provider =
            Provider { url: format!("http://{}", listener.local_addr().unwrap()), directory: Arc::default() };
        for (name, groups) in [("ann", &["eng", "ops"][..]), ("bob", &["eng"]), ("eve", &[])] {
            provider.set_groups(name, groups);
        }
        let routes = Router::new()
            .route("/.well-known/openid-configuration", get(metadata))
            // As at some providers, this one is no use for OpenID.
            .route(
                "/.well-known/oauth-authorization-server",
                get(Json(json!({"issuer": provider.url, "jwks_uri": format!("{}/jwks", provider.url)}))),
            )
            .route("/jwks", get(Json(json!({"keys": []}))))
            .route("/authorize", get(authorize))
            .route("/token", post(token))
            .route("/userinfo", get(user_info))
            .layer(middleware::from_fn_with_state(provider.clone(), unless_down));
        tokio::spawn(axum::serve(listener, routes.with_state(provider.clone())).into_future());
        provider
    }

    pub fn directory(&self) -> MutexGuard<'_, Directory> {
        self.directory.lock()
    }

    /// Adds someone, or changes their groups.
    pub fn set_groups(&self, name: &str, groups: &[&str]) {
        let claims =
            json!({"sub": name, "name": name.to_uppercase(), "email": format!("{name}@example.com"), "groups": groups});
        self.directory().people.insert(name.into(), claims);
    }

    /// A gateway at which the group `eng` may read and `ops` may write, with [`Setup::standard_keys`].
    pub fn gateway(&self) -> Setup {
        let client = format!("issuer = '{}'\nclient_id = 'gateway'\nclient_secret = '{CLIENT_SECRET}'", self.url);
        Rig::builder()
            .standard_keys()
            .set("oauth", &client)
            .set("oauth.groups", "eng = ['read-all']\nops = ['write-all']")
    }
}

impl Directory {
    fn issue(&mut self, kind: &str, name: &str, request: &Fields) -> String {
        self.serial += 1;
        let token = format!("marker-provider-{kind}-{}", self.serial);
        self.issued.insert(token.clone(), (name.into(), Some(request.clone())));
        token
    }
}

async fn unless_down(State(provider): State<Provider>, request: Incoming, next: Next) -> Response {
    let is_down = provider.directory().is_down;
    if is_down { StatusCode::SERVICE_UNAVAILABLE.into_response() } else { next.run(request).await }
}

async fn metadata(State(Provider { url, .. }): State<Provider>) -> Json<Value> {
    Json(json!({
        "issuer": url, "jwks_uri": format!("{url}/jwks"), "authorization_endpoint": format!("{url}/authorize"),
        "token_endpoint": format!("{url}/token"), "userinfo_endpoint": format!("{url}/userinfo"),
        "scopes_supported": ["openid", "profile", "email", "groups", "offline_access"],
    }))
}

async fn authorize(State(provider): State<Provider>, headers: HeaderMap, Query(query): Query<Fields>) -> Redirect {
    let mut directory = provider.directory();
    directory.authorizations.push(query.clone());
    let name = String::from_utf8_lossy(headers["x-person"].as_bytes());
    let answer = match directory.people.contains_key(&*name) {
        true => ("code", directory.issue("code", &name, &query)),
        false => ("error", "access_denied".into()),
    };
    Redirect::to(&with_query(&query["redirect_uri"], &[(answer.0, &answer.1), ("state", &query["state"])]))
}

async fn token(State(provider): State<Provider>, headers: HeaderMap, Form(form): Form<Fields>) -> Response {
    let refuse = |error| (StatusCode::BAD_REQUEST, Json(json!({"error": error}))).into_response();
    let mut directory = provider.directory();
    let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("gateway:{CLIENT_SECRET}")));
    if headers.get("authorization").is_none_or(|given| *given != basic) {
        return refuse("invalid_client");
    }
    let is_refresh = form["grant_type"] == "refresh_token";
    directory.refreshes += usize::from(is_refresh);
    let presented = directory.issued.get_mut(&form[if is_refresh { "refresh_token" } else { "code" }]);
    let Some((name, request)) = presented.map(|(name, request)| (name.clone(), request.take())) else {
        return refuse("invalid_grant");
    };
    directory.replays += usize::from(request.is_none());
    let is_proved = |request: &Fields| {
        is_refresh
            || (challenge(&form["code_verifier"]) == request["code_challenge"]
                && form["redirect_uri"] == request["redirect_uri"])
    };
    let Some((request, person)) = request.filter(is_proved).zip(directory.people.get(&name).cloned()) else {
        return refuse("invalid_grant");
    };
    let mut claims = json!({"iss": provider.url, "aud": "gateway", "exp": now() + 600, "nonce": request["nonce"], "sub": person["sub"]});
    for more in [if directory.has_thin_tokens { &Value::Null } else { &person }, &directory.id_token] {
        claims.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    }
    let mut answer = json!({
        "access_token": directory.issue("access", &name, &request), "token_type": "Bearer", "expires_in": 600,
        "id_token": format!("e30.{}.marker-signature", BASE64.encode(claims.to_string())),
    });
    if !directory.gives_no_refresh_token && (!directory.needs_consent || request.contains_key("prompt")) {
        answer["refresh_token"] = directory.issue("refresh", &name, &request).into();
    }
    Json(answer).into_response()
}

async fn user_info(State(provider): State<Provider>, headers: HeaderMap) -> Response {
    let directory = provider.directory();
    if let Some(status) = directory.user_info_page {
        return (status, "<h1>Sign-in prohibited</h1>").into_response();
    }
    let (name, _) = &directory.issued[headers["authorization"].to_str().unwrap().trim_start_matches("Bearer ")];
    Json(directory.people[name].clone()).into_response()
}
