//! The first half of a row: who asked for what.

use std::borrow::Cow;

use audit::{Decision, Intent};
use compact_str::{CompactString, format_compact};
use config::Access;
use mcp::{Document, Message, Node, meta};
use redact::{Form, HIDDEN, mask_uris};

use super::{Draft, Subject};
use crate::{answer::Refusal, telemetry::Trace};

/// The fields that have to be decoded or worked out, for an [`Intent`] to borrow.
pub(super) struct Texts<'a> {
    method: Cow<'a, str>,
    traceparent: Option<Cow<'a, str>>,
    request_id: Option<Cow<'a, str>>,
    /// The upstream's own name, or the one that was asked for if that led to no upstream.
    name: Cow<'a, str>,
    detail: Cow<'a, str>,
    client: Option<CompactString>,
    session: Option<CompactString>,
    args_digest: Option<CompactString>,
    arguments: Option<String>,
}

impl<'a> Texts<'a> {
    pub fn new(draft: &Draft<'a>, subject: &Subject<'a>) -> Self {
        let message = draft.message;
        let in_meta = message.and_then(|message| message.meta(meta::TRACEPARENT)?.as_str());
        let in_header = || draft.arrival.traceparent.as_ref()?.to_str().ok().map(Cow::Borrowed);
        let arguments = subject.arguments.map(Node::raw);
        let capture = subject.source.map(|source| &source.config.capture).filter(|capture| capture.arguments);
        let unrouted = message.filter(|_| subject.name.is_empty()).and_then(|message| message.subject()?.as_str());
        Self {
            method: message.map_or(draft.verb.into(), Message::method_name),
            traceparent: in_meta.filter(|parent| trace_id(parent).is_some()).or_else(in_header),
            request_id: message.and_then(Message::id).map(|id| id.as_str().unwrap_or(id.raw().into())),
            name: unrouted.map_or_else(
                || subject.scrub(mask_uris(subject.name, HIDDEN), Form::Uri),
                |name| mask_uris(&name, HIDDEN).into_owned().into(),
            ),
            detail: subject.scrub(mask_uris(subject.detail, HIDDEN), Form::Uri),
            client: draft.client.and_then(|client| client_label(client.info.info?)),
            // Half of the random part, which alone opens nothing.
            session: draft.session.map(|id| format_compact!("{:016x}", id as u64)),
            args_digest: arguments.map(|raw| draft.recorder.audit.args_digest(raw.as_bytes())),
            arguments: arguments
                .zip(capture)
                .map(|(raw, capture)| audit::capture_arguments(&subject.scrub(raw.into(), Form::Json), capture)),
        }
    }

    pub fn intent<'i>(&'i self, draft: &Draft<'i>, subject: &Subject<'i>, trace: Option<&'i Trace>) -> Intent<'i> {
        let upstream = subject.source.map(|source| &**source.name());
        Intent {
            config_digest: &draft.snapshot.config.digest,
            trace_id: trace.and_then(Trace::id).or_else(|| trace_id(self.traceparent.as_deref()?)).unwrap_or_default(),
            request_id: self.request_id.as_deref().unwrap_or_default(),
            key: draft.caller.and_then(|caller| caller.key_label()).unwrap_or_default(),
            actor: draft.caller.and_then(|caller| caller.actor.as_deref()).unwrap_or_default(),
            client: self.client.as_deref().unwrap_or_default(),
            address: &draft.arrival.address,
            protocol: draft.client.map_or("", |client| client.revision.as_str()),
            session: self.session.as_deref().unwrap_or_default(),
            method: &self.method,
            upstream: upstream.or(draft.arrival.endpoint.as_deref()).unwrap_or_default(),
            tool: &self.name,
            access: subject.access.map_or("", Access::as_str),
            args_digest: self.args_digest.as_deref().unwrap_or_default(),
            grant: subject.grant.map_or("", |grant| grant),
            detail: &self.detail,
            approval: subject.approval,
            request_bytes: draft.size as u64,
            arguments: self.arguments.as_deref().unwrap_or_default(),
            ..Intent::default()
        }
    }
}

/// Adds what a refusal knows: the grant that came closest, and the name of a key that is no longer in force.
pub(super) fn add_refusal<'a>(intent: &mut Intent<'a>, refusal: &'a Refusal, subject: &Subject<'_>) {
    intent.decision = if subject.grant.is_some() { Decision::Allow } else { Decision::Deny };
    intent.approval = refusal.approval().unwrap_or(intent.approval);
    if let Some(denial) = &refusal.denial {
        intent.key = denial.key.as_deref().unwrap_or(intent.key);
        intent.actor = denial.actor.as_deref().unwrap_or(intent.actor);
        intent.grant = denial.grant.as_deref().unwrap_or(intent.grant);
    }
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
