//! Whether an upstream is up.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::SystemTime,
};

use parking_lot::Mutex;

use crate::{Failure, FailureKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Connecting,
    Ready,
    Unreachable,
    Unauthorized,
}

impl Status {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Connecting => "connecting",
            Self::Ready => "ready",
            Self::Unreachable => "unreachable",
            Self::Unauthorized => "unauthorized",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Health {
    pub status: Status,
    pub since: SystemTime,
    /// Why it is down, for operators.
    pub cause: Option<String>,
    /// What it last spoke.
    pub revision: Option<mcp::Revision>,
    /// In flight.
    pub calls: usize,
    pub queued: usize,
    /// Callers' own sessions or children.
    pub sessions: usize,
}

/// The state behind [`Health`]. A call to a healthy upstream only reads it.
pub(crate) struct Condition {
    down: AtomicBool,
    /// Whether a call was answered since the last health check.
    answered: AtomicBool,
    state: Mutex<State>,
}

#[derive(Clone)]
pub(crate) struct State {
    pub status: Status,
    pub since: SystemTime,
    pub outage: Option<Failure>,
}

impl Condition {
    pub fn new() -> Self {
        let state = State { status: Status::Connecting, since: SystemTime::now(), outage: None };
        Self { down: AtomicBool::new(false), answered: AtomicBool::new(false), state: Mutex::new(state) }
    }

    pub fn state(&self) -> State {
        self.state.lock().clone()
    }

    pub fn status(&self) -> Status {
        self.state.lock().status
    }

    pub fn outage(&self) -> Option<Failure> {
        if self.down.load(Relaxed) { self.state.lock().outage.clone() } else { None }
    }

    /// Returns the status if it has changed.
    pub fn set(&self, outage: Option<Failure>) -> Option<Status> {
        let status = match outage.as_ref().map(|outage| outage.kind) {
            None => Status::Ready,
            Some(FailureKind::Unauthorized) => Status::Unauthorized,
            Some(_) => Status::Unreachable,
        };
        let mut state = self.state.lock();
        self.down.store(outage.is_some(), Relaxed);
        state.outage = outage;
        (state.status != status).then(|| {
            (state.status, state.since) = (status, SystemTime::now());
            status
        })
    }

    pub fn note_answer(&self) {
        if !self.answered.load(Relaxed) {
            self.answered.store(true, Relaxed);
        }
    }

    pub fn take_answered(&self) -> bool {
        self.answered.swap(false, Relaxed)
    }
}
