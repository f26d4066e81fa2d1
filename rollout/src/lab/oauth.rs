//! The bearer tokens of `/secure/mcp`. The credentials are published: they guard nothing.

use axum::extract::State;
use axum::http::header::{AUTHORIZATION, CACHE_CONTROL, HOST, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Form, Json};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use ring::hmac;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Shared;
use super::http::App;

/// The token that `/secure/mcp` always accepts.
const TOKEN: &str = "lab-demo-token";
pub const CLIENT_ID: &str = "lab-client";
const CLIENT_SECRET: &str = "lab-secret";

const LIFETIME_SECONDS: i64 = 60;

pub fn origin(headers: &HeaderMap) -> String {
    format!("http://{}", headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or("localhost"))
}

pub fn credential<'h>(headers: &'h HeaderMap, scheme: &str) -> Option<&'h str> {
    let (given, credential) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    given.eq_ignore_ascii_case(scheme).then_some(credential.trim())
}

/// The 401 for a request without a good token.
pub fn challenge(shared: &Shared, headers: &HeaderMap) -> Option<Response> {
    let token = credential(headers, "Bearer");
    if token.is_some_and(|token| token == TOKEN || is_current(shared, token) == Some(true)) {
        return None;
    }
    Some(unauthorized(headers, "/secure/mcp"))
}

/// The 401 of the server at `path`, which leads to its metadata.
pub fn unauthorized(headers: &HeaderMap, path: &str) -> Response {
    let error = if credential(headers, "Bearer").is_some() { r#", error="invalid_token""# } else { "" };
    let metadata = format!("{}/.well-known/oauth-protected-resource{path}", origin(headers));
    let header = [(WWW_AUTHENTICATE, format!(r#"Bearer resource_metadata="{metadata}", scope="mcp"{error}"#))];
    (StatusCode::UNAUTHORIZED, header, Json(json!({"error": "invalid_token"}))).into_response()
}

fn is_current(shared: &Shared, token: &str) -> Option<bool> {
    let (expiry, tag) = token.split_once('.')?;
    hmac::verify(&shared.key, expiry.as_bytes(), &hex::decode(tag).ok()?).ok()?;
    Some(Timestamp::now().as_second() <= expiry.parse().ok()?)
}

#[derive(Deserialize, Default)]
#[serde(default)]
pub struct TokenRequest {
    pub grant_type: String,
    pub code: String,
    pub code_verifier: String,
    pub refresh_token: String,
    client_id: String,
    client_secret: String,
}

impl TokenRequest {
    /// The 401 for any client but the lab's own.
    pub fn wrong_client(&self, headers: &HeaderMap) -> Option<Response> {
        let basic = credential(headers, "Basic").and_then(|encoded| BASE64_STANDARD.decode(encoded).ok());
        let given = basic.unwrap_or_else(|| format!("{}:{}", self.client_id, self.client_secret).into_bytes());
        (given != format!("{CLIENT_ID}:{CLIENT_SECRET}").as_bytes()).then(|| {
            let header = [(WWW_AUTHENTICATE, r#"Basic realm="lab""#)];
            (StatusCode::UNAUTHORIZED, header, Json(json!({"error": "invalid_client"}))).into_response()
        })
    }
}

pub async fn token(State(app): State<App>, headers: HeaderMap, Form(form): Form<TokenRequest>) -> Response {
    if let Some(refusal) = form.wrong_client(&headers) {
        return refusal;
    }
    if form.grant_type != "client_credentials" {
        return (StatusCode::BAD_REQUEST, Json(json!({"error": "unsupported_grant_type"}))).into_response();
    }
    let expiry = (Timestamp::now().as_second() + LIFETIME_SECONDS).to_string();
    let token = format!("{expiry}.{}", hex::encode(hmac::sign(&app.shared.key, expiry.as_bytes())));
    let body = json!({"access_token": token, "token_type": "Bearer", "expires_in": LIFETIME_SECONDS, "scope": "mcp"});
    ([(CACHE_CONTROL, "no-store")], Json(body)).into_response()
}

pub async fn resource_metadata(headers: HeaderMap) -> Json<Value> {
    let origin = origin(&headers);
    Json(
        json!({"resource": format!("{origin}/secure/mcp"), "authorization_servers": [origin], "scopes_supported": ["mcp"]}),
    )
}

pub async fn issuer_metadata(headers: HeaderMap) -> Json<Value> {
    let origin = origin(&headers);
    Json(json!({
        "issuer": origin,
        "token_endpoint": format!("{origin}/oauth/token"),
        "grant_types_supported": ["client_credentials"],
        "response_types_supported": [],
        "token_endpoint_auth_methods_supported": ["client_secret_basic", "client_secret_post"],
        "scopes_supported": ["mcp"],
    }))
}
