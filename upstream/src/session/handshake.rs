//! Finds out what a server speaks, and opens a session with it.

use std::{pin::pin, sync::Arc, time::Duration};

use config::{HttpTransport, Transport};
use mcp::{Capabilities, Document, Message, Method, Node, Revision, meta, rpc};
use parking_lot::Mutex;

use super::{Hello, Lease, Link, Session, ask::Errand, listen, within};
use crate::{
    Failure, FailureKind,
    context::Context,
    net::{Origin, Route},
    stdio,
};

/// How long a child may be silent about `server/discover` before it is also sent `initialize`.
const PROBE_PATIENCE: Duration = Duration::from_secs(2);
const PROBE_TIMEOUT: Duration = Duration::from_secs(15);
/// A 5xx, a dropped connection or silence says nothing about the era, unless that is all the probe ever gets.
const INCONCLUSIVE_PROBES: u32 = 3;

/// What a server says of itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Description {
    pub revision: Revision,
    /// A raw JSON object.
    pub capabilities: String,
    /// A raw JSON object.
    pub server_info: Option<String>,
    pub instructions: Option<String>,
}

impl Description {
    /// Whether a capability, such as `["resources", "subscribe"]`, is advertised.
    pub fn has(&self, path: &[&str]) -> bool {
        Capabilities::new(&self.capabilities).has(path)
    }

    fn read(revision: Revision, result: Node<'_>) -> Self {
        let object = |node: Option<Node<'_>>| node.filter(|node| node.is_object()).map(|node| node.raw().to_owned());
        Self {
            revision,
            capabilities: object(result.get("capabilities")).unwrap_or_else(|| "{}".into()),
            server_info: object(result.at(&["_meta", meta::SERVER_INFO]).or_else(|| result.get("serverInfo"))),
            instructions: result.text_of("instructions").map(Into::into),
        }
    }

    /// For a modern server without `server/discover`. The lists that it lacks come back empty.
    fn assumed() -> Self {
        let capabilities = r#"{"tools":{},"prompts":{},"resources":{}}"#.into();
        Self { revision: Revision::MODERN, capabilities, server_info: None, instructions: None }
    }
}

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

pub(super) struct Handshake {
    pub context: Arc<Context>,
    pub caller: Option<Arc<str>>,
    pub hello: Hello,
}

/// A session that is closed again unless its handshake succeeds.
struct Candidate(Lease, bool);

impl Candidate {
    fn accept(mut self) -> Lease {
        self.1 = true;
        self.0.clone()
    }
}

impl Drop for Candidate {
    fn drop(&mut self) {
        if !self.1 {
            self.0.close(Failure::stopped(), &[]);
        }
    }
}

impl Handshake {
    pub async fn run(&self) -> Result<Lease, Failure> {
        let candidate = match &self.context.config.transport {
            Transport::Http(http) => self.over_http(http.transport).await?,
            Transport::Stdio(command) => self.with_child(command).await?,
        };
        listen::start(&candidate.0).await;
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

    fn candidate(&self, link: Link) -> Candidate {
        Candidate(Lease::new(Session::new(self.context.clone(), self.caller.clone(), self.hello.clone(), link)), false)
    }

    /// Tries the URLs in their order, except that those that failed lately come last.
    async fn over_http(&self, transport: HttpTransport) -> Result<Candidate, Failure> {
        let mut origins: Vec<_> = self.context.origins.iter().collect();
        origins.sort_by_cached_key(|origin| origin.recent_failure());
        let mut first_failure = None;
        for origin in origins {
            match self.at_origin(origin, transport).await {
                Ok(candidate) => return Ok(candidate),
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
            let candidate = self.candidate(Link::Http(Route::new(origin.clone(), self.context.limits)));
            candidate.0.agree(Description::assumed());
            return Ok(candidate);
        }
        // The answer to `initialize` is the one most likely to say what is wrong.
        let telling = refusals.into_iter().min_by_key(|(dialect, _)| (*dialect != Dialect::Legacy, *dialect as u8));
        Err(telling.map_or_else(|| Failure::unreachable("`protocol` and `transport` exclude each other"), |it| it.1))
    }

    async fn speak(&self, origin: &Arc<Origin>, dialect: Dialect) -> Result<Candidate, Failure> {
        let (route, timeout) = (Route::new(origin.clone(), self.context.limits), self.context.config.timeout);
        let candidate =
            self.candidate(if dialect == Dialect::OldSse { Link::OldSse(route) } else { Link::Http(route) });
        let session = &candidate.0;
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
                match within(config.start_timeout, candidate.0.detect()).await {
                    Ok(Some(description)) => return candidate.0.confirm(description).await.map(|()| candidate),
                    Ok(None) => true,
                    // Some legacy servers exit or jam on the probe.
                    Err(_) => false,
                }
            }
        };
        let candidate = self.spawn(command)?;
        let session = &candidate.0;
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
        stdio::start(&candidate.0, outbox, command)?;
        Ok(candidate)
    }
}

impl Session {
    /// Asks a child in both eras. `None` if it accepted both, which leaves it in neither for sure.
    async fn detect(self: &Arc<Self>) -> Result<Option<Description>, Failure> {
        let mut discover = pin!(self.discover());
        match tokio::time::timeout(PROBE_PATIENCE, &mut discover).await {
            Ok(Ok(description)) => return Ok(Some(description)),
            Ok(Err(_)) => return self.initialize().await.map(Some),
            Err(_) => {}
        }
        // It is either slow to start, and will answer both in order, or ignores what it does not know.
        let mut initialize = pin!(self.initialize());
        tokio::select! {
            biased;
            discovered = &mut discover => match (discovered, initialize.await) {
                (Ok(modern), Err(failure)) if failure.is_refusal() => Ok(Some(modern)),
                (Ok(_), _) => Ok(None),
                (Err(_), legacy) => legacy.map(Some),
            },
            initialized = &mut initialize => match initialized {
                Ok(legacy) => Ok(Some(legacy)),
                Err(_) => discover.await.map(Some),
            },
        }
    }

    async fn discover(self: &Arc<Self>) -> Result<Description, Failure> {
        let errand = Errand { revision: Some(Revision::MODERN), ..self.errand(Method::Discover, "{}") };
        let offers_ours = |versions: Option<Node<'_>>| {
            let versions = versions.and_then(|versions| Document::shallow(versions.raw()).ok());
            let ours = |version: Node<'_>| version.as_str().is_some_and(|it| it == Revision::MODERN.as_str());
            versions.is_some_and(|versions| versions.root().children().any(ours))
        };
        let supported = |reply: &Message| offers_ours(reply.root().at(&["error", "data", "supported"]));
        let response = match self.run(errand).await {
            // As from one server of a fleet that is being upgraded.
            Err(failure) if failure.reply.as_deref().is_some_and(supported) => self.run(errand).await?,
            outcome => outcome?,
        };
        let result = response.result().filter(|result| offers_ours(result.get("supportedVersions")));
        let unsupported = || Failure::new(FailureKind::Error, format!("it does not speak {}", Revision::MODERN), "");
        Ok(Description::read(Revision::MODERN, result.ok_or_else(unsupported)?))
    }

    async fn initialize(self: &Arc<Self>) -> Result<Description, Failure> {
        let (wanted, Hello { capabilities, info }) =
            (self.context.config.protocol.unwrap_or(Revision::LEGACY), &self.hello);
        let params = format!(r#"{{"protocolVersion":"{wanted}","capabilities":{capabilities},"clientInfo":{info}}}"#);
        let response = self.run(self.errand(Method::Initialize, &params)).await?;
        let result = response.result().ok_or_else(Failure::stopped)?;
        let offered = result.text_of("protocolVersion").unwrap_or_default();
        let revision: Revision = offered.parse().map_err(|_| {
            Failure::invalid(format!(
                "it offers the unknown revision {:?}",
                self.context.redactor.clean(offered.as_bytes())
            ))
        })?;
        Ok(Description::read(revision.min(Revision::LEGACY), result))
    }

    fn agree(&self, description: Description) {
        _ = self.description.set(Arc::new(description));
    }

    async fn confirm(&self, description: Description) -> Result<(), Failure> {
        self.agree(description);
        if self.is_modern() {
            return Ok(());
        }
        match self.post(rpc::notification(Method::Initialized, "{}")).await {
            // A server without sessions has no use for it.
            Err(failure) if failure.is_refusal() && !self.is_stateful() => Ok(()),
            outcome => outcome,
        }
    }
}
