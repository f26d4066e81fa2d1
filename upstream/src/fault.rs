//! Failures on demand, made by the same code that reports the real ones.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::time::{Sleep, sleep};

use crate::{Event, Failure, Peer, Upstream, session::within};

const INJECTED: &str = "an injected fault";

/// What the upstream seems to do with one call. A fault never touches health, the breaker or another caller's
/// session, and its own delays hold no place under the concurrency cap.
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
    /// The connection is lost after the notifications that fit in so many bytes (by default, after the first), and at
    /// the latest in place of the response.
    CutStream {
        after_bytes: Option<usize>,
    },
    /// Each message of the reply takes `delay` for every `bytes` of its length.
    SlowStream {
        delay: Duration,
        bytes: usize,
    },
    /// The call runs, and the response is not JSON-RPC.
    Corrupt,
    /// The caller's own session or child, if it has one, is replaced before the call.
    ForgetSession,
}

impl Fault {
    /// Whether the call still goes to the upstream.
    pub(crate) fn lets_run(&self) -> bool {
        !matches!(self, Self::Unreachable | Self::Hang | Self::Status { .. } | Self::Result(_))
    }

    /// What the caller gets in place of a response, if that is a failure.
    pub(crate) fn failure(&self) -> Option<Failure> {
        Some(match *self {
            Self::Unreachable => Failure::unreachable(INJECTED),
            Self::Status { status, retry_after } => {
                Failure { cause: INJECTED.into(), ..Failure::from_status(status, retry_after) }
            }
            Self::LoseReply | Self::CutStream { .. } => Failure::lost(INJECTED),
            Self::Corrupt => Failure::invalid(INJECTED),
            Self::Hang | Self::Latency(_) | Self::Result(_) | Self::SlowStream { .. } | Self::ForgetSession => {
                return None;
            }
        })
    }

    /// How much later a message of this length comes.
    fn delay(&self, is_first: bool, length: usize) -> Option<Duration> {
        match *self {
            Self::Hang => Some(Duration::MAX),
            Self::Latency(delay) if is_first => Some(delay),
            Self::SlowStream { delay, bytes } => {
                Some(delay.saturating_mul(length.div_ceil(bytes.max(1)).try_into().unwrap_or(u32::MAX)))
            }
            _ => None,
        }
    }
}

impl Upstream {
    /// Acts a fault out for a request that has no exchange and an empty result, such as a subscription.
    pub async fn suffer(&self, fault: Fault, peer: Peer<'_>) -> Result<(), Failure> {
        const RESPONSE: &str = r#"{"jsonrpc":"2.0","id":1,"result":{}}"#;
        if fault == Fault::ForgetSession {
            self.forget_session(peer);
        }
        let answer = async {
            sleep(fault.delay(true, RESPONSE.len()).unwrap_or_default()).await;
            fault.failure().map_or(Ok(()), Err)
        };
        within(self.config().timeout, answer).await
    }

    pub(crate) fn forget_session(&self, peer: Peer<'_>) {
        self.private_session(peer).inspect(|session| session.retire());
    }
}

/// A fault at work on the reply of a call that runs.
pub(crate) struct Tampering {
    fault: Fault,
    seen: usize,
    seen_bytes: usize,
    delayed: Option<(Event, Pin<Box<Sleep>>)>,
}

impl Tampering {
    pub fn new(fault: Fault) -> Self {
        Self { fault, seen: 0, seen_bytes: 0, delayed: None }
    }

    /// Gives the event back, keeps it for `poll_delayed`, or turns it into a failure.
    pub fn apply(&mut self, event: Event) -> Result<Option<Event>, Failure> {
        let length = event.message().text().len();
        (self.seen, self.seen_bytes) = (self.seen + 1, self.seen_bytes + length);
        let is_cut = match self.fault {
            Fault::CutStream { after_bytes: Some(most) } => self.seen_bytes > most,
            Fault::CutStream { after_bytes: None } => self.seen > 1,
            _ => false,
        };
        if (is_cut || matches!(event, Event::Response(_)))
            && let Some(failure) = self.fault.failure()
        {
            return Err(failure);
        }
        let Some(delay) = self.fault.delay(self.seen == 1, length) else { return Ok(Some(event)) };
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
