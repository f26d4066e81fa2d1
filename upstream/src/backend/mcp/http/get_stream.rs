//! A legacy session's standing GET stream, on which the server sends what answers no request.

use std::time::Duration;

use mcp::Revision;

use super::route::Route;
use crate::{
    common::{Failure, FailureKind},
    net::{Reply, StreamPosition},
};

/// The longest `retry` that is followed.
const MAX_RETRY: Duration = Duration::from_secs(30);

/// What is carried from one GET to the next.
#[derive(Default)]
pub(crate) struct GetStream {
    position: StreamPosition,
    has_opened: bool,
}

/// Why the stream did not open.
pub(crate) enum OpenError {
    /// The server has no such stream, so asking again is useless.
    NotOffered,
    /// The server turns away a session for which it had a stream.
    SessionRejected(Failure),
    /// A later GET may succeed.
    Transient(Failure),
}

impl GetStream {
    /// Opens the stream where it last ended, or afresh if the server rejects that event id.
    pub async fn open(&mut self, route: &Route, revision: Option<Revision>) -> Result<Reply, OpenError> {
        let mut opened = route.open_stream(revision, &self.position).await;
        if opened.as_ref().is_err_and(|failure| failure.status == Some(400)) && self.position.event.take().is_some() {
            opened = route.open_stream(revision, &self.position).await;
        }
        self.has_opened |= opened.is_ok();
        opened.map_err(|failure| match failure.status {
            Some(400 | 404) if self.has_opened => OpenError::SessionRejected(failure),
            Some(401 | 403) if self.has_opened => OpenError::Transient(failure),
            // The server has yet to notice that the last stream is gone, or is in passing trouble.
            Some(408 | 409 | 429 | 500 | 502..) => OpenError::Transient(failure),
            None if failure.kind != FailureKind::Invalid => OpenError::Transient(failure),
            _ => OpenError::NotOffered,
        })
    }

    /// Whether the server is asked to replay what it sent while the stream was closed.
    pub fn replays(&self) -> bool {
        self.position.event.is_some()
    }

    /// Notes where `reply` ended.
    pub fn ended(&mut self, reply: &Reply) {
        reply.mark(&mut self.position);
    }

    /// The pause before the next GET. The server's `retry` can lengthen `backoff`, but never shorten it.
    pub fn pause(&self, backoff: Duration) -> Duration {
        backoff.max(self.position.retry.unwrap_or_default().min(MAX_RETRY))
    }
}
