//! Finds out what a server speaks, and opens a session with it.

use std::{sync::Arc, time::Duration};

use config::{HttpTransport, Transport};
use mcp::{Revision, rpc};
use parking_lot::Mutex;

use super::{Description, Hello, Lease, Link, Session, listen, within};
use crate::{
    Failure, FailureKind,
    context::Context,
    net::{Origin, Route},
    stdio,
};

const PROBE_TIMEOUT: Duration = Duration::from_secs(15);
/// A 5xx, a dropped connection or silence says nothing about the era, unless that is all the probe ever gets.
const INCONCLUSIVE_PROBES: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Dialect {
    Modern,
    Legacy,
    OldSse,
}

/// What the last handshake found, which the next one tries first.
#[derive(Default)]
pub(crate) struct Verdict(Mutex<Findings>);

#[derive(Clone, Copy, Default)]
struct Findings {
    dialect: Option<Dialect>,
    revision: Option<Revision>,
    inconclusive: u32,
}

impl Verdict {
    pub fn revision(&self) -> Option<Revision> {
        self.0.lock().revision
    }

    pub fn forget(&self) {
        self.0.lock().dialect = None;
    }

    fn dialect(&self) -> Option<Dialect> {
        self.0.lock().dialect
    }

    /// Returns whether to try the older dialects all the same.
    fn note_inconclusive(&self) -> bool {
        let mut findings = self.0.lock();
        findings.inconclusive = findings.inconclusive.saturating_add(1);
        findings.inconclusive >= INCONCLUSIVE_PROBES
    }
}

pub(crate) struct Handshake {
    pub context: Arc<Context>,
    pub caller: Option<Arc<str>>,
    pub hello: Hello,
}

/// A session that is closed again unless its handshake succeeds.
struct Candidate {
    session: Lease,
    accepted: bool,
}

impl Candidate {
    fn accept(mut self) -> Lease {
        self.accepted = true;
        self.session.clone()
    }
}

impl Drop for Candidate {
    fn drop(&mut self) {
        if !self.accepted {
            self.session.close(Failure::stopped(), &[]);
        }
    }
}

impl Handshake {
    pub async fn run(&self) -> Result<Lease, Failure> {
        let candidate = match &self.context.config.transport {
            Transport::Http(http) => self.over_http(http.transport).await?,
            Transport::Stdio(command) => self.with_child(command).await?,
        };
        listen::start(&candidate.session).await;
        let session = candidate.accept();
        let dialect = match session.link {
            Link::OldSse(_) => Dialect::OldSse,
            _ if session.is_modern() => Dialect::Modern,
            _ => Dialect::Legacy,
        };
        *self.context.verdict.0.lock() =
            Findings { dialect: Some(dialect), revision: session.revision(), inconclusive: 0 };
        Ok(session)
    }

    /// Whether a session can be opened at this URL. It is closed again.
    pub async fn works_at(&self, origin: &Arc<Origin>) -> bool {
        let Transport::Http(http) = &self.context.config.transport else { return false };
        self.at_origin(origin, http.transport).await.is_ok()
    }

    fn route(&self, origin: &Arc<Origin>) -> Result<Route, Failure> {
        Ok(Route::new(origin.clone(), self.context.limits, self.context.credentials.of(self.caller.as_deref())?))
    }

    fn candidate(&self, link: Link) -> Candidate {
        let session = Session::new(self.context.clone(), self.caller.clone(), self.hello.clone(), link);
        Candidate { session: Lease::new(session), accepted: false }
    }

    /// Tries the URLs in their order, except that those that failed lately come last.
    async fn over_http(&self, transport: HttpTransport) -> Result<Candidate, Failure> {
        let mut origins: Vec<_> = self.context.origins.iter().collect();
        origins.sort_by_cached_key(|origin| origin.recent_failure());
        let mut first_failure = None;
        for origin in origins {
            match self.at_origin(origin, transport).await {
                Ok(candidate) => return Ok(candidate),
                // One caller's credential says nothing about the URL.
                Err(failure) if failure.kind == FailureKind::Unauthorized && self.context.credentials.is_personal() => {
                    return Err(failure);
                }
                Err(failure) => first_failure.get_or_insert(failure),
            };
            origin.note_failure();
        }
        Err(first_failure.unwrap_or_else(Failure::stopped))
    }

    async fn at_origin(&self, origin: &Arc<Origin>, transport: HttpTransport) -> Result<Candidate, Failure> {
        let Context { config, verdict, .. } = &*self.context;
        let pinned_modern = config.protocol.map(Revision::is_modern);
        let mut dialects = vec![Dialect::Modern, Dialect::Legacy, Dialect::OldSse];
        dialects.retain(|dialect| match dialect {
            Dialect::Modern => transport != HttpTransport::Sse && pinned_modern != Some(false),
            Dialect::Legacy => transport != HttpTransport::Sse && pinned_modern != Some(true),
            Dialect::OldSse => transport != HttpTransport::Streamable && pinned_modern != Some(true),
        });
        let known = verdict.dialect();
        dialects.sort_by_key(|dialect| Some(*dialect) != known);

        let mut refusals: Vec<(Dialect, Failure)> = Vec::new();
        for dialect in dialects {
            let failure = match self.speak(origin, dialect).await {
                Ok(candidate) => return Ok(candidate),
                Err(failure) => failure,
            };
            let go_on = match failure.kind {
                _ if failure.is_refusal() => true,
                FailureKind::Invalid => true,
                FailureKind::Error | FailureKind::Lost | FailureKind::Timeout => match dialect {
                    Dialect::Modern => verdict.note_inconclusive(),
                    Dialect::Legacy => false,
                    Dialect::OldSse => true,
                },
                _ => false,
            };
            if !go_on {
                return Err(failure);
            }
            refusals.push((dialect, failure));
        }
        self.after_refusals(origin, refusals)
    }

    fn after_refusals(&self, origin: &Arc<Origin>, refusals: Vec<(Dialect, Failure)>) -> Result<Candidate, Failure> {
        let lacks_only_discover = |(dialect, failure): &(Dialect, Failure)| {
            *dialect == Dialect::Modern
                && failure.code() == Some(rpc::METHOD_NOT_FOUND)
                && (failure.status == Some(404) || refusals.len() == 1)
        };
        if refusals.iter().any(lacks_only_discover) {
            let candidate = self.candidate(Link::Http(self.route(origin)?));
            candidate.session.agree(Description::assumed());
            return Ok(candidate);
        }
        // The answer to `initialize` is the one most likely to say what is wrong.
        let telling = refusals.into_iter().min_by_key(|(dialect, _)| (*dialect != Dialect::Legacy, *dialect as u8));
        Err(telling.map_or_else(|| Failure::unreachable("`protocol` and `transport` exclude each other"), |it| it.1))
    }

    async fn speak(&self, origin: &Arc<Origin>, dialect: Dialect) -> Result<Candidate, Failure> {
        let (route, timeout) = (self.route(origin)?, self.context.config.timeout);
        let candidate =
            self.candidate(if dialect == Dialect::OldSse { Link::OldSse(route) } else { Link::Http(route) });
        let session = &candidate.session;
        if dialect == Dialect::Modern {
            session.agree(within(timeout.min(PROBE_TIMEOUT), session.discover()).await?);
            return Ok(candidate);
        }
        if dialect == Dialect::OldSse {
            within(timeout.min(PROBE_TIMEOUT), listen::open_old_sse(session)).await?;
        }
        session.confirm(within(timeout, session.initialize()).await?).await?;
        Ok(candidate)
    }

    async fn with_child(&self, command: &config::Stdio) -> Result<Candidate, Failure> {
        let Context { config, verdict, .. } = &*self.context;
        let known = verdict.dialect().map(|dialect| dialect == Dialect::Modern);
        let modern = match config.protocol.map(Revision::is_modern).or(known) {
            Some(modern) => modern,
            None => {
                let candidate = self.spawn(command)?;
                match within(config.start_timeout, candidate.session.detect()).await {
                    Ok(Some(description)) => return candidate.session.confirm(description).await.map(|()| candidate),
                    Ok(None) => true,
                    // Some legacy servers exit or jam on the probe.
                    Err(_) => false,
                }
            }
        };
        let candidate = self.spawn(command)?;
        let session = &candidate.session;
        let greeting = async { if modern { session.discover().await } else { session.initialize().await } };
        let description = match within(config.start_timeout, greeting).await {
            Err(failure) if config.protocol.is_some() && modern && failure.code() == Some(rpc::METHOD_NOT_FOUND) => {
                Description::assumed()
            }
            Err(failure) if config.protocol.is_none() && known.is_some() && failure.is_refusal() => {
                verdict.forget();
                drop(candidate);
                return Box::pin(self.with_child(command)).await;
            }
            outcome => outcome?,
        };
        session.confirm(description).await?;
        Ok(candidate)
    }

    fn spawn(&self, command: &config::Stdio) -> Result<Candidate, Failure> {
        let outbox = Arc::new(stdio::Outbox::default());
        let candidate = self.candidate(Link::Child(outbox.clone()));
        stdio::start(&candidate.session, outbox, command)?;
        Ok(candidate)
    }
}
