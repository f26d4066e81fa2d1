//! The authorization server's endpoints that clients call themselves.

use std::sync::Arc;

use axum::{
    Extension, Json, Router,
    extract::{Request, State},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use gateway::Visitor;
use http::{HeaderMap, Method, StatusCode, header};
use people::{Error, TokenRequest, Tokens};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use url::form_urlencoded;

use super::trouble::Trouble;
use crate::{console::page_request::text, state::Admin};

const METADATA: &str = "/.well-known/oauth-authorization-server";
const MAX_REGISTRATION: usize = 16 << 10;

pub(super) fn routes() -> Router<Arc<Admin>> {
    Router::new()
        .route(METADATA, get(metadata))
        // An issuer with a path has it here, and early clients put the endpoint's path here.
        .route(&format!("{METADATA}/{{*path}}"), get(metadata))
        .route("/oauth/register", post(register))
        .route("/oauth/token", post(token))
        .route("/oauth/revoke", post(revoke))
        .route_layer(middleware::from_fn(allow_any_origin))
}

/// Clients may run in a web page. None of these endpoints looks at a cookie.
async fn allow_any_origin(request: Request, next: Next) -> Response {
    let allowed = [(header::ACCESS_CONTROL_ALLOW_HEADERS, "*, authorization"), (header::ACCESS_CONTROL_MAX_AGE, "600")];
    let response = match *request.method() {
        Method::OPTIONS => (StatusCode::NO_CONTENT, allowed).into_response(),
        _ => next.run(request).await,
    };
    ([(header::ACCESS_CONTROL_ALLOW_ORIGIN, "*")], response).into_response()
}

async fn metadata(Extension(visitor): Extension<Visitor>) -> Json<Value> {
    let site = visitor.people.site();
    let methods = ["none", "client_secret_basic", "client_secret_post"];
    Json(json!({
        "issuer": site.issuer(),
        "authorization_endpoint": site.url("/oauth/authorize"),
        "token_endpoint": site.url("/oauth/token"),
        "registration_endpoint": site.url("/oauth/register"),
        "revocation_endpoint": site.url("/oauth/revoke"),
        "response_types_supported": ["code"],
        "response_modes_supported": ["query"],
        "grant_types_supported": ["authorization_code", "refresh_token"],
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": methods,
        "revocation_endpoint_auth_methods_supported": methods,
        "client_id_metadata_document_supported": true,
        "authorization_response_iss_parameter_supported": true,
    }))
}

async fn register(Extension(visitor): Extension<Visitor>, body: Bytes) -> Result<Response, OAuthError> {
    let metadata =
        Some(&body).filter(|body| body.len() <= MAX_REGISTRATION).and_then(|body| serde_json::from_slice(body).ok());
    let metadata = metadata.filter(Value::is_object).ok_or_else(|| Error::Invalid {
        code: "invalid_client_metadata",
        description: "the body must be a JSON object of at most 16 KiB".into(),
    })?;
    Ok((StatusCode::CREATED, Json(visitor.people.register(&metadata, &visitor.address).await?)).into_response())
}

async fn token(
    State(admin): State<Arc<Admin>>,
    Extension(visitor): Extension<Visitor>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Json<Value>, OAuthError> {
    let outcome = visitor.people.token(&token_request(&headers, &body)?, &visitor.address).await;
    if let Err(Error::Replayed { subject, client }) = &outcome {
        let detail = format!("a used refresh token of {client} came again, so its session was ended");
        admin.record_own(&visitor, subject, "person/replay", "", &detail).await;
    }
    let Tokens { access, lifetime, refresh, new_session } = outcome?;
    if let Some(session) = new_session {
        let detail = format!("signed in with {} ({})", session.client.name, session.client.id);
        admin
            .record_own(
                &visitor,
                &session.subject,
                "person/sign-in",
                session.endpoint.as_deref().unwrap_or_default(),
                &detail,
            )
            .await;
    }
    let mut answer =
        json!({"access_token": access.expose(), "token_type": "Bearer", "expires_in": lifetime.as_secs().max(1)});
    if let Some(refresh) = refresh {
        answer["refresh_token"] = refresh.expose().into();
    }
    Ok(Json(answer))
}

async fn revoke(
    State(admin): State<Arc<Admin>>,
    Extension(visitor): Extension<Visitor>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<(), OAuthError> {
    if let Some(session) = visitor.people.revoke(&token_request(&headers, &body)?).await? {
        let detail = format!("{} revoked its tokens", session.client.name);
        admin.record_own(&visitor, &session.subject, "person/end-session", "", &detail).await;
    }
    Ok(())
}

fn token_request(headers: &HeaderMap, body: &[u8]) -> Result<TokenRequest, Error> {
    let mut request: TokenRequest = fields(body)?;
    let basic = text(headers, "authorization").and_then(|value| value.split_once(' '));
    let basic = basic
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))
        .and_then(|(_, it)| STANDARD.decode(it.trim()).ok());
    if let Some((id, secret)) = basic.as_deref().and_then(|pair| str::from_utf8(pair).ok()?.rsplit_once(':')) {
        let decoded = |part: &str| form_urlencoded::parse(part.as_bytes()).next().map(|(text, _)| text.into_owned());
        (request.client_id, request.client_secret) = (decoded(id), decoded(secret));
    }
    Ok(request)
}

/// Reads a query or a form as OAuth does: an empty parameter is absent, and none may come twice.
pub(super) fn fields<T: DeserializeOwned>(encoded: &[u8]) -> Result<T, Error> {
    let invalid = |why: &str| Error::Invalid { code: "invalid_request", description: why.into() };
    let mut fields = Map::new();
    for (name, value) in form_urlencoded::parse(encoded).filter(|(_, value)| !value.is_empty()) {
        if fields.insert(name.into(), value.clone().into()).is_some_and(|earlier| earlier != *value) {
            return Err(invalid("a parameter is given twice"));
        }
    }
    serde_json::from_value(fields.into()).map_err(|_| invalid("the parameters cannot be read"))
}

/// An error in the form of RFC 6749, section 5.2.
struct OAuthError(Error);

impl From<Error> for OAuthError {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for OAuthError {
    fn into_response(self) -> Response {
        let code = match &self.0 {
            Error::Invalid { code, .. } => code,
            Error::Refused(_) | Error::Replayed { .. } => "invalid_grant",
            Error::Store(_) | Error::Provider(_) | Error::TooMany(_) => "temporarily_unavailable",
        };
        let Trouble { problem, retry_after, .. } = self.0.into();
        let challenge = (code == "invalid_client").then_some([(header::WWW_AUTHENTICATE, "Basic realm=\"toolweir\"")]);
        let status = match code {
            "invalid_client" => StatusCode::UNAUTHORIZED,
            "invalid_grant" => StatusCode::BAD_REQUEST,
            _ => problem.status_code(),
        };
        let retry_after = retry_after.map(|seconds| [(header::RETRY_AFTER, seconds)]);
        (status, challenge, retry_after, Json(json!({"error": code, "error_description": problem.detail})))
            .into_response()
    }
}
