//! Keeps our own connection open while it is needed, checks on it, and ends callers' idle sessions.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::time::{Instant, sleep, sleep_until};

use super::{
    handshake::Handshake,
    pool::SessionPool,
    session::{CheckOutcome, Session, SessionContext},
};
use crate::{
    common::{Backoff, Failure, FailureKind},
    guards::HealthMonitor,
    net::Origin,
};

const SWEEP_INTERVAL: Duration = Duration::from_millis(500);
/// How long a process that serves no calls is kept after its handshake. Some servers add tools once they have loaded.
const LISTING_LIFETIME: Duration = Duration::from_secs(10);
/// However many calls fail, checks come no closer than this.
const CHECK_GAP: Duration = Duration::from_millis(200);

pub(crate) async fn supervise(pool: &Arc<SessionPool>) {
    let SessionContext { config, health, .. } = &*pool.context;
    let supervisor = Supervisor { pool, config, health, origins: &pool.connector.origins };
    let sweep = async {
        loop {
            sleep(SWEEP_INTERVAL).await;
            pool.table.sweep(config.idle_timeout);
            if pool.context.lists_on_demand() {
                pool.own.retire_after(LISTING_LIFETIME.min(config.idle_timeout));
                pool.connector.copies.observe();
            }
        }
    };
    let check = async {
        if config.is_personal() { supervisor.keep_dialing().await } else { supervisor.stay_connected().await }
    };
    tokio::join!(check, sweep);
}

struct Supervisor<'a> {
    pool: &'a Arc<SessionPool>,
    config: &'a config::Upstream,
    health: &'a HealthMonitor,
    origins: &'a [Arc<Origin>],
}

impl Supervisor<'_> {
    /// The gateway has no credential for a personal upstream, so all that it can ask is whether that takes connections.
    async fn keep_dialing(&self) {
        loop {
            let outage = Origin::reach_any(self.origins).await.err();
            let pause = if outage.is_some() { Duration::from_secs(1) } else { self.config.health_interval };
            self.health.set_outage(outage);
            sleep(CHECK_GAP).await;
            self.health.wait_for_check(pause).await;
        }
    }

    async fn stay_connected(&self) {
        let mut backoff = Backoff::default();
        loop {
            let started = Instant::now();
            let session = self.pool.connect().await.map(|lease| Arc::clone(&lease));
            let pause = match session {
                Ok(session) => {
                    let connected = Instant::now();
                    self.leave_failed_urls(&session);
                    let checks = async { _ = tokio::join!(self.keep_checking(&session), self.move_back(&session)) };
                    session.until_withdrawn(checks).await;
                    if self.pool.context.lists_on_demand() {
                        session.closed().await;
                        if !session.has_crashed() {
                            self.until_start_in_doubt().await;
                            backoff.reset();
                            continue;
                        }
                    }
                    backoff.after(connected.elapsed(), self.longest_pause(session.router.failure().as_ref()))
                }
                Err(failure) => match failure.kind {
                    FailureKind::RateLimited { retry_after: Some(wait) } => {
                        sleep(wait.min(Duration::from_mins(1))).await;
                        Duration::ZERO
                    }
                    _ => backoff.next(self.longest_pause(Some(&failure))),
                },
            };
            self.health.wait_for_check(pause).await;
            sleep_until(self.pool.own.not_before().unwrap_or(started)).await;
        }
    }

    /// Waits, with no process of our own, until there is reason to check that the server still starts.
    async fn until_start_in_doubt(&self) {
        while self.health.is_up() && !self.pool.is_start_in_doubt.swap(false, Relaxed) {
            self.health.wait_for_check(self.config.health_interval).await;
        }
    }

    /// Retires callers' sessions at URLs that have failed, now that another works.
    fn leave_failed_urls(&self, own: &Session) {
        let Some(working) = own.route().map(|route| &route.origin) else { return };
        let has_failed = |origin: &Arc<Origin>| !Arc::ptr_eq(origin, working) && origin.recent_failure().is_some();
        let sessions = self.pool.table.sessions().into_iter();
        sessions
            .filter(|session| session.route().is_some_and(|route| has_failed(&route.origin)))
            .for_each(|it| it.retire());
    }

    /// Tries the URLs that come before the one in use, and gives way to one that has worked twice in a row. A session
    /// that holds callers' state stays where it is.
    async fn move_back(&self, own: &Arc<Session>) {
        let is_in_use = |origin| own.route().is_some_and(|route| Arc::ptr_eq(origin, &route.origin));
        let mut earlier: Vec<_> = self.origins.iter().take_while(|it| !is_in_use(it)).map(|it| (it, false)).collect();
        let probe = Handshake { connector: &self.pool.connector, caller: None, identity: &own.identity };
        while !earlier.is_empty() && (own.context.isolates_callers() || !own.is_stateful()) {
            sleep(self.config.health_interval).await;
            for (origin, worked) in &mut earlier {
                let works = probe.works_at(origin).await;
                if std::mem::replace(worked, works) && works {
                    tracing::info!(upstream = &*self.config.name, url = origin.label, "moving back to an earlier URL");
                    origin.note_recovery();
                    return own.retire();
                }
                origin.note_failure();
            }
        }
    }

    /// Trying a closed port costs nothing, unlike starting a process or being refused a login. A call cuts any pause
    /// short.
    fn longest_pause(&self, failure: Option<&Failure>) -> Duration {
        Duration::from_secs(match failure.map(|failure| failure.kind) {
            _ if self.origins.is_empty() => 10,
            Some(FailureKind::Unauthorized | FailureKind::RateLimited { .. }) => 5,
            _ => 1,
        })
    }

    /// Returns once the session is given up.
    async fn keep_checking(&self, session: &Arc<Session>) {
        let mut backoff = Backoff::default();
        let mut failures = 0;
        let mut pause = self.config.health_interval;
        loop {
            let is_settled = !self.health.wait_for_check(pause).await && failures == 0;
            // An answered call is as good as a check, and a child that is at work may answer nothing else.
            let is_at_work = self.origins.is_empty() && session.router.has_requests();
            if (self.health.take_answered() && is_settled) || is_at_work {
                continue;
            }
            let failure = match session.check().await {
                // A process that has been listed is ended just as its first check is due.
                CheckOutcome::SessionLost if session.is_withdrawn() => return,
                CheckOutcome::SessionLost => {
                    tracing::info!(
                        upstream = &*self.config.name,
                        "reconnecting, as the server has forgotten the session"
                    );
                    return session.lose();
                }
                CheckOutcome::Failed(failure) => failure,
                CheckOutcome::Healthy => {
                    self.health.set_outage(None);
                    pause = self.config.health_interval;
                    failures = 0;
                    backoff.reset();
                    sleep(CHECK_GAP).await;
                    continue;
                }
            };
            failures += 1;
            pause = backoff.next(self.longest_pause(Some(&failure)));
            // A slow or cut answer may be a one-off.
            let is_certain =
                failures > 1 || matches!(failure.kind, FailureKind::Unreachable | FailureKind::Unauthorized);
            if is_certain && !(self.origins.is_empty() && session.router.has_requests()) {
                if self.origins.len() != 1 {
                    let remedy = if self.origins.is_empty() { "restarting a child process" } else { "reconnecting" };
                    tracing::warn!(upstream = &*self.config.name, cause = %failure, "{remedy} after failed health checks");
                    return session.abandon(&failure.into_outage());
                }
                // The session is kept: it may hold state, and the trouble may be the network's.
                self.health.set_outage(Some(failure.into_outage()));
            }
            sleep(CHECK_GAP).await;
            pause = pause.saturating_sub(CHECK_GAP);
        }
    }
}
