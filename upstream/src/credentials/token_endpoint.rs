//! Requests to a token endpoint. The `oauth2` crate writes them, and our own HTTP client carries them.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use config::{Secret, Tokens};
use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use oauth2::{
    AsyncHttpClient, AuthType, AuthorizationCode, ClientId, ClientSecret, ExtraTokenFields, HttpRequest, HttpResponse,
    PkceCodeVerifier, RedirectUrl, RefreshToken, RequestTokenError, Scope, StandardRevocableToken,
    StandardTokenResponse, TokenResponse, TokenUrl,
    basic::{BasicErrorResponse, BasicRevocationErrorResponse, BasicTokenIntrospectionResponse, BasicTokenType},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::{Url, form_urlencoded};

use super::web::{OAuthError, Response, Web, unexpected};
use crate::common::{hide, masker};

/// A token that is said to last longer than this, ten years, counts as one without an end.
const LONGEST_LIFE: Duration = Duration::from_hours(10 * 365 * 24);
const FORM: &str = "application/x-www-form-urlencoded";

type Client = oauth2::Client<
    BasicErrorResponse,
    StandardTokenResponse<OpenId, BasicTokenType>,
    BasicTokenIntrospectionResponse,
    StandardRevocableToken,
    BasicRevocationErrorResponse,
>;

#[derive(Debug, Serialize, Deserialize)]
struct OpenId {
    id_token: Option<String>,
}

impl ExtraTokenFields for OpenId {}

/// A token endpoint, and who we are to it.
#[derive(Clone)]
pub(super) struct TokenEndpoint {
    pub url: String,
    pub resource: Option<String>,
    pub client_id: String,
    pub client_secret: Option<Secret>,
    pub secret_in_body: bool,
}

/// What is exchanged for tokens.
pub(super) enum Grant<'a> {
    ClientCredentials { scope: &'a str, params: &'a BTreeMap<String, String> },
    Code { code: &'a str, verifier: &'a PkceCodeVerifier, redirect_uri: &'a str },
    Refresh(&'a str),
}

impl TokenEndpoint {
    fn client(&self) -> Client {
        let auth_type = if self.secret_in_body { AuthType::RequestBody } else { AuthType::BasicAuth };
        let client = Client::new(ClientId::new(self.client_id.clone())).set_auth_type(auth_type);
        match &self.client_secret {
            Some(secret) => client.set_client_secret(ClientSecret::new(secret.expose().into())),
            None => client,
        }
    }

    /// Returns the ID token too, if there is one.
    pub async fn request(&self, web: &Web, grant: Grant<'_>) -> Result<(Tokens, Option<String>), OAuthError> {
        let client = self.client().set_token_uri(TokenUrl::new(self.url.clone()).map_err(OAuthError::refused)?);
        let secrets = self.client_secret.iter().map(Secret::expose).collect();
        let mut http = HttpAdapter { web, endpoint: self, secrets };
        let obtained = SystemTime::now();
        let answer = match grant {
            Grant::ClientCredentials { scope, params } => {
                let scopes = scope.split_whitespace().map(|scope| Scope::new(scope.into())).collect::<Vec<_>>();
                let request = client.exchange_client_credentials().add_scopes(scopes);
                params
                    .iter()
                    .fold(request, |request, (name, value)| request.add_extra_param(name, value))
                    .request_async(&http)
                    .await
            }
            Grant::Code { code, verifier, redirect_uri } => {
                http.secrets.extend([code, verifier.secret()]);
                let client =
                    client.set_redirect_uri(RedirectUrl::new(redirect_uri.into()).map_err(OAuthError::refused)?);
                let request = client
                    .exchange_code(AuthorizationCode::new(code.into()))
                    .set_pkce_verifier(PkceCodeVerifier::new(verifier.secret().clone()));
                request.request_async(&http).await
            }
            Grant::Refresh(token) => {
                http.secrets.push(token);
                let token = RefreshToken::new(token.into());
                let request = client.exchange_refresh_token(&token);
                request.request_async(&http).await
            }
        };
        let answer = answer.map_err(|error| match error {
            RequestTokenError::Request(error) => error,
            // The other kinds may hold the answer itself.
            _ => OAuthError::refused("the issuer's answer is not a token response"),
        })?;
        let life = answer.expires_in().filter(|life| !life.is_zero() && *life <= LONGEST_LIFE);
        let tokens = Tokens {
            access: answer.access_token().secret().clone(),
            refresh: answer.refresh_token().map(|token| token.secret().clone()),
            obtained,
            expires: life.map(|life| obtained + life),
        };
        Ok((tokens, answer.extra_fields().id_token.clone()))
    }

    /// For a revocation endpoint. The `oauth2` crate's own request is of no use on loopback, since it insists on https.
    pub async fn revoke(&self, web: &Web, token: &str, kind: &str) -> Result<(), OAuthError> {
        let mut headers = HeaderMap::from_iter([(header::CONTENT_TYPE, HeaderValue::from_static(FORM))]);
        let plain = with_field(&with_field(b"", "token", Some(token)), "token_type_hint", Some(kind));
        let named = with_field(&plain, "client_id", Some(&self.client_id));
        let mut bodies = match self.client_secret.as_ref().map(Secret::expose) {
            Some(secret) if !self.secret_in_body => {
                let encoded = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
                let pair = BASE64_STANDARD.encode([encoded(&self.client_id), encoded(secret)].join(":"));
                let mut basic = HeaderValue::try_from(format!("Basic {pair}")).map_err(OAuthError::refused)?;
                basic.set_sensitive(true);
                headers.insert(header::AUTHORIZATION, basic);
                vec![named, plain]
            }
            // The Python SDK wants the field even of a client that has no secret.
            None => vec![with_field(&named, "client_secret", Some("")), named],
            secret => vec![with_field(&named, "client_secret", secret)],
        };
        let mut status = StatusCode::BAD_REQUEST;
        while let (400 | 401, Some(body)) = (status.as_u16(), bodies.pop()) {
            status = web.send(Method::POST, &self.url, headers.clone(), body).await?.status;
        }
        if status.is_success() { Ok(()) } else { Err(unexpected(&self.url, status, "")) }
    }
}

/// Carries one request. It reports refusals itself, since the crate's errors lose the HTTP status.
struct HttpAdapter<'a> {
    web: &'a Web,
    endpoint: &'a TokenEndpoint,
    /// What the request holds, and an issuer may quote.
    secrets: Vec<&'a str>,
}

impl<'c> AsyncHttpClient<'c> for HttpAdapter<'_> {
    type Error = OAuthError;
    type Future = BoxFuture<'c, Result<HttpResponse, OAuthError>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        Box::pin(async move {
            let (mut head, body) = request.into_parts();
            let basic = head.headers.get_mut(header::AUTHORIZATION).and_then(|value| {
                value.set_sensitive(true);
                Some(value.to_str().ok()?.strip_prefix("Basic ")?.to_owned())
            });
            let TokenEndpoint { url, resource, client_id, .. } = self.endpoint;
            let body = with_field(&body, "resource", resource.as_deref());
            let mut answer = self.post(&head.headers, &body).await?;
            // The Python SDK 1.x wants the id in the body even beside HTTP Basic, and Okta refuses just that.
            let doubts_client = matches!(
                text(&answer.json, "error"),
                Some("invalid_client" | "unauthorized_client" | "invalid_request")
            );
            if basic.is_some() && doubts_client {
                let second = self.post(&head.headers, &with_field(&body, "client_id", Some(client_id))).await?;
                if text(&second.json, "error") != Some("invalid_request") {
                    answer = second;
                }
            }
            let Response { status, json, .. } = answer;
            if status.is_success() && text(&json, "access_token").is_some() {
                return Ok(HttpResponse::new(normalized(&json)?.to_string().into()));
            }
            let said = ["error", "error_description"].into_iter().filter_map(|name| text(&json, name));
            let said: String = said.flat_map(|it| [": ", it]).collect();
            let said = hide(&said, &masker(self.secrets.iter().copied().chain(basic.as_deref())));
            let error = classified(unexpected(url, status, &said), text(&json, "error").unwrap_or_default());
            Err(with_resource_advice(error, resource))
        })
    }
}

impl HttpAdapter<'_> {
    /// Follows one redirect that keeps the method and the origin, as a router sends for a missing last `/`.
    async fn post(&self, headers: &HeaderMap, body: &Bytes) -> Result<Response, OAuthError> {
        let send = async |url: &str| self.web.send(Method::POST, url, headers.clone(), body.clone()).await;
        let answer = send(&self.endpoint.url).await?;
        let moved = || {
            let location = answer.location.as_ref().filter(|_| matches!(answer.status.as_u16(), 307 | 308))?;
            let from = Url::parse(&self.endpoint.url).ok()?;
            from.join(location).ok().filter(|to| to.origin() == from.origin())
        };
        match moved() {
            Some(url) => send(url.as_str()).await,
            None => Ok(answer),
        }
    }
}

fn with_field(form: &[u8], name: &str, value: Option<&str>) -> Bytes {
    let mut form = form_urlencoded::Serializer::for_suffix(String::from_utf8_lossy(form).into_owned(), 0);
    form.extend_pairs(value.map(|value| (name, value))).finish().into()
}

/// Sorts a refusal by its code. GitHub and Slack have codes of their own.
fn classified(error: OAuthError, code: &str) -> OAuthError {
    let OAuthError::Refused(words) = error else { return error };
    match code {
        "invalid_grant" | "bad_refresh_token" | "invalid_refresh_token" => OAuthError::InvalidGrant(words),
        // Some providers say so of a person who has been blocked, or must prove themselves again.
        "access_denied" | "interaction_required" | "login_required" | "consent_required" | "admin_policy_enforced" => {
            OAuthError::InvalidGrant(words)
        }
        "invalid_client" | "unauthorized_client" | "incorrect_client_credentials" => OAuthError::InvalidClient(words),
        "temporarily_unavailable" | "server_error" => OAuthError::Unavailable(words),
        _ => OAuthError::Refused(words),
    }
}

/// Names the setting that helps when the issuer objects to the `resource` that was sent. The numbers are Entra ID's.
pub(super) fn with_resource_advice(error: OAuthError, resource: &Option<String>) -> OAuthError {
    let objects = |words: &str| ["invalid_target", "AADSTS9010010", "AADSTS901002"].iter().any(|it| words.contains(it));
    match error {
        OAuthError::Refused(words) if resource.is_some() && objects(&words) => {
            OAuthError::Refused(format!("{words}; if the issuer takes no `resource`, set `oauth.resource = false`"))
        }
        error => error,
    }
}

/// Some issuers leave out `token_type` or have their own (Slack's is `user`), or write `expires_in` as text or with a fraction.
fn normalized(answer: &Value) -> Result<Value, OAuthError> {
    if text(answer, "token_type").is_some_and(|kind| ["dpop", "mac"].iter().any(|it| kind.eq_ignore_ascii_case(it))) {
        return Err(OAuthError::refused("the issuer gave a token that is not a bearer token"));
    }
    let seconds = answer["expires_in"].as_f64().or_else(|| text(answer, "expires_in")?.trim().parse().ok());
    Ok(json!({
        "access_token": answer["access_token"],
        "token_type": "bearer",
        "refresh_token": text(answer, "refresh_token"),
        "id_token": text(answer, "id_token"),
        "expires_in": seconds.map(|seconds| seconds.ceil() as u64),
    }))
}

fn text<'a>(answer: &'a Value, name: &str) -> Option<&'a str> {
    answer[name].as_str().filter(|text| !text.is_empty())
}
