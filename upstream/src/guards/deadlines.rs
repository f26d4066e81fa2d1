//! A call's two time limits, `timeout` and `deadline`, on one timer.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::time::{Instant, Sleep, sleep_until};

use crate::common::Failure;

pub(crate) struct Deadlines {
    pub started: Instant,
    progressed: Instant,
    timeout: Duration,
    deadline: Duration,
    timer: Option<Pin<Box<Sleep>>>,
}

impl Deadlines {
    /// The longest that the timer sleeps. Whatever moves a limit, or ends all calls, is seen at the next tick and so
    /// needs no waker of its own.
    const TICK: Duration = Duration::from_secs(1);

    pub fn new(config: &config::Upstream, started: Instant) -> Self {
        Self { started, progressed: started, timeout: config.timeout, deadline: config.deadline, timer: None }
    }

    /// Starts the idle timeout afresh from `at`.
    pub fn progress(&mut self, at: Instant) {
        self.progressed = self.progressed.max(at);
    }

    /// For a request that the upstream is meant to leave unanswered until something happens.
    pub fn allow_silence(&mut self) {
        self.timeout = self.deadline;
    }

    pub fn stop(&mut self) {
        self.timer = None;
    }

    pub fn check_deadline(&self, now: Instant) -> Result<(), Failure> {
        if now < self.started + self.deadline { Ok(()) } else { Err(Failure::timeout(self.deadline)) }
    }

    /// Ready at each tick, with a failure once a limit has passed. `last_waiting` gives the last time, if any, at which
    /// the upstream was waiting for us.
    pub fn poll_tick(
        &mut self,
        cx: &mut Context<'_>,
        last_waiting: impl FnOnce() -> Option<Instant>,
    ) -> Poll<Result<(), Failure>> {
        let first = self.next_tick(self.progressed);
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep_until(first)));
        // A task that a chatty upstream keeps busy has no budget left to poll its timer with.
        ready!(Pin::new(&mut tokio::task::coop::unconstrained(timer)).poll(cx));
        let now = Instant::now();
        self.check_deadline(now)?;
        self.progress(last_waiting().unwrap_or(self.progressed));
        if now >= self.progressed + self.timeout {
            return Poll::Ready(Err(Failure::timeout(self.timeout)));
        }
        let next = self.next_tick(now);
        if let Some(timer) = &mut self.timer {
            timer.as_mut().reset(next);
        }
        Poll::Ready(Ok(()))
    }

    fn next_tick(&self, now: Instant) -> Instant {
        (now + Self::TICK).min(self.progressed + self.timeout).min(self.started + self.deadline)
    }
}
