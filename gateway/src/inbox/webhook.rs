//! Delivers a notice, for as long as its request waits for a decision.

use std::time::Duration;

use approvals::{Notice, Request, State};
use http::HeaderName;
use jiff::Timestamp;
use upstream::oauth::{OAuthError, Web};

use super::{Event, Inbox};

/// Attempts that are under way together, so that a receiver which hangs holds few sockets.
pub(super) const AT_ONCE: usize = 4;
const ATTEMPTS: u32 = 12;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_mins(5);

impl Inbox {
    pub(super) async fn deliver(&self, request: &Request, notice: &Notice) {
        let approval = request.id.as_str();
        let mut pause = FIRST_PAUSE;
        for attempt in 1..=ATTEMPTS {
            let Err(cause) = self.attempt(notice).await else { return };
            if attempt == ATTEMPTS || !cause.may_pass() {
                self.count(Event::NoticeLost);
                return tracing::error!(approval, %cause, "`approvals.webhook` was not told of a request");
            }
            if attempt == 1 {
                tracing::warn!(approval, %cause, "`approvals.webhook` failed, and will be tried again");
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
            match self.approvals.request(approval).await {
                Ok(Request { state: State::Pending, .. }) | Err(approvals::Error::Store(_)) => {}
                _ => return,
            }
        }
    }

    /// Reads the settings anew, so that a corrected URL gets the notices that are still being tried.
    async fn attempt(&self, notice: &Notice) -> Result<(), OAuthError> {
        let _place = self.sending.acquire().await;
        let config = self.changes.snapshots.config();
        let Some(url) = &config.approvals.webhook else { return Ok(()) };
        let secret = approvals::webhook_secret(&config).map_err(|error| OAuthError::Unavailable(error.to_string()))?;
        let headers = notice.headers(&secret, Timestamp::now()).into_iter();
        let headers = headers.filter_map(|(name, value)| Some((HeaderName::from_static(name), value.try_into().ok()?)));
        Web::new(url.expose(), None).deliver(url.expose(), headers.collect(), notice.body.clone().into()).await
    }
}
