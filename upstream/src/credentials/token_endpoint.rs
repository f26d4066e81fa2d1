//! Requests to a token endpoint (RFC 6749, sections 4.1.3, 4.4 and 6).

use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use config::{Login, Secret, Tokens};
use http::{HeaderMap, HeaderValue, Method, header};
use url::form_urlencoded::{Serializer, byte_serialize};

use super::{
    hide,
    web::{OAuthError, Response, Web, unexpected},
};

/// A token endpoint, and who we are to it.
#[derive(Clone)]
pub(super) struct TokenEndpoint {
    pub url: String,
    pub resource: String,
    pub client_id: String,
    pub client_secret: Option<Secret>,
    pub secret_in_body: bool,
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

    /// `grant` holds `grant_type` and what goes with it. An empty value is left out.
    pub async fn request(&self, web: &Web, grant: &[(&str, &str)]) -> Result<Tokens, OAuthError> {
        let (secret, obtained) = (self.client_secret.as_ref().map(Secret::expose), SystemTime::now());
        let (mut headers, mut fields) = (HeaderMap::new(), [grant, &[("resource", &self.resource)]].concat());
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded"));
        match secret {
            Some(secret) if !self.secret_in_body => {
                let pair =
                    [&self.client_id, secret].map(|part: &str| byte_serialize(part.as_bytes()).collect::<String>());
                headers.insert(header::AUTHORIZATION, authorization("Basic", &BASE64_STANDARD.encode(pair.join(":")))?);
            }
            _ => fields.extend([("client_id", &*self.client_id), ("client_secret", secret.unwrap_or_default())]),
        }
        fields.retain(|(_, value)| !value.is_empty());
        let body = Serializer::new(String::new()).extend_pairs(&fields).finish();
        let Response { status, json, .. } = web.send(Method::POST, &self.url, headers, body.into()).await?;
        let text = |name: &str| json[name].as_str().filter(|text| !text.is_empty());
        let Some(access) = text("access_token").filter(|_| status.is_success()) else {
            let said: String =
                ["error", "error_description"].into_iter().filter_map(text).flat_map(|it| [": ", it]).collect();
            let sent = grant.iter().filter(|(name, _)| matches!(*name, "code" | "code_verifier" | "refresh_token"));
            return Err(unexpected(&self.url, status, &hide(&said, sent.map(|(_, value)| *value).chain(secret))));
        };
        if text("token_type").is_some_and(|kind| !kind.eq_ignore_ascii_case("bearer")) {
            return Err(OAuthError::refused("the issuer gave a token that is not a bearer token"));
        }
        // Some issuers write the number as text.
        let lifetime = json["expires_in"].as_f64().or_else(|| text("expires_in")?.parse().ok());
        let lifetime =
            lifetime.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).filter(|it| !it.is_zero());
        let expires = lifetime.and_then(|lifetime| obtained.checked_add(lifetime));
        Ok(Tokens { access: access.into(), refresh: text("refresh_token").map(String::from), obtained, expires })
    }
}

pub(super) fn authorization(scheme: &str, credential: &str) -> Result<HeaderValue, OAuthError> {
    let value = HeaderValue::try_from(format!("{scheme} {credential}"));
    let mut value = value.map_err(|_| OAuthError::refused("the token holds a control character"))?;
    value.set_sensitive(true);
    Ok(value)
}
