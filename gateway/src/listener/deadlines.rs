//! Ends connections that sit idle, send a head too slowly or stop reading.
//!
//! A connection only notes what it is doing, and one sweep per worker does the timing: a request sets no timer.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use config::Limits;
use tokio::task::AbortHandle;

pub(super) const TICK: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Doing {
    ReadingHead = 0,
    Idle = 1,
    Serving = 2,
    WaitingToWrite = 3,
}

/// What a connection is doing, in the low two bits, and above them a count of its changes.
#[derive(Debug, Default)]
pub(super) struct Activity(AtomicU32);

impl Activity {
    pub fn set(&self, doing: Doing) {
        self.0.store((self.0.load(Relaxed) | 3).wrapping_add(1) | doing as u32, Relaxed);
    }

    pub fn get(&self) -> Doing {
        [Doing::ReadingHead, Doing::Idle, Doing::Serving, Doing::WaitingToWrite][self.0.load(Relaxed) as usize & 3]
    }
}

struct Watched {
    activity: Arc<Activity>,
    task: AbortHandle,
    seen: u32,
    since: Instant,
}

#[derive(Default)]
pub(super) struct Deadlines(Vec<Watched>);

impl Deadlines {
    pub fn watch(&mut self, activity: Arc<Activity>, task: AbortHandle) {
        self.0.push(Watched { activity, task, seen: 0, since: Instant::now() });
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn enforce(&mut self, limits: &Limits, draining: bool) {
        let now = Instant::now();
        self.0.retain_mut(|watched| {
            let state = watched.activity.0.load(Relaxed);
            if std::mem::replace(&mut watched.seen, state) != state {
                watched.since = now;
            }
            let allowed = match watched.activity.get() {
                Doing::Idle if draining => Duration::ZERO,
                Doing::ReadingHead if draining => TICK,
                Doing::Idle => limits.idle_timeout,
                Doing::ReadingHead => limits.header_timeout,
                Doing::WaitingToWrite => limits.write_timeout,
                Doing::Serving => Duration::MAX,
            };
            if now - watched.since >= allowed {
                watched.task.abort();
            }
            !watched.task.is_finished()
        });
    }
}
