//! The admin API, from the outside.

mod approvals;
mod insight;
mod persons;
mod registry;

use std::{error::Error, time::Duration};

use audit::{Id, Page, Query, Row, Stats, StatsQuery, Tail};
use bytes::Bytes;
use config::{KeyHash, Secret, UpstreamTls};
use http::{HeaderValue, Method, Request, StatusCode, header};
use http_body_util::{BodyExt, Full, Limited};
use policy::FaultSpec;
use serde::de::DeserializeOwned;
use url::Url;

use crate::{Endpoints, FaultStatus, List, Problem, Status};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Below the time after which the listener closes an idle connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);
const ANSWER_TIMEOUT: Duration = Duration::from_mins(2);
/// Well above a full page of captured payloads.
const MAX_ANSWER: usize = 256 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("{0}")]
    Setup(String),
    #[error("cannot reach the admin API at {origin}: {cause}")]
    Unreachable { origin: String, cause: String },
    #[error("{origin} does not answer like toolweir's admin API ({cause}): is it the address of `admin.listen`?")]
    Foreign { origin: String, cause: String },
    #[error(transparent)]
    Refused(#[from] Problem),
}

/// A typed client of one gateway's admin API. Clones share their connections.
#[derive(Clone)]
pub struct Client {
    http: outbound::Client<Full<Bytes>>,
    base: Url,
    authorization: HeaderValue,
}

impl Client {
    /// `url` is where the admin listener is reached, with the path that a proxy puts before it, if any.
    pub fn new(url: &str, token: &Secret) -> Result<Self, ClientError> {
        Self::trusting(url, None, token)
    }

    /// A client of the gateway on this machine. Its certificate is seldom for its address, so the very one that it has
    /// published is trusted.
    pub fn local(endpoints: &Endpoints, token: &Secret) -> Result<Self, ClientError> {
        let fingerprint = endpoints.admin_certificate.as_deref().and_then(|hash| hash.parse().ok());
        Self::trusting(&endpoints.admin, fingerprint, token)
    }

    fn trusting(url: &str, fingerprint: Option<KeyHash>, token: &Secret) -> Result<Self, ClientError> {
        let usable = |url: &Url| matches!(url.scheme(), "http" | "https") && url.password().is_none();
        let base = Url::parse(url.trim()).ok().filter(usable).ok_or_else(|| {
            ClientError::Setup("the admin URL must look like http://127.0.0.1:8801, with no password".into())
        })?;
        let mut authorization = HeaderValue::try_from(format!("Bearer {}", token.expose().trim()))
            .map_err(|_| ClientError::Setup("the admin token must be one line of text".into()))?;
        authorization.set_sensitive(true);
        let system_roots = UpstreamTls::default();
        let tls = (base.scheme() == "https").then_some(&system_roots);
        let options = outbound::Options { tls, connect_timeout: Some(CONNECT_TIMEOUT) };
        let http =
            fingerprint.map_or_else(|| options.client(IDLE_TIMEOUT), |it| options.pinned_client(it, IDLE_TIMEOUT));
        let http = http.map_err(|error| ClientError::Setup(error.to_string()))?;
        Ok(Self { http, base, authorization })
    }

    /// Reads readiness, the upstreams' health, the load and the audit backlog.
    pub async fn status(&self) -> Result<Status, ClientError> {
        self.get(&["status"], &[]).await
    }

    /// Reads what personal upstreams have listed to their callers.
    pub async fn callers_tools(&self) -> Result<Vec<crate::CallersTool>, ClientError> {
        Ok(self.get::<List<_>>(&["manifest", "listed"], &[]).await?.items)
    }

    /// Succeeds if `/readyz` does, which takes any token.
    pub async fn ready(&self) -> Result<(), ClientError> {
        let url = self.base.join("readyz").map_err(|error| ClientError::Setup(error.to_string()))?;
        self.send(Method::GET, url, Vec::new()).await.map(drop)
    }

    /// The live faults, oldest first.
    pub async fn faults(&self) -> Result<Vec<FaultStatus>, ClientError> {
        self.get::<List<FaultStatus>>(&["faults"], &[]).await.map(|list| list.items)
    }

    /// Injects a fault, and returns it with its id and its defaults filled in.
    pub async fn add_fault(&self, spec: &FaultSpec) -> Result<FaultStatus, ClientError> {
        let body = serde_json::to_vec(spec).map_err(|error| ClientError::Setup(error.to_string()))?;
        self.decode(&self.send(Method::POST, self.url(&["faults"], &[]), body).await?)
    }

    /// Ends one fault, and returns whether it was still live.
    pub async fn remove_fault(&self, id: &str) -> Result<bool, ClientError> {
        // In a URL, an id such as `.` would name all faults.
        if id.is_empty() || !id.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            return Ok(false);
        }
        Ok(if_found(self.send(Method::DELETE, self.url(&["faults", id], &[]), Vec::new()).await)?.is_some())
    }

    /// Ends every live fault.
    pub async fn clear_faults(&self) -> Result<(), ClientError> {
        self.send(Method::DELETE, self.url(&["faults"], &[]), Vec::new()).await.map(drop)
    }

    /// One page of the rows that match, newest first.
    pub async fn audit(&self, query: &Query) -> Result<Page, ClientError> {
        self.get(&["audit"], &query.to_pairs()).await
    }

    /// One row, also of a call that is still running. `None` if no row has the id.
    pub async fn audit_row(&self, id: Id) -> Result<Option<Row>, ClientError> {
        if_found(self.get(&["audit", &id.to_string()], &[]).await)
    }

    /// Counts and latencies of the rows that match, by group and time bucket.
    pub async fn audit_stats(&self, query: &StatsQuery) -> Result<Stats, ClientError> {
        self.get(&["audit", "stats"], &query.to_pairs()).await
    }

    /// The rows stored since the query's cursor, as [`audit::Store::tail`] gives them.
    pub async fn audit_tail(&self, query: &Query) -> Result<Tail, ClientError> {
        self.get(&["audit", "tail"], &query.to_pairs()).await
    }

    async fn get<T: DeserializeOwned>(&self, path: &[&str], query: &[(&str, String)]) -> Result<T, ClientError> {
        self.decode(&self.send(Method::GET, self.url(path, query), Vec::new()).await?)
    }

    fn url(&self, path: &[&str], query: &[(&str, String)]) -> Url {
        let mut url = self.base.clone();
        url.set_path(self.base.path().trim_end_matches('/').trim_end_matches("/api/v1"));
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(["api", "v1"]).extend(path);
        }
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        url
    }

    async fn send(&self, method: Method, url: Url, body: Vec<u8>) -> Result<Bytes, ClientError> {
        self.send_if(method, url, body, None).await
    }

    async fn send_if(
        &self,
        method: Method,
        url: Url,
        body: Vec<u8>,
        if_match: Option<String>,
    ) -> Result<Bytes, ClientError> {
        let unreachable = |cause| ClientError::Unreachable { origin: self.origin(), cause };
        let answer = tokio::time::timeout(ANSWER_TIMEOUT, self.exchange(method, url, body, if_match)).await;
        let answer = answer.map_err(|_| unreachable("it did not answer in time".into()))?;
        let (status, body) = answer.map_err(|error| unreachable(root_cause(&*error)))?;
        if status.is_success() {
            return Ok(body);
        }
        Err(serde_json::from_slice(&body).map_or_else(|_| self.foreign(format!("HTTP {status}")), ClientError::Refused))
    }

    async fn exchange(
        &self,
        method: Method,
        url: Url,
        body: Vec<u8>,
        if_match: Option<String>,
    ) -> Result<(StatusCode, Bytes), Box<dyn Error + Send + Sync>> {
        let request = if_match
            .into_iter()
            .fold(Request::builder(), |request, tag| request.header(header::IF_MATCH, tag))
            .method(method)
            .uri(url.as_str())
            .header(header::AUTHORIZATION, &self.authorization)
            .header(header::CONTENT_TYPE, "application/json")
            .body(body.into())?;
        let (head, body) = self.http.request(request).await?.into_parts();
        Ok((head.status, Limited::new(body, MAX_ANSWER).collect().await?.to_bytes()))
    }

    fn decode<T: DeserializeOwned>(&self, body: &[u8]) -> Result<T, ClientError> {
        serde_json::from_slice(body).map_err(|error| self.foreign(error.to_string()))
    }

    fn foreign(&self, cause: String) -> ClientError {
        ClientError::Foreign { origin: self.origin(), cause }
    }

    fn origin(&self) -> String {
        self.base.origin().ascii_serialization()
    }
}

fn if_found<T>(answer: Result<T, ClientError>) -> Result<Option<T>, ClientError> {
    match answer {
        // A 404 for a path that is no part of the API means a wrong URL.
        Err(ClientError::Refused(problem)) if problem.status == 404 && problem.detail != crate::api::NO_ROUTE => {
            Ok(None)
        }
        answer => answer.map(Some),
    }
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}
