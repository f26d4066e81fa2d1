//! The authorization code flow with PKCE. It keeps no state, so a sign-in may begin in one process and finish in another.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use config::{Flow, Login, Secret, Tokens, Transport, UpstreamOAuth, is_same_issuer};
use http::{HeaderMap, HeaderValue, Method, Uri, header};
use oauth2::{CsrfToken, PkceCodeChallenge, PkceCodeVerifier};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

use super::{
    discovery::{IssuerMetadata, Target, lists},
    token_endpoint::{Grant, TokenEndpoint, with_resource_advice},
    web::{OAuthError, Response, Web, unexpected, without_query},
};

/// The scope for which an OpenID provider gives a refresh token.
const OFFLINE: &str = "offline_access";

/// What the operator has set for one upstream or provider. Each step takes it anew, so its secret is never stored.
#[derive(Clone)]
pub struct Configured {
    pub web: Web,
    issuer: Option<String>,
    client_id: Option<String>,
    client_secret: Option<Secret>,
}

/// An authorization server that has been discovered, and what to ask it for.
#[derive(Clone)]
pub struct CodeFlow {
    pub configured: Configured,
    pub metadata: IssuerMetadata,
    page: Url,
    token_url: String,
    /// The URLs that the tokens are for. A plain provider has none.
    servers: Vec<String>,
    resource: Option<String>,
    scopes: Vec<String>,
    params: BTreeMap<String, String>,
}

/// Who we are to one issuer. It has no `Debug`, since it may hold a secret.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Client {
    pub id: String,
    /// The secret of a client that registered itself. A configured one is not copied here.
    secret: Option<String>,
    secret_in_body: bool,
    expires: Option<SystemTime>,
    issuer: String,
    token_url: String,
    redirect_uri: String,
    scopes: Vec<String>,
}

/// A sign-in that waits for the browser. Keep it secret, and finish it once.
#[derive(Clone, Serialize, Deserialize)]
pub struct Pending {
    client: Client,
    servers: Vec<String>,
    resource: Option<String>,
    state: String,
    verifier: String,
    issuer_names_itself: bool,
    has_prompt: bool,
}

/// What the browser brings back to the redirect URI.
#[derive(Default, Deserialize)]
pub struct Callback {
    pub state: Option<String>,
    pub code: Option<String>,
    pub iss: Option<String>,
    pub error: Option<String>,
    pub error_description: Option<String>,
}

/// The outcome of a sign-in or a refresh.
pub struct Granted {
    pub login: Login,
    /// As the issuer sent it: nothing in it has been checked.
    pub id_token: Option<String>,
    /// The issuer ignored `offline_access`, as a strict OpenID provider does until it is asked with [`CONSENT`].
    pub needs_consent: bool,
}

/// A parameter for [`CodeFlow::begin`]. It is not sent at first, since with it Entra ID may turn away all but administrators.
pub const CONSENT: (&str, &str) = ("prompt", "consent");

impl Configured {
    /// For an upstream's `oauth`.
    pub fn for_upstream(http: &config::Http, oauth: &UpstreamOAuth) -> Self {
        Self {
            web: Web::for_upstream(http, oauth),
            issuer: oauth.issuer.clone(),
            client_id: oauth.client_id.clone(),
            client_secret: oauth.client_secret.clone(),
        }
    }

    /// For a client at a plain OpenID provider.
    pub fn for_provider(issuer: &str, ca: Option<PathBuf>, client_id: &str, client_secret: Option<Secret>) -> Self {
        Self {
            web: Web::new(issuer, ca),
            issuer: Some(issuer.into()),
            client_id: Some(client_id.into()),
            client_secret,
        }
    }

    /// Uses the refresh token, and keeps it unless a new one comes. [`OAuthError::InvalidGrant`] means: sign in again.
    pub async fn refresh(&self, login: &Login) -> Result<Granted, OAuthError> {
        let ended = || OAuthError::InvalidGrant("the sign-in has ended".into());
        let refresh = login.tokens.refresh.as_ref().ok_or_else(ended)?;
        let (tokens, id_token) = self.endpoint_of(login).request(&self.web, Grant::Refresh(refresh)).await?;
        let tokens = Tokens { refresh: tokens.refresh.or_else(|| Some(refresh.clone())), ..tokens };
        Ok(Granted { login: Login { tokens, ..login.clone() }, id_token, needs_consent: false })
    }

    /// Asks the issuer to revoke a sign-in (RFC 7009), if it has an endpoint for that.
    pub async fn revoke(&self, login: &Login) -> Result<(), OAuthError> {
        let Some(url) = self.web.issuer(&login.issuer).await?.revocation_endpoint else { return Ok(()) };
        // Revoking a refresh token should take the access tokens with it, but need not.
        let tokens = login.tokens.refresh.iter().map(|token| (token, "refresh_token"));
        let endpoint = TokenEndpoint { url, ..self.endpoint_of(login) };
        for (token, kind) in tokens.chain([(&login.tokens.access, "access_token")]) {
            endpoint.revoke(&self.web, token, kind).await?;
        }
        Ok(())
    }

    /// Whether the operator has registered a client. If not, one registers itself.
    pub(super) fn has_client(&self) -> bool {
        self.client_id.is_some()
    }

    fn endpoint_of(&self, login: &Login) -> TokenEndpoint {
        TokenEndpoint {
            url: login.token_url.clone(),
            resource: login.resource.clone(),
            client_id: login.client_id.clone(),
            client_secret: self.secret_of(&login.issuer, &login.client_id, &login.client_secret),
            secret_in_body: login.secret_in_body,
        }
    }

    /// The configured secret goes only to the configured issuer.
    fn secret_of(&self, issuer: &str, client_id: &str, registered: &Option<String>) -> Option<Secret> {
        let is_ours = self.client_id.as_deref() == Some(client_id)
            && self.issuer.as_ref().is_some_and(|ours| is_same_issuer(ours, issuer));
        registered.clone().map(Secret::new).or_else(|| self.client_secret.clone().filter(|_| is_ours))
    }
}

impl CodeFlow {
    /// Finds an upstream's authorization server, and the scopes and resource to ask it for.
    pub async fn discover(upstream: &config::Upstream) -> Result<Self, OAuthError> {
        let (http, oauth) = settings(upstream)?;
        let configured = Configured::for_upstream(http, oauth);
        let server = http.urls.first().ok_or_else(|| OAuthError::refused("its URL is not known in this shell"))?;
        let Target { issuer, resource, mut scopes } = configured.web.target(server, oauth).await?;
        let metadata = configured.web.issuer(&issuer).await?;
        let flow = Self::at(configured, metadata, &oauth.params)?;
        if oauth.scopes.is_none() {
            // Alone, `offline_access` would take the place of the issuer's default scopes.
            if scopes.iter().all(|scope| scope == OFFLINE) {
                scopes.clear();
            } else if lists(&flow.metadata.scopes_supported, OFFLINE) && !scopes.iter().any(|scope| scope == OFFLINE) {
                scopes.push(OFFLINE.into());
            }
        }
        Ok(Self { servers: servers(&http.urls), resource, scopes, ..flow })
    }

    /// Discovers a plain OpenID provider. Without `scopes` it asks for `openid`, and for those of `profile`, `email`,
    /// `groups` and `offline_access` that are offered.
    pub async fn for_provider(
        configured: &Configured,
        scopes: Option<&[String]>,
        params: &BTreeMap<String, String>,
    ) -> Result<Self, OAuthError> {
        let metadata = configured.web.provider(configured.issuer.as_deref().unwrap_or_default()).await?;
        let flow = Self::at(configured.clone(), metadata, params)?;
        let offered = ["openid", "profile", "email", "groups", OFFLINE]
            .into_iter()
            .filter(|scope| *scope == "openid" || lists(&flow.metadata.scopes_supported, scope));
        let scopes = scopes.map_or_else(|| offered.map(String::from).collect(), <[_]>::to_vec);
        Ok(Self { scopes, ..flow })
    }

    fn at(
        configured: Configured,
        metadata: IssuerMetadata,
        params: &BTreeMap<String, String>,
    ) -> Result<Self, OAuthError> {
        let (page, token_url) = metadata.code_flow_endpoints(&configured.web)?;
        let params = params.clone();
        Ok(Self { configured, metadata, page, token_url, servers: vec![], resource: None, scopes: vec![], params })
    }

    /// The configured client, or else a newly registered one (RFC 7591). Give each issuer a redirect URI of its own, so
    /// that one cannot be handed the code of another.
    pub async fn register(&self, redirect_uri: &str) -> Result<Client, OAuthError> {
        let client = Client {
            id: self.configured.client_id.clone().unwrap_or_default(),
            secret: None,
            secret_in_body: self.metadata.wants_secret_in_body(),
            expires: None,
            issuer: self.metadata.issuer.clone(),
            token_url: self.token_url.clone(),
            redirect_uri: redirect_uri.into(),
            scopes: self.scopes.clone(),
        };
        if self.configured.client_id.is_some() {
            return Ok(client);
        }
        let offered = &self.metadata.token_endpoint_auth_methods_supported;
        let method = ["none", "client_secret_post", "client_secret_basic"].into_iter().find(|it| lists(offered, it));
        let is_native = redirect_uri.parse().is_ok_and(|uri| config::is_loopback(&uri));
        let unscoped = json!({
            "client_name": "toolweir",
            "application_type": if is_native { "native" } else { "web" },
            "redirect_uris": [redirect_uri],
            "grant_types": ["authorization_code", "refresh_token"],
            "response_types": ["code"],
            "token_endpoint_auth_method": method.unwrap_or("none"),
        });
        let mut request = unscoped.clone();
        if !self.scopes.is_empty() {
            request["scope"] = self.scopes.join(" ").into();
        }
        // Some issuers grant only the scopes that were registered. Others refuse to register a resource's scopes.
        let answer = match self.post_registration(&request).await {
            Err(OAuthError::Refused(_)) if request != unscoped => self.post_registration(&unscoped).await?,
            answer => answer?,
        };
        let method = answer["token_endpoint_auth_method"].as_str().or(method);
        let expires = answer["client_secret_expires_at"].as_u64().filter(|seconds| *seconds > 0);
        Ok(Client {
            id: answer["client_id"].as_str().unwrap_or_default().into(),
            secret: answer["client_secret"].as_str().filter(|_| method != Some("none")).map(String::from),
            secret_in_body: method == Some("client_secret_post"),
            expires: expires.and_then(|seconds| SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds))),
            ..client
        })
    }

    async fn post_registration(&self, request: &Value) -> Result<Value, OAuthError> {
        let url = self.metadata.registration_endpoint.as_deref().ok_or_else(|| {
            OAuthError::refused("the issuer lets no client register itself: register one, and set `oauth.client_id`")
        })?;
        let headers = HeaderMap::from_iter([(header::CONTENT_TYPE, HeaderValue::from_static(mcp::headers::JSON))]);
        let Response { status, json, .. } =
            self.configured.web.send(Method::POST, url, headers, request.to_string().into()).await?;
        if status.is_success() && json["client_id"].is_string() {
            return Ok(json);
        }
        let said = json["error_description"].as_str().or(json["error"].as_str()).map(|said| format!(": {said}"));
        Err(unexpected(url, status, &said.unwrap_or_default()))
    }

    /// Whether a client from an earlier [`Self::register`] still fits the issuer and the settings. If not, register anew.
    pub fn accepts(&self, client: &Client, redirect_uri: &str) -> bool {
        is_same_issuer(&client.issuer, &self.metadata.issuer)
            && (&client.token_url, &client.scopes) == (&self.token_url, &self.scopes)
            && client.redirect_uri == redirect_uri
            && self.configured.client_id.as_ref().is_none_or(|id| *id == client.id)
            && client.expires.is_none_or(|expires| SystemTime::now() < expires)
    }

    /// The URL to send the browser to, and what to keep until it is back. `extra` is for such as `nonce`.
    pub fn begin(&self, client: &Client, state: &str, extra: &[(&str, &str)]) -> Result<(String, Pending), OAuthError> {
        if !self.accepts(client, &client.redirect_uri) {
            return Err(OAuthError::InvalidClient("the client's registration does not fit this issuer".into()));
        }
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let scope = self.scopes.join(" ");
        // Each name goes once, and ours win over those in the issuer's URL.
        let mut query: BTreeMap<String, String> = self.page.query_pairs().into_owned().collect();
        query.extend(self.params.clone());
        let ours = [
            ("response_type", "code"),
            ("client_id", &client.id),
            ("redirect_uri", &client.redirect_uri),
            ("state", state),
            ("code_challenge", challenge.as_str()),
            ("code_challenge_method", "S256"),
            ("scope", &scope),
            ("resource", self.resource.as_deref().unwrap_or_default()),
        ];
        query.extend(extra.iter().chain(&ours).map(|(name, value)| (name.to_string(), value.to_string())));
        query.retain(|_, value| !value.is_empty());
        let mut url = self.page.clone();
        url.query_pairs_mut().clear().extend_pairs(&query);
        let pending = Pending {
            client: client.clone(),
            servers: self.servers.clone(),
            resource: self.resource.clone(),
            state: state.into(),
            verifier: verifier.into_secret(),
            issuer_names_itself: self.metadata.authorization_response_iss_parameter_supported == Some(true),
            has_prompt: query.contains_key(CONSENT.0),
        };
        Ok((url.into(), pending))
    }
}

impl Callback {
    /// Reads the query of a request to the redirect URI.
    pub fn parse(query: &str) -> Self {
        let get = |wanted| url::form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == wanted);
        let [state, code, iss, error, error_description] =
            ["state", "code", "iss", "error", "error_description"].map(|name| get(name).map(|(_, value)| value.into()));
        Self { state, code, iss, error, error_description }
    }
}

impl Pending {
    pub(super) fn client_id(&self) -> &str {
        &self.client.id
    }

    /// Whether `callback` bears this sign-in's `state`.
    pub fn is_answered_by(&self, callback: &Callback) -> bool {
        callback.state.as_ref().is_some_and(|given| Secret::new(&*self.state).is(given.as_bytes()))
    }

    /// Checks the callback's `state` and `iss`, and exchanges its code. If it brings an error, that is returned.
    pub async fn finish(self, configured: &Configured, callback: &Callback) -> Result<Granted, OAuthError> {
        if !self.is_answered_by(callback) {
            return Err(OAuthError::refused("the answer belongs to another sign-in (see its `state`)"));
        }
        let Self { client, servers, resource, .. } = self;
        if callback.iss.as_ref().map_or(self.issuer_names_itself, |iss| !is_same_issuer(iss, &client.issuer)) {
            return Err(OAuthError::refused("the answer does not come from the issuer that was asked (see its `iss`)"));
        }
        let Some(code) = &callback.code else {
            let said: Vec<_> = callback.error.iter().chain(&callback.error_description).map(String::as_str).collect();
            let refusal = OAuthError::refused(format_args!("the issuer refused: {}", said.join(": ")));
            return Err(with_resource_advice(refusal, &resource));
        };
        let endpoint = TokenEndpoint {
            url: client.token_url.clone(),
            resource: resource.clone(),
            client_id: client.id.clone(),
            client_secret: configured.secret_of(&client.issuer, &client.id, &client.secret),
            secret_in_body: client.secret_in_body,
        };
        let verifier = PkceCodeVerifier::new(self.verifier);
        let grant = Grant::Code { code, verifier: &verifier, redirect_uri: &client.redirect_uri };
        let (tokens, id_token) = endpoint.request(&configured.web, grant).await?;
        let needs_consent =
            tokens.refresh.is_none() && !self.has_prompt && client.scopes.iter().any(|scope| scope == OFFLINE);
        let login = Login {
            id: random_state(),
            servers,
            resource,
            issuer: client.issuer,
            token_url: client.token_url,
            client_id: client.id,
            client_secret: client.secret,
            secret_in_body: client.secret_in_body,
            tokens,
        };
        Ok(Granted { login, id_token, needs_consent })
    }
}

/// 32 random bytes, spelled for a URL: a `state` or a `nonce`.
pub fn random_state() -> String {
    CsrfToken::new_random_len(32).into_secret()
}

pub(super) fn settings(upstream: &config::Upstream) -> Result<(&config::Http, &UpstreamOAuth), OAuthError> {
    let Transport::Http(http) = &upstream.transport else {
        return Err(OAuthError::refused("it is a command, which takes its credentials from `env`"));
    };
    match &http.oauth {
        Some(oauth) if oauth.flow == Flow::AuthorizationCode => Ok((http, oauth)),
        Some(_) => {
            Err(OAuthError::refused(r#"it uses client credentials; to sign in, set flow = "authorization_code""#))
        }
        None => Err(OAuthError::refused("it has no `oauth`")),
    }
}

pub(super) fn servers(urls: &[Uri]) -> Vec<String> {
    urls.iter().map(|url| without_query(&url.to_string()).into()).collect()
}
