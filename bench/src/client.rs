//! Single requests: the admin API and the other servers.

use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use serde_json::Value;

pub type Headers = Vec<(String, String)>;

pub struct Reply {
    pub status: u16,
    pub session: Option<String>,
    pub body: String,
}

impl Reply {
    pub async fn read(response: http::Response<Incoming>) -> Result<Self> {
        let (head, body) = response.into_parts();
        Self::new(&head, body.collect().await?.to_bytes().into())
    }

    pub fn new(head: &http::response::Parts, body: Vec<u8>) -> Result<Self> {
        let session = head.headers.get("mcp-session-id").and_then(|id| id.to_str().ok()).map(String::from);
        Ok(Self { status: head.status.as_u16(), session, body: String::from_utf8(body)? })
    }

    /// The JSON body, or the last event's data.
    pub fn json(&self) -> Result<Value> {
        let data = self.body.lines().rev().find_map(|line| line.strip_prefix("data:"));
        serde_json::from_str(data.unwrap_or(&self.body)).with_context(|| self.describe())
    }

    pub fn describe(&self) -> String {
        format!("the reply was {} {:?}", self.status, self.body.chars().take(400).collect::<String>())
    }
}

pub fn runtime() -> Result<tokio::runtime::Runtime> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?)
}

pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    runtime()?.block_on(work)
}

/// A POST of JSON, or with no body a GET.
pub fn send(url: &str, headers: &Headers, body: Option<String>) -> Result<Reply> {
    block_on(fetch(url, headers, body))
}

/// [`send`] from within a runtime.
pub async fn fetch(url: &str, headers: &Headers, body: Option<String>) -> Result<Reply> {
    let request = http::Request::builder().method(if body.is_some() { "POST" } else { "GET" }).uri(url);
    let request = headers.iter().fold(request, |request, (name, value)| request.header(name, value));
    let request = request.header("content-type", "application/json");
    let request = request.body(Full::new(Bytes::from(body.unwrap_or_default())))?;
    let exchange =
        async { Reply::read(Client::builder(TokioExecutor::new()).build_http().request(request).await?).await };
    (tokio::time::timeout(Duration::from_secs(60), exchange).await.unwrap_or_else(|late| Err(late.into())))
        .with_context(|| format!("no reply from {url}"))
}
