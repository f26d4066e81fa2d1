//! One request's spans and durations, under OpenTelemetry's conventions for MCP.

use std::{
    borrow::Cow,
    collections::HashMap,
    sync::Arc,
    time::{Instant, SystemTime},
};

use audit::{Intent, Outcome, OutcomeKind};
use http::{HeaderValue, Uri};
use mcp::{Edits, Message, Method, json, meta};
use opentelemetry::{
    Context, KeyValue,
    propagation::TextMapPropagator,
    trace::{Link, Span as _, SpanBuilder, SpanContext, SpanKind, Status, TraceContextExt, Tracer},
};
use opentelemetry_sdk::{propagation::TraceContextPropagator, trace::Span};
use parking_lot::Mutex;

use super::export::Instruments;
use crate::web::Arrival;

const TRACESTATE: &str = "tracestate";
/// Callers' text is cut to this many bytes.
const MAX_TEXT: usize = 256;
/// A longer `tracestate` stays out of spans. In `_meta` it still reaches the upstream.
const MAX_TRACESTATE: usize = 1024;

/// What is known when a request's span begins.
pub(crate) struct SpanStart<'a> {
    pub arrival: &'a Arrival<'a>,
    pub message: Option<&'a Message>,
    /// The upstream that the request was routed to, and its own name for the tool, prompt or resource.
    pub target: Option<(&'a config::Upstream, &'a str)>,
    /// Whether that is a name from the catalog. Others stay out of span names and histograms, or a caller could
    /// multiply those.
    pub is_listed: bool,
}

pub(crate) struct Trace {
    instruments: Arc<Instruments>,
    /// Empty if only metrics are exported.
    id: String,
    /// Holds the server span.
    context: Context,
    server: Operation,
    client: Option<Operation>,
    /// The upstream's URLs. A child has none.
    urls: Vec<Uri>,
    /// From the HTTP request, when that is where the parent came from.
    tracestate: Option<String>,
    exchange: Mutex<Option<Exchange>>,
}

/// One side of the gateway, as the conventions describe it.
struct Operation {
    name: Cow<'static, str>,
    /// Few enough in their values for a histogram.
    bounded: Vec<KeyValue>,
    others: Vec<KeyValue>,
}

struct Exchange {
    span: Option<Span>,
    started: Instant,
    /// The id under which the upstream knows the request.
    request_id: Option<u64>,
    /// Which of the upstream's URLs the request went to. The first stands for them all until one is reached.
    url_index: usize,
}

impl Trace {
    pub(super) fn begin(instruments: &Arc<Instruments>, opening: &SpanStart<'_>) -> Self {
        let server = Operation::server(opening);
        let in_meta = |name| opening.message?.meta(name)?.as_str();
        let from_meta = remote(in_meta(meta::TRACEPARENT), in_meta(TRACESTATE));
        let from_http = remote(text_of(&opening.arrival.traceparent), text_of(&opening.arrival.tracestate));
        let tracestate = from_http.as_ref().filter(|_| from_meta.is_none()).map(|http| http.trace_state().header());
        let mut callers = from_meta.into_iter().chain(from_http);
        let context = instruments.tracer.as_ref().map_or_else(Context::new, |tracer| {
            let parent = callers.next();
            let links = callers
                .filter(|other| Some(other.span_id()) != parent.as_ref().map(SpanContext::span_id))
                .map(Link::with_context);
            let span = server.span(SpanKind::Server).with_links(links.collect());
            let span = span.with_start_time(SystemTime::now() - opening.arrival.started.elapsed());
            let parent = parent.map_or_else(Context::new, |parent| Context::new().with_remote_span_context(parent));
            Context::new().with_span(tracer.build_with_context(span, &parent))
        });
        let id = context.has_active_span().then(|| context.span().span_context().trace_id().to_string());
        Self {
            instruments: instruments.clone(),
            id: id.unwrap_or_default(),
            context,
            server,
            client: Operation::client(opening),
            urls: match opening.target.map(|(upstream, _)| &upstream.transport) {
                Some(config::Transport::Http(http)) => http.urls.clone(),
                _ => Vec::new(),
            },
            tracestate: tracestate.filter(|state| !state.is_empty()),
            exchange: Mutex::default(),
        }
    }

    pub fn id(&self) -> Option<&str> {
        Some(self.id.as_str()).filter(|id| !id.is_empty())
    }

    /// Begins an exchange with the upstream, and makes its span the parent that `request` names.
    pub fn sending(&self, request: &Message, edits: &mut Edits<'_>) {
        let Some(client) = &self.client else { return };
        let tracer = self.instruments.tracer.as_ref();
        let span = tracer.map(|tracer| tracer.build_with_context(client.span(SpanKind::Client), &self.context));
        if let Some((ours, params)) = span.as_ref().map(Span::span_context).zip(request.params()) {
            let traceparent = format!("\"00-{}-{}-{:02x}\"", ours.trace_id(), ours.span_id(), ours.trace_flags());
            edits.set_meta(params, meta::TRACEPARENT, traceparent);
            self.tracestate.iter().for_each(|state| edits.set_meta(params, TRACESTATE, json::quote(state)));
        }
        *self.exchange.lock() = Some(Exchange { span, started: Instant::now(), request_id: None, url_index: 0 });
    }

    /// Notes how the exchange in progress was last sent. An id of 0 means that it was not.
    pub fn attempted(&self, request_id: u64, url_index: Option<usize>) {
        if let Some(exchange) = &mut *self.exchange.lock() {
            exchange.request_id = Some(request_id).filter(|id| *id > 0);
            exchange.url_index = url_index.unwrap_or(0);
        }
    }

    /// Ends the exchange in progress, if there is one.
    pub fn received(&self, outcome: &Outcome<'_>) {
        let Some((exchange, client)) = self.exchange.lock().take().zip(self.client.as_ref()) else {
            return;
        };
        // With a reason the gateway made the error code up, and the upstream never sent it.
        let error = match outcome.reason {
            "" => error_of(outcome),
            reason => vec![KeyValue::new("error.type", reason.to_owned())],
        };
        if let Some(histogram) = &self.instruments.client_duration {
            histogram.record(exchange.started.elapsed().as_secs_f64(), &[&client.bounded[..], &error].concat());
        }
        if let Some(mut span) = exchange.span.filter(Span::is_recording) {
            span.set_status(status_of(&error, outcome));
            span.set_attributes(error.into_iter().chain(texts([("toolweir.fault", outcome.fault)])));
            let status = outcome.upstream_status.map(i64::from);
            span.set_attributes(status.map(|status| KeyValue::new("http.response.status_code", status)));
            span.set_attributes(exchange.request_id.map(|id| KeyValue::new("jsonrpc.request.id", id.to_string())));
            span.set_attributes(self.urls.get(exchange.url_index).into_iter().flat_map(server_of));
        }
    }

    /// Takes what the request's audit row holds, apart from payloads and free text.
    pub fn end(&self, row: Option<audit::Id>, intent: &Intent<'_>, outcome: &Outcome<'_>) {
        self.received(outcome);
        let error = error_of(outcome);
        let status = status_of(&error, outcome);
        let shared: Vec<_> = error.into_iter().chain(texts([("mcp.protocol.version", intent.protocol)])).collect();
        if let Some(histogram) = &self.instruments.server_duration {
            histogram.record(outcome.total.as_secs_f64(), &[&self.server.bounded[..], &shared].concat());
        }
        let span = self.context.span();
        if span.is_recording() {
            span.set_status(status);
            let verdict = [("toolweir.decision", intent.decision.name()), ("toolweir.outcome", outcome.kind.name())];
            let verdict = verdict.map(|(name, word)| KeyValue::new(name, word));
            span.set_attributes(shared.into_iter().chain(verdict).chain(texts([
                ("jsonrpc.request.id", intent.request_id),
                ("mcp.session.id", intent.session),
                ("client.address", intent.address),
                ("toolweir.audit_id", &row.map(|id| id.to_string()).unwrap_or_default()),
                ("toolweir.key", intent.key),
                ("toolweir.grant", intent.grant),
                ("toolweir.reason", outcome.reason),
                ("toolweir.fault", outcome.fault),
            ])));
            span.end();
        }
    }
}

impl Operation {
    fn server(opening: &SpanStart<'_>) -> Self {
        let asked = opening.message.and_then(|message| message.subject()?.as_str());
        Self::new(opening, asked.as_deref().unwrap_or_default(), "tcp")
    }

    fn client(opening: &SpanStart<'_>) -> Option<Self> {
        let (upstream, name) = opening.target?;
        let is_child = matches!(upstream.transport, config::Transport::Stdio(_));
        Some(Self::new(opening, name, if is_child { "pipe" } else { "tcp" }))
    }

    fn new(opening: &SpanStart<'_>, subject: &str, transport: &'static str) -> Self {
        let method = opening.message.and_then(Message::method);
        let method_name = method.map_or("_OTHER", Method::as_str);
        let mut name = Cow::Borrowed(method_name);
        // Each is cloned for a span and for a histogram, which costs nothing for a text that is static or shared.
        let mut bounded = Vec::with_capacity(5);
        bounded.push(KeyValue::new("mcp.method.name", method_name));
        if method == Some(Method::CallTool) {
            bounded.push(KeyValue::new("gen_ai.operation.name", "execute_tool"));
        }
        bounded.push(KeyValue::new("network.transport", transport));
        bounded.extend(opening.target.map(|(upstream, _)| KeyValue::new("toolweir.upstream", upstream.name.clone())));
        let (attribute, is_name) = match method {
            Some(Method::CallTool) => ("gen_ai.tool.name", true),
            Some(Method::GetPrompt) => ("gen_ai.prompt.name", true),
            Some(Method::ReadResource) => ("mcp.resource.uri", false),
            _ => return Self { name, bounded, others: Vec::new() },
        };
        let masked = redact::mask_uris(subject, redact::HIDDEN);
        let masked = opening.target.iter().fold(masked, |text, (upstream, _)| upstream.scrub(text, redact::Form::Uri));
        let mut others: Vec<_> = texts([(attribute, &masked)]).collect();
        if is_name && opening.is_listed {
            name = [method_name, " ", subject].concat().into();
            bounded.append(&mut others);
        }
        Self { name, bounded, others }
    }

    fn span(&self, kind: SpanKind) -> SpanBuilder {
        let attributes = self.bounded.iter().chain(&self.others).cloned();
        SpanBuilder::from_name(self.name.clone()).with_kind(kind).with_attributes(attributes)
    }
}

/// The host and port of `url`. Its path and query may hold a token.
fn server_of(url: &Uri) -> [KeyValue; 2] {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    let port = url.port_u16().unwrap_or(if url.scheme_str() == Some("https") { 443 } else { 80 });
    [KeyValue::new("server.address", host.to_owned()), KeyValue::new("server.port", i64::from(port))]
}

fn text_of(header: &Option<HeaderValue>) -> Option<Cow<'_, str>> {
    header.as_ref()?.to_str().ok().map(Cow::Borrowed)
}

fn remote(traceparent: Option<Cow<'_, str>>, tracestate: Option<Cow<'_, str>>) -> Option<SpanContext> {
    let mut fields = HashMap::from([(meta::TRACEPARENT.to_owned(), traceparent?.into_owned())]);
    fields.extend(tracestate.filter(|state| state.len() <= MAX_TRACESTATE).map(|it| (TRACESTATE.into(), it.into())));
    let context = TraceContextPropagator::new().extract_with_context(&Context::new(), &fields);
    Some(context.span().span_context().clone()).filter(SpanContext::is_valid)
}

/// An attribute for each text that is not empty.
fn texts<const N: usize>(pairs: [(&'static str, &str); N]) -> impl Iterator<Item = KeyValue> {
    let given = pairs.into_iter().filter(|(_, text)| !text.is_empty());
    given.map(|(name, text)| KeyValue::new(name, text[..text.floor_char_boundary(MAX_TEXT)].to_owned()))
}

/// Empty if the request went well.
fn error_of(outcome: &Outcome<'_>) -> Vec<KeyValue> {
    match (outcome.error_code, outcome.kind) {
        (Some(code), _) => {
            ["error.type", "rpc.response.status_code"].map(|name| KeyValue::new(name, code.to_string())).into()
        }
        (None, OutcomeKind::Ok | OutcomeKind::InputRequired) => Vec::new(),
        // Without a code, `Invalid` is a result with `isError`.
        (None, OutcomeKind::Invalid) => vec![KeyValue::new("error.type", OutcomeKind::ToolError.name())],
        (None, kind) => vec![KeyValue::new("error.type", kind.name())],
    }
}

fn status_of(error: &[KeyValue], outcome: &Outcome<'_>) -> Status {
    if error.is_empty() { Status::Unset } else { Status::error(outcome.reason.to_owned()) }
}
