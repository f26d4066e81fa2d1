//! The way back to a client. A reply is plain JSON unless something must precede the response; then it becomes a stream.

use std::{pin::pin, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Version, header};
use mcp::{headers, sse};
use pingora_core::protocols::http::ServerSession;
use pingora_http::ResponseHeader;
use tokio::sync::mpsc;
use upstream::offload;

use super::{
    Activity,
    head::{Accepts, Arrival, Peer},
};
use crate::answer::Answer;

/// How long a client that takes a stream is left without a byte. Proxies give up after as little as 15 s.
pub(crate) const KEEP_ALIVE: Duration = Duration::from_secs(10);

/// The client has gone.
#[derive(Debug)]
pub(crate) struct Gone;

impl From<Box<pingora_core::Error>> for Gone {
    fn from(_: Box<pingora_core::Error>) -> Self {
        Self
    }
}

/// The reply to one HTTP request.
pub(crate) struct HttpReply<'a> {
    pub http: &'a mut ServerSession,
    /// `None` on HTTP/2, whose streams share a connection that gathers its own writes.
    cork: Option<&'a Activity>,
    accepts: Accepts,
    cors_origin: Option<&'a HeaderValue>,
    streaming: bool,
    /// Events that wait for [`HttpReply::flush`], so that a burst is one write.
    queued: Vec<u8>,
}

impl<'a> HttpReply<'a> {
    pub fn new(http: &'a mut ServerSession, peer: &'a Peer, arrival: &'a Arrival<'_>) -> Self {
        Self { accepts: arrival.accepts, cors_origin: arrival.cors_origin.as_ref(), ..Self::plain(http, peer) }
    }

    pub fn plain(http: &'a mut ServerSession, peer: &'a Peer) -> Self {
        let accepts = Accepts { json: true, events: false };
        let cork = (!http.is_http2()).then_some(&*peer.activity);
        Self { http, cork, accepts, cors_origin: None, streaming: false, queued: Vec::new() }
    }

    pub fn headers(&self) -> &HeaderMap {
        &self.http.req_header().headers
    }

    fn head(&self, status: u16, extra: Vec<(HeaderName, HeaderValue)>) -> Result<Box<ResponseHeader>, Gone> {
        let mut head = Box::new(ResponseHeader::build_no_case(status, Some(6))?);
        for (name, value) in extra {
            head.append_header(name, value)?;
        }
        if let Some(origin) = self.cors_origin {
            head.append_header(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin)?;
            head.append_header(header::VARY, "origin")?;
            head.append_header(header::ACCESS_CONTROL_EXPOSE_HEADERS, "mcp-session-id, retry-after, www-authenticate")?;
        }
        Ok(head)
    }

    async fn start_stream(&mut self, extra: Vec<(HeaderName, HeaderValue)>) -> Result<(), Gone> {
        if std::mem::replace(&mut self.streaming, true) {
            return Ok(());
        }
        let mut head = self.head(200, extra)?;
        head.append_header(header::CONTENT_TYPE, HeaderValue::from_static(headers::EVENT_STREAM))?;
        head.append_header(header::CACHE_CONTROL, HeaderValue::from_static("no-cache, no-transform"))?;
        head.append_header(HeaderName::from_static("x-accel-buffering"), HeaderValue::from_static("no"))?;
        if self.http.req_header().version == Version::HTTP_11 {
            head.append_header(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"))?;
        }
        Ok(self.http.write_response_header(head).await?)
    }

    /// Whether the reply is bound to be a stream.
    pub fn has_begun(&self) -> bool {
        self.streaming || !self.queued.is_empty()
    }

    pub fn queue(&mut self, message: &str) {
        if self.accepts.events {
            sse::push_event(&mut self.queued, message);
        }
    }

    /// Sends what is queued, and waits for a slow reader.
    pub async fn flush(&mut self) -> Result<(), Gone> {
        if self.queued.is_empty() {
            return Ok(());
        }
        let events = Bytes::from(std::mem::take(&mut self.queued));
        let corked = self.cork.map(Activity::cork);
        self.start_stream(Vec::new()).await?;
        drop(corked);
        Ok(self.http.write_response_body(events, false).await?)
    }

    pub async fn keep_alive(&mut self) -> Result<(), Gone> {
        if self.accepts.events {
            self.queued.extend_from_slice(sse::KEEP_ALIVE);
        }
        self.flush().await
    }

    /// Resolves when the client hangs up.
    pub async fn gone(&mut self) {
        let _ = self.http.read_body_or_idle(true).await;
    }

    pub async fn finish(&mut self, answer: Answer) -> Result<(), Gone> {
        if self.has_begun() || (answer.status == 200 && self.accepts.events && !self.accepts.json) {
            return Box::pin(self.finish_stream(answer)).await;
        }
        let size = answer.size();
        let Answer { status, body, shared, content_type, headers } = answer;
        let mut head = self.head(status, headers)?;
        if size > 0 && !content_type.is_empty() {
            head.append_header(header::CONTENT_TYPE, HeaderValue::from_static(content_type))?;
        }
        if status != 204 {
            head.append_header(header::CONTENT_LENGTH, HeaderValue::from(size))?;
        }
        self.http.write_response_header(head).await?;
        self.http.write_response_body(body.into(), shared.is_empty()).await?;
        if !shared.is_empty() {
            Box::pin(self.http.write_response_body(shared, true)).await?;
        }
        Ok(())
    }

    async fn finish_stream(&mut self, mut answer: Answer) -> Result<(), Gone> {
        let headers = std::mem::take(&mut answer.headers);
        let mut large = None;
        match answer.size() {
            0 => {}
            size if size > offload::LARGE && self.accepts.events => large = Some(sse::event_parts(answer.into_text())),
            _ => self.queue(&answer.into_text()),
        }
        let corked = self.cork.map(Activity::cork);
        self.start_stream(headers).await?;
        for part in [std::mem::take(&mut self.queued)].into_iter().chain(large.into_iter().flatten()) {
            self.http.write_response_body(part.into(), false).await?;
        }
        drop(corked);
        Ok(self.http.write_response_body(Bytes::new(), true).await?)
    }
}

/// What one element of a batch has for the client.
pub(crate) enum Part {
    Event(String),
    Response(String),
    KeepAlive,
}

/// The reply to one JSON-RPC message.
pub(crate) enum Reply<'a> {
    Whole(HttpReply<'a>),
    InBatch { headers: &'a HeaderMap, can_stream: bool, parts: mpsc::Sender<Part> },
}

impl Reply<'_> {
    /// Above this, queued events are sent without waiting for the burst to end.
    const QUEUED_AT_MOST: usize = 32 * 1024;

    /// The headers of the request that this replies to.
    pub fn headers(&self) -> &HeaderMap {
        match self {
            Self::Whole(reply) => reply.headers(),
            Self::InBatch { headers, .. } => headers,
        }
    }

    pub fn can_stream(&self) -> bool {
        match self {
            Self::Whole(reply) => reply.accepts.events,
            Self::InBatch { can_stream, .. } => *can_stream,
        }
    }

    pub fn has_queued(&self) -> bool {
        matches!(self, Self::Whole(reply) if !reply.queued.is_empty())
    }

    /// Adds a message to the stream; [`Reply::flush`] before waiting. A client that takes no stream misses it.
    pub async fn send(&mut self, message: String) -> Result<(), Gone> {
        match self {
            Self::Whole(reply) => {
                reply.queue(&message);
                if reply.queued.len() > Self::QUEUED_AT_MOST { reply.flush().await } else { Ok(()) }
            }
            Self::InBatch { parts, .. } => parts.send(Part::Event(message)).await.map_err(|_| Gone),
        }
    }

    pub async fn flush(&mut self) -> Result<(), Gone> {
        match self {
            Self::Whole(reply) => reply.flush().await,
            Self::InBatch { .. } => Ok(()),
        }
    }

    pub async fn keep_alive(&mut self) -> Result<(), Gone> {
        match self {
            Self::Whole(reply) => reply.keep_alive().await,
            Self::InBatch { parts, .. } => parts.send(Part::KeepAlive).await.map_err(|_| Gone),
        }
    }

    /// Keeps the connection alive while `work` runs. That makes the reply a stream, with status 200, if it takes long.
    pub async fn keep_alive_during(&mut self, work: impl Future<Output = ()>) {
        let mut work = pin!(work);
        while tokio::time::timeout(KEEP_ALIVE, &mut work).await.is_err() {
            // A client that has gone is noticed by whoever answers it.
            _ = self.keep_alive().await;
        }
    }

    pub async fn gone(&mut self) {
        match self {
            Self::Whole(reply) => reply.gone().await,
            Self::InBatch { parts, .. } => Box::pin(parts.closed()).await,
        }
    }

    pub async fn finish(&mut self, answer: Answer) -> Result<(), Gone> {
        match self {
            Self::Whole(reply) => reply.finish(answer).await,
            Self::InBatch { .. } if answer.size() == 0 => Ok(()),
            Self::InBatch { parts, .. } => {
                Box::pin(parts.send(Part::Response(answer.into_text()))).await.map_err(|_| Gone)
            }
        }
    }
}
