//! Finds out what a server speaks, and opens a session with it.

use std::{
    fmt::Display,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use config::{HttpTransport, Transport};
use mcp::{ClientInfo, Revision, rpc};

use super::{
    child::start_child,
    connector::{Connector, Dialect},
    http::Route,
    session::{ClientIdentity, Lease, Link, Session, SessionContext, step_down},
    stdio::Outbox,
};
use crate::{
    common::{Failure, FailureKind, within},
    credentials::Credential,
    model::Description,
    net::Origin,
};

const PROBE_TIMEOUT: Duration = Duration::from_secs(15);
/// The limit for a second probe, which goes to a server that has just answered something else.
const SECOND_PROBE_TIMEOUT: Duration = Duration::from_secs(2);

const ONE_SESSION: &str =
    r#"it refused a session beside the gateway's own; if it allows only one, it needs `isolation = "shared"`"#;

/// What a new session is carried by.
#[derive(Clone, Copy)]
enum Carrier<'a> {
    Http(&'a Arc<Origin>),
    OldSse(&'a Arc<Origin>),
    Child(&'a config::Stdio),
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
        let mut candidate = self.connect().await?;
        if self.connector.forget_if_changed(&candidate.session) {
            drop(candidate);
            candidate = self.connect().await?;
        }
        candidate.session.start_listening().await;
        let session = candidate.accept();
        let mut detected = self.connector.detected.lock();
        detected.revision = session.revision();
        detected.dialect = Some(match session.link {
            Link::OldSse(_) => Dialect::OldSse,
            _ if session.is_modern() => Dialect::Modern,
            _ => Dialect::Legacy,
        });
        Ok(session)
    }

    async fn connect(&self) -> Result<Candidate, Failure> {
        let copies = &self.connector.copies;
        match &self.connector.context.config.transport {
            Transport::Http(http) => self.over_http(http.transport).await.map_err(|it| self.explain_refusal(it)),
            Transport::Stdio(command) => match self.with_child(command).await {
                Ok(candidate) => {
                    copies.clear_conflict();
                    Ok(candidate)
                }
                Err(failure) => Err(copies.explain(failure.into_outage())),
            },
        }
    }

    /// Names `isolation` where a caller is refused by a server that has accepted the gateway itself.
    fn explain_refusal(&self, failure: Failure) -> Failure {
        let is_second = self.caller.is_some() && !self.connector.context.config.is_personal();
        if is_second && failure.is_refusal() && matches!(failure.status, None | Some(400 | 409)) {
            return Failure { summary: ONE_SESSION.into(), ..failure.into_outage() };
        }
        failure
    }

    /// Whether a session can be opened at this URL. It is closed again.
    pub async fn works_at(&self, origin: &Arc<Origin>) -> bool {
        let Transport::Http(http) = &self.connector.context.config.transport else { return false };
        self.at_origin(origin, http.transport).await.is_ok()
    }

    fn credential(&self) -> Result<Credential, Failure> {
        self.connector.context.credentials.of(self.caller.map(|caller| &**caller))
    }

    fn candidate_at(&self, origin: &Arc<Origin>, link: fn(Route) -> Link) -> Result<Candidate, Failure> {
        let SessionContext { limits, credentials, client, .. } = &*self.connector.context;
        let credential = self.credential()?;
        let mut route = Route::new(origin.clone(), *limits, credential.clone());
        route.credentials = Some(credentials.clone());
        route.quirks = client.as_ref().map(|client| client.quirks.clone()).unwrap_or_default();
        Ok(self.candidate(link(route), &credential))
    }

    fn candidate(&self, link: Link, credential: &Credential) -> Candidate {
        let (context, account) = (self.connector.context.clone(), credential.account().cloned());
        let session = Session::new(context, self.caller.cloned(), account, self.identity.clone(), link);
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

        let mut failures: Vec<(Dialect, Failure)> = Vec::new();
        for dialect in dialects {
            let outcome = match dialect {
                Dialect::Modern => self.probe(origin, PROBE_TIMEOUT).await,
                Dialect::Legacy => self.initialize(Carrier::Http(origin)).await,
                Dialect::OldSse => self.initialize(Carrier::OldSse(origin)).await,
            };
            // A probe that met only a 5xx or silence may have come while the server was waking up.
            let is_awake = outcome.as_ref().err().is_none_or(Failure::is_refusal);
            if dialect == Dialect::Legacy
                && is_awake
                && failures.iter().any(|(tried, failure)| *tried == Dialect::Modern && is_inconclusive(failure))
                && let Ok(modern) = self.probe(origin, SECOND_PROBE_TIMEOUT).await
            {
                return Ok(modern);
            }
            let failure = match outcome {
                Ok(candidate) => return Ok(candidate),
                Err(failure) => failure,
            };
            let go_on = match failure.kind {
                FailureKind::Error | FailureKind::Invalid | FailureKind::Lost => true,
                FailureKind::Timeout => dialect != Dialect::Legacy || known == Some(Dialect::Legacy),
                // Some servers, and filters in front of them, answer so to any request outside a session.
                FailureKind::Unauthorized => {
                    let asks_for_token = failure.status == Some(401) && config.oauth().is_some();
                    dialect == Dialect::Modern && known != Some(Dialect::Modern) && !asks_for_token
                }
                _ => false,
            };
            if !go_on {
                return Err(failure);
            }
            failures.push((dialect, failure));
        }
        self.after_failures(origin, failures, known)
    }

    fn after_failures(
        &self,
        origin: &Arc<Origin>,
        failures: Vec<(Dialect, Failure)>,
        known: Option<Dialect>,
    ) -> Result<Candidate, Failure> {
        let is_in_trouble =
            failures.iter().any(|(tried, failure)| *tried == Dialect::Legacy && is_inconclusive(failure));
        let lacks_only_discover = |(dialect, failure): &(Dialect, Failure)| {
            *dialect == Dialect::Modern
                && failure.code() == Some(rpc::METHOD_NOT_FOUND)
                && (failure.status == Some(404) || failures.len() == 1)
        };
        if !is_in_trouble && failures.iter().any(lacks_only_discover) {
            let candidate = self.candidate_at(origin, Link::Http)?;
            candidate.session.agree(Description::assumed());
            return Ok(candidate);
        }
        // Most telling is a refused credential, then what the server last spoke, then its answer to `initialize`.
        let most_telling = failures.into_iter().min_by_key(|(dialect, failure)| {
            (failure.kind != FailureKind::Unauthorized, Some(*dialect) != known, *dialect != Dialect::Legacy)
        });
        Err(most_telling
            .map_or_else(|| Failure::unreachable("`protocol` and `transport` exclude each other"), |it| it.1))
    }

    async fn probe(&self, origin: &Arc<Origin>, limit: Duration) -> Result<Candidate, Failure> {
        let candidate = self.open(Carrier::Http(origin)).await?;
        let limit = self.connector.context.config.timeout.min(limit);
        candidate.session.agree(within(limit, candidate.session.discover()).await?);
        Ok(candidate)
    }

    /// The legacy handshake. Some servers, as on older Java SDKs, fail on a capability that is newer than they are. Our
    /// own connection then does without any, as the official clients do by default.
    async fn initialize(&self, carrier: Carrier<'_>) -> Result<Candidate, Failure> {
        let failure = match self.negotiate(carrier).await {
            Ok(candidate) => return Ok(candidate),
            Err(failure) => failure,
        };
        let plain = ClientIdentity::new(ClientInfo::default());
        let is_ours = self.caller.is_none() && self.connector.context.client.is_none();
        let may_be_about_capabilities = failure.kind == FailureKind::Error
            && matches!(failure.status, None | Some(400 | 422 | 500))
            && !matches!(failure.code(), Some(rpc::METHOD_NOT_FOUND | rpc::UNSUPPORTED_VERSION));
        if !is_ours || !may_be_about_capabilities || self.identity.capabilities == plain.capabilities {
            return Err(failure);
        }
        if matches!(carrier, Carrier::Child(_)) {
            self.log_restart(&failure);
        }
        Handshake { identity: &plain, ..*self }.negotiate(carrier).await.map_err(|_| failure)
    }

    /// If the server refuses the revision, older ones are offered, each on a new session.
    async fn negotiate(&self, carrier: Carrier<'_>) -> Result<Candidate, Failure> {
        let Connector { context, detected, .. } = self.connector;
        let config = &context.config;
        let limit = if matches!(carrier, Carrier::Child(_)) { config.start_timeout } else { config.timeout };
        let mut offer = config.protocol.or(detected.lock().offer).unwrap_or(Revision::LEGACY);
        let mut first_refusal = None;
        loop {
            let candidate = self.open(carrier).await?;
            let failure = match within(limit, candidate.session.initialize(offer)).await {
                Ok(description) => {
                    candidate.session.confirm(description).await?;
                    detected.lock().offer = Some(offer);
                    return Ok(candidate);
                }
                Err(failure) if failure.is_refusal() => failure,
                Err(failure) => return Err(failure),
            };
            let older = step_down(offer, &failure).filter(|_| config.protocol.is_none());
            let refusal = first_refusal.take().unwrap_or(failure);
            let Some(older) = older else {
                detected.lock().offer = None;
                return Err(refusal);
            };
            if matches!(carrier, Carrier::Child(_)) {
                self.log_restart(&refusal);
            }
            first_refusal = Some(refusal);
            offer = older;
        }
    }

    async fn with_child(&self, command: &config::Stdio) -> Result<Candidate, Failure> {
        let Connector { context, detected, .. } = self.connector;
        if let Some(pinned) = context.config.protocol {
            return self.with_child_of_era(command, pinned.is_modern()).await;
        }
        let known = detected.lock().dialect;
        if let Some(known) = known {
            let failure = match self.with_child_of_era(command, known == Dialect::Modern).await {
                Ok(candidate) => return Ok(candidate),
                Err(failure) => failure,
            };
            // A caller's copy can also fail for what is the caller's own, or because another copy is running.
            if !failure.is_refusal() && self.caller.is_some() {
                return Err(failure);
            }
            detected.lock().dialect = None;
            self.log_restart(&failure);
        }
        let candidate = self.open(Carrier::Child(command)).await?;
        let is_modern = match within(context.config.start_timeout, candidate.session.detect()).await {
            Ok(Some(description)) => return candidate.session.confirm(description).await.map(|()| candidate),
            Ok(None) => {
                self.log_restart(&"it accepted the handshakes of both eras");
                true
            }
            // Some legacy servers exit or jam on the probe.
            Err(failure) => {
                self.log_restart(&failure);
                false
            }
        };
        drop(candidate);
        self.with_child_of_era(command, is_modern).await
    }

    async fn with_child_of_era(&self, command: &config::Stdio, is_modern: bool) -> Result<Candidate, Failure> {
        if !is_modern {
            return self.initialize(Carrier::Child(command)).await;
        }
        let config = &self.connector.context.config;
        let candidate = self.open(Carrier::Child(command)).await?;
        let description = match within(config.start_timeout, candidate.session.discover()).await {
            Err(failure) if config.protocol.is_some() && failure.code() == Some(rpc::METHOD_NOT_FOUND) => {
                Description::assumed()
            }
            outcome => outcome?,
        };
        candidate.session.agree(description);
        Ok(candidate)
    }

    fn log_restart(&self, cause: &dyn Display) {
        let SessionContext { config, health, .. } = &*self.connector.context;
        if !health.is_muted.load(Relaxed) {
            tracing::info!(upstream = &*config.name, %cause, "restarting a child process to try another handshake");
        }
    }

    /// A session that is ready for its first request.
    async fn open(&self, carrier: Carrier<'_>) -> Result<Candidate, Failure> {
        match carrier {
            Carrier::Http(origin) => self.candidate_at(origin, Link::Http),
            Carrier::OldSse(origin) => {
                let candidate = self.candidate_at(origin, Link::OldSse)?;
                let limit = self.connector.context.config.timeout.min(PROBE_TIMEOUT);
                within(limit, candidate.session.open_old_sse()).await?;
                Ok(candidate)
            }
            Carrier::Child(command) => {
                let outbox = Arc::new(Outbox::default());
                let credential = self.credential()?;
                let own = credential.account().map(|account| account.child(command)).transpose()?;
                let command = own.as_ref().unwrap_or(command);
                let candidate = self.candidate(Link::Child(outbox.clone()), &credential);
                let registration = self.connector.copies.register(&candidate.session).await;
                let stderr = start_child(&candidate.session, outbox, command, registration)?;
                *self.connector.last_child.lock() = Some(stderr);
                Ok(candidate)
            }
        }
    }
}

/// A 5xx, a dropped connection or silence says nothing about what the server speaks.
fn is_inconclusive(failure: &Failure) -> bool {
    matches!(failure.kind, FailureKind::Error | FailureKind::Lost | FailureKind::Timeout) && !failure.is_refusal()
}
