//! Gathers what is learned about a request into its audit row, metrics and spans. Every request ends in [`Trail::close`].

use std::{borrow::Cow, sync::Arc, time::Duration};

use audit::{Decision, Durability, Intent, Outcome, OutcomeKind, Recorded};
use compact_str::{CompactString, format_compact};
use config::{Access, AuditSync};
use http::HeaderName;
use mcp::{Document, Edits, ListKind, Message, Method, Node, Revision, meta};
use policy::{Caller, FaultKind, Permit};

use crate::{
    Gateway,
    client::Client,
    quota::Share,
    refusal::{Reason, Refusal},
    session::SessionId,
    snapshot::{Snapshot, Source},
    streams::Stream,
    telemetry::{Labels, Opening, Timing, Trace},
    web::{Answer, Arrival},
};

const SERVER_TIMING: HeaderName = HeaderName::from_static("server-timing");

/// How a request ends.
pub(super) struct Ending {
    pub answer: Answer,
    pub outcome: OutcomeKind,
    pub reason: &'static str,
    pub error_code: Option<i64>,
    /// Runs in place of `answer` once the request is recorded.
    pub stream: Option<Box<Stream>>,
    /// Of `max_buffered`, until a large answer has been sent.
    pub memory: Option<Share>,
}

impl From<Answer> for Ending {
    fn from(answer: Answer) -> Self {
        Self { answer, outcome: OutcomeKind::Ok, reason: "", error_code: None, stream: None, memory: None }
    }
}

/// What a request was about.
#[derive(Default)]
pub(super) struct Subject<'a> {
    pub upstream: &'a str,
    pub name: Cow<'a, str>,
    pub access: Option<Access>,
    pub args_digest: CompactString,
    pub arguments: String,
}

/// What happened at the upstream.
#[derive(Default)]
pub(super) struct Visit {
    pub time: Option<Duration>,
    pub status: Option<u16>,
    pub fault: Option<FaultKind>,
    pub result: String,
}

pub(super) struct Trail<'a> {
    gateway: &'a Gateway,
    snapshot: &'a Snapshot,
    arrival: &'a Arrival<'a>,
    message: Option<&'a Message>,
    size: usize,
    pub method: Cow<'a, str>,
    pub caller: Option<&'a Caller>,
    client: CompactString,
    revision: Option<Revision>,
    session: CompactString,
    pub subject: Subject<'a>,
    /// Set once a grant has allowed the request.
    pub grant: Option<&'a str>,
    pub detail: String,
    pub visit: Visit,
    recorded: Option<Recorded>,
    source: Option<&'a Source>,
    /// Begun only with the row, when the request's name is known.
    trace: Option<Arc<Trace>>,
}

/// Proof that a request is allowed and in the journal. Nothing reaches an upstream without it.
pub(super) struct Cleared(Option<Arc<Trace>>);

impl Cleared {
    /// An exchange with the upstream begins. Unless spans are exported, `edits` stay as they are.
    pub fn sending(&self, request: &Message, edits: &mut Edits<'_>) {
        self.0.iter().for_each(|trace| trace.sending(request, edits));
    }

    /// An exchange ends, and another will follow. The last one ends with the request.
    pub fn asked_for_input(&self) {
        self.0.iter().for_each(|trace| trace.received(&Outcome::default()));
    }
}

impl<'a> Trail<'a> {
    pub fn new(
        gateway: &'a Gateway,
        snapshot: &'a Snapshot,
        arrival: &'a Arrival<'a>,
        message: Option<&'a Message>,
        size: usize,
    ) -> Self {
        Self {
            gateway,
            snapshot,
            arrival,
            message,
            size,
            method: message.map(Message::method_name).unwrap_or_default(),
            caller: None,
            client: CompactString::default(),
            revision: None,
            session: CompactString::default(),
            subject: Subject::default(),
            grant: None,
            detail: String::new(),
            visit: Visit::default(),
            recorded: None,
            source: None,
            trace: None,
        }
    }

    pub fn describe(&mut self, client: &Client<'_>, session: Option<SessionId>) {
        self.revision = Some(client.revision);
        self.client = client.info.info.and_then(client_label).unwrap_or_default();
        session.into_iter().for_each(|id| self.set_session(id));
    }

    /// Half of the random part, which alone opens nothing.
    pub fn set_session(&mut self, id: SessionId) {
        self.session = format_compact!("{:016x}", id as u64);
    }

    pub fn set_subject(&mut self, source: &'a Source, name: Cow<'a, str>, access: Access) {
        let arguments = self.message.and_then(|message| message.param("arguments")).map(Node::raw);
        let capture = &source.config.capture;
        self.source = Some(source);
        self.subject = Subject {
            upstream: source.name(),
            name,
            access: Some(access),
            args_digest: arguments.map(|raw| self.gateway.audit.args_digest(raw.as_bytes())).unwrap_or_default(),
            arguments: arguments
                .filter(|_| capture.arguments)
                .map(|raw| audit::capture(raw, capture))
                .unwrap_or_default(),
        };
    }

    /// Writes the intent. A write waits until it is on disk.
    pub async fn record(&mut self, permit: Permit<'a>) -> Result<Cleared, Refusal> {
        self.grant = Some(permit.grant());
        let on_disk = self.subject.access == Some(Access::Write) || self.snapshot.config.audit.sync == AuditSync::All;
        let durability = if on_disk { Durability::Disk } else { Durability::Os };
        self.begin_trace();
        let texts = self.texts();
        let recorded = self.gateway.audit.begin(&self.intent(&texts), durability).await;
        self.recorded = Some(recorded.map_err(|_| Refusal::audit_unavailable())?);
        Ok(Cleared(self.trace.clone()))
    }

    /// Completes the row, or writes it whole if no upstream was reached.
    pub async fn close(mut self, ending: Result<Ending, Refusal>) -> Ending {
        let Some(recorded) = self.recorded.take() else { return Box::pin(self.close_local(ending)).await };
        let (mut ending, detail) = match ending {
            Ok(ending) => (ending, String::new()),
            Err(refusal) => {
                self.visit.status = refusal.upstream_status.or(self.visit.status);
                (self.refused(&refusal, Some(recorded.id())), detail_of(&refusal).to_owned())
            }
        };
        let outcome = Outcome { detail: &detail, ..self.outcome(&ending) };
        self.report(Some(recorded.id()), None, &outcome, ending.reason);
        recorded.complete(&outcome);
        if let Some(upstream) = self.visit.time {
            let timing = server_timing(self.subject.upstream, upstream, outcome.total.saturating_sub(upstream));
            ending.answer = ending.answer.with(SERVER_TIMING, timing);
        }
        ending
    }

    async fn close_local(mut self, ending: Result<Ending, Refusal>) -> Ending {
        let (ending, refusal) = match ending {
            Ok(ending) => (ending, None),
            Err(refusal) => (Ending::of(&refusal, Answer::empty(0)), Some(refusal)),
        };
        self.begin_trace();
        let texts = self.texts();
        let mut intent = self.intent(&texts);
        if let Some(refusal) = &refusal {
            blame(&mut intent, refusal, self.grant.is_some());
        }
        let outcome = self.outcome(&ending);
        let recorded = async {
            let entry = self.gateway.audit.enter(&intent, &outcome).ok()?;
            let ending = refusal.as_ref().map_or(ending, |refusal| self.refused(refusal, Some(entry.id())));
            entry.record(ending.answer.size() as u64).await.ok().map(|row| (ending, Some(row)))
        };
        let (ending, row) = recorded.await.unwrap_or_else(|| (self.refused(&Refusal::audit_unavailable(), None), None));
        self.report(row, Some(&intent), &self.outcome(&ending), ending.reason);
        ending
    }

    fn begin_trace(&mut self) {
        let opening = || {
            let target = self.source.map(|source| (source, &*self.subject.name));
            Opening { arrival: self.arrival, message: self.message, target, is_listed: self.is_listed() }
        };
        if self.trace.is_none() {
            self.trace = self.gateway.telemetry.trace(opening);
        }
    }

    fn is_listed(&self) -> bool {
        let is_prompt = self.message.and_then(Message::method) == Some(Method::GetPrompt);
        let list = if is_prompt { ListKind::Prompts } else { ListKind::Tools };
        let shelf = self.source.and_then(|source| source.catalog.shelves.get(list));
        shelf.is_some_and(|shelf| shelf.by_name(&self.subject.name).is_some())
    }

    /// Tells metrics and spans how the request ended. A call that was cleared needs to bring no `intent`.
    fn report(&self, row: Option<audit::Id>, intent: Option<&Intent<'_>>, outcome: &Outcome<'_>, reason: &'static str) {
        // The path is the caller's text, and counts only if it names an upstream.
        let by_path = || self.snapshot.sources.get(self.arrival.endpoint.as_deref()?).map(|source| source.name());
        let labels = Labels {
            method: self.message.and_then(Message::method),
            decision: intent.map_or(Decision::Allow, |intent| intent.decision),
            outcome: outcome.kind,
            fault: self.visit.fault,
            reason,
        };
        let timing = outcome.upstream.map(|upstream| Timing { total: outcome.total, upstream });
        self.gateway.telemetry.meters.count(self.source.map(Source::name).or_else(by_path), labels, timing);
        if let Some(trace) = &self.trace {
            trace.end(row, intent.unwrap_or(&self.intent(&self.texts())), outcome);
        }
    }

    fn refused(&self, refusal: &Refusal, row: Option<audit::Id>) -> Ending {
        let id = self.message.filter(|message| !message.is_response()).and_then(Message::id).map(Node::raw);
        Ending::of(refusal, refusal.answer(id, row.map(|row| row.to_string()).as_deref()))
    }

    fn texts(&self) -> Texts<'a> {
        let in_meta = self.message.and_then(|message| message.meta(meta::TRACEPARENT)?.as_str());
        let in_header = || self.arrival.traceparent.as_ref()?.to_str().ok().map(Cow::Borrowed);
        Texts {
            traceparent: in_meta.filter(|parent| trace_id(parent).is_some()).or_else(in_header),
            request_id: self.message.and_then(Message::id).map(|id| id.as_str().unwrap_or(id.raw().into())),
            unrouted: self
                .message
                .filter(|_| self.subject.name.is_empty())
                .and_then(|message| message.subject()?.as_str()),
        }
    }

    fn intent<'i>(&'i self, texts: &'i Texts<'_>) -> Intent<'i> {
        let subject = &self.subject;
        let endpoint = self.arrival.endpoint.as_deref().unwrap_or_default();
        let own_trace = self.trace.as_deref().and_then(Trace::id);
        Intent {
            config_digest: &self.snapshot.config.digest,
            trace_id: own_trace.or_else(|| trace_id(texts.traceparent.as_deref()?)).unwrap_or_default(),
            request_id: texts.request_id.as_deref().unwrap_or_default(),
            key: self.caller.and_then(|caller| caller.key.as_deref()).unwrap_or_default(),
            actor: self.caller.and_then(|caller| caller.actor.as_deref()).unwrap_or_default(),
            client: &self.client,
            address: &self.arrival.address,
            protocol: self.revision.map_or("", Revision::as_str),
            session: &self.session,
            method: &self.method,
            upstream: if subject.upstream.is_empty() { endpoint } else { subject.upstream },
            tool: texts.unrouted.as_deref().unwrap_or(&subject.name),
            access: subject.access.map_or("", Access::as_str),
            args_digest: &subject.args_digest,
            grant: self.grant.unwrap_or_default(),
            detail: &self.detail,
            request_bytes: self.size as u64,
            arguments: &subject.arguments,
            ..Intent::default()
        }
    }

    fn outcome(&self, ending: &Ending) -> Outcome<'_> {
        Outcome {
            kind: ending.outcome,
            reason: ending.reason,
            upstream_status: self.visit.status,
            error_code: ending.error_code,
            fault: self.visit.fault.map_or("", FaultKind::as_str),
            total: self.arrival.started.elapsed(),
            upstream: self.visit.time,
            response_bytes: ending.answer.size() as u64,
            result: &self.visit.result,
            ..Outcome::default()
        }
    }
}

/// A call whose connection is torn down never gets to [`Trail::close`]. Its row says `cancelled`, and so must the rest.
impl Drop for Trail<'_> {
    fn drop(&mut self) {
        if let Some(recorded) = &self.recorded {
            let total = self.arrival.started.elapsed();
            let outcome = Outcome { kind: OutcomeKind::Cancelled, total, ..Outcome::default() };
            self.report(Some(recorded.id()), None, &outcome, outcome.reason);
        }
    }
}

impl Ending {
    fn of(refusal: &Refusal, answer: Answer) -> Self {
        let shown = refusal.reason.shown();
        let error_code = (refusal.reason != Reason::Cancelled).then_some(shown.code);
        Self { outcome: shown.outcome, reason: shown.name, error_code, ..answer.into() }
    }
}

struct Texts<'a> {
    traceparent: Option<Cow<'a, str>>,
    request_id: Option<Cow<'a, str>>,
    /// The name that was asked for, when it led to no upstream.
    unrouted: Option<Cow<'a, str>>,
}

fn blame<'a>(intent: &mut Intent<'a>, refusal: &'a Refusal, allowed: bool) {
    intent.decision = if allowed { Decision::Allow } else { Decision::Deny };
    intent.detail = detail_of(refusal);
    if let Some(denial) = &refusal.denial {
        intent.key = denial.key.as_deref().unwrap_or(intent.key);
        intent.actor = denial.actor.as_deref().unwrap_or(intent.actor);
        intent.grant = denial.grant.as_deref().unwrap_or(intent.grant);
    }
}

fn detail_of(refusal: &Refusal) -> &str {
    refusal.cause.as_deref().unwrap_or(&refusal.message)
}

fn client_label(info: &str) -> Option<CompactString> {
    let info = Document::shallow(info).ok()?;
    let mut label = CompactString::from(info.root().text_of("name")?);
    if let Some(version) = info.root().text_of("version") {
        label.extend(["/", &version]);
    }
    Some(label)
}

fn trace_id(traceparent: &str) -> Option<&str> {
    let id = traceparent.trim().split('-').nth(1)?;
    (id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit()) && id.bytes().any(|byte| byte != b'0'))
        .then_some(id)
}

fn server_timing(name: &str, upstream: Duration, gateway: Duration) -> String {
    let mut text = String::with_capacity(96);
    text.extend(["upstream;desc=\"", name]);
    for (label, time) in [("\";dur=", upstream), (", gateway;dur=", gateway)] {
        let micros = time.as_micros() as u64;
        text.extend([label, itoa::Buffer::new().format(micros / 1000), "."]);
        text.push_str(&itoa::Buffer::new().format(1000 + micros % 1000)[1..]);
    }
    text
}
