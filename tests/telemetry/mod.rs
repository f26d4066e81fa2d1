//! Metrics, spans, `Server-Timing` and captured payloads.

mod capture;
mod collector;
mod metrics;
mod spans;

pub use metrics::Scrape;
