//! The MCP endpoint. A [`Server`] owns the listener and the threads, and operators reach it through [`Control`].
//!
//! Start reading at `pipeline`, then `admission`. This crate never parses a command line. Each module imports only
//! from those that stand before it here:
//!
//! 1. Values: `answer` with the one table of refusals, `client` and what is held for it, `web`, `catalog`, `oauth`,
//!    `redaction` and `telemetry`.
//! 2. State: `listing` keeps each catalog current, a `snapshot` is all that a request reads, `cluster` joins replicas,
//!    `record` writes rows, `chaos` holds the faults, and `inbox` the requests for approval.
//! 3. A request: `admission` lets it in, `exit` lets out what upstreams say, `streams` outlast it, `pipeline` puts
//!    these together, and `listener` accepts it.
//! 4. The process: `insight` decides past calls again, `control` reloads and reports, and
//!    `server` builds it all, starts it and stops it.

mod admission;
mod answer;
mod catalog;
mod chaos;
mod client;
mod cluster;
mod control;
mod exit;
mod inbox;
mod insight;
mod listener;
mod listing;
mod oauth;
mod pipeline;
mod record;
mod redaction;
mod server;
mod snapshot;
mod streams;
mod telemetry;
mod web;

pub use answer::link_mark;
pub use chaos::{Chaos, ChaosError};
pub use cluster::{ClusterError, ClusterStatus, Replica};
pub use control::{
    Control, ExplainError, Explained, Holder, ListedTool, Load, METRICS_TYPE, ManifestStatus, Reach, Reloaded,
    Reloader, SetupError, Status, UpstreamStatus, View, Who, explain, lint, manifest, stored_keys,
};
pub use inbox::{DecideError, Inbox};
pub use insight::{
    Difference, Fate, History, HistoryError, Idle, IdleKind, LastUsed, Narrower, Proposal, Unused, WhatIf, renamed,
};
pub use listener::{Portal, Tls, TlsError, Visitor};
pub use record::{ChangeLog, Operator};
pub use server::{Server, StartError, bind};
pub use telemetry::TelemetryError;
