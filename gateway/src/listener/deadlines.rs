//! Ends connections that sit idle, send a head too slowly or stop reading.
//!
//! A connection only notes what it is doing, and one sweep per worker does the timing: a request sets no timer.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use config::Limits;
use tokio::task::AbortHandle;

pub(super) const TICK: Duration = Duration::from_millis(250);
/// How long a replica that is stopping leaves an idle connection for its balancer to close. Were we to close it, a call
/// could be on its way, and the balancer could not tell that it did not run. `deploy/nginx.conf` stays under this.
const BALANCER_CLOSES_WITHIN: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Doing {
    ReadingHead = 0,
    Idle = 1,
    Serving = 2,
    WaitingToWrite = 3,
}

#[derive(Debug, Default)]
pub(super) struct Activity {
    /// What the connection is doing, in the low two bits, and above them a count of its changes.
    state: AtomicU32,
    is_http2: AtomicBool,
    streams: AtomicU32,
}

impl Activity {
    pub fn set(&self, doing: Doing) {
        self.state.store((self.state.load(Relaxed) | 3).wrapping_add(1) | doing as u32, Relaxed);
    }

    pub fn get(&self) -> Doing {
        [Doing::ReadingHead, Doing::Idle, Doing::Serving, Doing::WaitingToWrite][self.state.load(Relaxed) as usize & 3]
    }

    pub fn start_http2(&self) {
        self.is_http2.store(true, Relaxed);
        self.set(Doing::Serving);
    }

    pub fn open_stream(&self) -> OpenStream<'_> {
        self.streams.fetch_add(1, Relaxed);
        OpenStream(self)
    }

    fn is_between_streams(&self) -> bool {
        self.is_http2.load(Relaxed) && self.streams.load(Relaxed) == 0
    }
}

/// A request on an HTTP/2 connection.
pub(super) struct OpenStream<'a>(&'a Activity);

impl Drop for OpenStream<'_> {
    fn drop(&mut self) {
        self.0.streams.fetch_sub(1, Relaxed);
        // Starts the clock again, which leaves time to send the end of the reply.
        self.0.set(self.0.get());
    }
}

struct Watched {
    activity: Arc<Activity>,
    task: AbortHandle,
    seen: u32,
    since: Instant,
}

#[derive(Default)]
pub(super) struct Deadlines {
    watched: Vec<Watched>,
    draining: bool,
    /// For an idle connection, once draining.
    grace: Duration,
}

impl Deadlines {
    pub fn new(is_replica: bool) -> Self {
        Self { grace: if is_replica { BALANCER_CLOSES_WITHIN } else { Duration::ZERO }, ..Self::default() }
    }

    pub fn watch(&mut self, activity: Arc<Activity>, task: AbortHandle) {
        self.watched.push(Watched { activity, task, seen: 0, since: Instant::now() });
    }

    pub fn is_empty(&self) -> bool {
        self.watched.is_empty()
    }

    pub fn enforce(&mut self, limits: &Limits, draining: bool) {
        let now = Instant::now();
        // A request may be on its way when draining begins, so the short deadlines count from then.
        let began = draining && !std::mem::replace(&mut self.draining, true);
        self.watched.retain_mut(|watched| {
            let state = watched.activity.state.load(Relaxed);
            if std::mem::replace(&mut watched.seen, state) != state || began {
                watched.since = now;
            }
            let allowed = match watched.activity.get() {
                Doing::Idle if draining => self.grace,
                Doing::ReadingHead if draining => self.grace.max(TICK),
                // pingora would wait for an answer to its GOAWAY, which a client that is not reading never sends.
                Doing::Serving if draining && watched.activity.is_between_streams() => 2 * TICK,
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
