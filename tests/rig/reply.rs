//! What came back: whole, or event by event.

use bytes::Bytes;
use http::HeaderMap;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::Value;

use super::within;

/// A complete reply. The accessors fail the test, showing the reply, if it is not of their kind.
#[derive(Clone, Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    /// The exact body.
    pub bytes: Bytes,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    #[track_caller]
    pub fn expect_status(&self, status: u16) -> &Reply {
        assert_eq!(self.status, status, "{self:?}");
        self
    }

    /// The body as text.
    pub fn body(&self) -> &str {
        std::str::from_utf8(&self.bytes).unwrap()
    }

    pub fn is_sse(&self) -> bool {
        self.header("content-type").is_some_and(|kind| kind.starts_with("text/event-stream"))
    }

    pub fn events(&self) -> Vec<Event> {
        let mut rest = &self.bytes[..];
        std::iter::from_fn(|| Event::take(&mut rest)).collect()
    }

    /// The JSON body, or every message of an SSE body.
    #[track_caller]
    pub fn messages(&self) -> Vec<Value> {
        if self.is_sse() {
            return self.events().iter().filter_map(Event::message).collect();
        }
        vec![serde_json::from_slice(&self.bytes).unwrap_or_else(|error| panic!("{error}: {self:?}"))]
    }

    /// The JSON body, or the last message of an SSE body.
    #[track_caller]
    pub fn json(&self) -> Value {
        self.messages().pop().unwrap_or_else(|| panic!("no message: {self:?}"))
    }

    /// The `params` of each message with this method.
    pub fn notifications(&self, method: &str) -> Vec<Value> {
        self.messages().into_iter().filter(|m| m["method"] == method).map(|mut m| m["params"].take()).collect()
    }

    /// The part of [`Reply::json`] at a JSON pointer.
    #[track_caller]
    pub fn at(&self, pointer: &str) -> Value {
        let Some(found) = self.json().pointer_mut(pointer).map(Value::take) else { panic!("no {pointer} in {self:?}") };
        found
    }

    #[track_caller]
    pub fn result(&self) -> Value {
        self.at("/result")
    }

    #[track_caller]
    pub fn error(&self) -> Value {
        self.at("/error")
    }

    /// The text of a tool result's first block.
    #[track_caller]
    pub fn text(&self) -> String {
        self.at("/result/content/0/text").as_str().unwrap().into()
    }

    /// Why the gateway refused.
    #[track_caller]
    pub fn reason(&self) -> String {
        self.at("/error/data/reason").as_str().unwrap().into()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Event {
    pub name: Option<String>,
    pub id: Option<String>,
    pub data: String,
    pub comments: Vec<String>,
}

impl Event {
    /// The data as JSON, unless it is empty.
    pub fn message(&self) -> Option<Value> {
        let parse = || serde_json::from_str(&self.data).unwrap_or_else(|error| panic!("{error}: {self:?}"));
        (!self.data.is_empty()).then(parse)
    }

    /// Takes one complete event off the front of `input`.
    fn take(input: &mut &[u8]) -> Option<Event> {
        let mut event = Event::default();
        let mut data = Vec::new();
        let mut rest = *input;
        loop {
            let end = memchr::memchr2(b'\n', b'\r', rest)?;
            let line = std::str::from_utf8(&rest[..end]).unwrap();
            rest = &rest[end + if rest[end..].starts_with(b"\r\n") { 2 } else { 1 }..];
            if line.is_empty() {
                *input = rest;
                return Some(Event { data: data.join("\n"), ..event });
            }
            let (field, value) = line.split_once(':').unwrap_or((line, ""));
            let value = value.strip_prefix(' ').unwrap_or(value);
            match field {
                "" => event.comments.push(value.into()),
                "data" => data.push(value),
                "event" => event.name = Some(value.into()),
                "id" => event.id = Some(value.into()),
                _ => {}
            }
        }
    }
}

/// A reply whose body is still coming. Dropping it closes the connection.
pub struct Stream {
    pub status: u16,
    pub headers: HeaderMap,
    body: Incoming,
    received: Vec<u8>,
    parsed: usize,
}

impl Stream {
    pub(super) fn new(response: http::Response<Incoming>) -> Stream {
        let (head, body) = response.into_parts();
        Stream { status: head.status.as_u16(), headers: head.headers, body, received: Vec::new(), parsed: 0 }
    }

    /// The next event, be it only a comment; `None` once the stream has ended or broken.
    pub async fn event(&mut self) -> Option<Event> {
        loop {
            let mut rest = &self.received[self.parsed..];
            if let Some(event) = Event::take(&mut rest) {
                self.parsed = self.received.len() - rest.len();
                return Some(event);
            }
            self.read().await?.ok()?;
        }
    }

    /// The next JSON-RPC message; `None` once the stream has ended or broken.
    pub async fn try_next(&mut self) -> Option<Value> {
        within("a message", async {
            loop {
                if let Some(message) = self.event().await?.message() {
                    return Some(message);
                }
            }
        })
        .await
    }

    /// The next JSON-RPC message, which must come.
    pub async fn next(&mut self) -> Value {
        let message = self.try_next().await;
        message.unwrap_or_else(|| panic!("the stream ended: {} {}", self.status, self.received.escape_ascii()))
    }

    /// Skips ahead to the next message with this method.
    pub async fn next_of(&mut self, method: &str) -> Value {
        loop {
            let message = self.next().await;
            if message["method"] == method {
                return message;
            }
        }
    }

    /// Reads to the end. The reply includes the events that were already taken.
    pub async fn finish(self) -> Reply {
        self.try_finish().await.unwrap()
    }

    pub async fn try_finish(mut self) -> Result<Reply, String> {
        within("the end of the reply", async {
            while let Some(read) = self.read().await {
                read.map_err(|error| format!("{error:?} after {}", self.received.escape_ascii()))?;
            }
            Ok(Reply { status: self.status, headers: self.headers, bytes: self.received.into() })
        })
        .await
    }

    async fn read(&mut self) -> Option<hyper::Result<()>> {
        let frame = within("more of the reply", self.body.frame()).await?;
        Some(frame.map(|frame| self.received.extend_from_slice(&frame.into_data().unwrap_or_default())))
    }
}
