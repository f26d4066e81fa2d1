//! Two authorization servers for made-up people: a company's OpenID provider, and that of `/notes/mcp`.
//!
//! They keep nothing, since a code or a token is its own signed content, and they ask for no password.

use askama::Template;
use axum::extract::{Query, State};
use axum::http::header::CACHE_CONTROL;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Form, Json, Router};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use jiff::Timestamp;
use ring::signature::KeyPair;
use ring::{digest, hmac};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

use super::Shared;
use super::http::App;
use super::oauth::{self, CLIENT_ID, TokenRequest, origin};

const CODE_SECONDS: i64 = 600;
const ACCESS_SECONDS: i64 = 3600;
const REFRESH_SECONDS: i64 = 30 * 86_400;

pub struct Person {
    name: &'static str,
    pub email: &'static str,
    groups: &'static [&'static str],
}

static PEOPLE: [Person; 3] = [
    Person { name: "Ada Okafor", email: "ada@example.com", groups: &["engineering"] },
    Person { name: "Bo Lindqvist", email: "bo@example.com", groups: &["support"] },
    Person { name: "Cy Tanaka", email: "cy@example.com", groups: &[] },
];

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Issuer {
    /// Its one client is the lab's own.
    Company,
    /// Any client may register.
    Notes,
}

impl Issuer {
    fn path(self) -> &'static str {
        match self {
            Self::Company => "/id",
            Self::Notes => "/notes",
        }
    }

    fn url(self, headers: &HeaderMap) -> String {
        origin(headers) + self.path()
    }

    fn routes(self) -> Router<App> {
        let path = self.path();
        Router::new()
            .route(&format!("/.well-known/oauth-authorization-server{path}"), get(metadata))
            .route(&format!("{path}/authorize"), get(authorize))
            .route(&format!("{path}/token"), post(token))
            .layer(Extension(self))
    }
}

pub fn routes() -> Router<App> {
    Router::new()
        .route("/id/.well-known/openid-configuration", get(metadata).layer(Extension(Issuer::Company)))
        .route("/id/keys", get(keys))
        .route("/notes/register", post(register))
        .route("/.well-known/oauth-protected-resource/notes/mcp", get(resource_metadata))
        .merge(Issuer::Company.routes())
        .merge(Issuer::Notes.routes())
}

/// What a code or a token says.
#[derive(Serialize, Deserialize)]
struct Ticket {
    issuer: Issuer,
    purpose: Purpose,
    person: usize,
    expires: i64,
}

#[derive(Serialize, Deserialize)]
enum Purpose {
    Code { challenge: String, nonce: Option<String> },
    Access,
    Refresh,
}

impl Ticket {
    fn issue(shared: &Shared, issuer: Issuer, person: usize, purpose: Purpose, seconds: i64) -> String {
        let ticket = Self { issuer, purpose, person, expires: Timestamp::now().as_second() + seconds };
        let content = BASE64.encode(json!(ticket).to_string());
        format!("{content}.{}", BASE64.encode(hmac::sign(&shared.key, content.as_bytes())))
    }

    fn read(shared: &Shared, issuer: Issuer, text: &str) -> Option<Self> {
        let (content, tag) = text.split_once('.')?;
        hmac::verify(&shared.key, content.as_bytes(), &BASE64.decode(tag).ok()?).ok()?;
        let ticket: Self = serde_json::from_slice(&BASE64.decode(content).ok()?).ok()?;
        (ticket.issuer == issuer && Timestamp::now().as_second() <= ticket.expires).then_some(ticket)
    }
}

/// Whose access token for `/notes/mcp` a request bears.
pub fn holder(shared: &Shared, headers: &HeaderMap) -> Option<&'static Person> {
    let ticket = Ticket::read(shared, Issuer::Notes, oauth::credential(headers, "Bearer")?)?;
    PEOPLE.get(ticket.person).filter(|_| matches!(ticket.purpose, Purpose::Access))
}

async fn metadata(Extension(issuer): Extension<Issuer>, headers: HeaderMap) -> Json<Value> {
    let url = issuer.url(&headers);
    let mut metadata = match issuer {
        Issuer::Company => json!({
            "jwks_uri": format!("{url}/keys"),
            "scopes_supported": ["openid", "profile", "email", "groups"],
            "subject_types_supported": ["public"],
            "id_token_signing_alg_values_supported": ["EdDSA"],
            "token_endpoint_auth_methods_supported": ["client_secret_basic", "client_secret_post"],
        }),
        Issuer::Notes => json!({
            "registration_endpoint": format!("{url}/register"),
            "scopes_supported": ["mcp"],
            "token_endpoint_auth_methods_supported": ["none"],
        }),
    };
    metadata["authorization_endpoint"] = json!(format!("{url}/authorize"));
    metadata["token_endpoint"] = json!(format!("{url}/token"));
    metadata["issuer"] = json!(url);
    metadata["response_types_supported"] = json!(["code"]);
    metadata["grant_types_supported"] = json!(["authorization_code", "refresh_token"]);
    metadata["code_challenge_methods_supported"] = json!(["S256"]);
    Json(metadata)
}

async fn resource_metadata(headers: HeaderMap) -> Json<Value> {
    let issuer = Issuer::Notes.url(&headers);
    Json(json!({"resource": format!("{issuer}/mcp"), "authorization_servers": [issuer], "scopes_supported": ["mcp"]}))
}

async fn keys(State(app): State<App>) -> Json<Value> {
    let public = BASE64.encode(app.shared.signer.public_key());
    Json(json!({"keys": [{"kty": "OKP", "crv": "Ed25519", "alg": "EdDSA", "kid": "lab", "x": public}]}))
}

async fn register(State(app): State<App>, Json(asked): Json<Value>) -> impl IntoResponse {
    let (id, uris) = (app.shared.new_id(), &asked["redirect_uris"]);
    (StatusCode::CREATED, Json(json!({"client_id": id, "redirect_uris": uris, "token_endpoint_auth_method": "none"})))
}

#[derive(Deserialize)]
struct Asked {
    redirect_uri: String,
    code_challenge: String,
    state: Option<String>,
    nonce: Option<String>,
}

#[derive(Template)]
#[template(path = "lab-sign-in.html")]
struct Page {
    is_company: bool,
    /// Each person, and the way back to the client as them.
    choices: Vec<(&'static Person, Url)>,
}

async fn authorize(
    State(app): State<App>,
    Extension(issuer): Extension<Issuer>,
    Query(asked): Query<Asked>,
) -> Response {
    let is_local = |url: &Url| {
        matches!(url.scheme(), "http" | "https") && url.as_str().parse().is_ok_and(|uri| config::is_loopback(&uri))
    };
    let Some(back) = Url::parse(&asked.redirect_uri).ok().filter(is_local) else {
        return (StatusCode::BAD_REQUEST, "The lab sends browsers only to this machine.\n").into_response();
    };
    let choice = |(index, person)| {
        let purpose = Purpose::Code { challenge: asked.code_challenge.clone(), nonce: asked.nonce.clone() };
        let mut url = back.clone();
        url.query_pairs_mut()
            .append_pair("code", &Ticket::issue(&app.shared, issuer, index, purpose, CODE_SECONDS))
            .extend_pairs(asked.state.iter().map(|state| ("state", state)));
        (person, url)
    };
    let page = Page { is_company: issuer == Issuer::Company, choices: PEOPLE.iter().enumerate().map(choice).collect() };
    page.render().map(Html).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR).into_response()
}

async fn token(
    State(App { shared, .. }): State<App>,
    Extension(issuer): Extension<Issuer>,
    headers: HeaderMap,
    Form(form): Form<TokenRequest>,
) -> Response {
    if let Some(refusal) = form.wrong_client(&headers).filter(|_| issuer == Issuer::Company) {
        return refusal;
    }
    let Some((person, nonce)) = redeem(&shared, issuer, &form) else {
        return (StatusCode::BAD_REQUEST, Json(json!({"error": "invalid_grant"}))).into_response();
    };
    let mut body = json!({
        "access_token": Ticket::issue(&shared, issuer, person, Purpose::Access, ACCESS_SECONDS),
        "refresh_token": Ticket::issue(&shared, issuer, person, Purpose::Refresh, REFRESH_SECONDS),
        "token_type": "Bearer",
        "expires_in": ACCESS_SECONDS,
    });
    if issuer == Issuer::Company {
        body["id_token"] = json!(id_token(&shared, &issuer.url(&headers), &PEOPLE[person], nonce));
    }
    ([(CACHE_CONTROL, "no-store")], Json(body)).into_response()
}

/// The person that a code or a refresh token stands for, and a code's nonce.
fn redeem(shared: &Shared, issuer: Issuer, form: &TokenRequest) -> Option<(usize, Option<String>)> {
    let given = if form.grant_type == "refresh_token" { &form.refresh_token } else { &form.code };
    let Ticket { purpose, person, .. } = Ticket::read(shared, issuer, given)?;
    let proof = BASE64.encode(digest::digest(&digest::SHA256, form.code_verifier.as_bytes()));
    match (&*form.grant_type, purpose) {
        ("authorization_code", Purpose::Code { challenge, nonce }) if challenge == proof => Some((person, nonce)),
        ("refresh_token", Purpose::Refresh) => Some((person, None)),
        _ => None,
    }
}

fn id_token(shared: &Shared, issuer: &str, Person { name, email, groups }: &Person, nonce: Option<String>) -> String {
    let now = Timestamp::now().as_second();
    let mut claims = json!({
        "iss": issuer, "aud": CLIENT_ID, "iat": now, "exp": now + ACCESS_SECONDS,
        "sub": email, "email": email, "name": name, "groups": groups,
    });
    if let Some(nonce) = nonce {
        claims["nonce"] = json!(nonce);
    }
    let signed = [json!({"alg": "EdDSA", "kid": "lab"}), claims].map(|part| BASE64.encode(part.to_string())).join(".");
    format!("{signed}.{}", BASE64.encode(shared.signer.sign(signed.as_bytes())))
}
