//! A REST API that answers anything, and keeps what it was asked.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::{Request, State},
    http::HeaderMap,
    response::Response,
};
use bytes::Bytes;
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};

#[derive(Clone)]
pub struct Api {
    pub url: String,
    seen: Arc<Mutex<Vec<Seen>>>,
    script: Arc<Mutex<VecDeque<Response>>>,
    description: Arc<Mutex<String>>,
    /// Whether `/openapi?etag` has answered 304.
    pub was_spared: Arc<AtomicBool>,
}

#[derive(Clone, Debug)]
pub struct Seen {
    /// Such as `GET /v2/notes?tag=a`.
    pub line: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Api {
    pub async fn start() -> Api {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let api = Api {
            url,
            seen: Arc::default(),
            script: Arc::default(),
            description: Arc::default(),
            was_spared: Arc::default(),
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(answer).with_state(api.clone())).into_future());
        api
    }

    /// Serves this at `/openapi`, and returns that URL.
    pub fn describe(&self, description: &str) -> String {
        *self.description.lock() = description.into();
        format!("{}/openapi", self.url)
    }

    /// Adds an answer to those that come next. Once they are used up, the answer is the request's `Authorization`.
    pub fn then(&self, status: u16, headers: &[(&str, &str)], body: impl Into<Body>) {
        let head = headers.iter().fold(Response::builder().status(status), |head, it| head.header(it.0, it.1));
        self.script.lock().push_back(head.body(body.into()).unwrap());
    }

    /// The requests since this was last asked, apart from those for the description.
    pub fn take(&self) -> Vec<Seen> {
        std::mem::take(&mut self.seen.lock())
    }

    pub fn lines(&self) -> Vec<String> {
        self.take().into_iter().map(|seen| seen.line).collect()
    }

    #[track_caller]
    pub fn only(&self) -> Seen {
        let [seen] = self.take().try_into().unwrap();
        seen
    }
}

impl Seen {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| str::from_utf8(value.as_bytes()).unwrap())
    }
}

async fn answer(State(api): State<Api>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    if head.uri.path() == "/openapi" {
        let description = api.description.lock().clone();
        if head.uri.query() != Some("etag") {
            return Response::new(description.into());
        }
        let etag = format!("\"{}\"", hex::encode(digest(&SHA256, description.as_bytes())));
        let is_known = head.headers.get("if-none-match").is_some_and(|known| *known == etag);
        api.was_spared.fetch_or(is_known, Relaxed);
        let response = Response::builder().status(if is_known { 304 } else { 200 }).header("etag", etag);
        return response.body(if is_known { Body::empty() } else { description.into() }).unwrap();
    }
    let body = to_bytes(body, usize::MAX).await.unwrap();
    let seen = Seen { line: format!("{} {}", head.method, head.uri), headers: head.headers, body };
    let echo = seen.header("authorization").unwrap_or("nobody").to_owned();
    api.seen.lock().push(seen);
    api.script.lock().pop_front().unwrap_or_else(|| Response::new(echo.into()))
}
