//! What the gateway tells monitoring: Prometheus metrics always, and OpenTelemetry when `OTEL_*` asks for it.

mod collector;
mod export;
mod meters;
mod process;
mod prometheus;
mod settings;
mod trace;

use std::{sync::Arc, time::SystemTime};

pub use self::settings::TelemetryError;
use self::{export::Exporters, meters::Meters};
pub(crate) use self::{
    meters::{Labels, Timing},
    trace::{Opening, Trace},
};

pub(crate) struct Telemetry {
    pub meters: Meters,
    /// `None` unless something is exported over OTLP.
    exporters: Option<Exporters>,
    pub started: SystemTime,
}

impl Telemetry {
    /// Touches no network. Exports are sent from the current runtime.
    pub fn from_env(node: &str) -> Result<Self, TelemetryError> {
        Ok(Self { meters: Meters::default(), exporters: Exporters::from_env(node)?, started: SystemTime::now() })
    }

    /// Begins a request's spans. With OpenTelemetry off, `opening` is not even called.
    pub fn trace<'a>(&self, opening: impl FnOnce() -> Opening<'a>) -> Option<Arc<Trace>> {
        self.exporters.as_ref().map(|exporters| Arc::new(Trace::begin(&exporters.instruments, &opening())))
    }

    /// Sends what is left, for a few seconds at most.
    pub async fn close(&self) {
        if let Some(exporters) = &self.exporters {
            exporters.close().await;
        }
    }
}
