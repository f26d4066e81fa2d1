//! The `OTEL_*` variables that say whether and where to export. The SDK reads the rest by itself.

use std::time::Duration;

use config::{ClientIdentity, UpstreamTls};
use http::Uri;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// What a timeout of 0 stands for. The SDK would take zero as a deadline that has already passed.
const NO_TIMEOUT: Duration = Duration::MAX;

#[derive(Debug, thiserror::Error)]
pub enum TelemetryError {
    /// Never quotes the value: an endpoint may hold a token.
    #[error("{name} must be {expected}")]
    Variable { name: String, expected: &'static str },
    #[error("OpenTelemetry: {0}")]
    Tls(#[from] outbound::TlsError),
    #[error("OpenTelemetry: {0}")]
    Exporter(#[from] opentelemetry_otlp::ExporterBuildError),
}

/// A kind of telemetry, and its names in variables and on the wire.
#[derive(Clone, Copy)]
pub(super) struct Signal {
    name: &'static str,
    http_path: &'static str,
    grpc_path: &'static str,
}

/// Where one signal goes.
pub(super) struct Destination {
    pub url: Uri,
    pub grpc: bool,
    pub timeout: Duration,
    pub tls: UpstreamTls,
}

struct Variable {
    name: String,
    value: String,
}

impl Variable {
    /// An empty variable counts as unset.
    fn read(name: String) -> Option<Self> {
        let value = std::env::var(&name).ok()?.trim().to_owned();
        (!value.is_empty()).then_some(Self { name, value })
    }

    fn is(&self, word: &str) -> bool {
        self.value.eq_ignore_ascii_case(word)
    }

    fn must_be(&self, expected: &'static str) -> TelemetryError {
        TelemetryError::Variable { name: self.name.clone(), expected }
    }
}

impl Signal {
    pub const TRACES: Self = Self {
        name: "TRACES",
        http_path: "/v1/traces",
        grpc_path: "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
    };
    pub const METRICS: Self = Self {
        name: "METRICS",
        http_path: "/v1/metrics",
        grpc_path: "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
    };

    /// `None` if this signal is not exported.
    pub fn destination(self) -> Result<Option<Destination>, TelemetryError> {
        if !self.is_wanted() {
            return Ok(None);
        }
        let grpc = match self.option("PROTOCOL") {
            Some(protocol) if protocol.is("grpc") => true,
            Some(protocol) if !protocol.is("http/protobuf") => return Err(protocol.must_be("http/protobuf or grpc")),
            _ => false,
        };
        Ok(Some(Destination { url: self.url(grpc)?, grpc, timeout: self.timeout()?, tls: self.tls()? }))
    }

    fn is_wanted(self) -> bool {
        if Variable::read("OTEL_SDK_DISABLED".into()).is_some_and(|disabled| disabled.is("true")) {
            return false;
        }
        let Some(exporters) = Variable::read(format!("OTEL_{}_EXPORTER", self.name)) else {
            return self.option("ENDPOINT").is_some();
        };
        let names = |word: &str| exporters.value.split(',').any(|name| name.trim().eq_ignore_ascii_case(word));
        // `/metrics` is always there for Prometheus.
        if !["otlp", "none", "prometheus"].into_iter().any(names) {
            tracing::warn!("{}; nothing is exported", exporters.must_be("otlp or none"));
        }
        names("otlp")
    }

    fn url(self, grpc: bool) -> Result<Uri, TelemetryError> {
        let path = if grpc { self.grpc_path } else { self.http_path };
        let default = || Variable {
            name: "OTEL_EXPORTER_OTLP_ENDPOINT".into(),
            value: if grpc { "http://localhost:4317" } else { "http://localhost:4318" }.into(),
        };
        let endpoint = self.option("ENDPOINT").unwrap_or_else(default);
        let url = match (grpc, endpoint.name.contains(self.name)) {
            (false, true) => endpoint.value.clone(),
            (true, _) if !endpoint.value.contains("://") => {
                let insecure = self.option("INSECURE").is_some_and(|insecure| insecure.is("true"));
                [if insecure { "http://" } else { "https://" }, &endpoint.value, path].concat()
            }
            _ => [endpoint.value.trim_end_matches('/'), path].concat(),
        };
        let url = url.parse::<Uri>().ok().filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
        url.filter(|url| url.authority().is_some_and(|authority| !authority.as_str().contains('@'))).ok_or_else(|| {
            endpoint.must_be("an http or https URL without credentials, which go in OTEL_EXPORTER_OTLP_HEADERS")
        })
    }

    fn timeout(self) -> Result<Duration, TelemetryError> {
        let Some(timeout) = self.option("TIMEOUT") else { return Ok(DEFAULT_TIMEOUT) };
        match timeout.value.parse() {
            Ok(0) => Ok(NO_TIMEOUT),
            Ok(millis) => Ok(Duration::from_millis(millis)),
            Err(_) => Err(timeout.must_be("a number of milliseconds, or 0 for no limit")),
        }
    }

    fn tls(self) -> Result<UpstreamTls, TelemetryError> {
        let identity = match (self.option("CLIENT_CERTIFICATE"), self.option("CLIENT_KEY")) {
            (Some(cert), Some(key)) => Some(ClientIdentity { cert: cert.value.into(), key: key.value.into() }),
            (Some(half), None) | (None, Some(half)) => {
                return Err(half.must_be("one of a pair: CLIENT_CERTIFICATE and CLIENT_KEY"));
            }
            (None, None) => None,
        };
        Ok(UpstreamTls { ca: self.option("CERTIFICATE").map(|ca| ca.value.into()), identity })
    }

    /// The signal's own variable, or else the one for all signals.
    fn option(self, name: &str) -> Option<Variable> {
        Variable::read(format!("OTEL_EXPORTER_OTLP_{}_{name}", self.name))
            .or_else(|| Variable::read(format!("OTEL_EXPORTER_OTLP_{name}")))
    }
}
