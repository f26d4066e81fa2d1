//! One of an upstream's URLs, and how to connect to it.

use std::{
    error::Error,
    future::poll_fn,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use config::DescriptorLimit;
use http::{HeaderMap, HeaderValue, Method, Request, Uri, header, uri::Scheme};
use http_body_util::Full;
use hyper_rustls::HttpsConnector;
use hyper_util::client::{
    legacy::connect::{HttpConnector, proxy::Tunnel},
    proxy::matcher::Matcher,
};
use outbound::ReloadingTls;
use parking_lot::Mutex;
use tokio::time::Instant;
use tower_service::Service;

use super::{
    connection::{Connection, Io},
    pool,
    public::PublicAddresses,
    reply::Reply,
};
use crate::common::{Failure, ReplyLimits, SetupError, chain};

type BoxError = Box<dyn Error + Send + Sync>;

static PROXIES: LazyLock<Matcher> = LazyLock::new(Matcher::from_env);

pub(crate) struct Origin {
    /// Names its connections in the pools. No two upstreams share any: they may differ in their TLS identity.
    id: u64,
    pub url: Uri,
    /// The place of `url` among the upstream's URLs.
    pub index: usize,
    /// The URL without the path and query, where a token may be.
    pub label: String,
    /// What every request carries.
    pub headers: HeaderMap,
    /// Set for a stranger's URL, whose name has been looked up and checked.
    pub pinned: Option<PublicAddresses>,
    tls: Option<Arc<ReloadingTls>>,
    connect_timeout: Duration,
    failed_at: Mutex<Option<Instant>>,
}

impl Origin {
    /// For this long after it failed, a URL is tried after the others.
    const DEMOTED_FOR: Duration = Duration::from_secs(30);

    pub fn all(http: &config::Http, connect_timeout: Duration) -> Result<Vec<Arc<Self>>, SetupError> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let is_secure = |url: &Uri| url.scheme() == Some(&Scheme::HTTPS);
        let tls = http.urls.iter().any(is_secure).then(|| ReloadingTls::load(&http.tls)).transpose()?;
        let origin = |(index, url): (usize, &Uri)| {
            let scheme = url.scheme_str().filter(|scheme| matches!(*scheme, "http" | "https"))?;
            let host = url.authority()?.as_str().rsplit('@').next()?;
            let mut headers = HeaderMap::new();
            headers.insert(header::HOST, HeaderValue::from_str(host).ok()?);
            headers
                .insert(header::USER_AGENT, HeaderValue::from_static(concat!("toolweir/", env!("CARGO_PKG_VERSION"))));
            headers.extend(http.headers.clone());
            Some(Arc::new(Self {
                id: NEXT_ID.fetch_add(1, Relaxed),
                url: url.clone(),
                index,
                label: format!("{scheme}://{host}"),
                headers,
                pinned: None,
                tls: tls.clone().filter(|_| is_secure(url)),
                connect_timeout,
                failed_at: Mutex::new(None),
            }))
        };
        let origins: Option<Vec<_>> = http.urls.iter().enumerate().map(origin).collect();
        origins.filter(|origins| !origins.is_empty()).ok_or(SetupError::Url)
    }

    pub fn note_failure(&self) {
        *self.failed_at.lock() = Some(Instant::now());
    }

    pub fn note_recovery(&self) {
        *self.failed_at.lock() = None;
    }

    /// When it last failed, unless that is long ago.
    pub fn recent_failure(&self) -> Option<Instant> {
        self.failed_at.lock().filter(|at| at.elapsed() < Self::DEMOTED_FOR)
    }

    /// Succeeds once a connection to any of `origins` has opened.
    pub async fn reach_any(origins: &[Arc<Self>]) -> Result<(), Failure> {
        if !origins.is_empty() {
            futures_util::future::select_ok(origins.iter().map(|origin| Box::pin(origin.connect()))).await?;
        }
        Ok(())
    }

    /// The URL's path and query.
    pub fn target(&self) -> Uri {
        let query = self.url.query().map(|query| format!("?{query}")).unwrap_or_default();
        format!("{}{query}", self.url.path()).parse().unwrap_or_default()
    }

    /// Waits for a connection. The request is written when the reply is first polled.
    pub async fn request(
        &self,
        method: Method,
        target: Uri,
        headers: HeaderMap,
        body: Bytes,
        limits: ReplyLimits,
    ) -> Result<Reply, Failure> {
        let connection = match pool::take(self.id) {
            Some(connection) => connection,
            None => Box::pin(self.connect()).await?,
        };
        let mut request = Request::new(Full::new(body));
        *request.method_mut() = method;
        *request.uri_mut() = target;
        *request.headers_mut() = headers;
        Ok(Reply::new(connection, request, limits))
    }

    async fn connect(&self) -> Result<Box<Connection>, Failure> {
        // Node and uvicorn, which stand bare behind plain HTTP, close after 5 s; load balancers after 60 s.
        let keep = Duration::from_secs(if self.tls.is_some() { 50 } else { 4 });
        let attempt = async {
            let descriptors = DescriptorLimit::current();
            descriptors.check_upstream_room()?;
            let socket = self.dial().await?;
            // Many may have passed the first check while their names were being looked up.
            descriptors.check_upstream_room()?;
            Ok::<_, BoxError>(Connection::new(socket, self.id, keep).await?)
        };
        let cause = match tokio::time::timeout(self.connect_timeout, attempt).await {
            Ok(Ok(connection)) => return Ok(connection),
            Ok(Err(error)) => chain(&*error),
            Err(_) => format!("no connection within {}", config::format_duration(self.connect_timeout)),
        };
        Err(Failure::unreachable(format!("{}: {cause}", self.label)))
    }

    async fn dial(&self) -> Result<Box<dyn Io>, BoxError> {
        let mut tcp = outbound::tcp_connector(Some(self.connect_timeout));
        tcp.set_keepalive(Some(Duration::from_secs(30)));
        let Some(tls) = self.tls.as_deref().map(ReloadingTls::current) else { return open(tcp, &self.url).await };
        let secure = HttpsConnector::from((tcp, tls.clone()));
        let proxy = match (PROXIES.intercept(&self.url), &self.pinned) {
            (Some(proxy), _) => proxy,
            (None, None) => return open(secure, &self.url).await,
            (None, Some(addresses)) => {
                let mut tcp = HttpConnector::new_with_resolver(addresses.clone());
                tcp.enforce_http(false);
                tcp.set_connect_timeout(Some(self.connect_timeout));
                return open(HttpsConnector::from((tcp, tls)), &self.url).await;
            }
        };
        let mut tunnel = Tunnel::new(proxy.uri().clone(), secure);
        if let Some(credential) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(credential.clone());
        }
        open(HttpsConnector::from((tunnel, tls)), &self.url).await
    }
}

async fn open<C>(mut connector: C, url: &Uri) -> Result<Box<dyn Io>, BoxError>
where
    C: Service<Uri, Response: Io + 'static, Error: Into<BoxError>>,
{
    poll_fn(|cx| connector.poll_ready(cx)).await.map_err(Into::into)?;
    Ok(Box::new(connector.call(url.clone()).await.map_err(Into::into)?))
}
