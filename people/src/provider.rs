//! The company's OpenID provider, and what it says of someone.

use std::{sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use config::{OAuth, SignIn, Trust};
use jiff::Timestamp;
use policy::{claim, claim_texts, is_unverified};
use serde_json::Value;
use tokio::{sync::Mutex, time::Instant};
use upstream::oauth::{CodeFlow, Configured, Granted, OAuthError};

use crate::label;

const REDISCOVER_AFTER: Duration = Duration::from_mins(10);
const RETRY_AFTER: Duration = Duration::from_secs(1);
const ANSWER_WITHIN: Duration = Duration::from_secs(8);
const MAX_SUBJECT: usize = 512;

pub(crate) struct Provider {
    pub client: Configured,
    trust: Arc<Trust>,
    settings: Arc<SignIn>,
    /// Whether any setting asks for a group.
    needs_groups: bool,
    /// The last attempt at discovery, and when to make the next. All who need one share it.
    discovered: Mutex<Option<(Result<CodeFlow, OAuthError>, Instant)>>,
}

/// Who the provider says someone is. A refresh need not say all of it again.
pub(crate) struct Identity {
    /// The provider's `sub`, which unlike a name or an address is never given to someone else.
    pub account: Option<String>,
    pub subject: Option<String>,
    pub name: Option<String>,
    pub groups: Vec<String>,
    /// Whether the UserInfo endpoint answers for them. `None` if it is down, or the tokens came with no ID token.
    pub has_user_info: Option<bool>,
}

impl Provider {
    pub fn new(oauth: &OAuth, settings: &Arc<SignIn>) -> Self {
        let Trust { issuer, ca, .. } = &*oauth.trust;
        Self {
            client: Configured::for_provider(
                issuer,
                ca.clone(),
                &settings.client_id,
                Some(settings.client_secret.clone()),
            ),
            needs_groups: !(oauth.groups.is_empty()
                && settings.admins.groups.is_empty()
                && settings.viewers.groups.is_empty()
                && settings.approvers.groups.is_empty()),
            trust: oauth.trust.clone(),
            settings: settings.clone(),
            discovered: None.into(),
        }
    }

    /// With `afresh`, it asks unless it has just done so: that finds out that the provider is down before a browser does.
    pub async fn flow(&self, afresh: bool) -> Result<CodeFlow, OAuthError> {
        let mut discovered = self.discovered.lock().await;
        let lasts = |outcome: &Result<_, _>| if afresh || outcome.is_err() { RETRY_AFTER } else { REDISCOVER_AFTER };
        if let Some((outcome, _)) = discovered.as_ref().filter(|(outcome, at)| at.elapsed() < lasts(outcome)) {
            return outcome.clone();
        }
        let SignIn { provider_scopes, params, .. } = &*self.settings;
        let outcome = in_time(CodeFlow::for_provider(&self.client, provider_scopes.as_deref(), params)).await;
        discovered.insert((outcome, Instant::now())).0.clone()
    }

    /// Reads the claims that `[oauth]` names: from the ID token, else the UserInfo endpoint, else the access token.
    /// `nonce` is that of a sign-in, which must bring an ID token.
    pub async fn identity(&self, granted: &Granted, nonce: Option<&str>) -> Result<Identity, OAuthError> {
        let mut sources = Vec::new();
        match (&granted.id_token, nonce) {
            (Some(token), _) => sources.push(self.id_token(token, nonce)?),
            (None, Some(_)) => {
                return Err(OAuthError::Refused("it gave no ID token; is it an OpenID provider?".into()));
            }
            (None, None) => {}
        }
        let Trust { subject_claim, group_claim, .. } = &*self.trust;
        let lacks = |name: &str| sources.iter().all(|claims| claim(claims, name).is_none());
        let access = &granted.login.tokens.access;
        let info = self.user_info(access).await;
        let has_user_info = info.as_ref().ok().filter(|_| granted.id_token.is_some()).map(Option::is_some);
        if lacks(subject_claim) || (self.needs_groups && lacks(group_claim)) {
            sources.extend(info?.filter(|info| sources.first().is_none_or(|token| token["sub"] == info["sub"])));
            sources.extend(payload(access));
        }
        let find = |name: &str| sources.iter().find_map(|claims| claim(claims, name));
        let text = |name: &str| find(name)?.as_str();
        if is_unverified(&self.trust, find("email_verified")) {
            return Err(OAuthError::InvalidGrant("it has not verified this account's email address".into()));
        }
        let is_subject = |text: &&str| (1..=MAX_SUBJECT).contains(&text.len()) && !text.contains(char::is_control);
        let mut groups: Vec<_> = claim_texts(find(group_claim)).map(String::from).collect();
        groups.sort_unstable();
        groups.dedup();
        if groups.is_empty() && find("_claim_names").is_some() {
            tracing::warn!(
                "the provider left out someone's groups, as there are too many; have it send only those assigned to the application"
            );
        }
        Ok(Identity {
            account: text("sub").map(String::from),
            subject: text(subject_claim).filter(is_subject).map(String::from),
            name: ["name", "email", "preferred_username"]
                .into_iter()
                .find_map(|name| text(name).filter(|it| !it.is_empty()))
                .map(label),
            groups,
            has_user_info,
        })
    }

    /// It came straight from the token endpoint, so TLS stands in for its signature (OpenID Connect Core, 3.1.3.7).
    fn id_token(&self, token: &str, nonce: Option<&str>) -> Result<Value, OAuthError> {
        let claims = payload(token).unwrap_or_default();
        let ours = &self.settings.client_id;
        // Google may leave out the scheme.
        let is_issuer = |named: &str| {
            [named, &format!("https://{named}")].iter().any(|it| config::is_same_issuer(it, &self.trust.issuer))
        };
        let earliest = (Timestamp::now() - self.trust.leeway).as_second() as f64;
        let flaws = [
            (!claims["iss"].as_str().is_some_and(is_issuer), "is from another issuer"),
            (!claim_texts(claims.get("aud")).any(|audience| audience == ours), "is meant for another client"),
            (claims["azp"].as_str().is_some_and(|party| party != ours), "was given to another client"),
            (!claims["exp"].as_f64().is_some_and(|expiry| expiry > earliest), "has expired; check both clocks"),
            (nonce.is_some_and(|nonce| claims["nonce"] != nonce), "belongs to another sign-in"),
            (!claims["sub"].is_string(), "names no subject"),
        ];
        match flaws.into_iter().find(|(applies, _)| *applies) {
            Some((_, flaw)) => Err(OAuthError::Refused(format!("its ID token {flaw}"))),
            None => Ok(claims),
        }
    }

    /// `None` if there is no such endpoint, or it will not answer for this token.
    async fn user_info(&self, access_token: &str) -> Result<Option<Value>, OAuthError> {
        let Some(url) = self.flow(false).await?.metadata.userinfo_endpoint else { return Ok(None) };
        match in_time(self.client.web.document_with_token(&url, access_token)).await {
            Err(error) if error.may_pass() => Err(error),
            answer => Ok(answer.ok()),
        }
    }
}

async fn in_time<T>(request: impl Future<Output = Result<T, OAuthError>>) -> Result<T, OAuthError> {
    let late = |_| Err(OAuthError::Unavailable("it did not answer in time".into()));
    tokio::time::timeout(ANSWER_WITHIN, request).await.unwrap_or_else(late)
}

/// A JWT's claims, unchecked.
fn payload(token: &str) -> Option<Value> {
    let json = URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?.trim_end_matches('=')).ok()?;
    serde_json::from_slice(&json).ok().filter(Value::is_object)
}
