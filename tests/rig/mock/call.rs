//! A message at the mock, and what a script can do about it.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;

use bytes::Bytes;
use http::HeaderMap;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use super::{Era, Server};

/// A request or line, as it arrived.
#[derive(Clone, Debug, Default)]
pub struct Seen {
    /// The exact body, or the line without its newline.
    pub bytes: Bytes,
    /// Null if the bytes are not JSON that a `Value` can hold.
    pub json: Value,
    /// Empty on stdio, as are the next two.
    pub headers: HeaderMap,
    pub http_method: String,
    /// The path and query.
    pub target: String,
    /// The number of the TCP connection, or the index into [`super::Mock::children`].
    pub connection: usize,
}

impl Seen {
    pub(super) fn new(bytes: Bytes, connection: usize) -> Seen {
        Seen { json: serde_json::from_slice(&bytes).unwrap_or_default(), bytes, connection, ..Seen::default() }
    }

    /// Empty unless this is a JSON-RPC request or notification.
    pub fn method(&self) -> &str {
        self.json["method"].as_str().unwrap_or_default()
    }

    pub fn id(&self) -> &Value {
        &self.json["id"]
    }

    pub fn params(&self) -> &Value {
        &self.json["params"]
    }

    pub fn arguments(&self) -> &Value {
        &self.params()["arguments"]
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub fn body(&self) -> &str {
        std::str::from_utf8(&self.bytes).unwrap()
    }

    /// The exact text of a member: `seen.member(&["params", "arguments"])`.
    pub fn member(&self, path: &[&str]) -> Option<&str> {
        path.iter().try_fold(self.body(), |object, name| {
            Some(serde_json::from_str::<HashMap<String, &RawValue>>(object).ok()?.get(*name)?.get())
        })
    }
}

pub(super) enum Frame {
    Head(u16, HeaderMap),
    /// The transport frames it.
    Message(Bytes),
    /// Like `Message`, but may be a whole JSON body.
    Response(Bytes),
    Raw(Bytes),
    Abort,
}

/// A script's handle on one message; it dereferences to [`Seen`]. An HTTP reply ends when its `Call` is dropped, and
/// is 202 if nothing was sent. Sending waits for a slow peer, and does nothing once the peer has gone.
#[derive(Clone)]
pub struct Call {
    pub(super) server: Arc<Server>,
    pub(super) out: mpsc::Sender<Frame>,
    seen: Seen,
}

impl Call {
    pub(super) fn new(server: Arc<Server>, seen: Seen, out: mpsc::Sender<Frame>) -> Call {
        Call { server, out, seen }
    }

    /// Answers with one block of text.
    pub async fn text(&self, text: &str) {
        self.result(json!({"content": [{"type": "text", "text": text}]})).await;
    }

    /// Answers, adding `resultType` and cache hints where the modern era needs them and they are missing.
    pub async fn result(&self, mut result: Value) {
        if let (Era::Modern, Some(members)) = (self.server.era, result.as_object_mut()) {
            let complete = members.entry("resultType").or_insert(json!("complete")) == "complete";
            if complete && ["/list", "/read", "/discover"].iter().any(|end| self.method().ends_with(end)) {
                members.entry("ttlMs").or_insert(json!(60_000));
                members.entry("cacheScope").or_insert(json!("private"));
            }
        }
        self.raw_result(&result.to_string()).await;
    }

    /// Answers with exactly this text as `result`.
    pub async fn raw_result(&self, result: &str) {
        self.respond(format!(r#"{{"jsonrpc":"2.0","id":{},"result":{result}}}"#, self.id())).await;
    }

    pub async fn error(&self, code: i64, message: &str) {
        let error = json!({"jsonrpc": "2.0", "id": self.id(), "error": {"code": code, "message": message}});
        self.respond(error.to_string()).await;
    }

    /// Answers with any bytes, which the transport frames as one message.
    pub async fn respond(&self, message: impl Into<Bytes>) {
        self.emit(Frame::Response(message.into())).await;
    }

    /// Sends a message ahead of the answer, which makes an HTTP reply an SSE stream.
    pub async fn send(&self, message: Value) {
        self.emit(Frame::Message(message.to_string().into())).await;
    }

    pub async fn notify(&self, method: &str, params: Value) {
        self.send(json!({"jsonrpc": "2.0", "method": method, "params": params})).await;
    }

    /// Reports progress, if the request has a token.
    pub async fn progress(&self, progress: u64) {
        if let Some(token) = self.params()["_meta"].get("progressToken") {
            self.notify("notifications/progress", json!({"progressToken": token, "progress": progress})).await;
        }
    }

    /// Sends a request, as a legacy server does, and returns the peer's whole response.
    pub async fn ask(&self, method: &str, params: Value) -> Value {
        let id = self.server.unique("question");
        let (asker, answer) = oneshot::channel();
        self.server.state.lock().questions.insert(id.clone(), asker);
        self.send(json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})).await;
        answer.await.unwrap()
    }

    /// Sends the HTTP head now. It must come first, and means nothing on stdio and old SSE.
    pub async fn head(&self, status: u16, headers: &[(&str, &str)]) {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        self.emit(Frame::Head(status, headers.collect())).await;
    }

    /// Writes bytes with no framing: a piece of the body, or of the child's stdout.
    pub async fn raw(&self, bytes: impl Into<Bytes>) {
        self.emit(Frame::Raw(bytes.into())).await;
    }

    /// Breaks the connection; a child exits.
    pub async fn abort(&self) {
        self.emit(Frame::Abort).await;
    }

    /// Waits until the peer closes the connection: a hang, or the way to notice a modern cancellation.
    pub async fn closed(&self) {
        self.out.closed().await;
    }

    pub fn is_closed(&self) -> bool {
        self.out.is_closed()
    }

    async fn emit(&self, frame: Frame) {
        let _ = self.out.send(frame).await;
    }
}

impl Deref for Call {
    type Target = Seen;

    fn deref(&self) -> &Seen {
        &self.seen
    }
}
