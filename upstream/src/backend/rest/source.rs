//! Fetches a description from its file or its URL, unless it is known not to have changed.

use std::{
    fs::{self, File, Metadata},
    future::poll_fn,
    io::{self, Read},
    os::unix::fs::MetadataExt,
    path::Path,
    time::Duration,
};

use bytes::Bytes;
use config::{OpenApi, UpstreamTls};
use http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header};

use super::endpoint::Endpoint;
use crate::{
    common::{Failure, FailureKind, Remedy, ReplyLimits, within},
    credentials::Credential,
    net::Origin,
};

const MAX_REQUESTS: usize = 6;
const CONNECT_WITHIN: Duration = Duration::from_secs(5);
const FETCH_WITHIN: Duration = Duration::from_secs(45);
/// One byte more than a description may have, to tell that it has too many.
const WANTED: usize = openapi::MAX_BYTES + 1;

/// What the API's own origin gets with a request for the description. No other gets anything.
#[derive(Default)]
pub(super) struct Access<'a> {
    pub endpoints: &'a [Endpoint],
    pub credential: Option<Credential>,
    /// The API's own CA, which may have signed for the description's host too.
    pub ca: Option<&'a Path>,
}

pub(super) struct Fetched {
    pub bytes: Vec<u8>,
    pub version: Version,
}

/// Tells whether the description is still the same, without its bytes.
#[derive(Clone, PartialEq)]
pub(super) enum Version {
    /// The inode, the size and the time of the last change.
    File(u64, u64, i64, i64),
    /// The headers of a conditional request. None, if the server allows none.
    Url(HeaderMap),
}

pub(super) fn unreadable(cause: impl Into<String>) -> Failure {
    Failure::new(FailureKind::Unreachable, "its OpenAPI description cannot be read", cause)
}

/// `None` if it is still the `known` version.
pub(super) async fn fetch(
    openapi: &OpenApi,
    access: &Access<'_>,
    known: Option<&Version>,
) -> Result<Option<Fetched>, Failure> {
    match openapi {
        OpenApi::File(path) => {
            let (owned, known) = (path.clone(), known.cloned());
            let read =
                tokio::task::spawn_blocking(move || read(&owned, known)).await.map_err(|_| Failure::stopped())?;
            read.map_err(|error| unreadable(format!("cannot read the description {}: {error}", path.display())))
        }
        OpenApi::Url(url) => within(FETCH_WITHIN, download(url, access, known)).await.map_err(|failure| {
            let cause = if failure.cause.is_empty() { &*failure.summary } else { &failure.cause };
            let kind = if failure.kind == FailureKind::Unauthorized { failure.kind } else { FailureKind::Unreachable };
            Failure { kind, ..unreadable(format!("cannot fetch the description: {cause}")) }
        }),
    }
}

fn read(path: &Path, known: Option<Version>) -> io::Result<Option<Fetched>> {
    let version_of = |it: &Metadata| Version::File(it.ino(), it.len(), it.ctime(), it.ctime_nsec());
    let metadata = fs::metadata(path)?;
    let version = version_of(&metadata);
    // The start of a YAML file is valid too, with fewer operations.
    if known.is_some_and(|known| known == version || config::is_open_for_writing(path)) {
        return Ok(None);
    }
    // Opening a pipe would wait for ever.
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let size = usize::try_from(metadata.len()).ok().filter(|size| *size < WANTED);
    let mut bytes = Vec::with_capacity(size.ok_or_else(|| io::Error::other(openapi::Unreadable::too_large()))?);
    File::open(path)?.take(WANTED as u64).read_to_end(&mut bytes)?;
    Ok(Some(Fetched { bytes, version }))
}

async fn download(url: &Uri, access: &Access<'_>, known: Option<&Version>) -> Result<Option<Fetched>, Failure> {
    let is_same_origin =
        |it: &&Endpoint| (it.origin.url.scheme(), it.origin.url.authority()) == (url.scheme(), url.authority());
    if let Some(endpoint) = access.endpoints.iter().find(is_same_origin) {
        return get(endpoint, url, access.credential.as_ref(), known).await;
    }
    let get_trusting = async |ca: Option<&Path>| {
        let mut root = url.clone().into_parts();
        root.path_and_query = Some(http::uri::PathAndQuery::from_static("/"));
        let tls = UpstreamTls { ca: ca.map(Into::into), identity: None };
        let http = config::Http { urls: Vec::from_iter(Uri::from_parts(root)), tls, ..Default::default() };
        let origins = Origin::all(&http, CONNECT_WITHIN).map_err(|error| unreadable(error.to_string()))?;
        get(&Endpoint::new(&origins[0], &config::Rest::new(OpenApi::Url(url.clone()))), url, None, known).await
    };
    match get_trusting(access.ca).await {
        Err(failure) if failure.kind == FailureKind::Unreachable && access.ca.is_some() => get_trusting(None).await,
        outcome => outcome,
    }
}

/// Follows redirects within the origin.
async fn get(
    endpoint: &Endpoint,
    url: &Uri,
    credential: Option<&Credential>,
    known: Option<&Version>,
) -> Result<Option<Fetched>, Failure> {
    const LIMITS: ReplyLimits = ReplyLimits { each: WANTED, together: usize::MAX };
    let origin = &endpoint.origin;
    let mut target = endpoint.follow(&Uri::default(), url.to_string().as_bytes(), "");
    for _ in 0..MAX_REQUESTS {
        let here = target.ok_or_else(|| unreadable("it redirects to another origin: give that URL in `openapi`"))?;
        let mut headers = origin.headers.clone();
        headers.insert(header::ACCEPT, HeaderValue::from_static("application/json, application/yaml, */*"));
        if let Some(Version::Url(conditions)) = known {
            headers.extend(conditions.clone());
        }
        let token = match credential {
            Some(credential) => credential.present(&Method::GET, &mut headers).await?,
            None => None,
        };
        let mut reply = origin.request(Method::GET, here.clone(), headers, Bytes::new(), LIMITS).await?.opaque();
        reply.token = token;
        let status = reply.head().await?;
        if status == StatusCode::NOT_MODIFIED && known.is_some() {
            reply.release();
            return Ok(None);
        }
        if status.is_success() {
            let asks = [(header::ETAG, header::IF_NONE_MATCH), (header::LAST_MODIFIED, header::IF_MODIFIED_SINCE)];
            // A copy lets go of the connection's read buffer.
            let condition = |(name, ask)| Some((ask, HeaderValue::from_bytes(reply.header(&name)?.as_bytes()).ok()?));
            // A date misses a second change within its second, so it counts only once that is past.
            let is_settled = reply.header(&header::LAST_MODIFIED) != reply.header(&header::DATE);
            let version =
                Version::Url(asks.into_iter().take(1 + usize::from(is_settled)).filter_map(condition).collect());
            return Ok(Some(Fetched { bytes: poll_fn(|cx| reply.poll_start(cx, WANTED)).await?, version }));
        }
        let mut failure = Failure::from_status(status.as_u16(), None);
        if let (StatusCode::UNAUTHORIZED, Some(credential)) = (status, credential) {
            failure = credential.rejected(reply.token.as_ref(), failure);
        }
        target = match reply.header(&header::LOCATION).filter(|_| status.is_redirection()) {
            Some(location) => endpoint.follow(&here, location.as_bytes(), ""),
            None if failure.remedy == Remedy::Resend => Some(here),
            None => return Err(failure),
        };
    }
    Err(unreadable("it redirects too often"))
}
