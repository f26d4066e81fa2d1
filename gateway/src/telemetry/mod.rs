//! What the gateway tells monitoring: Prometheus metrics always, and OpenTelemetry when `OTEL_*` asks for it.

mod collector;
mod export;
mod meters;
pub(crate) mod process;
mod settings;
mod trace;

pub use self::settings::TelemetryError;
use self::{export::Exporters, meters::Meters};
pub(crate) use self::{
    meters::{BOUNDS, Histogram, Labels, Tally, Timing},
    trace::{SpanStart, Trace},
};

pub(crate) struct Telemetry {
    pub meters: Meters,
    /// `None` unless something is exported over OTLP.
    exporters: Option<Exporters>,
}

impl Telemetry {
    /// Touches no network. Exports are sent from the current runtime.
    pub fn from_env(node: &str) -> Result<Self, TelemetryError> {
        Ok(Self { meters: Meters::default(), exporters: Exporters::from_env(node)? })
    }

    /// Begins a request's spans. With OpenTelemetry off, `opening` is not even called.
    pub fn trace<'a>(&self, opening: impl FnOnce() -> SpanStart<'a>) -> Option<Box<Trace>> {
        self.exporters.as_ref().map(|exporters| Box::new(Trace::begin(&exporters.instruments, &opening())))
    }

    /// Sends what is left, for a few seconds at most.
    pub async fn close(&self) {
        if let Some(exporters) = &self.exporters {
            exporters.close().await;
        }
    }
}
