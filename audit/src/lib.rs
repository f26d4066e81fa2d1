//! The audit log: records, the journal, the stores and queries.
//!
//! The gateway writes through [`Log`]; the admin API and the commands read through [`Store`], whether or not a gateway
//! runs. This crate builds on `config` and `mcp`, and knows nothing about serving HTTP.
//!
//! - Writing: `log` takes the intent and outcome of `event` and appends them to the `journal`. `fold` bounds a flood of
//!   refusals, and `capture` redacts payloads.
//! - Shipping: `shipper` joins each intent with its outcome, and stores the row once in a `sink`: `sqlite` or `clickhouse`.
//!   The journal and `sqlite` watch their files, and count those that are removed or overwritten in `incidents`.
//!   The calls that it has no outcome for yet are `running`.
//! - Proving: `evidence` signs a tree over the rows as they are stored, and verifies it. `push` sends both to a SIEM.
//! - Reading: `store` puts a `query` to either of them, and `render` writes the answer as JSON Lines or CSV.
//!   `viewer` hides what is for administrators.
//! - `snapshot` holds the journal and the database still for a backup.
//! - Underneath: `row` is the published form and `record` the borrowed one, with `id`, `wire`, `secret` and `files`.

mod capture;
mod clickhouse;
mod error;
mod event;
mod evidence;
mod files;
mod fold;
mod id;
mod incidents;
mod journal;
mod log;
mod push;
mod query;
mod record;
mod render;
mod row;
mod running;
mod secret;
mod shipper;
mod sink;
pub mod snapshot;
mod sqlite;
mod store;
mod viewer;
mod wire;

pub use capture::{capture, capture_arguments, hidden_arguments};
pub use clickhouse::clickhouse_ddl;
pub use error::{Error, Result, Unavailable};
pub use event::{Decision, Intent, Kind, Outcome, OutcomeKind};
pub use evidence::{
    Checkpoint, Finding, FindingKind, PublicKey, Report, Verification, latest_checkpoints, seal_for_benchmark, verify,
};
pub use id::Id;
pub use log::{Durability, Log, PendingRow, Recorded, Status};
pub use push::PushStatus;
pub use query::{By, Filter, Glance, Line, MAX_LIMIT, Page, Query, Renamed, Stats, StatsQuery, Summary, Tail, tally};
pub use render::{Format, escape_controls, without_controls};
pub use row::{Field, Row};
pub use running::{Running, RunningCall};
pub use store::Store;
