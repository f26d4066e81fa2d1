//! Acts out an injected fault with the same failures that report the real ones.
//!
//! A fault never touches health, the breaker or another caller's session, and its delays hold no place under the
//! concurrency limit.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures_util::FutureExt;
use policy::Effect;
use tokio::time::{Sleep, sleep};

use crate::{
    common::{Failure, within},
    model::Event,
};

const INJECTED: &str = "an injected fault";

/// Whether the call still goes to the upstream.
pub(crate) fn lets_run(effect: &Effect) -> bool {
    use Effect::*;
    !matches!(effect, Drop | Timeout | RateLimit { .. } | Status { .. } | Revoke | ToolError { .. })
}

/// The failure that the caller gets in place of a response, if any.
pub(crate) fn failure_of(effect: &Effect) -> Option<Failure> {
    use Effect::*;
    let answer = |status, retry_after| Failure { cause: INJECTED.into(), ..Failure::from_status(status, retry_after) };
    Some(match *effect {
        Drop => Failure::unreachable(INJECTED),
        Status { status, retry_after } => answer(status, retry_after),
        RateLimit { retry_after } => answer(429, Some(retry_after)),
        Revoke => answer(401, None),
        LoseReply | CutStream { .. } => Failure::lost(INJECTED),
        Corrupt => Failure::invalid(INJECTED),
        Timeout | Latency { .. } | ToolError { .. } | SlowStream { .. } | ForgetSession | HideTool => return None,
    })
}

/// How much later a message of `length` bytes comes.
fn delay_of(effect: &Effect, is_first: bool, length: usize) -> Option<Duration> {
    match *effect {
        Effect::Timeout => Some(Duration::MAX),
        Effect::Latency { delay } if is_first => Some(delay),
        Effect::SlowStream { delay, bytes } => {
            Some(delay.saturating_mul(length.div_ceil(bytes.max(1)).try_into().unwrap_or(u32::MAX)))
        }
        _ => None,
    }
}

/// Acts a fault out for a request that has no exchange and an empty result.
pub(crate) async fn act_out(effect: &Effect, timeout: Duration) -> Result<(), Failure> {
    const RESPONSE: &str = r#"{"jsonrpc":"2.0","id":1,"result":{}}"#;
    if let Some(delay) = delay_of(effect, true, RESPONSE.len()) {
        within(timeout, sleep(delay).map(Ok)).await?;
    }
    failure_of(effect).map_or(Ok(()), Err)
}

/// A fault at work on the reply of a call that runs.
pub(crate) struct ReplyFault {
    fault: Effect,
    seen: usize,
    seen_bytes: usize,
    delayed: Option<(Event, Pin<Box<Sleep>>)>,
}

impl ReplyFault {
    pub fn new(fault: Effect) -> Self {
        Self { fault, seen: 0, seen_bytes: 0, delayed: None }
    }

    /// Gives the event back, keeps it for `poll_delayed`, or turns it into a failure.
    pub fn apply(&mut self, event: Event) -> Result<Option<Event>, Failure> {
        let length = event.message().text().len();
        self.seen += 1;
        self.seen_bytes += length;
        let is_cut = match self.fault {
            Effect::CutStream { after_bytes: Some(most) } => self.seen_bytes > most,
            Effect::CutStream { after_bytes: None } => self.seen > 1,
            _ => false,
        };
        if (is_cut || matches!(event, Event::Response(_)))
            && let Some(failure) = failure_of(&self.fault)
        {
            return Err(failure);
        }
        let Some(delay) = delay_of(&self.fault, self.seen == 1, length) else { return Ok(Some(event)) };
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
            Effect::LoseReply => self.seen > 1,
            Effect::Latency { .. } => self.seen > 1 || self.delayed.is_none(),
            _ => true,
        }
    }
}
