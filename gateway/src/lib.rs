//! The MCP endpoint: listener, request pipeline, catalog, fault effects and telemetry.
//!
//! A [`Server`] owns the listener and the threads. The [`Gateway`] is what requests, and the admin API, share.
//! Start reading at `pipeline`. This crate never parses a command line.
//!
//! - A request: `listener` accepts, `web` speaks HTTP, `oauth` and `client` say who asks, and `pipeline` answers, in
//!   `stages`, or gives a `refusal`.
//! - What it reads: a `snapshot` of the configuration and the `catalog`, whose resources `uri` names.
//! - What outlasts it: `session`, `streams`, `questions` and `tasks`, held by the client under a `seal` or here under a
//!   `quota`.
//! - The process: `server` starts and stops it, `state` is what all share, `reload` follows the file, and `cluster`
//!   joins replicas.
//! - For operators: `status`, `view`, `explain`, [`manifest`], `faults` and `telemetry`.

mod catalog;
mod client;
mod cluster;
mod explain;
mod faults;
mod listener;
pub mod manifest;
mod oauth;
mod pipeline;
mod questions;
mod quota;
mod refusal;
mod reload;
mod seal;
mod server;
mod session;
mod snapshot;
mod stages;
mod state;
mod status;
mod streams;
mod tasks;
mod telemetry;
mod uri;
mod view;
mod web;

pub use cluster::{ClusterError, ClusterStatus, Replica};
pub use explain::{ExplainError, Explained, explain};
pub use faults::ChaosError;
pub use listener::TlsError;
pub use reload::Reloaded;
pub use server::{Server, StartError, bind};
pub use state::{Gateway, Operator, Phase};
pub use status::{Load, ManifestStatus, Status, UpstreamStatus};
pub use telemetry::TelemetryError;
pub use view::{Holder, ListedTool, Reach, View};
