//! Requests to a token endpoint. The `oauth2` crate writes them, and our own HTTP client carries them.

use std::time::{Duration, SystemTime};

use config::{Login, Secret, Tokens};
use futures_util::future::BoxFuture;
use http::{HeaderValue, header};
use oauth2::{
    AsyncHttpClient, AuthType, AuthorizationCode, ClientId, ClientSecret, HttpRequest, HttpResponse, PkceCodeVerifier,
    RedirectUrl, RefreshToken, RequestTokenError, Scope, TokenResponse, TokenUrl,
    basic::{BasicClient, BasicTokenType},
};
use serde_json::{Value, json};

use super::web::{OAuthError, Response, Web, unexpected};
use crate::common::{hide, masker};

/// A token endpoint, and who we are to it.
#[derive(Clone)]
pub(super) struct TokenEndpoint {
    pub url: String,
    pub resource: String,
    pub client_id: String,
    pub client_secret: Option<Secret>,
    pub secret_in_body: bool,
}

/// What is exchanged for tokens.
pub(super) enum Grant<'a> {
    ClientCredentials { scope: &'a str },
    Code { code: &'a str, verifier: &'a PkceCodeVerifier, redirect_uri: &'a str },
    Refresh(&'a str),
}

impl TokenEndpoint {
    pub fn of(login: &Login, oauth: &config::UpstreamOAuth) -> Self {
        let is_ours =
            oauth.client_id.as_ref() == Some(&login.client_id) && oauth.issuer.as_ref() == Some(&login.issuer);
        Self {
            url: login.token_url.clone(),
            resource: login.resource.clone(),
            client_id: login.client_id.clone(),
            client_secret: login
                .client_secret
                .clone()
                .map(Secret::new)
                .or(oauth.client_secret.clone().filter(|_| is_ours)),
            secret_in_body: login.secret_in_body,
        }
    }

    pub fn client(&self) -> BasicClient {
        let client = BasicClient::new(ClientId::new(self.client_id.clone())).set_auth_type(if self.secret_in_body {
            AuthType::RequestBody
        } else {
            AuthType::BasicAuth
        });
        match &self.client_secret {
            Some(secret) => client.set_client_secret(ClientSecret::new(secret.expose().into())),
            None => client,
        }
    }

    pub async fn request(&self, web: &Web, grant: Grant<'_>) -> Result<Tokens, OAuthError> {
        let client = self.client().set_token_uri(TokenUrl::new(self.url.clone()).map_err(OAuthError::refused)?);
        let mut secrets: Vec<&str> = self.client_secret.iter().map(Secret::expose).collect();
        let obtained = SystemTime::now();
        let answer = match grant {
            Grant::ClientCredentials { scope } => {
                let scopes = scope.split_whitespace().map(|scope| Scope::new(scope.into())).collect::<Vec<_>>();
                let request = client.exchange_client_credentials().add_scopes(scopes);
                request.add_extra_param("resource", &self.resource).request_async(&HttpAdapter { web, secrets }).await
            }
            Grant::Code { code, verifier, redirect_uri } => {
                secrets.extend([code, verifier.secret()]);
                let client =
                    client.set_redirect_uri(RedirectUrl::new(redirect_uri.into()).map_err(OAuthError::refused)?);
                let request = client
                    .exchange_code(AuthorizationCode::new(code.into()))
                    .set_pkce_verifier(PkceCodeVerifier::new(verifier.secret().clone()));
                request.add_extra_param("resource", &self.resource).request_async(&HttpAdapter { web, secrets }).await
            }
            Grant::Refresh(token) => {
                secrets.push(token);
                let token = RefreshToken::new(token.into());
                let request = client.exchange_refresh_token(&token);
                request.add_extra_param("resource", &self.resource).request_async(&HttpAdapter { web, secrets }).await
            }
        };
        let answer = answer.map_err(|error| match error {
            RequestTokenError::Request(error) => error,
            // The other kinds may hold the answer itself.
            _ => OAuthError::refused("the issuer's answer is not a token response"),
        })?;
        if *answer.token_type() != BasicTokenType::Bearer {
            return Err(OAuthError::refused("the issuer gave a token that is not a bearer token"));
        }
        Ok(Tokens {
            access: answer.access_token().secret().clone(),
            refresh: answer.refresh_token().map(|token| token.secret().clone()),
            obtained,
            expires: answer.expires_in().filter(|it| *it > Duration::ZERO).and_then(|it| obtained.checked_add(it)),
        })
    }
}

/// Carries one request. It reports refusals itself, since the crate's errors lose the HTTP status.
struct HttpAdapter<'a> {
    web: &'a Web,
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
            let url = head.uri.to_string();
            let Response { status, json, .. } = self.web.send(head.method, &url, head.headers, body.into()).await?;
            if status.is_success() && text(&json, "access_token").is_some() {
                return Ok(HttpResponse::new(normalized(&json).to_string().into()));
            }
            let said = ["error", "error_description"].into_iter().filter_map(|name| text(&json, name));
            let said: String = said.flat_map(|it| [": ", it]).collect();
            Err(unexpected(&url, status, &hide(&said, &masker(self.secrets.iter().copied().chain(basic.as_deref())))))
        })
    }
}

/// Some issuers leave out `token_type`, or write `expires_in` as text or with a fraction.
fn normalized(answer: &Value) -> Value {
    let seconds = answer["expires_in"].as_f64().or_else(|| text(answer, "expires_in")?.parse().ok());
    json!({
        "access_token": answer["access_token"],
        "token_type": text(answer, "token_type").unwrap_or("bearer"),
        "refresh_token": text(answer, "refresh_token"),
        "expires_in": seconds.map(|seconds| seconds.ceil() as u64),
    })
}

fn text<'a>(answer: &'a Value, name: &str) -> Option<&'a str> {
    answer[name].as_str().filter(|text| !text.is_empty())
}

pub(super) fn bearer(token: &str) -> Result<HeaderValue, OAuthError> {
    let value = HeaderValue::try_from(format!("Bearer {token}"));
    let mut value = value.map_err(|_| OAuthError::refused("the token holds a control character"))?;
    value.set_sensitive(true);
    Ok(value)
}
