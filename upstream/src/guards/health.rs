//! Whether an upstream is up.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::breaker::Breaker;
use crate::{
    common::{Failure, FailureKind},
    model::{Notice, NoticeSink},
};

/// Whether an upstream takes calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Connecting,
    Ready,
    Unreachable,
    Unauthorized,
}

impl Status {
    /// The name in the admin API and in metrics.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Connecting => "connecting",
            Self::Ready => "ready",
            Self::Unreachable => "unreachable",
            Self::Unauthorized => "unauthorized",
        }
    }
}

/// An upstream's status and load, for operators.
#[derive(Clone, Debug)]
pub struct Health {
    pub status: Status,
    pub since: SystemTime,
    /// Why it is down, or else why it turns some callers away. For operators.
    pub cause: Option<String>,
    /// The revision that the last handshake agreed on.
    pub revision: Option<mcp::Revision>,
    /// Calls in flight.
    pub calls: usize,
    pub queued: usize,
    /// Callers' own sessions or children.
    pub sessions: usize,
}

/// Collects what calls and a backend's checks show of an upstream. A call to a healthy upstream only reads it.
pub(crate) struct HealthMonitor {
    pub breaker: Breaker,
    /// Whether something runs checks. Otherwise only a call could find that an outage is over, so calls pass.
    pub is_supervised: AtomicBool,
    /// Keeps status changes out of the log, where a connection test's would pass for those of the upstream in service.
    pub is_muted: AtomicBool,
    name: Arc<str>,
    on_notice: NoticeSink,
    state: Mutex<State>,
    is_down: AtomicBool,
    was_answered: AtomicBool,
    check_requested: Notify,
}

struct State {
    status: Status,
    since: SystemTime,
    outage: Option<Failure>,
}

impl HealthMonitor {
    pub fn new(config: &config::Upstream, on_notice: NoticeSink) -> Self {
        Self {
            breaker: Breaker::new(config.breaker),
            is_supervised: false.into(),
            is_muted: false.into(),
            name: config.name.clone(),
            on_notice,
            state: Mutex::new(State { status: Status::Connecting, since: SystemTime::now(), outage: None }),
            is_down: false.into(),
            was_answered: false.into(),
            check_requested: Notify::new(),
        }
    }

    pub fn status(&self) -> Status {
        self.state.lock().status
    }

    /// The status and its cause, with the figures left at zero.
    pub fn report(&self) -> Health {
        let State { status, since, ref outage } = *self.state.lock();
        let cause_of = |it: &Failure| if it.cause.is_empty() { it.summary.to_string() } else { it.cause.clone() };
        Health { status, since, cause: outage.as_ref().map(cause_of), revision: None, calls: 0, queued: 0, sessions: 0 }
    }

    pub fn is_up(&self) -> bool {
        !self.is_down.load(Relaxed)
    }

    /// Refuses at once while the upstream is known to be down, and asks for another check.
    pub fn require_up(&self) -> Result<(), Failure> {
        if self.is_up() || !self.is_supervised.load(Relaxed) {
            return Ok(());
        }
        self.request_check();
        self.state.lock().outage.clone().map_or(Ok(()), Err)
    }

    /// Takes the outcome of a handshake or check. Returns whether the status changed, which also sends a notice.
    pub fn set_outage(&self, outage: Option<Failure>) -> bool {
        let status = match outage.as_ref().map(|outage| outage.kind) {
            None => Status::Ready,
            Some(FailureKind::Unauthorized) => Status::Unauthorized,
            Some(_) => Status::Unreachable,
        };
        let cause = outage.as_ref().map(ToString::to_string);
        let mut state = self.state.lock();
        self.is_down.store(outage.is_some(), Relaxed);
        state.outage = outage;
        if std::mem::replace(&mut state.status, status) == status {
            return false;
        }
        state.since = SystemTime::now();
        drop(state);
        match cause {
            _ if self.is_muted.load(Relaxed) => {}
            Some(cause) => {
                tracing::warn!(upstream = &*self.name, status = status.as_str(), cause, "an upstream is down")
            }
            None => tracing::info!(upstream = &*self.name, "an upstream is ready"),
        }
        if status == Status::Ready {
            self.breaker.forget_before(Instant::now());
        }
        (self.on_notice)(Notice::Stale { owner: None });
        true
    }

    pub fn call_answered(&self, caller: &str) {
        self.breaker.succeeded(caller);
        if !self.was_answered.load(Relaxed) {
            self.was_answered.store(true, Relaxed);
        }
    }

    pub fn call_failed(&self, caller: &Arc<str>, failure: &Failure, started: Instant) {
        let counts = match failure.kind {
            FailureKind::Timeout => true,
            // One crash is one failure, however many calls it takes with it.
            FailureKind::Lost => !self.breaker.has_counted_since(caller, started),
            FailureKind::Error => !failure.is_refusal(),
            _ => false,
        };
        let is_open = counts && self.breaker.failed(caller, Instant::now());
        if is_open || matches!(failure.kind, FailureKind::Unreachable | FailureKind::Unauthorized | FailureKind::Lost) {
            self.request_check();
        }
    }

    /// Whether a call was answered since this was last asked.
    pub fn take_answered(&self) -> bool {
        self.was_answered.swap(false, Relaxed)
    }

    /// Cuts the pause before the next check short.
    pub fn request_check(&self) {
        self.check_requested.notify_one();
    }

    /// Waits for `pause`, or until a check is requested. Returns whether one was.
    pub async fn wait_for_check(&self, pause: Duration) -> bool {
        tokio::time::timeout(pause, self.check_requested.notified()).await.is_ok()
    }
}
