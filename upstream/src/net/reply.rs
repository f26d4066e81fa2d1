//! An HTTP reply, read as the messages in it, or as plain bytes.

use std::{
    future::poll_fn,
    io::Read,
    sync::Arc,
    task::{Context, Poll, ready},
    time::{Duration, SystemTime},
};

use flate2::read::GzDecoder;
use http::{HeaderMap, HeaderValue, StatusCode, header};
use hyper::body::{Body, Incoming};
use mcp::{Kind, Message, headers, sse};

use super::{
    connection::{Connection, Head, Outgoing},
    pool,
    token::Token,
};
use crate::common::{Failure, Remedy, ReplyLimits, Reservation, chain, offload};

/// No JSON text starts so.
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";

/// Dropping it closes the connection, unless the reply was read to its end.
pub(crate) struct Reply {
    connection: Option<Box<Connection>>,
    stage: Stage,
    status: Option<StatusCode>,
    /// Kept only where they matter: on a failure, or with a session id or a cookie.
    headers: Option<Box<HeaderMap>>,
    limit: usize,
    share: Reservation,
    /// Bytes read since the reply began, or since a stream last had nothing more to give.
    burst: usize,
    had_event: bool,
    /// Whether `share` still holds an event that has been handed out.
    is_event_out: bool,
    is_opaque: bool,
    /// The access token that the request bore.
    pub token: Option<Arc<Token>>,
}

enum Stage {
    Head { head: Head, written: bool },
    Whole { body: Incoming, bytes: Vec<u8> },
    Events { body: Incoming, decoder: Box<sse::Decoder> },
    Ended,
}

/// Where to take up a stream of events again.
#[derive(Clone, Debug, Default)]
pub(crate) struct StreamPosition {
    pub event: Option<HeaderValue>,
    pub retry: Option<Duration>,
}

impl Reply {
    pub(super) fn new(mut connection: Box<Connection>, request: Outgoing, limits: ReplyLimits) -> Self {
        let stage = Stage::Head { head: connection.send(request), written: false };
        let share = Reservation::of(limits.together);
        Self {
            connection: Some(connection),
            stage,
            status: None,
            headers: None,
            limit: limits.each,
            share,
            burst: 0,
            had_event: false,
            is_event_out: false,
            is_opaque: false,
            token: None,
        }
    }

    /// Has it keep all its headers, and take its body for plain bytes, which [`Self::poll_start`] reads.
    pub fn opaque(self) -> Self {
        Self { is_opaque: true, ..self }
    }

    pub fn headers(&self) -> Option<&HeaderMap> {
        self.headers.as_deref()
    }

    pub fn status(&self) -> Option<StatusCode> {
        self.status
    }

    pub fn is_stream(&self) -> bool {
        matches!(self.stage, Stage::Events { .. })
    }

    /// Whether an event with data has been read from this stream.
    pub fn had_event(&self) -> bool {
        self.had_event
    }

    /// Whether this stream is bringing more than a worker should handle.
    pub fn is_busy(&self) -> bool {
        self.burst > offload::LARGE
    }

    pub fn header(&self, name: &http::HeaderName) -> Option<&HeaderValue> {
        self.headers.as_ref()?.get(name)
    }

    /// The values of its `Set-Cookie` headers.
    pub fn cookies(&self) -> impl Iterator<Item = &HeaderValue> {
        self.headers.iter().flat_map(|headers| headers.get_all(header::SET_COOKIE))
    }

    pub fn retry_after(&self) -> Option<Duration> {
        let value = self.header(&header::RETRY_AFTER)?.to_str().ok()?.trim();
        let wait = match value.parse() {
            Ok(seconds) => Duration::try_from_secs_f64(seconds).ok()?,
            Err(_) => httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).unwrap_or_default(),
        };
        Some(wait.min(Duration::from_hours(24)))
    }

    /// Moves `position` to what has been read of this stream.
    pub fn mark(&self, position: &mut StreamPosition) {
        if let Stage::Events { decoder, .. } = &self.stage {
            let event = decoder.last_event_id().and_then(|id| HeaderValue::from_bytes(id).ok());
            *position =
                StreamPosition { event: event.or(position.event.take()), retry: decoder.retry().or(position.retry) };
        }
    }

    pub async fn head(&mut self) -> Result<StatusCode, Failure> {
        poll_fn(|cx| self.poll_head(cx)).await
    }

    pub async fn next(&mut self) -> Result<Option<sse::Event>, Failure> {
        poll_fn(|cx| self.poll_next(cx)).await
    }

    /// The next message's bytes. Events of other types are skipped.
    pub async fn next_message(&mut self) -> Result<Option<Vec<u8>>, Failure> {
        while let Some(event) = self.next().await? {
            if event.name.is_none() {
                return Ok(Some(event.data));
            }
        }
        Ok(None)
    }

    /// The JSON-RPC error in the body of a reply that failed, if it holds one.
    pub fn poll_error(&mut self, cx: &mut Context<'_>) -> Poll<Option<Message>> {
        let body = ready!(self.poll_next(cx)).ok().flatten();
        let message = body.and_then(|body| Message::from_bytes(body.data).ok());
        Poll::Ready(message.filter(|message| message.kind() == Kind::Error))
    }

    pub fn poll_head(&mut self, cx: &mut Context<'_>) -> Poll<Result<StatusCode, Failure>> {
        let (Stage::Head { head, written }, Some(connection)) = (&mut self.stage, &mut self.connection) else {
            return Poll::Ready(self.status.ok_or_else(Failure::stopped));
        };
        let outcome = ready!(connection.poll_for(cx, std::mem::replace(written, true), |cx| head.as_mut().poll(cx)));
        self.stage = Stage::Ended;
        let (parts, body) = outcome
            .map_err(|error| match error.error() {
                cause if error.message().is_some() => Failure::unreachable(chain(cause)).with_remedy(Remedy::Resend),
                cause if cause.is_parse() => Failure::invalid(chain(cause)),
                cause => Failure::lost(chain(cause)),
            })?
            .into_parts();
        if !connection.reused {
            connection.learn_keep_alive(&parts.headers);
        }
        let media_type = parts.headers.get(header::CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
        self.stage = if !self.is_opaque && headers::is_media_type(media_type, headers::EVENT_STREAM) {
            Stage::Events { body, decoder: Box::new(sse::Decoder::new(self.limit)) }
        } else {
            Stage::Whole { body, bytes: Vec::new() }
        };
        let matters = |name: &http::HeaderName| name == header::SET_COOKIE || name == headers::SESSION_ID;
        if self.is_opaque || !parts.status.is_success() || parts.headers.keys().any(matters) {
            self.headers = Some(Box::new(parts.headers));
        }
        self.token.iter().filter(|_| parts.status != StatusCode::UNAUTHORIZED).for_each(|token| token.note_accepted());
        self.status = Some(parts.status);
        Poll::Ready(Ok(parts.status))
    }

    /// The next event of a stream, or else the whole body unless it is empty. Call it once the head has come.
    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<sse::Event>, Failure>> {
        let Some(connection) = &mut self.connection else { return Poll::Ready(Ok(None)) };
        let lost = |error: hyper::Error| Failure::lost(chain(&error));
        match &mut self.stage {
            Stage::Whole { body, bytes } => {
                loop {
                    ready!(poll_place(cx, bytes));
                    if body.is_end_stream() {
                        break;
                    }
                    let announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
                    if announced > self.limit - bytes.len() {
                        return Poll::Ready(Err(Failure::too_large(self.limit)));
                    }
                    let Some(data) = ready!(connection.poll_data(cx, body)).map_err(lost)? else { break };
                    if data.len() > self.limit - bytes.len() {
                        return Poll::Ready(Err(Failure::too_large(self.limit)));
                    }
                    self.share.grow(data.len())?;
                    bytes.reserve(announced);
                    bytes.extend_from_slice(&data);
                }
                let mut data = std::mem::take(bytes);
                self.stage = Stage::Ended;
                self.release();
                if data.starts_with(GZIP_MAGIC) {
                    data = self.decompress(&data)?;
                }
                Poll::Ready(Ok((!data.is_empty()).then_some(sse::Event { name: None, data })))
            }
            Stage::Events { body, decoder } => loop {
                ready!(offload::poll_leave_if(cx, self.burst > offload::LARGE));
                // The last event has counted until now, while it was being handled.
                if std::mem::take(&mut self.is_event_out) {
                    self.share.clear();
                }
                if let Some(event) = decoder.next_event().map_err(|_| Failure::too_large(self.limit))? {
                    (self.had_event, self.is_event_out) = (true, true);
                    return Poll::Ready(Ok(Some(event)));
                }
                let polled = connection.poll_data(cx, body);
                if !decoder.is_mid_event() {
                    self.share.clear();
                    self.burst = if polled.is_pending() { 0 } else { self.burst };
                }
                let Some(data) = ready!(polled).map_err(lost)? else { return Poll::Ready(Ok(None)) };
                self.burst = self.burst.saturating_add(data.len());
                self.share.grow(data.len())?;
                decoder.push(&data);
            },
            Stage::Head { .. } | Stage::Ended => Poll::Ready(Ok(None)),
        }
    }

    /// An opaque body, or its first `wanted` bytes. The rest is never read. Call it once the head has come.
    pub fn poll_start(&mut self, cx: &mut Context<'_>, wanted: usize) -> Poll<Result<Vec<u8>, Failure>> {
        let (Stage::Whole { body, bytes }, Some(connection)) = (&mut self.stage, &mut self.connection) else {
            return Poll::Ready(Err(Failure::stopped()));
        };
        let has_ended = loop {
            ready!(poll_place(cx, bytes));
            if body.is_end_stream() || bytes.len() >= wanted {
                break body.is_end_stream();
            }
            let data = ready!(connection.poll_data(cx, body)).map_err(|error| Failure::lost(chain(&error)))?;
            let Some(data) = data else { break true };
            let data = &data[..data.len().min(wanted - bytes.len())];
            self.share.grow(data.len())?;
            bytes.extend_from_slice(data);
        };
        let data = std::mem::take(bytes);
        self.stage = Stage::Ended;
        self.connection.take_if(|_| !has_ended);
        self.release();
        let is_gzip = |coding: &HeaderValue| coding.as_bytes().eq_ignore_ascii_case(b"gzip");
        if !data.starts_with(GZIP_MAGIC) || !self.header(&header::CONTENT_ENCODING).is_some_and(is_gzip) {
            return Poll::Ready(Ok(data));
        }
        let mut plain = Vec::new();
        match GzDecoder::new(&data[..]).take(wanted as u64).read_to_end(&mut plain) {
            Err(error) if data.len() < wanted => {
                Poll::Ready(Err(Failure::lost(format!("its gzip is damaged: {error}"))))
            }
            _ => Poll::Ready(self.share.grow(plain.len()).map(|()| plain)),
        }
    }

    /// We ask for no compression, but the official clients do, so a server may count on it.
    fn decompress(&mut self, gzip: &[u8]) -> Result<Vec<u8>, Failure> {
        let mut data = Vec::new();
        let mut decoder = GzDecoder::new(gzip).take((self.limit as u64).saturating_add(1));
        decoder.read_to_end(&mut data).map_err(|error| Failure::invalid(format!("its gzip is damaged: {error}")))?;
        if data.len() > self.limit {
            return Err(Failure::too_large(self.limit));
        }
        self.share.grow(data.len()).map(|()| data)
    }

    /// We have what we came for: the connection goes back to the pool, where the rest of the reply is discarded.
    pub fn release(&mut self) {
        let Some(mut connection) = self.connection.take() else { return };
        match std::mem::replace(&mut self.stage, Stage::Ended) {
            Stage::Ended => pool::put(connection, None),
            Stage::Whole { mut body, .. } | Stage::Events { mut body, .. } => match connection.drain(&mut body) {
                Poll::Ready(true) => pool::put(connection, None),
                Poll::Pending => pool::put(connection, Some(body)),
                Poll::Ready(false) => {}
            },
            Stage::Head { .. } => {}
        }
    }
}

/// Leaves the worker once `body` is large, or may unpack to something large.
fn poll_place(cx: &mut Context<'_>, body: &[u8]) -> Poll<()> {
    offload::poll_leave_if(cx, body.len() > offload::LARGE || body.starts_with(GZIP_MAGIC))
}
