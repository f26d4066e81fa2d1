//! OpenTelemetry, as a collector and an upstream see it.

use opentelemetry_proto::tonic::{
    common::v1::any_value::Value::IntValue,
    metrics::v1::metric::Data,
    trace::v1::{Span, span::SpanKind, status::StatusCode},
};

use super::collector::{Collector, texts};
use crate::rig::*;

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const IN_META: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
const IN_HEADER: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

/// Exports only when the gateway stops.
fn exporting(crm: &Mock, url: &str) -> Setup {
    let setup = Rig::builder().upstream("crm", crm).standard_keys();
    setup.env("OTEL_EXPORTER_OTLP_ENDPOINT", url).env("OTEL_BSP_SCHEDULE_DELAY", "600000")
}

async fn stop(rig: &Rig) {
    rig.signal(Signal::TERM);
    assert!(rig.exited().await.success());
}

/// The server span of the request with this id, and its children.
fn spans_of(collector: &Collector, id: &str) -> (Span, Vec<Span>) {
    let spans = &collector.received.lock().spans;
    let mut servers = spans.iter().filter(|span| span.kind() == SpanKind::Server);
    let server = servers.find(|span| texts(&span.attributes).get("jsonrpc.request.id") == Some(&id));
    let server = server.unwrap_or_else(|| panic!("no span for {id} in {spans:?}"));
    (server.clone(), spans.iter().filter(|span| span.parent_span_id == server.span_id).cloned().collect())
}

fn traceparent(trace: &[u8], span: &[u8]) -> String {
    format!("00-{}-{}-01", hex::encode(trace), hex::encode(span))
}

#[track_caller]
fn assert_has(span: &Span, expected: &[(&str, &str)]) {
    let found = texts(&span.attributes);
    assert!(expected.iter().all(|(name, value)| found.get(name) == Some(value)), "{expected:?} in {found:#?}");
}

#[tokio::test]
async fn a_trace_runs_from_the_caller_through_both_spans_to_the_upstream() {
    for (client_era, upstream_era) in Era::PAIRS {
        let collector = Collector::start("http", None).await;
        let crm = Mock::builder(upstream_era).tool("find").start();
        let rig = exporting(&crm, &collector.url).start().await;
        let client = rig.client(client_era, "reader").await;
        let call = |id: &str| client.call("crm__find", json!({})).id(id);
        let both = call("meta").meta("traceparent", IN_META).meta("tracestate", "a=1").meta("baggage", "user=7");
        both.header("traceparent", IN_HEADER).header("tracestate", "b=2").await.result();
        call("header").meta("traceparent", "junk").header("traceparent", IN_HEADER).header("tracestate", "b=2").await;
        call("root").await.result();
        call("unsampled").meta("traceparent", IN_META.replace("-01", "-00")).await.result();
        let mut rows = rig.audit_rows("tool=find", 4).await;
        rows.reverse();
        stop(&rig).await;

        let sent: Vec<_> = crm.calls().iter().map(|call| call.params()["_meta"].clone()).collect();
        for (at, (id, parent, link, state)) in [
            ("meta", Some(IN_META), Some(IN_HEADER), Some("a=1")),
            ("header", Some(IN_HEADER), None, Some("b=2")),
            ("root", None, None, None),
        ]
        .into_iter()
        .enumerate()
        {
            let (server, children) = spans_of(&collector, id);
            let [exchange] = &children[..] else { panic!("{children:#?}") };
            let found = Some(&server.parent_span_id).filter(|id| !id.is_empty());
            assert_eq!(found.map(|id| traceparent(&server.trace_id, id)).as_deref(), parent);
            assert_eq!(server.links.first().map(|link| traceparent(&link.trace_id, &link.span_id)).as_deref(), link);
            assert_eq!(sent[at]["traceparent"], traceparent(&server.trace_id, &exchange.span_id));
            assert_eq!(sent[at]["tracestate"].as_str(), state);
            assert_eq!(rows[at]["trace_id"], hex::encode(&server.trace_id));
            assert_eq!((&*server.name, server.kind()), ("tools/call crm__find", SpanKind::Server));
            assert_eq!((&*exchange.name, exchange.kind()), ("tools/call find", SpanKind::Client));
            assert!(server.start_time_unix_nano <= exchange.start_time_unix_nano);
            assert!(exchange.end_time_unix_nano <= server.end_time_unix_nano);
            assert_has(exchange, &[("gen_ai.tool.name", "find"), ("toolweir.upstream", "crm")]);
            assert_has(exchange, &[("jsonrpc.request.id", &crm.calls()[at].id().to_string())]);
            assert_has(&server, &[("mcp.method.name", "tools/call"), ("gen_ai.operation.name", "execute_tool")]);
            assert_has(&server, &[("mcp.protocol.version", client_era.revision()), ("toolweir.key", "reader")]);
            assert_has(&server, &[("toolweir.audit_id", rows[at]["id"].as_str().unwrap())]);
        }
        assert_eq!(sent[0]["baggage"], "user=7");
        let unsampled = sent[3]["traceparent"].as_str().unwrap();
        assert!(unsampled.contains(TRACE) && unsampled.ends_with("-00"), "{unsampled}");
        assert_eq!(collector.received.lock().spans.iter().filter(|span| span.name.contains("find")).count(), 6);
    }
}

#[tokio::test]
async fn a_client_span_names_the_server_that_was_reached() {
    let collector = Collector::start("http", None).await;
    let crm = Mock::builder(Era::Modern).tool("find").start();
    let urls = format!("url = ['http://localhost:1/mcp', '{}']", crm.url());
    let rig = exporting(&crm, &collector.url).set("upstreams.crm", &urls).start().await;
    rig.client(Era::Modern, "reader").await.call("crm__find", json!({})).id("call").await.result();
    stop(&rig).await;
    let (_, exchanges) = spans_of(&collector, "call");
    assert_has(&exchanges[0], &[("server.address", "127.0.0.1")]);
    let port = exchanges[0].attributes.iter().find(|attribute| attribute.key == "server.port").unwrap();
    assert_eq!(port.value.as_ref().unwrap().value, Some(IntValue(crm.address().port().into())));
}

#[tokio::test]
async fn a_call_through_a_call_tool_is_traced_and_counted_as_the_real_one() {
    let collector = Collector::start("http", None).await;
    let crm = Mock::builder(Era::Modern).tool("find").start();
    let rig = exporting(&crm, &collector.url).start().await;
    let client = rig.client_at(crate::search::SEARCH, Era::Modern, "reader").await;
    crate::search::through(&client, "call_read_tool", "crm__find", json!({})).id("wrapped").await.text();
    client.at(&rig.url("/mcp")).call("crm__find", json!({})).id("direct").await.text();
    let metrics = rig.admin("GET", "/metrics").await;
    let counts =
        metrics.body().lines().filter(|it| it.starts_with("toolweir_requests_total") && it.contains("tools/call"));
    assert!(matches!(counts.collect::<Vec<_>>()[..], [both] if both.contains("crm") && both.ends_with(" 2")));
    stop(&rig).await;
    let names = |id| {
        let (server, children) = spans_of(&collector, id);
        [server.name, children[0].name.clone()]
    };
    assert_eq!(names("wrapped"), names("direct"));
    assert!(names("wrapped")[0].ends_with("find"));
}

#[tokio::test]
async fn a_timeout_of_zero_is_no_limit() {
    let collector = Collector::start("http", None).await;
    let crm = Mock::builder(Era::Modern).tool("find").start();
    let rig = exporting(&crm, &collector.url).env("OTEL_EXPORTER_OTLP_TIMEOUT", "0").start().await;
    rig.client(Era::Modern, "reader").await.call("crm__find", json!({})).id("call").await.result();
    stop(&rig).await;
    assert_eq!(spans_of(&collector, "call").1.len(), 1);
    assert!(!collector.received.lock().metrics.is_empty());
}

#[tokio::test]
async fn failures_are_typed_and_callers_text_stays_out_of_names() {
    let crm = Mock::builder(Era::Modern).tool("find").tool("sad").tool("broken").write_tool("delete");
    let crm = crm.on_call("sad", |call| async move { call.result(json!({"content": [], "isError": true})).await });
    let crm = crm.on_call("broken", |call| async move { call.error(-32001, "broken").await }).start();
    let collector = Collector::start("http", None).await;
    let rig = exporting(&crm, &collector.url).chaos().start().await;
    rig.add_fault(json!({"kind": "rate_limit", "tool": "find"})).await;
    let client = rig.client(Era::Modern, "reader").await;
    let cases = [
        ("crm__sad", "tools/call crm__sad", "allow", "tool_error", Some("tool_error")),
        ("crm__broken", "tools/call crm__broken", "allow", "-32001", Some("-32001")),
        ("crm__delete", "tools/call crm__delete", "deny", "403", None),
        ("crm__invented", "tools/call", "allow", "-32602", None),
        ("crm__find", "tools/call crm__find", "allow", "429", Some("upstream_rate_limited")),
    ];
    for (tool, ..) in cases {
        client.call(tool, json!({"private": "argument-text"})).id(tool).await;
    }
    stop(&rig).await;

    for (tool, name, decision, error, upstream_error) in cases {
        let (server, exchanges) = spans_of(&collector, tool);
        assert_eq!((&*server.name, server.status.as_ref().unwrap().code()), (name, StatusCode::Error));
        assert_has(&server, &[("gen_ai.tool.name", tool), ("toolweir.decision", decision), ("error.type", error)]);
        assert_eq!(exchanges.first().map(|span| texts(&span.attributes)["error.type"]), upstream_error);
    }
    assert_has(&spans_of(&collector, "crm__find").0, &[("toolweir.fault", "rate_limit")]);
    let received = collector.received.lock();
    let counts = received.metrics.iter().map(|metric| match &metric.data {
        Some(Data::Histogram(it)) => (&*metric.name, it.data_points.iter().map(|point| point.count).sum::<u64>()),
        other => panic!("{other:?}"),
    });
    let expected = [("mcp.client.operation.duration", 3), ("mcp.server.operation.duration", 5)];
    assert_eq!(counts.collect::<std::collections::BTreeMap<_, _>>(), expected.into());
    assert!(!format!("{:?}", received.metrics).contains("invented"));
    assert!(!format!("{:?}", received.spans).contains("argument-text"));
}

#[tokio::test]
async fn both_protocols_export_in_the_clear_and_over_tls() {
    let crm = Mock::builder(Era::Modern).tool("find").start();
    let authority = Authority::new();
    for (protocol, secure) in [("http/protobuf", true), ("grpc", false), ("grpc", true)] {
        let tls = secure.then(|| authority.issue(&["127.0.0.1"]).acceptor(None));
        let collector = Collector::start(protocol, tls).await;
        let setup = exporting(&crm, &collector.url).file("ca.pem", authority.pem());
        let variables = [
            ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol),
            ("OTEL_EXPORTER_OTLP_CERTIFICATE", "ca.pem"),
            ("OTEL_EXPORTER_OTLP_HEADERS", "x-api-key=a%20secret"),
            ("OTEL_BSP_SCHEDULE_DELAY", "20"),
            ("OTEL_SERVICE_NAME", "edge"),
            ("OTEL_RESOURCE_ATTRIBUTES", "team=platform"),
        ];
        let rig = variables.into_iter().fold(setup, |setup, (name, value)| setup.env(name, value)).start().await;
        for calls in 1..=2 {
            rig.client(Era::Modern, "reader").await.call("crm__find", json!({})).await.result();
            until("the spans", async || collector.received.lock().spans.len() == 2 * calls).await;
        }
        stop(&rig).await;
        let received = collector.received.lock();
        let resource = texts(&received.resource);
        assert_eq!((resource["service.name"], resource["team"], received.metrics.len()), ("edge", "platform", 2));
        assert_eq!(received.headers["x-api-key"], "a secret");
        assert!(!rig.log().contains("ERROR") && !rig.log().contains("last export"), "{}", rig.log());
    }
}

#[tokio::test]
async fn unless_spans_are_exported_the_payload_is_untouched() {
    let collector = Collector::start("http", None).await;
    for (name, value) in
        [("OTEL_EXPORTER_OTLP_ENDPOINT", ""), ("OTEL_SDK_DISABLED", "TRUE"), ("OTEL_TRACES_EXPORTER", "none")]
    {
        let crm = Mock::builder(Era::Modern).tool("find").start();
        let rig = exporting(&crm, &collector.url).env(name, value).start().await;
        let client = rig.client(Era::Modern, "reader").await;
        client.call("crm__find", json!({})).meta("traceparent", IN_META).await.result();
        client.call("crm__find", json!({})).header("traceparent", IN_META).await.result();
        assert!(rig.audit_rows("tool=find", 2).await.iter().all(|row| row["trace_id"] == TRACE));
        let sent: Vec<_> = crm.calls().iter().map(|call| call.params()["_meta"]["traceparent"].clone()).collect();
        assert_eq!(sent, [json!(IN_META), Value::Null]);
        stop(&rig).await;
        let received = collector.received.lock();
        assert_eq!((received.spans.len(), received.metrics.is_empty()), (0, value != "none"), "{name}");
    }
}

#[tokio::test]
async fn a_collector_that_hangs_holds_up_neither_calls_nor_the_exit() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let crm = Mock::builder(Era::Modern).tool("find").start();
    let setup = exporting(&crm, &format!("http://{}", silent.local_addr().unwrap()));
    let setup = setup.env("OTEL_BSP_MAX_QUEUE_SIZE", "4").env("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "2");
    let rig = setup.env("OTEL_EXPORTER_OTLP_TIMEOUT", "600000").start().await;
    let client = rig.client(Era::Modern, "reader").await;
    for _ in 0..30 {
        client.call("crm__find", json!({})).await.result();
    }
    stop(&rig).await;
    rig.wait_for_log("did not take the last export").await;
}

#[tokio::test]
async fn a_bad_variable_stops_the_start_and_is_named() {
    let collector = Collector::start("http", None).await;
    let crm = Mock::builder(Era::Modern).start();
    for (name, value) in [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", &*collector.url.replace("://", "://user:hunter2@")),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*collector.url.replace("http://", "")),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "10s"),
    ] {
        let output = exporting(&crm, &collector.url).env(name, value).stopped().cli(&["serve"]).await;
        assert!(output.code != 0 && output.stderr.contains(&format!("{name} must be")), "{output:#?}");
        assert!(!output.stderr.contains("hunter2"));
    }
}
