//! Signing in to an upstream: the authorization code flow with PKCE, and a redirect to loopback.

use std::{
    convert::Infallible,
    net::{IpAddr, Ipv4Addr},
};

use bytes::Bytes;
use config::{Flow, Login, Secret, Transport, UpstreamOAuth};
use foldhash::HashMap;
use http::{HeaderMap, HeaderValue, Method, Request, Uri, header};
use http_body_util::Full;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use oauth2::{AuthUrl, CsrfToken, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, Scope};
use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

use super::{
    discovery::{IssuerMetadata, lists},
    token_endpoint::{Grant, TokenEndpoint},
    web::{OAuthError, Response, Web, unexpected, without_query},
};

type Parameters = HashMap<String, String>;

/// A sign-in that waits for its user.
pub struct SignIn {
    /// For the user's browser.
    pub url: String,
    pub redirect_uri: String,
    oauth: UpstreamOAuth,
    servers: Vec<String>,
    web: Web,
    issuer: IssuerMetadata,
    endpoint: TokenEndpoint,
    listener: TcpListener,
    state: String,
    verifier: PkceCodeVerifier,
}

impl SignIn {
    /// Finds the authorization server, and registers with it unless a client is configured.
    pub async fn begin(upstream: &config::Upstream) -> Result<Self, OAuthError> {
        let (http, oauth) = settings(upstream)?;
        let web = Web::for_upstream(http, oauth);
        let server = http.urls.first().ok_or_else(|| OAuthError::refused("its URL is not known in this shell"))?;
        let mut target = web.target(server, oauth).await?;
        let issuer = web.issuer(&target.issuer).await?;
        if !lists(&issuer.code_challenge_methods_supported, "S256") {
            return Err(OAuthError::refused("the issuer does not offer PKCE with S256, which signing in needs"));
        }
        let page = issuer.authorization_endpoint.as_deref();
        let page = web.permit(page.ok_or_else(|| OAuthError::refused("the issuer has no page for signing in"))?)?;
        let page = AuthUrl::new(page.to_string()).map_err(OAuthError::refused)?;

        let (listener, redirect_uri) = listen(&oauth.redirect_uri).await?;
        let mut endpoint = TokenEndpoint {
            url: issuer.token_url()?,
            resource: target.resource,
            client_id: oauth.client_id.clone().unwrap_or_default(),
            client_secret: oauth.client_secret.clone(),
            secret_in_body: issuer.wants_secret_in_body(),
        };
        web.permit(&endpoint.url)?;
        if oauth.client_id.is_none() {
            register(&web, &issuer, &redirect_uri, &mut endpoint).await?;
        }

        // Without this scope, and consent to it, an OpenID provider gives no refresh token.
        const OFFLINE: &str = "offline_access";
        let is_offline = |scopes: &[String]| scopes.iter().any(|scope| scope == OFFLINE);
        if oauth.scopes.is_none() && !is_offline(&target.scopes) && lists(&issuer.scopes_supported, OFFLINE) {
            target.scopes.push(OFFLINE.into());
        }
        let redirect = RedirectUrl::new(redirect_uri.clone()).map_err(OAuthError::refused)?;
        let client = endpoint.client().set_auth_uri(page).set_redirect_uri(redirect);
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let mut request = client.authorize_url(random).set_pkce_challenge(challenge);
        if is_offline(&target.scopes) {
            request = request.add_extra_param("prompt", "consent");
        }
        let scopes = target.scopes.into_iter().map(Scope::new);
        let (url, state) = request.add_scopes(scopes).add_extra_param("resource", &endpoint.resource).url();
        Ok(Self {
            url: url.into(),
            redirect_uri,
            oauth: oauth.clone(),
            servers: servers(&http.urls),
            web,
            issuer,
            endpoint,
            listener,
            state: state.into_secret(),
            verifier,
        })
    }

    /// Waits for the browser to come back, and saves the tokens. Returns whether they can be refreshed.
    pub async fn finish(self) -> Result<bool, OAuthError> {
        let answer = self.redirected().await?;
        let must_name_itself = self.issuer.authorization_response_iss_parameter_supported == Some(true);
        if answer.get("iss").map_or(must_name_itself, |iss| *iss != self.issuer.issuer) {
            return Err(OAuthError::refused("the answer does not come from the issuer that was asked (see its `iss`)"));
        }
        let Some(code) = answer.get("code") else {
            let said: Vec<_> =
                ["error", "error_description"].iter().filter_map(|name| answer.get(*name).cloned()).collect();
            return Err(OAuthError::refused(format_args!("the issuer refused: {}", said.join(": "))));
        };
        let grant = Grant::Code { code, verifier: &self.verifier, redirect_uri: &self.redirect_uri };
        let tokens = self.endpoint.request(&self.web, grant).await?;
        let TokenEndpoint { url, resource, client_id, client_secret, secret_in_body } = self.endpoint;
        let oauth = self.oauth;
        let login = Login {
            id: random().into_secret(),
            servers: self.servers,
            issuer: self.issuer.issuer,
            token_url: url,
            client_secret: client_secret.filter(|_| oauth.client_id.is_none()).map(|secret| secret.expose().into()),
            resource,
            client_id,
            secret_in_body,
            tokens,
        };
        blocking(move || oauth.logins.lock()?.save(Some(&login)).map(|()| login.tokens.refresh.is_some())).await
    }

    /// The parameters of the first request that bears our `state`. Browsers also open connections that stay silent.
    async fn redirected(&self) -> Result<Parameters, OAuthError> {
        let mut visits = JoinSet::new();
        loop {
            tokio::select! {
                accepted = self.listener.accept() => {
                    let (socket, _) = accepted.map_err(OAuthError::refused)?;
                    visits.spawn(visit(socket, self.oauth.redirect_uri.clone(), self.state.clone()));
                }
                Some(visited) = visits.join_next() => if let Ok(Some(parameters)) = visited {
                    return Ok(parameters);
                }
            }
        }
    }
}

/// Listens at `uri`, and returns it with the port that was taken.
async fn listen(uri: &Uri) -> Result<(TcpListener, String), OAuthError> {
    let host = uri.host().unwrap_or_default();
    let address: IpAddr = host.trim_matches(['[', ']']).parse().unwrap_or(Ipv4Addr::LOCALHOST.into());
    let unbound = |cause| OAuthError::refused(format_args!("cannot listen for the browser at {uri}: {cause}"));
    let listener = TcpListener::bind((address, uri.port_u16().unwrap_or(0))).await.map_err(unbound)?;
    let port = listener.local_addr().map_err(unbound)?.port();
    Ok((listener, format!("http://{host}:{port}{}", uri.path())))
}

async fn visit(socket: TcpStream, redirect_uri: Uri, state: String) -> Option<Parameters> {
    let found = Mutex::new(None);
    let answer = |request: Request<_>| {
        let query = request.uri().query().unwrap_or_default();
        let parameters: Parameters = url::form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        let is_ours = parameters.get("state").is_some_and(|given| Secret::new(&*state).is(given.as_bytes()));
        let (status, text) = if is_ours && request.uri().path() == redirect_uri.path() {
            *found.lock() = Some(parameters);
            (http::StatusCode::OK, "toolweir has the answer. Close this tab and return to the terminal.\n")
        } else {
            (http::StatusCode::BAD_REQUEST, "This is not the sign-in that toolweir is waiting for.\n")
        };
        let mut response = http::Response::new(Full::new(Bytes::from_static(text.as_bytes())));
        *response.status_mut() = status;
        response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain"));
        std::future::ready(Ok::<_, Infallible>(response))
    };
    _ = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(socket), service_fn(answer)).await;
    found.into_inner()
}

/// Dynamic client registration (RFC 7591).
async fn register(
    web: &Web,
    issuer: &IssuerMetadata,
    redirect_uri: &str,
    endpoint: &mut TokenEndpoint,
) -> Result<(), OAuthError> {
    let url = issuer.registration_endpoint.as_deref().ok_or_else(|| {
        OAuthError::refused("the issuer lets no client register itself: register one, and set `oauth.client_id`")
    })?;
    let offered = &issuer.token_endpoint_auth_methods_supported;
    let method = ["none", "client_secret_basic", "client_secret_post"].into_iter().find(|it| lists(offered, it));
    let client = json!({
        "client_name": "toolweir",
        "application_type": "native",
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": method.unwrap_or("none"),
    });
    let headers = HeaderMap::from_iter([(header::CONTENT_TYPE, HeaderValue::from_static(mcp::headers::JSON))]);
    let Response { status, json, .. } = web.send(Method::POST, url, headers, client.to_string().into()).await?;
    let said = || json["error_description"].as_str().or(json["error"].as_str()).map(|said| format!(": {said}"));
    let id = json["client_id"].as_str().filter(|_| status.is_success());
    endpoint.client_id = id.ok_or_else(|| unexpected(url, status, &said().unwrap_or_default()))?.into();
    let method = json["token_endpoint_auth_method"].as_str().or(method);
    endpoint.client_secret = json["client_secret"].as_str().filter(|_| method != Some("none")).map(Secret::new);
    endpoint.secret_in_body = method == Some("client_secret_post");
    Ok(())
}

fn settings(upstream: &config::Upstream) -> Result<(&config::Http, &UpstreamOAuth), OAuthError> {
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

fn random() -> CsrfToken {
    CsrfToken::new_random_len(32)
}

pub(super) fn servers(urls: &[Uri]) -> Vec<String> {
    urls.iter().map(|url| without_query(&url.to_string()).into()).collect()
}

pub(super) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, config::Error> + Send + 'static,
) -> Result<T, OAuthError> {
    let failed = |cause: &dyn std::fmt::Display| OAuthError::Unavailable(cause.to_string());
    tokio::task::spawn_blocking(work).await.map_err(|cause| failed(&cause))?.map_err(|cause| failed(&cause))
}
