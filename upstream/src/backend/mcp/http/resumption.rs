//! Resuming a legacy reply that broke off before its response, with a GET that carries `Last-Event-ID`.

use std::time::Duration;

use mcp::Revision;
use tokio::time::{Instant, sleep};

use super::route::Route;
use crate::{
    common::{Backoff, Failure, FailureKind},
    net::{Reply, StreamPosition},
};

/// The pause where the server names no `retry`, and the bounds on a `retry` that it names.
const DEFAULT_PAUSE: Duration = Duration::from_millis(250);
const MIN_PAUSE: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_mins(5);
/// Without progress, the pause grows to this.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// How many resumptions in a row may make no progress. A server that names a usable `retry`, or holds its streams
/// open, is asking to be polled and gets the larger number.
const MAX_STALLS: u16 = 5;
const MAX_POLLS: u16 = 600;

/// Paces the resumptions of one reply, and ends them. Progress is a stream with an event and a new event id.
#[derive(Default)]
pub(crate) struct Resumption {
    position: StreamPosition,
    /// When the last GET was due. `None` while the reply to the POST is read.
    resumed_at: Option<Instant>,
    backoff: Backoff,
    stalls: u16,
    polls: u16,
}

/// The next GET of a [`Resumption`].
pub(crate) struct Resume {
    pause: Duration,
    position: StreamPosition,
}

impl Resumption {
    /// Plans the next GET after `reply` has ended with `failure`. An error ends the request.
    pub fn after(&mut self, reply: &Reply, failure: Failure) -> Result<Resume, Failure> {
        let last_event = self.position.event.clone();
        reply.mark(&mut self.position);
        if failure.kind != FailureKind::Lost || self.position.event.is_none() {
            return Err(failure);
        }
        let progressed = reply.had_event() && self.position.event != last_event;
        let pause = self.next_pause(progressed, Instant::now());
        let pause = pause.ok_or_else(|| Failure::lost("resuming the reply brought nothing new"))?;
        Ok(Resume { pause, position: self.position.clone() })
    }

    /// The pause before the next GET, or `None` to give up.
    fn next_pause(&mut self, progressed: bool, now: Instant) -> Option<Duration> {
        let retry = self.position.retry;
        let mut pause = retry.unwrap_or(DEFAULT_PAUSE).clamp(MIN_PAUSE, MAX_PAUSE);
        match self.resumed_at {
            Some(resumed_at) if !progressed => {
                let is_polling = retry.is_some_and(|retry| retry >= MIN_PAUSE) || now >= resumed_at + POLL_INTERVAL;
                self.stalls = if is_polling { 0 } else { self.stalls + 1 };
                self.polls += 1;
                pause = pause.max(self.backoff.next(POLL_INTERVAL));
            }
            _ => *self = Self { position: self.position.clone(), ..Self::default() },
        }
        self.resumed_at = Some(now + pause);
        (self.stalls < MAX_STALLS && self.polls < MAX_POLLS).then_some(pause)
    }
}

impl Resume {
    /// Waits out the pause, and opens the stream with the rest of the reply.
    pub async fn open(self, route: &Route, revision: Option<Revision>) -> Result<Reply, Failure> {
        sleep(self.pause).await;
        let opened = route.open_stream(revision, &self.position).await;
        opened.map_err(|failure| Failure::lost(format!("cannot resume the reply: {failure}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The pauses before each GET, up to 1,000 of them, when every stream stays open for `open_ms`.
    fn pauses(retry_ms: Option<u64>, open_ms: u64, progressed: bool) -> Vec<Duration> {
        let mut resumption = Resumption::default();
        resumption.position.retry = retry_ms.map(Duration::from_millis);
        let mut now = Instant::now();
        let next = || {
            let pause = resumption.next_pause(progressed, now)?;
            now += pause + Duration::from_millis(open_ms);
            Some(pause)
        };
        std::iter::from_fn(next).take(1000).collect()
    }

    #[test]
    fn only_progress_keeps_a_resumption_going() {
        let cases =
            [(None, 0, 5), (Some(0), 0, 5), (Some(0), 2000, 600), (Some(500), 0, 600), (Some(u64::MAX), 0, 600)];
        for (retry_ms, open_ms, gets) in cases {
            let stalled = pauses(retry_ms, open_ms, false);
            assert_eq!(stalled.len(), gets, "retry {retry_ms:?}, open for {open_ms} ms");
            assert!(stalled[4] >= POLL_INTERVAL / 2);
            let moving = pauses(retry_ms, open_ms, true);
            assert_eq!(moving.len(), 1000);
            assert!(moving.iter().all(|pause| (MIN_PAUSE..=MAX_PAUSE).contains(pause)));
        }
    }
}
