//! One HTTP request, every part of which a test may change.

use std::pin::Pin;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use http_body_util::Full;
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use serde_json::Value;

use super::{Reply, Stream, within};

pub(super) type Pool = legacy::Client<HttpConnector, Full<Bytes>>;

pub(super) fn pool() -> Pool {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    legacy::Client::builder(TokioExecutor::new()).build(connector)
}

/// `.await` it for the whole [`Reply`], or call [`Request::stream`]. It owns its parts, so
/// `tokio::spawn(request.send())` runs it in the background, and aborting that task disconnects.
#[must_use]
#[derive(Clone)]
pub struct Request {
    pool: Pool,
    method: String,
    url: String,
    headers: HeaderMap,
    body: Bytes,
}

impl Request {
    pub fn new(method: &str, url: &str) -> Request {
        Request::on(pool(), method, url)
    }

    pub fn get(url: &str) -> Request {
        Request::new("GET", url)
    }

    pub(super) fn on(pool: Pool, method: &str, url: &str) -> Request {
        Request { pool, method: method.into(), url: url.into(), headers: HeaderMap::new(), body: Bytes::new() }
    }

    /// Sets a header, in place of any of that name.
    pub fn header(self, name: &str, value: &str) -> Request {
        self.without(name).also_header(name, value)
    }

    /// Adds a header beside any of that name.
    pub fn also_header(mut self, name: &str, value: &str) -> Request {
        self.headers.append(HeaderName::try_from(name).unwrap(), HeaderValue::from_bytes(value.as_bytes()).unwrap());
        self
    }

    pub fn without(mut self, header: &str) -> Request {
        self.headers.remove(header);
        self
    }

    /// Replaces the body with exact bytes. Like the other edits of the body, it leaves the headers alone.
    pub fn body(mut self, bytes: impl Into<Bytes>) -> Request {
        self.body = bytes.into();
        self
    }

    pub fn json(self, value: &Value) -> Request {
        self.header("content-type", "application/json").body(value.to_string())
    }

    /// Changes the JSON body.
    pub fn edit(self, edit: impl FnOnce(&mut Value)) -> Request {
        let mut message = serde_json::from_slice(&self.body).unwrap();
        edit(&mut message);
        self.body(message.to_string())
    }

    /// Swaps text in the body, for what a `Value` cannot hold. Do it last:
    /// `client.call("t", json!("ARGS")).replace("\"ARGS\"", r#"{"a":1, "a":1e400}"#)`.
    #[track_caller]
    pub fn replace(self, from: &str, to: &str) -> Request {
        let text = String::from_utf8(self.body.to_vec()).unwrap();
        assert!(text.contains(from), "no {from} in {text}");
        self.body(text.replacen(from, to, 1))
    }

    pub fn id(self, id: impl Into<Value>) -> Request {
        self.edit(|message| message["id"] = id.into())
    }

    /// Sets a member of `params._meta`, such as `progressToken`.
    pub fn meta(self, key: &str, value: impl Into<Value>) -> Request {
        self.edit(|message| message["params"]["_meta"][key] = value.into())
    }

    /// The body as it will be sent.
    pub fn bytes(&self) -> Bytes {
        self.body.clone()
    }

    pub async fn send(self) -> Reply {
        self.try_send().await.unwrap()
    }

    /// For when the connection may fail.
    pub async fn try_send(self) -> Result<Reply, String> {
        self.try_stream().await?.try_finish().await
    }

    /// Returns once the reply's head is in.
    pub async fn stream(self) -> Stream {
        self.try_stream().await.unwrap()
    }

    pub async fn try_stream(self) -> Result<Stream, String> {
        let what = format!("the reply to {} {}", self.method, self.url);
        let mut request = http::Request::builder().method(&*self.method).uri(&self.url);
        *request.headers_mut().unwrap() = self.headers;
        let response = within(&what, self.pool.request(request.body(Full::new(self.body)).unwrap())).await;
        response.map(Stream::new).map_err(|error| format!("{what}: {error:?}"))
    }
}

impl IntoFuture for Request {
    type Output = Reply;
    type IntoFuture = Pin<Box<dyn Future<Output = Reply> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.send())
    }
}
