//! Signing in to an upstream from a terminal, with a redirect to loopback.

use std::{
    convert::Infallible,
    net::{IpAddr, Ipv4Addr},
    sync::Arc,
};

use bytes::Bytes;
use config::Config;
use http::{HeaderValue, Request, Response, StatusCode, Uri, header};
use http_body_util::Full;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use store::Store;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{mpsc, oneshot},
    task::{JoinHandle, JoinSet},
};

use super::{
    book::{AccountBook, GATEWAY},
    code_flow::{CONSENT, Callback, Client, CodeFlow, Pending, random_state, settings},
    web::OAuthError,
};

type Page = Response<Full<Bytes>>;

/// A sign-in that waits for its user.
pub struct SignIn {
    /// For the user's browser.
    pub url: String,
    pub redirect_uri: String,
    book: AccountBook,
    flow: CodeFlow,
    client: Client,
    pending: Pending,
    listener: TcpListener,
    path: String,
}

/// A browser that has come back, and waits for its page.
struct Visit {
    callback: Callback,
    page: oneshot::Sender<Page>,
    connection: JoinHandle<()>,
}

impl SignIn {
    /// Finds the authorization server, and registers with it unless a client is configured.
    pub async fn begin(config: &Config, upstream: &Arc<config::Upstream>, store: Store) -> Result<Self, OAuthError> {
        let (_, oauth) = settings(upstream)?;
        let book = AccountBook::new(config, upstream, &store).filter(|_| !oauth.per_caller);
        let book =
            book.ok_or_else(|| OAuthError::refused("it has `per_caller`: each person connects an account at /me"))?;
        // Nobody should sign in only to hear that the tokens cannot be kept.
        if let Err(outage @ OAuthError::Unavailable(_)) = book.get(GATEWAY).await {
            return Err(outage);
        }
        let flow = CodeFlow::discover(upstream).await?;
        let (listener, redirect_uri) = listen(&oauth.redirect_uri).await?;
        let client = flow.register(&redirect_uri).await?;
        let (url, pending) = flow.begin(&client, &random_state(), &[])?;
        let path = oauth.redirect_uri.path().into();
        Ok(Self { url, redirect_uri, book, flow, client, pending, listener, path })
    }

    /// Waits for the browser to come back, and saves the tokens. Returns whether they can be refreshed.
    pub async fn finish(self) -> Result<bool, OAuthError> {
        let configured = &self.flow.configured;
        let mut visit = self.redirected(&self.pending).await?;
        let mut granted = self.pending.clone().finish(configured, &visit.callback).await;
        if granted.as_ref().is_ok_and(|granted| granted.needs_consent) {
            let (url, pending) = self.flow.begin(&self.client, &random_state(), &[CONSENT])?;
            let mut onward = page(StatusCode::SEE_OTHER, format!("To stay signed in, give your consent at {url}\n"));
            onward.headers_mut().insert(header::LOCATION, HeaderValue::try_from(url).map_err(OAuthError::refused)?);
            visit.show(onward).await;
            visit = self.redirected(&pending).await?;
            granted = pending.finish(configured, &visit.callback).await.or(granted);
        }
        let text = "toolweir has the answer. Close this tab and return to the terminal.\n";
        visit.show(page(StatusCode::OK, text.into())).await;
        let login = granted?.login;
        let can_refresh = login.tokens.refresh.is_some();
        self.book.save_login(GATEWAY, login).await.map(|()| can_refresh)
    }

    /// The first request that bears our `state`. Browsers also open connections that stay silent.
    async fn redirected(&self, pending: &Pending) -> Result<Visit, OAuthError> {
        let mut visits = JoinSet::new();
        loop {
            tokio::select! {
                accepted = self.listener.accept() => {
                    let (socket, _) = accepted.map_err(OAuthError::refused)?;
                    visits.spawn(Visit::read(socket, self.path.clone()));
                }
                Some(visited) = visits.join_next() => match visited {
                    Ok(Some(visit)) if pending.is_answered_by(&visit.callback) => return Ok(visit),
                    _ => {}
                }
            }
        }
    }
}

impl Visit {
    /// A visit that is dropped is told that it was not expected.
    async fn read(socket: TcpStream, path: String) -> Option<Self> {
        let (sender, mut requests) = mpsc::channel(1);
        let answer = service_fn(move |request: Request<_>| {
            let (reply, chosen) = oneshot::channel();
            let callback = Callback::parse(request.uri().query().unwrap_or_default());
            _ = (request.uri().path() == path).then_some((callback, reply)).map(|asked| sender.try_send(asked));
            let text = "This is not the sign-in that toolweir is waiting for.\n";
            async { Ok::<_, Infallible>(chosen.await.unwrap_or_else(|_| page(StatusCode::BAD_REQUEST, text.into()))) }
        });
        let serving = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(socket), answer);
        let connection = tokio::spawn(async { _ = serving.await });
        requests.recv().await.map(|(callback, page)| Self { callback, page, connection })
    }

    async fn show(self, page: Page) {
        _ = self.page.send(page);
        _ = self.connection.await;
    }
}

fn page(status: StatusCode, text: String) -> Page {
    let mut response = Response::new(Full::from(text));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    response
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
