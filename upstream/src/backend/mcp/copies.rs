//! The running copies of one stdio server, and when another may start.
//!
//! Many servers hold a lock or a port, so that a second copy fails or ends the first. Until two callers' copies have
//! run side by side, no copy starts while one is still exiting, and the gateway's own never runs beside a caller's.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::session::Session;
use crate::common::{Failure, STABLE};

/// How long the gateway's own copy must go unused to count as done with listing.
const QUIET: Duration = Duration::from_millis(100);
/// The longest that a caller waits for that.
const LISTING_PATIENCE: Duration = Duration::from_secs(10);
const CONFLICT: &str =
    r#"a copy of it failed while another was running; if it allows only one, it needs `isolation = "shared"`"#;

pub(crate) struct Copies(Mutex<State>);

#[derive(Default)]
struct State {
    running: Vec<Arc<Entry>>,
    /// Whether two callers' copies have run side by side for a while.
    can_coexist: bool,
    /// How a copy failed beside another, if none has started since.
    conflict: Option<String>,
}

struct Entry {
    session: Arc<Session>,
    started: Instant,
    reaped: CancellationToken,
}

/// Counts a process as running until it is dropped.
pub(crate) struct Registration {
    pub copies: Arc<Copies>,
    entry: Arc<Entry>,
}

impl Copies {
    /// A personal upstream's copies have to run side by side, and one fails for reasons of its caller's.
    pub fn new(config: &config::Upstream) -> Arc<Self> {
        Arc::new(Self(State { can_coexist: config.is_personal(), ..State::default() }.into()))
    }

    /// Waits until a process for `session` may start. The gateway's own copy is ended to make way for a caller's, and
    /// waits for as long as a caller's runs.
    pub async fn register(self: &Arc<Self>, session: &Arc<Session>) -> Registration {
        loop {
            let obstacle = {
                let mut state = self.0.lock();
                let Some(obstacle) = state.obstacle_to(session) else {
                    let reaped = CancellationToken::new();
                    let entry = Arc::new(Entry { session: session.clone(), started: Instant::now(), reaped });
                    state.running.push(entry.clone());
                    return Registration { copies: self.clone(), entry };
                };
                obstacle
            };
            if obstacle.session.owner.is_none() {
                obstacle.reaped.run_until_cancelled(close_after_listing(&obstacle.session)).await;
            }
            obstacle.reaped.cancelled().await;
        }
    }

    /// Whether a caller's copy is in service.
    pub fn has_callers(&self) -> bool {
        self.0.lock().callers().next().is_some()
    }

    /// Notes whether the server has shown that it allows several copies.
    pub fn observe(&self) {
        let mut state = self.0.lock();
        if state.callers().filter(|entry| entry.started.elapsed() >= STABLE).count() > 1 {
            state.can_coexist = true;
        }
    }

    /// Names `isolation` in the failure of a copy that has ended, if another copy may be the reason.
    pub fn explain(&self, failure: Failure) -> Failure {
        let mut state = self.0.lock();
        if state.can_coexist || state.callers().next().is_none() {
            return failure;
        }
        let failure = Failure { summary: CONFLICT.into(), ..failure };
        state.conflict = Some(failure.to_string());
        failure
    }

    pub fn clear_conflict(&self) {
        self.0.lock().conflict = None;
    }

    /// Why a further caller is likely to fail, for operators.
    pub fn conflict(&self) -> Option<String> {
        let state = self.0.lock();
        state.callers().next().and(state.conflict.clone())
    }
}

impl State {
    fn callers(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.running.iter().filter(|entry| entry.session.owner.is_some() && !entry.session.is_withdrawn())
    }

    /// A process that must be gone before one for `session` starts.
    fn obstacle_to(&self, session: &Session) -> Option<Arc<Entry>> {
        let is_own = session.owner.is_none();
        // A copy beside another caller's cannot be avoided, so waiting would gain nothing.
        if self.can_coexist || (!is_own && self.callers().next().is_some()) {
            return None;
        }
        let must_be_alone = |other: &Session| session.context.lists_on_demand() && (is_own || other.owner.is_none());
        self.running.iter().find(|entry| entry.session.is_closed() || must_be_alone(&entry.session)).cloned()
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.copies.0.lock().running.retain(|entry| !Arc::ptr_eq(entry, &self.entry));
        self.entry.reaped.cancel();
    }
}

/// Closes the gateway's own session once its handshake is over and its lists have been fetched.
async fn close_after_listing(own: &Arc<Session>) {
    while own.revision().is_none() {
        sleep(QUIET).await;
    }
    let unused = async {
        while own.take_used() {
            sleep(QUIET).await;
        }
    };
    _ = timeout(LISTING_PATIENCE, unused).await;
    own.close(Failure::stopped(), &[]);
}
