//! Sets up the OpenTelemetry SDK, and shuts it down.

use std::{sync::Arc, time::Duration};

use opentelemetry::{
    InstrumentationScope, Key, KeyValue,
    metrics::{Histogram, MeterProvider},
    trace::TracerProvider,
};
use opentelemetry_otlp::{MetricExporter, Protocol, SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::{
    Resource,
    metrics::SdkMeterProvider,
    trace::{SdkTracer, SdkTracerProvider},
};

use super::{
    collector::Collector,
    settings::{Destination, Signal, TelemetryError},
};

/// How long a stopping gateway waits for its collector.
const FLUSH_WITHIN: Duration = Duration::from_secs(3);
/// The buckets that MCP's conventions advise, in seconds.
const BOUNDS: [f64; 14] = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0];

pub(super) struct Exporters {
    traces: Option<SdkTracerProvider>,
    metrics: Option<SdkMeterProvider>,
    pub instruments: Arc<Instruments>,
}

pub(super) struct Instruments {
    pub tracer: Option<SdkTracer>,
    pub server_duration: Option<Histogram<f64>>,
    pub client_duration: Option<Histogram<f64>>,
}

impl Exporters {
    pub fn from_env(node: &str) -> Result<Option<Self>, TelemetryError> {
        let traces = Signal::TRACES.destination()?;
        let metrics = Signal::METRICS.destination()?;
        if traces.is_none() && metrics.is_none() {
            return Ok(None);
        }
        let traces = traces.map(|to| tracer_provider(&to, resource(node))).transpose()?;
        let metrics = metrics.map(|to| meter_provider(&to, resource(node))).transpose()?;
        let scope = InstrumentationScope::builder("toolweir").with_version(env!("CARGO_PKG_VERSION")).build();
        let histogram = |name: &'static str| {
            let meter = metrics.as_ref()?.meter_with_scope(scope.clone());
            Some(meter.f64_histogram(name).with_unit("s").with_boundaries(BOUNDS.into()).build())
        };
        let instruments = Arc::new(Instruments {
            tracer: traces.as_ref().map(|traces| traces.tracer_with_scope(scope.clone())),
            server_duration: histogram("mcp.server.operation.duration"),
            client_duration: histogram("mcp.client.operation.duration"),
        });
        Ok(Some(Self { traces, metrics, instruments }))
    }

    pub async fn close(&self) {
        let traces = self.traces.clone();
        let metrics = self.metrics.clone();
        let flushed = tokio::join!(
            flush(move || traces.is_none_or(|traces| traces.shutdown().is_ok())),
            flush(move || metrics.is_none_or(|metrics| metrics.shutdown().is_ok())),
        );
        if flushed != (true, true) {
            tracing::warn!("the OpenTelemetry collector did not take the last export");
        }
    }
}

/// On a thread that the exit does not wait for, as it would for one of the runtime's.
async fn flush(work: impl FnOnce() -> bool + Send + 'static) -> bool {
    let (done, result) = tokio::sync::oneshot::channel();
    let _ = std::thread::Builder::new().spawn(move || done.send(work()));
    matches!(tokio::time::timeout(FLUSH_WITHIN, result).await, Ok(Ok(true)))
}

fn tracer_provider(to: &Destination, resource: Resource) -> Result<SdkTracerProvider, TelemetryError> {
    let exporter = aim(SpanExporter::builder().with_http(), to, "traces")?.build()?;
    Ok(SdkTracerProvider::builder().with_resource(resource).with_batch_exporter(exporter).build())
}

fn meter_provider(to: &Destination, resource: Resource) -> Result<SdkMeterProvider, TelemetryError> {
    let exporter = aim(MetricExporter::builder().with_http(), to, "metrics")?.build()?;
    Ok(SdkMeterProvider::builder().with_resource(resource).with_periodic_exporter(exporter).build())
}

fn aim<B: WithExportConfig + WithHttpConfig>(exporter: B, to: &Destination, what: &str) -> Result<B, TelemetryError> {
    let collector = Collector::new(to)?;
    tracing::info!("exporting {what} to {}", to.url.authority().map_or("", |authority| authority.as_str()));
    let exporter = exporter.with_protocol(Protocol::HttpBinary).with_timeout(to.timeout);
    Ok(exporter.with_endpoint(to.url.to_string()).with_http_client(collector))
}

/// What the variables say, and our own values where they say nothing.
fn resource(node: &str) -> Resource {
    let given = Resource::builder().build();
    let is_unset = |name: &'static str| {
        given.get_ref(&Key::new(name)).is_none_or(|value| value.as_str().starts_with("unknown_service"))
    };
    let ours =
        [("service.name", "toolweir"), ("service.version", env!("CARGO_PKG_VERSION")), ("service.instance.id", node)];
    let ours = ours.into_iter().filter(|(name, _)| is_unset(name));
    Resource::builder().with_attributes(ours.map(|(name, value)| KeyValue::new(name, value.to_owned()))).build()
}
