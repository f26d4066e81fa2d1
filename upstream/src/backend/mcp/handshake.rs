//! Finds out what a server speaks, and opens a session with it.

use std::{sync::Arc, time::Duration};

use config::{HttpTransport, Transport};
use mcp::{Revision, rpc};
use parking_lot::Mutex;

use super::{
    child::start_child,
    http::Route,
    session::{ClientIdentity, Lease, Link, Session, SessionContext},
    stdio::{Outbox, StderrTail},
};
use crate::{
    common::{Failure, FailureKind, SetupError, within},
    model::Description,
    net::Origin,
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

/// Opens sessions with one server, and remembers what it speaks.
pub(crate) struct Connector {
    pub context: Arc<SessionContext>,
    /// One for each URL; none for a child process.
    pub origins: Vec<Arc<Origin>>,
    /// The standard error of the child that was started last.
    pub last_child: Mutex<Option<StderrTail>>,
    detected: Mutex<Detected>,
}

/// What the last handshake found, which the next one tries first.
#[derive(Default)]
struct Detected {
    dialect: Option<Dialect>,
    revision: Option<Revision>,
    inconclusive: u32,
}

impl Connector {
    pub fn new(context: Arc<SessionContext>) -> Result<Self, SetupError> {
        let origins = match &context.config.transport {
            Transport::Http(http) => Origin::all(http, context.config.connect_timeout)?,
            Transport::Stdio(_) => Vec::new(),
        };
        Ok(Self { context, origins, last_child: Mutex::default(), detected: Mutex::default() })
    }

    pub fn revision(&self) -> Option<Revision> {
        self.detected.lock().revision
    }

    /// Returns whether to try the older dialects all the same.
    fn note_inconclusive(&self) -> bool {
        let mut detected = self.detected.lock();
        detected.inconclusive = detected.inconclusive.saturating_add(1);
        detected.inconclusive >= INCONCLUSIVE_PROBES
    }
}

pub(crate) struct Handshake<'a> {
    pub connector: &'a Connector,
    /// `None` for our own connection.
    pub caller: Option<&'a Arc<str>>,
    pub identity: &'a ClientIdentity,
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

impl Handshake<'_> {
    pub async fn run(&self) -> Result<Lease, Failure> {
        let candidate = match &self.connector.context.config.transport {
            Transport::Http(http) => self.over_http(http.transport).await?,
            Transport::Stdio(command) => self.with_child(command).await?,
        };
        candidate.session.start_listening().await;
        let session = candidate.accept();
        let dialect = match session.link {
            Link::OldSse(_) => Dialect::OldSse,
            _ if session.is_modern() => Dialect::Modern,
            _ => Dialect::Legacy,
        };
        *self.connector.detected.lock() =
            Detected { dialect: Some(dialect), revision: session.revision(), inconclusive: 0 };
        Ok(session)
    }

    /// Whether a session can be opened at this URL. It is closed again.
    pub async fn works_at(&self, origin: &Arc<Origin>) -> bool {
        let Transport::Http(http) = &self.connector.context.config.transport else { return false };
        self.at_origin(origin, http.transport).await.is_ok()
    }

    fn route(&self, origin: &Arc<Origin>) -> Result<Route, Failure> {
        let SessionContext { limits, credentials, client, .. } = &*self.connector.context;
        let mut route = Route::new(origin.clone(), *limits, credentials.of(self.caller.map(|caller| &**caller))?);
        route.quirks = client.as_ref().map(|client| client.quirks.clone()).unwrap_or_default();
        Ok(route)
    }

    fn candidate(&self, link: Link) -> Candidate {
        let session = Session::new(self.connector.context.clone(), self.caller.cloned(), self.identity.clone(), link);
        Candidate { session: Lease::new(session), accepted: false }
    }

    /// Tries the URLs in their order, except that those that failed lately come last.
    async fn over_http(&self, transport: HttpTransport) -> Result<Candidate, Failure> {
        let mut origins: Vec<_> = self.connector.origins.iter().collect();
        origins.sort_by_cached_key(|origin| origin.recent_failure());
        let mut first_failure = None;
        for origin in origins {
            match self.at_origin(origin, transport).await {
                Ok(candidate) => return Ok(candidate),
                // One caller's credential says nothing about the URL.
                Err(failure)
                    if failure.kind == FailureKind::Unauthorized && self.connector.context.config.is_personal() =>
                {
                    return Err(failure);
                }
                Err(failure) => first_failure.get_or_insert(failure),
            };
            origin.note_failure();
        }
        Err(first_failure.unwrap_or_else(Failure::stopped))
    }

    async fn at_origin(&self, origin: &Arc<Origin>, transport: HttpTransport) -> Result<Candidate, Failure> {
        let config = &self.connector.context.config;
        let pinned_modern = config.protocol.map(Revision::is_modern);
        let mut dialects = vec![Dialect::Modern, Dialect::Legacy, Dialect::OldSse];
        dialects.retain(|dialect| match dialect {
            Dialect::Modern => transport != HttpTransport::Sse && pinned_modern != Some(false),
            Dialect::Legacy => transport != HttpTransport::Sse && pinned_modern != Some(true),
            Dialect::OldSse => transport != HttpTransport::Streamable && pinned_modern != Some(true),
        });
        let known = self.connector.detected.lock().dialect;
        dialects.sort_by_key(|dialect| Some(*dialect) != known);

        let mut refusals: Vec<(Dialect, Failure)> = Vec::new();
        for dialect in dialects {
            let failure = match self.try_dialect(origin, dialect).await {
                Ok(candidate) => return Ok(candidate),
                Err(failure) => failure,
            };
            let go_on = match failure.kind {
                _ if failure.is_refusal() => true,
                FailureKind::Invalid => true,
                FailureKind::Error | FailureKind::Lost | FailureKind::Timeout => match dialect {
                    Dialect::Modern => self.connector.note_inconclusive(),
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
        let most_useful = refusals.into_iter().min_by_key(|(dialect, _)| (*dialect != Dialect::Legacy, *dialect as u8));
        Err(most_useful
            .map_or_else(|| Failure::unreachable("`protocol` and `transport` exclude each other"), |it| it.1))
    }

    async fn try_dialect(&self, origin: &Arc<Origin>, dialect: Dialect) -> Result<Candidate, Failure> {
        let route = self.route(origin)?;
        let timeout = self.connector.context.config.timeout;
        let candidate =
            self.candidate(if dialect == Dialect::OldSse { Link::OldSse(route) } else { Link::Http(route) });
        let session = &candidate.session;
        if dialect == Dialect::Modern {
            session.agree(within(timeout.min(PROBE_TIMEOUT), session.discover()).await?);
            return Ok(candidate);
        }
        if dialect == Dialect::OldSse {
            within(timeout.min(PROBE_TIMEOUT), session.open_old_sse()).await?;
        }
        session.confirm(within(timeout, session.initialize()).await?).await?;
        Ok(candidate)
    }

    async fn with_child(&self, command: &config::Stdio) -> Result<Candidate, Failure> {
        let config = &self.connector.context.config;
        let known = self.connector.detected.lock().dialect.map(|dialect| dialect == Dialect::Modern);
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
        let handshake = async { if modern { session.discover().await } else { session.initialize().await } };
        let description = match within(config.start_timeout, handshake).await {
            Err(failure) if config.protocol.is_some() && modern && failure.code() == Some(rpc::METHOD_NOT_FOUND) => {
                Description::assumed()
            }
            Err(failure) if config.protocol.is_none() && known.is_some() && failure.is_refusal() => {
                self.connector.detected.lock().dialect = None;
                drop(candidate);
                return Box::pin(self.with_child(command)).await;
            }
            outcome => outcome?,
        };
        session.confirm(description).await?;
        Ok(candidate)
    }

    fn spawn(&self, command: &config::Stdio) -> Result<Candidate, Failure> {
        let outbox = Arc::new(Outbox::default());
        let candidate = self.candidate(Link::Child(outbox.clone()));
        *self.connector.last_child.lock() = Some(start_child(&candidate.session, outbox, command)?);
        Ok(candidate)
    }
}
