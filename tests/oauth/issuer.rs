//! A small authorization server, with one MCP server behind it.

use std::{collections::HashMap, sync::Arc, time::SystemTime};

use axum::{
    Form, Json, Router,
    body::Body,
    extract::{Query, Request as Incoming, State},
    response::{IntoResponse, Redirect, Response},
    routing::{any, get, post},
};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use http::{HeaderMap, StatusCode};
use parking_lot::{Mutex, MutexGuard};
use ring::{
    digest::{SHA256, digest},
    signature::{Ed25519KeyPair, KeyPair},
};

use crate::rig::*;

pub const AUDIENCE: &str = "https://gateway.example/mcp";
pub const CLIENT_SECRET: &str = "marker-client-secret";

pub type Fields = HashMap<String, String>;

#[derive(Default)]
pub struct IssuerState {
    /// The seeds of the published keys.
    pub keys: Vec<u8>,
    pub is_down: bool,
    pub key_fetches: usize,
    pub lifetime: u64,
    /// The access tokens that `/mcp` accepts, and the one refresh token that works.
    pub access: Vec<String>,
    pub refresh: Option<String>,
    pub token_requests: Vec<Fields>,
    /// What the redirect gives as `iss`.
    pub calls_itself: String,
    /// Where `/mcp` leads.
    behind: String,
    /// The last request for a code, and for a registration.
    pub authorization: Fields,
    pub registration: Value,
    pub registrations: usize,
    pub revoked: Vec<String>,
    pub metadata: Value,
    pub resource_metadata: Value,
    /// The scopes in the challenge of `/mcp`.
    pub scope: &'static str,
    /// What a request for tokens must have as `resource`.
    pub resource: Option<String>,
    pub quirk: Option<Quirk>,
}

/// Changes the answer of `/register`, `/authorize` or `/token`. An answer with an `error` is a refusal.
pub type Quirk = fn(Asked<'_>, &mut Value);

pub struct Asked<'a> {
    pub path: &'a str,
    pub books: &'a IssuerState,
    pub form: &'a Fields,
    pub has_basic: bool,
}

impl IssuerState {
    fn answer(&self, path: &str, form: &Fields, has_basic: bool, mut answer: Value) -> (StatusCode, Json<Value>) {
        self.quirk.inspect(|quirk| quirk(Asked { path, books: self, form, has_basic }, &mut answer));
        let usual = if answer["error"].is_null() { 200 } else { 400 };
        (StatusCode::from_u16(answer["status"].as_u64().unwrap_or(usual) as u16).unwrap(), Json(answer))
    }
}

#[derive(Clone)]
pub struct Issuer {
    pub url: String,
    books: Arc<Mutex<IssuerState>>,
}

pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

fn key(seed: u8) -> Ed25519KeyPair {
    Ed25519KeyPair::from_seed_unchecked(&[seed; 32]).unwrap()
}

impl Issuer {
    pub async fn start(behind: &Mock) -> Issuer {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let metadata = json!({
            "issuer": url, "jwks_uri": format!("{url}/jwks"), "token_endpoint": format!("{url}/token"),
            "authorization_endpoint": format!("{url}/authorize"), "registration_endpoint": format!("{url}/register"),
            "revocation_endpoint": format!("{url}/revoke"),
            "code_challenge_methods_supported": ["S256"], "authorization_response_iss_parameter_supported": true,
        });
        let books = IssuerState {
            keys: vec![1],
            lifetime: 3600,
            calls_itself: url.clone(),
            behind: behind.url(),
            metadata,
            resource_metadata: json!({"resource": format!("{url}/mcp"), "authorization_servers": [url]}),
            scope: "crm",
            resource: Some(format!("{url}/mcp")),
            ..IssuerState::default()
        };
        let issuer = Issuer { url, books: Arc::new(Mutex::new(books)) };
        let routes = Router::new()
            .route(
                "/.well-known/openid-configuration",
                get(async |it: State<Issuer>| Json(it.books().metadata.clone())),
            )
            .route("/about-mcp", get(async |it: State<Issuer>| Json(it.books().resource_metadata.clone())))
            .route("/register", post(register))
            .route("/moved", post(async |Query(query): Query<Fields>| Redirect::temporary(&query["to"])))
            .route(
                "/revoke",
                post(async |it: State<Issuer>, form: Form<Fields>| it.books().revoked.push(form["token"].clone())),
            )
            .route("/jwks", get(jwks))
            .route("/authorize", get(authorize))
            .route("/token", post(token))
            .route("/mcp", any(guarded));
        tokio::spawn(axum::serve(listener, routes.with_state(issuer.clone())).into_future());
        issuer
    }

    pub fn books(&self) -> MutexGuard<'_, IssuerState> {
        self.books.lock()
    }

    /// A good token for `ann`, with these claims changed; a null removes one.
    pub fn jwt(&self, changes: Value) -> String {
        self.signed(1, json!({"alg": "EdDSA", "kid": "1"}), changes)
    }

    pub fn signed(&self, seed: u8, header: Value, changes: Value) -> String {
        let mut claims =
            json!({"iss": self.url, "aud": AUDIENCE, "sub": "ann", "exp": now() + 3600, "scope": "openid read"});
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        let signed = [header, claims].map(|part| BASE64.encode(part.to_string())).join(".");
        format!("{signed}.{}", BASE64.encode(key(seed).sign(signed.as_bytes())))
    }
}

async fn jwks(State(issuer): State<Issuer>) -> Response {
    let mut books = issuer.books();
    books.key_fetches += 1;
    let jwk = |seed: &u8| json!({"kty": "OKP", "crv": "Ed25519", "kid": seed.to_string(), "x": BASE64.encode(key(*seed).public_key())});
    let useless = [json!({"kty": "future"}), json!({"kty": "oct", "kid": "shared", "k": "c2hhcmVk"})];
    let keys: Vec<_> = useless.into_iter().chain(books.keys.iter().map(jwk)).collect();
    if books.is_down { StatusCode::BAD_GATEWAY.into_response() } else { Json(json!({"keys": keys})).into_response() }
}

async fn register(State(issuer): State<Issuer>, Json(request): Json<Value>) -> impl IntoResponse {
    let mut books = issuer.books();
    books.registration = request;
    books.registrations += 1;
    books.answer("/register", &Fields::new(), false, json!({"client_id": "registered"}))
}

async fn authorize(State(issuer): State<Issuer>, Query(query): Query<Fields>) -> Redirect {
    let mut books = issuer.books();
    books.authorization = query.clone();
    let usual = json!({"code": "marker-code", "state": query["state"], "iss": books.calls_itself});
    let (_, Json(answer)) = books.answer("/authorize", &query, false, usual);
    let fields = answer.as_object().unwrap().iter().filter(|(name, _)| *name != "code" || answer["error"].is_null());
    let fields = fields.map(|(name, value)| format!("{name}={}", value.as_str().unwrap().replace(' ', "+")));
    Redirect::to(&format!("{}?{}", query["redirect_uri"], fields.collect::<Vec<_>>().join("&")))
}

async fn token(State(issuer): State<Issuer>, headers: HeaderMap, Form(form): Form<Fields>) -> Response {
    let mut books = issuer.books();
    books.token_requests.push(form.clone());
    let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("robot:{CLIENT_SECRET}")));
    let has_basic = headers.get("authorization").is_some_and(|given| *given == basic);
    let is_good = match &*form["grant_type"] {
        "client_credentials" => has_basic,
        "refresh_token" => books.refresh.as_ref() == Some(&form["refresh_token"]),
        _ => {
            BASE64.encode(digest(&SHA256, form["code_verifier"].as_bytes())) == books.authorization["code_challenge"]
                && ["redirect_uri", "resource"].iter().all(|name| form.get(*name) == books.authorization.get(*name))
                && (has_basic || form["client_id"] == books.authorization["client_id"])
        }
    };
    if !is_good || form.get("resource") != books.resource.as_ref() {
        let error = json!({"error": "invalid_grant", "error_description": format!("{:?}", form.get("refresh_token"))});
        return (StatusCode::BAD_REQUEST, Json(error)).into_response();
    }
    let [access, refresh] = ["access", "refresh"].map(|kind| format!("marker-{kind}-{}", books.token_requests.len()));
    let usual =
        json!({"access_token": access, "refresh_token": refresh, "token_type": "bearer", "expires_in": books.lifetime});
    let answer = books.answer("/token", &form, has_basic, usual);
    if answer.1["error"].is_null() {
        books.access.push(access);
        books.refresh = Some(refresh);
    }
    answer.into_response()
}

/// Passes JSON requests on to the mock. A refusal quotes the token, as careless servers do.
async fn guarded(State(issuer): State<Issuer>, request: Incoming) -> Response {
    let (head, body) = request.into_parts();
    let token =
        head.headers.get("authorization").map_or("", |value| value.to_str().unwrap().trim_start_matches("Bearer "));
    if !issuer.books().access.iter().any(|good| good == token) {
        let challenge = format!(
            r#"Bearer resource_metadata="{}/about-mcp", scope="{}", error_description="bad token {token}""#,
            issuer.url,
            issuer.books().scope
        );
        let error =
            json!({"jsonrpc": "2.0", "id": null, "error": {"code": -32000, "message": format!("bad token {token}")}});
        return (StatusCode::UNAUTHORIZED, [("www-authenticate", challenge)], Json(error)).into_response();
    }
    if head.method == "GET" {
        return StatusCode::METHOD_NOT_ALLOWED.into_response();
    }
    let request = Request::new(head.method.as_str(), &issuer.books().behind);
    let request = head
        .headers
        .iter()
        .fold(request, |request, (name, value)| request.header(name.as_str(), value.to_str().unwrap()));
    let reply = request.body(axum::body::to_bytes(body, usize::MAX).await.unwrap()).await;
    (StatusCode::from_u16(reply.status).unwrap(), reply.headers, Body::from(reply.bytes)).into_response()
}
