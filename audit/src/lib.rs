//! The audit log: records, the journal, the stores and queries.
//!
//! The gateway writes through [`Log`], which appends to a journal on disk. A shipper thread joins each call's intent
//! with its outcome and stores the row in SQLite or ClickHouse, where [`Store`] reads it.
//! This crate knows nothing about serving HTTP.

mod capture;
mod clickhouse;
mod error;
mod event;
mod files;
mod fold;
mod id;
mod journal;
mod log;
mod query;
mod record;
mod render;
mod row;
mod shipper;
mod sqlite;
mod store;
mod wire;

pub use capture::capture;
pub use clickhouse::clickhouse_ddl;
pub use error::{Error, Result, Unavailable};
pub use event::{Decision, Intent, Kind, Outcome, OutcomeKind};
pub use id::Id;
pub use log::{Durability, Entry, Log, Recorded, Status};
pub use query::{By, Filter, Line, MAX_LIMIT, Page, Query, Stats, StatsQuery, Summary, Tail};
pub use render::{Format, escape_controls, without_controls};
pub use row::{Field, Row};
pub use store::Store;
