//! Keeps our own connection open, checks on it, and tidies up.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::{
    Failure, FailureKind, Upstream,
    backoff::Backoff,
    net::Origin,
    session::{Checkup, Handshake, Session},
};

const TIDY_INTERVAL: Duration = Duration::from_millis(500);
/// However many calls fail, checks come no closer than this.
const CHECK_GAP: Duration = Duration::from_millis(200);
/// How long the breaker remembers a failure after its cooldown.
const GRUDGE: Duration = Duration::from_mins(5);

impl Upstream {
    /// Runs until shutdown.
    pub async fn supervise(self: Arc<Self>) {
        self.supervised.store(true, Relaxed);
        self.context
            .stopping
            .run_until_cancelled(async { tokio::join!(self.stay_connected(), self.tidy(), self.follow_logins()) })
            .await;
        self.supervised.store(false, Relaxed);
    }

    async fn stay_connected(&self) {
        if self.context.credentials.is_personal() {
            return self.watch_reachability().await;
        }
        let mut backoff = Backoff::default();
        loop {
            let started = Instant::now();
            let session = self.connect().await.map(|lease| Arc::clone(&lease));
            let pause = match session {
                Ok(session) => {
                    let connected = Instant::now();
                    self.leave_failed_urls(&session);
                    let tend = async { _ = tokio::join!(self.keep_checking(&session), self.move_back(&session)) };
                    session.until_withdrawn(tend).await;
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
            self.rest(pause).await;
            sleep_until(self.own.not_before().unwrap_or(started)).await;
        }
    }

    /// Callers follow us away from a URL that has failed, now that another works.
    fn leave_failed_urls(&self, own: &Session) {
        let Some(working) = own.route().map(|route| &route.origin) else { return };
        let has_failed = |origin: &Arc<Origin>| !Arc::ptr_eq(origin, working) && origin.recent_failure().is_some();
        let sessions = self.table.sessions().into_iter();
        sessions
            .filter(|session| session.route().is_some_and(|route| has_failed(&route.origin)))
            .for_each(|it| it.retire());
    }

    /// Tries the URLs that come before the one in use, and gives way to one that has worked twice in a row. A session
    /// that holds callers' state stays where it is.
    async fn move_back(&self, own: &Arc<Session>) {
        let context = &self.context;
        let is_in_use = |origin| own.route().is_some_and(|route| Arc::ptr_eq(origin, &route.origin));
        let mut earlier: Vec<_> =
            context.origins.iter().take_while(|it| !is_in_use(it)).map(|it| (it, false)).collect();
        let probe = Handshake { context: context.clone(), caller: None, hello: context.hello.clone() };
        while !earlier.is_empty() && (context.isolates_callers() || !own.is_stateful()) {
            sleep(self.config().health_interval).await;
            for (origin, worked) in &mut earlier {
                let works = probe.works_at(origin).await;
                if std::mem::replace(worked, works) && works {
                    tracing::info!(upstream = &*context.name, url = origin.label, "moving back to an earlier URL");
                    origin.note_recovery();
                    return own.retire();
                }
                origin.note_failure();
            }
        }
    }

    /// Trying a closed port costs nothing, unlike starting a process or being refused a login. A call cuts any pause short.
    fn longest_pause(&self, failure: Option<&Failure>) -> Duration {
        Duration::from_secs(match failure.map(|failure| failure.kind) {
            _ if self.context.is_stdio() => 10,
            Some(FailureKind::Unauthorized | FailureKind::RateLimited { .. }) => 5,
            _ => 1,
        })
    }

    /// Returns whether something cast doubt on the upstream before the pause was over.
    async fn rest(&self, pause: Duration) -> bool {
        timeout(pause, self.context.doubt.notified()).await.is_ok()
    }

    /// Returns once the session is given up.
    async fn keep_checking(&self, session: &Arc<Session>) {
        let (standing, mut backoff, mut failures) = (&self.standing, Backoff::default(), 0);
        let mut pause = self.config().health_interval;
        loop {
            let is_settled = !self.rest(pause).await && failures == 0;
            // An answered call is as good as a check, and a child that is at work may answer nothing else.
            let is_at_work = self.context.is_stdio() && session.router.has_requests();
            if (standing.condition.take_answered() && is_settled) || is_at_work {
                continue;
            }
            let failure = match session.check().await {
                Checkup::Estranged => return session.lose(),
                Checkup::Failed(failure) => failure,
                Checkup::Well => {
                    standing.set(None);
                    (pause, failures, backoff) = (self.config().health_interval, 0, Backoff::default());
                    sleep(CHECK_GAP).await;
                    continue;
                }
            };
            failures += 1;
            pause = backoff.next(self.longest_pause(Some(&failure)));
            // A slow or cut answer can be bad luck.
            let is_certain =
                failures > 1 || matches!(failure.kind, FailureKind::Unreachable | FailureKind::Unauthorized);
            if is_certain && !(self.context.is_stdio() && session.router.has_requests()) {
                tracing::debug!(upstream = &*self.context.name, cause = %failure, "a health check failed");
                if self.context.origins.len() != 1 {
                    return self.abandon(session, &failure.into_outage());
                }
                // The session is kept: it may hold state, and the trouble may be the network's.
                standing.set(Some(failure.into_outage()));
            }
            sleep(CHECK_GAP).await;
            pause = pause.saturating_sub(CHECK_GAP);
        }
    }

    async fn tidy(&self) {
        let config = self.config();
        loop {
            sleep(TIDY_INTERVAL).await;
            let now = Instant::now();
            self.table.sweep(config.idle_timeout);
            if let Some(cutoff) = now.checked_sub(config.breaker.cooldown + GRUDGE) {
                self.standing.breaker.forget_before(cutoff);
            }
        }
    }
}
