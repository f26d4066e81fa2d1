//! A request's audit row, metrics and spans.
//!
//! A [`Draft`] holds what is known of a request. It is either closed at once, or opened before an upstream is reached
//! and closed after. Only closing gives the [`Closed`] answer that the pipeline sends, so no request goes unrecorded.

mod changes;
mod intent;

use std::{borrow::Cow, sync::Arc, time::Duration};

use audit::{Decision, Durability, Outcome, OutcomeKind, Recorded};
use config::{Access, AuditSync, Name};
use http::HeaderName;
use mcp::{ListKind, Message, Method, Node};
use policy::{Caller, FaultId, FaultKind};
use redact::Form;

pub use self::changes::{ChangeLog, Operator};
use self::intent::Texts;
use crate::{
    answer::{Answer, Link, Reason, Refusal},
    client::{Client, SessionId, Share},
    snapshot::{Snapshot, Source},
    telemetry::{Labels, SpanStart, Telemetry, Timing, Trace},
    web::Arrival,
};

const SERVER_TIMING: HeaderName = HeaderName::from_static("server-timing");

pub(crate) struct Recorder {
    pub audit: audit::Log,
    pub telemetry: Arc<Telemetry>,
}

/// What is known of a request, whatever it asks. A part that could not be read is `None`.
#[derive(Clone, Copy)]
pub(crate) struct Draft<'a> {
    pub recorder: &'a Recorder,
    pub snapshot: &'a Snapshot,
    pub arrival: &'a Arrival<'a>,
    pub message: Option<&'a Message>,
    /// The HTTP verb of a request that carries no message.
    pub verb: &'a str,
    pub size: usize,
    pub caller: Option<&'a Caller>,
    pub client: Option<&'a Client<'a>>,
    pub session: Option<SessionId>,
}

/// What a request was about, and what was decided.
#[derive(Clone, Copy, Default)]
pub(crate) struct Subject<'a> {
    pub source: Option<&'a Source>,
    /// The upstream's own name or URI.
    pub name: &'a str,
    pub access: Option<Access>,
    pub arguments: Option<Node<'a>>,
    /// Set once a grant has allowed the request. Without one, a refusal is recorded as `deny`.
    pub grant: Option<&'a Name>,
    pub detail: &'a str,
    /// The id of the approval that it runs under.
    pub approval: &'a str,
    /// Why all that it asked for was denied, where the request is answered all the same.
    pub denied: Option<&'a Refusal>,
}

impl Subject<'_> {
    /// `text` without what the upstream's `redact` and `redact_arguments` find.
    fn scrub<'t>(&self, text: Cow<'t, str>, form: Form) -> Cow<'t, str> {
        match self.source {
            Some(source) => source.config.scrub(text, form),
            None => text,
        }
    }
}

/// What happened at the upstream, or seemed to.
#[derive(Default)]
pub(crate) struct UpstreamStats {
    pub time: Option<Duration>,
    pub status: Option<u16>,
    pub fault: Option<(FaultKind, FaultId)>,
    /// How long it was held for a person first, which is neither the upstream's time nor the gateway's.
    pub held: Duration,
    /// How many times it sent back one of its own credentials.
    pub masked: usize,
    pub redacted: redact::Counts,
}

/// An answer, and how the row is to describe it.
pub(crate) struct Response {
    pub answer: Answer,
    pub outcome: OutcomeKind,
    pub reason: &'static str,
    pub error_code: Option<i64>,
    /// The result, if the upstream's settings keep it.
    pub captured: String,
    /// The part of `max_buffered` that a large answer holds until it has been sent.
    pub memory: Option<Share>,
}

impl From<Answer> for Response {
    fn from(answer: Answer) -> Self {
        Self { answer, outcome: OutcomeKind::Ok, reason: "", error_code: None, captured: String::new(), memory: None }
    }
}

/// The response to a request whose row is complete.
pub(crate) struct Closed(Response);

impl Closed {
    pub fn is_refusal(&self) -> bool {
        self.0.error_code.is_some()
    }

    /// The answer, and the memory to hold until it has been sent.
    pub fn into_answer(self) -> (Answer, Option<Share>) {
        (self.0.answer, self.0.memory)
    }
}

impl<'a> Draft<'a> {
    /// Writes the intent of a request that is about to reach an upstream. A write waits until it is on disk.
    pub async fn open(&'a self, subject: Subject<'a>) -> Result<OpenRow<'a>, Refusal> {
        let on_disk = subject.access == Some(Access::Write) || self.snapshot.config.audit.sync == AuditSync::All;
        let durability = if on_disk { Durability::Disk } else { Durability::Os };
        let trace = self.begin_trace(&subject);
        let texts = Texts::new(self, &subject);
        let recorded = self.recorder.audit.begin(&texts.intent(self, &subject, trace.as_deref()), durability).await;
        let recorded = recorded.map_err(|_| Refusal::audit_unavailable())?;
        Ok(OpenRow { reporter: Reporter { draft: self, subject, trace, unreported: Some(recorded.id()) }, recorded })
    }

    /// Writes the whole row of a request that reaches no upstream. Above a rate, such rows are folded.
    pub async fn close(&self, subject: Subject<'_>, stats: UpstreamStats, result: Result<Response, Refusal>) -> Closed {
        let (response, refusal) = match result {
            Ok(response) => (response, None),
            Err(refusal) => (Response::of(&refusal, Answer::empty(0)), Some(refusal)),
        };
        let trace = self.begin_trace(&subject);
        let cause = refusal.as_ref().map(Refusal::cause);
        let cause = cause.or(subject.denied.map(Refusal::cause).filter(|_| subject.detail.is_empty()));
        let texts = Texts::new(self, &Subject { detail: cause.unwrap_or(subject.detail), ..subject });
        let mut intent = texts.intent(self, &subject, trace.as_deref());
        let mut outcome = self.outcome(&response, &stats);
        let mut reason = response.reason;
        if let Some(refusal) = refusal.as_ref().or(subject.denied) {
            intent::add_refusal(&mut intent, refusal, &subject);
            reason = refusal.reason.mapping().name;
            outcome = Outcome { kind: refusal.reason.mapping().outcome, reason, ..outcome };
        }
        let written = async {
            let row = self.recorder.audit.reserve(&intent, &outcome).ok()?;
            let response = refusal.as_ref().map_or(response, |refusal| self.refused(refusal, Some(row.id())));
            row.record(response.answer.size() as u64).await.ok().map(|id| (response, id))
        };
        let Some((response, id)) = written.await else {
            let response = self.refused(&Refusal::audit_unavailable(), None);
            self.count(&subject, intent.decision, &self.outcome(&response, &stats), response.reason, &stats);
            trace.as_ref().inspect(|trace| trace.end(None, &intent, &self.outcome(&response, &stats)));
            return Closed(response);
        };
        let outcome = Outcome { total: self.arrival.started.elapsed(), ..outcome };
        self.count(&subject, intent.decision, &outcome, reason, &stats);
        trace.as_ref().inspect(|trace| trace.end(Some(id), &intent, &outcome));
        Closed(response)
    }

    /// [`Draft::close`] for a request that names nothing of an upstream's.
    pub async fn close_local(&self, result: Result<Response, Refusal>) -> Closed {
        Box::pin(self.close(Subject::default(), UpstreamStats::default(), result)).await
    }

    fn begin_trace(&self, subject: &Subject<'_>) -> Option<Box<Trace>> {
        self.recorder.telemetry.trace(|| {
            let is_prompt = self.message.and_then(Message::method) == Some(Method::GetPrompt);
            let kind = if is_prompt { ListKind::Prompts } else { ListKind::Tools };
            let listed = subject.source.and_then(|source| source.catalog.lists.get(kind)?.by_name(subject.name));
            let target = subject.source.map(|source| (&*source.config, subject.name));
            SpanStart { arrival: self.arrival, message: self.message, target, is_listed: listed.is_some() }
        })
    }

    fn count(
        &self,
        subject: &Subject<'_>,
        decision: Decision,
        outcome: &Outcome<'_>,
        reason: &'static str,
        stats: &UpstreamStats,
    ) {
        // The path is the caller's text, and counts only if it names an upstream.
        let by_path = || self.snapshot.sources.get(self.arrival.endpoint.as_deref()?).map(|source| source.name());
        let method = self.message.and_then(Message::method);
        let fault = stats.fault.as_ref().map(|(kind, _)| *kind);
        let labels = Labels { method, decision, outcome: outcome.kind, fault, reason };
        let timing = outcome.upstream.map(|upstream| Timing { total: outcome.total, upstream });
        self.recorder.telemetry.meters.count(subject.source.map(Source::name).or_else(by_path), labels, timing);
    }

    fn refused(&self, refusal: &Refusal, row: Option<audit::Id>) -> Response {
        let id = self.message.filter(|message| !message.is_response()).and_then(Message::id).map(Node::raw);
        let as_error = |it: &Refusal| it.answer(id, row.map(|row| row.to_string()).as_deref(), self.session.is_some());
        let answer = match self.link_for(refusal) {
            Some(link) => link.answer(refusal, as_error),
            None => as_error(refusal),
        };
        Response::of(refusal, answer)
    }

    fn link_for<'l>(&'l self, refusal: &'l Refusal) -> Option<Link<'l>> {
        let (upstream, client) = (refusal.unconnected_upstream()?, self.client?);
        let url = self.snapshot.connect_url(upstream, client.caller)?;
        Some(Link {
            upstream,
            url,
            request: self.message?,
            revision: client.revision,
            capabilities: client.info.capabilities,
        })
    }

    fn outcome<'s>(&self, response: &Response, stats: &'s UpstreamStats) -> Outcome<'s> {
        let (fault, fault_id) = stats.fault.as_ref().map_or(("", ""), |(kind, id)| (kind.as_str(), id));
        Outcome {
            kind: response.outcome,
            reason: response.reason,
            upstream_status: stats.status,
            error_code: response.error_code,
            fault,
            fault_id,
            total: self.arrival.started.elapsed().saturating_sub(stats.held),
            upstream: stats.time,
            response_bytes: response.answer.size() as u64,
            ..Outcome::default()
        }
    }
}

impl Response {
    fn of(refusal: &Refusal, answer: Answer) -> Self {
        let mapping = refusal.reason.mapping();
        let error_code = (refusal.reason != Reason::Cancelled && !refusal.is_tool_error()).then_some(mapping.code);
        Self { outcome: mapping.outcome, reason: mapping.name, error_code, ..answer.into() }
    }
}

/// The row of a request that is in the journal, and may now reach an upstream.
pub(crate) struct OpenRow<'a> {
    pub recorded: Recorded,
    reporter: Reporter<'a>,
}

impl OpenRow<'_> {
    /// `None` unless OpenTelemetry is on.
    pub fn trace(&self) -> Option<&Trace> {
        self.reporter.trace.as_deref()
    }

    pub fn close(mut self, mut stats: UpstreamStats, result: Result<Response, Refusal>) -> Closed {
        let Reporter { draft, subject, .. } = self.reporter;
        let (mut response, mut detail) = match result {
            Ok(response) => (response, String::new()),
            Err(refusal) => {
                stats.status = refusal.upstream_status.or(stats.status);
                let cause = subject.scrub(redact::mask_uris(refusal.cause(), redact::HIDDEN), Form::Text);
                (draft.refused(&refusal, Some(self.recorded.id())), cause.into_owned())
            }
        };
        if stats.masked > 0 {
            let note = format!("The upstream's own credential was masked in its reply (found: {}).", stats.masked);
            detail = [&*detail, &note].join(" ").trim_start().into();
        }
        let mut redacted = String::new();
        if let Some(source) = subject.source.filter(|_| !stats.redacted.is_empty()) {
            draft.recorder.telemetry.meters.count_redacted(source.name(), &stats.redacted);
            redacted = stats.redacted.to_string();
        }
        let outcome = Outcome {
            detail: &detail,
            result: &response.captured,
            redacted: &redacted,
            ..draft.outcome(&response, &stats)
        };
        self.reporter.report(&outcome, response.reason, &stats);
        self.recorded.complete(&outcome);
        if let Some((source, upstream)) = subject.source.zip(stats.time) {
            let timing = server_timing(source.name(), upstream, outcome.total.saturating_sub(upstream));
            response.answer = response.answer.with(SERVER_TIMING, timing);
        }
        Closed(response)
    }
}

/// Tells metrics and spans, once, how a request with an open row has ended.
struct Reporter<'a> {
    draft: &'a Draft<'a>,
    subject: Subject<'a>,
    trace: Option<Box<Trace>>,
    unreported: Option<audit::Id>,
}

impl Reporter<'_> {
    fn report(&mut self, outcome: &Outcome<'_>, reason: &'static str, stats: &UpstreamStats) {
        let Some(row) = self.unreported.take() else { return };
        let Self { draft, subject, .. } = &*self;
        draft.count(subject, Decision::Allow, outcome, reason, stats);
        if let Some(trace) = &self.trace {
            // Spans hold nothing of the arguments, so those are not hashed again.
            let subject = Subject { arguments: None, ..*subject };
            trace.end(Some(row), &Texts::new(draft, &subject).intent(draft, &subject, Some(trace)), outcome);
        }
    }
}

/// A call whose connection is torn down is never closed. Its row says `cancelled`, and so must the rest.
impl Drop for Reporter<'_> {
    fn drop(&mut self) {
        if self.unreported.is_some() {
            let total = self.draft.arrival.started.elapsed();
            self.report(
                &Outcome { kind: OutcomeKind::Cancelled, total, ..Outcome::default() },
                "",
                &UpstreamStats::default(),
            );
        }
    }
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
