//! Ends connections that sit idle, send a head too slowly or stop reading.
//!
//! A connection only notes what it is doing, and one sweep per worker does the timing: a request sets no timer.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use config::Limits;
use tokio::task::AbortHandle;

use crate::web::{Activity, ConnectionState};

pub(super) const TICK: Duration = Duration::from_millis(250);
/// How long a replica that is stopping leaves an idle connection for its balancer to close. Were we to close it, a call
/// could be on its way, and the balancer could not tell that it did not run. `deploy/nginx.conf` stays under this.
const BALANCER_CLOSES_WITHIN: Duration = Duration::from_secs(5);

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
    /// How long an idle connection is left open once draining has begun.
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
            let state = watched.activity.version();
            if std::mem::replace(&mut watched.seen, state) != state || began {
                watched.since = now;
            }
            let allowed = match watched.activity.get() {
                ConnectionState::Idle if draining => self.grace,
                ConnectionState::ReadingHead if draining => self.grace.max(TICK),
                // pingora would wait for an answer to its GOAWAY, which a client that is not reading never sends.
                ConnectionState::Serving if draining && watched.activity.is_between_streams() => 2 * TICK,
                ConnectionState::Idle => limits.idle_timeout,
                ConnectionState::ReadingHead => limits.header_timeout,
                ConnectionState::WaitingToWrite => limits.write_timeout,
                ConnectionState::Serving => Duration::MAX,
            };
            if now - watched.since >= allowed {
                watched.task.abort();
            }
            !watched.task.is_finished()
        });
    }
}
