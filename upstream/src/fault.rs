//! Failures on demand, made by the same code that reports the real ones.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::time::{Sleep, sleep};

use crate::{Event, Failure};

pub(crate) const INJECTED: &str = "an injected fault";

/// What the upstream seems to do with one call. A fault never touches health, the breaker, the concurrency cap or
/// another caller's session.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    Unreachable,
    /// No answer until the timeout. The call does not run.
    Hang,
    /// The call runs, and the first that is heard of it comes this much later.
    Latency(Duration),
    Status {
        status: u16,
        retry_after: Option<Duration>,
    },
    /// This raw result, without running the call.
    Result(String),
    /// The call runs to its end, and the connection is lost in place of the response.
    LoseReply,
    /// The connection is lost after the reply's first notification, or else in place of the response.
    CutStream,
    /// Each message of the reply comes this much later.
    SlowStream(Duration),
    /// The call runs, and the response is not JSON-RPC.
    Corrupt,
    /// The caller's own session or child, if it has one, is replaced before the call.
    ForgetSession,
}

/// A fault at work on the reply of a call that runs.
pub(crate) struct Tampering {
    fault: Fault,
    seen: usize,
    delayed: Option<(Event, Pin<Box<Sleep>>)>,
}

impl Tampering {
    pub fn new(fault: Fault) -> Self {
        Self { fault, seen: 0, delayed: None }
    }

    /// Gives the event back, keeps it for `poll_delayed`, or turns it into a failure.
    pub fn apply(&mut self, event: Event) -> Result<Option<Event>, Failure> {
        self.seen += 1;
        let is_last = matches!(event, Event::Response(_));
        let delay = match self.fault {
            Fault::Latency(delay) if self.seen == 1 => delay,
            Fault::SlowStream(delay) => delay,
            Fault::LoseReply if is_last => return Err(Failure::lost(INJECTED)),
            Fault::CutStream if is_last || self.seen > 1 => return Err(Failure::lost(INJECTED)),
            Fault::Corrupt if is_last => return Err(Failure::invalid(INJECTED)),
            _ => return Ok(Some(event)),
        };
        self.delayed = Some((event, Box::pin(sleep(delay))));
        Ok(None)
    }

    pub fn poll_delayed(&mut self, cx: &mut Context<'_>) -> Poll<Option<Event>> {
        if let Some((_, timer)) = &mut self.delayed {
            ready!(timer.as_mut().poll(cx));
        }
        Poll::Ready(self.delayed.take().map(|(event, _)| event))
    }

    /// Whether the upstream's status line would have arrived by now.
    pub fn shows_status(&self) -> bool {
        match self.fault {
            Fault::LoseReply => self.seen > 1,
            Fault::Latency(_) => self.seen > 1 || self.delayed.is_none(),
            _ => true,
        }
    }
}
